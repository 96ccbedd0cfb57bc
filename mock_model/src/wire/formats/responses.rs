//! The OpenAI Responses API.

mod endpoints;
mod input;
mod item;
mod output;
mod store;

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use serde_json::Value;
use stormlab_ports::Text;

use super::openai;
use crate::wire::auxiliary_endpoints::encode_token_count;
use crate::wire::encode::{ReplyEnvelope, ResponseBody};
use crate::wire::errors::ApiError;
use crate::wire::format::{DecodedCall, Endpoint, HttpRequest, WireFormat};
use crate::wire::tools::{ToolCache, ToolSet};
use item::Item;
use store::Store;

#[derive(Default)]
pub(super) struct Responses {
    tool_cache: ToolCache,
    store: Store,
}

#[derive(Debug)]
pub(super) struct ResponsesOptions {
    tools: Arc<ToolSet>,
    tool_choice: Value,
    /// The summary of the reply's reasoning item, if it has one.
    reasoning_summary: Option<&'static str>,
    is_background: bool,
    /// Whether the request only warms the prompt cache, and so gets an empty reply.
    is_warm_up: bool,
    is_stored: bool,
    conversation: Option<Text>,
    /// The items of the previous response or the conversation, followed by those of the request.
    history: Vec<Item>,
    /// The number of items in `history` that precede those of the request.
    inherited_count: usize,
}

/// Returns the path segments after the version and any prefix of Azure.
fn get_path<'a>(request: &'a HttpRequest) -> &'a [&'a str] {
    let segments = request.get_segments_after("v1");
    segments.strip_prefix(&["openai"]).unwrap_or(segments)
}

impl WireFormat for Responses {
    type Options = ResponsesOptions;

    const PATHS: &'static [&'static str] = &["/v1/responses", "/v1/conversations"];

    fn route(&self, request: &HttpRequest) -> Option<Endpoint> {
        match (request.method.as_str(), get_path(request)) {
            ("POST", ["responses"]) => Some(Endpoint::ModelCall),
            ("POST", ["responses", "input_tokens"]) => Some(Endpoint::TokenCount(encode_token_count)),
            _ => endpoints::find_handler(request).map(|_| Endpoint::Storage),
        }
    }

    fn decode(&mut self, request: &HttpRequest) -> Result<DecodedCall<ResponsesOptions>, ApiError> {
        input::decode_request(request, &mut self.tool_cache, &mut self.store)
    }

    fn serve_storage(&mut self, request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
        endpoints::find_handler(request).expect("`route` found a handler")(&mut self.store, request)
    }

    fn encode(&self, envelope: &ReplyEnvelope, options: &ResponsesOptions) -> ResponseBody {
        if envelope.is_streaming {
            output::encode_stream(envelope, options)
        } else {
            output::encode_json(envelope, options)
        }
    }

    fn on_reply_sent(&mut self, envelope: &ReplyEnvelope, options: &mut ResponsesOptions) {
        self.store.add_reply(envelope, options);
    }

    fn encode_error(&self, error: &ApiError) -> Response<Bytes> {
        error.to_response(&openai::build_error_body(error))
    }

    fn encode_stream_error(
        &self,
        error: &ApiError,
        envelope: &ReplyEnvelope,
        sequence_number: usize,
    ) -> Bytes {
        output::encode_failure(error, envelope, sequence_number).into()
    }

    fn encode_keep_alive(&self) -> Bytes {
        openai::KEEP_ALIVE
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        openai::get_environment(origin)
    }
}
