//! The Responses API over a WebSocket. Each message is forwarded as a request, and each event of its streamed
//! response is sent as one message.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, SelectAll};
use futures_util::{SinkExt, Stream, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::{Method, Request, Response, StatusCode, request::Parts};
use serde_json::{Value, json};
use stormlab_mock_model::wire::{ConnectionAction, Output};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{Message, handshake::derive_accept_key, protocol::Role};

use super::connection::{EventQueue, StreamingBody};

/// The events after which a client expects no more for its request.
const FINAL_EVENT_TYPES: [&str; 4] =
    ["response.completed", "response.incomplete", "response.failed", "error"];

/// Returns the response that accepts `request`, if it is a WebSocket handshake for the Responses API.
pub(super) fn accept_handshake(request: &Parts) -> Option<Response<()>> {
    let key =
        request.headers.get(SEC_WEBSOCKET_KEY).filter(|_| request.uri.path().ends_with("/responses"))?;
    let response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
    response.body(()).ok()
}

/// Serves a connection after its `handshake`, until the client closes it or a response ends with no final event.
pub(super) async fn serve(
    stream: TcpStream,
    unread_bytes: Bytes,
    mut handshake: Parts,
    event_queue: &Arc<EventQueue>,
) {
    handshake.method = Method::POST;
    let mut socket =
        WebSocketStream::from_partially_read(stream, unread_bytes.into(), Role::Server, None).await;
    let mut responses = SelectAll::new();
    loop {
        tokio::select! {
            biased;
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) => {
                    let request = Request::from_parts(handshake.clone(), text.into());
                    responses.push(Box::pin(forward_request(request, event_queue)));
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return,
            },
            Some(event) = responses.next() => match event {
                Ok(event) => _ = socket.send(Message::text(event.to_string())).await,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => _ = socket.close(None).await,
                Err(_) => return,
            },
        }
    }
}

/// Returns the events of the response to `request`. An error means that the connection must close.
fn forward_request(
    request: Request<Bytes>,
    event_queue: &Arc<EventQueue>,
) -> impl Stream<Item = io::Result<Value>> + use<> {
    let mut params: serde_json::Map<_, _> = serde_json::from_slice(request.body()).unwrap_or_default();
    let stream_id = params.remove("stream_id");
    let mut body = StreamingBody::open(request, event_queue);
    let outputs = stream::poll_fn(move |context| body.poll_output(context));
    outputs.flat_map(move |output| {
        let mut events = parse_events(&output);
        if let Some(stream_id) = &stream_id {
            events.iter_mut().for_each(|event| event["stream_id"] = stream_id.clone());
        }
        let is_final = events.iter().any(|event| FINAL_EVENT_TYPES.iter().any(|name| event["type"] == *name));
        let error = match output.connection_action {
            ConnectionAction::Abort => Some(io::ErrorKind::ConnectionAborted),
            ConnectionAction::End if !is_final => Some(io::ErrorKind::UnexpectedEof),
            _ => None,
        };
        stream::iter(events.into_iter().map(Ok).chain(error.map(|kind| Err(kind.into()))))
    })
}

fn parse_events(output: &Output) -> Vec<Value> {
    if let Some(head) = output.head.as_ref().filter(|head| !head.status().is_success()) {
        let body: Value = serde_json::from_slice(&output.body).unwrap_or_default();
        return vec![json!({"type": "error", "status": head.status().as_u16(), "error": body["error"]})];
    }
    let lines = output.body.split(|&byte| byte == b'\n');
    lines.filter_map(|line| serde_json::from_slice(line.strip_prefix(b"data: ")?).ok()).collect()
}
