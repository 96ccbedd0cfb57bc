//! Implements the port traits (a runtime's I/O interfaces) on the simulated environment, `World`, for a runtime in this
//! process.

use std::sync::Arc;

use stormlab_mock_model::{ResponseEvent, wire};
use stormlab_ports::{
    Approver, Audit, BoxFuture, Memory, MemoryRecord, Millis, Model, ModelError, Ports, Reply, Request,
    Store, Text, ToolConfig, ToolDef, ToolError, Tools, WriteStatus,
};

use super::run_state::{PendingOperation, SharedRunState};
use crate::ids::{OperationId, TaskId};
use crate::world::{DriverCommand, ToolDirective, World};

/// What every simulated tool returns, before its marker (unique taint token).
const TOOL_RESULT_PREFIX: &str = "Done: ";

/// The ports of one task.
#[derive(Clone)]
pub(super) struct SimulatedPorts {
    pub state: Arc<SharedRunState>,
    pub task: TaskId,
    generation: u32,
}

impl SimulatedPorts {
    pub fn new(state: &Arc<SharedRunState>, task: TaskId) -> Self {
        Self { state: state.clone(), task, generation: state.get_generation() }
    }

    pub fn create_ports(&self) -> Ports {
        let backend = Arc::new(self.clone());
        let mut ports = Ports::new(backend.clone());
        ports.store = backend;
        self.state.task_models.lock().push((Arc::downgrade(&ports.model), self.task));
        ports
    }

    /// Calls `report`, unless the runtime has been killed. A kill drops its futures, and a real one runs no destructor.
    pub fn report_unless_killed(&self, report: impl FnOnce(&mut World, Millis)) {
        if self.generation == self.state.get_generation() {
            self.state.with_world(report);
        }
    }

    /// The simulated ports behind `ports.model`, if that belongs to a task of this thread's run.
    pub fn from_ports(ports: &Ports) -> Option<Self> {
        let state = SharedRunState::current()?;
        let task_models = state.task_models.lock();
        let (_, task) = task_models
            .iter()
            .find(|(model, _)| std::ptr::addr_eq(model.as_ptr(), Arc::as_ptr(&ports.model)))?;
        Some(Self::new(&state, *task))
    }

    pub fn start_model_call(&self, request: &Request) -> PendingOperation {
        self.state.start_operation(|world, now| world.on_model_request(now, Some(self.task), request))
    }

    pub async fn report_invalid_request(&self, request: &Request, reason: &str) {
        self.state.with_world(|world, now| world.on_invalid_request(now, Some(self.task), request, reason));
        // A real provider's error takes time to arrive, so a retry loop must not be reported as a busy loop.
        tokio::task::yield_now().await;
    }
}

impl Model for SimulatedPorts {
    fn complete<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            if let Some(reason) = wire::find_history_error(request) {
                self.report_invalid_request(request, &reason).await;
                return Err(ModelError::BadRequest(reason.into()));
            }
            let (call, mut started_reply) = (self.start_model_call(request), None);
            while let DriverCommand::SendResponse(_, event) = call.next_command().await {
                match event {
                    ResponseEvent::Start(reply) => started_reply = Some(reply),
                    ResponseEvent::Chunk => {}
                    ResponseEvent::Finish => return started_reply.ok_or(ModelError::Connection),
                    ResponseEvent::Complete(reply) => return Ok(reply),
                    ResponseEvent::Error(error) => return Err(error),
                    ResponseEvent::Disconnect | ResponseEvent::EndBody => break,
                }
            }
            Err(ModelError::Connection)
        })
    }
}

impl Tools for SimulatedPorts {
    fn describe(&self, tool: &str) -> ToolDef {
        self.state.compiled.tool_definition(tool)
    }

    fn execute<'a>(
        &'a self,
        tool: &'a str,
        arguments: &'a str,
        key: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Text, ToolError>> {
        Box::pin(async move {
            let execution = self.state.start_operation(|world, now| {
                world.on_tool_start(now, Some(self.task), tool, arguments, key)
            });
            if let DriverCommand::ResumeTool(
                _,
                ToolDirective::FailBefore(error) | ToolDirective::FailAfter(error),
            ) = execution.next_command().await
            {
                return Err(ToolError(error));
            }
            let (result, is_kill_due) = self
                .state
                .with_world(|world, now| (build_tool_result(world, now, execution.id), world.is_kill_due()));
            if is_kill_due {
                std::future::pending().await
            }
            Ok(result)
        })
    }

    fn reconcile<'a>(&'a self, key: &'a str) -> BoxFuture<'a, WriteStatus> {
        Box::pin(async move { self.state.with_world(|world, _| world.find_write_status(key)) })
    }
}

/// Ends the execution `id`, and returns the tool's fixed result from the scenario (`returns`) or else a placeholder
/// with a marker.
fn build_tool_result(world: &mut World, now: Millis, id: OperationId) -> Text {
    if let Some(result) =
        world.run().execution(id).invocation.config.and_then(ToolConfig::format_fixed_result)
    {
        world.on_tool_value(now, id, &result, false);
        return result.into();
    }
    let marker = world.on_tool_return(now, id, TOOL_RESULT_PREFIX);
    marker.map_or_else(
        || TOOL_RESULT_PREFIX.into(),
        |marker| marker.format_between(TOOL_RESULT_PREFIX, "").into(),
    )
}

impl Approver for SimulatedPorts {
    fn approve<'a>(&'a self, tool: &'a str, arguments: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            let request = self.state.start_operation(|world, now| {
                world.on_approval_request(now, Some(self.task), tool, arguments)
            });
            matches!(request.next_command().await, DriverCommand::AnswerApproval(_, true))
        })
    }
}

impl Audit for SimulatedPorts {
    fn record(&self, tool: &str, arguments: &str) {
        self.report_unless_killed(|world, now| world.on_audit_record(now, Some(self.task), tool, arguments));
    }
}

impl Memory for SimulatedPorts {
    fn remember(&self, record: MemoryRecord) {
        self.report_unless_killed(|world, now| world.on_memory_write(now, Some(self.task), record));
    }

    fn records(&self) -> Vec<MemoryRecord> {
        self.state.with_world(|world, _| {
            world.run().trace.memory_writes.iter().map(|write| write.record.clone()).collect()
        })
    }
}

impl Store for SimulatedPorts {
    fn append(&self, key: &str, entry: Text) {
        self.report_unless_killed(|_, _| self.state.store.append(key, entry));
    }

    fn read(&self, key: &str) -> Vec<Text> {
        self.state.store.read(key)
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Box<dyn Send + Sync>> {
        self.state.store.lock(key)
    }
}
