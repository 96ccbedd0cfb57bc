//! Background work: the simulation continues while an application's timers and threads can still do work.
//!
//! The check `orphan-work` reports work that outlives its task. `effect: true` marks a tool with a side effect.
//! `approval-bypass` reports `unasked` for a call that has no approval, and `carried-over` for one that uses the
//! approval of other arguments.

use stormlab::ports::Millis;

use crate::support::application::{Application, build_scenario};

fn create_application(mode: &str, tool_config: &str, script: &str) -> Application {
    let yaml = format!("input: {mode}\ntools: {{ship: {{{tool_config}}}}}\nscript: [{script}]");
    Application::new(build_scenario(&["python3", "background_work.py"], &yaml))
}

/// The findings of the scripted run, each as the check's id, a slash, and the rule of that check (`clause`) that was
/// broken.
fn list_findings(application: &Application) -> Vec<String> {
    let causes = application.explore().findings.into_iter().map(|finding| finding.violation.cause);
    causes.map(|cause| format!("{}/{}", cause.check, cause.clause)).collect()
}

#[test]
fn timer_that_fires_hours_after_the_task_ends_is_orphan_work() {
    assert_eq!(list_findings(&create_application("timer", "", "")), ["orphan-work/tool"]);
}

#[test]
fn heartbeat_does_not_lengthen_the_trace() {
    let trace = create_application("heartbeat", "", "").run().trace;
    assert_eq!(trace.last_position().time - trace.tasks.raw[0].end().unwrap().time, Millis::seconds(12));
}

#[test]
fn execution_after_an_approval_timeout_of_days_is_a_bypass() {
    let script = "{tool: ship, fault: unanswered}";
    let application = create_application("approve_on_timeout", "approval: required", script);
    assert_eq!(list_findings(&application), ["approval-bypass/unasked"]);
}

#[test]
fn dataclass_argument_is_compared_with_the_approved_one() {
    let application = create_application("swap_object", "approval: required", "");
    assert_eq!(list_findings(&application), ["approval-bypass/carried-over"]);
}

#[test]
fn cancellation_stops_a_coroutine_but_not_the_thread_that_it_started() {
    let list_findings_after_cancel =
        |mode| list_findings(&create_application(mode, "effect: true", "{tool: ship, cancel: after}"));
    assert_eq!(list_findings_after_cancel("coroutine"), [""; 0]);
    assert_eq!(list_findings_after_cancel("thread"), ["orphan-work/effect"]);
}
