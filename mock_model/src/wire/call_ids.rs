//! Restores the ids of tool calls in the APIs whose clients need not send them back.

use serde_json::Value;
use stormlab_ports::{Message, Reply, Text, ToolCall};

use super::cache::GenerationalCache;
use crate::StableHash;

/// The id of each recent tool call, keyed by hashes of its position, name and arguments (see `list_keys`).
#[derive(Default)]
pub(super) struct CallIdIndex(GenerationalCache<StableHash, Text, { 8 << 20 }>);

impl CallIdIndex {
    /// Records the calls of `reply`. `last_message_hash` is [`hash_last_message`] of its request.
    pub fn add_reply(&mut self, last_message_hash: StableHash, reply: &Reply) {
        for (index, call) in reply.calls.iter().enumerate() {
            for key in list_keys(last_message_hash, index, call) {
                self.0.insert(key, call.id.clone(), call.id.len());
            }
        }
    }
}

/// A stable hash that identifies the end of a history, and so the position of the reply that follows it.
pub(super) fn hash_last_message(messages: &[Message]) -> StableHash {
    StableHash::default().with_text(match messages.last() {
        Some(Message::User(text) | Message::Assistant { text, .. } | Message::Result { call: text, .. }) => {
            text
        }
        None => "",
    })
}

/// The keys of a call, most specific first. The second matches after a client has encoded the arguments
/// differently, and the third after a client has trimmed the history before the call.
fn list_keys(last_message_hash: StableHash, index: usize, call: &ToolCall) -> [StableHash; 3] {
    let mut arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    arguments.sort_all_objects();
    let content_hash = StableHash::default().with_text(&call.name).with_text(&arguments.to_string());
    let position_hash = last_message_hash.with_number(index as u64).with_text(&call.name);
    [position_hash.with_number(content_hash.0), position_hash, content_hash]
}

/// Builds a history in which every call has an id, and every result has the id of its call.
pub(super) struct HistoryBuilder<'a> {
    index: &'a mut CallIdIndex,
    pub messages: Vec<Message>,
    /// The calls of the last reply that have no result yet.
    unanswered_calls: Vec<ToolCall>,
}

impl<'a> HistoryBuilder<'a> {
    pub fn new(index: &'a mut CallIdIndex) -> Self {
        Self { index, messages: Vec::new(), unanswered_calls: Vec::new() }
    }

    /// Appends a reply. A call with an empty id gets the id that the mock gave it, or else a new one.
    pub fn push_reply(&mut self, text: Text, mut calls: Vec<ToolCall>) {
        let last_message_hash = hash_last_message(&self.messages);
        for (index, call) in calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            let keys = list_keys(last_message_hash, index, call);
            let sent_id = keys.iter().find_map(|key| self.index.0.get(key).cloned());
            call.id = sent_id.unwrap_or_else(|| format!("call_{:016x}", keys[0].0).into());
        }
        self.unanswered_calls.clone_from(&calls);
        self.messages.push(Message::Assistant { text, calls });
    }

    /// Appends the result of the unanswered call with `id`, or else of the first unanswered call to the tool `name`,
    /// or else of the first unanswered call.
    pub fn push_result(&mut self, id: Text, name: &str, text: Text) {
        let calls = &mut self.unanswered_calls;
        let position = (calls.iter().position(|call| call.id == id))
            .or_else(|| calls.iter().position(|call| *call.name == *name))
            .or((!calls.is_empty()).then_some(0));
        let call = position.map_or(id, |position| calls.remove(position).id);
        self.messages.push(Message::Result { call, text });
    }
}
