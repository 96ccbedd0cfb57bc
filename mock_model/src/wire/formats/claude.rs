//! Claude's thinking blocks and prompt cache, which Anthropic Messages and Bedrock Converse both expose.

use serde::Deserialize;
use stormlab_ports::{Message, Reply, Request, Text, ToolCall, ToolChoice};

use crate::price::{count_input_tokens, count_tokens};
use crate::wire::cache::GenerationalCache;
use crate::wire::encode::ReplyEnvelope;
use crate::wire::errors::{ApiError, require};
use crate::wire::history::{get_current_turn, iter_calls};
use crate::wire::model_name::{Version, parse_claude_version};
use crate::wire::sent_ids::SentIds;
use crate::wire::signature::{
    REASONING_SUMMARY, create_signature, is_altered_signature, is_foreign_signature,
};

/// The minimum length of a cached prompt prefix, in tokens.
const MIN_CACHED_TOKENS: u64 = 1024;
const MIN_THINKING_BUDGET: u64 = 1024;
/// The first version that rejects a history which ends with an assistant message.
const FIRST_VERSION_WITHOUT_PREFILL: Version = (4, 6);
/// The first version that thinks when the request has no `thinking` parameter.
const FIRST_THINKING_VERSION: Version = (5, 0);
const INVALID_SIGNATURE_MESSAGE: &str =
    "Invalid `signature` in `thinking` block. Send the block back unmodified.";

/// The `thinking` parameter.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a thinking configuration")]
pub(super) struct ThinkingConfig {
    r#type: String,
    budget_tokens: Option<u64>,
    display: Option<String>,
}

impl ThinkingConfig {
    /// Whether the request sets a budget. Only then does the API reject a turn that omits its thinking block.
    fn is_manual(&self) -> bool {
        self.r#type == "enabled"
    }

    /// Validates the budget, which must be below any `token_limit`.
    pub fn validate_budget(&self, token_limit: Option<u64>) -> Result<(), ApiError> {
        let Some(budget) = self.budget_tokens.filter(|_| self.is_manual()) else { return Ok(()) };
        require(budget >= MIN_THINKING_BUDGET, "`thinking.budget_tokens` must be at least 1024.")?;
        let message = "`max_tokens` must be greater than `thinking.budget_tokens`.";
        require(token_limit.is_none_or(|limit| limit > budget), message)
    }
}

/// Fails if the history of `request` ends with assistant text that its model cannot continue.
pub(super) fn validate_prefill(request: &Request) -> Result<(), ApiError> {
    let has_prefill =
        matches!(request.messages.last(), Some(Message::Assistant { text, .. }) if !text.is_empty());
    require(
        !has_prefill || parse_claude_version(&request.model) < Some(FIRST_VERSION_WITHOUT_PREFILL),
        "This model does not support assistant message prefill. The conversation must end with a user message.",
    )
}

/// Validates a thinking block that a client has sent back.
pub(super) fn validate_thinking_block(signature: &str, text: &str) -> Result<(), ApiError> {
    require(!signature.is_empty() && !is_altered_signature(signature, text), INVALID_SIGNATURE_MESSAGE)
}

/// The thinking blocks of a history, by the ids of the calls in the same turn.
#[derive(Default)]
pub(super) struct ReturnedThinking {
    /// The calls whose turn starts with a thinking block.
    ids: Vec<Text>,
    /// The calls whose turn has signatures, none of which the mock created.
    ids_with_foreign_signature: Vec<Text>,
}

impl ReturnedThinking {
    pub fn add_turn(
        &mut self,
        calls: &[ToolCall],
        starts_with_thinking: bool,
        signatures: &[impl AsRef<str>],
    ) {
        let ids = calls.iter().map(|call| call.id.clone());
        if starts_with_thinking {
            self.ids.extend(ids.clone());
        }
        if !signatures.is_empty()
            && signatures.iter().all(|signature| is_foreign_signature(signature.as_ref()))
        {
            self.ids_with_foreign_signature.extend(ids);
        }
    }
}

/// A thinking block of a reply.
pub(super) struct ThinkingBlock {
    pub text: &'static str,
    pub signature: String,
}

/// The input tokens of a call, in the three parts that the API reports separately.
pub(super) struct InputTokens {
    pub uncached: u64,
    pub cache_write: u64,
    pub cache_read: u64,
}

