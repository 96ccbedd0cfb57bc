//! Starts one process of the application under test (the target), with its environment, its clock and its port.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use stormlab_ports::Millis;
use stormlab_sim::{Clock, Scenario, TargetCommand};
use tokio::net::TcpSocket;

use super::assets::EmbeddedAssets;
use super::child::Child;
use super::environment::Environment;
use super::preload::Preload;
use super::scratch_directory::ScratchDirectory;
use super::search_path::find_executable;
use super::snapshot::SnapshotPolicy;
use super::working_copy::{create_working_copy, replace_directory};
use crate::error::DriverError;
use crate::placeholders::expand_placeholders;
use crate::virtual_time::{ChildClock, RealClock};

/// The environment variable that makes Node warm up. It holds an endpoint of the mock model server that is not a model
/// call.
const WARMUP_URL_VARIABLE: &str = "STORMLAB_WARMUP_URL";

/// What to launch, and how.
#[derive(Clone)]
pub struct LaunchOptions {
    /// The scenario's `target`, with a canonical `dir` and with `${NAME}` expanded.
    pub target_command: TargetCommand,
    pub scenario: Arc<Scenario>,
    pub assets: Arc<EmbeddedAssets>,
    pub clock_kind: Clock,
    /// Whether start-up runs lazy initialisation early, to save time in each fork of the snapshot (the process as it is
    /// suspended after start-up).
    pub should_warm_up: bool,
    pub snapshot_policy: SnapshotPolicy,
}

/// The ports of the servers that Stormlab runs for one instance.
#[derive(Clone, Copy)]
pub struct ServerPorts {
    pub model: u16,
    pub mcp: Option<u16>,
}

/// A process and its descendants. `child` is the first field, so that it is killed before the others are dropped.
pub struct ProcessTree {
    pub child: Child,
    pub clock: Box<dyn ChildClock>,
    pub preload: Preload,
    /// The port on which a service is to listen.
    pub service_port: u16,
    /// Keeps `service_port` bound, so that no other job takes it.
    _port_reservation: Option<TcpSocket>,
}

/// The state that a restart continues from.
#[derive(Clone, Copy, Default)]
pub struct RestartState {
    pub restart_count: u64,
    pub time: Millis,
}

impl ProcessTree {
    pub fn spawn(
        options: &LaunchOptions,
        scratch_directory: &ScratchDirectory,
        ports: ServerPorts,
        restart: RestartState,
    ) -> Result<Self, DriverError> {
        let LaunchOptions { target_command, assets, clock_kind, .. } = options;
        let is_first_launch = restart.restart_count == 0;
        let (service_port, _port_reservation) = reserve_port()?;
        let model_url = format!("http://127.0.0.1:{}", ports.model);
        let mcp_url = format!("http://127.0.0.1:{}/mcp", ports.mcp.unwrap_or_default());
        let values = [("model_url", &*model_url), ("mcp_url", &mcp_url), ("port", &service_port.to_string())];
        let mut directory = target_command.dir.clone();
        // An unguarded target may bypass the `LD_PRELOAD` library and its file overlay, so it gets a real copy.
        if target_command.unguarded {
            directory = scratch_directory.upper_layer();
            if is_first_launch {
                create_working_copy(&target_command.dir, &directory)?;
            }
        }
        let expand_text = |text: &str| {
            replace_directory(&expand_placeholders(text, &values), &target_command.dir, &directory)
        };
        let mut expanded_command = TargetCommand { dir: directory.clone(), ..target_command.clone() };
        for text in expanded_command.command.iter_mut().chain(expanded_command.env.values_mut()) {
            *text = expand_text(text);
        }
        if target_command.http.is_some() {
            expanded_command.env.entry("PORT".into()).or_insert_with(|| service_port.to_string());
        }

        let mut environment = Environment::new(&expanded_command, options, scratch_directory, &model_url)?;
        // The command itself is never an MCP server.
        if let Some(program) =
            expanded_command.command.first_mut().filter(|name| target_command.mcp_commands.contains(name))
        {
            let search_path = environment.0["PATH"].to_string_lossy();
            let original_path = search_path.split_once(':').unwrap_or_default().1;
            let path = find_executable(program, original_path.as_ref(), target_command);
            *program = path.unwrap_or_default().to_string_lossy().into();
        }
        if options.should_warm_up && is_first_launch {
            environment.set(WARMUP_URL_VARIABLE, format!("{model_url}/v1/embeddings"));
        }
        if !target_command.unguarded {
            Preload::check_command(target_command, &environment)?;
        }
        let preload = Preload::install(&mut environment, options, scratch_directory, ports, service_port)?;
        let mut clock = match clock_kind {
            Clock::Virtual => preload.create_virtual_clock(ports.model, restart)?,
            Clock::Real => Box::new(RealClock { launch_instant: Instant::now(), launch_time: restart.time }),
        };
        if is_first_launch {
            // Start-up pauses at the points where a snapshot could be taken.
            clock.set_pause_count(options.snapshot_policy.count_pauses());
        }
        let stdin = write_stdin(target_command, scratch_directory)?;
        // Only the first process's reaper removes the scratch directory, since it is the last to be dropped.
        let owned_directory = if is_first_launch { scratch_directory.root() } else { Path::new("") };
        let child = Child::spawn(assets, owned_directory, &expanded_command, &stdin, environment)?;
        Ok(Self { child, clock, preload, service_port, _port_reservation })
    }
}

/// Returns a free loopback port. On Linux a server can bind it while the returned socket does, since neither listens.
fn reserve_port() -> io::Result<(u16, Option<TcpSocket>)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.set_reuseaddr(true)?;
    Ok((socket.local_addr()?.port(), cfg!(virtual_time).then_some(socket)))
}

/// Returns the path of a file that holds `target.stdin`.
fn write_stdin(target_command: &TargetCommand, scratch_directory: &ScratchDirectory) -> io::Result<PathBuf> {
    let Some(text) = &target_command.stdin else { return Ok("/dev/null".into()) };
    let path = scratch_directory.root().join("stdin");
    fs::write(&path, text)?;
    Ok(path)
}
