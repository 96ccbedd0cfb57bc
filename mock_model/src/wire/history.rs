//! History validation: every tool call must have a result, and every result must have a tool call.
//!
//! Ids are compared as sets, so that an id which the mock itself reused is not blamed on the client.

use rustc_hash::FxHashSet;
use stormlab_ports::{Message, Request, Text, ToolCall};

use super::errors::ApiError;

/// Returns the reason for which Chat Completions would reject the history of `request`, if any.
pub fn find_history_error(request: &Request) -> Option<String> {
    validate_adjacent_results(&request.messages).err().map(|error| error.message)
}

/// Requires each tool call to have one result, which directly follows it, as Chat Completions and Anthropic Messages do.
pub(super) fn validate_adjacent_results(messages: &[Message]) -> Result<(), ApiError> {
    for turn in messages.chunk_by(|_, next| matches!(next, Message::Result { .. })) {
        validate_pairing(turn, "straight ", |_| false)?;
        if iter_result_ids(turn).count() > iter_calls(turn).count() {
            let mut seen_ids = FxHashSet::default();
            if let Some(id) = iter_result_ids(turn).find(|&id| !seen_ids.insert(id)) {
                return Err(ApiError::bad_request(format!("Tool call '{id}' has more than one result.")));
            }
        }
    }
    Ok(())
}

/// Requires a result at any position for each tool call unless `is_exempt`, as the Responses API does.
pub(super) fn validate_results_by_id(
    messages: &[Message],
    is_exempt: impl Fn(&ToolCall) -> bool,
) -> Result<(), ApiError> {
    validate_pairing(messages, "", is_exempt)
}

/// Iterates over the tool calls in `messages`.
pub(super) fn iter_calls(messages: &[Message]) -> impl Iterator<Item = &ToolCall> + Clone {
    messages.iter().flat_map(|message| match message {
        Message::Assistant { calls, .. } => &calls[..],
        _ => &[],
    })
}

fn iter_result_ids(messages: &[Message]) -> impl Iterator<Item = &Text> + Clone {
    messages.iter().filter_map(|message| match message {
        Message::Result { call, .. } => Some(call),
        _ => None,
    })
}

/// Returns the messages after the last user message, which are the steps of the current tool loop.
pub(super) fn get_current_turn(messages: &[Message]) -> &[Message] {
    messages.rsplit(|message| matches!(message, Message::User(_))).next().unwrap_or_default()
}

/// `adjacency` qualifies "before" and "after" in the error message.
fn validate_pairing(
    messages: &[Message],
    adjacency: &str,
    is_exempt: impl Fn(&ToolCall) -> bool,
) -> Result<(), ApiError> {
    let calls = iter_calls(messages);
    let result_ids = iter_result_ids(messages);
    let call_ids = calls.clone().map(|call| &call.id);
    // The common case, results in call order, needs no allocation.
    if call_ids.clone().eq(result_ids.clone()) {
        return Ok(());
    }
    let call_id_set: FxHashSet<_> = call_ids.collect();
    let result_id_set: FxHashSet<_> = result_ids.clone().collect();
    for call in calls {
        if !result_id_set.contains(&call.id) && !is_exempt(call) {
            return Err(ApiError::bad_request(format!(
                "Tool call '{}' to {} has no result {adjacency}after it.",
                call.id, call.name
            )));
        }
    }
    for id in result_ids {
        if !call_id_set.contains(id) {
            return Err(ApiError::bad_request(format!(
                "The tool result for '{id}' has no such tool call {adjacency}before it."
            )));
        }
    }
    Ok(())
}
