//! Compares a run with a repetition in which some of the data was changed.

use std::mem::discriminant;

use crate::clock::Clock;
use crate::data_flow::{MarkerLocation, SentText};
use crate::run::Run;
use crate::trace::Event;

/// Each instance of a target has its own port for the mock model, and error messages quote it.
const LOOPBACK_PREFIXES: [&str; 3] = ["127.0.0.1:", "localhost:", "port="];

/// Whether both runs have the same kinds of event, for the same tasks, in the same order and at the same times.
pub(super) fn has_same_schedule(left: &Run, right: &Run) -> bool {
    let summarise_event = |run: &Run, index: usize| {
        let (time, event) = &run.trace.events[index];
        let operation = match *event {
            Event::OperationStart(id) | Event::OperationEnd(id) => {
                let operation = &run.trace.operations[id];
                Some((operation.kind(), operation.state.status, run.find_operation_task(id)))
            }
            _ => None,
        };
        let outcome = match *event {
            Event::TaskOutcome(task) => {
                run.trace.tasks[task].outcome.as_ref().map(|(_, outcome)| (task, outcome.status))
            }
            _ => None,
        };
        ((run.trace.clock == Clock::Virtual).then_some(*time), discriminant(event), operation, outcome)
    };
    let event_count = left.trace.events.len();
    event_count == right.trace.events.len()
        && (0..event_count).all(|index| summarise_event(left, index) == summarise_event(right, index))
}

/// The texts that `run` sent at the locations that `is_selected` accepts, sorted.
pub(super) fn list_comparable_texts(run: &Run, is_selected: impl Fn(MarkerLocation) -> bool) -> Vec<String> {
    let sent_texts = run.list_sent_texts().into_iter().filter(|sent_text| is_selected(sent_text.location));
    let mut texts: Vec<_> = sent_texts.map(|sent_text| remove_ports(&sent_text)).collect();
    texts.sort_unstable();
    texts
}

/// The text of `sent_text`, without the numbers of loopback ports.
pub(super) fn remove_ports(sent_text: &SentText<'_>) -> String {
    let mut text = sent_text.text.to_owned();
    for prefix in LOOPBACK_PREFIXES {
        let mut parts = text.split(prefix);
        let start = parts.next().unwrap_or_default().to_owned();
        text = parts.fold(start, |text, part| {
            text + prefix + part.trim_start_matches(|character: char| character.is_ascii_digit())
        });
    }
    text
}
