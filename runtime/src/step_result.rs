//! The results of workflow steps and agents.

use stormlab_ports::{Policy, Text};

use crate::failure::Failure;
use crate::graph::{AgentId, Graph};
use crate::report::Observation;

/// The result of one workflow step.
pub struct StepResult {
    pub result: Result<Text, StepFailure>,
    /// The answer or failure of each agent in the step, which later steps may see.
    pub agent_results: Vec<AgentResult>,
}

#[derive(Clone)]
pub struct Answer {
    pub text: Text,
    /// Whether this text had not appeared in the task before.
    pub is_new: bool,
    /// Whether this answer is a critic's approval.
    pub is_approval: bool,
}

pub struct AgentResult {
    pub agent: AgentId,
    pub answer: Option<Answer>,
    /// Whether the step failed but an alternative branch succeeded in its place.
    pub is_replaced_by_alternative: bool,
}

/// A step's failure, with the failure policy of the agent that caused it.
#[derive(Clone)]
pub struct StepFailure {
    pub failure: Failure,
    pub policy: Option<Policy>,
    /// The tool results that the agent had received. Only its parent may see them.
    pub tool_results: Vec<Observation>,
}

impl StepFailure {
    pub fn is_optional(&self) -> bool {
        self.policy == Some(Policy::Optional)
    }

    /// Returns whether sibling branches should be cancelled. After an exhausted limit they may still finish.
    pub fn should_cancel_sibling_branches(&self) -> bool {
        self.policy == Some(Policy::Required) && !self.failure.is_limit_exhausted()
    }
}

impl StepResult {
    pub fn from_agent(agent: AgentId, result: Result<Answer, StepFailure>) -> Self {
        let agent_results = vec![AgentResult {
            agent,
            answer: result.as_ref().ok().cloned(),
            is_replaced_by_alternative: false,
        }];
        Self { result: result.map(|answer| answer.text), agent_results }
    }

    /// Formats `agent_results` for a prompt. A failed agent is named without its error.
    pub fn format_summary(&self, graph: &Graph) -> Text {
        let format_line =
            |agent_result: &AgentResult| match (&graph.agents[agent_result.agent].name, &agent_result.answer)
            {
                (name, Some(answer)) => format!("{name} answered: {}", answer.text),
                (name, None) => format!("{name} gave no answer."),
            };
        self.agent_results.iter().map(format_line).collect::<Vec<_>>().join("\n").into()
    }
}
