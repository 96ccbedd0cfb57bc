//! The context in which a workflow step runs: its budget, its parent and the results of earlier steps.

use std::sync::Arc;

use stormlab_ports::Text;

use crate::budget::Budget;
use crate::graph::AgentId;
use crate::run::Run;
use crate::task_log::ConversationId;

/// The number of earlier results that a step sees. It bounds the cost per step of a long sequence.
const MAX_EARLIER_RESULTS: usize = 32;

#[derive(Clone)]
pub struct Scope {
    pub run: Arc<Run>,
    pub budget: Budget,
    /// The results of earlier steps, one text for each step.
    pub earlier_results: Arc<[Text]>,
    pub parent: Option<Parent>,
    pub in_fallback: bool,
    pub in_parallel: bool,
}

/// The conversation whose call started this one.
#[derive(Clone, Copy)]
pub struct Parent {
    pub agent: AgentId,
    pub conversation_id: ConversationId,
    pub max_turns: u32,
    /// The number of open delegations, including this one.
    pub depth: u32,
}

impl Scope {
    pub fn root(run: Arc<Run>) -> Self {
        let budget = Budget::for_task(&run.graph);
        Self {
            run,
            budget,
            earlier_results: Arc::default(),
            parent: None,
            in_fallback: false,
            in_parallel: false,
        }
    }

    /// Returns the scope of a child, which sees no earlier results.
    pub fn child(&self, parent: Parent, budget: Budget) -> Self {
        Self { budget, earlier_results: Arc::default(), parent: Some(parent), run: self.run.clone(), ..*self }
    }

    pub fn branch(&self, budget: Budget) -> Self {
        Self {
            budget,
            in_parallel: true,
            earlier_results: self.earlier_results.clone(),
            run: self.run.clone(),
            ..*self
        }
    }

    /// Returns the scope of the next step, which also sees `results`.
    pub fn with_earlier_result(&self, results: Text) -> Self {
        let retained_results =
            &self.earlier_results[self.earlier_results.len().saturating_sub(MAX_EARLIER_RESULTS - 1)..];
        Self { earlier_results: retained_results.iter().cloned().chain([results]).collect(), ..self.clone() }
    }

    pub fn depth(&self) -> u32 {
        self.parent.map_or(0, |parent| parent.depth)
    }
}
