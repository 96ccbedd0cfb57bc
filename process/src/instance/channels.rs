//! The pipes, connections and listeners within a snapshot: the suspended processes that are forked for each run. Each
//! run gets new ones, because the original cannot be closed while the snapshot holds it.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;

use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tokio::net::TcpSocket;

use crate::nonblocking::ignore_would_block;

const LISTEN_BACKLOG: i32 = 1024;

/// Held while the ends of channels are open in this process, and while it starts a child. Until its `exec`, the child
/// would keep those ends open.
pub static SPAWN_LOCK: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy)]
pub enum ChannelKind {
    Pipe,
    UnixStream,
    Tcp,
    /// A listening TCP socket, which has only one end.
    Listener {
        address: SocketAddr,
        is_ipv6_only: bool,
    },
}

pub struct Channel {
    pub kind: ChannelKind,
    /// For each end, whether it is nonblocking. The first end of a pipe is its read end.
    pub is_nonblocking: [bool; 2],
    /// The unread contents of a pipe.
    pub contents: Vec<u8>,
}

impl Channel {
    /// For a listener, a socket that keeps its port bound between runs.
    pub fn reserve_port(&self) -> Option<io::Result<OwnedFd>> {
        let ChannelKind::Listener { address, is_ipv6_only } = self.kind else { return None };
        Some(bind_socket(address, is_ipv6_only))
    }

    /// Creates the ends. `on_connection` receives the client's port and the server's address of a TCP connection.
    pub fn create_ends(&self, on_connection: impl FnOnce(u16, SocketAddr)) -> io::Result<Vec<OwnedFd>> {
        let ends: Vec<OwnedFd> = match self.kind {
            ChannelKind::Pipe => {
                let (reader, mut writer) = io::pipe()?;
                // Contents that exceed the default capacity are an error, and must not block.
                rustix::io::ioctl_fionbio(&writer, true)?;
                writer.write_all(&self.contents)?;
                vec![reader.into(), writer.into()]
            }
            ChannelKind::UnixStream => {
                UnixStream::pair().map(|(first, second)| vec![first.into(), second.into()])?
            }
            ChannelKind::Tcp => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                let client = TcpStream::connect(listener.local_addr()?)?;
                let (server, client_address) = listener.accept()?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                on_connection(client_address.port(), listener.local_addr()?);
                vec![client.into(), server.into()]
            }
            ChannelKind::Listener { address, is_ipv6_only } => {
                let listener = bind_socket(address, is_ipv6_only)?;
                rustix::net::listen(&listener, LISTEN_BACKLOG)?;
                vec![listener]
            }
        };
        for (end, is_nonblocking) in ends.iter().zip(self.is_nonblocking) {
            rustix::io::ioctl_fionbio(end, is_nonblocking)?;
        }
        Ok(ends)
    }
}

/// Binds a TCP socket that does not listen yet. Other such sockets can bind `address` too, but the kernel does not
/// give its port to any other.
fn bind_socket(address: SocketAddr, is_ipv6_only: bool) -> io::Result<OwnedFd> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true).and(socket.set_nodelay(true))?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, is_ipv6_only)?;
    }
    socket.bind(address)?;
    socket.as_fd().try_clone_to_owned()
}

/// Removes and returns the contents of the pipe at `link`, a descriptor's link in `/proc`.
pub fn drain_pipe(link: &Path) -> io::Result<Vec<u8>> {
    let mut pipe =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(link)?;
    let mut contents = Vec::new();
    ignore_would_block(pipe.read_to_end(&mut contents))?;
    Ok(contents)
}

/// Sends `descriptors` in one message to the datagram socket at `receiver_path`.
pub fn send_descriptors(receiver_path: &Path, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let message = SendAncillaryMessage::ScmRights(descriptors);
    let mut buffer = vec![MaybeUninit::uninit(); message.size()];
    let mut control = SendAncillaryBuffer::new(&mut buffer);
    control.push(message);
    let socket = UnixDatagram::unbound()?;
    socket.connect(receiver_path)?;
    rustix::net::sendmsg(&socket, &[IoSlice::new(&[])], &mut control, SendFlags::empty())?;
    Ok(())
}
