//! Matches a violation with the scenario's `accept` entries, which name known findings.

use stormlab_ports::name_matches;

use super::Violation;
use crate::run::Run;
use crate::trace::Event;

/// The index of the first entry of `accept` that matches `violation` of the check `check_id`. If the violation names no
/// agent or tool, those of the operation at its position are used.
pub(crate) fn find_acceptance(run: &Run, check_id: &str, violation: &Violation) -> Option<usize> {
    let cause = &violation.cause;
    let operation = match run.trace.events.get(violation.position.index as usize) {
        Some(&(_, Event::OperationStart(id) | Event::OperationEnd(id))) => Some(id),
        _ => None,
    };
    let find_agent = || Some(&**run.agent_name(run.find_operation_conversation(operation?)?));
    let find_tool = || Some(&**run.find_invocation(operation?)?.tool);
    let matches_name = |pattern: &Option<String>, name: Option<&str>| {
        pattern.as_ref().is_none_or(|pattern| name.is_some_and(|name| name_matches(pattern, name)))
    };
    run.compiled.scenario.accept.iter().position(|acceptance| {
        acceptance.check == check_id
            && matches_name(&acceptance.agent, cause.agent.as_deref().or_else(find_agent))
            && matches_name(&acceptance.tool, cause.tool.as_deref().or_else(find_tool))
    })
}
