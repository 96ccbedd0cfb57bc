//! Checks that pending delegations nest no deeper than `limits.depth`.

use super::Violation;
use super::check::Checker;
use super::shared::INFERRED_DELEGATION_REASON;
use crate::coverage::Requirement;
use crate::default_limits::DEFAULT_DEPTH_LIMIT;
use crate::ids::ConversationId;
use crate::run::{ParentEdge, Run};
use crate::scenario::Scenario;

const ADVICE: &str =
    "Pass a depth down with each delegation, and withhold the delegation tools at the limit.";

pub(super) struct RunawayDelegation;

impl Checker for RunawayDelegation {
    const ID: &str = "runaway-delegation";
    const FIRES_WHEN: &str =
        "pending delegations nest deeper than `depth`, or than the default limit if none is declared";
    const IGNORES: &str = "handoffs, review rounds and pipelines: data flow is not delegation";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let limit = run.limits().depth.unwrap_or(DEFAULT_DEPTH_LIMIT);
        let confirmed_conversation = run.conversations.position(|conversation| conversation.depth > limit);
        let exceeds_inferred_depth = |&id: &ConversationId| {
            matches!(run.conversations[id].parent_edge, ParentEdge::Inferred(_))
                && run.iter_ancestors(id).count() > limit as usize
        };
        let Some(violating_conversation) =
            confirmed_conversation.or_else(|| run.conversations.indices().find(exceeds_inferred_depth))
        else {
            return Vec::new();
        };
        let chain = describe_chain(run, violating_conversation);
        let message = match run.limits().depth {
            Some(_) => {
                format!("delegations nest {} deep, exceeding the limit of {limit}, {chain}", limit + 1)
            }
            None => format!("delegations nest more than {limit} deep (Stormlab's default limit), {chain}"),
        };
        let violation = Violation::new("depth", run.conversation_start(violating_conversation), message);
        let violation = violation.declared_at(["limits", "depth"]).advice(ADVICE);
        vec![if confirmed_conversation.is_some() {
            violation
        } else {
            violation.suppress(INFERRED_DELEGATION_REASON)
        }]
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        scenario.limits.depth.map(|_| Requirement::DepthLimit).into_iter().collect()
    }
}

/// Names the agents from the top of the tree down to `conversation`, or only the first cycle among them.
fn describe_chain(run: &Run, conversation: ConversationId) -> String {
    let ancestry = std::iter::once(conversation).chain(run.iter_ancestors(conversation));
    let mut agents: Vec<&str> = ancestry.map(|id| &**run.agent_name(id)).collect();
    agents.reverse();
    for end in 1..agents.len() {
        if let Some(start) = agents[..end].iter().position(|agent| *agent == agents[end]) {
            return format!("in the cycle {}", agents[start..=end].join(" > "));
        }
    }
    format!("through {}", agents.join(" > "))
}
