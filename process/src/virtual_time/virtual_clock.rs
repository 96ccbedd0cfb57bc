//! The virtual clock. It is stopped while any thread runs, schedules ready threads one at a time, and then jumps to the
//! next deadline.
//!
//! Each thread that waits in the `LD_PRELOAD` library has a [`Slot`] in shared memory. A snapshot is the application's
//! suspended processes, which are forked for each test run.

use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::futex;
use stormlab_mock_model::StableHash;
use stormlab_ports::Millis;

use super::external_servers::ReplyTimer;
use super::sockets::SocketMonitor;
use super::thread_monitor::{ThreadMonitor, ThreadStatus};
use super::{ChildClock, CopyStep, MAPPING_NAME, PollIo};
use crate::error::DriverError;
use crate::shared_memory::shared::{NO_DEADLINE, PARK_SIGNAL, Slot, state};
use crate::shared_memory::{self, Memory};

/// The most real time that may pass before the child is quiescent, even if it uses no CPU time.
const MAX_WALL_TIME: Duration = Duration::from_secs(600);
/// How often one run preempts a thread, at most.
const MAX_PREEMPTION_COUNT: u32 = 2000;
/// The first timeout after a thread is woken. Most threads signal when they block, so polling sooner wastes CPU time.
const FIRST_POLL_DELAY: Duration = Duration::from_micros(300);

pub struct VirtualClock {
    memory: Arc<Memory>,
    thread_monitor: ThreadMonitor,
    socket_monitor: SocketMonitor,
    reply_timer: ReplyTimer,
    /// How many of the connections that the `LD_PRELOAD` library recorded have been added to `socket_monitor`.
    known_connection_count: usize,
    root: i32,
    snapshot_state: SnapshotState,
    preemption_seed: u32,
}

/// The values in the shared memory when the snapshot was created.
#[derive(Default)]
struct SnapshotState {
    time: u64,
    random_position: u64,
    program_index: u64,
    port_redirect_count: usize,
}

