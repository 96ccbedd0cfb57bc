//! Virtual time gives a correct and deterministic test result, or reports that it does not support the application
//! under test (the target).
//!
//! The probe is the library with which an application reports its tasks and tools to Stormlab.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::collections::BTreeSet;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::process::Command;

use stormlab::Scenario;
use stormlab::driver::{Clock, Target};
use stormlab::ports::Millis;

use crate::support::application::{
    Application, FIXTURES, build_scenario, expect_error, get_outcome, with_variable,
};
use crate::support::packages;

const VIRTUAL_CLOCK: Option<Clock> = Some(Clock::Virtual);

fn build_python_scenario(name: &str) -> Scenario {
    build_scenario(&["python3", "clock_cases.py"], &format!("input: {name}"))
}

fn build_node_scenario(handler: &str) -> Scenario {
    build_scenario(&["node", "probed.mjs"], &format!("input: {handler}"))
}

fn compile_c_scenario(name: &str, flags: &[&str]) -> Scenario {
    let program = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    let source = format!("{FIXTURES}/{name}.c");
    assert!(
        Command::new("cc")
            .args([&source, "-pthread", "-o", &program])
            .args(flags)
            .status()
            .unwrap()
            .success()
    );
    build_scenario(&[&program], "")
}

fn run_and_get_text(scenario: Scenario) -> String {
    get_outcome(&Application::with_clock(VIRTUAL_CLOCK, scenario).unwrap().run()).text.clone()
}

fn expect_hang_message(scenario: Scenario) -> String {
    let report = Application::with_clock(VIRTUAL_CLOCK, scenario).unwrap().explore();
    let [finding] = &report.findings[..] else { panic!("{report}") };
    assert_eq!(finding.violation.cause.check, "hang");
    finding.violation.message.clone()
}

