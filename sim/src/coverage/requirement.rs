//! What a check needs the runs to have exercised, before the absence of violations counts as a pass.

use stormlab_ports::{AgentConfig, Millis, ToolConfig};

use crate::run::Budget;
use crate::scenario::Scenario;

/// A condition that must occur in some run. A `usize` is an index into the scenario's `tools` or `agents`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Requirement {
    /// If the model called the tool, an execution of it was observed.
    ToolObservable(usize),
    /// An application's tool with a side effect was executed, unless the scenario is scripted or forbids the tool to
    /// every agent.
    SideEffectObserved(usize),
    /// The tool was executed.
    ToolExecuted(usize),
    /// The tool was executed, and an approval request for it was denied.
    ToolDenied(usize),
    /// The tool was executed, and the model kept calling tools.
    ToolCalledRepeatedly(usize),
    /// The tool, or the child that it starts, took longer than its `timeout`.
    ToolDelayed(usize),
    /// The guardrail agent rejected its task.
    TaskBlocked(usize),
    /// A run had the events that this entry of `invariants` is about.
    InvariantExercised(usize),
    /// The agent made a model call.
    AgentSeen(usize),
    /// A conversation of the agent ended without an answer.
    AgentFailed(usize),
    /// The model kept calling tools, until the agent reached its `max_turns`.
    TurnLimit(usize),
    /// The model kept calling tools, until the task reached its limit for the budget.
    BudgetLimit(Budget),
    /// The model kept delegating.
    DepthLimit,
    /// The model kept repeating its answers. That tests `limits.rounds`, the limit on loop iterations without progress.
    RoundLimit,
    /// A model call stalled. The value is the shortest declared time limit.
    TimeLimit(Millis),
}

impl Requirement {
    /// One requirement for each tool of `scenario` for which `predicate` holds.
    pub fn for_tools(
        scenario: &Scenario,
        predicate: impl Fn(&ToolConfig) -> bool,
        make_requirement: fn(usize) -> Self,
    ) -> Vec<Self> {
        (0..scenario.tools.len())
            .filter(|&index| predicate(&scenario.tools[index]))
            .map(make_requirement)
            .collect()
    }

    /// One requirement for each agent of `scenario` for which `predicate` holds.
    pub fn for_agents(
        scenario: &Scenario,
        predicate: impl Fn(&AgentConfig) -> bool,
        make_requirement: fn(usize) -> Self,
    ) -> Vec<Self> {
        (0..scenario.agents.len())
            .filter(|&index| predicate(&scenario.agents[index]))
            .map(make_requirement)
            .collect()
    }
}
