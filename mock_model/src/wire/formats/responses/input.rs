//! The OpenAI Responses API: request decoding and validation.

use std::sync::Arc;

use http::header::UPGRADE;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use stormlab_ports::{Message, Request, StopReason, Text, ToolCall};

use super::item::{INVALID_REASONING_MESSAGE, Item, ItemKind};
use super::store::{Input, Store, create_missing_item_error};
use super::{ResponsesOptions, get_path, openai};
use crate::wire::decode::{Content, StringOrList, join_lines};
use crate::wire::errors::{ApiError, require};
use crate::wire::format::{DecodedCall, HttpRequest};
use crate::wire::history::validate_results_by_id;
use crate::wire::model_name::{parse_version, strip_gateway_prefix};
use crate::wire::signature::REASONING_SUMMARY;
use crate::wire::tools::{ResponseFormat, ToolCache, ToolRules, ToolSet, iter_elements};

const TOOL_RULES: ToolRules = ToolRules { max_name_length: 128, validates_strict_schemas: true };
const MIN_OUTPUT_TOKENS: u64 = 16;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a JSON object")]
struct Params<'a> {
    model: Option<Text>,
    #[serde(borrow)]
    instructions: Content<'a>,
    input: Input<'a>,
    previous_response_id: Option<Text>,
    conversation: Value,
    store: Option<bool>,
    tools: Option<&'a RawValue>,
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    text: Option<ResponseFormat>,
    reasoning: Value,
    max_output_tokens: Option<u64>,
    prompt: Option<IgnoredAny>,
    prompt_cache_options: Value,
    generate: Option<bool>,
    background: Option<bool>,
    stream: Option<bool>,
}

pub(super) fn decode_request(
    http_request: &HttpRequest,
    tool_cache: &mut ToolCache,
    store: &mut Store,
) -> Result<DecodedCall<ResponsesOptions>, ApiError> {
    let mut params: Params = serde_json::from_str(http_request.get_json_text()?)?;
    let conversation = params.conversation.get("id").unwrap_or(&params.conversation).as_str().map(Text::from);
    let mut history = match (&params.previous_response_id, &conversation) {
        (Some(id), _) => store.get_history(id)?,
        (None, Some(id)) => store.update_conversation(id, |conversation| conversation.items.clone()),
        (None, None) => {
            let has_input = !matches!(params.input, StringOrList::Null) || params.prompt.is_some();
            let is_token_count = get_path(http_request).ends_with(&["input_tokens"]);
            require(has_input || is_token_count, "Missing required parameter: 'input'.")?;
            Vec::new()
        }
    };
    let inherited_count = history.len();
    history.extend(store.resolve_input(&params.input)?);
    let tools =
        apply_configurations(&history, tool_cache.decode(params.tools, TOOL_RULES)?, &mut params.text)?;

    // The server forwards each message of a WebSocket with the headers of its handshake.
    let is_websocket = http_request.headers.contains_key(UPGRADE);
    let (system, messages) = convert_history(&history);
    let is_store_enabled = params.store != Some(false);
    let model = params.model.take().unwrap_or_default();
    let validation = validate_params(&params)
        .and_then(|()| openai::validate_definitions(http_request, &model, &tools, params.text.as_ref()))
        .and_then(|()| validate_items(&history, inherited_count, store))
        .and_then(|()| validate_results_by_id(&messages, |call| needs_no_output(call, &history, &tools)))
        .and_then(|()| validate_reasoning(&history, inherited_count, is_store_enabled, store));
    let request = Request {
        system: join_lines([params.instructions.into_text()].into_iter().chain(system)),
        messages,
        format: params.text.and_then(ResponseFormat::into_schema),
        model,
        is_streaming: params.stream == Some(true) || is_websocket,
        max_output_tokens: params.max_output_tokens,
        ..tools.create_request(&params.tool_choice, params.parallel_tool_calls)
    };
    let effort = params.reasoning["effort"].as_str();
    let is_reasoning_enabled =
        effort.map_or_else(|| is_reasoning_enabled_by_default(&request.model), |effort| effort != "none");
    let is_warm_up = params.generate == Some(false) || params.prompt_cache_options["prewarm"] == true;
    let options = ResponsesOptions {
        tools,
        tool_choice: params.tool_choice,
        reasoning_summary: is_reasoning_enabled.then_some(if params.reasoning["summary"].is_string() {
            REASONING_SUMMARY
        } else {
            ""
        }),
        is_background: params.background == Some(true),
        is_warm_up,
        // A WebSocket connection keeps its responses, and a background response is kept for polling.
        is_stored: is_store_enabled || is_websocket || params.background == Some(true),
        conversation,
        history,
        inherited_count,
    };
    Ok(DecodedCall {
        request,
        validation_error: validation.err(),
        warm_up_stop_reason: is_warm_up.then_some(StopReason::End),
        options,
    })
}

/// Whether `model` is known to reason when the request sets no effort.
fn is_reasoning_enabled_by_default(model: &str) -> bool {
    let name = strip_gateway_prefix(model);
    match (parse_version(name, "gpt-"), name.split('-').nth(2).unwrap_or_default()) {
        (Some((5, 0)), variant) => variant != "chat",
        (Some((5, 1)), "codex") | (Some((5, 1..=4)), "pro" | "chat") => true,
        // Azure's name for GPT-3.5 is `gpt-35-turbo`.
        (Some(version), _) => ((5, 5)..(35, 0)).contains(&version),
        (None, _) => matches!(name.split('-').next(), Some("o1" | "o3" | "o4" | "codex")),
    }
}