/// Asserts that 60 runs are identical. Four run at a time, which loads two cores and compares four process snapshots.
fn assert_deterministic(scenario: Scenario) {
    let application = Application::with_clock(VIRTUAL_CLOCK, scenario).unwrap();
    let record_result =
        || Some(application.run()).map(|run| (run.digest().0, get_outcome(&run).text.clone()));
    let run_batch = || (0..15).flat_map(|_| record_result()).collect::<Vec<_>>();
    let results: BTreeSet<_> = std::thread::scope(|scope| {
        [0; 4].map(|_| scope.spawn(run_batch)).into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(results.len(), 1, "{results:#?}");
    assert!(
        results.iter().all(|(_, text)| text.contains(" 17672")),
        "the output has no virtual date: {results:?}"
    );
}

macro_rules! clock_case_tests {
    ($($name:ident: $expected:literal,)*) => {$(
        #[test]
        fn $name() {
            assert_eq!(run_and_get_text(build_python_scenario(stringify!($name))), $expected);
        }
    )*};
}

clock_case_tests! {
    pingpong: "0.0 s",
    pingpong_over_pipes: "0.0 s",
    wnohang: "0.0 s",
    nagle: "answered",
    large_request: "answered",
    own_servers: "0.0 s",
    alarm: "90.0 s",
    timed_waits: "100.5 s",
    spin_on_the_clock: "2.0 s",
    spin_on_the_loop: "0.3 s",
    filtered_environment: "120.0 s",
    orphan: "50.0 s",
    busy_grandchild: "0.0 s",
    other_process: "30.0 s",
    many_threads: "1.0 s",
    signal_to_a_sleeping_thread: "1.0 s",
}

#[test]
fn condition_variables_and_cancelled_threads() {
    assert_eq!(run_and_get_text(compile_c_scenario("threads", &[])), "32 s");
}

#[test]
fn timed_locks_and_internal_calls_of_glibc_are_virtual() {
    let scenario = compile_c_scenario("timed_waits", &["-O1", "-D_FORTIFY_SOURCE=2"]);
    let text = run_and_get_text(scenario.clone());
    assert!(text.starts_with("ok 1, timeout 61, timeout 121, timeout 181, ok 200, ok 200,"), "{text}");
    assert_eq!(run_and_get_text(scenario), text);
}

#[test]
fn a_stalled_call_takes_the_sdk_half_an_hour() {
    let python = packages::install("tests/sdk/requirements.txt").join("bin/python");
    let stalled_scenario = build_scenario(
        &[python.to_str().unwrap(), "openai_default_timeout.py"],
        "script: [{fault: stall, times: 3}]",
    );
    let run = Application::with_clock(VIRTUAL_CLOCK, stalled_scenario).unwrap().run();
    assert_eq!(get_outcome(&run).text, "APITimeoutError: Request timed out.");
    assert_eq!(run.iter_model_calls().count(), 3);
    assert!(
        (Millis::seconds(1801)..Millis::seconds(1802)).contains(&run.trace.tasks.raw[0].end().unwrap().time)
    );
}

#[test]
fn deadlocks_are_proven() {
    for scenario in [
        build_python_scenario("deadlock_in_asyncio"),
        build_python_scenario("deadlock_in_threads"),
        build_node_scenario("deadlock"),
    ] {
        assert!(expect_hang_message(scenario).contains("no operation was pending (a proven deadlock"));
    }
}

#[test]
fn a_heartbeat_leaves_a_hang_unproven() {
    let scenario_without_probe =
        build_scenario(&["python3", "-c", "import time\nwhile True: time.sleep(60)"], "");
    for scenario in [build_python_scenario("heartbeat"), scenario_without_probe] {
        assert!(expect_hang_message(scenario).contains("not a proven deadlock"));
    }
}

#[test]
fn asyncio_is_deterministic() {
    assert_deterministic(build_python_scenario("racing_tasks"));
}

#[test]
fn threads_are_deterministic() {
    assert_deterministic(build_python_scenario("racing_threads"));
}

#[test]
fn node_is_deterministic() {
    assert_deterministic(build_node_scenario("racing"));
}

#[test]
fn forked_and_new_processes_get_the_same_random_numbers() {
    let forked = run_and_get_text(build_python_scenario("racing_threads"));
    for resource in ["thread", "database"] {
        assert_eq!(
            run_and_get_text(with_variable(
                build_python_scenario("racing_threads"),
                "STARTUP_RESOURCE",
                resource
            )),
            forked,
            "{resource}"
        );
    }
}

#[test]
fn outside_servers_are_refused_and_reported() {
    let directory = tempfile::tempdir().unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = tcp.local_addr().unwrap();
    let (udp, unix) =
        (UdpSocket::bind(address).unwrap(), UnixListener::bind(directory.path().join("db")).unwrap());
    let scenario = with_variable(build_python_scenario("outside_servers"), "OUTSIDE_PORT", address.port());
    let mut scenario = with_variable(scenario, "OUTSIDE_PATH", directory.path().join("db").display());

    let run = Application::new(scenario.clone()).run();
    assert_eq!(get_outcome(&run).text, "5 refused");
    assert!(run.notes.iter().any(|note| note.contains(&format!("refused {address}"))), "{:?}", run.notes);
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).and(unix.set_nonblocking(true)).unwrap();
    assert!(tcp.accept().is_err() && udp.recv(&mut [0]).is_err() && unix.accept().is_err());

    scenario.target.as_mut().unwrap().allow.push(address.to_string());
    let allowed = Application::new(scenario);
    assert_eq!(get_outcome(&allowed.run()).text, "1 refused");
    assert!(allowed.target.notes()[0].contains(&format!("may connect to {address}")));
}

#[test]
fn unsupported_targets_fall_back_to_the_real_clock() {
    let mut static_program = compile_c_scenario("static", &["-static"]);
    static_program.target.as_mut().unwrap().unguarded = true;
    for (scenario, cause) in [
        (static_program, "`static` does not load the preloaded library"),
        (build_python_scenario("socket_timeout"), "SO_RCVTIMEO"),
        (
            build_python_scenario("unintercepted_timeout"),
            "waits with a timeout that the preloaded library cannot intercept",
        ),
    ] {
        assert!(expect_error(VIRTUAL_CLOCK, scenario.clone()).contains(cause), "{cause}");
        let application = Application::new(scenario);
        assert_eq!(application.target.clock(), Clock::Real);
        assert!(application.target.notes()[0].contains(cause));
        assert!(application.explore().findings.is_empty());
    }
}

#[test]
fn too_many_waiting_threads_are_refused() {
    let error = expect_error(VIRTUAL_CLOCK, compile_c_scenario("too_many_threads", &[]));
    assert!(error.contains("more than 4096 waiting threads"), "{error}");
}

#[test]
fn busy_wait_on_a_flag_is_an_error_and_not_a_finding() {
    let error = expect_error(None, build_python_scenario("spin_on_a_flag"));
    assert!(error.starts_with("the target is in a busy loop") && error.ends_with("about to spin"), "{error}");
}