impl VirtualClock {
    pub fn new(memory: Arc<Memory>, model_port: u16) -> Result<Self, DriverError> {
        // Monitoring takes four descriptors for each thread of each child.
        let limit = rustix::process::getrlimit(Resource::Nofile);
        let soft_limit = limit.current.max(Some(limit.maximum.unwrap_or(u64::MAX).min(1 << 16)));
        _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: soft_limit, ..limit });
        let socket_monitor = SocketMonitor::new(model_port).map_err(|error| {
            DriverError::VirtualTimeUnsupported(format!(
                "the kernel does not describe its TCP sockets ({error})"
            ))
        })?;
        Ok(Self {
            memory,
            thread_monitor: ThreadMonitor::default(),
            socket_monitor,
            reply_timer: ReplyTimer::new(),
            known_connection_count: 0,
            root: 0,
            snapshot_state: SnapshotState::default(),
            preemption_seed: 0,
        })
    }

    fn iter_slots(&self, predicate: impl Fn(u32) -> bool) -> impl Iterator<Item = &Slot> {
        let is_alive = |slot: &&Slot| self.thread_monitor.is_alive(slot.thread.load(SeqCst));
        self.memory.slots().iter().filter(move |slot| predicate(slot.state.load(SeqCst))).filter(is_alive)
    }

    fn iter_process_slots(&self, process: i32) -> impl Iterator<Item = &Slot> {
        self.iter_slots(|slot_state| slot_state != state::FREE)
            .filter(move |slot| slot.process.load(SeqCst) == process)
    }

    /// The process and the id of each thread of `processes` that is blocked outside the preloaded library.
    fn list_unparked_threads(&self, processes: &[i32]) -> Vec<(i32, i32)> {
        let mut threads = Vec::new();
        for &process in processes {
            let has_slot =
                |thread| self.iter_process_slots(process).any(|slot| slot.thread.load(SeqCst) == thread);
            let unparked_threads =
                self.thread_monitor.iter_threads(process).filter(|&thread| !has_slot(thread));
            threads.extend(unparked_threads.map(|thread| (process, thread)));
        }
        threads
    }

    /// Returns the first ready thread after `previous_thread`, round-robin in order of creation.
    fn find_next_ready(&self, previous_thread: i32) -> Option<&Slot> {
        self.iter_slots(|slot_state| slot_state == state::READY)
            .min_by_key(|slot| compute_creation_order(slot, previous_thread + 1))
    }

    fn find_next_timer(&self) -> Option<&Slot> {
        let timers = self.iter_slots(|slot_state| slot_state == state::WAITING || slot_state == state::ALARM);
        let timers = timers.filter(|slot| slot.deadline.load(SeqCst) != NO_DEADLINE);
        timers.min_by_key(|slot| (slot.deadline.load(SeqCst), compute_creation_order(slot, self.root)))
    }

    /// The preempted thread to resume. Seed 0 takes the one that has waited longest, so threads run in lockstep.
    fn select_preempted(&self) -> Option<&Slot> {
        let mut slots: Vec<_> = self.iter_slots(|slot_state| slot_state == state::PREEMPTED).collect();
        slots.sort_by_key(|slot| slot.sequence_number.load(SeqCst));
        let hash = match self.preemption_seed {
            0 => 0,
            seed => StableHash(seed.into()).with_number(self.memory.preemption_budget.load(SeqCst)).0,
        };
        slots.get((hash as usize).checked_rem(slots.len())?).copied()
    }

    /// Wakes the thread of the slot that `select` returns, and returns the thread's id.
    fn wake_thread(&mut self, select: impl FnOnce(&Self) -> Option<&Slot>) -> Option<i32> {
        let slot = select(self)?;
        let is_alarm = slot.state.load(SeqCst) == state::ALARM;
        let thread = wake_slot(slot);
        self.thread_monitor.on_thread_woken(thread);
        if is_alarm {
            self.on_signal_sent();
        }
        Some(thread)
    }

    fn is_network_idle(&mut self) -> Result<bool, DriverError> {
        let (connections, connection_count) =
            (&self.memory.connections, self.memory.connection_count.load(SeqCst));
        for connection in (std::mem::replace(&mut self.known_connection_count, connection_count)
            ..connection_count)
            .map(|index| &connections[index % connections.len()])
        {
            self.socket_monitor.add_connection(connection);
        }
        let is_idle = self.socket_monitor.is_idle()?;
        let Some(traffic) = self.socket_monitor.read_external_traffic(&self.memory.reply_offsets)? else {
            return Ok(is_idle);
        };
        let next_timer = self.find_wake_time().unwrap_or(Millis::NEVER);
        Ok(self.reply_timer.may_advance_clock(traffic, self.now(), next_timer)? && is_idle)
    }

    /// Sleeps until a thread signals that it is about to block, unless the futex already differs from `idle_count`.
    /// Not every blocking call signals, so the timeout is the age of the current time slice, or `min_timeout`.
    /// Returns the start of that slice.
    fn wait_for_idle_signal(&self, idle_count: u32, slice_start: Instant, min_timeout: Duration) -> Instant {
        let timeout = slice_start.elapsed().clamp(min_timeout, Duration::from_millis(10));
        _ = futex::wait(
            &self.memory.idle_futex,
            futex::Flags::empty(),
            idle_count,
            timeout.try_into().ok().as_ref(),
        );
        if self.memory.idle_futex.load(SeqCst) == idle_count { slice_start } else { Instant::now() }
    }

    /// Frees the slots of threads that were killed while they were blocked.
    fn free_dead_slots(&self) {
        for slot in
            self.memory.slots().iter().filter(|slot| !self.thread_monitor.is_alive(slot.thread.load(SeqCst)))
        {
            slot.state.store(state::FREE, SeqCst);
        }
    }
}

/// Returns a key that sorts threads in order of creation from `first_thread`, even if thread ids have wrapped around.
fn compute_creation_order(slot: &Slot, first_thread: i32) -> u32 {
    slot.thread.load(SeqCst).wrapping_sub(first_thread).cast_unsigned()
}

