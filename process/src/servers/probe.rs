//! The Unix socket server for probes (the application's instrumentation libraries). Each operation has its own
//! connection, and closing the connection abandons the operation.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use crate::error::DriverError;
use crate::nonblocking::ignore_would_block;
use crate::protocol::{DriverMessage, ProbeMessage, encode};

const MAX_MESSAGE_BYTES: u64 = 64 << 20;

/// Identifies one connection. Ids increase in the order of acceptance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ConnectionId {
    Socket(u64),
    /// A tool call on the MCP server that Stormlab runs, which follows the probe protocol with no socket.
    McpCall(u64),
}

/// A message on a connection, or `None` if the probe closed that connection.
pub type ProbeEvent = (ConnectionId, Option<ProbeMessage>);

pub struct ProbeServer {
    listener: UnixListener,
    connections: BTreeMap<ConnectionId, Connection>,
    connection_count: u64,
}

struct Connection {
    stream: UnixStream,
    read_buffer: Vec<u8>,
    write_buffer: Vec<u8>,
}

impl ProbeServer {
    pub fn bind(path: &Path) -> io::Result<Self> {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, connections: BTreeMap::new(), connection_count: 0 })
    }

    /// Reads and writes without blocking, oldest connection first, and appends what was received to `events`.
    pub fn poll(&mut self, events: &mut VecDeque<ProbeEvent>) -> Result<(), DriverError> {
        while let Some((stream, _)) = ignore_would_block(self.listener.accept())? {
            stream.set_nonblocking(true)?;
            self.connection_count += 1;
            self.connections.insert(
                ConnectionId::Socket(self.connection_count),
                Connection { stream, read_buffer: Vec::new(), write_buffer: Vec::new() },
            );
        }
        let mut closed_ids = Vec::new();
        for (&connection_id, connection) in &mut self.connections {
            connection.flush();
            let previous_length = connection.read_buffer.len();
            let read_result = (&connection.stream)
                .take(MAX_MESSAGE_BYTES - previous_length as u64)
                .read_to_end(&mut connection.read_buffer);
            if let Some(end) =
                connection.read_buffer[previous_length..].iter().rposition(|&byte| byte == b'\n')
            {
                let complete_lines: Vec<_> = connection.read_buffer.drain(..=previous_length + end).collect();
                for message in serde_json::Deserializer::from_slice(&complete_lines).into_iter() {
                    let convert_error = |error| {
                        DriverError::InvalidTarget(format!("the probe sent an invalid message: {error}"))
                    };
                    events.push_back((connection_id, Some(message.map_err(convert_error)?)));
                }
            } else if connection.read_buffer.len() as u64 == MAX_MESSAGE_BYTES {
                return Err(DriverError::InvalidTarget(format!(
                    "the probe sent a message of over {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                )));
            }
            if !matches!(ignore_would_block(read_result), Ok(None)) {
                events.push_back((connection_id, None));
                closed_ids.push(connection_id);
            }
        }
        for connection_id in closed_ids {
            self.connections.remove(&connection_id);
        }
        Ok(())
    }

    /// Whether the connection is open, and each end has read all that the other has sent.
    pub fn is_drained(&self, connection_id: ConnectionId) -> bool {
        self.connections.get(&connection_id).is_some_and(|connection| {
            connection.read_buffer.is_empty()
                && connection.write_buffer.is_empty()
                && connection.is_send_queue_empty()
        })
    }

    /// Sends `message`, unless the probe has closed the connection.
    pub fn send(&mut self, connection_id: ConnectionId, message: &DriverMessage) {
        if let Some(connection) = self.connections.get_mut(&connection_id) {
            connection.write_buffer.extend(encode(message));
            connection.flush();
        }
    }
}

impl Connection {
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "no safe crate wraps this request")]
    fn is_send_queue_empty(&self) -> bool {
        let mut queued_bytes: libc::c_int = 0;
        // SAFETY: `TIOCOUTQ` writes one integer to the address that it is given.
        let status = unsafe {
            libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&self.stream), libc::TIOCOUTQ, &mut queued_bytes)
        };
        status == 0 && queued_bytes == 0
    }

    /// This is needed only to reuse a forked process's connection, which happens only on Linux, so it is never called.
    #[cfg(not(target_os = "linux"))]
    fn is_send_queue_empty(&self) -> bool {
        false
    }

    fn flush(&mut self) {
        while !self.write_buffer.is_empty()
            && let Ok(written_count) = self.stream.write(&self.write_buffer)
        {
            self.write_buffer.drain(..written_count);
        }
    }
}