/// Returns `declared_tools` as the items of `history` have changed them, and applies those items to `format`.
fn apply_configurations(
    history: &[Item],
    declared_tools: Arc<ToolSet>,
    format: &mut Option<ResponseFormat>,
) -> Result<Arc<ToolSet>, ApiError> {
    let mut tools = declared_tools.clone();
    for item in history {
        let ItemKind::Configuration(configuration) = &item.kind else { continue };
        if configuration["text"].is_object() {
            *format = Some(ResponseFormat::deserialize(&configuration["text"])?);
        }
        let (tools, update) = (Arc::make_mut(&mut tools), &configuration["tools"]);
        if update["replace"].is_array() {
            *tools = ToolSet::default();
        }
        iter_elements(&update["remove"]).for_each(|reference| tools.remove_tool(reference));
        for entry in [update, &update["replace"], &update["add"]].into_iter().flat_map(iter_elements) {
            match entry.get("reference") {
                Some(reference) => tools.restore_tool(reference, &declared_tools),
                None => tools.add_tool(entry.get("definition").unwrap_or(entry), TOOL_RULES),
            }
        }
    }
    Ok(tools)
}

/// Returns the system messages and the other messages of `history`.
pub(super) fn convert_history(history: &[Item]) -> (Vec<Text>, Vec<Message>) {
    let (mut system, mut messages) = (Vec::new(), Vec::with_capacity(history.len()));
    for item in history {
        match (item.kind.clone(), messages.last_mut()) {
            (ItemKind::System(text), _) => system.push(text),
            (ItemKind::User(text) | ItemKind::NamedOutput { text, .. }, _) => {
                messages.push(Message::User(text))
            }
            (ItemKind::Output { call_id, text }, _) => messages.push(Message::Result { call: call_id, text }),
            // One reply is a text item and one item for each tool call.
            (ItemKind::Call { call, .. }, Some(Message::Assistant { calls, .. })) => calls.push(call),
            (ItemKind::Call { call, .. }, _) => {
                messages.push(Message::Assistant { text: Text::default(), calls: vec![call] })
            }
            (ItemKind::Answer(text), Some(Message::Assistant { .. })) if text.is_empty() => {}
            (ItemKind::Answer(text), _) => messages.push(Message::Assistant { text, calls: Vec::new() }),
            _ => {}
        }
    }
    (system, messages)
}

/// Whether `call` is asynchronous, or may be answered by an output that has only its tool's name.
fn needs_no_output(call: &ToolCall, history: &[Item], tools: &ToolSet) -> bool {
    tools.get_encoding(&call.name).is_async
        || history.iter().any(|item| match &item.kind {
            ItemKind::Call { call: other, is_async } => *is_async && other.id == call.id,
            ItemKind::NamedOutput { name, .. } => *name == call.name,
            _ => false,
        })
}

fn validate_params(params: &Params) -> Result<(), ApiError> {
    require(params.prompt.is_none(), "Saved prompts can no longer be used. Remove 'prompt'.")
        .map_err(|error| error.with_code("saved_prompts_deprecated"))?;
    require(
        params.previous_response_id.is_none() || params.conversation.is_null(),
        "'previous_response_id' cannot be used together with 'conversation'.",
    )?;
    let has_valid_limit = params.max_output_tokens.is_none_or(|limit| limit >= MIN_OUTPUT_TOKENS);
    require(has_valid_limit, "'max_output_tokens' must be at least 16.")
}

fn validate_items(history: &[Item], inherited_count: usize, store: &mut Store) -> Result<(), ApiError> {
    for item in history {
        if let ItemKind::Invalid(reason) = item.kind {
            return Err(ApiError::bad_request(reason));
        }
    }
    // Frameworks give one placeholder id to the items that other APIs produced.
    let is_api_id = |id: &&Text| ["msg_", "fc_", "rs_"].iter().any(|prefix| id.starts_with(prefix));
    match store
        .sent_item_ids
        .find_duplicate(history[inherited_count..].iter().map(|item| &item.id).filter(is_api_id))
    {
        Some(id) => Err(ApiError::bad_request(format!("Duplicate item found with id {id}."))),
        None => Ok(()),
    }
}

/// Requires each reasoning item of the request to come with the item that followed it, and the reverse.
fn validate_reasoning(
    history: &[Item],
    inherited_count: usize,
    is_store_enabled: bool,
    store: &mut Store,
) -> Result<(), ApiError> {
    for (index, Item { id, kind, .. }) in history.iter().enumerate().skip(inherited_count) {
        if let ItemKind::Reasoning { is_encrypted, has_foreign_content } = kind
            && id.starts_with("rs_")
        {
            require(!has_foreign_content || !store.sent_item_ids.contains(id), INVALID_REASONING_MESSAGE)?;
            if !is_store_enabled && !is_encrypted && !store.has_item(id) {
                return Err(create_missing_item_error(id));
            }
            if let None | Some(ItemKind::User(_) | ItemKind::System(_) | ItemKind::Output { .. }) =
                history.get(index + 1).map(|item| &item.kind)
            {
                return Err(ApiError::bad_request(format!(
                    "Item '{id}' of type 'reasoning' was provided without its required following item."
                )));
            }
        } else if is_store_enabled
            && let Some(reasoning_id) = store.find_required_reasoning_id(id)
            && history[..index].iter().rev().all(|item| item.id != *reasoning_id)
        {
            return Err(ApiError::bad_request(format!(
                "Item '{id}' was provided without its required 'reasoning' item: '{reasoning_id}'."
            )));
        }
    }
    Ok(())
}
