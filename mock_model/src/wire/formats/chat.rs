//! The OpenAI Chat Completions API, with the embeddings, moderations and model list endpoints.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stormlab_ports::{Message, Reply, Request, StopReason, Text, ToolCall};

use super::openai;
use crate::wire::auxiliary_endpoints::{create_embeddings, create_moderation, get_model, list_models};
use crate::wire::builtin_tools::{ToolKind, unwrap_custom_input, wrap_custom_input};
use crate::wire::decode::{
    BorrowedStr, Content, OwnedStr, as_str, decode_stop_sequences, decode_token_limit, join_lines,
};
use crate::wire::encode::{CREATED_TIMESTAMP, EMPTY_ARRAY, ReplyEnvelope, ResponseBody, object};
use crate::wire::errors::{ApiError, require};
use crate::wire::format::{DecodedCall, Endpoint, HttpRequest, WireFormat};
use crate::wire::history::validate_adjacent_results;
use crate::wire::tools::{ResponseFormat, ToolCache, ToolRules, ToolSet};

const TOOL_RULES: ToolRules = ToolRules { max_name_length: 64, validates_strict_schemas: true };

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Params<'a> {
    model: Text,
    #[serde(borrow)]
    messages: Vec<InputMessage<'a>>,
    tools: Option<&'a RawValue>,
    #[serde(default)]
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    response_format: Option<ResponseFormat>,
    #[serde(default)]
    max_completion_tokens: Value,
    #[serde(default)]
    max_tokens: Value,
    #[serde(default)]
    stop: Value,
    n: Option<u8>,
    logprobs: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a message")]
struct InputMessage<'a> {
    #[serde(borrow)]
    role: Option<BorrowedStr<'a>>,
    content: Content<'a>,
    refusal: OwnedStr,
    tool_calls: Option<Vec<InputToolCall>>,
    tool_call_id: OwnedStr,
    function_call: Option<IgnoredAny>,
    audio: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a tool call")]
struct InputToolCall {
    id: OwnedStr,
    function: Function,
    custom: Option<CustomCall>,
}

#[derive(Deserialize)]
#[serde(expecting = "a custom tool call")]
struct CustomCall {
    name: Text,
    input: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a function")]
struct Function {
    name: OwnedStr,
    arguments: OwnedStr,
}

#[derive(Default)]
pub(super) struct ChatCompletions {
    tool_cache: ToolCache,
}

#[derive(Debug)]
pub(super) struct ChatOptions {
    /// Whether a stream ends with a usage chunk.
    include_usage: bool,
    /// The number of choices, which are all the same reply.
    choice_count: u8,
    includes_logprobs: bool,
    tools: Arc<ToolSet>,
}

impl WireFormat for ChatCompletions {
    type Options = ChatOptions;

    const PATHS: &'static [&'static str] =
        &["/v1/chat/completions", "/v1/embeddings", "/v1/moderations", "/v1/models"];

    fn route(&self, request: &HttpRequest) -> Option<Endpoint> {
        // Azure puts a deployment name before the endpoint.
        match (request.method.as_str(), request.get_segments_after("v1")) {
            ("POST", [.., "chat", "completions"]) => Some(Endpoint::ModelCall),
            ("POST", [.., "embeddings"]) => Some(Endpoint::Auxiliary(create_embeddings)),
            ("POST", ["moderations"]) => Some(Endpoint::Auxiliary(create_moderation)),
            ("GET", ["models"]) => Some(Endpoint::Auxiliary(list_models)),
            ("GET", ["models", ..]) => Some(Endpoint::Auxiliary(get_model)),
            _ => None,
        }
    }

    fn decode(&mut self, request: &HttpRequest) -> Result<DecodedCall<ChatOptions>, ApiError> {
        decode_request(request, &mut self.tool_cache)
    }

    fn encode(&self, envelope: &ReplyEnvelope, options: &ChatOptions) -> ResponseBody {
        if envelope.is_streaming { encode_stream(envelope, options) } else { encode_json(envelope, options) }
    }

    fn encode_error(&self, error: &ApiError) -> Response<Bytes> {
        error.to_response(&openai::build_error_body(error))
    }

    fn encode_stream_error(&self, error: &ApiError, _: &ReplyEnvelope, _: usize) -> Bytes {
        let mut body = ResponseBody::sse();
        body.push_sse_data(&openai::build_error_body(error));
        body.into()
    }

    fn encode_keep_alive(&self) -> Bytes {
        openai::KEEP_ALIVE
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        openai::get_environment(origin)
    }
}

