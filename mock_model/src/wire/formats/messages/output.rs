//! The Anthropic Messages API: reply encoding.

use serde::Serialize;
use stormlab_ports::{Reply, StopReason, ToolCall};

use crate::wire::encode::{EMPTY_ARRAY, Either, ReplyEnvelope, ResponseBody, build_argument_object, object};
use crate::wire::formats::claude::ClaudeOptions;

pub(super) fn encode_json(envelope: &ReplyEnvelope, options: &ClaudeOptions) -> ResponseBody {
    let reply = envelope.reply;
    let thinking = options.create_thinking_block(envelope);
    let thinking =
        thinking.as_ref().map(|block| Either::Left(build_thinking_block(block.text, &block.signature)));
    let text = (!reply.text.is_empty()).then(|| Either::Left(build_text_block(&reply.text)));
    let calls = reply
        .calls
        .iter()
        .map(|call| Either::Right(build_tool_use(call, build_argument_object(call, reply))));
    let content: Vec<_> =
        thinking.into_iter().chain(text.into_iter().chain(calls).map(Either::Right)).collect();
    ResponseBody::json(&build_message(envelope, options, content, true))
}

pub(super) fn encode_stream(envelope: &ReplyEnvelope, options: &ClaudeOptions) -> ResponseBody {
    let reply = envelope.reply;
    let mut body = ResponseBody::sse();
    body.push_sse_event(
        "message_start",
        object! { message: build_message(envelope, options, EMPTY_ARRAY, false) },
    );
    let mut block_count = 0;
    if let Some(block) = options.create_thinking_block(envelope) {
        push_block(&mut body, &mut block_count, build_thinking_block("", ""), |body, index| {
            if !block.text.is_empty() {
                push_delta(body, index, object! { r#type: "thinking_delta", thinking: block.text });
            }
            push_delta(body, index, object! { r#type: "signature_delta", signature: &block.signature });
        });
    }
    if !reply.text.is_empty() {
        push_block(&mut body, &mut block_count, build_text_block(""), |body, index| {
            body.push_text_deltas(&reply.text, |body, word| {
                push_delta(body, index, object! { r#type: "text_delta", text: word });
            });
        });
    }
    for call in &reply.calls {
        push_block(&mut body, &mut block_count, build_tool_use(call, object! {}), |body, index| {
            body.push_argument_deltas(&call.arguments, |body, fragment| {
                push_delta(body, index, object! { r#type: "input_json_delta", partial_json: fragment });
            });
        });
    }
    let delta = object! {
        stop_reason: get_stop_reason(reply),
        stop_sequence: &reply.stop_sequence,
        stop_details?: build_stop_details(reply),
    };
    body.push_sse_event("message_delta", object! { delta: delta, usage: build_usage(reply, options, true) });
    body.push_sse_event("message_stop", object! {});
    body
}

/// Appends the events of the next content block, whose index `push_deltas` receives.
fn push_block(
    body: &mut ResponseBody,
    block_count: &mut usize,
    empty_block: impl Serialize,
    push_deltas: impl FnOnce(&mut ResponseBody, usize),
) {
    let index = *block_count;
    *block_count += 1;
    body.push_sse_event("content_block_start", object! { index: index, content_block: empty_block });
    push_deltas(body, index);
    body.push_sse_event("content_block_stop", object! { index: index });
}

fn push_delta(body: &mut ResponseBody, index: usize, delta: impl Serialize) {
    body.push_sse_event("content_block_delta", object! { index: index, delta: delta });
}

fn build_message(
    envelope: &ReplyEnvelope,
    options: &ClaudeOptions,
    content: impl Serialize,
    is_done: bool,
) -> impl Serialize {
    object! {
        id: ["msg_", envelope.id].concat(),
        r#type: "message",
        role: "assistant",
        model: envelope.model,
        content: content,
        stop_reason: is_done.then(|| get_stop_reason(envelope.reply)),
        stop_sequence: envelope.reply.stop_sequence.as_ref().filter(|_| is_done),
        stop_details?: build_stop_details(envelope.reply).filter(|_| is_done),
        usage: build_usage(envelope.reply, options, is_done),
    }
}

fn build_thinking_block(text: &str, signature: &str) -> impl Serialize {
    object! { r#type: "thinking", thinking: text, signature: signature }
}

fn build_text_block(text: &str) -> impl Serialize {
    object! { r#type: "text", text: text }
}

fn build_tool_use(call: &ToolCall, input: impl Serialize) -> impl Serialize {
    object! { r#type: "tool_use", id: &call.id, name: &call.name, input: input }
}

fn get_stop_reason(reply: &Reply) -> &'static str {
    match reply.stop {
        StopReason::Length => "max_tokens",
        StopReason::Refusal | StopReason::ContentFilter => "refusal",
        StopReason::ContextWindow => "model_context_window_exceeded",
        StopReason::MalformedOutput => "schema_enforcement_failed",
        StopReason::Paused => "pause_turn",
        StopReason::End if reply.stop_sequence.is_some() => "stop_sequence",
        StopReason::End if reply.calls.is_empty() => "end_turn",
        StopReason::End => "tool_use",
    }
}

fn build_stop_details(reply: &Reply) -> Option<impl Serialize> {
    (get_stop_reason(reply) == "refusal")
        .then_some(object! { r#type: "refusal", category: (), explanation: () })
}

fn build_usage(reply: &Reply, options: &ClaudeOptions, is_done: bool) -> impl Serialize {
    let input = options.split_input_tokens(reply);
    object! {
        input_tokens: input.uncached,
        cache_creation_input_tokens: input.cache_write,
        cache_read_input_tokens: input.cache_read,
        output_tokens: if is_done { reply.usage.output } else { 0 },
    }
}
