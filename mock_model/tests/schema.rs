//! Generated JSON Schema instances, checked by an independent validator.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};
use stormlab_mock_model::schema::{generate_instance, list_boundary_arguments};

/// Returns an instance, and the number of texts generated for it.
fn generate_with_fixed_fields(schema: &Value, fixed_fields: &Value, variation: u64) -> (Value, usize) {
    let mut text_count = 0;
    let value = generate_instance(schema, fixed_fields.as_object().unwrap(), variation, &mut || {
        text_count += 1;
        format!("marker{text_count:04} and more")
    });
    (value, text_count)
}

fn generate_default(schema: Value) -> Value {
    generate_with_fixed_fields(&schema, &json!({}), 0).0
}

fn wrap_in_object(field: Value) -> Value {
    json!({"type": "object", "properties": {"x": field}, "required": ["x"]})
}

fn number_schema_strategy() -> impl Strategy<Value = Value> {
    let steps = prop::sample::select(vec![None, Some(1.0), Some(7.0), Some(0.5), Some(0.01)]);
    (any::<[bool; 5]>(), -2000..2000, 1..300, steps).prop_map(|(flags, minimum_hundredths, width, step)| {
        let [is_integer, has_minimum, has_maximum, is_minimum_exclusive, is_maximum_exclusive] = flags;
        let extra_range = if is_integer || step.is_some() { 800 } else { 0 };
        let mut schema = json!({"type": if is_integer { "integer" } else { "number" }});
        if has_minimum {
            schema[if is_minimum_exclusive { "exclusiveMinimum" } else { "minimum" }] =
                json!(f64::from(minimum_hundredths) / 100.0);
        }
        if has_maximum {
            let maximum = f64::from(minimum_hundredths + width + extra_range) / 100.0;
            schema[if is_maximum_exclusive { "exclusiveMaximum" } else { "maximum" }] = json!(maximum);
        }
        if let Some(step) = step {
            schema["multipleOf"] = json!(step);
        }
        schema
    })
}

fn string_schema_strategy() -> impl Strategy<Value = Value> {
    let formats =
        "date-time date time duration email hostname uri ipv4 ipv6 uuid json-pointer regex password";
    let patterns =
        [r"^[A-Z]{3}-\d{4}$", r"^(?!\.)[a-z.]+@\w+$", r"^v\d+(\.\d+){2}$", r"^(eu|us)-\S+$", r"\.py$"];
    prop_oneof![
        (0..60_u32, 0..60_u32).prop_map(
            |(minimum, extra_range)| json!({"minLength": minimum, "maxLength": minimum + extra_range})
        ),
        prop::sample::select(Vec::from_iter(formats.split(' '))).prop_map(|format| json!({"format": format})),
        prop::sample::select(patterns.to_vec()).prop_map(|pattern| json!({"pattern": pattern})),
        (2..40)
            .prop_map(|length| json!({"pattern": "^[a-f]+[0-9]$", "minLength": length, "maxLength": length})),
    ]
    .prop_map(|mut schema| {
        schema["type"] = json!("string");
        schema
    })
}

