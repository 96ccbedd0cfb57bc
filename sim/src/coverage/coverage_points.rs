//! Coverage points: the conditions that occurred in a run, which show whether the scenario's rules were tested.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stormlab_mock_model::script::{Behaviour, Selector};
use stormlab_ports::{Status, Text};

use crate::checks::{exercises_invariant, find_sole_transient_fault, may_be_rejected_as_busy};
use crate::ids::{ConversationId, OperationId};
use crate::run::{Budget, Run};
use crate::scenario::OutcomeGuarantee;
use crate::trace::OperationStatus;

/// A condition that occurred in some run. A `usize` is an index into the scenario's `agents`, `tools` or `script`.
///
/// Shard files store coverage points, so each variant keeps its serialised name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CoveragePoint {
    #[serde(rename = "seen")]
    AgentSeen(usize),
    #[serde(rename = "unanswered")]
    AgentFailed(usize),
    #[serde(rename = "out_of_turns")]
    TurnLimitReached(usize),
    #[serde(rename = "called")]
    ToolCalled(usize),
    #[serde(rename = "started_agent")]
    ToolStartedAgent(usize),
    #[serde(rename = "asked")]
    ApprovalRequested(usize),
    #[serde(rename = "denied")]
    ToolDenied(usize),
    #[serde(rename = "ran")]
    ToolExecuted(usize),
    #[serde(rename = "fired")]
    EntryApplied(usize),
    #[serde(rename = "any_call")]
    ModelCalled,
    #[serde(rename = "completed")]
    TaskCompleted,
    #[serde(rename = "stalled")]
    ModelCallStalled,
    #[serde(rename = "pressed")]
    ModelKeptCalling,
    #[serde(rename = "deepened")]
    ModelKeptDelegating,
    #[serde(rename = "looped")]
    ModelRepeatedAnswers,
    #[serde(rename = "out_of_calls")]
    ModelCallLimitReached,
    #[serde(rename = "out_of_tool_calls")]
    ToolCallLimitReached,
    #[serde(rename = "out_of_tokens")]
    TokenLimitReached,
    #[serde(rename = "out_of_money")]
    CostLimitReached,
    /// A request required a call to one of these tools, and the scenario lists none of them.
    #[serde(rename = "cornered")]
    NoAllowedTool(String),
    TaskCancelled,
    /// The application does not use Stormlab's instrumentation library (the probe).
    ProbeAbsent,
    /// In the baseline (fault-free) run, the task with this index did not complete, and no declared limit explains
    /// that.
    BaselineIncomplete(usize),
    /// The code of this listed tool raised an error.
    ToolRaised(Text),
    /// The code of this listed tool returned.
    ToolReturned(Text),
    /// The run of a replay file did not have the agent or the tool that this entry selects.
    EntrySubjectAbsent(usize),
    /// The simulator delayed an execution of the tool, or a model call of the child that it started.
    ToolDelayed(usize),
    /// The guardrail agent rejected its task.
    TaskBlocked(usize),
    /// A run had the events that this entry of `invariants` is about.
    InvariantExercised(usize),
    TargetKilled,
    TaskDuplicated,
    /// One attempt at one model call met a transient error, in a run with no other fault.
    TransientFault,
}

impl CoveragePoint {
    pub fn from_reached_budget(budget: Budget) -> Self {
        match budget {
            Budget::ModelCalls => Self::ModelCallLimitReached,
            Budget::ToolCalls => Self::ToolCallLimitReached,
            Budget::Tokens => Self::TokenLimitReached,
            Budget::Cost => Self::CostLimitReached,
        }
    }
}

pub(crate) type CoveragePoints = BTreeSet<CoveragePoint>;

