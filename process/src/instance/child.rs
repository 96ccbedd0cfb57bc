//! The process of the application under test, and the tail of its output. Its parent is a reaper, which kills leftover
//! descendants.

use std::io::{self, PipeReader, Read};
use std::path::Path;
use std::process::ExitStatus;

use stormlab_sim::TargetCommand;

use super::assets::EmbeddedAssets;
use super::environment::Environment;
use super::reaper::Reaper;
use crate::error::DriverError;
use crate::nonblocking::ignore_would_block;

/// The maximum number of bytes that one run may write to stdout or to stderr.
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// How much of a stream's tail is retained.
const RETAINED_TAIL_BYTES: usize = 1 << 20;

pub struct Child {
    pub reaper: Reaper,
    pub stdout: OutputStream,
    pub stderr: OutputStream,
}

impl Child {
    /// Starts `target_command`. The reaper removes `owned_directory` at the end, unless it is the empty path.
    pub fn spawn(
        assets: &EmbeddedAssets,
        owned_directory: &Path,
        target_command: &TargetCommand,
        stdin: &Path,
        mut environment: Environment,
    ) -> io::Result<Self> {
        let ((stdout, stdout_writer), (stderr, stderr_writer)) =
            (OutputStream::pipe()?, OutputStream::pipe()?);
        let preload = environment.0.remove("LD_PRELOAD").unwrap_or_default();
        let reaper = Reaper::spawn(assets.reaper.path(), owned_directory, &preload, stdin, |process| {
            process
                .args(&target_command.command)
                .current_dir(&target_command.dir)
                .env_clear()
                .envs(environment.0)
                .stdout(stdout_writer)
                .stderr(stderr_writer)
        })?;
        Ok(Self { reaper, stdout, stderr })
    }

    /// Reads the available output. Returns the command's exit status if it has exited since the last call.
    pub fn poll(&mut self) -> Result<Option<ExitStatus>, DriverError> {
        let status = self.reaper.poll_exit()?;
        self.stdout.read()?;
        self.stderr.read()?;
        Ok(status)
    }

    /// Discards the output so far.
    pub fn clear_output(&mut self) -> Result<(), DriverError> {
        self.stdout.clear().and(self.stderr.clear())
    }

    /// Returns the retained tail of stderr, including what is still in the pipe.
    pub fn read_stderr(&mut self) -> String {
        // The tail is still useful if the output limit was exceeded.
        _ = self.stderr.read();
        self.stderr.text()
    }
}

/// The child's stdout or stderr.
pub struct OutputStream {
    pipe: PipeReader,
    tail: Vec<u8>,
    pub total_bytes: u64,
    /// The output of the suspended process (snapshot) that is forked for each run. Each fork's output begins with it.
    prefix: Vec<u8>,
}

impl OutputStream {
    fn pipe() -> io::Result<(Self, io::PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok((Self { pipe, tail: Vec::new(), total_bytes: 0, prefix: Vec::new() }, writer))
    }

    fn read(&mut self) -> Result<(), DriverError> {
        let previous_length = self.tail.len();
        ignore_would_block((&self.pipe).take(RETAINED_TAIL_BYTES as u64).read_to_end(&mut self.tail))?;
        self.total_bytes += (self.tail.len() - previous_length) as u64;
        if self.tail.len() > 2 * RETAINED_TAIL_BYTES {
            self.tail.drain(..self.tail.len() - RETAINED_TAIL_BYTES);
        }
        if self.total_bytes > MAX_OUTPUT_BYTES {
            return Err(DriverError::InvalidTarget(format!(
                "the target exceeded the output limit: over {} MiB on one stream in one run",
                MAX_OUTPUT_BYTES >> 20
            )));
        }
        Ok(())
    }

    fn clear(&mut self) -> Result<(), DriverError> {
        self.read()?;
        (self.tail, self.total_bytes) = (self.prefix.clone(), 0);
        Ok(())
    }

    /// Keeps the output so far when the stream is cleared.
    pub fn keep_as_prefix(&mut self) {
        self.prefix.clone_from(&self.tail);
    }

    /// Returns the retained output since `total_bytes` was `offset`.
    pub fn format_since(&self, offset: u64) -> String {
        let length = self.total_bytes.saturating_sub(offset) as usize;
        String::from_utf8_lossy(&self.tail[self.tail.len().saturating_sub(length)..]).into()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.tail[self.tail.len().saturating_sub(RETAINED_TAIL_BYTES)..])
            .trim()
            .into()
    }
}
