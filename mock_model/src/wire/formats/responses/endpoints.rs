//! The endpoints that read or change stored responses and conversations.

use bytes::Bytes;
use http::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stormlab_ports::{Text, Usage};
use xxhash_rust::xxh3::xxh3_64;

use super::get_path;
use super::input::convert_history;
use super::item::Item;
use super::output::build_usage;
use super::store::{Conversation, Input, ResponseState, Store, compact_items};
use crate::price::count_tokens;
use crate::wire::encode::{CREATED_TIMESTAMP, json_response, object};
use crate::wire::errors::{ApiError, require};
use crate::wire::format::HttpRequest;

const DEFAULT_PAGE_SIZE: usize = 20;

type HandlerResult = Result<Response<Bytes>, ApiError>;

pub(super) fn find_handler(request: &HttpRequest) -> Option<fn(&mut Store, &HttpRequest) -> HandlerResult> {
    Some(match (request.method.as_str(), get_path(request)) {
        ("POST", ["responses", "compact"]) => compact_history,
        // Resuming a stream is not supported.
        ("GET", ["responses", _]) if find_query_value(request, "stream") != Some("true") => get_response,
        ("DELETE", ["responses", _]) => delete_response,
        ("POST", ["responses", _, "cancel"]) => cancel_response,
        ("GET", ["responses", _, "input_items"]) => list_input_items,
        ("POST", ["conversations"] | ["conversations", _]) | ("GET", ["conversations", _]) => {
            save_conversation
        }
        ("DELETE", ["conversations", _]) => delete_conversation,
        ("POST", ["conversations", _, "items"]) => add_items,
        ("GET", ["conversations", _, "items"]) => list_items,
        ("GET" | "DELETE", ["conversations", _, "items", _]) => get_or_delete_item,
        _ => return None,
    })
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a JSON object")]
struct Params<'a> {
    #[serde(borrow, alias = "items")]
    input: Input<'a>,
    previous_response_id: Option<Text>,
    metadata: Option<Map<String, Value>>,
}

fn parse_params<'a>(request: &HttpRequest<'a>) -> Result<Params<'a>, ApiError> {
    if request.body.is_empty() {
        return Ok(Params::default());
    }
    Ok(serde_json::from_str(request.get_json_text()?)?)
}

/// Returns the id of the response or the conversation that the path names.
fn get_id<'a>(request: &'a HttpRequest) -> &'a str {
    get_path(request)[1]
}

