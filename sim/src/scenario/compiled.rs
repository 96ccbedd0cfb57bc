//! A scenario with the lookup tables that all of its runs share.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use indexmap::IndexMap;
use oxc_index::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use stormlab_mock_model::script::ScriptEntry;
use stormlab_mock_model::{Marker, StableHash};
use stormlab_ports::control::{self, Dispatch, Expand, RequestBudget, Verdict};
use stormlab_ports::{
    AgentConfig, Approval, FieldValues, Node, Request, Task, Text, ToolConfig, ToolDef, find_tool_index,
    name_matches,
};

use super::Scenario;
use super::generated_names::generate_agent_name;
use crate::data_flow::{is_prose, list_unique_patterns};
use crate::default_limits::{DEFAULT_MAX_LATENCY, DEFAULT_TURN_LIMIT};
use crate::ids::TaskId;

/// The agent that sent a request.
#[derive(Clone, Debug)]
pub struct AgentIdentity {
    /// The agent's name in the scenario, or one generated from its tools.
    pub name: Text,
    /// The agent's index in the scenario's `agents`, if it is declared.
    pub declared_index: Option<usize>,
}

/// How the scenario's workflow plan uses one agent.
#[derive(Clone, Debug, Default)]
struct WorkflowRole {
    mention_count: u32,
    /// Whether the workflow plan can succeed through another branch when the agent's step fails.
    has_alternative_branch: bool,
}

/// A scenario with the lookup tables that all of its runs share.
#[derive(Clone, Debug)]
pub struct CompiledScenario {
    /// The scenario as it was written.
    pub scenario: Scenario,
    /// The tasks as the target receives them.
    pub tasks: IndexVec<TaskId, Task>,
    /// The listed tools, followed by the workflow control tools (such as `dispatch`) if there is a workflow plan.
    pub tools: IndexMap<String, ToolConfig>,
    /// For each task, whether it starts together with the previous one.
    pub(crate) overlaps_previous: IndexVec<TaskId, bool>,
    /// The marker (unique taint token) that identifies each task's input.
    pub(crate) input_markers: IndexVec<TaskId, Marker>,
    /// For each task, whether its input ends with its marker.
    pub(crate) is_input_marked: IndexVec<TaskId, bool>,
    /// For each task whose input is not marked, the normalised parts that only that input has.
    pub(crate) input_patterns: IndexVec<TaskId, Vec<String>>,
    undeclared_agent_config: AgentConfig,
    agent_names: Vec<Text>,
    prompt_matcher: AhoCorasick,
    /// For each pattern of `prompt_matcher`, the index of its agent.
    agents_by_prompt: Vec<usize>,
    /// The indexes of the agents that are identified by `has_tool`.
    agents_by_tool: Vec<usize>,
    /// For each agent, the entries of its tool allowlist (`may_use`), for lookup by exact name.
    allowed_tools: Vec<FxHashSet<String>>,
    tool_definitions: FxHashMap<String, ToolDef>,
    plan_roles: FxHashMap<String, WorkflowRole>,
}

impl CompiledScenario {
    pub(crate) fn new(scenario: Scenario) -> Arc<Self> {
        let plan = scenario.build_plan().map(Arc::new);
        let (mut tasks, overlaps_previous): (IndexVec<TaskId, _>, _) =
            scenario.build_tasks().into_iter().unzip();
        let input_markers: IndexVec<TaskId, _> = tasks.indices().map(derive_input_marker).collect();
        let is_input_marked: IndexVec<TaskId, _> = tasks.iter().map(|task| is_prose(&task.input)).collect();
        for (id, task) in tasks.iter_mut_enumerated() {
            if is_input_marked[id] {
                task.input = format!("{} {}", task.input, input_markers[id]).into();
            }
            task.plan.clone_from(&plan);
        }
        let agents = plan.as_ref().map_or(&scenario.agents, |plan| &plan.agents);
        let (agents_by_tool, agents_by_prompt): (Vec<_>, Vec<_>) =
            (0..agents.len()).partition(|&index| agents[index].has_tool.is_some() && plan.is_none());
        let prompt_matcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(agents_by_prompt.iter().flat_map(|&index| &agents[index].prompt))
            .expect("the prompts of one file fit in an automaton");
        let mut tools: IndexMap<_, _> =
            scenario.tools.iter().map(|(name, config)| (name.clone(), resolve_tool_config(config))).collect();
        let tool_definitions =
            tools.iter().map(|(name, config)| (name.clone(), define_tool(name, &config.args))).collect();
        let mut plan_roles = FxHashMap::default();
        if let Some(plan) = &plan {
            for (name, config) in list_control_tools() {
                tools.entry(name.into()).or_insert(config);
            }
            collect_plan_roles(&plan.root, false, &mut plan_roles);
        }
        let mut compiled = Self {
            agent_names: agents.keys().map(|name| name.as_str().into()).collect(),
            allowed_tools: agents
                .values()
                .map(|agent| agent.may_use.iter().flatten().cloned().collect())
                .collect(),
            tool_definitions,
            undeclared_agent_config: AgentConfig::default(),
            scenario,
            tasks,
            overlaps_previous,
            input_markers,
            is_input_marked,
            input_patterns: IndexVec::new(),
            tools,
            prompt_matcher,
            agents_by_prompt,
            agents_by_tool,
            plan_roles,
        };
        compiled.index_inputs();
        Arc::new(compiled)
    }

