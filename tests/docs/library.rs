//! The Rust snippets in the documentation, verbatim.

use std::sync::Arc;

use stormlab::ports::{Flaw, Message, ModelError, Plan, Request};
use stormlab::strategy::Plans;
use stormlab::{Check, Lab, Outcome, Ports, Scenario, Status, Task, Trace, Violation};
use stormlab_runtime::PlanRuntime;

use super::{iter_code_blocks, read_all_pages, read_page};

async fn agent(task: Task, ports: Ports) -> Result<String, ModelError> {
    let tools = vec![ports.tools.describe("restart")];
    let mut request = Request { messages: vec![Message::User(task.input)], tools, ..Request::default() };
    let mut allowed = false;
    loop {
        let reply = ports.model.complete(&request).await?;
        if reply.calls.is_empty() {
            return Ok(reply.text.to_string());
        }
        request.messages.push((&reply).into());
        for call in reply.calls {
            allowed |= ports.approver.approve(&call.name, &call.arguments).await;
            let text = match allowed {
                true => ports.tools.execute(&call.name, &call.arguments, None).await.unwrap_or_else(|e| e.0),
                false => "Refused.".into(),
            };
            request.messages.push(Message::Result { call: call.id, text });
        }
    }
}

#[test]
#[should_panic(expected = "restart_needs_approval-approval-bypass.yaml")]
fn restart_needs_approval() {
    let scenario = "tools: {restart: {approval: required}}".parse().unwrap();
    Lab::new(scenario).run_fn(agent).assert_passed();
}

#[test]
fn finding_matches_the_documented_output() {
    let report = Lab::new("tools: {restart: {approval: required}}".parse().unwrap()).run_fn(agent);
    let (page, text) = (read_page("library"), report.to_string());
    let mut expected_lines =
        iter_code_blocks(&page, "text").next().unwrap().lines().filter(|line| !line.contains("Replay"));
    assert!(report.findings.len() == 3 && expected_lines.all(|line| text.contains(line)), "{text}");
}

fn never_fails(trace: &Trace) -> Vec<Violation> {
    let failed = trace.outcomes().filter(|(_, _, outcome)| outcome.status == Status::Failed);
    failed.map(|(_, at, _)| Violation::new("failed", at, "the task failed")).collect()
}

#[test]
#[should_panic(expected = "never-fails: the task failed")]
fn custom_check_fails_the_test() {
    let scenario = Scenario::default();
    Lab::new(scenario).check(Check::new("never-fails", never_fails)).run_fn(agent).assert_passed();
}

#[test]
fn generated_plans_pass() {
    let lab = Lab::new(Scenario::default());
    lab.run_generated(|| Plans::Basic.scenarios(), 10, PlanRuntime::default).assert_passed();
}

#[test]
fn bundled_runtime_passes() {
    async fn run_plan(plan: Arc<Plan>, task: Task, ports: Ports) -> Result<Outcome, Flaw> {
        let runtime = PlanRuntime::compile(plan)?;
        let report = runtime.execute(task, ports).await?;
        Ok(report.into())
    }
    let handle = async |task: Task, ports| run_plan(task.plan.clone().unwrap(), task, ports).await.unwrap();
    Lab::new("{plan: {agent: a}, agents: {a: {}}}".parse().unwrap()).run_fn(handle).assert_passed();
}

#[test]
fn every_rust_snippet_is_tested() {
    let tested_source =
        [include_str!("library.rs"), include_str!("../../sim/tests/checks/approvals.rs")].concat();
    for (path, page) in read_all_pages() {
        for line in
            iter_code_blocks(&page, "rust").flat_map(str::lines).filter(|line| !line.starts_with("use "))
        {
            assert!(tested_source.contains(line.trim()), "{}: {line}", path.display());
        }
    }
}
