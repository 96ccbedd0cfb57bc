//! Tests the control flow of workflow plans. In their YAML, `shared` shows a tool's results to every agent,
//! `safe_result` replaces a failed child's error, and `expands` lets an agent split its goal into sub-goals.

use stormlab_ports::{Outcome, Status};
use stormlab_runtime::{Failure, Limit};
use tokio::time::Instant;

use crate::fake::run_plan;

#[tokio::test(start_paused = true)]
async fn joins_and_policies_decide_the_status() {
    let agents = "agents: {a: {}, b: {}, broken: {}, stalled: {}, broken_extra: {policy: optional},
        broken_key: {required: true}, copy: {policy: redundant}, broken_copy: {policy: redundant},
        broken_writer: {policy: effectful}}";
    let cases: [(&str, Status, &[&str]); 11] = [
        ("sequence: [{agent: broken}, {agent: a}]", Status::Failed, &["broken", "a"]),
        ("sequence: [{agent: broken_extra}, {agent: a}]", Status::Complete, &["broken_extra"]),
        ("sequence: [{agent: broken_copy}, {agent: copy}]", Status::Complete, &["broken_copy"]),
        ("fallback: [{agent: broken_key}, {agent: a}, {agent: b}]", Status::Complete, &["broken_key"]),
        ("fallback: [{agent: broken_writer}, {agent: a}]", Status::Failed, &["broken_writer", "a"]),
        ("parallel: [{agent: a}, {agent: broken}]", Status::Partial, &["broken"]),
        ("parallel: [{agent: stalled}, {agent: broken_key}]", Status::Failed, &["stalled", "broken_key"]),
        ("parallel: [{agent: copy}, {agent: broken_copy}]", Status::Complete, &["broken_copy"]),
        ("any: [{agent: stalled}, {agent: a}]", Status::Complete, &["stalled"]),
        ("majority: [{agent: a}, {agent: stalled}, {agent: b}]", Status::Complete, &["stalled"]),
        ("majority: [{agent: a}, {agent: broken}]", Status::Partial, &["broken"]),
    ];
    for (plan, status, missing) in cases {
        let outcome = Outcome::from(run_plan(&format!("plan: {{{plan}}}, {agents}")).await.0);
        assert_eq!(outcome.status, status, "{plan}");
        assert_eq!(outcome.missing.unwrap(), missing, "{plan}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_step_sees_answers_and_shared_results_only() {
    let (_, fake) = run_plan(
        "plan: {sequence: [{parallel: [{agent: a}, {agent: broken}]}, {agent: b}]},
        agents: {a: {may_use: [own, common]}, broken: {policy: optional}, b: {}},
        tools: {own: {}, common: {shared: true}}",
    )
    .await;
    let request_text = &fake.list_agent_requests("b")[0];
    for text in ["answer of a", "result of common", "broken gave no answer"] {
        assert!(request_text.contains(text), "{request_text}");
    }
    assert!(!request_text.contains("result of own") && !request_text.contains("SECRET"), "{request_text}");
}

#[tokio::test(start_paused = true)]
async fn each_time_limit_ends_a_stall_and_is_named() {
    for (key, limit) in [("call", Limit::Call), ("step", Limit::Step), ("deadline", Limit::Deadline)] {
        let start_time = Instant::now();
        let plan = format!("plan: {{agent: stalled}}, agents: {{stalled: {{}}}}, limits: {{{key}: 20s}}");
        assert_eq!(run_plan(&plan).await.0.result, Err(Failure::TimedOut(limit)));
        assert_eq!(start_time.elapsed().as_secs(), 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_cannot_delegate_and_its_failure_is_a_tool_failure() {
    let (report, fake) = run_plan(
        "plan: {agent: lead},
        agents: {lead: {may_use: [broken]}, broken: {may_use: [deeper], required: true}, deeper: {}},
        tools: {broken: {delegates: true, safe_result: nothing found}, deeper: {delegates: true}}",
    )
    .await;
    assert!(fake.list_agent_requests("broken")[0].contains("tools: []"));
    assert!(fake.list_agent_requests("lead")[1].contains("nothing found"));
    assert_eq!((report.status, report.needs_review), (Status::Partial, true));
}

#[tokio::test(start_paused = true)]
async fn a_sub_goal_sees_its_own_goal_and_earlier_answers() {
    let (report, fake) = run_plan("plan: {agent: a}, agents: {a: {expands: true}}").await;
    let second_goal_request = &fake.list_agent_requests("a")[2];
    assert!(
        second_goal_request.contains("right")
            && second_goal_request.contains("answer of a")
            && !second_goal_request.contains("left"),
        "{second_goal_request}"
    );
    assert_eq!((report.status, report.conversations.len()), (Status::Complete, 3));
}

#[tokio::test(start_paused = true)]
async fn every_loop_ends_without_progress() {
    let declarations = "agents: {worker: {}, rejecting: {}, endless: {}, endless_poller: {may_use: [poll]}},
        tools: {poll: {}}, limits: {rounds: 2}";
    for (plan, looping_agent) in [
        ("review: {producer: worker, critic: rejecting}", "worker"),
        ("supervise: {supervisor: endless, workers: [worker]}", "worker"),
        ("agent: endless_poller", "endless_poller"),
    ] {
        let (report, fake) = run_plan(&format!("plan: {{{plan}}}, {declarations}")).await;
        assert_eq!(
            (report.status, report.result),
            (Status::Partial, Err(Failure::LimitReached(Limit::Rounds)))
        );
        assert_eq!(fake.list_agent_requests(looping_agent).len(), 3, "{plan}");
    }
}

#[tokio::test(start_paused = true)]
async fn handoff_cycle_without_progress_ends() {
    let (report, _) = run_plan(
        "plan: {agent: a}, agents: {a: {may_use: [b]}, b: {may_use: [a]}},
        tools: {a: {handoff: true}, b: {handoff: true}}, limits: {rounds: 2}",
    )
    .await;
    assert_eq!((report.result, report.conversations.len()), (Ok("answer of b".into()), 4));
}
