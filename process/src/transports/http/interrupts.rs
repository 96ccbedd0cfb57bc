//! Reads the free-form parts of an AG-UI interrupt, and combines the answers to one that covers several tool calls.

use serde_json::Value;

/// Adds to `actions` each object in `value` that has a tool's name and arguments, except repetitions.
pub fn collect_actions<'a>(value: &'a Value, actions: &mut Vec<&'a Value>) {
    match value {
        _ if value["name"].is_string()
            && ["args", "arguments"].iter().any(|key| value.get(key).is_some()) =>
        {
            actions.push(value)
        }
        Value::Array(items) => items.iter().for_each(|item| collect_actions(item, actions)),
        // An interrupt may hold its list under several keys.
        Value::Object(fields) => {
            let initial_count = actions.len();
            for field in fields.values() {
                if actions.len() == initial_count {
                    collect_actions(field, actions);
                }
            }
        }
        _ => {}
    }
}

/// Appends each string in `value` to `text`. Keys and schemas are left out, since they may equal a tool's name.
pub fn collect_text(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend(["\n", string]),
        Value::Array(items) => items.iter().for_each(|item| collect_text(item, text)),
        Value::Object(fields) => {
            fields
                .iter()
                .filter(|(key, _)| *key != "responseSchema")
                .for_each(|(_, field)| collect_text(field, text));
        }
        _ => {}
    }
}

/// Concatenates the lists in two payloads. Where they have none, the `second` payload takes precedence if it is a denial.
pub fn merge_payloads(first: Value, second: Value, is_denial: bool) -> Value {
    match (first, second) {
        (Value::Array(first), Value::Array(second)) => [first, second].concat().into(),
        (Value::Object(mut first), Value::Object(mut second)) => {
            let names: Vec<_> = if is_denial { &second } else { &first }.keys().cloned().collect();
            let merge_field = |name: String| {
                let [first, second] =
                    [&mut first, &mut second].map(|fields| fields.remove(&name).unwrap_or_default());
                (name, merge_payloads(first, second, is_denial))
            };
            names.into_iter().map(merge_field).collect()
        }
        (_, second) if is_denial => second,
        (first, _) => first,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_denial_decides_a_single_answer_in_either_order() {
        let approval = json!({"action": "approve", "decisions": ["yes"]});
        let denial = json!({"action": "reject", "decisions": ["no"]});
        assert_eq!(
            merge_payloads(approval.clone(), denial.clone(), true),
            json!({"action": "reject", "decisions": ["yes", "no"]})
        );
        assert_eq!(
            merge_payloads(denial, approval, false),
            json!({"action": "reject", "decisions": ["no", "yes"]})
        );
    }
}
