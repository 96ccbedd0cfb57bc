//! `World` simulates the environment of a target (the application under test). It is a state machine with no I/O and no
//! clock of its own.
//!
//! A driver (the target's adapter) reports the target's actions through the `on_*` methods, waits until
//! [`World::next_event_time`], and executes the commands from [`World::pop_due_command`]. Each reply, fault and latency
//! comes from the run's script (its list of injections), or is the default.

mod deadline_extension;
mod event_queue;
mod idle_timers;
mod latency;
mod model;
mod recovery;
mod repeated_replies;
mod responses;
mod run_limits;
mod tasks;
mod tools;
mod variation;

use std::sync::Arc;

use oxc_index::IndexVec;
use stormlab_mock_model::ResponseEvent;
use stormlab_mock_model::script::{Action, Behaviour, Fault, Injection, InjectionPoint, ScriptEntry};
use stormlab_ports::{Millis, Task, Text};

pub(crate) use latency::{LatencyModel, REAL_CLOCK_MAX_STALL};
pub(crate) use tasks::CLEANUP_AND_DRAIN_DURATION;

use self::deadline_extension::DeadlineExtension;
use self::event_queue::{EventQueue, OperationEvent, ScheduledEvent};
use self::idle_timers::IdlePeriod;
use self::model::ModelState;
use self::recovery::RecoveryState;
use self::repeated_replies::RepeatedReplies;
use self::run_limits::TaskCounters;
use self::tasks::Phase;
use self::tools::ToolState;
use crate::attribution::ConversationTracker;
use crate::clock::Clock;
use crate::data_flow::Variation;
use crate::ids::{ConversationId, OperationId, TaskId};
use crate::run::{Attribution, Budget, Run};
use crate::scenario::CompiledScenario;
use crate::trace::{Event, EventPosition, Operation, OperationKind, OperationStatus, TerminationReason};

/// What the driver must do next.
#[derive(Clone, Debug)]
pub enum DriverCommand {
    /// Give this task to the target. After [`Self::Restart`], it may be a task that the killed target had.
    StartTask(TaskId, Task),
    /// Give this task to the target a second time, and report the result to [`World::on_duplicate_outcome`].
    DuplicateTask(TaskId, Task),
    /// Kill the target, and start it again with only its durable state.
    Restart,
    /// Cancel this task, including any duplicate of it.
    CancelTask(TaskId),
    /// Send this part of the response to a model call.
    SendResponse(OperationId, ResponseEvent),
    /// Let a delayed tool execution continue.
    ResumeTool(OperationId, ToolDirective),
    /// Answer an approval request: `true` approves it.
    AnswerApproval(OperationId, bool),
    /// End the run.
    Stop,
}

/// How a tool execution continues after its injected latency.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolDirective {
    /// Run the tool's body, and report its result or its error to the world.
    Run,
    /// Raise this error, and do not run the body.
    FailBefore(Text),
    /// Run the body, then raise this error.
    FailAfter(Text),
}

/// Identifies a run within an exploration. Runs start in this order, whatever the number of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId {
    /// The index of the generated scenario, or 0 if scenarios are not generated.
    pub case: u64,
    /// The seed that the run's script was derived from.
    pub seed: u64,
}

/// Options for a simulated run, apart from its scenario and its script.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RunOptions {
    pub id: RunId,
    pub clock: Clock,
    /// Whether the trace keeps each model request, which takes memory quadratic in the length of a conversation.
    pub records_requests: bool,
    /// Whether the driver may replay an equal run. It must not if the run tests that the target is deterministic.
    pub allows_cached_run: bool,
    /// Whether the baseline run was aborted after too many calls, so that other runs can be aborted sooner.
    pub did_baseline_exceed_call_limit: bool,
    /// Whether every timer of a running task fires on time, however long the target is idle.
    pub has_exact_timers: bool,
}

/// The simulated model, tools, approver and caller of one run.
#[derive(Debug)]
pub struct World {
    run: Run,
    options: RunOptions,
    queue: EventQueue,
    latency: LatencyModel,
    conversation_tracker: ConversationTracker,
    model: ModelState,
    tools: ToolState,
    recovery: RecoveryState,
    repeated_replies: RepeatedReplies,
    idle_period: IdlePeriod,
    can_cancel: bool,
    /// The data changes to apply, if this run repeats another to test where data flows.
    variation: Variation,
    phase: Phase,
    /// When `phase` ends, unless an action of the target ends the phase sooner.
    task_batch_deadline: Millis,
    deadline_extension: Option<DeadlineExtension>,
    task_counters: IndexVec<TaskId, TaskCounters>,
}

