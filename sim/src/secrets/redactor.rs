//! Replaces credentials in text, also where they are escaped or truncated.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;

use super::escapes::{DECODERS, decode_text};
use super::public_text::PublicText;
use super::{detect, dotenv};
use crate::scenario::variables::{Segment, parse_template};
use crate::scenario::{Scenario, TargetCommand};

/// A shorter value cannot be distinguished from other text.
pub(super) const MIN_SECRET_LENGTH: usize = 4;
/// A shorter secret is redacted only where it is a whole word.
const MIN_SUBSTRING_LENGTH: usize = 8;
/// Any part of a secret of this many bytes is redacted.
const FRAGMENT_LENGTH: usize = 12;
/// A line of this many bytes may have been truncated without an ellipsis.
const LONG_LINE_LENGTH: usize = 120;
/// How many layers of escapes are decoded, as in a URL in JSON in a string literal.
const MAX_ESCAPE_DEPTH: usize = 3;
/// The length of the longest common escape, such as `&quot;`.
const MAX_ESCAPE_LENGTH: usize = 6;
const PLACEHOLDER_PREFIX: &str = "[redacted ";

/// Removes the credentials of one target from text.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Each secret with its label: the variable's name, numbered if the variable has several secrets.
    labels: IndexMap<String, String>,
    /// Matches the fragments of every secret, and has the secret's index for each.
    fragments: Option<(AhoCorasick, Vec<usize>)>,
    public_text: PublicText,
}

/// The byte range of a match, and the index of its secret.
type Match = (Range<usize>, usize);

impl Redactor {
    /// Collects the credentials in `target.env`, with `${NAME}` expanded, and in the target's `.env` files.
    pub fn new(target: Option<&TargetCommand>) -> Self {
        Self::with_variables(target, [])
    }

    /// Like [`Self::new`], but keeps the scenario's names, and its text that matches a credential by coincidence.
    pub fn for_scenario(scenario: &Scenario) -> Self {
        let mut redactor = Self::new(scenario.target.as_ref());
        if redactor.labels.is_empty() {
            return redactor;
        }
        for name in scenario.agents.keys().chain(scenario.tools.keys()) {
            redactor.public_text.add_name(name);
        }
        let mut previous_text = String::new();
        for text in scenario.list_free_text() {
            let secrets: Vec<_> =
                redactor.labels.keys().map(String::as_str).filter(|secret| text.contains(secret)).collect();
            if !secrets.is_empty() {
                redactor.public_text.add_text(&text, &previous_text, &secrets);
            }
            previous_text = text;
        }
        redactor
    }

