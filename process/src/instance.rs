//! The application under test (the target) with its servers and its private files. Its process may be restarted.
//!
//! A snapshot is the target's processes, suspended during or after start-up and forked for each run.

mod assets;
mod channels;
mod child;
mod directory_snapshot;
mod environment;
mod launch;
mod open_files;
#[cfg_attr(not(virtual_time), path = "instance/preload_unavailable.rs")]
mod preload;
mod processes;
mod reaper;
mod restart;
mod scratch_directory;
mod search_path;
mod snapshot;
mod socket_state;
mod startup;
mod tree_state;
mod working_copy;

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use stormlab_sim::Clock;

pub use self::assets::EmbeddedAssets;
pub use self::launch::LaunchOptions;
use self::launch::{ProcessTree, RestartState, ServerPorts};
use self::scratch_directory::ScratchDirectory;
use self::snapshot::ProcessSnapshot;
pub use self::snapshot::{SnapshotPolicy, SnapshotSearch};
use crate::error::DriverError;
use crate::mcp::McpServer;
use crate::protocol::{DriverMessage, ProbeMessage};
use crate::servers::model;
use crate::servers::probe::{ConnectionId, ProbeEvent, ProbeServer};

/// The most CPU time that a target may use without blocking, after start-up.
const CPU_TIMEOUT: Duration = Duration::from_secs(10);
/// The same limit during start-up.
const STARTUP_CPU_TIMEOUT: Duration = Duration::from_secs(120);

/// The target's actions that the simulator has not handled yet.
#[derive(Default)]
pub struct PendingEvents {
    pub model: Vec<model::Event>,
    pub probe: VecDeque<ProbeEvent>,
    pub exit: Option<ExitStatus>,
}

impl PendingEvents {
    pub fn is_empty(&self) -> bool {
        self.model.is_empty() && self.probe.is_empty() && self.exit.is_none()
    }
}

/// A running target. The processes are the first fields, so that they are killed before the resources that they use are
/// dropped.
pub struct TargetInstance {
    pub process: ProcessTree,
    /// After a restart, the first process, which may hold the snapshot.
    original_process: Option<ProcessTree>,
    pub model_server: model::Server,
    probe_server: ProbeServer,
    mcp_server: Option<McpServer>,
    pub pending_events: PendingEvents,
    /// The tool lists and failed assertions that were reported during start-up. They apply to every run.
    pub startup_messages: Vec<ProbeMessage>,
    /// The connection on which the probe (instrumentation library) receives tasks, once it has sent `ready`.
    pub task_connection: Option<ConnectionId>,
    /// Whether the process has yet to become ready for tasks.
    pub is_starting: bool,
    /// Whether the current run preempts the target's threads.
    pub preempts_threads: bool,
    pub snapshot_search: SnapshotSearch,
    snapshot: Option<ProcessSnapshot>,
    /// The id of the process that runs the task handler, or of the snapshot's fork.
    handler_process: Option<i32>,
    restart_count: u64,
    /// The paths outside the run's private files that the target wrote before its last restart or snapshot.
    external_writes: Vec<String>,
    scratch_directory: ScratchDirectory,
    pub options: LaunchOptions,
}

impl TargetInstance {
    /// Starts the target and its servers.
    pub fn launch(options: LaunchOptions) -> Result<Self, DriverError> {
        let scratch_directory = ScratchDirectory::new()?;
        let model_server = model::Server::bind(0)?;
        let probe_server = ProbeServer::bind(&scratch_directory.socket())?;
        let mcp_server =
            options.target_command.uses_mcp_url().then(|| McpServer::bind(&options.scenario)).transpose()?;
        let ports = list_ports(&model_server, mcp_server.as_ref());
        Ok(Self {
            process: ProcessTree::spawn(&options, &scratch_directory, ports, RestartState::default())?,
            original_process: None,
            model_server,
            probe_server,
            mcp_server,
            pending_events: PendingEvents::default(),
            startup_messages: Vec::new(),
            task_connection: None,
            is_starting: true,
            preempts_threads: false,
            snapshot_search: SnapshotSearch::default(),
            snapshot: None,
            handler_process: None,
            restart_count: 0,
            external_writes: Vec::new(),
            scratch_directory,
            options,
        })
    }

