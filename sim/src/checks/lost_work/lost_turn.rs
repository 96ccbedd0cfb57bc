//! Checks that concurrency and faults do not remove a completed turn (one task's input and answer) from the history of
//! its chat thread.
//!
//! An experiment is a rerun with altered data, which confirms or refutes a violation.

use stormlab_ports::Status;

use crate::checks::Violation;
use crate::data_flow::{Experiment, MarkerSourceKind};
use crate::ids::TaskId;
use crate::run::Run;

const ADVICE: &str =
    "Append each turn to the stored history. Saving a copy that was loaded earlier erases other turns.";

/// Reports each completed turn that is in no request of a later task of its thread.
pub(super) fn check_lost_turns(run: &Run) -> Vec<Violation> {
    let mut violations = Vec::new();
    if !run.flow_log.is_recorded {
        return violations;
    }
    for follow_up in run.trace.tasks.indices().skip(1).filter(|&task| is_answered(run, task)) {
        let Some(first_call) = run.iter_task_calls(follow_up).next() else { continue };
        let received_turns = run.list_received_turns(follow_up);
        for (turn, end, _) in run.trace.outcomes() {
            // A fault in the follow-up, or a longer history, may legitimately cause trimming.
            let had_overlap_or_fault = run.overlaps_own_thread(turn)
                || has_fault(run, turn)
                    && run.iter_applied_entries().all(|entry| entry.model_override().is_none());
            if end < run.trace.tasks[follow_up].start
                && run.is_same_thread(turn, follow_up)
                && !received_turns.contains(&turn)
                && is_answered(run, turn)
                && had_overlap_or_fault
                && !has_fault(run, follow_up)
            {
                let message = format!(
                    "task {} completed, and its turn is missing from the history of task {} in the same thread",
                    turn.number(),
                    follow_up.number()
                );
                let violation = Violation::new("lost-turn", first_call.state.start, message).advice(ADVICE);
                violations.push(
                    violation
                        .mark_evidence_indirect()
                        .require_experiment(Experiment::LostTurn { turn, follow_up }),
                );
            }
        }
    }
    violations
}

/// Whether `task` completed with an answer that the model gave in that task.
fn is_answered(run: &Run, task: TaskId) -> bool {
    run.trace.tasks[task].outcome.as_ref().is_some_and(|(_, outcome)| {
        let mut sources = run.markers.find_in_text(&outcome.text).map(|(_, source)| source);
        outcome.status == Status::Complete
            && sources.any(|source| source.kind == MarkerSourceKind::Answer && source.task == task)
    })
}

fn has_fault(run: &Run, task: TaskId) -> bool {
    let activity = &run.task_activity[task];
    activity.model_calls.iter().chain(&activity.executions).any(|&id| run.operation_state(id).fault.is_some())
}
