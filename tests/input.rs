//! Equivalent scenario files give the same runs, and an invalid one exits with status 2, its location and the cause.
//!
//! In the YAML, `plan` is a workflow of agents, `may_use` lists an agent's tools, and `takes` is a tool's latency.

use crate::support::command::{Project, get_findings, resolve_repository_path};

const VALID_SCENARIO: &str = "\
input: Café is closed
plan:
  parallel: [{agent: nord}, {agent: süd}]
agents:
  nord: {may_use: [look]}
  süd: {may_use: [look]}
tools:
  look: {}
limits: {deadline: 10m}
";

fn compute_digest(name: &str, content: impl AsRef<[u8]>) -> String {
    let (output, scenarios) =
        Project::new().with_file(&format!("scenarios/{name}"), content).run_test(&["--seeds", "30"]);
    assert_eq!(output.code, 0, "{output:#?}");
    scenarios[0]["digest"].to_string()
}

fn get_error(content: impl AsRef<[u8]>) -> String {
    let output = Project::new().with_file("s.yaml", content).run_stormlab(&["test", "s.yaml"]);
    assert!(
        output.code == 2 && output.stderr.contains("s.yaml") && output.stderr.len() < 1500,
        "{output:#?}"
    );
    output.stderr
}

#[test]
fn encoding_line_endings_and_yaml_style_do_not_change_the_runs() {
    let expected_digest = compute_digest("s.yaml", VALID_SCENARIO);
    let utf16: Vec<u8> =
        format!("\u{feff}{VALID_SCENARIO}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(compute_digest("s.yaml", utf16), expected_digest);
    assert_eq!(compute_digest("Café.YML", VALID_SCENARIO), expected_digest);
    for text in [
        VALID_SCENARIO.replace('\n', "\r\n"),
        format!("\u{feff}{VALID_SCENARIO}"),
        format!(
            "---\n# why\n{}script:\n  # - {{shuffle: 1}}\n",
            VALID_SCENARIO.replace('\n', "  # note\n\n")
        ),
        VALID_SCENARIO.replace("nord: {", "nord: &both {").replace("süd: {may_use: [look]}", "süd: *both"),
        VALID_SCENARIO
            .replace("nord: {", "nord: &both {")
            .replace("süd: {may_use: [look]}", "süd: {<<: *both}"),
        VALID_SCENARIO.replace("look: {}", "look:"),
        VALID_SCENARIO.replace("10m", "600s"),
        VALID_SCENARIO.replace("10m", "10 min"),
        VALID_SCENARIO.replace("10m", "'9m 60s'"),
    ] {
        assert_eq!(compute_digest("s.yaml", &text), expected_digest, "{text}");
    }
    assert_ne!(compute_digest("s.yaml", VALID_SCENARIO.replace("10m", "9m")), expected_digest);
}

#[test]
fn one_anchor_may_be_used_any_number_of_times() {
    let build_scenario = |first_config: &str, other_config: &str| {
        let tools: String = (1..12_000).map(|index| format!("  t{index}: {other_config}\n")).collect();
        format!("plan: {{agent: a}}\nagents: {{a: {{may_use: [t0]}}}}\ntools:\n  t0: {first_config}\n{tools}")
    };
    let expected_digest = compute_digest("s.yaml", build_scenario("{takes: 1s}", "{takes: 1s}"));
    assert_eq!(compute_digest("s.yaml", build_scenario("&same {takes: 1s}", "*same")), expected_digest);
    assert_eq!(compute_digest("s.yaml", build_scenario("&same {takes: 1s}", "{<<: *same}")), expected_digest);
}

#[test]
fn an_invalid_file_is_rejected_with_the_location_and_the_cause() {
    for (text, location, cause) in [
        (VALID_SCENARIO.replace("limits", "limts"), ":9:1", "did you mean `limits`?"),
        (
            format!(
                "\u{feff}{}",
                VALID_SCENARIO.replace("süd: {may_use", "süd: {may_us").replace('\n', "\r\n")
            ),
            ":6:9",
            "did you mean `may_use`?",
        ),
        (format!("{VALID_SCENARIO}input: again"), ":10:1", "duplicate"),
        (VALID_SCENARIO.replace("  süd: {", "  nord: {"), ":6:3", "duplicate"),
        (VALID_SCENARIO.replace("10m", "600"), ":9:20", "needs a unit"),
        (VALID_SCENARIO.replace("10m", "soon"), ":9:20", "not a duration"),
        (VALID_SCENARIO.replace("[{agent: nord}, {agent: süd}]", "[]"), ":3:3", "at least one step"),
        (VALID_SCENARIO.replace("{agent: süd}", "{}"), ":3:", "a step needs one of"),
        (VALID_SCENARIO.replace("{agent: süd}", "{agent: süd, sequence: []}"), ":3:", "only one"),
        (VALID_SCENARIO.replace("{agent: süd}", "{agent: sud}"), ":3:30", "did you mean `süd`?"),
        (VALID_SCENARIO.replace("input: ", "input:\u{a0}"), "line 1", "no-break space"),
        (VALID_SCENARIO.replace("  süd: {", "\u{a0} süd: {"), "line 6", "no-break space"),
        (VALID_SCENARIO.replace("deadline: ", "deadline:\u{a0}"), "line 9", "no-break space"),
        (
            VALID_SCENARIO.replace("  süd: {", "  süd: {blocks_when: {unsafe: []}, "),
            ":6:",
            "at least one field",
        ),
        (format!("{VALID_SCENARIO}seeds: 0"), ":10:1", "at least 1"),
        (format!("{VALID_SCENARIO}---\n{VALID_SCENARIO}"), "", "document"),
        ("input: Go\ntarget: {command: [no-such-program]}".into(), ":2:1", "no-such-program"),
        ("# nothing yet".into(), "", "nothing to test"),
    ] {
        let error = get_error(&text);
        assert!(error.contains(location) && error.contains(cause), "{text}\n{error}");
    }
    assert!(
        !get_error(VALID_SCENARIO.replace("Café is", "Café\u{a0}is").replace("10m", "soon"))
            .contains("no-break")
    );
    assert!(get_error(b"input: ok\nname: caf\xe9\n").contains("line 2 is not UTF-8"));
}

#[test]
fn input_over_a_size_limit_is_rejected_with_a_short_error() {
    assert!(get_error(format!("input: {}", "a".repeat(9 << 20))).contains("limit of 8 MiB"));
    let build_nested_plan = |depth| {
        format!(
            "plan: {}{{agent: a}}{}\nagents: {{a: {{}}}}",
            "{sequence: [".repeat(depth),
            "]}".repeat(depth)
        )
    };
    assert!(get_error(build_nested_plan(10_000)).contains("limit"));
    compute_digest("s.yaml", build_nested_plan(25));
    let mut nested_aliases =
        String::from("tools:\n  t:\n    args:\n      a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    (1..12).for_each(|index| {
        nested_aliases +=
            &format!("      a{index}: &a{index} [{}]\n", vec![format!("*a{}", index - 1); 9].join(", "))
    });
    assert!(get_error(nested_aliases).contains("limit"));
}

