//! The interface that each provider API implements.

use std::fmt::Debug;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, Uri, header::CONTENT_TYPE};
use stormlab_ports::{ModelError, Request, StopReason};

use super::encode::{ReplyEnvelope, ResponseBody};
use super::errors::ApiError;

/// The codec of one provider API.
///
/// A value holds the API's server-side state, such as caches and stored responses. For a model call, the
/// provider calls `route` and `decode`, and later `encode` or one of the error encoders.
pub trait WireFormat: Send + 'static {
    /// The request parameters, beyond [`DecodedCall`]'s fields, that encoding needs.
    type Options: Debug + Send + Sync + 'static;

    /// The paths that this format serves, as listed in the 404 response for an unknown endpoint.
    const PATHS: &'static [&'static str];

    /// The name of the response header that carries the request id.
    const REQUEST_ID_HEADER: &'static str = "x-request-id";

    /// Returns the endpoint that `request` addresses, or `None` if it belongs to another format.
    fn route(&self, request: &HttpRequest) -> Option<Endpoint>;

    /// Decodes a model call or a token count request. An error means that `request` is malformed.
    fn decode(&mut self, request: &HttpRequest) -> Result<DecodedCall<Self::Options>, ApiError>;

    /// Serves a request that `route` assigned to [`Endpoint::Storage`].
    fn serve_storage(&mut self, _request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
        Err(ApiError::not_found("This API stores nothing."))
    }

    /// Encodes a whole reply, as a stream if `envelope.is_streaming` and as JSON otherwise.
    fn encode(&self, envelope: &ReplyEnvelope, options: &Self::Options) -> ResponseBody;

    /// Returns the status and message with which this API reports `error`, or `None` to close the connection.
    fn convert_error(&self, error: &ModelError) -> Option<ApiError> {
        ApiError::from_model_error(error)
    }

    /// Encodes `error` as a complete HTTP response.
    fn encode_error(&self, error: &ApiError) -> Response<Bytes>;

    /// Encodes `error` as the end of the stream of `envelope`. `sequence_number` is above that of any event sent.
    fn encode_stream_error(
        &self,
        error: &ApiError,
        envelope: &ReplyEnvelope,
        sequence_number: usize,
    ) -> Bytes;

    /// Returns bytes that clients ignore between two events of a stream.
    fn encode_keep_alive(&self) -> Bytes;

    /// Updates server-side state after the last byte of a reply. It is not called for an interrupted reply.
    fn on_reply_sent(&mut self, _envelope: &ReplyEnvelope, _options: &mut Self::Options) {}

    /// Returns the base URL and dummy key variables that point this API's SDKs at `origin`.
    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)>;
}

/// The kind of endpoint that a request addresses.
#[derive(Clone, Copy, Debug)]
pub enum Endpoint {
    /// A call to the model.
    ModelCall,
    /// A token count. The request is decoded like a model call, and the function encodes its input token count.
    TokenCount(fn(u64) -> Response<Bytes>),
    /// An endpoint that the function serves without the model, such as embeddings.
    Auxiliary(fn(&HttpRequest) -> Result<Response<Bytes>, ApiError>),
    /// An endpoint that reads or changes the format's state, which [`WireFormat::serve_storage`] serves.
    Storage,
}

/// A model call, decoded from the URL, headers and body of its request.
#[derive(Debug)]
pub struct DecodedCall<Options> {
    /// The provider-neutral request.
    pub request: Request,
    /// The error with which the real provider would reject this well-formed call.
    pub validation_error: Option<ApiError>,
    /// For a call that only warms a cache or loads the model, the stop reason of its immediate, empty reply.
    pub warm_up_stop_reason: Option<StopReason>,
    /// The format's own parameters.
    pub options: Options,
}

/// A borrowed view of a whole [`http::Request`], independent of its body type.
#[derive(Debug)]
pub struct HttpRequest<'a> {
    /// The request method.
    pub method: &'a Method,
    /// The path and query.
    pub uri: &'a Uri,
    /// The non-empty segments of the path, still percent-encoded.
    pub path_segments: Vec<&'a str>,
    /// The request headers.
    pub headers: &'a HeaderMap,
    /// The complete body.
    pub body: &'a [u8],
}

impl<'a, Body: AsRef<[u8]>> From<&'a http::Request<Body>> for HttpRequest<'a> {
    fn from(request: &'a http::Request<Body>) -> Self {
        Self {
            method: request.method(),
            uri: request.uri(),
            path_segments: request.uri().path().split('/').filter(|segment| !segment.is_empty()).collect(),
            headers: request.headers(),
            body: request.body().as_ref(),
        }
    }
}

impl<'a> HttpRequest<'a> {
    /// Returns the path segments after the last one that equals `version`, or all of them if there is none.
    /// This drops any prefix that a gateway adds.
    pub fn get_segments_after(&self, version: &str) -> &[&'a str] {
        self.path_segments.rsplit(|segment| *segment == version).next().unwrap_or_default()
    }

    /// Returns the body as text. Fails if the declared content type is not JSON or the body is not UTF-8.
    pub fn get_json_text(&self) -> Result<&'a str, ApiError> {
        if let Some(content_type) = self.headers.get(CONTENT_TYPE) {
            let media_type = content_type.as_bytes().split(|&byte| byte == b';').next().unwrap_or_default();
            if !media_type.trim_ascii().eq_ignore_ascii_case(b"application/json") {
                let message = format!("The content type must be application/json, not {content_type:?}.");
                return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        }
        simdutf8::compat::from_utf8(self.body)
            .map_err(|error| ApiError::bad_request(format!("The request body is not UTF-8: {error}.")))
    }
}
