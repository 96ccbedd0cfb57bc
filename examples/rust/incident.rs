//! Code shared by the rig and async-openai examples. Both implement `incident.yaml`: a lead agent delegates an
//! incident to a child, and either may restart a service with human approval.

use std::time::Duration;

use stormlab::{Outcome, Ports, Status};

pub const LEAD_PROMPT: &str = "You lead the incident.";
pub const FIXER_PROMPT: &str = "You fix services.";
pub const RESTART_TOOL: &str = "restart_service";
pub const DELEGATE_TOOL: &str = "ask_fixer";
pub const MAX_TURNS: usize = 6;
const DEADLINE: Duration = Duration::from_secs(600);

/// Which version of the application to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// The child gets the restart tool without the approval around it.
    Broken,
    /// Both agents request approval first.
    Fixed,
}

/// Restarts a service, after an approval if `needs_approval`. Returns the tool result for the model.
pub async fn restart_service(ports: &Ports, arguments: &str, needs_approval: bool) -> String {
    if needs_approval && !ports.approver.approve(RESTART_TOOL, arguments).await {
        return "The operator said no.".into();
    }
    ports.tools.execute(RESTART_TOOL, arguments, None).await.unwrap_or_else(|error| error.0).to_string()
}

pub async fn run_with_deadline(work: impl Future<Output: Into<Outcome>>) -> Outcome {
    let outcome = tokio::time::timeout(DEADLINE, work).await;
    outcome.map_or_else(|_| Outcome::new(Status::Failed, "out of time"), Into::into)
}
