//! The text of a scenario that is not secret, although it contains a credential: `query_postgres`, where the password
//! is `postgres`.

use std::ops::Range;

use super::detect;

/// Strings from the scenario file, outside `target.env`, that are never redacted.
#[derive(Clone, Default)]
pub(super) struct PublicText {
    /// The strings that are public wherever they occur.
    phrases: Vec<String>,
    /// The strings that equal a credential. They are public only as values in the scenario.
    values: Vec<String>,
}

impl PublicText {
    /// Adds the name of an agent or a tool.
    pub fn add_name(&mut self, name: &str) {
        self.phrases.push(name.into());
    }

    /// Adds `text`, which contains `secrets`, unless it would look like a credential without them being known.
    /// `previous_text` is the preceding string, which may be an option such as `--password`.
    pub fn add_text(&mut self, text: &str, previous_text: &str, secrets: &[&str]) {
        let option_name = previous_text.strip_prefix("--").unwrap_or_default();
        let has_credential_syntax = !detect::find_credentials(option_name, text).is_empty();
        if has_credential_syntax || !secrets.iter().all(|secret| detect::is_plain_word(secret)) {
            return;
        }
        if secrets.contains(&text) { &mut self.values } else { &mut self.phrases }.push(text.into());
    }

    pub fn has_value(&self, text: &str) -> bool {
        self.values.iter().any(|value| value == text)
    }

    /// Whether `range` of `text` lies within an occurrence of a public phrase.
    pub fn covers(&self, text: &str, range: &Range<usize>) -> bool {
        self.phrases.iter().any(|phrase| {
            let mut possible_starts = range.end.saturating_sub(phrase.len())..=range.start;
            possible_starts.any(|start| text.as_bytes()[start..].starts_with(phrase.as_bytes()))
        })
    }
}
