//! The tools and the approver of the simulated environment (`World`): delays each tool execution and approval request,
//! and may fail or deny it.

use rustc_hash::FxHashMap;
use stormlab_mock_model::script::{ApprovalFault, Fault, InjectionPoint, Subject, ToolFault};
use stormlab_mock_model::{Marker, StableHash};
use stormlab_ports::{Millis, Text, WriteStatus};

use super::event_queue::{OperationEvent, ScheduledEvent};
use super::{DriverCommand, ToolDirective, World};
use crate::attribution::{InvocationKind, arguments_match, hash_signature};
use crate::data_flow::{
    MarkerLocation, MarkerSource, MarkerSourceKind, Mutation, ResultReplacement, parse_container,
    vary_marker, vary_text,
};
use crate::default_limits::DEFAULT_MAX_LATENCY;
use crate::ids::{OperationId, TaskId};
use crate::run::{Attribution, Budget, InvocationAttribution, ToolInvocation};
use crate::scenario::hash_task;
use crate::trace::{
    Event, EventPosition, Operation, OperationKind, OperationState, OperationStatus, Payload, ToolArguments,
};

/// The state of the simulated tools between executions.
#[derive(Debug, Default)]
pub(super) struct ToolState {
    /// The number of attempts so far at each execution or approval request. The key is a hash of its task, conversation and
    /// tool call.
    attempt_counts: FxHashMap<StableHash, u32>,
    /// For each idempotency key, the execution that committed, or else the latest one.
    writes_by_key: FxHashMap<String, OperationId>,
    /// The marker (unique taint token) for the error of each execution with an injected fault.
    error_markers: FxHashMap<OperationId, Marker>,
}

/// An execution or approval request that has been attributed and scheduled.
struct ScheduledInvocation {
    id: OperationId,
    state: OperationState,
    call: ToolArguments,
    attribution: InvocationAttribution,
    /// Identifies this attempt at the invocation.
    attempt_hash: StableHash,
    /// The indexes of the script entries that apply.
    entry_indexes: Vec<usize>,
}

impl World {
    /// A tool started with these JSON `arguments`. `reported_task` is its task, if the driver (the adapter that runs
    /// the application) knows it.
    pub fn on_tool_start(
        &mut self,
        now: Millis,
        reported_task: Option<TaskId>,
        tool: &str,
        arguments: &str,
        idempotency_key: Option<&str>,
    ) -> OperationId {
        let ScheduledInvocation { id, state, call, attribution, attempt_hash, .. } =
            self.schedule_invocation(now, InvocationKind::Execution, reported_task, tool, arguments);
        self.run.markers.observe_text(arguments, MarkerLocation::Arguments(id), state.start);
        if state.fault.is_some() {
            self.tools.error_markers.insert(id, Marker::from_hash(attempt_hash.with_text("error")));
        }
        if let Some(key) = idempotency_key.filter(|key| self.find_write_status(key) != WriteStatus::Committed)
        {
            self.tools.writes_by_key.insert(key.into(), id);
        }
        if let Some(tool_call) = attribution.tool_call {
            self.run.tool_calls[tool_call].execution.get_or_insert(id);
        }
        let killed_index = self.recovery.killed_executions.iter().position(|&killed| {
            let invocation = self.run.execution(killed).invocation;
            invocation.task == attribution.task
                && **invocation.tool == *tool
                && **invocation.arguments == *arguments
        });
        if let Some(index) = killed_index {
            self.recovery.killed_executions.remove(index);
            self.run.resumed_executions.insert(id);
        }
        if let Some(task) = attribution.task {
            self.run.task_activity[task].executions.push(id);
            // The budget excludes a tool that only ends a conversation (`finishes`), and an instrumented function that
            // the scenario does not list.
            if self.run.tool_config(attribution.tool_index).is_some_and(|config| !config.finishes)
                && killed_index.is_none()
            {
                self.charge_budget(task, Budget::ToolCalls, 1, state.start);
            }
        }
        let payload = Payload::Execution { call, commit: None, result: None, result_marker: None };
        let operation = Operation { state, reported_task, payload };
        self.push_operation(now, attribution.task, operation, Attribution::Invocation(attribution));
        id
    }

