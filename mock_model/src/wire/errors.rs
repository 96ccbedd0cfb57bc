//! API errors, before a format encodes them.

use bytes::Bytes;
use http::{Response, StatusCode, header::RETRY_AFTER};
use serde::Serialize;
use stormlab_ports::{Millis, ModelError};

use super::encode::json_response;

pub(super) const INSUFFICIENT_QUOTA_CODE: &str = "insufficient_quota";

/// An error to report to the client, independent of any format's error body.
#[derive(Clone, Debug)]
pub struct ApiError {
    /// The HTTP status.
    pub status: StatusCode,
    /// The human-readable message.
    pub message: String,
    /// The machine-readable code, for the formats that have one.
    pub code: Option<&'static str>,
    /// The delay that the client should wait before it retries.
    pub retry_after: Option<Millis>,
}

impl ApiError {
    /// Creates an error with no code and no retry delay.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None, retry_after: None }
    }

    /// Creates an error with status 400.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Creates an error with status 404.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// Sets the machine-readable code.
    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Converts `error` with OpenAI's statuses and codes. Returns `None` for a connection failure, which has no
    /// response.
    pub fn from_model_error(error: &ModelError) -> Option<Self> {
        Some(match error {
            ModelError::Connection => return None,
            ModelError::BadRequest(message) => Self::bad_request(&**message),
            // Frameworks detect a context overflow by this message prefix.
            ModelError::ContextOverflow(message) => Self::bad_request(format!(
                "This model's maximum context length is exceeded. Your input exceeds the context window. {message}"
            ))
            .with_code("context_length_exceeded"),
            ModelError::RateLimited { message, retry_after: Millis::NEVER } => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, &**message).with_code(INSUFFICIENT_QUOTA_CODE)
            }
            ModelError::RateLimited { message, retry_after } => Self {
                retry_after: Some(*retry_after),
                ..Self::new(StatusCode::TOO_MANY_REQUESTS, &**message).with_code("rate_limit_exceeded")
            },
            ModelError::Server(message) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, &**message),
            ModelError::Overloaded(message) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, &**message).with_code("server_is_overloaded")
            }
        })
    }

    /// Builds a response with this error's status and retry headers, and `body` as JSON.
    pub fn to_response(&self, body: &impl Serialize) -> Response<Bytes> {
        let mut response = json_response(body);
        *response.status_mut() = self.status;
        if let Some(Millis(millis)) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, millis.div_ceil(1000).into());
            response.headers_mut().insert("retry-after-ms", millis.into());
        }
        response
    }
}

/// Fails with status 400 and `message` unless `condition` holds.
pub(super) fn require(condition: bool, message: &str) -> Result<(), ApiError> {
    if condition { Ok(()) } else { Err(ApiError::bad_request(message)) }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        let problem =
            if error.is_data() { "does not match this endpoint's schema" } else { "is not valid JSON" };
        Self::bad_request(format!("The request body {problem}: {error}."))
    }
}