fn find_query_value<'a>(request: &HttpRequest<'a>, name: &str) -> Option<&'a str> {
    request.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn compact_history(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    let params = parse_params(request)?;
    let mut history =
        params.previous_response_id.map(|id| store.get_history(&id)).transpose()?.unwrap_or_default();
    history.extend(store.resolve_input(&params.input)?);
    let content = compact_items(&history);
    let id = format!("{:016x}", xxh3_64(content.as_bytes()));
    let input = count_tokens(convert_history(&history).1.iter().flat_map(|message| message.texts()));
    Ok(json_response(&object! {
        id: ["resp_", &id].concat(),
        object: "response.compaction",
        created_at: CREATED_TIMESTAMP,
        safety_identifier: (),
        output: [object! { r#type: "compaction", id: ["cmp_", &id].concat(), encrypted_content: content }],
        usage: build_usage(Usage { input, ..Usage::default() }),
    }))
}

fn get_response(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    advance_response(store, get_id(request), |state| match state {
        ResponseState::Queued => ResponseState::InProgress,
        ResponseState::InProgress | ResponseState::Finished => ResponseState::Finished,
        ResponseState::Cancelled => ResponseState::Cancelled,
    })
}

fn cancel_response(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    advance_response(store, get_id(request), |state| match state {
        ResponseState::Finished => ResponseState::Finished,
        _ => ResponseState::Cancelled,
    })
}

fn advance_response(
    store: &mut Store,
    id: &str,
    get_next_state: fn(ResponseState) -> ResponseState,
) -> HandlerResult {
    let mut response = store.take_response(id)?;
    response.state = get_next_state(response.state);
    let mut body: Value = serde_json::from_str(response.json.get())?;
    if response.state != ResponseState::Finished {
        body["status"] =
            json!(if response.state == ResponseState::Cancelled { "cancelled" } else { "in_progress" });
        (body["output"], body["usage"], body["incomplete_details"]) = (json!([]), Value::Null, Value::Null);
    }
    store.insert_response(id, response);
    Ok(json_response(&body))
}

fn delete_response(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    store.take_response(get_id(request))?;
    Ok(json_response(&object! { id: get_id(request), object: "response", deleted: true }))
}

fn list_input_items(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    let mut response = store.take_response(get_id(request))?;
    let items = &mut response.history[..response.input_count];
    for item in items.iter_mut().filter(|item| item.id.is_empty()) {
        item.id = store.generate_id("item");
    }
    let page = encode_page(items, request);
    store.insert_response(get_id(request), response);
    page
}

/// Creates, updates or retrieves a conversation.
fn save_conversation(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    let params = parse_params(request)?;
    let mut items = store.resolve_input(&params.input)?;
    let id = get_path(request).get(1).map_or_else(|| store.generate_id("conv"), |&id| id.into());
    store.extend_conversation(&id, &mut items);
    Ok(store.update_conversation(&id, |conversation| {
        if let Some(metadata) = params.metadata {
            conversation.metadata = metadata;
        }
        encode_conversation(&id, conversation)
    }))
}

fn delete_conversation(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    store.update_conversation(get_id(request), std::mem::take);
    Ok(json_response(&object! { id: get_id(request), object: "conversation.deleted", deleted: true }))
}

fn add_items(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    let mut items = store.resolve_input(&parse_params(request)?.input)?;
    store.extend_conversation(get_id(request), &mut items);
    Ok(encode_list(&Vec::from_iter(&items), false))
}

fn list_items(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    store.update_conversation(get_id(request), |conversation| encode_page(&conversation.items, request))
}

fn get_or_delete_item(store: &mut Store, request: &HttpRequest) -> HandlerResult {
    let (id, item_id) = (get_id(request), get_path(request)[3]);
    store.update_conversation(id, |conversation| {
        let index = find_item(conversation.items.iter(), item_id)?;
        if request.method == "GET" {
            return Ok(json_response(&conversation.items[index].to_resource()));
        }
        conversation.items.remove(index);
        Ok(encode_conversation(id, conversation))
    })
}

fn find_item<'a>(mut items: impl Iterator<Item = &'a Item>, id: &str) -> Result<usize, ApiError> {
    items
        .position(|item| *item.id == *id)
        .ok_or_else(|| ApiError::not_found(format!("Item with id '{id}' not found.")))
}

fn encode_conversation(id: &str, conversation: &Conversation) -> Response<Bytes> {
    json_response(
        &object! { id: id, object: "conversation", created_at: CREATED_TIMESTAMP, metadata: &conversation.metadata },
    )
}

/// Encodes the page of `items` that the query's `order`, `after` and `limit` select.
fn encode_page(items: &[Item], request: &HttpRequest) -> HandlerResult {
    let mut items = Vec::from_iter(items);
    if find_query_value(request, "order") != Some("asc") {
        items.reverse();
    }
    // The mock can repeat an id, and a page that starts after its first occurrence could make pagination endless.
    let following_count =
        find_query_value(request, "after").map(|id| find_item(items.iter().rev().copied(), id));
    let remaining_items = &items[items.len() - following_count.unwrap_or(Ok(items.len()))?..];
    let limit =
        find_query_value(request, "limit").map_or(DEFAULT_PAGE_SIZE, |limit| limit.parse().unwrap_or(0));
    require(limit > 0, "'limit' must be a positive integer.")?;
    Ok(encode_list(&remaining_items[..limit.min(remaining_items.len())], remaining_items.len() > limit))
}

fn encode_list(items: &[&Item], has_more: bool) -> Response<Bytes> {
    let [first_id, last_id] = [items.first(), items.last()].map(|item| item.map_or("", |item| &item.id));
    let data = Vec::from_iter(items.iter().map(|item| item.to_resource()));
    json_response(
        &object! { object: "list", data: data, has_more: has_more, first_id: first_id, last_id: last_id },
    )
}
