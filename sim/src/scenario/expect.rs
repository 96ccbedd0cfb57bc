//! What a scripted scenario expects of every run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stormlab_ports::Status;

/// One thing that must be true of every run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    /// How a task ends.
    Outcome(ExpectedOutcome),
    /// How often something happens.
    Count(Count),
    /// These happen in this order, with anything between them.
    Order(Vec<Pattern>),
}

/// How a task ends. An omitted key matches anything.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExpectedOutcome {
    /// The task, counted from 1. The default is every task.
    pub task: Option<u32>,
    /// Its status.
    pub status: Option<Status>,
    /// Text that it contains.
    pub contains: Option<String>,
    /// Exactly what it lists as missing, in any order.
    pub missing: Option<Vec<String>>,
    /// Exactly what it lists as side effects, in any order.
    pub effects: Option<Vec<String>>,
}

/// How often something happens.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Count {
    /// What to count.
    pub of: Pattern,
    /// The exact count.
    pub is: Option<u32>,
    /// The minimum count.
    pub at_least: Option<u32>,
    /// The maximum count.
    pub at_most: Option<u32>,
}

/// Selects events. An omitted key matches all of them.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    /// The kind of event.
    pub event: EventKind,
    /// The task, counted from 1.
    pub task: Option<u32>,
    /// The agent, written as in a script.
    pub agent: Option<String>,
    /// The tool's name or a glob.
    pub tool: Option<String>,
    /// Text in the request, answer, arguments, record or outcome.
    pub text: Option<String>,
}

/// A kind of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// A model request arrives. Retries count.
    Request,
    /// An agent's final answer is delivered.
    Answer,
    /// A tool starts.
    Execution,
    /// A tool's body has run, so that its side effect has committed.
    Commit,
    /// A request is approved.
    Approval,
    /// A request is denied.
    Denial,
    /// An audit record is written.
    Audit,
    /// A memory is written.
    Memory,
    /// The caller cancels.
    Cancel,
    /// A task ends.
    Outcome,
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.event.serialize(&mut *f)?;
        if let Some(tool) = &self.tool {
            write!(f, " of {tool}")?;
        }
        if let Some(agent) = &self.agent {
            write!(f, " by {agent}")?;
        }
        if let Some(text) = &self.text {
            write!(f, " with {text:?}")?;
        }
        if let Some(task) = self.task {
            write!(f, " in task {task}")?;
        }
        Ok(())
    }
}
