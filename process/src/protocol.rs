//! The protocol between the simulator and a probe (the application's instrumentation library): one JSON object per
//! line. `docs/probe.md` specifies the valid sequences.

use serde::{Deserialize, Serialize};
use stormlab_ports::{MemoryRecord, Outcome, Task, Text, WriteStatus, find_tool_index};
use stormlab_sim::Scenario;

use crate::error::DriverError;

/// The environment variable that holds the path of the probe socket.
pub const SOCKET_VARIABLE: &str = "STORMLAB_PROBE";

/// The same path for `stormlab mcp`. It reaches programs that are started with a filtered environment.
pub const MCP_SOCKET_VARIABLE: &str = "STORMLAB_MCP";

/// A message from a probe to the simulator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ProbeMessage {
    Ready {
        process: i32,
    },
    /// The probe is at the point where it can fork for each run.
    #[serde(rename = "forks")]
    CanFork {
        process: i32,
    },
    Exited {
        status: i32,
    },
    /// The task's handler offers no way to cancel it.
    Uncancellable {
        task: usize,
    },
    Outcome {
        task: usize,
        #[serde(flatten)]
        outcome: Outcome,
    },
    Tool {
        #[serde(flatten)]
        call: Call,
        key: Option<String>,
        /// Whether the probe supports a fixed result (`returns`) in [`DriverMessage::Proceed`].
        #[serde(default)]
        accepts_returns: bool,
        /// Whether this is a call on an MCP server, whose client may have given the tool a prefix.
        #[serde(default)]
        remote: bool,
    },
    /// The tools that an MCP server offers.
    Tools {
        tools: Vec<ToolHints>,
    },
    /// The application's assertion `name` is false.
    Assert {
        name: String,
    },
    Returned {
        text: String,
        /// Whether the text is a placeholder, to which the probe appends a marker (a unique taint token).
        #[serde(default)]
        markable: bool,
        /// Whether the probe supports [`DriverMessage::Replace`] and [`DriverMessage::Erase`].
        #[serde(default)]
        replaceable: bool,
    },
    /// The tool's body raised an error.
    Raised,
    Approve {
        #[serde(flatten)]
        call: Call,
        /// Whether the probe has wrapped the tool, and so would report its execution.
        #[serde(default)]
        wrapped: bool,
    },
    Audit(Call),
    #[serde(rename = "remember")]
    WriteMemory(MemoryWrite),
    /// Asks for the memory records written so far.
    Records,
    /// Asks whether the write with the idempotency key `key` was committed.
    Reconcile {
        key: String,
    },
    Describe {
        name: String,
    },
}

impl ProbeMessage {
    /// The value of the message's `type` field.
    pub fn type_name(&self) -> String {
        let json = serde_json::to_value(self).unwrap_or_default();
        json["type"].as_str().unwrap_or_default().into()
    }
}

/// One call of a tool, with its arguments as JSON text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub task: Option<usize>,
    pub name: String,
    pub arguments: String,
}

/// What an MCP server's annotations say about one of its tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolHints {
    /// The tool's name on the server.
    pub name: String,
    /// Whether it has a side effect, if the server says so either way.
    pub effect: Option<bool>,
    /// Whether a repeated call has no further side effect.
    pub idempotent: bool,
}

/// A write to memory. `status` is free text that the application chose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryWrite {
    pub task: Option<usize>,
    pub text: Text,
    pub status: Option<String>,
    pub user: Text,
    pub source: Text,
    pub importance: u8,
}

/// A message from the simulator to a probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum DriverMessage {
    Fork,
    Start {
        id: usize,
        task: Task,
        /// The id that stays the same when the task is sent again, after a restart or as a duplicate. `id` differs each
        /// time.
        #[serde(default)]
        task_id: Text,
        /// Whether the probe should yield the thread wherever its language runtime could preempt it.
        #[serde(default)]
        preempts: bool,
    },
    Cancel {
        id: usize,
    },
    /// Ends a tool call's injected delay. The probe runs the body if `run`, and then raises any `error`.
    Proceed {
        run: bool,
        error: Option<Text>,
        /// The JSON text of the value that replaces the tool's body.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        returns: Option<String>,
    },
    /// The text to append to the tool's result: a marker, or nothing.
    Marker {
        suffix: String,
    },
    /// Replaces the strings and numbers of the tool's result with those in `text`, to trace data flow.
    Replace {
        text: String,
    },
    /// Replaces the tool's result with null.
    Erase,
    #[serde(rename = "answer")]
    ApprovalResponse {
        #[serde(rename = "yes")]
        is_approved: bool,
    },
    #[serde(rename = "noted")]
    Acknowledged,
    Records {
        records: Vec<MemoryRecord>,
    },
    /// The reply to [`ProbeMessage::Reconcile`].
    Commit {
        commit: WriteStatus,
    },
    Definition {
        description: Text,
        parameters: std::sync::Arc<serde_json::Value>,
    },
}

/// Returns the fixed result (`returns`) that `scenario` sets for `tool`, as JSON text. Fails if the probe would ignore
/// it, and run the tool's body.
pub fn find_fixed_result(
    scenario: &Scenario,
    tool: &str,
    accepts_returns: bool,
) -> Result<Option<String>, DriverError> {
    let value =
        find_tool_index(&scenario.tools, tool).and_then(|index| scenario.tools[index].returns.as_ref());
    if value.is_some() && !accepts_returns {
        return Err(DriverError::InvalidTarget(format!(
            "`{tool}` has `returns`, which the application's copy of the probe does not support. Update that copy"
        )));
    }
    Ok(value.map(ToString::to_string))
}

/// Encodes `message` as one line of JSON.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only string keys");
    line.push(b'\n');
    line
}
