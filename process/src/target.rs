//! The application under test as a [`Target`]: starts each run, and keeps a pool of instances that have a snapshot.
//!
//! A snapshot is the application's processes, suspended during or after start-up and forked for each run. A [`World`]
//! is one run's simulated environment, and a marker is a unique taint token that it generates.

mod preflight;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use stormlab_sim::{Clock, Redactor, Scenario, Target, TargetCommand, TargetError, TargetErrorKind, World};

use crate::error::{DriverError, format_stderr_excerpt};
use crate::external_state::{ExternalState, RunSummary, Traffic};
use crate::instance::{EmbeddedAssets, LaunchOptions, SnapshotPolicy, SnapshotSearch, TargetInstance};
use crate::protocol::ToolHints;
use crate::reset::run_reset;
use crate::run::drive_run;
use crate::session::{LiveSession, RecordingSession, RunCache};
use crate::transports::{prepare_command, select_transport};

/// An application that runs as a child process.
pub struct ProcessTarget {
    /// The instances that have a snapshot and are between runs.
    idle_instances: Mutex<Vec<TargetInstance>>,
    launch_options: LaunchOptions,
    /// What the preflight runs have shown. They are fault-free, and precede the seeded test runs.
    observations: Mutex<Observations>,
    /// Whether the target reports its tool executions.
    observes_tools: bool,
    run_cache: RunCache,
    external_state: ExternalState,
    redactor: Redactor,
    notes: Vec<String>,
}

#[derive(Default)]
struct Observations {
    has_tool_report: bool,
    tool_hints: BTreeMap<String, ToolHints>,
    snapshot_search: SnapshotSearch,
}

/// Whether a completed run was isolated from the data of earlier runs.
enum IsolationResult {
    /// The run sent no data from an earlier run.
    Summary(RunSummary),
    /// A description of how the run read an earlier run's data.
    StaleData(String),
}

impl ProcessTarget {
    /// Prepares the `target` of `scenario` to run on `clock`, and makes a preflight run. With no `clock`, it uses
    /// virtual time unless that run shows that virtual time does not support the target.
    pub fn new(scenario: &Scenario, clock: Option<Clock>) -> Result<Self, TargetError> {
        Self::with_jobs(scenario, clock, NonZeroUsize::MIN)
    }

    /// Like [`Self::new`], and starts the instances for `jobs` concurrent runs at the same time.
    pub fn with_jobs(
        scenario: &Scenario,
        clock: Option<Clock>,
        jobs: NonZeroUsize,
    ) -> Result<Self, TargetError> {
        let Some(declared_command) = &scenario.target else {
            return Err(TargetError::new("the scenario has no `target`"));
        };
        let directory = Path::new(".").join(&declared_command.dir);
        let Some(dir) = directory.canonicalize().ok().filter(|path| path.is_dir()) else {
            return Err(TargetError::new(format!(
                "the target's directory `{}` does not exist",
                directory.display()
            )));
        };
        let expanded_command =
            declared_command.expand_variables().map_err(|error| TargetError::new(error.message))?;
        let assets = EmbeddedAssets::extract().map_err(|error| {
            TargetError::new(format!("cannot extract the instrumentation libraries: {error}"))
        })?;
        let mut target = Self {
            idle_instances: Mutex::default(),
            launch_options: LaunchOptions {
                target_command: TargetCommand { dir, ..expanded_command },
                scenario: Arc::new(scenario.clone()),
                assets: Arc::new(assets),
                clock_kind: clock.unwrap_or_default(),
                should_warm_up: false,
                snapshot_policy: SnapshotPolicy::Search,
            },
            observations: Mutex::default(),
            observes_tools: declared_command.instrument || declared_command.uses_mcp_url(),
            run_cache: RunCache::default(),
            external_state: ExternalState::new(declared_command),
            redactor: Redactor::for_scenario(scenario),
            notes: Vec::new(),
        };
        match target.run_preflight(scenario, jobs) {
            Err(error) if error.kind == TargetErrorKind::VirtualTimeUnsupported && clock.is_none() => {
                let caveat = "Runs may be nondeterministic, and hangs cannot be proven";
                target.notes.push(format!("The clock is real, because {}. {caveat}.", error.message));
                target.launch_options.clock_kind = Clock::Real;
                target.run_preflight(scenario, jobs)?;
            }
            result => result.map_err(add_clock_advice)?,
        }
        if declared_command.unguarded {
            let scope = "programs that bypass the preloaded library can reach any server";
            target.notes.push(format!("`target.unguarded` is set, so {scope}."));
        }
        target.notes.extend(target.external_state.format_note());
        if target.clock() == Clock::Virtual && !declared_command.allow.is_empty() {
            let advice =
                "If the application relies on an expiry or a timeout in that server, use `--clock real`";
            target
                .notes
                .push(format!("A server in `target.allow` does not follow the virtual clock. {advice}."));
        }
        Ok(target)
    }

    /// What the target's MCP servers said about their tools in its first run.
    pub fn list_tool_hints(&self) -> Vec<ToolHints> {
        self.observations.lock().tool_hints.values().cloned().collect()
    }

