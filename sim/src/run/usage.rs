//! A task's usage of each budget. The simulator records it once, and the run limits, checks and coverage all read it.

use std::ops::Index;

use stormlab_ports::{Limits, Money};

use crate::trace::EventPosition;

/// A quantity that `limits` can bound for a whole task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// Model calls that started. A retry is not counted.
    ModelCalls,
    /// Executions that started, of listed tools that do not finish a conversation.
    ToolCalls,
    /// Tokens of delivered replies and their requests.
    Tokens,
    /// The cost of those tokens, in millionths of a currency unit.
    Cost,
}

impl Budget {
    /// Every budget.
    pub const ALL: [Self; 4] = [Self::ModelCalls, Self::ToolCalls, Self::Tokens, Self::Cost];

    /// The budget's key under `limits`.
    pub fn key(self) -> &'static str {
        match self {
            Self::ModelCalls => "model_calls",
            Self::ToolCalls => "tool_calls",
            Self::Tokens => "tokens",
            Self::Cost => "cost",
        }
    }

    /// The limit that `limits` declares for the budget.
    pub fn find_limit(self, limits: &Limits) -> Option<u64> {
        match self {
            Self::ModelCalls => limits.model_calls.map(u64::from),
            Self::ToolCalls => limits.tool_calls.map(u64::from),
            Self::Tokens => limits.tokens,
            Self::Cost => limits.cost.map(|cost| cost.0),
        }
    }

    /// Formats an amount of the budget as a scenario file writes it.
    pub fn format_amount(self, amount: u64) -> String {
        if self == Self::Cost { Money(amount).to_string() } else { amount.to_string() }
    }
}

/// A task's usage of one budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetUsage {
    /// The total amount charged.
    pub used: u64,
    /// The first event after which `used` was at least the declared limit.
    pub reached_at: Option<EventPosition>,
    /// The first event after which `used` was above the declared limit.
    pub exceeded_at: Option<EventPosition>,
}

/// A task's usage of every budget.
#[derive(Clone, Debug, Default)]
pub struct TaskUsage([BudgetUsage; Budget::ALL.len()]);

impl TaskUsage {
    pub(crate) fn charge(&mut self, budget: Budget, amount: u64, limits: &Limits, position: EventPosition) {
        let usage = &mut self.0[budget as usize];
        usage.used = usage.used.saturating_add(amount);
        let Some(limit) = budget.find_limit(limits) else { return };
        if usage.used >= limit {
            usage.reached_at.get_or_insert(position);
        }
        if usage.used > limit {
            usage.exceeded_at.get_or_insert(position);
        }
    }

    /// Whether any declared limit was exceeded.
    pub fn exceeds_any_limit(&self) -> bool {
        self.0.iter().any(|usage| usage.exceeded_at.is_some())
    }
}

impl Index<Budget> for TaskUsage {
    type Output = BudgetUsage;

    fn index(&self, budget: Budget) -> &BudgetUsage {
        &self.0[budget as usize]
    }
}
