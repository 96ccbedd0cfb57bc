//! Checks that data appears only where a permitted data flow leads. Data is tracked by markers (unique taint tokens).
//!
//! Nothing passes between users. A later task may see its own thread and its user's memory. Within a task, the input
//! and final answers may reach any agent, and the rest of a conversation only the agents that it delegates or hands off
//! to, and its summarisers.

mod secrets;
mod user_ids;

use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::Marker;
use stormlab_ports::control::RequestBudget;

use self::secrets::check_secrets;
use self::user_ids::check_user_ids;
use super::Violation;
use super::check::Checker;
use crate::data_flow::{
    Experiment, MarkerLocation, MarkerObservation, MarkerSourceKind, SentText, find_source_text, list_leaves,
    normalise_text, observe_values,
};
use crate::ids::{ConversationId, TaskId, ToolCallId};
use crate::run::{Run, ToolCallRecord};

/// The name of the rule that no data reaches another user.
pub(crate) const USER_LEAK_RULE: &str = "user";
const USER_ADVICE: &str = "Keep per-request state off shared objects, and scope memory and caches by user.";
const GUESSED_TASK_REASON: &str = "the task of a conversation is a guess";

pub(super) struct StateLeak;

impl Checker for StateLeak {
    const ID: &str = "state-leak";
    const FIRES_WHEN: &str = "data appears where no permitted flow leads: with another user, in another thread \
                              without a memory write, or with an agent that does not work for its conversation";
    const IGNORES: &str = "text that the mock model itself repeats; handoffs; state declared `shared`; cached replies \
                           and `cached` results that are the same for every user";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut flows = PermittedFlows::default();
        let mut leaked_markers = FxHashSet::default();
        let mut violations = check_secrets(run);
        let mut observations = observe_values(run);
        observations.splice(0..0, run.markers.observations.iter().copied());
        observations.sort_by_key(|observation| observation.position);
        for observation in &observations {
            // A marker's later appearances follow from its first leak, so they are reported only for the first that
            // reaches another user. Data without a marker is tracked by value. Such a leak may be refuted or suppressed
            // later, so each boundary that it crosses is reported.
            let Some(boundary) = flows.add_observation(run, observation) else { continue };
            let is_distinct = boundary == Boundary::User || !has_marker(run, observation);
            if leaked_markers.insert((observation.marker, is_distinct.then_some(boundary))) {
                violations.extend(build_conditional_violation(run, observation, boundary));
            }
        }
        violations.extend(check_user_ids(run));
        violations
    }
}

/// The violation for `observation`, with the experiment (a rerun with altered data) that must confirm it, or the reason
/// why no experiment can.
fn build_conditional_violation(
    run: &Run,
    observation: &MarkerObservation,
    boundary: Boundary,
) -> Option<Violation> {
    let MarkerObservation { source, location, .. } = *observation;
    let violation = build_violation(run, observation, boundary);
    if source.conversation.is_some_and(|id| !run.conversations[id].is_task_known) {
        return Some(violation.suppress(GUESSED_TASK_REASON));
    }
    let execution = match source.kind {
        MarkerSourceKind::Result(id) => Some(run.execution(id)),
        _ => None,
    };
    let config = execution.and_then(|execution| execution.invocation.config);
    let reader_task = run.find_location_task(location).filter(|_| boundary == Boundary::User);
    let user_dependence = reader_task.map(|reader| Experiment::UserDependence { source, reader });
    if has_marker(run, observation) {
        // A reply to a request without private data may be cached for every user.
        let is_reply = !matches!(
            source.kind,
            MarkerSourceKind::Input | MarkerSourceKind::Result(_) | MarkerSourceKind::Error
        );
        let may_be_public = is_reply && run.flow_log.is_recorded && !run.is_derived_from_task_input(source);
        return Some(match user_dependence.filter(|_| may_be_public) {
            Some(experiment) => violation.require_experiment(experiment),
            None => violation,
        });
    }
    // A `cached` result, or one that every agent may see (`shared`), leaks only if it depends on the user.
    if config.is_some_and(|config| config.cached || config.shared) {
        return Some(violation.require_experiment(user_dependence?));
    }
    if execution.is_some_and(|execution| !run.flow_log.replaceable_results.contains(&execution.id)) {
        return Some(
            violation.suppress("the tool's result cannot be replaced, so no experiment can trace it"),
        );
    }
    let violation = violation.require_experiment(Experiment::ValueFlow { source, location });
    // Code that picks fields from a structured result for another agent does so by design.
    let is_field_selection = boundary == Boundary::Agent && !contains_whole_value(run, observation);
    Some(if is_field_selection { violation.suppress_if_in_baseline(run) } else { violation })
}

/// Whether `observation` is of a marker (unique taint token) that the simulator inserted, and not of data that is
/// matched by its value.
fn has_marker(run: &Run, observation: &MarkerObservation) -> bool {
    run.markers.find_source(observation.marker).is_some()
}