/// Wakes the thread of `slot` or delivers its alarm, and returns the thread's id.
fn wake_slot(slot: &Slot) -> i32 {
    let (process, thread) = (slot.process.load(SeqCst), slot.thread.load(SeqCst));
    if slot.state.load(SeqCst) != state::ALARM {
        slot.state.store(state::RUNNING, SeqCst);
        shared_memory::send_wake_signal(process, thread);
        return thread;
    }
    match slot.period.load(SeqCst) {
        0 => slot.state.store(state::FREE, SeqCst),
        period => drop(slot.deadline.fetch_add(period, SeqCst)),
    }
    if let Some(process) = Pid::from_raw(process) {
        _ = rustix::process::kill_process(process, Signal::ALARM);
    }
    thread
}

impl ChildClock for VirtualClock {
    fn now(&self) -> Millis {
        Millis(self.memory.now.load(SeqCst))
    }

    fn wait_until_quiescent(
        &mut self,
        root: i32,
        timeout: Duration,
        poll_io: PollIo<'_>,
    ) -> Result<(), DriverError> {
        self.root = root;
        let (start_time, cpu_time) = (Instant::now(), self.thread_monitor.cpu_time);
        let (mut last_thread, mut slice_start) = (root, start_time);
        // Whether the sockets were found idle and drained since a thread last ran.
        let mut is_drained = false;
        loop {
            let idle_count = self.memory.idle_futex.load(SeqCst);
            if self.memory.has_sent_signal.swap(false, SeqCst) {
                self.on_signal_sent();
            }
            let status = self.thread_monitor.scan_threads(root)?;
            if let Some(unsupported_reason) = self.memory.unsupported_reason.take() {
                return Err(DriverError::VirtualTimeUnsupported(unsupported_reason));
            } else if start_time.elapsed() > MAX_WALL_TIME {
                let seconds = MAX_WALL_TIME.as_secs();
                return Err(DriverError::InvalidTarget(format!(
                    "the threads of the target did not all block within {seconds} s of real time"
                )));
            } else if self.thread_monitor.cpu_time - cpu_time > timeout {
                let advice =
                    "If it is only slow, or busy-waits for another thread, run it with `--clock real`";
                let seconds = timeout.as_secs();
                return Err(DriverError::InvalidTarget(format!(
                    "the target is in a busy loop: it used {seconds} s of CPU time without blocking. {advice}"
                )));
            }
            match (status, self.find_next_ready(last_thread).is_some()) {
                (ThreadStatus::Unchanged, false)
                    if is_drained && !self.thread_monitor.has_one_shot_compiler() =>
                {
                    break;
                }
                (ThreadStatus::Unchanged, true) => {
                    let woken_thread = self.wake_thread(|clock| clock.find_next_ready(last_thread));
                    (last_thread, is_drained) = (woken_thread.unwrap_or(last_thread), false);
                    slice_start = self.wait_for_idle_signal(idle_count, Instant::now(), FIRST_POLL_DELAY);
                }
                (ThreadStatus::Changed, true) => is_drained = false,
                (ThreadStatus::Changed | ThreadStatus::Unchanged, false) => {
                    poll_io(Duration::ZERO)?;
                    is_drained = self.is_network_idle()?;
                    if !is_drained {
                        slice_start = self.wait_for_idle_signal(idle_count, slice_start, Duration::ZERO);
                    }
                }
                (ThreadStatus::Running, _) => {
                    is_drained = false;
                    slice_start = self.wait_for_idle_signal(idle_count, slice_start, Duration::ZERO);
                }
            }
        }
        self.free_dead_slots();
        Ok(())
    }

    fn find_wake_time(&self) -> Option<Millis> {
        let timer = self.find_next_timer().map(|slot| Millis(slot.deadline.load(SeqCst)));
        // A preempted thread lets the simulator send everything that is due at the current instant.
        timer.into_iter().chain(self.select_preempted().map(|_| self.now() + Millis(1))).min()
    }

