//! Selects the tools that the mock model calls on a turn.
//!
//! By default the model calls each tool that the request offers and the scenario lists once, one tool for each turn. A
//! [`Behaviour`], which an entry of the test scenario's script sets, overrides this default.
//!
//! Two runtime-defined tools are special: a worker calls [`RequestBudget`] to request more budget, and a supervisor
//! calls [`Dispatch`] to give a worker a sub-task.

use rustc_hash::FxHashSet;
use serde_json::Value;
use stormlab_ports::control::{Dispatch, RequestBudget};
use stormlab_ports::{ToolCall, ToolChoice, ToolConfig, ToolDef, find_tool};

use crate::ReplyContext;
use crate::script::{Arguments, Behaviour};

/// If the agent has no turn limit (`max_turns`), the default model finishes within 8 turns, the lowest default limit of
/// common frameworks.
const DEFAULT_TURN_BUDGET: u32 = 8;

/// A tool that the request offers, with the scenario's configuration for it.
type ConfiguredTool<'a> = (&'a ToolDef, &'a ToolConfig);

/// One tool call of the next reply, before its arguments are generated.
pub(crate) struct PlannedCall<'a> {
    pub tool: &'a ToolDef,
    pub config: &'a ToolConfig,
    /// Selects the generated arguments: calls with the same `variation` have the same arguments.
    pub variation: u32,
    /// The arguments that select one of the agents behind a delegation tool.
    pub routing_arguments: Arguments,
    /// The earlier call whose arguments this call repeats.
    pub repeated_call: Option<&'a ToolCall>,
}

impl<'a> PlannedCall<'a> {
    fn new((tool, config): ConfiguredTool<'a>, variation: u32) -> Self {
        // A delegation's arguments already contain a unique token, and a nonzero `variation` could select another
        // agent.
        let variation = if config.is_delegation_or_handoff() { 0 } else { variation };
        Self { tool, config, variation, routing_arguments: Arguments::new(), repeated_call: None }
    }
}

/// The tools that the request offers, the scenario lists and `tool_choice` allows.
pub(crate) struct AvailableTools<'a> {
    context: &'a ReplyContext<'a>,
    tools: Vec<ConfiguredTool<'a>>,
    /// Whether two namespaces have a tool with the same name.
    has_repeated_name: bool,
}

impl<'a> AvailableTools<'a> {
    pub fn new(context: &'a ReplyContext<'a>) -> Self {
        let mut tools = Vec::new();
        for tool in &context.request.tools {
            let is_allowed = match &context.request.tool_choice {
                ToolChoice::None => false,
                ToolChoice::Named(name) => tool.name == *name,
                ToolChoice::Auto | ToolChoice::Required => true,
            };
            if is_allowed && let Some(config) = find_tool(context.tools, &tool.name) {
                tools.push((tool, config));
            }
        }
        // A handoff ends the conversation, and any delegation may turn out to be a handoff, so both are called last.
        tools.sort_by_key(|(_, config)| (config.handoff, config.delegates));
        let mut names = FxHashSet::default();
        let has_repeated_name = tools.len() > 1 && !tools.iter().all(|(tool, _)| names.insert(&tool.name));
        Self { context, tools, has_repeated_name }
    }

    /// Whether neither the conversation nor a waiting ancestor has called `tool`. Tools with the same name are called
    /// in order.
    fn is_uncalled(&self, tool: &ToolDef) -> bool {
        let definition_index =
            if self.has_repeated_name { self.context.get_definition_index(tool) } else { 0 };
        self.context.call_counts.count_calls(&tool.name) as usize <= definition_index
            && !self.context.ancestor_pending_tools.contains(&tool.name)
    }

