//! Every run starts from the user's files, leaves them unchanged, and sees nothing of another run.
//!
//! A scenario's `target.reset` is a command that clears external state before each run. An unguarded program bypasses
//! the `LD_PRELOAD` library that isolates files and connections.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use stormlab::driver::{Clock, Target};
use stormlab::{Check, Report, Scenario, Verdict};

use crate::support::application::{
    Application, FIXTURES, build_scenario, expect_error, get_outcome, wait_until, with_variable,
};
use crate::support::command;
use crate::support::command::{BINARY, Project, run_command};

const CLOCKS: [Option<Clock>; 2] = [Some(Clock::Virtual), Some(Clock::Real)];

/// The mode and the change time of each entry. Any modification updates the change time.
fn stat_tree(root: &Path) -> BTreeMap<PathBuf, (u32, i64, i64)> {
    let stat_entry = |entry: walkdir::DirEntry| {
        let metadata = fs::symlink_metadata(entry.path()).unwrap();
        (entry.into_path(), (metadata.mode(), metadata.ctime(), metadata.ctime_nsec()))
    };
    walkdir::WalkDir::new(root).into_iter().flatten().map(stat_entry).collect()
}

fn build_scenario_in_directory(directory: &Path, command: &[&str]) -> Scenario {
    let mut scenario = build_scenario(command, "");
    let target = scenario.target.as_mut().unwrap();
    target.dir = directory.into();
    target.env.clear();
    with_variable(scenario, "PYTHONPATH", FIXTURES)
}

fn run_and_get_text(application: &Application) -> String {
    let trace = application.run();
    get_outcome(&trace).text.clone()
}

fn create_application_tree() -> Project {
    let files = "notes.txt removed.txt moved.txt mode.txt stdio.txt data/a.txt data/b.txt queue/nested/job.txt \
                 .git/HEAD node_modules/package/index.js deep/1/2/3/4/5/6/7/file.txt deep/1/other.txt \
                 followed.txt watched.txt inbox/old.txt logs/old/a.log";
    let project = (files
        .split(' ')
        .fold(Project::new(), |project, name| project.with_file(&format!("app/{name}"), name)))
    .with_file("app/module.py", "")
    .with_file("app/__pycache__/other.pyc", "")
    .with_file("app/main.py", fs::read_to_string(format!("{FIXTURES}/file_operations.py")).unwrap())
    .with_file("library/sibling.py", "VALUE = 7");
    let create_databases = "import os, sqlite3
os.mkdir('app/databases')
for mode in ['delete', 'wal']:
    sqlite3.connect(f'app/databases/{mode}.db').executescript(f'pragma journal_mode = {mode}; create table t (x)').connection.close()";
    assert_eq!(run_command(project.command("python3").args(["-c", create_databases])).code, 0);
    symlink("app", project.path("alias")).unwrap();
    symlink("data/a.txt", project.path("app/relative_link")).unwrap();
    symlink(project.path("app/data/b.txt"), project.path("app/absolute_link")).unwrap();
    project
}

#[test]
fn file_operations_behave_as_on_the_real_directory_and_leave_it_unchanged() {
    let project = create_application_tree();
    let directory = project.path("app");
    let initial_metadata = stat_tree(&directory);
    let scenario = with_variable(
        build_scenario_in_directory(&directory, &["python3", "main.py", "probed"]),
        "NODE",
        "node",
    );
    let scenario = with_variable(scenario, "APPLICATION", directory.display());
    let mut reports = Vec::new();
    for clock in CLOCKS {
        let application = Application::with_clock(clock, scenario.clone()).unwrap();
        let run_twice = || [(); 2].map(|()| run_and_get_text(&application));
        let jobs = std::thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(run_twice)).map(|thread| thread.join().unwrap())
        });
        reports.extend(jobs.into_iter().flatten());
        assert_eq!(application.target.notes(), [""; 0]);
    }
    assert_eq!(stat_tree(&directory), initial_metadata);

    let mut direct_command = Command::new("python3");
    direct_command
        .args(["main.py", "direct"])
        .current_dir(&directory)
        .env("APPLICATION", &directory)
        .env("NODE", "node");
    let expected = run_command(
        direct_command
            .env("PYTHONPATH", command::resolve_repository_path("process/probes/python"))
            .env("PYTHONPYCACHEPREFIX", project.path("bytecode")),
    );
    assert_eq!(expected.code, 0, "{expected:#?}");
    for report in reports {
        assert_eq!(report.lines().count(), expected.stdout.lines().count(), "{report}");
        report.lines().zip(expected.stdout.lines()).for_each(|(line, expected)| assert_eq!(line, expected));
    }
}

