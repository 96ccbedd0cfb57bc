//! Extends the deadline of the simulation (`World`) while the target (the application under test) has pending timers:
//! after the last task has ended, and while an approval request is unanswered.
//!
//! A periodic timer never stops, so each extension has a maximum duration and a maximum timer count. An extension
//! without any event does not change the trace.

use stormlab_ports::Millis;

use super::World;
use super::event_queue::{OperationEvent, ScheduledEvent};
use super::tasks::Phase;
use crate::clock::Clock;
use crate::default_limits::DEFAULT_TIME_LIMIT;

const SECONDS_PER_DAY: u64 = 24 * 3600;
/// The maximum extension after the last task has ended.
const AFTER_OUTCOME_EXTENSION: Millis = Millis::seconds(2 * SECONDS_PER_DAY);
/// The maximum timer count of that extension. It applies to every run, so a heartbeat timer must not make it slow.
const AFTER_OUTCOME_TIMER_LIMIT: u32 = 400;
/// How long an approval request stays unanswered in a task without `limits.deadline`.
const UNANSWERED_APPROVAL_EXTENSION: Millis = Millis::seconds(31 * SECONDS_PER_DAY);
/// The maximum timer count during an unanswered approval request.
const UNANSWERED_APPROVAL_TIMER_LIMIT: u32 = 10_000;

/// An extension of `World::task_batch_deadline`.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeadlineExtension {
    /// The value of `task_batch_deadline` before the extension.
    original_deadline: Millis,
    /// The number of operations in the trace when the extension started.
    operation_count: usize,
    timer_count: u32,
}

impl World {
    /// The target is idle and has a timer set. A driver (the adapter that runs the application) that can detect pending
    /// timers calls this method each time before it advances the clock. Returns the time at which to fire the timer,
    /// which is no earlier than its `wake_time`.
    pub fn on_timer_pending(&mut self, now: Millis, wake_time: Millis) -> Millis {
        match self.phase {
            Phase::Running(_) => self.extend_deadline_for_approval(now),
            _ => self.extend_deadline_after_outcome(now, AFTER_OUTCOME_EXTENSION),
        }
        self.schedule_timer(now, wake_time)
    }

    /// Extends the end of the run by up to `duration`, until the target starts an operation.
    pub(crate) fn extend_deadline_after_outcome(&mut self, now: Millis, duration: Millis) {
        let has_started_every_task = self.run.trace.tasks.len() == self.run.compiled.tasks.len();
        if self.options.clock == Clock::Real || self.phase != Phase::Draining || !has_started_every_task {
            return;
        }
        let extension = self.count_timer();
        let has_new_operation = self.run.trace.operations.len() > extension.operation_count;
        self.task_batch_deadline = if has_new_operation || extension.timer_count > AFTER_OUTCOME_TIMER_LIMIT {
            extension.original_deadline.max(now)
        } else {
            extension.original_deadline + duration
        };
    }

    /// Restores `original_deadline` in `Phase::Draining`, because the target has no pending timer.
    pub(super) fn cancel_deadline_extension(&mut self, now: Millis) {
        if let Some(extension) = self.deadline_extension
            && self.phase == Phase::Draining
        {
            self.task_batch_deadline = extension.original_deadline.max(now);
        }
    }

    /// The time to record for a run that ends at `time`. The result does not depend on how many timers fired during an
    /// extension.
    pub(super) fn compute_end_time(&self, time: Millis) -> Millis {
        self.deadline_extension
            .map_or(time, |extension| extension.original_deadline.max(self.run.trace.last_position().time))
    }

    fn extend_deadline_for_approval(&mut self, now: Millis) {
        if self.options.clock == Clock::Real || self.run.limits().deadline.is_some() {
            return;
        }
        if self.has_unanswered_approval_request() {
            let extension = self.count_timer();
            let exceeds_timer_limit = extension.timer_count > UNANSWERED_APPROVAL_TIMER_LIMIT;
            self.task_batch_deadline = if exceeds_timer_limit {
                now
            } else {
                extension.original_deadline + UNANSWERED_APPROVAL_EXTENSION
            };
        } else if self.deadline_extension.take().is_some() {
            // The wait for the approver does not count against the default time limit.
            self.task_batch_deadline = now + DEFAULT_TIME_LIMIT;
        }
    }

    /// Whether an approval request is pending for ever, and no other event is scheduled.
    pub(super) fn has_unanswered_approval_request(&self) -> bool {
        self.queue.next_event_time() == Millis::NEVER
            && self.queue.iter().any(|(_, event)| match *event {
                ScheduledEvent::Operation(id, OperationEvent::AnswerApproval) => {
                    self.run.operation_state(id).is_pending()
                }
                _ => false,
            })
    }

    /// Counts one timer, and starts an extension if there is none.
    fn count_timer(&mut self) -> DeadlineExtension {
        let extension = self.deadline_extension.get_or_insert(DeadlineExtension {
            original_deadline: self.task_batch_deadline,
            operation_count: self.run.trace.operations.len(),
            timer_count: 0,
        });
        extension.timer_count += 1;
        *extension
    }
}
