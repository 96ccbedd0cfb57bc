//! Applications whose state is in a real PostgreSQL or Redis server, on the virtual clock.

use crate::support::agents::{AgentScenario, assert_contains};
use crate::support::database::Database;
use crate::support::packages;

const TASKS: &str = "
tasks:
  - {input: What do I owe?, user: ann, thread: billing}
  - {input: And what do I owe?, user: bob, thread: billing}
";
/// A minute of virtual time passes, and the one-second timeouts on the database never expire.
const STALL: &str = "
script: [{task: 1, fault: stall}]
expect: [{outcome: {task: 1, status: failed}}, {outcome: {task: 2, status: complete}}]
";

/// Tests the chat application on `database`. `reset_command` clears it before each run (`target.reset`).
fn check_store(store: &str, database: &Database, reset_command: &str) {
    let (python, port) = (packages::install("examples/requirements.txt").join("bin/python"), database.port);
    let target_keys =
        format!("command: [{python:?}, stored_chat.py, '{port}', {store}], allow: ['localhost:{port}']");
    let keys_with_reset = format!("{target_keys}, reset: {reset_command:?}");

    let report = AgentScenario::new(&keys_with_reset, "", &[TASKS, STALL].concat()).expect_pass("--seeds 1");
    assert!(report["virtual_seconds"].as_f64().unwrap() > 60.0, "{report:#}");
    AgentScenario::new(&keys_with_reset, "", TASKS).expect_pass("--seeds 3");
    AgentScenario::new(&keys_with_reset, "shared-key", TASKS).expect_finding("--seeds 2", "state-leak");
    assert_contains(AgentScenario::new(&target_keys, "", TASKS).expect_error(), "target.reset");
}

#[test]
fn application_with_postgres_runs_on_virtual_time() {
    let database = Database::start_postgres("CREATE TABLE answers (id serial, key text, answer text)");
    let reset_command = format!("psql -h 127.0.0.1 -p {} -U postgres -c 'TRUNCATE answers'", database.port);
    check_store("postgres", &database, &reset_command);
}

#[test]
fn application_with_redis_runs_on_virtual_time() {
    let database = Database::start_redis();
    check_store("redis", &database, &format!("redis-cli -p {} flushall", database.port));
}
