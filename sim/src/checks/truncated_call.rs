//! No side effect runs for a tool call that the token limit truncated.

use serde_json::{Map, Value};

use super::Violation;
use super::check::Checker;
use crate::run::{Execution, Run, ToolCallRecord};

const ADVICE: &str = "Check the reply's stop reason before parsing its tool calls, and execute no tool call from a truncated reply.";

pub(super) struct TruncatedCall;

impl Checker for TruncatedCall {
    const ID: &str = "truncated-call";
    const FIRES_WHEN: &str = "an effect commits for a tool call whose arguments the token limit truncated";
    const IGNORES: &str = "reads; a call that the model has made again; a call that the tool itself rejects";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        let truncated_replies = run.iter_model_calls().filter(|call| call.reply.stop.is_incomplete());
        for call in truncated_replies.flat_map(|call| call.tool_calls) {
            let Some(execution) = find_unattributed_commit(run, call) else { continue };
            let message =
                format!("{} committed, though the token limit had truncated its arguments", call.tool);
            let violation = Violation::new("executed", execution.state.start, message).tool(&call.tool);
            let violation = violation.with_conversation_agent(run, Some(call.conversation)).advice(ADVICE);
            violations.push(if may_derive_from(execution.invocation.arguments, &call.arguments) {
                violation
            } else {
                violation.suppress("an effect ran after its call was truncated, with other arguments")
            });
        }
        violations
    }
}

/// Finds a committed execution of the tool of `call` that no complete tool call matches, before the conversation
/// continues. It cannot be matched to `call` by its arguments, because the arguments of `call` are not JSON. One whose
/// arguments resemble those of `call` is preferred.
fn find_unattributed_commit<'r>(run: &'r Run, call: &ToolCallRecord) -> Option<Execution<'r>> {
    let mut call_starts = run.iter_conversation_calls(call.conversation).map(|next| next.state.start);
    let next_start = call_starts.find(|&start| start > call.requested_at);
    let commits = run.iter_task_executions(run.conversations[call.conversation].task).filter(|execution| {
        let (invocation, start) = (execution.invocation, execution.state.start);
        *invocation.tool == call.tool
            && invocation.config.is_some_and(|config| config.effect)
            && invocation.tool_call.is_none()
            && execution.commit.is_some()
            && start > call.requested_at
            && next_start.is_none_or(|next_start| start < next_start)
    });
    commits.min_by_key(|execution| !may_derive_from(execution.invocation.arguments, &call.arguments))
}

/// Whether a lenient parser could have produced `arguments` from `truncated_text`: they are empty, share a value, or
/// have null for one of its keys.
fn may_derive_from(arguments: &str, truncated_text: &str) -> bool {
    let fields: Map<String, Value> = serde_json::from_str(arguments).unwrap_or_default();
    let is_shared = |(key, value): (&String, &Value)| {
        let member = if value.is_null() { format!("\"{key}\":") } else { format!("\"{key}\":{value}") };
        truncated_text.contains(member.trim_end_matches(['"', ']', '}'])) && *value != ""
    };
    fields.is_empty() || fields.iter().any(is_shared)
}
