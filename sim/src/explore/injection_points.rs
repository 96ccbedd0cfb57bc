//! The injection points of a target (the application under test): the agents, turns and tools that its runs reach.
//!
//! The abstract state of a point says which kinds of unusual event, such as a failure or a restart, precede it.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::Marker;
use stormlab_mock_model::script::{Arguments, ScriptEntry, Selector};
use stormlab_ports::control::controls_workflow;
use stormlab_ports::{AgentConfig, Text, ToolConfig};

use super::abstract_state::{AbstractState, StatesByCall, compute_states};
use crate::ids::{ConversationId, OperationId};
use crate::run::{Conversation, ParentEdge, Run};

/// Faults are injected into this many turns from the start of a conversation, and into its last turn.
const EARLY_TURN_COUNT: u32 = 4;
/// The highest ordinal at which a repeated conversation or tool call is a separate injection point.
const MAX_ORDINAL: u32 = 3;

/// The script entries that make a run reach an injection point.
pub(super) type SetupScript = Vec<ScriptEntry>;

/// An agent that some run started.
#[derive(Clone, Debug)]
pub(super) struct DiscoveredAgent {
    /// An index into [`InjectionPoints::setup_scripts`].
    pub setup_index: usize,
    pub selector: Selector,
    pub config: AgentConfig,
    pub is_child: bool,
    /// Whether it called a tool that does not finish its conversation.
    pub has_tools: bool,
    /// The highest ordinal of its conversations under one parent.
    pub conversation_count: u32,
    pub state: AbstractState,
}

/// One turn of an agent in a task.
#[derive(Clone, Debug)]
pub(super) struct DiscoveredTurn {
    pub setup_index: usize,
    pub selector: Selector,
    /// Whether the call came through a provider's API, and whether it was streamed.
    pub uses_api: bool,
    pub is_streamed: bool,
    pub model: Option<String>,
    pub is_answer: bool,
    pub is_agent_required: bool,
    /// Whether the reply's first tool call is to a tool with a side effect.
    pub calls_side_effect_tool: bool,
    pub state: AbstractState,
}

/// One tool, as one agent calls it. The selector has no agent for a tool that only the target's own code calls.
#[derive(Clone, Debug)]
pub(super) struct DiscoveredTool {
    pub setup_index: usize,
    pub selector: Selector,
    pub name: Text,
    pub config: ToolConfig,
    /// Arguments that it was called with, with each marker (unique taint token) replaced by plain text.
    pub sample_arguments: Arguments,
    /// The JSON Schema of its arguments, if the model was offered it.
    pub schema: Option<Arc<serde_json::Value>>,
    /// The first task that called it, if the scenario has several.
    pub task: Option<u32>,
    pub was_executed: bool,
    pub was_approval_requested: bool,
    pub state: AbstractState,
}

impl DiscoveredTool {
    pub fn is_called_by_model(&self) -> bool {
        self.selector.agent.is_some()
    }

    /// Whether the model calls this tool to do work, and not to end its conversation or to control the workflow (as a
    /// critic or supervisor does).
    pub fn is_work_tool(&self) -> bool {
        self.is_called_by_model() && !self.config.finishes && !controls_workflow(&self.name, &self.config)
    }
}

#[derive(Debug, Default)]
pub(super) struct InjectionPoints {
    /// The first setup script is empty: it is the script of the baseline run.
    pub setup_scripts: Vec<SetupScript>,
    pub agents: Vec<DiscoveredAgent>,
    pub turns: Vec<DiscoveredTurn>,
    pub tools: Vec<DiscoveredTool>,
    /// The abstract states in which a run reached each point.
    reached_states: FxHashMap<Selector, Vec<AbstractState>>,
    /// The abstract state at each model call, if the points are those of one run. The conversations of an agent and the
    /// calls of a tool are then separate points.
    call_states: Option<StatesByCall>,
}

impl InjectionPoints {
    /// The points of the `baseline` (fault-free) run, all in the default state.
    pub fn from_baseline(baseline: &Run) -> Self {
        let mut points = Self::default();
        points.add_run(SetupScript::new(), baseline, true);
        points
    }

    /// The injection points of `run`, with a separate point for each abstract state.
    pub fn from_run_with_states(run: &Run) -> Self {
        let mut points = Self { call_states: Some(compute_states(run)), ..Self::default() };
        points.add_run(SetupScript::new(), run, true);
        points
    }

    /// The abstract states in which a run reached `selector`, if any run did.
    pub fn get_reached_states(&self, selector: &Selector) -> Option<&[AbstractState]> {
        self.reached_states.get(selector).map(Vec::as_slice)
    }

    fn get_state(&self, model_call: OperationId) -> AbstractState {
        self.call_states.as_ref().map(|states| states[&model_call]).unwrap_or_default()
    }

    /// Records that a run reached `selector` in `state`. Returns whether it is the first to do so.
    fn insert_point(&mut self, selector: &Selector, state: AbstractState) -> bool {
        let states = self.reached_states.entry(selector.clone()).or_default();
        let is_new = !states.contains(&state);
        if is_new {
            states.push(state);
        }
        is_new
    }

    fn is_separate_repeat(&self, ordinal: u32) -> bool {
        self.call_states.is_some() && (2..=MAX_ORDINAL).contains(&ordinal)
    }

