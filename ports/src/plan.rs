//! Workflow plans: how agents are arranged to meet a goal.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AgentConfig, Limits, ToolConfig, find_tool};

/// A workflow plan with the agents, tools and limits that it needs to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// How the agents are arranged.
    #[serde(rename = "plan")]
    pub root: Node,
    /// The agents by name. Each has a `prompt`, which belongs in its system prompt.
    pub agents: IndexMap<String, AgentConfig>,
    /// The tools by name or glob.
    pub tools: IndexMap<String, ToolConfig>,
    /// The resource limits of one task.
    pub limits: Limits,
}

impl Plan {
    /// Returns the configuration of the tool `name`.
    pub fn tool(&self, name: &str) -> Option<&ToolConfig> {
        find_tool(&self.tools, name)
    }
}

/// One step of a workflow plan. Steps nest freely.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", try_from = "Keys")]
pub enum Node {
    /// One conversation of the named agent.
    Agent(String),
    /// Runs the steps in order, each with the earlier results. Stops at the first failure.
    Sequence(Vec<Node>),
    /// Runs the steps in order until one succeeds.
    Fallback(Vec<Node>),
    /// Runs the steps concurrently. Succeeds if all do.
    Parallel(Vec<Node>),
    /// Runs the steps concurrently. Succeeds as soon as more than half have succeeded, and cancels the rest.
    Majority(Vec<Node>),
    /// Runs the steps concurrently. Succeeds as soon as one has succeeded, and cancels the rest.
    Any(Vec<Node>),
    /// A producer and a critic, for a bounded number of rounds.
    Review(Review),
    /// A supervisor dispatches rounds of sub-tasks until it declares the goal met.
    Supervise(Supervise),
}

/// One step of a plan. It has exactly one of these keys.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a step, such as {agent: NAME}")]
struct Keys {
    agent: Option<String>,
    sequence: Option<Vec<Node>>,
    fallback: Option<Vec<Node>>,
    parallel: Option<Vec<Node>>,
    majority: Option<Vec<Node>>,
    any: Option<Vec<Node>>,
    review: Option<Review>,
    supervise: Option<Supervise>,
}

impl TryFrom<Keys> for Node {
    type Error = String;

    fn try_from(keys: Keys) -> Result<Self, String> {
        const EMPTY_STEP_MESSAGE: &str = "this step is empty; a step needs one of agent, sequence, fallback, parallel, \
                             majority, any, review or supervise, with a value";
        let nodes = [
            keys.agent.map(Self::Agent),
            keys.sequence.map(Self::Sequence),
            keys.fallback.map(Self::Fallback),
            keys.parallel.map(Self::Parallel),
            keys.majority.map(Self::Majority),
            keys.any.map(Self::Any),
            keys.review.map(Self::Review),
            keys.supervise.map(Self::Supervise),
        ];
        let mut nodes = nodes.into_iter().flatten();
        match (nodes.next(), nodes.next()) {
            (Some(node), None) => Ok(node),
            (Some(first), Some(second)) => {
                Err(format!("a step takes only one of `{}` and `{}`", first.keyword(), second.keyword()))
            }
            (None, _) => Err(EMPTY_STEP_MESSAGE.into()),
        }
    }
}

/// A producer and its critic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Review {
    /// The agent that writes drafts.
    pub producer: String,
    /// The agent that reviews each draft with the `verdict` tool.
    pub critic: String,
    /// The maximum number of drafts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rounds: Option<u32>,
}

/// A supervisor and its workers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Supervise {
    /// The agent that assigns sub-tasks with the `dispatch` tool, and answers when the goal is met.
    pub supervisor: String,
    /// The agents that it may dispatch to.
    pub workers: Vec<String>,
    /// The maximum number of dispatch rounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rounds: Option<u32>,
}

impl Node {
    /// Returns the direct children of this step.
    pub fn steps(&self) -> &[Node] {
        match self {
            Self::Sequence(steps)
            | Self::Fallback(steps)
            | Self::Parallel(steps)
            | Self::Majority(steps)
            | Self::Any(steps) => steps,
            Self::Agent(_) | Self::Review(_) | Self::Supervise(_) => &[],
        }
    }

    /// Returns the key under which a scenario file declares this step.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Agent(_) => "agent",
            Self::Sequence(_) => "sequence",
            Self::Fallback(_) => "fallback",
            Self::Parallel(_) => "parallel",
            Self::Majority(_) => "majority",
            Self::Any(_) => "any",
            Self::Review(_) => "review",
            Self::Supervise(_) => "supervise",
        }
    }

    /// Returns every agent named in this step or its descendants, once for each occurrence.
    pub fn agents(&self) -> Vec<&str> {
        match self {
            Self::Agent(name) => vec![name],
            Self::Review(review) => vec![&review.producer, &review.critic],
            Self::Supervise(supervision) => [&supervision.supervisor]
                .into_iter()
                .chain(&supervision.workers)
                .map(String::as_str)
                .collect(),
            _ => self.steps().iter().flat_map(Self::agents).collect(),
        }
    }
}

/// A validation error or warning for a workflow plan or a scenario, with its location.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", key_path.join("."))]
pub struct Flaw {
    /// The keys and zero-based list indices of the location, such as `plan`, `sequence`, `1`.
    pub key_path: Vec<String>,
    /// The problem, and how to fix it.
    pub message: String,
}

impl Flaw {
    /// Creates an error located at `key_path`.
    pub fn at(key_path: impl IntoIterator<Item = impl ToString>, message: impl Into<String>) -> Self {
        Self { key_path: key_path.into_iter().map(|key| key.to_string()).collect(), message: message.into() }
    }
}
