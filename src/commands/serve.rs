//! `stormlab serve`: the mock model as a standalone HTTP server.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use stormlab::Scenario;
use stormlab_process::http::Server;
use stormlab_sim::StatelessMockModel;
use stormlab_sim::report::escape_control_characters;

use crate::exit::Exit;
use crate::terminal::{check_stdout, print_output};

/// Test runners often leave stderr unread, and a full pipe would stop the server.
const MAX_WARNINGS: usize = 50;
const MAX_WARNING_CHARS: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// A scenario whose tools, agents and script the model follows
    file: Option<PathBuf>,
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "P", default_value_t = 0)]
    port: u16,
    /// The seed of the generated ids and tracking tokens in replies
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    let scenario = options.file.as_ref().map(Scenario::load).transpose()?.unwrap_or_default();
    let port = options.port;
    let server = Server::bind(port).with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
    print_output(format_args!("Listening on http://{}\n", server.address()));
    check_stdout()?;

    let mut remaining_warnings = 0..MAX_WARNINGS;
    let mut warn = |warning: String| {
        if remaining_warnings.next().is_some() {
            let line: String = escape_control_characters(&warning).chars().take(MAX_WARNING_CHARS).collect();
            writeln!(std::io::stderr(), "warning: {line}").ok();
        }
    };
    for (number, entry) in (1..).zip(&scenario.script) {
        if !StatelessMockModel::supports_entry(entry) {
            warn(format!(
                "script entry {number} needs `stormlab test`: this server simulates only the model"
            ));
        }
    }
    stormlab_process::serve(server, StatelessMockModel::new(scenario, options.seed), warn)
}
