//! The mock provider on a real socket, for a caller that controls the order of all events.
//!
//! There is no background thread: all I/O happens inside [`Server::poll`].

pub(crate) mod connection;
pub(crate) mod listener;
mod websocket;

use std::{io, net::SocketAddr, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use rustc_hash::FxHashMap;
use stormlab_mock_model::ResponseEvent;
use stormlab_mock_model::wire::{ConnectionAction, Provider, Received, Responder};
use stormlab_ports::Request;

use connection::{ConnectionEvent, ResponseSender};
use listener::Listener;

/// Identifies one model call. A server never reuses an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(u64);

/// An action of a client.
#[derive(Debug)]
pub enum Event {
    /// The client made a model call, which is pending until [`Server::send`] ends it.
    Call {
        /// The id to pass to [`Server::send`].
        id: CallId,
        /// The decoded request.
        request: Request,
    },
    /// The client closed the connection of a pending call.
    Disconnected(CallId),
    /// The client made a call that a real provider would reject, and was sent its error.
    Rejected {
        /// The decoded request.
        request: Request,
        /// Why the request is invalid.
        reason: String,
    },
    /// The client requested an endpoint that the mock does not implement, and was sent status 404.
    Unsupported {
        /// The method and path.
        endpoint: String,
    },
}

/// An HTTP/1.1, HTTP/2 and WebSocket server on 127.0.0.1 that implements the providers' APIs.
pub struct Server {
    listener: Listener,
    provider: Provider,
    pending_calls: FxHashMap<CallId, (Responder, ResponseSender)>,
}

impl Server {
    /// Listens on `port`, or on a free one for 0.
    pub fn bind(port: u16) -> io::Result<Self> {
        Ok(Self {
            listener: Listener::bind(port)?,
            provider: Provider::default(),
            pending_calls: FxHashMap::default(),
        })
    }

    /// The address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Performs all I/O that is ready, and returns the resulting events. If there are none, it waits up to `timeout`
    /// of real time for a request or a disconnection. It may return early with no events.
    ///
    /// Events of different connections are in the kernel's order, which is nondeterministic.
    pub fn poll(&mut self, timeout: Duration) -> Vec<Event> {
        self.poll_with(timeout, |_| None)
    }

    /// Like [`Self::poll`], but `intercept` sees each request first, and may answer it.
    pub(crate) fn poll_with(
        &mut self,
        mut timeout: Duration,
        mut intercept: impl FnMut(&http::Request<Bytes>) -> Option<http::Response<Bytes>>,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            let mut has_responded = false;
            for event in self.listener.poll(std::mem::take(&mut timeout)) {
                let (id, http_request, sender) = match event {
                    ConnectionEvent::Request(id, http_request, sender) => (id, http_request, sender),
                    ConnectionEvent::Dropped(id) => {
                        events.extend(self.pending_calls.remove(&id).map(|_| Event::Disconnected(id)));
                        continue;
                    }
                };
                let response = match intercept(&http_request)
                    .map_or_else(|| self.provider.receive(&http_request), Received::Ready)
                {
                    Received::Call { request, responder } => {
                        self.pending_calls.insert(id, (responder, sender));
                        events.push(Event::Call { id, request });
                        continue;
                    }
                    Received::Rejected { request, reason, response } => {
                        events.push(Event::Rejected { request, reason });
                        response
                    }
                    Received::Unsupported { endpoint, response } => {
                        events.push(Event::Unsupported { endpoint });
                        response
                    }
                    Received::Ready(response) => response,
                };
                sender.send(response.into());
                has_responded = true;
            }
            if !has_responded {
                return events;
            }
        }
    }

    /// Queues `response_event` for the next [`Self::poll`] to write. It is ignored if the call `id` is not pending.
    pub fn send(&mut self, id: CallId, response_event: &ResponseEvent) {
        let Some((responder, sender)) = self.pending_calls.get_mut(&id) else { return };
        let output = self.provider.respond(responder, response_event);
        let connection_action = output.connection_action;
        sender.send(output);
        if connection_action != ConnectionAction::Wait {
            self.pending_calls.remove(&id);
        }
    }

    /// Runs `task`, a client of some other server, inside [`Self::poll`].
    pub(crate) fn spawn(&mut self, task: BoxFuture<'static, ()>) {
        self.listener.spawn(task);
    }

    /// Clears the provider's stored responses, and leaves the connections open.
    pub fn clear_stored_responses(&mut self) {
        self.provider = Provider::default();
    }

    /// Closes every connection and clears all state, but keeps listening on the same port.
    pub fn reset(&mut self) {
        self.listener.close_all();
        self.pending_calls.clear();
        self.clear_stored_responses();
    }
}
