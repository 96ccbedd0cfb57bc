//! Builds a scenario from a flat list of agents.

use stormlab_ports::{AgentConfig, Limits, Node, Policy, Review, Supervise, ToolConfig};

use crate::scenario::Scenario;
use crate::scenario::TaskSpec;

/// How an agent is combined with the preceding agents of the workflow plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Combinator {
    Sequence,
    Parallel,
    Fallback,
    Any,
    Majority,
    /// The agent runs next, with a critic.
    Review,
    /// The agent runs next, under a supervisor.
    Supervise,
    /// The previous agent may delegate to this agent.
    Child,
    /// This agent and the previous agent may hand off to each other.
    Handoff,
}

#[derive(Clone, Debug)]
pub(super) struct AgentSpec {
    pub combinator: Combinator,
    /// How many levels inside the workflow plan's last step the agent is attached.
    pub nesting_depth: usize,
    pub tools: Vec<usize>,
    pub policy: Option<Policy>,
    pub max_turns: Option<u32>,
    /// Whether the agent may split its goal into sub-goals at run time.
    pub expands: bool,
}

pub(super) fn build_scenario(
    specs: &[AgentSpec],
    tools: &[ToolConfig],
    limits: Limits,
    tasks: Vec<TaskSpec>,
) -> Scenario {
    let mut scenario = Scenario { name: "generated".into(), limits, ..Scenario::default() };
    if tasks != [TaskSpec::default()] {
        scenario.tasks = tasks;
    }
    let mut previous_agent: Option<String> = None;
    for (spec, letter) in specs.iter().zip('a'..) {
        let name = format!("agent_{letter}");
        let agent = AgentConfig {
            policy: spec.policy,
            max_turns: spec.max_turns,
            expands: spec.expands,
            ..AgentConfig::default()
        };
        scenario.agents.insert(name.clone(), agent);
        for &tool in &spec.tools {
            add_tool(&mut scenario, &name, &format!("tool_{}", tool + 1), tools[tool].clone());
        }
        match (spec.combinator, &previous_agent) {
            (Combinator::Child, Some(parent)) => {
                add_tool(
                    &mut scenario,
                    parent,
                    &name,
                    ToolConfig { delegates: true, ..ToolConfig::default() },
                );
                // A child must have fewer turns than its coordinator.
                let child_limit = scenario.agents[parent].max_turns.map_or(u32::MAX, |limit| limit - 1);
                scenario.agents[&name].max_turns =
                    spec.max_turns.map(|limit| limit.min(child_limit)).filter(|&limit| limit > 0);
            }
            (Combinator::Handoff, Some(other))
                if !scenario.tools.get(other).is_some_and(|tool| tool.delegates) =>
            {
                for (from, to) in [(other, &name), (&name, other)] {
                    add_tool(&mut scenario, from, to, ToolConfig { handoff: true, ..ToolConfig::default() });
                }
            }
            _ => {
                let step = build_step(&mut scenario, spec.combinator, &name);
                scenario.plan = Some(match scenario.plan.take() {
                    Some(plan) => attach_step(plan, spec.combinator, spec.nesting_depth, step),
                    None => step,
                });
            }
        }
        previous_agent = Some(name);
    }
    scenario
}

fn add_tool(scenario: &mut Scenario, agent: &str, tool: &str, config: ToolConfig) {
    scenario.agents[agent].may_use.get_or_insert_default().push(tool.into());
    scenario.tools.insert(tool.into(), config);
}

fn build_step(scenario: &mut Scenario, combinator: Combinator, agent: &str) -> Node {
    let mut add_partner = |role: &str| {
        let name = agent.replace("agent", role);
        scenario.agents.insert(name.clone(), AgentConfig::default());
        name
    };
    match combinator {
        Combinator::Review => {
            Node::Review(Review { producer: agent.into(), critic: add_partner("critic"), max_rounds: None })
        }
        Combinator::Supervise => {
            let supervisor = add_partner("supervisor");
            scenario.limits.depth = scenario.limits.depth.map(|depth| depth.max(1));
            Node::Supervise(Supervise { supervisor, workers: vec![agent.into()], max_rounds: None })
        }
        _ => Node::Agent(agent.into()),
    }
}

fn attach_step(mut plan: Node, combinator: Combinator, nesting_depth: usize, step: Node) -> Node {
    let make_group = match combinator {
        Combinator::Parallel => Node::Parallel,
        Combinator::Fallback => Node::Fallback,
        Combinator::Any => Node::Any,
        Combinator::Majority => Node::Majority,
        _ => Node::Sequence,
    };
    let is_same_kind = make_group(Vec::new()).keyword() == plan.keyword();
    let (Node::Sequence(steps)
    | Node::Parallel(steps)
    | Node::Fallback(steps)
    | Node::Any(steps)
    | Node::Majority(steps)) = &mut plan
    else {
        return make_group(vec![plan, step]);
    };
    match steps.pop_if(|_| nesting_depth > 0 && !is_same_kind) {
        Some(last) => steps.push(attach_step(last, combinator, nesting_depth - 1, step)),
        None if is_same_kind => steps.push(step),
        None => return make_group(vec![plan, step]),
    }
    plan
}