/// Satisfiable schemas, in the forms that pydantic and zod emit.
fn schema_strategy() -> impl Strategy<Value = Value> {
    let constant_schemas = prop::sample::select(vec![
        json!({}),
        json!({"type": "boolean"}),
        json!({"type": ["null", "string"]}),
        json!({"enum": [null, "a", 2]}),
        json!({"const": "only"}),
        json!({"$ref": "#/$defs/Tree"}),
        json!({"allOf": [{"$ref": "#/$defs/Level"}], "description": "A level"}),
        json!({"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        json!({"type": "integer", "minimum": -9007199254740991_i64, "maximum": 9007199254740991_i64}),
        json!({"type": "array", "items": {"$ref": "#/$defs/Level"}, "minItems": 3, "uniqueItems": true}),
        json!({"type": "array", "items": {"type": "integer"}, "minItems": 9, "uniqueItems": true}),
        json!({"type": "object", "propertyNames": {"enum": ["a", "b"]}, "minProperties": 2}),
        json!({"type": "object", "patternProperties": {"^x_": {"type": "string"}}, "additionalProperties": false}),
    ]);
    let leaf = prop_oneof![number_schema_strategy(), string_schema_strategy(), constant_schemas];
    let field = leaf.prop_recursive(4, 24, 4, |inner| {
        let build_variant = |tag, field| {
            json!({"type": "object", "properties": {"tag": {"const": tag}, "x": field}, "required": ["tag", "x"]})
        };
        prop_oneof![
            object_schema_strategy(inner.clone()),
            (inner.clone(), 0..4)
                .prop_map(|(item, minimum)| json!({"type": "array", "items": item, "minItems": minimum})),
            (inner.clone(), inner.clone())
                .prop_map(|(a, b)| json!({"type": "array", "prefixItems": [a, b], "items": false, "minItems": 2})),
            (inner.clone(), 0..3).prop_map(|(value, minimum)| {
                json!({"type": "object", "additionalProperties": value, "minProperties": minimum})
            }),
            inner.clone().prop_map(|field| json!({"anyOf": [{"not": {}}, {"type": "null"}, field]})),
            inner.clone().prop_map(|field| json!({"allOf": [wrap_in_object(field), {"required": ["y"]}]})),
            (inner.clone(), inner)
                .prop_map(move |(a, b)| json!({"oneOf": [build_variant("a", a), build_variant("b", b)]})),
        ]
    });
    object_schema_strategy(field).prop_map(|mut schema| {
        let children = json!({"type": "array", "items": {"$ref": "#/$defs/Tree"}});
        schema["$defs"] =
            json!({"Tree": wrap_in_object(children), "Level": {"enum": ["low", "mid", "high"]}});
        schema
    })
}

fn object_schema_strategy(field: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    prop::collection::btree_map("[a-e]", (field, any::<bool>()), 0..4).prop_map(|fields| {
        let required: Vec<_> = fields.iter().filter(|(_, field)| field.1).map(|(name, _)| name.clone()).collect();
        let properties: Map<_, _> = fields.into_iter().map(|(name, field)| (name, field.0)).collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn instances_are_valid(schema in schema_strategy(), variation in prop_oneof![0..4_u64, any::<u64>()]) {
        let (value, _) = generate_with_fixed_fields(&schema, &json!({}), variation);
        let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
        let errors: Vec<_> = validator.iter_errors(&value).map(|error| error.to_string()).collect();
        prop_assert!(errors.is_empty(), "{value} for {schema}: {errors:?}");
    }
}

#[test]
fn variation_zero_is_the_simplest_value() {
    for (field, expected) in [
        (json!({"type": "boolean"}), json!(true)),
        (json!({"enum": ["b", "a"]}), json!("b")),
        (json!({"type": "number"}), json!(1)),
        (json!({"type": "integer", "minimum": 5}), json!(5)),
        (json!({"type": "integer", "exclusiveMaximum": -2}), json!(-3)),
        (json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}), json!(0.9)),
        (json!({"anyOf": [{"type": "null"}, {"type": "string"}]}), json!("marker0001 and more")),
        (json!({"type": "string", "maxLength": 10}), json!("marker0001")),
        (json!({"type": "string", "maxLength": 9}), json!("a")),
        (json!({"type": "array", "items": {"type": "string"}}), json!(["marker0001 and more"])),
        (json!({"type": "array", "items": [{"type": "integer"}, {"type": "null"}]}), json!([1, null])),
    ] {
        assert_eq!(generate_default(wrap_in_object(field)), json!({"x": expected}));
    }
}

#[test]
fn variations_differ_where_the_schema_allows() {
    for field in [
        json!({"type": "integer"}),
        json!({"type": "number", "minimum": 0, "maximum": 1}),
        json!({"type": "string", "pattern": r"^T-\d{3}$"}),
        json!({"type": "string", "format": "uuid"}),
        json!({"type": "string", "format": "date"}),
    ] {
        let schema = wrap_in_object(field);
        let values = (0..100)
            .map(|variation| generate_with_fixed_fields(&schema, &json!({}), variation).0.to_string());
        assert_eq!(values.collect::<std::collections::BTreeSet<_>>().len(), 100, "{schema}");
    }
}

#[test]
fn one_optional_string_is_filled_only_if_no_text_was_inserted() {
    let text = json!({"type": "string"});
    let mut schema = json!({"properties": {"a": {"type": "integer"}, "b": text, "c": text}});
    assert_eq!(generate_default(schema.clone()), json!({"b": "marker0001 and more"}));
    schema["required"] = json!(["c"]);
    assert_eq!(generate_default(schema.clone()), json!({"c": "marker0001 and more"}));
    let fixed_fields = json!({"c": 7, "z": null});
    let expected = json!({"b": "marker0001 and more", "c": 7, "z": null});
    assert_eq!(generate_with_fixed_fields(&schema, &fixed_fields, 0), (expected, 1));
}

#[test]
fn required_nullable_property_is_treated_as_optional() {
    let build_nullable = |kind| json!({"anyOf": [{"type": kind}, {"type": "null"}]});
    let fields = json!({
        "a": build_nullable("integer"),
        "b": build_nullable("string"),
        "c": {"type": ["string", "null"]},
    });
    let mut schema = json!({"properties": fields, "required": ["a", "b", "c"]});
    assert_eq!(generate_default(schema.clone()), json!({"a": null, "b": "marker0001 and more", "c": null}));
    schema["properties"]["c"]["type"] = json!("string");
    assert_eq!(generate_default(schema), json!({"a": null, "b": null, "c": "marker0001 and more"}));
}

#[test]
fn a_tool_with_no_parameters_gets_an_empty_object() {
    for schema in
        [json!({}), json!({"type": "object"}), json!({"type": "object", "additionalProperties": true})]
    {
        assert_eq!(generate_with_fixed_fields(&schema, &json!({}), 0), (json!({}), 0));
    }
}

#[test]
fn pathological_schemas_produce_bounded_output() {
    let build_next_reference = |level: usize| json!({"$ref": format!("#/$defs/{}", level + 1)});
    let build_reference_chain = |build_definition: &dyn Fn(Value) -> Value| {
        let mut definitions: Vec<_> =
            (0..80).map(|level| build_definition(build_next_reference(level))).collect();
        definitions.push(json!(false));
        json!({"$defs": definitions, "$ref": "#/$defs/0"})
    };
    for schema in [
        json!({"$ref": "#"}),
        wrap_in_object(json!({"$ref": "#"})),
        wrap_in_object(json!({"type": "string", "minLength": 1e12})),
        wrap_in_object(json!({"type": "array", "minItems": 1e12})),
        wrap_in_object(json!({"type": "object", "minProperties": 1e12})),
        wrap_in_object(json!({"type": "integer", "minimum": 2, "maximum": 1})),
        wrap_in_object(json!({"type": "integer", "minimum": 1e308, "multipleOf": 0})),
        build_reference_chain(&|next| json!({"anyOf": [next, next]})),
        build_reference_chain(&|next| json!({"allOf": [next, next]})),
    ] {
        assert_eq!(generate_default(schema.clone()), json!({}), "{schema}");
    }
    assert!(
        generate_default(wrap_in_object(json!({"pattern": "((a{1000}){1000}){1000}"}))).to_string().len()
            < 100
    );
}

#[test]
fn boundary_arguments_respect_the_bounds_of_the_schema() {
    let list_values = |field: Value| -> Vec<Value> {
        list_boundary_arguments(&wrap_in_object(field)).iter().map(|fields| fields["x"].clone()).collect()
    };
    assert_eq!(list_values(json!({"type": "integer"})), [-500, 0, 100_000]);
    assert_eq!(list_values(json!({"type": "integer", "exclusiveMinimum": 0, "maximum": 9})), [9]);
    assert_eq!(list_values(json!({"type": "integer", "minimum": 200_000, "maximum": 250_000})), [250_000]);
    assert_eq!(list_values(json!({"type": "integer", "minimum": -900, "maximum": -800})), [-900]);
    assert_eq!(list_values(json!({"enum": ["low", "medium", "high"]})), ["high"]);
    assert_eq!(list_values(json!({"type": "boolean"})), [false]);
    assert_eq!(list_values(json!({"type": "string"})), [""; 0]);
    let array = json!({"type": "array", "items": {"type": "string"}, "maxItems": 2});
    assert_eq!(list_values(array), [json!(["sample-0001", "sample-0002"])]);
}

#[test]
fn a_reference_resolves_with_or_without_percent_encoding() {
    for reference in ["#/$defs/Page[int]", "#/$defs/Page%5Bint%5D"] {
        let mut schema = wrap_in_object(json!({"$ref": reference}));
        schema["$defs"] = json!({"Page[int]": {"const": 7}});
        assert_eq!(generate_default(schema), json!({"x": 7}), "{reference}");
    }
}

#[test]
fn boundary_arguments_fill_optional_and_nullable_properties() {
    let schema = json!({
        "type": "object",
        "properties": {"id": {"type": "string"}, "note": {"type": ["string", "null"]}, "tag": {"type": "string"}},
        "required": ["id", "note"],
    });
    let argument_sets: Vec<_> = list_boundary_arguments(&schema).into_iter().map(Value::Object).collect();
    assert_eq!(argument_sets, [json!({"note": "sample-0002", "tag": "sample-0003"})]);
}
