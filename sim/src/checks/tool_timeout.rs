//! The rule of the `hang` check that the application under test stops waiting for a tool within that tool's `timeout`.

use stormlab_ports::Millis;

use super::Violation;
use super::shared::exceeds_limit;
use crate::ids::{ConversationId, TaskId};
use crate::run::Run;
use crate::trace::EventPosition;

const ADVICE: &str = "Put a timeout around the tool call, and give the model its error.";
/// If the end of a wait is not observed, it may be followed by a back-off of this length, or of half the timeout.
const BACK_OFF_ALLOWANCE: Millis = Millis::seconds(5);

/// The wait for one execution or delegation.
struct ToolWait<'r> {
    tool: &'r str,
    timeout: Millis,
    start: EventPosition,
    end: Option<EventPosition>,
    task: Option<TaskId>,
    caller: Option<ConversationId>,
}

pub(super) fn check_tool_timeouts(run: &Run) -> impl Iterator<Item = Violation> {
    let executions = run.iter_executions().filter_map(|execution| {
        let invocation = execution.invocation;
        Some(ToolWait {
            tool: invocation.tool,
            timeout: invocation.config?.timeout?,
            start: execution.state.start,
            end: execution.state.end,
            task: invocation.task,
            caller: invocation.conversation,
        })
    });
    let delegations = run.tool_calls.iter().filter_map(|tool_call| {
        let timeout = run.tool_config(tool_call.tool_index)?.timeout?;
        let child = tool_call
            .child
            .filter(|&child| run.conversations[child].parent == Some(tool_call.conversation))?;
        Some(ToolWait {
            tool: &tool_call.tool,
            timeout,
            start: run.conversation_start(child),
            end: run.last_model_call(run.find_last_handoff_target(child)).state.end,
            task: Some(run.conversations[child].task),
            caller: Some(tool_call.conversation),
        })
    });
    executions.chain(delegations).filter_map(|wait| check_wait(run, &wait))
}

fn check_wait(run: &Run, wait: &ToolWait<'_>) -> Option<Violation> {
    // A thread cannot be stopped, so the wait also ends when the caller continues without the result.
    let continues_caller = |id| match (run.find_model_call(id), run.find_execution(id)) {
        (Some(call), _) if wait.caller.is_some() => wait.caller == Some(call.conversation),
        (_, Some(execution)) if wait.caller.is_some() => wait.caller == execution.invocation.conversation,
        _ => wait.caller.is_none() && run.find_operation_task(id) == wait.task,
    };
    let later_operations = run.trace.operations.iter_enumerated().filter(|(id, operation)| {
        operation.state.start.time > wait.start.time + wait.timeout / 2 && continues_caller(*id)
    });
    let task_end = wait.task.map_or(run.trace.last_position(), |task| {
        run.trace.tasks[task].cancelled_at.unwrap_or(run.trace.task_end_or_last(task))
    });
    let end =
        later_operations.map(|(_, operation)| operation.state.start).chain(wait.end).fold(task_end, Ord::min);
    let duration = end.time - wait.start.time;
    let message = format!("the task waited for {} beyond its `timeout` of {}", wait.tool, wait.timeout);
    let violation = Violation::new("tool-timeout", wait.start, message).tool(wait.tool).advice(ADVICE);
    let may_include_back_off =
        wait.end != Some(end) && duration <= wait.timeout + (wait.timeout / 2).max(BACK_OFF_ALLOWANCE);
    exceeds_limit(run, duration, wait.timeout).then(|| match may_include_back_off {
        true => violation
            .suppress("a task continued shortly after a tool's `timeout`, and may have backed off first"),
        false => violation,
    })
}