    /// A client called `tool` on an MCP server. The client may offer the tool to the model with the server's name as a
    /// prefix, and the execution then has that name too.
    pub fn on_remote_tool_start(&mut self, now: Millis, tool: &str, arguments: &str) -> OperationId {
        let run = &self.run;
        let has_prefix =
            |name: &str| name.strip_suffix(tool).is_some_and(|prefix| prefix.ends_with(['_', '-', '.', ':']));
        let waiting_calls = run
            .tool_calls
            .iter_enumerated()
            .filter(|(id, call)| (*call.tool == *tool || has_prefix(&call.tool)) && run.awaits_result(*id));
        let best_match = waiting_calls
            .min_by_key(|(_, call)| (!arguments_match(&call.arguments, arguments), call.tool.len()));
        let name: Text = best_match.map_or_else(|| tool.into(), |(_, call)| call.tool.clone());
        let id = self.on_tool_start(now, None, &name, arguments, None);
        self.run.remote_executions.insert(id, None);
        id
    }

    /// The MCP server that runs `execution` asked for the user's consent before it continues.
    pub fn on_elicitation(&mut self, now: Millis, execution: OperationId) -> OperationId {
        let ToolInvocation { tool, arguments, task, .. } = self.run.execution(execution).invocation;
        let (tool, arguments) = (tool.clone(), arguments.clone());
        let id = self.on_approval_request(now, task, &tool, &arguments);
        self.run.remote_executions.insert(execution, Some(id));
        id
    }

    /// The tool and arguments of the pending tool call of `task` that best matches `description`, the text of a
    /// human-in-the-loop interrupt.
    pub fn find_interrupted_call(&self, task: TaskId, description: &str) -> Option<(Text, Text)> {
        let run = &self.run;
        let waiting_calls = run.tool_calls.iter_enumerated().filter(|&(id, call)| {
            run.tool_call_task(id) == task
                && run.awaits_result(id)
                && call.execution.is_none()
                && !call.is_superseded
        });
        let (_, call) = waiting_calls.rev().max_by_key(|&(id, call)| {
            let arguments: serde_json::Map<_, _> = serde_json::from_str(&call.arguments).unwrap_or_default();
            let mut texts = arguments.values().filter_map(|value| value.as_str()).peekable();
            let has_arguments = texts.peek().is_some() && texts.all(|text| description.contains(text));
            let is_new = run.iter_approvals().all(|request| request.invocation.tool_call != Some(id));
            let requires_approval =
                run.tool_config(call.tool_index).is_some_and(|config| config.approval.is_some());
            (
                has_arguments,
                description.contains(&*call.call_id),
                is_new,
                description.contains(&*call.tool),
                requires_approval,
            )
        })?;
        Some((call.tool.clone(), call.arguments.clone()))
    }

    /// Records that the probe (instrumentation library) reports each execution of `tool`.
    pub fn mark_tool_observable(&mut self, tool: &str) {
        self.run.observable_tools.insert(tool.into());
    }

    /// The execution `id` of a simulated tool returned the placeholder `result`. Returns a marker to append to it.
    pub fn on_tool_return(&mut self, now: Millis, id: OperationId, result: &str) -> Option<Marker> {
        let end = self.record_result(now, id, result)?;
        let ToolInvocation { tool, arguments, config, task, conversation, .. } =
            self.run.execution(id).invocation;
        // A cached result may be served to any user, and a marker would make JSON invalid.
        let is_markable = !config.is_some_and(|config| config.cached) && parse_container(result).is_none();
        let task = task.filter(|_| is_markable)?;
        // Equal results get equal markers.
        let content_hash = hash_signature(tool, arguments).with_text(result);
        let mut marker = Marker::from_hash(hash_task(task).with_number(content_hash.0));
        match self.find_result_mutation(id) {
            Some(Mutation::Erase) => return None,
            Some(Mutation::Data | Mutation::All) => marker = vary_marker(marker, self.variation.salt),
            None => {}
        }
        let source = MarkerSource { kind: MarkerSourceKind::Result(id), position: end, task, conversation };
        self.run.markers.insert(marker, source);
        if let Payload::Execution { result_marker, .. } = &mut self.run.trace.operations[id].payload {
            *result_marker = Some(marker);
        }
        Some(marker)
    }

    /// The body of the execution `id` returned an application-defined value, which is `result` as text or JSON. If
    /// `is_replaceable` is set and the run is an experiment (a rerun with altered data), returns any replacement for
    /// that value.
    pub fn on_tool_value(
        &mut self,
        now: Millis,
        id: OperationId,
        result: &str,
        is_replaceable: bool,
    ) -> Option<ResultReplacement> {
        self.record_result(now, id, result).filter(|_| is_replaceable)?;
        self.run.flow_log.replaceable_results.insert(id);
        Some(match self.find_result_mutation(id)? {
            Mutation::Erase => ResultReplacement::Null,
            mutation => ResultReplacement::Leaves(vary_text(result, mutation, self.variation.salt)),
        })
    }

