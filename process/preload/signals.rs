//! Reports each signal that the application sends, because the simulator does not poll threads that only a signal can
//! wake.
//!
//! Each test run forks a suspended process (a snapshot), and the fork reports the snapshot's ids as its own. The ids
//! that the application passes are therefore converted to those that the kernel knows.

use core::convert::identity;
use core::sync::atomic::Ordering::SeqCst;

use crate::process_ids::{find_zombie, resolve_group_id, resolve_process_id};
use crate::shared;

/// Tells the simulator that a signal has been sent, and returns `result`.
pub fn report_signal<T>(result: T) -> T {
    shared().has_sent_signal.store(true, SeqCst);
    result
}

#[unsafe(no_mangle)]
extern "C" fn kill(process: i32, signal: i32) -> i32 {
    if find_zombie(process).is_some() {
        return 0;
    }
    // SAFETY: the function takes two integers.
    report_signal(unsafe { real!(kill(resolve_process_id(process), signal) -> i32) })
}

macro_rules! replace_signal_functions {
    ($($name:ident($first:ident: $first_type:ty $(, $argument:ident: $type:ty)*) => $resolve:expr;)*) => {$(
        /// # Safety
        /// The arguments must satisfy the contract of glibc's function of this name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($first: $first_type $(, $argument: $type)*) -> i32 {
            report_signal(real!($name($resolve($first) $(, $argument)*) -> i32))
        }
    )*};
}

replace_signal_functions! {
    killpg(group: i32, signal: i32) => resolve_group_id;
    tgkill(process: i32, thread: i32, signal: i32) => resolve_process_id;
    sigqueue(process: i32, signal: i32, value: usize) => resolve_process_id;
    pthread_sigqueue(thread: usize, signal: i32, value: usize) => identity;
    pthread_cancel(thread: usize) => identity;
}