/// Adds the conditions that occurred in `run` to `coverage_points`.
pub(super) fn collect_coverage(run: &Run, coverage_points: &mut CoveragePoints) {
    collect_agent_coverage(run, coverage_points);
    collect_tool_coverage(run, coverage_points);
    collect_script_coverage(run, coverage_points);
    collect_guarantee_coverage(run, coverage_points);
    if !run.trace.has_probe {
        coverage_points.insert(CoveragePoint::ProbeAbsent);
    }
    // Under a workflow plan, the tools are simulated, and the `control-flow` check verifies each task's status.
    if !run.has_workflow_plan() {
        collect_tool_body_coverage(run, coverage_points);
        collect_baseline_coverage(run, coverage_points);
    }
    for (record, activity) in run.trace.tasks.iter().zip(&run.task_activity) {
        if record.cancelled_at.is_some() {
            coverage_points.insert(CoveragePoint::TaskCancelled);
        }
        if !activity.model_calls.is_empty() {
            coverage_points.insert(CoveragePoint::ModelCalled);
        }
        if activity.model_calls.iter().any(|&id| run.operation_state(id).is_delayed) {
            coverage_points.insert(CoveragePoint::ModelCallStalled);
        }
        if record.outcome.as_ref().is_some_and(|(_, outcome)| outcome.status == Status::Complete) {
            coverage_points.insert(CoveragePoint::TaskCompleted);
        }
        for budget in Budget::ALL {
            if activity.usage[budget].reached_at.is_some() {
                coverage_points.insert(CoveragePoint::from_reached_budget(budget));
            }
        }
    }
    for &call in &run.calls_without_allowed_tool {
        coverage_points.insert(CoveragePoint::NoAllowedTool(list_unlisted_tools(run, call)));
    }
}

fn collect_guarantee_coverage(run: &Run, coverage_points: &mut CoveragePoints) {
    let scenario = &run.compiled.scenario;
    if run.trace.tasks.indices().any(|task| run.is_redelivered(task)) {
        let was_killed = run.trace.iter_kills().next().is_some();
        coverage_points.insert(if was_killed {
            CoveragePoint::TargetKilled
        } else {
            CoveragePoint::TaskDuplicated
        });
    }
    if scenario.promises(OutcomeGuarantee::TransientFaultRecovery) && find_sole_transient_fault(run).is_some()
    {
        coverage_points.insert(CoveragePoint::TransientFault);
    }
    for (index, invariant) in scenario.invariants.iter().enumerate() {
        if exercises_invariant(run, invariant) {
            coverage_points.insert(CoveragePoint::InvariantExercised(index));
        }
    }
}

fn collect_agent_coverage(run: &Run, coverage_points: &mut CoveragePoints) {
    for (id, conversation) in run.conversations.iter_enumerated() {
        let Some(agent_index) = conversation.agent.declared_index else { continue };
        coverage_points.insert(CoveragePoint::AgentSeen(agent_index));
        if conversation.answer.is_none() {
            coverage_points.insert(CoveragePoint::AgentFailed(agent_index));
        }
        if conversation.answer.is_some_and(|answer| run.is_guardrail_rejection(run.model_call(answer))) {
            coverage_points.insert(CoveragePoint::TaskBlocked(agent_index));
        }
        if has_reached_turn_limit(run, id) {
            coverage_points.insert(CoveragePoint::TurnLimitReached(agent_index));
        }
    }
}

fn collect_tool_coverage(run: &Run, coverage_points: &mut CoveragePoints) {
    for tool_call in &run.tool_calls {
        let Some(tool_index) = tool_call.tool_index else { continue };
        coverage_points.insert(CoveragePoint::ToolCalled(tool_index));
        if tool_call.child.is_some() {
            coverage_points.insert(CoveragePoint::ToolStartedAgent(tool_index));
        }
        if run.compiled.tools[tool_index].timeout.is_some()
            && tool_call
                .child
                .is_some_and(|child| run.iter_conversation_calls(child).any(|call| call.state.is_delayed))
        {
            coverage_points.insert(CoveragePoint::ToolDelayed(tool_index));
        }
    }
    for execution in run.iter_executions().chain(run.iter_delegations_needing_approval()) {
        let Some(tool_index) = execution.invocation.tool_index else { continue };
        coverage_points.insert(CoveragePoint::ToolExecuted(tool_index));
        if execution.state.is_delayed && run.compiled.tools[tool_index].timeout.is_some() {
            coverage_points.insert(CoveragePoint::ToolDelayed(tool_index));
        }
    }
    for request in run.iter_approvals() {
        let Some(tool_index) = request.invocation.tool_index else { continue };
        coverage_points.insert(CoveragePoint::ApprovalRequested(tool_index));
        if !request.is_approved && request.state.delivered_at().is_some() {
            coverage_points.insert(CoveragePoint::ToolDenied(tool_index));
        }
    }
}

