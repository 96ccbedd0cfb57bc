//! The registry of wire formats. Each API has one module. `openai` holds what OpenAI's two APIs share, and `claude`
//! what Anthropic Messages and Bedrock Converse share.

mod bedrock;
mod chat;
mod claude;
mod gemini;
mod messages;
mod ollama;
mod openai;
mod responses;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::dispatch::DynFormat;
use super::errors::ApiError;

/// The value of every API key variable. The mock accepts any key.
const DUMMY_API_KEY: &str = "stormlab";

/// Creates each built-in format with empty state. A request goes to the first one that routes it.
pub(super) fn create_registered_formats() -> Vec<Box<dyn DynFormat>> {
    vec![
        // Gemini precedes Chat Completions, because both have `GET /v1/models`.
        Box::new(gemini::Gemini::default()),
        Box::new(chat::ChatCompletions::default()),
        Box::new(responses::Responses::default()),
        Box::new(messages::Messages::default()),
        Box::new(bedrock::Converse::default()),
        Box::new(ollama::Ollama::default()),
    ]
}

/// Builds an error response for a request of unknown format. The OpenAI and Anthropic SDKs both parse it.
pub fn error_response(status: StatusCode, message: &str) -> Response<Bytes> {
    let error = ApiError::new(status, message);
    error.to_response(&messages::build_error_body(&error))
}
