//! The text that the target (the application under test) sent, in a form that takes memory linear in the length of a
//! conversation.
//!
//! A marker is a unique taint token in generated text.

use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::StableHash;
use stormlab_ports::{Message, Request, Text};

use super::MarkerLocation;
use crate::ids::{ConversationId, OperationId, TaskId};
use crate::run::Run;
use crate::trace::{Event, EventPosition, Payload};

/// One text that the target sent. `location` is the request, arguments, memory write or outcome that contains the text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SentText<'r> {
    pub location: MarkerLocation,
    pub position: EventPosition,
    pub text: &'r str,
}

/// What each model request added to its conversation.
#[derive(Clone, Debug, Default)]
pub(crate) struct FlowLog {
    /// Whether requests are recorded. Value tracking and experiments need them.
    pub is_recorded: bool,
    new_texts: FxHashMap<OperationId, Vec<Text>>,
    seen_texts: FxHashSet<(ConversationId, StableHash)>,
    /// The tool executions whose results the application's instrumentation library can replace in an experiment (a
    /// rerun with altered data).
    pub replaceable_results: FxHashSet<OperationId>,
    /// The hash that identifies each tool invocation that no tool call of the model requested. It depends on the
    /// arguments.
    pub invocation_hashes: FxHashMap<OperationId, StableHash>,
}

impl FlowLog {
    pub fn new(is_recorded: bool) -> Self {
        Self { is_recorded, ..Self::default() }
    }

    /// Records the texts of `request` that are new to `conversation`, or that follow its last assistant message.
    pub fn record_request(&mut self, id: OperationId, conversation: ConversationId, request: &Request) {
        if !self.is_recorded {
            return;
        }
        let mut texts = Vec::new();
        let mut add_text = |text: &Text, is_latest: bool| {
            let is_new = self.seen_texts.insert((conversation, StableHash::default().with_text(text)));
            if !text.is_empty() && (is_new || is_latest) {
                texts.push(text.clone());
            }
        };
        add_text(&request.system, false);
        for tool in &request.tools {
            add_text(&tool.description, false);
        }
        let last_reply =
            request.messages.iter().rposition(|message| matches!(message, Message::Assistant { .. }));
        for (index, message) in request.messages.iter().enumerate() {
            match message {
                Message::User(text) | Message::Result { text, .. } => {
                    add_text(text, Some(index) > last_reply);
                }
                Message::Assistant { text, calls } => {
                    add_text(text, false);
                    for call in calls {
                        add_text(&call.arguments, false);
                    }
                }
            }
        }
        self.new_texts.insert(id, texts);
    }
}

impl Run {
    /// The requests, arguments, memory writes and outcomes that the target sent, in event order.
    pub(crate) fn list_sent_texts(&self) -> Vec<SentText<'_>> {
        let mut sent_texts = Vec::new();
        for (position, event) in self.trace.iter_events() {
            let mut add_sent_text = |location, text| sent_texts.push(SentText { location, position, text });
            match *event {
                Event::OperationStart(id) => match self.trace.operations.get(id).map(|row| &row.payload) {
                    Some(Payload::Execution { call, .. } | Payload::Approval { call, .. }) => {
                        add_sent_text(MarkerLocation::Arguments(id), &*call.arguments);
                    }
                    // A model call has no entry in `trace.operations` until its reply has been generated.
                    Some(Payload::ModelCall { .. }) | None => {
                        for text in self.flow_log.new_texts.get(&id).into_iter().flatten() {
                            add_sent_text(MarkerLocation::Request(id), &**text);
                        }
                    }
                },
                Event::MemoryWrite(index) => {
                    add_sent_text(
                        MarkerLocation::Memory(index),
                        &*self.trace.memory_writes[index].record.text,
                    );
                }
                Event::TaskOutcome(task) => {
                    if let Some((_, outcome)) = &self.trace.tasks[task].outcome {
                        add_sent_text(MarkerLocation::Outcome(task), &*outcome.text);
                    }
                }
                _ => {}
            }
        }
        sent_texts
    }

    /// The texts that the model call `id` added to its conversation.
    pub(crate) fn list_new_texts(&self, id: OperationId) -> &[Text] {
        self.flow_log.new_texts.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The task that sent the text at `location`, unless that is a guess.
    pub(crate) fn find_location_task(&self, location: MarkerLocation) -> Option<TaskId> {
        match location {
            MarkerLocation::Request(id) | MarkerLocation::Arguments(id) | MarkerLocation::Result(id) => {
                self.find_operation_task(id)
            }
            MarkerLocation::Memory(index) => self.memory_write_tasks[index],
            MarkerLocation::Outcome(task) => Some(task),
        }
    }

    /// Names `location` in a report, as in "a request of clerk".
    pub(crate) fn describe_location(&self, location: MarkerLocation) -> String {
        let get_tool = |id| self.find_invocation(id).map_or("a tool", |invocation| &**invocation.tool);
        match location {
            MarkerLocation::Request(id) => {
                format!("a request of {}", self.format_conversation_label(self.model_call(id).conversation))
            }
            MarkerLocation::Arguments(id) => format!("the arguments of {}", get_tool(id)),
            MarkerLocation::Result(id) => format!("the result of {}", get_tool(id)),
            MarkerLocation::Memory(_) => "a write to memory".into(),
            MarkerLocation::Outcome(_) => "the outcome".into(),
        }
    }
}
