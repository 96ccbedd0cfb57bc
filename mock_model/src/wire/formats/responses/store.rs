//! The recent responses, conversations and items that later requests refer to by id.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json, value::RawValue};
use stormlab_ports::Text;

use super::item::{Item, ItemKind};
use super::{ResponsesOptions, output};
use crate::wire::cache::GenerationalCache;
use crate::wire::decode::StringOrList;
use crate::wire::encode::ReplyEnvelope;
use crate::wire::errors::ApiError;
use crate::wire::sent_ids::SentIds;

/// The `input` parameter: a user's message, or a list of items.
pub(super) type Input<'a> = StringOrList<&'a RawValue>;

#[derive(Default)]
pub(super) struct Store {
    responses: GenerationalCache<Text, StoredResponse, { 32 << 20 }>,
    conversations: GenerationalCache<Text, Conversation, { 32 << 20 }>,
    items: GenerationalCache<Text, Item, { 8 << 20 }>,
    /// For each stored item that directly followed a reasoning item, the id of that reasoning item.
    reasoning_ids: GenerationalCache<Text, Text, { 4 << 20 }>,
    pub sent_item_ids: SentIds,
    generated_id_count: u64,
}

pub(super) struct StoredResponse {
    /// The input items, followed by the output items.
    pub history: Vec<Item>,
    pub input_count: usize,
    /// The number of leading items that share their text with an earlier response or a conversation.
    inherited_count: usize,
    /// The finished response.
    pub json: Box<RawValue>,
    pub state: ResponseState,
}

/// The status of a background response. Each retrieval advances it by one step, until `Finished`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ResponseState {
    Queued,
    InProgress,
    Finished,
    Cancelled,
}

#[derive(Default)]
pub(super) struct Conversation {
    pub metadata: serde_json::Map<String, Value>,
    pub items: Vec<Item>,
}

impl Store {
    pub fn generate_id(&mut self, prefix: &str) -> Text {
        self.generated_id_count += 1;
        format!("{prefix}_stormlab{}", self.generated_id_count).into()
    }

    pub fn has_item(&mut self, id: &Text) -> bool {
        self.items.get(id).is_some()
    }

    pub fn find_required_reasoning_id(&mut self, item_id: &Text) -> Option<&Text> {
        self.reasoning_ids.get(item_id)
    }

    /// Returns the items of `input`, with each reference and each compaction replaced by the original items.
    pub fn resolve_input(&mut self, input: &Input) -> Result<Vec<Item>, ApiError> {
        if let StringOrList::Text(text) = input {
            return Ok(vec![Item::parse(&json!({"role": "user", "content": text}).to_string())?]);
        }
        let mut items = Vec::with_capacity(input.as_slice().len());
        for json in input.as_slice() {
            let item = Item::parse(json.get())?;
            match &item.kind {
                ItemKind::Reference => {
                    items.push(
                        self.items.get(&item.id).ok_or_else(|| create_missing_item_error(&item.id))?.clone(),
                    );
                }
                ItemKind::Compaction(content) => items.extend(expand_compaction(content)),
                _ => items.push(item),
            }
        }
        Ok(items)
    }

    /// Returns the history that a request with this `previous_response_id` inherits.
    pub fn get_history(&mut self, response_id: &Text) -> Result<Vec<Item>, ApiError> {
        self.responses.get(response_id).map(|response| response.history.clone()).ok_or_else(|| {
            ApiError::bad_request(format!("Previous response with id '{response_id}' not found."))
                .with_code("previous_response_not_found")
        })
    }

    /// Removes and returns a response.
    pub fn take_response(&mut self, id: &str) -> Result<StoredResponse, ApiError> {
        let response = self.responses.remove(&id.into());
        response.ok_or_else(|| ApiError::not_found(format!("Response with id '{id}' not found.")))
    }

