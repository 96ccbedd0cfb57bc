//! Virtual time for a child process, and the real clock as a fallback behind the same trait.
//!
//! The clock also controls the snapshot: the child's processes, suspended during or after start-up and forked for each
//! test run.

#[cfg(virtual_time)]
mod external_servers;
#[cfg(virtual_time)]
mod snapshot_table;
#[cfg(virtual_time)]
mod sockets;
#[cfg(virtual_time)]
mod thread_monitor;
#[cfg(virtual_time)]
mod virtual_clock;

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use stormlab_ports::Millis;

#[cfg(virtual_time)]
pub use self::virtual_clock::VirtualClock;
use crate::error::DriverError;

/// The name under which `/proc/PID/maps` shows the memory that the simulator shares with each process.
pub const MAPPING_NAME: &str = "stormlab-clock";

/// One step by which a fork replaces `descriptor` with a private copy. The steps are executed in this type's order, so
/// an `epoll` instance monitors the copies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyStep {
    /// Takes the next descriptor that the simulator has sent. The snapshot closes a listener, so that it accepts nothing.
    ChannelEnd {
        descriptor: i32,
        is_listener: bool,
    },
    EventCounter {
        descriptor: i32,
        flags: u32,
        count: u64,
    },
    ProcessHandle {
        descriptor: i32,
        flags: u32,
        process: i32,
    },
    Epoll {
        descriptor: i32,
    },
    EpollEntry {
        descriptor: i32,
        monitored_descriptor: i32,
        events: u32,
        data: u64,
    },
}

/// Performs I/O on the child's sockets and pipes, waiting up to the given timeout for a request.
pub type PollIo<'a> = &'a mut dyn FnMut(Duration) -> Result<(), DriverError>;

/// The clock of a child process.
pub trait ChildClock: Send {
    /// The time since the child was started.
    fn now(&self) -> Millis;

    /// Lets the descendants of `root` run, and calls `poll_io`, until time may advance. Fails if they use `timeout`
    /// of CPU time without blocking.
    fn wait_until_quiescent(
        &mut self,
        root: i32,
        timeout: Duration,
        poll_io: PollIo<'_>,
    ) -> Result<(), DriverError>;

    /// The earliest `until` for which [`Self::advance`] lets the child run. `None` proves that it needs input.
    fn find_wake_time(&self) -> Option<Millis> {
        Some(self.now())
    }

    /// Advances to `until`, or to the child's next timer if that is no later. That timer fires no earlier than
    /// `not_before`. Returns whether the child runs.
    fn advance(&mut self, _not_before: Millis, until: Millis) -> Result<bool, DriverError> {
        Ok(self.now() < until)
    }

    /// Preempts threads in the order that `seed` selects, or stops doing so.
    fn set_preemption(&mut self, _seed: Option<u32>) {}

    /// Records that the simulator has sent a signal to the child.
    fn on_signal_sent(&mut self) {}

    /// Makes start-up pause, up to `count` times, before it creates a resource that forks could not share.
    fn set_pause_count(&mut self, _count: u32) {}

    /// The process that has paused since the last call. It continues on a timer that is already due.
    fn take_paused_process(&mut self) -> Option<i32> {
        None
    }

    /// Whether every thread of the quiescent `processes` can be suspended, and a fork can take `copy_step_count` steps.
    fn can_create_snapshot(&mut self, _processes: &[i32], _copy_step_count: usize) -> bool {
        false
    }

    /// Makes each thread of `processes` that is blocked outside the preloaded library wait inside it.
    fn park_threads(&mut self, _processes: &[i32]) {}

    /// Makes `processes` the snapshot, and the current time and random state those of each fork.
    fn begin_snapshot(&mut self, _processes: &[i32]) {}

    /// Suspends all threads of `process`, which are parked. Its forks will execute `copy_steps`.
    fn suspend_process(&mut self, _process: i32, _copy_steps: &[CopyStep]) {}

    /// Rewinds the clock to the time of the snapshot, and discards the state of its earlier forks.
    fn rewind_to_snapshot(&mut self) {}

    /// Makes the snapshot process `process` fork. The fork executes `copy_steps`.
    fn fork_process(&mut self, _process: i32, _copy_steps: &[CopyStep]) {}

    /// The id of the fork of the snapshot process `process`, or its exit status once it has exited.
    fn get_fork(&self, _process: i32) -> Option<Result<i32, ExitStatus>> {
        None
    }

    /// Makes `processes` appear to have exited. They are the snapshot of the killed application, which this child has
    /// replaced.
    fn hide_processes(&mut self, _processes: &[i32]) {}
}

/// The real clock, which showed `launch_time` at `launch_instant`.
pub struct RealClock {
    pub launch_instant: Instant,
    pub launch_time: Millis,
}

impl ChildClock for RealClock {
    fn now(&self) -> Millis {
        self.launch_time + self.launch_instant.elapsed().into()
    }

    fn wait_until_quiescent(&mut self, _: i32, _: Duration, poll_io: PollIo<'_>) -> Result<(), DriverError> {
        poll_io(Duration::from_millis(1))
    }
}