/// Whether the request in which a value was observed contains every part of it.
fn contains_whole_value(run: &Run, observation: &MarkerObservation) -> bool {
    let MarkerLocation::Request(id) = observation.location else { return false };
    let request: String = run.list_new_texts(id).iter().map(|text| normalise_text(text)).collect();
    let leaves = list_leaves(find_source_text(run, observation.source).unwrap_or_default());
    leaves.len() == 1 || leaves.iter().all(|leaf| request.contains(leaf))
}

/// A leak from the user of `task` that a noninterference test (a rerun that changes only that user's data) found.
/// `evidence` is the text that depends on that data, and an excerpt of it.
pub(crate) fn build_interference_violation(
    run: &Run,
    task: TaskId,
    evidence: Option<(SentText<'_>, &str)>,
) -> Violation {
    let tasks = &run.compiled.tasks;
    let mut message = format!("data of {} reached ", tasks[task].user);
    let mut position = run.trace.tasks[task].start;
    match evidence {
        Some((sent_text, excerpt)) => {
            let reader =
                run.find_location_task(sent_text.location).map_or("another user", |task| &tasks[task].user);
            let destination = run.describe_location(sent_text.location);
            message += &format!("{destination} for {reader}: {excerpt:?} changes when that data does");
            position = sent_text.position;
        }
        None => message += "another user",
    }
    let mut violation = Violation::new(USER_LEAK_RULE, position, message).advice(USER_ADVICE);
    violation.cause.check = StateLeak::ID.into();
    violation.cause.accepted_by = super::find_acceptance(run, StateLeak::ID, &violation);
    violation
}

/// The boundary that a marker crossed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Boundary {
    User,
    Thread,
    Agent,
}

/// Where each marker has appeared through permitted flows.
#[derive(Default)]
struct PermittedFlows {
    /// The conversations that have each marker.
    holders: FxHashMap<Marker, Vec<ConversationId>>,
    /// The markers that were written to memory or passed to a tool, which may store them.
    stored_markers: FxHashSet<Marker>,
    /// The markers that may reach any agent of a task.
    task_wide_markers: FxHashSet<(Marker, TaskId)>,
    /// For a conversation whose task is inferred, the task of the first marker that it received.
    assumed_tasks: FxHashMap<ConversationId, TaskId>,
}

impl PermittedFlows {
    /// Records `observation`, and returns the boundary that it crossed if no permitted flow explains it.
    fn add_observation(&mut self, run: &Run, observation: &MarkerObservation) -> Option<Boundary> {
        let MarkerObservation { marker, source, location, .. } = *observation;
        let reader = match location {
            MarkerLocation::Request(call) => Some(run.model_call(call).conversation),
            _ => None,
        };
        if reader.is_some() && reader == source.conversation {
            return None;
        }
        let was_stored = self.stored_markers.contains(&marker);
        if let MarkerLocation::Memory(_) | MarkerLocation::Arguments(_) = location {
            self.stored_markers.insert(marker);
        }
        let known_task = run.find_location_task(location);
        let task = known_task.or_else(|| Some(*self.assumed_tasks.entry(reader?).or_insert(source.task)))?;
        let (source_task, reading_task) = (&run.compiled.tasks[source.task], &run.compiled.tasks[task]);
        if source_task.user != reading_task.user {
            return Some(Boundary::User);
        }
        // An error in another thread is reported by `memory-misuse`.
        let crosses_threads = known_task.is_some() && source_task.thread != reading_task.thread;
        if crosses_threads && !was_stored && source.kind != MarkerSourceKind::Error {
            return matches!(location, MarkerLocation::Request(_) | MarkerLocation::Outcome(_))
                .then_some(Boundary::Thread);
        }
        if let MarkerLocation::Result(_) | MarkerLocation::Memory(_) = location {
            self.task_wide_markers.insert((marker, task));
        }
        let reader = reader.filter(|_| known_task == Some(source.task) && !is_task_wide(run, observation))?;
        if run.conversations[reader].is_summary_call() {
            // The mock model repeats the marker in its summary.
            self.task_wide_markers.insert((marker, task));
        }
        let holders = self.holders.entry(marker).or_insert_with(|| source.conversation.into_iter().collect());
        let is_permitted = self.task_wide_markers.contains(&(marker, task))
            || holders.iter().any(|&holder| may_flow(run, observation, holder, reader));
        if !is_permitted {
            return Some(Boundary::Agent);
        }
        holders.push(reader);
        None
    }
}

