//! The external servers that the application under test may connect to (its scenario's `target.allow`), and the
//! addresses that their names have resolved to.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::SeqCst;

use crate::address::{Address, AddressInfo, NamePointer, read_name};
use crate::path::PathBuffer;
use crate::shared::{hash_bytes, split_host_and_port};
use crate::{get_settings, shared};

/// The host of each entry, and its port. An entry with no port allows every port.
fn iter_allowed_servers() -> impl Iterator<Item = (&'static str, Option<u16>)> {
    let entries = get_settings().allowed_servers.iter_entries().flat_map(core::str::from_utf8);
    entries.filter(|entry| !entry.starts_with('/')).map(split_host_and_port)
}

fn is_same_host(first: &str, second: &str) -> bool {
    first.trim_end_matches('.').eq_ignore_ascii_case(second.trim_end_matches('.'))
}

/// Whether `ip` is `127.0.0.1`, `::1` or the unspecified address.
pub fn is_localhost(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST
}

/// Returns a nonzero hash, since zero marks a free entry of `Shared::allowed_addresses`.
fn hash_server(ip: IpAddr, port: Option<u16>) -> u64 {
    let ip = match ip.to_canonical() {
        ip if is_localhost(ip) => Ipv6Addr::LOCALHOST,
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    (hash_bytes(&ip.octets()) ^ u64::from(port.unwrap_or(0)) << 1) | 1
}

fn is_recorded(hash: u64) -> bool {
    shared().allowed_addresses.iter().any(|entry| entry.load(SeqCst) == hash)
}

pub fn allows_name(name: &str) -> bool {
    iter_allowed_servers().any(|(host, _)| is_same_host(host, name))
}

pub fn allows_socket_path(path: &[u8]) -> bool {
    get_settings().allowed_servers.iter_entries().any(|entry| entry == path)
}

/// Allows `ip` on the ports that are listed for `name`. A name may resolve differently each time.
pub fn record_address(name: &str, ip: IpAddr) {
    for (_, port) in iter_allowed_servers().filter(|(host, _)| is_same_host(host, name)) {
        let (hash, table) = (hash_server(ip, port), &shared().allowed_addresses);
        if !is_recorded(hash) {
            table[shared().allowed_address_count.fetch_add(1, SeqCst) % table.len()].store(hash, SeqCst);
        }
    }
}

pub fn allows_address(server: SocketAddr) -> bool {
    let is_known =
        || [Some(server.port()), None].into_iter().any(|port| is_recorded(hash_server(server.ip(), port)));
    is_known()
        || iter_allowed_servers().filter(|(_, port)| port.is_none_or(|port| port == server.port())).any(
            |(host, _)| {
                resolve_host(host);
                is_known()
            },
        )
}

#[inline(never)]
fn resolve_host(host: &str) {
    let (Ok(name), mut results) = (PathBuffer::new(host.as_bytes()), null_mut()) else { return };
    // SAFETY: `name` is NUL-terminated, and `results` is freed only after a successful look-up has set it.
    unsafe {
        if resolve_name(name.as_ptr(), null(), null(), &mut results) == 0 {
            real!(freeaddrinfo(results) -> ());
        }
    }
}

/// Calls glibc's `getaddrinfo`, and allows the resulting addresses if `name` is an allowed host.
///
/// # Safety
/// The arguments must satisfy the contract of `getaddrinfo`.
pub unsafe fn resolve_name(
    name: NamePointer,
    service: NamePointer,
    hints: *const AddressInfo,
    results: *mut *mut AddressInfo,
) -> i32 {
    let status = real!(getaddrinfo(name, service, hints, results) -> i32);
    let first = if status == 0 { (*results).as_ref() } else { None };
    for result in core::iter::successors(first, |result| result.next.as_ref()) {
        if let Some(Address::Ip(address)) = Address::read(result.address, result.length) {
            record_address(read_name(name), address.ip());
        }
    }
    status
}
