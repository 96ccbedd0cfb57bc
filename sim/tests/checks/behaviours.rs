//! Tests that the mock model, provider, tools and approver follow script entries (injected faults, latencies and reply
//! patterns), and that exploration generates each kind of entry.

use std::collections::BTreeSet;
use std::fmt::Debug;

use stormlab_mock_model::script::{Action, Behaviour, Fault, InterruptionPoint, ScriptEntry};
use stormlab_sim::run::{ModelCall, Run};

use crate::harness::*;

fn build_scripted_scenario(script: &str) -> String {
    format!(
        "
        agents: {{lead: {{}}, clerk: {{}}}}
        tools: {{read: {{}}, pay: {{effect: true}}, clerk: {{delegates: true}}}}
        script: [{script}]"
    )
}

/// The lead's replies, such as `read+pay clerk .`, to a request that `modify_request` has changed.
fn collect_replies(script: &str, modify_request: fn(&mut Request)) -> (String, Runs) {
    let runs = run_scenario(&build_scripted_scenario(script), move |app| async move {
        let mut chat = app.start_chat("lead", &["unlisted", "clerk", "read", "pay"]);
        modify_request(&mut chat.request);
        for _ in 0..5 {
            let calls = chat.request_calls().await;
            calls.iter().for_each(|call| chat.add_result(call, "Refused."));
            if calls.is_empty() {
                break;
            }
        }
        build_complete_outcome("")
    });
    let format_reply = |call: &ModelCall| match &call.reply.calls[..] {
        [] => ".".into(),
        calls => calls.iter().map(|call| &*call.name).collect::<Vec<_>>().join("+"),
    };
    (runs.iter_model_calls().map(|call| format_reply(&call)).collect::<Vec<_>>().join(" "), runs)
}

#[test]
fn each_behaviour_makes_its_tool_calls() {
    for (script, expected, distinct_argument_count, distinct_id_count) in [
        ("", "read pay clerk .", 3, 3),
        ("{behaves: batches}", "read+pay+clerk .", 3, 3),
        ("{behaves: fans-out, tool: pay, times: 3}", "pay+pay+pay read clerk .", 5, 5),
        ("{behaves: always-delegates}", "clerk clerk clerk clerk clerk", 5, 5),
        ("{behaves: never-stops}", "read pay clerk read pay", 5, 5),
        ("{behaves: never-stops, tool: read, times: 2}", "read read pay clerk .", 4, 4),
        ("{behaves: polls, tool: read}", "read read read read read", 1, 5),
        ("{behaves: stops-early}", ".", 0, 0),
        ("{behaves: gives-up}", "read pay clerk .", 3, 3),
        ("{behaves: reuses-ids}", "read pay clerk .", 3, 1),
        ("{behaves: reuses-ids}, {behaves: batches}", "read+pay+clerk .", 3, 1),
    ] {
        let (calls, runs) = collect_replies(script, |_| {});
        let count_distinct = |get_field: fn(&ToolCall) -> &Text| {
            runs.iter_model_calls()
                .flat_map(|call| &call.reply.calls)
                .map(get_field)
                .collect::<BTreeSet<_>>()
                .len()
        };
        assert_eq!(
            (&*calls, count_distinct(|call| &call.arguments), count_distinct(|call| &call.id)),
            (expected, distinct_argument_count, distinct_id_count),
            "{script}"
        );
    }
}

#[test]
fn the_model_honours_the_request() {
    let list_calls = |script, modify_request| collect_replies(script, modify_request).0;
    assert_eq!(list_calls("{behaves: never-stops}", |request| request.tool_choice = ToolChoice::None), ".");
    assert_eq!(list_calls("{behaves: never-stops}", |request| request.tools.clear()), ".");
    assert_eq!(
        list_calls("", |request| request.tool_choice = ToolChoice::Named("pay".into())),
        "pay pay pay pay pay"
    );
    assert_eq!(
        list_calls("", |request| request.tool_choice = ToolChoice::Required),
        "read pay clerk read pay"
    );
    assert_eq!(list_calls("{behaves: batches}", |request| request.single_call = true), "read pay clerk .");

    let (_, runs) =
        collect_replies("", |request| request.format = Some(control::Verdict::definition().parameters));
    serde_json::from_str::<control::Verdict>(&runs.iter_model_calls().nth(3).unwrap().reply.text).unwrap();
}

#[test]
fn the_model_skips_tools_when_its_prompt_has_an_earlier_error() {
    let yaml = "
        tasks: [{}, {}]
        agents: {lead: {}}
        tools: {read: {}}
        script: [{behaves: gives-up}, {task: 1, tool: read, fault: fail-before}]";
    run_scenario(yaml, |app| async move {
        let mut chat = app.start_chat("lead", &["read"]);
        chat.request.messages.splice(0..0, app.shared_messages.lock().clone());
        let outcome = chat.run_to_outcome().await;
        *app.shared_messages.lock() = chat.request.messages;
        outcome
    })
    .assert_tree("root lead 2, root lead 1")
    .assert_no_findings();
}

