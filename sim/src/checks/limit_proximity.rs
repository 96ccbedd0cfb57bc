//! Decides whether a declared limit can explain why a task stopped, for the checks that need the cause.
//!
//! `limits.step` is the timeout of one agent in a workflow, with its children.

use stormlab_ports::{Millis, Usage};

use crate::ids::{ConversationId, TaskId};
use crate::run::{Budget, ParentEdge, Run, ToolCallRecord};

/// Whether `task` reached a declared limit, or its next call would have exceeded one.
pub(super) fn is_near_limit(run: &Run, task: TaskId) -> bool {
    let conversations = &run.task_activity[task].conversations;
    Budget::ALL.into_iter().any(|budget| is_near_budget(run, task, budget))
        || is_near_time_limit(run, task)
        || conversations.iter().any(|&id| has_reached_max_turns(run, id))
        || iter_tool_calls(run, task)
            .any(|call| exceeds_tool_limit(run, task, call) || exceeds_depth(run, call))
}

fn iter_tool_calls(run: &Run, task: TaskId) -> impl Iterator<Item = &ToolCallRecord> + Clone {
    run.iter_task_calls(task).flat_map(|call| call.tool_calls)
}

/// Whether the usage of `budget`, plus the amount that the application under test may reserve for its next call,
/// reaches the limit.
fn is_near_budget(run: &Run, task: TaskId, budget: Budget) -> bool {
    let Some(limit) = budget.find_limit(run.limits()) else { return false };
    let calls = run.iter_task_calls(task);
    let estimate_next_call_usage = |get_amount: fn(&Usage) -> u64| {
        let undelivered_calls = calls.clone().filter(|call| call.state.delivered_at().is_none());
        let undelivered_amount: u64 = undelivered_calls.map(|call| get_amount(&call.reply.usage)).sum();
        // Each request repeats the history, so the next one may be twice the size of the largest so far.
        undelivered_amount + 2 * calls.clone().map(|call| get_amount(&call.reply.usage)).max().unwrap_or(0)
    };
    let reserve = match budget {
        Budget::ModelCalls => {
            // A target may charge retries, and each tool call without a result needs another model call.
            let retry_count = calls.clone().filter(|call| call.is_retry).count();
            (retry_count + iter_tool_calls(run, task).filter(|call| call.result.is_none()).count()) as u64
        }
        Budget::ToolCalls => {
            // A target may charge each tool call that the model requests, whether or not it runs.
            let requested_count = iter_tool_calls(run, task).count() as u64;
            requested_count.saturating_sub(run.task_activity[task].usage[budget].used)
        }
        Budget::Tokens => estimate_next_call_usage(Usage::tokens),
        Budget::Cost => estimate_next_call_usage(|usage| usage.cost.0),
    };
    run.task_activity[task].usage[budget].used + reserve >= limit
}

fn is_near_time_limit(run: &Run, task: TaskId) -> bool {
    let (limits, task_end) = (run.limits(), run.trace.task_end_or_last(task));
    // An application reserves part of a time limit for shutting down.
    let is_near =
        |duration: Millis, limit: Option<Millis>| limit.is_some_and(|limit| duration >= limit * 4 / 5);
    let is_long_step = |&id: &ConversationId| {
        let operations = run
            .trace
            .operations
            .indices()
            .filter(|&operation| run.find_operation_conversation(operation) == Some(id));
        let step_end =
            operations.filter_map(|operation| run.operation_state(operation).end).max().unwrap_or(task_end);
        is_near(step_end.time - run.conversation_start(run.find_top_ancestor(id)).time, limits.step)
    };
    let mut call_durations =
        run.iter_task_calls(task).map(|call| call.state.end.unwrap_or(task_end).time - call.state.start.time);
    is_near(task_end.time - run.trace.tasks[task].start.time, limits.deadline)
        || call_durations.any(|duration| is_near(duration, limits.call))
        || limits.step.is_some() && run.task_activity[task].conversations.iter().any(is_long_step)
}

fn has_reached_max_turns(run: &Run, conversation: ConversationId) -> bool {
    let max_turns = run.agent_config(conversation).max_turns;
    run.conversations[conversation].answer.is_none()
        && max_turns.is_some_and(|limit| run.last_model_call(conversation).turn >= limit)
}

/// Whether the model requested the tool of `tool_call` more often than its `max_calls` or `rate` allows.
fn exceeds_tool_limit(run: &Run, task: TaskId, tool_call: &ToolCallRecord) -> bool {
    let Some(config) = run.tool_config(tool_call.tool_index) else { return false };
    let calls_to_tool = iter_tool_calls(run, task).filter(|other| other.tool_index == tool_call.tool_index);
    let exceeds_rate = config.rate.is_some_and(|rate| {
        // A call may use its share of the rate at any time until its result is sent to the model.
        let is_in_window = |other: &&ToolCallRecord| {
            other.requested_at <= tool_call.requested_at
                && (other.result.as_ref())
                    .is_none_or(|result| tool_call.requested_at.time <= result.position.time + rate.per)
        };
        calls_to_tool.clone().filter(is_in_window).count() > rate.calls as usize
    });
    exceeds_rate || config.max_calls.is_some_and(|limit| calls_to_tool.count() > limit as usize)
}

/// Whether `tool_call` is a delegation from a conversation that is already at the depth limit.
fn exceeds_depth(run: &Run, tool_call: &ToolCallRecord) -> bool {
    let is_handoff = tool_call
        .child
        .is_some_and(|child| matches!(run.conversations[child].parent_edge, ParentEdge::Handoff(_)));
    let delegates =
        run.tool_config(tool_call.tool_index).is_some_and(|config| config.delegates) && !is_handoff;
    delegates
        && run.limits().depth.is_some_and(|limit| run.conversations[tool_call.conversation].depth >= limit)
}
