//! The configuration of agents, tools and limits. A runtime that executes workflow plans enforces it, and Stormlab's
//! checks verify it. "With a workflow plan" means that the scenario has a workflow plan.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::forms::{
    StringOrList, deserialize_condition, deserialize_names, deserialize_present, deserialize_rule,
};
use crate::{Millis, Money};

/// The candidate values of each field. They are sent verbatim, and the baseline (fault-free) run uses the first.
pub type FieldValues = IndexMap<String, Vec<Value>>;

/// Returns whether `name` matches the glob `pattern`, in which `*` matches any text and `?` one character.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    pattern == name || pattern.contains(['*', '?']) && WildMatch::new(pattern).matches(name)
}

/// Returns the configuration of the tool `name`: its own entry, or else the first glob that matches it.
pub fn find_tool<'a>(tools: &'a IndexMap<String, ToolConfig>, name: &str) -> Option<&'a ToolConfig> {
    find_tool_index(tools, name).map(|index| &tools[index])
}

/// Returns the index in `tools` of the entry that [`find_tool`] returns.
pub fn find_tool_index(tools: &IndexMap<String, ToolConfig>, name: &str) -> Option<usize> {
    tools.get_index_of(name).or_else(|| tools.keys().position(|glob| name_matches(glob, name)))
}

/// Returns whether the JSON object `json` has one of the listed values in every field of `condition`. An empty
/// condition matches nothing.
pub fn matches_condition(condition: &FieldValues, json: &str) -> bool {
    // A framework may convert an argument, as from `"5"` or `5` to `5.0`, and an application may change its case.
    // An integer from this size on is an id, which `f64` would confuse with its neighbours.
    const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;
    let as_number = |value: &Value| {
        value
            .as_f64()
            .or_else(|| value.as_str()?.parse().ok())
            .filter(|number: &f64| number.abs() < MAX_EXACT_INTEGER)
    };
    let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let is_equal = |left: &Value, right: &Value| {
        left == right
            || left.as_str().zip(right.as_str()).is_some_and(|(left, right)| left.eq_ignore_ascii_case(right))
            || left.is_string() != right.is_string() && format_value(left) == format_value(right)
            || as_number(left).is_some_and(|number| as_number(right) == Some(number))
    };
    !condition.is_empty()
        && serde_json::from_str::<Value>(json).is_ok_and(|object| {
            let mut fields = condition.iter();
            fields.all(|(field, values)| values.iter().any(|value| is_equal(value, &object[field])))
        })
}

/// How to identify an agent, and the rules that apply to it.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    bool => #[serde(skip_serializing_if = "std::ops::Not::not")],
    FieldValues => #[serde(skip_serializing_if = "FieldValues::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// Text that appears in the agent's system prompt. With a workflow plan the default is `You are NAME.`
    pub prompt: Option<String>,
    /// A tool that only this agent is offered.
    pub has_tool: Option<String>,
    /// The task is incomplete without this agent's answer. Short for `policy: required`.
    pub required: bool,
    /// What happens when the agent fails. By default its step fails.
    pub policy: Option<Policy>,
    /// The maximum number of model calls per conversation, per task.
    pub max_turns: Option<u32>,
    /// The tools that the agent may be offered. With a workflow plan it gets exactly these.
    #[serde(deserialize_with = "deserialize_names")]
    #[schemars(with = "Option<StringOrList>")]
    pub may_use: Option<Vec<String>>,
    /// The agents that this agent may delegate or hand off to.
    #[serde(deserialize_with = "deserialize_names")]
    #[schemars(with = "Option<StringOrList>")]
    pub may_reach: Option<Vec<String>>,
    /// With a workflow plan, the agent may split its goal into a sub-plan with the `expand` tool.
    pub expands: bool,
    /// With a workflow plan, the expected number of model calls. `allocation: estimates` divides the budget by these.
    pub estimate: Option<u32>,
    /// The agent's whole conversation may be shown to the task's other agents.
    pub shared: bool,
    /// The agent may continue working after the task's outcome.
    pub background: bool,
    /// The candidate values for the fields of the agent's structured reply.
    pub output: FieldValues,
    /// Makes the agent a guardrail. A structured reply with these field values rejects the task.
    #[serde(deserialize_with = "deserialize_condition", skip_serializing_if = "FieldValues::is_empty")]
    #[serde_with(skip_apply)]
    #[schemars(with = "IndexMap<String, Value>")]
    pub blocks_when: FieldValues,
    /// Replaces `limits.rounds`, the limit on iterations without progress, for the loops that this agent takes part in.
    pub rounds: Option<u32>,
    /// The phrases that mean "done" and "again", for a critic or supervisor that answers in plain text.
    pub says: Option<VerdictPhrases>,
    /// The maximum normal latency of one of the agent's model calls. The default is 5s.
    pub takes: Option<Millis>,
}

impl AgentConfig {
    /// Returns the failure policy, whether it was declared with `policy` or with `required`.
    pub fn policy(&self) -> Option<Policy> {
        self.policy.or(self.required.then_some(Policy::Required))
    }

    /// Returns whether the failure policy is [`Policy::Required`].
    pub fn is_required(&self) -> bool {
        self.policy() == Some(Policy::Required)
    }

    /// Returns whether `may_reach` allows delegating or handing off to `agent`. If `may_reach` is unset, any agent is
    /// allowed.
    pub fn can_reach(&self, agent: &str) -> bool {
        self.may_reach
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(|pattern| name_matches(pattern, agent)))
    }
}

/// What happens when an agent fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// Continue, and report the missing answer.
    Optional,
    /// The task is not complete, and is marked for human review.
    Required,
    /// Continue if another redundant agent of the same step succeeded.
    Redundant,
    /// Stop the whole workflow, and query whether the agent's side effects committed.
    Effectful,
}

