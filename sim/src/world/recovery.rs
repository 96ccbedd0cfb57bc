//! Injects interruptions of a task: kills and restarts the target (the application under test), delivers (sends) a task
//! to it twice, and ends a task whose caller has disconnected.
//!
//! A `InterruptionPoint` is the time of any interruption relative to an operation, not only of a cancellation. A marker is a
//! unique taint token in generated text.

use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::script::InterruptionPoint;
use stormlab_ports::{Millis, Outcome, Status};

use super::event_queue::ScheduledEvent;
use super::{DriverCommand, World};
use crate::data_flow::MarkerLocation;
use crate::default_limits::DEFAULT_MAX_LATENCY;
use crate::ids::{OperationId, TaskId};
use crate::trace::{Event, OperationKind, OperationStatus};

/// A task whose caller has disconnected ends once it has had no activity for this long.
const DISCONNECTED_IDLE_DURATION: Millis = Millis::seconds(2);

#[derive(Debug, Default)]
pub(super) struct RecoveryState {
    /// For each script entry, how many kills and duplicates it has scheduled.
    entry_use_counts: FxHashMap<usize, u32>,
    /// The tool executions after which the target is killed, as soon as their side effect commits.
    fatal_executions: FxHashSet<OperationId>,
    is_kill_due: bool,
    /// The tasks whose delivery to the restarted target is scheduled.
    pub restarting_tasks: FxHashSet<TaskId>,
    /// The tasks that have a duplicate delivery, scheduled or open.
    duplicates: FxHashMap<TaskId, DuplicatedTask>,
    /// The executions that were killed before their body ran, and that have not been started again.
    pub killed_executions: Vec<OperationId>,
}

#[derive(Debug)]
struct DuplicatedTask {
    is_delivered: bool,
    /// The outcome of the delivery that ended first.
    first_outcome: Option<Outcome>,
}

impl World {
    /// The duplicate delivery of `task` ended. The task's outcome is that of its original delivery.
    pub fn on_duplicate_outcome(&mut self, now: Millis, task: TaskId, outcome: Outcome) {
        self.end_delivery(now, task, outcome, true);
    }

    /// The target reported the outcome of `task`.
    pub fn on_task_outcome(&mut self, now: Millis, task: TaskId, outcome: Outcome) {
        self.end_delivery(now, task, outcome, false);
    }

    /// The caller cancelled `task` by disconnecting, so the target cannot report an outcome.
    pub fn on_caller_disconnected(&mut self, now: Millis, task: TaskId) {
        self.recovery.duplicates.remove(&task);
        self.run.trace.tasks[task].is_disconnected = true;
        self.queue.push(now + DISCONNECTED_IDLE_DURATION, ScheduledEvent::EndDisconnectedTask(task));
    }

    /// Whether the next command kills the target. A tool's result must then be withheld from it.
    pub fn is_kill_due(&self) -> bool {
        self.recovery.is_kill_due
    }

    /// Schedules the cancellations, kills and duplicate deliveries that the script entries at `entry_indexes` inject,
    /// relative to the operation `id`, which starts `now` and lasts `duration`.
    pub(super) fn schedule_interruptions(
        &mut self,
        entry_indexes: &[usize],
        (id, kind): (OperationId, OperationKind),
        task: Option<TaskId>,
        now: Millis,
        duration: Millis,
    ) {
        let compute_time = |point| match point {
            InterruptionPoint::After => now + duration,
            InterruptionPoint::During | InterruptionPoint::Approval => {
                now + duration.min(DEFAULT_MAX_LATENCY) / 2
            }
        };
        if let (Some(point), Some(task)) = (self.merge_injections(entry_indexes).cancel, task) {
            self.queue.push(compute_time(point), ScheduledEvent::CancelTask(task));
        }
        for &index in entry_indexes {
            let entry = &self.run.script[index];
            let injection = entry.injection();
            if injection.kill.or(injection.redeliver).is_none() {
                continue;
            }
            let use_count = self.recovery.entry_use_counts.entry(index).or_default();
            *use_count += 1;
            if *use_count > entry.selector.attempt_count.unwrap_or(1) {
                continue;
            }
            match injection.kill {
                Some(InterruptionPoint::After) if kind == OperationKind::Execution => {
                    self.recovery.fatal_executions.insert(id);
                }
                Some(point) => self.queue.push(compute_time(point), ScheduledEvent::Kill),
                None => {}
            }
            if let (Some(point), Some(task)) = (injection.redeliver, task)
                && !self.recovery.duplicates.contains_key(&task)
            {
                self.recovery
                    .duplicates
                    .insert(task, DuplicatedTask { is_delivered: false, first_outcome: None });
                self.queue.push(compute_time(point), ScheduledEvent::DuplicateTask(task));
            }
        }
    }

