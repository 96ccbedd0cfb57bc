//! Kernel timers. `alarm` and `setitimer` use virtual time, and the others are reported as unsupported.
//!
//! A pending alarm is stored in a [`Slot`], a wait record in the memory shared with the simulator.

use core::sync::atomic::Ordering::SeqCst;

use crate::clock::{self, Timespec, Timeval};
use crate::libc::{self, Opaque};
use crate::shared::{Slot, state};
use crate::{scheduler, shared};

/// A period, and then the time to the first expiry.
type TimerSetting<T> = [T; 2];

/// Replaces this process's alarm, and returns the previous one. Values are in milliseconds, with zero for none.
fn set_alarm([period, delay]: TimerSetting<u64>) -> TimerSetting<u64> {
    let is_own_alarm = |slot: &&Slot| {
        slot.state.load(SeqCst) == state::ALARM && slot.process.load(SeqCst) == libc::read_process_id()
    };
    let old_setting = shared().slots().iter().find(is_own_alarm).map_or([0, 0], |slot| {
        let old_setting =
            [slot.period.load(SeqCst), slot.deadline.load(SeqCst).saturating_sub(clock::now()).max(1)];
        slot.state.store(state::FREE, SeqCst);
        old_setting
    });
    if delay > 0 {
        let slot = scheduler::claim_slot(libc::read_process_id(), clock::now().saturating_add(delay));
        slot.period.store(period, SeqCst);
        slot.state.store(state::ALARM, SeqCst);
    }
    old_setting
}

#[unsafe(no_mangle)]
extern "C" fn alarm(seconds: u32) -> u32 {
    set_alarm([0, u64::from(seconds) * 1000])[1].div_ceil(1000) as u32
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `setitimer`.
#[unsafe(no_mangle)]
unsafe extern "C" fn setitimer(
    which: i32,
    new_setting: *const TimerSetting<Timeval>,
    old_setting: *mut TimerSetting<Timeval>,
) -> i32 {
    // The other timer kinds count CPU time.
    const ITIMER_REAL: i32 = 0;
    if which != ITIMER_REAL {
        return real!(setitimer(which, new_setting, old_setting) -> i32);
    }
    let previous = set_alarm(
        new_setting.as_ref().map_or([0, 0], |new_setting| new_setting.map(|time| time.milliseconds())),
    );
    if !old_setting.is_null() {
        *old_setting = previous.map(Timeval::new);
    }
    0
}

/// Reports that the function or option `timer` sets a kernel timer, unless `milliseconds` is zero, which disarms it.
pub fn report_kernel_timer(timer: &str, milliseconds: u64) {
    if milliseconds > 0 {
        shared().unsupported_reason.report(format_args!("it sets a kernel timer with {timer}"));
    }
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `timerfd_settime`.
#[unsafe(no_mangle)]
unsafe extern "C" fn timerfd_settime(
    file: i32,
    flags: i32,
    new_setting: &TimerSetting<Timespec>,
    old_setting: Opaque,
) -> i32 {
    report_kernel_timer("timerfd_settime", new_setting[1].milliseconds());
    real!(timerfd_settime(file, flags, new_setting, old_setting) -> i32)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `timer_settime`.
#[unsafe(no_mangle)]
unsafe extern "C" fn timer_settime(
    timer: Opaque,
    flags: i32,
    new_setting: &TimerSetting<Timespec>,
    old_setting: Opaque,
) -> i32 {
    report_kernel_timer("timer_settime", new_setting[1].milliseconds());
    real!(timer_settime(timer, flags, new_setting, old_setting) -> i32)
}
