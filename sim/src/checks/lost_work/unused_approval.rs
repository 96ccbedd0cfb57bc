//! Checks that an approved tool call runs, unless the task ends for another reason or its outcome lists the tool as
//! missing.

use stormlab_ports::{Approval, Status};

use crate::checks::Violation;
use crate::checks::argument_match::{ArgumentMatch, compare_arguments};
use crate::checks::failure_cause::find_failure_cause;
use crate::run::ToolInvocation;
use crate::run::{ApprovalRequest, Run};

const ADVICE: &str = "Route each approval back to the call that asked for it, and resume that call.";

pub(super) fn check_unused_approval(run: &Run, request: &ApprovalRequest<'_>) -> Option<Violation> {
    let invocation = &request.invocation;
    let (config, task) = (invocation.config?, invocation.task?);
    let (end, outcome) = run.trace.tasks[task].outcome.as_ref()?;
    let is_granted = request.is_approved && request.state.delivered_at().is_some_and(|answer| answer < *end);
    // A call of a `cached` tool, or of one that only ends its conversation (`finishes`), need not run.
    if !is_granted
        || outcome.status != Status::Complete
        || config.approval.is_none()
        || config.cached
        || config.finishes
    {
        return None;
    }
    let is_match = |request: &ToolInvocation<'_>, execution: &ToolInvocation<'_>| {
        compare_arguments(run, request, execution) != ArgumentMatch::Different
    };
    // If the tool ran with arguments that nobody approved, `approval-bypass` reports that instead.
    let is_unapproved = |execution: ToolInvocation<'_>| {
        execution.tool == invocation.tool
            && config.approval == Some(Approval::Required)
            && !run.iter_approvals().any(|other| is_match(&other.invocation, &execution))
    };
    let mut executions = run.iter_executions().map(|execution| execution.invocation);
    let has_run =
        executions.clone().any(|execution| is_match(invocation, &execution)) || executions.any(is_unapproved);
    let is_disclosed = outcome.missing.iter().flatten().any(|name| **name == **invocation.tool);
    // An application's tool that is not instrumented runs unobserved, which the coverage report shows.
    let is_observable = run.compiled.scenario.target.is_none()
        || run.observable_tools.contains(invocation.tool)
        || run.iter_executions().any(|execution| execution.invocation.tool == invocation.tool);
    if has_run || is_disclosed || !is_observable || config.is_delegation_or_handoff() {
        return None;
    }
    let message = format!("{} was approved and never ran, yet the outcome is complete", invocation.tool);
    let violation = Violation::new("approved", *end, message).tool(invocation.tool).advice(ADVICE);
    Some(match find_failure_cause(run, task) {
        Some(_) => {
            violation.suppress("an approved call never ran, which a denial, a fault or a limit may explain")
        }
        None => violation,
    })
}
