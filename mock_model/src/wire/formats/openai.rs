//! The conventions that OpenAI's Chat Completions and Responses APIs share.

use bytes::Bytes;
use serde::Serialize;

use super::DUMMY_API_KEY;
use crate::wire::encode::object;
use crate::wire::errors::{ApiError, INSUFFICIENT_QUOTA_CODE};
use crate::wire::format::HttpRequest;
use crate::wire::model_name::is_openai_model;
use crate::wire::tools::{ResponseFormat, ToolSet};

/// A server-sent event comment, which clients ignore.
pub(super) const KEEP_ALIVE: Bytes = Bytes::from_static(b": keep-alive\n\n");

pub(super) fn build_error_body(error: &ApiError) -> impl Serialize {
    let error_type = match error.status.as_u16() {
        429 if error.code == Some(INSUFFICIENT_QUOTA_CODE) => INSUFFICIENT_QUOTA_CODE,
        429 => "rate_limit_error",
        503 => "service_unavailable_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    object! { error: object! { message: &error.message, r#type: error_type, param: (), code: error.code } }
}

/// Applies OpenAI's rules for tool names and strict schemas, if OpenAI or an Azure deployment serves `model`.
pub(super) fn validate_definitions(
    request: &HttpRequest,
    model: &str,
    tools: &ToolSet,
    format: Option<&ResponseFormat>,
) -> Result<(), ApiError> {
    let is_azure = request.path_segments.starts_with(&["openai", "deployments"])
        || request.headers.contains_key("api-key");
    if !is_openai_model(model) && !is_azure {
        return Ok(());
    }
    tools.validate()?;
    format.map_or(Ok(()), ResponseFormat::validate_strict)
}

pub(super) fn get_environment(origin: &str) -> Vec<(&'static str, String)> {
    vec![
        ("OPENAI_API_KEY", DUMMY_API_KEY.into()),
        ("OPENAI_BASE_URL", format!("{origin}/v1")),
        ("OPENAI_API_BASE", format!("{origin}/v1")),
    ]
}
