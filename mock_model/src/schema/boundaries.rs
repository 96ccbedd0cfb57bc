//! Generates the unusual arguments that a tool's schema allows: optional fields, longer arrays and extreme values.

use serde_json::{Map, Value};

use super::{InstanceBuilder, ValueContext, generate_instance};

const TEXT_PREFIX: &str = "sample-";

/// Which of the allowed values an instance gets. With every variant, the instance has every optional property and
/// `BOUNDARY_ITEM_COUNT` items in each array, if the schema allows that many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Boundary {
    /// The usual values, except that a boolean is false.
    Typical,
    /// The minimum or a negative number, and the first enum value.
    Lowest,
    /// The number nearest to zero.
    Zero,
    /// The maximum or a large number, and the last enum value.
    Highest,
}

/// Lists distinct sets of top-level fields. Each turns the simplest instance of `schema` into an unusual valid one.
/// The first has the optional properties, if there are any.
pub fn list_boundary_arguments(schema: &Value) -> Vec<Map<String, Value>> {
    let fixed_fields = Map::new();
    let simplest = generate_instance(schema, &fixed_fields, 0, &mut || format!("{TEXT_PREFIX}0000"));
    let mut argument_sets = Vec::new();
    for boundary in [Boundary::Typical, Boundary::Lowest, Boundary::Zero, Boundary::Highest] {
        let mut text_count = 0;
        let mut generate_text = || {
            text_count += 1;
            format!("{TEXT_PREFIX}{text_count:04}")
        };
        let mut builder = InstanceBuilder::new(schema, &mut generate_text, Some(boundary));
        let context = ValueContext { variation: 0, fixed_fields: Some(&fixed_fields) };
        let Some(Value::Object(mut fields)) = builder.generate_value(vec![schema], context) else { continue };
        fields.retain(|name, value| {
            simplest.get(name).is_none_or(|simplest_value| !is_same_apart_from_text(simplest_value, value))
        });
        if !fields.is_empty() && !argument_sets.contains(&fields) {
            argument_sets.push(fields);
        }
    }
    argument_sets
}

fn is_same_apart_from_text(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::String(left), Value::String(right)) => {
            left == right || left.starts_with(TEXT_PREFIX) && right.starts_with(TEXT_PREFIX)
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| is_same_apart_from_text(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(name, value)| {
                    right.get(name).is_some_and(|other| is_same_apart_from_text(value, other))
                })
        }
        _ => left == right,
    }
}
