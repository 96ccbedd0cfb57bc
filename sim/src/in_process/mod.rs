//! The in-process driver: a [`Runtime`](stormlab_ports::Runtime) on tokio's paused clock, with its ports (I/O
//! interfaces) backed by the simulated environment, `World`.

mod event_loop;
mod panics;
mod run_state;
mod simulated_ports;
mod target;
mod transport;
mod watchdog;

pub(crate) use target::FunctionRuntime;
pub use target::InProcess;
pub use transport::{Body, Transport};
pub(crate) use watchdog::{StalledRun, Watchdog};
