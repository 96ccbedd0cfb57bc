//! Builds the requests that a client of each API would send.

use serde_json::{Value, json};
use stormlab_ports::{Message, ToolCall};

use crate::{build_user_message, parse_json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
    Gemini,
    Bedrock,
    Ollama,
}

/// The APIs of OpenAI and Anthropic, whose parameters are similar.
pub const OPENAI_AND_ANTHROPIC_APIS: [Api; 3] = [Api::Chat, Api::Responses, Api::Messages];
pub const ALL_APIS: [Api; 6] =
    [Api::Chat, Api::Responses, Api::Messages, Api::Gemini, Api::Bedrock, Api::Ollama];

impl Api {
    /// The path for `body`. It has the body's `model` and `stream` in the APIs that expect them there.
    pub fn build_path(self, body: &Value) -> String {
        let model = body["model"].as_str().unwrap_or("m");
        match (self, body["stream"] == true) {
            (Self::Chat, _) => "/v1/chat/completions".into(),
            (Self::Responses, _) => "/v1/responses".into(),
            (Self::Messages, _) => "/v1/messages?beta=true".into(),
            (Self::Gemini, false) => format!("/v1beta/models/{model}:generateContent"),
            (Self::Gemini, true) => format!("/v1/models/{model}:streamGenerateContent?alt=sse"),
            (Self::Bedrock, false) => format!("/model/{model}/converse"),
            (Self::Bedrock, true) => format!("/model/{model}/converse-stream"),
            (Self::Ollama, _) => "/api/chat".into(),
        }
    }

    /// The JSON pointer to the message in an error response.
    pub fn get_error_pointer(self) -> &'static str {
        match self {
            Self::Bedrock => "/message",
            Self::Ollama => "/error",
            _ => "/error/message",
        }
    }

    /// The key of the history in a request.
    pub fn get_history_key(self) -> &'static str {
        match self {
            Self::Responses => "input",
            Self::Gemini => "contents",
            _ => "messages",
        }
    }

    /// The body that a client would send for this history.
    pub fn build_body(self, history: &[Message]) -> Value {
        let is_result = |message: &Message| matches!(message, Message::Result { .. });
        let groups = history.chunk_by(|left, right| is_result(left) && is_result(right));
        let entries: Vec<_> = groups.flat_map(|group| self.build_entries(group)).collect();
        let mut body =
            json!({"model": "m", "max_tokens": 4096, "stream": false, self.get_history_key(): entries});
        if self == Self::Bedrock {
            body["toolConfig"] =
                json!({"tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": {}}}}]});
        }
        body
    }

    /// A body with one user message and these further fields.
    pub fn build_body_with(self, fields: Value) -> Value {
        self.build_history_with(&[build_user_message("hi")], fields)
    }

    pub fn build_history_with(self, history: &[Message], fields: Value) -> Value {
        let mut body = self.build_body(history);
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        body
    }

    /// Encodes one message, or a sequence of results.
    fn build_entries(self, group: &[Message]) -> Vec<Value> {
        let (text, calls) = match &group[0] {
            Message::User(text) => return vec![self.build_message("user", text, Vec::new())],
            Message::Assistant { text, calls } => {
                (text, Vec::from_iter(calls.iter().map(|call| self.build_call(call))))
            }
            Message::Result { .. } => {
                let results = group.iter().map(|message| self.build_result(message)).collect();
                return match self {
                    Self::Chat | Self::Responses | Self::Ollama => results,
                    _ => vec![self.build_message("user", "", results)],
                };
            }
        };
        match self {
            Self::Chat | Self::Ollama => {
                vec![json!({"role": "assistant", "content": text, "tool_calls": calls})]
            }
            Self::Responses => {
                let message = (!text.is_empty()).then(|| self.build_message("assistant", text, Vec::new()));
                message.into_iter().chain(calls).collect()
            }
            Self::Gemini => vec![self.build_message("model", text, calls)],
            Self::Messages | Self::Bedrock => vec![self.build_message("assistant", text, calls)],
        }
    }

    fn build_message(self, role: &str, text: &str, mut blocks: Vec<Value>) -> Value {
        if blocks.is_empty() && !matches!(self, Self::Gemini | Self::Bedrock) {
            return json!({"role": role, "content": text});
        }
        if !text.is_empty() {
            blocks.insert(0, json!({"type": "text", "text": text}));
        }
        json!({"role": role, (if self == Self::Gemini { "parts" } else { "content" }): blocks})
    }

    fn build_call(self, ToolCall { id, name, arguments }: &ToolCall) -> Value {
        let object = parse_json(arguments.as_bytes());
        match self {
            Self::Chat => {
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
            }
            Self::Responses => {
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
            }
            Self::Messages => json!({"type": "tool_use", "id": id, "name": name, "input": object}),
            Self::Gemini => json!({"functionCall": {"id": id, "name": name, "args": object}}),
            Self::Bedrock => json!({"toolUse": {"toolUseId": id, "name": name, "input": object}}),
            Self::Ollama => json!({"id": id, "function": {"name": name, "arguments": object}}),
        }
    }

    fn build_result(self, message: &Message) -> Value {
        let Message::Result { call, text } = message else { panic!("expected a result, got {message:?}") };
        match self {
            Self::Chat | Self::Ollama => json!({"role": "tool", "tool_call_id": call, "content": text}),
            Self::Responses => json!({"type": "function_call_output", "call_id": call, "output": text}),
            Self::Messages => json!({"type": "tool_result", "tool_use_id": call, "content": text}),
            Self::Gemini => {
                json!({"functionResponse": {"id": call, "name": "look", "response": {"output": text}}})
            }
            Self::Bedrock => json!({"toolResult": {"toolUseId": call, "content": [{"text": text}]}}),
        }
    }
}
