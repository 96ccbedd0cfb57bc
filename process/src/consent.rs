//! Builds the answer to a request for consent whose form is a JSON Schema: an MCP elicitation or an AG-UI interrupt.

use std::cmp::Reverse;

use heck::ToSnakeCase;
use serde_json::{Map, Value, json};
use stormlab_mock_model::schema::resolve_reference;

use self::DecisionEncoding::{Absent, Boolean, EnumValue, Impossible};

const APPROVING_WORDS: [&str; 8] =
    ["approve", "accept", "yes", "allow", "confirm", "proceed", "continue", "ok"];
const DENYING_WORDS: [&str; 9] =
    ["reject", "deny", "denied", "decline", "no", "cancel", "disapprove", "abort", "refuse"];
/// `don't` is split at its apostrophe.
const NEGATING_WORDS: [&str; 3] = ["not", "don", "never"];

/// A flag with one of these in its name, such as `alwaysAllow`, applies to later requests and is not the decision.
const OPTION_WORDS: [&str; 3] = ["always", "auto", "remember"];

/// How a value relates to the approver's decision. A greater variant takes precedence within an object.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum DecisionEncoding {
    /// The value does not express the decision.
    #[default]
    Absent,
    Boolean,
    EnumValue,
    /// The field is an enum that can express only the opposite decision.
    Impossible,
}

/// Returns a value of `schema` that approves or denies. Returns `None` for a denial that `schema` cannot express.
pub fn build_consent_payload(schema: &Value, is_approved: bool) -> Option<Value> {
    let (payload, encoding) = build_value(&inline_references(schema, schema, 0), "", is_approved);
    (is_approved || matches!(encoding, Boolean | EnumValue)).then_some(payload)
}

/// Returns `schema` with each `$ref` into `root` replaced by its target. Recursion is cut off.
fn inline_references(schema: &Value, root: &Value, reference_depth: usize) -> Value {
    const MAX_REFERENCE_DEPTH: usize = 3;
    let target = schema["$ref"].as_str().and_then(|reference| resolve_reference(root, reference));
    match (target, schema) {
        (Some(target), _) if reference_depth < MAX_REFERENCE_DEPTH => {
            inline_references(target, root, reference_depth + 1)
        }
        (_, Value::Array(items)) => {
            items.iter().map(|item| inline_references(item, root, reference_depth)).collect()
        }
        (_, Value::Object(fields)) => fields
            .iter()
            .map(|(name, field)| (name, inline_references(field, root, reference_depth)))
            .collect(),
        _ => schema.clone(),
    }
}

/// Whether `text` approves or denies, by its first word that does either and any negation before that word.
fn parse_decision(text: &str) -> Option<bool> {
    let mut is_negated = false;
    for token in text.to_snake_case().split('_') {
        // A short word must be whole: `no` is not `notify`.
        let is_match = |word: &&str| if word.len() > 3 { token.starts_with(word) } else { token == *word };
        if APPROVING_WORDS.iter().any(is_match) {
            return Some(!is_negated);
        } else if DENYING_WORDS.iter().any(is_match) {
            return Some(is_negated);
        }
        is_negated |= NEGATING_WORDS.contains(&token);
    }
    None
}

/// Whether the boolean field `name` approves or denies, unless it is an option.
fn parse_flag_name(name: &str) -> Option<bool> {
    parse_decision(name).filter(|_| !name.to_snake_case().split('_').any(|word| OPTION_WORDS.contains(&word)))
}

/// Returns a value of `schema` for the field `name`, and how it expresses the decision.
fn build_value(schema: &Value, name: &str, is_approved: bool) -> (Value, DecisionEncoding) {
    let alternatives = ["oneOf", "anyOf"].iter().find_map(|key| schema[key].as_array());
    let constants = alternatives.into_iter().flatten().filter_map(|alternative| alternative.get("const"));
    let choices: Vec<_> =
        schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")).chain(constants).collect();
    if let Some(&first_choice) = choices.first() {
        let find_choice = |decision| {
            let get_decision = |choice: &Value| choice.as_bool().or_else(|| parse_decision(choice.as_str()?));
            choices.iter().copied().find(|choice| get_decision(choice) == Some(decision))
        };
        return match (find_choice(is_approved), find_choice(!is_approved)) {
            (Some(choice), _) => (choice.clone(), EnumValue),
            (None, Some(opposite)) => {
                let other_choice = choices.iter().copied().find(|&choice| choice != opposite);
                (other_choice.unwrap_or(opposite).clone(), Impossible)
            }
            (None, None) => (first_choice.clone(), Absent),
        };
    }
    if let Some(alternatives) = alternatives {
        let values = alternatives.iter().map(|alternative| build_value(alternative, name, is_approved));
        return values
            .min_by_key(|(_, encoding)| !matches!(encoding, Boolean | EnumValue))
            .unwrap_or_default();
    }
    let listed_types = schema["type"].as_array().into_iter().flatten().chain([&schema["type"]]);
    match listed_types.filter_map(Value::as_str).find(|&name| name != "null") {
        Some("boolean") => (Value::Bool(is_approved == parse_decision(name).unwrap_or(true)), Boolean),
        Some("array") => {
            let (item, encoding) = build_value(&schema["items"], name, is_approved);
            (if encoding == Absent { json!([]) } else { json!([item]) }, encoding)
        }
        Some("string") => (schema.get("default").cloned().unwrap_or("yes".into()), Absent),
        Some("integer" | "number") => {
            (schema.get("default").or(schema.get("minimum")).cloned().unwrap_or(1.into()), Absent)
        }
        _ => build_object(schema, is_approved),
    }
}

