//! Deserialization types that the formats share. They copy text from the body into [`Text`] with no JSON tree.

use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, value::RawValue};
use stormlab_ports::Text;

/// A field that may be null, a string, an object or a list of objects.
#[derive(Default)]
pub(super) enum StringOrList<T> {
    #[default]
    Null,
    Text(Text),
    List(Vec<T>),
    Object(Box<T>),
}

impl<T> StringOrList<T> {
    pub fn is_text_or_list(&self) -> bool {
        matches!(self, Self::Text(_) | Self::List(_))
    }

    /// Returns the objects. The slice is empty for a string or null.
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::Null | Self::Text(_) => &[],
            Self::List(objects) => objects,
            Self::Object(object) => std::slice::from_ref(object),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for StringOrList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrListVisitor(PhantomData))
    }
}

struct StringOrListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for StringOrListVisitor<T> {
    type Value = StringOrList<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string, an object or a list")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(StringOrList::Null)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(StringOrList::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(StringOrList::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(object)).map(|item| StringOrList::Object(Box::new(item)))
    }
}

/// A string field that is copied once into a [`Text`]. Serde's `Arc<str>` implementation would copy it twice.
pub(super) type OwnedStr = StringOrList<IgnoredAny>;

impl OwnedStr {
    pub fn as_str(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn into_string(self) -> Text {
        if let Self::Text(text) = self { text } else { Text::default() }
    }
}

/// A string field that is only compared, and so borrows from the body.
#[derive(Default, serde::Deserialize)]
pub(super) struct BorrowedStr<'a>(#[serde(borrow)] Cow<'a, str>);

/// Returns the value of `field`, or the empty string if it is absent.
pub(super) fn as_str<'a>(field: &'a Option<BorrowedStr>) -> &'a str {
    field.as_ref().map_or("", |value| &value.0)
}

/// The content of a message in the OpenAI and Anthropic APIs.
pub(super) type Content<'a> = StringOrList<ContentBlock<'a>>;

/// One block of content. Images, files and reasoning decode as empty text.
#[derive(Default, serde::Deserialize)]
#[serde(default, expecting = "a content block")]
pub(super) struct ContentBlock<'a> {
    #[serde(borrow)]
    pub r#type: Option<BorrowedStr<'a>>,
    pub text: OwnedStr,
    refusal: OwnedStr,
    pub id: OwnedStr,
    pub name: OwnedStr,
    pub input: Option<&'a RawValue>,
    pub tool_use_id: OwnedStr,
    content: Content<'a>,
    pub status: Option<&'a RawValue>,
    pub is_error: Option<IgnoredAny>,
    pub cache_control: Option<IgnoredAny>,
    pub thinking: OwnedStr,
    pub signature: OwnedStr,
    /// The tool that a system message adds or removes.
    pub tool: Option<&'a RawValue>,
}

impl ContentBlock<'_> {
    pub fn into_text(self) -> Text {
        match (self.text, self.refusal) {
            (StringOrList::Text(text), _) | (_, StringOrList::Text(text)) => text,
            _ => self.content.into_text(),
        }
    }
}

impl Content<'_> {
    pub fn into_text(self) -> Text {
        match self {
            Self::Null => Text::default(),
            Self::Text(text) => text,
            Self::List(parts) => join_lines(parts.into_iter().map(ContentBlock::into_text)),
            Self::Object(part) => part.into_text(),
        }
    }
}

/// Joins the non-empty `texts` with newlines. A single text is returned without a copy.
pub(super) fn join_lines(texts: impl IntoIterator<Item = Text>) -> Text {
    let mut texts = texts.into_iter().filter(|text| !text.is_empty());
    match (texts.next(), texts.next()) {
        (Some(first), Some(second)) => {
            [first, second].into_iter().chain(texts).collect::<Vec<_>>().join("\n").into()
        }
        (only, _) => only.unwrap_or_default(),
    }
}

/// Decodes an output token limit. Ollama uses a negative value for no limit.
pub(super) fn decode_token_limit(limit: &Value) -> Option<u64> {
    limit.as_u64().filter(|&limit| limit > 0)
}

/// Decodes one stop sequence, or a list of them.
pub(super) fn decode_stop_sequences(sequences: &Value) -> Vec<Text> {
    let sequences = sequences.as_array().map_or(std::slice::from_ref(sequences), Vec::as_slice);
    sequences.iter().filter_map(Value::as_str).map(Text::from).collect()
}

/// Returns a string as it is, and any other value as JSON.
pub(super) fn format_value(value: &Value) -> Text {
    value.as_str().map_or_else(|| value.to_string().into(), Text::from)
}