impl World {
    pub(crate) fn new(
        compiled: &Arc<CompiledScenario>,
        script: Vec<ScriptEntry>,
        options: RunOptions,
    ) -> Self {
        let mut run = Run::new(compiled.clone(), script, options.clock);
        let mut shuffle_seed = None;
        for (entry, is_applied) in run.script.iter().zip(&mut run.entry_applied) {
            if let Action::Shuffle(seed) = entry.action {
                (shuffle_seed, *is_applied) = (Some(seed), true);
                break;
            }
        }
        Self {
            latency: LatencyModel::new(&compiled.scenario.limits, options.clock, shuffle_seed),
            run,
            options,
            queue: EventQueue::default(),
            conversation_tracker: ConversationTracker::default(),
            model: ModelState::default(),
            tools: ToolState::default(),
            recovery: RecoveryState::default(),
            repeated_replies: RepeatedReplies::default(),
            idle_period: IdlePeriod::default(),
            can_cancel: true,
            variation: Variation::default(),
            phase: Phase::Draining,
            task_batch_deadline: Millis::ZERO,
            deadline_extension: None,
            task_counters: IndexVec::new(),
        }
    }

    /// The run so far.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Identifies the run within its exploration.
    pub fn run_id(&self) -> RunId {
        self.options.id
    }

    /// Whether the driver may replay the target's actions from an earlier run in which it received the same inputs.
    pub fn allows_cached_run(&self) -> bool {
        self.options.allows_cached_run
    }

    /// A copy of this world, which must not have started.
    pub fn clone_initial_state(&self) -> Self {
        debug_assert!(self.run.trace.events.is_empty());
        let mut world = Self::new(&self.run.compiled, self.run.script.clone(), self.options);
        world.set_variation(self.variation.clone());
        world
    }

    /// Returns the seed of the script's `Action::Preempt` entry, if any, and marks that entry as applied. Only a driver
    /// that can preempt OS threads calls this method.
    pub fn apply_preemption(&mut self) -> Option<u32> {
        let mut entries = self.run.script.iter().zip(&mut self.run.entry_applied);
        entries.find_map(|(entry, is_applied)| match entry.action {
            Action::Preempt(seed) if self.options.clock == Clock::Virtual => {
                *is_applied = true;
                Some(seed)
            }
            _ => None,
        })
    }

    pub(crate) fn into_run(self) -> Run {
        self.run
    }

    /// Replaces `self` with an empty world and returns the original, for a driver that needs ownership.
    pub(crate) fn take(&mut self) -> Self {
        let empty_world = Self::new(&self.run.compiled, Vec::new(), self.options);
        std::mem::replace(self, empty_world)
    }

    /// When the driver must next call [`Self::pop_due_command`], unless the target acts first.
    pub fn next_event_time(&self) -> Millis {
        self.queue.next_event_time().min(self.task_batch_deadline)
    }

    /// The next command that is due at `now`. The driver must let the target react to it before popping another.
    pub fn pop_due_command(&mut self, now: Millis) -> Option<DriverCommand> {
        while self.phase != Phase::Ended {
            match self.queue.pop_due(now) {
                Some(event) => {
                    if let Some(command) = self.process_event(now, event) {
                        self.idle_period = IdlePeriod { start: now, timer_count: 0 };
                        return Some(command);
                    }
                }
                None if now < self.task_batch_deadline => return None,
                None => self.end_phase(now),
            }
        }
        Some(DriverCommand::Stop)
    }

    /// The target stopped waiting for an operation.
    pub fn on_operation_abandoned(&mut self, now: Millis, id: OperationId) {
        let was_pending = self.end_operation(now, id, OperationStatus::Abandoned).is_some();
        if was_pending && self.run.trace.operations[id].kind() == OperationKind::ModelCall {
            self.conversation_tracker.allow_retry(&self.run, id);
        }
    }

    /// The target panicked, and keeps running.
    pub fn on_panic(&mut self, now: Millis, message: impl Into<String>) {
        self.record_event(now, Event::Crash(message.into()));
    }

    /// The target's process died.
    pub fn on_crash(&mut self, now: Millis, message: impl Into<String>) {
        self.on_panic(now, message);
        self.end_run(now, TerminationReason::Crashed);
    }

    /// The target keeps the CPU and never yields control.
    pub(crate) fn on_spin(&mut self, now: Millis) {
        self.end_run(now, TerminationReason::Spinning);
    }

    /// Records that the target has no probe (instrumentation library), so its tools are not observable.
    pub fn mark_uninstrumented(&mut self) {
        self.run.trace.has_probe = false;
    }

    /// Records that the target's tasks cannot be cancelled.
    pub fn mark_no_cancellation(&mut self) {
        self.can_cancel = false;
    }

    /// The target reported that its assertion `name` is false.
    pub fn on_assertion_failure(&mut self, now: Millis, name: String) {
        self.record_event(now, Event::AssertionFailure(name));
        self.count_operation(now, None);
    }

