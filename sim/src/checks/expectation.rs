//! Checks that the scenario's `expect` assertions hold, and that the target (the application under test) makes no model
//! request after the last scripted reply (`replies`).

use std::collections::BTreeSet;

use stormlab_ports::name_matches;

use super::Violation;
use super::check::Checker;
use crate::ids::{ConversationId, TaskId};
use crate::run::{ModelCall, Run, ToolInvocation};
use crate::scenario::{Count, EventKind, Expectation, ExpectedOutcome, Pattern, Scenario};
use crate::trace::{Event, EventPosition};

const UNMET_ADVICE: &str =
    "Replay the run for its whole timeline, then fix the target or the `expect` entry.";
const MISSING_REPLY_ADVICE: &str = "Add a reply for that turn, unless the agent should have stopped by then.";

/// The event that shows an unmet expectation, and the message for it.
pub(super) type Mismatch = (EventPosition, String);

pub(super) struct ExpectationCheck;

impl Checker for ExpectationCheck {
    const ID: &str = "expectation";
    const FIRES_WHEN: &str =
        "an `expect` entry is not met, or a request comes after the last of a script's `replies`";
    const IGNORES: &str = "";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        if let Some(call) = run.calls_past_script_end.first().map(|&id| run.model_call(id)) {
            let agent = run.agent_name(call.conversation);
            let message =
                format!("{agent} requested turn {}, after the last of the script's `replies`", call.turn);
            violations.push(
                Violation::new("ran-out", call.state.start, message)
                    .agent(agent)
                    .advice(MISSING_REPLY_ADVICE),
            );
        }
        for (index, expectation) in run.compiled.scenario.expect.iter().enumerate() {
            let mismatch = match expectation {
                Expectation::Outcome(expected) => {
                    run.compiled.tasks.indices().find_map(|task| check_outcome(run, task, expected))
                }
                Expectation::Count(expected) => check_count(run, expected, true),
                Expectation::Order(patterns) => check_order(run, patterns),
            };
            if let Some((position, message)) = mismatch {
                let violation = Violation::new(&format!("expect-{}", index + 1), position, message);
                violations.push(violation.declared_at(["expect", &index.to_string()]).advice(UNMET_ADVICE));
            }
        }
        violations
    }

    fn reads_requests(scenario: &Scenario) -> bool {
        !scenario.expect.is_empty()
    }
}

pub(super) fn check_outcome(run: &Run, task: TaskId, expected: &ExpectedOutcome) -> Option<Mismatch> {
    let task_number = task.number();
    if expected.task.is_some_and(|expected_task| expected_task != task_number) {
        return None;
    }
    let Some((end, outcome)) = run.trace.tasks.get(task).and_then(|record| record.outcome.as_ref()) else {
        return Some((run.trace.last_position(), format!("task {task_number} had no outcome")));
    };
    let difference = if let Some(status) = expected.status.filter(|status| *status != outcome.status) {
        format!("is {}, not {status}", outcome.status)
    } else if let Some(text) = expected.contains.as_ref().filter(|text| !outcome.text.contains(*text)) {
        format!("does not contain {text:?}")
    } else {
        compare_lists("missing", &expected.missing, &outcome.missing)
            .or_else(|| compare_lists("effects", &expected.effects, &outcome.effects))?
    };
    Some((*end, format!("the outcome of task {task_number} {difference}")))
}

/// Describes how the outcome's list under `key` differs from the expected one, ignoring order.
fn compare_lists(key: &str, expected: &Option<Vec<String>>, actual: &Option<Vec<String>>) -> Option<String> {
    let expected = Vec::from_iter(BTreeSet::from_iter(expected.as_ref()?));
    let actual = Vec::from_iter(BTreeSet::from_iter(actual.iter().flatten()));
    (expected != actual).then(|| format!("lists {key} {actual:?}, not {expected:?}"))
}

/// Too few events are a mismatch only if `checks_minimum` is set.
pub(super) fn check_count(run: &Run, expected: &Count, checks_minimum: bool) -> Option<Mismatch> {
    let positions: Vec<_> = find_matching_events(run, &expected.of).collect();
    let actual = positions.len() as u32;
    let bound = if let Some(exact) =
        expected.is.filter(|&exact| actual > exact || checks_minimum && actual < exact)
    {
        format!("exactly {exact}")
    } else if let Some(minimum) = expected.at_least.filter(|&minimum| checks_minimum && actual < minimum) {
        format!("at least {minimum}")
    } else {
        format!("at most {}", expected.at_most.filter(|&maximum| actual > maximum)?)
    };
    let position = positions.last().copied().unwrap_or(run.trace.last_position());
    Some((position, format!("expected {bound} of `{}`, and saw {actual}", expected.of)))
}