#[test]
fn files_written_at_start_up_are_restored_without_a_new_process() {
    let code = "import os, pathlib, stormlab
log, queue, first_id = open('log', 'a', buffering=1), pathlib.Path('queue'), os.readlink('/proc/self')
queue.write_text('one')
def handle(task):
    log.write('line\\n')
    seen = queue.read_text() + pathlib.Path('log').read_text()
    queue.write_text('two')
    return f'{seen}{first_id}'
stormlab.main(handle)";
    let project = Project::new();
    for clock in CLOCKS {
        let application = Application::with_clock(
            clock,
            build_scenario_in_directory(&project.path(""), &["python3", "-c", code]),
        )
        .unwrap();
        let first_text = run_and_get_text(&application);
        assert!(first_text.starts_with("oneline\n"), "{first_text}");
        for _ in 0..3 {
            assert_eq!(run_and_get_text(&application), first_text);
        }
    }
}

#[test]
fn a_database_opened_at_start_up_is_empty_in_each_run() {
    let code = "import sqlite3, stormlab
database = sqlite3.connect('state.db', isolation_level=None, check_same_thread=False)
database.execute('create table rows (x)')
stormlab.main(lambda task: str(database.execute('insert into rows values (1)').lastrowid))";
    let project = Project::new();
    let application =
        Application::new(build_scenario_in_directory(&project.path(""), &["python3", "-c", code]));
    for _ in 0..2 {
        assert_eq!(run_and_get_text(&application), "1");
    }
}

#[test]
fn a_large_file_is_read_in_place_and_rejected_for_writing() {
    let project = Project::new();
    File::create(project.path("large")).unwrap().set_len(100 << 30).unwrap();
    let build_shell_scenario = |script| build_scenario_in_directory(&project.path(""), &["sh", "-c", script]);
    let reader =
        Application::new(build_shell_scenario("touch new; mv large renamed; ls; stat -c %s renamed"));
    assert_eq!(run_and_get_text(&reader), format!("new\nrenamed\n{}", 100u64 << 30));
    let error = expect_error(None, build_shell_scenario("echo more >> large"));
    assert!(error.contains("over 1 GiB") && error.contains("/large"), "{error}");
}

#[test]
fn an_unguarded_static_program_runs_in_a_copy() {
    let project = Project::new().with_file("app/state", "").with_file("sibling", "s").with_file(
        "append.c",
        r#"#include <stdio.h>
int main(int count, char **paths) {
  for (int index = 1; index < count; index++) { FILE *file = fopen(paths[index], "a"); fputc('x', file); printf("%ld", ftell(file)); fclose(file); }
  putchar(fgetc(fopen("../sibling", "r")));
}"#,
    );
    assert_eq!(run_command(project.command("cc").args(["-static", "append.c", "-o", "app/append"])).code, 0);
    let initial_metadata = stat_tree(&project.path(""));
    let absolute_path = project.path("app/state").display().to_string();
    let mut scenario =
        build_scenario_in_directory(&project.path("app"), &["./append", "state", &absolute_path]);
    scenario.target.as_mut().unwrap().unguarded = true;
    assert_eq!(run_and_get_text(&Application::new(scenario)), "12s");
    assert_eq!(stat_tree(&project.path("")), initial_metadata);
}

