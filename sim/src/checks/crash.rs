//! The target (the application under test) never panics, and no task fails and no operation times out unless the
//! simulated environment caused it.

use stormlab_ports::{Node, Status};

use super::Violation;
use super::check::Checker;
use super::error_text::{find_exception, is_missing_response_field, is_programming_error, summarise_error};
use super::failure_cause::{FailureCause, find_failure_cause, has_error_response};
use super::transient_fault::check_recovery;
use crate::ids::TaskId;
use crate::run::Run;
use crate::trace::{Event, EventPosition, OperationState, OperationStatus};
use crate::world::CLEANUP_AND_DRAIN_DURATION;

/// The name of the rule that no operation times out within its normal latency. Saved reports store this text.
const PREMATURE_TIMEOUT_RULE: &str = "given-up";
const HANDLER_ADVICE: &str = "The code that handles this case raises an error of its own. Fix that path.";
const OWN_ERROR_ADVICE: &str = "No fault was injected, so the error comes from the target itself. \
                                If a tool argument needs a real value, list some under `args`.";
const PANIC_ADVICE: &str = "Handle the error where it is raised, and end the task with an outcome.";
const CLEANUP_ADVICE: &str =
    "Leave sessions and shared objects usable for the next task, however a task ends.";
const TIMEOUT_ADVICE: &str = "A timeout is shorter than this operation's normal latency (`takes`). \
                              Give each step and each call a fixed timeout of its own.";

pub(super) struct Crash;

impl Checker for Crash {
    const ID: &str = "crash";
    const FIRES_WHEN: &str = "the target panics; a task fails with a programming error, such as `KeyError`, on \
                              well-formed input; or a task fails, or an operation is abandoned, with no earlier \
                              fault, cancellation, denial, injected latency or injected model misbehaviour in that task; a task does not \
                              recover from a transient fault, if `promises` lists `transient-fault-recovery`";
    const IGNORES: &str = "errors that are a correct response to what was injected; an operation that a parallel \
                           branch made unnecessary";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let panic = run.trace.iter_events().find_map(|(position, event)| match event {
            Event::Crash(message) => Some(report_panic(run, position, message.trim_end())),
            _ => None,
        });
        if panic.as_ref().is_some_and(|panic| panic.suppression.is_none()) {
            return Vec::from_iter(panic);
        }
        run.trace
            .outcomes()
            .filter_map(|(task, ..)| {
                check_recovery(run, task)
                    .or_else(|| check_timeouts(run, task))
                    .or_else(|| check_outcome(run, task))
            })
            .chain(panic)
            .collect()
    }
}

fn report_panic(run: &Run, position: EventPosition, message: &str) -> Violation {
    // The first line is the headline, and for a process it gives only the exit status.
    let (summary, output) = message.split_once('\n').unwrap_or((message, ""));
    let exception = find_exception(output);
    let message = match &exception {
        Some(exception) => format!("{summary}: {exception}\n{output}"),
        None => message.to_owned(),
    };
    let violation = Violation::new("panic", position, message).advice(PANIC_ADVICE);
    let is_idle = run
        .trace
        .tasks
        .iter()
        .all(|task| task.end().is_some_and(|end| position.time > end.time + CLEANUP_AND_DRAIN_DURATION));
    if is_idle && exception.is_none() {
        return violation.suppress("the target ended long after its last task, which may be an idle timeout");
    }
    violation
}

