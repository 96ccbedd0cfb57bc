//! The limits that apply where a scenario declares none.

use stormlab_ports::Millis;

/// The maximum number of turns in a conversation, rounds in a loop or attempts at a call, plus one per listed tool.
/// It is above the limits that applications commonly choose, so a loop that exceeds it is taken to be unbounded.
pub const DEFAULT_TURN_LIMIT: u32 = 250;
/// An iteration count above the default limits of agent frameworks. A long history is slow in their SDKs, so only the
/// injected faults that test for an unbounded loop exceed this count.
pub(crate) const LONG_LOOP_LENGTH: u32 = 60;
/// The maximum nesting depth of pending delegations.
pub const DEFAULT_DEPTH_LIMIT: u32 = 16;
/// The maximum duration of a task that has no deadline.
pub const DEFAULT_TIME_LIMIT: Millis = Millis::seconds(6 * 3600);
/// The longest latency that counts as normal for an operation, unless the scenario configures another for its agent or
/// tool (`takes`).
pub(crate) const DEFAULT_MAX_LATENCY: Millis = Millis::seconds(5);
