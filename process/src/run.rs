//! The event loop of one run: reports the actions of the application under test (the target) to the simulated
//! environment (the world), and executes the world's commands.
//!
//! The probe is the instrumentation library that reports the target's tool calls, approval requests and outcomes. An
//! operation is a model call, a tool execution or an approval request. A marker is a unique taint token in generated
//! text.

use rustc_hash::FxHashMap;
use stormlab_ports::{MemoryRecord, Millis, Outcome, RecordStatus};
use stormlab_sim::data_flow::ResultReplacement;
use stormlab_sim::{DriverCommand, OperationId, TaskId, ToolDirective, World};

use crate::error::DriverError;
use crate::external_state::Traffic;
use crate::protocol::{Call, DriverMessage, MemoryWrite, ProbeMessage, find_fixed_result};
use crate::session::{Handle, Session, TargetEvent, TargetInput};
use crate::transports::DeliveryId;

/// The statuses that mark a memory write as a fact. Any other marks it as a failure.
const FACT_STATUSES: [&str; 9] =
    ["", "fact", "ok", "success", "succeeded", "successful", "complete", "completed", "done"];

struct EventLoop<'a, S> {
    session: &'a mut S,
    world: &'a mut World,
    operations: OperationMap,
    deliveries: Vec<Delivery>,
    /// The index of the first delivery to the current process.
    first_live_delivery: DeliveryId,
    traffic: Traffic,
}

/// One handover of a task to the target. A task has several after a restart or an injected duplicate.
#[derive(Clone, Copy)]
struct Delivery {
    task: TaskId,
    is_duplicate: bool,
}

/// A bidirectional map between the world's operations and the handles that wait for them. A handle has more than one
/// if a tool asks for approval while it runs.
#[derive(Default)]
struct OperationMap {
    by_handle: FxHashMap<Handle, Vec<OperationId>>,
    handles: FxHashMap<OperationId, Handle>,
    /// The fixed result that replaces the tool's body (the scenario's `returns`), for each execution that has one.
    fixed_results: FxHashMap<OperationId, String>,
}

impl OperationMap {
    fn insert(&mut self, handle: Handle, operation: OperationId) {
        self.by_handle.entry(handle).or_default().push(operation);
        self.handles.insert(operation, handle);
    }
}

/// Drives `session` until `world` stops the run. Returns what the target sent. `observes_tools` is whether the target
/// is known to report its tool executions, even in a run that has none.
pub fn drive_run<S: Session>(
    session: &mut S,
    world: &mut World,
    observes_tools: bool,
) -> Result<Traffic, S::Error> {
    let capabilities = session.capabilities();
    if !capabilities.can_cancel {
        world.mark_no_cancellation();
    }
    if let Some(seed) = world.apply_preemption() {
        session.send(TargetInput::EnablePreemption(seed))?;
    }
    let (operations, deliveries, traffic) = Default::default();
    let mut event_loop =
        EventLoop { session, world, operations, deliveries, first_live_delivery: 0, traffic };
    // A target may already be working on its first task, so the world must start that task before any event.
    let mut idle_state = None;
    loop {
        match event_loop.world.pop_due_command(event_loop.session.now()) {
            Some(DriverCommand::Stop) => break,
            Some(command) => {
                event_loop.execute_command(command)?;
                idle_state = None;
            }
            None => {}
        }
        idle_state = Some(event_loop.run_until_command_is_due(idle_state)?);
    }
    if !(observes_tools || capabilities.uses_probe || event_loop.traffic.has_tool_report) {
        event_loop.world.mark_uninstrumented();
    }
    Ok(event_loop.traffic)
}

/// The time of an idle target's next timer, if it has one.
#[derive(Clone, Copy)]
struct IdleState(Option<Millis>);

