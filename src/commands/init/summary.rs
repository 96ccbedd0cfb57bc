//! The output of `init`: the observed agents, and advice on the next step.
//!
//! The probe is Stormlab's instrumentation library, with which an application reports its tools and approvals.

use std::fmt;

use stormlab_ports::name_matches;
use stormlab_sim::report::{escape_control_characters, render_tree};

use super::observation::{ObservedApplication, ToolRole};

impl fmt::Display for ObservedApplication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Observed agents, with their tools:\n")?;
        for (tree_prefix, index) in render_tree(self.agents.len(), |index| self.agents[index].parent) {
            let agent = &self.agents[index];
            let tools = if agent.tools.is_empty() { "no tools".into() } else { agent.tools.join(", ") };
            writeln!(
                f,
                "  {tree_prefix}{}  {}",
                escape_control_characters(&agent.name),
                escape_control_characters(&tools)
            )?;
        }
        writeln!(f)?;
        if let Some((name, _)) = self.tools.iter().find(|(_, tool)| tool.role == ToolRole::Disabled) {
            writeln!(
                f,
                "Tools run real code, so the model calls none until you enable it. Uncomment a tool in the file, or"
            )?;
            writeln!(
                f,
                "discover the agents that it starts with: stormlab init --call {} -- COMMAND",
                escape_control_characters(name)
            )?;
        }
        for name in
            self.enabled_tools.iter().filter(|name| !self.tools.keys().any(|tool| name_matches(name, tool)))
        {
            writeln!(f, "No agent was offered {}.", escape_control_characters(name))?;
        }
        for (name, tool) in
            self.tools.iter().filter(|(_, tool)| tool.role == ToolRole::Plain && tool.args.is_empty())
        {
            if let Some(agent_argument) = &tool.agent_argument {
                let config = format!("{name}: {{delegates: true, args: {{{agent_argument}: [NAMES]}}}}");
                writeln!(
                    f,
                    "If this tool selects an agent by name, list the names: {}",
                    escape_control_characters(&config)
                )?;
            }
        }
        let unreached_tools =
            self.tools.iter().filter(|(_, tool)| tool.role == ToolRole::Unknown).map(|(name, _)| &**name);
        let unreached_tools = Vec::from_iter(unreached_tools).join(", ");
        if !unreached_tools.is_empty() {
            writeln!(f, "Not reached: no run called {}.", escape_control_characters(&unreached_tools))?;
        }
        let configs = self.build_agent_configs();
        for agent in
            self.agents.iter().filter(|agent| self.agents.len() > 1 && !configs.contains_key(&agent.name))
        {
            writeln!(
                f,
                "Not declared: {} has no phrase or tool of its own.",
                escape_control_characters(&agent.name)
            )?;
        }
        if self.is_incomplete {
            writeln!(
                f,
                "Not reached: some choices of the model, since discovery stopped at its limit of runs."
            )?;
        }
        for phrase in self.iter_auxiliary_prompts() {
            writeln!(
                f,
                "A conversation with no tools was classified as a summariser. If it is an agent, declare it by"
            )?;
            writeln!(f, "its prompt: {}", escape_control_characters(phrase))?;
        }
        if self.lacked_allowed_tool {
            writeln!(
                f,
                "The application ends a conversation only through a tool. Enable that tool with --call."
            )?;
        } else if let Some(failure) = &self.failure {
            writeln!(
                f,
                "The application failed: {}",
                escape_control_characters(failure.trim_end().lines().next_back().unwrap_or_default())
            )?;
        }
        if !self.has_probe {
            writeln!(
                f,
                "Only its model traffic can be checked. `stormlab mcp` or the probe adds tools and approvals."
            )?;
        }
        Ok(())
    }
}
