//! Controls the reaper, the program in `reaper/` that cleans up even if Stormlab is killed.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use super::channels::SPAWN_LOCK;
use crate::nonblocking::ignore_would_block;

/// A reaper process. When this value is dropped or Stormlab exits, it kills the command and all its descendants, and
/// removes its directory.
pub struct Reaper {
    process: Child,
    control_socket: BufReader<UnixStream>,
}

impl Reaper {
    /// Starts the reaper at `executable`. `configure` adds the command's arguments, environment and output streams.
    pub fn spawn(
        executable: &Path,
        directory: &Path,
        preload: &OsStr,
        stdin: &Path,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> io::Result<Self> {
        let (control_socket, reaper_socket) = UnixStream::pair()?;
        control_socket.set_nonblocking(true)?;
        let mut reaper = Command::new(executable);
        // Its own process group lets it survive a signal to Stormlab's group.
        reaper
            .arg0("reaper")
            .arg(directory)
            .arg(preload)
            .arg(stdin)
            .stdin(OwnedFd::from(reaper_socket))
            .process_group(0);
        let _spawn_lock = SPAWN_LOCK.lock();
        Ok(Self { process: configure(&mut reaper).spawn()?, control_socket: BufReader::new(control_socket) })
    }

    /// The reaper's process id.
    pub fn id(&self) -> i32 {
        self.process.id().cast_signed()
    }

    /// Returns the command's exit status if it has exited since the last call.
    pub fn poll_exit(&mut self) -> io::Result<Option<ExitStatus>> {
        let mut line = String::new();
        Ok(match ignore_would_block(self.control_socket.read_line(&mut line))? {
            None => None,
            Some(0) => Some(self.process.wait()?),
            Some(_) => line.trim().parse().ok().map(ExitStatus::from_raw),
        })
    }

    /// Kills all orphaned descendants. Returns whether the command itself is still running.
    pub fn kill_orphans(&mut self) -> io::Result<bool> {
        self.send_request(b"?")
    }

    /// Kills the command and all its descendants, and keeps the directory.
    pub fn kill_all(&mut self) -> io::Result<()> {
        self.send_request(b"!").map(drop)
    }

    /// Waits for the reply to `request`. Returns whether no exit status preceded it.
    fn send_request(&mut self, request: &[u8]) -> io::Result<bool> {
        const REPLY: &str = "orphans killed\n";
        let mut reply = String::new();
        self.control_socket.get_ref().set_nonblocking(false)?;
        self.control_socket.get_ref().write_all(request)?;
        while !reply.ends_with(REPLY) && self.control_socket.read_line(&mut reply)? > 0 {}
        self.control_socket.get_ref().set_nonblocking(true)?;
        Ok(reply == REPLY)
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        _ = self.control_socket.get_ref().shutdown(Shutdown::Both);
        _ = self.process.wait();
    }
}
