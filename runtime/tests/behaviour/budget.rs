//! Tests how the workers of a workflow plan share a budget.

use stormlab_ports::Status;
use stormlab_runtime::{Defect, Failure, Limit};

use crate::fake::{FakePorts, run_plan, run_plan_with};

fn build_five_worker_plan(tool: &str, limits: &str) -> String {
    format!(
        "plan: {{parallel: [{{agent: a}}, {{agent: a}}, {{agent: a}}, {{agent: a}}, {{agent: a}}]}},
        agents: {{a: {{may_use: [look]}}}}, tools: {{look: {{{tool}}}}}, limits: {{{limits}}}"
    )
}

#[tokio::test(start_paused = true)]
async fn three_of_five_workers_finish_on_a_budget_for_three() {
    let (report, fake) = run_plan(&build_five_worker_plan("", "model_calls: 6")).await;
    assert_eq!((report.status, fake.requests.lock().len()), (Status::Partial, 6));
    assert_eq!(report.conversations.iter().filter(|conversation| conversation.result.is_ok()).count(), 3);
    assert_eq!(run_plan(&build_five_worker_plan("", "model_calls: 10")).await.0.status, Status::Complete);
}

#[tokio::test(start_paused = true)]
async fn budget_is_exceeded_only_with_a_defect() {
    for defect in [Defect::LocalBudgets, Defect::CheckThenCharge] {
        let (_, fake) =
            run_plan_with(&build_five_worker_plan("", "model_calls: 6"), FakePorts::default(), Some(defect))
                .await;
        assert!(fake.requests.lock().len() > 6, "{defect}");
    }
}

#[tokio::test(start_paused = true)]
async fn tool_limits_hold_over_all_workers() {
    for (tool, limits) in [("max_calls: 2", ""), ("rate: {calls: 2, per: 1m}", ""), ("", "tool_calls: 2")] {
        assert_eq!(
            run_plan(&build_five_worker_plan(tool, limits)).await.1.count_events("run look"),
            2,
            "{tool}{limits}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn token_limit_blocks_next_call_and_keeps_finished_steps() {
    let (report, fake) = run_plan(&build_five_worker_plan("", "tokens: 50")).await;
    assert_eq!((&report.result, fake.requests.lock().len()), (&Err(Failure::LimitReached(Limit::Tokens)), 5));
    assert!(
        report
            .conversations
            .iter()
            .all(|conversation| &*conversation.tool_results[0].text == "result of look")
    );
}

#[tokio::test(start_paused = true)]
async fn each_allocation_gives_a_greedy_worker_a_different_share() {
    for (allocation, expected_call_count, expected_request_count) in
        [("equal", 6, 0), ("estimates", 9, 0), ("reserve", 11, 1)]
    {
        let (report, fake) = run_plan(&format!(
            "plan: {{parallel: [{{agent: endless}}, {{agent: modest}}]}}, tools: {{look: {{}}}},
            agents: {{endless: {{may_use: [look], estimate: 3}}, modest: {{}}}},
            limits: {{model_calls: 12, rounds: 50, allocation: {allocation}}}"
        ))
        .await;
        assert_eq!(
            (fake.list_agent_requests("endless").len(), report.budget_requests.len()),
            (expected_call_count, expected_request_count),
            "{allocation}"
        );
    }
}
