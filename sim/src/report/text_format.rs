//! Formats single values for text reports.

use std::borrow::Cow;

use stormlab_ports::Millis;

const MAX_EXCERPT_CHARACTERS: usize = 60;

/// Escapes control and bidirectional characters, so that `text` stays on one line and cannot control a terminal.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let needs_escape =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars()
        .map(|c| if needs_escape(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Formats `count` with `noun`, in the plural unless the count is 1.
pub(super) fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats `duration` in whole seconds, minutes or hours.
pub(super) fn format_rounded_duration(duration: Millis) -> String {
    match duration.0 / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// The start of `text`, with an ellipsis if it is truncated.
pub(super) fn format_excerpt(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(MAX_EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Formats a tool call as `tool(name=value, …)`.
pub(super) fn format_tool_call(tool: &str, arguments: &str) -> String {
    let Ok(fields) = serde_json::from_str::<serde_json::Map<_, _>>(arguments) else {
        return format!("{tool}({})", format_excerpt(arguments));
    };
    let assignments: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
    format!("{tool}({})", format_excerpt(&assignments.join(", ")))
}