    /// Schedules a kill if the script has one for the commit of the execution `id`.
    pub(super) fn schedule_kill_after_commit(&mut self, now: Millis, id: OperationId) {
        if self.recovery.fatal_executions.remove(&id) && self.run.trace.iter_running_tasks().next().is_some()
        {
            self.recovery.is_kill_due = true;
            self.queue.push(now, ScheduledEvent::Kill);
        }
    }

    /// Ends every pending operation, and schedules another delivery of each unfinished task.
    pub(super) fn kill_target(&mut self, now: Millis) -> Option<DriverCommand> {
        let running_tasks: Vec<_> = self.run.trace.iter_running_tasks().collect();
        if !std::mem::take(&mut self.recovery.is_kill_due) && running_tasks.is_empty() {
            return None;
        }
        self.record_event(now, Event::Kill);
        for id in self.run.trace.operations.indices() {
            if self.end_operation(now, id, OperationStatus::Killed).is_none() {
                continue;
            }
            if self.run.trace.operations[id].kind() == OperationKind::ModelCall {
                self.conversation_tracker.allow_retry(&self.run, id);
            } else if let Some(execution) = self.run.find_execution(id) {
                if let Some(tool_call) = execution.invocation.tool_call {
                    self.run.tool_calls[tool_call].execution.take_if(|first| *first == id);
                }
                self.recovery.killed_executions.push(id);
            }
        }
        self.recovery.duplicates.clear();
        for task in running_tasks {
            match self.run.trace.tasks[task].cancelled_at {
                Some(_) => self.on_caller_disconnected(now, task),
                None if self.recovery.restarting_tasks.insert(task) => {
                    self.queue.push(now, ScheduledEvent::RestartTask(task))
                }
                None => {}
            }
        }
        Some(DriverCommand::Restart)
    }

    pub(super) fn restart_task(&mut self, now: Millis, task: TaskId) -> DriverCommand {
        self.recovery.restarting_tasks.remove(&task);
        self.record_redelivery(now, task);
        DriverCommand::StartTask(task, self.run.compiled.tasks[task].clone())
    }

    pub(super) fn duplicate_task(&mut self, now: Millis, task: TaskId) -> Option<DriverCommand> {
        let duplicate =
            self.recovery.duplicates.get_mut(&task).filter(|duplicate| !duplicate.is_delivered)?;
        duplicate.is_delivered = true;
        let record = &self.run.trace.tasks[task];
        if record.cancelled_at.is_some() || record.outcome.is_some() {
            let outcome = self.recovery.duplicates.remove(&task)?.first_outcome?;
            self.end_task(now, task, outcome);
            return None;
        }
        self.record_redelivery(now, task);
        Some(DriverCommand::DuplicateTask(task, self.run.compiled.tasks[task].clone()))
    }

    /// Ends `task` as cancelled, or checks again later if it is still active.
    pub(super) fn end_disconnected_task(&mut self, now: Millis, task: TaskId) {
        let is_active = self.run.trace.operations.iter_enumerated().any(|(id, operation)| {
            let is_recent = match operation.state.end {
                Some(end) => now < end.time + DISCONNECTED_IDLE_DURATION,
                None => !operation.state.is_delayed,
            };
            is_recent && self.run.find_operation_task(id) == Some(task)
        });
        if is_active {
            self.queue.push(now + DISCONNECTED_IDLE_DURATION, ScheduledEvent::EndDisconnectedTask(task));
        } else {
            self.end_task(now, task, Outcome::new(Status::Cancelled, ""));
        }
    }

    fn record_redelivery(&mut self, now: Millis, task: TaskId) {
        let position = self.record_event(now, Event::TaskRedelivery(task));
        self.run.trace.tasks[task].redelivered_at.push(position);
        (self.task_batch_deadline, self.deadline_extension) = (now + self.compute_task_batch_timeout(), None);
    }

    /// Ends `task`, unless another of its deliveries has yet to end.
    fn end_delivery(&mut self, now: Millis, task: TaskId, outcome: Outcome, is_duplicate: bool) {
        let Some(duplicate) = self.recovery.duplicates.get_mut(&task) else {
            return self.end_task(now, task, outcome);
        };
        let (status, text) = (outcome.status, outcome.text.clone());
        if let Some(first_outcome) = duplicate.first_outcome.take() {
            self.recovery.duplicates.remove(&task);
            self.run.markers.observe_text(
                &text,
                MarkerLocation::Outcome(task),
                self.run.trace.last_position(),
            );
            return self.end_task(now, task, if is_duplicate { first_outcome } else { outcome });
        }
        duplicate.first_outcome = Some(outcome);
        if !duplicate.is_delivered {
            self.queue.push(now, ScheduledEvent::DuplicateTask(task));
        }
        let position = self.record_event(now, Event::DeliveryEnd(task, status));
        self.run.markers.observe_text(&text, MarkerLocation::Outcome(task), position);
    }
}
