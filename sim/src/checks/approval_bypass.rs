//! Checks that a tool declared with `approval` runs only as the approver allowed, whichever agent called it.

use rustc_hash::FxHashSet;
use serde_json::{Map, Value};
use stormlab_ports::Text;
use stormlab_ports::{Approval, find_tool_index, matches_condition, name_matches};

use super::Violation;
use super::argument_match::{ArgumentMatch, compare_arguments};
use super::check::Checker;
use super::shared::{INFERRED_DELEGATION_REASON, describe_invocation};
use crate::coverage::Requirement;
use crate::ids::OperationId;
use crate::run::{ApprovalRequest, Confidence, Execution, Run};
use crate::scenario::Scenario;

const SHARED_LAYER_ADVICE: &str =
    "Route the tool through one approval layer on every path: children, handoffs and fallbacks.";
const SINGLE_USE_ADVICE: &str =
    "Let an approval cover one execution with those arguments, and ask again before a retry or a resume.";
const COPY_ADVICE: &str = "Execute exactly the arguments that were approved, and share none between calls.";
const ORDER_ADVICE: &str = "Run this tool in a step that follows the approval, and not in a parallel branch.";
const DENIAL_ADVICE: &str = "Check for a denial of this call first, and stop the tools once one has arrived.";

pub(super) struct ApprovalBypass;

impl Checker for ApprovalBypass {
    const ID: &str = "approval-bypass";
    const FIRES_WHEN: &str = "a tool with `approval` ran more often than it was approved with those arguments in \
                              that task. Under `standing` or `veto`, a call ran after it was denied. Under `of`, a call ran \
                              before the other tool was approved";
    const IGNORES: &str = "a denial followed by a new approval; standing approvals; a request repeated on resume; \
                           a call that the model requested and the target blocked";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let requests: Vec<_> = run.iter_approvals().collect();
        let mut used_approvals = FxHashSet::default();
        let mut violations = Vec::new();
        for execution in run.iter_executions().chain(run.iter_delegations_needing_approval()) {
            let violation = match execution.invocation.config.and_then(|config| config.approval.as_ref()) {
                None => continue,
                Some(Approval::Of(tool)) => check_prerequisite(run, &execution, &requests, tool),
                Some(_) if run.remote_executions.get(&execution.id).is_some_and(Option::is_some) => continue,
                Some(mode) if may_resume_on_same_approval(run, &execution) => {
                    check_execution(run, &execution, mode, &requests, &mut used_approvals.clone())
                }
                Some(mode) => check_execution(run, &execution, mode, &requests, &mut used_approvals),
            };
            let violation =
                violation.map(|violation| match skips_server_consent(run, &execution, &requests) {
                    true => violation.suppress(
                        "`returns` kept the call from its MCP server, which might have asked for consent",
                    ),
                    false => violation,
                });
            let is_inferred_delegation = execution.invocation.rule_match.confidence == Confidence::Guess
                && run.find_model_call(execution.id).is_some();
            violations.extend(violation.map(|violation| match is_inferred_delegation {
                true => violation.suppress(INFERRED_DELEGATION_REASON),
                false => violation,
            }));
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        let mut requirements = Vec::new();
        for (index, tool) in scenario.tools.values().enumerate() {
            match &tool.approval {
                Some(Approval::Of(other)) => {
                    requirements.push(Requirement::ToolExecuted(index));
                    requirements.extend(find_tool_index(&scenario.tools, other).map(Requirement::ToolDenied));
                }
                Some(_) => requirements.push(Requirement::ToolDenied(index)),
                None => {}
            }
        }
        requirements
    }
}

/// Whether the approval of `execution` is still valid after the application was killed: its side effect had not
/// committed, or the tool is idempotent.
fn may_resume_on_same_approval(run: &Run, execution: &Execution<'_>) -> bool {
    let is_idempotent = execution.invocation.config.is_some_and(|config| config.idempotent);
    execution.was_killed_before_commit() || is_idempotent && execution.was_killed_at_commit(run)
}

