//! The providers' HTTP APIs with no socket, for frameworks that take an HTTP client.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http::{Request, Response};
use stormlab_mock_model::ResponseEvent;
use stormlab_mock_model::wire::{ConnectionAction, Output, Received, Responder};
use stormlab_ports::Ports;

use super::run_state::PendingOperation;
use super::simulated_ports::SimulatedPorts;
use crate::world::DriverCommand;

/// An HTTP client for one task's model. It implements every provider API of the mock model, plain and streamed,
/// and ignores the host of a URL.
#[derive(Clone)]
pub struct Transport(SimulatedPorts);

impl Transport {
    /// The transport of the task that was given `ports`.
    ///
    /// # Panics
    /// If `ports.model` is not the one that Stormlab gave to a task of the current run.
    pub fn new(ports: &Ports) -> Self {
        Self(
            SimulatedPorts::from_ports(ports)
                .expect("a transport needs the ports that Stormlab gave a running task"),
        )
    }

    /// Waits for the status and headers. An error is a connection that closed before them.
    ///
    /// Dropping the future, or the body before its end, closes the connection.
    pub async fn send(&self, request: Request<impl AsRef<[u8]>>) -> io::Result<Response<Body>> {
        let Self(ports) = self;
        let received = ports.state.provider.lock().receive(&request);
        let mut call = None;
        let Output { head, body, connection_action } = match received {
            Received::Ready(response) => {
                tokio::task::yield_now().await;
                response.into()
            }
            Received::Unsupported { endpoint, response } => {
                ports.state.with_world(|world, now| world.on_unsupported_endpoint(now, endpoint));
                tokio::task::yield_now().await;
                response.into()
            }
            Received::Rejected { request, reason, response } => {
                ports.report_invalid_request(&request, &reason).await;
                response.into()
            }
            Received::Call { request, responder } => {
                let call =
                    call.insert(PendingCall { operation: ports.start_model_call(&request), responder });
                std::future::poll_fn(|context| call.poll_output(context)).await
            }
        };
        Ok(head.ok_or_else(build_reset_error)?.map(|()| Body { buffered: body, connection_action, call }))
    }
}

struct PendingCall {
    operation: PendingOperation,
    responder: Responder,
}

impl PendingCall {
    fn poll_output(&mut self, context: &Context<'_>) -> Poll<Output> {
        self.operation.poll_command(context).map(|command| {
            let event = if let DriverCommand::SendResponse(_, event) = command {
                event
            } else {
                ResponseEvent::Disconnect
            };
            self.operation.state.provider.lock().respond(&mut self.responder, &event)
        })
    }
}

/// The body of a response, as a stream of chunks. It may stall, trickle or disconnect.
pub struct Body {
    buffered: Bytes,
    connection_action: ConnectionAction,
    call: Option<PendingCall>,
}

impl Body {
    /// Waits for the whole body.
    pub async fn bytes(self) -> io::Result<Bytes> {
        Ok(self.try_collect::<Vec<_>>().await?.concat().into())
    }
}

impl Stream for Body {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { buffered, connection_action, call } = self.get_mut();
        while buffered.is_empty() {
            match (*connection_action, &mut *call) {
                (ConnectionAction::Wait, Some(call)) => {
                    Output { body: *buffered, connection_action: *connection_action, .. } =
                        ready!(call.poll_output(context));
                }
                (ConnectionAction::Abort, _) => {
                    *connection_action = ConnectionAction::End;
                    return Poll::Ready(Some(Err(build_reset_error())));
                }
                _ => return Poll::Ready(None),
            }
        }
        Poll::Ready(Some(Ok(std::mem::take(buffered))))
    }
}

fn build_reset_error() -> io::Error {
    ErrorKind::ConnectionReset.into()
}
