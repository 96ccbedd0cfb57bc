//! `stormlab mcp`: a proxy in front of an MCP server that uses standard input and output.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Context;

use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Options {
    /// The MCP server
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Exits with the server's status, which a client may report.
pub fn run(options: &Options) -> anyhow::Result<Exit> {
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    let status = stormlab_process::run_mcp_proxy(command)
        .with_context(|| format!("cannot run the MCP server `{}`", options.command[0].display()))?;
    std::process::exit(status.code().unwrap_or(1))
}