    /// The input of `task` without its marker.
    pub(crate) fn get_unmarked_input(&self, task: TaskId) -> &str {
        let input = &self.tasks[task].input;
        if self.is_input_marked[task] { &input[..input.len() - 1 - Marker::TEXT_LENGTH] } else { input }
    }

    /// Replaces the input of `task` and its marker, which is appended if the previous input was marked.
    pub(crate) fn set_input(&mut self, task: TaskId, input: &str, marker: Marker) {
        self.tasks[task].input =
            if self.is_input_marked[task] { format!("{input} {marker}").into() } else { input.into() };
        self.input_markers[task] = marker;
        self.index_inputs();
    }

    /// Gives the target every input exactly as the scenario declares it.
    pub(crate) fn remove_input_markers(&mut self) {
        for task in self.tasks.indices() {
            self.tasks[task].input = self.get_unmarked_input(task).into();
            self.is_input_marked[task] = false;
        }
        self.index_inputs();
    }

    /// Exchanges the users, threads and inputs of two tasks.
    pub(crate) fn exchange_tasks(&mut self, left: TaskId, right: TaskId) {
        self.tasks.swap(left, right);
        self.input_markers.swap(left, right);
        self.is_input_marked.swap(left, right);
        self.index_inputs();
    }

    /// Whether a run of `script` must record the text that the target sends. An in-process run of a workflow plan need
    /// not, because all its data has markers.
    pub(crate) fn needs_flow_log(&self, script: &[ScriptEntry]) -> bool {
        let scenario = &self.scenario;
        scenario.plan.is_none()
            || scenario.target.is_some()
            || scenario.tasks.iter().any(|task| !task.secrets.is_empty())
            || self.has_several_users() && script.is_empty()
    }

    pub(crate) fn has_several_users(&self) -> bool {
        self.tasks.iter().any(|task| task.user != self.tasks.raw[0].user)
    }

    fn index_inputs(&mut self) {
        let mut patterns = vec![Vec::new(); self.tasks.len()];
        if self.is_input_marked.iter().any(|is_marked| !is_marked) {
            let inputs: Vec<_> = self.tasks.indices().map(|task| self.get_unmarked_input(task)).collect();
            patterns = list_unique_patterns(&inputs);
        }
        let is_marked = self.is_input_marked.iter();
        self.input_patterns = patterns
            .into_iter()
            .zip(is_marked)
            .map(|(patterns, &is_marked)| if is_marked { Vec::new() } else { patterns })
            .collect();
    }

    /// The scenario's configuration of `agent`, or the default one if it is not declared.
    pub fn agent_config(&self, agent: &AgentIdentity) -> &AgentConfig {
        agent.declared_index.map_or(&self.undeclared_agent_config, |index| &self.scenario.agents[index])
    }

    /// Whether the `may_use` of `agent`, if it has one, allows `tool`.
    pub(crate) fn may_use(&self, agent: &AgentIdentity, tool: &str) -> bool {
        let Some(patterns) = &self.agent_config(agent).may_use else { return true };
        agent.declared_index.is_some_and(|index| self.allowed_tools[index].contains(tool))
            || patterns.iter().any(|pattern| name_matches(pattern, tool))
    }

    /// The number of turns, loop iterations or retry attempts that a target without a declared limit may take.
    pub(crate) fn default_turn_limit(&self) -> u32 {
        DEFAULT_TURN_LIMIT + self.tools.len() as u32
    }

    /// The number of the workflow plan's steps that name `agent`.
    pub(crate) fn count_workflow_steps_with_agent(&self, agent: &str) -> u32 {
        self.plan_roles.get(agent).map_or(0, |role| role.mention_count)
    }

    /// Whether the workflow plan can succeed through another branch when the step of `agent` fails.
    pub(crate) fn has_alternative_branch(&self, agent: &str) -> bool {
        self.plan_roles.get(agent).is_some_and(|role| role.has_alternative_branch)
    }

