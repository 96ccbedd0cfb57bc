//! Each run is a fork of a snapshot (the application's processes, suspended after start-up), and behaves like a new
//! process.
//!
//! A probe is the instrumentation library that reports an application's tasks, tools and approvals.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use stormlab::driver::Clock;
use stormlab::{Lab, Scenario};

use crate::support::application::{Application, build_scenario, get_outcome};

const VIRTUAL_CLOCK: Option<Clock> = Some(Clock::Virtual);

fn assert_each_outcome(scenario: Scenario, expected: &str) {
    let application = Application::with_clock(VIRTUAL_CLOCK, scenario.clone()).unwrap();
    for _ in 0..3 {
        assert_eq!(get_outcome(&application.run()).text, expected, "{:?}", scenario.target);
    }
}

fn assert_resources(resources: &[&str], expected: &str) {
    for resource in resources {
        assert_each_outcome(build_scenario(&["python3", "startup_resources.py", resource], ""), expected);
    }
}

#[test]
fn each_fork_has_its_own_threads_and_descriptors() {
    assert_each_outcome(build_scenario(&["node", "probed.mjs"], "input: check_fresh_state"), "forked");
    assert_resources(&["thread", "pipe", "filled_pipe", "event_counter", "blocked_reader"], "forked");
}

#[test]
fn each_fork_has_its_own_helper_processes() {
    assert_resources(
        &["helper", "helper_behind_shell", "socket_pair", "tcp_connection", "asyncio_helper"],
        "forked",
    );
}

#[test]
fn a_signal_to_a_helper_reaches_its_fork() {
    assert_resources(&["process_group", "process_handle", "zombie"], "forked");
}

#[test]
fn a_wait_for_any_child_sees_forks_and_real_children() {
    assert_resources(&["supervised_helper"], "forked");
}

#[test]
fn the_log_file_of_a_helper_is_rewound() {
    assert_resources(&["helper_log"], "forked");
}

#[test]
fn each_job_has_its_own_listener_on_a_fixed_port() {
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_resources(&["fixed_port"], "forked"));
        }
    });
}

#[test]
fn python_flushes_an_unclosed_file_at_exit() {
    let code = "import subprocess, sys
subprocess.run([sys.executable, '-c', 'out = open(\"out\", \"w\"); save = lambda: out.write(\"saved\"); save()'])
print(open('out').read())";
    assert_each_outcome(build_scenario(&["python3", "-c", code], ""), "saved");
}

#[test]
fn node_observes_the_exit_of_a_forked_helper() {
    let code = "const { readlinkSync } = require('node:fs');
const helper = require('node:child_process').spawn('sh', ['-c', 'read line; echo $line; exit 7']);
const startupProcess = readlinkSync('/proc/self');
require('stormlab').main(async () => {
  const [output, exit] = [helper.stdout.toArray(), require('node:events').once(helper, 'exit')];
  helper.stdin.write('echo\\n');
  return `${readlinkSync('/proc/self') !== startupProcess} ${(await exit)[0]} ${await output}`.trim();
});";
    assert_each_outcome(build_scenario(&["node", "-e", code], ""), "true 7 echo");
}

#[test]
fn start_up_is_repeated_if_forks_would_share_state() {
    assert_resources(&["source", "orphan", "database", "memory"], "started again");
}

#[test]
fn a_command_is_not_forked_after_its_first_model_call() {
    let scenario = build_scenario(&["python3", "-c", "import model; model.ask(model.ask('Go'))"], "");
    let application = Application::with_clock(VIRTUAL_CLOCK, scenario).unwrap();
    for _ in 0..3 {
        assert_eq!(application.run().iter_model_calls().count(), 2);
    }
}

#[test]
fn the_id_of_a_killed_fork_is_not_alive_after_the_restart() {
    let code = "import model, os, pathlib, stormlab
def handle(task):
    lock = pathlib.Path.home() / 'lock'
    if lock.exists():
        try: os.kill(int(lock.read_text()), 0)
        except ProcessLookupError: return 'stale lock'
    lock.write_text(str(os.getpid()))
    return model.ask(task.input)
stormlab.main(handle)";
    let scenario = build_scenario(&["python3", "-c", code], "script: [{kill: during, times: 1}]");
    assert_each_outcome(scenario, "stale lock");
}

