//! Discovery: the runs that precede the search, and find the injection points that the baseline (fault-free) run does not
//! reach.

use rustc_hash::FxHashSet;
use stormlab_mock_model::script::{
    Action, Arguments, Injection, ModelOverride, ScriptEntry, Selector, TransportFault,
};

use super::injection_points::{InjectionPoints, SetupScript};
use crate::run::Run;

/// Discovery runs are sequential and precede every other seed, so their number is bounded.
const MAX_DISCOVERY_STEPS: usize = 24;

impl InjectionPoints {
    /// Runs each branch that the `baseline` (fault-free) run reveals: every argument value that selects a child agent,
    /// and, while a declared agent or tool is still unseen, each candidate value of an agent's structured reply
    /// (`output`) and the failure of each agent that was seen.
    pub fn discover<E>(
        baseline: &Run,
        mut run_script: impl FnMut(&[ScriptEntry]) -> Result<Run, E>,
    ) -> Result<Self, E> {
        let mut points = Self::from_baseline(baseline);
        let (mut next_tool_index, mut next_agent_index) = (0, 0);
        for _ in 0..MAX_DISCOVERY_STEPS {
            let routing_tool = (next_tool_index..points.tools.len())
                .find(|&index| !points.list_routing_scripts(index).is_empty());
            let setup_scripts = if let Some(index) = routing_tool {
                next_tool_index = index + 1;
                points.list_routing_scripts(index)
            } else if next_agent_index < points.agents.len() && points.has_unseen_declaration(baseline) {
                next_agent_index += 1;
                let mut setup_scripts = points.list_output_scripts(next_agent_index - 1);
                setup_scripts.push(points.build_failure_script(next_agent_index - 1));
                setup_scripts
            } else {
                break;
            };
            for setup_script in setup_scripts.into_iter().take(MAX_DISCOVERY_STEPS) {
                let run = run_script(&setup_script)?;
                let selects_child =
                    setup_script[0].model_override().is_some_and(|first| !first.arguments.is_empty());
                points.add_run(setup_script, &run, selects_child);
            }
        }
        Ok(points)
    }

    /// One setup script for each value, after the first, of each listed argument of the delegation tool at `tool_index`.
    fn list_routing_scripts(&self, tool_index: usize) -> Vec<SetupScript> {
        let tool = &self.tools[tool_index];
        let mut setup_scripts = Vec::new();
        for (field, values) in tool.config.args.iter().filter(|_| tool.config.is_delegation_or_handoff()) {
            for value in &values[1..] {
                let arguments = Arguments::from_iter([(field.clone(), value.clone())]);
                let action = Action::Override(ModelOverride { arguments, ..ModelOverride::default() });
                let entry = ScriptEntry { selector: tool.selector.clone(), action };
                setup_scripts.push([&[entry], &self.setup_scripts[tool.setup_index][..]].concat());
            }
        }
        setup_scripts
    }

    /// One setup script for each value, after the first, of each field of the `output` of the agent at `agent_index`.
    /// Only its first conversation gives that value, so that a critic does not reject for ever.
    fn list_output_scripts(&self, agent_index: usize) -> Vec<SetupScript> {
        let agent = &self.agents[agent_index];
        let path = agent.selector.agent.as_ref().map(|path| format!("{path}#1"));
        let mut setup_scripts = Vec::new();
        for (field, values) in &agent.config.output {
            for value in &values[1..] {
                let output = Arguments::from_iter([(field.clone(), value.clone())]);
                let action = Action::Override(ModelOverride { output, ..ModelOverride::default() });
                let entry =
                    ScriptEntry { selector: Selector { agent: path.clone(), ..Selector::default() }, action };
                setup_scripts.push([&self.setup_scripts[agent.setup_index][..], &[entry]].concat());
            }
        }
        setup_scripts
    }

    fn build_failure_script(&self, agent_index: usize) -> SetupScript {
        let agent = &self.agents[agent_index];
        let failure = ScriptEntry::inject_model(
            agent.selector.clone(),
            Injection::from_fault(TransportFault::BadRequest),
        );
        [&self.setup_scripts[agent.setup_index][..], &[failure]].concat()
    }

    fn has_unseen_declaration(&self, run: &Run) -> bool {
        let scenario = &run.compiled.scenario;
        let seen_tools: FxHashSet<_> =
            self.tools.iter().filter_map(|tool| run.compiled.find_tool_index(&tool.name)).collect();
        let seen_agents: FxHashSet<_> = self.agents.iter().flat_map(|agent| &agent.selector.agent).collect();
        scenario.agents.keys().any(|name| !seen_agents.contains(name))
            || (0..scenario.tools.len()).any(|index| !seen_tools.contains(&index))
    }
}
