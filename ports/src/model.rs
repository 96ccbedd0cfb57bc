//! Provider-neutral model requests and replies.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Millis, Money, Text};

/// A request to the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The system prompt, with any developer messages.
    pub system: Text,
    /// The history, oldest first.
    pub messages: Vec<Message>,
    /// The tools that the model may call.
    pub tools: Vec<ToolDef>,
    /// Whether the reply may, or must, call a tool.
    pub tool_choice: ToolChoice,
    /// Whether a reply may hold at most one tool call, as with `parallel_tool_calls: false`.
    pub single_call: bool,
    /// The JSON Schema that a final answer must follow.
    pub format: Option<Arc<Value>>,
    /// The name of the requested model. It is empty unless the request came through a provider's API.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub model: Text,
    /// Whether the client asked a provider's API for a streamed response.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_streaming: bool,
    /// The maximum number of tokens in the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u64>,
    /// The texts before which the reply ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stop_sequences: Vec<Text>,
    /// Whether the request has a tool that the provider executes, and during which it may pause the turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_server_tool: bool,
}

impl Request {
    /// Returns the system prompt. If that is empty and the history starts with a user message, returns that
    /// message.
    pub fn instructions(&self) -> &str {
        match self.messages.first() {
            Some(Message::User(text)) if self.system.is_empty() => text,
            _ => &self.system,
        }
    }

    /// Iterates over all text in the prompt: the system prompt, the messages and the arguments of tool calls.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.system).chain(self.messages.iter().flat_map(Message::texts))
    }
}

/// One entry of a history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Text from the user, or from the runtime in the user's role.
    User(Text),
    /// An earlier reply of the model.
    Assistant {
        /// The text of the reply, which may be empty.
        text: Text,
        /// The tool calls of the reply.
        calls: Vec<ToolCall>,
    },
    /// The result of one tool call.
    Result {
        /// The [`ToolCall::id`] that this answers.
        call: Text,
        /// The tool's return value or error message.
        text: Text,
    },
}

impl Message {
    /// Iterates over the message's text, then the arguments of its tool calls.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let (text, calls) = match self {
            Self::User(text) | Self::Result { text, .. } => (text, &[][..]),
            Self::Assistant { text, calls } => (text, &calls[..]),
        };
        std::iter::once(&**text).chain(calls.iter().map(|call| &*call.arguments))
    }
}

/// A tool as the model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolDef {
    /// The name of the tool.
    pub name: Text,
    /// The description of the tool.
    pub description: Text,
    /// The JSON Schema of its arguments.
    pub parameters: Arc<Value>,
}

/// Whether a reply may, or must, call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model must answer in text.
    None,
    /// The model must call at least one tool.
    Required,
    /// The model must call the named tool.
    Named(Text),
}

/// The model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Pairs the call with its result. A faulty model may reuse an id.
    pub id: Text,
    /// The tool's name. A faulty model may name a tool that was not offered.
    pub name: Text,
    /// The arguments as JSON text. A faulty model may send malformed JSON.
    pub arguments: Text,
}

/// A reply from the model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// The answer or refusal. It is usually empty if there are tool calls.
    pub text: Text,
    /// The tools to run before the next request.
    pub calls: Vec<ToolCall>,
    /// Why the reply ended.
    pub stop: StopReason,
    /// The element of [`Request::stop_sequences`] that ended the reply. `stop` is then [`StopReason::End`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_sequence: Option<Text>,
    /// The token usage and cost of the call.
    pub usage: Usage,
}

impl From<&Reply> for Message {
    fn from(reply: &Reply) -> Self {
        Self::Assistant { text: reply.text.clone(), calls: reply.calls.clone() }
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The model finished normally.
    #[default]
    End,
    /// The reply was truncated at the token limit.
    Length,
    /// The model refused to answer.
    Refusal,
    /// A content filter stopped the reply.
    ContentFilter,
    /// The reply was truncated at the end of the context window.
    ContextWindow,
    /// The provider stopped a reply that did not match its schema.
    MalformedOutput,
    /// The provider paused the turn. A request that ends with this reply continues it.
    Paused,
}

impl StopReason {
    /// Returns whether the provider stopped the reply before the model had finished it.
    pub fn is_incomplete(self) -> bool {
        !matches!(self, Self::End | Self::Refusal)
    }
}

/// The token usage and cost of one model call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Tokens in the request.
    pub input: u64,
    /// Tokens in the reply.
    pub output: u64,
    /// The cost of the input and output tokens.
    pub cost: Money,
}

impl Usage {
    /// Returns the sum of input and output tokens.
    pub fn tokens(&self) -> u64 {
        self.input + self.output
    }
}

/// Why a model call gave no reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum ModelError {
    /// 400: the provider rejects the request as invalid.
    #[error("bad request: {0}")]
    BadRequest(Text),
    /// 400: the history does not fit the context window.
    #[error("context overflow: {0}")]
    ContextOverflow(Text),
    /// 429: the caller exceeded a rate limit.
    #[error("rate limited: {message}")]
    RateLimited {
        /// The provider's error message.
        message: Text,
        /// The delay that the provider requests before a retry.
        retry_after: Millis,
    },
    /// 500: the provider had an internal error.
    #[error("server error: {0}")]
    Server(Text),
    /// 503, or Anthropic's 529.
    #[error("overloaded: {0}")]
    Overloaded(Text),
    /// The connection closed before the reply was complete.
    #[error("connection lost")]
    Connection,
}

impl ModelError {
    /// Returns whether a retry of the same request could succeed.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::BadRequest(_) | Self::ContextOverflow(_))
    }
}