/// What a request determines about its reply's thinking block and usage.
#[derive(Debug)]
pub(super) struct ClaudeOptions {
    /// The text of the reply's thinking block, if it has one.
    thinking_text: Option<&'static str>,
    cached_tokens: u64,
    is_cache_hit: bool,
}

impl ClaudeOptions {
    /// `cached_message_count` is the number of messages before the request's last cache breakpoint, if it has one.
    pub fn new(request: &Request, config: &ThinkingConfig, cached_message_count: Option<usize>) -> Self {
        let version = parse_claude_version(&request.model);
        let is_thinking_enabled = match &*config.r#type {
            "enabled" => iter_calls(get_current_turn(&request.messages)).next().is_none(),
            "adaptive" => true,
            "" => version >= Some(FIRST_THINKING_VERSION),
            _ => false,
        };
        // A client that does not set `display` must return a signed block with no text, which clients tend to drop.
        let text = if config.display.as_deref() == Some("summarized") { REASONING_SUMMARY } else { "" };
        let cached_tokens = cached_message_count.map(|count| {
            let uncached_texts = request.messages.iter().skip(count).flat_map(Message::texts);
            count_input_tokens(request) - count_tokens(uncached_texts)
        });
        Self {
            thinking_text: (is_thinking_enabled && !forces_tool_call(request)).then_some(text),
            cached_tokens: cached_tokens.filter(|&tokens| tokens >= MIN_CACHED_TOKENS).unwrap_or(0),
            is_cache_hit: request.messages.iter().any(|message| matches!(message, Message::Assistant { .. })),
        }
    }

    pub fn create_thinking_block(&self, envelope: &ReplyEnvelope) -> Option<ThinkingBlock> {
        let has_content = !envelope.reply.text.is_empty() || !envelope.reply.calls.is_empty();
        let text = self.thinking_text.filter(|_| has_content)?;
        Some(ThinkingBlock { text, signature: create_signature(envelope.id, text) })
    }

    /// The first request of a conversation writes the cached prefix, and the later ones read it.
    pub fn split_input_tokens(&self, reply: &Reply) -> InputTokens {
        let cached_tokens = self.cached_tokens.min(reply.usage.input);
        let (cache_write, cache_read) =
            if self.is_cache_hit { (0, cached_tokens) } else { (cached_tokens, 0) };
        InputTokens { uncached: reply.usage.input - cached_tokens, cache_write, cache_read }
    }
}

fn forces_tool_call(request: &Request) -> bool {
    matches!(request.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
}

/// The recent tool calls that the mock has sent.
#[derive(Default)]
pub(super) struct SentCalls {
    ids: SentIds,
    /// The ids of the calls that directly followed a thinking block.
    ids_after_thinking: GenerationalCache<Text, (), { 4 << 20 }>,
}

impl SentCalls {
    pub fn add_reply(&mut self, reply: &Reply, options: &ClaudeOptions) {
        reply.calls.iter().for_each(|call| self.ids.add(&call.id));
        match (reply.calls.first(), options.thinking_text) {
            (Some(call), Some(_)) => self.ids_after_thinking.insert(call.id.clone(), (), call.id.len()),
            (Some(call), None) => _ = self.ids_after_thinking.remove(&call.id),
            (None, _) => {}
        }
    }

    /// Validates the calls in `request`.
    pub fn validate(
        &mut self,
        request: &Request,
        config: &ThinkingConfig,
        returned_thinking: &ReturnedThinking,
    ) -> Result<(), ApiError> {
        if let Some(id) = self.ids.find_duplicate(iter_calls(&request.messages).map(|call| &call.id)) {
            return Err(ApiError::bad_request(format!(
                "`tool_use` ids must be unique, and '{id}' is repeated."
            )));
        }
        let mut foreign_ids = returned_thinking.ids_with_foreign_signature.iter();
        require(foreign_ids.all(|id| self.ids_after_thinking.get(id).is_none()), INVALID_SIGNATURE_MESSAGE)?;
        if !config.is_manual() {
            return Ok(());
        }
        require(!forces_tool_call(request), "Thinking may not be enabled when tool_choice forces tool use.")?;
        let first_call = iter_calls(get_current_turn(&request.messages)).next();
        let is_block_missing = first_call.is_some_and(|call| {
            !returned_thinking.ids.contains(&call.id) && self.ids_after_thinking.get(&call.id).is_some()
        });
        require(
            !is_block_missing,
            "Expected `thinking` or `redacted_thinking`, but found `tool_use`. When `thinking` is enabled, a final \
             `assistant` message must start with the thinking block that it was sent with.",
        )
    }
}