#[test]
fn an_empty_or_missing_directory_is_an_error() {
    let project = Project::new().with_file("empty/notes.txt", "");
    for (path, cause) in [("empty", "empty holds no .yaml or .yml file"), ("gone", "cannot read gone")] {
        let output = project.run_stormlab(&["test", path]);
        assert!(output.code == 2 && output.stderr.contains(cause), "{output:#?}");
    }
}

#[test]
fn an_unwritable_output_is_an_error_before_any_work() {
    let project = Project::new().with_file("scenarios/s.yaml", VALID_SCENARIO).with_file("file", "");
    for (flag, path) in [
        ("--json", "file/r.json"),
        ("--junit", "scenarios"),
        ("--html", "file/a/r.html"),
        ("--out", "file"),
        ("--json", "scenarios/s.yaml"),
    ] {
        let output = project.run_stormlab(&["test", flag, path]);
        assert!(output.code == 2 && output.stdout.is_empty() && output.stderr.contains(path), "{output:#?}");
    }
}

#[test]
fn a_replay_file_of_version_1_still_opens_and_a_later_one_says_to_upgrade() {
    let replay_path = resolve_repository_path("tests/fixtures/saved/replay-v1.yaml");
    let (output, scenarios) = Project::new().run_test(&[&replay_path]);
    assert_eq!((output.code, &get_findings(&scenarios[0])[0]["check"]), (1, &"duplicate-effect".into()));
    let version_2_replay =
        std::fs::read_to_string(replay_path).unwrap().replace("version: 1", "version: 2\n  colour: blue");
    assert!(get_error(version_2_replay).contains("upgrade Stormlab"));
}

#[test]
fn short_forms_mean_the_same_as_lists_and_mappings() {
    let parse_scenario = |yaml: &str| yaml.parse::<stormlab::Scenario>().unwrap();
    for (short_form, long_form) in [
        ("tools: [a, b]", "tools: {a: {}, b: {}}"),
        ("tools: a, b", "tools: {a: {}, b: {}}"),
        (
            "agents: {x: {prompt: p, may_use: a, may_reach: x}}",
            "agents: {x: {prompt: p, may_use: [a], may_reach: [x]}}",
        ),
        ("agents:\n  x:\n    prompt: p\n    may_use: a, b", "agents: {x: {prompt: p, may_use: [a, b]}}"),
        (
            "target:\n  command: python app.py '<a b>' {input} 1",
            "target: {command: [python, app.py, <a b>, '{input}', 1]}",
        ),
        (
            "target: {command: run, reset: rm x, allow: 'db:1'}",
            "target: {command: [run], reset: [rm, x], allow: ['db:1']}",
        ),
        ("tasks: [{secrets: 'Doe, Ann'}]", "tasks: [{secrets: ['Doe, Ann']}]"),
    ] {
        assert_eq!(parse_scenario(short_form), parse_scenario(long_form));
    }
}

#[test]
fn a_rule_that_would_have_no_effect_is_an_error() {
    for (yaml, expected) in [
        ("tools:\n  pay:\n    approval:\n    effect: true", "write `required`"),
        ("tools:\n  pay:\n    audit:", "write `required`"),
        ("target: {command: [run]}\nlimits: {step: 1s}", "`step` limits one step of a `plan`"),
        ("target: {command: cat x | run}", "write [sh, -c"),
        ("target: {command: DEBUG=1 run}", "set `DEBUG` under `target.env`"),
        ("target: {command: run 'x}", "not closed"),
        ("target: {command: {run: x}}", "a command, such as [python, app.py]"),
        ("tools:\n  - pay: {effect: true}", "without the `-`"),
        ("agents: {x: {prompt: p, may_use: {a: b}}}", "a list of names"),
    ] {
        let message = get_error(yaml);
        assert!(message.contains(expected), "{yaml}\n{message}");
    }
}
