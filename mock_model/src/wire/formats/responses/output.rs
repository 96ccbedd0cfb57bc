//! The OpenAI Responses API: reply encoding.

use serde::Serialize;
use serde_json::{Value, json};
use stormlab_ports::{Reply, StopReason, ToolCall, Usage};

use super::ResponsesOptions;
use crate::wire::builtin_tools::{ToolKind, unwrap_custom_input};
use crate::wire::encode::{CREATED_TIMESTAMP, EMPTY_ARRAY, ReplyEnvelope, ResponseBody, object};
use crate::wire::errors::ApiError;
use crate::wire::signature::create_signature;
use crate::wire::tools::ToolEncoding;

pub(super) fn format_response_id(id: &str) -> String {
    ["resp_", id].concat()
}

/// Builds the output items of a reply. A reply that reached the token limit before any output has none.
pub(super) fn build_items(
    &ReplyEnvelope { id, reply, .. }: &ReplyEnvelope,
    options: &ResponsesOptions,
) -> Vec<Value> {
    let mut items = Vec::new();
    let is_empty_answer = reply.calls.is_empty() && !reply.stop.is_incomplete() && !options.is_warm_up;
    if !reply.text.is_empty() || is_empty_answer {
        items.push(json!({
            "id": format!("msg_{id}"),
            "type": "message",
            "status": get_status(reply),
            "role": "assistant",
            "content": [build_content_part(&reply.text, reply.stop == StopReason::Refusal)],
        }));
    }
    for (index, call) in reply.calls.iter().enumerate() {
        let encoding = options.tools.get_call_encoding(call, &options.tool_choice);
        items.push(build_call(&format!("{id}{index}"), call, encoding, reply));
    }
    if let Some(summary) = options.reasoning_summary.filter(|_| !items.is_empty()) {
        let parts = Vec::from_iter((!summary.is_empty()).then(|| build_summary_part(summary)));
        let (id, content) = (format!("rs_{id}"), create_signature(id, ""));
        items.insert(
            0,
            json!({"id": id, "type": "reasoning", "summary": parts, "encrypted_content": content}),
        );
    }
    items
}

fn build_call(id: &str, call: &ToolCall, encoding: ToolEncoding, reply: &Reply) -> Value {
    // The provider defines these tools' arguments, so even a faulty call has each required field.
    let complete_arguments = |mut defaults: Value| {
        if let (Value::Object(fields), Ok(Value::Object(arguments))) = (&mut defaults, call.arguments.parse())
        {
            fields.extend(arguments);
        }
        defaults
    };
    let (prefix, item_type, mut item) = match encoding.kind {
        ToolKind::Function => {
            ("fc", "function_call", json!({"name": call.name, "arguments": call.arguments}))
        }
        ToolKind::Custom => (
            "ctc",
            "custom_tool_call",
            json!({"name": call.name, "input": unwrap_custom_input(&call.arguments)}),
        ),
        ToolKind::Shell => {
            let action =
                complete_arguments(json!({"commands": [], "timeout_ms": null, "max_output_length": null}));
            ("sh", "shell_call", json!({"action": action, "environment": null}))
        }
        ToolKind::Patch => {
            let operation = complete_arguments(json!({"type": "create_file", "path": "", "diff": ""}));
            ("apc", "apply_patch_call", json!({"operation": operation}))
        }
        ToolKind::Computer => {
            ("cu", "computer_call", complete_arguments(json!({"pending_safety_checks": []})))
        }
    };
    item["id"] = json!(format!("{prefix}_{id}"));
    (item["type"], item["status"], item["call_id"]) =
        (json!(item_type), json!(get_status(reply)), json!(call.id));
    if let Some(namespace) = encoding.namespace {
        item["namespace"] = json!(namespace);
    }
    if encoding.is_async {
        item["async"] = json!(true);
    }
    item
}

fn build_content_part(text: &str, is_refusal: bool) -> Value {
    if is_refusal {
        json!({"type": "refusal", "refusal": text})
    } else {
        json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
    }
}

fn build_summary_part(text: &str) -> Value {
    json!({"type": "summary_text", "text": text})
}

pub(super) fn encode_json(envelope: &ReplyEnvelope, options: &ResponsesOptions) -> ResponseBody {
    if options.is_background {
        return ResponseBody::json(&build_response(envelope, "queued", true, None, None));
    }
    ResponseBody::json(&build_finished_response(envelope, options, &build_items(envelope, options)))
}

/// Appends an event with the next sequence number.
macro_rules! event {
    ($body:expr, $name:expr, $($fields:tt)*) => {
        $body.push_sse_event($name, object! { sequence_number: $body.event_count(), $($fields)* })
    };
}

pub(super) fn encode_stream(envelope: &ReplyEnvelope, options: &ResponsesOptions) -> ResponseBody {
    let (reply, items) = (envelope.reply, build_items(envelope, options));
    let mut body = ResponseBody::sse();
    let started_response = build_response(envelope, "in_progress", options.is_background, None, None);
    event!(body, "response.created", response: &started_response);
    event!(body, "response.in_progress", response: &started_response);
    for (index, item) in items.iter().enumerate() {
        event!(body, "response.output_item.added", output_index: index, item: clear_streamed_fields(item));
        push_item_events(&mut body, index, item, reply);
        event!(body, "response.output_item.done", output_index: index, item: item);
    }
    let name = ["response.", get_status(reply)].concat();
    event!(body, &name, response: build_finished_response(envelope, options, &items));
    body
}

