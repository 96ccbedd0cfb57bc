//! Uses `sock_diag` to detect TCP data that is in flight over loopback while both ends are blocked.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::external_servers::ExternalTraffic;
use crate::shared_memory::shared::TcpConnection;
use crate::socket_diagnostics::{SocketDiagnostics, find_attribute, read_integer};

const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const SYN_RECEIVED: u8 = 3;
const LISTENING: u8 = 10;

/// An address and a port. An IPv4 address is stored IPv4-mapped, which the kernel also accepts.
type Endpoint = (Ipv6Addr, u16);

/// Monitors the TCP connections that a child has made.
pub struct SocketMonitor {
    diagnostics: SocketDiagnostics,
    open_connections: Vec<(Endpoint, Endpoint)>,
    /// The connections to servers outside the run, if there has been one. Only their client end is observed.
    external_connections: Option<Vec<(Endpoint, Endpoint)>>,
    /// The received and unread byte counts of each socket that had unread bytes at the last query.
    unread: Vec<(u64, u64)>,
}

/// One end of a connection.
struct SocketState {
    state: u8,
    unread: u64,
    /// The number of bytes that the socket's owner has written, whether or not they have been sent.
    written: u64,
    received: u64,
}

impl SocketMonitor {
    /// Fails unless `sock_diag` reports the socket that listens on `listener_port`.
    pub fn new(listener_port: u16) -> io::Result<Self> {
        let monitor = Self {
            diagnostics: SocketDiagnostics::open()?,
            open_connections: Vec::new(),
            external_connections: None,
            unread: Vec::new(),
        };
        let local = Ipv4Addr::LOCALHOST.to_ipv6_mapped();
        monitor
            .query_socket((local, listener_port), (local, 0))?
            .map(|_| monitor)
            .ok_or(io::ErrorKind::Unsupported.into())
    }

    pub fn add_connection(&mut self, connection: &TcpConnection) {
        let (host, ports) = (connection.host.load(SeqCst), connection.ports.load(SeqCst));
        let (client, server) = match host {
            0 => (Ipv6Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
            _ => (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), Ipv4Addr::from_bits(host).to_ipv6_mapped()),
        };
        let connections = match connection.is_external.load(SeqCst) {
            true => self.external_connections.get_or_insert_default(),
            false => &mut self.open_connections,
        };
        connections.push(((client, (ports >> 16) as u16), (server, ports as u16)));
    }

    pub fn clear(&mut self) {
        self.open_connections.clear();
        self.unread.clear();
        self.external_connections = None;
    }

    /// Returns the totals of the external connections, and removes the closed ones. `reply_offsets` has, for each
    /// client port, one more than the bytes that had been received at its last write.
    pub fn read_external_traffic(
        &mut self,
        reply_offsets: &[AtomicU64],
    ) -> io::Result<Option<ExternalTraffic>> {
        let Some(connections) = self.external_connections.take() else { return Ok(None) };
        let (mut traffic, mut open_connections) = (ExternalTraffic::default(), Vec::new());
        for (client, server) in connections {
            let socket = self.query_socket(client, server)?;
            let Some(socket) = socket.filter(|socket| matches!(socket.state, ESTABLISHED | SYN_SENT)) else {
                continue;
            };
            let reply_offset = reply_offsets[usize::from(client.1)].load(SeqCst);
            traffic.progress += 1 + socket.written + socket.received;
            traffic.waiting_count += usize::from(socket.state == SYN_SENT || socket.received < reply_offset);
            open_connections.push((client, server));
        }
        self.external_connections = Some(open_connections);
        Ok(Some(traffic))
    }

    /// Whether no data in flight could wake a thread. Closed connections are removed.
    ///
    /// Unread bytes are ignored once they are unchanged between two calls, so the simulator must read its own sockets
    /// before each call.
    pub fn is_idle(&mut self) -> io::Result<bool> {
        let (mut is_idle, mut unread) = (true, Vec::new());
        for index in (0..self.open_connections.len()).rev() {
            let (client, server) = self.open_connections[index];
            let query = |local, peer| {
                self.query_socket(local, peer).map(|socket| socket.filter(|socket| socket.state != LISTENING))
            };
            let (client, server) = (query(client, server)?, query(server, client)?);
            unread.extend(
                client
                    .iter()
                    .chain(&server)
                    .filter(|socket| socket.unread > 0)
                    .map(|socket| (socket.received, socket.unread)),
            );
            if has_incoming_data(client.as_ref(), server.as_ref())
                || has_incoming_data(server.as_ref(), client.as_ref())
            {
                is_idle = false;
            } else if client.is_none() || server.is_none() {
                self.open_connections.swap_remove(index);
                is_idle = false;
            }
        }
        Ok(std::mem::replace(&mut self.unread, unread) == self.unread && is_idle)
    }

    fn query_socket(&self, local: Endpoint, peer: Endpoint) -> io::Result<Option<SocketState>> {
        const WITH_TCP_INFO: u8 = 2;
        // An `inet_diag_req_v2` for any state and any cookie.
        let reply = self.diagnostics.query_socket(&[
            &[libc::AF_INET6 as u8, libc::IPPROTO_TCP as u8, WITH_TCP_INFO, 0],
            &[0xff; 4],
            &local.1.to_be_bytes(),
            &peer.1.to_be_bytes(),
            &local.0.octets(),
            &peer.0.octets(),
            &[0; 4],
            &[0xff; 8],
        ])?;
        Ok(reply.map(|message| SocketState::read(&message)))
    }
}

impl SocketState {
    /// Reads an `inet_diag_msg`. Among the attributes after it is a `tcp_info`, except for a closed socket.
    fn read(message: &[u8]) -> Self {
        const TCP_INFO: u64 = 2;
        let tcp_info = find_attribute(message.get(72..).unwrap_or_default(), TCP_INFO);
        let read_tcp_info = |offset, size| read_integer(tcp_info, offset, size);
        // These are `tcpi_bytes_received`, `tcpi_notsent_bytes`, `tcpi_bytes_sent` and `tcpi_bytes_retrans`.
        let (received, unsent, sent, resent) =
            (read_tcp_info(128, 8), read_tcp_info(144, 4), read_tcp_info(200, 8), read_tcp_info(208, 8));
        Self {
            state: message[1],
            unread: read_integer(message, 56, 4),
            written: sent - resent + unsent,
            received,
        }
    }
}

/// Whether a handshake, data or a close has yet to reach `socket`. A socket with unread bytes is not being waited on.
fn has_incoming_data(socket: Option<&SocketState>, peer: Option<&SocketState>) -> bool {
    socket.is_some_and(|socket| match socket.state {
        SYN_SENT | SYN_RECEIVED => true,
        ESTABLISHED if socket.unread == 0 => {
            peer.is_none_or(|peer| peer.state != ESTABLISHED || peer.written > socket.received)
        }
        _ => false,
    })
}