impl<S: Session> EventLoop<'_, S> {
    /// Lets the target run until the world's next command is due. At the same instant, the target runs before the
    /// command. `known_state` is the previous return value if the target is still idle.
    fn run_until_command_is_due(
        &mut self,
        mut known_state: Option<IdleState>,
    ) -> Result<IdleState, S::Error> {
        loop {
            let state = match known_state.take() {
                Some(state) => state,
                None => self.handle_events_until_idle()?,
            };
            // The target must not run between a tool's side effect and an injected kill that follows it.
            if self.world.is_kill_due() {
                return Ok(state);
            }
            let mut fire_time = Millis::ZERO;
            match state.0 {
                Some(wake_time) => fire_time = self.world.on_timer_pending(self.session.now(), wake_time),
                None => self.world.on_deadlock(self.session.now()),
            }
            if !self.session.advance(fire_time, self.world.next_event_time())? {
                return Ok(state);
            }
        }
    }

    fn execute_command(&mut self, command: DriverCommand) -> Result<(), S::Error> {
        let handles = &self.operations.handles;
        let is_duplicate = matches!(command, DriverCommand::DuplicateTask(..));
        let input = match command {
            DriverCommand::Stop => return Ok(()),
            DriverCommand::StartTask(id, task) | DriverCommand::DuplicateTask(id, task) => {
                self.deliveries.push(Delivery { task: id, is_duplicate });
                TargetInput::StartTask(self.deliveries.len() - 1, task)
            }
            DriverCommand::Restart => {
                self.first_live_delivery = self.deliveries.len();
                TargetInput::Restart
            }
            DriverCommand::CancelTask(task) => {
                let live_deliveries = self.first_live_delivery..self.deliveries.len();
                let mut task_deliveries =
                    live_deliveries.filter(|&index| self.deliveries[index].task == task);
                return task_deliveries
                    .try_for_each(|index| self.session.send(TargetInput::CancelTask(index)));
            }
            DriverCommand::SendResponse(operation, event) => {
                TargetInput::Response(handles[&operation], event)
            }
            DriverCommand::AnswerApproval(operation, is_approved) => {
                TargetInput::Probe(handles[&operation], DriverMessage::ApprovalResponse { is_approved })
            }
            DriverCommand::ResumeTool(operation, directive) => {
                let (run, error) = match directive {
                    ToolDirective::Run => (true, None),
                    ToolDirective::FailBefore(error) => (false, Some(error)),
                    ToolDirective::FailAfter(error) => (true, Some(error)),
                };
                let returns = self.operations.fixed_results.remove(&operation);
                TargetInput::Probe(handles[&operation], DriverMessage::Proceed { run, error, returns })
            }
        };
        self.session.send(input)
    }

    fn end_delivery(&mut self, id: DeliveryId, outcome: Outcome) {
        self.traffic.record_text(&outcome.text, self.world.run());
        match self.deliveries.get(id) {
            Some(&Delivery { task, is_duplicate: true }) => {
                self.world.on_duplicate_outcome(self.session.now(), task, outcome)
            }
            Some(&Delivery { task, .. }) => self.world.on_task_outcome(self.session.now(), task, outcome),
            None => {}
        }
    }

    /// Reports the target's actions to the world until it is idle.
    fn handle_events_until_idle(&mut self) -> Result<IdleState, S::Error> {
        loop {
            let (event, now) = (self.session.receive()?, self.session.now());
            let world = &mut *self.world;
            match event {
                TargetEvent::Idle(wake_time) => return Ok(IdleState(wake_time)),
                TargetEvent::ModelCall(handle, request) => {
                    self.traffic.record_request(&request, world.run());
                    self.operations.insert(handle, world.on_model_request(now, None, &request));
                }
                TargetEvent::InvalidRequest(request, reason) => {
                    self.traffic.record_request(&request, world.run());
                    world.on_invalid_request(now, None, &request, reason);
                }
                TargetEvent::UnsupportedEndpoint(endpoint) => world.on_unsupported_endpoint(now, endpoint),
                TargetEvent::Probe(handle, message) => {
                    let reply = self.handle_probe_message(handle, message)?;
                    if let Some(reply) = reply.filter(|_| !self.world.is_kill_due()) {
                        self.session.send(TargetInput::Probe(handle, reply))?;
                    }
                }
                TargetEvent::Disconnected(handle) => {
                    for &operation in self.operations.by_handle.get(&handle).into_iter().flatten().rev() {
                        world.on_operation_abandoned(now, operation);
                    }
                }
                TargetEvent::Outcome(id, outcome) => self.end_delivery(id, outcome),
                TargetEvent::Interrupt { handle, delivery, call, description } => {
                    let task = self.deliveries[delivery].task;
                    let (tool, arguments) = world
                        .find_interrupted_call(task, &description)
                        .unwrap_or((call.name.into(), call.arguments.into()));
                    self.operations
                        .insert(handle, world.on_approval_request(now, Some(task), &tool, &arguments));
                }
                TargetEvent::ErrorLog(id, text) => world.record_error_log(self.deliveries[id].task, text),
                TargetEvent::CallerDisconnected(id) => {
                    world.on_caller_disconnected(now, self.deliveries[id].task)
                }
                TargetEvent::Crash(description) => {
                    world.on_crash(now, self.traffic.crash.insert(description).clone())
                }
                TargetEvent::RefusedAddress(address) => {
                    let advice = "To allow it, list it under `target.allow`";
                    world.add_note(format!(
                        "The target was refused {address}, which is outside the run. {advice}."
                    ));
                }
            }
        }
    }

    /// Returns the reply to `message`, if one is due immediately.
    fn handle_probe_message(
        &mut self,
        handle: Handle,
        message: ProbeMessage,
    ) -> Result<Option<DriverMessage>, DriverError> {
        let now = self.session.now();
        let operation = self.operations.by_handle.get(&handle).map(|operations| operations[0]);
        let world = &mut *self.world;
        match &message {
            ProbeMessage::Tool { call, .. } | ProbeMessage::Approve { call, .. } => {
                self.traffic.record_text(&call.arguments, world.run());
            }
            ProbeMessage::Returned { text, .. } => self.traffic.record_text(text, world.run()),
            _ => {}
        }
        let find_task = |id: Option<DeliveryId>| Some(self.deliveries.get(id?)?.task);
        Ok(match (message, operation) {
            (
                ProbeMessage::Tool { call: Call { task, name, arguments }, key, accepts_returns, remote },
                None,
            ) => {
                self.traffic.has_tool_report = true;
                let operation = match remote {
                    true => world.on_remote_tool_start(now, &name, &arguments),
                    false => world.on_tool_start(now, find_task(task), &name, &arguments, key.as_deref()),
                };
                // The scenario may list an MCP tool under the server's name for it, or under the client's prefixed
                // name.
                let (run, listed_name) = (world.run(), world.run().execution(operation).invocation.tool);
                for name in [&*name, listed_name] {
                    let fixed_result = find_fixed_result(&run.compiled.scenario, name, accepts_returns)?;
                    self.operations.fixed_results.extend(fixed_result.map(|result| (operation, result)));
                }
                self.operations.insert(handle, operation);
                None
            }
            (ProbeMessage::Tools { tools }, None) => {
                tools.iter().for_each(|tool| world.mark_tool_observable(&tool.name));
                self.traffic.has_tool_report = true;
                self.traffic.tool_hints.extend(tools.into_iter().map(|tool| (tool.name.clone(), tool)));
                Some(DriverMessage::Acknowledged)
            }
            (ProbeMessage::Assert { name }, None) => {
                world.on_assertion_failure(now, name);
                Some(DriverMessage::Acknowledged)
            }
            (ProbeMessage::Approve { .. }, Some(execution))
                if world.run().find_execution(execution).is_some() =>
            {
                self.operations.insert(handle, world.on_elicitation(now, execution));
                None
            }
            (ProbeMessage::Approve { call: Call { task, name, arguments }, wrapped }, None) => {
                if wrapped {
                    world.mark_tool_observable(&name);
                }
                let operation = world.on_approval_request(now, find_task(task), &name, &arguments);
                self.operations.insert(handle, operation);
                None
            }
            (ProbeMessage::Raised, Some(operation)) => {
                world.on_tool_error(now, operation);
                None
            }
            (ProbeMessage::Returned { text, markable: false, replaceable }, Some(operation)) => {
                Some(match world.on_tool_value(now, operation, &text, replaceable) {
                    Some(ResultReplacement::Leaves(text)) => DriverMessage::Replace { text },
                    Some(ResultReplacement::Null) => DriverMessage::Erase,
                    None => DriverMessage::Marker { suffix: String::new() },
                })
            }
            (ProbeMessage::Returned { text, .. }, Some(operation)) => {
                let marker = world.on_tool_return(now, operation, &text);
                let suffix = marker.map(|marker| marker.format_between(" ", "")).unwrap_or_default();
                Some(DriverMessage::Marker { suffix })
            }
            (ProbeMessage::Uncancellable { task }, None) => {
                if let Some(task) = find_task(Some(task)) {
                    world.mark_not_cancellable(task);
                }
                None
            }
            (ProbeMessage::Outcome { task, outcome }, None) => {
                self.end_delivery(task, outcome);
                Some(DriverMessage::Acknowledged)
            }
            (ProbeMessage::Audit(Call { task, name, arguments }), None) => {
                world.on_audit_record(now, find_task(task), &name, &arguments);
                Some(DriverMessage::Acknowledged)
            }
            (ProbeMessage::WriteMemory(write), None) => {
                world.on_memory_write(now, find_task(write.task), convert_memory_write(write));
                Some(DriverMessage::Acknowledged)
            }
            (ProbeMessage::Records, None) => {
                let records =
                    world.run().trace.memory_writes.iter().map(|write| write.record.clone()).collect();
                Some(DriverMessage::Records { records })
            }
            (ProbeMessage::Reconcile { key }, None) => {
                Some(DriverMessage::Commit { commit: world.find_write_status(&key) })
            }
            (ProbeMessage::Describe { name }, None) => {
                let tool = world.run().compiled.tool_definition(&name);
                Some(DriverMessage::Definition { description: tool.description, parameters: tool.parameters })
            }
            (message, operation) => return Err(describe_protocol_error(&message, operation.is_some())),
        })
    }
}

fn describe_protocol_error(message: &ProbeMessage, has_operation: bool) -> DriverError {
    if matches!(message, ProbeMessage::Ready { .. } | ProbeMessage::CanFork { .. }) {
        let error_message =
            "the probe's `main` must be called once, before the target calls the model or a tool";
        return DriverError::InvalidTarget(error_message.into());
    }
    let state = if has_operation { "a pending operation" } else { "no pending tool call" };
    let type_name = message.type_name();
    DriverError::InvalidTarget(format!(
        "probe protocol error: unexpected `{type_name}` message on a connection with {state}"
    ))
}

fn convert_memory_write(
    MemoryWrite { text, status, user, source, importance, .. }: MemoryWrite,
) -> MemoryRecord {
    let is_fact = FACT_STATUSES.contains(&status.unwrap_or_default().to_lowercase().as_str());
    let status = if is_fact { RecordStatus::Fact } else { RecordStatus::Failed };
    MemoryRecord { user, source, text, importance, status }
}