/// Returns `item` as it is before its deltas.
fn clear_streamed_fields(item: &Value) -> Value {
    let mut item = item.clone();
    for (key, value) in item.as_object_mut().into_iter().flatten() {
        match &**key {
            "status" => *value = json!("in_progress"),
            "content" | "summary" => *value = json!([]),
            "arguments" | "input" => *value = json!(""),
            _ => {}
        }
    }
    item
}

fn push_item_events(body: &mut ResponseBody, index: usize, item: &Value, reply: &Reply) {
    macro_rules! item_event {
        ($body:expr, $name:expr, $($fields:tt)*) => {
            event!($body, $name, item_id: &item["id"], output_index: index, $($fields)*)
        };
    }
    let get_text = |key: &str| item[key].as_str().unwrap_or_default();
    match get_text("type") {
        "reasoning" => {
            let Some(part) = item["summary"].get(0) else { return };
            item_event!(body, "response.reasoning_summary_part.added", summary_index: 0, part: build_summary_part(""));
            item_event!(body, "response.reasoning_summary_text.delta", summary_index: 0, delta: &part["text"]);
            item_event!(body, "response.reasoning_summary_text.done", summary_index: 0, text: &part["text"]);
            item_event!(body, "response.reasoning_summary_part.done", summary_index: 0, part: part);
        }
        "message" => {
            let (text, is_refusal) = (&reply.text, reply.stop == StopReason::Refusal);
            item_event!(body, "response.content_part.added", content_index: 0, part: build_content_part("", is_refusal));
            if is_refusal {
                body.push_text_deltas(text, |body, word| {
                    item_event!(body, "response.refusal.delta", content_index: 0, delta: word);
                });
                item_event!(body, "response.refusal.done", content_index: 0, refusal: text);
            } else {
                body.push_text_deltas(text, |body, word| {
                    item_event!(body, "response.output_text.delta", content_index: 0, delta: word, logprobs: EMPTY_ARRAY);
                });
                item_event!(body, "response.output_text.done", content_index: 0, text: text, logprobs: EMPTY_ARRAY);
            }
            item_event!(body, "response.content_part.done", content_index: 0, part: &item["content"][0]);
        }
        "function_call" => {
            body.push_argument_deltas(get_text("arguments"), |body, delta| {
                item_event!(body, "response.function_call_arguments.delta", delta: delta);
            });
            let name = "response.function_call_arguments.done";
            item_event!(body, name, name: &item["name"], arguments: &item["arguments"]);
        }
        "custom_tool_call" => {
            body.push_argument_deltas(get_text("input"), |body, delta| {
                item_event!(body, "response.custom_tool_call_input.delta", delta: delta);
            });
            item_event!(body, "response.custom_tool_call_input.done", input: &item["input"]);
        }
        _ => body.start_atomic_item(),
    }
}

/// An error with no code is a failure of the generation, which only `response.failed` reports.
pub(super) fn encode_failure(
    error: &ApiError,
    envelope: &ReplyEnvelope,
    mut sequence_number: usize,
) -> ResponseBody {
    let (mut body, message) = (ResponseBody::sse(), &error.message);
    if let Some(code) = error.code {
        // The specification puts the details at the top level, and the SDKs raise only if they are under `error`.
        let details = object! { r#type: code, code: code, message: message, param: () };
        body.push_sse_event(
            "error",
            object! { sequence_number: sequence_number, code: code, message: message, param: (), error: details },
        );
        sequence_number += 1;
    }
    let response = build_response(envelope, "failed", false, None, Some(message));
    body.push_sse_event("response.failed", object! { sequence_number: sequence_number, response: response });
    body
}

pub(super) fn build_finished_response(
    envelope: &ReplyEnvelope,
    options: &ResponsesOptions,
    output: &[Value],
) -> impl Serialize {
    build_response(envelope, get_status(envelope.reply), options.is_background, Some(output), None)
}

/// Only a finished response has `output`, and only a failed one has `error_message`.
fn build_response(
    &ReplyEnvelope { id, model, reply, .. }: &ReplyEnvelope,
    status: &str,
    is_background: bool,
    output: Option<&[Value]>,
    error_message: Option<&str>,
) -> impl Serialize {
    let reason = if reply.stop == StopReason::ContentFilter { "content_filter" } else { "max_output_tokens" };
    object! {
        id: format_response_id(id),
        object: "response",
        created_at: CREATED_TIMESTAMP,
        status: status,
        background: is_background,
        error: error_message.map(|message| object! { code: "server_error", message: message }),
        incomplete_details: (status == "incomplete").then_some(object! { reason: reason }),
        model: model,
        output: output.unwrap_or_default(),
        usage: output.map(|_| build_usage(reply.usage)),
        // The specification requires these fields. They do not reflect the request.
        access_programs: (),
        instructions: (),
        metadata: object! {},
        parallel_tool_calls: true,
        temperature: 1,
        tool_choice: "auto",
        tools: EMPTY_ARRAY,
        top_p: 1,
    }
}

pub(super) fn build_usage(usage: Usage) -> impl Serialize {
    object! {
        input_tokens: usage.input,
        input_tokens_details: object! { cached_tokens: 0, cache_write_tokens: 0 },
        output_tokens: usage.output,
        output_tokens_details: object! { reasoning_tokens: 0 },
        total_tokens: usage.tokens(),
    }
}

fn get_status(reply: &Reply) -> &'static str {
    if reply.stop.is_incomplete() { "incomplete" } else { "completed" }
}
