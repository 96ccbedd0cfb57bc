//! Cooperative thread scheduling: a thread that has blocked runs again only when the simulator wakes it.
//!
//! The simulator signals a thread only after proving that it is blocked, so no wake-up can be lost between the thread's
//! last read of its [`Slot`] (its wait record in shared memory) and its sleep.

use core::ptr::null_mut;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use crate::libc::{self, Opaque, SignalAction, SignalSet};
use crate::shared::{NO_DEADLINE, PARK_SIGNAL, Slot, WAKE_SIGNAL, state};
use crate::{shared, snapshot};

/// [`WAKE_SIGNAL`] as a bit in the first word of a signal set.
pub const WAKE_SIGNAL_BIT: u64 = 1 << (WAKE_SIGNAL - 1);

/// An estimate of the time that this process has spent reading the clock or polling since it last blocked.
static SPIN_MICROSECONDS: AtomicU64 = AtomicU64::new(0);

/// Installs the handlers of [`WAKE_SIGNAL`] and [`PARK_SIGNAL`].
pub fn install_handlers() {
    const SA_RESTART: i32 = 0x1000_0000;
    /// Only interrupts a system call.
    extern "C" fn interrupt_call(_: i32) {}
    /// Waits where the thread can be suspended for a process snapshot. In a fork of that snapshot, the interrupted
    /// system call then restarts.
    extern "C" fn park_thread(_: i32) {
        libc::preserve_errno(wait_until_woken);
    }
    let handlers =
        [(WAKE_SIGNAL, interrupt_call as extern "C" fn(i32), 0), (PARK_SIGNAL, park_thread, SA_RESTART)];
    for (signal, handler, flags) in handlers {
        let action = SignalAction { handler, mask: [0; 16], flags, restorer: 0 };
        // SAFETY: `action` is a valid `sigaction`, and its handler takes no lock.
        unsafe { libc::sigaction(signal, &action, null_mut()) };
    }
}

/// Takes a free slot, which the simulator ignores until its state is set.
pub fn claim_slot(thread: i32, deadline: u64) -> &'static Slot {
    let try_claim =
        |slot: &Slot| slot.state.compare_exchange(state::FREE, state::RUNNING, SeqCst, SeqCst).is_ok();
    let Some((index, slot)) = shared().slots.iter().enumerate().find(|(_, slot)| try_claim(slot)) else {
        shared()
            .unsupported_reason
            .report(format_args!("it has more than {} waiting threads", shared().slots.len()));
        loop {
            libc::pause();
        }
    };
    shared().used_slot_count.fetch_max(index + 1, SeqCst);
    slot.process.store(libc::read_process_id(), SeqCst);
    slot.thread.store(thread, SeqCst);
    slot.deadline.store(deadline, SeqCst);
    slot
}

/// A wait that is registered in a slot.
pub struct Wait(&'static Slot);

impl Wait {
    /// Registers a wait that ends at `deadline`, or through [`wake_waiters`] if `wait_address` is not null.
    pub fn begin(deadline: u64, wait_address: Opaque) -> Self {
        SPIN_MICROSECONDS.store(0, SeqCst);
        let wait = Self::register(deadline, wait_address);
        notify_simulator();
        wait
    }

    fn register(deadline: u64, wait_address: Opaque) -> Self {
        let mut signals: SignalSet = [0; 16];
        signals[0] = WAKE_SIGNAL_BIT;
        // SAFETY: `signals` is a valid `sigset_t`, and `gettid` takes no arguments.
        let thread = unsafe {
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, null_mut());
            libc::system_call(libc::SYS_GETTID, [0; 6])
        };
        let slot = claim_slot(thread as i32, deadline);
        slot.wait_address.store(wait_address.addr(), SeqCst);
        slot.sequence_number.store(shared().wait_count.fetch_add(1, SeqCst), SeqCst);
        slot.state.store(state::WAITING, SeqCst);
        Self(slot)
    }

    /// Sleeps until the wait ends. Returns whether one of the application's own signals ended it.
    pub fn sleep(self) -> bool {
        libc::preserve_errno(|| libc::pause());
        self.resume()
    }

    /// Waits to be scheduled after blocking in the kernel. Returns whether the thread was unblocked without the
    /// simulator.
    pub fn resume(self) -> bool {
        let is_scheduled = || matches!(self.0.state.load(SeqCst), state::RUNNING | state::SUSPENDING);
        let woke_without_simulator = !is_scheduled();
        make_ready(self.0);
        while !is_scheduled() {
            notify_simulator();
            libc::preserve_errno(|| libc::pause());
        }
        let creation_index =
            (self.0.state.load(SeqCst) == state::SUSPENDING).then(|| self.0.sequence_number.load(SeqCst));
        self.release();
        if let Some(creation_index) = creation_index {
            // SAFETY: the simulator sets `SUSPENDING` on all threads of a process together and numbers them from zero.
            // It wakes the fork server only once the process is quiescent.
            libc::preserve_errno(|| unsafe {
                snapshot::suspend_thread(creation_index as usize, wait_until_woken)
            });
            yield_thread();
        }
        woke_without_simulator
    }

    /// Frees the slot.
    pub fn release(self) {
        self.0.state.store(state::FREE, SeqCst);
    }
}

