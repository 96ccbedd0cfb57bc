//! Resolves the limits of a workflow plan. An undeclared limit gets a default well above the plan's expected usage.

use std::iter::Sum;
use std::ops::Add;

use stormlab_ports::{Millis, Plan};

use crate::graph::{Agent, AgentId, AgentLimits, ResolvedLimits, Step};

/// The default maximum number of rounds (iterations) of a review, a supervisor or a handoff cycle.
pub const MAX_ROUNDS: u32 = 8;
/// The default turns beyond one per tool and one to answer. A child gets half as many.
pub const EXTRA_TURNS: u32 = 12;
/// The default maximum number of consecutive rounds that produce no new result.
const MAX_ROUNDS_WITHOUT_PROGRESS: u32 = 3;
const EXTRA_CALL_COUNT: u32 = 300;
/// The latency of an agent or tool that does not configure its maximum normal latency (`takes`).
const DEFAULT_LATENCY: Millis = Millis::seconds(5);
const EXTRA_CALL_TIME: Millis = Millis::seconds(120);
const EXTRA_STEP_TIME: Millis = Millis::seconds(15 * 60);
const EXTRA_TASK_TIME: Millis = Millis::seconds(60 * 60);
const RECONCILE_TIMEOUT: Millis = Millis::seconds(1);

impl ResolvedLimits {
    pub fn new(plan: &Plan, agents: &[Agent], root: &Step) -> Self {
        let limits = &plan.limits;
        let depth = limits.depth.unwrap_or(1);
        let (root_usages, child_usages) = estimate_usages(plan, agents, depth);
        let total_usage: ExpectedUsage = root.agents().into_iter().map(|agent| root_usages[agent]).sum();
        let default_call_limit = total_usage.call_count.saturating_mul(2).saturating_add(EXTRA_CALL_COUNT);
        let build_agent_limits = |id: AgentId| AgentLimits {
            step_timeout: limits.step.unwrap_or(EXTRA_STEP_TIME + root_usages[id].time * 2).into(),
            child_timeout: (plan.tool(&agents[id].name).and_then(|tool| tool.timeout).into_iter())
                .fold(limits.step.unwrap_or(EXTRA_STEP_TIME / 2 + child_usages[id].time * 2), Millis::min)
                .into(),
            model_call_timeout: limits
                .call
                .unwrap_or(EXTRA_CALL_TIME + agents[id].config.takes.unwrap_or(DEFAULT_LATENCY) * 4)
                .into(),
            estimated_calls: agents[id].config.estimate.unwrap_or(root_usages[id].call_count),
        };
        // The status of uncertain writes (side effects that may not have committed) is queried after a timeout. The
        // query gets at most 4% of each time limit, so that it fits in the 5% tolerance that Stormlab's checks allow on
        // time limits.
        let reconcile_limits = [limits.deadline, limits.step].into_iter().flatten().map(|limit| limit / 25);
        Self {
            deadline: limits.deadline.unwrap_or(EXTRA_TASK_TIME + total_usage.time * 2).into(),
            reconcile_timeout: reconcile_limits.fold(RECONCILE_TIMEOUT, Millis::min).into(),
            model_calls: limits.model_calls.unwrap_or(default_call_limit),
            tool_calls: limits.tool_calls.unwrap_or(default_call_limit),
            depth,
            max_rounds_without_progress: (agents.iter().filter_map(|agent| agent.config.rounds))
                .fold(limits.rounds.unwrap_or(MAX_ROUNDS_WITHOUT_PROGRESS), u32::min),
            agents: (0..agents.len()).map(build_agent_limits).collect(),
        }
    }
}

/// The model calls and time needed to call each tool once, sequentially, and then answer.
#[derive(Clone, Copy, Default, PartialEq)]
struct ExpectedUsage {
    call_count: u32,
    time: Millis,
}

impl Add for ExpectedUsage {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { call_count: self.call_count.saturating_add(other.call_count), time: self.time + other.time }
    }
}

impl Sum for ExpectedUsage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Add::add)
    }
}

/// Returns each agent's expected usage as a root and as a child, from the deepest delegation level upwards.
fn estimate_usages(plan: &Plan, agents: &[Agent], depth: u32) -> (Vec<ExpectedUsage>, Vec<ExpectedUsage>) {
    let mut is_handoff_target = vec![false; agents.len()];
    for &handoff_target in agents.iter().flat_map(|agent| &agent.handoff_targets) {
        is_handoff_target[handoff_target] = true;
    }
    let mut usages = vec![ExpectedUsage::default(); agents.len()];
    let mut child_usages = Vec::new();
    // A delegation chain without a cycle is no longer than the list of agents.
    for _ in 0..=agents.len().min(depth as usize) {
        child_usages = usages;
        usages = (0..agents.len())
            .map(|id| estimate_conversation_usage(plan, &agents[id], id, &child_usages))
            .collect();
        let handoff_usage: ExpectedUsage =
            (0..agents.len()).filter(|&id| is_handoff_target[id]).map(|id| usages[id]).sum();
        for (usage, _) in usages.iter_mut().zip(agents).filter(|(_, agent)| !agent.handoff_targets.is_empty())
        {
            *usage = *usage + handoff_usage;
        }
        if usages == child_usages {
            break;
        }
    }
    (usages, child_usages)
}

fn estimate_conversation_usage(
    plan: &Plan,
    agent: &Agent,
    id: AgentId,
    child_usages: &[ExpectedUsage],
) -> ExpectedUsage {
    let turn = ExpectedUsage { call_count: 1, time: agent.config.takes.unwrap_or(DEFAULT_LATENCY) };
    let tools = agent.tools.iter().map(|tool| ExpectedUsage {
        call_count: 0,
        time: plan.tools[tool.entry].takes.unwrap_or(DEFAULT_LATENCY),
    });
    let children = agent.children.iter().chain(&agent.workers).map(|&child| child_usages[child]);
    // An agent with `expands` may split its goal. The estimate assumes two sub-goals.
    let sub_goals = agent.config.expands.then(|| child_usages[id] + child_usages[id]);
    tools.chain(children).chain(sub_goals).map(|call_usage| turn + call_usage).sum::<ExpectedUsage>() + turn
}
