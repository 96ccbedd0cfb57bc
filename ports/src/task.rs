//! Tasks and their outcomes.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Plan, Text};

/// One user request for a runtime to handle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// Identifies the request. It is the same each time the task is sent, as after a restart.
    #[serde(skip)]
    pub id: Text,
    /// The user's message.
    pub input: Text,
    /// The id of the user. No data may pass between users.
    pub user: Text,
    /// The id of the conversation thread. A later task in the same thread is a follow-up.
    pub thread: Text,
    /// The workflow plan to run, for runtimes that take one.
    pub plan: Option<Arc<Plan>>,
}

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The goal was met.
    Complete,
    /// Some of the work was done.
    Partial,
    /// The goal was not met.
    Failed,
    /// The caller cancelled the task.
    Cancelled,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The result of a task, as reported by the runtime.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The final status.
    pub status: Status,
    /// The answer, the work finished so far, or the error.
    pub text: String,
    /// The agents and tools whose work is missing, if the runtime keeps such a list.
    pub missing: Option<Vec<String>>,
    /// The tools whose side effects committed or may have, if the runtime keeps such a list.
    pub effects: Option<Vec<String>>,
}

impl Outcome {
    /// Creates an outcome without `missing` and `effects` lists.
    pub fn new(status: Status, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), missing: None, effects: None }
    }
}

/// Converts `Ok` to a complete outcome and `Err` to a failed one.
impl<T: fmt::Display, E: fmt::Display> From<Result<T, E>> for Outcome {
    fn from(result: Result<T, E>) -> Self {
        match result {
            Ok(answer) => Self::new(Status::Complete, answer.to_string()),
            Err(error) => Self::new(Status::Failed, error.to_string()),
        }
    }
}