    /// Like [`Self::new`], with further pairs of name and value.
    pub(crate) fn with_variables<'a>(
        target: Option<&TargetCommand>,
        variables: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut redactor = Self::default();
        if let Some(target) = target {
            for (name, template) in target.env.iter().chain(target.http.iter().flat_map(|http| &http.headers))
            {
                redactor.add_template(name, template);
            }
            for (name, value) in dotenv::read_variables(target) {
                redactor.add_variable(&name, &value);
            }
        }
        for (name, value) in variables {
            redactor.add_variable(name, value);
        }
        redactor.index_fragments();
        redactor
    }

    fn add_template(&mut self, name: &str, template: &str) {
        let mut expanded = String::new();
        for segment in parse_template(template).unwrap_or_else(|_| vec![Segment::Literal(template)]) {
            match segment {
                Segment::Literal(text) => expanded += text,
                Segment::Reference(reference) => {
                    let value = std::env::var(reference).unwrap_or_default();
                    self.add_variable(reference, &value);
                    if detect::is_named_credential(name, &value)
                        || detect::is_possible_credential(reference, &value)
                    {
                        self.add_secret(reference, value.clone());
                    }
                    expanded += &value;
                }
            }
        }
        self.add_variable(name, &expanded);
    }

    fn add_variable(&mut self, name: &str, value: &str) {
        if !value.starts_with(PLACEHOLDER_PREFIX) {
            for secret in detect::find_credentials(name, value) {
                self.add_secret(name, secret);
            }
        }
    }

    fn add_secret(&mut self, name: &str, secret: String) {
        let is_url_password = secret.starts_with(':') && secret.ends_with('@');
        if (secret.len() < MIN_SECRET_LENGTH && !is_url_password) || self.labels.contains_key(&secret) {
            return;
        }
        let count = self.labels.values().filter(|label| label.split('#').next() == Some(name)).count();
        self.labels.insert(secret, if count == 0 { name.into() } else { format!("{name}#{}", count + 1) });
    }

    fn index_fragments(&mut self) {
        let (mut patterns, mut secret_indexes) = (Vec::new(), Vec::new());
        for (index, secret) in self.labels.keys().enumerate() {
            // Form encoding writes a space as `+`.
            let mut encodings = vec![secret.clone(), secret.replace(' ', "+")];
            // Base64, as in Basic authentication, depends on the secret's offset modulo 3.
            for offset in 0..3 {
                let tail = &secret.as_bytes()[offset..];
                let encoded = BASE64_STANDARD.encode(&tail[..tail.len() / 3 * 3]);
                encodings.extend((encoded.len() >= MIN_SUBSTRING_LENGTH).then_some(encoded));
            }
            encodings.dedup();
            for encoded in encodings {
                patterns
                    .extend(encoded.as_bytes().windows(FRAGMENT_LENGTH.min(encoded.len())).map(Vec::from));
            }
            secret_indexes.resize(patterns.len(), index);
        }
        if !patterns.is_empty() {
            let automaton = AhoCorasick::new(patterns).expect("the fragments of size-limited files fit");
            self.fragments = Some((automaton, secret_indexes));
        }
    }

    /// Returns `text` with each credential replaced by `[redacted NAME]`.
    pub fn redact(&self, text: &str) -> String {
        let (mut redacted, mut offset) = (String::new(), 0);
        for (range, index) in self.find_secrets(text) {
            redacted += &text[offset..range.start];
            redacted += &format_placeholder(&self.labels[index]);
            offset = range.end;
        }
        redacted + &text[offset..]
    }

    /// Returns the longest part of `text` that has no credential.
    pub fn find_longest_public_part<'a>(&self, text: &'a str) -> &'a str {
        let (mut longest, mut offset) = ("", 0);
        let ranges = self.find_secrets(text).into_iter().map(|(range, _)| range);
        for range in ranges.chain(std::iter::once(text.len()..text.len())) {
            if range.start - offset > longest.len() {
                longest = &text[offset..range.start];
            }
            offset = range.end;
        }
        longest
    }

    /// Overwrites each credential in `text` with `*`, so that byte offsets and line numbers stay valid.
    pub(crate) fn mask(&self, text: &str) -> String {
        let mut masked = text.to_owned();
        for (range, _) in self.find_secrets(text) {
            let mask: String =
                text[range.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect();
            masked.replace_range(range, &mask);
        }
        masked
    }

    /// Replaces only complete, unescaped credentials, so that [`Self::get_secret`] can restore `text` exactly.
    pub(crate) fn redact_reversibly(&self, text: &str) -> String {
        if self.public_text.has_value(text) {
            return text.into();
        }
        let (mut redacted, mut offset) = (String::new(), 0);
        for (range, _) in self.find_secrets(text) {
            let matched = &text[range.clone()];
            let contained = self.labels.iter().filter(|(secret, _)| matched.contains(*secret));
            if let Some((secret, label)) = contained.max_by_key(|(secret, _)| secret.len()) {
                redacted += &text[offset..range.start];
                redacted += &matched.replace(secret, &format_placeholder(label));
                offset = range.end;
            }
        }
        redacted + &text[offset..]
    }

    /// The secret that the placeholder with this `label` stands for.
    pub(crate) fn get_secret(&self, label: &str) -> Option<&str> {
        self.labels.iter().find(|(_, known)| *known == label).map(|(secret, _)| secret.as_str())
    }

    /// Whether the `target.env` entry `name: template` has a credential outside its `${NAME}` references.
    pub(crate) fn has_literal_secret(&self, name: &str, template: &str) -> bool {
        let segments = parse_template(template).unwrap_or_else(|_| vec![Segment::Literal(template)]);
        let has_secret = |text: &str| !self.find_matches(text.as_bytes(), MAX_ESCAPE_DEPTH).is_empty();
        if segments.iter().all(|segment| matches!(segment, Segment::Literal(_))) {
            return detect::is_named_credential(name, template) || has_secret(template);
        }
        segments.iter().any(|segment| matches!(segment, Segment::Literal(text) if has_secret(text)))
    }

    /// The matches in `text`, in order and without overlaps.
    fn find_secrets(&self, text: &str) -> Vec<Match> {
        let mut matches = self.find_matches(text.as_bytes(), MAX_ESCAPE_DEPTH);
        matches.retain(|(range, _)| !self.public_text.covers(text, range));
        matches.sort_by_key(|(range, index)| (range.start, *index));
        let mut merged: Vec<Match> = Vec::new();
        for (range, index) in matches {
            let range = text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end);
            match merged.last_mut() {
                Some((previous, _)) if range.start < previous.end => {
                    previous.end = previous.end.max(range.end)
                }
                _ => merged.push((range, index)),
            }
        }
        merged
    }

    fn find_matches(&self, text: &[u8], escape_depth: usize) -> Vec<Match> {
        let Some((automaton, secret_indexes)) = &self.fragments else { return Vec::new() };
        let mut matches = self.find_truncated(text);
        for secret_match in automaton.find_overlapping_iter(text) {
            if secret_match.len() >= MIN_SUBSTRING_LENGTH || is_whole_word(text, secret_match.range()) {
                matches.push((secret_match.range(), secret_indexes[secret_match.pattern()]));
            }
        }
        if escape_depth > 0 {
            for decoded in DECODERS.into_iter().filter_map(|decoder| decode_text(text, decoder)) {
                for (range, index) in self.find_matches(&decoded.bytes, escape_depth - 1) {
                    matches.push((decoded.offsets[range.start]..decoded.offsets[range.end], index));
                }
            }
        }
        matches
    }

    /// Finds prefixes and suffixes that are shorter than a fragment, where `text` may have been truncated.
    fn find_truncated(&self, text: &[u8]) -> Vec<Match> {
        let (mut matches, mut line_start) = (Vec::new(), 0);
        for offset in 0..=text.len() {
            let (before, after) = text.split_at(offset);
            let is_line_end = after.first().is_none_or(|&byte| byte == b'\n');
            let may_be_truncated_at_end = (is_line_end && offset - line_start >= LONG_LINE_LENGTH)
                || ["…", "\n…", "..."].iter().any(|ellipsis| after.starts_with(ellipsis.as_bytes()));
            let may_be_truncated_at_start =
                ["…", "…\n", "..."].iter().any(|ellipsis| before.ends_with(ellipsis.as_bytes()));
            if is_line_end {
                line_start = offset + 1;
            }
            if !may_be_truncated_at_end && !may_be_truncated_at_start {
                continue;
            }
            // Truncation may split an escape, which then stands for one more character of the secret.
            let escape_length =
                before.iter().rev().take(MAX_ESCAPE_LENGTH).position(|byte| b"\\%&".contains(byte));
            let escape_start = escape_length.map(|length| offset - length - 1);
            for (index, secret) in self.labels.keys().map(String::as_bytes).enumerate() {
                for length in MIN_SECRET_LENGTH..=secret.len().min(FRAGMENT_LENGTH) {
                    if may_be_truncated_at_end && before.ends_with(&secret[..length]) {
                        matches.push((offset - length..offset, index));
                    }
                    if may_be_truncated_at_end
                        && let Some(start) = escape_start
                        && text[..start].ends_with(&secret[..length - 1])
                    {
                        matches.push((start + 1 - length..offset, index));
                    }
                    if may_be_truncated_at_start && after.starts_with(&secret[secret.len() - length..]) {
                        matches.push((offset..offset + length, index));
                    }
                }
            }
        }
        matches
    }
}

