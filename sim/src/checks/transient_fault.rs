//! The rule of the `crash` check that one transient provider error does not fail a task, if the scenario declares the
//! guarantee `transient-fault-recovery`.

use stormlab_mock_model::script::{Fault, ModelFault, ScriptEntry, TransportFault};
use stormlab_ports::Status;

use super::Violation;
use super::error_text::summarise_error;
use super::failure_cause::{BUSY_THREAD_REASON, NEAR_LIMIT_REASON, may_be_rejected_as_busy};
use super::limit_proximity::is_near_limit;
use crate::data_flow::Experiment;
use crate::ids::TaskId;
use crate::run::{ModelCall, Run};
use crate::scenario::OutcomeGuarantee;

const ADVICE: &str =
    "Retry the call, or use a fallback model, also when the error arrives in the middle of a stream.";

pub(crate) const STREAM_ERROR: Fault = Fault::Model(ModelFault::Transport(TransportFault::StreamError));

/// The provider errors that a retry can overcome.
pub(crate) const TRANSIENT_FAULTS: [TransportFault; 5] = [
    TransportFault::ServerError,
    TransportFault::StreamError,
    TransportFault::RateLimit,
    TransportFault::Reset,
    TransportFault::Overloaded,
];

/// The attempt that met a transient error, if nothing else in `run` can explain a failure.
pub(crate) fn find_sole_transient_fault(run: &Run) -> Option<ModelCall<'_>> {
    let operations = run.trace.operations.iter_enumerated();
    let mut faulty_operations =
        operations.filter(|(_, operation)| operation.state.fault.is_some() || operation.state.is_delayed);
    let (id, operation) = faulty_operations.next()?;
    let is_transient = matches!(
        operation.state.fault,
        Some(Fault::Model(ModelFault::Transport(fault))) if TRANSIENT_FAULTS.contains(&fault)
    );
    let has_other_cause = operation.state.is_delayed
        || run.iter_applied_entries().any(|entry| {
            entry.injection().iter_interruptions().next().is_some()
                || entry.approval_answer() == Some(false)
                || entry.behaviour().is_some()
                || entry.replies().is_some()
        });
    run.find_model_call(id).filter(|_| is_transient && !has_other_cause && faulty_operations.next().is_none())
}

/// The first call that met a stream error, if the run's only injection gives that error to one named model.
fn find_model_outage(run: &Run) -> Option<ModelCall<'_>> {
    let mut entries = run.iter_applied_entries().filter(|entry| !sets_only_values(entry));
    let entry = entries
        .next()
        .filter(|entry| entry.selector.model.is_some() && entry.injection().fault == Some(STREAM_ERROR))?;
    let has_other_entry = entries.any(|other| other != entry);
    run.iter_model_calls().find(|call| call.state.fault == Some(STREAM_ERROR)).filter(|_| !has_other_entry)
}

/// Whether `entry` only sets values in the model's replies, as a script does that selects a branch of the application.
fn sets_only_values(entry: &ScriptEntry) -> bool {
    entry.model_override().is_some() && entry.behaviour().is_none() && entry.replies().is_none()
}

pub(super) fn check_recovery(run: &Run, task: TaskId) -> Option<Violation> {
    if !run.compiled.scenario.promises(OutcomeGuarantee::TransientFaultRecovery) {
        return None;
    }
    let (end, outcome) =
        run.trace.tasks[task].outcome.as_ref().filter(|(_, outcome)| outcome.status != Status::Complete)?;
    let is_own = |call: &ModelCall<'_>| run.conversations[call.conversation].task == task;
    let Some(call) = find_sole_transient_fault(run).filter(is_own) else {
        let agent = run.agent_name(find_model_outage(run).filter(is_own)?.conversation);
        let message = format!(
            "the task ended as {} when each stream of {agent}'s model had an error event, though it falls back to \
             another model after status 500",
            outcome.status
        );
        let violation =
            Violation::new("model-fallback", *end, message).declared_at(["promises"]).advice(ADVICE);
        return Some(violation.require_experiment(Experiment::ModelFallback));
    };
    let message = format!(
        "the task ended as {} after one attempt of {} met `{}`: {}",
        outcome.status,
        run.agent_name(call.conversation),
        call.state.fault?,
        summarise_error(&outcome.text)
    );
    let violation = Violation::new("transient", *end, message).declared_at(["promises"]).advice(ADVICE);
    Some(if is_near_limit(run, task) {
        violation.suppress(NEAR_LIMIT_REASON)
    } else if may_be_rejected_as_busy(run, task) {
        violation.suppress(BUSY_THREAD_REASON)
    } else {
        violation.require_experiment(Experiment::CompletionWithoutFaults { task })
    })
}
