//! A runtime in this process as a [`Target`].

use std::sync::Arc;
use std::time::Instant;

use stormlab_ports::{Outcome, Ports, Runtime, Task};

use super::event_loop::{LoopExit, run_event_loop};
use super::panics::capture_panics;
use super::run_state::SharedRunState;
use super::watchdog::Watchdog;
use crate::clock::Clock;
use crate::target::{Target, TargetError};
use crate::world::World;

/// A runtime in this process. `F` creates a new one for each run, and after each simulated process kill.
///
/// It does not detect code that never yields. [`Lab::run`](crate::Lab::run) does.
pub struct InProcess<F> {
    make_runtime: F,
    clock: Clock,
    measures_cpu: bool,
    watchdog: Option<Arc<Watchdog>>,
}

impl<R: Runtime, F: Fn() -> R + Sync> InProcess<F> {
    /// A target on the virtual clock.
    pub fn new(make_runtime: F) -> Self {
        Self { make_runtime, clock: Clock::Virtual, measures_cpu: false, watchdog: None }
    }

    /// Runs the target on `clock`.
    #[must_use]
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Records in each trace the real time that the run spent outside the simulated environment, including tokio's
    /// share. It has no effect on the real clock, where most of that time is sleep.
    #[must_use]
    pub fn with_cpu_timing(self) -> Self {
        Self { measures_cpu: true, ..self }
    }

    pub(crate) fn with_watchdog(self, watchdog: Arc<Watchdog>) -> Self {
        Self { watchdog: Some(watchdog), ..self }
    }

    fn build_tokio_runtime(&self, state: &Arc<SharedRunState>) -> std::io::Result<tokio::runtime::Runtime> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let (pool_state, clock_state) = (state.clone(), state.clone());
        builder.enable_time().on_thread_start(move || SharedRunState::set_current(Some(pool_state.clone())));
        if self.clock == Clock::Virtual {
            builder.start_paused(true).on_thread_unpark(move || clock_state.on_thread_unpark());
        }
        // The seed fixes the branch that `select!` polls first, and the order in which `watch` wakes its receivers.
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(b"stormlab"));
        builder.build()
    }
}

impl<R: Runtime, F: Fn() -> R + Sync> Target for InProcess<F> {
    fn clock(&self) -> Clock {
        self.clock
    }

    fn drive(&self, world: &mut World) -> Result<(), TargetError> {
        if tokio::runtime::Handle::try_current().is_ok() {
            // A tokio runtime cannot start on a thread that is inside another.
            let result = std::thread::scope(|scope| scope.spawn(|| self.drive(world)).join());
            return result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        let run_id = world.run_id();
        let state =
            Arc::new(SharedRunState::new(world.take(), self.measures_cpu && self.clock == Clock::Virtual));
        let _registration =
            self.watchdog.as_ref().map(|watchdog| watchdog.register(run_id, &state)).transpose()?;
        let mut loop_exit = LoopExit::Killed;
        while std::mem::replace(&mut loop_exit, LoopExit::Stopped) == LoopExit::Killed {
            let tokio = self
                .build_tokio_runtime(&state)
                .map_err(|error| TargetError::new(format!("cannot start tokio: {error}")))?;
            capture_panics(&state, || {
                let start = Instant::now();
                loop_exit = tokio.block_on(run_event_loop(&state, &self.make_runtime));
                state.record_cpu_time(start.elapsed());
                // Dropping the tokio runtime would wait for blocking work that the target left running.
                match loop_exit {
                    LoopExit::Killed => state.kill_runtime(|| tokio.shutdown_background()),
                    LoopExit::Stopped => tokio.shutdown_background(),
                }
            });
        }
        *world = state.finish_run();
        Ok(())
    }
}

/// Adapts an async function to [`Runtime`].
pub(crate) struct FunctionRuntime<F>(pub F);

impl<F, Answer> Runtime for FunctionRuntime<F>
where
    F: Fn(Task, Ports) -> Answer + Send + Sync + 'static,
    Answer: Future<Output: Into<Outcome>> + Send,
{
    async fn run(&self, task: Task, ports: Ports) -> Outcome {
        self.0(task, ports).await.into()
    }
}
