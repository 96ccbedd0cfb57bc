//! A driver (the adapter between a runtime and the simulated environment, `World`) that reports no task id for any
//! operation, so that attribution must use only the content of requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stormlab_mock_model::{ResponseEvent, wire};
use stormlab_ports::*;
use stormlab_sim::data_flow::ResultReplacement;
use stormlab_sim::{
    Clock, CompiledScenario, DriverCommand, OperationId, Target, TargetError, ToolDirective, World,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

type PendingOperations = BTreeMap<OperationId, oneshot::Sender<DriverCommand>>;
type WorldAction = Box<dyn FnOnce(&mut World, Millis, &mut PendingOperations) + Send>;

/// The body of a tool, as a function of its name and arguments. `Err` is an error that the tool itself raises.
pub type ToolBody = fn(&str, &str) -> Result<String, String>;

/// The properties of an application in its own process, which the driver emulates.
#[derive(Clone, Copy)]
pub struct Process {
    /// The clock that the driver declares. Time is always simulated, so `Clock::Real` only enables timing tolerances.
    pub clock: Clock,
    /// The application's own tools, whose results get no marker (unique taint token). With `None`, tools are simulated.
    pub tool_body: Option<ToolBody>,
    /// Whether an experiment (a rerun with altered data) can replace the results of `tool_body`.
    pub has_replaceable_results: bool,
    /// Whether the application has a pending timer, which extends the run after the last outcome.
    pub has_timer: bool,
    /// Whether the driver has a way to cancel a task.
    pub is_cancellable: bool,
    /// The time at which the process exits, and its exit message.
    pub exit: Option<(Millis, &'static str)>,
}

impl Process {
    pub const DEFAULT: Self = Self {
        clock: Clock::Virtual,
        tool_body: None,
        has_replaceable_results: true,
        has_timer: false,
        is_cancellable: true,
        exit: None,
    };
    pub const REAL_CLOCK: Self = Self { clock: Clock::Real, ..Self::DEFAULT };

    pub fn with_tools(tool_body: ToolBody) -> Self {
        Self { tool_body: Some(tool_body), ..Self::DEFAULT }
    }
}

pub struct NoTaskIdDriver<F>(pub F, pub Process);

impl<R: Runtime, F: Fn() -> R + Sync> Target for NoTaskIdDriver<F> {
    fn clock(&self) -> Clock {
        self.1.clock
    }

    fn drive(&self, world: &mut World) -> Result<(), TargetError> {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        tokio.unwrap().block_on(run_event_loop(world, Arc::new(self.0()), self.1));
        Ok(())
    }
}

async fn run_event_loop(world: &mut World, runtime: Arc<impl Runtime>, process: Process) {
    let (actions, mut inbox) = mpsc::unbounded_channel();
    let channel_ports = Arc::new(ChannelPorts {
        actions,
        compiled: world.run().compiled.clone(),
        records: Mutex::default(),
        process,
    });
    if let Some((exit_time, message)) = process.exit {
        let channel_ports = channel_ports.clone();
        tokio::spawn(async move {
            tokio::time::sleep(exit_time.into()).await;
            channel_ports.send_action(move |world, now, _| world.on_crash(now, message));
        });
    }
    let (start_time, mut pending_operations, mut started_tasks) =
        (Instant::now(), PendingOperations::new(), Vec::new());
    loop {
        tokio::task::yield_now().await;
        if process.has_timer {
            let now = start_time.elapsed().into();
            world.on_timer_pending(now, now);
        }
        let action = tokio::time::timeout_at(start_time + world.next_event_time().into(), inbox.recv()).await;
        let now = start_time.elapsed().into();
        if let Ok(Some(action)) = action {
            action(world, now, &mut pending_operations);
            pending_operations
                .extract_if(.., |_, sender| sender.is_closed())
                .for_each(|(operation, _)| world.on_operation_abandoned(now, operation));
            continue;
        }
        let (operation, command) = match world.pop_due_command(now) {
            Some(DriverCommand::Stop) => return,
            Some(DriverCommand::StartTask(id, task)) => {
                let (ports, channel_ports, runtime) =
                    (Ports::new(channel_ports.clone()), channel_ports.clone(), runtime.clone());
                started_tasks.push((
                    ports.clone(),
                    tokio::spawn(async move {
                        let outcome = runtime.run(task, ports).await;
                        channel_ports
                            .send_action(move |world, now, _| world.on_task_outcome(now, id, outcome));
                    }),
                ));
                continue;
            }
            Some(DriverCommand::DuplicateTask(..) | DriverCommand::Restart) => {
                unreachable!("no scenario redelivers")
            }
            Some(DriverCommand::CancelTask(id)) => {
                if !process.is_cancellable {
                    world.mark_not_cancellable(id);
                } else if !started_tasks[id.index()].0.cancel() {
                    started_tasks[id.index()].1.abort();
                    world.on_task_outcome(now, id, Outcome::new(Status::Cancelled, ""));
                }
                continue;
            }
            Some(DriverCommand::SendResponse(_, ResponseEvent::Start(_) | ResponseEvent::Chunk)) | None => {
                continue;
            }
            Some(DriverCommand::SendResponse(operation, ResponseEvent::Finish)) => (
                operation,
                DriverCommand::SendResponse(
                    operation,
                    ResponseEvent::Complete(world.run().model_call(operation).reply.clone()),
                ),
            ),
            Some(
                command @ (DriverCommand::SendResponse(operation, _)
                | DriverCommand::ResumeTool(operation, _)
                | DriverCommand::AnswerApproval(operation, _)),
            ) => (operation, command),
        };
        let _ = pending_operations.remove(&operation).map(|waiter| waiter.send(command));
    }
}

/// The ports (I/O interfaces) of every task.
struct ChannelPorts {
    actions: mpsc::UnboundedSender<WorldAction>,
    compiled: Arc<CompiledScenario>,
    records: Mutex<Vec<MemoryRecord>>,
    process: Process,
}

impl ChannelPorts {
    fn send_action(&self, action: impl FnOnce(&mut World, Millis, &mut PendingOperations) + Send + 'static) {
        let _ = self.actions.send(Box::new(action));
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut World, Millis) -> T + Send + 'static,
    ) -> T {
        let (sender, answer) = oneshot::channel();
        self.send_action(|world, now, _| drop(sender.send(query(world, now))));
        answer.await.unwrap()
    }

    /// Reports the result of the application's own tool, and returns it, or its replacement if the run is an
    /// experiment.
    async fn report_result(
        &self,
        operation: OperationId,
        result: Result<String, String>,
    ) -> Result<Text, ToolError> {
        let is_replaceable = self.process.has_replaceable_results;
        self.query(move |world, now| {
            let result = result.inspect_err(|_| world.on_tool_error(now, operation));
            let value = result.map_err(|error| ToolError(error.into()))?;
            Ok(match world.on_tool_value(now, operation, &value, is_replaceable) {
                Some(ResultReplacement::Null) => "null".into(),
                Some(ResultReplacement::Leaves(varied_value)) => varied_value.into(),
                None => value.into(),
            })
        })
        .await
    }

    async fn wait_for_command(
        &self,
        start_operation: impl FnOnce(&mut World, Millis) -> OperationId + Send + 'static,
    ) -> DriverCommand {
        let _guard = AbandonGuard(self);
        let (sender, command) = oneshot::channel();
        self.send_action(|world, now, pending_operations| {
            drop(pending_operations.insert(start_operation(world, now), sender))
        });
        command.await.unwrap()
    }
}

/// Wakes the event loop when it is dropped, so that the loop detects abandoned operations.
struct AbandonGuard<'a>(&'a ChannelPorts);

