//! Skips the wait for the disk. A run's files are discarded, and a killed process loses nothing that it has written.

use crate::libc;

/// Fails only if `descriptor` is not open.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: i32) -> i32 {
    const F_GETFD: usize = 1;
    // SAFETY: this `fcntl` command takes only integers.
    unsafe { libc::system_call(libc::SYS_FCNTL, [descriptor as usize, F_GETFD, 0, 0, 0, 0]).min(0) as i32 }
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: i32) -> i32 {
    fsync(descriptor)
}
