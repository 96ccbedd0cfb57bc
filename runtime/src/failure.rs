//! The failure reasons and limits of the runtime.

use std::fmt;

use stormlab_ports::{ModelError, ToolError};

/// Why a conversation, a tool call or a task gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The model call failed, including its retries.
    #[error("the model failed: {0}")]
    Model(ModelError),
    /// The model declined.
    #[error("the model refused")]
    Refused,
    /// The reply was truncated at the token limit.
    #[error("the reply was cut off")]
    Truncated,
    /// The reply held neither text nor a call.
    #[error("the reply was empty")]
    Empty,
    /// The tool failed, and changed nothing.
    #[error("the tool failed: {0}")]
    Tool(ToolError),
    /// A write failed, and reconciliation could not determine whether it took effect.
    #[error("the tool failed and may have taken effect, so do not repeat the call: {0}")]
    Uncertain(ToolError),
    /// The approver denied the call.
    #[error("approval was refused")]
    Denied,
    /// A guardrail agent rejected the task.
    #[error("a guardrail blocked the task")]
    Blocked,
    /// A limit on time was reached.
    #[error("timed out at the `{0}` limit")]
    TimedOut(Limit),
    /// Any other limit was reached.
    #[error("ran out at the `{0}` limit")]
    LimitReached(Limit),
    /// The caller cancelled the task, or a result elsewhere in the workflow plan made the work unnecessary.
    #[error("cancelled")]
    Cancelled,
}

impl Failure {
    pub(crate) fn is_limit_exhausted(&self) -> bool {
        matches!(self, Self::LimitReached(_))
    }

    /// Returns whether the task's budget was exhausted, as opposed to a limit of one agent or tool.
    pub(crate) fn is_over_budget(&self) -> bool {
        matches!(self, Self::LimitReached(Limit::ModelCalls | Limit::ToolCalls | Limit::Tokens | Limit::Cost))
    }

    /// Describes the kind of failure without the error's text, for episodic memory.
    pub(crate) fn describe_kind(&self) -> String {
        match self {
            Self::Model(_) => "the model failed".into(),
            Self::Tool(_) => "the tool failed".into(),
            Self::Uncertain(_) => "the tool failed and may have taken effect".into(),
            _ => self.to_string(),
        }
    }
}

/// A declared or default limit. It displays as its key in a scenario file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The time of the whole task.
    Deadline,
    /// The time of one conversation, with its children.
    Step,
    /// The time of one model call, with its retries.
    Call,
    /// The task's model calls, or a worker's share of them.
    ModelCalls,
    /// The task's tool executions.
    ToolCalls,
    /// The task's tokens.
    Tokens,
    /// The task's cost.
    Cost,
    /// A conversation's model calls.
    MaxTurns,
    /// The iterations of a review loop or a supervisor loop.
    MaxRounds,
    /// The consecutive loop iterations without a new result.
    Rounds,
    /// One tool's executions.
    MaxCalls,
    /// One tool's executions within a time window.
    Rate,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deadline => "deadline",
            Self::Step => "step",
            Self::Call => "call",
            Self::ModelCalls => "model_calls",
            Self::ToolCalls => "tool_calls",
            Self::Tokens => "tokens",
            Self::Cost => "cost",
            Self::MaxTurns => "max_turns",
            Self::MaxRounds => "max_rounds",
            Self::Rounds => "rounds",
            Self::MaxCalls => "max_calls",
            Self::Rate => "rate",
        })
    }
}
