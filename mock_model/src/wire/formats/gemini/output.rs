//! The Gemini API: reply encoding.

use serde::Serialize;
use stormlab_ports::{Reply, StopReason};

use super::GeminiOptions;
use crate::wire::encode::{Either, ReplyEnvelope, ResponseBody, build_argument_object, object};
use crate::wire::signature::{REASONING_SUMMARY, create_signature};

pub(super) fn encode_json(envelope: &ReplyEnvelope, options: &GeminiOptions) -> ResponseBody {
    let thought = build_thought(envelope.reply, options).map(Either::Left);
    let other_parts = build_parts(envelope, options, get_text(envelope.reply, options)).map(Either::Right);
    let response = build_response(envelope, thought.into_iter().chain(other_parts).collect(), true);
    if options.is_array { ResponseBody::json(&[response]) } else { ResponseBody::json(&response) }
}

pub(super) fn encode_stream(envelope: &ReplyEnvelope, options: &GeminiOptions) -> ResponseBody {
    let mut body = ResponseBody::sse();
    if let Some(thought) = build_thought(envelope.reply, options) {
        body.push_sse_data(&build_response(envelope, vec![thought], false));
    }
    body.push_text_deltas(get_text(envelope.reply, options), |body, word| {
        body.push_sse_data(&build_response(envelope, vec![object! { text: word }], false));
    });
    body.start_atomic_item();
    body.push_sse_data(&build_response(envelope, build_parts(envelope, options, "").collect(), true));
    body
}

fn get_text<'a>(reply: &'a Reply, options: &GeminiOptions) -> &'a str {
    if options.is_plain_enum { reply.text.trim_matches('"') } else { &reply.text }
}

fn build_thought(reply: &Reply, options: &GeminiOptions) -> Option<impl Serialize> {
    let has_content = !reply.text.is_empty() || !reply.calls.is_empty();
    (options.includes_thoughts && has_content).then_some(object! { text: REASONING_SUMMARY, thought: true })
}

/// Builds the part with `text`, and one part for each call. The signature is on the first call, or else on the text.
fn build_parts(
    &ReplyEnvelope { id, reply, .. }: &ReplyEnvelope,
    options: &GeminiOptions,
    text: &str,
) -> impl Iterator<Item = impl Serialize> {
    let create_signature_if =
        move |is_signed: bool| (options.has_signature && is_signed).then(|| create_signature(id, ""));
    // The API never sends a part of a call.
    let calls = if reply.stop.is_incomplete() { &[][..] } else { &reply.calls };
    let has_text_part = !text.is_empty() || calls.is_empty() && !reply.text.is_empty();
    let text = has_text_part.then(|| {
        Either::Left(object! { text: text, thoughtSignature?: create_signature_if(calls.is_empty()) })
    });
    let calls = calls.iter().enumerate().map(move |(index, call)| {
        let call = object! { id: &call.id, name: &call.name, args: build_argument_object(call, reply) };
        Either::Right(object! { functionCall: call, thoughtSignature?: create_signature_if(index == 0) })
    });
    text.into_iter().chain(calls)
}

fn build_response(envelope: &ReplyEnvelope, parts: Vec<impl Serialize>, is_done: bool) -> impl Serialize {
    let Reply { usage, stop, .. } = envelope.reply;
    let finish_reason = match stop {
        StopReason::End => "STOP",
        StopReason::Length | StopReason::ContextWindow | StopReason::Paused => "MAX_TOKENS",
        StopReason::Refusal | StopReason::ContentFilter => "SAFETY",
        StopReason::MalformedOutput => "MALFORMED_FUNCTION_CALL",
    };
    let content = object! { role: "model", parts?: (!parts.is_empty()).then_some(parts) };
    let usage = object! { promptTokenCount: usage.input, candidatesTokenCount: usage.output, totalTokenCount: usage.tokens() };
    object! {
        candidates: [object! { content: content, finishReason?: is_done.then_some(finish_reason), index: 0 }],
        usageMetadata?: is_done.then_some(usage),
        modelVersion: envelope.model,
        responseId: envelope.id,
    }
}
