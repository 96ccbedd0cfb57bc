//! The Gemini API: request decoding and validation. Each key may be in camel case or in snake case.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stormlab_ports::{Message, Request, Text, ToolCall, ToolChoice, ToolDef};

use super::schema::convert_schema;
use super::{GeminiOptions, split_model_path};
use crate::wire::call_ids::{CallIdIndex, HistoryBuilder, hash_last_message};
use crate::wire::decode::{StringOrList, decode_stop_sequences, decode_token_limit, join_lines};
use crate::wire::errors::{ApiError, require};
use crate::wire::format::{DecodedCall, HttpRequest};
use crate::wire::model_name::{Version, parse_version};
use crate::wire::sent_ids::SentIds;
use crate::wire::signature::{is_altered_signature, is_foreign_signature};
use crate::wire::tools::{create_json_mode_schema, define_tool};

const MAX_TOOL_NAME_LENGTH: usize = 128;
/// The first model version that signs its reasoning, and the first that requires the signature back.
const FIRST_SIGNING_VERSION: Version = (2, 5);
const FIRST_VERIFYING_VERSION: Version = (3, 0);
/// The first version in which every model rejects a history that ends with a model turn.
const FIRST_VERSION_WITHOUT_PREFILL: Version = (3, 6);
/// The documented values that disable the validation of a signature.
const PLACEHOLDER_SIGNATURES: [&str; 2] =
    ["skip_thought_signature_validator", "context_engineering_is_the_way_to_go"];

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a JSON object")]
struct Params {
    contents: StringOrList<Content>,
    #[serde(alias = "systemInstruction")]
    system_instruction: Option<Content>,
    tools: StringOrList<Tool>,
    #[serde(alias = "toolConfig")]
    tool_config: Option<ToolConfig>,
    #[serde(alias = "generationConfig")]
    generation_config: Option<GenerationConfig>,
    /// The call whose tokens a `countTokens` request asks for.
    #[serde(alias = "generateContentRequest")]
    generate_content_request: Option<Box<Params>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a content")]
struct Content {
    role: Option<String>,
    parts: StringOrList<Part>,
}

#[derive(Deserialize)]
#[serde(expecting = "a part")]
struct Part {
    text: Option<Text>,
    thought: Option<bool>,
    #[serde(alias = "thoughtSignature")]
    thought_signature: Option<String>,
    #[serde(alias = "functionCall")]
    function_call: Option<FunctionPart>,
    #[serde(alias = "functionResponse")]
    function_response: Option<FunctionPart>,
}

/// A function call or its result.
#[derive(Deserialize)]
struct FunctionPart {
    id: Option<Text>,
    name: Option<Text>,
    #[serde(alias = "args", alias = "response")]
    fields: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a tool")]
struct Tool {
    #[serde(alias = "functionDeclarations")]
    function_declarations: Option<Vec<FunctionDeclaration>>,
}

#[derive(Deserialize)]
struct FunctionDeclaration {
    name: String,
    #[serde(default)]
    description: Value,
    parameters: Option<Value>,
    #[serde(alias = "parametersJsonSchema")]
    parameters_json_schema: Option<Value>,
}

#[derive(Deserialize)]
struct ToolConfig {
    #[serde(alias = "functionCallingConfig")]
    function_calling_config: Option<FunctionCallingConfig>,
}

#[derive(Default, Deserialize)]
struct FunctionCallingConfig {
    mode: Option<String>,
    #[serde(alias = "allowedFunctionNames")]
    allowed_function_names: Option<Vec<Text>>,
}

#[derive(Default, Deserialize)]
struct GenerationConfig {
    #[serde(default, alias = "maxOutputTokens")]
    max_output_tokens: Value,
    #[serde(default, alias = "stopSequences")]
    stop_sequences: Value,
    #[serde(alias = "responseMimeType")]
    response_mime_type: Option<String>,
    #[serde(alias = "responseSchema")]
    response_schema: Option<Value>,
    #[serde(alias = "responseJsonSchema")]
    response_json_schema: Option<Arc<Value>>,
    #[serde(alias = "thinkingConfig")]
    thinking_config: Option<ThinkingConfig>,
}

#[derive(Default, Deserialize)]
struct ThinkingConfig {
    #[serde(alias = "includeThoughts")]
    include_thoughts: Option<bool>,
    #[serde(alias = "thinkingBudget")]
    thinking_budget: Option<i64>,
}

/// The parts of consecutive contents with the same role. Clients store each chunk of a stream as one content.
struct Turn<'a> {
    is_model: bool,
    parts: Vec<&'a Part>,
}

impl Turn<'_> {
    fn iter_calls(&self) -> impl Iterator<Item = &FunctionPart> {
        self.parts.iter().filter_map(|part| part.function_call.as_ref())
    }

