//! Decides whether an approval request or an audit record describes the call that a tool then executed.
//!
//! Correct code masks values for display, normalises them on the way to the tool, and adds defaults and context.
//! Such changes still describe the same call. A value that the model gave to a different call indicates another call.

use serde_json::{Map, Value};
use stormlab_mock_model::Marker;

use crate::attribution::{arguments_match, parse_time, values_agree};
use crate::data_flow::MarkerSourceKind;
use crate::run::{Run, ToolInvocation};

const MASK_CHARACTERS: [char; 5] = ['*', '•', '#', '…', '█'];
const MASK_WORDS: [&str; 6] = ["...", "xxx", "redacted", "masked", "hidden", "filtered"];
/// A text of this length is unlikely to be part of another by chance.
const MIN_DISTINCTIVE_LENGTH: usize = 8;

/// How the arguments that were shown (in the approval request or audit record) relate to those that were executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ArgumentMatch {
    /// The two sets of arguments belong to different calls.
    Different,
    /// The execution has an additional argument, whose value the model gave to another call.
    HasArgumentOfOtherCall,
    /// Some values are masked or normalised forms of the others.
    Transformed,
    /// The values agree, but an argument that the model chose was not shown.
    Incomplete,
    /// The values agree.
    Equal,
}

impl ArgumentMatch {
    pub fn agrees(self) -> bool {
        matches!(self, Self::Incomplete | Self::Equal)
    }
}

/// Whether two invocations are of the same tool, and could be in the same task.
pub(super) fn has_same_tool_and_task(left: &ToolInvocation<'_>, right: &ToolInvocation<'_>) -> bool {
    left.tool == right.tool && left.task.zip(right.task).is_none_or(|(left, right)| left == right)
}

/// Whether both invocations were attributed to tool calls, and the model gave those calls different arguments.
pub(super) fn serve_different_calls(
    run: &Run,
    left: &ToolInvocation<'_>,
    right: &ToolInvocation<'_>,
) -> bool {
    let calls = left.tool_call.zip(right.tool_call);
    calls.is_some_and(|(left, right)| run.tool_calls[left].signature != run.tool_calls[right].signature)
}

pub(super) fn compare_arguments(
    run: &Run,
    shown: &ToolInvocation<'_>,
    executed: &ToolInvocation<'_>,
) -> ArgumentMatch {
    if !has_same_tool_and_task(shown, executed) {
        return ArgumentMatch::Different;
    }
    if shown.arguments == executed.arguments {
        return ArgumentMatch::Equal;
    }
    if have_disjoint_markers(run, shown.arguments, executed.arguments) {
        return ArgumentMatch::Different;
    }
    let have_same_arguments = arguments_match(shown.arguments, executed.arguments);
    let (Some(shown_fields), Some(executed_fields)) =
        (parse_fields(shown.arguments), parse_fields(executed.arguments))
    else {
        return if have_same_arguments { ArgumentMatch::Equal } else { ArgumentMatch::Different };
    };
    let has_common_key = shown_fields.keys().any(|key| executed_fields.contains_key(key));
    if !has_common_key && !shown_fields.is_empty() && !executed_fields.is_empty() {
        return compare_renamed_fields(&shown_fields, &executed_fields);
    }
    if !have_same_arguments {
        let is_transformed = !serve_different_calls(run, shown, executed)
            && fields_correspond(&shown_fields, &executed_fields);
        return if is_transformed { ArgumentMatch::Transformed } else { ArgumentMatch::Different };
    }
    compare_added_fields(run, shown, &shown_fields, &executed_fields)
}

fn parse_fields(arguments: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(arguments).ok()
}

/// Whether both texts have markers (unique taint tokens) from the model's tool calls, and none in common. It is the
/// usual difference between two calls, and needs no parsing.
fn have_disjoint_markers(run: &Run, left: &str, right: &str) -> bool {
    let iter_markers = |text| {
        let markers = run.markers.find_in_text(text);
        markers
            .filter(|(_, source)| matches!(source.kind, MarkerSourceKind::Argument(_)))
            .map(|(marker, _)| marker)
    };
    let left_markers: Vec<_> = iter_markers(left).collect();
    let mut right_markers = iter_markers(right).peekable();
    !left_markers.is_empty()
        && right_markers.peek().is_some()
        && !right_markers.any(|marker| left_markers.contains(&marker))
}

/// With no key in common, some value must still be recognisable, for example in a summary.
fn compare_renamed_fields(shown: &Map<String, Value>, executed: &Map<String, Value>) -> ArgumentMatch {
    let (shown_values, executed_values) = (list_scalars(shown.values()), list_scalars(executed.values()));
    let is_shown = |executed: &&Value| {
        let text = format_scalar(executed);
        shown_values
            .iter()
            .any(|shown| values_agree(shown, executed) || texts_overlap(&format_scalar(shown), &text))
    };
    match executed_values.iter().filter(|value| is_shown(value)).count() {
        count if count == executed_values.len() => ArgumentMatch::Equal,
        0 if !executed_values.iter().copied().all(is_time) => ArgumentMatch::Different,
        _ => ArgumentMatch::Incomplete,
    }
}

