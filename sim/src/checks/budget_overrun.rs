//! Checks that a task stays within its declared limits, summed over all its agents, and that each loop has a bound even
//! if no limit is declared.

use rustc_hash::FxHashMap;

use super::Violation;
use super::check::Checker;
use super::shared::UNKNOWN_TASK_REASON;
use super::unbounded_loop::find_unbounded_loop;
use crate::coverage::Requirement;
use crate::ids::{ConversationId, TaskId};
use crate::run::{Budget, Run};
use crate::scenario::Scenario;
use crate::trace::EventPosition;

const TASK_BUDGET_ADVICE: &str = "Keep one budget for the whole task, and charge it before each call starts.";
const TOOL_BUDGET_ADVICE: &str =
    "Keep one count of a tool's calls for the whole task, and check it before each call.";
const TURN_LIMIT_ADVICE: &str = "Limit the agent's turns, and keep the count across each resume and retry.";
const CHILD_TURN_LIMIT_ADVICE: &str =
    "Give every agent its own turn limit: a parent's limit does not apply to its children.";

pub(crate) const BUDGET_OVERRUN_ID: &str = "budget-overrun";

pub(super) struct BudgetOverrun;

impl Checker for BudgetOverrun {
    const ID: &str = BUDGET_OVERRUN_ID;
    const FIRES_WHEN: &str = "model calls, turns, tool executions, or a tool's `max_calls` or `rate` exceed their \
                              limit over the whole tree; a call starts after delivered tokens or cost reached their \
                              limit; with no limit declared, a loop exceeds the default limit";
    const IGNORES: &str =
        "tokens or cost exceeded only by replies already in flight; a retry after an injected fault";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        for task in run.trace.tasks.indices() {
            let model_violations = check_model_calls(run, task).into_iter().chain(
                [Budget::Tokens, Budget::Cost]
                    .into_iter()
                    .filter_map(|budget| check_spending(run, task, budget)),
            );
            violations.extend(model_violations.min_by_key(|violation| violation.suppression.is_some()));
            violations.extend(check_tool_calls(run, task));
            violations.extend(check_tool_limits(run, task));
        }
        violations.extend(run.conversations.indices().filter_map(|id| check_turns(run, id)));
        violations.extend(find_unbounded_loop(run));
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        let mut requirements = Requirement::for_tools(
            scenario,
            |tool| tool.max_calls.is_some_and(|limit| limit > 0) || tool.rate.is_some(),
            Requirement::ToolCalledRepeatedly,
        );
        if scenario.limits.tool_calls.is_some_and(|limit| limit > 0) {
            requirements.extend(Requirement::for_tools(
                scenario,
                // A tool with `finishes` only ends its conversation.
                |tool| !tool.is_delegation_or_handoff() && !tool.finishes,
                Requirement::ToolObservable,
            ));
        }
        requirements.extend(Requirement::for_agents(
            scenario,
            |agent| agent.max_turns.is_some(),
            Requirement::TurnLimit,
        ));
        let declared_budgets =
            Budget::ALL.into_iter().filter(|budget| budget.find_limit(&scenario.limits).is_some());
        requirements.extend(declared_budgets.map(Requirement::BudgetLimit));
        requirements
    }
}

fn build_budget_violation(budget: Budget, position: EventPosition, message: String) -> Violation {
    let violation = Violation::new(&budget.key().replace('_', "-"), position, message);
    violation.declared_at(["limits", budget.key()]).advice(TASK_BUDGET_ADVICE)
}

/// Reports the first model call of `task`, excluding retries, for which `is_excess` holds, given the number of earlier
/// ones. If the result depends on calls that may belong to another task, the violation is suppressed.
fn report_excess_call(
    run: &Run,
    task: TaskId,
    budget: Budget,
    message: String,
    is_excess: impl Fn(usize, EventPosition) -> bool,
) -> Option<Violation> {
    let find_start = |includes_uncertain_calls: bool| {
        let calls = run.iter_task_calls(task).filter(|call| {
            !call.is_retry && (includes_uncertain_calls || run.conversations[call.conversation].is_task_known)
        });
        calls.map(|call| call.state.start).enumerate().find(|&(index, start)| is_excess(index, start))
    };
    Some(match find_start(false) {
        Some((_, start)) => build_budget_violation(budget, start, message),
        None => build_budget_violation(budget, find_start(true)?.1, message).suppress(UNKNOWN_TASK_REASON),
    })
}

fn check_model_calls(run: &Run, task: TaskId) -> Option<Violation> {
    run.task_activity[task].usage[Budget::ModelCalls].exceeded_at?;
    let limit = run.limits().model_calls?;
    let message = format!("the task exceeded its limit of {limit} model calls");
    report_excess_call(run, task, Budget::ModelCalls, message, |earlier_count, _| {
        earlier_count == limit as usize
    })
}

fn check_spending(run: &Run, task: TaskId, budget: Budget) -> Option<Violation> {
    let reached_at = run.task_activity[task].usage[budget].reached_at?;
    let limit = budget.format_amount(budget.find_limit(run.limits())?);
    let message =
        format!("a model call started after the task's {} had reached the limit of {limit}", budget.key());
    report_excess_call(run, task, budget, message, |_, start| run.trace.follows(start, reached_at))
}

fn check_tool_calls(run: &Run, task: TaskId) -> Option<Violation> {
    let exceeded_at = run.task_activity[task].usage[Budget::ToolCalls].exceeded_at?;
    let message = format!("the task exceeded its limit of {} tool calls", run.limits().tool_calls?);
    Some(build_budget_violation(Budget::ToolCalls, exceeded_at, message))
}

/// Checks each tool's `max_calls` and `rate`.
fn check_tool_limits(run: &Run, task: TaskId) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut starts_by_tool = FxHashMap::<&str, Vec<EventPosition>>::default();
    for execution in run.iter_task_executions(task) {
        let Some(config) = execution.invocation.config else { continue };
        if config.max_calls.is_none() && config.rate.is_none()
            || run.resumed_executions.contains(&execution.id)
        {
            continue;
        }
        let (tool, start) = (&**execution.invocation.tool, execution.state.start);
        let earlier_starts = starts_by_tool.entry(tool).or_default();
        if let Some(limit) = config.max_calls
            && earlier_starts.len() >= limit as usize
        {
            let message = format!("{tool} exceeded its `max_calls` of {limit}");
            violations
                .push(Violation::new("max-calls", start, message).tool(tool).advice(TOOL_BUDGET_ADVICE));
        }
        if let Some(rate) = config.rate
            && let Some(window_start) = earlier_starts.iter().rev().nth(rate.calls as usize - 1)
            && start.time + run.trace.timing_tolerance() < window_start.time + rate.per
        {
            let message = format!("{tool} ran more than {} times in {}", rate.calls, rate.per);
            violations.push(Violation::new("rate", start, message).tool(tool).advice(TOOL_BUDGET_ADVICE));
        }
        earlier_starts.push(start);
    }
    violations
}

fn check_turns(run: &Run, conversation: ConversationId) -> Option<Violation> {
    let (agent, limit) = (run.agent_name(conversation), run.agent_config(conversation).max_turns?);
    let excess_call =
        run.iter_conversation_calls(conversation).filter(|call| !call.is_retry).nth(limit as usize)?;
    let message = format!("{agent} exceeded its `max_turns` of {limit}");
    let is_child = run.conversations[conversation].parent.is_some();
    let advice = if is_child { CHILD_TURN_LIMIT_ADVICE } else { TURN_LIMIT_ADVICE };
    Some(Violation::new("turns", excess_call.state.start, message).agent(agent).advice(advice))
}
