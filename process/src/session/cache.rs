//! The run cache: a trie of the sessions so far. A session is one run's sequence of messages between the simulator and
//! the application.
//!
//! A deterministic application (the target) that receives the same inputs at the same times acts in the same way. Many
//! runs' injected faults differ only in what the target never receives, such as a reply that is due after its timeout.
//! Their runs are replayed from here, with no process.

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use stormlab_mock_model::ResponseEvent;
use stormlab_ports::{Millis, Text, ToolDef};

use super::{Capabilities, Session, TargetEvent, TargetInput};
use crate::error::DriverError;

/// The cache stops growing at about this size.
const MAX_CACHE_BYTES: usize = 256 << 20;
/// Only the steps of a session up to about this size are recorded.
const MAX_RECORDING_BYTES: usize = 64 << 20;
/// A parsed JSON value takes about this many times the size of its text.
const JSON_SIZE_FACTOR: usize = 8;

/// An edge of the trie.
#[derive(PartialEq)]
enum Step {
    Event(TargetEvent),
    Input(Millis, TargetInput),
    /// The target woke by itself at `time`, when its timer could fire no earlier than `not_before`.
    Wake {
        not_before: Millis,
        time: Millis,
    },
}

impl Step {
    fn estimate_bytes(&self) -> usize {
        let text_bytes = match self {
            Self::Event(TargetEvent::ModelCall(_, request) | TargetEvent::InvalidRequest(request, _)) => {
                let text_bytes: usize = request.texts().map(|text| text.len() + size_of::<String>()).sum();
                text_bytes
                    + size_of_val(&*request.tools)
                    + JSON_SIZE_FACTOR * crate::protocol::encode(&request.format).len()
            }
            Self::Event(TargetEvent::Probe(_, message)) => crate::protocol::encode(message).len(),
            Self::Event(TargetEvent::Outcome(_, outcome)) => outcome.text.len(),
            Self::Event(TargetEvent::ErrorLog(_, text) | TargetEvent::Crash(text)) => text.len(),
            Self::Input(_, TargetInput::StartTask(_, task)) => task.input.len(),
            Self::Input(_, TargetInput::Probe(_, message)) => crate::protocol::encode(message).len(),
            Self::Input(
                _,
                TargetInput::Response(_, ResponseEvent::Complete(reply) | ResponseEvent::Start(reply)),
            ) => crate::protocol::encode(reply).len(),
            _ => 0,
        };
        2 * size_of::<Self>() + text_bytes
    }
}

#[derive(Default)]
struct Trie {
    /// For each node, its edges with the index of the node that each leads to. The root is the first node.
    nodes: Vec<Vec<(Step, usize)>>,
    byte_count: usize,
    capabilities: Capabilities,
}

/// The sessions of one target.
#[derive(Default)]
pub struct RunCache {
    trie: RwLock<Trie>,
    /// The latest definition of each tool name, with its JSON text. Most requests repeat it, and then share its memory.
    tool_definitions: Mutex<FxHashMap<Text, (ToolDef, Vec<u8>)>>,
}

impl RunCache {
    /// Calls `drive` with a session that fails with [`CacheMiss`] as soon as it diverges from every recorded session.
    pub fn replay<T>(&self, drive: impl FnOnce(&mut CachedSession<'_>) -> Result<T, CacheMiss>) -> Option<T> {
        let trie = self.trie.read();
        drive(&mut CachedSession { trie: &trie, node: 0, now: Millis::ZERO, wake_time: None }).ok()
    }

    /// Replaces each of `tools` with an equal definition that is already stored. Returns the size of the others.
    fn intern_tools(&self, tools: &mut [ToolDef]) -> usize {
        let (mut definitions, mut added_bytes) = (self.tool_definitions.lock(), 0);
        for tool in tools {
            // Equal schemas may order their properties differently, and generated arguments follow that order.
            let json = crate::protocol::encode(tool);
            match definitions.get(&tool.name) {
                Some((definition, stored_json)) if *stored_json == json => *tool = definition.clone(),
                _ => {
                    added_bytes += JSON_SIZE_FACTOR * json.len();
                    definitions.insert(tool.name.clone(), (tool.clone(), json));
                }
            }
        }
        added_bytes
    }

    /// Adds a finished session. If the target acted differently in an earlier session with the same inputs, only the
    /// earlier session is replayed.
    pub fn insert(&self, recording: Recording) {
        let trie = &mut *self.trie.write();
        trie.capabilities = recording.capabilities;
        if trie.nodes.is_empty() {
            trie.nodes.push(Vec::new());
        }
        let mut node = 0;
        for (step, byte_count) in recording.steps {
            if let Some(&(_, child)) =
                trie.nodes[node].iter().find(|(recorded_step, _)| *recorded_step == step)
            {
                node = child;
                continue;
            }
            trie.byte_count += byte_count;
            if trie.byte_count > MAX_CACHE_BYTES {
                return;
            }
            let child = trie.nodes.len();
            trie.nodes[node].reserve_exact(1);
            trie.nodes[node].push((step, child));
            trie.nodes.push(Vec::new());
            node = child;
        }
    }
}

/// The run is not cached, and has to be executed. Executing it also reports any error.
pub struct CacheMiss;

impl From<DriverError> for CacheMiss {
    fn from(_: DriverError) -> Self {
        Self
    }
}

/// A session that follows a path of the trie.
pub struct CachedSession<'a> {
    trie: &'a Trie,
    node: usize,
    now: Millis,
    /// The time in the latest [`TargetEvent::Idle`].
    wake_time: Option<Millis>,
}

