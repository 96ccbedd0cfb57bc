//! Redirects each fixed TCP port that the application binds to a free one, so that parallel jobs do not collide.
//!
//! If the application is an HTTP service, `service_port` is the port that the simulator has reserved for it, and
//! `declared_port` is the fixed one in its scenario's `target.http.port`.

use core::net::IpAddr;
use core::sync::atomic::Ordering::SeqCst;

use crate::address::Address;
use crate::shared::Settings;
use crate::{get_settings, shared};

pub fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}

/// Each redirected port, with the port that replaces it.
fn iter_redirects() -> impl Iterator<Item = (u16, u16)> {
    let Settings { declared_port, service_port, .. } = *get_settings();
    let entries = shared().port_redirects.iter().take(shared().port_redirect_count.load(SeqCst));
    let redirects = entries.map(|[port, real_port]| (port.load(SeqCst), real_port.load(SeqCst)));
    redirects.chain((declared_port != 0).then_some((declared_port, service_port)))
}

pub fn find_real_port(port: u16) -> Option<u16> {
    iter_redirects().find(|redirect| redirect.0 == port).map(|(_, real_port)| real_port)
}

/// The port by which the application knows `real_port`.
pub fn find_requested_port(real_port: u16) -> u16 {
    iter_redirects().find(|redirect| redirect.1 == real_port).map_or(real_port, |(port, _)| port)
}

/// Whether the application chose `port` itself, and nothing that this library does not intercept may connect to it: an
/// external server, or a program that bypasses the library (`is_unguarded`).
pub fn can_redirect(port: u16) -> bool {
    let settings = get_settings();
    let is_assigned =
        port == settings.service_port || shared().local_addresses[usize::from(port)].load(SeqCst);
    let has_free_entry = shared().port_redirect_count.load(SeqCst) < shared().port_redirects.len();
    !is_assigned && has_free_entry && !settings.is_unguarded && settings.allowed_servers.is_empty()
}

pub fn add_redirect(port: u16, real_port: u16) {
    if let Some(entry) = shared().port_redirects.get(shared().port_redirect_count.fetch_add(1, SeqCst)) {
        entry[0].store(port, SeqCst);
        entry[1].store(real_port, SeqCst);
    }
}

/// The port of a `sockaddr` on this machine, unless it is zero.
///
/// # Safety
/// `address` must be null, or readable for `length` bytes.
pub unsafe fn read_local_port(address: *const u8, length: u32) -> Option<u16> {
    let Address::Ip(server) = Address::read(address, length)? else { return None };
    Some(server.port()).filter(|&port| port != 0 && is_local(server.ip()))
}

/// A copy of an IP `sockaddr` that has `port`.
///
/// # Safety
/// `address` must be readable for `length` bytes.
pub unsafe fn copy_with_port(address: *const u8, length: u32, port: u16) -> [u8; 128] {
    let mut copy = [0; 128];
    copy.as_mut_ptr().copy_from(address, copy.len().min(length as usize));
    copy[2..4].copy_from_slice(&port.to_be_bytes());
    copy
}