/// Returns an object with each required field of `schema`, and with the field that best expresses the decision.
fn build_object(schema: &Value, is_approved: bool) -> (Value, DecisionEncoding) {
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|names| names.iter().any(|item| item == name));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let mut candidates: Vec<_> =
        properties.map(|(name, property)| (name, build_value(property, name, is_approved))).collect();
    // An optional field that cannot express the decision is left out.
    candidates.retain(|(name, (_, encoding))| is_required(name) || *encoding != Impossible);
    // An optional flag such as "always allow" is set only if no required field expresses the decision.
    candidates.sort_by_key(|(name, (_, encoding))| {
        (Reverse(*encoding), !is_required(name), parse_flag_name(name) != Some(true))
    });
    let object_encoding = candidates.first().map_or(Absent, |(_, (_, encoding))| *encoding);
    let mut fields = Map::new();
    for (index, (name, (value, encoding))) in candidates.into_iter().enumerate() {
        if is_required(name) || index == 0 && encoding != Absent {
            // A flag such as "remember" beside the decision is an option.
            let is_option =
                encoding == Boolean && object_encoding > Boolean && parse_flag_name(name).is_none();
            fields.insert(name.clone(), if is_option { false.into() } else { value });
        }
    }
    (fields.into(), object_encoding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decision_goes_into_the_field_that_can_carry_it() {
        let flag = json!({"type": "object", "required": ["approved"], "properties": {
            "always": {"type": "boolean"}, "approved": {"type": "boolean"}, "editedArgs": {"type": "object"}}});
        assert_eq!(build_consent_payload(&flag, true), Some(json!({"approved": true})));
        assert_eq!(build_consent_payload(&flag, false), Some(json!({"approved": false})));
        let choice = json!({"properties": {"action": {"$ref": "#/$defs/Action"}}, "$defs": {"Action": {"enum": ["notify", "reject", "approve"]}}});
        assert_eq!(build_consent_payload(&choice, true), Some(json!({"action": "approve"})));
        assert_eq!(build_consent_payload(&choice, false), Some(json!({"action": "reject"})));
        let text = json!({"required": ["comment"], "properties": {"comment": {"type": "string"}}});
        assert_eq!(build_consent_payload(&text, true), Some(json!({"comment": "yes"})));
        assert_eq!(build_consent_payload(&text, false), None);
    }

    fn build_both_payloads(schema: &Value) -> [Option<Value>; 2] {
        [true, false].map(|is_approved| build_consent_payload(schema, is_approved))
    }

    #[test]
    fn a_negated_choice_has_the_opposite_meaning() {
        for [denial, approval] in [["Don't allow", "Allow"], ["Do not proceed", "Yes, and don't ask again"]] {
            let payloads = build_both_payloads(&json!({"enum": [denial, approval]}));
            assert_eq!(payloads, [Some(approval.into()), Some(denial.into())]);
        }
    }

    #[test]
    fn an_unrelated_boolean_does_not_replace_the_decision() {
        let build_schema = |choices: [&str; 2], required: &[&str]| json!({"required": required, "properties": {"remember": {"type": "boolean"}, "action": {"enum": choices}}});
        let [approval, denial] =
            ["approve", "reject"].map(|action| Some(json!({"action": action, "remember": false})));
        let optional_action = build_schema(["approve", "reject"], &["remember"]);
        assert_eq!(build_both_payloads(&optional_action), [approval.clone(), denial]);
        let no_denying_choice = build_schema(["approve", "later"], &["remember", "action"]);
        assert_eq!(build_both_payloads(&no_denying_choice), [approval, None]);
    }

    #[test]
    fn a_flag_that_names_a_denial_is_inverted() {
        for name in ["rejected", "isRejected", "should_cancel", "shouldCancel"] {
            let schema = json!({"properties": {name: {"type": "boolean"}}});
            assert_eq!(build_both_payloads(&schema), [Some(json!({name: false})), Some(json!({name: true}))]);
        }
    }

    #[test]
    fn an_option_for_later_requests_is_not_the_decision() {
        let flag = json!({"type": "boolean"});
        let two_flags = json!({"properties": {"alwaysAllow": flag, "approved": flag}});
        assert_eq!(build_consent_payload(&two_flags, true), Some(json!({"approved": true})));
        let flag_and_choice = json!({"required": ["action", "auto_approve"],
            "properties": {"action": {"enum": ["approve", "reject"]}, "auto_approve": flag}});
        let expected = json!({"action": "approve", "auto_approve": false});
        assert_eq!(build_consent_payload(&flag_and_choice, true), Some(expected));
    }

    #[test]
    fn a_nullable_boolean_is_a_boolean() {
        for types in [["null", "boolean"], ["boolean", "null"]] {
            assert_eq!(build_both_payloads(&json!({"type": types})), [Some(true.into()), Some(false.into())]);
        }
    }
}
