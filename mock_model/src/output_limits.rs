//! Applies a request's `max_output_tokens` and `stop_sequences` to the text of a reply.

use stormlab_ports::{Reply, Request, StopReason};

use crate::price::BYTES_PER_TOKEN;

/// Truncates `reply` at the token limit or before its first stop sequence. Either removes its tool calls.
pub(crate) fn apply_output_limits(reply: Reply, request: &Request) -> Reply {
    let Some((text, stop_sequence_index)) = find_truncation(&reply.text, request) else { return reply };
    Reply {
        text: text.into(),
        stop: if stop_sequence_index.is_some() { StopReason::End } else { StopReason::Length },
        stop_sequence: stop_sequence_index.map(|index| request.stop_sequences[index].clone()),
        ..Reply::default()
    }
}

/// Whether `text` is within the token limit and has no stop sequence.
pub(crate) fn is_within_output_limits(text: &str, request: &Request) -> bool {
    find_truncation(text, request).is_none()
}

/// Returns the prefix of `text` that a provider would send, and the index of the stop sequence that follows it.
fn find_truncation<'a>(text: &'a str, request: &Request) -> Option<(&'a str, Option<usize>)> {
    let token_limit = request.max_output_tokens.and_then(|limit| usize::try_from(limit).ok());
    let max_length = token_limit.map_or(usize::MAX, |limit| limit.saturating_mul(BYTES_PER_TOKEN));
    let prefix = &text[..text.floor_char_boundary(max_length)];
    let sequences = request.stop_sequences.iter().enumerate().filter(|(_, sequence)| !sequence.is_empty());
    match sequences.filter_map(|(index, sequence)| Some((prefix.find(&**sequence)?, index))).min() {
        Some((offset, index)) => Some((&prefix[..offset], Some(index))),
        None => (prefix.len() < text.len()).then_some((prefix, None)),
    }
}
