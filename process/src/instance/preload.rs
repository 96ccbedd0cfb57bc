//! Loads the `LD_PRELOAD` library in `preload/` into a child process, and configures its copy-on-write file overlay and
//! its outbound connection filter (the guard).

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use stormlab_sim::{Clock, TargetCommand};

use super::environment::Environment;
use super::launch::{LaunchOptions, RestartState, ServerPorts};
use super::scratch_directory::ScratchDirectory;
use super::search_path::find_executable;
use crate::error::DriverError;
use crate::executable::{HEADER_SIZE, OPT_IN_ADVICE, find_bypass_reason, find_interpreter};
use crate::memory_file::MemoryFile;
use crate::shared_memory::Memory;
pub use crate::shared_memory::shared::PLACEHOLDER_LINK_PREFIX;
use crate::shared_memory::shared::{self, Bytes, Settings};
use crate::virtual_time::{ChildClock, VirtualClock};

/// The library, as one child and its descendants load it.
pub struct Preload {
    memory: Arc<Memory>,
    _library: MemoryFile,
}

impl Preload {
    /// Adds the library to `environment`. The child may connect to `ports`, and to the instrumentation socket in
    /// `scratch_directory`.
    pub fn install(
        environment: &mut Environment,
        options: &LaunchOptions,
        scratch_directory: &ScratchDirectory,
        ports: ServerPorts,
        service_port: u16,
    ) -> io::Result<Self> {
        let LaunchOptions { target_command, assets, .. } = options;
        let library_bytes: &[u8] = match options.clock_kind {
            Clock::Virtual => include_bytes!(concat!(env!("OUT_DIR"), "/preload")),
            Clock::Real => include_bytes!(concat!(env!("OUT_DIR"), "/preload_real_clock")),
        };
        let library = MemoryFile::new("preload", library_bytes)?;
        let package_caches = environment.iter_package_caches().filter_map(|path| path.canonicalize().ok());
        let memory = Memory::new(Settings {
            lower: encode_list(Some(&target_command.dir).filter(|directory| directory.parent().is_some()))?,
            upper: encode_list([scratch_directory.upper_layer()])?,
            bytecode_cache: encode_list([assets.bytecode_cache()])?,
            receiver_prefix: encode_list([scratch_directory.build_receiver_prefix()])?,
            private_directories: encode_list([
                scratch_directory.root(),
                assets.root(),
                "/proc".as_ref(),
                "/sys".as_ref(),
            ])?,
            package_caches: encode_list(package_caches)?,
            allowed_servers: encode_list(&target_command.allow)?,
            is_unguarded: target_command.unguarded,
            service_port: target_command.http.as_ref().map_or(0, |_| service_port),
            declared_port: target_command.http.as_ref().and_then(|service| service.port).unwrap_or(0),
        })?;
        environment.prepend("LD_PRELOAD", library.path(), ":");
        environment.set(shared::SHARED_MEMORY_PATH_VARIABLE, memory.memory_file.path());
        environment.set(shared::PROGRAM_INDEX_VARIABLE, "0".repeat(shared::PROGRAM_INDEX_LENGTH));
        let socket_index = shared::hash_socket_name(scratch_directory.socket().as_os_str().as_bytes());
        for address_index in [ports.model, socket_index].into_iter().chain(ports.mcp) {
            memory.local_addresses[usize::from(address_index)].store(true, SeqCst);
        }
        let preload = Self { memory: Arc::new(memory), _library: library };
        preload.refresh_overlay(scratch_directory);
        Ok(preload)
    }

    /// Creates the clock that drives the library's virtual time.
    pub fn create_virtual_clock(
        &self,
        model_port: u16,
        restart: RestartState,
    ) -> Result<Box<dyn ChildClock>, DriverError> {
        let mut allowed_servers =
            self.memory.settings.allowed_servers.iter_entries().flat_map(str::from_utf8);
        if let Some(server) = allowed_servers.find(|server| !is_loopback(server)) {
            return Err(DriverError::VirtualTimeUnsupported(format!(
                "it may connect to {server}, which runs in real time and is not a TCP server on loopback"
            )));
        }
        // A restarted process must not repeat the random numbers, such as idempotency keys, of the killed one.
        self.memory.random_position.store(restart.restart_count << 48, SeqCst);
        self.memory.program_index.store(restart.restart_count << 48, SeqCst);
        self.memory.now.store(restart.time.0, SeqCst);
        Ok(Box::new(VirtualClock::new(self.memory.clone(), model_port)?))
    }

