//! Checks that no agent loop continues without progress (content that is new to the task) for more iterations than the
//! scenario's `rounds` limit allows.
//!
//! An iteration, or round, ends when an agent repeats a request for more work: another revision request, dispatch or
//! handoff under the same delegation, or another call to the same tool in one conversation.

use oxc_index::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::StableHash;
use stormlab_mock_model::script::{Behaviour, ScriptEntry};
use stormlab_ports::control::Dispatch;

use super::check::Checker;
use super::{Violation, find_acceptance};
use crate::attribution::hash_signature;
use crate::coverage::Requirement;
use crate::ids::{TaskId, ToolCallId};
use crate::run::{ModelCall, Run, ToolCallRecord};
use crate::scenario::Scenario;
use crate::trace::{Event, EventPosition};

const ADVICE: &str = "Stop a loop when its last rounds gave only results that the task had already seen.";
/// Without `rounds`, a loop that exceeds this number of rounds is reported as a suppressed (non-failing) violation.
const UNDECLARED_ROUND_LIMIT: u32 = 4;

pub(super) struct Oscillation;

impl Checker for Oscillation {
    const ID: &str = "oscillation";
    const FIRES_WHEN: &str =
        "more than `rounds` consecutive rounds give no draft, answer or tool result that is new to the task";
    const IGNORES: &str = "polling whose result changes; pagination; transport retries; an endless stream of new \
                           content, which is `budget-overrun`";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let is_repetitive = |entry: &ScriptEntry| {
            matches!(entry.behaviour(), Some(Behaviour::RepeatsAnswer | Behaviour::AlternatesAnswers))
        };
        let default_limit =
            || run.iter_applied_entries().any(is_repetitive).then_some(UNDECLARED_ROUND_LIMIT);
        let task_limit = run.limits().rounds.or_else(default_limit);
        if task_limit.is_none() && !has_agent_limit(&run.compiled.scenario) {
            return Vec::new();
        }
        let mut violations = Vec::new();
        let mut trackers: IndexVec<TaskId, ProgressTracker> =
            run.trace.tasks.iter().map(|_| Default::default()).collect();
        for (position, event) in run.trace.iter_events() {
            let (Event::OperationStart(id) | Event::OperationEnd(id)) = *event else { continue };
            let Some(tracker) = run.find_operation_task(id).map(|task| &mut trackers[task]) else { continue };
            let state = run.operation_state(id);
            let is_completion = state.delivered_at() == Some(position);
            if let Some(call) = run.find_model_call(id) {
                if position == state.start {
                    tracker.add_tool_results(run, call);
                } else if is_completion
                    && let Some((activity, limit)) = tracker.add_reply(run, call, task_limit)
                {
                    let agent = run.agent_name(call.conversation);
                    let message = format!(
                        "{agent} {activity} repeatedly with no new content, exceeding `rounds: {limit}`"
                    );
                    let mut violation =
                        Violation::new("stale", position, message).agent(agent).advice(ADVICE);
                    if tracker.agent_limit.is_none() {
                        violation = violation.declared_at(["limits", "rounds"]);
                    }
                    if run.limits().rounds.or(tracker.agent_limit).is_none() {
                        let reason = "a loop repeated with no new content, and `rounds` is not declared";
                        violations.push(violation.suppress(reason));
                        continue;
                    }
                    // An accepted loop must not hide a later one.
                    let is_accepted = find_acceptance(run, Self::ID, &violation).is_some();
                    violations.push(violation);
                    if !is_accepted {
                        break;
                    }
                }
            } else if is_completion && let Some(execution) = run.find_execution(id) {
                let signature = hash_signature(execution.invocation.tool, execution.invocation.arguments);
                tracker.add_content(signature.with_text(execution.result.map_or("", |result| result)));
            }
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        let mut requirements =
            Requirement::for_agents(scenario, |agent| agent.rounds.is_some(), Requirement::AgentSeen);
        if scenario.limits.rounds.is_some() || has_agent_limit(scenario) {
            requirements.push(Requirement::RoundLimit);
        }
        requirements
    }
}

fn has_agent_limit(scenario: &Scenario) -> bool {
    scenario.agents.values().any(|agent| agent.rounds.is_some())
}

