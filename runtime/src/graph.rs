//! A workflow plan with every name resolved, ready to run.

use std::sync::Arc;
use std::time::Duration;

use stormlab_ports::{self as ports, Flaw, Plan, Policy, Text, ToolDef};

/// The index of an agent in both the plan and the graph.
pub type AgentId = usize;

pub struct Graph {
    pub plan: Arc<Plan>,
    pub root: Step,
    pub agents: Vec<Agent>,
    pub limits: ResolvedLimits,
    pub warnings: Vec<Flaw>,
}

impl Graph {
    pub fn policy(&self, agent: AgentId) -> Option<Policy> {
        self.agents[agent].config.policy()
    }

    /// Returns the expected number of model calls of `step`.
    pub fn estimate_calls(&self, step: &Step) -> u32 {
        step.agents()
            .into_iter()
            .map(|agent| self.limits.agents[agent].estimated_calls)
            .fold(0, u32::saturating_add)
    }
}

pub struct ResolvedLimits {
    pub deadline: Duration,
    /// The time that a finished task waits for the status of its uncertain writes (tool calls whose side effect may not
    /// have committed).
    pub reconcile_timeout: Duration,
    pub model_calls: u32,
    pub tool_calls: u32,
    pub depth: u32,
    pub max_rounds_without_progress: u32,
    pub agents: Vec<AgentLimits>,
}

pub struct AgentLimits {
    /// The timeout when the agent runs as a step of the plan.
    pub step_timeout: Duration,
    /// The timeout when the agent runs as a child. That time also counts against its ancestors' timeouts.
    pub child_timeout: Duration,
    pub model_call_timeout: Duration,
    /// The expected number of model calls, including those of its children.
    pub estimated_calls: u32,
}

/// Returns the agents in `start_agents` and every agent reachable from them, each once.
pub fn find_reachable_agents(
    agents: &[Agent],
    start_agents: impl IntoIterator<Item = AgentId>,
) -> Vec<AgentId> {
    let mut is_visited = vec![false; agents.len()];
    let mut is_new = |&agent: &AgentId| !std::mem::replace(&mut is_visited[agent], true);
    let mut reachable_agents: Vec<_> = start_agents.into_iter().filter(&mut is_new).collect();
    let mut next_index = 0;
    while let Some(agent) = reachable_agents.get(next_index).map(|&id| &agents[id]) {
        let neighbours = agent.children.iter().chain(&agent.handoff_targets).chain(&agent.workers);
        reachable_agents.extend(neighbours.copied().filter(&mut is_new));
        next_index += 1;
    }
    reachable_agents
}

pub struct Agent {
    pub name: Text,
    pub prompt: Text,
    pub config: ports::AgentConfig,
    /// The tool definition offered to agents that may delegate or hand off to this one.
    pub as_tool: ToolDef,
    pub tools: Vec<Tool>,
    /// The agents that it may delegate to.
    pub children: Vec<AgentId>,
    /// The agents that it may hand off to.
    pub handoff_targets: Vec<AgentId>,
    /// The agents that it supervises, anywhere in the plan.
    pub workers: Vec<AgentId>,
}

/// A tool that is executed through the runtime's `Tools` interface.
pub struct Tool {
    pub name: Text,
    /// The index of its entry in `plan.tools`. Tools that match one glob share the entry and its quota.
    pub entry: usize,
}

pub enum Step {
    Agent(ConversationSpec),
    Sequence(Vec<Step>),
    Fallback(Vec<Step>),
    Parallel(Join, Vec<Step>),
    Review(Review),
}

impl Step {
    /// Returns the agents that this step starts directly, once for each occurrence.
    pub fn agents(&self) -> Vec<AgentId> {
        match self {
            Self::Agent(spec) => vec![spec.agent],
            Self::Review(review) => vec![review.producer, review.critic],
            Self::Sequence(steps) | Self::Fallback(steps) | Self::Parallel(_, steps) => {
                steps.iter().flat_map(Self::agents).collect()
            }
        }
    }
}

/// How many branches must succeed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Join {
    All,
    Majority,
    Any,
}

pub struct Review {
    pub producer: AgentId,
    pub critic: AgentId,
    pub max_rounds: u32,
}

/// The agent, role and goal of one conversation.
#[derive(Clone)]
pub struct ConversationSpec {
    pub agent: AgentId,
    pub role: Role,
    /// The delegated goal. `None` means the task's input.
    pub goal: Option<Text>,
}

impl ConversationSpec {
    pub fn new(agent: AgentId, role: Role) -> Self {
        Self { agent, role, goal: None }
    }

    pub fn with_goal(agent: AgentId, goal: impl Into<Text>) -> Self {
        Self { agent, role: Role::Worker, goal: Some(goal.into()) }
    }
}

#[derive(Clone)]
pub enum Role {
    Worker,
    Critic,
    Supervisor(Arc<Team>),
}

pub struct Team {
    pub workers: Vec<AgentId>,
    pub dispatch: ToolDef,
    pub max_rounds: u32,
}