    /// Records the CPU time that the target used, from its first task to the end of the run.
    pub fn record_cpu_time(&mut self, cpu_time: std::time::Duration) {
        self.run.trace.cpu_time = Some(cpu_time);
    }

    /// Adds a note to the report.
    pub fn add_note(&mut self, text: impl Into<String>) {
        self.run.notes.insert(text.into());
    }

    fn process_event(&mut self, now: Millis, event: ScheduledEvent) -> Option<DriverCommand> {
        match event {
            ScheduledEvent::StartTask(task) => Some(self.start_task(now, task)),
            ScheduledEvent::CancelTask(task) => self.cancel_task(now, task),
            ScheduledEvent::Kill => self.kill_target(now),
            ScheduledEvent::RestartTask(task) => Some(self.restart_task(now, task)),
            ScheduledEvent::DuplicateTask(task) => self.duplicate_task(now, task),
            ScheduledEvent::EndDisconnectedTask(task) => {
                self.end_disconnected_task(now, task);
                None
            }
            ScheduledEvent::Operation(id, _) if !self.run.operation_state(id).is_pending() => None,
            ScheduledEvent::Operation(id, OperationEvent::SendResponse(response)) => {
                Some(self.send_response(now, id, response))
            }
            ScheduledEvent::Operation(id, OperationEvent::ResumeTool) => Some(self.resume_tool(now, id)),
            ScheduledEvent::Operation(id, OperationEvent::AnswerApproval) => {
                Some(self.answer_approval(now, id))
            }
            ScheduledEvent::Operation(_, OperationEvent::CallTimeout) => {
                self.end_run(now, TerminationReason::TimedOut);
                None
            }
        }
    }

    /// Appends an event to the trace. What the target does after the end of the run is not recorded.
    fn record_event(&mut self, now: Millis, event: Event) -> EventPosition {
        let trace = &mut self.run.trace;
        if self.phase == Phase::Ended { trace.last_position() } else { trace.push_event(now, event) }
    }

    /// Records the start of the next operation, and returns its id and position. [`Self::push_operation`] follows.
    fn record_operation_start(&mut self, now: Millis) -> (OperationId, EventPosition) {
        let id = self.run.trace.operations.next_idx();
        (id, self.record_event(now, Event::OperationStart(id)))
    }

    fn push_operation(
        &mut self,
        now: Millis,
        task: Option<TaskId>,
        operation: Operation,
        attribution: Attribution,
    ) {
        self.run.trace.operations.push(operation);
        self.run.attributions.push(attribution);
        self.count_operation(now, task);
    }

    /// Ends an operation with `status`. Returns the position of the end, or `None` if it was not pending.
    fn end_operation(
        &mut self,
        now: Millis,
        id: OperationId,
        status: OperationStatus,
    ) -> Option<EventPosition> {
        debug_assert_ne!(status, OperationStatus::Pending);
        if self.phase == Phase::Ended || !self.run.operation_state(id).is_pending() {
            return None;
        }
        let end = self.run.trace.push_event(now, Event::OperationEnd(id));
        let state = &mut self.run.trace.operations[id].state;
        (state.end, state.status) = (Some(end), status);
        Some(end)
    }

    fn charge_budget(&mut self, task: TaskId, budget: Budget, amount: u64, position: EventPosition) {
        self.run.task_activity[task].usage.charge(
            budget,
            amount,
            &self.run.compiled.scenario.limits,
            position,
        );
    }

    /// Returns the indexes of the script entries that apply at `point`, and marks them as applied.
    fn match_script_entries(
        &mut self,
        point: &InjectionPoint<'_>,
        conversation: Option<ConversationId>,
        has_exceeded_limit: bool,
    ) -> Vec<usize> {
        let mut indexes = Vec::new();
        if point.attempt > self.run.compiled.default_turn_limit() + 1 {
            return indexes;
        }
        for index in 0..self.run.script.len() {
            let entry = &self.run.script[index];
            let is_disabled = has_exceeded_limit && entry.behaviour().is_some_and(Behaviour::is_unbounded);
            let matches_agent =
                |path: &str| conversation.is_some_and(|id| self.run.matches_agent_path(id, path));
            if !is_disabled && entry.applies_at(point, matches_agent) {
                self.run.entry_applied[index] = true;
                indexes.push(index);
            }
        }
        indexes
    }

    /// Merges the injections of the script entries at `indexes`. For each field, the first entry takes precedence.
    fn merge_injections(&self, indexes: &[usize]) -> Injection<Fault> {
        let mut merged = Injection::default();
        for &index in indexes {
            let injection = self.run.script[index].injection();
            merged.fault = merged.fault.or(injection.fault);
            merged.latency = merged.latency.or(injection.latency);
            merged.cancel = merged.cancel.or(injection.cancel);
        }
        merged
    }
}
