//! The `stormlab` command.

mod commands;
mod exit;
mod files;
mod loaded_scenario;
mod monitor;
mod names;
mod reports;
mod suite;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::commands::{bench, doctor, explain, init, mcp, merge, replay, serve, test};
use self::exit::Exit;
use self::terminal::{check_stdout, print_error, print_output};

/// Runs and requests make many small allocations, for which mimalloc is faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Deterministic simulation testing for agent runtimes
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run scenarios, and shrink each failure into a replay file
    Test(test::Options),
    /// Repeat one recorded run, and show its timeline
    Replay(replay::Options),
    /// Run the mock model alone, for any test runner
    Serve(serve::Options),
    /// Run an application, list its agents, and draft its scenario
    Init(init::Options),
    /// Start an MCP server so that `stormlab test` observes its tool calls
    Mcp(mcp::Options),
    /// Measure a target's coordination overhead
    Bench(bench::Options),
    /// Merge the JSON files of shards into the reports of an unsharded run
    Merge(merge::Options),
    /// Describe a check or a defect, or list them all
    Explain(explain::Options),
    /// Test each system feature that the process driver needs, and report any that is missing
    Doctor,
    /// Print the JSON Schema of scenario files, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let exit = match Cli::try_parse() {
        Ok(cli) => run_command(cli.command).unwrap_or_else(print_error),
        Err(error) if error.use_stderr() => error.exit(),
        // `--help` and `--version`.
        Err(output) => {
            print_output(output.render().ansi());
            Exit::Passed
        }
    };
    check_stdout().map_or_else(print_error, |()| exit).into()
}

fn run_command(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Test(options) => test::run(&options),
        Command::Replay(options) => replay::run(&options),
        Command::Serve(options) => serve::run(&options),
        Command::Init(options) => init::run(&options),
        Command::Mcp(options) => mcp::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Merge(options) => merge::run(&options),
        Command::Explain(options) => explain::run(&options),
        Command::Doctor => doctor::run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stormlab", &mut script);
            print_output(String::from_utf8_lossy(&script));
            Ok(Exit::Passed)
        }
        Command::Schema => {
            print_output(format_args!("{:#}\n", stormlab::Scenario::json_schema()));
            Ok(Exit::Passed)
        }
    }
}