    pub fn insert_response(&mut self, id: &str, response: StoredResponse) {
        let (inherited_items, new_items) = response.history.split_at(response.inherited_count);
        let size_bytes = size_of_val(inherited_items)
            + new_items.iter().map(Item::estimate_size).sum::<usize>()
            + response.json.get().len();
        self.responses.insert(id.into(), response, size_bytes);
    }

    /// Calls `update` on a conversation. An unknown `id` gives an empty conversation, since it may have been
    /// created at the real provider or before the current run.
    pub fn update_conversation<T>(&mut self, id: &str, update: impl FnOnce(&mut Conversation) -> T) -> T {
        let mut conversation = self.conversations.remove(&id.into()).unwrap_or_default();
        let result = update(&mut conversation);
        let metadata_bytes =
            conversation.metadata.iter().map(|(key, value)| key.len() + value.to_string().len());
        let size_bytes =
            conversation.items.iter().map(Item::estimate_size).chain(metadata_bytes).sum::<usize>();
        self.conversations.insert(id.into(), conversation, size_bytes + id.len());
        result
    }

    /// Appends `items` to a conversation, and gives an id to each that has none.
    pub fn extend_conversation(&mut self, id: &str, items: &mut [Item]) {
        for item in items.iter_mut().filter(|item| item.id.is_empty()) {
            item.id = self.generate_id("item");
            self.items.insert(item.id.clone(), item.clone(), item.estimate_size());
        }
        self.update_conversation(id, |conversation| conversation.items.extend_from_slice(items));
    }

    pub fn add_reply(&mut self, envelope: &ReplyEnvelope, options: &mut ResponsesOptions) {
        let output = output::build_items(envelope, options);
        let items: Vec<_> = output.iter().filter_map(|item| Item::parse(&item.to_string()).ok()).collect();
        items.iter().for_each(|item| self.sent_item_ids.add(&item.id));
        if !options.is_stored {
            return;
        }
        for item in &items {
            self.items.insert(item.id.clone(), item.clone(), item.estimate_size());
        }
        if let [Item { id, kind: ItemKind::Reasoning { .. }, .. }, next, ..] = &items[..] {
            self.reasoning_ids.insert(next.id.clone(), id.clone(), next.id.len() + id.len());
        }
        let mut history = std::mem::take(&mut options.history);
        let input_count = history.len();
        history.extend(items);
        if let Some(conversation) = &options.conversation {
            self.extend_conversation(conversation, &mut history[options.inherited_count..]);
        }
        let json =
            serde_json::value::to_raw_value(&output::build_finished_response(envelope, options, &output));
        let is_queued = options.is_background && !envelope.is_streaming;
        let response = StoredResponse {
            history,
            input_count,
            inherited_count: options.inherited_count,
            json: json.expect("a response has only string keys"),
            state: if is_queued { ResponseState::Queued } else { ResponseState::Finished },
        };
        self.insert_response(&output::format_response_id(envelope.id), response);
    }
}

pub(super) fn create_missing_item_error(id: &str) -> ApiError {
    ApiError::not_found(format!(
        "Item with id '{id}' not found. Items are not persisted when `store` is set to false."
    ))
}

/// Returns the encrypted content of a compaction of `items`. It encodes them all, so a compaction is lossless.
pub(super) fn compact_items(items: &[Item]) -> String {
    let items = items.iter().filter(|item| !matches!(item.kind, ItemKind::Reasoning { .. }));
    BASE64_STANDARD.encode(json!(Vec::from_iter(items.map(|item| &item.json))).to_string())
}

/// Reverses [`compact_items`], apart from the ids. Content from the real provider holds no items.
fn expand_compaction(content: &str) -> impl Iterator<Item = Item> {
    let bytes = BASE64_STANDARD.decode(content).unwrap_or_default();
    let items: Vec<String> = serde_json::from_slice(&bytes).unwrap_or_default();
    items.into_iter().filter_map(|json| Some(Item { id: Text::default(), ..Item::parse(&json).ok()? }))
}