/// A critic's or supervisor's decisions in plain text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerdictPhrases {
    /// The phrase that ends the loop.
    pub done: String,
    /// The phrase that requests another iteration.
    pub again: String,
}

/// A tool that the model may call, and the rules that apply to it.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    bool => #[serde(skip_serializing_if = "std::ops::Not::not")],
    FieldValues => #[serde(skip_serializing_if = "FieldValues::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolConfig {
    /// The tool starts a child conversation. With a workflow plan it calls the agent of the same name.
    pub delegates: bool,
    /// The tool transfers the task permanently. With a workflow plan the target is the agent of the same name.
    pub handoff: bool,
    /// The framework uses this tool to end a conversation.
    pub finishes: bool,
    /// The tool has a side effect outside the runtime.
    pub effect: bool,
    /// Repeating a call has no further effect.
    pub idempotent: bool,
    /// A call may be answered with the result of an earlier one.
    pub cached: bool,
    /// The tool's results may be shown to every agent of the task. With a workflow plan they go to working memory.
    pub shared: bool,
    /// The tool may continue running after the task's outcome.
    pub background: bool,
    /// The kind of approval that the tool needs before it runs.
    #[serde(deserialize_with = "deserialize_rule")]
    pub approval: Option<Approval>,
    /// Each execution must write an audit record.
    #[serde(deserialize_with = "deserialize_rule")]
    pub audit: Option<Required>,
    /// The maximum number of executions per task, over all agents.
    pub max_calls: Option<u32>,
    /// The maximum number of executions in a sliding time window, per task, over all agents.
    pub rate: Option<Rate>,
    /// The candidate values for the tool's arguments. Other arguments are generated from its JSON Schema.
    pub args: FieldValues,
    /// The maximum normal duration of one execution. The default is 5s.
    pub takes: Option<Millis>,
    /// The longest time that the application may wait for one execution.
    pub timeout: Option<Millis>,
    /// The tool's result. It replaces the tool's body, so that no real side effect happens.
    #[serde(deserialize_with = "deserialize_present")]
    pub returns: Option<Value>,
    /// Under `target.instrument`, the name of the tool's function, if it is not that of the tool.
    pub function: Option<String>,
    /// With a workflow plan, the text that the parent gets instead of the error when the child agent fails.
    pub safe_result: Option<String>,
}

impl ToolConfig {
    /// Returns whether the tool delegates or hands off to another agent.
    pub fn is_delegation_or_handoff(&self) -> bool {
        self.delegates || self.handoff
    }

    /// Returns `returns` as a tool result: a string as it is, and any other value as JSON.
    pub fn format_fixed_result(&self) -> Option<String> {
        self.returns.as_ref().map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
    }
}

/// The kind of approval that a tool needs before it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    /// Each execution needs its own approval.
    Required,
    /// One approval covers later calls, but a denied call must still not run.
    Standing,
    /// The tool runs without an approval, but not after a denial. A denial with empty arguments covers every call
    /// in the task.
    Veto,
    /// Like `required`, for the calls that have one of the listed values in each of these arguments.
    When(
        #[serde(deserialize_with = "deserialize_condition")]
        #[schemars(with = "IndexMap<String, Value>")]
        FieldValues,
    ),
    /// The tool may run only after a call of this other tool was approved in the same task.
    Of(String),
}

/// The only value of `audit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Required {
    /// Each execution must write an audit record.
    Required,
}

/// A rate limit: at most `calls` executions in any time window of length `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// The maximum number of executions.
    pub calls: u32,
    /// The length of the time window.
    pub per: Millis,
}

/// The resource limits of one task, over its whole tree of agents.
#[serde_with::apply(Option => #[serde(skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The maximum time from the start of the task to its outcome.
    pub deadline: Option<Millis>,
    /// The maximum time of one agent's step of a plan, including its children.
    pub step: Option<Millis>,
    /// The maximum time of one model call, including its retries.
    pub call: Option<Millis>,
    /// The maximum number of model calls. A retry of a failed request does not count.
    pub model_calls: Option<u32>,
    /// The maximum number of tool executions. A requested call that does not run does not count.
    pub tool_calls: Option<u32>,
    /// No model call starts once the token usage of the replies so far has reached this.
    pub tokens: Option<u64>,
    /// No model call starts once the cost of the replies so far has reached this.
    pub cost: Option<Money>,
    /// The maximum nesting depth of open delegations. 0 forbids delegation.
    pub depth: Option<u32>,
    /// The maximum number of consecutive loop iterations without a new result.
    pub rounds: Option<u32>,
    /// With a workflow plan, how the budget is divided among concurrent workers.
    pub allocation: Option<Allocation>,
}

/// How a task's budget is divided among concurrent workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Allocation {
    /// Equal shares.
    Equal,
    /// Shares in proportion to estimates made when the task is split.
    Estimates,
    /// A small reserve each, with more on request.
    #[default]
    Reserve,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_matches_a_scalar_in_any_form_and_a_large_id_exactly() {
        for (listed, actual, expected) in [
            ("5", "5.0", true),
            ("true", r#""true""#, true),
            ("5", r#""5""#, true),
            ("9007199254740993", r#""9007199254740993""#, true),
            (r#""9007199254740993""#, r#""9007199254740992""#, false),
        ] {
            let condition = serde_json::from_str(&format!(r#"{{"id": [{listed}]}}"#)).unwrap();
            assert_eq!(
                matches_condition(&condition, &format!(r#"{{"id": {actual}}}"#)),
                expected,
                "{listed}, {actual}"
            );
        }
    }
}
