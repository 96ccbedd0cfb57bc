//! The official SDKs and Node's own clients against the mock model. The cases are in `tests/sdk/`.

use std::process::Command;

use serde_json::json;
use stormlab_mock_model::wire::client_environment;

use crate::support::command::{Project, resolve_repository_path};
use crate::support::packages;
use crate::support::server::MockServer;

/// Runs a suite with no key, proxy or base URL from this machine's environment.
#[track_caller]
fn assert_suite_passes(suite: &mut Command) {
    let server = MockServer::start(&["tests/sdk/mock.yaml"]);
    suite
        .env("PATH", std::env::var_os("PATH").unwrap())
        .envs(client_environment(&server.url))
        .env("HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("OTEL_SDK_DISABLED", "true");
    let output = suite.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn python_sdks_conform() {
    let python = packages::install("tests/sdk/requirements.txt").join("bin/python");
    assert_suite_passes(Command::new(python).args(["-B", "tests/sdk/conformance.py"]).env_clear());
}

#[test]
fn memoised_library_functions_give_their_own_results() {
    for (requirements, script) in [
        ("tests/sdk/requirements.txt", "request_conversion.py"),
        ("examples/requirements.txt", "tool_schemas.py"),
    ] {
        let python = packages::install(requirements).join("bin/python");
        let script = format!("{}/tests/sdk/{script}", env!("CARGO_MANIFEST_DIR"));
        let output = Command::new(python).args(["-B", &script]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn node_sdks_conform() {
    let modules = packages::install("tests/sdk/package.json").join("node_modules");
    assert_suite_passes(
        Command::new("node").arg("tests/sdk/conformance.mjs").env_clear().env("NODE_PATH", modules),
    );
}

#[test]
fn http2_and_websocket_calls_run_on_virtual_time_at_the_model_url() {
    let command = ["node", &resolve_repository_path("tests/sdk/transports.mjs"), "{model_url}"];
    for (script, expected_text) in [
        (json!([]), "end_turn;completed;"),
        (json!([{"model": "first", "fault": "stall"}]), "timeout;completed;"),
        (json!([{"model": "second", "fault": "stall-mid-stream"}]), "end_turn;timeout;"),
    ] {
        let scenario = json!({
            "target": {"command": command, "env": {"GATEWAY": "{model_url}/v1"}},
            // A call that the server still considered pending would exceed the 61 s limit.
            "limits": {"call": "61s"},
            "script": script,
            "expect": [{"outcome": {"contains": expected_text}}],
        });
        let project = Project::new().with_file("app.yaml", scenario.to_string());
        let (output, _) = project.run_test(&["app.yaml", "--seeds", "2", "--clock", "virtual"]);
        assert_eq!(output.code, 0, "{output:#?}");
    }
}

#[test]
fn deno_program_runs_on_both_clocks() {
    let deno = packages::install("tests/sdk/deno/package.json").join("node_modules/deno/deno");
    let program = r#"await fetch("{model_url}/api/generate", {method: "POST", body: '{"model": "m", "prompt": "Hi"}'}).then((response) => response.text())"#;
    let scenario =
        json!({"target": {"command": [deno, "eval", program], "env": {"DENO_NO_UPDATE_CHECK": "1"}}});
    let project = Project::new().with_file("app.yaml", scenario.to_string());
    for clock in ["virtual", "real"] {
        let (output, _) = project.run_test(&["app.yaml", "--seed", "0", "--clock", clock]);
        assert_eq!(output.code, 0, "{output:#?}");
    }
}
