//! The control tools with which a model directs a workflow of agents. The mock model calls them in any runtime that
//! offers them.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{ToolConfig, ToolDef};

/// The arguments of `verdict`: a critic's decision on a draft. It ends the critic's conversation.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Verdict {
    /// Whether the draft is accepted.
    pub approved: bool,
    /// The changes that the critic requests.
    pub feedback: String,
}

impl Verdict {
    /// The tool's name.
    pub const TOOL: &str = "verdict";

    /// Returns the tool definition to offer to the model.
    pub fn definition() -> ToolDef {
        let fields = json!({"approved": {"type": "boolean"}, "feedback": {"type": "string"}});
        define_tool(Self::TOOL, "Approve the draft, or say what to change.", fields)
    }
}

/// One sub-task from a supervisor. The calls of one reply are one iteration of the supervisor's loop, and a plain
/// answer means "done".
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Dispatch {
    /// The name of the worker.
    pub worker: String,
    /// The goal of the sub-task.
    pub goal: String,
    /// The expected number of model calls.
    pub estimate: u32,
}

impl Dispatch {
    /// The tool's name.
    pub const TOOL: &str = "dispatch";

    /// Returns the tool definition for a supervisor of `workers`.
    pub fn definition(workers: &[String]) -> ToolDef {
        let fields = json!({
            "worker": {"type": "string", "enum": workers},
            "goal": {"type": "string"},
            "estimate": {"type": "integer", "minimum": 1},
        });
        define_tool(Self::TOOL, "Give a worker a sub-task, with the model calls it should need.", fields)
    }
}

/// The arguments of `expand`: a nested workflow in which each step is a child conversation of the calling agent.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Expand {
    /// How the sub-goals are arranged.
    pub flow: Flow,
    /// The sub-goals.
    pub goals: Vec<String>,
}

/// How the sub-goals of an `expand` call are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flow {
    /// In order, until one fails.
    Sequence,
    /// Concurrently.
    Parallel,
    /// In order, until one succeeds.
    Fallback,
}

impl Expand {
    /// The tool's name.
    pub const TOOL: &str = "expand";

    /// Returns the tool definition to offer to the model.
    pub fn definition() -> ToolDef {
        let fields = json!({
            "flow": {"type": "string", "enum": ["sequence", "parallel", "fallback"]},
            "goals": {"type": "array", "items": {"type": "string"}, "minItems": 2},
        });
        define_tool(Self::TOOL, "Split your goal into sub-goals.", fields)
    }
}

/// A worker's request for more of the task's budget.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct RequestBudget {
    /// Why the worker needs more budget.
    pub reason: String,
}

impl RequestBudget {
    /// The tool's name.
    pub const TOOL: &str = "top_up";

    /// Returns the tool definition to offer to the model.
    pub fn definition() -> ToolDef {
        define_tool(Self::TOOL, "Ask for more budget.", json!({"reason": {"type": "string"}}))
    }

    /// Returns whether `tool`, which the scenario configures with `config`, is this control tool.
    pub fn matches_tool(tool: &str, config: &ToolConfig) -> bool {
        tool == Self::TOOL && controls_workflow(tool, config)
    }
}

/// The arguments of a tool that delegates or hands over to an agent.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Delegate {
    /// The goal for that agent.
    pub goal: String,
}

impl Delegate {
    /// Returns the tool definition that delegates or hands off to `agent`.
    pub fn definition(agent: &str) -> ToolDef {
        define_tool(agent, "Give this agent a goal.", json!({"goal": {"type": "string"}}))
    }
}

/// Returns whether `tool` is `verdict`, `dispatch`, `expand` or `top_up`.
pub fn is_control_tool(tool: &str) -> bool {
    [Verdict::TOOL, Dispatch::TOOL, Expand::TOOL, RequestBudget::TOOL].contains(&tool)
}

/// Returns whether `tool` acts as a control tool. One with a side effect belongs to the application, whatever its name.
pub fn controls_workflow(tool: &str, config: &ToolConfig) -> bool {
    is_control_tool(tool) && !config.effect
}

/// Defines a tool. `fields` is a JSON object that maps each required argument to its schema.
pub fn define_tool(name: &str, description: &str, fields: Value) -> ToolDef {
    let required: Vec<_> = fields.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect();
    let parameters = json!({"type": "object", "properties": fields, "required": required});
    ToolDef { name: name.into(), description: description.into(), parameters: Arc::new(parameters) }
}
