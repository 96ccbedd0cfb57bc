//! Markers are unique taint tokens that the simulator inserts into text, so that checks can trace where that text
//! flows. This module also generates tool call ids, which use the same alphabet.

use std::fmt;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use stormlab_ports::Text;

use crate::StableHash;

/// Lower-case letters and digits survive JSON, URLs, shells and case folding unchanged.
const DIGITS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
const PREFIX: &str = "qz";
const DIGIT_COUNT: usize = 8;

static PREFIX_FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(PREFIX));

/// A token such as `qzk3v7ma2d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Marker(u64);

impl Marker {
    /// The length of a marker in text, in bytes.
    pub const TEXT_LENGTH: usize = PREFIX.len() + DIGIT_COUNT;

    /// The marker of the text that `hash` identifies by its position in the run, such as task, conversation and turn.
    pub fn from_hash(hash: StableHash) -> Self {
        Self(hash.0 >> (64 - 5 * DIGIT_COUNT))
    }

    /// The number that the marker encodes.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Every token in `text` that has a marker's form, in order. It may include tokens that no run inserted.
    pub fn find_all(text: &str) -> impl Iterator<Item = Self> {
        let bytes = text.as_bytes();
        PREFIX_FINDER
            .find_iter(bytes)
            .filter_map(|offset| Self::parse(bytes[offset + PREFIX.len()..].get(..DIGIT_COUNT)?))
    }

    /// Returns `text` with each marker replaced by `replacement`.
    pub fn replace_all(text: &str, replacement: &str) -> String {
        Self::find_all(text).fold(text.into(), |text, marker| text.replace(&marker.to_string(), replacement))
    }

    fn parse(digits: &[u8]) -> Option<Self> {
        let decode_digit = |digit: u8| match digit {
            b'a'..=b'z' => Some(digit - b'a'),
            b'2'..=b'7' => Some(digit - b'2' + 26),
            _ => None,
        };
        digits.iter().try_fold(0, |bits, &digit| Some(bits << 5 | u64::from(decode_digit(digit)?))).map(Self)
    }

    fn digits(self) -> impl Iterator<Item = char> {
        (0..DIGIT_COUNT).rev().map(move |index| char::from(DIGITS[(self.0 >> (5 * index)) as usize & 31]))
    }

    /// Formats the marker between `before` and `after`.
    pub fn format_between(self, before: &str, after: &str) -> String {
        let mut text = String::with_capacity(before.len() + PREFIX.len() + DIGIT_COUNT + after.len());
        text.push_str(before);
        text.push_str(PREFIX);
        text.extend(self.digits());
        text.push_str(after);
        text
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_between("", ""))
    }
}

const CALL_ID_LENGTH: usize = "call_".len() + DIGIT_COUNT;

/// The id of a tool call. It lacks the marker prefix, because an id that a prompt quotes is no evidence of which
/// conversation sent that prompt.
pub(crate) fn format_call_id(hash: StableHash) -> String {
    let mut id = String::with_capacity(CALL_ID_LENGTH);
    id.push_str("call_");
    id.extend(Marker::from_hash(hash).digits());
    id
}

/// Separates a call's id from the index of its tool among the offered tools with the same name, which differ only in
/// their namespace. The index 0 is omitted.
const DEFINITION_INDEX_SEPARATOR: &str = "_n";

pub(crate) fn append_definition_index(call_id: Text, definition_index: usize) -> Text {
    if definition_index == 0 {
        return call_id;
    }
    format!("{call_id}{DEFINITION_INDEX_SEPARATOR}{definition_index}").into()
}

/// A new id for a call that repeats the call `call_id`. It is different for each `salt`.
pub fn derive_call_id(call_id: &str, salt: u64) -> Text {
    let new_id = format_call_id(StableHash(salt).with_text(call_id));
    append_definition_index(new_id.into(), parse_definition_index(call_id))
}

/// Reverses [`append_definition_index`].
pub(crate) fn parse_definition_index(call_id: &str) -> usize {
    let suffix =
        call_id.get(CALL_ID_LENGTH..).and_then(|suffix| suffix.strip_prefix(DEFINITION_INDEX_SEPARATOR));
    suffix.and_then(|index| index.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_found_inside_surrounding_text() {
        let [first, second] = ["a", "b"].map(|name| Marker::from_hash(StableHash::default().with_text(name)));
        let text = format!("é qz{first}\\n\"{second}x quiz qzSHORT qz");
        let markers: Vec<_> =
            Marker::find_all(&text).filter(|marker| [first, second].contains(marker)).collect();
        assert_eq!(markers, [first, second]);
    }
}
