//! Finds the location of a key path in YAML text.

use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use super::size_limits::build_yaml_options;

/// The byte range of the last key or list item of `path`, or of the last that exists.
pub(super) fn locate_key_path(text: &str, path: &[String]) -> Range<usize> {
    let mut last_location = None;
    // The visitor fails where the path ends or meets a scalar; the location that it found by then is the result.
    let _ = serde_saphyr::with_deserializer_from_str_with_options(text, build_yaml_options(), |yaml| {
        KeyPathVisitor { path, last_location: &mut last_location }.deserialize(yaml)
    });
    last_location.map(|location| to_byte_range(text, &location)).unwrap_or_default()
}

/// The byte range of `location`, up to the end of its line.
pub(super) fn to_byte_range(text: &str, location: &Location) -> Range<usize> {
    let span = location.span();
    let start = text.char_indices().nth(span.offset() as usize).map_or(text.len(), |(offset, _)| offset);
    let span_characters =
        text[start..].chars().take(span.len() as usize).take_while(|&c| c != '\n' && c != '\r');
    start..start + span_characters.map(char::len_utf8).sum::<usize>()
}

struct KeyPathVisitor<'a> {
    path: &'a [String],
    last_location: &'a mut Option<Location>,
}

impl<'de> DeserializeSeed<'de> for KeyPathVisitor<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        yaml.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for KeyPathVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let [segment, path @ ..] = self.path else { return Err(Error::custom("the path ends here")) };
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            if key.value == *segment {
                *self.last_location = Some(key.referenced);
                return map.next_value_seed(KeyPathVisitor { path, last_location: self.last_location });
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let [segment, path @ ..] = self.path else { return Err(Error::custom("the path ends here")) };
        for _ in 0..segment.parse::<usize>().map_err(Error::custom)? {
            items.next_element::<IgnoredAny>()?;
        }
        if !path.is_empty() {
            items.next_element_seed(KeyPathVisitor { path, last_location: self.last_location })?;
        } else if let Some(item) = items.next_element::<Spanned<IgnoredAny>>()? {
            *self.last_location = Some(item.referenced);
        }
        Ok(())
    }
}
