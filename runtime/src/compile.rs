//! Compiles a workflow plan into a [`Graph`], or reports the key path of its first error.

use std::sync::Arc;

use indexmap::IndexSet;
use stormlab_ports::control::{Delegate, Dispatch, is_control_tool};
use stormlab_ports::{self as ports, Flaw, Node, Plan, Supervise, find_tool_index, name_matches};

use crate::graph::{
    Agent, AgentId, ConversationSpec, Graph, Join, ResolvedLimits, Review, Role, Step, Team, Tool,
};
use crate::limits::MAX_ROUNDS;
use crate::lint;

pub fn compile(plan: Arc<Plan>) -> Result<Graph, Flaw> {
    let mut compiler = Compiler { plan: &plan, agents: Vec::new(), key_path: Vec::new() };
    for (name, config) in &plan.agents {
        let agent = compiler.with_key("agents", |compiler| {
            compiler.with_key(name, |compiler| compiler.compile_agent(name, config))
        })?;
        compiler.agents.push(agent);
    }
    let root = compiler.with_key("plan", |compiler| compiler.compile_step(&plan.root))?;
    let agents = compiler.agents;
    lint::reject_unbounded_cycles(&plan, &agents)?;
    let warnings = lint::collect_warnings(&plan, &agents);
    let limits = ResolvedLimits::new(&plan, &agents, &root);
    Ok(Graph { plan, root, agents, limits, warnings })
}

struct Compiler<'a> {
    plan: &'a Plan,
    agents: Vec<Agent>,
    /// The key path of the item being compiled.
    key_path: Vec<String>,
}

impl<'a> Compiler<'a> {
    fn with_key<T>(&mut self, key: impl ToString, compile: impl FnOnce(&mut Self) -> T) -> T {
        self.key_path.push(key.to_string());
        let compiled = compile(self);
        self.key_path.pop();
        compiled
    }

