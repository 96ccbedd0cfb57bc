//! Executes the commands of `World` (the simulated environment) on an in-process agent runtime, and advances tokio's
//! clock.

use std::sync::Arc;

use stormlab_ports::{Limits, Millis, Outcome, Ports, Runtime, Status, Task};
use tokio::task::{AbortHandle, yield_now};
use tokio::time::advance;

use super::run_state::SharedRunState;
use super::simulated_ports::SimulatedPorts;
use crate::clock::Clock;
use crate::ids::TaskId;
use crate::world::{DriverCommand, World};

/// How long spawned tokio tasks keep running after the last outcome, and how long they may then outlive the runtime.
const SHUTDOWN_GRACE_PERIOD: Millis = Millis::seconds(60);

/// Why the event loop returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoopExit {
    /// The run is over.
    Stopped,
    /// The simulator injected a process kill: the runtime is to be dropped, and the run continues with a new one.
    Killed,
}

/// Drives one runtime until the run ends or the runtime is killed.
pub(super) async fn run_event_loop<R: Runtime>(
    state: &Arc<SharedRunState>,
    make_runtime: impl Fn() -> R,
) -> LoopExit {
    let loop_exit = execute_commands(state, Arc::new(make_runtime())).await;
    if loop_exit == LoopExit::Stopped
        && state.clock == Clock::Virtual
        && state.with_world(|world, _| world.should_be_idle())
    {
        let leaked_count = count_leaked_tasks().await;
        state.with_world(|world, _| world.record_leaked_tasks(leaked_count));
    }
    loop_exit
}

async fn execute_commands<R: Runtime>(state: &Arc<SharedRunState>, runtime: Arc<R>) -> LoopExit {
    let mut deliveries: Vec<(TaskId, Ports, AbortHandle)> = Vec::new();
    let mut timer = std::pin::pin!(tokio::time::sleep(std::time::Duration::ZERO));
    loop {
        if tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
            state.with_world(|world, now| world.extend_deadline_after_outcome(now, SHUTDOWN_GRACE_PERIOD));
        }
        state.wait_until_command_due(timer.as_mut()).await;
        // Time remains only if the runtime has too many timers to fire them one by one.
        while let Some((idle_time, remaining_time)) = state.measure_remaining_wait() {
            advance(
                compute_clock_step(idle_time, &state.compiled.scenario.limits).min(remaining_time).into(),
            )
            .await;
        }
        // The target runs first: its timers for this instant, and its reaction to the previous command.
        yield_now().await;
        match state.with_world(World::pop_due_command) {
            Some(DriverCommand::Stop) => return LoopExit::Stopped,
            Some(DriverCommand::Restart) => return LoopExit::Killed,
            Some(DriverCommand::StartTask(id, task)) => {
                deliveries.push(spawn_task(state, &runtime, id, task, false))
            }
            Some(DriverCommand::DuplicateTask(id, task)) => {
                deliveries.push(spawn_task(state, &runtime, id, task, true))
            }
            Some(DriverCommand::CancelTask(id)) => {
                for (_, ports, abort_handle) in deliveries.iter().filter(|(task, ..)| *task == id) {
                    if !ports.cancel() {
                        abort_handle.abort();
                    }
                }
            }
            Some(
                command @ (DriverCommand::SendResponse(id, _)
                | DriverCommand::ResumeTool(id, _)
                | DriverCommand::AnswerApproval(id, _)),
            ) => state.deliver_command(id, command),
            None => {}
        }
    }
}

fn spawn_task<R: Runtime>(
    state: &Arc<SharedRunState>,
    runtime: &Arc<R>,
    id: TaskId,
    task: Task,
    is_duplicate: bool,
) -> (TaskId, Ports, AbortHandle) {
    let backend = SimulatedPorts::new(state, id);
    let ports = backend.create_ports();
    let mut guard = OutcomeGuard { backend, is_duplicate, outcome: None };
    let (runtime, task_ports) = (runtime.clone(), ports.clone());
    let handle = tokio::spawn(async move { guard.set_outcome(runtime.run(task, task_ports).await) });
    (id, ports, handle.abort_handle())
}

/// How far to advance the clock after `idle_time` without an event. A timer fires at most two steps late, which must
/// stay within the 5% tolerance of a declared limit. Steps are few, because an `interval` replays each missed tick.
fn compute_clock_step(idle_time: Millis, limits: &Limits) -> Millis {
    let mut step = idle_time / 4;
    for limit in [limits.call, limits.step, limits.deadline].into_iter().flatten() {
        if idle_time <= limit + limit / 10 {
            step = step.min(limit / 50);
        }
    }
    step.max(Millis(1))
}

/// Counts the tokio tasks that outlive the grace period. It does not sleep, because a heartbeat timer would make
/// sleeping slow.
async fn count_leaked_tasks() -> usize {
    let metrics = tokio::runtime::Handle::current().metrics();
    let mut elapsed = Millis::ZERO;
    while metrics.num_alive_tasks() > 0 && elapsed <= SHUTDOWN_GRACE_PERIOD {
        let step = elapsed / 16 + Millis(1);
        elapsed = elapsed + step;
        advance(step.into()).await;
        yield_now().await;
    }
    metrics.num_alive_tasks()
}

/// Reports a task's outcome to the `World` when dropped, also if the task's future is aborted or panics.
struct OutcomeGuard {
    backend: SimulatedPorts,
    is_duplicate: bool,
    outcome: Option<Outcome>,
}

impl OutcomeGuard {
    fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for OutcomeGuard {
    fn drop(&mut self) {
        let task = self.backend.task;
        self.backend.report_unless_killed(|world, now| {
            let was_cancelled = world.run().trace.tasks[task].cancelled_at.is_some();
            let default_status = if was_cancelled { Status::Cancelled } else { Status::Failed };
            let outcome = self.outcome.take().unwrap_or_else(|| Outcome::new(default_status, ""));
            match self.is_duplicate {
                true => world.on_duplicate_outcome(now, task, outcome),
                false => world.on_task_outcome(now, task, outcome),
            }
        });
    }
}
