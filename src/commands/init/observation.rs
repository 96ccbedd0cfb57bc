//! The agents and tools that `stormlab init` has observed in fault-free runs of an application.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use stormlab::Run;
use stormlab::ports::{AgentConfig, FieldValues, Request, Status, Text, ToolConfig, ToolDef};
use stormlab::trace::{ParentEdge, ToolCallRecord};
use stormlab_mock_model::Marker;
use stormlab_ports::name_matches;
use stormlab_process::ToolHints;

use super::heuristics;
use crate::names::find_unique_name;

pub struct ObservedAgent {
    pub name: String,
    /// The agent's system prompt, without markers (the taint tokens that Stormlab injects).
    prompt: String,
    pub parent: Option<usize>,
    /// The tool whose call started the agent.
    pub entry_tool: Option<Text>,
    pub tools: Vec<Text>,
    /// The values of each boolean and enum field of its structured reply.
    pub reply_choices: FieldValues,
    /// The fields of `reply_choices` that decide which agents run. The value that reaches the most agents is first.
    pub output: FieldValues,
}

/// What a call to a tool was observed to do to the agents' conversations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ToolRole {
    /// No `--call` option matches the tool, so the model never calls it.
    Disabled,
    /// The tool is enabled, and has not been called yet.
    Unknown,
    /// The call returns a result, and starts or ends no conversation.
    Plain,
    /// The call starts a child agent, and waits for its answer.
    Delegates,
    /// The call transfers the task to another agent.
    Handoff,
    /// The call ends the conversation, as a `final_answer` tool does.
    Finishes,
}

pub struct ObservedTool {
    pub description: Text,
    pub role: ToolRole,
    /// Argument values that the tool's descriptions list, and its schema does not.
    pub args: FieldValues,
    /// An argument that appears to select an agent.
    pub agent_argument: Option<String>,
    pub requests_approval: bool,
    pub is_audited: bool,
    /// The annotations from the tool's MCP server, such as whether it is read-only.
    pub hints: Option<ToolHints>,
    resembles_handoff: bool,
}

pub struct ObservedApplication {
    /// The patterns of the `--call` options.
    pub enabled_tools: Vec<String>,
    pub agents: Vec<ObservedAgent>,
    pub tools: IndexMap<Text, ObservedTool>,
    /// A phrase from the prompt of each conversation that was classified as auxiliary, as a summariser is.
    auxiliary_prompts: BTreeSet<String>,
    /// Whether the application uses the probe, Stormlab's instrumentation library.
    pub has_probe: bool,
    /// Whether the model had to call a tool, and none was enabled.
    pub lacked_allowed_tool: bool,
    /// Why the latest run failed, if it did.
    pub failure: Option<String>,
    pub accepts_multiple_tasks: bool,
    /// Whether discovery stopped at its limit of runs.
    pub is_incomplete: bool,
}

impl ObservedApplication {
    pub fn new(enabled_tools: Vec<String>) -> Self {
        Self {
            enabled_tools,
            agents: Vec::new(),
            tools: IndexMap::new(),
            auxiliary_prompts: BTreeSet::new(),
            has_probe: false,
            accepts_multiple_tasks: false,
            is_incomplete: false,
            lacked_allowed_tool: false,
            failure: None,
        }
    }

    /// The `agents` of the scenario, each identified by a phrase in its prompt or by a tool (`has_tool`). An agent with
    /// no unique phrase or tool is omitted.
    pub fn build_agent_configs(&self) -> IndexMap<String, AgentConfig> {
        let mut configs = IndexMap::new();
        for agent in &self.agents {
            let other_agents: Vec<_> = self.agents.iter().filter(|other| other.name != agent.name).collect();
            let unique_phrase = rank_phrases(&agent.prompt)
                .into_iter()
                .find(|phrase| other_agents.iter().all(|other| !other.prompt.contains(phrase)));
            let unique_tool =
                agent.tools.iter().find(|tool| other_agents.iter().all(|other| !other.tools.contains(tool)));
            let config = match (unique_phrase, unique_tool) {
                (Some(phrase), _) => AgentConfig { prompt: Some(phrase.into()), ..AgentConfig::default() },
                (None, Some(tool)) => {
                    AgentConfig { has_tool: Some(tool.to_string()), ..AgentConfig::default() }
                }
                (None, None) => continue,
            };
            configs.insert(agent.name.clone(), AgentConfig { output: agent.output.clone(), ..config });
        }
        configs
    }