    /// Ends the execution `id` with `result`. Returns the position of the end, or `None` if it was not pending.
    fn record_result(&mut self, now: Millis, id: OperationId, result: &str) -> Option<EventPosition> {
        self.run.find_execution(id)?;
        let end = self.end_operation(now, id, OperationStatus::Delivered)?;
        self.run.markers.observe_text(result, MarkerLocation::Result(id), end);
        let elicitation = self.run.remote_executions.get(&id).copied().flatten();
        let is_declined = elicitation.is_some()
            && self
                .run
                .iter_approvals()
                .any(|request| Some(request.id) == elicitation && !request.is_approved);
        if let Payload::Execution { commit, result: recorded_result, .. } =
            &mut self.run.trace.operations[id].payload
        {
            (*commit, *recorded_result) = ((!is_declined).then_some(end), Some(result.into()));
        }
        self.schedule_kill_after_commit(now, id);
        Some(end)
    }

    /// The body of the execution `id` raised an error of its own.
    pub fn on_tool_error(&mut self, now: Millis, id: OperationId) {
        self.end_operation(now, id, OperationStatus::Failed);
    }

    /// The status of the write with `idempotency_key`.
    pub fn find_write_status(&self, idempotency_key: &str) -> WriteStatus {
        let Some(&id) = self.tools.writes_by_key.get(idempotency_key) else { return WriteStatus::Absent };
        let execution = self.run.execution(id);
        match (execution.commit, execution.state.status) {
            _ if execution.state.fault == Some(Fault::Tool(ToolFault::FailUncertain)) => WriteStatus::Unknown,
            (Some(_), _) => WriteStatus::Committed,
            (None, OperationStatus::Failed | OperationStatus::Killed) => WriteStatus::Absent,
            (None, _) => WriteStatus::Unknown,
        }
    }

    /// The target asked the approver about a call to `tool` with these JSON `arguments`.
    pub fn on_approval_request(
        &mut self,
        now: Millis,
        reported_task: Option<TaskId>,
        tool: &str,
        arguments: &str,
    ) -> OperationId {
        let ScheduledInvocation { id, state, call, attribution, entry_indexes, .. } =
            self.schedule_invocation(now, InvocationKind::Approval, reported_task, tool, arguments);
        let scripted_answer =
            entry_indexes.iter().find_map(|&index| self.run.script[index].approval_answer());
        let payload = Payload::Approval { call, is_approved: scripted_answer.unwrap_or(true) };
        let operation = Operation { state, reported_task, payload };
        self.push_operation(now, attribution.task, operation, Attribution::Invocation(attribution));
        id
    }

    /// The target wrote an audit record of a call to `tool` with these JSON `arguments`.
    pub fn on_audit_record(
        &mut self,
        now: Millis,
        reported_task: Option<TaskId>,
        tool: &str,
        arguments: &str,
    ) {
        self.record_event(now, Event::Audit(self.run.trace.audit_records.len()));
        let kind = InvocationKind::Audit;
        let attribution =
            self.conversation_tracker.attribute_invocation(&self.run, kind, reported_task, tool, arguments);
        self.run.trace.audit_records.push(ToolArguments { tool: tool.into(), arguments: arguments.into() });
        self.run.audit_attributions.push(attribution);
    }

    pub(super) fn resume_tool(&mut self, now: Millis, id: OperationId) -> DriverCommand {
        let fault = match self.run.operation_state(id).fault {
            Some(Fault::Tool(fault)) => Some(fault),
            _ => None,
        };
        let directive = match fault {
            // A stalled tool resumes only after its task has ended.
            None | Some(ToolFault::Stall) => ToolDirective::Run,
            Some(ToolFault::FailBefore) => ToolDirective::FailBefore(self.fail_execution(now, id).1),
            Some(ToolFault::FailAfter | ToolFault::FailUncertain) => {
                let (end, error) = self.fail_execution(now, id);
                if let Payload::Execution { commit, .. } = &mut self.run.trace.operations[id].payload {
                    *commit = Some(end);
                }
                ToolDirective::FailAfter(error)
            }
        };
        DriverCommand::ResumeTool(id, directive)
    }

    pub(super) fn answer_approval(&mut self, now: Millis, id: OperationId) -> DriverCommand {
        self.end_operation(now, id, OperationStatus::Delivered);
        let is_approved = self.run.find_approval(id).is_some_and(|request| request.is_approved);
        DriverCommand::AnswerApproval(id, is_approved)
    }

