//! Errors in launching and controlling the application under test, and the excerpt of stderr that is shown with them.

use stormlab_sim::{Redactor, TargetError, TargetErrorKind};

const MAX_EXCERPT_LINES: usize = 15;
const MAX_LINE_CHARACTERS: usize = 300;

/// Why a run cannot continue.
#[derive(Debug, thiserror::Error)]
pub enum DriverError {
    /// The application under test (the target) can run only on the real clock.
    #[error("virtual time does not support the target: {0}")]
    VirtualTimeUnsupported(String),
    /// The target or its scenario has to change.
    #[error("{0}")]
    InvalidTarget(String),
    /// The target is a server that listens on this port, and its scenario does not say how to send it a task.
    #[error(
        "the target listens on port {0} and waits. If it is an HTTP service, describe its requests under `target.http`"
    )]
    UndeclaredService(u16),
    #[error("cannot run the target: {0}")]
    Io(#[from] std::io::Error),
}

impl From<DriverError> for TargetError {
    fn from(error: DriverError) -> Self {
        let kind = match error {
            DriverError::VirtualTimeUnsupported(_) => TargetErrorKind::VirtualTimeUnsupported,
            DriverError::UndeclaredService(port) => TargetErrorKind::UndeclaredService(port),
            DriverError::InvalidTarget(_) | DriverError::Io(_) => TargetErrorKind::Untestable,
        };
        Self { kind, ..Self::new(error.to_string()) }
    }
}

/// Returns the last lines of `stderr`, truncated. Redaction comes first, since truncation could split a secret.
pub fn format_stderr_excerpt(stderr: &str, redactor: &Redactor) -> String {
    let redacted = redactor.redact(stderr.trim());
    let mut lines: Vec<String> = Vec::new();
    for line in redacted.lines().rev().take(MAX_EXCERPT_LINES) {
        lines.insert(0, line.chars().take(MAX_LINE_CHARACTERS).collect());
    }
    lines.join("\n")
}
