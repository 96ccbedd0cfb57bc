//! The ports: the traits through which a runtime accesses the model, the tools, the approver, the audit log and memory.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{InMemoryStore, ModelError, Outcome, Reply, Request, Store, Task, Text, ToolDef};

/// The future that a port returns. Dropping it cancels the call.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// An agent runtime. One value serves all the tasks of a run, some of them concurrently.
pub trait Runtime: Send + Sync + 'static {
    /// Runs one task to its outcome.
    fn run(&self, task: Task, ports: Ports) -> impl Future<Output = Outcome> + Send;
}

/// A language model.
pub trait Model: Send + Sync {
    /// Makes one attempt at a reply, with no retry and no timeout.
    fn complete<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply, ModelError>>;
}

/// The tool implementations, without approval, audit or quotas.
pub trait Tools: Send + Sync {
    /// Returns the definition of `tool` to offer to the model.
    fn describe(&self, tool: &str) -> ToolDef;

    /// Runs a tool on JSON arguments. `key` is the idempotency key of a write (a call with a side effect).
    fn execute<'a>(
        &'a self,
        tool: &'a str,
        arguments: &'a str,
        key: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Text, ToolError>>;

    /// Returns the status of the write with the idempotency key `key`.
    fn reconcile<'a>(&'a self, key: &'a str) -> BoxFuture<'a, WriteStatus>;
}

/// A tool's failure. It does not say whether a write took effect; query [`Tools::reconcile`] for that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ToolError(pub Text);

/// Whether a write took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteStatus {
    /// The write took effect.
    Committed,
    /// The write did not take effect, and never will.
    Absent,
    /// The status cannot be determined.
    Unknown,
}

/// The human who approves or denies tool calls.
pub trait Approver: Send + Sync {
    /// Requests approval to call `tool` with the JSON `arguments`. Resolves to `true` if approved.
    fn approve<'a>(&'a self, tool: &'a str, arguments: &'a str) -> BoxFuture<'a, bool>;
}

/// The audit log.
pub trait Audit: Send + Sync {
    /// Records one call with these JSON arguments.
    fn record(&self, tool: &str, arguments: &str);
}

/// A store that outlives a task. Scoping and ranking are the runtime's job.
pub trait Memory: Send + Sync {
    /// Adds a record.
    fn remember(&self, record: MemoryRecord);

    /// Returns the records of all users, oldest first.
    fn records(&self) -> Vec<MemoryRecord>;
}

/// One record of episodic memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryRecord {
    /// The user who owns the record.
    pub user: Text,
    /// The origin of the record, such as a thread id.
    pub source: Text,
    /// The content of the record.
    pub text: Text,
    /// Whether the record is a fact or a failed attempt.
    pub status: RecordStatus,
    /// The importance for ranking, from 0 to 100.
    pub importance: u8,
}

/// Whether a memory record is a fact or a failed attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordStatus {
    /// The record is presented as true.
    #[default]
    Fact,
    /// The record describes one past attempt that failed.
    Failed,
}

/// The runtime's connections to its environment, for one task.
#[derive(Clone)]
pub struct Ports {
    /// The language model.
    pub model: Arc<dyn Model>,
    /// The tools.
    pub tools: Arc<dyn Tools>,
    /// The approver of tool calls.
    pub approver: Arc<dyn Approver>,
    /// The audit log.
    pub audit: Arc<dyn Audit>,
    /// Episodic memory.
    pub memory: Arc<dyn Memory>,
    /// The state that survives a crash.
    pub store: Arc<dyn Store>,
    cancel: CancellationToken,
    is_token_taken: Arc<AtomicBool>,
}

impl Ports {
    /// Creates ports that are implemented by `backend`, with an empty store in memory. Assign to a field to replace one
    /// port.
    pub fn new(backend: Arc<impl Model + Tools + Approver + Audit + Memory + 'static>) -> Self {
        Self {
            model: backend.clone(),
            tools: backend.clone(),
            approver: backend.clone(),
            audit: backend.clone(),
            memory: backend,
            store: Arc::new(InMemoryStore::default()),
            cancel: CancellationToken::new(),
            is_token_taken: Arc::default(),
        }
    }

    /// Returns the token that fires when the caller cancels the task.
    ///
    /// A runtime that takes the token must end the task itself. Otherwise cancellation drops its future.
    pub fn cancellation(&self) -> CancellationToken {
        self.is_token_taken.store(true, Ordering::Relaxed);
        self.cancel.clone()
    }

    /// Cancels the task. Returns whether the runtime took the token: if not, the caller drops its future.
    pub fn cancel(&self) -> bool {
        self.cancel.cancel();
        self.is_token_taken.load(Ordering::Relaxed)
    }
}
