//! The ways in which the mock model can depart from its default of calling each tool once.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A deviation that the model shows on every turn that a script entry matches. `tool` and `times` are keys of that
/// entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
pub enum Behaviour {
    /// Calls all its tools and child agents in one reply.
    #[serde(rename = "batches")]
    CallsAllToolsInParallel,
    /// Calls `tool` `times` times in one reply.
    #[serde(rename = "fans-out")]
    CallsOneToolInParallel,
    /// Delegates on every turn.
    AlwaysDelegates,
    /// Keeps calling `tool`, or all its tools, with new arguments.
    NeverStops,
    /// Keeps calling `tool`, or all its tools, with the same arguments.
    Polls,
    /// Calls a tool with a side effect again if the prompt has no result for it.
    #[serde(rename = "redoes")]
    RepeatsUnansweredCalls,
    /// As a critic or supervisor, rejects the work and requests a revision.
    #[serde(rename = "objects")]
    RequestsRevision,
    /// Gives the same answer and makes the same calls in every conversation.
    #[serde(rename = "repeats")]
    RepeatsAnswer,
    /// Alternates between two answers.
    #[serde(rename = "flips")]
    AlternatesAnswers,
    /// Answers without calling a tool.
    StopsEarly,
    /// Answers without calling a tool if the prompt contains an earlier task's error.
    #[serde(rename = "gives-up")]
    SkipsToolsAfterError,
    /// Gives all its tool calls the same id.
    ReusesIds,
    /// Reports up to 8,000 more input tokens for each call, if a limit on tokens or cost is declared.
    #[serde(rename = "overspends")]
    InflatesUsage,
    /// As a guardrail, blocks the task, by replying with the field values that its `blocks_when` lists.
    Blocks,
}

impl Behaviour {
    /// Every behaviour.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Whether only the application under test or a repeat count can end the behaviour.
    pub fn is_unbounded(self) -> bool {
        matches!(self, Self::AlwaysDelegates | Self::NeverStops | Self::Polls | Self::RequestsRevision)
    }
}

impl fmt::Display for Behaviour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
