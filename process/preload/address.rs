//! Parses socket addresses and host names from glibc's structures.

use core::ffi::{CStr, c_char};
use core::fmt;
use core::net::{IpAddr, SocketAddr};

pub type NamePointer = *const c_char;

pub enum Address<'a> {
    Ip(SocketAddr),
    Unix(&'a [u8]),
}

impl<'a> Address<'a> {
    /// Parses a `sockaddr`. Returns `None` for other families, such as netlink, which address no server.
    ///
    /// # Safety
    /// `address` must be null, or readable for `length` bytes during `'a`.
    pub unsafe fn read(address: *const u8, length: u32) -> Option<Self> {
        let bytes = core::slice::from_raw_parts(address.as_ref().map(|_| address)?, length as usize);
        let (family, payload) = bytes.split_first_chunk()?;
        // The families are `AF_UNIX` (1), `AF_INET` (2) and `AF_INET6` (10).
        let host: IpAddr = match (u16::from_ne_bytes(*family), payload) {
            (1, [0, name @ ..]) => return Some(Self::Unix(name)),
            (1, path) => return path.split(|&byte| byte == 0).next().map(Self::Unix),
            (2, _) => (*payload.get(2..)?.first_chunk::<4>()?).into(),
            (10, _) => (*payload.get(6..)?.first_chunk::<16>()?).into(),
            _ => return None,
        };
        Some(Self::Ip(SocketAddr::new(host.to_canonical(), u16::from_be_bytes(*payload.first_chunk()?))))
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => path.escape_ascii().fmt(f),
        }
    }
}

/// An `addrinfo`.
#[repr(C)]
pub struct AddressInfo {
    pub flags: i32,
    _family_type_and_protocol: [i32; 3],
    pub length: u32,
    pub address: *const u8,
    _canonical_name: NamePointer,
    pub next: *const AddressInfo,
}

/// # Safety
/// `name` must be null, or a NUL-terminated string that lives for `'a`.
pub unsafe fn read_name<'a>(name: NamePointer) -> &'a str {
    if name.is_null() { "" } else { CStr::from_ptr(name).to_str().unwrap_or("?") }
}
