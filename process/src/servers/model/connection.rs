//! One client connection: adds each request to the event queue, and writes the response from its [`ResponseSender`].

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::{future::poll_fn, io};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode, request::Parts};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use stormlab_mock_model::wire::{ConnectionAction, Output, error_response};
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::mpsc};

use super::{CallId, websocket};

/// The largest request body, in MiB.
const BODY_LIMIT_MIB: usize = 64;

/// The state through which connections report to the listener.
pub(super) type EventQueue = parking_lot::Mutex<EventQueueState>;

#[derive(Default)]
pub(super) struct EventQueueState {
    pub events: Vec<ConnectionEvent>,
    /// Whether any connection was polled since the listener last cleared this flag.
    pub was_polled: bool,
    /// The HTTP/2 streams that the listener has yet to start polling.
    pub spawned_tasks: Vec<BoxFuture<'static, ()>>,
    request_count: u64,
}

#[expect(clippy::large_enum_variant, reason = "nearly every event is a request")]
pub(crate) enum ConnectionEvent {
    Request(CallId, Request<Bytes>, ResponseSender),
    /// The connection closed before this request's response had ended.
    Dropped(CallId),
}

/// Sends the response to one request.
pub(crate) struct ResponseSender(mpsc::UnboundedSender<Output>);

impl ResponseSender {
    pub fn send(&self, output: Output) {
        // A disconnected client is reported as [`ConnectionEvent::Dropped`].
        self.0.send(output).ok();
    }
}

/// Gives the tasks of an HTTP/2 connection to the listener, which has to know when each one is idle.
#[derive(Clone)]
struct QueueExecutor(Arc<EventQueue>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for QueueExecutor {
    fn execute(&self, task: F) {
        self.0.lock().spawned_tasks.push(Box::pin(task));
    }
}

/// Serves `stream` until it closes. No response has a `Date` header, which would make two runs differ.
pub(super) async fn serve(stream: TcpStream, event_queue: Arc<EventQueue>) {
    let handshake = Arc::new(OnceLock::new());
    let service = service_fn(|request| handle_request(request, event_queue.clone(), handshake.clone()));
    // AWS's JavaScript client starts with the HTTP/2 preface, and no upgrade.
    let mut prefix = [0; 3];
    if stream.peek(&mut prefix).await.is_ok() && prefix == *b"PRI" {
        let mut http = http2::Builder::new(QueueExecutor(event_queue.clone()));
        http.auto_date_header(false).serve_connection(TokioIo::new(stream), service).await.ok();
        return;
    }
    let mut http = http1::Builder::new();
    let connection = http.auto_date_header(false).serve_connection(TokioIo::new(stream), service);
    let Ok(parts) = connection.without_shutdown().await else { return };
    let mut stream = parts.io.into_inner();
    if let Some(handshake) = handshake.get() {
        return Box::pin(websocket::serve(stream, parts.read_buf, handshake.clone(), &event_queue)).await;
    }
    // Closing with unread bytes sends a TCP reset, which would discard the error response to an oversized upload.
    stream.shutdown().await.ok();
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
}

/// Answers one request. If it opens a WebSocket, it is stored in `handshake`.
async fn handle_request(
    request: Request<Incoming>,
    event_queue: Arc<EventQueue>,
    handshake: Arc<OnceLock<Parts>>,
) -> io::Result<Response<Either<Full<Bytes>, StreamingBody>>> {
    let (head, body) = request.into_parts();
    if let Some(response) = websocket::accept_handshake(&head) {
        handshake.get_or_init(|| head);
        return Ok(response.map(|()| Either::Left(Full::default())));
    }
    let body = match read_body(body).await {
        Ok(body) => body,
        Err((status, message)) => {
            let mut response = error_response(status, &message);
            response.headers_mut().insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
            return Ok(response.map(|body| Either::Left(body.into())));
        }
    };
    let mut streaming_body = StreamingBody::open(Request::from_parts(head, body), &event_queue);
    let output = poll_fn(|context| streaming_body.poll_output(context)).await;
    let Some(Output { head: Some(head), body, connection_action }) = output else {
        return Err(create_abort_error());
    };
    Ok(head.map(|()| {
        if connection_action == ConnectionAction::End {
            return Either::Left(body.into());
        }
        streaming_body.first_chunk = Some(body);
        Either::Right(streaming_body)
    }))
}

async fn read_body(mut body: Incoming) -> Result<Bytes, (StatusCode, String)> {
    let limit_bytes = BODY_LIMIT_MIB << 20;
    let build_size_error =
        || (StatusCode::PAYLOAD_TOO_LARGE, format!("The request body is over {BODY_LIMIT_MIB} MiB."));
    if body.size_hint().lower() > limit_bytes as u64 {
        return Err(build_size_error());
    }
    // Each frame is copied on arrival, so that the connection can reuse its buffer. `Content-Length` is untrusted, so
    // it reserves no memory.
    let mut buffer = Vec::new();
    while let Some(frame) = body.frame().await {
        let convert_error = |_| (StatusCode::BAD_REQUEST, "The request body was truncated.".to_owned());
        buffer.extend_from_slice(&frame.map_err(convert_error)?.into_data().unwrap_or_default());
        if buffer.len() > limit_bytes {
            return Err(build_size_error());
        }
    }
    Ok(buffer.into())
}

fn create_abort_error() -> io::Error {
    io::ErrorKind::ConnectionAborted.into()
}

/// The receiving end of a [`ResponseSender`], and the body of a streamed response.
pub(super) struct StreamingBody {
    id: CallId,
    event_queue: Arc<EventQueue>,
    outputs: mpsc::UnboundedReceiver<Output>,
    first_chunk: Option<Bytes>,
    connection_action: ConnectionAction,
}

impl StreamingBody {
    pub fn open(request: Request<Bytes>, event_queue: &Arc<EventQueue>) -> Self {
        let (sender, outputs) = mpsc::unbounded_channel();
        let mut state = event_queue.lock();
        state.request_count += 1;
        let id = CallId(state.request_count);
        state.events.push(ConnectionEvent::Request(id, request, ResponseSender(sender)));
        Self {
            id,
            event_queue: event_queue.clone(),
            outputs,
            first_chunk: None,
            connection_action: ConnectionAction::Wait,
        }
    }

    pub fn poll_output(&mut self, context: &mut Context) -> Poll<Option<Output>> {
        let output = ready!(self.outputs.poll_recv(context));
        self.connection_action =
            output.as_ref().map_or(ConnectionAction::Abort, |output| output.connection_action);
        Poll::Ready(output)
    }
}

impl Body for StreamingBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let chunk = match (self.first_chunk.take(), self.connection_action) {
            (Some(first_chunk), _) => first_chunk,
            (None, ConnectionAction::End) => return Poll::Ready(None),
            (None, ConnectionAction::Abort) => return Poll::Ready(Some(Err(create_abort_error()))),
            (None, ConnectionAction::Wait) => match ready!(self.poll_output(context)) {
                Some(output) if output.connection_action != ConnectionAction::Abort => output.body,
                _ => {
                    // hyper discards its write buffer when a body fails, so yield once to let it flush.
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
            },
        };
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }
}

impl Drop for StreamingBody {
    fn drop(&mut self) {
        if self.connection_action == ConnectionAction::Wait {
            self.event_queue.lock().events.push(ConnectionEvent::Dropped(self.id));
        }
    }
}
