//! The simulation's scheduled events, ordered by time and then by the order in which they were scheduled.

use std::collections::BTreeMap;

use stormlab_mock_model::ResponseEvent;
use stormlab_ports::Millis;

use crate::ids::{OperationId, TaskId};

#[derive(Debug)]
pub(super) enum ScheduledEvent {
    StartTask(TaskId),
    CancelTask(TaskId),
    /// Kills the target, and starts it again.
    Kill,
    /// Delivers an unfinished task to the restarted target.
    RestartTask(TaskId),
    /// Delivers a task a second time.
    DuplicateTask(TaskId),
    /// Ends a task whose caller has disconnected, if the task is idle.
    EndDisconnectedTask(TaskId),
    /// An event of a model call, tool execution or approval request. It is ignored if that operation has already ended.
    Operation(OperationId, OperationEvent),
}

#[derive(Debug)]
pub(super) enum OperationEvent {
    SendResponse(ResponseEvent),
    ResumeTool,
    AnswerApproval,
    /// The model call has exceeded `limits.call` by a safe margin, so the run can end.
    CallTimeout,
}

#[derive(Debug, Default)]
pub(super) struct EventQueue {
    events: BTreeMap<(Millis, u32), ScheduledEvent>,
    next_sequence_number: u32,
}

impl EventQueue {
    pub fn push(&mut self, time: Millis, event: ScheduledEvent) {
        self.events.insert((time, self.next_sequence_number), event);
        self.next_sequence_number += 1;
    }

    pub fn next_event_time(&self) -> Millis {
        self.events.first_key_value().map_or(Millis::NEVER, |((time, _), _)| *time)
    }

    pub fn pop_due(&mut self, now: Millis) -> Option<ScheduledEvent> {
        self.events.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }

    /// Reschedules every `SendResponse`, `ResumeTool` and `AnswerApproval` event to `now`, in order, and drops all
    /// other events.
    pub fn flush_operation_events(&mut self, now: Millis) {
        for event in std::mem::take(&mut self.events).into_values() {
            if let ScheduledEvent::Operation(_, operation_event) = &event
                && !matches!(operation_event, OperationEvent::CallTimeout)
            {
                self.push(now, event);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Millis, &ScheduledEvent)> {
        self.events.iter().map(|((time, _), event)| (*time, event))
    }
}
