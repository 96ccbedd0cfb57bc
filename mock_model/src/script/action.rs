//! The actions of a test script's entries: scripted replies, model behaviours, and injected faults, latency or
//! cancellation. An operation is a model call, a tool execution or an approval request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stormlab_ports::Millis;

use super::{ApprovalFault, Behaviour, ModelFault, ToolFault};

/// Tool arguments by name.
pub type Arguments = Map<String, Value>;

/// What the simulation does for the operations that a script entry selects.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Changes how the model chooses its calls and answers.
    Override(ModelOverride),
    /// Sets the reply to a model call, or injects a fault, latency or cancellation into the call.
    ModelCall {
        /// The replies to send in place of generated ones.
        replies: Option<Replies>,
        /// The fault, latency and cancellation to inject.
        injection: Injection<ModelFault>,
    },
    /// Injects a fault, latency or cancellation into a tool execution.
    Tool(Injection<ToolFault>),
    /// Sets the answer to an approval request, or injects a fault, latency or cancellation into the request.
    Approval {
        /// The answer. The default is an approval.
        is_approved: Option<bool>,
        /// The fault, latency and cancellation to inject.
        injection: Injection<ApprovalFault>,
    },
    /// Varies every default latency with this seed.
    Shuffle(u32),
    /// Preempts the application's threads, in the order that this seed selects.
    Preempt(u32),
}

/// A change to how the model chooses its calls and answers. The selector's `tool` names the tool concerned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelOverride {
    /// How the model deviates from its default replies on every matching turn, such as by never stopping.
    pub behaviour: Option<Behaviour>,
    /// How often the behaviour repeats. With `None`, only the application under test can stop it.
    pub repeat_count: Option<u32>,
    /// Arguments that the model passes to the tool.
    pub arguments: Arguments,
    /// Field values of the model's structured reply.
    pub output: Arguments,
    /// The replies to send in place of generated ones.
    pub replies: Option<Replies>,
}

/// The fault, latency and cancellation to inject into one operation. `F` is the operation's fault type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Injection<F> {
    /// How the operation fails.
    pub fault: Option<F>,
    /// How long the operation takes.
    pub latency: Option<Millis>,
    /// When the caller cancels the operation's task.
    pub cancel: Option<InterruptionPoint>,
    /// When the application under test is killed. It is then restarted, and is sent its unfinished tasks again.
    pub kill: Option<InterruptionPoint>,
    /// When the application is sent a duplicate of the operation's task.
    pub redeliver: Option<InterruptionPoint>,
}

impl<F> Default for Injection<F> {
    fn default() -> Self {
        Self { fault: None, latency: None, cancel: None, kill: None, redeliver: None }
    }
}

impl<F> Injection<F> {
    /// Injects only `fault`.
    pub fn from_fault(fault: impl Into<F>) -> Self {
        Self { fault: Some(fault.into()), ..Self::default() }
    }

    /// Injects only a cancellation at `point`.
    pub fn from_cancel_point(point: InterruptionPoint) -> Self {
        Self { cancel: Some(point), ..Self::default() }
    }

    /// Injects only `latency`.
    pub fn from_latency(latency: Millis) -> Self {
        Self::default().with_latency(latency)
    }

    /// Also injects `latency`.
    #[must_use]
    pub fn with_latency(self, latency: Millis) -> Self {
        Self { latency: Some(latency), ..self }
    }

    /// The points at which the operation's task is cancelled, killed or duplicated.
    pub fn iter_interruptions(&self) -> impl Iterator<Item = InterruptionPoint> + use<F> {
        [self.cancel, self.kill, self.redeliver].into_iter().flatten()
    }

    pub(super) fn map_fault<G>(self, convert: impl FnOnce(F) -> G) -> Injection<G> {
        let Self { fault, latency, cancel, kill, redeliver } = self;
        Injection { fault: fault.map(convert), latency, cancel, kill, redeliver }
    }
}

/// When a cancellation, a kill or a duplicate task happens, relative to an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum InterruptionPoint {
    /// While the operation is pending.
    During,
    /// As soon as the operation has ended.
    After,
    /// While the tool's approval request is pending.
    Approval,
}

/// The replies that an entry sends in place of generated ones.
#[derive(Clone, Debug, PartialEq)]
pub enum Replies {
    /// The same reply on every matching turn.
    Fixed(ScriptedReply),
    /// One reply for each turn. A request past the last is reported as a test failure.
    PerTurn(Vec<ScriptedReply>),
}

/// One scripted reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScriptedReply {
    /// The exact text of the reply.
    #[serde(rename = "says", skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The tool calls of the reply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ScriptedCall>,
}

/// One scripted tool call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptedCall {
    /// The tool's name.
    pub tool: String,
    /// Arguments to send as written. The rest are generated from the tool's JSON Schema.
    #[serde(default, rename = "args", skip_serializing_if = "Map::is_empty")]
    pub arguments: Arguments,
}
