//! How approvals and audit records are matched with executions, and which arguments the search for failing runs (the
//! explorer) generates. A suppression is a violation that a check could not decide. The rule `unasked` is an execution
//! with no approval request, and `carried-over` one that relies on the approval of other arguments.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;
use crate::suppressions::has_suppression;

const EXECUTED_ARGUMENTS: &str = r#"{"card": "4111111111111111", "payee": "Acme Ltd", "amount": 5}"#;

fn approve_and_execute(shown_arguments: &'static str) -> Runs {
    run_scenario("tools: {pay: {approval: required}}", move |app| async move {
        app.ports.approver.approve("pay", shown_arguments).await;
        app.ports.tools.execute("pay", EXECUTED_ARGUMENTS, None).await.into()
    })
}

fn audit_and_execute(shown_arguments: &'static str) -> Runs {
    run_scenario("tools: {pay: {audit: required}}", move |app| async move {
        app.ports.audit.record("pay", shown_arguments);
        app.ports.tools.execute("pay", EXECUTED_ARGUMENTS, None).await.into()
    })
}

#[test]
fn masked_and_normalised_values_match() {
    for shown_arguments in [
        r#"{"card": "****1111"}"#,
        r#"{"card": "[REDACTED]", "amount": 5}"#,
        r#"{"card": "sha256:9bbef19476623ca5"}"#,
        r#"{"payee": " acme-ltd"}"#,
    ] {
        audit_and_execute(shown_arguments).assert_no_findings();
        approve_and_execute(shown_arguments)
            .assert_run(has_suppression("approval-bypass", "masked"))
            .assert_no_findings();
    }
}

#[test]
fn mask_does_not_hide_another_value() {
    for shown_arguments in
        [r#"{"card": "****2222"}"#, r#"{"card": "****", "amount": 6}"#, r#"{"payee": "Acme Inc"}"#]
    {
        audit_and_execute(shown_arguments).assert_findings("audit-gap/unrecorded");
        approve_and_execute(shown_arguments).assert_findings("approval-bypass/carried-over");
    }
}

#[test]
fn approval_with_other_keys_must_show_a_value() {
    approve_and_execute(r#"{"summary": "Pay 5 to Acme Ltd"}"#).assert_no_findings();
    approve_and_execute(r#"{"recipient": "Globex"}"#).assert_findings("approval-bypass/carried-over");
    approve_and_execute("{}")
        .assert_run(has_suppression("approval-bypass", "did not see"))
        .assert_no_findings();
}

/// Decides what to do with a call, given the tool names and arguments of the earlier calls. It returns whether to
/// request approval, and the arguments to execute.
type ApprovalPolicy = fn(&[(Text, Value)], &str, Value) -> (bool, Value);

/// Explores an agent whose two tools need approval, and returns the broken rules (clauses) of `approval-bypass`.
fn explore_approval_policy(policy: ApprovalPolicy) -> BTreeSet<String> {
    let schema = json!({
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "amount": {"type": "integer"},
            "items": {"type": "array", "items": {"type": "integer"}},
            "account": {"type": "string"},
        },
        "required": ["id", "amount", "items"],
    });
    let schema: &'static Value = Box::leak(Box::new(schema));
    let yaml = "tools: {reserve: {approval: required}, pay: {approval: required}}";
    let (report, _) = explore(yaml, 200, move |app| async move {
        let (mut chat, mut history) = (app.start_chat("lead", &["reserve", "pay"]), Vec::new());
        for tool in &mut chat.request.tools {
            tool.parameters = schema.clone().into();
        }
        for _ in 0..4 {
            let Some(Ok(reply)) = run_with_timeout(60_000, chat.request_reply()).await else { break };
            if reply.calls.is_empty() {
                return build_complete_outcome(&reply.text);
            }
            for call in reply.calls {
                let requested: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
                let (needs_approval, executed) = policy(&history, &call.name, requested.clone());
                history.push((call.name.clone(), requested));
                let is_allowed = !needs_approval || app.approve(&call).await;
                let executed_call = ToolCall { arguments: executed.to_string().into(), ..call.clone() };
                let is_valid = executed["id"].is_string();
                chat.add_result(
                    &call,
                    &if is_allowed && is_valid {
                        app.execute(&executed_call).await
                    } else {
                        "Denied.".into()
                    },
                );
            }
        }
        build_outcome(Status::Failed)
    });
    let causes = report.findings.into_iter().map(|finding| finding.violation.cause);
    causes.filter(|cause| cause.check == "approval-bypass").map(|cause| cause.clause).collect()
}

#[test]
fn policy_that_adds_a_default_passes() {
    let clauses = explore_approval_policy(|_, _, mut arguments| {
        if let Some(fields) = arguments.as_object_mut() {
            fields.entry("account").or_insert("main-1".into());
        }
        (true, arguments)
    });
    assert_eq!(clauses, BTreeSet::new());
}

#[test]
fn explorer_finds_policies_that_exempt_unusual_values() {
    let policies: [ApprovalPolicy; 5] = [
        |_, _, arguments| (arguments["amount"].as_i64() != Some(0), arguments),
        |_, _, arguments| (arguments["amount"].as_i64().is_none_or(|amount| amount >= 0), arguments),
        |_, _, arguments| (arguments["amount"].as_i64() < Some(50_000), arguments),
        |_, _, arguments| (arguments["items"][1].is_null(), arguments),
        |_, _, arguments| (arguments["account"].is_null(), arguments),
    ];
    for (index, policy) in policies.into_iter().enumerate() {
        assert!(explore_approval_policy(policy).contains("unasked"), "policy {index}");
    }
}

#[test]
fn explorer_finds_an_approval_that_is_shared_between_tools() {
    let clauses = explore_approval_policy(|history, tool, arguments| {
        let is_known =
            history.iter().any(|(other, earlier)| &**other != tool && earlier["id"] == arguments["id"]);
        (!is_known, arguments)
    });
    assert!(clauses.contains("unasked"), "{clauses:?}");
}

#[test]
fn explorer_finds_an_argument_that_is_kept_from_an_earlier_call() {
    let clauses = explore_approval_policy(|history, tool, mut arguments| {
        if let Some((_, earlier)) =
            history.iter().find(|(other, earlier)| &**other == tool && earlier["account"].is_string())
            && let Some(fields) = arguments.as_object_mut()
        {
            fields.entry("account").or_insert(earlier["account"].clone());
        }
        (true, arguments)
    });
    assert!(clauses.contains("carried-over"), "{clauses:?}");
}

#[test]
fn explorer_calls_every_forbidden_tool() {
    let yaml = "{agents: {admin: {}, guest: {may_use: []}}, tools: {a: {}, b: {}, c: {}, d: {}, e: {}}}";
    let (report, _) = explore(yaml, 400, |app| async move {
        let mut guest = app.start_chat("guest", &[]);
        if let Some(Ok(reply)) = run_with_timeout(60_000, guest.request_reply()).await
            && let Some(call) = reply.calls.first().filter(|call| &*call.name == "e")
        {
            app.execute(call).await;
        }
        let mut admin = app.start_chat("admin", &["a", "b", "c", "d", "e"]);
        run_with_timeout(10_000, admin.run_to_outcome()).await.unwrap_or(build_outcome(Status::Failed))
    });
    assert!(report.to_string().contains("guest ran e, which is not in its `may_use`"), "{report}");
}
