//! The servers that the application under test connects to. Each is polled on the simulator's thread, which keeps event
//! order deterministic.

pub mod model;
pub mod probe;
