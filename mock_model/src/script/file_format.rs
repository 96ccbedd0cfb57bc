//! The flat YAML mapping in which a scenario file writes a script entry, and its conversion to a selector (which
//! operations the entry applies to) and an action (what is injected into them).

use std::borrow::Cow;
use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Map;
use stormlab_ports::{Flaw, Millis};

use super::{
    Action, ApprovalFault, Arguments, Behaviour, Fault, Injection, InterruptionPoint, ModelFault,
    ModelOverride, Replies, ScriptEntry, ScriptedCall, ScriptedReply, Selector, ToolFault,
};

const MAX_TIMES: u32 = 10_000;

/// One entry of a script. The keys up to `call` select operations; a selector key that is omitted matches all.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
    Arguments => #[serde(skip_serializing_if = "Map::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EntryKeys {
    /// The task, counted from 1.
    task: Option<u32>,
    /// The agent. `clerk#2` is its second conversation under one parent, and `lead/clerk` is one under `lead`.
    agent: Option<String>,
    /// The turn of the conversation, counted from 1. A retry belongs to the same turn.
    turn: Option<u32>,
    /// Text that the model request must contain.
    when: Option<String>,
    /// The name of the requested model, or a glob.
    model: Option<String>,
    /// The tool. With `behaves` or `args` the entry applies to the model; otherwise it applies to the tool itself.
    tool: Option<String>,
    /// The ordinal of the call among its conversation's calls to that tool, counted from 1.
    call: Option<u32>,

    /// One reply for each turn. A request past the last is reported as a test failure.
    replies: Vec<ScriptedReply>,
    /// The model answers with exactly this text.
    says: Option<String>,
    /// The model calls these tools in one reply.
    calls: Vec<ScriptedCall>,
    /// How the model deviates from its default replies on every matching turn.
    behaves: Option<Behaviour>,
    /// The model passes these arguments to `tool`.
    args: Arguments,
    /// The model gives these values to the fields of its structured reply.
    output: Arguments,
    /// The fault to inject into the model call, the tool or the approval request.
    fault: Option<FaultName>,
    /// The latency of the model call or the tool.
    takes: Option<Millis>,
    /// The approver's answer for `tool`.
    approve: Option<bool>,
    /// The latency of the approver.
    waits: Option<Millis>,
    /// When the caller cancels the task.
    cancel: Option<InterruptionPoint>,
    /// When the application under test is killed and restarted. It happens once, or `times` times.
    kill: Option<InterruptionPoint>,
    /// When the application is sent a duplicate of the task.
    redeliver: Option<InterruptionPoint>,
    /// With `behaves`, the number of repetitions. Otherwise, the number of attempts at each call that are affected.
    times: Option<u32>,
    /// Varies every default latency, differently for each number.
    shuffle: Option<u32>,
    /// Preempts an application's threads: in lockstep for 0, and in a different order for each other number.
    preempt: Option<u32>,
}

fn require(condition: bool, key_path: &[&str], message: &str) -> Result<(), Flaw> {
    if condition { Ok(()) } else { Err(Flaw::at(key_path, message)) }
}

impl EntryKeys {
    /// The typed entry, or a validation error whose key path is relative to this mapping.
    pub fn to_entry(&self) -> Result<ScriptEntry, Flaw> {
        for (key, number) in [("turn", self.turn), ("call", self.call), ("times", self.times)] {
            require(number != Some(0), &[key], &format!("`{key}` counts from 1"))?;
        }
        require(self.times.is_none_or(|times| times <= MAX_TIMES), &["times"], "`times` is at most 10,000")?;
        let selector = Selector {
            task: self.task,
            agent: self.agent.clone(),
            turn: self.turn,
            request_text: self.when.clone(),
            model: self.model.clone(),
            tool: self.tool.clone(),
            call: self.call,
            attempt_count: self.times.filter(|_| self.behaves.is_none()),
        };
        Ok(ScriptEntry { selector, action: self.to_action()? })
    }

