//! The Anthropic Messages API: request decoding and validation.

use std::mem::take;
use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use stormlab_ports::{Message, Request, StopReason, Text, ToolCall};

use crate::wire::decode::{
    BorrowedStr, Content, ContentBlock, StringOrList, as_str, decode_stop_sequences, join_lines,
};
use crate::wire::errors::{ApiError, require};
use crate::wire::format::{DecodedCall, HttpRequest};
use crate::wire::formats::claude::{
    ClaudeOptions, ReturnedThinking, SentCalls, ThinkingConfig, validate_prefill, validate_thinking_block,
};
use crate::wire::history::validate_adjacent_results;
use crate::wire::tools::{ResponseFormat, ToolCache, ToolRules, ToolSet};

const TOOL_RULES: ToolRules = ToolRules { max_name_length: 128, validates_strict_schemas: false };

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Params<'a> {
    model: Text,
    max_tokens: Option<u64>,
    #[serde(default)]
    stop_sequences: Value,
    #[serde(borrow, default)]
    system: Content<'a>,
    messages: Vec<InputMessage<'a>>,
    tools: Option<&'a RawValue>,
    #[serde(default)]
    tool_choice: Value,
    output_config: Option<ResponseFormat>,
    output_format: Option<ResponseFormat>,
    thinking: Option<ThinkingConfig>,
    cache_control: Option<IgnoredAny>,
    fallback_credit_token: Option<IgnoredAny>,
    stream: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct InputMessage<'a> {
    #[serde(borrow)]
    role: Option<BorrowedStr<'a>>,
    #[serde(default)]
    content: Content<'a>,
}

pub(super) fn decode_request(
    http_request: &HttpRequest,
    tool_cache: &mut ToolCache,
    sent_calls: &mut SentCalls,
) -> Result<DecodedCall<ClaudeOptions>, ApiError> {
    let mut params: Params = serde_json::from_str(http_request.get_json_text()?)?;
    require(!params.messages.is_empty(), "messages: at least one message is required")?;
    let thinking = params.thinking.take().unwrap_or_default();
    let tools = apply_tool_changes(tool_cache.decode(params.tools, TOOL_RULES)?, &params.messages)?;
    // Other vendors serve this API too, with their own rules for tool names.
    let validation = if params.model.contains("claude") { tools.validate() } else { Ok(()) };
    let validation = validation.and_then(|()| validate_params(&params, &thinking, http_request));
    let has_prefill = has_prefill(&params, &tools);

    let caches_tools = params.tools.is_some_and(|tools| tools.get().contains("\"ephemeral\""));
    let mut history = History {
        cached_message_count: (caches_tools || has_cache_breakpoint(&params.system)).then_some(0),
        system: vec![params.system.into_text()],
        ..History::default()
    };
    // The API merges consecutive messages with the same role into one turn.
    for turn in params.messages.chunk_by_mut(|left, right| as_str(&left.role) == as_str(&right.role)) {
        history.push_turn(turn)?;
    }
    let cached_message_count =
        params.cache_control.map(|_| history.messages.len()).or(history.cached_message_count);
    let formats = [params.output_config, params.output_format];
    let request = Request {
        system: join_lines(history.system),
        messages: history.messages,
        format: formats.into_iter().flatten().find_map(ResponseFormat::into_schema),
        model: params.model,
        is_streaming: params.stream == Some(true),
        max_output_tokens: params.max_tokens,
        stop_sequences: decode_stop_sequences(&params.stop_sequences),
        has_server_tool: tools.has_server_tool,
        ..tools.create_request(&params.tool_choice, None)
    };
    let validation = validate_adjacent_results(&request.messages)
        .and(validation)
        .and_then(|()| sent_calls.validate(&request, &thinking, &history.returned_thinking))
        .and_then(|()| if has_prefill { validate_prefill(&request) } else { Ok(()) });
    Ok(DecodedCall {
        options: ClaudeOptions::new(&request, &thinking, cached_message_count),
        request,
        validation_error: validation.err(),
        warm_up_stop_reason: (params.max_tokens == Some(0)).then_some(StopReason::Length),
    })
}

