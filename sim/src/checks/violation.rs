//! A violation that a check found in one run.

use serde::{Deserialize, Serialize};
use stormlab_mock_model::Marker;

use crate::data_flow::Experiment;
use crate::ids::ConversationId;
use crate::run::{Run, ToolCallRecord};
use crate::trace::EventPosition;

/// The deduplication key of a violation. Violations with equal keys are reported as one finding.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause {
    /// The check's id.
    pub check: String,
    /// The name of the check's rule that was broken.
    pub clause: String,
    /// The agent that broke the rule, if the check names one.
    pub agent: Option<String>,
    /// The tool concerned, if the check names one.
    pub tool: Option<String>,
    /// The index of the scenario's `accept` entry that matches, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_by: Option<usize>,
}

impl Cause {
    /// The cause without its agent and tool, whose names change when a generated workflow plan is shrunk.
    pub(crate) fn without_names(&self) -> Self {
        Self { agent: None, tool: None, ..self.clone() }
    }
}

/// One way in which a run broke a check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// Identifies the finding that the violation belongs to.
    pub cause: Cause,
    /// The event that shows the violation.
    #[serde(rename = "at")]
    pub position: EventPosition,
    /// What happened.
    pub message: String,
    /// The likely fix.
    pub advice: String,
    /// The marker (unique taint token) that is the evidence, if any.
    pub marker: Option<Marker>,
    /// Whether the evidence is the absence of an event, and not an observed one.
    #[serde(rename = "is_inferred")]
    pub is_evidence_indirect: bool,
    /// Whether the violation counts only if the baseline (fault-free) run does not have it too.
    #[serde(rename = "needs_contrast")]
    pub needs_baseline_comparison: bool,
    /// The keys that lead to the broken rule in the scenario file. It is empty if no key declares the rule.
    #[serde(default)]
    pub key_path: Vec<String>,
    /// Why the check cannot decide whether the violation is a bug in the target (the application under test). A
    /// suppressed violation is counted in the report, and does not fail the run.
    #[serde(skip)]
    pub suppression: Option<&'static str>,
    /// The experiment (a rerun with altered data) that must confirm the violation before it is reported.
    #[serde(skip)]
    pub(crate) experiment: Option<Experiment>,
}

impl Violation {
    /// A violation of the rule named `clause`, shown by the event at `position`.
    pub fn new(clause: &str, position: EventPosition, message: impl Into<String>) -> Self {
        Self {
            cause: Cause { clause: clause.into(), ..Cause::default() },
            position,
            message: message.into(),
            advice: String::new(),
            marker: None,
            is_evidence_indirect: false,
            needs_baseline_comparison: false,
            key_path: Vec::new(),
            suppression: None,
            experiment: None,
        }
    }

    /// Names the agent that broke the rule.
    #[must_use]
    pub fn agent(mut self, name: &str) -> Self {
        self.cause.agent = Some(name.into());
        if self.key_path.is_empty() { self.declared_at(["agents", name]) } else { self }
    }

    /// Names the tool concerned.
    #[must_use]
    pub fn tool(mut self, name: &str) -> Self {
        self.cause.tool = Some(name.into());
        self.declared_at(["tools", name])
    }

    /// Sets the likely fix.
    #[must_use]
    pub fn advice(self, advice: &str) -> Self {
        Self { advice: advice.into(), ..self }
    }

    /// Sets the keys that lead to the broken rule in the scenario file.
    #[must_use]
    pub fn declared_at(self, key_path: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { key_path: key_path.into_iter().map(|key| key.to_string()).collect(), ..self }
    }

    /// Marks the violation as undecidable, so that it is counted without failing the run. `reason` says why the check
    /// cannot decide, without names or values.
    #[must_use]
    pub fn suppress(self, reason: &'static str) -> Self {
        Self { suppression: Some(reason), ..self }
    }

    /// Names the agent of `conversation`, if there is one.
    pub(super) fn with_conversation_agent(self, run: &Run, conversation: Option<ConversationId>) -> Self {
        match conversation {
            Some(id) => self.agent(run.agent_name(id)),
            None => self,
        }
    }

    pub(super) fn with_marker(self, marker: Marker) -> Self {
        Self { marker: Some(marker), ..self }
    }

    pub(super) fn require_experiment(self, experiment: Experiment) -> Self {
        Self { experiment: Some(experiment), ..self }
    }

    /// Suppresses the violation if `tool_call` shares its id: a correct target may drop or swap the results of tool
    /// calls that have the same id.
    pub(super) fn suppress_if_call_id_is_shared(self, run: &Run, tool_call: &ToolCallRecord) -> Self {
        if run.shares_call_id(tool_call) {
            self.suppress("the model gave several tool calls one id")
        } else {
            self
        }
    }

    pub(super) fn mark_evidence_indirect(self) -> Self {
        Self { is_evidence_indirect: true, ..self }
    }

    /// Suppresses the violation if the baseline run has it too, because a target may drop or reword data by design. A
    /// scenario with a workflow plan specifies its data flow, so the violation then always counts.
    pub(super) fn suppress_if_in_baseline(self, run: &Run) -> Self {
        Self { needs_baseline_comparison: !run.has_workflow_plan(), ..self }
    }
}
