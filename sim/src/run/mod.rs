//! The data of one run that checks evaluate: the scenario, the script (its injected faults), the trace, and what was
//! inferred from the trace.

mod digest;
mod query;
mod records;
mod usage;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oxc_index::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::script::ScriptEntry;
use stormlab_ports::{Millis, Text};

pub(crate) use records::{Attribution, CallAttribution, InvocationAttribution};
pub use records::{
    Confidence, Conversation, OriginalToolCall, ParentEdge, RuleMatch, TaskActivity, ToolCallRecord,
    ToolResult,
};
pub use usage::{Budget, BudgetUsage, TaskUsage};
pub use views::{ApprovalRequest, Execution, ModelCall, ToolInvocation};

use crate::clock::Clock;
use crate::data_flow::{FlowLog, MarkerIndex};
use crate::ids::{ConversationId, OperationId, TaskId, ToolCallId};
use crate::scenario::CompiledScenario;
use crate::trace::Trace;

/// One run of a scenario against a target.
#[derive(Clone, Debug)]
pub struct Run {
    /// The scenario.
    pub compiled: Arc<CompiledScenario>,
    /// The scenario's own script, followed by the entries for the seed.
    pub script: Vec<ScriptEntry>,
    /// For each entry of the script, whether it applied to any operation.
    pub entry_applied: Vec<bool>,
    /// What was observed.
    pub trace: Trace,
    /// The conversations that the model calls were attributed to.
    pub conversations: IndexVec<ConversationId, Conversation>,
    /// The tool calls in delivered replies.
    pub tool_calls: IndexVec<ToolCallId, ToolCallRecord>,
    /// What was attributed to each started task.
    pub task_activity: IndexVec<TaskId, TaskActivity>,
    /// Where markers (unique taint tokens) were inserted, and where they appeared.
    pub markers: MarkerIndex,
    /// Each tool that a conversation was offered, with the model call that first offered it.
    pub tool_offers: Vec<(OperationId, Text)>,
    /// The JSON Schema of each tool's arguments, as it was first offered.
    pub tool_schemas: FxHashMap<Text, Arc<serde_json::Value>>,
    /// Model calls that came after the last scripted reply.
    pub calls_past_script_end: Vec<OperationId>,
    /// Model calls that required a tool call, while the scenario lists none of the offered tools.
    pub calls_without_allowed_tool: Vec<OperationId>,
    /// For each model call that came through a provider's API, the model's name and whether the call was streamed.
    pub(crate) api_calls: FxHashMap<OperationId, (Text, bool)>,
    /// Each endpoint that the target requested and the mock model does not serve, with the time of the first request.
    pub(crate) unsupported_endpoints: BTreeMap<String, Millis>,
    /// The tools whose executions are known to be observable, although the run may have none.
    pub(crate) observable_tools: FxHashSet<Text>,
    /// The executions on an MCP server, each with the approval request that the server made during it.
    pub(crate) remote_executions: FxHashMap<OperationId, Option<OperationId>>,
    /// The executions that restart one which was killed before its body ran. They use no further budget.
    pub(crate) resumed_executions: FxHashSet<OperationId>,
    /// The model calls whose reply repeats one from another time that their task was sent to the target (before a
    /// restart, or as a duplicate).
    pub(crate) regenerated_calls: FxHashSet<OperationId>,
    /// Notes from the driver (the adapter that runs the application) for the report.
    pub notes: BTreeSet<String>,
    /// The text that the target sent.
    pub(crate) flow_log: FlowLog,
    /// One row for each row of [`Trace::operations`].
    pub(crate) attributions: IndexVec<OperationId, Attribution>,
    /// One row for each row of [`Trace::audit_records`].
    pub(crate) audit_attributions: Vec<InvocationAttribution>,
    /// The task of each row of [`Trace::memory_writes`], if known.
    pub memory_write_tasks: Vec<Option<TaskId>>,
}

impl Run {
    pub(crate) fn new(compiled: Arc<CompiledScenario>, script: Vec<ScriptEntry>, clock: Clock) -> Self {
        Self {
            flow_log: FlowLog::new(compiled.needs_flow_log(&script)),
            compiled,
            entry_applied: vec![false; script.len()],
            script,
            trace: Trace { clock, has_probe: true, ..Trace::default() },
            conversations: IndexVec::new(),
            tool_calls: IndexVec::new(),
            task_activity: IndexVec::new(),
            markers: MarkerIndex::default(),
            tool_offers: Vec::new(),
            tool_schemas: FxHashMap::default(),
            calls_past_script_end: Vec::new(),
            calls_without_allowed_tool: Vec::new(),
            api_calls: FxHashMap::default(),
            unsupported_endpoints: BTreeMap::new(),
            observable_tools: FxHashSet::default(),
            remote_executions: FxHashMap::default(),
            resumed_executions: FxHashSet::default(),
            regenerated_calls: FxHashSet::default(),
            notes: BTreeSet::new(),
            attributions: IndexVec::new(),
            audit_attributions: Vec::new(),
            memory_write_tasks: Vec::new(),
        }
    }
}
