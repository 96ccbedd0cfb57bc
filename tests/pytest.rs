//! The pytest plugin, under real pytest. The cases are in `tests/pytest/`.

use crate::support::command::{Project, resolve_repository_path, run_command};
use crate::support::packages;

#[test]
fn plugin_suite_passes() {
    let pytest = packages::install("tests/pytest/requirements.txt").join("bin/pytest");
    let output = run_command(
        Project::new()
            .command(pytest.to_str().unwrap())
            .args(["-p", "pytester", "-p", "no:cacheprovider", "--basetemp", "projects"])
            .arg(resolve_repository_path("tests/pytest"))
            .env("PYTHONPATH", resolve_repository_path("process/probes/python"))
            .env("PYTHONDONTWRITEBYTECODE", "1"),
    );
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
}
