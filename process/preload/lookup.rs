//! Refuses name look-ups that would query an outside server. glibc's resolver does not call the socket functions of
//! this library, so each of its entry points is intercepted here.

use core::ffi::c_char;
use core::net::IpAddr;
use core::ptr::null_mut;

use crate::address::{Address, AddressInfo, NamePointer, read_name};
use crate::libc::{self, Opaque};
use crate::{allow_list, shared};

const EAI_NONAME: i32 = -2;
const HOST_NOT_FOUND: i32 = 1;

fn report_refused_lookup(name: impl core::fmt::Display) -> bool {
    shared().refused_address.report(format_args!("{name}"));
    true
}

/// Returns whether to refuse a DNS query for `name`, and reports a refusal to the simulator.
///
/// # Safety
/// `name` must be null or NUL-terminated.
unsafe fn should_refuse_query(name: NamePointer) -> bool {
    !allow_list::allows_name(read_name(name)) && report_refused_lookup(read_name(name))
}

/// Like [`should_refuse_query`], for functions that answer `localhost` and numeric addresses without a query.
///
/// # Safety
/// `name` must be null or NUL-terminated.
unsafe fn should_refuse_name(name: NamePointer) -> bool {
    let host = read_name(name);
    !matches!(host, "" | "localhost") && host.parse::<IpAddr>().is_err() && should_refuse_query(name)
}

/// Whether to refuse the reverse look-up of an `in_addr` or `in6_addr`.
///
/// # Safety
/// `address` must be readable for `length` bytes.
unsafe fn should_refuse_reverse_lookup(address: *const u8, length: u32) -> bool {
    let ip = match length {
        4 => IpAddr::from(address.cast::<[u8; 4]>().read()),
        16 => IpAddr::from(address.cast::<[u8; 16]>().read()).to_canonical(),
        _ => return false,
    };
    // Servers look up the wildcard address when they bind it, so that refusal is not reported.
    ip.is_unspecified() || (!allow_list::is_localhost(ip) && report_refused_lookup(ip))
}

/// Sets `h_errno` to `HOST_NOT_FOUND`, and returns `result`.
fn fail_lookup<T>(result: T) -> T {
    // SAFETY: glibc returns a valid pointer to this thread's `h_errno`.
    unsafe { *libc::__h_errno_location() = HOST_NOT_FOUND };
    result
}

