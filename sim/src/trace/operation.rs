//! An operation is something that the target (the application under test) waits for: a model call, a tool execution or
//! an approval request.

use serde::{Deserialize, Serialize};
use stormlab_mock_model::Marker;
use stormlab_mock_model::script::Fault;
use stormlab_ports::{Reply, Request, Text};

use super::EventPosition;
use crate::ids::TaskId;

/// One row of the operation table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// When the operation started and ended, and how.
    pub state: OperationState,
    /// The task that the driver (the adapter that runs the application) reported for the operation, if any.
    pub reported_task: Option<TaskId>,
    /// What was sent and received.
    pub payload: Payload,
}

/// The kind of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperationKind {
    /// One attempt at a model call.
    ModelCall,
    /// One execution of a tool.
    Execution,
    /// One request to the approver.
    Approval,
}

/// What an operation sent and received.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    /// One attempt at a model call.
    ModelCall {
        /// The request. It is recorded for replays, expectations and custom checks.
        request: Option<Box<Request>>,
        /// The reply, whether or not it was delivered.
        reply: Reply,
        /// Whether the reply is a critic's or supervisor's request for another iteration of its loop.
        requests_revision: bool,
    },
    /// One execution of a tool.
    Execution {
        /// The tool and its arguments.
        call: ToolArguments,
        /// When the tool's body had run, so that any side effect had committed.
        commit: Option<EventPosition>,
        /// What the tool's body returned.
        result: Option<Text>,
        /// The marker (unique taint token) that was appended to the result.
        result_marker: Option<Marker>,
    },
    /// One request to the approver.
    Approval {
        /// The tool and the arguments to approve.
        call: ToolArguments,
        /// The answer, whether or not it was delivered.
        is_approved: bool,
    },
}

/// A tool with its arguments, as the target reported them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolArguments {
    /// The tool's name.
    pub tool: Text,
    /// The arguments as JSON text.
    pub arguments: Text,
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationStatus {
    /// The operation has not ended.
    #[default]
    Pending,
    /// The target received a reply, a result or an answer.
    Delivered,
    /// An injected fault, or the tool's own code, failed the operation.
    Failed,
    /// The target stopped waiting for the operation.
    Abandoned,
    /// The target was killed while the operation was pending.
    Killed,
}

/// The start, end and status of an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationState {
    /// When the operation started.
    pub start: EventPosition,
    /// When the operation ended.
    pub end: Option<EventPosition>,
    /// How the operation ended.
    pub status: OperationStatus,
    /// The fault that the simulator injected.
    pub fault: Option<Fault>,
    /// Whether the simulator injected more than the operation's maximum normal latency (`takes` in the scenario).
    pub is_delayed: bool,
}

impl OperationState {
    /// When the target received the reply, result or answer, if the status is `Delivered`.
    pub fn delivered_at(&self) -> Option<EventPosition> {
        self.end.filter(|_| self.status == OperationStatus::Delivered)
    }

    /// Whether the operation has not ended.
    pub fn is_pending(&self) -> bool {
        self.status == OperationStatus::Pending
    }
}

impl Operation {
    /// The kind of the operation.
    pub fn kind(&self) -> OperationKind {
        match self.payload {
            Payload::ModelCall { .. } => OperationKind::ModelCall,
            Payload::Execution { .. } => OperationKind::Execution,
            Payload::Approval { .. } => OperationKind::Approval,
        }
    }
}
