//! Runs the seeds of a scenario against a target (the application under test), and shrinks each failure into a finding
//! that replays.

mod abstract_state;
mod catalog;
mod discovery;
mod experiments;
mod failures;
mod fault_plans;
mod frontier;
mod generate;
mod in_process;
mod injection_points;
mod lab;
mod progress;
mod repeat;
mod runner;
mod seed_schedule;
mod shard;
mod shrink;
mod strategies;
mod unsupported_endpoint;

pub use lab::Lab;
pub use progress::Progress;
pub use shard::Shard;
