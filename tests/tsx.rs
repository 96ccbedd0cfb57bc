//! TypeScript applications that `tsx` starts. It runs esbuild, a statically linked program.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::support::command::{Project, get_findings, resolve_repository_path};
use crate::support::packages;

fn create_project() -> Project {
    let mut project = Project::new();
    for name in ["package.json", "app.ts", "model.ts"] {
        let path = resolve_repository_path(&format!("tests/fixtures/tsx/{name}"));
        project = project.with_file(name, fs::read(path).unwrap());
    }
    let packages = packages::install("tests/fixtures/tsx/package.json");
    symlink(packages.join("node_modules"), project.path("node_modules")).unwrap();
    project
}

/// Stalls the model call of an application whose timeout is `timeout_ms`, under a deadline of a minute.
fn run_stalled_call(command: &str, timeout_ms: u32) -> Value {
    let scenario = format!(
        "target: {{command: {command}, env: {{TIMEOUT_MS: '{timeout_ms}'}}}}
limits: {{deadline: 1m}}
script: [{{fault: stall}}]"
    );
    let project = create_project().with_file("scenario.yaml", scenario);
    let (output, mut reports) = project.run_test(&["scenario.yaml", "--seeds", "2"]);
    let report = reports.pop().unwrap_or_else(|| panic!("{output:#?}"));
    assert_eq!(report["clock"], "virtual", "{output:#?}");
    report
}

#[test]
fn tsx_runs_with_the_connection_filter_on_virtual_time() {
    for command in ["node --import tsx app.ts", "npx tsx app.ts"] {
        assert_eq!(run_stalled_call(command, 50_000)["verdict"], "pass", "{command}");
        let report = run_stalled_call(command, 600_000);
        let finding = &get_findings(&report)[0];
        assert_eq!((&finding["check"], &finding["divergence"]), (&"hang".into(), &Value::Null), "{command}");
    }
}

#[test]
fn an_esbuild_call_that_writes_files_is_refused() {
    let source = r#"import { buildSync } from "esbuild"; buildSync({ entryPoints: ["model.ts"], outfile: "built.js" });"#;
    let project = create_project()
        .with_file("app.ts", source)
        .with_file("scenario.yaml", "target: {command: node --import tsx app.ts}");
    let (output, _) = project.run_test(&["scenario.yaml"]);
    assert!(output.code == 2 && output.stderr.contains("is statically linked"), "{output:#?}");
    assert!(!project.path("built.js").exists());
}
