//! One HTTP request to the service, and its response. Its I/O happens while the model server is polled.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{AbortHandle, abortable};
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use crate::error::DriverError;
use crate::instance::TargetInstance;

const MAX_RESPONSE_MIB: usize = 64;

/// A response, which may be incomplete.
#[derive(Default)]
pub struct Response {
    pub status: Option<StatusCode>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Why the response did not end normally.
    pub error: Option<&'static str>,
}

impl Response {
    pub fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    pub fn content_type(&self) -> &str {
        self.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

/// A request in progress. Dropping it closes the connection.
pub struct Exchange {
    result: Arc<Mutex<Option<Result<Response, DriverError>>>>,
    abort_handle: Option<AbortHandle>,
}

/// Connects to the service. Returns `None` if it does not listen.
pub fn connect_to_service(instance: &TargetInstance) -> Result<Option<TcpStream>, DriverError> {
    let port = instance.process.service_port;
    for address in [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()] {
        match TcpStream::connect(address) {
            Ok(stream) if stream.local_addr()? != address => {
                instance.process.preload.record_connection(stream.local_addr()?.port(), address);
                return Ok(Some(stream));
            }
            Err(error) if address.is_ipv4() && error.kind() != ErrorKind::ConnectionRefused => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(None)
}

impl Exchange {
    /// Starts to send `request`. Returns `None` if the service does not listen.
    pub fn send(
        instance: &mut TargetInstance,
        mut request: Request<Bytes>,
    ) -> Result<Option<Self>, DriverError> {
        let Some(stream) = connect_to_service(instance)? else { return Ok(None) };
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        // The port differs between jobs, so it must not reach anything that the service echoes.
        request.headers_mut().entry(header::HOST).or_insert(HeaderValue::from_static("localhost"));
        let result = Arc::new(Mutex::new(None));
        let shared_result = result.clone();
        let (task, abort_handle) = abortable(async move {
            let response = fetch_response(stream, request).await;
            *shared_result.lock() = Some(response);
        });
        instance.model_server.spawn(Box::pin(async { _ = task.await }));
        Ok(Some(Self { result, abort_handle: Some(abort_handle) }))
    }

    pub fn from_refused_connection() -> Self {
        let response = Response { error: Some("the service refused the connection"), ..Response::default() };
        Self { result: Arc::new(Mutex::new(Some(Ok(response)))), abort_handle: None }
    }

    /// Returns the response, once it has ended.
    pub fn take_response(&self) -> Result<Option<Response>, DriverError> {
        self.result.lock().take().transpose()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.abort_handle.iter().for_each(AbortHandle::abort);
    }
}

async fn fetch_response(stream: TcpStream, request: Request<Bytes>) -> Result<Response, DriverError> {
    let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream)?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(std::io::Error::other)?;
    let read_response = async move {
        let (head, mut body) = match sender.send_request(request.map(Full::new)).await {
            Ok(response) => response.into_parts(),
            Err(error) if error.is_parse() => {
                return Err(DriverError::InvalidTarget(format!(
                    "the service's response is not HTTP/1.1: {error}"
                )));
            }
            Err(_) => {
                let error = Some("the service closed the connection with no response");
                return Ok(Response { error, ..Response::default() });
            }
        };
        let mut response =
            Response { status: Some(head.status), headers: head.headers, ..Response::default() };
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else {
                response.error = Some("the service closed the connection before the end of its response");
                break;
            };
            response.body.extend_from_slice(&frame.into_data().unwrap_or_default());
            if response.body.len() > MAX_RESPONSE_MIB << 20 {
                return Err(DriverError::InvalidTarget(format!(
                    "the service's response is over {MAX_RESPONSE_MIB} MiB"
                )));
            }
        }
        Ok(response)
    };
    let drive_connection = async {
        _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = drive_connection => never,
        response = read_response => response,
    }
}