fn is_whole_word(text: &[u8], range: Range<usize>) -> bool {
    let is_inside_word = |offset: usize| {
        offset > 0
            && text.get(offset - 1..=offset).is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric))
    };
    !is_inside_word(range.start) && !is_inside_word(range.end)
}

/// The text that stands for the secret with this `label`.
pub(crate) fn format_placeholder(label: &str) -> String {
    format!("{PLACEHOLDER_PREFIX}{label}]")
}

/// Whether `redacted` has a placeholder, and `original` has the same text before the first one and after the last.
pub(crate) fn matches_around_placeholders(redacted: &str, original: &str) -> bool {
    if let Some((prefix, _)) = redacted.split_once(PLACEHOLDER_PREFIX)
        && let Some((_, last_placeholder)) = redacted.rsplit_once(PLACEHOLDER_PREFIX)
        && let Some((_, suffix)) = last_placeholder.split_once(']')
    {
        return original.strip_prefix(prefix).is_some_and(|remaining_text| remaining_text.ends_with(suffix));
    }
    false
}

/// Replaces each placeholder in `text` with the value that `resolve` returns for its label, if there is one.
pub(crate) fn replace_placeholders(text: &str, mut resolve: impl FnMut(&str) -> Option<String>) -> String {
    let (mut replaced, mut remaining_text) = (String::new(), text);
    while let Some((before, after)) = remaining_text.split_once(PLACEHOLDER_PREFIX)
        && let Some((label, after)) = after.split_once(']')
    {
        replaced += before;
        replaced += &resolve(label).unwrap_or_else(|| format_placeholder(label));
        remaining_text = after;
    }
    replaced + remaining_text
}

