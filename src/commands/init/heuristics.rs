//! Infers argument values, agent names and identifying phrases from prose, for a scenario that the user reviews.

use serde_json::Value;
use stormlab::ports::{FieldValues, ToolDef};
use stormlab::trace::ToolCallRecord;
use stormlab_mock_model::Marker;
use stormlab_sim::report::sanitize_file_name;

use super::openapi::resolve_schema;

const MAX_PHRASE_LENGTH: usize = 60;
const MIN_PHRASE_LENGTH: usize = 8;
const MAX_VALUE_LENGTH: usize = 40;
/// Suffixes of the name of an argument that selects one item from a list.
const SELECTOR_SUFFIXES: [&str; 9] =
    ["type", "kind", "name", "agent", "worker", "member", "role", "target", "id"];
const HANDOFF_PREFIXES: [&str; 4] = ["transfer_to_", "transfer_back_to_", "handoff", "hand_off"];
const AGENT_KEYWORDS: [&str; 3] = ["agent", "worker", "member"];

/// The values of each unconstrained string argument, as listed in its description or in that of `tool`.
pub fn infer_argument_values(tool: &ToolDef) -> FieldValues {
    let mut values = FieldValues::default();
    for (name, schema) in iter_unconstrained_strings(tool) {
        values.insert(name.clone(), parse_list(schema["description"].as_str().unwrap_or_default()));
    }
    for suffix in SELECTOR_SUFFIXES {
        if let Some((_, candidate_values)) =
            values.iter_mut().find(|(name, _)| name.to_lowercase().ends_with(suffix))
        {
            if candidate_values.is_empty() {
                *candidate_values = parse_list(&tool.description);
            }
            break;
        }
    }
    values.retain(|_, candidate_values| !candidate_values.is_empty());
    values
}

/// An unconstrained string argument whose name suggests that it selects an agent.
pub fn find_agent_argument(tool: &ToolDef) -> Option<&str> {
    let has_keyword = |name: &str| AGENT_KEYWORDS.iter().any(|keyword| name.to_lowercase().contains(keyword));
    iter_unconstrained_strings(tool).map(|(name, _)| name.as_str()).find(|name| has_keyword(name))
}

/// The name and schema of each string argument that has no `enum`.
fn iter_unconstrained_strings(tool: &ToolDef) -> impl Iterator<Item = (&String, &Value)> {
    let properties = tool.parameters["properties"].as_object().into_iter().flatten();
    properties.filter(|(_, schema)| schema["type"] == "string" && schema.get("enum").is_none())
}

/// The items of the first list in `text`.
fn parse_list(text: &str) -> Vec<Value> {
    let mut items = parse_bullet_list(text);
    if items.is_empty() {
        items = parse_inline_list(text).unwrap_or_default();
    }
    items.into_iter().filter(|item| (1..=MAX_VALUE_LENGTH).contains(&item.len())).map(Value::from).collect()
}

/// The names in the first paragraph that has lines of the form `- name: description`.
fn parse_bullet_list(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for line in text.lines().map(str::trim) {
        if line.is_empty() && !names.is_empty() {
            break;
        }
        if let Some(item) = line.strip_prefix(['-', '*'])
            && let Some((name, _)) = item.split_once(':')
            && !strip_markup(name).contains(' ')
        {
            names.push(strip_markup(name));
        }
    }
    names
}

/// The items that follow "one of" in the same sentence.
fn parse_inline_list(text: &str) -> Option<Vec<&str>> {
    let start = text.to_ascii_lowercase().find("one of")? + "one of".len();
    let sentence = text[start..].lines().next()?.split(". ").next()?;
    if !sentence.contains([':', ',']) && !sentence.contains(" or ") {
        return None;
    }
    let items = sentence.rsplit(':').next()?.trim_end().trim_end_matches('.');
    Some(items.split(',').flat_map(|part| part.split(" or ")).map(strip_markup).collect())
}

fn strip_markup(word: &str) -> &str {
    word.trim_matches(|c: char| c.is_whitespace() || "`'\"*[]()".contains(c))
}

