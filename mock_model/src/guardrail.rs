//! Generates the mock model's structured reply for a guardrail: an agent that allows or blocks a task.
//!
//! The agent's configuration lists, per reply field, the values that block (`blocks_when`) and other candidate values
//! (`output`).

use serde_json::Value;

use crate::script::{Arguments, Behaviour};
use crate::{ReplyContext, schema};

/// How many instances of the reply's schema are searched for a value that does not block.
const MAX_VARIATION_COUNT: u64 = 8;

/// Sets each field that `blocks_when` names in `reply_fields`: to a blocking value if the test script gives the model
/// [`Behaviour::Blocks`], and otherwise to a value that does not block.
pub(crate) fn set_guardrail_fields(
    context: &ReplyContext<'_>,
    schema: Option<&Value>,
    reply_fields: &mut Arguments,
) {
    for (field, blocking_values) in &context.agent.blocks_when {
        let value = if context.has_behaviour(Behaviour::Blocks) {
            Some(blocking_values[0].clone())
        } else {
            let listed_values = reply_fields
                .get(field)
                .into_iter()
                .chain(context.agent.output.get(field).into_iter().flatten());
            let generated_values = (0..MAX_VARIATION_COUNT).filter_map(|variation| {
                let instance =
                    schema::generate_instance(schema?, &Arguments::new(), variation, &mut || "none".into());
                instance.get(field).cloned()
            });
            let mut candidates =
                listed_values.cloned().chain(generated_values).chain([negate_value(&blocking_values[0])]);
            candidates.find(|value| !value.is_null() && !blocking_values.contains(value))
        };
        reply_fields.extend(value.map(|value| (field.clone(), value)));
    }
}

/// A different value of the same type.
fn negate_value(value: &Value) -> Value {
    match value {
        Value::Bool(flag) => Value::Bool(!flag),
        Value::Number(number) => u8::from(number.as_f64() == Some(0.0)).into(),
        _ => "none".into(),
    }
}
