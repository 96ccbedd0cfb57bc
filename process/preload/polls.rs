//! Replaces the glibc functions that wait for file descriptors to become ready.

use core::ptr::{from_ref, null, null_mut};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use crate::clock::{self, Timespec, Timeval};
use crate::libc::{self, Opaque, SignalSet};
use crate::scheduler::{self, Wait};
use crate::shared;

/// A `pollfd`.
#[repr(C)]
struct PollDescriptor {
    descriptor: i32,
    events: i16,
    returned_events: i16,
}

/// Alternates `poll_once`, which never blocks, with `block`, which has no timeout and consumes no events.
///
/// The caller therefore gets the state at the time when it is scheduled, not when the kernel woke it.
fn wait_until_ready(deadline: u64, poll_once: impl Fn() -> i32, block: impl Fn() -> i32) -> i32 {
    // An event loop that never blocks may be waiting for another thread, so it yields periodically.
    static POLLS_WITHOUT_BLOCKING: AtomicU32 = AtomicU32::new(0);
    if POLLS_WITHOUT_BLOCKING.fetch_add(1, SeqCst) % 64 == 63 {
        scheduler::yield_thread();
    }
    scheduler::preempt_thread();
    scheduler::charge_busy_wait_time(scheduler::SYSTEM_CALL_MICROSECONDS);
    loop {
        let ready_count = poll_once();
        if ready_count != 0 || deadline <= clock::now() {
            return ready_count;
        }
        POLLS_WITHOUT_BLOCKING.store(0, SeqCst);
        let wait = Wait::begin(deadline, null_mut());
        let block_result = block();
        if wait.resume() && block_result < 0 {
            return block_result;
        }
    }
}

/// Calls `wait` with the caller's signal mask, if there is one, with the simulator's wake signal unblocked.
fn call_with_signal_mask(mask: Option<&SignalSet>, wait: impl Fn(*const SignalSet) -> i32) -> i32 {
    let Some(&(mut mask)) = mask else { return wait(null()) };
    mask[0] &= !scheduler::WAKE_SIGNAL_BIT;
    wait(&mask)
}

/// Converts a timeout in milliseconds, where a negative value means no timeout.
fn convert_timeout(milliseconds: i32) -> Option<Timespec> {
    milliseconds.try_into().ok().map(Timespec::new)
}

/// # Safety
/// `descriptors` must point to `count` writable elements.
unsafe fn block_on_descriptors(
    descriptors: *mut PollDescriptor,
    count: u64,
    mask: Option<&SignalSet>,
) -> i32 {
    call_with_signal_mask(mask, |mask| real!(ppoll(descriptors, count, null::<Timespec>(), mask) -> i32))
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `ppoll`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ppoll(
    descriptors: *mut PollDescriptor,
    count: u64,
    timeout: Option<&Timespec>,
    mask: Option<&SignalSet>,
) -> i32 {
    wait_until_ready(
        clock::deadline_after(timeout),
        || real!(poll(descriptors, count, 0) -> i32),
        || block_on_descriptors(descriptors, count, mask),
    )
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `poll`.
#[unsafe(no_mangle)]
unsafe extern "C" fn poll(descriptors: *mut PollDescriptor, count: u64, milliseconds: i32) -> i32 {
    ppoll(descriptors, count, convert_timeout(milliseconds).as_ref(), None)
}

/// The name under which `_FORTIFY_SOURCE` calls `poll`.
///
/// # Safety
/// The arguments must satisfy the contract of glibc's `poll`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __poll_chk(
    descriptors: *mut PollDescriptor,
    count: u64,
    milliseconds: i32,
    _size: usize,
) -> i32 {
    poll(descriptors, count, milliseconds)
}

/// The name under which `_FORTIFY_SOURCE` calls `ppoll`.
///
/// # Safety
/// The arguments must satisfy the contract of glibc's `ppoll`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __ppoll_chk(
    descriptors: *mut PollDescriptor,
    count: u64,
    timeout: Option<&Timespec>,
    mask: Option<&SignalSet>,
    _size: usize,
) -> i32 {
    ppoll(descriptors, count, timeout, mask)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `epoll_pwait2`.
#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_pwait2(
    descriptor: i32,
    events: Opaque,
    max_events: i32,
    timeout: Option<&Timespec>,
    mask: Option<&SignalSet>,
) -> i32 {
    const POLLIN: i16 = 1;
    let poll_once = || real!(epoll_wait(descriptor, events, max_events, 0) -> i32);
    let block = || {
        block_on_descriptors(&mut PollDescriptor { descriptor, events: POLLIN, returned_events: 0 }, 1, mask)
    };
    wait_until_ready(clock::deadline_after(timeout), poll_once, block)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `epoll_pwait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_pwait(
    descriptor: i32,
    events: Opaque,
    max_events: i32,
    timeout: i32,
    mask: Option<&SignalSet>,
) -> i32 {
    epoll_pwait2(descriptor, events, max_events, convert_timeout(timeout).as_ref(), mask)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `epoll_wait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(descriptor: i32, events: Opaque, max_events: i32, milliseconds: i32) -> i32 {
    epoll_pwait(descriptor, events, max_events, milliseconds, None)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `pselect`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pselect(
    count: i32,
    read: *mut u8,
    write: *mut u8,
    error: *mut u8,
    timeout: Option<&Timespec>,
    mask: Option<&SignalSet>,
) -> i32 {
    // Each call overwrites the sets, so each starts from a copy.
    let mut saved_sets = [[0u8; 1024]; 3];
    let length = (count.max(0) as usize).div_ceil(8);
    if length > saved_sets[0].len() {
        shared().unsupported_reason.report(format_args!("it calls select on {count} descriptors"));
        return libc::fail_with_errno(libc::ENOSYS);
    }
    let sets = [read, write, error];
    for (set, copy) in sets.iter().zip(&mut saved_sets).filter(|(set, _)| !set.is_null()) {
        set.copy_to(copy.as_mut_ptr(), length);
    }
    let call_pselect = |timeout: *const Timespec, mask: *const SignalSet| {
        for (set, copy) in sets.iter().zip(&saved_sets).filter(|(set, _)| !set.is_null()) {
            set.copy_from(copy.as_ptr(), length);
        }
        real!(pselect(count, read, write, error, timeout, mask) -> i32)
    };
    let poll_once = || call_pselect(from_ref(&Timespec::new(0)), null());
    wait_until_ready(clock::deadline_after(timeout), poll_once, || {
        call_with_signal_mask(mask, |mask| call_pselect(null(), mask))
    })
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `select`.
#[unsafe(no_mangle)]
unsafe extern "C" fn select(
    count: i32,
    read: *mut u8,
    write: *mut u8,
    error: *mut u8,
    timeout: Option<&mut Timeval>,
) -> i32 {
    let deadline = clock::deadline_after(timeout.as_deref());
    let timespec = timeout.as_ref().map(|timeout| Timespec::new(timeout.milliseconds()));
    let ready_count = pselect(count, read, write, error, timespec.as_ref(), None);
    if let Some(remaining) = timeout {
        *remaining = Timeval::new(deadline.saturating_sub(clock::now()));
    }
    ready_count
}
