//! The Amazon Bedrock Converse API: request decoding and validation.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};
use stormlab_ports::{Message, Request, Text, ToolCall, ToolChoice};

use crate::wire::decode::{decode_stop_sequences, decode_token_limit, format_value, join_lines};
use crate::wire::errors::{ApiError, require};
use crate::wire::format::{DecodedCall, HttpRequest, WireFormat};
use crate::wire::formats::claude::{
    ClaudeOptions, ReturnedThinking, SentCalls, ThinkingConfig, validate_prefill, validate_thinking_block,
};
use crate::wire::formats::messages::Messages;
use crate::wire::history::validate_adjacent_results;
use crate::wire::tools::{define_tool, validate_tool_name};

const MAX_TOOL_NAME_LENGTH: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a JSON object")]
struct Params {
    system: Option<Vec<Block>>,
    messages: Vec<InputMessage>,
    tool_config: Option<ToolConfig>,
    output_config: Value,
    inference_config: Value,
    /// The schema of these fields depends on the model.
    additional_model_request_fields: Value,
    /// The call whose tokens a `count-tokens` request asks for.
    input: Option<CountedInput>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum CountedInput {
    Converse(Box<Params>),
    /// `body` is a Messages request without `model`, in Base64.
    InvokeModel {
        body: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a tool configuration")]
struct ToolConfig {
    tools: Vec<Value>,
    tool_choice: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct InputMessage {
    role: Role,
    content: Vec<Block>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    User,
    Assistant,
    System,
}

/// One block of content, which has one key. Images and documents have none of these keys.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a content block")]
struct Block {
    text: Option<Text>,
    json: Option<Value>,
    guard_content: Value,
    tool_use: Option<ToolUse>,
    tool_result: Option<ToolResult>,
    reasoning_content: Option<Value>,
    cache_point: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolUse {
    tool_use_id: Text,
    name: Text,
    #[serde(default)]
    input: Value,
    r#type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult {
    tool_use_id: Text,
    content: Vec<Block>,
    status: Option<String>,
}

impl InputMessage {
    /// Removes the calls that the provider has executed, whose results are in the same message.
    fn remove_server_tool_calls(&mut self) {
        for block in self.content.iter_mut().filter(|_| self.role == Role::Assistant) {
            block.tool_use.take_if(|call| call.r#type.as_deref() == Some("server_tool_use"));
            block.tool_result = None;
        }
    }
}

impl Block {
    fn find_text(&self) -> Option<Text> {
        let other_text = self.json.as_ref().or(self.guard_content.pointer("/text/text"));
        self.text.clone().or_else(|| other_text.map(format_value))
    }

    fn find_signature(&self) -> Option<&str> {
        self.reasoning_content.as_ref()?["reasoningText"]["signature"].as_str()
    }

    fn is_blank_text(&self) -> bool {
        self.text.as_ref().is_some_and(|text| text.trim().is_empty())
    }
}

fn join_texts<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Text {
    join_lines(blocks.into_iter().filter_map(Block::find_text))
}

pub(super) fn decode_request(
    http_request: &HttpRequest,
    sent_calls: &mut SentCalls,
) -> Result<DecodedCall<ClaudeOptions>, ApiError> {
    let [.., model, action] = http_request.path_segments[..] else {
        unreachable!("`route` matched the path")
    };
    let mut params: Params = serde_json::from_str(http_request.get_json_text()?)?;
    match params.input.take().filter(|_| action == "count-tokens") {
        Some(CountedInput::Converse(counted_params)) => params = *counted_params,
        Some(CountedInput::InvokeModel { body }) => return decode_invoke_model_body(http_request, &body),
        None => {}
    }
    let has_managed_prompt = percent_decode_str(model).decode_utf8_lossy().contains(":prompt/");
    require(
        has_managed_prompt || !params.messages.is_empty(),
        "A conversation must start with a user message.",
    )?;
    params.messages.iter_mut().for_each(InputMessage::remove_server_tool_calls);
    // Models other than Claude take a string under these keys.
    let model_fields =
        ["thinking", "reasoning_config"].map(|key| &params.additional_model_request_fields[key]);
    let thinking = model_fields.into_iter().find(|value| value.is_object()).map(ThinkingConfig::deserialize);
    let thinking = thinking.transpose()?.unwrap_or_default();

    let mut request = params.tool_config.as_ref().map(decode_tools).unwrap_or_default();
    request.model = percent_decode_str(model).decode_utf8_lossy().into();
    request.is_streaming = action == "converse-stream";
    request.max_output_tokens = decode_token_limit(&params.inference_config["maxTokens"]);
    request.stop_sequences = decode_stop_sequences(&params.inference_config["stopSequences"]);
    let schema =
        params.output_config.pointer("/textFormat/structure/jsonSchema/schema").and_then(Value::as_str);
    request.format = schema.map(serde_json::from_str).transpose()?;

    let mut system: Vec<_> = params.system.iter().flatten().collect();
    let mut tools = params.tool_config.iter().flat_map(|config| &config.tools);
    let caches_prefix = system.iter().any(|block| block.cache_point.is_some())
        || tools.any(|tool| tool.get("cachePoint").is_some());
    let mut cached_message_count = caches_prefix.then_some(0);
    let mut returned_thinking = ReturnedThinking::default();
    for turn in params.messages.chunk_by(|left, right| left.role == right.role) {
        let blocks: Vec<_> = turn.iter().flat_map(|input_message| &input_message.content).collect();
        match turn[0].role {
            Role::System => system.extend(&blocks),
            Role::User => push_user_turn(&mut request.messages, &blocks),
            Role::Assistant => {
                let calls: Vec<_> =
                    blocks.iter().filter_map(|block| block.tool_use.as_ref()).map(decode_call).collect();
                let starts_with_thinking =
                    blocks.first().is_some_and(|block| block.reasoning_content.is_some());
                let signatures = Vec::from_iter(blocks.iter().filter_map(|block| block.find_signature()));
                returned_thinking.add_turn(&calls, starts_with_thinking, &signatures);
                request.messages.push(Message::Assistant { text: join_texts(blocks.iter().copied()), calls });
            }
        }
        if blocks.iter().any(|block| block.cache_point.is_some()) {
            cached_message_count = Some(request.messages.len());
        }
    }
    request.system = join_texts(system);

    let has_prefill = params.messages.last().is_some_and(|message| message.role == Role::Assistant);
    let validation = validate_adjacent_results(&request.messages)
        .and_then(|()| {
            request.tools.iter().try_for_each(|tool| validate_tool_name(&tool.name, MAX_TOOL_NAME_LENGTH))
        })
        .and_then(|()| validate_messages(&params, request.model.contains("claude")))
        .and_then(|()| thinking.validate_budget(None))
        .and_then(|()| sent_calls.validate(&request, &thinking, &returned_thinking))
        .and_then(|()| if has_prefill { validate_prefill(&request) } else { Ok(()) });
    let options = ClaudeOptions::new(&request, &thinking, cached_message_count);
    Ok(DecodedCall { request, validation_error: validation.err(), warm_up_stop_reason: None, options })
}

fn decode_invoke_model_body(
    http_request: &HttpRequest,
    encoded_body: &str,
) -> Result<DecodedCall<ClaudeOptions>, ApiError> {
    let body = BASE64_STANDARD.decode(encoded_body).map_err(|error| {
        ApiError::bad_request(format!("'input.invokeModel.body' is not valid Base64: {error}."))
    })?;
    let mut params: Map<String, Value> = serde_json::from_slice(&body)?;
    params.insert("model".into(), "".into());
    let body = &serde_json::to_vec(&params)?;
    Messages::default().decode(&HttpRequest { body, path_segments: Vec::new(), ..*http_request })
}

fn decode_tools(config: &ToolConfig) -> Request {
    let tools = config.tools.iter().map(|tool| &tool["toolSpec"]).filter_map(|tool| {
        Some(define_tool(tool["name"].as_str()?, &tool["description"], tool["inputSchema"]["json"].clone()))
    });
    let tool_choice = match config.tool_choice["tool"]["name"].as_str() {
        Some(name) => ToolChoice::Named(name.into()),
        None if config.tool_choice.get("any").is_some() => ToolChoice::Required,
        None => ToolChoice::Auto,
    };
    Request { tools: tools.collect(), tool_choice, ..Request::default() }
}

fn decode_call(call: &ToolUse) -> ToolCall {
    ToolCall {
        id: call.tool_use_id.clone(),
        name: call.name.clone(),
        arguments: call.input.to_string().into(),
    }
}

fn push_user_turn(messages: &mut Vec<Message>, blocks: &[&Block]) {
    let results: Vec<_> = blocks.iter().filter_map(|block| block.tool_result.as_ref()).collect();
    for result in &results {
        messages
            .push(Message::Result { call: result.tool_use_id.clone(), text: join_texts(&result.content) });
    }
    let text = join_texts(blocks.iter().copied());
    if results.is_empty() || !text.is_empty() {
        messages.push(Message::User(text));
    }
}

fn validate_messages(params: &Params, is_claude: bool) -> Result<(), ApiError> {
    let has_tools = params.tool_config.as_ref().is_some_and(|config| !config.tools.is_empty());
    require(has_tools || params.tool_config.is_none(), "The toolConfig field must have at least one tool.")?;
    let mut unanswered_call_count = 0;
    for (index, input_message) in params.messages.iter().enumerate() {
        let call_count = input_message.content.iter().filter(|block| block.tool_use.is_some()).count();
        let result_count = input_message.content.iter().filter(|block| block.tool_result.is_some()).count();
        require(
            has_tools || call_count + result_count == 0,
            "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
        )?;
        match input_message.role {
            Role::Assistant => unanswered_call_count += call_count,
            Role::User => require(
                result_count == std::mem::take(&mut unanswered_call_count),
                "The number of toolResult blocks in a message must equal the number of toolUse blocks of the \
                 previous turn.",
            )?,
            Role::System => continue,
        }
        if input_message.role == Role::User || index + 1 < params.messages.len() {
            require(!input_message.content.is_empty(), "The content field in a Message object is empty.")?;
            input_message.content.iter().try_for_each(|block| validate_block(block, is_claude))?;
        }
    }
    Ok(())
}

fn validate_block(block: &Block, is_claude: bool) -> Result<(), ApiError> {
    require(!block.is_blank_text(), "The text field in a ContentBlock object is blank.")?;
    if let Some(call) = &block.tool_use {
        require(call.input.is_object(), "The value of toolUse.input must be a JSON object.")?;
    }
    if let Some(result) =
        block.tool_result.as_ref().filter(|result| result.status.as_deref() == Some("error"))
    {
        let message = "The content field of a toolResult cannot be empty when its status is error.";
        require(!result.content.iter().all(Block::is_blank_text), message)?;
    }
    // Other models do not sign their reasoning.
    if is_claude
        && let Some(reasoning) =
            block.reasoning_content.as_ref().and_then(|content| content.get("reasoningText"))
    {
        let [signature, text] = ["signature", "text"].map(|key| reasoning[key].as_str().unwrap_or_default());
        validate_thinking_block(signature, text)?;
    }
    Ok(())
}
