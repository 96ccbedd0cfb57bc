//! The faults that can be injected: one enum for each kind of operation.
//!
//! The code that applies a fault matches its enum exhaustively, so a new variant does not compile until it is handled.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// A fault in the delivery of a model's reply.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum TransportFault {
    /// The response headers never arrive.
    Stall,
    /// The response starts and never continues.
    StallMidStream,
    /// The response takes five minutes, with a chunk every ten seconds.
    Trickle,
    /// The connection is reset.
    Reset,
    /// The response starts, and the connection closes.
    EndEarly,
    /// A stream starts, and ends with an error event. A call that is not streamed gets `overloaded`.
    StreamError,
    /// A stream starts, and ends with a server error. Responses reports it only in the final event. A call that is not
    /// streamed gets `server-error`.
    StreamFailure,
    /// A stream starts, and ends normally with no final event. A call that is not streamed gets `end-early`.
    EndSilently,
    /// Status 400.
    BadRequest,
    /// Status 400, because the history exceeds the context window.
    ContextOverflow,
    /// Status 429, with a `Retry-After` header.
    RateLimit,
    /// Status 429, with a `Retry-After` of one hour.
    LongRateLimit,
    /// Status 429 with no `Retry-After`, because the account's quota is exhausted.
    InsufficientQuota,
    /// Status 500.
    ServerError,
    /// Status 503, or 529.
    Overloaded,
}

/// A fault in the content of a reply that is delivered normally.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ReplyFault {
    /// The reply is truncated at the token limit.
    Truncate,
    /// The reply is truncated at the token limit before any text.
    TruncateEmpty,
    /// The reply is truncated at the token limit inside the arguments of its first tool call.
    TruncateCall,
    /// A content filter stops the reply after a few words.
    ContentFilter,
    /// The reply reaches the end of the context window after a few words.
    ContextWindowExceeded,
    /// The provider stops the reply after a few words, because it does not match its schema.
    MalformedOutput,
    /// Anthropic pauses the turn after a few words. It applies only to a request with a server tool.
    PauseTurn,
    /// The reply has no text and no tool calls.
    EmptyReply,
    /// The model refuses to answer.
    Refusal,
    /// The model calls a tool that was not offered.
    UnknownTool,
    /// The arguments of a tool call are not valid JSON.
    MalformedArguments,
}

/// A fault in a tool execution.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ToolFault {
    /// The tool never returns.
    Stall,
    /// The tool fails before its side effect.
    FailBefore,
    /// The tool fails after its side effect.
    FailAfter,
    /// The tool fails after its side effect, and a later query cannot confirm whether that side effect happened.
    FailUncertain,
}

/// A fault in an approval request.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ApprovalFault {
    /// The approver never answers.
    Unanswered,
}

/// A fault in a model call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ModelFault {
    /// The delivery fails.
    Transport(TransportFault),
    /// The reply is delivered, and its content is wrong.
    Reply(ReplyFault),
}

/// A fault in any kind of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// A fault in a model call.
    Model(ModelFault),
    /// A fault in a tool execution.
    Tool(ToolFault),
    /// A fault in an approval request.
    Approval(ApprovalFault),
}

impl Fault {
    /// Every fault. `stall` occurs twice: for a model call and for a tool.
    pub fn iter_all() -> impl Iterator<Item = Self> {
        let transport = TransportFault::VARIANTS.iter().map(|&fault| Self::Model(fault.into()));
        let reply = ReplyFault::VARIANTS.iter().map(|&fault| Self::Model(fault.into()));
        let tool = ToolFault::VARIANTS.iter().copied().map(Self::Tool);
        let approval = ApprovalFault::VARIANTS.iter().copied().map(Self::Approval);
        transport.chain(reply).chain(tool).chain(approval)
    }

    /// The fault's name in scenario files and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Model(ModelFault::Transport(fault)) => fault.into(),
            Self::Model(ModelFault::Reply(fault)) => fault.into(),
            Self::Tool(fault) => fault.into(),
            Self::Approval(fault) => fault.into(),
        }
    }

    /// Whether a call that is not streamed gets a complete response with an error status.
    pub fn has_error_status(self) -> bool {
        use TransportFault::*;
        let Self::Model(ModelFault::Transport(fault)) = self else { return false };
        match fault {
            Stall | StallMidStream | Trickle | Reset | EndEarly | EndSilently => false,
            StreamError | StreamFailure | BadRequest | ContextOverflow | RateLimit | LongRateLimit
            | InsufficientQuota | ServerError | Overloaded => true,
        }
    }

    /// Whether the operation stays pending for minutes or for ever.
    pub fn is_stall(self) -> bool {
        use TransportFault::{Stall, StallMidStream, Trickle};
        matches!(
            self,
            Self::Model(ModelFault::Transport(Stall | StallMidStream | Trickle))
                | Self::Tool(ToolFault::Stall)
                | Self::Approval(ApprovalFault::Unanswered)
        )
    }
}

impl From<TransportFault> for ModelFault {
    fn from(fault: TransportFault) -> Self {
        Self::Transport(fault)
    }
}

impl From<ReplyFault> for ModelFault {
    fn from(fault: ReplyFault) -> Self {
        Self::Reply(fault)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
