//! The tool registry of one conversation: the tools that it is offered, and the action for each call.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use stormlab_ports::control::{Delegate, Dispatch, Expand, Flow, RequestBudget, Verdict};
use stormlab_ports::{Text, ToolCall, ToolDef};

use crate::graph::{AgentId, ConversationSpec, Graph, Join, Role, Step, Team};
use crate::scope::Scope;
use crate::tool_policy::guarded_tool::GuardedTool;

/// The successful end of a conversation.
pub enum ConversationEnd {
    Answer { text: Text, is_approval: bool },
    Handoff(ConversationSpec),
}

static VERDICT_TOOL: LazyLock<ToolDef> = LazyLock::new(Verdict::definition);
static EXPAND_TOOL: LazyLock<ToolDef> = LazyLock::new(Expand::definition);
static REQUEST_BUDGET_TOOL: LazyLock<ToolDef> = LazyLock::new(RequestBudget::definition);

pub struct ToolRegistry<'a> {
    graph: &'a Graph,
    bindings: FxHashMap<Text, Binding<'a>>,
    /// The number of turns needed to call each tool once and then answer.
    pub expected_turns: u32,
}

enum Binding<'a> {
    Tool(GuardedTool<'a>),
    Delegate(AgentId),
    Dispatch(&'a Team),
    Expand(AgentId),
    RequestBudget,
    Finish,
    Verdict,
    Handoff(AgentId),
}

/// A parsed tool call.
pub enum Action<'a> {
    Tool(&'a GuardedTool<'a>, &'a str),
    Delegate(Delegation<'a>),
    RequestBudget(Text),
    End(ConversationEnd),
    /// The call is invalid. The model gets this error message.
    Reject(String),
}

/// Work for child agents: one agent, or a nested workflow.
pub struct Delegation<'a> {
    pub step: Step,
    pub estimate: u32,
    /// The text that the parent gets instead of a failure.
    pub safe_result: Option<&'a str>,
    is_dispatch: bool,
}

impl Action<'_> {
    pub fn is_dispatch(&self) -> bool {
        matches!(self, Self::Delegate(delegation) if delegation.is_dispatch)
    }
}

impl<'a> ToolRegistry<'a> {
    /// Returns the registry and the tool definitions to offer.
    pub fn new(
        spec: &'a ConversationSpec,
        scope: &'a Scope,
        excluded_handoff_targets: &[AgentId],
    ) -> (Self, Vec<ToolDef>) {
        let (run, graph) = (&scope.run, &*scope.run.graph);
        let agent = &graph.agents[spec.agent];
        let mut tool_registry = Self { graph, bindings: FxHashMap::default(), expected_turns: 1 };
        let mut definitions = Vec::new();
        let mut register_tool = |definition: ToolDef, binding| {
            let ends_conversation =
                matches!(binding, Binding::Finish | Binding::Verdict | Binding::Handoff(_));
            if tool_registry.bindings.insert(definition.name.clone(), binding).is_none() {
                tool_registry.expected_turns += u32::from(!ends_conversation);
                definitions.push(definition);
            }
        };

        for tool in &agent.tools {
            let (definition, guarded_tool) = GuardedTool::bind(tool, spec.agent, scope);
            register_tool(
                definition,
                if graph.plan.tools[tool.entry].finishes {
                    Binding::Finish
                } else {
                    Binding::Tool(guarded_tool)
                },
            );
        }
        let inherited_parent = scope
            .parent
            .filter(|_| is_defect_enabled!(run, ChildCanDelegate))
            .map(|parent| &graph.agents[parent.agent]);
        if scope.depth() < graph.limits.depth || inherited_parent.is_some() {
            let inherited_children =
                inherited_parent.into_iter().flat_map(|parent| parent.children.iter().chain(&parent.workers));
            for &child in agent.children.iter().chain(inherited_children) {
                register_tool(graph.agents[child].as_tool.clone(), Binding::Delegate(child));
            }
            // An agent with `expands` may split its goal into sub-goals.
            if agent.config.expands {
                register_tool(EXPAND_TOOL.clone(), Binding::Expand(spec.agent));
            }
        }
        match &spec.role {
            Role::Supervisor(team) => register_tool(team.dispatch.clone(), Binding::Dispatch(team)),
            Role::Critic => register_tool(VERDICT_TOOL.clone(), Binding::Verdict),
            Role::Worker => {}
        }
        for &handoff_target in agent
            .handoff_targets
            .iter()
            .filter(|handoff_target| !excluded_handoff_targets.contains(handoff_target))
        {
            register_tool(graph.agents[handoff_target].as_tool.clone(), Binding::Handoff(handoff_target));
        }
        (tool_registry, definitions)
    }

