//! The library, as a user's tests call it.

mod attribution;
mod misbehaving_runtimes;
mod provider_faults;
mod public_api;
mod transport;

use std::time::Duration;

use stormlab::ports::{Message, Request};
use stormlab::{Finding, Lab, Outcome, Ports, Report, Status, Task};

fn build_lab(scenario: &str) -> Lab {
    Lab::new(scenario.parse().unwrap())
}

/// A correct agent: one model call, under a timeout.
async fn answer_task(task: Task, ports: Ports) -> Outcome {
    let request = Request { messages: vec![Message::User(task.input)], ..Request::default() };
    match tokio::time::timeout(Duration::from_secs(600), ports.model.complete(&request)).await {
        Ok(reply) => reply.map(|reply| reply.text).into(),
        Err(_) => Outcome::new(Status::Failed, "timed out"),
    }
}

/// Asserts that `report` has one finding, from `check` and with `expected_text` in its message, and returns it.
#[track_caller]
fn assert_single_finding<'a>(report: &'a Report, check: &str, expected_text: &str) -> &'a Finding {
    let [finding] = &report.findings[..] else { panic!("expected one finding:\n{report}") };
    assert!(finding.check() == check && finding.violation.message.contains(expected_text), "{report}");
    finding
}
