//! The outbound connection filter. It refuses traffic to any server that is neither part of the test run nor on the
//! scenario's allow list (`target.allow`), and records the application's TCP connections.
//!
//! `service_port` is the port on which the simulator sends tasks to an application that is an HTTP service.

use core::ffi::CStr;
use core::sync::atomic::Ordering::SeqCst;

use crate::address::Address;
use crate::libc::{self, Opaque};
use crate::overlay::Access;
use crate::path::PathBuffer;
use crate::port_redirects::{
    add_redirect, can_redirect, copy_with_port, find_real_port, find_requested_port, is_local,
    read_local_port,
};
use crate::shared::hash_socket_name;
use crate::{allow_list, files, get_settings, shared};

impl Address<'_> {
    /// The index of this address in `Shared::local_addresses`.
    fn get_table_index(&self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Unix(path) => hash_socket_name(path),
        }
    }

    fn is_bound_by_application(&self) -> bool {
        let is_remote = matches!(self, Self::Ip(destination) if !is_local(destination.ip()));
        !is_remote && shared().local_addresses[usize::from(self.get_table_index())].load(SeqCst)
    }

    fn is_allowed(&self) -> bool {
        match self {
            Self::Ip(address) => libc::preserve_errno(|| allow_list::allows_address(*address)),
            Self::Unix(path) => allow_list::allows_socket_path(path),
        }
    }
}

/// Returns whether to refuse traffic to this `sockaddr`. A refusal is reported to the simulator, and sets `errno`.
///
/// # Safety
/// `address` must be null, or readable for `length` bytes.
unsafe fn should_refuse(address: *const u8, length: u32) -> bool {
    let Some(external_address) = Address::read(address, length)
        .filter(|destination| !destination.is_bound_by_application() && !destination.is_allowed())
    else {
        return false;
    };
    shared().refused_address.report(format_args!("{external_address}"));
    libc::fail_with_errno(libc::ECONNREFUSED);
    true
}

/// Allows the run to connect to the local address of `socket`, and returns its port.
///
/// # Safety
/// `socket` must be a descriptor that the caller owns.
unsafe fn allow_local_address(socket: i32) -> Option<u16> {
    let (mut local_address, mut length) = ([0; 128], 128);
    libc::preserve_errno(|| libc::getsockname(socket, local_address.as_mut_ptr(), &mut length));
    let table_index = Address::read(local_address.as_ptr(), length)?.get_table_index();
    shared().local_addresses[usize::from(table_index)].store(true, SeqCst);
    Some(table_index)
}

/// Disables Nagle's algorithm, which delays bytes for 40 ms of real time. Returns whether `socket` is TCP.
///
/// # Safety
/// `socket` must be a descriptor that the caller owns.
unsafe fn set_tcp_nodelay(socket: i32) -> bool {
    const IPPROTO_TCP: i32 = 6;
    const TCP_NODELAY: i32 = 1;
    libc::preserve_errno(|| real!(setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &1, 4) -> i32) == 0)
}

/// Runs `call` on a `sockaddr`, with the path of a Unix socket sent through the copy-on-write file overlay.
///
/// # Safety
/// `address` must be null, or readable for `length` bytes.
unsafe fn redirect_address<R: files::ErrnoReturn>(
    address: *const u8,
    length: u32,
    access: Access,
    call: impl FnOnce(*const u8, u32) -> R,
) -> R {
    const PATH_OFFSET: usize = 2;
    let logical = match Address::read(address, length) {
        Some(Address::Unix(path)) if !path.is_empty() && *address.add(PATH_OFFSET) != 0 => {
            PathBuffer::new(path)
        }
        _ => return call(address, length),
    };
    let Ok(logical) = logical else { return call(address, length) };
    files::redirect(libc::AT_FDCWD, logical.as_ptr(), access, true, |physical| {
        if physical == logical.as_ptr() {
            return call(address, length);
        }
        let (mut redirected, physical) = ([0u8; 110], CStr::from_ptr(physical).to_bytes_with_nul());
        let Some(path) = redirected.get_mut(PATH_OFFSET..PATH_OFFSET + physical.len()) else {
            return R::from_errno(libc::ENAMETOOLONG);
        };
        path.copy_from_slice(physical);
        redirected.as_mut_ptr().copy_from(address, PATH_OFFSET);
        call(redirected.as_ptr(), (PATH_OFFSET + physical.len()) as u32)
    })
}

