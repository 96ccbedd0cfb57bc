//! HTML reports, traces, annotations, shards and interruptions.
//!
//! A scenario's `plan` is a workflow of agents for the bundled runtime, and `--defect` enables a known bug in that
//! runtime.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::command::{BINARY, Project, get_findings, resolve_repository_path, run_command};

const MALICIOUS_TEXT: &str = "<img src=x onerror=alert(1)>&\"]]>\u{1b}[31m\n::error::";

/// A scenario in which every name and text contains markup, control characters and a workflow command.
fn create_injection_project() -> Project {
    let scenario = json!({
        "name": format!("../../{MALICIOUS_TEXT}"),
        "input": MALICIOUS_TEXT,
        "plan": {"parallel": [{"agent": MALICIOUS_TEXT}, {"agent": "other"}]},
        "agents": {MALICIOUS_TEXT: {"may_use": ["</script>"]}, "other": {"may_use": ["</script>"]}},
        "tools": {"</script>": {}},
    });
    Project::new().with_file("scenarios/a,b.yaml", scenario.to_string())
}

#[test]
fn every_output_escapes_user_text() {
    let project = create_injection_project();
    let arguments = ["test", "--defect", "shared-client", "--html", "r.html", "--junit", "r.xml"];
    let output = run_command(project.command(BINARY).args(arguments).env("GITHUB_ACTIONS", "true"));
    assert_eq!(output.code, 1, "{output:#?}");
    let (page, junit) = (project.read("r.html"), project.read("r.xml"));
    assert!(!page.contains("<img") && page.matches("</script>").count() == 1 && page.contains("&lt;img"));
    assert!(!junit.contains("<img") && !junit.contains('\u{1b}') && junit.contains("&lt;img"));
    assert!(!output.stdout.contains('\u{1b}'));

    let commands: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("::")).collect();
    let token = commands[0].strip_prefix("::stop-commands::").unwrap();
    assert_eq!(commands[1], format!("::{token}::"));
    assert!(
        commands[2..]
            .iter()
            .all(|line| line.starts_with("::error file=/") && line.contains("/scenarios/a%2Cb.yaml,line=1,")),
        "{commands:?}"
    );

    let replay_command = output.stdout.lines().find_map(|line| line.strip_prefix("  Replay: ")).unwrap();
    assert!(
        replay_command.starts_with("stormlab replay .stormlab/_")
            && project.run_shell(replay_command).code == 1,
        "{replay_command}"
    );
}

#[test]
fn an_annotation_has_the_line_of_the_violated_rule() {
    let path = resolve_repository_path("scenarios/governance/child-restarts-service.yaml");
    let project = Project::new().with_file("bad.yaml", "input: a\n\nlimts: {}");
    let output = run_command(
        project
            .command(BINARY)
            .args(["test", &path, "bad.yaml", "--defect", "unaudited-child"])
            .env("GITHUB_ACTIONS", "true"),
    );
    let line = std::fs::read_to_string(&path)
        .unwrap()
        .lines()
        .position(|line| line.starts_with("  restart_service:"))
        .unwrap()
        + 1;
    assert!(
        output.stdout.contains(&format!(",line={line},title=audit-gap::remediator's restart_service ran")),
        "{}",
        output.stdout
    );
    assert!(
        output.stdout.contains(&format!("::error file={},line=3,", project.path("bad.yaml").display())),
        "{}",
        output.stdout
    );
}