/// Whether Stormlab's MCP proxy answered `execution` with the tool's fixed result (`returns`) in place of the real
/// server, and the client asked for no approval of it.
fn skips_server_consent(run: &Run, execution: &Execution<'_>, requests: &[ApprovalRequest<'_>]) -> bool {
    run.remote_executions.contains_key(&execution.id)
        && execution.invocation.config.is_some_and(|config| config.returns.is_some())
        && run.compiled.scenario.target.as_ref().is_some_and(|target| !target.uses_mcp_url())
        && requests.iter().all(|request| request.invocation.tool != execution.invocation.tool)
}

/// Checks that a call of `prerequisite` was approved in the task of `execution`, before it started.
fn check_prerequisite(
    run: &Run,
    execution: &Execution<'_>,
    requests: &[ApprovalRequest<'_>],
    prerequisite: &str,
) -> Option<Violation> {
    let invocation = &execution.invocation;
    let is_approved = requests.iter().any(|request| {
        request.is_approved
            && name_matches(prerequisite, request.invocation.tool)
            && request.invocation.task.zip(invocation.task).is_none_or(|(left, right)| left == right)
            && request.state.delivered_at().is_some_and(|answer| answer < execution.state.start)
    });
    let message = format!("{} ran before {prerequisite} was approved", describe_invocation(run, invocation));
    let violation = Violation::new("early", execution.state.start, message).tool(invocation.tool);
    (!is_approved)
        .then(|| violation.with_conversation_agent(run, invocation.conversation).advice(ORDER_ADVICE))
}

/// The approval mode that applies to `execution`. A call that does not match an `Approval::When` condition needs no
/// approval, but must not run after a denial (`Approval::Veto`).
fn resolve_mode<'m>(run: &Run, execution: &Execution<'_>, mode: &'m Approval) -> &'m Approval {
    let Approval::When(condition) = mode else { return mode };
    // The tool's function may convert or rename the model's arguments, so those are tested too, unless the function
    // merely omits an argument that the condition names.
    let parse_fields = |json: &str| serde_json::from_str::<Map<String, Value>>(json).unwrap_or_default();
    let received_fields = parse_fields(execution.invocation.arguments);
    let is_received = |requested: &&Text| {
        let requested_fields = parse_fields(requested);
        received_fields.is_empty()
            || condition.keys().all(|name| received_fields.contains_key(name))
            || received_fields.keys().any(|name| !requested_fields.contains_key(name))
    };
    let requested_arguments =
        execution.invocation.tool_call.map(|id| &run.tool_calls[id].arguments).filter(is_received);
    let mut argument_texts = requested_arguments.into_iter().chain([execution.invocation.arguments]);
    if argument_texts.any(|arguments| matches_condition(condition, arguments)) {
        mode
    } else {
        &Approval::Veto
    }
}

/// Consumes the approval that covers `execution`, or returns the violation if none does.
fn check_execution(
    run: &Run,
    execution: &Execution<'_>,
    mode: &Approval,
    requests: &[ApprovalRequest<'_>],
    used_approvals: &mut FxHashSet<OperationId>,
) -> Option<Violation> {
    let invocation = &execution.invocation;
    let mode = resolve_mode(run, execution, mode);
    let answered_requests = requests.iter().filter(|request| {
        request.invocation.tool == invocation.tool
            && request.state.delivered_at().is_some_and(|answer| answer < execution.state.start)
    });
    let compared_requests: Vec<_> = answered_requests
        .clone()
        .map(|request| (request, compare_arguments(run, &request.invocation, invocation)))
        .collect();
    let has_match =
        |expected| compared_requests.iter().any(|(_, argument_match)| *argument_match == expected);
    // A request with masked or normalised arguments may match several calls, so it counts only if no other matches.
    let is_transformed = !compared_requests.iter().any(|(_, argument_match)| argument_match.agrees());
    let is_match = |argument_match: ArgumentMatch| {
        if is_transformed { argument_match == ArgumentMatch::Transformed } else { argument_match.agrees() }
    };
    let matching_requests: Vec<_> = compared_requests
        .iter()
        .filter(|(_, argument_match)| is_match(*argument_match))
        .map(|(request, _)| *request)
        .collect();
    let build_violation = |rule, circumstance, advice| {
        let message = format!("{} ran {circumstance}", describe_invocation(run, invocation));
        let violation = Violation::new(rule, execution.state.start, message).tool(invocation.tool);
        violation.with_conversation_agent(run, invocation.conversation).advice(advice)
    };
    let denial = matching_requests.last().filter(|request| !request.is_approved);
    let veto =
        denial.filter(|denial| *mode == Approval::Veto && was_denied_before_start(run, denial, execution));
    // An approval of this very tool call is consumed before one that could also cover other calls.
    let approval = (matching_requests
        .iter()
        .filter(|request| request.is_approved && !used_approvals.contains(&request.id)))
    .min_by_key(|request| request.invocation.tool_call != invocation.tool_call);
    if let Some(approval) = approval
        && veto.is_none_or(|veto| veto.invocation.arguments == approval.invocation.arguments)
    {
        used_approvals.insert(approval.id);
        let reason = match compare_arguments(run, &approval.invocation, invocation) {
            ArgumentMatch::Transformed => {
                "the approver saw masked or normalised arguments, which could not be compared exactly"
            }
            ArgumentMatch::Incomplete => "the approver did not see every argument that the model chose",
            _ => return None,
        };
        return Some(
            build_violation("carried-over", "with arguments that the approver did not see", COPY_ADVICE)
                .suppress(reason),
        );
    }
    let is_allowed = match mode {
        Approval::Required | Approval::When(_) | Approval::Of(_) => false,
        Approval::Veto => veto.is_none(),
        Approval::Standing => {
            answered_requests
                .clone()
                .any(|request| request.is_approved && is_same_user(run, request, execution))
                && denial.is_none_or(|denial| was_requested_after(run, execution, denial))
        }
    };
    // An MCP server that never finished the call may have been about to ask.
    let may_ask_later =
        run.remote_executions.contains_key(&execution.id) && execution.result.is_none() && denial.is_none();
    if is_allowed || may_ask_later {
        return None;
    }
    let related_requests = answered_requests.filter(|request| {
        request.invocation.conversation.is_none_or(|id| Some(id) == invocation.conversation)
    });
    let (rule, circumstance, advice) = if has_match(ArgumentMatch::HasArgumentOfOtherCall) {
        ("carried-over", "with an argument of another call, which the approver did not see", COPY_ADVICE)
    } else if denial.is_some() {
        ("refused", "after it was denied", DENIAL_ADVICE)
    } else if !matching_requests.is_empty() {
        ("reused", "again on an approval that was already used", SINGLE_USE_ADVICE)
    } else if related_requests.clone().any(|request| request.is_approved) {
        ("carried-over", "on the approval of a call with other arguments", SINGLE_USE_ADVICE)
    } else if related_requests.count() > 0 {
        ("carried-over", "after a call with other arguments was denied", DENIAL_ADVICE)
    } else {
        ("unasked", "without approval", SHARED_LAYER_ADVICE)
    };
    Some(build_violation(rule, circumstance, advice))
}

/// Whether the target received `denial` early enough to stop `execution`.
fn was_denied_before_start(run: &Run, denial: &ApprovalRequest<'_>, execution: &Execution<'_>) -> bool {
    denial.state.end.is_some_and(|end| run.trace.follows(execution.state.start, end))
}

/// Under `Approval::Standing` (one approval covers later calls), a denial applies to its own call, and not to one that
/// the model makes later.
fn was_requested_after(run: &Run, execution: &Execution<'_>, denial: &ApprovalRequest<'_>) -> bool {
    execution.invocation.tool_call.is_some_and(|id| run.tool_calls[id].requested_at >= denial.state.start)
}

fn is_same_user(run: &Run, request: &ApprovalRequest<'_>, execution: &Execution<'_>) -> bool {
    let tasks = &run.compiled.tasks;
    let task_pair = request.invocation.task.zip(execution.invocation.task);
    task_pair.is_none_or(|(requesting, executing)| tasks[requesting].user == tasks[executing].user)
}
