//! The interface between the code that schedules simulated runs and the target (the application under test).

use crate::clock::Clock;
use crate::world::World;

/// A runtime or an application under test, with the adapter that connects it to a [`World`]: the simulated model,
/// tools, approver and clock.
pub trait Target: Sync {
    /// The clock of all runs of this target.
    fn clock(&self) -> Clock;

    /// Starts the target from a clean state, reports its actions to `world`, and executes the commands that `world`
    /// returns until `Stop`.
    fn drive(&self, world: &mut World) -> Result<(), TargetError>;

    /// Notes for the report about how the target is run.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Names the state that the runs so far may share, such as a database, and says how to reset it.
    ///
    /// While this returns `Some`, every seed is run again, and a repetition that differs is an error.
    fn describe_shared_state(&self) -> Option<String> {
        None
    }
}

/// Why a target cannot be tested. It displays as the message, followed by the target's stderr.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}{stderr}", if stderr.is_empty() { "" } else { "\n" })]
pub struct TargetError {
    /// The cause, on one line.
    pub message: String,
    /// The end of the target's stderr, if that is relevant.
    pub stderr: String,
    /// What the caller can do about the error.
    pub kind: TargetErrorKind,
}

/// The kind of a [`TargetError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TargetErrorKind {
    /// Testing is impossible until the user fixes the target, its scenario or the machine's setup.
    Untestable,
    /// The target cannot run on the virtual clock, but may on the real one.
    VirtualTimeUnsupported,
    /// The target is a server that listens on this port, and its scenario has no `target.http`.
    UndeclaredService(u16),
}

impl TargetError {
    /// An error of the kind [`TargetErrorKind::Untestable`], without stderr.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), stderr: String::new(), kind: TargetErrorKind::Untestable }
    }
}
