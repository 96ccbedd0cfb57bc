//! Shortens long idle periods of a target (the application under test) that has a frequent timer. A server that wakes
//! ten times a second would otherwise wake 216,000 times before a stalled task reached the default time limit.
//!
//! After many timers with no other activity, each timer fires late by a fraction of the idle period so far. A timeout
//! is then late by at most that fraction, but a loop that counts its sleeps takes much longer. A `hang` finding is
//! therefore confirmed with exact timers.

use stormlab_ports::Millis;

use super::World;
use super::tasks::Phase;

/// How many timers fire on time in one idle period, and the inverse of the fraction by which later ones are late.
type TimerPolicy = (u32, u64);

const RUNNING_POLICY: TimerPolicy = (1_000, 64);
/// A target that polls once a second still reaches a timeout of two hours exactly.
const UNANSWERED_APPROVAL_POLICY: TimerPolicy = (9_000, 64);
/// No time limit applies after the outcome.
const AFTER_OUTCOME_POLICY: TimerPolicy = (200, 2);

/// The period since the last trace event or command to the target.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct IdlePeriod {
    pub start: Millis,
    pub timer_count: u32,
}

impl World {
    /// The time at which to fire the idle target's next timer, which is set for `wake_time`.
    pub(super) fn schedule_timer(&mut self, now: Millis, wake_time: Millis) -> Millis {
        let last_event_time = self.run.trace.last_position().time;
        if last_event_time > self.idle_period.start {
            self.idle_period = IdlePeriod { start: last_event_time, timer_count: 0 };
        }
        self.idle_period.timer_count += 1;
        let policy = match self.phase {
            _ if self.idle_period.timer_count <= AFTER_OUTCOME_POLICY.0 || wake_time <= now => {
                return wake_time;
            }
            Phase::Running(_)
                if self.has_unanswered_approval_request() && self.deadline_extension.is_some() =>
            {
                UNANSWERED_APPROVAL_POLICY
            }
            Phase::Running(_) if self.options.has_exact_timers => return wake_time,
            Phase::Running(_) => RUNNING_POLICY,
            _ => AFTER_OUTCOME_POLICY,
        };
        let (exact_timer_count, divisor) = policy;
        if self.idle_period.timer_count <= exact_timer_count {
            return wake_time;
        }
        let late_time = (now + (now - self.idle_period.start) / divisor).min(self.next_event_time());
        self.run.trace.has_late_timers |= late_time > wake_time && policy == RUNNING_POLICY;
        late_time.max(wake_time)
    }
}