    /// Tells the library that the simulator has changed the overlay's writable (upper) layer in `scratch_directory`.
    pub fn refresh_overlay(&self, scratch_directory: &ScratchDirectory) {
        self.memory.has_upper_layer.store(scratch_directory.upper_layer().exists(), SeqCst);
    }

    /// Tells the clock about a connection from the simulator's `client_port` to the child's `server`.
    pub fn record_connection(&self, client_port: u16, server: SocketAddr) {
        self.memory.record_connection(client_port, server, false);
    }

    /// The process that has bound the service's port.
    pub fn get_service_process(&self) -> Option<i32> {
        Some(self.memory.service_process_id.load(SeqCst)).filter(|&process| process > 0)
    }

    /// A TCP port on which the child listens, other than the service's.
    pub fn get_other_listening_port(&self) -> Option<u16> {
        Some(self.memory.other_listening_port.load(SeqCst)).filter(|&port| port > 0)
    }

    /// An external address or host name that the connection filter has blocked since the last call.
    pub fn take_refused_address(&self) -> Option<String> {
        self.memory.refused_address.take()
    }

    /// The paths outside the run's files that the child has written since the last call.
    pub fn take_external_writes(&self) -> Vec<String> {
        self.memory.external_writes.take().unwrap_or_default().lines().map(String::from).collect()
    }

    /// Fails if the child has tried something that would escape isolation.
    pub fn check_isolation(&self) -> Result<(), DriverError> {
        self.memory.fatal_error.take().map_or(Ok(()), |message| Err(DriverError::InvalidTarget(message)))
    }

    /// Fails if the command of `target_command` would bypass the library. The library checks the descendants itself.
    pub fn check_command(
        target_command: &TargetCommand,
        environment: &Environment,
    ) -> Result<(), DriverError> {
        let Some(name) = target_command.command.first() else { return Ok(()) };
        let Some(mut path) = find_executable(name, &environment.0["PATH"], target_command) else {
            return Ok(());
        };
        if let Some(interpreter) = find_interpreter(&read_header(&path)) {
            path = target_command.dir.join(OsStr::from_bytes(interpreter));
        }
        match find_bypass_reason(path.file_name().unwrap_or_default().as_bytes(), &read_header(&path)) {
            Some(reason) => {
                Err(DriverError::InvalidTarget(format!("`{}` {reason}, {OPT_IN_ADVICE}", path.display())))
            }
            None => Ok(()),
        }
    }
}

/// Whether `server`, an entry of the scenario's allow list (`target.allow`), is a TCP server on this machine.
fn is_loopback(server: &str) -> bool {
    let (host, _) = shared::split_host_and_port(server);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Returns the first bytes of the file at `path`, or none if it cannot be read.
fn read_header(path: &Path) -> Vec<u8> {
    let mut header = Vec::new();
    _ = File::open(path).and_then(|file| file.take(HEADER_SIZE as u64).read_to_end(&mut header));
    header
}

fn encode_list(entries: impl IntoIterator<Item: AsRef<OsStr>>) -> io::Result<Bytes> {
    let entries: Vec<_> = entries.into_iter().map(|entry| entry.as_ref().as_bytes().to_vec()).collect();
    let joined = entries.join(&0);
    let mut bytes = Bytes { length: joined.len(), buffer: [0; _] };
    let build_length_error =
        || io::Error::other("`target.allow` or a list of its directories is longer than 4096 bytes");
    bytes.buffer.get_mut(..joined.len()).ok_or_else(build_length_error)?.copy_from_slice(&joined);
    Ok(bytes)
}
