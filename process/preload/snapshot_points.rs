//! Pauses start-up before each call that creates a resource which forked processes could not share. The simulator can
//! then take a snapshot (suspend the process, to fork it for each test run) at the last such point, if it cannot take
//! one when start-up has finished.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;

use crate::process_ids::keep_thread_id;
use crate::scheduler::Wait;
use crate::{clock, libc, shared};

/// Waits for the simulator, if it has asked for another pause.
pub fn pause_for_snapshot() {
    let has_budget = shared().pause_budget.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok();
    if has_budget {
        shared().paused_process_id.store(libc::read_process_id(), SeqCst);
        libc::preserve_errno(|| keep_thread_id(|| while Wait::begin(clock::now(), null_mut()).sleep() {}));
    }
}

macro_rules! pause_before_functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// The arguments must satisfy the contract of glibc's function of this name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            pause_for_snapshot();
            real!($name($($argument),*) -> i32)
        }
    )*};
}

pause_before_functions! {
    socket(family: i32, socket_type: i32, protocol: i32);
    socketpair(family: i32, socket_type: i32, protocol: i32, descriptors: *mut i32);
    pipe(descriptors: *mut i32);
    pipe2(descriptors: *mut i32, flags: i32);
}