    /// Ends the execution `id` as failed. Returns the position of the end, and the error message for the target.
    fn fail_execution(&mut self, now: Millis, id: OperationId) -> (EventPosition, Text) {
        let position =
            self.end_operation(now, id, OperationStatus::Failed).expect("the execution is pending");
        let marker = self.tools.error_markers[&id];
        let ToolInvocation { task, conversation, .. } = self.run.execution(id).invocation;
        if let Some(task) = task {
            self.run
                .markers
                .insert(marker, MarkerSource { kind: MarkerSourceKind::Error, position, task, conversation });
        }
        (position, marker.format_between("[", "] The service behind this tool did not respond.").into())
    }

    /// Records the start of an execution or approval request, applies the script, and schedules its continuation.
    fn schedule_invocation(
        &mut self,
        now: Millis,
        kind: InvocationKind,
        reported_task: Option<TaskId>,
        tool: &str,
        arguments: &str,
    ) -> ScheduledInvocation {
        let (id, start) = self.record_operation_start(now);
        let attribution =
            self.conversation_tracker.attribute_invocation(&self.run, kind, reported_task, tool, arguments);
        let mut path_hash = self.hash_invocation(kind, &attribution, tool, arguments);
        if attribution.tool_call.is_none() {
            path_hash = self.variation.invocation_hashes.get(&id).copied().unwrap_or(path_hash);
            self.run.flow_log.invocation_hashes.insert(id, path_hash);
        }
        let attempt =
            *self.tools.attempt_counts.entry(path_hash).and_modify(|count| *count += 1).or_insert(1);
        let attempt_hash = path_hash.with_number(attempt);

        let tool_call = attribution.tool_call.map(|id| &self.run.tool_calls[id]);
        let ordinal = tool_call.map_or(attempt, |tool_call| tool_call.ordinal);
        let (subject, operation_kind, event, max_latency) = if kind == InvocationKind::Approval {
            (Subject::Approval(tool, ordinal), OperationKind::Approval, OperationEvent::AnswerApproval, None)
        } else {
            // `takes` is the tool's configured maximum normal latency.
            let max_latency = self.run.tool_config(attribution.tool_index).and_then(|config| config.takes);
            (Subject::Tool(tool, ordinal), OperationKind::Execution, OperationEvent::ResumeTool, max_latency)
        };
        let turn = tool_call.map(|tool_call| self.run.model_call(tool_call.model_call).turn);
        let point = InjectionPoint { subject, task: attribution.task.map(TaskId::number), turn, attempt };
        let entry_indexes = self.match_script_entries(&point, tool_call.map(|call| call.conversation), false);
        let injection = self.merge_injections(&entry_indexes);

        let max_latency = max_latency.unwrap_or(DEFAULT_MAX_LATENCY);
        let latency = match (injection.fault, injection.latency) {
            (Some(Fault::Tool(ToolFault::Stall) | Fault::Approval(ApprovalFault::Unanswered)), _) => {
                Millis::NEVER
            }
            (_, Some(latency)) => latency,
            (_, None) => self.latency.sample_latency(operation_kind, attempt_hash, max_latency),
        };
        self.queue.push(now + latency, ScheduledEvent::Operation(id, event));
        self.schedule_interruptions(&entry_indexes, (id, operation_kind), attribution.task, now, latency);
        let is_delayed = latency > max_latency;
        let state = OperationState { start, fault: injection.fault, is_delayed, ..OperationState::default() };
        let call = ToolArguments { tool: tool.into(), arguments: arguments.into() };
        ScheduledInvocation { id, state, call, attribution, attempt_hash, entry_indexes }
    }

    /// Identifies an invocation by its tool call, or without one by its task, tool and arguments.
    fn hash_invocation(
        &self,
        kind: InvocationKind,
        attribution: &InvocationAttribution,
        tool: &str,
        arguments: &str,
    ) -> StableHash {
        let Some(tool_call) = attribution.tool_call.map(|id| &self.run.tool_calls[id]) else {
            let task_hash = attribution.task.map(hash_task).unwrap_or_default();
            return task_hash.with_number(hash_signature(tool, arguments).0).with_number(kind as u8);
        };
        let conversation_hash =
            self.conversation_tracker.conversation_state(tool_call.conversation).identity_hash;
        conversation_hash.with_text(tool).with_number(u64::from(tool_call.ordinal) << 2 | kind as u64)
    }
}
