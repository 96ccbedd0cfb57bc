//! `stormlab init`: observes runs of an application with no injected fault, and generates its scenario.
//!
//! The probe is Stormlab's instrumentation library, with which an application reports its tools and approvals.

mod discovery;
mod heuristics;
mod interface;
mod observation;
mod openapi;
mod render;
mod summary;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;
use stormlab_sim::Redactor;
use stormlab_sim::report::{escape_control_characters, sanitize_file_name};
use stormlab_sim::scenario::{DEFAULT_INPUT, HttpService, TargetCommand};

use self::observation::ObservedApplication;
use crate::exit::Exit;
use crate::files;
use crate::terminal::print_output;

#[derive(clap::Args)]
pub struct Options {
    /// Let the model call this tool, which runs its real code (repeatable; may be a glob)
    #[arg(long = "call", value_name = "TOOL")]
    calls: Vec<String>,
    /// The input of the task that the application receives
    #[arg(long, value_name = "TEXT", default_value = DEFAULT_INPUT)]
    input: String,
    /// A variable for the application (repeatable). Write a secret as NAME='${NAME}', so that it is not stored
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// For a server, the path to which a task is posted [default: from its /openapi.json]
    #[arg(long, value_name = "PATH", requires = "body")]
    path: Option<String>,
    /// For a server, the JSON body of a task, with `{input}`, `{user}` and `{thread}`
    #[arg(long, value_name = "JSON", requires = "path", value_parser = |text: &str| text.parse::<Value>())]
    body: Option<Value>,
    /// The file to write [default: scenarios/NAME.yaml, where NAME is that of the script]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Accept a program that bypasses the connection guard, such as a static one, and set `target.unguarded`
    #[arg(long)]
    unguarded: bool,
    /// The application. With no probe, `{input}` in an argument is replaced by the task
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    let path = options.output.clone().unwrap_or_else(|| build_default_path(&options.command));
    let output_directory = path.parent().unwrap_or(Path::new(""));
    files::check_output_directory(output_directory)?;
    let current_directory = std::env::current_dir()?;
    let target_command = TargetCommand {
        command: options.command.clone(),
        dir: current_directory.clone(),
        unguarded: options.unguarded,
        env: options.env.iter().cloned().collect(),
        http: options.path.clone().map(|path| HttpService {
            path,
            body: options.body.clone(),
            ..HttpService::default()
        }),
        ..TargetCommand::default()
    };
    let redactor = Redactor::new(Some(&target_command));
    let (target_command, observed) = observe_application(options, &target_command)
        .map_err(|error| anyhow!(redactor.redact(&format!("{error:#}"))))?;
    print_output(redactor.redact(&observed.to_string()));

    let relative_directory =
        pathdiff::diff_paths(&current_directory, std::path::absolute(output_directory.join("."))?)
            .unwrap_or(current_directory);
    let declared_target = TargetCommand { dir: relative_directory, ..target_command };
    let text = render::render_scenario(&observed, &declared_target, &options.input, &redactor);
    let display_path = escape_control_characters(&path.to_string_lossy()).into_owned();
    std::fs::create_dir_all(output_directory)?;
    match std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => print_output(format_args!(
            "Wrote {display_path}. Next: stormlab test {}\n",
            shlex::try_quote(&display_path)?
        )),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            print_output(format_args!(
                "{display_path} exists, and was not overwritten. The generated scenario:\n\n{text}"
            ));
        }
        Err(error) => return Err(error).context(format!("cannot write {display_path}")),
    }
    Ok(Exit::Passed)
}

/// The default output path, named after the script in `command` if there is one.
fn build_default_path(command: &[String]) -> PathBuf {
    let script = command.iter().skip(1).find(|argument| Path::new(argument).is_file()).unwrap_or(&command[0]);
    let stem = Path::new(script).file_stem().unwrap_or_default().to_string_lossy();
    Path::new("scenarios").join(format!("{}.yaml", sanitize_file_name(&stem)))
}

fn parse_variable(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn print_progress(message: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{}", escape_control_characters(&message.to_string()));
}

/// Returns how the application takes its tasks, and what its runs have shown.
fn observe_application(
    options: &Options,
    target_command: &TargetCommand,
) -> anyhow::Result<(TargetCommand, ObservedApplication)> {
    let application = interface::start_application(target_command, &options.input)?;
    let mut observed = discovery::observe_application(&application, &options.calls)?;
    ensure!(
        !observed.agents.is_empty(),
        "the application never called the model. It must read the provider's base URL from its SDK's \
         variable, such as OPENAI_BASE_URL{}",
        observed.failure.as_ref().map(|failure| format!(". It failed with: {failure}")).unwrap_or_default()
    );
    let instrument =
        !observed.has_probe && !observed.tools.is_empty() && interface::is_python_command(&options.command);
    observed.has_probe |= instrument;
    Ok((TargetCommand { instrument, ..application.scenario.target.unwrap_or_default() }, observed))
}
