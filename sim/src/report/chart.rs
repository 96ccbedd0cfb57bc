//! A run as tracks and bars, for graphical timelines. It is plain data, so that shard files can store it.

use serde::{Deserialize, Serialize};
use stormlab_ports::{Message, Millis};

use super::descriptions::{describe_event, find_event_conversation, format_label_with_task};
use crate::checks::Violation;
use crate::ids::{ConversationId, OperationId};
use crate::run::{ModelCall, Run};
use crate::trace::{Event, EventPosition, OperationStatus, Payload};

/// A longer text in a bar's details loses its middle.
const MAX_DETAIL_BYTES: usize = 4000;

/// A run as tracks and bars.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chart {
    /// A track for the caller, then one for each conversation, with children after their parent.
    #[serde(rename = "lanes")]
    pub tracks: Vec<Track>,
    /// The marker (unique taint token) that is the evidence of the violation, if any.
    pub marker: Option<String>,
}

/// The bars of one conversation, or of the caller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Track {
    /// The conversation's label.
    pub label: String,
    /// The number of the conversation's ancestors.
    pub depth: usize,
    /// The bars, in as many rows as are needed for none to overlap.
    pub rows: Vec<Vec<Bar>>,
}

/// A task, an operation or a single event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bar {
    /// `task`, `model`, `tool`, `approval` or `event`.
    pub kind: String,
    /// The start time, and the end time of the bar or else of the run.
    pub time: (Millis, Millis),
    /// The text to draw on the bar.
    pub label: String,
    /// Whether the operation had a fault or injected latency, or was not delivered, or the event was injected.
    #[serde(rename = "is_troubled")]
    pub has_fault: bool,
    /// Whether the bar starts or ends with the violating event.
    #[serde(rename = "is_culprit")]
    pub is_violation: bool,
    /// Whether the violation's marker was inserted here.
    #[serde(rename = "is_source")]
    pub is_marker_source: bool,
    /// Headings with their texts: the events, and the messages.
    pub details: Vec<(String, String)>,
}

impl Chart {
    /// The chart of `run`, with the event of `violation` marked.
    pub fn new(run: &Run, violation: Option<&Violation>) -> Self {
        let (mut tracks, track_indexes) = build_empty_tracks(run);
        let marker = violation.and_then(|violation| violation.marker);
        let marker_source = marker.and_then(|marker| run.markers.find_source(marker));
        for (start, event) in run.trace.iter_events() {
            let mark_instant = |label: &str, is_injected| ("event", label.into(), Some(start), is_injected);
            let (kind, label, end, has_fault) = match *event {
                Event::OperationEnd(_) | Event::TaskOutcome(_) => continue,
                Event::TaskStart(task) => {
                    ("task", format!("task {}", task.number()), run.trace.tasks[task].end(), false)
                }
                Event::OperationStart(id) => {
                    let ((kind, label), state) = (label_operation(run, id), run.operation_state(id));
                    let has_fault = state.fault.is_some()
                        || state.is_delayed
                        || state.status != OperationStatus::Delivered;
                    (kind, label, state.end, has_fault)
                }
                Event::TaskCancel(_) => mark_instant("cancel", true),
                Event::TaskRedelivery(_) => mark_instant("redelivery", true),
                Event::Kill => mark_instant("kill", true),
                Event::DeliveryEnd(..) => mark_instant("delivery ends", false),
                Event::AssertionFailure(_) => mark_instant("assertion", false),
                Event::Audit(_) => mark_instant("audit", false),
                Event::MemoryWrite(_) => mark_instant("memory", false),
                Event::InvalidRequest { .. } => mark_instant("refusal", false),
                Event::Crash(_) => mark_instant("crash", false),
                Event::End(_) => mark_instant("end", false),
            };
            let is_endpoint = |position: EventPosition| position == start || Some(position) == end;
            let bar = Bar {
                kind: kind.into(),
                time: (start.time, end.unwrap_or(run.trace.last_position()).time),
                label,
                has_fault,
                is_violation: violation.is_some_and(|violation| is_endpoint(violation.position)),
                is_marker_source: marker_source.is_some_and(|source| is_endpoint(source.position)),
                details: build_details(run, start, end),
            };
            tracks[find_event_conversation(run, event).map_or(0, |id| track_indexes[id.index()])]
                .insert_bar(bar);
        }
        Self { tracks, marker: marker.map(|marker| marker.to_string()) }
    }

    /// Every bar of every track.
    pub fn iter_bars(&self) -> impl Iterator<Item = &Bar> {
        self.tracks.iter().flat_map(|track| &track.rows).flatten()
    }
}

impl Track {
    fn insert_bar(&mut self, bar: Bar) {
        // A single event has no length, and would be hidden under a bar that starts at the same time.
        let ends_before_bar = |last: &Bar| last.time.1 <= bar.time.0 && last.time.0 < bar.time.0;
        match self.rows.iter_mut().find(|row| row.last().is_some_and(ends_before_bar)) {
            Some(row) => row.push(bar),
            None => self.rows.push(vec![bar]),
        }
    }
}