    /// The `tools` of the scenario, which are the enabled ones. Until a tool is called, it is assumed to delegate.
    pub fn build_tool_configs(&self) -> IndexMap<String, ToolConfig> {
        let mut configs = IndexMap::new();
        for (name, tool) in self.tools.iter().filter(|(_, tool)| tool.role != ToolRole::Disabled) {
            let handoff = tool.resembles_handoff || tool.role == ToolRole::Handoff;
            let config = ToolConfig {
                handoff,
                delegates: !handoff && matches!(tool.role, ToolRole::Unknown | ToolRole::Delegates),
                finishes: tool.role == ToolRole::Finishes,
                args: tool.args.clone(),
                ..ToolConfig::default()
            };
            configs.insert(name.to_string(), config);
        }
        configs
    }

    /// Returns how many distinct agents `run` reached.
    pub fn add_run(&mut self, run: &Run) -> usize {
        // For each conversation, the index in `self.agents` of the agent that had it last.
        let (mut agent_indexes, mut reached_agents) = (vec![None; run.conversations.len()], BTreeSet::new());
        let mut handoff_tools = BTreeSet::new();
        for (id, conversation) in run.conversations.iter_enumerated() {
            let Some(request) = run.model_call(conversation.model_calls[0]).request else { continue };
            let entry_call = match conversation.parent_edge {
                ParentEdge::Auxiliary(_) if request.format.is_none() => {
                    self.auxiliary_prompts.extend(
                        heuristics::extract_phrases(request.instructions())
                            .first()
                            .map(|&phrase| phrase.into()),
                    );
                    continue;
                }
                ParentEdge::Child(call) | ParentEdge::Inferred(call) | ParentEdge::Handoff(call) => {
                    Some(&run.tool_calls[call])
                }
                _ => None,
            };
            let parent = run.find_predecessor(id).and_then(|source| agent_indexes[source.index()]);
            let mut index = self.add_agent(run, request, parent, entry_call);
            reached_agents.insert(index);
            // A conversation whose prompt and tools both change after a tool call was handed to another agent.
            for &[previous_id, model_call_id] in conversation.model_calls.array_windows() {
                let (previous, current) = (run.model_call(previous_id), run.model_call(model_call_id));
                let (Some(previous_request), Some(request)) = (previous.request, current.request) else {
                    continue;
                };
                let call = run.tool_calls.iter().find(|call| call.model_call == previous_id);
                if let Some(call) = call.filter(|_| {
                    request.tools != previous_request.tools && request.system != previous_request.system
                }) {
                    index = self.add_agent(run, request, Some(index), Some(call));
                    reached_agents.insert(index);
                    // A last request with no tools usually summarises the conversation.
                    handoff_tools.extend((!request.tools.is_empty()).then_some(&call.tool));
                }
            }
            agent_indexes[id.index()] = Some(index);
        }
        for tool_call in &run.tool_calls {
            if let Some(tool) = self.tools.get_mut(&tool_call.tool)
                && !matches!(tool.role, ToolRole::Delegates | ToolRole::Handoff)
            {
                let is_handoff = tool.resembles_handoff || handoff_tools.contains(&tool_call.tool);
                tool.role = if is_handoff { ToolRole::Handoff } else { classify_tool_call(run, tool_call) };
                tool.requests_approval |=
                    run.iter_approvals().any(|approval| *approval.invocation.tool == tool_call.tool);
                tool.is_audited |= run.iter_audit_records().any(|record| *record.tool == tool_call.tool);
            }
        }
        let failure = run.trace.outcomes().find(|(_, _, outcome)| outcome.status == Status::Failed);
        self.failure = failure.map(|(_, _, outcome)| outcome.text.clone());
        self.has_probe |= run.trace.has_probe;
        self.lacked_allowed_tool = !run.calls_without_allowed_tool.is_empty();
        reached_agents.len()
    }

    /// The auxiliary prompts that no later run attributed to an agent.
    pub fn iter_auxiliary_prompts(&self) -> impl Iterator<Item = &String> {
        self.auxiliary_prompts
            .iter()
            .filter(|phrase| self.agents.iter().all(|agent| !agent.prompt.contains(*phrase)))
    }

