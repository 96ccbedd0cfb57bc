//! The rules that attribute a tool execution, an approval request or an audit record to a tool call and a task.
//!
//! A marker is a unique taint token in generated text.

use rustc_hash::FxHashMap;
use stormlab_mock_model::StableHash;

use super::{arguments_match, hash_signature};
use crate::data_flow::normalise_text;
use crate::ids::{OperationId, TaskId, ToolCallId};
use crate::run::{Confidence, InvocationAttribution, RuleMatch, Run};

/// What the target (the application under test) does with a tool. The discriminant is part of the hash that identifies
/// an operation across runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum InvocationKind {
    Execution,
    Approval,
    Audit,
}

/// What the rules know about one invocation.
struct InvocationEvidence<'a> {
    index: &'a InvocationIndex,
    run: &'a Run,
    reported_task: Option<TaskId>,
    tool: &'a str,
    arguments: &'a str,
}

struct Rule {
    name: &'static str,
    confidence: Confidence,
    /// Returns the tool calls that the invocation could serve.
    find_candidates: fn(&InvocationEvidence<'_>) -> Vec<ToolCallId>,
}

/// The first rule that finds a candidate decides.
const RULES: [Rule; 2] = [
    Rule { name: "equal-arguments", confidence: Confidence::Certain, find_candidates: find_equal_calls },
    Rule {
        name: "compatible-arguments",
        confidence: Confidence::Likely,
        find_candidates: find_compatible_calls,
    },
];
/// The rule match for an invocation that the application's own code made, without a tool call from the model.
const NO_TOOL_CALL: RuleMatch = RuleMatch { rule: "no-tool-call", confidence: Confidence::Likely };

fn find_equal_calls(evidence: &InvocationEvidence<'_>) -> Vec<ToolCallId> {
    let calls = evidence.index.calls_by_signature.get(&hash_signature(evidence.tool, evidence.arguments));
    calls.into_iter().flatten().copied().filter(|&id| evidence.is_in_scope(id)).collect()
}

fn find_compatible_calls(evidence: &InvocationEvidence<'_>) -> Vec<ToolCallId> {
    let mut candidates = Vec::new();
    for (id, call) in evidence.run.tool_calls.iter_enumerated() {
        if *call.tool == *evidence.tool
            && evidence.is_in_scope(id)
            && arguments_match(&call.arguments, evidence.arguments)
        {
            candidates.push(id);
        }
    }
    candidates
}

impl InvocationEvidence<'_> {
    /// With a reported task, every tool call of that task is in scope. Otherwise only those without a result are.
    fn is_in_scope(&self, tool_call: ToolCallId) -> bool {
        match self.reported_task {
            Some(task) => self.run.tool_call_task(tool_call) == task,
            None => self.run.awaits_result(tool_call),
        }
    }

    fn match_rules(&self) -> (Vec<ToolCallId>, RuleMatch) {
        for rule in &RULES {
            let mut candidates = (rule.find_candidates)(self);
            if candidates.iter().any(|&id| self.run.awaits_result(id)) {
                candidates.retain(|&id| self.run.awaits_result(id));
            }
            if !candidates.is_empty() {
                let conversation = find_common_value(&candidates, |id| self.run.tool_calls[id].conversation);
                let confidence = if conversation.is_some() { rule.confidence } else { Confidence::Guess };
                return (candidates, RuleMatch { rule: rule.name, confidence });
            }
        }
        (Vec::new(), NO_TOOL_CALL)
    }

    fn infer_task(&self, candidates: &[ToolCallId]) -> Option<TaskId> {
        if candidates.is_empty() && self.reported_task.is_some() {
            return self.index.attribute_text(self.run, self.reported_task, self.arguments);
        }
        self.reported_task
            .or_else(|| find_common_value(candidates, |id| self.run.tool_call_task(id)))
            .or_else(|| self.run.markers.find_in_text(self.arguments).map(|(_, source)| source.task).max())
            .or_else(|| find_sole_task(self.run))
    }

    /// Whether the invocation serves a waiting tool call of another task, and none of the reported task. The
    /// application's instrumentation library reads the task from a context variable, which a worker or a server
    /// inherits from the task that started it.
    fn contradicts_reported_task(&self, kind: InvocationKind) -> bool {
        let Some(reported_task) = self.reported_task.filter(|_| can_inherit_context(self.run)) else {
            return false;
        };
        let (candidates, _) = InvocationEvidence { reported_task: None, ..*self }.match_rules();
        let (own_calls, other_calls): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|&id| self.run.tool_call_task(id) == reported_task);
        let is_unserved = |&id: &ToolCallId| !self.index.invocation_counts.contains_key(&(kind, id));
        if own_calls.is_empty() {
            // An audit record may be written long after its call, when only another task has an equal one waiting.
            let has_generated_arguments = self.run.markers.find_in_text(self.arguments).next().is_some();
            return other_calls.iter().any(is_unserved)
                && (has_generated_arguments || kind != InvocationKind::Audit);
        }
        // An equal call of the reported task needs no second execution, unless its first one failed.
        let is_executing = |&id: &ToolCallId| {
            let state =
                self.run.tool_calls[id].execution.map(|execution| self.run.operation_state(execution));
            state.is_some_and(|state| state.is_pending() && state.fault.is_none() && !state.is_delayed)
        };
        kind == InvocationKind::Execution
            && own_calls.iter().all(is_executing)
            && other_calls.iter().any(is_unserved)
    }
}

