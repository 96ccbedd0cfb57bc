//! Scratch projects that have the packages of the examples.

use std::os::unix::fs::symlink;

use super::command::Project;
use super::packages;

/// A prefix for a shell command line that makes `python` the project's interpreter.
pub const ACTIVATE_VENV: &str = "PATH=$PWD/.venv/bin:$PATH;";

pub fn with_python(project: Project) -> Project {
    symlink(packages::install("examples/requirements.txt"), project.path(".venv")).unwrap();
    project
}

pub fn with_node(project: Project) -> Project {
    let packages = packages::install("examples/vercel-ai/package.json");
    symlink(packages.join("node_modules"), project.path("node_modules")).unwrap();
    project
}
