//! The Gemini API, also under the paths of Vertex AI.

mod input;
mod output;
mod schema;

use bytes::Bytes;
use http::Response;
use serde::Serialize;
use serde_json::Value;
use stormlab_ports::ModelError;

use super::DUMMY_API_KEY;
use crate::StableHash;
use crate::wire::auxiliary_endpoints::embed_texts;
use crate::wire::call_ids::CallIdIndex;
use crate::wire::decode::{format_value, join_lines};
use crate::wire::encode::{Either, ReplyEnvelope, ResponseBody, json_response, object};
use crate::wire::errors::ApiError;
use crate::wire::format::{DecodedCall, Endpoint, HttpRequest, WireFormat};
use crate::wire::sent_ids::SentIds;
use crate::wire::tools::iter_elements;

#[derive(Default)]
pub(super) struct Gemini {
    call_ids: CallIdIndex,
    /// The ids of the calls that were sent with a signature.
    signed_ids: SentIds,
}

#[derive(Debug)]
pub(super) struct GeminiOptions {
    /// A hash of the request's last message, under which the ids of the reply's tool calls are recorded.
    last_message_hash: StableHash,
    has_signature: bool,
    includes_thoughts: bool,
    /// Whether the client asked for a stream that is one JSON array, and not server-sent events.
    is_array: bool,
    /// Whether the client asked for one value of an enum as plain text (`text/x.enum`), and not as JSON.
    is_plain_enum: bool,
}

impl WireFormat for Gemini {
    type Options = GeminiOptions;

    const PATHS: &'static [&'static str] = &[
        "/v1/models/{model}:generateContent",
        ":streamGenerateContent",
        ":countTokens",
        ":embedContent",
        ":batchEmbedContents",
    ];

    fn route(&self, request: &HttpRequest) -> Option<Endpoint> {
        let is_gemini_client = || request.headers.contains_key("x-goog-api-key");
        match (request.method.as_str(), &request.path_segments[..]) {
            ("POST", _) => match split_model_path(request)?.1 {
                "generateContent" | "streamGenerateContent" => Some(Endpoint::ModelCall),
                "countTokens" => {
                    Some(Endpoint::TokenCount(|count| json_response(&object! { totalTokens: count })))
                }
                "embedContent" | "batchEmbedContents" => Some(Endpoint::Auxiliary(create_embeddings)),
                _ => None,
            },
            ("GET", [.., "models"] | [.., "models", _]) if is_gemini_client() => {
                Some(Endpoint::Auxiliary(get_models))
            }
            _ => None,
        }
    }

    fn decode(&mut self, request: &HttpRequest) -> Result<DecodedCall<GeminiOptions>, ApiError> {
        input::decode_request(request, &mut self.call_ids, &mut self.signed_ids)
    }

    fn encode(&self, envelope: &ReplyEnvelope, options: &GeminiOptions) -> ResponseBody {
        if envelope.is_streaming {
            output::encode_stream(envelope, options)
        } else {
            output::encode_json(envelope, options)
        }
    }

    fn on_reply_sent(&mut self, envelope: &ReplyEnvelope, options: &mut GeminiOptions) {
        self.call_ids.add_reply(options.last_message_hash, envelope.reply);
        if let Some(call) = envelope.reply.calls.first().filter(|_| options.has_signature) {
            self.signed_ids.add(&call.id);
        }
    }

    fn convert_error(&self, error: &ModelError) -> Option<ApiError> {
        match error {
            // Frameworks detect a context overflow by this message prefix.
            ModelError::ContextOverflow(message) => Some(ApiError::bad_request(format!(
                "The input token count exceeds the maximum number of tokens allowed. {message}"
            ))),
            _ => ApiError::from_model_error(error),
        }
    }

    fn encode_error(&self, error: &ApiError) -> Response<Bytes> {
        error.to_response(&build_error_body(error))
    }

    fn encode_stream_error(&self, error: &ApiError, _: &ReplyEnvelope, _: usize) -> Bytes {
        let mut body = ResponseBody::sse();
        body.push_sse_data(&build_error_body(error));
        body.into()
    }

    /// The Python client would parse a comment as JSON.
    fn encode_keep_alive(&self) -> Bytes {
        Bytes::from_static(b"\n\n")
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        vec![
            ("GOOGLE_GEMINI_BASE_URL", origin.into()),
            ("GOOGLE_VERTEX_BASE_URL", origin.into()),
            ("GEMINI_API_BASE", origin.into()),
            ("GOOGLE_API_KEY", DUMMY_API_KEY.into()),
            ("GEMINI_API_KEY", DUMMY_API_KEY.into()),
            ("GOOGLE_GENERATIVE_AI_API_KEY", DUMMY_API_KEY.into()),
            // These stop the Python and Node credential libraries from querying the metadata server.
            ("NO_GCE_CHECK", "true".into()),
            ("METADATA_SERVER_DETECTION", "none".into()),
        ]
    }
}

/// Returns the model and the action of a path that ends in `{model}:{action}`.
fn split_model_path<'a>(request: &HttpRequest<'a>) -> Option<(&'a str, &'a str)> {
    request.path_segments.last()?.rsplit_once(':')
}

fn build_error_body(error: &ApiError) -> impl Serialize {
    let status = match error.status.as_u16() {
        429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    object! { error: object! { code: error.status.as_u16(), message: &error.message, status: status } }
}

/// Serves the model list, or the one model that the path names.
fn get_models(request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    let build_model = |name: &str| {
        object! { name: ["models/", name].concat(), supportedGenerationMethods: ["generateContent", "countTokens"] }
    };
    Ok(json_response(&match request.path_segments[..] {
        [.., "models", name] => Either::Left(build_model(name)),
        _ => Either::Right(object! { models: [build_model("stormlab")] }),
    }))
}

fn create_embeddings(request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    let params: Value = serde_json::from_str(request.get_json_text()?)?;
    let batch = params["requests"].as_array();
    let entries = batch.map_or(std::slice::from_ref(&params), Vec::as_slice);
    let extract_text = |entry: &Value| {
        join_lines(
            iter_elements(&entry["content"]["parts"]).filter_map(|part| part.get("text")).map(format_value),
        )
    };
    let dimensions =
        entries.first().and_then(|entry| entry["outputDimensionality"].as_u64()?.try_into().ok());
    let vectors = embed_texts(&Vec::from_iter(entries.iter().map(extract_text)), dimensions)?;
    let embeddings: Vec<_> = vectors.iter().map(|vector| object! { values: vector }).collect();
    Ok(json_response(&match batch {
        Some(_) => Either::Left(object! { embeddings: &embeddings }),
        None => Either::Right(object! { embedding: embeddings.first() }),
    }))
}