    /// Adds the points that `run` reached. Its setup script is kept if `should_always_keep` is set or it found a new agent or
    /// tool.
    pub fn add_run(&mut self, setup_script: SetupScript, run: &Run, should_always_keep: bool) {
        let setup_index = self.setup_scripts.len();
        let earlier_counts = (self.agents.len(), self.tools.len());
        let mut conversation_counts = FxHashMap::<_, u32>::default();
        for conversation in &run.conversations {
            let count = conversation_counts.entry(&conversation.agent.name).or_default();
            *count = conversation.ordinal.max(*count);
        }
        for id in run.conversations.indices() {
            self.add_conversation(setup_index, run, id, conversation_counts[run.agent_name(id)]);
        }
        self.add_tools(setup_index, run);
        if should_always_keep || earlier_counts != (self.agents.len(), self.tools.len()) {
            self.setup_scripts.push(setup_script);
        } else {
            // A run whose setup script is kept may reach these turns later.
            for turn in self.turns.extract_if(.., |turn| turn.setup_index == setup_index) {
                self.reached_states.remove(&turn.selector);
            }
        }
    }

    fn add_conversation(
        &mut self,
        setup_index: usize,
        run: &Run,
        id: ConversationId,
        conversation_count: u32,
    ) {
        let conversation = &run.conversations[id];
        let selector = Selector { agent: Some(self.format_agent_path(run, id)), ..Selector::default() };
        let state = self.get_state(conversation.model_calls[0]);
        if self.insert_point(&selector, state) {
            let mut tool_calls = run.iter_conversation_calls(id).flat_map(|call| call.tool_calls);
            self.agents.push(DiscoveredAgent {
                setup_index,
                selector: selector.clone(),
                config: run.agent_config(id).clone(),
                is_child: matches!(conversation.parent_edge, ParentEdge::Child(_) | ParentEdge::Inferred(_)),
                conversation_count: if self.call_states.is_some() { 1 } else { conversation_count },
                state,
                has_tools: tool_calls
                    .any(|call| run.tool_config(call.tool_index).is_some_and(|config| !config.finishes)),
            });
        }
        let task = (run.compiled.tasks.len() > 1).then_some(conversation.task.number());
        let last_turn = run.last_model_call(id).turn;
        for call in run.iter_conversation_calls(id) {
            if call.turn <= EARLY_TURN_COUNT || call.turn == last_turn {
                let selector = Selector { task, turn: Some(call.turn), ..selector.clone() };
                let state = self.get_state(call.id);
                if self.insert_point(&selector, state) {
                    let (model, is_streamed) = run.api_calls.get(&call.id).cloned().unzip();
                    self.turns.push(DiscoveredTurn {
                        setup_index,
                        selector,
                        state,
                        model: model.as_deref().map(String::from),
                        uses_api: is_streamed.is_some(),
                        is_streamed: is_streamed == Some(true),
                        is_answer: call.is_answer,
                        is_agent_required: run.agent_config(id).is_required(),
                        calls_side_effect_tool: (call
                            .tool_calls
                            .first()
                            .and_then(|call| run.tool_config(call.tool_index)))
                        .is_some_and(|config| config.effect),
                    });
                }
            }
        }
    }

    fn add_tools(&mut self, setup_index: usize, run: &Run) {
        let executions = run.iter_executions().map(|execution| execution.invocation);
        let approvals = run.iter_approvals().map(|request| request.invocation);
        let executed_tools: FxHashSet<_> = executions.clone().map(|invocation| invocation.tool).collect();
        let approval_tools: FxHashSet<_> = approvals.clone().map(|invocation| invocation.tool).collect();
        let mut calls = Vec::new();
        for call in &run.tool_calls {
            let selector = Selector {
                agent: Some(self.format_agent_path(run, call.conversation)),
                call: self.is_separate_repeat(call.ordinal).then_some(call.ordinal),
                ..Selector::default()
            };
            let task = Some(run.conversations[call.conversation].task);
            calls.push((
                selector,
                self.get_state(call.model_call),
                task,
                &call.tool,
                call.tool_index,
                &call.arguments,
            ));
        }
        for call in executions.chain(approvals).filter(|invocation| invocation.tool_call.is_none()) {
            calls.push((
                Selector::default(),
                AbstractState::default(),
                call.task,
                call.tool,
                call.tool_index,
                call.arguments,
            ));
        }
        for (selector, state, task, tool, tool_index, arguments) in calls {
            let selector = Selector { tool: Some(tool.to_string()), ..selector };
            if self.insert_point(&selector, state) {
                self.tools.push(DiscoveredTool {
                    setup_index,
                    selector,
                    name: tool.clone(),
                    config: run.tool_config(tool_index).cloned().unwrap_or_default(),
                    sample_arguments: serde_json::from_str(&Marker::replace_all(arguments, "text"))
                        .unwrap_or_default(),
                    schema: run.tool_schemas.get(tool).cloned(),
                    task: task.filter(|_| run.compiled.tasks.len() > 1).map(|task| task.number()),
                    was_executed: executed_tools.contains(tool),
                    was_approval_requested: approval_tools.contains(tool),
                    state,
                });
            }
        }
    }

    /// The agent path that selects `conversation` in a script. It distinguishes a child from a parent of the same name.
    fn format_agent_path(&self, run: &Run, conversation: ConversationId) -> String {
        let (name, Conversation { parent, ordinal, .. }) =
            (run.agent_name(conversation), &run.conversations[conversation]);
        let has_same_parent = parent.is_some_and(|parent| run.agent_name(parent) == name);
        let path = if has_same_parent { format!("{name}/{name}") } else { name.to_string() };
        if self.is_separate_repeat(*ordinal) { format!("{path}#{ordinal}") } else { path }
    }
}
