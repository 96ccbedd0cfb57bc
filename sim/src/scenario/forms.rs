//! Deserializers for the alternative YAML syntaxes that the top-level keys and `target` accept.

use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use stormlab_ports::forms::{ListVisitor, StringOrList, split_names};

/// The JSON Schema of `agents` and `tools`.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "only the schema is used")]
pub(super) enum ConfigsOrNames<T> {
    Configs(IndexMap<String, T>),
    Names(StringOrList),
}

/// A key with nothing after it, as when all its entries are commented out, is the same as no key.
pub(super) fn deserialize_or_default<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    yaml: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(yaml)?.unwrap_or_default())
}

/// Treats an empty value as the default, for a map and for each of its entries.
pub(super) fn deserialize_map<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    yaml: D,
) -> Result<IndexMap<String, T>, D::Error> {
    Ok(fill_defaults(deserialize_or_default(yaml)?))
}

/// Like [`deserialize_map`], and also accepts a list of names, each with the default configuration.
pub(super) fn deserialize_configs<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    yaml: D,
) -> Result<IndexMap<String, T>, D::Error> {
    yaml.deserialize_any(ConfigsVisitor(PhantomData)).map(fill_defaults)
}

fn fill_defaults<T: Default>(entries: IndexMap<String, Option<T>>) -> IndexMap<String, T> {
    entries.into_iter().map(|(name, config)| (name, config.unwrap_or_default())).collect()
}

struct ConfigsVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ConfigsVisitor<T> {
    type Value = IndexMap<String, Option<T>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping from each name to its rules, or a list of names")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(IndexMap::new())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(split_names(text).into_iter().map(|name| (name, None)).collect())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        let names = Vec::<String>::deserialize(SeqAccessDeserializer::new(items)).map_err(|_| {
            A::Error::custom(
                "a list takes only names; to give rules, write `NAME: {KEY: VALUE}` without the `-`",
            )
        })?;
        Ok(names.into_iter().map(|name| (name, None)).collect())
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        IndexMap::deserialize(MapAccessDeserializer::new(entries))
    }
}

/// Accepts `[a, b]`, `a` and `a, b`.
pub(super) fn deserialize_names<'de, D: Deserializer<'de>>(yaml: D) -> Result<Vec<String>, D::Error> {
    Ok(yaml.deserialize_any(ListVisitor::NAMES)?.unwrap_or_default())
}

/// Accepts a list of strings, or one string as a list of one.
pub(super) fn deserialize_values<'de, D: Deserializer<'de>>(yaml: D) -> Result<Vec<String>, D::Error> {
    let visitor =
        ListVisitor { expected: "a list of values, such as [A-204]", split: |text| Ok(vec![text.into()]) };
    Ok(yaml.deserialize_any(visitor)?.unwrap_or_default())
}

/// Accepts a list of arguments, or a command line.
pub(super) fn deserialize_command<'de, D: Deserializer<'de>>(yaml: D) -> Result<Vec<String>, D::Error> {
    let visitor = ListVisitor { expected: "a command, such as [python, app.py]", split: split_command_line };
    Ok(yaml.deserialize_any(visitor)?.unwrap_or_default())
}

/// Splits at spaces and removes quotes. No shell runs the command, so the rest of shell syntax is an error.
fn split_command_line(line: &str) -> Result<Vec<String>, String> {
    let words = shlex::split(line).ok_or("this command has a quote that is not closed")?;
    if let Some(assignment) = words.first().filter(|word| word.contains('=')) {
        let name = assignment.split('=').next().unwrap_or_default();
        return Err(format!("no shell runs this command, so set `{name}` under `target.env`"));
    }
    match find_shell_operator(line) {
        Some(operator) => Err(format!(
            "no shell runs this command, so `{operator}` has no effect; write [sh, -c, \"COMMAND\"], or quote it"
        )),
        None => Ok(words),
    }
}

/// The first character outside quotes that a shell would interpret.
fn find_shell_operator(line: &str) -> Option<char> {
    let (mut characters, mut open_quote) = (line.trim().chars(), None);
    while let Some(character) = characters.next() {
        match (character, open_quote) {
            ('\\', None | Some('"')) => _ = characters.next(),
            ('"' | '\'', None) => open_quote = Some(character),
            (_, Some(quote)) if character == quote => open_quote = None,
            ('|' | '&' | ';' | '<' | '>' | '$' | '`', None) => return Some(character),
            _ => {}
        }
    }
    None
}