fn wait_until_woken() {
    while Wait::begin(NO_DEADLINE, null_mut()).sleep() {}
}

/// Tells the simulator that a thread is about to block. This is only a hint, since the simulator also polls.
fn notify_simulator() {
    let idle_futex = &shared().idle_futex;
    idle_futex.fetch_add(1, SeqCst);
    // SAFETY: the futex is in the shared memory, which is never unmapped.
    unsafe { libc::system_call(libc::SYS_FUTEX, [idle_futex.as_ptr().addr(), libc::FUTEX_WAKE, 1, 0, 0, 0]) };
}

fn make_ready(slot: &Slot) {
    _ = slot.state.compare_exchange(state::WAITING, state::READY, SeqCst, SeqCst);
}

/// Marks the first thread that waits on `wait_address` as ready, or all of them if `wakes_all` is set.
pub fn wake_waiters(wait_address: Opaque, wakes_all: bool) {
    // Shared memory has a different address in each process, but the same offset in its page. A waiter that is woken
    // spuriously waits again.
    const PAGE_SIZE: usize = 4096;
    let mut earliest_waiter: Option<&Slot> = None;
    for slot in shared().slots() {
        let slot_address = slot.wait_address.load(SeqCst);
        if slot.state.load(SeqCst) != state::WAITING
            || slot_address == 0
            || slot_address % PAGE_SIZE != wait_address.addr() % PAGE_SIZE
        {
            continue;
        }
        let is_same_address = slot_address == wait_address.addr();
        if slot.process.load(SeqCst) != libc::read_process_id() || is_same_address && wakes_all {
            make_ready(slot);
        } else if is_same_address
            && earliest_waiter.is_none_or(|earliest_waiter| {
                slot.sequence_number.load(SeqCst) < earliest_waiter.sequence_number.load(SeqCst)
            })
        {
            earliest_waiter = Some(slot);
        }
    }
    if let Some(slot) = earliest_waiter {
        make_ready(slot);
    }
}

/// Lets every other ready thread run before this one continues.
pub extern "C" fn yield_thread() {
    Wait::register(NO_DEADLINE, null_mut()).resume();
}

/// Adds the cost of one clock read or poll, so that time passes for code that busy-waits on them.
///
/// Ordinary code stays within the grace period. After it, virtual time advances at about real speed, and doubles its
/// speed with each further second.
pub fn charge_busy_wait_time(microseconds: u64) {
    const GRACE_MICROSECONDS: u64 = 20_000;
    let previous_total = SPIN_MICROSECONDS.fetch_add(microseconds, SeqCst);
    let new_total = previous_total + microseconds;
    if new_total > GRACE_MICROSECONDS && new_total / 1000 > previous_total / 1000 {
        let seconds = new_total / 1_000_000;
        Wait::register(shared().now.load(SeqCst) + (1 << seconds.min(20)), null_mut()).sleep();
    }
}

/// The cost that [`charge_busy_wait_time`] is given for one system call and the loop around it.
pub const SYSTEM_CALL_MICROSECONDS: u64 = 20;

/// Preempts this thread if `preemption_budget` is above zero, and returns whether it did. The caller must hold no
/// pthread mutex, since the kernel would schedule the threads that wait for the mutex.
pub fn preempt_thread() -> bool {
    let has_budget =
        shared().preemption_budget.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok();
    if has_budget {
        let wait = Wait::register(NO_DEADLINE, null_mut());
        wait.0.state.store(state::PREEMPTED, SeqCst);
        wait.resume();
    }
    has_budget
}

/// Yields at the application's request, which may be part of a busy loop.
pub fn yield_in_busy_wait() {
    if !preempt_thread() {
        charge_busy_wait_time(SYSTEM_CALL_MICROSECONDS);
        yield_thread();
    }
}

#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> i32 {
    yield_in_busy_wait();
    0
}

type Routine = unsafe extern "C" fn(Opaque) -> Opaque;

/// # Safety
/// The arguments must satisfy the contract of glibc's `pthread_create`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: Opaque,
    attributes: Opaque,
    routine: Routine,
    argument: Opaque,
) -> i32 {
    /// # Safety
    /// `routine_allocation` must be a `malloc` allocation with a routine and its argument. This function frees it.
    unsafe extern "C" fn run_when_scheduled(routine_allocation: Opaque) -> Opaque {
        yield_thread();
        let (routine, argument) = routine_allocation.cast::<(Routine, Opaque)>().read();
        libc::free(routine_allocation);
        let result = routine(argument);
        notify_simulator();
        result
    }
    let routine_allocation = libc::malloc(size_of::<(Routine, Opaque)>());
    if routine_allocation.is_null() {
        return libc::EAGAIN;
    }
    routine_allocation.cast::<(Routine, Opaque)>().write((routine, argument));
    let error =
        real!(pthread_create(thread, attributes, run_when_scheduled as Routine, routine_allocation) -> i32);
    if error != 0 {
        libc::free(routine_allocation);
    }
    error
}
