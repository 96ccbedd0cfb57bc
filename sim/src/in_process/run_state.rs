//! The state that the event loop and an agent runtime's ports (I/O interfaces) share: the `World` (the simulated
//! environment) behind a mutex, and the wakers of pending operations.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use stormlab_mock_model::wire::Provider;
use stormlab_ports::{InMemoryStore, Millis, Model};
use tokio::time::{Instant, Sleep};

use crate::clock::Clock;
use crate::ids::{OperationId, TaskId};
use crate::run::Run;
use crate::scenario::CompiledScenario;
use crate::world::{DriverCommand, World};

/// Tokio's paused clock jumps to the next timer. The event loop sets one with this delay, so a jump of more than half
/// the delay means that the runtime had no timer of its own.
const DEADLOCK_DETECTION_DELAY: Millis = Millis::seconds(365 * 24 * 3600);
/// After this many clock jumps for the runtime's own timers between two commands, the clock advances in large steps.
const MAX_CLOCK_JUMPS: u32 = 10_000;
const LARGE_STEPS_NOTE: &str = "the runtime's timers fired over 10,000 times with no other activity, so the clock of \
                                such a run advances in large steps, and its timers fire late";

thread_local! {
    static CURRENT: RefCell<Option<Arc<SharedRunState>>> = const { RefCell::new(None) };
}

pub(super) struct SharedRunState {
    pub clock: Clock,
    pub compiled: Arc<CompiledScenario>,
    /// The model client that was created each time a task was sent to the runtime, with that task.
    pub task_models: Mutex<Vec<(Weak<dyn Model>, TaskId)>>,
    pub store: InMemoryStore,
    /// The provider behind every transport of the run.
    pub provider: Mutex<Provider>,
    inner: Mutex<LockedState>,
}

struct LockedState {
    world: World,
    now: Millis,
    /// The number of times that the runtime has been killed (dropped and recreated, to simulate a process crash).
    generation: u32,
    /// An instant of the current tokio runtime's clock, with the run's time at that instant.
    clock_origin: Option<(Instant, Millis)>,
    status: RunStatus,
    mailboxes: FxHashMap<OperationId, Mailbox>,
    /// The waker of the event loop, and the time that it sleeps until.
    sleeping_loop: Option<(Waker, Millis)>,
    /// The number of times that a command has become due.
    loop_iteration_count: u64,
    /// The number of clock jumps since a command last became due. Once above the maximum, it stays there.
    clock_jump_count: u32,
    /// The real time spent inside the world, if the run measures CPU time.
    world_time: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RunStatus {
    Running,
    Finished,
    /// The watchdog has aborted the run, because the run made no progress.
    Abandoned,
}

/// The commands for one operation that its future has not received yet.
#[derive(Default)]
struct Mailbox {
    commands: VecDeque<DriverCommand>,
    waker: Option<Waker>,
}

impl LockedState {
    fn get_clock_origin(&mut self) -> (Instant, Millis) {
        *self.clock_origin.get_or_insert_with(|| (Instant::now(), self.now))
    }

    /// Sets `now` from tokio's clock, and returns it.
    fn update_time(&mut self) -> Millis {
        let (origin_instant, origin_time) = self.get_clock_origin();
        self.now = self.now.max(origin_time + origin_instant.elapsed().into());
        self.now
    }

    /// Wakes the event loop if `predicate` holds for the time that it sleeps until.
    fn wake_loop_if(&mut self, predicate: impl FnOnce(Millis) -> bool) {
        if let Some((waker, _)) = self.sleeping_loop.take_if(|(_, wake_time)| predicate(*wake_time)) {
            waker.wake();
        }
    }
}

impl SharedRunState {
    pub fn new(world: World, measures_cpu: bool) -> Self {
        Self {
            clock: world.run().trace.clock,
            compiled: world.run().compiled.clone(),
            task_models: Mutex::default(),
            provider: Mutex::default(),
            store: InMemoryStore::default(),
            inner: Mutex::new(LockedState {
                world,
                now: Millis::ZERO,
                generation: 0,
                clock_origin: None,
                status: RunStatus::Running,
                mailboxes: FxHashMap::default(),
                sleeping_loop: None,
                loop_iteration_count: 0,
                clock_jump_count: 0,
                world_time: measures_cpu.then_some(Duration::ZERO),
            }),
        }
    }