    fn to_action(&self) -> Result<Action, Flaw> {
        if let Some(seed) = self.shuffle {
            let has_no_other_key = *self == Self { shuffle: self.shuffle, ..Self::default() };
            require(has_no_other_key, &["shuffle"], "`shuffle` cannot share an entry with another key")?;
            return Ok(Action::Shuffle(seed));
        }
        if let Some(seed) = self.preempt {
            let has_no_other_key = *self == Self { preempt: self.preempt, ..Self::default() };
            require(has_no_other_key, &["preempt"], "`preempt` cannot share an entry with another key")?;
            return Ok(Action::Preempt(seed));
        }
        let replies = self.to_replies()?;
        let overrides_model = self.behaves.is_some() || !self.args.is_empty() || !self.output.is_empty();
        let interruptions = [self.cancel, self.kill, self.redeliver];
        let has_injection = self.fault.is_some() || self.takes.is_some() || interruptions != [None; 3];
        let is_approval = self.approve.is_some()
            || self.waits.is_some()
            || interruptions.contains(&Some(InterruptionPoint::Approval))
            || self.find_fault(as_approval_fault).is_some();
        require(
            replies.is_some() || overrides_model || has_injection || is_approval,
            &[],
            "this entry has selectors but no action; add one of `fault`, `says`, `calls`, `replies`, `behaves`, \
             `args`, `output`, `takes`, `approve`, `waits`, `cancel`, `kill` or `redeliver`",
        )?;
        if self.tool.is_some() && !overrides_model {
            let message = "`says`, `calls`, `replies` and `when` apply to a model call; remove `tool`";
            require(replies.is_none() && self.when.is_none(), &["tool"], message)?;
            require(self.model.is_none(), &["model"], "`model` selects a model call; remove `tool`")?;
            return if is_approval { self.to_approval_action() } else { self.to_tool_action() };
        }
        require(self.args.is_empty() || self.tool.is_some(), &["args"], "`args` needs a `tool`")?;
        let lacks_tool = self.behaves == Some(Behaviour::CallsOneToolInParallel) && self.tool.is_none();
        require(!lacks_tool, &["behaves"], "`fans-out` needs a `tool`")?;
        let message = "`fault`, `takes`, `cancel`, `kill` and `redeliver` cannot share an entry with `behaves`, `args` or `output`";
        require(!(overrides_model && has_injection), &[], message)?;
        require(!is_approval, &[], "an entry for the approver needs a `tool`, and no `behaves` or `args`")?;
        let message = "`call` counts calls to a `tool`; select a model call with `turn`";
        require(self.call.is_none(), &["call"], message)?;
        if overrides_model {
            let repeat_count = self.times.filter(|_| self.behaves.is_some());
            let arguments = self.args.clone();
            return Ok(Action::Override(ModelOverride {
                behaviour: self.behaves,
                repeat_count,
                arguments,
                output: self.output.clone(),
                replies,
            }));
        }
        let injection = self.to_injection(as_model_fault, self.takes, "this fault needs a `tool`")?;
        Ok(Action::ModelCall { replies, injection })
    }

    fn to_replies(&self) -> Result<Option<Replies>, Flaw> {
        if !self.replies.is_empty() {
            require(self.turn.is_none(), &["turn"], "`replies` already covers every turn; remove `turn`")?;
            return Ok(Some(Replies::PerTurn(self.replies.clone())));
        }
        let reply = ScriptedReply { text: self.says.clone(), calls: self.calls.clone() };
        Ok((reply != ScriptedReply::default()).then_some(Replies::Fixed(reply)))
    }

    fn to_tool_action(&self) -> Result<Action, Flaw> {
        let message = "this fault applies to a model call; remove `tool`";
        Ok(Action::Tool(self.to_injection(as_tool_fault, self.takes, message)?))
    }