fn decode_request(
    http_request: &HttpRequest,
    tool_cache: &mut ToolCache,
) -> Result<DecodedCall<ChatOptions>, ApiError> {
    let params: Params = serde_json::from_str(http_request.get_json_text()?)?;
    require(!params.messages.is_empty(), "'messages' must hold at least one message.")?;
    let tools = tool_cache.decode(params.tools, TOOL_RULES)?;
    let mut validation_error =
        openai::validate_definitions(http_request, &params.model, &tools, params.response_format.as_ref())
            .and_then(|()| validate_params(&params))
            .err();
    let (mut system, mut messages) = (Vec::new(), Vec::with_capacity(params.messages.len()));
    // A system message between a tool call and its result is an error, so each segment is validated alone.
    let mut segment_start = 0;
    for input_message in params.messages {
        let text = input_message.content.into_text();
        match as_str(&input_message.role) {
            "system" | "developer" => {
                validation_error =
                    validation_error.or_else(|| validate_adjacent_results(&messages[segment_start..]).err());
                segment_start = messages.len();
                system.push(text);
            }
            "user" | "function" => messages.push(Message::User(text)),
            "tool" => messages.push(Message::Result { call: input_message.tool_call_id.into_string(), text }),
            "assistant" => {
                let calls = input_message.tool_calls.into_iter().flatten().map(decode_tool_call).collect();
                let text = join_lines([text, input_message.refusal.into_string()]);
                messages.push(Message::Assistant { text, calls });
            }
            role => return Err(ApiError::bad_request(format!("Invalid role '{role}' in 'messages'."))),
        }
    }
    let include_usage = params.stream_options.is_some_and(|options| options.include_usage == Some(true));
    Ok(DecodedCall {
        validation_error: validate_adjacent_results(&messages[segment_start..]).err().or(validation_error),
        request: Request {
            system: join_lines(system),
            messages,
            format: params.response_format.and_then(ResponseFormat::into_schema),
            model: params.model,
            is_streaming: params.stream == Some(true),
            max_output_tokens: decode_token_limit(&params.max_completion_tokens)
                .or(decode_token_limit(&params.max_tokens)),
            stop_sequences: decode_stop_sequences(&params.stop),
            ..tools.create_request(&params.tool_choice, params.parallel_tool_calls)
        },
        warm_up_stop_reason: None,
        options: ChatOptions {
            include_usage,
            choice_count: params.n.unwrap_or(1).max(1),
            includes_logprobs: params.logprobs == Some(true),
            tools,
        },
    })
}

fn decode_tool_call(InputToolCall { id, function, custom }: InputToolCall) -> ToolCall {
    let (name, arguments) = match custom {
        Some(custom) => (custom.name, wrap_custom_input(&custom.input)),
        None => (function.name.into_string(), function.arguments.into_string()),
    };
    ToolCall { id: id.into_string(), name, arguments }
}

fn validate_params(params: &Params) -> Result<(), ApiError> {
    let message = "The 'stream_options' parameter is only allowed when 'stream' is enabled.";
    require(params.stream_options.is_none() || params.stream == Some(true), message)?;
    params.messages.iter().try_for_each(validate_message)
}

fn validate_message(input_message: &InputMessage) -> Result<(), ApiError> {
    let calls = input_message.tool_calls.as_deref().unwrap_or_default();
    let has_text_arguments =
        |call: &InputToolCall| call.custom.is_some() || matches!(call.function.arguments, OwnedStr::Text(_));
    require(calls.iter().all(has_text_arguments), "The 'arguments' of a function call must be a string.")?;
    match as_str(&input_message.role) {
        "tool" => require(
            input_message.content.is_text_or_list(),
            "The 'content' of a tool message must be a string or a list.",
        ),
        "assistant" => require(
            input_message.content.is_text_or_list()
                || !calls.is_empty()
                || input_message.refusal.is_text_or_list()
                || input_message.function_call.is_some()
                || input_message.audio.is_some(),
            "An assistant message must have 'content' or 'tool_calls'.",
        ),
        _ => Ok(()),
    }
}

fn encode_json(
    &ReplyEnvelope { id, model, reply, .. }: &ReplyEnvelope,
    &ChatOptions { choice_count, includes_logprobs, ref tools, .. }: &ChatOptions,
) -> ResponseBody {
    let is_refusal = reply.stop == StopReason::Refusal;
    let calls: Vec<_> = reply.calls.iter().map(|call| build_tool_call(None, call, tools)).collect();
    let message = object! {
        role: "assistant",
        content: (!is_refusal && (calls.is_empty() || !reply.text.is_empty())).then_some(&reply.text),
        tool_calls?: (!calls.is_empty()).then_some(&calls),
        refusal: is_refusal.then_some(&reply.text),
        annotations: EMPTY_ARRAY,
    };
    let logprobs = includes_logprobs.then(|| build_logprobs(&reply.text));
    let build_choice = |index| object! { index: index, message: &message, logprobs: &logprobs, finish_reason: get_finish_reason(reply) };
    ResponseBody::json(&object! {
        id: ["chatcmpl-", id].concat(),
        object: "chat.completion",
        created: CREATED_TIMESTAMP,
        model: model,
        choices: Vec::from_iter((0..choice_count).map(build_choice)),
        usage: build_usage(reply),
    })
}

