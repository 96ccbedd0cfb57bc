//! The Ollama API. It accepts any history, so no call is rejected.

use bytes::Bytes;
use http::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use stormlab_ports::{Message, ModelError, Request, StopReason, Text, ToolCall};

use crate::StableHash;
use crate::wire::auxiliary_endpoints::embed_texts;
use crate::wire::call_ids::{CallIdIndex, HistoryBuilder, hash_last_message};
use crate::wire::decode::{decode_stop_sequences, decode_token_limit, format_value, join_lines};
use crate::wire::encode::{
    CREATED_DATE, ReplyEnvelope, ResponseBody, build_argument_object, json_response, object,
};
use crate::wire::errors::ApiError;
use crate::wire::format::{DecodedCall, Endpoint, HttpRequest, WireFormat};
use crate::wire::signature::REASONING_SUMMARY;
use crate::wire::tools::{ToolCache, ToolRules, create_json_mode_schema};

const TOOL_RULES: ToolRules = ToolRules { max_name_length: usize::MAX, validates_strict_schemas: false };
const STREAM_CONTENT_TYPE: &str = "application/x-ndjson";

/// The parameters of `/api/chat`, and those of `/api/generate`, which has `system` and `prompt` instead of `messages`.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Params<'a> {
    model: Text,
    messages: Option<Vec<InputMessage>>,
    system: Option<Text>,
    prompt: Option<Text>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    #[serde(default)]
    format: Value,
    #[serde(default)]
    think: Value,
    #[serde(default)]
    options: Value,
    stream: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct InputMessage {
    role: String,
    content: Option<Text>,
    tool_calls: Option<Vec<InputToolCall>>,
    tool_name: Option<String>,
    tool_call_id: Option<Text>,
}

#[derive(Deserialize)]
#[serde(expecting = "a tool call")]
struct InputToolCall {
    id: Option<Text>,
    function: Function,
}

#[derive(Deserialize)]
#[serde(expecting = "a function")]
struct Function {
    name: Text,
    arguments: Option<Map<String, Value>>,
}

#[derive(Default)]
pub(super) struct Ollama {
    tool_cache: ToolCache,
    call_ids: CallIdIndex,
}

#[derive(Debug)]
pub(super) struct OllamaOptions {
    /// A hash of the request's last message, under which the ids of the reply's tool calls are recorded.
    last_message_hash: StableHash,
    is_chat: bool,
    is_thinking_enabled: bool,
    /// Whether the request has no messages, and so only loads the model.
    is_load_request: bool,
}

impl WireFormat for Ollama {
    type Options = OllamaOptions;

    const PATHS: &'static [&'static str] =
        &["/api/chat", "/api/generate", "/api/embed", "/api/show", "/api/tags", "/api/version"];

    fn route(&self, request: &HttpRequest) -> Option<Endpoint> {
        let [.., "api", action] = request.path_segments[..] else { return None };
        Some(match (request.method.as_str(), action) {
            ("POST", "chat" | "generate") => Endpoint::ModelCall,
            ("POST", "embed") => Endpoint::Auxiliary(create_embeddings),
            ("POST", "show") => Endpoint::Auxiliary(show_model),
            ("GET", "tags") => Endpoint::Auxiliary(list_models),
            ("GET", "version") => Endpoint::Auxiliary(|_| Ok(json_response(&object! { version: "0.99.0" }))),
            _ => return None,
        })
    }

    fn decode(&mut self, http_request: &HttpRequest) -> Result<DecodedCall<OllamaOptions>, ApiError> {
        // The server ignores the content type.
        let params: Params = serde_json::from_slice(http_request.body)?;
        let mut system = Vec::from_iter(params.system);
        let mut history = HistoryBuilder::new(&mut self.call_ids);
        history.messages.extend(params.prompt.filter(|prompt| !prompt.is_empty()).map(Message::User));
        for input_message in params.messages.into_iter().flatten() {
            let text = input_message.content.unwrap_or_default();
            match input_message.role.to_lowercase().as_str() {
                "system" => system.push(text),
                "assistant" => history.push_reply(
                    text,
                    input_message.tool_calls.into_iter().flatten().map(decode_call).collect(),
                ),
                "tool" => {
                    history.push_result(
                        input_message.tool_call_id.unwrap_or_default(),
                        &input_message.tool_name.unwrap_or_default(),
                        text,
                    );
                }
                _ => history.messages.push(Message::User(text)),
            }
        }
        let request = Request {
            system: join_lines(system),
            messages: history.messages,
            format: match params.format {
                Value::Object(_) => Some(params.format.into()),
                format => (format == "json").then(create_json_mode_schema),
            },
            model: params.model,
            is_streaming: params.stream != Some(false),
            max_output_tokens: decode_token_limit(&params.options["num_predict"]),
            stop_sequences: decode_stop_sequences(&params.options["stop"]),
            ..self.tool_cache.decode(params.tools, TOOL_RULES)?.create_request(&Value::Null, None)
        };
        let options = OllamaOptions {
            last_message_hash: hash_last_message(&request.messages),
            is_chat: http_request.path_segments.ends_with(&["chat"]),
            is_thinking_enabled: params.think == true || params.think.is_string(),
            is_load_request: request.messages.is_empty() && request.system.is_empty(),
        };
        Ok(DecodedCall {
            request,
            validation_error: None,
            warm_up_stop_reason: options.is_load_request.then_some(StopReason::End),
            options,
        })
    }

    fn encode(&self, envelope: &ReplyEnvelope, options: &OllamaOptions) -> ResponseBody {
        let reply = envelope.reply;
        let thinking = (options.is_thinking_enabled && !options.is_load_request).then_some(REASONING_SUMMARY);
        // The API never sends a part of a call.
        let calls = if reply.stop.is_incomplete() { &[][..] } else { &reply.calls };
        if !envelope.is_streaming {
            let chunk = Chunk { text: &reply.text, thinking, calls, is_done: true };
            return ResponseBody::json(&build_chunk(envelope, options, chunk));
        }
        let mut body = ResponseBody::stream(STREAM_CONTENT_TYPE);
        let push_chunk = |body: &mut ResponseBody, chunk: Chunk| {
            body.push_json_line(&build_chunk(envelope, options, chunk))
        };
        if thinking.is_some() {
            push_chunk(&mut body, Chunk { thinking, ..Chunk::default() });
        }
        body.push_text_deltas(&reply.text, |body, text| push_chunk(body, Chunk { text, ..Chunk::default() }));
        body.start_atomic_item();
        if !calls.is_empty() {
            push_chunk(&mut body, Chunk { calls, ..Chunk::default() });
        }
        push_chunk(&mut body, Chunk { is_done: true, ..Chunk::default() });
        body
    }

    fn on_reply_sent(&mut self, envelope: &ReplyEnvelope, options: &mut OllamaOptions) {
        self.call_ids.add_reply(options.last_message_hash, envelope.reply);
    }

    fn convert_error(&self, error: &ModelError) -> Option<ApiError> {
        match error {
            ModelError::ContextOverflow(message) => {
                Some(ApiError::bad_request(format!("the input length exceeds the context length: {message}")))
            }
            _ => ApiError::from_model_error(error),
        }
    }

    fn encode_error(&self, error: &ApiError) -> Response<Bytes> {
        error.to_response(&object! { error: &error.message })
    }

    fn encode_stream_error(&self, error: &ApiError, _: &ReplyEnvelope, _: usize) -> Bytes {
        let mut body = ResponseBody::stream(STREAM_CONTENT_TYPE);
        body.push_json_line(&object! { error: &error.message });
        body.into()
    }

    /// Whitespace before the next line's JSON. The clients would parse an empty line as JSON.
    fn encode_keep_alive(&self) -> Bytes {
        Bytes::from_static(b" ")
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        ["OLLAMA_HOST", "OLLAMA_API_BASE", "OLLAMA_BASE_URL"].map(|name| (name, origin.into())).into()
    }
}

