//! Tests how the `crash` check finds the exception in an outcome or in the output of a process that exited. `crash?` is
//! a suppressed violation: one that the check could not decide.

use crate::failure_causes::fail_with;
use crate::harness::*;

#[test]
fn a_finding_quotes_the_exception_or_else_the_last_line() {
    for (text, expected) in [
        (
            "ValidationError: 1 error\n\nage\n  not an integer\n  See the manual",
            "ValidationError: 1 error age not an integer",
        ),
        ("MaxTurnsExceeded: 10 turns\nin lead", "MaxTurnsExceeded: 10 turns in lead"),
        (
            "exit 1\napp.js:3\nTypeError: x is null\n    at run (app.js:3)\nNode.js v26",
            "TypeError: x is null",
        ),
        (
            "exit 1\nRangeError [ERR_OUT_OF_RANGE]: offset\n    at read (fs.js:1)",
            "RangeError [ERR_OUT_OF_RANGE]: offset",
        ),
        ("exit 1\nmy_app.StopException\n  File \"app.py\"", "my_app.StopException"),
        (
            "Traceback (most recent call last):\nKeyError: 'a'\nTraceback (most recent call last):\nOSError: b",
            "OSError: b",
        ),
        ("step one\nWarning: low stock\nout of stock\n\n", "out of stock"),
        ("Error handling started\nout of stock", "out of stock"),
        ("note: step one\nout of stock", "out of stock"),
        ("", "no message"),
    ] {
        let runs = run_in_process("{}", move |_| async move { Outcome::new(Status::Failed, text) });
        let violations = stormlab_sim::Check::find_by_id("crash").unwrap().evaluate(&runs);
        assert_eq!(violations[0].message, format!("the task failed with no fault injected: {expected}"));
    }
}

#[test]
fn the_exception_that_ended_the_task_decides_whether_it_is_a_programming_error() {
    for (text, expected) in [
        ("TypeError: x is null\n    at run (app.js:3)\nNode.js v26", "crash/failed"),
        (
            "Traceback (most recent call last):\nOSError: a\nTraceback (most recent call last):\nKeyError: 'b'",
            "crash/failed",
        ),
        (
            "Traceback (most recent call last):\nKeyError: 'a'\nTraceback (most recent call last):\nOSError: b",
            "",
        ),
    ] {
        fail_with("fault: reset", text).assert_violations(expected);
    }
}

#[test]
fn an_exit_without_an_exception_is_suppressed_only_if_the_process_was_idle() {
    // The task ends at 0.5 s, and a process is idle from 12 s after that.
    for (exit_time, message, expected) in [
        (Millis(12_500), "exit status 0", "crash/panic"),
        (Millis(12_501), "exit status 0", "crash?"),
        (Millis(60_000), "exit status 1\nValueError: closed pool", "crash/panic"),
    ] {
        let process = Process { has_timer: true, exit: Some((exit_time, message)), ..Process::DEFAULT };
        run_as_process(
            "{}",
            process,
            |app| async move { app.start_chat("lead", &[]).run_to_outcome().await },
        )
        .assert_violations(expected);
    }
}