#[test]
fn exit_of_a_fork_is_a_crash() {
    for (handler, expected_status) in
        [("crash", "exit status: 3"), ("terminate", "SIGTERM"), ("kill_group", "SIGKILL")]
    {
        let report = Application::with_clock(
            VIRTUAL_CLOCK,
            build_scenario(&["node", "probed.mjs"], &format!("input: {handler}")),
        )
        .unwrap()
        .explore();
        assert!(report.findings[0].violation.message.contains(expected_status), "{report}");
    }
}

#[test]
fn unread_probe_commands_reach_no_later_run() {
    let code = "import model, stormlab, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
async def handle(task): return model.ask(task.input, timeout=None)
stormlab.main(handle)";
    let tasks = "tasks: [{user: ann}, {user: bob, overlap: true}]\n";
    let application =
        Application::with_clock(VIRTUAL_CLOCK, build_scenario(&["python3", "-c", code], tasks)).unwrap();
    let stalled_scenario = build_scenario(&["unused"], &format!("{tasks}script: [{{fault: stall}}]"));
    let first_events = application.run().trace.events;
    assert_eq!(
        Lab::new(stalled_scenario).record_run(&application.target, 0).unwrap().iter_model_calls().count(),
        1
    );
    assert_eq!(format!("{:?}", application.run().trace.events), format!("{first_events:?}"));
}

#[test]
fn every_job_has_the_same_heap() {
    let code = "import stormlab
def handle(task):
    import decimal
    return str([id(value) for value in [[object() for _ in range(50)], bytes(700), decimal.Decimal(1)]])
stormlab.main(handle)";
    let application =
        Application::with_clock(VIRTUAL_CLOCK, build_scenario(&["python3", "-c", code], "")).unwrap();
    let read_heap = || get_outcome(&application.run()).text.clone();
    let heaps = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(read_heap)).map(|thread| thread.join().unwrap())
    });
    assert!(heaps.iter().all(|other| *other == read_heap()), "{heaps:?}");
}

#[test]
fn consumed_file_is_restored_for_the_next_run() {
    for consume_statement in ["queue.unlink()", "queue.write_text('')", "queue.write_text('one,')"] {
        let code = format!(
            "import stormlab, pathlib
queue = pathlib.Path('queue')
queue.write_text('one,two')
def handle(task):
    jobs = queue.read_text()
    {consume_statement}
    return jobs
stormlab.main(handle)"
        );
        let (directory, mut scenario) =
            (tempfile::tempdir().unwrap(), build_scenario(&["python3", "-c", &code], ""));
        scenario.target.as_mut().unwrap().dir = directory.path().into();
        let application = Application::with_clock(VIRTUAL_CLOCK, scenario).unwrap();
        for _ in 0..3 {
            assert_eq!(get_outcome(&application.run()).text, "one,two", "{consume_statement}");
        }
    }
}

#[test]
fn a_pipe_from_start_up_can_be_closed_with_a_custom_probe() {
    let code = "import json, os, select, socket
def send(**message):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ['STORMLAB_PROBE'])
    connection.sendall(json.dumps(message).encode() + b'\\n')
    select.select([connection], [], [])
    return connection, json.loads(connection.makefile().readline())
reader, writer = os.pipe()
task_connection, start = send(type='ready', process=os.getpid())
os.close(writer)
os.read(reader, 1)
send(type='outcome', task=start['id'], status='complete', text='closed', missing=[], effects=[])
task_connection.recv(1)";
    let application =
        Application::with_clock(VIRTUAL_CLOCK, build_scenario(&["python3", "-c", code], "")).unwrap();
    for _ in 0..2 {
        assert_eq!(get_outcome(&application.run()).text, "closed");
    }
}