impl CachedSession<'_> {
    /// Follows the first edge for which `select` returns a value, and returns that value.
    fn follow_edge<T>(&mut self, select: impl Fn(&Step) -> Option<T>) -> Result<T, CacheMiss> {
        let mut edges = self.trie.nodes.get(self.node).into_iter().flatten();
        let (value, child) =
            edges.find_map(|(step, child)| Some((select(step)?, *child))).ok_or(CacheMiss)?;
        self.node = child;
        Ok(value)
    }
}

impl Session for CachedSession<'_> {
    type Error = CacheMiss;

    fn capabilities(&self) -> Capabilities {
        self.trie.capabilities
    }

    fn now(&self) -> Millis {
        self.now
    }

    fn receive(&mut self) -> Result<TargetEvent, CacheMiss> {
        let event =
            self.follow_edge(|step| if let Step::Event(event) = step { Some(event.clone()) } else { None })?;
        if let TargetEvent::Idle(wake_time) = event {
            self.wake_time = wake_time;
        }
        Ok(event)
    }

    fn send(&mut self, input: TargetInput) -> Result<(), CacheMiss> {
        let expected = Step::Input(self.now, input);
        self.follow_edge(|step| (*step == expected).then_some(()))
    }

    fn advance(&mut self, not_before: Millis, until: Millis) -> Result<bool, CacheMiss> {
        let wakes_by_itself = self.wake_time.is_some_and(|wake_time| wake_time <= until);
        self.now = match wakes_by_itself {
            true => self.follow_edge(|step| match *step {
                Step::Wake { not_before: recorded_bound, time } if recorded_bound == not_before => Some(time),
                _ => None,
            })?,
            false => self.now.max(until),
        };
        Ok(wakes_by_itself)
    }
}

/// The steps of one session, each with its estimated size.
pub struct Recording {
    steps: Vec<(Step, usize)>,
    capabilities: Capabilities,
}

/// A session that records the steps of another.
pub struct RecordingSession<'a, S> {
    session: S,
    cache: &'a RunCache,
    steps: Vec<(Step, usize)>,
    byte_count: usize,
}

impl<'a, S: Session> RecordingSession<'a, S> {
    pub fn new(session: S, cache: &'a RunCache) -> Self {
        Self { session, cache, steps: Vec::new(), byte_count: 0 }
    }

    fn record_step(&mut self, mut step: Step) {
        if self.byte_count < MAX_RECORDING_BYTES {
            let mut step_bytes = step.estimate_bytes();
            if let Step::Event(TargetEvent::ModelCall(_, request) | TargetEvent::InvalidRequest(request, _)) =
                &mut step
            {
                step_bytes += self.cache.intern_tools(&mut request.tools);
            }
            self.byte_count += step_bytes;
            self.steps.push((step, step_bytes));
        }
    }

    pub fn into_recording(self) -> Recording {
        Recording { capabilities: self.session.capabilities(), steps: self.steps }
    }
}

impl<S: Session> Session for RecordingSession<'_, S> {
    type Error = S::Error;

    fn capabilities(&self) -> Capabilities {
        self.session.capabilities()
    }

    fn now(&self) -> Millis {
        self.session.now()
    }

    fn receive(&mut self) -> Result<TargetEvent, S::Error> {
        let event = self.session.receive()?;
        self.record_step(Step::Event(event.clone()));
        Ok(event)
    }

    fn send(&mut self, input: TargetInput) -> Result<(), S::Error> {
        self.record_step(Step::Input(self.now(), input.clone()));
        self.session.send(input)
    }

    fn advance(&mut self, not_before: Millis, until: Millis) -> Result<bool, S::Error> {
        let has_woken = self.session.advance(not_before, until)?;
        if has_woken {
            self.record_step(Step::Wake { not_before, time: self.now() });
        }
        Ok(has_woken)
    }
}