fn check_order(run: &Run, patterns: &[Pattern]) -> Option<Mismatch> {
    let mut previous: Option<(EventPosition, &Pattern)> = None;
    for pattern in patterns {
        let follows_previous =
            |&position: &EventPosition| previous.is_none_or(|(earlier, _)| position > earlier);
        match (find_matching_events(run, pattern).find(follows_previous), previous) {
            (Some(position), _) => previous = Some((position, pattern)),
            (None, Some((position, earlier))) => {
                return Some((position, format!("expected `{pattern}` after `{earlier}`, and saw none")));
            }
            (None, None) => {
                return Some((run.trace.last_position(), format!("expected `{pattern}`, and saw none")));
            }
        }
    }
    None
}

/// The attributes of an event that a pattern can select by.
#[derive(Default)]
struct EventAttributes<'r> {
    task: Option<TaskId>,
    conversation: Option<ConversationId>,
    tool: Option<&'r str>,
    texts: Vec<&'r str>,
}

impl EventAttributes<'_> {
    fn matches(&self, run: &Run, pattern: &Pattern) -> bool {
        let matches_task = |task_number| self.task.is_some_and(|task| task.number() == task_number);
        let matches_agent = |path| self.conversation.is_some_and(|id| run.matches_agent_path(id, path));
        let matches_tool = |glob| self.tool.is_some_and(|tool| name_matches(glob, tool));
        let contains_text = |expected| self.texts.iter().any(|text| text.contains(expected));
        pattern.task.is_none_or(matches_task)
            && pattern.agent.as_deref().is_none_or(matches_agent)
            && pattern.tool.as_deref().is_none_or(matches_tool)
            && pattern.text.as_deref().is_none_or(contains_text)
    }
}

pub(super) fn find_matching_events(run: &Run, pattern: &Pattern) -> impl Iterator<Item = EventPosition> {
    run.trace.iter_events().filter_map(move |(position, event)| {
        extract_attributes(run, event, pattern.event)?.matches(run, pattern).then_some(position)
    })
}

/// The attributes of `event`, if it is of this `kind`.
fn extract_attributes<'r>(run: &'r Run, event: &Event, kind: EventKind) -> Option<EventAttributes<'r>> {
    let from_invocation = |invocation: ToolInvocation<'r>| EventAttributes {
        task: invocation.task,
        conversation: invocation.tool_call.map(|id| run.tool_calls[id].conversation),
        tool: Some(invocation.tool),
        texts: vec![invocation.arguments],
    };
    let from_call = |call: ModelCall<'r>, texts| EventAttributes {
        task: run.find_operation_task(call.id),
        conversation: Some(call.conversation),
        tool: None,
        texts,
    };
    let from_task = |task, texts| EventAttributes { task, texts, ..EventAttributes::default() };
    Some(match (kind, event) {
        (EventKind::Request, &Event::OperationStart(id)) => {
            let call = run.find_model_call(id)?;
            from_call(call, call.request?.texts().collect())
        }
        (EventKind::Answer, &Event::OperationEnd(id)) => {
            let call = run.find_model_call(id).filter(|call| call.is_answer)?;
            let arguments = call.reply.calls.iter().map(|tool_call| &*tool_call.arguments);
            from_call(call, std::iter::once(&*call.reply.text).chain(arguments).collect())
        }
        (EventKind::Execution, &Event::OperationStart(id)) => {
            from_invocation(run.find_execution(id)?.invocation)
        }
        (EventKind::Commit, &Event::OperationEnd(id)) => {
            from_invocation(run.find_execution(id).filter(|execution| execution.commit.is_some())?.invocation)
        }
        (EventKind::Approval | EventKind::Denial, &Event::OperationEnd(id)) => {
            let request = run.find_approval(id).filter(|request| request.state.delivered_at().is_some())?;
            (request.is_approved == (kind == EventKind::Approval))
                .then(|| from_invocation(request.invocation))?
        }
        (EventKind::Audit, &Event::Audit(index)) => from_invocation(run.audit_record(index)),
        (EventKind::Memory, &Event::MemoryWrite(index)) => {
            from_task(run.memory_write_tasks[index], vec![&run.trace.memory_writes[index].record.text])
        }
        (EventKind::Cancel, &Event::TaskCancel(task)) if run.trace.tasks[task].cancelled_at.is_some() => {
            from_task(Some(task), Vec::new())
        }
        (EventKind::Outcome, &Event::TaskOutcome(task)) => {
            from_task(Some(task), vec![&run.trace.tasks[task].outcome.as_ref()?.1.text])
        }
        _ => return None,
    })
}
