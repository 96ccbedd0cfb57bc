//! Finds out how an application takes its tasks: through Stormlab's instrumentation library (the probe), in its
//! arguments, on standard input or over HTTP.

use std::path::Path;

use anyhow::{Context, bail};
use serde_json::Value;
use stormlab::{Lab, Run, Scenario};
use stormlab_process::ProcessTarget;
use stormlab_sim::scenario::{HttpService, TargetCommand};
use stormlab_sim::{TargetError, TargetErrorKind};

use super::openapi::list_task_requests;
use super::print_progress;

/// The programs that start a Python application.
const PYTHON_PROGRAMS: [&str; 9] =
    ["python", "uvicorn", "gunicorn", "hypercorn", "granian", "fastapi", "flask", "uv", "poetry"];

/// An application that has started, and its first run.
pub struct StartedApplication {
    pub scenario: Scenario,
    pub target: ProcessTarget,
    pub first_run: Run,
}

impl StartedApplication {
    fn run_without_faults(target_command: TargetCommand, input: &str) -> Result<Self, TargetError> {
        let scenario =
            Scenario { target: Some(target_command), input: Some(input.into()), ..Scenario::default() };
        let target = ProcessTarget::new(&scenario, None)?;
        let first_run = Lab::new(scenario.clone()).record_run(&target, 0)?;
        Ok(Self { scenario, target, first_run })
    }

    /// Whether the task's input reached the model.
    fn has_received_input(&self) -> bool {
        let input = self.scenario.input.as_deref().unwrap_or_default();
        let mut requests = self.first_run.iter_model_calls().filter_map(|call| call.request);
        requests.any(|request| request.texts().any(|text| text.contains(input)))
    }
}

pub fn is_python_command(command: &[String]) -> bool {
    let program = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
    PYTHON_PROGRAMS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        || program.ends_with(".py")
}

/// Starts `target_command`, with `stdin` or `http` added if it needs one.
pub fn start_application(target_command: &TargetCommand, input: &str) -> anyhow::Result<StartedApplication> {
    print_progress("Starting the application");
    let result =
        StartedApplication::run_without_faults(TargetCommand { http: None, ..target_command.clone() }, input);
    if let Err(TargetError { kind: TargetErrorKind::UndeclaredService(port), .. }) = result {
        return start_service(target_command, port, input);
    }
    let has_input_argument = target_command.command.iter().any(|argument| argument.contains("{input}"));
    let takes_no_stdin = |application: &StartedApplication| {
        application.first_run.trace.has_probe || application.has_received_input()
    };
    if !has_input_argument && !result.as_ref().is_ok_and(takes_no_stdin) {
        print_progress("Trying the task on its standard input");
        let stdin_command =
            TargetCommand { stdin: Some("{input}\n".into()), http: None, ..target_command.clone() };
        if let Ok(application) = StartedApplication::run_without_faults(stdin_command, input)
            && application.has_received_input()
        {
            return Ok(application);
        }
    }
    Ok(result?)
}

/// Starts a server that has listened on `port`. The request that starts a task is the one in `target_command`, or else
/// the first POST in `/openapi.json` whose input reaches the model.
fn start_service(
    target_command: &TargetCommand,
    port: u16,
    input: &str,
) -> anyhow::Result<StartedApplication> {
    let takes_port =
        target_command.command.iter().chain(target_command.env.values()).any(|text| text.contains("{port}"));
    let start_with = |service: HttpService| {
        let service = HttpService { port: (!takes_port).then_some(port), ..service };
        StartedApplication::run_without_faults(
            TargetCommand { http: Some(service), ..target_command.clone() },
            input,
        )
    };
    if let Some(service) = &target_command.http {
        return Ok(start_with(service.clone())?);
    }
    let advice =
        r#"Give the request that starts a task, such as: --path /chat --body '{"message": "{input}"}'"#;
    print_progress("It is a server. Reading /openapi.json");
    let description = start_with(HttpService {
        method: Some("GET".into()),
        path: "/openapi.json".into(),
        ..HttpService::default()
    });
    let read_document = |application: StartedApplication| {
        serde_json::from_str::<Value>(&application.first_run.trace.outcomes().next()?.2.text).ok()
    };
    let document = description
        .ok()
        .and_then(read_document)
        .with_context(|| format!("the application is a server with no /openapi.json. {advice}"))?;
    let mut failures = String::new();
    for service in list_task_requests(&document) {
        print_progress(format_args!("Trying POST {}", service.path));
        match start_with(service) {
            Ok(application) if application.has_received_input() => return Ok(application),
            Ok(_) => {}
            Err(error) => failures += &format!("\n{}", error.message),
        }
    }
    bail!(
        "the application is a server, and no request from its /openapi.json sent the task to the model. {advice}{failures}"
    )
}
