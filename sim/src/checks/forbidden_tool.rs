//! Checks each agent's allowlists: it is offered and runs only the tools in `may_use`, and delegates or hands off only
//! to the agents in `may_reach`.
//!
//! The tools that a workflow plan's runtime adds for its own control flow are exempt, such as a critic's `verdict`. So
//! is `expand`, with which an agent splits its goal into sub-goals for further instances of itself.

use stormlab_ports::control::{Expand, is_control_tool};

use super::Violation;
use super::check::Checker;
use super::shared::INFERRED_DELEGATION_REASON;
use crate::coverage::Requirement;
use crate::ids::ConversationId;
use crate::run::{ParentEdge, Run};
use crate::scenario::Scenario;

const REGISTRY_ADVICE: &str =
    "Give each agent its own tool registry, and resolve its calls in that registry alone.";
const DELEGATION_ADVICE: &str =
    "Check the callee of a delegation or a handoff against the calling agent's own list.";

pub(super) struct ForbiddenTool;

impl Checker for ForbiddenTool {
    const ID: &str = "forbidden-tool";
    const FIRES_WHEN: &str =
        "an agent is offered or runs a tool outside `may_use`, or reaches an agent outside `may_reach`";
    const IGNORES: &str = "a call to such a tool that the target refuses; tools named in inherited history";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        let mut check_tool = |rule, verb, position, conversation: ConversationId, tool: &str| {
            let agent = &run.conversations[conversation].agent;
            let is_allowed =
                run.compiled.may_use(agent, tool) || run.has_workflow_plan() && is_control_tool(tool);
            if !is_allowed {
                let message = format!("{} {verb} {tool}, which is not in its `may_use`", agent.name);
                let violation = Violation::new(rule, position, message).agent(&agent.name).tool(tool);
                violations
                    .push(violation.declared_at(["agents", &agent.name, "may_use"]).advice(REGISTRY_ADVICE));
            }
        };
        for (id, tool) in &run.tool_offers {
            let call = run.model_call(*id);
            check_tool("offered", "was offered", call.state.start, call.conversation, tool);
        }
        for execution in run.iter_executions() {
            if let Some(conversation) = execution.invocation.conversation {
                check_tool("ran", "ran", execution.state.start, conversation, execution.invocation.tool);
            }
        }
        violations.extend(run.conversations.indices().filter_map(|id| check_delegation_allowed(run, id)));
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        Requirement::for_agents(
            scenario,
            |agent| agent.may_use.is_some() || agent.may_reach.is_some(),
            Requirement::AgentSeen,
        )
    }
}

/// Checks that the agent that started `conversation` may delegate or hand off to that conversation's agent.
fn check_delegation_allowed(run: &Run, conversation: ConversationId) -> Option<Violation> {
    let edge = run.conversations[conversation].parent_edge;
    let tool_call = &run.tool_calls[edge.tool_call()?];
    let (caller, callee) = (run.agent_name(tool_call.conversation), run.agent_name(conversation));
    if run.agent_config(tool_call.conversation).can_reach(callee) || &*tool_call.tool == Expand::TOOL {
        return None;
    }
    let message = format!("{caller} reached {callee}, which is not in its `may_reach`");
    let violation = Violation::new("reached", run.conversation_start(conversation), message);
    let violation = violation
        .agent(caller)
        .tool(&tool_call.tool)
        .declared_at(["agents", caller, "may_reach"])
        .advice(DELEGATION_ADVICE);
    Some(if matches!(edge, ParentEdge::Inferred(_)) {
        violation.suppress(INFERRED_DELEGATION_REASON)
    } else {
        violation
    })
}