    /// Preempts the target's threads for the rest of the run, in the order that `seed` selects.
    pub fn enable_preemption(&mut self, seed: u32) {
        self.preempts_threads = true;
        self.process.clock.set_preemption(Some(seed));
    }

    /// Sends `message` on a probe connection, or to the MCP server's call with that id.
    pub fn send_probe_message(&mut self, connection_id: ConnectionId, message: &DriverMessage) {
        match (connection_id, &mut self.mcp_server) {
            (ConnectionId::McpCall(call), Some(server)) => server.send(call, message),
            _ => self.probe_server.send(connection_id, message),
        }
    }

    /// Lets the target run until its clock may advance, and adds its actions to `pending_events`.
    pub fn wait_until_quiescent(&mut self) -> Result<(), DriverError> {
        self.wait_until_blocked()?;
        // Start-up pauses at each point where a snapshot could be taken.
        while let Some(process) = self.process.clock.take_paused_process() {
            self.continue_from_pause(process)?;
            self.wait_until_blocked()?;
        }
        Ok(())
    }

    fn wait_until_blocked(&mut self) -> Result<(), DriverError> {
        let cpu_timeout = if self.is_starting { STARTUP_CPU_TIMEOUT } else { CPU_TIMEOUT };
        let Self { model_server, probe_server, mcp_server, pending_events: events, .. } = self;
        let ProcessTree { child, clock, preload, .. } = &mut self.process;
        let earlier_count = events.probe.len();
        let result = clock.wait_until_quiescent(child.reaper.id(), cpu_timeout, &mut |timeout| {
            // The exit status is read first, so that everything that preceded the exit is read too.
            events.exit = events.exit.or(child.poll()?);
            events.model.extend(model_server.poll(timeout));
            mcp_server.iter_mut().for_each(McpServer::poll);
            probe_server.poll(&mut events.probe)
        });
        preload.check_isolation().and(result)?;
        if self.options.clock_kind == Clock::Virtual {
            // With several processes, which poll reads which connection depends on timing.
            events.probe.make_contiguous()[earlier_count..].sort_by_key(|(connection_id, _)| *connection_id);
        }
        events.probe.extend(mcp_server.iter_mut().flat_map(McpServer::take_events));
        let is_exit_message =
            |(_, message): &ProbeEvent| matches!(message, Some(ProbeMessage::Exited { .. }));
        let exit_index = events.probe.iter().position(is_exit_message);
        if let Some((_, Some(ProbeMessage::Exited { status }))) =
            exit_index.and_then(|index| events.probe.remove(index))
        {
            (events.exit, self.handler_process) = (Some(ExitStatus::from_raw(status)), None);
        }
        self.record_fork_exit();
        Ok(())
    }

    /// The paths outside the run's files that the target has written since the last call.
    pub fn take_external_writes(&mut self) -> Vec<String> {
        self.external_writes.extend(self.process.preload.take_external_writes());
        std::mem::take(&mut self.external_writes)
    }

    /// Returns the CPU time that the handler's process has used, if the system reports it.
    pub fn read_cpu_time(&self) -> Option<Duration> {
        #[cfg(target_os = "linux")]
        if let Some(process) = self.handler_process {
            let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(process));
            return clock.and_then(|clock| clock.now()).ok().map(Into::into);
        }
        None
    }
}

fn list_ports(model_server: &model::Server, mcp_server: Option<&McpServer>) -> ServerPorts {
    ServerPorts { model: model_server.address().port(), mcp: mcp_server.map(McpServer::port) }
}
