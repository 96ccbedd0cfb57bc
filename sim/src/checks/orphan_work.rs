//! Checks that no model call or tool execution of a task continues after the task has reported its outcome.
//!
//! A marker is a unique taint token in generated text.

use stormlab_ports::{Millis, Outcome};

use super::Violation;
use super::check::Checker;
use super::shared::lists_effect;
use crate::data_flow::MarkerLocation;
use crate::ids::{ConversationId, OperationId};
use crate::run::{Execution, ModelCall, Run};
use crate::trace::{EventPosition, OperationKind};
use crate::world::CLEANUP_AND_DRAIN_DURATION;

/// How long a model request may stay open after its task's outcome.
const OPEN_REQUEST_GRACE_PERIOD: Millis = Millis::seconds(1);
const ADVICE: &str = "Cancel children, tool tasks and open requests, and wait for them, before returning the outcome. \
                      If this work is meant to continue, declare it `background: true`.";
const LEAK_ADVICE: &str = "Keep each spawned task in a `JoinSet`, or end it when its owner is dropped.";

/// The name of the rule that an orphaned operation violates, the event that shows it, and a description of the work.
type Orphan = (&'static str, EventPosition, String);

pub(super) struct OrphanWork;

impl Checker for OrphanWork {
    const ID: &str = "orphan-work";
    const FIRES_WHEN: &str = "after a task's outcome, a model call or tool starts, an effect commits, or a model \
                              request stays open for over a second; a spawned task outlives an in-process runtime";
    const IGNORES: &str = "reads that end late; an effect that the outcome listed; declared background work";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations: Vec<_> =
            run.trace.operations.indices().filter_map(|id| check_operation(run, id)).collect();
        let leaked_count = run.trace.leaked_task_count;
        if leaked_count > 0 {
            let message = format!(
                "spawned tasks leaked: {leaked_count} still alive a minute after the runtime was dropped"
            );
            violations.push(Violation::new("leak", run.trace.last_position(), message).advice(LEAK_ADVICE));
        }
        violations
    }
}

fn check_operation(run: &Run, id: OperationId) -> Option<Violation> {
    let known_task = run.find_operation_task(id);
    // Work that starts after every task has ended is orphaned whichever task it belongs to.
    let task = known_task
        .or_else(|| run.trace.tasks.indices().max_by_key(|&task| run.trace.task_end_or_last(task)))?;
    let (task_end, outcome) = run.trace.tasks[task].outcome.as_ref()?;
    // A task whose caller disconnected has no outcome of its own, so only its side effects are certain to be unwanted.
    let is_effect = run
        .find_execution(id)
        .and_then(|execution| execution.invocation.config)
        .is_some_and(|config| config.effect);
    if run.trace.tasks[task].is_disconnected && !(is_effect && run.operation_state(id).start > *task_end) {
        return None;
    }
    let (rule, position, work) = match run.trace.operations[id].kind() {
        OperationKind::ModelCall => find_orphan_call(run, run.model_call(id), *task_end)?,
        OperationKind::Execution => find_orphan_execution(run, run.execution(id), *task_end, outcome)?,
        OperationKind::Approval => return None,
    };
    if run.find_operation_conversation(id).is_some_and(|conversation| is_background(run, conversation)) {
        return None;
    }
    let message = format!("{work} after the task had ended as {}", outcome.status);
    let violation = Violation::new(rule, position, message).advice(ADVICE);
    let is_timer_work = run.operation_state(id).start.time > task_end.time + CLEANUP_AND_DRAIN_DURATION;
    Some(if (is_timer_work || known_task.is_none()) && !has_task_content(run, id) {
        violation.suppress(
            "work that carries nothing of any task started after the outcome, and may be a scheduled job",
        )
    } else {
        violation
    })
}

/// Whether the operation `id` has a task's context or data, or continues one of its conversations.
fn has_task_content(run: &Run, id: OperationId) -> bool {
    let locations = [MarkerLocation::Request(id), MarkerLocation::Arguments(id)];
    run.trace.operations[id].reported_task.is_some()
        || run.find_invocation(id).is_some_and(|invocation| invocation.tool_call.is_some())
        || run.find_model_call(id).is_some_and(|call| call.turn > 1 || call.attempt > 1)
        || run.markers.observations.iter().any(|observation| locations.contains(&observation.location))
}

fn find_orphan_call(run: &Run, call: ModelCall<'_>, task_end: EventPosition) -> Option<Orphan> {
    let (agent, start) = (run.agent_name(call.conversation), call.state.start);
    if run.trace.is_after_with_tolerance(start, task_end) {
        return Some(("call", start, format!("{agent} called the model")));
    }
    let end_time = call.state.end.unwrap_or(run.trace.last_position()).time;
    let is_left_open = end_time > task_end.time + OPEN_REQUEST_GRACE_PERIOD + run.trace.timing_tolerance();
    is_left_open.then(|| ("open", start, format!("a model request of {agent} was left open")))
}

fn find_orphan_execution(
    run: &Run,
    execution: Execution<'_>,
    task_end: EventPosition,
    outcome: &Outcome,
) -> Option<Orphan> {
    let (tool, config) = (execution.invocation.tool, execution.invocation.config);
    if config.is_some_and(|config| config.background) {
        return None;
    }
    if run.trace.is_after_with_tolerance(execution.state.start, task_end) {
        return Some(("tool", execution.state.start, format!("{tool} started")));
    }
    let commit = execution.commit.filter(|&commit| run.trace.is_after_with_tolerance(commit, task_end))?;
    (config?.effect && !lists_effect(outcome, tool)).then(|| ("effect", commit, format!("{tool} committed")))
}

/// Whether the conversation, a predecessor, or the tool that started one of them is declared `background`.
fn is_background(run: &Run, conversation: ConversationId) -> bool {
    run.iter_predecessors(conversation).any(|id| {
        let tool_index =
            run.conversations[id].parent_edge.tool_call().and_then(|call| run.tool_calls[call].tool_index);
        run.agent_config(id).background || run.tool_config(tool_index).is_some_and(|config| config.background)
    })
}
