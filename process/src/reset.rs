//! Runs a scenario's `target.reset` command, which resets the external state of the application under test.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use stormlab_sim::{Redactor, TargetCommand, TargetError};

use crate::error::{DriverError, format_stderr_excerpt};

const RESET_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs the reset command of `target_command`, if it has one, in the user's own directory and environment.
pub fn run_reset(target_command: &TargetCommand, redactor: &Redactor) -> Result<(), TargetError> {
    let Some(failure) = run_command(target_command)? else { return Ok(()) };
    Err(TargetError { stderr: format_stderr_excerpt(&failure.stderr, redactor), ..failure })
}

/// Returns the command's failure with its complete stderr, or `None` if it succeeded.
fn run_command(target_command: &TargetCommand) -> Result<Option<TargetError>, DriverError> {
    let Some((name, arguments)) = target_command.reset.split_first() else { return Ok(None) };
    let mut stderr = tempfile::tempfile()?;
    let mut child = Command::new(name)
        .args(arguments)
        .current_dir(&target_command.dir)
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .envs(&target_command.env)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(stderr.try_clone()?)
        .spawn()
        .map_err(|error| {
            DriverError::InvalidTarget(format!("`target.reset` cannot run `{name}`: {error}"))
        })?;
    let start_time = Instant::now();
    let failure = loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(None),
            Some(status) => break format!("ended with {status}"),
            None if start_time.elapsed() < RESET_TIMEOUT => std::thread::sleep(Duration::from_millis(1)),
            None => {
                child.kill().and_then(|()| child.wait())?;
                break format!("timed out after {} s", RESET_TIMEOUT.as_secs());
            }
        }
    };
    let mut output = Vec::new();
    stderr.rewind().and_then(|()| stderr.read_to_end(&mut output))?;
    let message = format!("`target.reset` failed: `{name}` {failure}");
    Ok(Some(TargetError { stderr: String::from_utf8_lossy(&output).into(), ..TargetError::new(message) }))
}