/// Tracks the content of one task, and the iterations of each loop since the last new content.
#[derive(Default)]
struct ProgressTracker {
    seen_content: FxHashSet<StableHash>,
    /// For each loop, the number of iterations and the end of the latest.
    iterations: FxHashMap<StableHash, (u32, EventPosition)>,
    /// The lowest `rounds` of the agents that have replied since the last new content.
    agent_limit: Option<u32>,
}

impl ProgressTracker {
    fn add_content(&mut self, content_hash: StableHash) {
        if self.seen_content.insert(content_hash) {
            self.iterations.clear();
            self.agent_limit = None;
        }
    }

    /// Adds the tool results in the request of `call`. They show progress even where tool executions are not
    /// instrumented.
    fn add_tool_results(&mut self, run: &Run, call: ModelCall<'_>) {
        for tool_call in run.find_previous_call(call).into_iter().flat_map(|previous| previous.tool_calls) {
            if let Some(result) =
                tool_call.result.as_ref().filter(|_| !run.is_delegation_or_handoff(tool_call))
            {
                self.add_content(result.content_hash);
            }
        }
    }

    /// Adds a delivered reply. If the reply exceeds its loop's limit, which is `task_limit` unless an agent has its
    /// own, returns a description of the repeated action and that limit.
    fn add_reply(
        &mut self,
        run: &Run,
        call: ModelCall<'_>,
        task_limit: Option<u32>,
    ) -> Option<(String, u32)> {
        self.agent_limit =
            self.agent_limit.into_iter().chain(run.agent_config(call.conversation).rounds).min();
        if !call.requests_revision {
            for tool_call in
                call.tool_calls.iter().filter(|tool_call| !run.is_delegation_or_handoff(tool_call))
            {
                self.add_content(tool_call.signature);
            }
            // A tool with `finishes` ends the conversation, so calling it is an answer and not an iteration.
            let is_finishing_call = |tool_call: &ToolCallRecord| {
                run.tool_config(tool_call.tool_index).is_some_and(|config| config.finishes)
            };
            if call.tool_calls.iter().all(is_finishing_call) {
                self.add_content(StableHash::default().with_text(&call.reply.text));
                return None;
            }
        }
        let (loop_hash, activity) = identify_loop(run, call);
        let (iteration_count, latest_end) = self.iterations.entry(loop_hash).or_default();
        // Loops that run concurrently are not iterations of one another.
        if call.attempt == 1 && call.state.start > *latest_end {
            (*iteration_count, *latest_end) = (*iteration_count + 1, call.state.end?);
        }
        // The first iteration is not a repetition, so it does not count against `limit`.
        let limit = self.agent_limit.or(task_limit)?;
        (*iteration_count > limit.saturating_add(1)).then_some((activity, limit))
    }
}

/// A hash that identifies the loop that the reply of `call` continues, and a description of one iteration.
fn identify_loop(run: &Run, call: ModelCall<'_>) -> (StableHash, String) {
    let conversation = &run.conversations[call.conversation];
    let delegation = run.find_enclosing_delegation(call.conversation);
    let role_hash = StableHash::default()
        .with_text(&conversation.agent.name)
        .with_number(delegation.map_or(u32::MAX, ToolCallId::raw));
    let hands_off = call
        .tool_calls
        .iter()
        .any(|tool_call| tool_call.child.is_some() && tool_call.child == conversation.handoff_target);
    match call.tool_calls.first().map(|tool_call| &*tool_call.tool) {
        Some(tool) if hands_off => {
            // One delegation may start several children, each with its own chain of handoffs.
            let child = delegation.map_or(u32::MAX, |_| run.find_handoff_origin(call.conversation).raw());
            (role_hash.with_number(child).with_text(tool), "handed the task off in a cycle".into())
        }
        Some(tool @ Dispatch::TOOL) => (role_hash.with_text(tool), "dispatched work".into()),
        Some(tool) if !call.requests_revision => (
            StableHash::default().with_number(call.conversation.raw()).with_text(tool),
            format!("called {tool}"),
        ),
        _ => (role_hash, "requested a revision".into()),
    }
}
