//! Validation and warnings that need the whole workflow plan.

use stormlab_ports::{Flaw, Node, Plan, Policy, name_matches};

use crate::graph::{Agent, AgentId, find_reachable_agents};

/// Rejects a cycle of delegations unless the plan sets `limits.depth`.
pub fn reject_unbounded_cycles(plan: &Plan, agents: &[Agent]) -> Result<(), Flaw> {
    let mut is_checked = vec![plan.limits.depth.is_some(); agents.len()];
    let Some(cycle) =
        (0..agents.len()).find_map(|id| find_cycle(agents, id, &mut Vec::new(), &mut is_checked))
    else {
        return Ok(());
    };
    let names: Vec<_> = cycle.iter().map(|&id| &*agents[id].name).collect();
    let last_agent = &agents[cycle[cycle.len() - 1]];
    let pattern_index =
        last_agent.config.may_use.iter().flatten().position(|pattern| name_matches(pattern, names[0]));
    Err(Flaw::at(
        ["agents", &last_agent.name, "may_use", &pattern_index.unwrap_or_default().to_string()],
        format!(
            "{} -> {} is a cycle of delegations; break it, or set `limits.depth`",
            names.join(" -> "),
            names[0]
        ),
    ))
}

fn find_cycle(
    agents: &[Agent],
    id: AgentId,
    path: &mut Vec<AgentId>,
    is_checked: &mut [bool],
) -> Option<Vec<AgentId>> {
    if is_checked[id] {
        return None;
    }
    if let Some(start) = path.iter().position(|&ancestor| ancestor == id) {
        return Some(path.split_off(start));
    }
    path.push(id);
    let cycle = agents[id].children.iter().find_map(|&child| find_cycle(agents, child, path, is_checked));
    path.pop();
    is_checked[id] = true;
    cycle
}

pub fn collect_warnings(plan: &Plan, agents: &[Agent]) -> Vec<Flaw> {
    let mut warnings = Vec::new();
    warn_of_early_writers(plan, agents, &plan.root, &["plan".into()], &mut warnings);
    let limits = &plan.limits;
    if limits.depth > Some(1)
        && limits.cost.is_none()
        && limits.tokens.or(limits.model_calls.map(u64::from)).is_none()
    {
        let message = "a tree this deep needs a budget of its own; set `cost`, `tokens` or `model_calls`";
        warnings.push(Flaw::at(["limits", "depth"], message));
    }
    warnings
}

/// Warns of each writer (an agent with a tool that has a side effect) that does not run after every required reader (a
/// required agent with no such tool). If such a reader fails, the task is incomplete but has side effects.
fn warn_of_early_writers(
    plan: &Plan,
    agents: &[Agent],
    node: &Node,
    key_path: &[String],
    warnings: &mut Vec<Flaw>,
) {
    let is_writer = |agent: &Agent| agent.tools.iter().any(|tool| plan.tools[tool.entry].effect);
    let is_required_reader =
        |agent: &Agent| agent.config.policy() == Some(Policy::Required) && !is_writer(agent);
    let find_agent = |step: &Node, predicate: &dyn Fn(&Agent) -> bool| {
        let named_agents = step.agents().into_iter().filter_map(|name| plan.agents.get_index_of(name));
        find_reachable_agents(agents, named_agents)
            .into_iter()
            .map(|id| &agents[id])
            .find(|agent| predicate(agent))
    };
    let steps = node.steps().iter().enumerate();
    let readers: Vec<_> = steps
        .clone()
        .filter_map(|(position, step)| Some((position, find_agent(step, &is_required_reader)?)))
        .collect();
    for (index, step) in steps {
        let key_path = [key_path, &[node.keyword().into(), index.to_string()]].concat();
        let (relation, reader) = match node {
            Node::Fallback(_) => ("", None),
            Node::Sequence(_) => ("before", readers.last().filter(|(position, _)| *position > index)),
            _ => ("beside", readers.iter().find(|(position, _)| *position != index)),
        };
        if let Some((_, reader)) = reader
            && let Some(writer) = find_agent(step, &is_writer)
        {
            let (writer, reader) = (&writer.name, &reader.name);
            let message =
                format!("`{writer}` writes {relation} the required reader `{reader}`; move it after");
            warnings.push(Flaw::at(&key_path, message));
        }
        warn_of_early_writers(plan, agents, step, &key_path, warnings);
    }
}
