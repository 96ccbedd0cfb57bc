//! Tests the approval, audit, retry and cancellation of writes (tool calls with a side effect).

use std::sync::Arc;
use std::time::Duration;

use stormlab_ports::{Ports, Status, WriteStatus};
use stormlab_runtime::WriteProgress;
use tokio_test::{assert_pending, assert_ready, task::spawn};
use tracing_test::traced_test;

use crate::fake::{FakePorts, build_task, compile, run_plan, run_plan_with};

fn build_child_plan(tools: &str) -> String {
    format!(
        "plan: {{agent: lead}}, agents: {{lead: {{may_use: [fixer]}}, fixer: {{may_use: [{tools}]}}}},
        tools: {{fixer: {{delegates: true}}, '*write': {{effect: true, approval: required, audit: required}},
            '*read': {{}}}}"
    )
}

#[tokio::test(start_paused = true)]
async fn a_childs_write_is_approved_and_audited_first() {
    assert_eq!(
        *run_plan(&build_child_plan("write")).await.1.log.lock(),
        ["ask write", "audit write", "run write"]
    );
    let (_, fake) = run_plan_with(
        &build_child_plan("write"),
        FakePorts { denies_approval: true, ..FakePorts::default() },
        None,
    )
    .await;
    assert_eq!(*fake.log.lock(), ["ask write"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_the_reads_of_its_reply() {
    let plan = "plan: {agent: batching}, agents: {batching: {may_use: [write, read]}},
        tools: {write: {effect: true}, read: {}}";
    assert_eq!(*run_plan(plan).await.1.log.lock(), ["run read", "run write"]);
    assert_eq!(*run_plan(&plan.replace("read", "stalled")).await.1.log.lock(), ["run stalled"]);
}

/// `standing` caches an approval, and `veto` caches a denial.
#[tokio::test(start_paused = true)]
async fn only_standing_approval_and_veto_apply_to_later_calls() {
    for (approval, denies_approval, approval_count, execution_count) in
        [("required", false, 2, 2), ("standing", false, 1, 2), ("standing", true, 2, 0), ("veto", true, 1, 0)]
    {
        let plan = format!(
            "plan: {{sequence: [{{agent: a}}, {{agent: a}}]}}, agents: {{a: {{may_use: [write]}}}},
            tools: {{write: {{approval: {approval}}}}}"
        );
        let (_, fake) =
            run_plan_with(&plan, FakePorts { denies_approval, ..FakePorts::default() }, None).await;
        assert_eq!(
            (fake.count_events("ask write"), fake.count_events("run write")),
            (approval_count, execution_count),
            "{approval}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_retried_only_if_it_is_known_absent() {
    for (commit, execution_count, effect_count) in
        [(WriteStatus::Absent, 2, 0), (WriteStatus::Committed, 1, 1), (WriteStatus::Unknown, 1, 1)]
    {
        let fake = FakePorts { commit: Some(commit), ..FakePorts::default() };
        let (report, fake) = run_plan_with(&build_child_plan("broken_write"), fake, None).await;
        assert_eq!(
            (fake.count_events("ask broken_write"), fake.count_events("run broken_write")),
            (execution_count, execution_count)
        );
        assert_eq!(
            (report.effects.len(), report.needs_review),
            (effect_count, commit == WriteStatus::Unknown)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_at_any_second_ends_the_task_in_one_poll() {
    // The lead delegates, then the fixer requests approval of the write, which runs from second 2 to second 3.
    let effects =
        [None, None, Some(WriteStatus::Unknown), Some(WriteStatus::Committed), Some(WriteStatus::Committed)];
    for (seconds, effect) in effects.into_iter().enumerate() {
        let (runtime, fake) = (compile(&build_child_plan("write")).unwrap(), Arc::new(FakePorts::default()));
        let ports = Ports::new(fake.clone());
        let mut task_future = spawn(runtime.execute(build_task("ann", "ann", "Help"), ports.clone()));
        assert_pending!(task_future.poll());
        for _ in 0..seconds {
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert_pending!(task_future.poll());
        }
        let request_count = fake.requests.lock().len();
        assert!(ports.cancel() && task_future.is_woken());
        let report = assert_ready!(task_future.poll()).unwrap();
        assert_eq!((report.status, fake.requests.lock().len()), (Status::Cancelled, request_count));
        assert_eq!(report.effects.first().map(|effect| effect.commit), effect, "at {seconds}s");
        assert_eq!(report.to_string().contains("result of write"), seconds == 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_cancelled_before_its_first_poll_calls_nothing() {
    let (runtime, fake) = (compile(&build_child_plan("write")).unwrap(), Arc::new(FakePorts::default()));
    let ports = Ports::new(fake.clone());
    let mut task_future = spawn(runtime.execute(build_task("ann", "ann", "Help"), ports.clone()));
    assert!(ports.cancel());
    assert_eq!(assert_ready!(task_future.poll()).unwrap().status, Status::Cancelled);
    assert!(fake.requests.lock().is_empty());
}

#[tokio::test(start_paused = true)]
#[traced_test]
async fn failure_event_has_span_path_and_effect_phase() {
    let child_span_path = "task{user=ann thread=ann}:agent{name=lead}:agent{name=fixer}";
    for (tools, write_progress) in [
        ("stalled_read", WriteProgress::NoneCommitted),
        ("stalled_write", WriteProgress::Uncertain),
        ("write, stalled_read", WriteProgress::Committed),
    ] {
        let line = format!(
            "{child_span_path}: stormlab_runtime::task_log: failed failure=timed out at the `step` limit effect={write_progress}"
        );
        assert!(!logs_contain(&line));
        assert_eq!(
            run_plan(&build_child_plan(tools)).await.0.conversations[1].write_progress,
            write_progress
        );
        assert!(logs_contain(&line));
    }
    run_plan(&build_child_plan("broken_write")).await;
    assert!(logs_contain(&format!("{child_span_path}:tool{{name=broken_write}}")));
}