fn encode_stream(
    &ReplyEnvelope { id, model, reply, .. }: &ReplyEnvelope,
    &ChatOptions { include_usage, choice_count, includes_logprobs, ref tools }: &ChatOptions,
) -> ResponseBody {
    let writer = ChunkWriter { id: ["chatcmpl-", id].concat(), model, include_usage, choice_count };
    let is_refusal = reply.stop == StopReason::Refusal;
    let mut body = ResponseBody::sse();
    let content = (!is_refusal && (reply.calls.is_empty() || !reply.text.is_empty())).then_some("");
    writer.push_delta(
        &mut body,
        object! { role: "assistant", content: content, refusal: is_refusal.then_some("") },
        None,
    );
    if !reply.text.is_empty() {
        body.push_text_deltas(&reply.text, |body, word| {
            let delta =
                object! { content?: (!is_refusal).then_some(word), refusal?: is_refusal.then_some(word) };
            let logprobs = includes_logprobs.then(|| build_logprobs(word));
            writer.push_choices(body, delta, logprobs, None);
        });
    }
    for (index, call) in reply.calls.iter().enumerate() {
        writer.push_delta(
            &mut body,
            object! { tool_calls: [build_tool_call(Some(index), call, tools)] },
            None,
        );
        let input = find_custom_input(call, tools);
        body.push_argument_deltas(input.as_ref().unwrap_or(&call.arguments), |body, fragment| {
            let call = object! {
                index: index,
                function?: input.is_none().then_some(object! { arguments: fragment }),
                custom?: input.is_some().then_some(object! { input: fragment }),
            };
            writer.push_delta(body, object! { tool_calls: [call] }, None);
        });
    }
    writer.push_delta(&mut body, object! {}, Some(get_finish_reason(reply)));
    if include_usage {
        writer.push_chunk(&mut body, EMPTY_ARRAY, Some(reply));
    }
    body.push_event(|bytes| bytes.extend_from_slice(b"data: [DONE]\n\n"));
    body
}

/// Appends stream chunks, each of which repeats the reply id and the model.
struct ChunkWriter<'a> {
    id: String,
    model: &'a str,
    include_usage: bool,
    choice_count: u8,
}

impl ChunkWriter<'_> {
    fn push_delta(&self, body: &mut ResponseBody, delta: impl Serialize, finish_reason: Option<&str>) {
        self.push_choices(body, delta, None, finish_reason);
    }

    fn push_choices(
        &self,
        body: &mut ResponseBody,
        delta: impl Serialize,
        logprobs: Option<Value>,
        finish_reason: Option<&str>,
    ) {
        for index in 0..self.choice_count {
            self.push_chunk(
                body,
                [object! { index: index, delta: &delta, logprobs?: logprobs.as_ref(), finish_reason: finish_reason }],
                None,
            );
        }
    }

    fn push_chunk(&self, body: &mut ResponseBody, choices: impl Serialize, usage_reply: Option<&Reply>) {
        body.push_sse_data(&object! {
            id: &self.id,
            object: "chat.completion.chunk",
            created: CREATED_TIMESTAMP,
            model: self.model,
            choices: choices,
            usage?: self.include_usage.then(|| usage_reply.map(build_usage)),
        });
    }
}

/// Each word of `text` is one token, with probability 1.
fn build_logprobs(text: &str) -> Value {
    let build_token = |word: &str| {
        let mut token = json!({"token": word, "logprob": 0.0, "bytes": word.as_bytes()});
        token["top_logprobs"] = json!([token]);
        token
    };
    json!({"content": Vec::from_iter(text.split_inclusive(' ').map(build_token)), "refusal": null})
}

fn find_custom_input(call: &ToolCall, tools: &ToolSet) -> Option<Text> {
    (tools.get_encoding(&call.name).kind == ToolKind::Custom).then(|| unwrap_custom_input(&call.arguments))
}

/// With a `stream_index`, builds the first chunk of the call, which has no arguments yet.
fn build_tool_call(stream_index: Option<usize>, call: &ToolCall, tools: &ToolSet) -> impl Serialize {
    let input = find_custom_input(call, tools);
    let is_custom = input.is_some();
    let text = if stream_index.is_some() {
        Text::default()
    } else {
        input.unwrap_or_else(|| call.arguments.clone())
    };
    object! {
        index?: stream_index,
        id: &call.id,
        r#type: if is_custom { "custom" } else { "function" },
        function?: (!is_custom).then(|| object! { name: &call.name, arguments: text.clone() }),
        custom?: is_custom.then(|| object! { name: &call.name, input: text }),
    }
}

fn get_finish_reason(reply: &Reply) -> &'static str {
    match reply.stop {
        StopReason::ContentFilter => "content_filter",
        stop if stop.is_incomplete() => "length",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_calls",
    }
}

fn build_usage(Reply { usage, .. }: &Reply) -> impl Serialize {
    object! { prompt_tokens: usage.input, completion_tokens: usage.output, total_tokens: usage.tokens() }
}