    pub fn offer_budget_request_tool(&mut self) -> ToolDef {
        self.bindings.insert(REQUEST_BUDGET_TOOL.name.clone(), Binding::RequestBudget);
        REQUEST_BUDGET_TOOL.clone()
    }

    pub fn resolve<'c>(&'c self, call: &'c ToolCall) -> Action<'c> {
        match self.bindings.get(&call.name) {
            Some(binding) => self.parse_action(binding, &call.arguments).unwrap_or_else(Action::Reject),
            None => Action::Reject(format!("you have no tool `{}`", call.name)),
        }
    }

    fn parse_action<'c>(
        &'c self,
        binding: &'c Binding<'a>,
        arguments: &'c Text,
    ) -> Result<Action<'c>, String> {
        let graph = self.graph;
        Ok(match *binding {
            Binding::Tool(ref tool) => {
                parse_arguments(arguments).map(|IgnoredAny| Action::Tool(tool, arguments))?
            }
            Binding::Delegate(child) => {
                let Delegate { goal } = parse_arguments(arguments)?;
                let config = graph.plan.tool(&graph.agents[child].name);
                let safe_result = config.and_then(|config| config.safe_result.as_deref());
                Action::Delegate(Delegation {
                    safe_result,
                    ..self.build_delegation(Step::Agent(ConversationSpec::with_goal(child, goal)))
                })
            }
            Binding::Dispatch(team) => {
                let Dispatch { worker, goal, estimate } = parse_arguments(arguments)?;
                let worker_id =
                    graph.plan.agents.get_index_of(&worker).filter(|id| team.workers.contains(id));
                let spec = ConversationSpec::with_goal(
                    worker_id.ok_or_else(|| format!("you have no worker `{worker}`"))?,
                    goal,
                );
                Action::Delegate(Delegation {
                    step: Step::Agent(spec),
                    estimate,
                    safe_result: None,
                    is_dispatch: true,
                })
            }
            Binding::Expand(agent) => {
                Action::Delegate(self.build_delegation(build_sub_plan(agent, parse_arguments(arguments)?)?))
            }
            Binding::RequestBudget => {
                Action::RequestBudget(parse_arguments::<RequestBudget>(arguments)?.reason.into())
            }
            Binding::Finish => {
                let IgnoredAny = parse_arguments(arguments)?;
                Action::End(ConversationEnd::Answer { text: arguments.clone(), is_approval: false })
            }
            Binding::Verdict => {
                let Verdict { approved, feedback } = parse_arguments(arguments)?;
                let text = format!("{} {feedback}", if approved { "Approved." } else { "Not approved." });
                Action::End(ConversationEnd::Answer { text: text.into(), is_approval: approved })
            }
            Binding::Handoff(handoff_target) => Action::End(ConversationEnd::Handoff(
                ConversationSpec::with_goal(handoff_target, parse_arguments::<Delegate>(arguments)?.goal),
            )),
        })
    }

    fn build_delegation(&self, step: Step) -> Delegation<'a> {
        Delegation { estimate: self.graph.estimate_calls(&step), step, safe_result: None, is_dispatch: false }
    }
}

fn parse_arguments<'de, T: Deserialize<'de>>(arguments: &'de str) -> Result<T, String> {
    if !arguments.trim_start().starts_with('{') {
        return Err("the arguments must be a JSON object".into());
    }
    serde_json::from_str(arguments).map_err(|error| format!("the arguments are not valid: {error}"))
}

/// Converts a call of the `expand` tool, which splits a goal into sub-goals, into a nested workflow in which each step
/// is a child conversation of `agent`.
fn build_sub_plan(agent: AgentId, Expand { flow, goals }: Expand) -> Result<Step, String> {
    if goals.is_empty() {
        return Err("there must be at least one sub-goal".into());
    }
    let steps = goals.into_iter().map(|goal| Step::Agent(ConversationSpec::with_goal(agent, goal))).collect();
    Ok(match flow {
        Flow::Sequence => Step::Sequence(steps),
        Flow::Parallel => Step::Parallel(Join::All, steps),
        Flow::Fallback => Step::Fallback(steps),
    })
}
