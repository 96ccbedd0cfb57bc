//! Endpoints that need no model call: the model list, token counts, embeddings and moderations.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::Response;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stormlab_ports::Text;
use xxhash_rust::xxh3::xxh3_64;

use super::encode::{CREATED_DATE, CREATED_TIMESTAMP, Either, json_response, object};
use super::errors::{ApiError, require};
use super::format::HttpRequest;

/// The models in the list endpoint. Other endpoints accept any model name.
const MODELS: [&str; 4] = ["stormlab", "gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5"];
const MAX_INPUTS: usize = 2048;
const MAX_DIMENSIONS: usize = 4096;

/// Lists the models with the fields of both OpenAI and Anthropic, which use the same path.
pub(super) fn list_models(_: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    let [first, .., last] = MODELS;
    Ok(json_response(
        &object! { object: "list", data: MODELS.map(build_model_object), has_more: false, first_id: first, last_id: last },
    ))
}

pub(super) fn get_model(request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    let segments = request.path_segments.splitn(2, |segment| *segment == "models").last().unwrap_or_default();
    Ok(json_response(&build_model_object(&percent_decode_str(&segments.join("/")).decode_utf8_lossy())))
}

fn build_model_object(id: &str) -> impl Serialize {
    object! {
        id: id,
        object: "model",
        created: CREATED_TIMESTAMP,
        owned_by: "stormlab",
        r#type: "model",
        display_name: id,
        created_at: CREATED_DATE,
        lifecycle: "active",
    }
}

pub(super) fn encode_token_count(token_count: u64) -> Response<Bytes> {
    json_response(&object! { object: "response.input_tokens", input_tokens: token_count })
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct EmbeddingParams {
    model: String,
    /// A text or a list of token ids, or a list of either.
    input: Value,
    dimensions: Option<usize>,
    encoding_format: Option<String>,
}

pub(super) fn create_embeddings(request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    let EmbeddingParams { model, input, dimensions, encoding_format } =
        serde_json::from_str(request.get_json_text()?)?;
    let inputs = match input {
        Value::Array(list) if !list.first().is_some_and(Value::is_number) => list,
        Value::Array(_) | Value::String(_) => vec![input],
        _ => Vec::new(),
    };
    let dimensions = dimensions.unwrap_or(if model.ends_with("3-large") { 3072 } else { 1536 });
    validate_embedding_size(inputs.len(), dimensions)?;
    let mut token_count = 0;
    let data = inputs.iter().enumerate().map(|(index, input)| {
        let text = input.as_str().map_or_else(|| input.to_string(), str::to_lowercase);
        token_count += input.as_array().map_or(text.len().div_ceil(4), Vec::len);
        let vector = compute_embedding(&text, dimensions);
        let embedding = if encoding_format.as_deref() == Some("base64") {
            Either::Left(
                BASE64_STANDARD.encode(Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes))),
            )
        } else {
            Either::Right(vector)
        };
        object! { object: "embedding", index: index, embedding: embedding }
    });
    let data: Vec<_> = data.collect();
    let usage = object! { prompt_tokens: token_count, total_tokens: token_count };
    Ok(json_response(&object! { object: "list", data: data, model: model, usage: usage }))
}

/// Returns the vector of each of `texts`, for the APIs that send embeddings only as floats.
pub(super) fn embed_texts(texts: &[Text], dimensions: Option<usize>) -> Result<Vec<Vec<f32>>, ApiError> {
    let dimensions = dimensions.unwrap_or(768);
    validate_embedding_size(texts.len(), dimensions)?;
    Ok(texts.iter().map(|text| compute_embedding(&text.to_lowercase(), dimensions)).collect())
}

fn validate_embedding_size(input_count: usize, dimensions: usize) -> Result<(), ApiError> {
    require(
        (1..=MAX_INPUTS).contains(&input_count) && (1..=MAX_DIMENSIONS).contains(&dimensions),
        &format!(
            "'input' must hold 1 to {MAX_INPUTS} texts, and 'dimensions' must be 1 to {MAX_DIMENSIONS}."
        ),
    )
}

/// Returns a hashed bag-of-words unit vector. Texts that share words are similar, so retrieval works.
fn compute_embedding(text: &str, dimensions: usize) -> Vec<f32> {
    let mut counts = vec![0.0_f32; dimensions];
    // The whole text counts as one more word, so that no vector is zero.
    for word in text
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .chain([text])
    {
        counts[(xxh3_64(word.as_bytes()) % dimensions as u64) as usize] += 1.0;
    }
    let norm = counts.iter().map(|count| count * count).sum::<f32>().sqrt();
    counts.iter().map(|count| count / norm).collect()
}

/// Responds with `flagged: false` for every input.
pub(super) fn create_moderation(request: &HttpRequest) -> Result<Response<Bytes>, ApiError> {
    const CATEGORIES: &str = "harassment harassment/threatening hate hate/threatening illicit illicit/violent \
                              self-harm self-harm/instructions self-harm/intent sexual sexual/minors violence \
                              violence/graphic";
    let params: Value = serde_json::from_str(request.get_json_text()?)?;
    require(!params["input"].is_null(), "Missing required parameter: 'input'.")?;
    let texts = params["input"].as_array().filter(|inputs| inputs.iter().all(Value::is_string));
    let result_count = texts.map_or(1, Vec::len);
    require(result_count <= MAX_INPUTS, &format!("'input' must hold at most {MAX_INPUTS} texts."))?;
    let map_categories_to =
        |value: Value| Map::from_iter(CATEGORIES.split(' ').map(|name| (name.into(), value.clone())));
    let result = object! {
        flagged: false,
        categories: map_categories_to(json!(false)),
        category_scores: map_categories_to(json!(0.0)),
        category_applied_input_types: map_categories_to(json!(["text"])),
    };
    let model = params["model"].as_str().unwrap_or("omni-moderation-latest");
    Ok(json_response(&object! { id: "modr-stormlab", model: model, results: vec![&result; result_count] }))
}
