//! The log of a task. Results are recorded as they arrive, so they outlive a cancelled worker.
//!
//! An effect is a write (a tool call with a side effect), and its `commit` field says whether that write committed.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use stormlab_ports::{Policy, Text, WriteStatus};
use tracing::Span;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::failure::Failure;
use crate::graph::{AgentId, Graph};
use crate::report::{BudgetRequest, ConversationReport, Effect, Observation, WriteProgress};

pub type ConversationId = usize;
pub type EffectId = usize;

#[derive(Default)]
pub struct TaskLog {
    pub entries: Vec<Entry>,
    pub effects: Vec<Effect>,
    /// The tools whose last call failed.
    pub failed_tools: IndexMap<Text, Failure, FxBuildHasher>,
    pub budget_requests: Vec<BudgetRequest>,
    /// Every answer and tool result so far.
    seen_results: FxHashSet<Text>,
    /// For each hash of a tool and its arguments, the number of earlier writes (tool calls with a side effect).
    write_counts: FxHashMap<u64, u32>,
    /// Distinguishes this task's idempotency keys from those of other tasks.
    task_id: u64,
}

/// The record of one conversation.
pub struct Entry {
    pub agent: AgentId,
    pub report: ConversationReport,
    /// The number of conversations that had started when this one ended. Any conversation that starts later may be its
    /// retry.
    pub started_count_at_end: Option<usize>,
    children: Vec<ConversationId>,
    effects: Vec<EffectId>,
    budget_request_index: Option<usize>,
    has_new_result: bool,
    span: Span,
}

/// Hashes `texts`. The result is the same on every machine.
pub fn hash_texts<'a>(seed: u64, texts: impl IntoIterator<Item = &'a str>) -> u64 {
    texts.into_iter().fold(seed, |seed, text| xxh3_64_with_seed(text.as_bytes(), seed))
}

impl TaskLog {
    pub fn new(task_id: u64) -> Self {
        Self { task_id, ..Self::default() }
    }

    pub fn open_conversation(
        &mut self,
        agent: AgentId,
        name: &Text,
        parent: Option<ConversationId>,
        span: Span,
    ) -> ConversationId {
        let id = self.entries.len();
        if let Some(parent) = parent {
            self.entries[parent].children.push(id);
        }
        let report = ConversationReport {
            agent: name.clone(),
            parent,
            result: Err(Failure::Cancelled),
            tool_results: Vec::new(),
            write_progress: WriteProgress::NoneCommitted,
        };
        let (children, effects) = Default::default();
        self.entries.push(Entry {
            agent,
            report,
            started_count_at_end: None,
            children,
            effects,
            budget_request_index: None,
            has_new_result: false,
            span,
        });
        id
    }

    /// Marks `text` as seen. Returns whether it is new to the task.
    pub fn mark_seen(&mut self, text: &Text) -> bool {
        self.seen_results.insert(text.clone())
    }

    /// Records the result of a tool call. Returns whether it is a result that is new to the task.
    pub fn record_tool_result(
        &mut self,
        conversation_id: ConversationId,
        tool: &Text,
        result: &Result<Text, Failure>,
    ) -> bool {
        let text = match result {
            Ok(text) => text,
            Err(failure) => {
                self.failed_tools.insert(tool.clone(), failure.clone());
                return false;
            }
        };
        self.failed_tools.shift_remove(tool);
        let is_new = self.mark_seen(text);
        let entry = &mut self.entries[conversation_id];
        entry.report.tool_results.push(Observation { tool: tool.clone(), text: text.clone() });
        entry.has_new_result |= is_new;
        is_new
    }

    /// Discards the conversation's tool results, because the next agent gets only the handoff's goal. Returns whether
    /// any was new to the task.
    pub fn record_handoff(&mut self, conversation_id: ConversationId) -> bool {
        self.entries[conversation_id].report.tool_results.clear();
        self.entries[conversation_id].has_new_result
    }

    /// Ends a conversation, and any children that it leaves open. Returns whether an agent with `Policy::Effectful`
    /// failed, which must stop the task.
    pub fn close_conversation(
        &mut self,
        graph: &Graph,
        conversation_id: ConversationId,
        result: &Result<Text, Failure>,
    ) -> bool {
        if self.entries[conversation_id].started_count_at_end.is_some() {
            return false;
        }
        let has_timed_out = matches!(result, Err(Failure::TimedOut(_)));
        let interrupted_result = if has_timed_out { result } else { &Err(Failure::Cancelled) };
        let mut must_halt = false;
        let mut write_progress = WriteProgress::NoneCommitted;
        for child in std::mem::take(&mut self.entries[conversation_id].children) {
            must_halt |= self.close_conversation(graph, child, interrupted_result) && has_timed_out;
            write_progress = write_progress.max(self.entries[child].report.write_progress);
        }

        let started_count = self.entries.len();
        let entry = &mut self.entries[conversation_id];
        write_progress = entry
            .effects
            .iter()
            .map(|&effect| self.effects[effect].commit.into())
            .fold(write_progress, WriteProgress::max);
        (entry.started_count_at_end, entry.report.result, entry.report.write_progress) =
            (Some(started_count), result.clone(), write_progress);
        let span = std::mem::replace(&mut entry.span, Span::none());
        match result {
            // The answer replaces the tool results that led to it, which stay private.
            Ok(_) => entry.report.tool_results.clear(),
            Err(failure) => {
                tracing::warn!(parent: &span, %failure, effect = %write_progress, "failed");
                must_halt |= graph.policy(entry.agent) == Some(Policy::Effectful);
            }
        }
        must_halt
    }

    /// Records a write that is about to start. Returns its id and idempotency key.
    pub fn begin_effect(
        &mut self,
        conversation_id: ConversationId,
        tool: &Text,
        arguments: &str,
    ) -> (EffectId, Text) {
        let id = self.effects.len();
        // The key does not depend on the order of concurrent writes, so that a resumed task derives the same one.
        let hash = hash_texts(self.task_id, [tool, arguments]);
        let ordinal = self.write_counts.entry(hash).and_modify(|count| *count += 1).or_default();
        let key: Text = format!("{hash:016x}-{ordinal}").into();
        let entry = &mut self.entries[conversation_id];
        entry.effects.push(id);
        let agent = entry.report.agent.clone();
        self.effects.push(Effect {
            agent,
            tool: tool.clone(),
            key: key.clone(),
            commit: WriteStatus::Unknown,
        });
        (id, key)
    }

    pub fn set_effect_status(&mut self, effect: EffectId, status: WriteStatus) {
        self.effects[effect].commit = status;
    }

    pub fn list_uncertain_effects(&self) -> Vec<(EffectId, Text)> {
        let effects = self.effects.iter().enumerate();
        effects
            .filter(|(_, effect)| effect.commit == WriteStatus::Unknown)
            .map(|(id, effect)| (id, effect.key.clone()))
            .collect()
    }

    /// Records a request for more budget. Each conversation keeps one, with its latest `reason`.
    pub fn record_budget_request(&mut self, conversation_id: ConversationId, reason: Option<Text>) {
        let entry = &mut self.entries[conversation_id];
        let request = *entry.budget_request_index.get_or_insert_with(|| {
            self.budget_requests.push(BudgetRequest { agent: entry.report.agent.clone(), reason: None });
            self.budget_requests.len() - 1
        });
        if reason.is_some() {
            self.budget_requests[request].reason = reason;
        }
    }
}
