//! Selects the operations that a script entry applies to, by their position in the run (task, agent, turn) and never by
//! arrival order.

use stormlab_ports::{Request, name_matches};

/// The operations that an entry applies to. A field that is `None` matches every operation. Numbers count from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    /// The task.
    pub task: Option<u32>,
    /// The agent path: `clerk#2` is its second conversation under one parent, `lead/clerk` one under `lead`.
    pub agent: Option<String>,
    /// The turn of the conversation. A retry belongs to the same turn.
    pub turn: Option<u32>,
    /// Text that a model request must contain.
    pub request_text: Option<String>,
    /// The name of the requested model, or a glob.
    pub model: Option<String>,
    /// The tool's name or a glob. In an entry that overrides the model's replies, the tool that the model is to call.
    pub tool: Option<String>,
    /// The ordinal of the call among its conversation's calls to that tool.
    pub call: Option<u32>,
    /// The number of attempts at each operation, from the first, that the entry applies to.
    pub attempt_count: Option<u32>,
}

/// The operation that the simulation is about to schedule.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// A model call with this request.
    Model(&'a Request),
    /// An execution of this tool, with the call's ordinal among its conversation's calls to the tool.
    Tool(&'a str, u32),
    /// An approval request for this tool, with the same ordinal.
    Approval(&'a str, u32),
}

/// A point in a run at which a script entry can apply. Numbers count from 1.
#[derive(Clone, Copy, Debug)]
pub struct InjectionPoint<'a> {
    /// The operation.
    pub subject: Subject<'a>,
    /// The operation's task, if known.
    pub task: Option<u32>,
    /// The turn that made or requested the operation, if known.
    pub turn: Option<u32>,
    /// The attempt at this operation.
    pub attempt: u32,
}

impl Selector {
    /// Restricts the selector to the first `attempt_count` attempts at each operation.
    #[must_use]
    pub fn with_attempt_count(self, attempt_count: Option<u32>) -> Self {
        Self { attempt_count, ..self }
    }

    /// Restricts the selector to the first attempt at each operation.
    #[must_use]
    pub fn first_attempt(self) -> Self {
        self.with_attempt_count(Some(1))
    }

    /// Whether `tool` matches the selector's tool, or the selector names none.
    pub fn matches_tool(&self, tool: &str) -> bool {
        self.tool.as_deref().is_none_or(|pattern| name_matches(pattern, tool))
    }

    pub(super) fn matches(&self, point: &InjectionPoint<'_>, matches_agent: impl Fn(&str) -> bool) -> bool {
        self.task.is_none_or(|task| point.task == Some(task))
            && self.turn.is_none_or(|turn| point.turn == Some(turn))
            && self.attempt_count.is_none_or(|count| point.attempt <= count)
            && self.matches_subject(point.subject)
            && self.agent.as_deref().is_none_or(matches_agent)
    }

    fn matches_subject(&self, subject: Subject<'_>) -> bool {
        match subject {
            Subject::Model(request) => {
                let expected_text = self.request_text.as_deref();
                self.model.as_deref().is_none_or(|pattern| name_matches(pattern, &request.model))
                    && expected_text
                        .is_none_or(|expected| request.texts().any(|text| text.contains(expected)))
            }
            Subject::Tool(tool, ordinal) | Subject::Approval(tool, ordinal) => {
                self.matches_tool(tool) && self.call.is_none_or(|expected| expected == ordinal)
            }
        }
    }
}
