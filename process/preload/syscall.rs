//! Replaces glibc's `syscall`, through which programs make the system calls that older glibc versions have no wrapper
//! for.

#[cfg(not(real_clock))]
use crate::{clock, locks, process_ids, random, signals};
use crate::{files, libc, stat};

/// glibc's function is variadic, but on x86-64 and AArch64 this signature has the same calling convention.
///
/// # Safety
/// The arguments must satisfy the contract of glibc's `syscall`.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: i64, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> i64 {
    match number {
        #[cfg(not(real_clock))]
        libc::SYS_FUTEX => locks::call_futex([a, b, c, d, e, f]),
        #[cfg(not(real_clock))]
        libc::SYS_GETRANDOM => random::getrandom(a as _, b, 0) as i64,
        #[cfg(not(real_clock))]
        libc::SYS_CLOCK_GETTIME => clock::clock_gettime(a as _, b as _).into(),
        #[cfg(not(real_clock))]
        _ if libc::SYS_SEND_SIGNAL.contains(&number) => {
            signals::report_signal(libc::system_call(number, [a, b, c, d, e, f]))
        }
        #[cfg(not(real_clock))]
        libc::SYS_PIDFD_OPEN => {
            libc::system_call(number, [process_ids::resolve_process_id(a as i32) as usize, b, 0, 0, 0, 0])
        }
        libc::SYS_STATX => stat::statx(a as i32, b as _, c as i32, d as u32, e as _).into(),
        libc::SYS_OPENAT => files::openat(a as i32, b as _, c as i32, d as u32).into(),
        libc::SYS_RENAMEAT2 => files::renameat2(a as i32, b as _, c as i32, d as _, e as u32).into(),
        // These system calls would bypass this library, and callers fall back on `openat`, threads and epoll.
        libc::SYS_OPENAT2 | libc::SYS_IO_URING_SETUP => libc::fail_with_errno(libc::ENOSYS).into(),
        _ => libc::system_call(number, [a, b, c, d, e, f]),
    }
}