/// Lets the simulator keep the port of `socket` bound, and bind it again for the next run.
///
/// # Safety
/// `socket` must be a descriptor that the caller owns.
unsafe fn allow_address_reuse(socket: i32) {
    const SOL_SOCKET: i32 = 1;
    const SO_REUSEADDR: i32 = 2;
    real!(setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &1, 4) -> i32);
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `bind`.
#[unsafe(no_mangle)]
unsafe extern "C" fn bind(socket: i32, address: *const u8, length: u32) -> i32 {
    let is_tcp = set_tcp_nodelay(socket);
    let port = read_local_port(address, length).filter(|_| is_tcp);
    let real_port =
        port.map(|port| find_real_port(port).unwrap_or(if can_redirect(port) { 0 } else { port }));
    if real_port.is_some_and(|port| port != 0 && port == get_settings().service_port) {
        allow_address_reuse(socket);
        shared().service_process_id.store(libc::read_process_id(), SeqCst);
    }
    let redirected = real_port.map(|port| copy_with_port(address, length, port));
    let result = redirect_address(
        redirected.as_ref().map_or(address, |copy| copy.as_ptr()),
        length,
        Access::Create,
        |address, length| real!(bind(socket, address, length) -> i32),
    );
    if result == 0
        && let Some(bound_port) = allow_local_address(socket)
        && let (Some(port), Some(0)) = (port, real_port)
    {
        add_redirect(port, bound_port);
    }
    result
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `listen`.
#[unsafe(no_mangle)]
unsafe extern "C" fn listen(socket: i32, backlog: i32) -> i32 {
    let result = real!(listen(socket, backlog) -> i32);
    if result == 0 && set_tcp_nodelay(socket) {
        allow_address_reuse(socket);
        if let Some(port) = allow_local_address(socket).filter(|&port| port != get_settings().service_port) {
            shared().other_listening_port.store(find_requested_port(port), SeqCst);
        }
    }
    result
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `connect`.
#[unsafe(no_mangle)]
unsafe extern "C" fn connect(socket: i32, address: *const u8, length: u32) -> i32 {
    let real_port = read_local_port(address, length).and_then(find_real_port);
    let redirected = real_port.map(|port| copy_with_port(address, length, port));
    let address = redirected.as_ref().map_or(address, |copy| copy.as_ptr());
    if should_refuse(address, length) {
        return -1;
    }
    // Allow no later snapshot of start-up: test runs forked from one would not repeat this connection's traffic.
    shared().pause_budget.store(0, SeqCst);
    let destination = Address::read(address, length);
    let is_external = destination.as_ref().is_some_and(|destination| !destination.is_bound_by_application());
    let result = redirect_address(
        address,
        length,
        Access::Read,
        |address, length| real!(connect(socket, address, length) -> i32),
    );
    if let Some(Address::Ip(server)) = destination
        && let Some(port) = allow_local_address(socket)
        && set_tcp_nodelay(socket)
    {
        shared().record_connection(port, server, is_external);
    }
    result
}

/// Calls `send` if `address` is permitted, and allows replies to the socket's local address.
///
/// # Safety
/// `address` must be null, or readable for `length` bytes.
unsafe fn send_if_allowed(
    socket: i32,
    address: *const u8,
    length: u32,
    send: impl FnOnce() -> isize,
) -> isize {
    if should_refuse(address, length) {
        return -1;
    }
    #[cfg(not(real_clock))]
    crate::outstanding_requests::record_write(socket);
    let sent_size = send();
    if !address.is_null() {
        allow_local_address(socket);
    }
    sent_size
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `sendto`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sendto(
    socket: i32,
    data: Opaque,
    size: usize,
    flags: i32,
    destination: *const u8,
    length: u32,
) -> isize {
    send_if_allowed(
        socket,
        destination,
        length,
        || real!(sendto(socket, data, size, flags, destination, length) -> isize),
    )
}

/// A `msghdr`.
#[repr(C)]
struct Message {
    destination: *const u8,
    length: u32,
    _other_fields: [usize; 5],
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `sendmsg`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sendmsg(socket: i32, message: &Message, flags: i32) -> isize {
    send_if_allowed(
        socket,
        message.destination,
        message.length,
        || real!(sendmsg(socket, message, flags) -> isize),
    )
}

/// An `mmsghdr`.
#[repr(C)]
struct BatchMessage(Message, u32);

/// Sends only the first message, as the contract allows, so that each address is checked.
///
/// # Safety
/// The arguments must satisfy the contract of glibc's `sendmmsg`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sendmmsg(socket: i32, messages: *mut BatchMessage, count: u32, flags: i32) -> i32 {
    let Some(BatchMessage(message, sent_size)) = messages.as_mut().filter(|_| count > 0) else { return 0 };
    let Ok(size) = sendmsg(socket, message, flags).try_into() else { return -1 };
    *sent_size = size;
    1
}
