//! Applications that are tested with no change to their code: HTTP services, and commands that read standard input.
//!
//! In a tool's configuration, `effect` means that it has a side effect, and `returns` is a fixed result that replaces
//! its body. A fault plan is one run's injected faults; a report's `coverage` counts those `planned` and run (`made`),
//! and its `choices` counts each kind of injected fault.

use crate::support::agents::{AgentScenario, assert_contains};

const COMMAND: &str = r#"command: [python3, service.py, "{port}"], instrument: true"#;
const CHAT: &str = r#"path: /chat, headers: {X-User: "{user}"}, body: {message: "{input}"}"#;
const TWO_USERS: &str = "
tasks: [{input: 'Where is my \"booking\" {user}?', user: ann}, {input: Any news?, user: bob}]
tools: {find_booking: {}}
";
const REFUNDS: &str = "tools: {issue_refund: {effect: true, approval: required}}";

fn build_service(http_keys: &str, flags: &str, other_keys: &str) -> AgentScenario {
    AgentScenario::new(&format!("{COMMAND}, http: {{{http_keys}}}"), flags, other_keys)
}

#[test]
fn correct_service_passes_every_fault_plan_with_any_job_count() {
    let service = build_service(&format!("{CHAT}, ready: /health"), "calls-model-at-start", TWO_USERS);
    let report = service.expect_pass("");
    assert_eq!(report["coverage"]["made"], report["coverage"]["planned"]);
    assert!(report["coverage"]["choices"].to_string().contains("cancel"), "{report:#}");
    let compute_digest = |jobs| {
        service.project.run_test(&["scenario.yaml", "--seeds", "30", "--jobs", jobs]).1[0]["digest"].take()
    };
    assert_eq!(compute_digest("1"), compute_digest("2"));
}

#[test]
fn shared_history_is_a_leak() {
    build_service(CHAT, "shared-history", TWO_USERS).expect_finding("", "state-leak");
}

#[test]
fn each_user_has_their_own_cookies() {
    let http_keys = r#"path: /chat, body: {message: "{input}"}"#;
    build_service(&format!("{http_keys}, session: /login"), "", TWO_USERS).expect_pass("--seeds 3");
    build_service(http_keys, "", TWO_USERS).expect_finding("", "state-leak");
}

#[test]
fn disconnecting_cancels_unless_the_scenario_says_otherwise() {
    let tools = "tools: {issue_refund: {effect: true}}";
    build_service(CHAT, "ignores-disconnect", tools).expect_finding("", "orphan-work");
    build_service(&format!("{CHAT}, cancels: false"), "ignores-disconnect", tools).expect_pass("--seeds 45");
}

#[test]
fn streamed_answer_is_reassembled_and_an_error_event_fails_the_task() {
    let script = "
script: [{task: 1, says: The gate is B12}, {task: 2, fault: server-error}]
expect: [{outcome: {task: 1, status: complete, contains: The gate is B12}}, {outcome: {task: 2, status: failed}}]
";
    build_service(&CHAT.replace("/chat", "/stream"), "", &format!("{TWO_USERS}{script}"))
        .expect_pass("--seeds 3");
}

#[test]
fn returns_replaces_the_body_of_an_instrumented_function() {
    let tools = "tools: {issue_refund: {effect: true, returns: {status: refunded}}}";
    build_service(CHAT, "real-refund", tools).expect_pass("--seeds 20");
    build_service(CHAT, "real-refund", "tools: {issue_refund: {effect: true}}").expect_finding("", "crash");
}

#[test]
fn ag_ui_interrupt_is_an_approval() {
    let http_keys = "path: /agui, protocol: ag-ui";
    build_service(http_keys, "", REFUNDS).expect_pass("--seeds 60");
    build_service(http_keys, "no-tool-events", REFUNDS).expect_pass("--seeds 30");
    build_service(http_keys, "ignores-denial", REFUNDS).expect_finding("", "approval-bypass");
}

#[test]
fn fixed_port_is_redirected_once_it_is_declared() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let build_scenario =
        |keys: &str| AgentScenario::new(&format!("command: [python3, service.py, '{port}']{keys}"), "", "");
    // The port is in use, so only a redirected `bind` succeeds.
    build_scenario(&format!(", http: {{{CHAT}, port: {port}}}")).expect_pass("--seeds 3");
    drop(listener);
    assert_contains(
        build_scenario(&format!(", http: {{{CHAT}}}")).expect_error(),
        &format!("target.http.port: {port}"),
    );
    assert_contains(build_scenario("").expect_error(), "describe its requests under `target.http`");
}

#[test]
fn broken_service_gets_an_error_that_names_the_cause_and_is_not_left_running() {
    let ready = format!("{CHAT}, ready: /health");
    for (http_keys, flag, expected_texts) in [
        (CHAT, "never-listens", ["never became ready", "does not listen"]),
        (CHAT, "dies-at-start", ["before it was ready", "no configuration file"]),
        (&ready, "unhealthy", ["never became ready", "status 503"]),
        (&ready.replace("health", "missing"), "", ["GET /missing", "status 404"]),
        (&CHAT.replace("/chat", "/missing"), "", ["request to /missing failed", "status 404"]),
        (CHAT, "not-http", ["response is not HTTP", "scenario.yaml"]),
        (CHAT, "dies-on-request", ["exit status: 1", "out of memory"]),
        ("path: /health, protocol: ag-ui", "", ["request to /health failed", "status 503"]),
        ("path: /openapi.json, protocol: ag-ui", "", ["not an AG-UI event stream", "status 200"]),
    ] {
        let tag = format!("broken-service-{}", std::process::id());
        let target_keys =
            format!(r#"command: [python3, service.py, "{{port}}", {tag}], http: {{{http_keys}}}"#);
        let scenario = AgentScenario::new(&target_keys, flag, "");
        let error = scenario.expect_error();
        expected_texts.into_iter().for_each(|text| assert_contains(&error, text));
        let read_command_line =
            |entry: std::fs::DirEntry| std::fs::read_to_string(entry.path().join("cmdline"));
        let mut command_lines = std::fs::read_dir("/proc").unwrap().flatten().flat_map(read_command_line);
        assert!(command_lines.all(|line| !line.contains(&tag)), "{flag}");
    }
}

#[test]
fn every_run_reads_the_task_from_standard_input() {
    let target_keys = r#"command: [python3, payments.py, "{id}"], stdin: "Invoice: {input}\n""#;
    let keys = "input: number 1042\ntools: {pay_invoice: {effect: true, approval: required}}
invariants: [{count: {of: {event: request, text: 'Invoice: number 1042'}, at_least: 1}}]";
    AgentScenario::new(target_keys, "", keys).expect_pass("--seeds 10");
}