/// Returns the tracks without bars, and the index of each conversation's track.
fn build_empty_tracks(run: &Run) -> (Vec<Track>, Vec<usize>) {
    let build_sort_key = |id: ConversationId| {
        let mut path: Vec<_> = std::iter::once(id).chain(run.iter_ancestors(id)).collect();
        path.reverse();
        (run.conversations[id].task, path, id)
    };
    let mut sort_keys: Vec<_> = run.conversations.indices().map(build_sort_key).collect();
    sort_keys.sort_unstable();
    let mut tracks = vec![Track { label: "caller".into(), ..Track::default() }];
    let mut track_indexes = vec![0; sort_keys.len()];
    for (_, path, id) in sort_keys {
        track_indexes[id.index()] = tracks.len();
        tracks.push(Track {
            label: format_label_with_task(run, id),
            depth: path.len() - 1,
            rows: Vec::new(),
        });
    }
    (tracks, track_indexes)
}

/// The kind and the label of an operation's bar.
fn label_operation(run: &Run, id: OperationId) -> (&'static str, String) {
    let operation = &run.trace.operations[id];
    let (kind, label) = match &operation.payload {
        Payload::ModelCall { .. } => ("model", format!("turn {}", run.model_call(id).turn)),
        Payload::Execution { call, .. } => ("tool", call.tool.to_string()),
        Payload::Approval { is_approved, .. } => {
            ("approval", if *is_approved { "approved" } else { "denied" }.into())
        }
    };
    match operation.state.fault {
        Some(fault) => (kind, format!("{label}: {fault}")),
        None => (kind, label),
    }
}

fn build_details(run: &Run, start: EventPosition, end: Option<EventPosition>) -> Vec<(String, String)> {
    let mut details = Vec::new();
    for position in [Some(start), end.filter(|&end| end != start)].into_iter().flatten() {
        details.push((format!("at {}", position.time), describe_event(run, position)));
    }
    for (heading, text) in list_event_texts(run, run.trace.event_at(start)) {
        if !text.is_empty() {
            details.push((heading.into(), truncate_middle(text)));
        }
    }
    details
}

fn list_event_texts(run: &Run, event: &Event) -> Vec<(&'static str, String)> {
    match *event {
        Event::TaskStart(task) => {
            let outcome = run.trace.tasks[task].outcome.as_ref().map(|(_, outcome)| outcome.text.clone());
            vec![
                ("input", run.compiled.tasks[task].input.to_string()),
                ("outcome", outcome.unwrap_or_default()),
            ]
        }
        Event::OperationStart(id) => match &run.trace.operations[id].payload {
            Payload::ModelCall { .. } => list_new_messages(run, run.model_call(id)),
            Payload::Execution { call, result_marker, .. } => {
                let marker = result_marker.map(|marker| marker.to_string()).unwrap_or_default();
                vec![("arguments", call.arguments.to_string()), ("result marker", marker)]
            }
            Payload::Approval { call, .. } => vec![("arguments", call.arguments.to_string())],
        },
        Event::MemoryWrite(index) => vec![("record", run.trace.memory_writes[index].record.text.to_string())],
        Event::Crash(ref reason) | Event::InvalidRequest { ref reason, .. } => {
            vec![("reason", reason.clone())]
        }
        _ => Vec::new(),
    }
}

/// What the request of `call` adds to the previous request of its conversation, the reply, and the attribution.
fn list_new_messages(run: &Run, call: ModelCall<'_>) -> Vec<(&'static str, String)> {
    let Some(request) = call.request else { return Vec::new() };
    let previous_request = run.find_previous_call(call).and_then(|previous| previous.request);
    let mut texts = Vec::new();
    if previous_request.is_none_or(|previous| previous.system != request.system) {
        texts.push(("system", request.system.to_string()));
    }
    let previous_messages = previous_request.into_iter().flat_map(|previous| &previous.messages);
    let shared_count = previous_messages
        .zip(&request.messages)
        .take_while(|(previous, current)| previous == current)
        .count();
    if shared_count > 0 {
        texts.push(("history", format!("unchanged, up to message {shared_count}")));
    }
    texts.extend(request.messages[shared_count..].iter().map(format_message));
    if call.state.delivered_at().is_some() {
        texts.push(("reply", format_message(&call.reply.into()).1));
    }
    let confidence = format!("{:?}", call.rule_match.confidence).to_lowercase();
    texts.push(("attributed by", format!("{} ({confidence})", call.rule_match.rule)));
    texts
}

/// The role and the text of `message`.
fn format_message(message: &Message) -> (&'static str, String) {
    match message {
        Message::User(text) => ("user", text.to_string()),
        Message::Result { text, .. } => ("tool result", text.to_string()),
        Message::Assistant { text, calls } => {
            let calls: String =
                calls.iter().map(|call| format!("\n{}({})", call.name, call.arguments)).collect();
            ("assistant", format!("{text}{calls}").trim().into())
        }
    }
}

fn truncate_middle(text: String) -> String {
    if text.len() <= MAX_DETAIL_BYTES {
        return text;
    }
    let head_end = text.floor_char_boundary(MAX_DETAIL_BYTES / 2);
    let tail_start = text.ceil_char_boundary(text.len() - MAX_DETAIL_BYTES / 2);
    format!("{}\n… {} bytes omitted …\n{}", &text[..head_end], tail_start - head_end, &text[tail_start..])
}
