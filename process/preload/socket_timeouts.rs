//! Reports socket timeouts, which the kernel keeps in real time.

use crate::clock::Timeval;
use crate::libc::Opaque;
use crate::timers::report_kernel_timer;

const SOL_SOCKET: i32 = 1;
const SO_RCVTIMEO: i32 = 20;
const SO_SNDTIMEO: i32 = 21;

/// # Safety
/// The arguments must satisfy the contract of glibc's `setsockopt`.
#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(socket: i32, level: i32, option: i32, value: Opaque, length: u32) -> i32 {
    let result = real!(setsockopt(socket, level, option, value, length) -> i32);
    if let (0, SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO) = (result, level, option) {
        report_kernel_timer(
            "SO_RCVTIMEO or SO_SNDTIMEO",
            value.cast::<Timeval>().read_unaligned().milliseconds(),
        );
    }
    result
}
