//! Parses the error messages of the application under test. Its instrumentation library reports an exception as text,
//! so these are heuristics.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Top-level fields that only a successful response has. `message` is absent, because error handlers read it too.
const RESPONSE_FIELDS: [&str; 5] = ["candidates", "choices", "content", "output", "usage"];
/// For a missing field, JavaScript's error names only the property that was read from it. These are the properties that
/// code reads from `RESPONSE_FIELDS`.
const RESPONSE_FIELD_PROPERTIES: [&str; 11] = [
    "0",
    "at",
    "filter",
    "find",
    "flatMap",
    "input_tokens",
    "length",
    "map",
    "prompt_tokens",
    "some",
    "total_tokens",
];

/// The exception types that mean a programming error, in Python and JavaScript.
const PROGRAMMING_ERROR_TYPES: [&str; 7] = [
    "AttributeError",
    "IndexError",
    "KeyError",
    "NameError",
    "ReferenceError",
    "TypeError",
    "UnboundLocalError",
];
/// The interpreters' messages for those errors, which remain when a handler reports only the message.
const PROGRAMMING_ERROR_PHRASES: [&str; 7] = [
    "object has no attribute",
    "object is not subscriptable",
    "object is not callable",
    "cannot access local variable",
    "Cannot read properties of",
    "Cannot destructure property",
    "is not a function",
];
/// `fetch` reports a network failure as a `TypeError` with one of these messages.
const NETWORK_TYPE_ERRORS: [&str; 4] = ["fetch failed", "terminated", "Failed to fetch", "network error"];
/// The starts of the English words that indicate a failure.
const FAILURE_WORD_PREFIXES: [&str; 25] = [
    "abort",
    "again",
    "apolog",
    "cancel",
    "cannot",
    "declin",
    "defer",
    "denied",
    "escalat",
    "exception",
    "fail",
    "later",
    "manual",
    "pending",
    "problem",
    "queue",
    "reject",
    "retry",
    "skip",
    "sorry",
    "timeout",
    "trouble",
    "unable",
    "unavail",
    "unsuccess",
];
const FAILURE_WORDS: [&str; 14] = [
    "down",
    "false",
    "issue",
    "issues",
    "never",
    "no",
    "not",
    "retried",
    "retries",
    "timed",
    "uncertain",
    "unconfirmed",
    "unknown",
    "wrong",
];
/// The lines of a message after its first that a summary keeps.
const MAX_DETAIL_LINES: usize = 2;

/// The line of `text` that names the exception, with the start of its details.
pub(super) fn find_exception(text: &str) -> Option<String> {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let mut indexes = (0..lines.len()).filter(|&index| starts_with_exception_name(lines[index], index == 0));
    // A Python traceback ends with the exception that was raised last. Any other report starts with it.
    let index = if text.contains("Traceback (most recent call last)") {
        indexes.next_back()
    } else {
        indexes.next()
    }?;
    let is_detail = |line: &&&str| {
        !["at ", "File \"", "Node.js ", "Traceback "].iter().any(|start| line.starts_with(start))
    };
    let details = lines[index + 1..].iter().take_while(is_detail).take(MAX_DETAIL_LINES);
    Some(details.fold(lines[index].to_owned(), |summary, line| summary + " " + line))
}

/// The exception in `text`, or else its last line.
pub(super) fn summarise_error(text: &str) -> String {
    let last_line = || text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no message").to_owned();
    find_exception(text).unwrap_or_else(last_line)
}

/// Whether `line` starts as `ValueError: ...` does. On the first line, any class name counts.
fn starts_with_exception_name(line: &str, is_first_line: bool) -> bool {
    let name_length = line.find(|character: char| !character.is_alphanumeric() && !"._".contains(character));
    let (name, suffix) = line.split_at(name_length.unwrap_or(line.len()));
    let has_error_suffix = name.ends_with("Error") || name.ends_with("Exception");
    let is_class_name = name.starts_with(char::is_uppercase) && suffix.starts_with(": ");
    has_error_suffix && (suffix.is_empty() || suffix.starts_with(':') || suffix.starts_with(" ["))
        || is_first_line && is_class_name
}

/// Whether the result of [`summarise_error`] describes a programming error, and not a handled failure.
pub(super) fn is_programming_error(summary: &str) -> bool {
    let contains_type_name = |name: &&str| {
        summary.match_indices(name).any(|(index, _)| {
            let (before, after) = (&summary[..index], &summary[index + name.len()..]);
            let message = after.trim_start_matches([':', ' ']);
            !before.ends_with(char::is_alphanumeric)
                && after.starts_with([':', '('])
                && !NETWORK_TYPE_ERRORS.iter().any(|start| message.starts_with(start))
        })
    };
    PROGRAMMING_ERROR_TYPES.iter().any(contains_type_name)
        || PROGRAMMING_ERROR_PHRASES.iter().any(|phrase| summary.contains(phrase))
}

/// Whether `summary` may come from reading a provider's error response as if it were a reply.
pub(super) fn is_missing_response_field(summary: &str) -> bool {
    let is_missing = |field| {
        [format!("KeyError: '{field}'"), format!(".{field} is not iterable")]
            .iter()
            .any(|text| summary.contains(text))
    };
    let was_read = |property| summary.contains(&format!("of undefined (reading '{property}')"));
    RESPONSE_FIELDS.into_iter().any(is_missing) || RESPONSE_FIELD_PROPERTIES.into_iter().any(was_read)
}

/// Whether `text` may tell its reader that something failed.
pub(super) fn mentions_failure(text: &str) -> bool {
    static EMPTY_ERROR_FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"error\w*(["']\s*:|\s*=)\s*(null\b|none\b|false\b|\[\]|""|'')"#)
            .expect("the pattern is valid")
    });
    let text = text.to_lowercase();
    let text = EMPTY_ERROR_FIELD.replace_all(&text, "");
    let is_failure_word = |word: &str| {
        FAILURE_WORDS.contains(&word)
            || word.contains("error")
            || FAILURE_WORD_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
    };
    text.contains("n't")
        || text.contains("n’t")
        || text.split(|character: char| !character.is_alphabetic()).any(is_failure_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_message_does_not_mention_a_failure() {
        for text in ["Refund issued", "Order retrieved", r#"{"ok": true, "error": null}"#, "{'errors': []}"] {
            assert!(!mentions_failure(text), "{text}");
        }
        for text in [
            "We had an issue",
            "Error: None of the banks answered",
            "Please retry",
            r#"{"ok": false, "error": null}"#,
            r#"{"error": "E42"}"#,
        ] {
            assert!(mentions_failure(text), "{text}");
        }
    }

    #[test]
    fn network_and_library_errors_are_not_programming_errors() {
        for summary in [
            "KeyError: 'id'",
            "ExceptionGroup: TypeError: bad operand",
            "'NoneType' object has no attribute 'x'",
        ] {
            assert!(is_programming_error(summary), "{summary}");
        }
        for summary in
            ["TypeError: fetch failed", "TypeError: terminated", "APIKeyError: revoked", "ValueError: denied"]
        {
            assert!(!is_programming_error(summary), "{summary}");
        }
    }
}