/// # Safety
/// `result` and `error` must be valid for writes.
unsafe fn fail_reentrant_lookup(result: *mut Opaque, error: *mut i32) -> i32 {
    (*result, *error) = (null_mut(), HOST_NOT_FOUND);
    0
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `getaddrinfo`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getaddrinfo(
    name: NamePointer,
    service: NamePointer,
    hints: *const AddressInfo,
    results: *mut *mut AddressInfo,
) -> i32 {
    const NUMERIC_HOST: i32 = 4;
    if hints.as_ref().is_none_or(|hints| hints.flags & NUMERIC_HOST == 0) && should_refuse_name(name) {
        return EAI_NONAME;
    }
    allow_list::resolve_name(name, service, hints, results)
}

/// Each request is a `gaicb`, which begins with its name. One refused name fails the whole call.
///
/// # Safety
/// The arguments must satisfy the contract of glibc's `getaddrinfo_a`.
#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo_a(
    mode: i32,
    requests: *const *mut NamePointer,
    count: i32,
    event: Opaque,
) -> i32 {
    const STATUS_INDEX: usize = 8;
    let non_null_requests =
        (0..count).map(|index| *requests.add(index as usize)).filter(|request| !request.is_null());
    if non_null_requests.clone().any(|request| should_refuse_name(*request)) {
        non_null_requests.for_each(|request| *request.cast::<i32>().add(STATUS_INDEX) = EAI_NONAME);
        return EAI_NONAME;
    }
    real!(getaddrinfo_a(mode, requests, count, event) -> i32)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `getnameinfo`.
#[unsafe(no_mangle)]
unsafe extern "C" fn getnameinfo(
    address: *const u8,
    length: u32,
    host: *mut c_char,
    host_size: u32,
    service: Opaque,
    service_size: u32,
    mut flags: i32,
) -> i32 {
    const NUMERIC_HOST: i32 = 1;
    if let Some(Address::Ip(server)) = Address::read(address, length)
        && flags & NUMERIC_HOST == 0
        && !host.is_null()
        && (server.ip().is_unspecified()
            || !allow_list::is_localhost(server.ip()) && report_refused_lookup(server.ip()))
    {
        // glibc then answers as it does for an address with no name.
        flags |= NUMERIC_HOST;
    }
    real!(getnameinfo(address, length, host, host_size, service, service_size, flags) -> i32)
}

/// Defines functions that return `$failure` if `$is_refused`. The brackets hold glibc's function, then its aliases.
macro_rules! filter_functions {
    ($([$name:ident $(, $alias:ident)?]($($parameter:ident: $type:ty),*) -> $result:ty,
       $is_refused:expr => $failure:expr;)*) => {$(
        filter_functions!(@define [$name $(, $alias)?] $name ($($parameter: $type),*) $result, $is_refused, $failure);
    )*};
    (@define [] $($rest:tt)*) => {};
    (@define [$export:ident $(, $alias:ident)?] $name:ident ($($parameter:ident: $type:ty),*) $result:ty,
     $is_refused:expr, $failure:expr) => {
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $export($($parameter: $type),*) -> $result {
            if $is_refused { $failure } else { real!($name($($parameter),*) -> $result) }
        }
        filter_functions!(@define [$($alias)?] $name ($($parameter: $type),*) $result, $is_refused, $failure);
    };
}

filter_functions! {
    [gethostbyname](name: NamePointer) -> Opaque, should_refuse_name(name) => fail_lookup(null_mut());
    [gethostbyname2](name: NamePointer, family: i32) -> Opaque, should_refuse_name(name) => fail_lookup(null_mut());
    [gethostbyaddr](address: *const u8, length: u32, family: i32) -> Opaque,
        should_refuse_reverse_lookup(address, length) => fail_lookup(null_mut());
    [gethostbyname_r](
        name: NamePointer, entry: Opaque, buffer: Opaque, size: usize, result: *mut Opaque, error: *mut i32
    ) -> i32, should_refuse_name(name) => fail_reentrant_lookup(result, error);
    [gethostbyname2_r](
        name: NamePointer, family: i32, entry: Opaque, buffer: Opaque, size: usize, result: *mut Opaque, error: *mut i32
    ) -> i32, should_refuse_name(name) => fail_reentrant_lookup(result, error);
    [gethostbyaddr_r](
        address: *const u8, length: u32, family: i32, entry: Opaque, buffer: Opaque, size: usize,
        result: *mut Opaque, error: *mut i32
    ) -> i32, should_refuse_reverse_lookup(address, length) => fail_reentrant_lookup(result, error);

    [res_query, __res_query](name: NamePointer, class: i32, kind: i32, answer: Opaque, size: i32) -> i32,
        should_refuse_query(name) => fail_lookup(-1);
    [res_search, __res_search](name: NamePointer, class: i32, kind: i32, answer: Opaque, size: i32) -> i32,
        should_refuse_query(name) => fail_lookup(-1);
    [res_nquery, __res_nquery](state: Opaque, name: NamePointer, class: i32, kind: i32, answer: Opaque, size: i32)
        -> i32, should_refuse_query(name) => fail_lookup(-1);
    [res_nsearch, __res_nsearch](state: Opaque, name: NamePointer, class: i32, kind: i32, answer: Opaque, size: i32)
        -> i32, should_refuse_query(name) => fail_lookup(-1);
}

/// Defines functions that are always refused, because the queried name is split over arguments or inside a packet.
macro_rules! refuse_functions {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            report_refused_lookup(concat!("a DNS query through ", stringify!($name)));
            fail_lookup(libc::fail_with_errno(libc::ECONNREFUSED))
        }
    )*};
}

refuse_functions!(res_querydomain, __res_querydomain, res_nquerydomain, __res_nquerydomain);
refuse_functions!(res_send, __res_send, res_nsend, __res_nsend);
