//! Ignores `MADV_DONTFORK`. V8 sets it on its heap, which must survive when the simulator forks the suspended
//! application for each test run.

use crate::libc::{self, Opaque};

/// # Safety
/// The arguments must satisfy the contract of glibc's `madvise`.
#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: Opaque, length: usize, advice: i32) -> i32 {
    const DONT_FORK: i32 = 10;
    if advice == DONT_FORK {
        return 0;
    }
    libc::system_call(libc::SYS_MADVISE, [start.addr(), length, advice as usize, 0, 0, 0]) as i32
}
