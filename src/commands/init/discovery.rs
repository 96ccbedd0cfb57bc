//! Runs an application with no injected fault, and varies the mock model's tool calls and reply values until no run
//! reveals a new agent or tool.

use std::collections::BTreeSet;

use stormlab::scenario::{Behaviour, ScriptEntry, Selector, TaskSpec};
use stormlab::{Lab, Scenario};

use super::interface::StartedApplication;
use super::observation::{ObservedApplication, ToolRole};
use super::print_progress;

const MAX_RUN_COUNT: usize = 60;

struct Discovery<'a> {
    application: &'a StartedApplication,
    observed: ObservedApplication,
    run_count: usize,
    /// The tools and the reply fields whose alternatives have been run.
    tried_variations: BTreeSet<String>,
}

pub fn observe_application(
    application: &StartedApplication,
    enabled_tools: &[String],
) -> anyhow::Result<ObservedApplication> {
    let observed = ObservedApplication::new(enabled_tools.into());
    let mut discovery = Discovery { application, observed, run_count: 1, tried_variations: BTreeSet::new() };
    discovery.observed.add_run(&application.first_run);
    while discovery.run_count < MAX_RUN_COUNT {
        let (scenario, agent_count) = (discovery.build_scenario(), discovery.observed.agents.len());
        discovery.run_scenario(scenario.clone())?;
        let failure = (discovery.observed.failure.clone(), discovery.observed.lacked_allowed_tool);
        if scenario.tools.values().any(|tool| tool.delegates && !tool.args.is_empty()) {
            // A single reply that delegates to every child.
            let entry =
                ScriptEntry::from_behaviour(Selector::default(), Behaviour::CallsAllToolsInParallel, None);
            discovery.run_scenario(Scenario { script: vec![entry], ..scenario.clone() })?;
        }
        discovery.try_each_tool()?;
        discovery.try_each_reply_value()?;
        // Only the failure of this iteration's first run is reported, not those of its variations.
        (discovery.observed.failure, discovery.observed.lacked_allowed_tool) = failure;
        if discovery.build_scenario() == scenario && discovery.observed.agents.len() == agent_count {
            break;
        }
    }
    let Discovery { mut observed, run_count, .. } = discovery;
    observed.is_incomplete = run_count >= MAX_RUN_COUNT;
    observed.add_tool_hints(&application.target.list_tool_hints());
    let two_tasks =
        Scenario { input: None, tasks: vec![TaskSpec::default(); 2], ..application.scenario.clone() };
    observed.accepts_multiple_tasks = Lab::new(two_tasks).record_run(&application.target, 0).is_ok();
    Ok(observed)
}

impl Discovery<'_> {
    fn build_scenario(&self) -> Scenario {
        let (agents, tools) = (self.observed.build_agent_configs(), self.observed.build_tool_configs());
        Scenario { agents, tools, ..self.application.scenario.clone() }
    }

    /// Returns how many distinct agents the run reached.
    fn run_scenario(&mut self, scenario: Scenario) -> anyhow::Result<usize> {
        if self.run_count >= MAX_RUN_COUNT {
            return Ok(0);
        }
        self.run_count += 1;
        let known_count = self.observed.agents.len();
        let reached_count =
            self.observed.add_run(&Lab::new(scenario).record_run(&self.application.target, 0)?);
        for agent in &self.observed.agents[known_count..] {
            print_progress(format_args!("Run {} found the agent {}", self.run_count, agent.name));
        }
        Ok(reached_count)
    }

    /// The scenario in which the model can take no handoff except those that lead to the agent at `agent_index`.
    fn build_scenario_reaching(&self, agent_index: usize, extra_tool: Option<&str>) -> Scenario {
        let agents = &self.observed.agents;
        let ancestors =
            std::iter::successors(Some(&agents[agent_index]), |agent| Some(&agents[agent.parent?]));
        let path: Vec<_> =
            ancestors.filter_map(|agent| agent.entry_tool.as_deref()).chain(extra_tool).collect();
        let mut scenario = self.build_scenario();
        scenario
            .tools
            .retain(|name, config| path.contains(&name.as_str()) || extra_tool.is_none() && !config.handoff);
        scenario
    }

    /// Calls each enabled tool that no run has called, as when an agent has several handoffs.
    fn try_each_tool(&mut self) -> anyhow::Result<()> {
        for index in 0..self.observed.agents.len() {
            for name in self.observed.agents[index].tools.clone() {
                if self.observed.tools[&name].role == ToolRole::Unknown
                    && self.tried_variations.insert(name.to_string())
                {
                    self.run_scenario(self.build_scenario_reaching(index, Some(&name)))?;
                }
            }
        }
        Ok(())
    }

    /// Gives each boolean and enum field of each agent's reply every value. If that changes how many agents are
    /// reached, the values are kept, with the one that reaches the most agents first.
    fn try_each_reply_value(&mut self) -> anyhow::Result<()> {
        for index in 0..self.observed.agents.len() {
            let (name, choices) =
                (self.observed.agents[index].name.clone(), self.observed.agents[index].reply_choices.clone());
            for (field, values) in choices {
                let base_scenario = self.build_scenario_reaching(index, None);
                if !base_scenario.agents.contains_key(&name)
                    || !self.tried_variations.insert(format!("{name}/{field}"))
                {
                    continue;
                }
                let mut ranked_values = Vec::new();
                for value in values {
                    let mut scenario = base_scenario.clone();
                    scenario.agents[&name].output.insert(field.clone(), vec![value.clone()]);
                    ranked_values.push((self.run_scenario(scenario)?, value));
                }
                if ranked_values.iter().any(|(count, _)| *count != ranked_values[0].0) {
                    ranked_values.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
                    self.observed.agents[index]
                        .output
                        .insert(field, ranked_values.into_iter().map(|(_, value)| value).collect());
                }
            }
        }
        Ok(())
    }
}
