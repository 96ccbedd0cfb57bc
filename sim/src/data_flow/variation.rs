//! Changes the data that the target (the application under test) receives, for an experiment (a rerun that tests where
//! data flows). No other run alters a value.

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;
use stormlab_mock_model::{Marker, StableHash};

use super::text::{is_status_word, normalise_text, parse_container};
use crate::ids::{OperationId, TaskId};

/// Which leaves (strings and numbers) of a value change. Lengths and character classes stay the same, except under
/// `Erase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mutation {
    /// Every string and number, except those that look like a status or an enum member, which code may branch on.
    Data,
    /// Every string and number.
    All,
    /// The whole value is replaced by the language's null.
    Erase,
}

/// What the application's instrumentation library must return in place of a tool's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResultReplacement {
    /// A copy of the result with the leaves of this text, which has the form of the text that the library reported.
    Leaves(String),
    /// The language's null.
    Null,
}

/// How the simulated environment of an experiment differs from that of the original run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variation {
    /// Selects the new values. Two salts from 1 to 8 give a different character at every offset.
    pub salt: u8,
    /// The tasks whose model replies change, if the request contains the task's data.
    pub reply_tasks: Vec<TaskId>,
    /// The tasks all of whose tool results change, except those of tools that are declared `cached` (may return an
    /// earlier result) or `shared` (visible to every agent).
    pub result_tasks: Vec<TaskId>,
    /// Further executions whose results change.
    pub executions: Vec<OperationId>,
    /// How those results change.
    pub result_mutation: Option<Mutation>,
    /// The hashes that identified the original run's tool invocations. Latencies derive from them, so reusing them
    /// keeps changed arguments from changing a latency.
    pub invocation_hashes: FxHashMap<OperationId, StableHash>,
    /// The markers (unique taint tokens) that this run has generated in place of the original ones.
    pub changed_markers: FxHashSet<Marker>,
}

/// The marker that replaces `marker` under `salt`.
pub(crate) fn vary_marker(marker: Marker, salt: u8) -> Marker {
    Marker::from_hash(StableHash(marker.bits()).with_number(salt))
}

/// `text` with other letters and digits in the leaves that `mutation` selects. Keys and markers do not change.
pub(crate) fn vary_text(text: &str, mutation: Mutation, salt: u8) -> String {
    match parse_container(text) {
        Some(mut container) => {
            vary_value(&mut container, mutation, salt);
            container.to_string()
        }
        None if mutation == Mutation::Data && is_keyword(text) => text.into(),
        None => vary_characters(text, salt),
    }
}

fn vary_value(value: &mut Value, mutation: Mutation, salt: u8) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Number(number) => {
            let text = number.to_string();
            let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
            if let Ok(varied) = (vary_characters(mantissa, salt) + exponent).parse() {
                *number = varied;
            }
        }
        Value::String(text) => *text = vary_text(text, mutation, salt),
        Value::Array(items) => items.iter_mut().for_each(|item| vary_value(item, mutation, salt)),
        Value::Object(fields) => fields.values_mut().for_each(|field| vary_value(field, mutation, salt)),
    }
}

/// Whether `text` is a status, or one word in a single case, such as `in_stock` or `EUR`.
fn is_keyword(text: &str) -> bool {
    let has_only = |is_letter: fn(&u8) -> bool| text.bytes().all(|byte| is_letter(&byte) || byte == b'_');
    has_only(u8::is_ascii_lowercase)
        || has_only(u8::is_ascii_uppercase)
        || is_status_word(&normalise_text(text))
}

/// Rotates each ASCII letter and each digit but 0, so a number gains no leading zero. A leading ISO 8601 date stays valid.
fn vary_characters(text: &str, salt: u8) -> String {
    if let Some(year) = parse_date_year(text) {
        // Steps of 28 years preserve leap years, unless they reach a century.
        let (shift, is_valid) =
            (28 * u32::from(salt), |year: &u32| *year <= 9999 && !year.is_multiple_of(100));
        let varied_year = Some(year + shift).filter(is_valid).unwrap_or(year.saturating_sub(shift));
        let is_timestamp_character =
            |character: char| character.is_ascii_digit() || "TZ:.+- ".contains(character);
        let (timestamp, rest) =
            text.split_at(text.find(|character| !is_timestamp_character(character)).unwrap_or(text.len()));
        return format!("{varied_year:04}{}{}", &timestamp[4..], vary_characters(rest, salt));
    }
    let rotate = |byte: u8, first: u8, count: u8| char::from(first + (byte - first + salt) % count);
    let mut varied = String::with_capacity(text.len());
    let mut remaining_text = text;
    while let Some(character) = remaining_text.chars().next() {
        let marker = remaining_text
            .get(..Marker::TEXT_LENGTH)
            .filter(|start| Marker::find_all(start).next().is_some());
        if let Some(marker) = marker {
            varied.push_str(marker);
            remaining_text = &remaining_text[marker.len()..];
            continue;
        }
        varied.push(match u8::try_from(character) {
            Ok(byte @ b'a'..=b'z') => rotate(byte, b'a', 26),
            Ok(byte @ b'A'..=b'Z') => rotate(byte, b'A', 26),
            Ok(byte @ b'1'..=b'9') => rotate(byte, b'1', 9),
            _ if character.is_alphabetic() => char::from_u32(u32::from(character) + u32::from(salt))
                .filter(|next| next.is_alphabetic())
                .unwrap_or(character),
            _ => character,
        });
        remaining_text = &remaining_text[character.len_utf8()..];
    }
    varied
}

/// The year, if `text` starts with a date in the form `2026-03-01`.
fn parse_date_year(text: &str) -> Option<u32> {
    let matches_template = |(byte, template): (u8, u8)| match template {
        b'0' => byte.is_ascii_digit(),
        _ => byte == template,
    };
    let is_date = text.get(..10)?.bytes().zip(*b"0000-00-00").all(matches_template);
    is_date.then(|| text[..4].parse().ok())?
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn leaves_change_and_stay_parsable() {
        let value = json!({"id": "IR-D204", "due": "2024-02-29", "total": 90.5, "state": "in_stock", "ref": "qzabcdefgh"});
        let vary =
            |mutation| serde_json::from_str::<Value>(&vary_text(&value.to_string(), mutation, 1)).unwrap();
        let expected = json!({"id": "JS-E305", "due": "2052-02-29", "total": 10.6, "state": "in_stock", "ref": "qzabcdefgh"});
        assert_eq!(vary(Mutation::Data), expected);
        assert_eq!(vary(Mutation::All)["state"], "jo_tupdl");
    }

    #[test]
    fn a_leading_date_stays_valid_and_the_text_after_it_changes() {
        assert_eq!(vary_characters("2026-03-01 09:30 Ann paid 45", 1), "2054-03-01 09:30 Boo qbje 56");
        assert_eq!(vary_characters("2016-02-29T12:00:00Z", 3), "1932-02-29T12:00:00Z");
        assert_eq!(vary_characters("9999-12-31", 1), "9971-12-31");
    }
}
