//! Task transports: the ways in which the application under test receives tasks and returns their outcomes.
//!
//! To add one, implement [`TaskTransport`] in a new module and list it in `register_transports!`.

mod command;
mod http;
mod probe;

use std::process::ExitStatus;

use stormlab_ports::{Millis, Outcome, Task};
use stormlab_sim::TargetCommand;

use crate::error::DriverError;
use crate::instance::TargetInstance;
use crate::protocol::Call;

/// Identifies one delivery, which is one handover of a task to the application (the target). A task has several after a
/// restart or an injected duplicate. The deliveries of a run count from 0.
pub type DeliveryId = usize;

/// Identifies an approval request that arrived through a transport.
pub type ApprovalId = usize;

/// An approval request that may not name its tool call exactly.
pub struct ApprovalRequest {
    pub id: ApprovalId,
    /// The call to report if `description` matches none of the model's pending tool calls.
    pub call: Call,
    /// The request's text, which is matched against the model's pending tool calls.
    pub description: String,
}

/// What a transport has observed or done while the target was quiescent.
pub enum TransportEvent {
    Outcome(DeliveryId, Outcome),
    /// A failed outcome, such as HTTP status 500, whose cause is in the target's log and not in its response.
    ServerError(DeliveryId, Outcome),
    /// The transport has cancelled the delivery by disconnecting, so no outcome follows.
    CallerDisconnected(DeliveryId),
    ApprovalRequest(DeliveryId, ApprovalRequest),
    ApprovalAbandoned(ApprovalId),
    /// The transport has sent something to the target, which must run before the next poll.
    Sent,
}

/// Delivers the tasks of one run to a target.
pub trait TaskTransport {
    /// Edits the command before a process is launched for a run whose first task is `first_task`.
    ///
    /// This is called for every registered transport, because the target's transport is known only after start-up.
    fn prepare_command(_target_command: &mut TargetCommand, _first_task: &Task)
    where
        Self: Sized,
    {
    }

    /// Waits until `instance` accepts tasks. Returns `None` if the target does not use this transport.
    fn wait_until_ready(instance: &mut TargetInstance) -> Result<Option<Self>, DriverError>
    where
        Self: Sized;

    /// Whether tasks are sent through the target's probe (instrumentation library).
    fn uses_probe(&self) -> bool {
        false
    }

    /// Whether [`Self::cancel_task`] has any effect.
    fn can_cancel(&self) -> bool;

    /// Delivers `task` to the target, as soon as that is ready.
    fn start_task(
        &mut self,
        instance: &mut TargetInstance,
        id: DeliveryId,
        task: Task,
    ) -> Result<(), DriverError>;

    /// Asks the target to cancel the delivery `id`.
    fn cancel_task(&mut self, _instance: &mut TargetInstance, _id: DeliveryId) {}

    /// Answers a [`TransportEvent::ApprovalRequest`].
    fn answer_approval(&mut self, _id: ApprovalId, _is_approved: bool) {}

    /// Forgets every delivery, and starts the target again after it has been killed. It does not wait for start-up,
    /// because the target may resume its work by itself.
    fn restart(&mut self, instance: &mut TargetInstance) -> Result<(), DriverError>;

    /// Returns the next event, without blocking. It is called whenever the target is quiescent. A probe's outcomes do
    /// not pass through here, since they are ordered with its other messages.
    fn poll_event(&mut self, instance: &mut TargetInstance) -> Result<Option<TransportEvent>, DriverError>;

    /// The time on the target's clock at which to poll again, even if the target has not run.
    fn find_wake_time(&self) -> Option<Millis> {
        None
    }

    /// Returns the outcome that the process reported by exiting, or `None` if `exit` is a crash.
    fn take_outcome_on_exit(&mut self, _exit: &ProcessExit) -> Option<(DeliveryId, Outcome)> {
        None
    }
}

/// How the target's process ended.
pub struct ProcessExit {
    pub status: ExitStatus,
    pub stdout: String,
    /// The status as text, followed by an excerpt of stderr.
    pub description: String,
}

/// Defines the functions that dispatch to the transports, in the order given.
macro_rules! register_transports {
    ($($transport:ty,)*) => {
        /// Returns `target_command` as a process is launched with it.
        pub fn prepare_command(target_command: &TargetCommand, first_task: &Task) -> TargetCommand {
            let mut prepared_command = target_command.clone();
            $(<$transport>::prepare_command(&mut prepared_command, first_task);)*
            prepared_command
        }

        /// Waits until `instance` accepts tasks, and returns the first transport that it uses.
        pub fn select_transport(instance: &mut TargetInstance) -> Result<Box<dyn TaskTransport>, DriverError> {
            $(if let Some(transport) = <$transport>::wait_until_ready(instance)? {
                return Ok(Box::new(transport));
            })*
            Err(DriverError::InvalidTarget("the target uses no known task transport".into()))
        }
    };
}

// `command` accepts every target, so it stays last.
register_transports! {
    http::HttpTransport,
    probe::ProbeTransport,
    command::CommandTransport,
}
