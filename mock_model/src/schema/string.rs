//! Generates strings that are constrained by a format, a pattern or a short maximum length.
//!
//! `variation` is an index that selects among the valid strings, so that different indexes give different strings
//! where the schema allows. `fuel` is the remaining work budget, and generation fails when it reaches 0.

use std::sync::LazyLock;

use regex_lite::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::Value;

use super::{conjunction::SchemaConjunction, consume_fuel};

/// The length of the unique token that starts a generated text. Truncation must keep it.
const MIN_GENERATED_TEXT_LENGTH: usize = 10;
/// The preferred characters, in order of preference.
const PREFERRED_CHARACTERS: &str = "abcdefghijklmnopqrstuvwxyz1234567890ABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// Returns whether the schema accepts an arbitrary generated text.
pub(super) fn is_unconstrained(conjunction: &SchemaConjunction, max_length: usize) -> bool {
    max_length >= MIN_GENERATED_TEXT_LENGTH
        && ["pattern", "format", "contentEncoding"].iter().all(|key| conjunction.find_value(key).is_none())
}

pub(super) fn pad_to_length(mut text: String, min_length: usize) -> String {
    text.extend(std::iter::repeat_n('x', min_length.saturating_sub(text.chars().count())));
    text
}

pub(super) fn generate_constrained(
    conjunction: &SchemaConjunction,
    min_length: usize,
    max_length: usize,
    variation: u64,
    fuel: &mut usize,
) -> Option<String> {
    let format = conjunction
        .find_value("format")
        .or(conjunction.find_value("contentEncoding"))
        .and_then(Value::as_str);
    let sample = format.and_then(|format| generate_format_sample(format, variation));
    let patterns: Vec<_> = conjunction.iter_values("pattern").filter_map(Value::as_str).collect();
    let has_valid_length = |text: &String| (min_length..=max_length).contains(&text.chars().count());
    let target_length = min_length.max(1).min(max_length);

    // zod states both a format and its own pattern for it, which may be narrower.
    consume_fuel(fuel, patterns.iter().map(|pattern| estimate_parse_cost(pattern)).sum())?;
    let is_valid_sample = |text: &String| {
        let mut regexes =
            patterns.iter().flat_map(|pattern| RegexBuilder::new(pattern).size_limit(1 << 18).build());
        has_valid_length(text) && regexes.all(|regex| regex.is_match(text))
    };
    if let Some(sample) = sample.filter(is_valid_sample) {
        return Some(sample);
    }
    // Several patterns come from a prefix, an infix and a suffix, in that order.
    let matches =
        patterns.iter().rev().map(|pattern| generate_match(pattern, target_length, variation, fuel));
    let text = match matches.collect::<Option<String>>() {
        Some(text) if !patterns.is_empty() => text,
        _ => PREFERRED_CHARACTERS
            .chars()
            .cycle()
            .skip(variation as usize % PREFERRED_CHARACTERS.len())
            .take(target_length)
            .collect(),
    };
    Some(pad_to_length(text, min_length)).filter(has_valid_length)
}

/// Returns the fuel charged for parsing `pattern`.
fn estimate_parse_cost(pattern: &str) -> usize {
    100 + 2 * pattern.len()
}

fn generate_format_sample(format: &str, variation: u64) -> Option<String> {
    let number = variation % 250 + 1;
    let format_date = || format!("2025-{:02}-{:02}", variation / 28 % 12 + 1, variation % 28 + 1);
    Some(match format {
        "date-time" => format_date() + "T12:00:00Z",
        "date" => format_date(),
        "time" => format!("12:{:02}:{:02}Z", variation % 60, variation / 60 % 60),
        "duration" => format!("P{number}D"),
        "email" | "idn-email" | "name-email" => format!("user{number}@example.com"),
        "hostname" | "idn-hostname" => format!("host{number}.example.com"),
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" => format!("https://example.com/{number}"),
        "ipv4" | "ipvanyaddress" => format!("192.0.2.{number}"),
        "ipv6" => format!("2001:db8::{number}"),
        "ipv4network" | "ipv4interface" | "ipvanynetwork" | "ipvanyinterface" => {
            format!("192.0.2.{number}/32")
        }
        "ipv6network" | "ipv6interface" => format!("2001:db8::{number}/128"),
        "json-pointer" => format!("/{number}"),
        "json-string" => number.to_string(),
        "base64" | "base64url" | "byte" => format!("{number:04}"),
        _ => {
            let version = format.strip_prefix("uuid")?.chars().next().unwrap_or('4');
            format!("00000000-0000-{version}000-8000-{number:012}")
        }
    })
}

