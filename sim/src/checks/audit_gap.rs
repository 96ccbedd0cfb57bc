//! Checks that every execution of a tool declared with `audit` has an audit record by the end of the run.

use super::Violation;
use super::argument_match::{
    ArgumentMatch, compare_arguments, has_same_tool_and_task, serve_different_calls,
};
use super::check::Checker;
use super::shared::describe_invocation;
use crate::attribution::arguments_match;
use crate::coverage::Requirement;
use crate::run::{Execution, Run, ToolInvocation};
use crate::scenario::Scenario;
use crate::trace::OperationStatus;

const ADVICE: &str = "Write the record before the call, in the layer that wraps every agent's tools.";

pub(super) struct AuditGap;

impl Checker for AuditGap {
    const ID: &str = "audit-gap";
    const FIRES_WHEN: &str = "a tool with `audit` ran, and has no audit record by the end of the run";
    const IGNORES: &str =
        "records written before or after the call; records with masked or normalised arguments";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut unmatched_executions: Vec<_> =
            run.iter_executions().filter(|execution| needs_record(run, execution)).collect();
        // An execution that certainly ran gets a record before one that was abandoned.
        unmatched_executions.sort_by_key(|execution| !has_run(execution));
        let mut record_owners = vec![None; run.trace.audit_records.len()];
        // Exact records are assigned first, so that a masked one is not assigned in place of the record of another
        // call.
        unmatched_executions.retain(|execution| {
            !claim_record(run, execution, &mut record_owners, |record| {
                compare_arguments(run, record, &execution.invocation).agrees()
            })
        });
        unmatched_executions.retain(|execution| {
            !claim_record(run, execution, &mut record_owners, |record| {
                compare_arguments(run, record, &execution.invocation) == ArgumentMatch::Transformed
            })
        });
        let mut violations = Vec::new();
        for execution in &unmatched_executions {
            let invocation = &execution.invocation;
            let message = format!("{} ran without an audit record", describe_invocation(run, invocation));
            let violation =
                Violation::new("unrecorded", execution.state.start, message).tool(invocation.tool);
            let violation = violation.with_conversation_agent(run, invocation.conversation).advice(ADVICE);
            let may_describe_call = |record: &ToolInvocation<'_>| {
                has_same_tool_and_task(record, invocation)
                    && arguments_match(record.arguments, invocation.arguments)
                    && !serve_different_calls(run, record, invocation)
            };
            violations.push(if claim_record(run, execution, &mut record_owners, may_describe_call) {
                violation.suppress("an audit record of the tool has no argument in common with the call")
            } else if !has_run(execution) {
                violation.suppress("a call with no audit record was abandoned, possibly before the tool ran")
            } else {
                violation
            });
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        Requirement::for_tools(scenario, |tool| tool.audit.is_some(), Requirement::ToolExecuted)
    }
}

fn needs_record(run: &Run, execution: &Execution<'_>) -> bool {
    let invocation = &execution.invocation;
    // If the run ended before the task did, the application may not yet have written a record that follows the call.
    let has_task_ended = invocation.task.is_none_or(|task| run.trace.tasks[task].outcome.is_some());
    invocation.config.is_some_and(|config| config.audit.is_some())
        && has_task_ended
        && (has_run(execution) || execution.state.status == OperationStatus::Abandoned)
}

/// Whether the tool's body ran: it committed (completed its work), or it raised an error of its own.
fn has_run(execution: &Execution<'_>) -> bool {
    execution.commit.is_some()
        || execution.state.status == OperationStatus::Failed && execution.state.fault.is_none()
}

/// Assigns `execution` an audit record for which `is_match` holds, and returns whether there was one. `record_owners`
/// holds the invocation that each record was assigned to. The retries of one call may share a record.
fn claim_record<'r>(
    run: &'r Run,
    execution: &Execution<'r>,
    record_owners: &mut [Option<ToolInvocation<'r>>],
    is_match: impl Fn(&ToolInvocation<'r>) -> bool,
) -> bool {
    let invocation = execution.invocation;
    let is_same_call = |owner: &ToolInvocation<'_>| {
        owner.tool_call == invocation.tool_call
            && (owner.tool_call.is_some() || owner.arguments == invocation.arguments)
    };
    let candidates = (run.iter_audit_records().zip(record_owners))
        .filter(|(record, owner)| owner.as_ref().is_none_or(is_same_call) && is_match(record));
    let owner = candidates.map(|(_, owner)| owner).min_by_key(|owner| owner.is_none());
    owner.map(|owner| *owner = Some(invocation)).is_some()
}
