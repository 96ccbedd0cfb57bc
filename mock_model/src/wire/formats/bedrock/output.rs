//! The Amazon Bedrock Converse API: reply encoding.

use serde::Serialize;
use stormlab_ports::{Reply, StopReason};

use super::event_stream::{CONTENT_TYPE, push_event};
use crate::wire::encode::{Either, ReplyEnvelope, ResponseBody, build_argument_object, object};
use crate::wire::formats::claude::ClaudeOptions;

pub(super) fn encode_json(envelope: &ReplyEnvelope, options: &ClaudeOptions) -> ResponseBody {
    let reply = envelope.reply;
    let reasoning = options.create_thinking_block(envelope).map(|block| {
        let content = object! { reasoningText: object! { text: block.text, signature: block.signature } };
        Either::Left(object! { reasoningContent: content })
    });
    let text = (!reply.text.is_empty()).then_some(Either::Left(object! { text: &reply.text }));
    let calls = reply.calls.iter().map(|call| {
        let input = build_argument_object(call, reply);
        Either::Right(object! { toolUse: object! { toolUseId: &call.id, name: &call.name, input: input } })
    });
    let content: Vec<_> =
        reasoning.into_iter().chain(text.into_iter().chain(calls).map(Either::Right)).collect();
    ResponseBody::json(&object! {
        output: object! { message: object! { role: "assistant", content: content } },
        stopReason: get_stop_reason(reply),
        usage: build_usage(reply, options),
        metrics: build_metrics(),
    })
}

pub(super) fn encode_stream(envelope: &ReplyEnvelope, options: &ClaudeOptions) -> ResponseBody {
    let reply = envelope.reply;
    let mut body = ResponseBody::stream(CONTENT_TYPE);
    push_event(&mut body, "messageStart", &object! { role: "assistant" });
    let mut index = 0;
    if let Some(block) = options.create_thinking_block(envelope) {
        push_delta(&mut body, index, object! { reasoningContent: object! { text: block.text } });
        push_delta(&mut body, index, object! { reasoningContent: object! { signature: block.signature } });
        end_block(&mut body, &mut index);
    }
    if !reply.text.is_empty() {
        body.push_text_deltas(&reply.text, |body, word| push_delta(body, index, object! { text: word }));
        end_block(&mut body, &mut index);
    }
    for call in &reply.calls {
        let start = object! { toolUse: object! { toolUseId: &call.id, name: &call.name } };
        push_event(&mut body, "contentBlockStart", &object! { contentBlockIndex: index, start: start });
        body.push_argument_deltas(&call.arguments, |body, fragment| {
            push_delta(body, index, object! { toolUse: object! { input: fragment } });
        });
        end_block(&mut body, &mut index);
    }
    push_event(&mut body, "messageStop", &object! { stopReason: get_stop_reason(reply) });
    push_event(
        &mut body,
        "metadata",
        &object! { usage: build_usage(reply, options), metrics: build_metrics() },
    );
    body
}

fn push_delta(body: &mut ResponseBody, index: usize, delta: impl Serialize) {
    push_event(body, "contentBlockDelta", &object! { contentBlockIndex: index, delta: delta });
}

fn end_block(body: &mut ResponseBody, index: &mut usize) {
    push_event(body, "contentBlockStop", &object! { contentBlockIndex: *index });
    *index += 1;
}

fn get_stop_reason(reply: &Reply) -> &'static str {
    match reply.stop {
        StopReason::Length | StopReason::Paused => "max_tokens",
        StopReason::Refusal => "guardrail_intervened",
        StopReason::ContentFilter => "content_filtered",
        StopReason::ContextWindow => "model_context_window_exceeded",
        StopReason::MalformedOutput => "malformed_model_output",
        StopReason::End if reply.stop_sequence.is_some() => "stop_sequence",
        StopReason::End if reply.calls.is_empty() => "end_turn",
        StopReason::End => "tool_use",
    }
}

fn build_usage(reply: &Reply, options: &ClaudeOptions) -> impl Serialize {
    let input = options.split_input_tokens(reply);
    object! {
        inputTokens: input.uncached,
        cacheWriteInputTokens: input.cache_write,
        cacheReadInputTokens: input.cache_read,
        outputTokens: reply.usage.output,
        totalTokens: reply.usage.tokens(),
    }
}

fn build_metrics() -> impl Serialize {
    object! { latencyMs: 1 }
}
