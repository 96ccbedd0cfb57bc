//! Tests the memory that the runtime keeps for a user across tasks.

use std::sync::Arc;

use stormlab_ports::{MemoryRecord, Ports, RecordStatus};

use crate::fake::{FakePorts, build_task, compile, run_plan, run_plan_with};

const PLAN: &str = "plan: {agent: a}, agents: {a: {}}";

#[tokio::test(start_paused = true)]
async fn a_follow_up_sees_its_thread_and_another_user_does_not() {
    let (runtime, fake) = (compile(PLAN).unwrap(), Arc::new(FakePorts::default()));
    for task in [
        build_task("ann", "t", "Checkout is down"),
        build_task("ann", "t", "More"),
        build_task("bob", "t", "More"),
    ] {
        runtime.execute(task, Ports::new(fake.clone())).await.unwrap();
    }
    let request_text = fake.list_agent_requests("a");
    assert!(request_text[1].contains("Checkout is down") && request_text[1].contains("answer of a"));
    assert!(!request_text[2].contains("Checkout"));
}

#[tokio::test(start_paused = true)]
async fn failure_is_stored_without_its_error_text() {
    let (_, fake) = run_plan("plan: {agent: broken}, agents: {broken: {}}").await;
    let [record] = &fake.records.lock()[..] else { panic!("one record was expected") };
    assert_eq!(record.status, RecordStatus::Failed);
    assert!(record.text.contains("broken: the model failed") && !record.text.contains("SECRET"));
}

#[tokio::test(start_paused = true)]
async fn old_important_failure_is_recalled_despite_newer_records() {
    let build_record = |text: String, status, importance| MemoryRecord {
        user: "ann".into(),
        source: "old".into(),
        text: text.into(),
        status,
        importance,
    };
    let mut records = vec![build_record("the restart lost orders".into(), RecordStatus::Failed, 90)];
    records.extend((0..500).map(|n| build_record(format!("Help with note {n}."), RecordStatus::Fact, 30)));
    let (_, fake) =
        run_plan_with(PLAN, FakePorts { records: records.into(), ..FakePorts::default() }, None).await;
    let request_text = &fake.list_agent_requests("a")[0];
    assert!(
        request_text
            .contains("one past attempt that failed, which may not happen again: the restart lost orders")
    );
    assert!(request_text.contains("note 499.") && !request_text.contains("note 400."));
}
