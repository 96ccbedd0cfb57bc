//! Replaces the `preload` module on systems that cannot load the `LD_PRELOAD` library, which provides virtual time, a
//! copy-on-write file overlay and the outbound connection filter.

use std::io;

use crate::virtual_time::ChildClock;
use stormlab_sim::TargetCommand;

use super::environment::Environment;
use super::launch::{LaunchOptions, RestartState, ServerPorts};
use super::scratch_directory::ScratchDirectory;
use crate::error::DriverError;

/// The prefix of the path in a placeholder: a symlink that stands for an unmodified file. With no overlay, that is an
/// ordinary absolute path.
pub const PLACEHOLDER_LINK_PREFIX: &[u8] = b"/";

pub struct Preload;

impl Preload {
    pub fn install(
        _: &mut Environment,
        _: &LaunchOptions,
        _: &ScratchDirectory,
        _: ServerPorts,
        _: u16,
    ) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn create_virtual_clock(&self, _: u16, _: RestartState) -> Result<Box<dyn ChildClock>, DriverError> {
        Err(DriverError::VirtualTimeUnsupported("it needs Linux with glibc, on x86-64 or AArch64".into()))
    }

    pub fn refresh_overlay(&self, _: &ScratchDirectory) {}

    pub fn record_connection(&self, _: u16, _: std::net::SocketAddr) {}

    pub fn get_service_process(&self) -> Option<i32> {
        None
    }

    pub fn get_other_listening_port(&self) -> Option<u16> {
        None
    }

    pub fn take_refused_address(&self) -> Option<String> {
        None
    }

    pub fn take_external_writes(&self) -> Vec<String> {
        Vec::new()
    }

    pub fn check_isolation(&self) -> Result<(), DriverError> {
        Ok(())
    }

    pub fn check_command(_: &TargetCommand, _: &Environment) -> Result<(), DriverError> {
        let cause = "the connection guard needs Linux with glibc, on x86-64 or AArch64";
        Err(DriverError::InvalidTarget(format!(
            "{cause}. To run the target without the guard, set `target.unguarded: true`"
        )))
    }
}
