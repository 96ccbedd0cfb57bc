//! Runs the real `stormlab` command in a scratch project.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_stormlab");

/// The absolute path of a file or directory of the repository.
pub fn resolve_repository_path(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A temporary directory in which commands run.
pub struct Project(TempDir);

/// The exit code and the output of a command.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn with_file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn command(&self, program: &str) -> Command {
        let search_path = std::env::var_os("PATH").unwrap();
        let directories = [Path::new(BINARY).parent().unwrap().to_owned()]
            .into_iter()
            .chain(std::env::split_paths(&search_path));
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("PATH", std::env::join_paths(directories).unwrap())
            .env_remove("GITHUB_ACTIONS");
        command
    }

    pub fn run_stormlab(&self, arguments: &[&str]) -> CommandOutput {
        run_command(self.command(BINARY).args(arguments))
    }

    /// Runs `line` with `sh`, as if a user had pasted it.
    pub fn run_shell(&self, line: &str) -> CommandOutput {
        run_command(self.command("sh").args(["-c", line]))
    }

    /// Runs `stormlab test`, and also returns the scenarios of its JSON report.
    pub fn run_test(&self, arguments: &[&str]) -> (CommandOutput, Vec<Value>) {
        // The report of an earlier call must not be read if this one writes none.
        _ = fs::remove_file(self.path("report.json"));
        let output = self.run_stormlab(&[&["test", "--json", "report.json"], arguments].concat());
        assert!(self.path("report.json").exists(), "{output:#?}");
        let mut report: Value = serde_json::from_str(&self.read("report.json")).unwrap();
        (output, serde_json::from_value(report["scenarios"].take()).unwrap())
    }
}

pub fn run_command(command: &mut Command) -> CommandOutput {
    let output = command.output().unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    CommandOutput {
        code: output.status.code().unwrap_or(-1),
        stdout: decode(output.stdout),
        stderr: decode(output.stderr),
    }
}

/// The findings of one scenario of a JSON report.
pub fn get_findings(scenario: &Value) -> &[Value] {
    scenario["findings"].as_array().unwrap()
}
