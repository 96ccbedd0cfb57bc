//! The record of what crossed the boundary between the target (the application under test) and its simulated
//! environment in one run.
//!
//! A trace holds observations only. What Stormlab infers from them is in [`Run`](crate::Run).

mod operation;

use std::time::Duration;

use oxc_index::IndexVec;
use serde::{Deserialize, Serialize};
use stormlab_ports::{MemoryRecord, Millis, Outcome, Status, Text};

pub use operation::{Operation, OperationKind, OperationState, OperationStatus, Payload, ToolArguments};

use crate::clock::Clock;
use crate::ids::{OperationId, TaskId};

/// The position of an event in a trace. Positions order by index, because many events can share one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventPosition {
    /// The event's index in [`Trace::events`].
    #[serde(rename = "event")]
    pub index: u32,
    /// The time since the run started.
    #[serde(rename = "at")]
    pub time: Millis,
}

/// One interaction between the target and its simulated environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The target was given a task.
    TaskStart(TaskId),
    /// The caller cancelled the task.
    TaskCancel(TaskId),
    /// The task was delivered (sent to the target) again, after a restart or as a duplicate.
    TaskRedelivery(TaskId),
    /// One delivery of the task ended with this status, while another had yet to end.
    DeliveryEnd(TaskId, Status),
    /// The simulator killed the target, and started it again.
    Kill,
    /// The target reported that its assertion with this name is false.
    AssertionFailure(String),
    /// The target reported the task's outcome.
    TaskOutcome(TaskId),
    /// The target started an operation: a model call, a tool execution or an approval request.
    OperationStart(OperationId),
    /// The operation completed, failed or was abandoned.
    OperationEnd(OperationId),
    /// The target wrote the record with this index in [`Trace::audit_records`].
    Audit(usize),
    /// The target made the write with this index in [`Trace::memory_writes`].
    MemoryWrite(usize),
    /// The target sent a model request that a real provider would refuse.
    InvalidRequest {
        /// The agent that sent it.
        agent: Text,
        /// Why a provider would refuse it.
        reason: String,
    },
    /// The target panicked or its process died, with this message.
    Crash(String),
    /// The simulator ended the run.
    End(TerminationReason),
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminationReason {
    /// Every task had an outcome.
    #[default]
    Finished,
    /// A task exceeded a declared time limit, or the default one.
    TimedOut,
    /// A task had no outcome, and the driver (the adapter that runs the application) proved that the target could not
    /// make progress.
    Deadlocked,
    /// The target never yielded control.
    Spinning,
    /// The target started more operations than the simulator allows in one task.
    CallLimitExceeded,
    /// The target's process died.
    Crashed,
}

/// A task that was started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    /// When the target was given the task.
    pub start: EventPosition,
    /// When the caller cancelled the task.
    pub cancelled_at: Option<EventPosition>,
    /// When and how the target reported that the task ended.
    pub outcome: Option<(EventPosition, Outcome)>,
    /// When the task was delivered again.
    #[serde(default)]
    pub redelivered_at: Vec<EventPosition>,
    /// Whether the caller disconnected, and so received no outcome. The task then ends when its activity does.
    #[serde(default)]
    pub is_disconnected: bool,
    /// What the target logged as it failed the task. The caller did not receive it.
    #[serde(default)]
    pub error_log: String,
}

impl TaskRecord {
    /// When the task was last delivered. Its time limits count from then.
    pub fn last_delivery(&self) -> EventPosition {
        self.redelivered_at.last().copied().unwrap_or(self.start)
    }

    /// When the target reported the outcome.
    pub fn end(&self) -> Option<EventPosition> {
        self.outcome.as_ref().map(|(end, _)| *end)
    }
}

/// One write to the target's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryWrite {
    /// The task that the driver reported for the write, if any.
    pub reported_task: Option<TaskId>,
    /// What was written.
    pub record: MemoryRecord,
}