/// The value of `get_value` if it is the same for all of `candidates`, and there is at least one.
fn find_common_value<T: PartialEq>(
    candidates: &[ToolCallId],
    get_value: impl Fn(ToolCallId) -> T,
) -> Option<T> {
    let first = get_value(*candidates.first()?);
    candidates[1..].iter().all(|&id| get_value(id) == first).then_some(first)
}

/// Whether a reported task may be a stale value of an inherited context variable. An in-process runtime gets separate
/// I/O interfaces for each task, so there it never is.
fn can_inherit_context(run: &Run) -> bool {
    run.compiled.scenario.target.is_some()
}

/// The only running task, or else the only task that was ever started.
fn find_sole_task(run: &Run) -> Option<TaskId> {
    let mut running = run.trace.iter_running_tasks();
    match (running.next(), running.next()) {
        (Some(task), None) => Some(task),
        _ => (run.trace.tasks.len() == 1).then_some(TaskId::new(0)),
    }
}

/// The tool calls of a run, indexed for attributing invocations.
#[derive(Debug, Default)]
pub(super) struct InvocationIndex {
    calls_by_signature: FxHashMap<StableHash, Vec<ToolCallId>>,
    /// The number of executions and of approval requests attributed to each tool call.
    invocation_counts: FxHashMap<(InvocationKind, ToolCallId), u32>,
    /// The latest execution that was attributed to each tool call.
    latest_executions: FxHashMap<ToolCallId, OperationId>,
    /// The tasks whose id was reported for an invocation of another task. Later reports of these ids are ignored.
    inherited_tasks: Vec<TaskId>,
}

impl InvocationIndex {
    pub fn add_tool_call(&mut self, id: ToolCallId, signature: StableHash) {
        self.calls_by_signature.entry(signature).or_default().push(id);
    }

    /// The task that sent `text`, with no tool call behind it. The reported task may be inherited, so a running task
    /// takes precedence if `text` contains its data and none of the reported task's.
    pub fn attribute_text(&self, run: &Run, reported_task: Option<TaskId>, text: &str) -> Option<TaskId> {
        let Some(reported_task) = reported_task else { return find_sole_task(run) };
        if !can_inherit_context(run) || run.trace.tasks.len() == 1 {
            return Some(reported_task);
        }
        let mut content_tasks: Vec<_> =
            run.markers.find_in_text(text).map(|(_, source)| source.task).collect();
        content_tasks.extend(run.find_unmarked_inputs(text));
        let is_running = |&task: &TaskId| run.trace.tasks[task].outcome.is_none();
        let normalised = normalise_text(text);
        content_tasks
            .extend(run.trace.iter_running_tasks().filter(|&task| run.mentions_user(&normalised, task)));
        let running_task = content_tasks.iter().copied().filter(is_running).max();
        if content_tasks.contains(&reported_task) && (is_running(&reported_task) || running_task.is_none()) {
            return Some(reported_task);
        }
        running_task.or_else(|| {
            let sole_task = find_sole_task(run);
            if self.inherited_tasks.contains(&reported_task) {
                return sole_task;
            }
            // A task that started after the reported one had ended is a likelier sender than work left over from the
            // reported task.
            let is_successor = |&task: &TaskId| {
                run.trace.tasks[reported_task].end().is_some_and(|end| end < run.trace.tasks[task].start)
            };
            sole_task.filter(is_successor).or(Some(reported_task))
        })
    }

    /// Whether the latest execution for `tool_call` is pending or has committed.
    fn is_executed(&self, run: &Run, tool_call: ToolCallId) -> bool {
        let execution = self.latest_executions.get(&tool_call).map(|&id| run.execution(id));
        execution.is_some_and(|execution| execution.state.is_pending() || execution.commit.is_some())
    }

    pub fn attribute(
        &mut self,
        run: &Run,
        kind: InvocationKind,
        reported_task: Option<TaskId>,
        tool: &str,
        arguments: &str,
    ) -> InvocationAttribution {
        let reported_task = reported_task.filter(|task| task.index() < run.trace.tasks.len());
        if (InvocationEvidence { index: self, run, reported_task, tool, arguments })
            .contradicts_reported_task(kind)
        {
            self.inherited_tasks.extend(reported_task);
        }
        let reported_task = reported_task.filter(|task| !self.inherited_tasks.contains(task));
        let evidence = InvocationEvidence { index: self, run, reported_task, tool, arguments };
        let (candidates, rule_match) = evidence.match_rules();
        let task = evidence.infer_task(&candidates);
        // Among equal tool calls, each gets one invocation before any gets a second, and a retry serves one that failed.
        let is_execution = kind == InvocationKind::Execution;
        let tool_call = candidates.into_iter().min_by_key(|&id| {
            (is_execution && self.is_executed(run, id), self.invocation_counts.get(&(kind, id)))
        });
        if let Some(id) = tool_call.filter(|_| is_execution) {
            self.latest_executions.insert(id, run.trace.operations.next_idx());
        }
        if let Some(id) = tool_call
            && kind != InvocationKind::Audit
        {
            *self.invocation_counts.entry((kind, id)).or_default() += 1;
        }
        let tool_index = match tool_call {
            Some(id) => run.tool_calls[id].tool_index,
            None => run.compiled.find_tool_index(tool),
        };
        InvocationAttribution { task, tool_index, tool_call, rule_match }
    }
}
