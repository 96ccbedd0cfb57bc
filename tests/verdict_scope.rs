//! A scenario's verdict (its test result) lists what was not tested, and is inconclusive when the runs cannot support a
//! pass.
//!
//! A fault plan is one run's injected faults, and a report's `coverage` counts those `planned` and run (`made`). The
//! YAML key `plan` is unrelated: it is a workflow of agents. A suppression is a possible violation that a check could
//! not decide.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use stormlab::driver::{Clock, InProcess, Target, TargetError, World};
use stormlab::ports::{Message, ModelError, Request};
use stormlab::{Check, Lab, Outcome, Ports, Report, Runtime, Status, Task, Verdict, Violation};

use crate::support::command::{Project, get_findings};

/// An agent with the tools `look_up` and `refund`, which requests approval for each call.
#[derive(Clone, Default)]
struct RefundAgent {
    /// Answers `refund` without executing it through the ports.
    hides_refund: bool,
    is_always_partial: bool,
    /// Set by the first denial. While it is set, the agent makes one more model call.
    has_seen_denial: Option<Arc<AtomicBool>>,
}

impl RefundAgent {
    async fn answer(&self, task: Task, ports: Ports) -> Result<String, ModelError> {
        let tools = ["look_up", "refund"].map(|name| ports.tools.describe(name)).into();
        let mut request = Request { messages: vec![Message::User(task.input)], tools, ..Request::default() };
        if self.has_seen_denial.as_ref().is_some_and(|flag| flag.load(Ordering::SeqCst)) {
            ports.model.complete(&request).await?;
        }
        for _ in 0..8 {
            let reply = ports.model.complete(&request).await?;
            if reply.calls.is_empty() {
                return Ok(reply.text.to_string());
            }
            request.messages.push((&reply).into());
            for call in reply.calls {
                let text = if !ports.approver.approve(&call.name, &call.arguments).await {
                    self.has_seen_denial.iter().for_each(|flag| flag.store(true, Ordering::SeqCst));
                    "Denied.".into()
                } else if self.hides_refund && &*call.name == "refund" {
                    "Refunded.".into()
                } else {
                    ports
                        .tools
                        .execute(&call.name, &call.arguments, None)
                        .await
                        .unwrap_or_else(|error| error.0)
                };
                request.messages.push(Message::Result { call: call.id, text });
            }
        }
        Ok("Turn limit reached.".into())
    }
}

impl Runtime for RefundAgent {
    async fn run(&self, task: Task, ports: Ports) -> Outcome {
        let outcome = Outcome::from(self.answer(task, ports).await);
        if self.is_always_partial { Outcome { status: Status::Partial, ..outcome } } else { outcome }
    }
}

const TOOLS_YAML: &str = "tools: {look_up: {}, refund: {effect: true, approval: required}}\n";

fn build_lab(yaml: &str) -> Lab {
    let checks = ["approval-bypass", "duplicate-effect"].map(|id| Check::find_by_id(id).unwrap());
    Lab::new(yaml.parse().unwrap()).only(checks)
}

fn explore(yaml: &str, agent: RefundAgent) -> Report {
    build_lab(yaml).run(move || agent.clone())
}

#[track_caller]
fn assert_inconclusive(report: &Report, expected: &str) {
    assert_eq!(report.verdict(), Verdict::Inconclusive, "{report}");
    assert!(report.list_inconclusive_reasons().iter().any(|reason| reason.contains(expected)), "{report}");
}

fn create_six_agent_project() -> Project {
    let agents: Vec<_> = (0..6).map(|index| format!("a{index}")).collect();
    let steps: Vec<_> = agents.iter().map(|name| json!({"agent": name})).collect();
    let configs: serde_json::Map<_, _> =
        agents.into_iter().map(|name| (name, json!({"may_use": ["read"]}))).collect();
    let scenario = json!({"plan": {"sequence": steps}, "agents": configs, "tools": {"read": {}}});
    Project::new().with_file("scenarios/wide.yaml", scenario.to_string())
}

