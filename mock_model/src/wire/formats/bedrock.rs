//! The Amazon Bedrock Converse API.

mod event_stream;
mod input;
mod output;

use bytes::Bytes;
use http::{HeaderValue, Response};
use stormlab_ports::ModelError;

use super::DUMMY_API_KEY;
use super::claude::{ClaudeOptions, SentCalls};
use crate::wire::encode::{ReplyEnvelope, ResponseBody, json_response, object};
use crate::wire::errors::ApiError;
use crate::wire::format::{DecodedCall, Endpoint, HttpRequest, WireFormat};

const REGION: &str = "us-east-1";

#[derive(Default)]
pub(super) struct Converse {
    sent_calls: SentCalls,
}

impl WireFormat for Converse {
    type Options = ClaudeOptions;

    const PATHS: &'static [&'static str] =
        &["/model/{id}/converse", "/model/{id}/converse-stream", "/model/{id}/count-tokens"];
    const REQUEST_ID_HEADER: &'static str = "x-amzn-requestid";

    fn route(&self, request: &HttpRequest) -> Option<Endpoint> {
        match (request.method.as_str(), &request.path_segments[..]) {
            ("POST", [.., "model", _, "converse" | "converse-stream"]) => Some(Endpoint::ModelCall),
            ("POST", [.., "model", _, "count-tokens"]) => {
                Some(Endpoint::TokenCount(|count| json_response(&object! { inputTokens: count })))
            }
            _ => None,
        }
    }

    fn decode(&mut self, request: &HttpRequest) -> Result<DecodedCall<ClaudeOptions>, ApiError> {
        input::decode_request(request, &mut self.sent_calls)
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
                Some(ApiError::bad_request(format!("Input is too long for requested model. {message}")))
            }
            _ => ApiError::from_model_error(error),
        }
    }

    fn encode_error(&self, error: &ApiError) -> Response<Bytes> {
        let mut response = error.to_response(&object! { message: &error.message });
        response
            .headers_mut()
            .insert("x-amzn-errortype", HeaderValue::from_static(get_exception_name(error)));
        response
    }

    fn encode_stream_error(&self, error: &ApiError, _: &ReplyEnvelope, _: usize) -> Bytes {
        // In a stream, the name starts with a lower-case letter.
        let (first_letter, suffix) = get_exception_name(error).split_at(1);
        event_stream::encode_exception(
            &(first_letter.to_lowercase() + suffix),
            &object! { message: &error.message },
        )
    }

    /// The event stream has no frame that clients ignore.
    fn encode_keep_alive(&self) -> Bytes {
        Bytes::new()
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", origin.into()),
            ("ANTHROPIC_BEDROCK_BASE_URL", origin.into()),
            ("AWS_ACCESS_KEY_ID", DUMMY_API_KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", DUMMY_API_KEY.into()),
            ("AWS_REGION", REGION.into()),
            ("AWS_DEFAULT_REGION", REGION.into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]
    }
}

fn get_exception_name(error: &ApiError) -> &'static str {
    match error.status.as_u16() {
        429 => "ThrottlingException",
        503 => "ServiceUnavailableException",
        500.. => "InternalServerException",
        _ => "ValidationException",
    }
}
