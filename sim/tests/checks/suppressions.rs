//! Tests that violations which a check cannot decide are suppressed: counted in the report, without failing the run.

use stormlab_sim::{Check, Run};

use crate::harness::*;

/// Whether the check `check_id` suppresses a violation in the run, for a reason that contains `reason_part`.
pub fn has_suppression(check_id: &'static str, reason_part: &'static str) -> impl Fn(&Run) -> bool {
    move |run| {
        let violations = Check::find_by_id(check_id).unwrap().evaluate_with_suppressions(run);
        violations
            .iter()
            .any(|violation| violation.suppression.is_some_and(|reason| reason.contains(reason_part)))
    }
}

async fn run_agent(app: App) -> Outcome {
    app.start_chat("lead", &["read"]).run_to_outcome().await
}

#[test]
fn wait_without_timeout_is_suppressed_if_no_deadline_is_declared() {
    for injection in ["fault: stall", "takes: 1h"] {
        run_scenario(&format!("{{tools: {{read: {{}}}}, script: [{{tool: read, {injection}}}]}}"), run_agent)
            .assert_run(has_suppression("hang", "no `deadline`"))
            .assert_no_findings();
    }
}

#[test]
fn task_queued_behind_an_unanswered_approval_request_is_not_a_deadlock() {
    let yaml = "{tasks: [{}, {overlap: true}], tools: {pay: {}}, script: [{tool: pay, fault: unanswered}]}";
    run_in_process(yaml, |app| async move {
        if app.shared_messages.lock().pop().is_some() {
            std::future::pending::<()>().await;
        }
        app.shared_messages.lock().push(Message::User("locked".into()));
        app.ports.approver.approve("pay", "{}").await;
        build_complete_outcome("")
    })
    .assert_run(has_suppression("hang", "queued"))
    .assert_no_findings();
}

#[test]
fn repetition_is_suppressed_if_no_round_limit_is_declared() {
    run_scenario("{tools: {read: {}}, script: [{behaves: polls, times: 8}, {behaves: repeats}]}", run_agent)
        .assert_run(has_suppression("oscillation", "`rounds`"))
        .assert_no_findings();
}
