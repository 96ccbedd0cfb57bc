//! Runs connections on the caller's thread, and detects when all of them are idle.

use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{io, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};

use super::connection::{self, ConnectionEvent, EventQueue};

/// The maximum number of connections that may wait to be accepted while the caller is not polling.
const BACKLOG: u32 = 4096;

pub(crate) struct Listener {
    sockets: Sockets,
    address: SocketAddr,
    runtime: Runtime,
}

struct Sockets {
    listener: TcpListener,
    connections: FuturesUnordered<BoxFuture<'static, ()>>,
    event_queue: Arc<EventQueue>,
}

impl Listener {
    pub fn bind(port: u16) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit `TCP_NODELAY`.
        socket.set_nodelay(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let listener = runtime.block_on(async { socket.listen(BACKLOG) })?;
        let address = listener.local_addr()?;
        let sockets = Sockets { listener, connections: FuturesUnordered::new(), event_queue: Arc::default() };
        Ok(Self { sockets, address, runtime })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits up to `timeout` for the first event, then polls the connections until all are idle.
    pub fn poll(&mut self, timeout: Duration) -> Vec<ConnectionEvent> {
        let sockets = &mut self.sockets;
        self.runtime.block_on(async {
            if !timeout.is_zero() {
                let event = poll_fn(|context| {
                    sockets.poll_connections(context);
                    if sockets.event_queue.lock().events.is_empty() { Poll::Pending } else { Poll::Ready(()) }
                });
                tokio::time::timeout(timeout, event).await.ok();
            }
            loop {
                // Yielding is what makes the runtime ask the kernel which sockets are ready.
                tokio::task::yield_now().await;
                if !poll_fn(|context| Poll::Ready(sockets.poll_connections(context))).await {
                    break;
                }
            }
        });
        std::mem::take(&mut sockets.event_queue.lock().events)
    }

    pub fn spawn(&mut self, task: BoxFuture<'static, ()>) {
        self.sockets.add_task(task);
    }

    /// Closes every connection, even one that was still waiting to be accepted.
    pub fn close_all(&mut self) {
        self.poll(Duration::ZERO);
        self.sockets.connections.clear();
        self.sockets.event_queue.lock().events.clear();
    }
}

impl Sockets {
    /// Polls the connections that have been woken, and returns whether there were any.
    fn poll_connections(&mut self, context: &mut Context) -> bool {
        // After an error, such as running out of descriptors, the next call tries again.
        while let Poll::Ready(Ok((stream, _))) = self.listener.poll_accept(context) {
            self.add_task(connection::serve(stream, self.event_queue.clone()).boxed());
        }
        loop {
            while self.connections.poll_next_unpin(context) == Poll::Ready(Some(())) {}
            let spawned_tasks = std::mem::take(&mut self.event_queue.lock().spawned_tasks);
            if spawned_tasks.is_empty() {
                return std::mem::take(&mut self.event_queue.lock().was_polled);
            }
            spawned_tasks.into_iter().for_each(|task| self.add_task(task));
        }
    }

    fn add_task(&mut self, mut task: BoxFuture<'static, ()>) {
        let event_queue = self.event_queue.clone();
        self.connections.push(Box::pin(poll_fn(move |context| {
            event_queue.lock().was_polled = true;
            task.poll_unpin(context)
        })));
    }
}
