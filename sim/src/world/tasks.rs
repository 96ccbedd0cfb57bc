//! The task lifecycle of the simulated environment (`World`): starts tasks in batches, cancels them, and keeps the
//! target (the application under test) running afterwards, to detect work that outlives its task.
//!
//! An operation is a model call, a tool execution or an approval request.

use stormlab_ports::{MemoryRecord, Millis, Outcome};

use super::event_queue::ScheduledEvent;
use super::{DriverCommand, World};
use crate::clock::Clock;
use crate::data_flow::{MarkerLocation, MarkerSource, MarkerSourceKind};
use crate::default_limits::DEFAULT_TIME_LIMIT;
use crate::ids::TaskId;
use crate::trace::{Event, MemoryWrite, TaskRecord, TerminationReason};

/// On the real clock, a task without a deadline ends after this time, and no hang is reported.
const REAL_CLOCK_TASK_TIMEOUT: Millis = Millis::seconds(120);
/// The duration of [`Phase::AwaitingCleanup`], which starts when the last task of a batch ends.
const CLEANUP_DURATION: Millis = Millis::seconds(2);
/// The duration of [`Phase::Draining`] on the virtual clock. The next batch starts afterwards.
const DRAIN_DURATION: Millis = Millis::seconds(10);
/// The total duration of both phases. Only a pending timer of the target extends it.
pub(crate) const CLEANUP_AND_DRAIN_DURATION: Millis = Millis(CLEANUP_DURATION.0 + DRAIN_DURATION.0);

/// The state of the current batch, which is a task and the tasks that overlap it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The value is the number of tasks in the batch that have no outcome yet.
    Running(usize),
    /// Every task has an outcome. Stalled operations stay pending, to test whether the target cancels them.
    AwaitingCleanup,
    /// The stalled operations have completed, so any code that still awaited them resumes and appears in the trace.
    Draining,
    /// The run is over.
    Ended,
}

/// A time long enough after `limit` to be sure that the limit was exceeded by more than 5%.
pub(super) fn add_timeout_margin(limit: Millis) -> Millis {
    limit + limit / 10 + Millis::seconds(1)
}

impl World {
    /// Records what the target logged as it failed `task`.
    pub fn record_error_log(&mut self, task: TaskId, error_log: String) {
        self.run.trace.tasks[task].error_log = error_log;
    }

    pub(super) fn end_task(&mut self, now: Millis, task: TaskId, outcome: Outcome) {
        let Phase::Running(running_count) = self.phase else { return };
        if self.run.trace.tasks.get(task).is_none_or(|record| record.outcome.is_some()) {
            return;
        }
        let position = self.record_event(now, Event::TaskOutcome(task));
        self.run.markers.observe_text(&outcome.text, MarkerLocation::Outcome(task), position);
        self.run.trace.tasks[task].outcome = Some((position, outcome));
        self.phase = Phase::Running(running_count - 1);
        if running_count == 1 {
            let skips_cleanup = self.options.clock == Clock::Real && !self.has_scheduled_operation();
            self.enter_phase(
                Phase::AwaitingCleanup,
                now + if skips_cleanup { Millis::ZERO } else { CLEANUP_DURATION },
            );
        }
    }

    /// Records that the last cancellation of `task` had no effect, because the target has no way to cancel it.
    pub fn mark_not_cancellable(&mut self, task: TaskId) {
        self.run.trace.tasks[task].cancelled_at = None;
    }

    /// The target wrote `record` to its memory. `reported_task` is the writing task, if the driver (the adapter that
    /// runs the application) knows it.
    pub fn on_memory_write(&mut self, now: Millis, reported_task: Option<TaskId>, record: MemoryRecord) {
        let index = self.run.trace.memory_writes.len();
        let position = self.record_event(now, Event::MemoryWrite(index));
        self.run.markers.observe_text(&record.text, MarkerLocation::Memory(index), position);
        let task = self.conversation_tracker.attribute_memory_write(&self.run, reported_task, &record.text);
        self.run.trace.memory_writes.push(MemoryWrite { reported_task, record });
        self.run.memory_write_tasks.push(task);
    }

    /// The driver has proved that the target is idle with no timer set. The run ends unless an event can wake it.
    pub fn on_deadlock(&mut self, now: Millis) {
        let can_wake_target = |(time, event): (Millis, &ScheduledEvent)| match *event {
            _ if time == Millis::NEVER => false,
            ScheduledEvent::Operation(id, _) => self.run.operation_state(id).is_pending(),
            _ => true,
        };
        if matches!(self.phase, Phase::Running(_)) && !self.queue.iter().any(can_wake_target) {
            self.end_run(
                self.compute_end_time(self.task_batch_deadline.max(now)),
                TerminationReason::Deadlocked,
            );
        }
        self.cancel_deadline_extension(now);
    }