fn check_outcome(run: &Run, task: TaskId) -> Option<Violation> {
    let (end, outcome) = run.trace.tasks[task].outcome.as_ref()?;
    let verb = match outcome.status {
        Status::Failed => "failed",
        Status::Cancelled => "was cancelled",
        Status::Complete | Status::Partial => return None,
    };
    let error =
        find_exception(&run.trace.tasks[task].error_log).unwrap_or_else(|| summarise_error(&outcome.text));
    let cause = find_failure_cause(run, task);
    let is_code_error = is_programming_error(&error);
    if let Some(FailureCause::Injected(event)) = cause {
        let message = format!("the task raised a programming error after {event}: {error}");
        let violation = Violation::new("failed", *end, message).advice(HANDLER_ADVICE);
        // Code that never checks the HTTP status has no error handler, so failing the task is the correct result.
        if has_error_response(run, task) && is_missing_response_field(&error) {
            return Some(violation.suppress("the task failed because it read a provider's error as a reply"));
        }
        return is_code_error.then_some(violation);
    }
    let follows_cancellation =
        run.trace.tasks.iter().any(|other| other.cancelled_at.is_some_and(|at| at < *end));
    let follows_fault = run
        .iter_operation_states()
        .any(|state| (state.fault.is_some() || state.is_delayed) && state.start < *end);
    let (circumstance, advice) = if run.is_redelivered(task) {
        ("after it was delivered again", HANDLER_ADVICE)
    } else if follows_cancellation {
        ("after another task was cancelled", CLEANUP_ADVICE)
    } else if follows_fault {
        ("after a fault in another task", CLEANUP_ADVICE)
    } else {
        ("with no fault injected", OWN_ERROR_ADVICE)
    };
    let violation =
        Violation::new("failed", *end, format!("the task {verb} {circumstance}: {error}")).advice(advice);
    match cause {
        Some(FailureCause::MalformedInput) => is_code_error.then(|| {
            violation
                .suppress("the task raised a programming error after a malformed reply or a tool's own error")
        }),
        Some(FailureCause::Undecidable(reason)) if !is_code_error => Some(violation.suppress(reason)),
        _ => Some(violation),
    }
}

/// Reports the first model call or execution that `task` abandoned, unless another result made it unnecessary.
fn check_timeouts(run: &Run, task: TaskId) -> Option<Violation> {
    let activity = &run.task_activity[task];
    let operations =
        activity.model_calls.iter().chain(&activity.executions).map(|&id| (id, run.operation_state(id)));
    let abandoned = operations.clone().filter(|(_, state)| state.status == OperationStatus::Abandoned);
    let (id, state) = abandoned.min_by_key(|(_, state)| state.end)?;
    let end = state.end?;

    // No timeout has a length of zero, so something else ended an operation that was abandoned as it started.
    let is_immediate = end.time == state.start.time;
    let root_agent =
        run.find_operation_conversation(id).map(|id| &**run.agent_name(run.find_root_conversation(id)));
    let is_in_race = run.compiled.scenario.plan.as_ref().is_some_and(|plan| contains_race(plan, root_agent));
    let approvals =
        run.iter_approvals().filter(|request| request.invocation.task.is_none_or(|id| id == task));
    let states = operations.map(|(_, state)| state).chain(approvals.map(|request| request.state));
    let completed_just_before_abandonment =
        |completion: EventPosition| completion < end && !run.trace.is_after_with_tolerance(end, completion);
    if is_immediate
        || is_in_race
        || states.filter_map(OperationState::delivered_at).any(completed_just_before_abandonment)
    {
        return None;
    }
    let subject = run.find_invocation(id).map_or("a model call", |invocation| invocation.tool);
    let message =
        format!("{subject} timed out after {}, within its normal latency", end.time - state.start.time);
    let violation = Violation::new(PREMATURE_TIMEOUT_RULE, end, message).advice(TIMEOUT_ADVICE);
    // If the failure has a cause, `check_outcome` decides, because the outcome may still be a programming error.
    match find_failure_cause(run, task) {
        None => Some(violation),
        Some(FailureCause::Undecidable(reason)) => {
            check_outcome(run, task).or(Some(violation.suppress(reason)))
        }
        Some(FailureCause::MalformedInput | FailureCause::Injected(_)) => None,
    }
}

/// Whether an `any` or `majority` node of the workflow plan, whose steps race, contains the step of `agent`, or any
/// step if the agent is unknown.
fn contains_race(node: &Node, agent: Option<&str>) -> bool {
    let is_race = matches!(node, Node::Any(_) | Node::Majority(_));
    is_race && agent.is_none_or(|agent| may_start_agent(node, agent))
        || node.steps().iter().any(|step| contains_race(step, agent))
}

fn may_start_agent(node: &Node, agent: &str) -> bool {
    match node {
        Node::Agent(name) => name == agent,
        Node::Review(review) => review.producer == agent || review.critic == agent,
        Node::Supervise(team) => team.supervisor == agent,
        _ => node.steps().iter().any(|step| may_start_agent(step, agent)),
    }
}