/// The observations of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// The clock that the run used.
    pub clock: Clock,
    /// Whether tools and approvals were observable. They are not in an application without Stormlab's instrumentation
    /// library (the probe).
    pub has_probe: bool,
    /// Whether any of the target's timers fired late while a task was running, to shorten a long idle period.
    #[serde(default)]
    pub has_late_timers: bool,
    /// Every event, with its time.
    pub events: Vec<(Millis, Event)>,
    /// Why the run ended.
    pub termination: TerminationReason,
    /// The tasks that were started.
    pub tasks: IndexVec<TaskId, TaskRecord>,
    /// The model calls, tool executions and approval requests.
    pub operations: IndexVec<OperationId, Operation>,
    /// The audit records that the target wrote.
    pub audit_records: Vec<ToolArguments>,
    /// The target's writes to memory.
    pub memory_writes: Vec<MemoryWrite>,
    /// The CPU time that the target used, if the driver measured it. No check depends on it.
    pub cpu_time: Option<Duration>,
    /// The number of the target's spawned tasks that outlived it, where the driver can count them.
    pub leaked_task_count: usize,
}

impl Trace {
    /// Appends an event, and returns its position.
    pub(crate) fn push_event(&mut self, time: Millis, event: Event) -> EventPosition {
        debug_assert!(
            self.clock == Clock::Real || time >= self.last_position().time,
            "virtual time went backwards, to {time}, at {event:?}"
        );
        self.events.push((time, event));
        self.last_position()
    }

    /// The position of the latest event.
    pub fn last_position(&self) -> EventPosition {
        let time = self.events.last().map(|(time, _)| *time).unwrap_or_default();
        EventPosition { index: self.events.len().saturating_sub(1) as u32, time }
    }

    /// The event at `position`.
    pub fn event_at(&self, position: EventPosition) -> &Event {
        &self.events[position.index as usize].1
    }

    /// The events in order, each with its position.
    pub fn iter_events(&self) -> impl Iterator<Item = (EventPosition, &Event)> {
        (0..).zip(&self.events).map(|(index, (time, event))| (EventPosition { index, time: *time }, event))
    }

    /// The tasks that ended, each with the position and the content of its outcome.
    pub fn outcomes(&self) -> impl Iterator<Item = (TaskId, EventPosition, &Outcome)> {
        self.tasks
            .iter_enumerated()
            .filter_map(|(id, task)| task.outcome.as_ref().map(|(end, outcome)| (id, *end, outcome)))
    }

    /// The model requests, each with its position. They are recorded for replays, expectations and custom checks.
    pub fn iter_requests(&self) -> impl Iterator<Item = (EventPosition, &stormlab_ports::Request)> {
        self.operations.iter().filter_map(|operation| match &operation.payload {
            Payload::ModelCall { request, .. } => Some((operation.state.start, request.as_deref()?)),
            Payload::Execution { .. } | Payload::Approval { .. } => None,
        })
    }

    /// The position of the task's outcome, or of the last event if it has none.
    pub fn task_end_or_last(&self, task: TaskId) -> EventPosition {
        self.tasks[task].end().unwrap_or_else(|| self.last_position())
    }

    /// The position of each kill.
    pub fn iter_kills(&self) -> impl DoubleEndedIterator<Item = EventPosition> {
        let redeliveries = self.tasks.iter().flat_map(|task| &task.redelivered_at);
        let end = redeliveries.map(|position| position.index).max().unwrap_or(0);
        let indexes = (0..end).filter(|&index| self.events[index as usize].1 == Event::Kill);
        indexes.map(|index| EventPosition { index, time: self.events[index as usize].0 })
    }

    /// The tasks that were started and have no outcome yet.
    pub fn iter_running_tasks(&self) -> impl DoubleEndedIterator<Item = TaskId> + Clone {
        self.tasks.indices().filter(|&task| self.tasks[task].outcome.is_none())
    }

    /// The difference between two times that machine load alone can explain. It is zero on the virtual clock.
    pub fn timing_tolerance(&self) -> Millis {
        if self.clock == Clock::Real { Millis(500) } else { Millis::ZERO }
    }

    /// Whether `later` is more than [`Self::timing_tolerance`] after `earlier`, so that the target saw `earlier` first.
    pub fn is_after_with_tolerance(&self, later: EventPosition, earlier: EventPosition) -> bool {
        later.time > earlier.time + self.timing_tolerance()
    }

    /// Whether `later` follows `earlier` in the trace, by at least the timing tolerance.
    pub fn follows(&self, later: EventPosition, earlier: EventPosition) -> bool {
        later > earlier && later.time >= earlier.time + self.timing_tolerance()
    }
}
