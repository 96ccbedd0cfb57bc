//! The environment variables of the application under test (the child): a few of the user's variables, none of their
//! API keys, and provider URLs that point to Stormlab.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde_json::json;
use stormlab_mock_model::wire::client_environment;
use stormlab_sim::{Clock, Scenario, TargetCommand};

use super::launch::LaunchOptions;
use super::scratch_directory::ScratchDirectory;
use super::search_path::extend_search_path;
use crate::error::DriverError;
use crate::protocol;

/// Variables that locate interpreters and packages, and hold no secret.
const INHERITED_VARIABLES: &[&str] = &[
    "PATH",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "USER",
    "LOGNAME",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYENV_VERSION",
    "NODE_PATH",
    "RUSTUP_TOOLCHAIN",
    "JAVA_HOME",
];

/// Variables whose default is under the user's home directory. The child's own home directory is empty.
const HOME_RELATIVE_VARIABLES: [(&str, &str); 7] = [
    ("PYTHONUSERBASE", ".local"),
    ("PYENV_ROOT", ".pyenv"),
    ("UV_CACHE_DIR", ".cache/uv"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("VOLTA_HOME", ".volta"),
    ("RUSTUP_HOME", ".rustup"),
    ("CARGO_HOME", ".cargo"),
];

const FIXED_VARIABLES: &[(&str, &str)] = &[
    ("TZ", "UTC"),
    ("NO_COLOR", "1"),
    ("PYTHONHASHSEED", "0"),
    ("PYTHONUNBUFFERED", "1"),
    // A process with a pool of threads cannot be forked.
    ("OPENBLAS_NUM_THREADS", "1"),
    ("OMP_NUM_THREADS", "1"),
    // The rest switch off telemetry and update checks.
    ("AGNO_TELEMETRY", "false"),
    ("ANONYMIZED_TELEMETRY", "False"),
    ("CREWAI_DISABLE_TELEMETRY", "true"),
    ("CREWAI_DISABLE_TRACKING", "true"),
    ("CREWAI_DISABLE_VERSION_CHECK", "true"),
    ("CREWAI_TRACING_ENABLED", "false"),
    ("DO_NOT_TRACK", "1"),
    ("GRADIO_ANALYTICS_ENABLED", "False"),
    ("HAYSTACK_TELEMETRY_ENABLED", "false"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("HF_HUB_OFFLINE", "1"),
    ("LANGCHAIN_TRACING_V2", "false"),
    ("LANGSMITH_TRACING", "false"),
    ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ("MASTRA_OFFLINE", "1"),
    ("MASTRA_TELEMETRY_DISABLED", "1"),
    ("MEM0_TELEMETRY", "False"),
    ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("OTEL_SDK_DISABLED", "true"),
    ("PYDANTIC_AI_NO_VERSION_CHECK", "1"),
];

/// The Python functions to instrument. For each of the scenario's tools that starts no agent, it returns the function's
/// name or a glob, and the tool's name if that differs.
fn list_tool_functions(scenario: &Scenario) -> Vec<(&str, Option<&str>)> {
    let tools =
        scenario.tools.iter().filter(|(name, config)| *name != "*" && !config.is_delegation_or_handoff());
    tools
        .map(|(name, config)| {
            config
                .function
                .as_deref()
                .map_or((name.as_str(), None), |function| (function, Some(name.as_str())))
        })
        .collect()
}

/// All the variables of a child.
#[derive(Default)]
pub struct Environment(pub BTreeMap<String, OsString>);

impl Environment {
    /// `target_command` is that of `options`, with its placeholders expanded.
    pub fn new(
        target_command: &TargetCommand,
        options: &LaunchOptions,
        scratch_directory: &ScratchDirectory,
        model_url: &str,
    ) -> Result<Self, DriverError> {
        let assets = &options.assets;
        let mut environment = Self::default();
        environment
            .0
            .extend(INHERITED_VARIABLES.iter().filter_map(|&name| Some((name.into(), env::var_os(name)?))));
        for (name, directory) in HOME_RELATIVE_VARIABLES {
            let default_path =
                || Some(env::home_dir()?.join(directory)).filter(|path| path.exists()).map(Into::into);
            environment.0.extend(env::var_os(name).or_else(default_path).map(|path| (name.into(), path)));
        }
        for (name, value) in FIXED_VARIABLES {
            environment.set(name, value);
        }
        for (name, value) in client_environment(model_url) {
            environment.set(name, value);
        }
        environment.set("HOME", scratch_directory.home());
        environment.set("TMPDIR", scratch_directory.temporary());
        // `allow` lists the external servers that the child may connect to.
        if target_command.allow.is_empty() {
            // Each new Python client would spend 50 ms on loading the system's CA certificate bundle.
            environment.set("SSL_CERT_FILE", assets.path("placeholder.pem"));
        }
        for (name, value) in &target_command.env {
            environment.set(name, value);
        }

        environment.set(protocol::SOCKET_VARIABLE, scratch_directory.socket());
        // This file lists the lazy initialisation of Python libraries, which later start-ups run early.
        environment.set("STORMLAB_DEFERRED", assets.warmup_cache());
        environment.prepend("PYTHONPATH", assets.path("python"), ":");
        environment.prepend("PYTHONPATH", assets.path("python_site"), ":");
        environment.prepend("NODE_PATH", assets.path("node"), ":");
        environment.preload_node_script(&assets.path("node/stormlab/locate.cjs"));
        if options.clock_kind == Clock::Virtual {
            environment.preload_node_script(&assets.path("node/stormlab/virtual.cjs"));
        }
        if target_command.instrument {
            let functions = list_tool_functions(&options.scenario);
            environment.set(
                "STORMLAB_INSTRUMENT",
                json!({"directory": target_command.dir, "functions": functions}).to_string(),
            );
        }
        // A tool with `returns` has a fixed result in place of its body.
        let fixed_tools: Vec<_> = options
            .scenario
            .tools
            .iter()
            .filter(|(_, config)| config.returns.is_some())
            .map(|(name, _)| name)
            .collect();
        if !fixed_tools.is_empty() {
            environment.set("STORMLAB_RETURNS", json!(fixed_tools).to_string());
        }
        if target_command.http.is_some() {
            environment.set("STORMLAB_SERVICE", &target_command.dir);
        }
        environment.set(protocol::MCP_SOCKET_VARIABLE, scratch_directory.socket());
        let search_path = environment.0.remove("PATH").unwrap_or_default();
        let search_path = extend_search_path(&search_path, target_command, scratch_directory)?;
        environment.set("PATH", search_path);
        Ok(environment)
    }

    /// The directories in which package managers and version managers keep their own files.
    #[cfg(virtual_time)]
    pub fn iter_package_caches(&self) -> impl Iterator<Item = &Path> {
        let names =
            HOME_RELATIVE_VARIABLES.iter().map(|(name, _)| *name).filter(|name| *name != "PYTHONUSERBASE");
        names.filter_map(|name| self.0.get(name)).map(Path::new)
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.insert(name.into(), value.as_ref().into());
    }

    pub fn prepend(&mut self, name: &str, value: impl AsRef<OsStr>, separator: &str) {
        let parts: Vec<_> = [value.as_ref().into()].into_iter().chain(self.0.remove(name)).collect();
        self.set(name, parts.join(OsStr::new(separator)));
    }

    fn preload_node_script(&mut self, script: &Path) {
        self.prepend("NODE_OPTIONS", format!("--require {script:?}"), " ");
    }
}
