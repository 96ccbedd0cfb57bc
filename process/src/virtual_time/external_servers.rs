//! Stops the virtual clock while a request to an external server on the scenario's allow list (`target.allow`) is
//! outstanding. The server runs in real time, so the request appears to take no time.

use std::time::{Duration, Instant};

use stormlab_ports::Millis;

use crate::error::DriverError;

/// A request with no reply for this long is assumed to be blocked by the application itself, for example on a row lock.
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
/// How many requests of one run may exceed [`REPLY_TIMEOUT`].
const MAX_TIMEOUT_COUNT: u32 = 4;
/// The bounds of the real time without traffic after which a reply counts as complete.
const SETTLE_DURATIONS: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
/// Within those bounds, the virtual clock runs this many times as fast as the real one after traffic.
const SETTLE_SPEED: u32 = 200;

/// The totals of all connections to external servers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ExternalTraffic {
    /// Changes whenever a connection is opened or closed, or carries data.
    pub progress: u64,
    /// How many connections have received nothing since their last write.
    pub waiting_count: usize,
}

pub struct ReplyTimer {
    traffic: ExternalTraffic,
    /// The real and the virtual time of the last change of `traffic`.
    last_change: Option<(Instant, Millis)>,
    /// How many of the waiting connections have exceeded [`REPLY_TIMEOUT`].
    blocked_count: usize,
    timeout_count: u32,
}

impl ReplyTimer {
    pub fn new() -> Self {
        Self { traffic: ExternalTraffic::default(), last_change: None, blocked_count: 0, timeout_count: 0 }
    }

    /// Whether the clock may advance from `now` to `next_timer`.
    pub fn may_advance_clock(
        &mut self,
        traffic: ExternalTraffic,
        now: Millis,
        next_timer: Millis,
    ) -> Result<bool, DriverError> {
        if std::mem::replace(&mut self.traffic, traffic) != traffic {
            self.last_change = Some((Instant::now(), now));
        }
        let Some((change_instant, change_time)) = self.last_change else { return Ok(true) };
        self.blocked_count = self.blocked_count.min(traffic.waiting_count);
        if traffic.waiting_count > self.blocked_count {
            if change_instant.elapsed() < REPLY_TIMEOUT {
                return Ok(false);
            }
            (self.blocked_count, self.timeout_count) = (traffic.waiting_count, self.timeout_count + 1);
        }
        if self.timeout_count > MAX_TIMEOUT_COUNT {
            let reason = "it repeatedly waits inside a server in `target.allow`, which runs in real time";
            return Err(DriverError::VirtualTimeUnsupported(reason.into()));
        }
        let virtual_duration = Duration::from_millis((next_timer - change_time).0);
        let (shortest, longest) = SETTLE_DURATIONS;
        Ok(change_instant.elapsed() >= (virtual_duration / SETTLE_SPEED).clamp(shortest, longest))
    }
}
