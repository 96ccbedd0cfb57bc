//! A test scenario's script is a list of entries. Each selects operations (model calls, tool executions or approval
//! requests), and replaces their default handling with an action, such as an injected fault.

mod action;
mod behaviour;
mod fault;
mod file_format;
mod selector;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stormlab_ports::Millis;

pub use action::{
    Action, Arguments, Injection, InterruptionPoint, ModelOverride, Replies, ScriptedCall, ScriptedReply,
};
pub use behaviour::Behaviour;
pub use fault::{ApprovalFault, Fault, ModelFault, ReplyFault, ToolFault, TransportFault};
pub use file_format::EntryKeys;
pub use selector::{InjectionPoint, Selector, Subject};

/// One entry of a script. Files write it as the flat mapping [`EntryKeys`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "EntryKeys", into = "EntryKeys")]
pub struct ScriptEntry {
    /// The operations that the entry applies to.
    pub selector: Selector,
    /// What the simulator does for those operations.
    pub action: Action,
}

impl ScriptEntry {
    /// An entry that makes the model deviate from its default replies as `behaviour` describes, for `repeat_count`
    /// repetitions or without bound.
    pub fn from_behaviour(selector: Selector, behaviour: Behaviour, repeat_count: Option<u32>) -> Self {
        let model_override =
            ModelOverride { behaviour: Some(behaviour), repeat_count, ..ModelOverride::default() };
        Self { selector, action: Action::Override(model_override) }
    }

    /// An entry that injects a fault, latency or cancellation into model calls.
    pub fn inject_model(selector: Selector, injection: Injection<ModelFault>) -> Self {
        Self { selector, action: Action::ModelCall { replies: None, injection } }
    }

    /// An entry that injects a fault, latency or cancellation into tool executions.
    pub fn inject_tool(selector: Selector, injection: Injection<ToolFault>) -> Self {
        Self { selector, action: Action::Tool(injection) }
    }

    /// An entry that injects a fault, latency or cancellation into approval requests.
    pub fn inject_approval(selector: Selector, injection: Injection<ApprovalFault>) -> Self {
        Self { selector, action: Action::Approval { is_approved: None, injection } }
    }

    /// An entry that varies every default latency, differently for each `seed`.
    pub fn shuffle(seed: u32) -> Self {
        Self { selector: Selector::default(), action: Action::Shuffle(seed) }
    }

    /// Whether the entry applies at `point`. `matches_agent` tests whether an agent path, such as `lead/clerk`, selects
    /// the operation's conversation.
    pub fn applies_at(&self, point: &InjectionPoint<'_>, matches_agent: impl Fn(&str) -> bool) -> bool {
        let is_same_kind = match self.action {
            Action::Override(_) | Action::ModelCall { .. } => matches!(point.subject, Subject::Model(_)),
            Action::Tool(_) => matches!(point.subject, Subject::Tool(..)),
            Action::Approval { .. } => matches!(point.subject, Subject::Approval(..)),
            Action::Shuffle(_) | Action::Preempt(_) => false,
        };
        is_same_kind && self.selector.matches(point, matches_agent)
    }

    /// The override of the model's behaviour, if that is the entry's action.
    pub fn model_override(&self) -> Option<&ModelOverride> {
        if let Action::Override(model_override) = &self.action { Some(model_override) } else { None }
    }

    /// The behaviour that the entry gives the model.
    pub fn behaviour(&self) -> Option<Behaviour> {
        self.model_override()?.behaviour
    }

    /// The replies that the entry sends in place of generated ones.
    pub fn replies(&self) -> Option<&Replies> {
        match &self.action {
            Action::Override(ModelOverride { replies, .. }) | Action::ModelCall { replies, .. } => {
                replies.as_ref()
            }
            Action::Tool(_) | Action::Approval { .. } | Action::Shuffle(_) | Action::Preempt(_) => None,
        }
    }

    /// The approver's answer, if the entry sets one.
    pub fn approval_answer(&self) -> Option<bool> {
        if let Action::Approval { is_approved, .. } = self.action { is_approved } else { None }
    }

    /// What the entry injects, for any kind of operation. It is empty for overrides, shuffling and preemption.
    pub fn injection(&self) -> Injection<Fault> {
        match self.action {
            Action::ModelCall { injection, .. } => injection.map_fault(Fault::Model),
            Action::Tool(injection) => injection.map_fault(Fault::Tool),
            Action::Approval { injection, .. } => injection.map_fault(Fault::Approval),
            Action::Override(_) | Action::Shuffle(_) | Action::Preempt(_) => Injection::default(),
        }
    }

    /// The latency that the entry injects.
    pub fn latency(&self) -> Option<Millis> {
        self.injection().latency
    }
}