fn decode_call(InputToolCall { id, function }: InputToolCall) -> ToolCall {
    let arguments = Value::from(function.arguments.unwrap_or_default()).to_string().into();
    ToolCall { id: id.unwrap_or_default(), name: function.name, arguments }
}

/// The content of a whole response, or of one line of a stream.
#[derive(Clone, Copy, Default)]
struct Chunk<'a> {
    text: &'a str,
    thinking: Option<&'a str>,
    calls: &'a [ToolCall],
    is_done: bool,
}

fn build_chunk(
    &ReplyEnvelope { model, reply, .. }: &ReplyEnvelope,
    options: &OllamaOptions,
    Chunk { text, thinking, calls, is_done }: Chunk,
) -> impl Serialize {
    let calls = calls.iter().enumerate().map(|(index, call)| {
        let function =
            object! { index: index, name: &call.name, arguments: build_argument_object(call, reply) };
        object! { id: &call.id, function: function }
    });
    let calls = Some(Vec::from_iter(calls)).filter(|calls| !calls.is_empty());
    let message = object! { role: "assistant", content: text, thinking?: thinking, tool_calls?: calls };
    let done_reason = match reply.stop {
        _ if options.is_load_request => "load",
        stop if stop.is_incomplete() => "length",
        _ => "stop",
    };
    object! {
        model: model,
        created_at: CREATED_DATE,
        message?: options.is_chat.then_some(message),
        response?: (!options.is_chat).then_some(text),
        thinking?: thinking.filter(|_| !options.is_chat),
        done: is_done,
        done_reason?: is_done.then_some(done_reason),
        prompt_eval_count?: is_done.then_some(reply.usage.input),
        eval_count?: is_done.then_some(reply.usage.output),
    }
}

fn create_embeddings(request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    let params: Value = serde_json::from_slice(request.body)?;
    let inputs = params["input"].as_array().map_or(std::slice::from_ref(&params["input"]), Vec::as_slice);
    let dimensions = params["dimensions"].as_u64().and_then(|dimensions| dimensions.try_into().ok());
    let vectors = embed_texts(&Vec::from_iter(inputs.iter().map(format_value)), dimensions)?;
    Ok(json_response(&object! { model: &params["model"], embeddings: vectors }))
}

fn show_model(_: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    Ok(json_response(&object! {
        template: "{{ .Tools }}{{ .Prompt }}",
        details: object! { family: "stormlab" },
        model_info: json!({"general.architecture": "stormlab", "stormlab.context_length": 131_072}),
        capabilities: ["completion", "tools", "thinking"],
    }))
}

fn list_models(_: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    let name = "stormlab:latest";
    Ok(json_response(
        &object! { models: [object! { name: name, model: name, modified_at: CREATED_DATE, size: 0 }] },
    ))
}