    fn advance(&mut self, not_before: Millis, until: Millis) -> Result<bool, DriverError> {
        self.thread_monitor.verify_preloaded(self.root, MAPPING_NAME)?;
        let deadline = self.find_next_timer().map(|slot| slot.deadline.load(SeqCst));
        // A due timer fires first for any `until`, so that each wake-up recorded in the cache of earlier runs
        // corresponds to one thread.
        let is_timer_due = deadline.is_some_and(|deadline| deadline <= self.now().0);
        if until > self.now() && !is_timer_due && self.wake_thread(Self::select_preempted).is_some() {
            return Ok(true);
        }
        let deadline = deadline.filter(|&deadline| deadline <= until.0);
        self.memory
            .now
            .fetch_max(deadline.map_or(until.0, |deadline| deadline.max(not_before.min(until).0)), SeqCst);
        Ok(deadline.is_some() && self.wake_thread(Self::find_next_timer).is_some())
    }

    fn set_preemption(&mut self, seed: Option<u32>) {
        self.preemption_seed = seed.unwrap_or(0);
        self.memory.preemption_budget.store(seed.map_or(0, |_| MAX_PREEMPTION_COUNT), SeqCst);
    }

    fn on_signal_sent(&mut self) {
        self.thread_monitor.invalidate_threads();
    }

    fn set_pause_count(&mut self, count: u32) {
        self.memory.pause_budget.store(count, SeqCst);
    }

    fn take_paused_process(&mut self) -> Option<i32> {
        Some(self.memory.paused_process_id.swap(0, SeqCst)).filter(|&process| process > 0)
    }

    fn can_create_snapshot(&mut self, processes: &[i32], copy_step_count: usize) -> bool {
        let is_waiting = |slot: &Slot| slot.state.load(SeqCst) == state::WAITING;
        let unparked_threads = self.list_unparked_threads(processes);
        processes.len() <= self.memory.snapshot_processes.len()
            && copy_step_count <= self.memory.copy_steps.len()
            && processes.iter().flat_map(|&process| self.iter_process_slots(process)).all(is_waiting)
            && unparked_threads.iter().all(|&(_, thread)| self.thread_monitor.accepts_signal(thread, PARK_SIGNAL))
            // The kernel must support `PR_GET_TID_ADDRESS`.
            && rustix::thread::get_clear_child_tid_address().is_ok()
    }

    fn park_threads(&mut self, processes: &[i32]) {
        for (process, thread) in self.list_unparked_threads(processes) {
            shared_memory::send_signal(process, thread, PARK_SIGNAL);
        }
        self.on_signal_sent();
    }

    fn begin_snapshot(&mut self, processes: &[i32]) {
        self.memory.set_snapshot_processes(processes);
        self.set_pause_count(0);
        self.snapshot_state = SnapshotState {
            time: self.now().0,
            random_position: self.memory.random_position.load(SeqCst),
            program_index: self.memory.program_index.load(SeqCst),
            port_redirect_count: self.memory.port_redirect_count.load(SeqCst),
        };
    }

    fn suspend_process(&mut self, process: i32, copy_steps: &[CopyStep]) {
        self.memory.set_copy_steps(copy_steps);
        let mut slots: Vec<_> = self.iter_process_slots(process).collect();
        slots.sort_by_key(|slot| compute_creation_order(slot, process));
        for (creation_index, slot) in (0..).zip(slots) {
            slot.sequence_number.store(creation_index, SeqCst);
            slot.state.store(state::SUSPENDING, SeqCst);
            shared_memory::send_wake_signal(process, slot.thread.load(SeqCst));
        }
        self.on_signal_sent();
    }

    fn rewind_to_snapshot(&mut self) {
        self.memory.now.store(self.snapshot_state.time, SeqCst);
        self.memory.random_position.store(self.snapshot_state.random_position, SeqCst);
        self.memory.program_index.store(self.snapshot_state.program_index, SeqCst);
        self.memory.port_redirect_count.store(self.snapshot_state.port_redirect_count, SeqCst);
        self.memory.clear_forks();
        self.socket_monitor.clear();
        self.reply_timer = ReplyTimer::new();
    }

    fn fork_process(&mut self, process: i32, copy_steps: &[CopyStep]) {
        self.memory.set_copy_steps(copy_steps);
        self.wake_thread(|clock| clock.iter_process_slots(process).next());
    }

    fn get_fork(&self, process: i32) -> Option<Result<i32, ExitStatus>> {
        self.memory.get_fork(process)
    }

    fn hide_processes(&mut self, processes: &[i32]) {
        self.memory.hide_processes(processes);
    }
}
