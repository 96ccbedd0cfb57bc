//! Replaces `{name}` placeholders in a scenario's text.

use stormlab_ports::Task;

/// Replaces each `{name}` in `template` for which `values` has an entry. A value is never expanded in turn.
pub fn expand_placeholders(template: &str, values: &[(&str, &str)]) -> String {
    let mut parts = template.split('{');
    let mut expanded = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let replacement = part.split_once('}').and_then(|(name, rest)| {
            values.iter().find(|(known_name, _)| *known_name == name).map(|(_, value)| [*value, rest])
        });
        expanded.extend(replacement.unwrap_or(["{", part]));
    }
    expanded
}

/// The placeholders that stand for the fields of `task`.
pub fn list_task_values(task: &Task) -> [(&str, &str); 4] {
    [("input", &task.input), ("user", &task.user), ("thread", &task.thread), ("id", &task.id)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_unknown_names_stay_as_they_are() {
        let values = [("input", "{user}"), ("user", "ann")];
        assert_eq!(
            expand_placeholders(r#"{"a": "{input}", {user}} {x} {"#, &values),
            r#"{"a": "{user}", ann} {x} {"#
        );
    }
}