    fn iter_results(&self) -> impl Iterator<Item = &FunctionPart> {
        self.parts.iter().filter_map(|part| part.function_response.as_ref())
    }

    fn iter_texts(&self) -> impl Iterator<Item = Text> {
        self.parts.iter().filter(|part| part.thought != Some(true)).filter_map(|part| part.text.clone())
    }
}

fn group_turns(contents: &[Content]) -> Vec<Turn<'_>> {
    let is_model =
        |content: &Content| matches!(content.role.as_deref(), Some("model" | "MODEL" | "assistant"));
    let groups = contents.chunk_by(|left, right| is_model(left) == is_model(right));
    let turns = groups.map(|group| Turn {
        is_model: is_model(&group[0]),
        parts: group.iter().flat_map(|content| content.parts.as_slice()).collect(),
    });
    turns.collect()
}

pub(super) fn decode_request(
    http_request: &HttpRequest,
    call_ids: &mut CallIdIndex,
    signed_ids: &mut SentIds,
) -> Result<DecodedCall<GeminiOptions>, ApiError> {
    let (model, action) = split_model_path(http_request).unwrap_or_default();
    let mut params: Params = serde_json::from_str(http_request.get_json_text()?)?;
    if let Some(counted_params) = params.generate_content_request {
        params = *counted_params;
    }
    let turns = group_turns(params.contents.as_slice());
    require(!turns.is_empty(), "contents is not specified")?;

    let config = params.generation_config.unwrap_or_default();
    let is_json = config.response_mime_type.as_deref() == Some("application/json");
    let is_stream = action == "streamGenerateContent";
    let uses_sse =
        http_request.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"));
    let calling_config =
        params.tool_config.and_then(|config| config.function_calling_config).unwrap_or_default();
    let mut request = Request {
        system: join_lines(
            group_turns(params.system_instruction.as_slice()).iter().flat_map(Turn::iter_texts),
        ),
        messages: decode_turns(&turns, call_ids),
        tools: params.tools.as_slice().iter().flat_map(decode_tool).collect(),
        tool_choice: match calling_config.mode.unwrap_or_default().to_uppercase().as_str() {
            "ANY" => ToolChoice::Required,
            "NONE" => ToolChoice::None,
            _ => ToolChoice::Auto,
        },
        single_call: false,
        format: (config.response_json_schema)
            .or_else(|| config.response_schema.map(|schema| convert_schema(&schema).into()))
            .or_else(|| is_json.then(create_json_mode_schema)),
        model: model.into(),
        is_streaming: is_stream && uses_sse,
        max_output_tokens: decode_token_limit(&config.max_output_tokens),
        stop_sequences: decode_stop_sequences(&config.stop_sequences),
        has_server_tool: false,
    };
    let version = parse_version(model, "gemini-");
    let rejects_prefill =
        version >= Some(FIRST_VERSION_WITHOUT_PREFILL) || model.starts_with("gemini-3.5-flash-lite");
    let has_prefill = turns.last().is_some_and(|turn| turn.is_model && !turn.parts.is_empty());
    let validation = (request.tools.iter().try_for_each(|tool| validate_function_name(&tool.name)))
        .and_then(|()| validate_call_order(&turns))
        .and_then(|()| {
            require(!(has_prefill && rejects_prefill), "Requests ending with a model turn are not supported.")
        })
        .and_then(|()| validate_signatures(&turns, version >= Some(FIRST_VERIFYING_VERSION), signed_ids));
    if let Some(names) = calling_config.allowed_function_names.filter(|names| !names.is_empty()) {
        request.tools.retain(|tool| names.contains(&tool.name));
    }
    let is_thinking_enabled_by_default =
        version.map_or(model.starts_with("gemini"), |version| version >= FIRST_SIGNING_VERSION);
    let is_thinking_enabled = is_thinking_enabled_by_default || config.thinking_config.is_some();
    let thinking = config.thinking_config.unwrap_or_default();
    let options = GeminiOptions {
        last_message_hash: hash_last_message(&request.messages),
        has_signature: is_thinking_enabled && thinking.thinking_budget != Some(0)
            || version >= Some(FIRST_VERIFYING_VERSION),
        includes_thoughts: thinking.include_thoughts == Some(true),
        is_array: is_stream && !uses_sse,
        is_plain_enum: config.response_mime_type.as_deref() == Some("text/x.enum"),
    };
    Ok(DecodedCall { request, validation_error: validation.err(), warm_up_stop_reason: None, options })
}

