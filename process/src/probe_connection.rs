//! The client's end of a connection to the probe socket, for the Rust probe and the MCP proxy.
//!
//! A probe is Stormlab's instrumentation library. It reports an application's tool calls and approval requests to the
//! simulator over this Unix socket.

use std::io::{self, Write};
use std::os::unix::net;
use std::path::Path;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::protocol::{DriverMessage, ProbeMessage, encode};

/// One connection to Stormlab. Dropping it abandons the pending operation.
pub struct ProbeConnection(BufReader<UnixStream>);

/// Connects and sends `message` without yielding, so that Stormlab receives calls in the order that they were made.
pub fn connect_and_send(socket_path: &Path, message: &ProbeMessage) -> io::Result<net::UnixStream> {
    let mut stream = net::UnixStream::connect(socket_path)?;
    stream.write_all(&encode(message))?;
    Ok(stream)
}

impl ProbeConnection {
    pub fn open(socket_path: &Path, message: &ProbeMessage) -> io::Result<Self> {
        let stream = connect_and_send(socket_path, message)?;
        stream.set_nonblocking(true)?;
        Ok(Self(BufReader::new(UnixStream::from_std(stream)?)))
    }

    pub async fn send(&mut self, message: &ProbeMessage) -> io::Result<()> {
        self.0.write_all(&encode(message)).await
    }

    pub async fn receive(&mut self) -> io::Result<DriverMessage> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        Ok(serde_json::from_str(&line)?)
    }
}