    fn compile_each<I, T>(
        &mut self,
        items: &'a [I],
        mut compile: impl FnMut(&mut Self, &'a I) -> Result<T, Flaw>,
    ) -> Result<Vec<T>, Flaw> {
        items
            .iter()
            .enumerate()
            .map(|(index, item)| self.with_key(index, |compiler| compile(compiler, item)))
            .collect()
    }

    fn reject<T>(&self, message: impl Into<String>) -> Result<T, Flaw> {
        Err(Flaw::at(&self.key_path, message))
    }

    fn compile_step(&mut self, node: &'a Node) -> Result<Step, Flaw> {
        self.with_key(node.keyword(), |compiler| {
            Ok(match node {
                Node::Agent(name) => {
                    Step::Agent(ConversationSpec::new(compiler.find_agent(name)?, Role::Worker))
                }
                Node::Sequence(steps) => Step::Sequence(compiler.compile_steps(steps)?),
                Node::Fallback(steps) => Step::Fallback(compiler.compile_steps(steps)?),
                Node::Parallel(steps) => Step::Parallel(Join::All, compiler.compile_steps(steps)?),
                Node::Majority(steps) => Step::Parallel(Join::Majority, compiler.compile_steps(steps)?),
                Node::Any(steps) => Step::Parallel(Join::Any, compiler.compile_steps(steps)?),
                Node::Review(review) => Step::Review(Review {
                    producer: compiler
                        .with_key("producer", |compiler| compiler.find_agent(&review.producer))?,
                    critic: compiler.with_key("critic", |compiler| compiler.find_agent(&review.critic))?,
                    max_rounds: compiler.resolve_max_rounds(review.max_rounds)?,
                }),
                Node::Supervise(team) => Step::Agent(compiler.compile_supervisor(team)?),
            })
        })
    }

    fn compile_steps(&mut self, nodes: &'a [Node]) -> Result<Vec<Step>, Flaw> {
        if nodes.is_empty() {
            return self.reject("this list needs at least one step");
        }
        self.compile_each(nodes, Self::compile_step)
    }

    fn resolve_max_rounds(&mut self, declared_max_rounds: Option<u32>) -> Result<u32, Flaw> {
        match declared_max_rounds {
            Some(0) => {
                self.with_key("max_rounds", |compiler| compiler.reject("there must be at least one round"))
            }
            _ => Ok(declared_max_rounds.unwrap_or(MAX_ROUNDS)),
        }
    }

    fn compile_supervisor(&mut self, team: &'a Supervise) -> Result<ConversationSpec, Flaw> {
        let supervisor = self.with_key("supervisor", |compiler| compiler.find_agent(&team.supervisor))?;
        if self.plan.limits.depth == Some(0) {
            return self.reject("a supervisor delegates to its workers, but `limits.depth` is 0");
        }
        let workers = self.with_key("workers", |compiler| match team.workers.is_empty() {
            true => compiler.reject("a supervisor needs at least one worker"),
            false => compiler.compile_each(&team.workers, |compiler, worker| {
                compiler.resolve_child(&team.supervisor, worker)
            }),
        })?;
        self.agents[supervisor].workers.extend(&workers);
        let max_rounds = self.resolve_max_rounds(team.max_rounds)?;
        let team = Team { workers, dispatch: Dispatch::definition(&team.workers), max_rounds };
        Ok(ConversationSpec::new(supervisor, Role::Supervisor(Arc::new(team))))
    }

    fn compile_agent(&mut self, name: &str, config: &'a ports::AgentConfig) -> Result<Agent, Flaw> {
        if config.max_turns == Some(0) {
            return self.with_key("max_turns", |compiler| {
                compiler.reject("an agent needs at least one turn to answer")
            });
        }
        let mut agent = Agent {
            name: name.into(),
            prompt: config.prompt.clone().unwrap_or_else(|| format!("You are {name}.")).into(),
            config: config.clone(),
            as_tool: Delegate::definition(name),
            tools: Vec::new(),
            children: Vec::new(),
            handoff_targets: Vec::new(),
            workers: Vec::new(),
        };
        let mut added_tools = IndexSet::new();
        self.with_key("may_use", |compiler| {
            compiler.compile_each(config.may_use.as_deref().unwrap_or_default(), |compiler, pattern| {
                for (tool, entry) in compiler.find_matching_tools(pattern)? {
                    if added_tools.insert(tool) {
                        compiler.add_tool(&mut agent, tool, entry)?;
                    }
                }
                Ok(())
            })
        })?;
        self.with_key("may_reach", |compiler| {
            compiler.compile_each(config.may_reach.as_deref().unwrap_or_default(), |compiler, pattern| {
                match is_glob(pattern) {
                    true => Ok(()),
                    false => compiler.find_agent(pattern).map(drop),
                }
            })
        })?;
        Ok(agent)
    }

    /// Returns the tools that `pattern` in an agent's tool allowlist (`may_use`) selects, each with the index of its
    /// entry in `plan.tools`.
    fn find_matching_tools(&self, pattern: &'a str) -> Result<Vec<(&'a str, usize)>, Flaw> {
        let tools = &self.plan.tools;
        let entries = tools.keys().map(String::as_str).zip(0..);
        let matching_tools: Vec<_> = if is_glob(pattern) {
            entries.filter(|(name, _)| !is_glob(name) && name_matches(pattern, name)).collect()
        } else {
            find_tool_index(tools, pattern).map(|entry| (pattern, entry)).into_iter().collect()
        };
        if matching_tools.is_empty() {
            return self.reject(format!("`{pattern}` names no tool; add it under `tools`"));
        }
        Ok(matching_tools)
    }

    fn add_tool(&self, agent: &mut Agent, tool: &str, entry: usize) -> Result<(), Flaw> {
        let config = &self.plan.tools[entry];
        if is_control_tool(tool) {
            return self.reject(format!("`{tool}` is the name of one of the runtime's own tools"));
        } else if config.handoff {
            agent.handoff_targets.push(self.resolve_allowed_agent(&agent.name, tool)?);
        } else if config.delegates {
            agent.children.push(self.resolve_child(&agent.name, tool)?);
        } else {
            agent.tools.push(Tool { name: tool.into(), entry });
        }
        Ok(())
    }

    fn find_agent(&self, name: &str) -> Result<AgentId, Flaw> {
        match self.plan.agents.get_index_of(name) {
            Some(agent) => Ok(agent),
            None => self.reject(format!("there is no agent `{name}`; add it under `agents`")),
        }
    }

    fn resolve_allowed_agent(&self, from: &str, to: &str) -> Result<AgentId, Flaw> {
        if !self.plan.agents[from].can_reach(to) {
            return self.reject(format!("`{to}` is not in the `may_reach` of `{from}`"));
        }
        self.find_agent(to)
    }

    fn resolve_child(&self, parent: &str, child: &str) -> Result<AgentId, Flaw> {
        let id = self.resolve_allowed_agent(parent, child)?;
        match (self.plan.agents[parent].max_turns, self.plan.agents[id].max_turns) {
            (Some(parent_turns), Some(child_turns)) if child_turns >= parent_turns && parent != child => {
                Err(Flaw::at(
                    ["agents", child, "max_turns"],
                    format!(
                        "`{child}` needs fewer turns than its coordinator `{parent}`, which has {parent_turns}"
                    ),
                ))
            }
            _ => Ok(id),
        }
    }
}

fn is_glob(name: &str) -> bool {
    name.contains(['*', '?'])
}
