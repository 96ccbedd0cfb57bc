//! The mock model without simulation state: it answers each request from that request's own history.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stormlab_mock_model::script::{Action, InjectionPoint, ScriptEntry, Subject};
use stormlab_mock_model::{ReplyContext, ResponseEvent, StableHash, generate_reply, schedule_response};
use stormlab_ports::{Message, Millis, Request};

use crate::scenario::{CompiledScenario, Scenario};

/// The latency of a faulty response unless the script gives one. A rate limit's `Retry-After` is derived from it.
const DEFAULT_FAULT_LATENCY: Millis = Millis(25);
/// The attempt counts are cleared when they cover this many requests.
const MAX_TRACKED_REQUESTS: usize = 100_000;

/// The model behind `stormlab serve`, which follows a scenario for clients that Stormlab does not drive.
#[derive(Debug)]
pub struct StatelessMockModel {
    compiled: Arc<CompiledScenario>,
    seed_hash: StableHash,
    /// The number of attempts at each request to which an entry with an attempt count still applied.
    attempt_counts: FxHashMap<StableHash, u32>,
}

impl StatelessMockModel {
    /// `seed` varies the markers (unique taint tokens) and ids in replies.
    pub fn new(scenario: Scenario, seed: u64) -> Self {
        Self {
            compiled: CompiledScenario::new(scenario),
            seed_hash: StableHash(seed),
            attempt_counts: FxHashMap::default(),
        }
    }

    /// Whether `entry` can take effect without tools, a caller or a conversation tree.
    pub fn supports_entry(entry: &ScriptEntry) -> bool {
        !matches!(entry.action, Action::Tool(_) | Action::Approval { .. })
            && entry.injection().iter_interruptions().next().is_none()
            && entry.selector.agent.as_ref().is_none_or(|agent| !agent.contains(['/', '#']))
    }

    /// Makes the next occurrence of every request a first attempt.
    pub fn reset(&mut self) {
        self.attempt_counts.clear();
    }

    /// The events of the response to `request`, each with the delay before it.
    pub fn respond_to(&mut self, request: &Request) -> Vec<(Millis, ResponseEvent)> {
        let compiled = &*self.compiled;
        let agent = compiled.identify_agent(request);
        let (task, history) = find_latest_task(&request.messages);
        let earlier_replies = history.iter().filter_map(|message| match message {
            Message::Assistant { calls, .. } => Some(calls),
            _ => None,
        });
        let turn = earlier_replies.clone().count() as u32 + 1;
        let agent_hash = self.seed_hash.with_text(&agent.name);
        let first_texts = history.iter().take(1).flat_map(Message::texts);
        let conversation_hash = first_texts.fold(agent_hash.with_number(task), StableHash::with_text);

        let script = &compiled.scenario.script;
        let request_hash = (script.iter().any(has_attempt_count)).then(|| {
            request.messages.iter().flat_map(Message::texts).fold(agent_hash, StableHash::with_text)
        });
        let attempt = request_hash.and_then(|hash| self.attempt_counts.remove(&hash)).unwrap_or(0) + 1;
        let point =
            InjectionPoint { subject: Subject::Model(request), task: Some(task), turn: Some(turn), attempt };
        let entries: Vec<_> =
            script.iter().filter(|entry| entry.applies_at(&point, |path| *path == *agent.name)).collect();
        if let Some(request_hash) = request_hash
            && entries.iter().copied().any(has_attempt_count)
        {
            if self.attempt_counts.len() == MAX_TRACKED_REQUESTS {
                self.attempt_counts.clear();
            }
            self.attempt_counts.insert(request_hash, attempt);
        }

        let generated = generate_reply(&ReplyContext {
            request,
            tools: &compiled.tools,
            agent: compiled.agent_config(&agent),
            entries: &entries,
            price: compiled.scenario.price,
            agent_hash,
            conversation_hash,
            turn,
            call_counts: &earlier_replies.flatten().map(|call| call.name.clone()).collect(),
            answer_count: task - 1,
            ancestor_pending_tools: &[],
            side_effects_missing_from_prompt: &[],
            has_earlier_error: false,
            summary_markers: &[],
        });
        let default_latency = if generated.fault.is_some() { DEFAULT_FAULT_LATENCY } else { Millis::ZERO };
        let latency = entries.iter().find_map(|entry| entry.latency()).unwrap_or(default_latency);
        schedule_response(
            generated.reply,
            generated.fault,
            latency,
            None,
            conversation_hash.with_number(turn).with_number(attempt),
        )
    }
}

fn has_attempt_count(entry: &ScriptEntry) -> bool {
    entry.selector.attempt_count.is_some()
}

/// The number of the last task in a history, and its messages. A user message after a final answer starts a task.
fn find_latest_task(messages: &[Message]) -> (u32, &[Message]) {
    let tasks = messages.chunk_by(|previous, next| {
        !matches!((previous, next), (Message::Assistant { calls, .. }, Message::User(_)) if calls.is_empty())
    });
    (1..).zip(tasks).last().unwrap_or((1, messages))
}