    /// Whether a run depends only on what the simulator sends, so that the run cache applies.
    fn is_cacheable(&self) -> bool {
        self.launch_options.clock_kind == Clock::Virtual && !self.external_state.is_accessible_to_target()
    }

    /// Completes the run of `world`, the simulated environment, from the run cache. Returns whether the run was cached.
    fn replay_run(&self, world: &mut World) -> bool {
        let mut replayed_world = world.clone_initial_state();
        let is_cached = self
            .run_cache
            .replay(|session| drive_run(session, &mut replayed_world, self.observes_tools))
            .is_some();
        if is_cached {
            *world = replayed_world;
        }
        is_cached
    }

    fn drive_instance(
        &self,
        instance: &mut TargetInstance,
        world: &mut World,
        is_recorded: bool,
    ) -> Result<Traffic, DriverError> {
        let transport = select_transport(instance)?;
        let initial_cpu_time = instance.read_cpu_time();
        let mut session = LiveSession::new(instance, transport, &self.redactor);
        let traffic = if is_recorded {
            let mut session = RecordingSession::new(session, &self.run_cache);
            let traffic = drive_run(&mut session, world, self.observes_tools)?;
            self.run_cache.insert(session.into_recording());
            traffic
        } else {
            drive_run(&mut session, world, self.observes_tools)?
        };
        if let (Some(start_cpu_time), Some(end_cpu_time)) = (initial_cpu_time, instance.read_cpu_time()) {
            world.record_cpu_time(end_cpu_time.saturating_sub(start_cpu_time));
        }
        Ok(traffic)
    }

    /// Runs the target's process. `is_recorded` adds the run to the run cache.
    fn execute_run(&self, world: &mut World, is_recorded: bool) -> Result<IsolationResult, TargetError> {
        let _store_lock = self.external_state.lock_for_run();
        run_reset(&self.launch_options.target_command, &self.redactor)?;
        let mut instance = self.acquire_instance(world)?;
        let result = self.drive_instance(&mut instance, world, is_recorded);
        self.external_state.record_writes(instance.take_external_writes());
        let mut traffic = result.map_err(|error| self.attach_stderr(error.into(), &mut instance))?;
        if self.launch_options.snapshot_policy == SnapshotPolicy::Search {
            self.finish_first_run(&mut instance, &mut traffic, world.run())?;
        }
        // An instance that cannot be reset is dropped, and the next run launches another.
        if instance.reset_for_next_run().unwrap_or(false) {
            self.idle_instances.lock().push(instance);
        }
        Ok(match self.external_state.find_stale_marker(&traffic, world.run()) {
            Some(marker) => IsolationResult::StaleData(format!(
                "the target sent the marker {marker} before this run had generated it"
            )),
            None => IsolationResult::Summary(traffic.summarize(world.run())),
        })
    }

    /// Takes an idle instance, or launches one for the first task of `world`.
    fn acquire_instance(&self, world: &World) -> Result<TargetInstance, TargetError> {
        let first_task = world.run().compiled.tasks.first().cloned().unwrap_or_default();
        let target_command = prepare_command(&self.launch_options.target_command, &first_task);
        // A task may be part of the command line, so only an instance with the same command can be reused.
        let idle_instance = {
            let mut idle_instances = self.idle_instances.lock();
            let index =
                idle_instances.iter().rposition(|instance| instance.options.target_command == target_command);
            index.map(|index| idle_instances.remove(index))
        };
        let launch_instance =
            || TargetInstance::launch(LaunchOptions { target_command, ..self.launch_options.clone() });
        Ok(idle_instance.map_or_else(launch_instance, Ok)?)
    }

    /// Adds an excerpt of the stderr of `instance` to `error`, unless the error is only about the clock.
    fn attach_stderr(&self, mut error: TargetError, instance: &mut TargetInstance) -> TargetError {
        if error.kind != TargetErrorKind::VirtualTimeUnsupported {
            error.stderr = format_stderr_excerpt(&instance.process.child.read_stderr(), &self.redactor);
        }
        error
    }
}

impl Target for ProcessTarget {
    fn clock(&self) -> Clock {
        self.launch_options.clock_kind
    }

    fn drive(&self, world: &mut World) -> Result<(), TargetError> {
        let uses_cache = world.allows_cached_run() && self.is_cacheable();
        if uses_cache && self.replay_run(world) {
            return Ok(());
        }
        match self.execute_run(world, uses_cache).map_err(add_clock_advice)? {
            IsolationResult::Summary(_) => Ok(()),
            IsolationResult::StaleData(evidence) => {
                Err(TargetError::new(self.external_state.format_error(&evidence)))
            }
        }
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn describe_shared_state(&self) -> Option<String> {
        // In real time a race can make a repetition differ, so after the preflight runs the scenario's `target.reset`
        // command is assumed to clear all external state.
        if self.launch_options.scenario.depends_on_real_time(self.clock())
            && !self.launch_options.target_command.reset.is_empty()
        {
            return None;
        }
        self.external_state.describe_known_state()
    }
}

fn add_clock_advice(mut error: TargetError) -> TargetError {
    if error.kind == TargetErrorKind::VirtualTimeUnsupported {
        error.message += ". Run it with `--clock real`";
    }
    error
}