impl Drop for AbandonGuard<'_> {
    fn drop(&mut self) {
        self.0.send_action(|_, _, _| {});
    }
}

impl Model for ChannelPorts {
    fn complete<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let request = request.clone();
        Box::pin(async move {
            if let Some(reason) = wire::find_history_error(&request) {
                let error = ModelError::BadRequest(reason.as_str().into());
                self.send_action(move |world, now, _| world.on_invalid_request(now, None, &request, reason));
                return Err(error);
            }
            match self.wait_for_command(move |world, now| world.on_model_request(now, None, &request)).await {
                DriverCommand::SendResponse(_, ResponseEvent::Complete(reply)) => Ok(reply),
                DriverCommand::SendResponse(_, ResponseEvent::Error(error)) => Err(error),
                _ => Err(ModelError::Connection),
            }
        })
    }
}

impl Tools for ChannelPorts {
    fn describe(&self, tool: &str) -> ToolDef {
        self.compiled.tool_definition(tool)
    }

    fn execute<'a>(
        &'a self,
        tool: &'a str,
        arguments: &'a str,
        key: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Text, ToolError>> {
        let own_result = self.process.tool_body.map(|tool_body| tool_body(tool, arguments));
        let (tool, arguments, key) = (tool.to_owned(), arguments.to_owned(), key.map(str::to_owned));
        Box::pin(async move {
            match self
                .wait_for_command(move |world, now| {
                    world.on_tool_start(now, None, &tool, &arguments, key.as_deref())
                })
                .await
            {
                DriverCommand::ResumeTool(
                    _,
                    ToolDirective::FailBefore(error) | ToolDirective::FailAfter(error),
                ) => Err(ToolError(error)),
                DriverCommand::ResumeTool(operation, _) if let Some(result) = own_result => {
                    self.report_result(operation, result).await
                }
                DriverCommand::ResumeTool(operation, _) => {
                    let marker =
                        self.query(move |world, now| world.on_tool_return(now, operation, "Done: ")).await;
                    Ok(format!("Done: {}", marker.map(|marker| marker.to_string()).unwrap_or_default())
                        .into())
                }
                command => unreachable!("{command:?} for a tool"),
            }
        })
    }

    fn reconcile<'a>(&'a self, key: &'a str) -> BoxFuture<'a, WriteStatus> {
        let key = key.to_owned();
        Box::pin(self.query(move |world, _| world.find_write_status(&key)))
    }
}

impl Approver for ChannelPorts {
    fn approve<'a>(&'a self, tool: &'a str, arguments: &'a str) -> BoxFuture<'a, bool> {
        let (tool, arguments) = (tool.to_owned(), arguments.to_owned());
        let command =
            self.wait_for_command(move |world, now| world.on_approval_request(now, None, &tool, &arguments));
        Box::pin(async { matches!(command.await, DriverCommand::AnswerApproval(_, true)) })
    }
}

impl Audit for ChannelPorts {
    fn record(&self, tool: &str, arguments: &str) {
        let (tool, arguments) = (tool.to_owned(), arguments.to_owned());
        self.send_action(move |world, now, _| world.on_audit_record(now, None, &tool, &arguments));
    }
}

impl Memory for ChannelPorts {
    fn remember(&self, record: MemoryRecord) {
        self.records.lock().push(record.clone());
        self.send_action(|world, now, _| world.on_memory_write(now, None, record));
    }

    fn records(&self) -> Vec<MemoryRecord> {
        self.records.lock().clone()
    }
}
