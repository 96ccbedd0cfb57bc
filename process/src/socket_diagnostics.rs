//! Requests to the kernel's `sock_diag` interface, which describes the sockets of other processes.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER_SIZE: usize = 16;

pub struct SocketDiagnostics(OwnedFd);

impl SocketDiagnostics {
    pub fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
        Ok(Self(rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?))
    }

    /// Sends the concatenation of `request_fields`, and returns the body of the reply if the socket exists.
    pub fn query_socket(&self, request_fields: &[&[u8]]) -> io::Result<Option<Vec<u8>>> {
        const SOCK_DIAG_BY_FAMILY: u16 = 20;
        let body = request_fields.concat();
        let request = [
            &((HEADER_SIZE + body.len()) as u32).to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &[0; 8],
            &body,
        ];
        rustix::net::send(&self.0, &request.concat(), SendFlags::empty())?;
        let mut reply = [0; 2048];
        let (length, _) = rustix::net::recv(&self.0, &mut reply, RecvFlags::empty())?;
        Ok((read_integer(&reply, 4, 2) == u64::from(SOCK_DIAG_BY_FAMILY))
            .then(|| reply[HEADER_SIZE..length].into()))
    }
}

/// The bytes from the value of the attribute `kind` to the end of `attributes`. They are empty if it is absent.
pub fn find_attribute(mut attributes: &[u8], kind: u64) -> &[u8] {
    while !attributes.is_empty() && read_integer(attributes, 2, 2) != kind {
        let length = read_integer(attributes, 0, 2).max(4).next_multiple_of(4);
        attributes = attributes.get(length as usize..).unwrap_or_default();
    }
    attributes.get(4..).unwrap_or_default()
}

/// Reads a little-endian integer of `size` bytes at `index`. Bytes past the end read as zero.
pub fn read_integer(bytes: &[u8], index: usize, size: usize) -> u64 {
    bytes.iter().skip(index).take(size).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