#[test]
fn colour_follows_the_terminal_and_the_environment() {
    let (project, path) =
        (Project::new(), resolve_repository_path("scenarios/control-flow/no-delegation.yaml"));
    let has_colour = |variables: &[(&str, &str)]| {
        let mut command = project.command(BINARY);
        run_command(command.args(["test", &path]).env_remove("NO_COLOR").envs(variables.iter().copied()))
            .stdout
            .contains('\u{1b}')
    };
    assert!(has_colour(&[("CLICOLOR_FORCE", "1")]));
    assert!(!has_colour(&[]) && !has_colour(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn merged_shards_equal_the_unsharded_run() {
    let uncalled_tool_scenario = "plan: {agent: a}\nagents: {a: {}}\ntools: {pay: {approval: required}}";
    let project = Project::new().with_file("unreached.yaml", uncalled_tool_scenario);
    let suite = resolve_repository_path("scenarios/governance");
    let test_arguments =
        ["test", &suite, "unreached.yaml", "--defect", "approval-reused", "--seeds", "60", "--generate", "6"];
    let unsharded = project
        .run_stormlab(&[&test_arguments[..], &["--json", "whole.json", "--html", "whole.html"]].concat());
    for index in 0..3 {
        project.run_stormlab(
            &[
                &test_arguments[..],
                &["--shard", &format!("{index}/3"), "--json", &format!("{index}.json"), "--out", "part"],
            ]
            .concat(),
        );
    }
    let merged = project.run_stormlab(&[
        "merge",
        "2.json",
        "0.json",
        "1.json",
        "--json",
        "merged.json",
        "--html",
        "merged.html",
    ]);
    assert_eq!((merged.code, unsharded.code), (1, 1), "{merged:#?}");
    assert!(merged.stdout.contains("INCONCLUSIVE  unreached"));
    assert_eq!(project.read("merged.json"), project.read("whole.json"));
    assert!(project.read("merged.html") == project.read("whole.html"));

    project.run_stormlab(
        &[&test_arguments[..6], &["2", "--generate", "6", "--shard", "1/3", "--json", "few.json"]].concat(),
    );
    for (files, cause) in [
        (&["0.json", "few.json", "2.json"][..], "--seeds 2 "),
        (&["0.json", "2.json"], "shard 1/3 is missing"),
        (&["0.json", "1.json", "1.json"], "shard 1/3 is given twice"),
        (&["whole.json"], "does not come from `stormlab test --shard`"),
    ] {
        let output = project.run_stormlab(&[&["merge"], files].concat());
        assert!(output.code == 2 && output.stderr.contains(cause), "{output:#?}");
    }
}

#[test]
fn a_run_exports_as_a_trace_whose_slices_do_not_overlap_on_a_track() {
    let project = Project::new();
    let path = resolve_repository_path("scenarios/control-flow/incident-fan-in.yaml");
    assert_eq!(project.run_stormlab(&["replay", &path, "--trace", "run.json"]).code, 0);
    let trace: Value = serde_json::from_str(&project.read("run.json")).unwrap();
    let slices: Vec<_> =
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    assert!(
        slices
            .iter()
            .any(|event| event["name"] == "search_logs" && event["ts"] == 500_000 && event["dur"] == 300_000)
    );
    let get_end_time = |event: &Value| event["ts"].as_u64().unwrap() + event["dur"].as_u64().unwrap();
    assert!(
        slices.windows(2).all(|pair| pair[0]["tid"] != pair[1]["tid"]
            || get_end_time(pair[0]) <= pair[1]["ts"].as_u64().unwrap())
    );
}

const INTERRUPTED_MESSAGE: &str = "the suite was interrupted before this scenario";

#[test]
fn an_interrupted_suite_writes_its_findings() {
    let scenario =
        std::fs::read_to_string(resolve_repository_path("scenarios/governance/child-restarts-service.yaml"))
            .unwrap();
    let endless_scenario = format!("{scenario}seeds: 1000000000000");
    let project = Project::new()
        .with_file("scenarios/a.yaml", scenario)
        .with_file("scenarios/b.yaml", &endless_scenario)
        .with_file("scenarios/c.yaml", endless_scenario);
    let arguments = ["test", "--defect", "unaudited-child", "--json", "r.json"];
    let mut child =
        project.command(BINARY).args(arguments).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    // Without a terminal, progress is logged as plain lines.
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.starts_with("b: ") && line.ends_with(" of 1000000000000 done")));
    assert_eq!(project.run_shell(&format!("kill -INT {}", child.id())).code, 0);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let report: Value = serde_json::from_str(&project.read("r.json")).unwrap();
    let [_, interrupted] = &report["scenarios"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(interrupted["notes"].to_string().contains("interrupted"), "{interrupted}");
    assert_eq!(report["errors"][0]["file"], "scenarios/c.yaml");
    assert_eq!(report["errors"][0]["message"], INTERRUPTED_MESSAGE);
    assert_eq!(
        project.run_stormlab(&["replay", get_findings(interrupted)[0]["replay"].as_str().unwrap()]).code,
        1
    );
}

#[test]
fn an_interrupted_shard_hides_no_finding_and_does_not_pass() {
    let file = resolve_repository_path("scenarios/governance/child-restarts-service.yaml");
    for (defect, interrupted_shard_count, expected_code) in [
        (&["--defect", "ungoverned-child"][..], 1, 1),
        (&[], 1, 3),
        (&["--defect", "ungoverned-child"], 2, 3),
    ] {
        let mut project = Project::new();
        for index in 1..=2 {
            let (shard, json) = (format!("{index}/2"), format!("{index}.json"));
            project.run_stormlab(&[&["test", &file, "--shard", &shard, "--json", &json], defect].concat());
            if index <= interrupted_shard_count {
                let mut shard_report: Value = serde_json::from_str(&project.read(&json)).unwrap();
                shard_report["shard"]["parts"][0]["result"] = serde_json::json!({"Err": INTERRUPTED_MESSAGE});
                project = project.with_file(&json, shard_report.to_string());
            }
        }
        let merged = project.run_stormlab(&["merge", "1.json", "2.json"]);
        assert_eq!(merged.code, expected_code, "{merged:#?}");
    }
}

#[test]
fn completions_include_the_options() {
    assert!(Project::new().run_stormlab(&["completions", "bash"]).stdout.contains("--defect"));
}

#[test]
fn the_html_timeline_labels_injected_events() {
    let scenario = "plan: {agent: a}
agents: {a: {may_use: [pay]}}
tools: {pay: {effect: true}}
promises: [crash-recovery]
script: [{tool: pay, kill: after}, {turn: 2, cancel: during}]
expect: [{outcome: {status: complete}}]";
    let project = Project::new().with_file("s.yaml", scenario);
    project.run_stormlab(&["test", "s.yaml", "--seed", "0", "--html", "r.html"]);
    let page = project.read("r.html");
    for label in ["kill", "redelivery", "cancel"] {
        assert!(page.contains(&format!(">{label}</button>")), "{label}");
    }
}

#[test]
#[ignore = "needs chromium on PATH; .ci/run installs it and runs this"]
fn in_a_browser_a_click_shows_the_messages_and_where_a_leak_came_from() {
    let names: Vec<_> = (0..500).map(|number| format!("analyst_{number}")).collect();
    let scenario = json!({
        "plan": {"parallel": names.iter().map(|name| json!({"agent": name})).collect::<Vec<_>>()},
        "agents": names.iter().map(|name| (name.clone(), json!({"may_use": ["read"]}))).collect::<serde_json::Map<_, _>>(),
        "tools": {"read": {}},
    });
    let project = Project::new().with_file("s.yaml", scenario.to_string());
    project.run_stormlab(&[
        "test",
        "s.yaml",
        "--seed",
        "0",
        "--defect",
        "shared-client",
        "--check",
        "state-leak",
        "--html",
        "r.html",
    ]);
    let click_script = "<script>
        const marks = () => document.querySelectorAll('.details mark').length > 0;
        const frame = document.querySelector('.chart').getBoundingClientRect();
        const violation = document.querySelector('button.violation').getBoundingClientRect();
        const seen = [document.querySelectorAll('.lane').length, frame.top <= violation.top && violation.bottom <= frame.bottom, marks()];
        document.querySelector('button.task').click();
        seen.push(marks());
        document.querySelector('button.source').click();
        document.body.textContent = 'SEEN ' + [...seen, marks()];
    </script>";
    let page = project.read("r.html") + click_script;
    let project = project.with_file("r.html", page);
    let output = project.run_shell(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=profile $([ $(id -u) = 0 ] && echo --no-sandbox) \
         --dump-dom \"file://$PWD/r.html\"",
    );
    assert!(
        output.stdout.contains("SEEN 502,true,true,false,true"),
        "{}\n{}",
        output.stderr,
        output.stdout.rsplit("<body>").next().unwrap()
    );
}

#[test]
fn the_tenth_annotation_lists_the_remaining_problems() {
    let mut project = Project::new();
    for index in 0..12 {
        project = project.with_file(&format!("scenarios/{index:02}.yaml"), "limts: {}");
    }
    let output = run_command(project.command(BINARY).arg("test").env("GITHUB_ACTIONS", "true"));
    let annotations: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("::error ")).collect();
    assert_eq!(annotations.len(), 10);
    assert!(
        annotations[9].contains("title=3 more problems") && annotations[9].contains("11.yaml:1"),
        "{output:#?}"
    );
}

#[test]
fn a_failed_write_to_stdout_is_an_error_and_a_closed_pipe_is_not() {
    let project =
        Project::new().with_file("scenarios/a.yaml", "{plan: {agent: a}, agents: {a: {}}, seeds: 1}");
    for arguments in ["test --json full.json", "schema", "--version", "serve"] {
        let output = project.run_shell(&format!("stormlab {arguments} > /dev/full"));
        assert!(
            output.code == 2 && output.stderr.contains("cannot write to stdout"),
            "{arguments}: {output:#?}"
        );
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = run_command(project.command(BINARY).args(["test", "--json", "closed.json"]).stdout(writer));
    assert_eq!(output.code, 0, "{output:#?}");
    assert_eq!(project.read("closed.json"), project.read("full.json"));
}