    /// The state of the run that this thread belongs to.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    pub fn set_current(state: Option<Arc<Self>>) {
        CURRENT.set(state);
    }

    /// The number of times that the runtime has been killed. The ports of an earlier generation have no effect.
    pub fn get_generation(&self) -> u32 {
        self.inner.lock().generation
    }

    /// Disconnects the ports of the current runtime, and then calls `shut_down` to drop its tasks.
    pub fn kill_runtime(&self, shut_down: impl FnOnce()) {
        self.inner.lock().generation += 1;
        shut_down();
        let inner = &mut *self.inner.lock();
        (inner.clock_origin, inner.sleeping_loop) = (None, None);
    }

    /// Locks the state. A thread of an abandoned run blocks here for ever.
    fn lock_running_state(&self) -> MutexGuard<'_, LockedState> {
        let inner = self.inner.lock();
        let status = inner.status;
        if status != RunStatus::Running {
            drop(inner);
            assert!(status == RunStatus::Abandoned, "these ports belong to a run that has ended");
            loop {
                std::thread::park();
            }
        }
        inner
    }

    /// Ends the run, and returns its world.
    pub fn finish_run(&self) -> World {
        let mut inner = self.inner.lock();
        inner.status = RunStatus::Finished;
        inner.world.take()
    }

    /// Calls `action` with the world and the time, and wakes the event loop if a command is now due sooner.
    pub fn with_world<T>(&self, action: impl FnOnce(&mut World, Millis) -> T) -> T {
        let inner = &mut *self.lock_running_state();
        let now = inner.update_time();
        let action_start = inner.world_time.map(|_| std::time::Instant::now());
        let result = action(&mut inner.world, now);
        if let (Some(world_time), Some(action_start)) = (&mut inner.world_time, action_start) {
            *world_time += action_start.elapsed();
        }
        let next_event_time = inner.world.next_event_time();
        inner.wake_loop_if(|wake_time| next_event_time < wake_time);
        result
    }

    /// If the run measures CPU time, records the part of `total_time` that was spent outside the world.
    pub fn record_cpu_time(&self, total_time: Duration) {
        let inner = &mut *self.lock_running_state();
        if let Some(world_time) = inner.world_time {
            inner.world.record_cpu_time(total_time.saturating_sub(world_time));
        }
    }

    /// Records a panic of the target. Returns `false` for a panic inside the world, which is Stormlab's own.
    pub fn try_record_panic(&self, message: String) -> bool {
        // Another thread holds the lock only briefly, but if the panicking thread holds it, it is never released.
        let Some(mut inner) = self.inner.try_lock_for(Duration::from_secs(5)) else { return false };
        let now = inner.update_time();
        inner.world.on_panic(now, message);
        true
    }

    /// A value that changes whenever the run makes progress.
    pub fn get_progress_counter(&self) -> (Millis, u64) {
        let inner = self.inner.lock();
        (inner.now, inner.loop_iteration_count)
    }

    /// Abandons the run from another thread. If the runtime still yields, the event loop's next step parks its thread.
    pub fn abandon_run(&self) -> Run {
        let inner = &mut *self.inner.lock();
        inner.world.on_spin(inner.now);
        inner.status = RunStatus::Abandoned;
        inner.wake_loop_if(|_| true);
        inner.world.run().clone()
    }

    /// Called after the paused clock may have jumped, before any task has run. Detects timeouts and deadlocks.
    pub fn on_thread_unpark(&self) {
        let inner = &mut *self.lock_running_state();
        let previous_time = inner.now;
        let now = inner.update_time();
        let deadline = inner.world.next_event_time();
        if inner.world.is_waiting_for_target() && now > deadline {
            if now > deadline + DEADLOCK_DETECTION_DELAY / 2 {
                inner.world.on_deadlock(deadline);
            }
            inner.world.pop_due_command(deadline);
            inner.wake_loop_if(|_| true);
        }
        inner.clock_jump_count = inner.clock_jump_count.saturating_add(u32::from(now > previous_time));
        if inner.clock_jump_count > MAX_CLOCK_JUMPS {
            inner.world.add_note(LARGE_STEPS_NOTE);
            inner.wake_loop_if(|_| true);
        }
    }

    /// Sleeps until a command is due, or until the clock must advance in large steps.
    pub async fn wait_until_command_due(&self, mut timer: Pin<&mut Sleep>) {
        std::future::poll_fn(|context| {
            let mut inner = self.lock_running_state();
            let (now, due_time) = (inner.update_time(), inner.world.next_event_time());
            inner.sleeping_loop = None;
            if inner.clock_jump_count > MAX_CLOCK_JUMPS {
                return Poll::Ready(());
            }
            if due_time <= now {
                inner.loop_iteration_count += 1;
                inner.clock_jump_count = 0;
                return Poll::Ready(());
            }
            // With the driver's own timer far away, the clock's next jump shows whether the runtime has any timer.
            let should_detect_deadlock = self.clock == Clock::Virtual && inner.world.is_waiting_for_target();
            let wake_time =
                if should_detect_deadlock { due_time + DEADLOCK_DETECTION_DELAY } else { due_time };
            inner.sleeping_loop = Some((context.waker().clone(), wake_time));
            let (origin_instant, origin_time) = inner.get_clock_origin();
            timer.as_mut().reset(origin_instant + (wake_time - origin_time).into());
            timer.as_mut().poll(context)
        })
        .await;
    }

    /// Unless a command is due, returns the time since the last event and the time until the next command.
    pub fn measure_remaining_wait(&self) -> Option<(Millis, Millis)> {
        let inner = &mut *self.lock_running_state();
        let due_time = inner.world.next_event_time();
        let is_early = inner.now < due_time && inner.update_time() < due_time;
        is_early.then(|| (inner.now - inner.world.run().trace.last_position().time, due_time - inner.now))
    }

    /// Passes `command` to the future of the operation `id`.
    pub fn deliver_command(&self, id: OperationId, command: DriverCommand) {
        let mut inner = self.lock_running_state();
        let mailbox = inner.mailboxes.entry(id).or_default();
        mailbox.commands.push_back(command);
        if let Some(waker) = mailbox.waker.take() {
            waker.wake();
        }
    }

    /// Calls `report_start` to report a new operation to the world, and returns the handle that awaits it.
    pub fn start_operation(
        self: &Arc<Self>,
        report_start: impl FnOnce(&mut World, Millis) -> OperationId,
    ) -> PendingOperation {
        PendingOperation { state: self.clone(), id: self.with_world(report_start) }
    }
}

/// Receives the world's commands for one operation. Dropping it before the last command abandons the operation.
pub(super) struct PendingOperation {
    pub state: Arc<SharedRunState>,
    pub id: OperationId,
}

impl PendingOperation {
    pub fn poll_command(&self, context: &Context<'_>) -> Poll<DriverCommand> {
        let mut inner = self.state.lock_running_state();
        let mailbox = inner.mailboxes.entry(self.id).or_default();
        if let Some(command) = mailbox.commands.pop_front() {
            return Poll::Ready(command);
        }
        mailbox.waker = Some(context.waker().clone());
        Poll::Pending
    }

    pub async fn next_command(&self) -> DriverCommand {
        std::future::poll_fn(|context| self.poll_command(context)).await
    }
}

impl Drop for PendingOperation {
    fn drop(&mut self) {
        let inner = &mut *self.state.inner.lock();
        inner.mailboxes.remove(&self.id);
        if inner.status == RunStatus::Running && inner.world.run().operation_state(self.id).is_pending() {
            let now = inner.update_time();
            inner.world.on_operation_abandoned(now, self.id);
        }
    }
}
