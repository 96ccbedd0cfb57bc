//! Deserializers for scenario file values that have more than one accepted syntax.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::FieldValues;

/// The JSON Schema of a key that takes a list of strings, or one string that stands for such a list.
#[derive(Debug, JsonSchema)]
#[serde(untagged)]
pub enum StringOrList {
    /// One string.
    String(String),
    /// A list of strings.
    List(Vec<String>),
}

/// Reads a list of strings, a string that [`Self::split`] converts to a list, or an empty value.
#[derive(Clone, Copy, Debug)]
pub struct ListVisitor {
    /// Completes "expected ..." in an error.
    pub expected: &'static str,
    /// Splits the string form, or returns an error message.
    pub split: fn(&str) -> Result<Vec<String>, String>,
}

impl ListVisitor {
    /// Accepts `[a, b]`, `a` and `a, b`.
    pub const NAMES: Self =
        Self { expected: "a list of names, such as [a, b]", split: |text| Ok(split_names(text)) };
}

impl<'de> Visitor<'de> for ListVisitor {
    type Value = Option<Vec<String>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        (self.split)(text).map(Some).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Some)
    }
}

/// Splits comma-separated names.
pub fn split_names(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
}

pub(crate) fn deserialize_names<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<String>>, D::Error> {
    deserializer.deserialize_any(ListVisitor::NAMES)
}

/// Rejects a key with no value. Its author meant to declare a rule, so ignoring it could turn a failure into a pass.
pub(crate) fn deserialize_rule<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let rule = Option::deserialize(deserializer)?;
    rule.map(Some)
        .ok_or_else(|| D::Error::custom("this key has no value; write `required`, or remove the key"))
}

/// Distinguishes a key whose value is null from an absent key.
pub(crate) fn deserialize_present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// Reads a mapping from each field to a value, or to a list of alternative values. An empty one could never apply.
pub(crate) fn deserialize_condition<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<FieldValues, D::Error> {
    let fields = Option::<indexmap::IndexMap<String, Value>>::deserialize(deserializer)?.unwrap_or_default();
    let list_values = |value| if let Value::Array(values) = value { values } else { vec![value] };
    let condition: FieldValues =
        fields.into_iter().map(|(field, value)| (field, list_values(value))).collect();
    if condition.is_empty() || condition.values().any(Vec::is_empty) {
        return Err(D::Error::custom("give at least one field and its value, such as {is_safe: false}"));
    }
    Ok(condition)
}