fn decode_tool(tool: &Tool) -> impl Iterator<Item = ToolDef> {
    tool.function_declarations.iter().flatten().map(|function| {
        let schema = function
            .parameters_json_schema
            .clone()
            .or_else(|| function.parameters.as_ref().map(convert_schema));
        define_tool(
            &function.name,
            &function.description,
            schema.unwrap_or_else(|| json!({"type": "object"})),
        )
    })
}

fn decode_turns(turns: &[Turn], call_ids: &mut CallIdIndex) -> Vec<Message> {
    let mut history = HistoryBuilder::new(call_ids);
    for turn in turns {
        if turn.is_model {
            let calls = turn.iter_calls().map(|call| ToolCall {
                id: call.id.clone().unwrap_or_default(),
                name: call.name.clone().unwrap_or_default(),
                arguments: Value::from(call.fields.clone().unwrap_or_default()).to_string().into(),
            });
            // The parts of a streamed answer are its words.
            history.push_reply(Vec::from_iter(turn.iter_texts()).concat().into(), calls.collect());
            continue;
        }
        for result in turn.iter_results() {
            let (id, name) =
                (result.id.clone().unwrap_or_default(), result.name.as_deref().unwrap_or_default());
            history.push_result(id, name, format_result(result.fields.clone().unwrap_or_default()));
        }
        history.messages.extend(turn.iter_texts().map(Message::User));
        if turn.iter_results().next().is_none() && turn.iter_texts().next().is_none() {
            history.messages.push(Message::User(Text::default()));
        }
    }
    history.messages
}

/// A result must be an object, so clients send a string as `{"result": ...}` or `{"output": ...}`. Returns
/// that string, or else `fields` as JSON.
fn format_result(fields: Map<String, Value>) -> Text {
    match fields.iter().next() {
        Some((key, Value::String(text))) if fields.len() == 1 && matches!(&**key, "result" | "output") => {
            text[..].into()
        }
        _ => Value::from(fields).to_string().into(),
    }
}

fn validate_function_name(name: &str) -> Result<(), ApiError> {
    let is_valid = name.len() <= MAX_TOOL_NAME_LENGTH
        && name.starts_with(|character: char| character.is_ascii_alphabetic() || character == '_')
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "_.:-".contains(character));
    require(
        is_valid,
        &format!(
            "Invalid function name '{name}'. It must start with a letter or an underscore, and have at most \
             {MAX_TOOL_NAME_LENGTH} letters, digits, underscores, dots, colons or dashes."
        ),
    )
}

fn validate_call_order(turns: &[Turn]) -> Result<(), ApiError> {
    const COUNT_MESSAGE: &str = "Please ensure that the number of function response parts is equal to the number of \
                                 function call parts of the function call turn.";
    require(
        turns[0].iter_calls().next().is_none(),
        "Please ensure that function call turn comes immediately after a user turn or after a function response turn.",
    )?;
    let mut call_count = 0;
    for turn in turns {
        let result_count = turn.iter_results().count();
        require(
            result_count == 0 || call_count > 0,
            "Please ensure that function response turn comes immediately after a function call turn.",
        )?;
        require(result_count == call_count, COUNT_MESSAGE)?;
        call_count = turn.iter_calls().count();
    }
    require(call_count == 0, COUNT_MESSAGE)
}

/// Validates the signature on the first call of each step since the user's last message.
fn validate_signatures(turns: &[Turn], is_required: bool, signed_ids: &mut SentIds) -> Result<(), ApiError> {
    let is_in_tool_loop =
        |turn: &&Turn| turn.is_model || turn.parts.iter().all(|part| part.function_response.is_some());
    for turn in turns.iter().rev().take_while(is_in_tool_loop) {
        let Some(part) = turn.parts.iter().find(|part| part.function_call.is_some()) else { continue };
        let signature = part.thought_signature.as_deref().unwrap_or_default();
        let message = "Function call is missing a thought_signature in functionCall parts.";
        require(!is_required || !signature.is_empty(), message)?;
        let call_id = part.function_call.as_ref().and_then(|call| call.id.as_ref());
        let is_replaced = is_foreign_signature(signature)
            && !is_placeholder(signature)
            && call_id.is_some_and(|id| signed_ids.contains(id));
        require(!is_replaced && !is_altered_signature(signature, ""), "Corrupted thought signature.")?;
    }
    Ok(())
}

/// The field holds bytes, so clients send a placeholder as it is or encoded, in either Base64 alphabet.
fn is_placeholder(signature: &str) -> bool {
    let signature = signature.trim_end_matches('=').replace('/', "_").replace('+', "-");
    PLACEHOLDER_SIGNATURES.iter().any(|placeholder| {
        signature == *placeholder || signature == BASE64_URL_SAFE_NO_PAD.encode(placeholder)
    })
}
