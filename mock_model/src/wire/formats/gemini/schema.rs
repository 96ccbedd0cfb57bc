//! Converts Gemini's subset of OpenAPI schemas to JSON Schema.

use serde_json::{Map, Value, json};

use crate::wire::tools::iter_elements;

pub(super) fn convert_schema(schema: &Value) -> Value {
    let mut converted = Map::new();
    for (key, value) in schema.as_object().into_iter().flatten() {
        let key = convert_keyword(key);
        let value = match (&*key, value) {
            ("type", Value::String(name)) if name == "TYPE_UNSPECIFIED" => continue,
            ("type", Value::String(name)) if schema["nullable"] == true => {
                json!([name.to_lowercase(), "null"])
            }
            ("type", Value::String(name)) => name.to_lowercase().into(),
            ("items", _) => convert_schema(value),
            ("anyOf", _) => iter_elements(value).map(convert_schema).collect(),
            ("properties" | "$defs", Value::Object(subschemas)) => {
                subschemas.iter().map(|(name, schema)| (name.clone(), convert_schema(schema))).collect()
            }
            ("$ref", Value::String(pointer)) => pointer.replacen("#/defs/", "#/$defs/", 1).into(),
            // The values of an enum are strings, whatever its type.
            ("enum", _)
                if schema["type"].as_str().is_some_and(|name| !name.eq_ignore_ascii_case("string")) =>
            {
                iter_elements(value).map(parse_number).collect()
            }
            // A 64-bit integer may be encoded as a string.
            _ if key.starts_with("min") || key.starts_with("max") => parse_number(value),
            _ => value.clone(),
        };
        converted.insert(key, value);
    }
    converted.into()
}

/// Returns the JSON Schema spelling of `key`, which may be in snake case.
fn convert_keyword(key: &str) -> String {
    match key.split_once('_') {
        Some((first_word, second_word))
            if let Some((first_letter, suffix)) = second_word.split_at_checked(1) =>
        {
            [first_word, &first_letter.to_uppercase(), suffix].concat()
        }
        _ if matches!(key, "ref" | "defs") => ["$", key].concat(),
        _ => key.into(),
    }
}

fn parse_number(value: &Value) -> Value {
    value.as_str().and_then(|text| text.parse().ok()).map_or_else(|| value.clone(), Value::Number)
}