/// Whether the last message is the assistant's, and cannot be a turn that the provider paused or refused.
fn has_prefill(params: &Params, tools: &ToolSet) -> bool {
    let is_text = |block: &ContentBlock| matches!(as_str(&block.r#type), "text" | "thinking");
    !tools.has_server_tool
        && params.fallback_credit_token.is_none()
        && params.messages.last().is_some_and(|message| {
            as_str(&message.role) == "assistant" && message.content.as_slice().iter().all(is_text)
        })
}

/// Applies the `tool_addition` and `tool_removal` blocks of `messages` to `declared_tools`.
fn apply_tool_changes(
    declared_tools: Arc<ToolSet>,
    messages: &[InputMessage],
) -> Result<Arc<ToolSet>, ApiError> {
    let mut tools = declared_tools.clone();
    for block in messages.iter().flat_map(|input_message| input_message.content.as_slice()) {
        let (kind @ ("tool_addition" | "tool_removal"), Some(tool)) = (as_str(&block.r#type), block.tool)
        else {
            continue;
        };
        let tool: Value = serde_json::from_str(tool.get())?;
        let tools = Arc::make_mut(&mut tools);
        match (kind, tool.get("definition")) {
            ("tool_removal", _) => tools.remove_tool(&tool),
            (_, Some(definition)) => tools.add_tool(definition, TOOL_RULES),
            (_, None) => tools.restore_tool(&tool, &declared_tools),
        }
    }
    Ok(tools)
}

fn validate_params(
    params: &Params,
    thinking: &ThinkingConfig,
    request: &HttpRequest,
) -> Result<(), ApiError> {
    require(params.max_tokens.is_some(), "max_tokens: Field required")?;
    // An interleaved budget covers all the requests of a turn, so it may exceed the `max_tokens` of one request.
    let mut betas = request.headers.get_all("anthropic-beta").iter().filter_map(|value| value.to_str().ok());
    let is_interleaved = betas.any(|betas| betas.contains("interleaved-thinking"));
    thinking.validate_budget(params.max_tokens.filter(|&limit| limit > 0 && !is_interleaved))?;
    for (index, input_message) in params.messages.iter().enumerate() {
        let role = as_str(&input_message.role);
        let may_be_empty = role == "system" || role == "assistant" && index + 1 == params.messages.len();
        let has_content = match &input_message.content {
            StringOrList::Text(text) => !text.is_empty(),
            content => !content.as_slice().is_empty(),
        };
        require(
            has_content || may_be_empty,
            "messages: all messages must have non-empty content except for the optional final assistant message",
        )?;
        if !may_be_empty {
            input_message.content.as_slice().iter().try_for_each(validate_block)?;
        }
    }
    Ok(())
}

fn validate_block(block: &ContentBlock) -> Result<(), ApiError> {
    match as_str(&block.r#type) {
        "text" => require(!block.text.as_str().is_empty(), "messages: text content blocks must be non-empty"),
        "thinking" => validate_thinking_block(block.signature.as_str(), block.thinking.as_str()),
        "tool_use" => require(
            block.input.is_some_and(|input| input.get().starts_with('{')),
            "messages: the `input` of a `tool_use` block must be an object",
        ),
        "tool_result" => require(
            block.status.is_none() || block.is_error.is_none(),
            "messages: a `tool_result` block cannot have both `status` and `is_error`",
        ),
        _ => Ok(()),
    }
}

fn has_cache_breakpoint(content: &Content) -> bool {
    content.as_slice().iter().any(|block| block.cache_control.is_some())
}

#[derive(Default)]
struct History {
    system: Vec<Text>,
    messages: Vec<Message>,
    /// The number of messages before the last cache breakpoint.
    cached_message_count: Option<usize>,
    returned_thinking: ReturnedThinking,
    /// The ids of the calls whose last result had the status `running`.
    running_ids: Vec<Text>,
}

impl History {
    fn push_turn(&mut self, turn: &mut [InputMessage]) -> Result<(), ApiError> {
        let has_breakpoint = turn.iter().any(|input_message| has_cache_breakpoint(&input_message.content));
        let role = turn[0].role.take();
        let contents = turn.iter_mut().map(|input_message| take(&mut input_message.content));
        match as_str(&role) {
            "user" => {
                let mut follow_up_results = Vec::new();
                contents.for_each(|content| self.push_user_content(content, &mut follow_up_results));
                self.messages.extend(follow_up_results.into_iter().map(Message::User));
            }
            "assistant" => self.push_assistant_turn(contents),
            "system" => self.system.extend(contents.map(Content::into_text)),
            role => return Err(ApiError::bad_request(format!("messages: unexpected role '{role}'"))),
        }
        if has_breakpoint {
            self.cached_message_count = Some(self.messages.len());
        }
        Ok(())
    }

    /// Keeps the order of the blocks, because the API rejects text that precedes a tool result. A further result of
    /// a running call need not directly follow the call, so it goes to `follow_up_results`.
    fn push_user_content(&mut self, content: Content, follow_up_results: &mut Vec<Text>) {
        let StringOrList::List(mut blocks) = content else {
            return self.messages.push(Message::User(content.into_text()));
        };
        let is_result = |block: &ContentBlock| as_str(&block.r#type) == "tool_result";
        for group in blocks.chunk_by_mut(|left, right| !is_result(left) && !is_result(right)) {
            if !is_result(&group[0]) {
                let texts = group.iter_mut().map(|block| take(block).into_text());
                self.messages.push(Message::User(join_lines(texts)));
                continue;
            }
            let mut block = take(&mut group[0]);
            let call = take(&mut block.tool_use_id).into_string();
            let was_running = self.running_ids.extract_if(.., |id| *id == call).count() > 0;
            if block.status.is_some_and(|status| status.get() == "\"running\"") {
                self.running_ids.push(call.clone());
            }
            if was_running {
                follow_up_results.push(block.into_text());
            } else {
                self.messages.push(Message::Result { call, text: block.into_text() });
            }
        }
    }

    fn push_assistant_turn<'a>(&mut self, contents: impl Iterator<Item = Content<'a>>) {
        let mut contents = contents.peekable();
        let first_block = contents.peek().and_then(|content| content.as_slice().first());
        let starts_with_thinking = first_block
            .is_some_and(|block| matches!(as_str(&block.r#type), "thinking" | "redacted_thinking"));
        let (mut calls, mut signatures) = (Vec::new(), Vec::new());
        let text = join_lines(contents.map(|mut content| {
            if let StringOrList::List(blocks) = &mut content {
                let thinking_blocks = blocks.iter_mut().filter(|block| as_str(&block.r#type) == "thinking");
                signatures.extend(thinking_blocks.map(|block| take(&mut block.signature).into_string()));
                let tool_uses = blocks.extract_if(.., |block| as_str(&block.r#type) == "tool_use");
                calls.extend(tool_uses.map(|block| ToolCall {
                    id: block.id.into_string(),
                    name: block.name.into_string(),
                    arguments: block.input.map_or("{}", RawValue::get).into(),
                }));
            }
            content.into_text()
        }));
        self.returned_thinking.add_turn(&calls, starts_with_thinking, &signatures);
        self.messages.push(Message::Assistant { text, calls });
    }
}
