//! The messages between the simulator and the application under test (the target) in one run. A session is live, or is
//! replayed from the cache of earlier runs.
//!
//! A delivery is one handover of a task to the target, and the task transport is how it gets there: over HTTP, through
//! the instrumentation library, or as a command's arguments.

mod cache;
mod live;

use stormlab_mock_model::ResponseEvent;
use stormlab_ports::{Millis, Outcome, Request, Task};

pub use self::cache::{RecordingSession, RunCache};
pub use self::live::LiveSession;
use crate::error::DriverError;
use crate::protocol::{Call, DriverMessage, ProbeMessage};
use crate::transports::DeliveryId;

/// Identifies a model call or a connection of the probe (the target's instrumentation library). The handles of a run
/// count from 0, in order of first use.
pub type Handle = usize;

/// An action of the target.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetEvent {
    ModelCall(Handle, Request),
    /// A request that a real provider would refuse, and the reason.
    InvalidRequest(Request, String),
    /// The method and path of an endpoint that the mock does not implement.
    UnsupportedEndpoint(String),
    Probe(Handle, ProbeMessage),
    Disconnected(Handle),
    /// An outcome that arrived through the task transport.
    Outcome(DeliveryId, Outcome),
    /// What the target logged as it failed a delivery. It precedes the outcome.
    ErrorLog(DeliveryId, String),
    /// A cancellation closed the delivery's connection, so no outcome follows.
    CallerDisconnected(DeliveryId),
    /// An approval request that arrived through the task transport.
    Interrupt {
        handle: Handle,
        delivery: DeliveryId,
        call: Call,
        description: String,
    },
    Crash(String),
    /// An address outside the run that the outbound connection filter blocked.
    RefusedAddress(String),
    /// Without input, the target does nothing unless the clock is advanced to at least this time.
    Idle(Option<Millis>),
}

/// A message that the simulator sends to the target.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetInput {
    /// Preempts threads from now on, in the order that this seed selects.
    EnablePreemption(u32),
    StartTask(DeliveryId, Task),
    CancelTask(DeliveryId),
    /// Kills the target, and starts it again.
    Restart,
    Response(Handle, ResponseEvent),
    Probe(Handle, DriverMessage),
}

/// What the task transport of a session supports.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// Whether tasks reach the target through its probe.
    pub uses_probe: bool,
    pub can_cancel: bool,
}

/// A target during one run.
pub trait Session {
    type Error: From<DriverError>;

    fn capabilities(&self) -> Capabilities;

    /// The time since the first task started.
    fn now(&self) -> Millis;

    /// Returns the target's next action. After [`TargetEvent::Idle`], the target must first be woken or sent input.
    fn receive(&mut self) -> Result<TargetEvent, Self::Error>;

    fn send(&mut self, input: TargetInput) -> Result<(), Self::Error>;

    /// Advances the clock to `until`, or only until the idle target wakes. Returns whether it woke. Its timer fires no
    /// earlier than `not_before`.
    fn advance(&mut self, not_before: Millis, until: Millis) -> Result<bool, Self::Error>;
}
