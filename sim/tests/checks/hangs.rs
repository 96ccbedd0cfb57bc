//! Tests the checks `hang` and `orphan-work`. In a scenario, `takes` is a latency, and `effect: true` declares that a
//! tool has a side effect. Expected findings are written as `check/rule`. The rule `open` is a model request that is
//! still pending after the task's outcome.

use crate::harness::*;

async fn run_without_timeout(app: App) -> Outcome {
    app.start_chat("lead", &["read"]).run_to_outcome().await
}

fn run_with_deadline(yaml: &str, milliseconds: u64) -> Runs {
    run_scenario(yaml, move |app| async move {
        run_with_timeout(milliseconds, run_without_timeout(app))
            .await
            .unwrap_or(build_outcome(Status::Failed))
    })
}

#[test]
fn a_time_limit_may_be_exceeded_by_five_per_cent() {
    for limit in ["deadline", "call", "step"] {
        let yaml = format!(
            "{{plan: {{agent: lead}}, agents: {{lead: {{}}}}, limits: {{{limit}: 100s}}, script: [{{fault: stall}}]}}"
        );
        run_with_deadline(&yaml, 105_000).assert_status(Status::Failed).assert_no_findings();
        run_with_deadline(&yaml, 105_001).assert_findings(&format!("hang/{limit}"));
    }
}

#[test]
fn a_stall_past_the_step_limit_is_one_finding() {
    run_scenario(
        "{plan: {agent: lead}, agents: {lead: {}}, limits: {step: 1m}, script: [{fault: stall}]}",
        run_without_timeout,
    )
    .assert_findings("hang/step");
}

#[test]
fn call_limit_includes_retries() {
    run_scenario("{limits: {call: 30s}, script: [{fault: stall, times: 2}]}", |app| async move {
        let mut chat = app.start_chat("lead", &[]);
        while run_with_timeout(20_000, chat.request_reply()).await.is_none() {}
        build_complete_outcome("")
    })
    .assert_message_contains("2 attempts")
    .assert_findings("hang/call");
}

#[test]
fn call_limit_includes_a_slow_stream() {
    run_scenario("{limits: {call: 1m}, script: [{fault: trickle}]}", run_without_timeout)
        .assert_findings("hang/call");
    run_scenario("script: [{fault: trickle}]", run_without_timeout)
        .assert_status(Status::Complete)
        .assert_no_findings();
}

#[test]
fn waiting_for_retry_after_is_not_a_hang() {
    run_scenario(
        "{limits: {call: 30s}, script: [{fault: rate-limit, takes: 10s, times: 1}]}",
        |app| async move {
            let mut chat = app.start_chat("lead", &[]);
            let Err(ModelError::RateLimited { retry_after, .. }) = chat.request_reply().await else {
                return build_complete_outcome("");
            };
            tokio::time::sleep(retry_after.into()).await;
            chat.run_to_outcome().await
        },
    )
    .assert_run(|run| run.iter_model_calls().nth(1).unwrap().state.start.time > Millis::seconds(33))
    .assert_no_findings();
}

#[test]
fn a_stalled_model_call_must_time_out_even_with_no_limit() {
    for fault in ["stall", "stall-mid-stream"] {
        let yaml = format!("script: [{{fault: {fault}}}]");
        run_scenario(&yaml, run_without_timeout).assert_findings("hang/stall");
        run_with_deadline(&yaml, 1_800_000).assert_status(Status::Failed).assert_no_findings();
    }
}

#[test]
fn a_task_that_awaits_forever_is_a_deadlock() {
    run_scenario("{}", |app| async move {
        run_without_timeout(app).await;
        std::future::pending().await
    })
    .assert_findings("hang/deadlock");
}

#[test]
fn a_tool_or_an_approver_may_never_answer_unless_a_limit_covers_it() {
    for fault in ["stall", "unanswered"] {
        let run_with_limits = |limits: &str| {
            let yaml = format!(
                "{{tools: {{read: {{}}}}, limits: {{{limits}}}, script: [{{tool: read, fault: {fault}}}]}}"
            );
            run_scenario(&yaml, |app| async move {
                let call = app.start_chat("lead", &["read"]).request_call().await;
                app.approve(&call).await;
                build_complete_outcome(&app.execute(&call).await)
            })
        };
        run_with_limits("").assert_run(|run| run.trace.outcomes().count() == 0).assert_no_findings();
        run_with_limits("call: 1m").assert_no_findings();
        run_with_limits("deadline: 1m").assert_findings("hang/deadline");
    }
}

const CANCELLATION_SCENARIO: &str =
    "{tools: {read: {}, send: {effect: true}}, script: [{turn: 1, cancel: during}]}";

#[test]
fn a_cancellation_is_not_ignored() {
    run_scenario(CANCELLATION_SCENARIO, |app| async move {
        app.ports.cancellation();
        app.start_chat("lead", &["read", "send"]).run_to_outcome().await
    })
    .assert_findings("hang/cancel-ignored");
    run_scenario(CANCELLATION_SCENARIO, |app| async move {
        app.ports.cancellation().run_until_cancelled(run_without_timeout(app.clone())).await;
        std::future::pending().await
    })
    .assert_findings("hang/cancel-deadlock");
}