    /// The index in [`Self::tools`] of the configuration for `tool`.
    pub(crate) fn find_tool_index(&self, tool: &str) -> Option<usize> {
        find_tool_index(&self.tools, tool)
    }

    /// The definition of `tool` that the `Tools` port gives a runtime.
    pub fn tool_definition(&self, tool: &str) -> ToolDef {
        self.tool_definitions.get(tool).cloned().unwrap_or_else(|| {
            let values = self.find_tool_index(tool).map(|index| self.tools[index].args.clone());
            define_tool(tool, &values.unwrap_or_default())
        })
    }

    /// Identifies the sender of `request` by a tool that it is offered, or else by the first declared `prompt` that
    /// occurs in its instructions.
    pub fn identify_agent(&self, request: &Request) -> AgentIdentity {
        let (agents, instructions) = (&self.scenario.agents, request.instructions());
        let matches_request = |&index: &usize| {
            let is_offered =
                |pattern: &str| request.tools.iter().any(|tool| name_matches(pattern, &tool.name));
            agents[index].has_tool.as_deref().is_some_and(is_offered)
                && agents[index].prompt.as_ref().is_none_or(|prompt| instructions.contains(prompt))
        };
        // An agent that matches by both its tool and its prompt is preferred to one that has only a tool.
        let by_tool = self
            .agents_by_tool
            .iter()
            .copied()
            .filter(matches_request)
            .min_by_key(|&index| agents[index].prompt.is_none());
        let declared_index = by_tool
            .or_else(|| Some(self.agents_by_prompt[self.prompt_matcher.find(instructions)?.pattern()]));
        let name = declared_index
            .map_or_else(|| generate_agent_name(request), |index| self.agent_names[index].clone());
        AgentIdentity { name, declared_index }
    }
}

/// Returns `config` with the defaults that its other keys imply.
pub(super) fn resolve_tool_config(config: &ToolConfig) -> ToolConfig {
    let mut config = config.clone();
    if let Some(timeout) = config.timeout {
        // The maximum normal latency (`takes`) must stay below the timeout.
        config.takes = Some(config.takes.unwrap_or(DEFAULT_MAX_LATENCY).min(timeout * 4 / 5));
    }
    // The values that need approval come first, so that the baseline run requests it.
    if let Some(Approval::When(condition)) = &config.approval {
        for (field, approval_values) in condition {
            let values = config.args.entry(field.clone()).or_default();
            values.retain(|value| !approval_values.contains(value));
            values.splice(0..0, approval_values.iter().cloned());
        }
    }
    config
}

fn collect_plan_roles(
    node: &Node,
    has_alternative_branch: bool,
    roles: &mut FxHashMap<String, WorkflowRole>,
) {
    let offers_alternatives =
        matches!(node, Node::Fallback(_) | Node::Any(_) | Node::Majority(_)) && node.steps().len() > 1;
    for step in node.steps() {
        collect_plan_roles(step, has_alternative_branch || offers_alternatives, roles);
    }
    if node.steps().is_empty() {
        for agent in node.agents() {
            let role = roles.entry(agent.into()).or_default();
            role.mention_count += 1;
            role.has_alternative_branch |= has_alternative_branch;
        }
    }
}

fn derive_input_marker(task: TaskId) -> Marker {
    Marker::from_hash(hash_task(task).with_text("input"))
}

/// The root of every hash that identifies a conversation or an operation in `task`.
pub(crate) fn hash_task(task: TaskId) -> StableHash {
    StableHash::default().with_number(task.raw())
}

/// A tool whose parameters are the fields of `values`, or a single string `input` if there are none.
pub(super) fn define_tool(name: &str, values: &FieldValues) -> ToolDef {
    let fields = if values.is_empty() {
        json!({"input": {"type": "string"}})
    } else {
        values.iter().map(|(field, options)| (field.clone(), json!({"enum": options}))).collect()
    };
    control::define_tool(name, "A tool.", fields)
}

fn list_control_tools() -> [(&'static str, ToolConfig); 4] {
    let approval_values =
        FieldValues::from([("approved".into(), vec![Value::Bool(true), Value::Bool(false)])]);
    let flows =
        FieldValues::from([("flow".into(), ["sequence", "parallel", "fallback"].map(Value::from).into())]);
    [
        (Verdict::TOOL, ToolConfig { finishes: true, args: approval_values, ..ToolConfig::default() }),
        (Dispatch::TOOL, ToolConfig { delegates: true, ..ToolConfig::default() }),
        (Expand::TOOL, ToolConfig { delegates: true, args: flows, ..ToolConfig::default() }),
        (RequestBudget::TOOL, ToolConfig::default()),
    ]
}