/// Generates a text that matches `pattern`, extended to `length` characters if the pattern allows.
pub(super) fn generate_match(
    pattern: &str,
    length: usize,
    variation: u64,
    fuel: &mut usize,
) -> Option<String> {
    // The parser has no look-around. Plain text nearly always satisfies the negative look-arounds that schemas use.
    static LOOK_AROUND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\(\?<?[=!](?:\\.|\[(?:\\.|[^\]])*\]|\([^()]*\)|[^()])*\)").expect("the pattern is valid")
    });
    consume_fuel(fuel, estimate_parse_cost(pattern))?;
    let hir = regex_syntax::parse(&LOOK_AROUND.replace_all(pattern, "")).ok()?;
    let mut generate_with_extra_length = |extra_length| {
        let mut generator = MatchGenerator { text: String::new(), extra_length, variation, fuel };
        generator.append_match(&hir).map(|()| generator.text)
    };
    let shortest = generate_with_extra_length(0)?;
    generate_with_extra_length(length.saturating_sub(shortest.chars().count()))
}

/// Builds a string that matches a parsed regular expression.
struct MatchGenerator<'a> {
    text: String,
    /// The number of characters still to add beyond the shortest match.
    extra_length: usize,
    /// Selects the characters, as a mixed-radix number: each character class consumes one digit.
    variation: u64,
    fuel: &'a mut usize,
}

impl MatchGenerator<'_> {
    fn append_match(&mut self, hir: &Hir) -> Option<()> {
        consume_fuel(self.fuel, 1)?;
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => {
                consume_fuel(self.fuel, literal.0.len())?;
                self.text.push_str(str::from_utf8(&literal.0).ok()?);
            }
            HirKind::Class(class) => self.append_character(class)?,
            HirKind::Capture(group) => self.append_match(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.append_match(part))?,
            HirKind::Alternation(branches) => self.append_match(branches.first()?)?,
            HirKind::Repetition(repetition) => {
                (0..repetition.min).try_for_each(|_| self.append_match(&repetition.sub))?;
                let repetition_length = repetition.sub.properties().minimum_len()?.max(1);
                for _ in repetition.min..repetition.max.unwrap_or(u32::MAX) {
                    let Some(extra_length) = self.extra_length.checked_sub(repetition_length) else { break };
                    self.extra_length = extra_length;
                    self.append_match(&repetition.sub)?;
                }
            }
        }
        Some(())
    }

    fn append_character(&mut self, class: &Class) -> Option<()> {
        let class = match class {
            Class::Unicode(class) => class,
            Class::Bytes(class) => &class.to_unicode_class()?,
        };
        let iter_ascii_ranges = || class.iter().take_while(|range| range.start().is_ascii());
        let is_allowed = |character: &char| {
            iter_ascii_ranges().any(|range| (range.start()..=range.end()).contains(character))
        };
        let candidates: Vec<char> = PREFERRED_CHARACTERS.chars().filter(is_allowed).collect();
        let candidate_count = candidates.len().max(1) as u64;
        let selected_character = candidates.get((self.variation % candidate_count) as usize).copied();
        self.variation /= candidate_count;
        self.text.push(
            selected_character
                .or((' '..='~').find(is_allowed))
                .or(class.iter().next().map(|range| range.start()))?,
        );
        Some(())
    }
}