#[cfg(test)]
mod tests {
    use super::Redactor;

    fn redact(secret: &str, text: &str) -> String {
        Redactor::with_variables(None, [("SECRET", secret)]).redact(text)
    }

    #[test]
    fn escaped_secrets_are_redacted() {
        for escaped in [
            r#"a"b <é>/&z"#,
            r#"a\"b <\u00e9>\/&z"#,
            r#"a\\\"b <\\u00e9>/&z"#,
            r#"a"b <\xc3\xa9>/&z"#,
            "a%22b%20%3c%C3%A9%3E/%26z",
            "a%22b+%3C%C3%A9%3E%2F%26z",
            "a&quot;b &lt;&#233;&gt;&#x2F;&amp;z",
        ] {
            assert_eq!(redact(r#"a"b <é>/&z"#, &format!("({escaped})")), "([redacted SECRET])", "{escaped}");
        }
        assert!(!redact("open sesame", "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==").contains("IHNlc2Ft"));
    }

    #[test]
    fn truncated_secrets_are_redacted() {
        let (secret, padding) = ("Zq8vLm2-Xw9tRb4_Kp7s", ".".repeat(300));
        for length in 4..secret.len() {
            let (prefix, suffix) = (&secret[..length], &secret[secret.len() - length..]);
            assert_eq!(redact(secret, &format!("{prefix}…")), "[redacted SECRET]…");
            assert_eq!(redact(secret, &format!("…\n{suffix} x")), "…\n[redacted SECRET] x");
            assert_eq!(
                redact(secret, &format!("{padding}{prefix}\nx")),
                format!("{padding}[redacted SECRET]\nx")
            );
        }
    }

    #[test]
    fn each_line_of_a_secret_is_redacted() {
        assert_eq!(
            redact("first\nsecond", "| first\n| second"),
            "| [redacted SECRET#2]\n| [redacted SECRET#3]"
        );
    }

    #[test]
    fn a_short_secret_is_redacted_only_as_a_whole_word() {
        assert_eq!(redact("test", "latest tests: test"), "latest tests: [redacted SECRET]");
    }
}
