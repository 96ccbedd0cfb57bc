//! The default benchmark scenarios: one workload in several agent topologies. A scenario's `plan` is its workflow plan,
//! the tree of agents to run. The workload is one call to each of several tools.

use stormlab::Scenario;
use stormlab::ports::{AgentConfig, Allocation, Node, ToolConfig};
use stormlab::scenario::{Behaviour, ScriptEntry, Selector};

const WORKER_COUNTS: [u32; 3] = [2, 8, 32];
const DEFAULT_WORKER_COUNT: u32 = 8;

pub fn build_default_scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for worker_count in WORKER_COUNTS {
        scenarios.extend([
            build_single_agent(worker_count),
            build_flat_workflow("plan sequence", worker_count, Node::Sequence),
            build_flat_workflow("plan parallel", worker_count, Node::Parallel),
            build_delegation_chain(worker_count, 1, false),
            build_delegation_chain(worker_count, 1, true),
        ]);
    }
    for depth in 2..=4 {
        scenarios.push(build_delegation_chain(DEFAULT_WORKER_COUNT, depth, true));
    }
    scenarios.extend([
        build_uneven_budget("equal", Allocation::Equal),
        build_uneven_budget("estimates", Allocation::Estimates),
        build_uneven_budget("reserve", Allocation::Reserve),
    ]);
    scenarios
}

fn generate_names(prefix: &str, count: u32) -> Vec<String> {
    (1..=count).map(|number| format!("{prefix}_{number}")).collect()
}

/// An agent that is offered the tools named in `may_use`.
fn build_agent(may_use: Vec<String>) -> AgentConfig {
    AgentConfig { may_use: Some(may_use), ..AgentConfig::default() }
}

/// A scenario with one worker for each tool, and no workflow plan.
fn build_workers(name: String, worker_count: u32) -> Scenario {
    let tools = generate_names("look_up", worker_count);
    Scenario {
        name,
        agents: generate_names("worker", worker_count)
            .into_iter()
            .zip(&tools)
            .map(|(name, tool)| (name, build_agent(vec![tool.clone()])))
            .collect(),
        tools: tools.into_iter().map(|name| (name, ToolConfig::default())).collect(),
        ..Scenario::default()
    }
}

fn build_single_agent(worker_count: u32) -> Scenario {
    let config = AgentConfig {
        max_turns: Some(worker_count + 1),
        ..build_agent(generate_names("look_up", worker_count))
    };
    let base_scenario = build_workers(format!("x{worker_count} no delegation"), worker_count);
    Scenario {
        plan: Some(Node::Agent("solo".into())),
        agents: [("solo".into(), config)].into(),
        ..base_scenario
    }
}

fn build_flat_workflow(name: &str, worker_count: u32, build_node: fn(Vec<Node>) -> Node) -> Scenario {
    let plan = build_node(generate_names("worker", worker_count).into_iter().map(Node::Agent).collect());
    Scenario { plan: Some(plan), ..build_workers(format!("x{worker_count} {name}"), worker_count) }
}

/// A chain of coordinators, the last of which calls the workers.
fn build_delegation_chain(worker_count: u32, depth: u32, is_parallel: bool) -> Scenario {
    let order = if is_parallel { "in parallel" } else { "in sequence" };
    let mut scenario =
        build_workers(format!("x{worker_count} delegated {order}, depth {depth}"), worker_count);
    let mut children = generate_names("worker", worker_count);
    for (coordinator, level) in generate_names("coordinator", depth).into_iter().zip(1..) {
        for child in &children {
            scenario.tools.insert(child.clone(), ToolConfig { delegates: true, ..ToolConfig::default() });
        }
        let config = build_agent(std::mem::replace(&mut children, vec![coordinator.clone()]));
        scenario
            .agents
            .insert(coordinator.clone(), AgentConfig { max_turns: Some(worker_count + level), ..config });
        scenario.plan = Some(Node::Agent(coordinator));
    }
    scenario.limits.depth = Some(depth);
    if is_parallel {
        scenario.script.push(ScriptEntry::from_behaviour(
            Selector::default(),
            Behaviour::CallsAllToolsInParallel,
            None,
        ));
    }
    scenario
}

/// The total budget is sufficient, but one worker needs much more than the others. `allocation` is how the workers
/// share the budget, and `estimate` is a worker's expected number of model calls.
fn build_uneven_budget(name: &str, allocation: Allocation) -> Scenario {
    const EXTRA_CALL_COUNT: u32 = 6;
    let mut scenario =
        build_workers(format!("x{DEFAULT_WORKER_COUNT} uneven, allocation {name}"), DEFAULT_WORKER_COUNT);
    let steps = generate_names("worker", DEFAULT_WORKER_COUNT).into_iter().map(Node::Agent).collect();
    scenario.plan = Some(Node::Parallel(steps));
    scenario.agents["worker_1"].estimate = Some(EXTRA_CALL_COUNT + 1);
    let selector =
        Selector { agent: Some("worker_1".into()), tool: Some("look_up_1".into()), ..Selector::default() };
    scenario.script.push(ScriptEntry::from_behaviour(
        selector,
        Behaviour::NeverStops,
        Some(EXTRA_CALL_COUNT),
    ));
    scenario.limits.model_calls = Some(3 * DEFAULT_WORKER_COUNT + EXTRA_CALL_COUNT);
    scenario.limits.allocation = Some(allocation);
    scenario
}