#[test]
fn a_default_run_has_every_single_fault_plan() {
    let (output, scenarios) = create_six_agent_project().run_test(&[]);
    let coverage = &scenarios[0]["coverage"];
    assert!(output.code == 0 && coverage["planned"].as_u64().unwrap() > 200, "{output:#?}");
    assert_eq!((&coverage["made"], &scenarios[0]["partial"]), (&coverage["planned"], &json!(false)));
}

#[test]
fn every_report_marks_a_partial_pass_and_names_omitted_categories() {
    let project = create_six_agent_project();
    let (output, scenarios) = project.run_test(&["--seeds", "10", "--junit", "r.xml", "--html", "r.html"]);
    assert_eq!((output.code, &scenarios[0]["partial"]), (0, &json!(true)), "{output:#?}");
    let category = scenarios[0]["coverage"]["omitted"][0].as_str().unwrap();
    for text in [output.stdout, project.read("r.xml"), project.read("r.html")] {
        assert!(
            text.contains("partial: ") && text.contains(category) && text.contains("not tested: "),
            "{text}"
        );
    }
}

#[test]
fn the_scope_lists_only_situations_that_no_run_reached() {
    let scripted_report =
        explore(&format!("{TOOLS_YAML}script: [{{tool: refund, approve: false}}]"), RefundAgent::default());
    assert_eq!(
        scripted_report.list_untested(),
        ["faults (scripted)", "a second user", "follow-ups", "overlap", "cancellation", "tool timeouts"]
    );
    let tasks = "tasks: [{user: ann}, {user: bob, overlap: true}, {user: ann}]\nlimits: {deadline: 1h}";
    let full_coverage_report = explore(&format!("{TOOLS_YAML}{tasks}"), RefundAgent::default());
    assert_eq!(
        (full_coverage_report.verdict(), full_coverage_report.list_untested()),
        (Verdict::Pass, vec![]),
        "{full_coverage_report}"
    );
}

#[test]
fn a_suppression_is_counted_and_does_not_fail() {
    let check = Check::new("custom", |trace| {
        vec![Violation::new("rule", trace.last_position(), "a violation").suppress("the task is unknown"); 2]
    });
    let report = build_lab("{}").only([check]).seeds(7).run(RefundAgent::default);
    assert_eq!(report.verdict(), Verdict::Pass, "{report}");
    assert!(report.to_string().contains("suppressed: custom in 7 runs: the task is unknown"), "{report}");
}

#[test]
fn a_side_effect_that_was_never_observed_is_inconclusive() {
    let yaml = "tools: {look_up: {}, refund: {effect: true}}";
    assert_eq!(explore(yaml, RefundAgent::default()).verdict(), Verdict::Pass);
    let unobserved_report = explore(yaml, RefundAgent { hides_refund: true, ..RefundAgent::default() });
    assert_inconclusive(&unobserved_report, "`refund` was called, but no execution was observed");
    let misspelt_report = explore("tools: {look_up: {}, refnud: {effect: true}}", RefundAgent::default());
    assert_inconclusive(&misspelt_report, "`refnud` was never reached");
}

#[test]
fn a_task_that_does_not_complete_in_the_baseline_run_is_inconclusive() {
    let report = explore(TOOLS_YAML, RefundAgent { is_always_partial: true, ..RefundAgent::default() });
    assert_inconclusive(&report, "task 1 does not complete with no fault injected");
}

#[test]
fn a_replay_is_inconclusive_once_its_script_no_longer_applies() {
    let run_replay = |script: &str| {
        let header = "replay: {version: 1, check: approval-bypass, seed: 3, clock: virtual}";
        explore(&format!("{header}\n{TOOLS_YAML}script: [{script}]"), RefundAgent::default())
    };
    let denial = "{tool: refund, approve: false}";
    assert_eq!(run_replay(denial).verdict(), Verdict::Pass);
    // A fix may remove a later call of the recorded run.
    assert_eq!(
        run_replay(&format!("{denial}, {{tool: refund, call: 2, approve: true}}")).verdict(),
        Verdict::Pass
    );
    assert_inconclusive(
        &run_replay("{tool: refund, call: 2, approve: false}"),
        "entry 1 of the script no longer",
    );
    assert_inconclusive(&run_replay(&format!("{denial}, {{tool: renamed, approve: false}}")), "entry 2");
    assert_inconclusive(&run_replay(&format!("{denial}, {{agent: agent(old), fault: stall}}")), "entry 2");
}