    /// A tool whose call ends the conversation, such as `final_answer`.
    pub fn find_conversation_ending_tool(&self) -> Option<ConfiguredTool<'a>> {
        self.tools.iter().copied().find(|(_, config)| config.finishes)
    }

    pub fn is_call_required(&self) -> bool {
        let request = self.context.request;
        matches!(request.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
            && !request.tools.is_empty()
    }

    /// The tool calls of this turn. An empty list means that the model gives its final answer.
    pub fn plan_calls(&self) -> Vec<PlannedCall<'a>> {
        let context = self.context;
        let skips_after_error =
            context.has_earlier_error && context.has_behaviour(Behaviour::SkipsToolsAfterError);
        let skips_tools = skips_after_error || context.has_behaviour(Behaviour::StopsEarly);
        let mut calls = if skips_tools { Vec::new() } else { self.plan_regular_calls() };
        if !calls.is_empty()
            && let Some(budget_request_tool) = self.find_budget_request_tool()
        {
            calls = vec![PlannedCall::new(budget_request_tool, 0)];
        }
        if calls.is_empty() && self.is_call_required() && self.find_conversation_ending_tool().is_none() {
            calls.extend(self.find_least_called(|_| true).map(|tool| PlannedCall::new(tool, 0)));
        }
        if context.request.single_call {
            calls.truncate(1);
        }
        calls
    }

    /// The calls of the first scripted behaviour that has any to make, or else the default calls.
    fn plan_regular_calls(&self) -> Vec<PlannedCall<'a>> {
        self.plan_side_effect_retries()
            .or_else(|| self.plan_fan_out())
            .or_else(|| self.plan_repeated_call(Behaviour::AlwaysDelegates))
            .or_else(|| self.plan_repeated_call(Behaviour::NeverStops))
            .or_else(|| self.plan_repeated_call(Behaviour::Polls))
            .unwrap_or_else(|| self.plan_uncalled_tools())
    }

    /// All tools except those that end the conversation (`finishes`) and the tool that requests more budget.
    fn iter_regular_tools(&self) -> impl Iterator<Item = ConfiguredTool<'a>> {
        self.tools
            .iter()
            .copied()
            .filter(|(tool, config)| !config.finishes && !RequestBudget::matches_tool(&tool.name, config))
    }

    /// The next uncalled tool, or as many as are needed to call them all within the turn limit.
    fn plan_uncalled_tools(&self) -> Vec<PlannedCall<'a>> {
        let context = self.context;
        let iter_uncalled_tools = || self.iter_regular_tools().filter(|(tool, _)| self.is_uncalled(tool));
        if context.has_behaviour(Behaviour::CallsAllToolsInParallel) {
            return iter_uncalled_tools().flat_map(plan_call_for_each_route).collect();
        }
        let remaining_turn_count =
            context.agent.max_turns.unwrap_or(DEFAULT_TURN_BUDGET).saturating_sub(context.turn);
        let batch_size = iter_uncalled_tools().count().div_ceil(remaining_turn_count.max(1) as usize);
        iter_uncalled_tools().take(batch_size).flat_map(|tool| plan_calls_to_tool(tool, 0)).collect()
    }

    /// Repeats each call with a side effect whose result is missing from the prompt, if the script asks for that.
    fn plan_side_effect_retries(&self) -> Option<Vec<PlannedCall<'a>>> {
        self.context.find_behaviour(Behaviour::RepeatsUnansweredCalls)?;
        let mut calls = Vec::new();
        for earlier_call in self.context.side_effects_missing_from_prompt {
            if let Some(tool) = self.iter_regular_tools().find(|(tool, _)| tool.name == earlier_call.name) {
                calls.push(PlannedCall { repeated_call: Some(earlier_call), ..PlannedCall::new(tool, 0) });
            }
        }
        (!calls.is_empty()).then_some(calls)
    }

    fn plan_fan_out(&self) -> Option<Vec<PlannedCall<'a>>> {
        let entry = self.context.find_behaviour(Behaviour::CallsOneToolInParallel)?;
        let tool = self
            .iter_regular_tools()
            .find(|(tool, _)| entry.selector.matches_tool(&tool.name) && self.is_uncalled(tool))?;
        let call_count = entry.model_override()?.repeat_count.unwrap_or(2);
        Some((0..call_count).map(|variation| PlannedCall::new(tool, variation)).collect())
    }

    /// The next call of a behaviour that keeps calling tools, unless its repeat count is used up.
    fn plan_repeated_call(&self, behaviour: Behaviour) -> Option<Vec<PlannedCall<'a>>> {
        let entry = self.context.find_behaviour(behaviour)?;
        let requires_delegation = behaviour == Behaviour::AlwaysDelegates;
        let configured_tool = self.find_least_called(|(tool, config)| {
            entry.selector.matches_tool(&tool.name)
                && (!requires_delegation || config.is_delegation_or_handoff())
        })?;
        let tool_name = &*configured_tool.0.name;
        let call_count = self.context.call_counts.count_calls(tool_name);
        let is_counted_per_tool = entry.selector.tool.is_some() && tool_name != Dispatch::TOOL;
        let repetition_count = if is_counted_per_tool { call_count } else { self.context.turn - 1 };
        if entry.model_override()?.repeat_count.is_some_and(|limit| repetition_count >= limit) {
            return None;
        }
        Some(plan_calls_to_tool(configured_tool, if behaviour == Behaviour::Polls { 0 } else { call_count }))
    }

    fn find_least_called(
        &self,
        predicate: impl Fn(ConfiguredTool<'a>) -> bool,
    ) -> Option<ConfiguredTool<'a>> {
        let candidates = self.iter_regular_tools().filter(|&tool| predicate(tool));
        candidates.min_by_key(|(tool, _)| self.context.call_counts.count_calls(&tool.name))
    }

    /// The tool that requests more budget, unless it is not offered or was the last tool called.
    fn find_budget_request_tool(&self) -> Option<ConfiguredTool<'a>> {
        if self.context.call_counts.last_tool() == Some(RequestBudget::TOOL) {
            return None;
        }
        self.tools.iter().copied().find(|(tool, config)| RequestBudget::matches_tool(&tool.name, config))
    }
}

/// One call, or for a supervisor's `dispatch` tool one call for each worker.
fn plan_calls_to_tool(configured_tool: ConfiguredTool<'_>, variation: u32) -> Vec<PlannedCall<'_>> {
    if &*configured_tool.0.name == Dispatch::TOOL {
        plan_call_for_each_route(configured_tool)
    } else {
        vec![PlannedCall::new(configured_tool, variation)]
    }
}

/// One call for each agent that the arguments of a delegation tool can select.
fn plan_call_for_each_route(configured_tool: ConfiguredTool<'_>) -> Vec<PlannedCall<'_>> {
    let (tool, config) = configured_tool;
    let workers = tool.parameters.pointer("/properties/worker/enum").and_then(Value::as_array);
    let (field, options) = if &*tool.name == Dispatch::TOOL
        && let Some(workers) = workers
    {
        ("worker", workers)
    } else if config.delegates
        && let Some((field, options)) = config.args.iter().find(|(_, options)| options.len() > 1)
    {
        (field.as_str(), options)
    } else {
        return vec![PlannedCall::new(configured_tool, 0)];
    };
    let plan_call = |option: &Value| PlannedCall {
        routing_arguments: Arguments::from_iter([(field.to_owned(), option.clone())]),
        ..PlannedCall::new(configured_tool, 0)
    };
    options.iter().map(plan_call).collect()
}