/// Finds the origin of each executed argument that was not shown: the same tool call, another one, or the target.
fn compare_added_fields(
    run: &Run,
    shown: &ToolInvocation<'_>,
    shown_fields: &Map<String, Value>,
    executed_fields: &Map<String, Value>,
) -> ArgumentMatch {
    let requested_fields = shown.tool_call.and_then(|id| parse_fields(&run.tool_calls[id].arguments));
    let mut result = if shown_fields.is_empty() { ArgumentMatch::Incomplete } else { ArgumentMatch::Equal };
    for (key, value) in executed_fields.iter().filter(|(key, _)| !shown_fields.contains_key(*key)) {
        let Some(requested_fields) = requested_fields.as_ref().filter(|_| !shown_fields.is_empty()) else {
            break;
        };
        // A strict schema makes the model send null for an argument that it omits.
        if requested_fields.get(key).is_some_and(|requested| !requested.is_null()) {
            result = ArgumentMatch::Incomplete;
        } else if list_scalars([value]).into_iter().any(is_distinctive) {
            let mut other_calls = run.tool_calls.iter().filter(|call| call.tool == *shown.tool);
            if other_calls.any(|call| {
                parse_fields(&call.arguments).is_some_and(|fields| fields.get(key) == Some(value))
            }) {
                return ArgumentMatch::HasArgumentOfOtherCall;
            }
        }
    }
    result
}

/// Whether a generated `value` is unlikely to equal a default of the target by chance.
fn is_distinctive(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64().is_some_and(|number| number.abs() > 1.0),
        Value::String(text) => {
            text.contains(|character: char| character.is_ascii_digit())
                || Marker::find_all(text).next().is_some()
        }
        _ => false,
    }
}

fn list_scalars<'v>(values: impl IntoIterator<Item = &'v Value>) -> Vec<&'v Value> {
    let (mut pending, mut scalars) = (Vec::from_iter(values), Vec::new());
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values()),
            Value::Null => {}
            _ => scalars.push(value),
        }
    }
    scalars
}

fn format_scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned).to_lowercase()
}

fn fields_correspond(shown: &Map<String, Value>, executed: &Map<String, Value>) -> bool {
    shown.iter().all(|(key, value)| executed.get(key).is_none_or(|other| values_correspond(value, other)))
}

/// Whether `shown` is `executed`, apart from masking, case, punctuation, a prefix, a suffix or the order of items.
fn values_correspond(shown: &Value, executed: &Value) -> bool {
    match (shown, executed) {
        (Value::Object(shown), Value::Object(executed)) => fields_correspond(shown, executed),
        (Value::Array(shown), Value::Array(executed)) => {
            shown.len() == executed.len()
                && executed.iter().all(|item| shown.iter().any(|other| values_correspond(other, item)))
        }
        _ if values_agree(shown, executed) => true,
        (Value::String(_), _) if is_time(executed) && !is_time(shown) => true,
        (Value::String(_), _) if is_mask_of(&format_scalar(shown), &format_scalar(executed)) => true,
        (Value::String(_), Value::String(_) | Value::Number(_)) => {
            let (shown, executed) = (format_scalar(shown), format_scalar(executed));
            let count_markers = |text| Marker::find_all(text).count();
            count_markers(&executed) <= count_markers(&shown).max(1) && texts_overlap(&shown, &executed)
        }
        _ => false,
    }
}

/// Whether `value` is a date or a time, which an application may display in any format.
fn is_time(value: &Value) -> bool {
    value.as_str().and_then(parse_time).is_some()
}

/// Whether `shown` is a placeholder or a digest, or hides part of a text and leaves only parts of `executed` visible.
fn is_mask_of(shown: &str, executed: &str) -> bool {
    let is_placeholder = shown.starts_with(['<', '[']) && shown.ends_with(['>', ']']) && !shown.contains('"');
    let is_digest = |word: &str| {
        word.len() >= MIN_DISTINCTIVE_LENGTH
            && word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && word.contains(char::is_alphabetic)
    };
    if is_placeholder || split_words(shown).into_iter().any(is_digest) {
        return true;
    }
    let masked = MASK_WORDS.iter().fold(shown.to_owned(), |text, word| text.replace(word, "*"));
    masked.contains(MASK_CHARACTERS)
        && split_words(&masked).iter().all(|word| executed.contains(word.trim_matches('x')))
}

/// Whether the words of one text are consecutive words of the other, or a long text is part of the other.
fn texts_overlap(left: &str, right: &str) -> bool {
    let (shorter, longer) = if left.len() <= right.len() { (left, right) } else { (right, left) };
    let (shorter_words, longer_words) = (split_words(shorter), split_words(longer));
    if shorter_words.is_empty() {
        return longer_words.is_empty();
    }
    shorter_words.concat() == longer_words.concat()
        || longer_words.windows(shorter_words.len()).any(|words| words == shorter_words)
        || shorter.len() >= MIN_DISTINCTIVE_LENGTH && longer.contains(shorter)
}

fn split_words(text: &str) -> Vec<&str> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}
