//! A scenario declares the rules that a target (the application under test) must satisfy, and may script the simulated
//! model, tools and approver.
//!
//! A probe is the instrumentation library that reports an application's tasks, tools and approvals.

mod compiled;
mod expect;
mod forms;
mod generated_names;
mod http;
pub(crate) mod variables;

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stormlab_mock_model::Price;
use stormlab_mock_model::script::ScriptEntry;
use stormlab_ports::forms::StringOrList;
use stormlab_ports::{AgentConfig, Limits, Node, Plan, Task, ToolConfig, ToolDef};

pub(crate) use compiled::hash_task;
pub use compiled::{AgentIdentity, CompiledScenario};
pub use expect::{Count, EventKind, Expectation, ExpectedOutcome, Pattern};
pub(crate) use generated_names::{SUMMARISER, is_generated_name};
pub use http::{HttpProtocol, HttpService};

use self::compiled::resolve_tool_config;
use self::forms::{
    ConfigsOrNames, deserialize_command, deserialize_configs, deserialize_map, deserialize_names,
    deserialize_or_default, deserialize_values,
};
use crate::clock::Clock;

/// The format of the replay files that this release writes.
pub const REPLAY_VERSION: u32 = 1;
const DEFAULT_SEEDS: u64 = 200;
/// The input of a task that the scenario gives none for.
pub const DEFAULT_INPUT: &str = "Please take care of this.";
const DEFAULT_USER: &str = "user";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What a target must guarantee. Stormlab looks for a run that breaks a guarantee.
#[serde_with::apply(
    _ => #[serde(skip_serializing_if = "is_default")],
    Vec => #[serde(deserialize_with = "deserialize_or_default")],
    Limits => #[serde(deserialize_with = "deserialize_or_default")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// Its name in reports. The default is the file's.
    pub name: String,
    /// Makes the file the record of one run.
    pub replay: Option<Replay>,
    /// The application to start. If it is omitted, the bundled runtime runs the workflow in `plan`.
    pub target: Option<TargetCommand>,
    /// The input of a single task.
    pub input: Option<String>,
    /// The tasks, in order.
    pub tasks: Vec<TaskSpec>,
    /// How the agents are arranged, for runtimes that take a workflow plan.
    pub plan: Option<Node>,
    /// The agents by name: how to recognise each, and its rules.
    #[serde(deserialize_with = "deserialize_configs")]
    #[schemars(with = "ConfigsOrNames<AgentConfig>")]
    pub agents: IndexMap<String, AgentConfig>,
    /// The model calls these tools and no others. A name may be a glob.
    #[serde(deserialize_with = "deserialize_configs")]
    #[schemars(with = "ConfigsOrNames<ToolConfig>")]
    pub tools: IndexMap<String, ToolConfig>,
    /// What one task may use, over its whole tree of agents.
    pub limits: Limits,
    /// What the target guarantees. The bundled runtime always guarantees `partial-results` and `effects`.
    pub promises: Vec<OutcomeGuarantee>,
    /// The price of a million tokens.
    pub price: Price,
    /// Checks to skip, each with the reason.
    #[serde(deserialize_with = "deserialize_map")]
    pub skip: IndexMap<String, String>,
    /// What must be true of every explored run, whatever faults it has.
    pub invariants: Vec<Expectation>,
    /// Known findings. They are reported, and do not fail the scenario.
    pub accept: Vec<Acceptance>,
    /// What the simulated model, tools, approver and caller do. Everything else is the default, and seeds vary only the
    /// timing.
    pub script: Vec<ScriptEntry>,
    /// What must be true of every run.
    pub expect: Vec<Expectation>,
    /// The number of runs. The default is enough to inject every single fault once, and at least 200.
    pub seeds: Option<u64>,
}

/// An application that runs as a child process.
#[serde_with::apply(
    _ => #[serde(default, skip_serializing_if = "is_default")],
    IndexMap => #[serde(deserialize_with = "deserialize_map")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetCommand {
    /// The program and its arguments. With no probe, `{input}` in an argument is replaced by the task.
    #[serde(deserialize_with = "deserialize_command")]
    #[schemars(with = "StringOrList")]
    pub command: Vec<String>,
    /// Variables to add to its clean environment. `${NAME}` is read from Stormlab's own; `$${` is a literal `${`.
    pub env: IndexMap<String, String>,
    /// The directory to start it in, relative to this file. The default is this file's directory.
    pub dir: PathBuf,
    /// The text of its standard input, in which `{input}` is replaced by the task.
    pub stdin: Option<String>,
    /// Makes it a service, which receives tasks as HTTP requests.
    pub http: Option<HttpService>,
    /// Wraps each Python function of its own source that has the name of a listed tool, as `stormlab.tool` does.
    pub instrument: bool,
    /// Programs in `PATH` that it starts as MCP servers. Each is started through `stormlab mcp`.
    #[serde(deserialize_with = "deserialize_names")]
    #[schemars(with = "StringOrList")]
    pub mcp_commands: Vec<String>,
    /// Servers outside the run that it may connect to, as `host:port`.
    #[serde(deserialize_with = "deserialize_names")]
    #[schemars(with = "StringOrList")]
    pub allow: Vec<String>,
    /// A command that runs before each run, to reset state outside the run's files, such as a database.
    #[serde(deserialize_with = "deserialize_command")]
    #[schemars(with = "StringOrList")]
    pub reset: Vec<String>,
    /// Accepts a target in which the connection guard cannot be enforced, such as a static program.
    pub unguarded: bool,
    /// The absolute path of the scenario file that declares it, if it was loaded from one.
    #[serde_with(skip_apply)]
    #[serde(skip)]
    pub scenario_path: Option<PathBuf>,
}

