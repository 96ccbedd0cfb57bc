//! Asks the kernel what a socket, given by its inode, is connected to.

use std::fs;
use std::net::{IpAddr, SocketAddr};

/// The state of a socket that has no unread or unsent data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SocketState {
    /// A TCP socket that listens on this address.
    Listening(SocketAddr),
    /// A stream socket that is connected to the socket with this inode.
    Connected(u64),
    /// A stream socket whose peer has been closed.
    Disconnected,
}

/// A line of `/proc/net/tcp`.
struct TcpSocket {
    local_ip: IpAddr,
    ports: (u16, u16),
    state: u64,
    unsent_bytes: u64,
    unread_bytes: u64,
    inode: u64,
}

impl TcpSocket {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split([' ', ':']).filter(|field| !field.is_empty()).collect();
        let parse_field = |index: usize, radix| u64::from_str_radix(fields.get(index)?, radix).ok();
        Some(Self {
            local_ip: parse_ip(fields.get(1)?)?,
            ports: (parse_field(2, 16)? as u16, parse_field(4, 16)? as u16),
            state: parse_field(5, 16)?,
            unsent_bytes: parse_field(6, 16)?,
            unread_bytes: parse_field(7, 16)?,
            inode: parse_field(13, 10)?,
        })
    }
}

/// Parses an address that is printed as one or four little-endian words.
fn parse_ip(digits: &str) -> Option<IpAddr> {
    let mut bytes = u128::from_str_radix(digits, 16).ok()?.to_be_bytes();
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    Some(if digits.len() == 8 { IpAddr::from(*bytes.last_chunk::<4>()?) } else { IpAddr::from(bytes) })
}

/// The TCP sockets of this machine that listen or have a connection.
pub struct TcpTable(Vec<TcpSocket>);

impl TcpTable {
    pub fn read() -> Self {
        let tables =
            ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default());
        Self(tables.iter().flat_map(|table| table.lines()).filter_map(TcpSocket::parse).collect())
    }

    /// Whether an IPv4 socket listens on `port`.
    pub fn has_ipv4_listener(&self, port: u16) -> bool {
        self.0.iter().any(|socket| socket.local_ip.is_ipv4() && socket.ports == (port, 0))
    }

    pub fn contains(&self, inode: u64) -> bool {
        self.0.iter().any(|socket| socket.inode == inode)
    }

    pub fn find_state(&self, inode: u64) -> Option<SocketState> {
        const ESTABLISHED: u64 = 1;
        const CLOSE_WAIT: u64 = 8;
        const LISTEN: u64 = 10;
        let socket = self.0.iter().find(|socket| socket.inode == inode && socket.unsent_bytes == 0)?;
        let (local_port, remote_port) = socket.ports;
        let peer = self.0.iter().find(|peer| peer.ports == (remote_port, local_port) && peer.inode != 0);
        match (socket.state, socket.unread_bytes, peer) {
            (LISTEN, 0, _) => Some(SocketState::Listening(SocketAddr::new(socket.local_ip, local_port))),
            (ESTABLISHED, 0, Some(peer)) => Some(SocketState::Connected(peer.inode)),
            // The end of the stream counts as one byte.
            (CLOSE_WAIT, 0 | 1, None) => Some(SocketState::Disconnected),
            _ => None,
        }
    }
}

#[cfg(virtual_time)]
pub fn query_unix_socket(inode: u64) -> Option<SocketState> {
    use crate::socket_diagnostics::{SocketDiagnostics, find_attribute, read_integer};
    const WITH_PEER_AND_QUEUES: u32 = 0x14;
    const ESTABLISHED: u8 = 1;
    // The kinds of attribute.
    const PEER: u64 = 2;
    const QUEUE_LENGTHS: u64 = 4;
    const SHUTDOWN: u64 = 6;
    // A `unix_diag_req` for any state and any cookie.
    let request = [
        &[libc::AF_UNIX as u8, 0, 0, 0][..],
        &[0xff; 4],
        &(inode as u32).to_ne_bytes(),
        &WITH_PEER_AND_QUEUES.to_ne_bytes(),
        &[0xff; 8],
    ];
    let reply = SocketDiagnostics::open().ok()?.query_socket(&request).ok()??;
    let read_attribute = |kind, size| read_integer(find_attribute(&reply[16..], kind), 0, size);
    let is_idle_stream =
        reply[1..3] == [libc::SOCK_STREAM as u8, ESTABLISHED] && read_attribute(QUEUE_LENGTHS, 4) == 0;
    match (read_attribute(PEER, 4), read_attribute(SHUTDOWN, 1)) {
        _ if !is_idle_stream => None,
        (0, 1..) => Some(SocketState::Disconnected),
        (peer @ 1.., 0) => Some(SocketState::Connected(peer)),
        _ => None,
    }
}

#[cfg(not(virtual_time))]
pub fn query_unix_socket(_: u64) -> Option<SocketState> {
    None
}