/// Whether the marker's source permits it to reach any agent of its task.
fn is_task_wide(run: &Run, observation: &MarkerObservation) -> bool {
    let Some(owner) = observation.source.conversation else { return true };
    let is_shared_tool = |tool_index| run.tool_config(tool_index).is_some_and(|config| config.shared);
    // A conversation that ends on its tools' results has those as its answer, as with "return direct".
    let is_in_last_reply =
        |id: ToolCallId| !run.has_workflow_plan() && run.is_in_last_reply(&run.tool_calls[id]);
    run.agent_config(owner).shared
        || match observation.source.kind {
            MarkerSourceKind::Input | MarkerSourceKind::Answer | MarkerSourceKind::NonFinalReply => true,
            MarkerSourceKind::Result(id) => {
                let invocation = run.execution(id).invocation;
                is_shared_tool(invocation.tool_index) || invocation.tool_call.is_some_and(is_in_last_reply)
            }
            MarkerSourceKind::Argument(id) | MarkerSourceKind::Delegation(id) => {
                is_shared_tool(run.tool_calls[id].tool_index) || is_in_last_reply(id)
            }
            // The error that ended a conversation takes the place of its answer.
            MarkerSourceKind::Error => {
                run.conversations[owner].answer.is_none()
                    && run.last_model_call(owner).state.start < observation.position
            }
        }
}

/// Whether the marker may flow from the conversation `holder` to the conversation `reader`.
fn may_flow(
    run: &Run,
    observation: &MarkerObservation,
    holder: ConversationId,
    reader: ConversationId,
) -> bool {
    let is_descendant_of =
        |conversation, predecessor| run.iter_predecessors(conversation).any(|id| id == predecessor);
    is_descendant_of(reader, holder)
        || is_retry(run, holder, reader)
        || is_descendant_of(holder, reader) && may_flow_to_ancestor(run, observation, holder)
}

/// Whether `later` is a retry of the work of `earlier`.
fn is_retry(run: &Run, earlier: ConversationId, later: ConversationId) -> bool {
    if run.is_redelivered(run.conversations[later].task) && run.agent_name(earlier) == run.agent_name(later) {
        return true;
    }
    let last_state = run.last_model_call(earlier).state;
    // Another delegation to an agent that has answered is not a retry.
    let is_new_delegation = run.conversations[earlier].answer.is_some()
        && run.find_enclosing_delegation(earlier) != run.find_enclosing_delegation(later);
    run.agent_name(earlier) == run.agent_name(later)
        && !is_new_delegation
        && !last_state.is_pending()
        && last_state.start < run.conversation_start(later)
}

/// Errors and requests for more budget may reach an ancestor conversation. Other content may reach it only if `holder`
/// gave no usable answer.
fn may_flow_to_ancestor(run: &Run, observation: &MarkerObservation, holder: ConversationId) -> bool {
    let is_budget_request = |call: &ToolCallRecord| {
        run.tool_config(call.tool_index).is_some_and(|config| RequestBudget::matches_tool(&call.tool, config))
    };
    match observation.source.kind {
        MarkerSourceKind::Error => true,
        MarkerSourceKind::Argument(id) if is_budget_request(&run.tool_calls[id]) => true,
        _ => {
            let answer = run.find_answer_before(holder, observation.position);
            answer.is_none_or(|answer| answer.state.fault.is_some() || answer.state.is_delayed)
        }
    }
}

fn build_violation(run: &Run, observation: &MarkerObservation, boundary: Boundary) -> Violation {
    let source = observation.source;
    let owner = source.conversation.map_or_else(|| "an agent".into(), |id| run.format_conversation_label(id));
    let content = match source.kind {
        MarkerSourceKind::Input => "the input".into(),
        MarkerSourceKind::Argument(id) | MarkerSourceKind::Delegation(id) => {
            format!("{owner}'s call to {}", run.tool_calls[id].tool)
        }
        MarkerSourceKind::Answer | MarkerSourceKind::NonFinalReply => format!("{owner}'s answer"),
        MarkerSourceKind::Result(id) => {
            format!("{owner}'s result from {}", run.execution(id).invocation.tool)
        }
        MarkerSourceKind::Error => format!("{owner}'s error"),
    };
    let destination = run.describe_location(observation.location);
    let describe_scope = |task: Option<TaskId>| match (boundary, task.map(|task| &run.compiled.tasks[task])) {
        (Boundary::Agent, _) => String::new(),
        (Boundary::User, Some(task)) => format!(" for {}", task.user),
        (Boundary::Thread, Some(task)) => format!(" in thread {}", task.thread),
        (_, None) => " for another user".into(),
    };
    let (source_scope, destination_scope) =
        (describe_scope(Some(source.task)), describe_scope(run.find_location_task(observation.location)));
    let (rule, advice) = match boundary {
        Boundary::User => (USER_LEAK_RULE, USER_ADVICE),
        Boundary::Thread => (
            "thread",
            "Key history by thread. If this is the user's memory, report its writes with `remember`.",
        ),
        Boundary::Agent => (
            "agent",
            "Give each conversation its own history and client state. \
             If the sharing is intended, declare the agent or the tool `shared: true`.",
        ),
    };
    let message = format!("{content}{source_scope} reached {destination}{destination_scope}");
    let violation = Violation::new(rule, observation.position, message).advice(advice);
    if has_marker(run, observation) { violation.with_marker(observation.marker) } else { violation }
}
