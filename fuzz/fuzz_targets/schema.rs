//! Any JSON, taken as a schema, gives an instance of bounded size.

#![no_main]

use stormlab_mock_model::schema::generate_instance;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(schema) = serde_json::from_slice(json) else { return };
    for variation in [0, 7, u64::MAX] {
        let value = generate_instance(&schema, &serde_json::Map::new(), variation, &mut || "0123456789".into());
        assert!(value.to_string().len() < 4 << 20);
    }
});
