//! Replaces glibc's clock and sleep functions with versions that use virtual time.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;

use crate::libc::{self, Opaque};
use crate::scheduler::{self, Wait};
use crate::shared;
use crate::shared::NO_DEADLINE;

/// The date when the clock reads zero: the start of 2026, in milliseconds.
const EPOCH_MILLISECONDS: u64 = 1_767_225_600_000;

/// A `timespec` or a `timeval`, which differ only in the unit of `ticks`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Time<const TICKS_PER_MILLISECOND: u64> {
    seconds: i64,
    ticks: i64,
}

pub type Timespec = Time<1_000_000>;
pub type Timeval = Time<1_000>;

impl<const TICKS_PER_MILLISECOND: u64> Time<TICKS_PER_MILLISECOND> {
    pub fn new(milliseconds: u64) -> Self {
        Self {
            seconds: (milliseconds / 1000) as i64,
            ticks: (milliseconds % 1000 * TICKS_PER_MILLISECOND) as i64,
        }
    }

    /// Rounds up, so that no wait ends early.
    pub fn milliseconds(&self) -> u64 {
        let whole_seconds = (self.seconds.max(0) as u64).saturating_mul(1000);
        whole_seconds.saturating_add((self.ticks.max(0) as u64).div_ceil(TICKS_PER_MILLISECOND))
    }
}

/// The virtual time in milliseconds.
pub fn now() -> u64 {
    shared().now.load(SeqCst)
}

/// The deadline for a timeout, which may be absent.
pub fn deadline_after<const TICKS_PER_MILLISECOND: u64>(
    timeout: Option<&Time<TICKS_PER_MILLISECOND>>,
) -> u64 {
    timeout.map_or(NO_DEADLINE, |timeout| now().saturating_add(timeout.milliseconds()))
}

/// The deadline for an absolute time, if any. Its magnitude distinguishes a date from a monotonic time.
pub fn deadline_at(instant: Option<&Timespec>) -> u64 {
    match instant.map(Time::milliseconds) {
        None | Some(NO_DEADLINE) => NO_DEADLINE,
        Some(date) if date > EPOCH_MILLISECONDS / 2 => date.saturating_sub(EPOCH_MILLISECONDS),
        Some(monotonic_time) => monotonic_time,
    }
}

/// Returns the time to the application, and counts the read as part of a possible busy loop.
fn read_clock() -> u64 {
    scheduler::charge_busy_wait_time(1);
    now()
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `clock_gettime`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: i32, time: *mut Timespec) -> i32 {
    match clock {
        // These clock ids count CPU time.
        ..0 | 2 | 3 => return real!(clock_gettime(clock, time) -> i32),
        // These clock ids are the variants of `CLOCK_REALTIME`.
        0 | 5 | 8 | 11 => *time = Time::new(EPOCH_MILLISECONDS + read_clock()),
        _ => *time = Time::new(read_clock()),
    }
    0
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `timespec_get`.
#[unsafe(no_mangle)]
unsafe extern "C" fn timespec_get(time: *mut Timespec, base: i32) -> i32 {
    // Each base, from `TIME_UTC`, is the id of its clock plus one.
    if (1..=4).contains(&base) && clock_gettime(base - 1, time) == 0 { base } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn gettimeofday(time: Option<&mut Timeval>, _zone: Opaque) -> i32 {
    if let Some(time) = time {
        *time = Time::new(EPOCH_MILLISECONDS + read_clock());
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn time(output: Option<&mut u64>) -> u64 {
    let seconds = (EPOCH_MILLISECONDS + read_clock()) / 1000;
    if let Some(output) = output {
        *output = seconds;
    }
    seconds
}

/// Returns the remaining milliseconds, which are zero unless a signal interrupted the sleep.
fn sleep_until(deadline: u64) -> u64 {
    if deadline <= now() {
        scheduler::yield_in_busy_wait();
    }
    while now() < deadline && !Wait::begin(deadline, null_mut()).sleep() {}
    deadline.saturating_sub(now())
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `clock_nanosleep`.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_nanosleep(
    _: i32,
    absolute_flag: i32,
    time: *const Timespec,
    remaining_time: *mut Timespec,
) -> i32 {
    let remaining_milliseconds = sleep_until(if absolute_flag == 0 {
        deadline_after(time.as_ref())
    } else {
        deadline_at(time.as_ref())
    });
    if remaining_milliseconds == 0 {
        return 0;
    }
    if absolute_flag == 0 && !remaining_time.is_null() {
        *remaining_time = Time::new(remaining_milliseconds);
    }
    libc::EINTR
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `nanosleep`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nanosleep(time: *const Timespec, remaining_time: *mut Timespec) -> i32 {
    match clock_nanosleep(0, 0, time, remaining_time) {
        0 => 0,
        error => libc::fail_with_errno(error),
    }
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `usleep`.
#[unsafe(no_mangle)]
unsafe extern "C" fn usleep(microseconds: u32) -> i32 {
    nanosleep(&Time::new(microseconds.div_ceil(1000).into()), null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn sleep(seconds: u32) -> u32 {
    sleep_until(now() + u64::from(seconds) * 1000).div_ceil(1000) as u32
}
