//! Records each write to an allowed external server (the scenario's `target.allow`), so that the simulator can stop the
//! virtual clock until the server replies.

use core::ffi::c_void;
use core::sync::atomic::Ordering::SeqCst;

use crate::address::Address;
use crate::libc::{self, Opaque};
use crate::{get_settings, shared};

/// If `descriptor` is a TCP socket, stores how many bytes it has received before the write that follows.
pub fn record_write(descriptor: i32) {
    const IPPROTO_TCP: i32 = 6;
    const TCP_INFO: i32 = 11;
    /// The index of `tcpi_bytes_received` in a `tcp_info`, in 64-bit words.
    const RECEIVED_INDEX: usize = 16;
    if get_settings().allowed_servers.is_empty() {
        return;
    }
    let (mut tcp_info, mut address) = ([0u64; RECEIVED_INDEX + 1], [0; 128]);
    let (mut info_length, mut address_length) = (size_of_val(&tcp_info) as u32, address.len() as u32);
    // SAFETY: each buffer is writable for the length that is passed with it.
    libc::preserve_errno(|| unsafe {
        if libc::getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, tcp_info.as_mut_ptr().cast(), &mut info_length)
            == 0
            && libc::getsockname(descriptor, address.as_mut_ptr(), &mut address_length) == 0
            && let Some(Address::Ip(local_address)) = Address::read(address.as_ptr(), address_length)
        {
            shared().reply_offsets[usize::from(local_address.port())]
                .store(tcp_info[RECEIVED_INDEX] + 1, SeqCst);
        }
    });
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `write`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn write(descriptor: i32, data: *const c_void, size: usize) -> isize {
    record_write(descriptor);
    real!(write(descriptor, data, size) -> isize)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `writev`.
#[unsafe(no_mangle)]
unsafe extern "C" fn writev(descriptor: i32, buffers: Opaque, count: i32) -> isize {
    record_write(descriptor);
    real!(writev(descriptor, buffers, count) -> isize)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `send`.
#[unsafe(no_mangle)]
unsafe extern "C" fn send(descriptor: i32, data: Opaque, size: usize, flags: i32) -> isize {
    record_write(descriptor);
    real!(send(descriptor, data, size, flags) -> isize)
}
