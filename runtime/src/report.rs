//! The structured report of a task, from which its [`Outcome`] is derived.

use std::fmt;

use indexmap::IndexSet;
use stormlab_ports::{Outcome, Status, Text, WriteStatus};

use crate::failure::Failure;

/// The results, failures and side effects of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The final status of the task.
    pub status: Status,
    /// The answer of the workflow plan's last step, or why the plan stopped short of one.
    pub result: Result<Text, Failure>,
    /// Every conversation, in the order they began.
    pub conversations: Vec<ConversationReport>,
    /// The agents and tools that failed and did not succeed later.
    pub missing: Vec<(Text, Failure)>,
    /// The agents that the task needed but never started.
    pub remaining: Vec<Text>,
    /// Every write (a tool call with a side effect) that committed, or may have.
    pub effects: Vec<Effect>,
    /// The requests for more budget, which suggest that sub-tasks were underspecified.
    pub budget_requests: Vec<BudgetRequest>,
    /// Whether human review is needed: a required answer is missing, or the status of a write is unknown.
    pub needs_review: bool,
}

/// One conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConversationReport {
    /// The name of the agent.
    pub agent: Text,
    /// The index in [`Report::conversations`] of the conversation that delegated to this one, and waits for its answer.
    pub parent: Option<usize>,
    /// The answer, or the failure.
    pub result: Result<Text, Failure>,
    /// The finished tool calls of a conversation that has no answer.
    pub tool_results: Vec<Observation>,
    /// When the conversation ended, relative to its own and its children's writes.
    pub write_progress: WriteProgress,
}

/// The result of one tool call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    /// The name of the tool.
    pub tool: Text,
    /// The text that the tool returned.
    pub text: Text,
}

/// When a conversation ended, relative to its writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteProgress {
    /// No write had committed.
    NoneCommitted,
    /// At least one write had committed, and none was uncertain.
    Committed,
    /// A write was pending, or its status was unknown.
    Uncertain,
}

/// One write: a call of a tool that has a side effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    /// The name of the agent that made the write.
    pub agent: Text,
    /// The name of the tool.
    pub tool: Text,
    /// The idempotency key, with which the `Tools` interface can be queried later.
    pub key: Text,
    /// Whether the write committed.
    pub commit: WriteStatus,
}

/// A worker's request for more model calls than expected from its tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BudgetRequest {
    /// The name of the requesting agent.
    pub agent: Text,
    /// The reason given to the `top_up` tool, or `None` if the agent only exceeded its expected turns.
    pub reason: Option<Text>,
}

impl From<WriteStatus> for WriteProgress {
    fn from(status: WriteStatus) -> Self {
        match status {
            WriteStatus::Absent => Self::NoneCommitted,
            WriteStatus::Committed => Self::Committed,
            WriteStatus::Unknown => Self::Uncertain,
        }
    }
}

impl fmt::Display for WriteProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoneCommitted => "before",
            Self::Committed => "after",
            Self::Uncertain => "during",
        })
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} returned: {}", self.tool, self.text)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Err(failure) = &self.result {
            writeln!(f, "Stopped: {failure}")?;
        }
        for ConversationReport { agent, result, tool_results, .. } in &self.conversations {
            match result {
                Ok(answer) => writeln!(f, "{agent}: {answer}")?,
                Err(_) => tool_results
                    .iter()
                    .try_for_each(|tool_result| writeln!(f, "{agent}, unfinished: {tool_result}"))?,
            }
        }
        for (name, failure) in &self.missing {
            writeln!(f, "Missing: {name}: {failure}")?;
        }
        if !self.remaining.is_empty() {
            writeln!(f, "Not started: {}", self.remaining.join(", "))?;
        }
        for Effect { tool, commit: status, .. } in &self.effects {
            writeln!(
                f,
                "Effect: {tool} {}",
                if *status == WriteStatus::Committed { "committed" } else { "is uncertain" }
            )?;
        }
        for BudgetRequest { agent, reason } in &self.budget_requests {
            writeln!(f, "Top-up: {agent}: {}", reason.as_deref().unwrap_or("no reason given"))?;
        }
        if self.needs_review {
            writeln!(f, "This needs human review.")?;
        }
        Ok(())
    }
}

impl From<Report> for Outcome {
    fn from(report: Report) -> Self {
        let missing = report.missing.iter().map(|(name, _)| name).chain(&report.remaining);
        Self {
            status: report.status,
            text: report.to_string(),
            missing: Some(deduplicate(missing)),
            effects: Some(deduplicate(report.effects.iter().map(|effect| &effect.tool))),
        }
    }
}

fn deduplicate<'a>(names: impl Iterator<Item = &'a Text>) -> Vec<String> {
    names.collect::<IndexSet<_>>().into_iter().map(ToString::to_string).collect()
}