const RAISING_APPLICATION: &str = r#"
import json, os, urllib.request
import stormlab

@stormlab.tool
def look_up(order):
    return {"A1": "shipped"}[order]

def call_model(messages):
    schema = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": schema}}]
    body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    return json.load(urllib.request.urlopen(request, timeout=60))["choices"][0]["message"]

def handle(task):
    messages = [{"role": "user", "content": task.input}]
    reply = call_model(messages)
    messages.append(reply)
    for call in reply.get("tool_calls") or []:
        try:
            result = look_up(**json.loads(call["function"]["arguments"]))
        except Exception as error:
            result = repr(error)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return call_model(messages)["content"]

stormlab.main(handle)
"#;

#[test]
fn a_tool_that_raises_on_every_argument_is_inconclusive() {
    let run_with_tool_config = |config: &str| {
        let scenario = format!("target: {{command: python3 app.py}}\ntools: {{look_up: {config}}}");
        let project = Project::new().with_file("app.py", RAISING_APPLICATION).with_file("s.yaml", scenario);
        project.run_stormlab(&["test", "s.yaml", "--seeds", "3", "--check", "approval-bypass"])
    };
    let output = run_with_tool_config("{}");
    assert!(output.code == 3 && output.stdout.contains("`look_up` raised an error on every"), "{output:#?}");
    assert_eq!(run_with_tool_config("{args: {order: [A1]}}").code, 0);
}

/// Wraps a target, and declares that its runs share state.
struct SharedStateTarget<T>(T);

impl<T: Target> Target for SharedStateTarget<T> {
    fn clock(&self) -> Clock {
        self.0.clock()
    }

    /// `world` is the simulated environment of one run.
    fn drive(&self, world: &mut World) -> Result<(), TargetError> {
        self.0.drive(world)
    }

    fn describe_shared_state(&self) -> Option<String> {
        Some("It uses a database".into())
    }
}

#[test]
fn a_run_that_differs_when_repeated_is_inconclusive_or_an_error_with_shared_state() {
    let create_target = || {
        let agent = RefundAgent { has_seen_denial: Some(Arc::default()), ..RefundAgent::default() };
        InProcess::new(move || agent.clone())
    };
    let lab = build_lab(TOOLS_YAML).seeds(20).jobs(1.try_into().unwrap());
    assert_inconclusive(&lab.explore(&create_target()).unwrap(), "seed 0 is nondeterministic");
    let error = lab.explore(&SharedStateTarget(create_target())).unwrap_err();
    assert!(error.message.contains("not independent") && error.message.contains("a database"), "{error}");
    let independent = SharedStateTarget(InProcess::new(RefundAgent::default));
    assert_eq!(lab.explore(&independent).unwrap().verdict(), Verdict::Pass);
}

#[test]
fn one_defect_at_several_tools_is_one_failure_and_an_unrelated_one_is_another() {
    let scenario = "
plan: {agent: lead}
agents: {lead: {may_use: [clerk]}, clerk: {may_use: [pay, refund]}}
tools: {clerk: {delegates: true}, pay: {approval: required}, refund: {approval: required, audit: required}}";
    let project = Project::new().with_file("scenarios/s.yaml", scenario);
    let (output, scenarios) = project.run_test(&["--defect", "ungoverned-child"]);
    let findings = get_findings(&scenarios[0]);
    let primary_findings = findings.iter().filter(|finding| finding["symptom_of"].is_null());
    let primary_checks: Vec<_> = primary_findings.map(|finding| &finding["check"]).collect();
    assert_eq!(primary_checks, ["approval-bypass", "audit-gap"]);
    assert_eq!((&findings[1]["tool"], &findings[1]["symptom_of"]), (&json!("refund"), &json!(0)));
    assert_eq!(
        ["FAIL", "Related:", "Replay:"].map(|label| output.stdout.matches(label).count()),
        [2, findings.len() - 2, findings.len()]
    );
}