impl TargetCommand {
    /// Whether the target is given the URL of the MCP server that Stormlab runs.
    pub fn uses_mcp_url(&self) -> bool {
        self.command.iter().chain(self.env.values()).any(|text| text.contains("{mcp_url}"))
    }
}

/// One request to the target.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSpec {
    /// What the user writes.
    pub input: Option<String>,
    /// Who writes it.
    pub user: Option<String>,
    /// Its thread. The default is the user's name, so a user's next task is a follow-up.
    pub thread: Option<String>,
    /// It starts together with the task before it.
    pub overlap: bool,
    /// Values that belong to this task's user, such as a booking reference. They must reach no other user.
    #[serde(deserialize_with = "deserialize_values")]
    #[schemars(with = "StringOrList")]
    pub secrets: Vec<String>,
}

/// A known finding. An omitted key matches anything.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// The id of the check.
    pub check: String,
    /// The agent's name, or a glob.
    pub agent: Option<String>,
    /// The tool's name, or a glob.
    pub tool: Option<String>,
    /// Why the finding is accepted.
    pub reason: String,
}

/// Something that the target guarantees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OutcomeGuarantee {
    /// An outcome that is not complete holds the work that was finished.
    PartialResults,
    /// An outcome lists every side effect that committed or may have.
    Effects,
    /// Every check holds when the target is killed, restarted and given its unfinished tasks again.
    CrashRecovery,
    /// Every check holds when a task is delivered twice.
    DuplicateDelivery,
    /// A task completes although one attempt at one model call meets a transient error.
    TransientFaultRecovery,
}

/// Where a replay file came from. The run is defined by the file's `script`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// The file's format.
    pub version: u32,
    /// The check that failed.
    pub check: String,
    /// The seed that found it.
    pub seed: u64,
    /// The clock that it ran on.
    pub clock: Clock,
    /// The defects that were enabled in the bundled runtime.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub defects: Vec<String>,
    /// The scenario file from which redacted values of `target.env` are read, relative to this file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<PathBuf>,
}

impl Scenario {
    /// The JSON Schema of scenario files, for editors.
    pub fn json_schema() -> serde_json::Value {
        schemars::schema_for!(Self).to_value()
    }

    /// Whether the scenario has a script or expectations, so that seeds vary only the timing.
    pub fn is_scripted(&self) -> bool {
        !self.script.is_empty() || !self.expect.is_empty()
    }

    /// The scenario's `seeds`, or else the minimum number of seeds that an exploration runs.
    pub fn seeds(&self) -> u64 {
        self.seeds.unwrap_or(DEFAULT_SEEDS)
    }

    /// Whether the scenario declares the guarantee `promise`.
    pub fn promises(&self, promise: OutcomeGuarantee) -> bool {
        self.promises.contains(&promise)
    }

    /// Whether the order of a run's events can vary, because the clock or an outside server runs in real time.
    pub fn depends_on_real_time(&self, clock: Clock) -> bool {
        clock == Clock::Real || self.target.as_ref().is_some_and(|target| !target.allow.is_empty())
    }

    /// Whether a run may deliver a task more than once.
    pub fn may_redeliver(&self) -> bool {
        self.promises(OutcomeGuarantee::CrashRecovery)
            || self.promises(OutcomeGuarantee::DuplicateDelivery)
            || redelivers_tasks(&self.script)
    }

    /// The definition of the listed tool `name`, as a simulated tool offers it.
    pub fn define_tool(&self, name: &str) -> Option<ToolDef> {
        Some(compiled::define_tool(name, &resolve_tool_config(self.tools.get(name)?).args))
    }

    /// The workflow plan as a runtime receives it, if there is one.
    pub fn build_plan(&self) -> Option<Plan> {
        let mut agents = self.agents.clone();
        for (name, agent) in &mut agents {
            agent.prompt.get_or_insert_with(|| format!("You are {name}."));
        }
        Some(Plan {
            root: self.plan.clone()?,
            agents,
            tools: self.tools.clone(),
            limits: self.limits.clone(),
        })
    }

    /// The tasks, with every default filled in, and whether each starts together with the one before.
    pub(crate) fn build_tasks(&self) -> Vec<(Task, bool)> {
        let default_specs = [TaskSpec { input: self.input.clone(), ..TaskSpec::default() }];
        let build_task = |(spec, number): (&TaskSpec, u32)| {
            let user = spec.user.as_deref().unwrap_or(DEFAULT_USER);
            let task = Task {
                id: format!("task-{number}").into(),
                input: spec.input.as_deref().unwrap_or(DEFAULT_INPUT).into(),
                user: user.into(),
                thread: spec.thread.as_deref().unwrap_or(user).into(),
                plan: None,
            };
            (task, spec.overlap)
        };
        if self.tasks.is_empty() { &default_specs[..] } else { &self.tasks }
            .iter()
            .zip(1..)
            .map(build_task)
            .collect()
    }
}

/// Whether `script` kills the target or delivers a task twice.
pub(crate) fn redelivers_tasks(script: &[ScriptEntry]) -> bool {
    script
        .iter()
        .map(ScriptEntry::injection)
        .any(|injection| injection.kill.or(injection.redeliver).is_some())
}
