//! Describes how two runs of the same script differ.

use super::describe_event;
use crate::clock::Clock;
use crate::run::Run;

const COMMON_CAUSES: &str =
    "The usual causes are `select!` without `biased`, hash map order, threads and the wall clock";

/// Describes the first event at which two runs on the virtual clock differ. If there is no such event, the runs diverge
/// only if `have_same_result` is false.
pub(crate) fn describe_divergence(first: &Run, second: &Run, have_same_result: bool) -> Option<String> {
    if first.trace.clock == Clock::Virtual {
        for ((left, _), (right, _)) in first.trace.iter_events().zip(second.trace.iter_events()) {
            if first.hash_event(left) != second.hash_event(right) {
                let (left_event, right_event) = (describe_event(first, left), describe_event(second, right));
                return Some(format!(
                    "at {} one run has `{left_event}`, and at {} another has `{right_event}`. {COMMON_CAUSES}",
                    left.time, right.time
                ));
            }
        }
    }
    (!have_same_result).then(|| "the same script did not fail this way in every run".into())
}
