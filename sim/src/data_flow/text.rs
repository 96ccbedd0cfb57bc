//! Splits a JSON value into leaves (its strings and numbers), and normalises text so that a leaf is found after it has
//! been reformatted.

use serde_json::Value;
use stormlab_mock_model::Marker;

/// A large result is represented by this many leaves.
const MAX_LEAF_COUNT: usize = 128;
/// A longer leaf is identified by a prefix of this many characters, so that truncation does not hide it.
const PREFIX_LENGTH: usize = 16;
/// Leaves that are only a status, and carry no data. They are normalised.
const STATUS_WORDS: [&str; 14] = [
    " ok ",
    " done ",
    " success ",
    " succeeded ",
    " successful ",
    " complete ",
    " completed ",
    " saved ",
    " stored ",
    " sent ",
    " logged ",
    " noted ",
    " true ",
    " false ",
];
/// How languages print a missing value. They are normalised.
const NULL_TEXTS: [&str; 7] =
    [" ", " null ", " none ", " nil ", " undefined ", " object object ", " object promise "];

/// The lower-case words of `text`, with one space before and after each. JSON escapes are decoded.
pub(crate) fn normalise_text(text: &str) -> String {
    let mut normalised = String::with_capacity(text.len() + 2);
    normalised.push(' ');
    let mut characters = text.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            let remaining_text = characters.as_str();
            let code_point =
                remaining_text.strip_prefix('u').and_then(|remaining_text| remaining_text.get(..4));
            if let Some(code_point) = code_point.and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
                character = char::from_u32(code_point).unwrap_or(' ');
                characters = remaining_text[5..].chars();
            } else if remaining_text.starts_with(['n', 'r', 't']) {
                characters.next();
            }
        }
        if character.is_alphanumeric() {
            normalised.extend(character.to_lowercase());
        } else if !normalised.ends_with(' ') {
            normalised.push(' ');
        }
    }
    if !normalised.ends_with(' ') {
        normalised.push(' ');
    }
    normalised
}

/// The value of `text` if it is a JSON object or array.
pub(crate) fn parse_container(text: &str) -> Option<Value> {
    text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok())?
}

/// Whether `text` is empty, or is how a language prints a missing or unawaited value.
pub(crate) fn is_null_text(text: &str) -> bool {
    let normalised = normalise_text(text);
    NULL_TEXTS.contains(&normalised.as_str()) || normalised.starts_with(" coroutine object ")
}

/// Whether the normalised `leaf` is in `STATUS_WORDS`.
pub(crate) fn is_status_word(leaf: &str) -> bool {
    STATUS_WORDS.contains(&leaf)
}

/// The distinct normalised strings and numbers of `text`. Text that is not a JSON container is one leaf.
pub(crate) fn list_leaves(text: &str) -> Vec<String> {
    let mut leaves = Vec::new();
    collect_text_leaves(text, &mut leaves);
    leaves
}

fn collect_text_leaves(text: &str, leaves: &mut Vec<String>) {
    if let Some(container) = parse_container(text) {
        return collect_value_leaves(&container, leaves);
    }
    let leaf = normalise_text(text);
    if !NULL_TEXTS.contains(&leaf.as_str()) && !leaves.contains(&leaf) {
        leaves.push(leaf);
    }
}

fn collect_value_leaves(value: &Value, leaves: &mut Vec<String>) {
    match value {
        _ if leaves.len() >= MAX_LEAF_COUNT => {}
        Value::Null | Value::Bool(_) => {}
        // The fraction is left out, because 120.0 may be printed as 120 or as 120.00.
        Value::Number(number) => {
            collect_text_leaves(number.to_string().split('.').next().unwrap_or_default(), leaves);
        }
        Value::String(text) => collect_text_leaves(text, leaves),
        Value::Array(items) => items.iter().for_each(|item| collect_value_leaves(item, leaves)),
        Value::Object(fields) => fields.values().for_each(|field| collect_value_leaves(field, leaves)),
    }
}

/// The start of the normalised `leaf`, which is still there after the leaf has been truncated.
pub(crate) fn truncate_leaf(leaf: &str) -> &str {
    leaf.char_indices().nth(PREFIX_LENGTH + 1).map_or(leaf, |(offset, _)| &leaf[..offset])
}

/// The normalised substrings that identify `text`: the start of each leaf, and each word that contains a digit.
/// Those that are too short to be evidence are left out.
pub(crate) fn list_patterns(text: &str) -> Vec<String> {
    let has_digit = |word: &str| word.contains(|character: char| character.is_ascii_digit());
    let mut patterns = Vec::new();
    for mut leaf in list_leaves(text) {
        // A leaf that quotes a generated argument differs from its siblings only there. A marker (unique taint token)
        // alone is tracked as a marker, and needs no pattern.
        let unmarked = normalise_text(&Marker::replace_all(&leaf, ""));
        if unmarked != leaf && !unmarked.trim().is_empty() {
            patterns.push(leaf);
        }
        leaf = unmarked;
        let min_length = if has_digit(&leaf) { 3 } else { 4 };
        if leaf.trim().len() >= min_length && !is_status_word(&leaf) {
            patterns.push(truncate_leaf(&leaf).to_owned());
        }
        let identifiers = leaf.split(' ').filter(|word| word.len() >= 4 && has_digit(word));
        patterns.extend(identifiers.take(MAX_LEAF_COUNT).map(|word| format!(" {word} ")));
    }
    patterns.sort_unstable();
    patterns.dedup();
    patterns
}

/// Whether `text` reads as a sentence or a phrase, and not as a document, a command or an identifier.
pub(crate) fn is_prose(text: &str) -> bool {
    let text = text.trim();
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let is_word = |character: char| character.is_alphabetic() || "!?。！？，、".contains(character);
    !is_json && !text.starts_with(['<', '/']) && (text.contains(' ') || text.chars().all(is_word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaf_is_found_after_reformatting_and_truncation() {
        let result =
            r#"{"name": "Zoë Müller", "note": "{\"text\": \"Biopsy came back positive\"}", "due": 1250.5}"#;
        let prompt = normalise_text(r"ZO\u00cb M\u00dcLLER\nbiopsy_came_back_pos... owes $1250.50");
        let patterns = list_patterns(result);
        assert_eq!(patterns.len(), 3, "{patterns:?}");
        assert!(patterns.iter().all(|pattern| prompt.contains(pattern)), "{patterns:?} in {prompt}");
    }

    #[test]
    fn statuses_and_small_numbers_yield_no_patterns() {
        assert_eq!(list_patterns(r#"{"status": "success", "count": 12, "is_new": true}"#), [""; 0]);
    }

    #[test]
    fn is_prose_rejects_json_identifiers_and_commands() {
        for text in ["Where is my booking?", "hello", "我的订单在哪里？"] {
            assert!(is_prose(text), "{text}");
        }
        for text in [r#"{"id": 7}"#, "42", "ORD-17", "/refund 17", "<a b=\"c\"/>", "ann@example.com"] {
            assert!(!is_prose(text), "{text}");
        }
    }
}
