//! The Anthropic Messages API.

mod input;
mod output;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode};
use serde::Serialize;
use stormlab_ports::ModelError;

use super::DUMMY_API_KEY;
use super::claude::{ClaudeOptions, SentCalls};
use crate::wire::auxiliary_endpoints::encode_token_count;
use crate::wire::encode::{ReplyEnvelope, ResponseBody, object};
use crate::wire::errors::ApiError;
use crate::wire::format::{DecodedCall, Endpoint, HttpRequest, WireFormat};
use crate::wire::tools::ToolCache;

const ERROR_REQUEST_ID: &str = "req_stormlab";

#[derive(Default)]
pub(super) struct Messages {
    tool_cache: ToolCache,
    sent_calls: SentCalls,
}

impl WireFormat for Messages {
    type Options = ClaudeOptions;

    const PATHS: &'static [&'static str] = &["/v1/messages", "/v1/messages/count_tokens"];
    const REQUEST_ID_HEADER: &'static str = "request-id";

    fn route(&self, request: &HttpRequest) -> Option<Endpoint> {
        match (request.method.as_str(), request.get_segments_after("v1")) {
            ("POST", ["messages"]) => Some(Endpoint::ModelCall),
            ("POST", ["messages", "count_tokens"]) => Some(Endpoint::TokenCount(encode_token_count)),
            _ => None,
        }
    }

    fn decode(&mut self, request: &HttpRequest) -> Result<DecodedCall<ClaudeOptions>, ApiError> {
        input::decode_request(request, &mut self.tool_cache, &mut self.sent_calls)
    }

    fn encode(&self, envelope: &ReplyEnvelope, options: &ClaudeOptions) -> ResponseBody {
        if envelope.is_streaming {
            output::encode_stream(envelope, options)
        } else {
            output::encode_json(envelope, options)
        }
    }

    fn on_reply_sent(&mut self, envelope: &ReplyEnvelope, options: &mut ClaudeOptions) {
        self.sent_calls.add_reply(envelope.reply, options);
    }

    fn convert_error(&self, error: &ModelError) -> Option<ApiError> {
        match error {
            // Frameworks detect a context overflow by this message prefix.
            ModelError::ContextOverflow(message) => {
                Some(ApiError::bad_request(format!("prompt is too long: {message}")))
            }
            ModelError::Overloaded(message) => {
                Some(ApiError::new(StatusCode::from_u16(529).expect("529 is a valid status"), &**message))
            }
            _ => ApiError::from_model_error(error),
        }
    }

    fn encode_error(&self, error: &ApiError) -> Response<Bytes> {
        let mut response = error.to_response(&build_error_body(error));
        response.headers_mut().insert(Self::REQUEST_ID_HEADER, HeaderValue::from_static(ERROR_REQUEST_ID));
        response
    }

    fn encode_stream_error(&self, error: &ApiError, _: &ReplyEnvelope, _: usize) -> Bytes {
        let mut body = ResponseBody::sse();
        body.push_sse_event("error", object! { error: build_error_details(error) });
        body.into()
    }

    fn encode_keep_alive(&self) -> Bytes {
        Bytes::from_static(b"event: ping\ndata: {\"type\":\"ping\"}\n\n")
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        vec![
            ("ANTHROPIC_API_KEY", DUMMY_API_KEY.into()),
            ("ANTHROPIC_BASE_URL", origin.into()),
            ("ANTHROPIC_API_URL", origin.into()),
            ("ANTHROPIC_API_BASE", origin.into()),
        ]
    }
}

pub(super) fn build_error_body(error: &ApiError) -> impl Serialize {
    object! { r#type: "error", error: build_error_details(error), request_id: ERROR_REQUEST_ID }
}

fn build_error_details(error: &ApiError) -> impl Serialize {
    let error_type = match error.status.as_u16() {
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    object! { message: &error.message, r#type: error_type }
}