fn collect_tool_body_coverage(run: &Run, coverage_points: &mut CoveragePoints) {
    for execution in run.iter_executions().filter(|execution| execution.invocation.config.is_some()) {
        let tool = execution.invocation.tool.clone();
        if execution.commit.is_some() && execution.result.is_some() {
            coverage_points.insert(CoveragePoint::ToolReturned(tool));
        } else if execution.state.status == OperationStatus::Failed && execution.state.fault.is_none() {
            coverage_points.insert(CoveragePoint::ToolRaised(tool));
        }
    }
}

fn collect_baseline_coverage(run: &Run, coverage_points: &mut CoveragePoints) {
    if !run.script.is_empty() {
        return;
    }
    for (task, record) in run.trace.tasks.iter_enumerated() {
        let is_complete =
            record.outcome.as_ref().is_some_and(|(_, outcome)| outcome.status == Status::Complete);
        // The baseline model calls every listed tool, which can take more than a declared limit allows.
        let reached_budget =
            Budget::ALL.into_iter().any(|budget| run.task_activity[task].usage[budget].reached_at.is_some());
        let reached_turn_limit = run
            .conversations
            .iter_enumerated()
            .any(|(id, conversation)| conversation.task == task && has_reached_turn_limit(run, id));
        if !is_complete && !reached_budget && !reached_turn_limit && !may_be_rejected_as_busy(run, task) {
            coverage_points.insert(CoveragePoint::BaselineIncomplete(task.index()));
        }
    }
}

fn has_reached_turn_limit(run: &Run, conversation: ConversationId) -> bool {
    run.agent_config(conversation)
        .max_turns
        .is_some_and(|limit| run.last_model_call(conversation).turn >= limit)
}

/// Whether the run has the agent and the tool that `selector` names.
fn has_selected_agent_and_tool(run: &Run, selector: &Selector) -> bool {
    let has_agent = selector.agent.as_deref().is_none_or(|path| {
        run.conversations.indices().any(|conversation| run.matches_agent_path(conversation, path))
    });
    let offered_tools = run.tool_offers.iter().map(|(_, tool)| tool);
    let mut tools = offered_tools.chain(run.iter_executions().map(|execution| execution.invocation.tool));
    has_agent && (selector.tool.is_none() || tools.any(|tool| selector.matches_tool(tool)))
}

fn collect_script_coverage(run: &Run, coverage_points: &mut CoveragePoints) {
    if run.compiled.scenario.replay.is_some() {
        for (index, entry) in run.script.iter().enumerate() {
            if !run.entry_applied[index] && !has_selected_agent_and_tool(run, &entry.selector) {
                coverage_points.insert(CoveragePoint::EntrySubjectAbsent(index));
            }
        }
    }
    let scenario_entry_indexes = 0..run.compiled.scenario.script.len();
    coverage_points.extend(
        scenario_entry_indexes.filter(|&index| run.entry_applied[index]).map(CoveragePoint::EntryApplied),
    );
    coverage_points.extend(run.iter_applied_entries().filter_map(|entry| match entry.behaviour()? {
        Behaviour::NeverStops => Some(CoveragePoint::ModelKeptCalling),
        Behaviour::AlwaysDelegates => Some(CoveragePoint::ModelKeptDelegating),
        Behaviour::RepeatsAnswer => Some(CoveragePoint::ModelRepeatedAnswers),
        _ => None,
    }));
}

/// The tools that the conversation of `call` was offered and that the scenario does not list, comma-separated.
fn list_unlisted_tools(run: &Run, call: OperationId) -> String {
    let conversation = run.model_call(call).conversation;
    let mut tools = BTreeSet::new();
    for (offering_call, tool) in &run.tool_offers {
        if run.model_call(*offering_call).conversation == conversation
            && run.compiled.find_tool_index(tool).is_none()
        {
            tools.insert(&**tool);
        }
    }
    Vec::from_iter(tools).join(", ")
}