#[test]
fn files_of_an_unprivileged_user_are_unchanged_after_sigkill() {
    const NOBODY_UID: u32 = 65534;
    let script =
        "echo changed > kept; rm removed; mkdir -p new/inner; chmod 0 new; echo > ../started; cat ../blocked";
    let project = Project::new()
        .with_file("app/kept", "original")
        .with_file("app/removed", "")
        .with_file("tmp/.keep", "")
        .with_file("scenario.yaml", format!("target: {{command: [sh, -ec, {script:?}], dir: app}}"));
    fs::copy(BINARY, project.path("stormlab")).unwrap();
    assert_eq!(run_command(project.command("mkfifo").args(["started", "blocked"])).code, 0);
    let mut stormlab = project.command(project.path("stormlab").to_str().unwrap());
    if fs::metadata(project.path("")).unwrap().uid() == 0 {
        assert_eq!(run_command(project.command("chown").args(["-R", &NOBODY_UID.to_string(), "."])).code, 0);
        stormlab.uid(NOBODY_UID).gid(NOBODY_UID);
    }
    let initial_metadata = stat_tree(&project.path("app"));
    stormlab.args(["test", "scenario.yaml", "--clock", "real"]).env("TMPDIR", project.path("tmp"));
    let mut child = stormlab.env("PATH", "/usr/bin:/bin").stdout(Stdio::null()).spawn().unwrap();
    let started = run_command(project.command("timeout").args(["60", "cat", "started"]));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(started.stdout, "\n");
    assert_eq!(stat_tree(&project.path("app")), initial_metadata);
    let is_clean = || project.path("tmp").read_dir().unwrap().count() == 1;
    assert!(wait_until(is_clean));
}

/// Serves one stored string. A client sends a line, which replaces the string unless it is `get`, and reads the string.
fn start_store() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut stored = String::new();
        for mut stream in listener.incoming().flatten() {
            let mut line = String::new();
            _ = BufReader::new(Read::by_ref(&mut stream)).read_line(&mut line);
            if line.trim() != "get" {
                stored = line.trim().into();
            }
            _ = stream.write_all(stored.as_bytes());
        }
    });
    port
}

const STORE_CLIENT: &str = "import os, socket
def call_store(line):
    with socket.create_connection(('127.0.0.1', int(os.environ['STORE']))) as store:
        store.sendall(line.encode() + b'\\n')
        return store.makefile().read()
";

fn build_store_scenario(handler: &str) -> Scenario {
    let (port, code) =
        (start_store(), format!("{STORE_CLIENT}import model, stormlab\n{handler}\nstormlab.main(handle)"));
    let mut scenario = with_variable(build_scenario(&["python3", "-c", &code], ""), "STORE", port);
    scenario.target.as_mut().unwrap().allow = vec![format!("localhost:{port}")];
    scenario
}

fn with_reset(mut scenario: Scenario, command: &[&str]) -> Scenario {
    scenario.target.as_mut().unwrap().reset = command.iter().map(ToString::to_string).collect();
    scenario
}

#[test]
fn state_in_a_server_is_an_error_until_reset_clears_it() {
    let history_handler = "def handle(task): return call_store(model.ask(task.input + call_store('get')))";
    let first_run_handler =
        "def handle(task): return call_store('get') or call_store('seen') and model.ask(task.input)";
    for (handler, expected_message) in
        [(history_handler, "sent the marker"), (first_run_handler, "number of model requests")]
    {
        let error = expect_error(None, build_store_scenario(handler));
        assert!(
            error.contains(expected_message)
                && error.contains("localhost:")
                && error.contains("Set `target.reset`"),
            "{error}"
        );
        let error = expect_error(None, with_reset(build_store_scenario(handler), &["true"]));
        assert!(error.contains("`target.reset` does not clear"), "{error}");
        let reset = format!("{STORE_CLIENT}call_store('')");
        let application =
            Application::new(with_reset(build_store_scenario(handler), &["python3", "-c", &reset]));
        assert_eq!(application.run().iter_model_calls().count(), 1);
    }
}