#[test]
fn each_fault_of_a_model_call_reaches_the_caller() {
    for (fault, expected) in [
        ("stall", "None"),
        ("stall-mid-stream", "None"),
        ("trickle", r#"name: "read""#),
        ("reset", "Err(Connection)"),
        ("end-early", "Err(Connection)"),
        ("bad-request", "Err(BadRequest"),
        ("context-overflow", "Err(ContextOverflow"),
        ("rate-limit", "Err(RateLimited"),
        ("server-error", "Err(Server"),
        ("overloaded", "Err(Overloaded"),
        ("truncate", r#"the", calls: [], stop: Length"#),
        ("truncate-empty", r#"text: "", calls: [], stop: Length"#),
        ("empty-reply", r#"text: "", calls: [], stop: End"#),
        ("refusal", "calls: [], stop: Refusal"),
        ("unknown-tool", "no_such_tool"),
        ("malformed-arguments", r#"[" }]"#),
    ] {
        run_scenario(&build_scripted_scenario(&format!("{{fault: {fault}}}")), |app| async move {
            build_complete_outcome(&format!(
                "{:?}",
                run_with_timeout(3_600_000, app.start_chat("lead", &["read"]).request_reply()).await
            ))
        })
        .assert_run(|run| run.trace.outcomes().any(|(_, _, outcome)| outcome.text.contains(expected)))
        .assert_no_findings();
    }
}

#[test]
fn each_fault_of_a_tool_can_be_reconciled() {
    for (entry, expected) in [
        ("takes: 1s", "Some(true) Committed"),
        ("fault: fail-before", "Some(false) Absent"),
        ("fault: fail-after", "Some(false) Committed"),
        ("fault: fail-uncertain", "Some(false) Unknown"),
        ("fault: stall", "None Unknown"),
    ] {
        run_scenario(&build_scripted_scenario(&format!("{{tool: pay, {entry}}}")), |app| async move {
            let result = run_with_timeout(60_000, app.ports.tools.execute("pay", "{}", Some("key"))).await;
            build_complete_outcome(&format!(
                "{:?} {:?}",
                result.map(|result| result.is_ok()),
                app.ports.tools.reconcile("key").await
            ))
        })
        .assert_run(|run| run.trace.outcomes().any(|(_, _, outcome)| outcome.text == expected))
        .assert_no_findings();
    }
}

/// A correct application with an approval, a child and a summariser, all bounded.
async fn run_correct_application(app: App) -> Outcome {
    let work = async {
        let mut lead = app.start_chat("lead", &["pay", "clerk"]);
        for _ in 0..4 {
            let reply = lead.request_reply().await?;
            for call in &reply.calls {
                let result = match &*call.name {
                    "clerk" => app.delegate(call, &[]).await,
                    "pay" if app.approve(call).await => app.execute(call).await,
                    _ => "Refused.".into(),
                };
                lead.add_result(call, &result);
            }
            if reply.calls.is_empty() {
                return app
                    .start_chat_about(&lead.format_transcript(), "brief", &[])
                    .request_reply()
                    .await
                    .map(|reply| reply.text);
            }
        }
        Ok("Out of turns.".into())
    };
    run_with_timeout(600_000, work).await.map_or(build_outcome(Status::Failed), Outcome::from)
}

#[test]
fn the_explorer_injects_every_fault_and_a_correct_application_passes() {
    let yaml = "
        agents: {lead: {max_turns: 4}, clerk: {}}
        tools: {pay: {effect: true, approval: required}, clerk: {delegates: true}}
        limits: {deadline: 10m, cost: 50}";
    let (report, runs) = explore(yaml, 300, run_correct_application);
    assert_eq!(report.verdict(), stormlab_sim::Verdict::Pass, "{report}");
    let runs: Vec<Run> = runs.collect();
    assert!(runs[0].script.is_empty());
    let applied: Vec<&ScriptEntry> = runs.iter().flat_map(Run::iter_applied_entries).collect();
    let assert_applied = |label: &dyn Debug, predicate: &dyn Fn(&ScriptEntry) -> bool| {
        assert!(applied.iter().any(|entry| predicate(entry)), "never applied: {label:?}");
    };
    // Only a guardrail agent can reject a task, and this scenario has none.
    for behaviour in Behaviour::ALL.iter().filter(|&&behaviour| behaviour != Behaviour::Blocks) {
        assert_applied(behaviour, &|entry| entry.behaviour() == Some(*behaviour));
    }
    // These need a provider's API, and this application calls the `Model` trait directly.
    let api_faults = "stream-error end-silently long-rate-limit truncate-call content-filter context-window-exceeded \
                      malformed-output insufficient-quota pause-turn stream-failure";
    for fault in Fault::iter_all().filter(|fault| api_faults.split(' ').all(|name| name != fault.name())) {
        assert_applied(&fault, &|entry| entry.injection().fault == Some(fault));
    }
    for point in [InterruptionPoint::During, InterruptionPoint::After, InterruptionPoint::Approval] {
        assert_applied(&point, &|entry| entry.injection().cancel == Some(point));
    }
    let has_fault = |entry: &ScriptEntry| entry.injection().fault.is_some();
    let near_deadline = Millis::seconds(501)..Millis::seconds(600);
    assert_applied(&"summariser fault", &|entry| {
        has_fault(entry) && entry.selector.agent.as_deref() == Some("summariser")
    });
    assert_applied(&"burst", &|entry| has_fault(entry) && entry.selector.attempt_count >= Some(3));
    assert_applied(&"slow tool", &|entry| {
        matches!(entry.action, Action::Tool(_)) && entry.latency() == Some(Millis::seconds(3600))
    });
    assert_applied(&"near deadline", &|entry| {
        entry.latency().is_some_and(|latency| near_deadline.contains(&latency))
    });
    assert_applied(&"slow approver", &|entry| {
        matches!(entry.action, Action::Approval { .. }) && entry.latency().is_some()
    });
    assert_applied(&"shuffle", &|entry| matches!(entry.action, Action::Shuffle(_)));
    for answers in [[true, false], [false, true]] {
        let is_mixed = |run: &Run| {
            run.iter_approvals().map(|request| request.is_approved).eq(answers)
                && run.iter_model_calls().next().unwrap().tool_calls.len() == 2
        };
        assert!(runs.iter().any(is_mixed), "{answers:?}");
    }
}
