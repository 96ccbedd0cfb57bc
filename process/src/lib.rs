//! Stormlab's driver for applications that run as a child process.
//!
//! A [`ProcessTarget`] starts a scenario's command in a clean environment, serves the mock model to it over [`http`],
//! exchanges messages with its instrumentation library (the probe), and on Linux runs it in virtual time. [`client`] is
//! the probe for Rust programs.

pub mod client;
mod consent;
mod error;
#[cfg(virtual_time)]
#[path = "../preload/executable.rs"]
mod executable;
mod external_state;
mod instance;
mod mcp;
mod memory_file;
mod nonblocking;
mod placeholders;
mod probe_connection;
mod proc_files;
mod protocol;
mod reset;
mod run;
mod serve;
mod servers;
mod session;
#[cfg(virtual_time)]
mod shared_memory;
#[cfg(virtual_time)]
mod socket_diagnostics;
mod target;
mod transports;
mod virtual_time;

pub use mcp::run_mcp_proxy;
pub use protocol::ToolHints;
pub use serve::serve;
pub use servers::model as http;
pub use target::ProcessTarget;