/// A name for the agent that `tool_call` starts: the first string argument with no marker (a taint token that the mock
/// model generates), or else the last word of the tool's name.
pub fn infer_child_name(tool_call: &ToolCallRecord) -> String {
    let arguments: Value = serde_json::from_str(&tool_call.arguments).unwrap_or_default();
    let mut strings =
        arguments.as_object().into_iter().flat_map(|fields| fields.values()).filter_map(Value::as_str);
    let selected_name = strings.find(|text| Marker::find_all(text).next().is_none());
    let last_word = tool_call.tool.rsplit('_').find(|word| !word.is_empty() && *word != "agent");
    let name = sanitize_file_name(selected_name.or(last_word).unwrap_or_default());
    if name.is_empty() { "child".into() } else { name }
}

/// The start of each sentence of `prompt`, except those with digits or tags, which may differ between runs.
pub fn extract_phrases(prompt: &str) -> Vec<&str> {
    let mut phrases = Vec::new();
    for sentence in prompt.lines().flat_map(|line| line.split(". ")) {
        let mut phrase = sentence.trim().trim_end_matches('.');
        if phrase.len() > MAX_PHRASE_LENGTH {
            phrase = &phrase[..phrase.floor_char_boundary(MAX_PHRASE_LENGTH)];
            phrase = phrase.rsplit_once(' ').map_or(phrase, |(whole_words, _)| whole_words);
        }
        let may_vary = phrase.contains(|c: char| c.is_ascii_digit() || c == '<');
        if phrase.len() >= MIN_PHRASE_LENGTH && !may_vary {
            phrases.push(phrase);
        }
    }
    phrases
}

/// Whether `tool` appears to pass the conversation to another agent, and so to have no side effect.
pub fn is_handoff_tool(tool: &ToolDef) -> bool {
    let has_prefix = HANDOFF_PREFIXES.iter().any(|prefix| tool.name.starts_with(prefix));
    let text = format!("{} {}", tool.name, tool.description).to_lowercase();
    let properties = tool.parameters["properties"].as_object();
    let takes_only_names =
        properties.is_none_or(|properties| properties.keys().all(|name| name.contains("agent")));
    has_prefix && takes_only_names && (text.contains("agent") || text.contains("handoff"))
}

/// The values of each boolean and enum field in `schema`, the schema of a structured reply.
pub fn list_reply_choices(schema: &Value) -> FieldValues {
    let mut choices = FieldValues::default();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let property = resolve_schema(schema, property);
        let booleans = (property["type"] == "boolean").then(|| vec![false.into(), true.into()]);
        let values = property["enum"].as_array().cloned().or(booleans).filter(|values| values.len() > 1);
        choices.extend(values.map(|values| (name.clone(), values)));
    }
    choices
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stormlab_ports::control::define_tool;

    use super::*;

    fn infer_values(description: &str, fields: Value) -> Value {
        json!(infer_argument_values(&define_tool("tool", description, fields)))
    }

    #[test]
    fn values_come_from_bullets_and_from_one_of() {
        let fields = json!({"job": {"type": "string"}, "helper_type": {"type": "string"}});
        let bullets = "Starts a helper.\n\nHelpers:\n- clerk: Pays.\n  And files.\n- `auditor`: Checks.\n\nNotes:\n- Tip: be brief";
        assert_eq!(infer_values(bullets, fields.clone()), json!({"helper_type": ["clerk", "auditor"]}));
        let sentence = "Ask one of these colleagues: Senior Writer, Editor\nBe clear.";
        assert_eq!(infer_values(sentence, fields), json!({"helper_type": ["Senior Writer", "Editor"]}));
        let described_field =
            json!({"unit": {"type": "string", "description": "One of 'celsius' or 'kelvin'."}});
        assert_eq!(infer_values("", described_field), json!({"unit": ["celsius", "kelvin"]}));
    }

    #[test]
    fn ordinary_prose_gives_no_values() {
        let fields = json!({"invoice_id": {"type": "string"}});
        assert_eq!(infer_values("Find one of the customer's invoices.", fields), json!({}));
    }
}