    /// Whether the run times out at [`Self::next_event_time`], unless the target acts first.
    pub(crate) fn is_waiting_for_target(&self) -> bool {
        matches!(self.phase, Phase::Running(_)) && self.queue.next_event_time() > self.task_batch_deadline
    }

    /// Whether every task has ended, no operation is pending, and the scenario declares no background work.
    pub(crate) fn should_be_idle(&self) -> bool {
        let scenario = &self.run.compiled.scenario;
        self.run.trace.termination == TerminationReason::Finished
            && self.run.iter_operation_states().all(|state| !state.is_pending())
            && !scenario.agents.values().any(|agent| agent.background)
            && !scenario.tools.values().any(|tool| tool.background)
    }

    /// Records how many of the target's spawned tasks outlived it.
    pub(crate) fn record_leaked_tasks(&mut self, task_count: usize) {
        self.run.trace.leaked_task_count = task_count;
    }

    pub(super) fn start_task(&mut self, now: Millis, task: TaskId) -> DriverCommand {
        debug_assert_eq!(task, self.run.trace.tasks.next_idx(), "tasks start in order");
        let start = self.record_event(now, Event::TaskStart(task));
        self.run.trace.tasks.push(TaskRecord { start, ..TaskRecord::default() });
        self.run.task_activity.push(Default::default());
        self.task_counters.push(Default::default());
        // The marker (unique taint token) of the input identifies the task in later requests.
        let source =
            MarkerSource { kind: MarkerSourceKind::Input, position: start, task, conversation: None };
        self.run.markers.insert(self.run.compiled.input_markers[task], source);
        DriverCommand::StartTask(task, self.run.compiled.tasks[task].clone())
    }

    pub(super) fn cancel_task(&mut self, now: Millis, task: TaskId) -> Option<DriverCommand> {
        let record = &self.run.trace.tasks[task];
        if !self.can_cancel || record.outcome.is_some() || record.cancelled_at.is_some() {
            return None;
        }
        if self.recovery.restarting_tasks.contains(&task) {
            // The restarted target can cancel the task only after it has received it again.
            self.queue.push(now, ScheduledEvent::CancelTask(task));
            return None;
        }
        self.run.trace.tasks[task].cancelled_at = Some(self.record_event(now, Event::TaskCancel(task)));
        Some(DriverCommand::CancelTask(task))
    }

    pub(super) fn end_phase(&mut self, now: Millis) {
        match self.phase {
            Phase::Running(_) => self.end_run(self.compute_end_time(now), TerminationReason::TimedOut),
            Phase::AwaitingCleanup => {
                let drain_duration = match self.options.clock {
                    Clock::Virtual => DRAIN_DURATION,
                    Clock::Real if self.has_scheduled_operation() => Millis::seconds(1),
                    Clock::Real => self.latency.base_latency * 2,
                };
                self.queue.flush_operation_events(now);
                self.enter_phase(Phase::Draining, now + drain_duration);
            }
            Phase::Draining => self.start_next_batch(now),
            Phase::Ended => {}
        }
    }

    pub(super) fn end_run(&mut self, now: Millis, reason: TerminationReason) {
        if self.phase != Phase::Ended {
            self.record_event(now, Event::End(reason));
            self.run.trace.termination = reason;
            self.enter_phase(Phase::Ended, Millis::ZERO);
        }
    }

    fn start_next_batch(&mut self, now: Millis) {
        let first_task = self.run.trace.tasks.len();
        let Some(later_tasks) = self.run.compiled.overlaps_previous.raw.get(first_task + 1..) else {
            return self.end_run(self.compute_end_time(now), TerminationReason::Finished);
        };
        let batch_size = 1 + later_tasks.iter().take_while(|overlaps| **overlaps).count();
        for task in first_task..first_task + batch_size {
            self.queue.push(now, ScheduledEvent::StartTask(task.into()));
        }
        self.latency.uses_max_latency = false;
        self.enter_phase(Phase::Running(batch_size), now + self.compute_task_batch_timeout());
    }

    pub(super) fn compute_task_batch_timeout(&self) -> Millis {
        match (self.run.limits().deadline, self.options.clock) {
            (Some(deadline), _) => add_timeout_margin(deadline),
            (None, Clock::Virtual) => DEFAULT_TIME_LIMIT,
            (None, Clock::Real) => REAL_CLOCK_TASK_TIMEOUT,
        }
    }

    fn enter_phase(&mut self, phase: Phase, deadline: Millis) {
        (self.phase, self.task_batch_deadline, self.deadline_extension) = (phase, deadline, None);
    }

    /// Whether any pending operation has an event in the queue.
    fn has_scheduled_operation(&self) -> bool {
        self.queue.iter().any(|(_, event)| {
            matches!(*event, ScheduledEvent::Operation(id, _) if self.run.operation_state(id).is_pending())
        })
    }
}
