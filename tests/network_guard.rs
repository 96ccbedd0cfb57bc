//! The connection guard, an outbound connection filter, blocks the application's connections to unlisted servers. It is
//! on with either clock, and an application that would bypass it needs `target.unguarded`.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::net::TcpListener;
use std::process::Command;

use stormlab::Run;
use stormlab::Scenario;
use stormlab::driver::{Clock, Target};

use crate::support::application::{Application, FIXTURES, build_scenario, expect_error, get_outcome};

const REAL_CLOCK: Option<Clock> = Some(Clock::Real);

fn bind_listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// A program that runs `prelude`, and prints whether it can connect to each of `ports`.
fn build_connect_scenario(ports: &[u16], prelude: &str) -> Scenario {
    let code = format!(
        "import socket, struct\n{prelude}\nprint(*(socket.socket().connect_ex(('127.0.0.1', port)) == 0 for port in {ports:?}))"
    );
    build_scenario(&["python3", "-c", &code], "")
}

fn with_allowed_server(mut scenario: Scenario, server: String) -> Scenario {
    scenario.target.as_mut().unwrap().allow.push(server);
    scenario
}

fn has_refusal_note(run: &Run, address: &str) -> bool {
    run.notes.iter().any(|note| note.contains(&format!("was refused {address}")))
}

#[test]
fn the_guard_is_on_with_the_real_clock_and_after_a_fallback() {
    let (listener, port) = bind_listener();
    let kernel_timer =
        "socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack('ll', 1, 0))";
    for (clock, prelude) in [(REAL_CLOCK, ""), (None, kernel_timer)] {
        let application = Application::with_clock(clock, build_connect_scenario(&[port], prelude)).unwrap();
        let run = application.run();
        assert_eq!((application.target.clock(), &*get_outcome(&run).text), (Clock::Real, "False"));
        assert!(has_refusal_note(&run, &format!("127.0.0.1:{port}")), "{:?}", run.notes);
    }
    assert!(listener.accept().is_err());
}

#[test]
fn only_listed_servers_are_allowed() {
    let ((_allowed_listener, allowed_port), (other_listener, other_port)) =
        (bind_listener(), bind_listener());
    for host in ["127.0.0.1", "localhost"] {
        let scenario = with_allowed_server(
            build_connect_scenario(&[allowed_port, other_port], ""),
            format!("{host}:{allowed_port}"),
        );
        assert_eq!(get_outcome(&Application::new(scenario).run()).text, "True False");
    }
    assert!(other_listener.accept().is_err());
}

#[test]
fn name_lookups_are_refused_unless_the_name_is_listed() {
    let build_lookup_scenario = |function| build_scenario(&["python3", "lookups.py", function], "");
    let run_scenario = |scenario| Application::with_clock(REAL_CLOCK, scenario).unwrap().run();
    for function in ["getaddrinfo", "getaddrinfo_a", "gethostbyname", "gethostbyname2", "gethostbyname_r"] {
        assert!(has_refusal_note(&run_scenario(build_lookup_scenario(function)), "127.1"), "{function}");
    }
    for function in ["res_query", "res_search"] {
        assert!(has_refusal_note(&run_scenario(build_lookup_scenario(function)), "xxxx"), "{function}");
    }
    for scenario in [
        build_lookup_scenario("localhost"),
        with_allowed_server(build_lookup_scenario("getaddrinfo"), "127.1:80".into()),
    ] {
        let run = run_scenario(scenario);
        assert!(run.notes.is_empty() && get_outcome(&run).text.contains("127.0.0.1"), "{:?}", run.notes);
    }
}

#[test]
fn a_static_program_needs_an_opt_in() {
    let program = format!("{}/unguarded_static", env!("CARGO_TARGET_TMPDIR"));
    let mut compiler = Command::new("cc");
    assert!(
        compiler
            .args([&format!("{FIXTURES}/static.c"), "-static", "-o", &program])
            .status()
            .unwrap()
            .success()
    );
    let renamed = format!("exec -a esbuild-transform {program}");
    for command in [&[&*program][..], &["sh", "-c", &program], &["env", &program], &["bash", "-c", &renamed]]
    {
        let mut scenario = build_scenario(command, "");
        for clock in [None, REAL_CLOCK] {
            let error = expect_error(clock, scenario.clone());
            assert!(
                error.contains("is statically linked") && error.contains("`target.unguarded: true`"),
                "{error}"
            );
        }
        scenario.target.as_mut().unwrap().unguarded = true;
        let application = Application::with_clock(REAL_CLOCK, scenario).unwrap();
        assert_eq!(get_outcome(&application.run()).text, "slept");
        assert!(application.target.notes()[0].contains("`target.unguarded` is set"));
    }
}
