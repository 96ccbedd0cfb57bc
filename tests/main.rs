//! The integration tests. They are one program, so that they are linked once and keep every core busy.
//!
//! The tests in `library` are another, because some leave a thread in a busy loop until their program exits.

mod background_work;
mod bench;
mod cli;
mod data_flow;
mod databases;
mod docs;
mod examples;
mod generated;
mod governance;
mod init;
mod input;
mod isolation;
mod mcp;
mod network_guard;
mod other_plans;
mod preemption;
mod process;
mod process_snapshots;
mod pytest;
mod recovery;
mod rejected_requests;
mod reports;
mod run_cache;
mod saved_files;
mod sdk;
mod search;
mod secrets;
mod serve;
mod services;
mod suite;
mod support;
mod tsx;
mod verdict_scope;
mod virtual_time;