    /// Gives each tool what its MCP server says about it. A client may have added a prefix to its name.
    pub fn add_tool_hints(&mut self, hints: &[ToolHints]) {
        for (name, tool) in &mut self.tools {
            tool.hints = hints
                .iter()
                .filter(|hints| {
                    name.strip_suffix(&hints.name)
                        .is_some_and(|prefix| !prefix.ends_with(char::is_alphanumeric))
                })
                .max_by_key(|hints| hints.name.len())
                .cloned();
        }
    }

    /// Returns the index of the agent that sent `request`, after adding it if it is new. `entry_call` started it.
    fn add_agent(
        &mut self,
        run: &Run,
        request: &Request,
        parent: Option<usize>,
        entry_call: Option<&ToolCallRecord>,
    ) -> usize {
        for tool in request.tools.iter() {
            self.add_tool(tool);
        }
        let prompt = request.instructions().replace(&*run.compiled.tasks.raw[0].input, "\n");
        let prompt = Marker::replace_all(&prompt, "\n");
        let tools: Vec<_> = request.tools.iter().map(|tool| tool.name.clone()).collect();
        let schema = request.format.as_deref();
        let reply_choices = schema.map(heuristics::list_reply_choices).unwrap_or_default();
        // Prompts with the same phrases are one template with different values.
        let phrases = rank_phrases(&prompt);
        let is_same_agent = |agent: &ObservedAgent| {
            agent.tools == tools
                && agent.reply_choices == reply_choices
                && (agent.prompt == prompt || !phrases.is_empty() && rank_phrases(&agent.prompt) == phrases)
        };
        if let Some(index) = self.agents.iter().position(is_same_agent) {
            return index;
        }
        let base_name = entry_call.map_or("main".into(), heuristics::infer_child_name);
        let name = find_unique_name(&base_name, |name| self.agents.iter().all(|agent| agent.name != name));
        self.agents.push(ObservedAgent {
            name,
            prompt,
            parent,
            entry_tool: entry_call.map(|call| call.tool.clone()),
            tools,
            reply_choices,
            output: FieldValues::default(),
        });
        self.agents.len() - 1
    }

    fn add_tool(&mut self, tool: &ToolDef) {
        let resembles_handoff = heuristics::is_handoff_tool(tool);
        let is_enabled =
            resembles_handoff || self.enabled_tools.iter().any(|name| name_matches(name, &tool.name));
        self.tools.entry(tool.name.clone()).or_insert_with(|| ObservedTool {
            description: tool.description.clone(),
            role: if is_enabled { ToolRole::Unknown } else { ToolRole::Disabled },
            args: heuristics::infer_argument_values(tool),
            agent_argument: heuristics::find_agent_argument(tool).map(Into::into),
            requests_approval: false,
            is_audited: false,
            hints: None,
            resembles_handoff,
        });
    }
}

fn classify_tool_call(run: &Run, tool_call: &ToolCallRecord) -> ToolRole {
    let is_last_turn =
        run.conversations[tool_call.conversation].model_calls.last() == Some(&tool_call.model_call);
    if let Some(child) = tool_call.child {
        if matches!(run.conversations[child].parent_edge, ParentEdge::Handoff(_)) {
            return ToolRole::Handoff;
        }
        let is_inferred = matches!(run.conversations[child].parent_edge, ParentEdge::Inferred(_));
        if !is_inferred || !is_last_turn {
            return ToolRole::Delegates;
        }
    }
    let is_complete = run.trace.outcomes().all(|(_, _, outcome)| outcome.status == Status::Complete);
    let is_only_call = run.model_call(tool_call.model_call).tool_calls.len() == 1;
    if is_last_turn && is_complete && is_only_call { ToolRole::Finishes } else { ToolRole::Plain }
}

/// The phrases of `prompt`, best first. Agents may share a preamble, so the last that states a role is the best.
fn rank_phrases(prompt: &str) -> Vec<&str> {
    let mut phrases = heuristics::extract_phrases(prompt);
    if let Some(index) = phrases.iter().rposition(|phrase| states_role(phrase)) {
        phrases[..=index].rotate_right(1);
    }
    phrases
}

fn states_role(phrase: &str) -> bool {
    ["You are a ", "You are an ", "You are the "].iter().any(|prefix| phrase.starts_with(prefix))
}