    fn to_approval_action(&self) -> Result<Action, Flaw> {
        let message = "the tool and its approver need separate entries";
        require(self.takes.is_none(), &["takes"], message)?;
        let injection = self.to_injection(as_approval_fault, self.waits, message)?;
        Ok(Action::Approval { is_approved: self.approve, injection })
    }

    /// Fails with `mismatch_message` if `convert_fault` accepts no fault with the entry's fault name.
    fn to_injection<F>(
        &self,
        convert_fault: fn(Fault) -> Option<F>,
        latency: Option<Millis>,
        mismatch_message: &str,
    ) -> Result<Injection<F>, Flaw> {
        let fault = self.find_fault(convert_fault);
        require(fault.is_some() == self.fault.is_some(), &["fault"], mismatch_message)?;
        Ok(Injection { fault, latency, cancel: self.cancel, kill: self.kill, redeliver: self.redeliver })
    }

    fn find_fault<F>(&self, convert_fault: fn(Fault) -> Option<F>) -> Option<F> {
        let FaultName(name) = self.fault?;
        Fault::iter_all().filter(|fault| fault.name() == name).find_map(convert_fault)
    }
}

fn as_model_fault(fault: Fault) -> Option<ModelFault> {
    if let Fault::Model(fault) = fault { Some(fault) } else { None }
}

fn as_tool_fault(fault: Fault) -> Option<ToolFault> {
    if let Fault::Tool(fault) = fault { Some(fault) } else { None }
}

fn as_approval_fault(fault: Fault) -> Option<ApprovalFault> {
    if let Fault::Approval(fault) = fault { Some(fault) } else { None }
}

impl TryFrom<EntryKeys> for ScriptEntry {
    type Error = String;

    fn try_from(keys: EntryKeys) -> Result<Self, String> {
        keys.to_entry().map_err(|error| error.message)
    }
}

impl From<ScriptEntry> for EntryKeys {
    fn from(entry: ScriptEntry) -> Self {
        let injection = entry.injection();
        let mut keys = Self {
            fault: injection.fault.map(|fault| FaultName(fault.name())),
            cancel: injection.cancel,
            kill: injection.kill,
            redeliver: injection.redeliver,
            approve: entry.approval_answer(),
            ..Self::default()
        };
        match entry.replies().cloned() {
            Some(Replies::Fixed(reply)) => (keys.says, keys.calls) = (reply.text, reply.calls),
            Some(Replies::PerTurn(replies)) => keys.replies = replies,
            None => {}
        }
        let Selector { task, agent, turn, request_text, model, tool, call, attempt_count } = entry.selector;
        keys =
            Self { task, agent, turn, when: request_text, model, tool, call, times: attempt_count, ..keys };
        match entry.action {
            Action::Override(model_override) => {
                keys.behaves = model_override.behaviour;
                keys.times = model_override.repeat_count.or(keys.times);
                keys.args = model_override.arguments;
                keys.output = model_override.output;
            }
            Action::ModelCall { .. } | Action::Tool(_) => keys.takes = injection.latency,
            Action::Approval { .. } => keys.waits = injection.latency,
            Action::Shuffle(seed) => keys.shuffle = Some(seed),
            Action::Preempt(seed) => keys.preempt = Some(seed),
        }
        keys
    }
}

/// The name of a fault. The entry's other keys decide which kind of operation it applies to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct FaultName(&'static str);

impl<'de> Deserialize<'de> for FaultName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
            Vec::from_iter(indexmap::IndexSet::<_>::from_iter(Fault::iter_all().map(Fault::name)))
        });
        let name = String::deserialize(deserializer)?;
        let known_name = NAMES.iter().find(|candidate| **candidate == name);
        known_name.map(|name| Self(name)).ok_or_else(|| serde::de::Error::unknown_variant(&name, &NAMES))
    }
}

impl JsonSchema for FaultName {
    fn schema_name() -> Cow<'static, str> {
        "Fault".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [
            generator.subschema_for::<ModelFault>(),
            generator.subschema_for::<ToolFault>(),
            generator.subschema_for::<ApprovalFault>(),
        ]})
    }
}
