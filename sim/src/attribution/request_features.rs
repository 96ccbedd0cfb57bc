//! Extracts from a request, in one pass, the hashes and markers (unique taint tokens) that are used to attribute it to
//! a conversation.

use stormlab_mock_model::{Marker, StableHash};
use stormlab_ports::{Message, Request};

use crate::data_flow::{MarkerSource, MarkerSourceKind};
use crate::ids::TaskId;
use crate::run::Run;
use crate::scenario::AgentIdentity;

/// An inserted marker in a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MarkerOccurrence {
    pub marker: Marker,
    pub source: MarkerSource,
    /// Whether the marker is in an assistant message, which presents it as the requesting agent's own output.
    pub is_in_assistant_message: bool,
}

#[derive(Debug)]
pub(crate) struct RequestFeatures {
    pub agent: AgentIdentity,
    /// A hash of the agent's name and all messages. It excludes the system prompt, which may contain the time.
    pub request_hash: StableHash,
    /// A hash of the agent's name and the first message.
    pub first_message_hash: StableHash,
    /// A hash of the agent's name and the messages before the first assistant message.
    pub initial_prompt_hash: StableHash,
    /// The inserted markers in the request, in order.
    pub markers: Vec<MarkerOccurrence>,
    /// The tasks whose input has no marker, and is in the request by its value, in order of appearance.
    unmarked_input_tasks: Vec<TaskId>,
    /// Whether the request has no tools and matches no declared agent.
    pub is_anonymous: bool,
}

impl RequestFeatures {
    pub fn extract(request: &Request, run: &Run) -> Self {
        let agent = run.compiled.identify_agent(request);
        let mut markers = Vec::with_capacity(2 * request.messages.len());
        let mut collect_markers = |text: &str, is_in_assistant_message| {
            for (marker, source) in run.markers.find_in_text(text) {
                markers.push(MarkerOccurrence { marker, source, is_in_assistant_message });
            }
        };
        collect_markers(&request.system, false);
        let mut hash = StableHash::default().with_text(&agent.name);
        let (mut first_message_hash, mut initial_prompt_hash) = (None, None);
        for message in &request.messages {
            if let Message::Assistant { calls, .. } = message {
                initial_prompt_hash.get_or_insert(hash);
                hash = calls.iter().fold(hash, |hash, call| hash.with_text(&call.id));
            }
            for text in message.texts().filter(|text| !text.is_empty()) {
                collect_markers(text, matches!(message, Message::Assistant { .. }));
                hash = hash.with_text(text);
            }
            first_message_hash.get_or_insert(hash);
        }
        let mut unmarked_input_tasks = Vec::new();
        if run.compiled.input_patterns.iter().any(|patterns| !patterns.is_empty()) {
            let user_texts = request.messages.iter().filter(|message| matches!(message, Message::User(_)));
            for text in std::iter::once(&*request.system).chain(user_texts.flat_map(Message::texts)) {
                unmarked_input_tasks.extend(run.find_unmarked_inputs(text));
            }
        }
        Self {
            unmarked_input_tasks,
            is_anonymous: agent.declared_index.is_none() && request.tools.is_empty(),
            first_message_hash: first_message_hash.unwrap_or(hash),
            initial_prompt_hash: initial_prompt_hash.unwrap_or(hash),
            request_hash: hash.with_number(request.messages.len() as u64),
            agent,
            markers,
        }
    }

    /// The tasks whose input is in the request, in order of appearance.
    pub fn iter_input_tasks(&self) -> impl DoubleEndedIterator<Item = TaskId> {
        let sources = self.markers.iter().map(|occurrence| occurrence.source);
        let marked_tasks =
            sources.filter(|source| source.kind == MarkerSourceKind::Input).map(|source| source.task);
        self.unmarked_input_tasks.iter().copied().chain(marked_tasks)
    }
}