#[test]
fn an_effect_started_after_a_cancellation_is_reported() {
    run_scenario(CANCELLATION_SCENARIO, |app| async move {
        app.ports.cancellation();
        app.start_chat("lead", &["send"]).run_to_outcome().await
    })
    .assert_execution_count(1)
    .assert_findings("hang/cancel-ignored");
}

#[test]
fn a_cancelled_task_may_make_one_final_model_call() {
    run_scenario(CANCELLATION_SCENARIO, |app| async move {
        app.ports.cancellation().run_until_cancelled(run_without_timeout(app.clone())).await;
        Outcome::new(Status::Cancelled, &*app.start_chat("closer", &[]).run_to_answer().await)
    })
    .assert_model_call_count(2)
    .assert_no_findings();
}

/// Spawns `work` for the model's first tool call, and ends the task immediately with `listed_effects`.
fn run_with_detached_work<W>(
    yaml: &str,
    listed_effects: &'static [&str],
    work: fn(App, ToolCall) -> W,
) -> Runs
where
    W: Future<Output = Text> + Send + 'static,
{
    run_scenario(yaml, move |app| async move {
        let call = app.start_chat("lead", &["job"]).request_call().await;
        tokio::spawn(work(app, call));
        tokio::task::yield_now().await;
        Outcome {
            effects: (!listed_effects.is_empty())
                .then(|| listed_effects.iter().map(|&name| name.into()).collect()),
            ..build_complete_outcome("")
        }
    })
}

async fn execute_immediately(app: App, call: ToolCall) -> Text {
    app.execute(&call).await
}

async fn execute_after_delay(app: App, call: ToolCall) -> Text {
    sleep_seconds(1).await;
    app.execute(&call).await
}

async fn run_child(app: App, call: ToolCall) -> Text {
    app.delegate(&call, &[]).await
}

async fn run_child_after_delay(app: App, call: ToolCall) -> Text {
    sleep_seconds(1).await;
    run_child(app, call).await
}

#[test]
fn nothing_starts_after_the_outcome() {
    run_with_detached_work("tools: {job: {}}", &[], execute_after_delay).assert_findings("orphan-work/tool");
    run_with_detached_work("tools: {job: {delegates: true}}", &[], run_child_after_delay)
        .assert_findings("orphan-work/call");
}

#[test]
fn a_read_or_a_listed_effect_may_end_after_the_outcome() {
    let ends_after_outcome = |run: &stormlab_sim::run::Run| {
        run.iter_executions().next().unwrap().commit > run.trace.tasks.raw[0].end()
    };
    run_with_detached_work("tools: {job: {}}", &[], execute_immediately)
        .assert_run(ends_after_outcome)
        .assert_no_findings();
    run_with_detached_work("tools: {job: {effect: true}}", &["job"], execute_immediately)
        .assert_run(ends_after_outcome)
        .assert_no_findings();
    run_with_detached_work("tools: {job: {effect: true}}", &[], execute_immediately)
        .assert_findings("orphan-work/effect");
}

#[test]
fn a_model_request_may_stay_open_for_a_second() {
    let yaml = |entry| {
        format!(
            "{{agents: {{job: {{}}}}, tools: {{job: {{delegates: true}}}}, script: [{{agent: job, {entry}}}]}}"
        )
    };
    run_with_detached_work(&yaml("takes: 1s"), &[], run_child)
        .assert_model_call_count(2)
        .assert_no_findings();
    run_with_detached_work(&yaml("takes: 1100ms"), &[], run_child).assert_findings("orphan-work/open");
    run_with_detached_work(&yaml("fault: stall"), &[], run_child).assert_findings("orphan-work/open");
}

#[test]
fn declared_background_work_may_continue() {
    run_with_detached_work("tools: {job: {effect: true, background: true}}", &[], execute_after_delay)
        .assert_execution_count(1)
        .assert_no_findings();
    run_with_detached_work("tools: {job: {delegates: true, background: true}}", &[], run_child_after_delay)
        .assert_model_call_count(2)
        .assert_no_findings();
    run_with_detached_work(
        "{agents: {job: {background: true}}, tools: {job: {delegates: true}}}",
        &[],
        run_child_after_delay,
    )
    .assert_model_call_count(2)
    .assert_no_findings();
}

#[test]
fn the_work_of_a_task_that_overlaps_is_not_an_orphan() {
    let yaml = "
        tasks: [{user: ann}, {user: bob, overlap: true}]
        tools: {read: {effect: true, args: {page: [1]}}}
        script: [{task: 2, takes: 4s}]";
    run_scenario(yaml, run_without_timeout)
        .assert_run(|run| {
            Some(run.iter_executions().nth(1).unwrap().state.start) > run.trace.tasks.raw[0].end()
        })
        .assert_no_findings();
}

#[test]
fn work_started_by_a_timer_after_the_outcome_is_orphaned() {
    run_in_process("tools: {read: {}}", |app| async move {
        let outcome = app.start_chat("lead", &["read"]).run_to_outcome().await;
        tokio::spawn(async move {
            sleep_seconds(45).await;
            app.ports.tools.execute("read", "{}", None).await
        });
        outcome
    })
    .assert_execution_count(2)
    .assert_findings("orphan-work/tool");
}