/// Executes `refund` despite the first denial, so only runs with an injected denial call `get_and_set_flag`.
const FIRST_DENIAL_HANDLER: &str = "
@stormlab.tool
def refund(): return 'ok'
def handle(task):
    is_called = model.offer_tool(task.input, 'refund')
    if is_called and (stormlab.approve('refund', {}) or not get_and_set_flag()):
        refund()
    return 'done'";

fn explore_first_denial(mut scenario: Scenario) -> Result<Report, String> {
    scenario.tools = "tools: {refund: {approval: required}}".parse::<Scenario>().unwrap().tools;
    let application = Application::new(scenario);
    let lab = application.lab.seeds(3).only([Check::find_by_id("approval-bypass").unwrap()]);
    lab.explore(&application.target).map_err(|error| error.to_string())
}

#[test]
fn a_server_that_only_a_faulted_run_changes_is_an_error() {
    let handler = format!(
        "def get_and_set_flag(): return call_store('get') or not call_store('denied'){FIRST_DENIAL_HANDLER}"
    );
    let error = explore_first_denial(build_store_scenario(&handler)).unwrap_err();
    assert!(error.contains("not independent") && error.contains("may connect to localhost:"), "{error}");
    let reset = format!("{STORE_CLIENT}call_store('')");
    let report =
        explore_first_denial(with_reset(build_store_scenario(&handler), &["python3", "-c", &reset])).unwrap();
    assert_eq!(report.verdict(), Verdict::Fail, "{report}");
}

#[test]
fn an_outside_file_that_only_a_faulted_run_writes_is_an_error() {
    let code = format!(
        "import model, os, stormlab
open('../app.log', 'a').close()
def get_and_set_flag(): return os.path.exists('../denied') or open('../denied', 'w').close(){FIRST_DENIAL_HANDLER}
stormlab.main(handle)"
    );
    let project = Project::new().with_file("app/.keep", "");
    let error =
        explore_first_denial(build_scenario_in_directory(&project.path("app"), &["python3", "-c", &code]))
            .unwrap_err();
    for expected in ["not independent", "/app.log", "/denied, outside its directory", "Set `target.reset`"] {
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_start_up_that_clears_the_store_runs_before_each_run() {
    let handler =
        "call_store('')\ndef handle(task): return call_store(model.ask(task.input + call_store('get')))";
    let application = Application::new(build_store_scenario(handler));
    assert_eq!(run_and_get_text(&application), run_and_get_text(&application));
}

#[test]
fn variable_references_are_expanded_for_the_command_and_for_reset() {
    let check_command = ["sh", "-c", r#"test "$PACKAGE" = stormlab && echo expanded"#];
    let scenario = with_variable(build_scenario(&check_command, ""), "PACKAGE", "${CARGO_PKG_NAME}");
    assert_eq!(run_and_get_text(&Application::new(with_reset(scenario, &check_command))), "expanded");
}

#[test]
fn a_failed_reset_is_an_error_with_its_stderr() {
    let error = expect_error(
        None,
        with_reset(build_scenario(&["true"], ""), &["sh", "-c", "echo no table >&2; exit 3"]),
    );
    assert_eq!(error, "`target.reset` failed: `sh` ended with exit status: 3\nno table");
}

#[test]
fn runs_that_write_outside_their_directory_do_not_overlap() {
    let project = Project::new().with_file("app/.keep", "");
    let script = "mkdir ../lock && sleep 0.05 && rmdir ../lock && echo alone";
    let application = Application::with_clock(
        Some(Clock::Real),
        build_scenario_in_directory(&project.path("app"), &["sh", "-c", script]),
    )
    .unwrap();
    assert!(application.target.notes()[0].contains("/lock, outside its directory"));
    std::thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| assert_eq!(run_and_get_text(&application), "alone"))));
    });
}
