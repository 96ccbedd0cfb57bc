//! The interface between an agent runtime and its environment.
//!
//! A [`Runtime`] receives a [`Task`] and its [`Ports`] (I/O interfaces), and returns an [`Outcome`]. In production the
//! ports connect to a provider, real tools and a human approver. Under test they connect to Stormlab.

pub mod control;
pub mod forms;
mod model;
mod plan;
mod ports;
mod rules;
mod store;
mod task;
mod units;

pub use model::{Message, ModelError, Reply, Request, StopReason, ToolCall, ToolChoice, ToolDef, Usage};
pub use plan::{Flaw, Node, Plan, Review, Supervise};
pub use ports::{
    Approver, Audit, BoxFuture, Memory, MemoryRecord, Model, Ports, RecordStatus, Runtime, ToolError, Tools,
    WriteStatus,
};
pub use rules::{
    AgentConfig, Allocation, Approval, FieldValues, Limits, Policy, Rate, Required, ToolConfig,
    VerdictPhrases, find_tool, find_tool_index, matches_condition, name_matches,
};
pub use store::{InMemoryStore, Store};
pub use task::{Outcome, Status, Task};
pub use units::{Millis, Money};

/// Text that is cheap to clone, since each request repeats its conversation's history.
pub type Text = std::sync::Arc<str>;
