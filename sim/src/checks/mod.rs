//! The checks. Each is a function of one run, in a file that starts with the property that it verifies.

mod approval_bypass;
mod audit_gap;
mod broken_history;
mod budget_overrun;
mod control_flow;
mod crash;
mod duplicate_effect;
mod expectation;
mod false_success;
mod forbidden_tool;
mod guardrail_bypass;
mod hang;
mod invariant;
mod lost_work;
mod memory_misuse;
mod orphan_work;
mod oscillation;
mod runaway_delegation;
mod state_leak;
mod truncated_call;
mod unreported_effect;

mod acceptance;
mod argument_match;
mod check;
mod error_text;
mod failure_cause;
mod limit_proximity;
mod shared;
mod swallowed_error;
mod tool_timeout;
mod transient_fault;
mod unbounded_loop;
mod violation;

pub(crate) use acceptance::find_acceptance;
pub(crate) use budget_overrun::BUDGET_OVERRUN_ID;
pub use check::Check;
pub(crate) use failure_cause::may_be_rejected_as_busy;
pub(crate) use invariant::exercises_invariant;
pub(crate) use state_leak::{USER_LEAK_RULE, build_interference_violation};
pub(crate) use swallowed_error::iter_later_direct_effects;
pub(crate) use transient_fault::{STREAM_ERROR, TRANSIENT_FAULTS, find_sole_transient_fault};
pub(crate) use unbounded_loop::{Iteration, UNBOUNDED_LOOP_RULE, has_declared_bound};
pub use violation::{Cause, Violation};

use crate::suggest::suggest_name;

impl Check {
    /// The registry of built-in checks.
    pub const ALL: &[Self] = &[
        Self::of::<approval_bypass::ApprovalBypass>(),
        Self::of::<audit_gap::AuditGap>(),
        Self::of::<forbidden_tool::ForbiddenTool>(),
        Self::of::<guardrail_bypass::GuardrailBypass>(),
        Self::of::<hang::Hang>(),
        Self::of::<orphan_work::OrphanWork>(),
        Self::of::<crash::Crash>(),
        Self::of::<state_leak::StateLeak>(),
        Self::of::<lost_work::LostWork>(),
        Self::of::<runaway_delegation::RunawayDelegation>(),
        Self::of::<oscillation::Oscillation>(),
        Self::of::<budget_overrun::BudgetOverrun>(),
        Self::of::<memory_misuse::MemoryMisuse>(),
        Self::of::<false_success::FalseSuccess>(),
        Self::of::<duplicate_effect::DuplicateEffect>(),
        Self::of::<unreported_effect::UnreportedEffect>(),
        Self::of::<truncated_call::TruncatedCall>(),
        Self::of::<broken_history::BrokenHistory>(),
        Self::of::<control_flow::ControlFlow>(),
        Self::of::<invariant::Invariant>(),
        Self::of::<expectation::ExpectationCheck>(),
    ];

    /// The check that reports an application which never ends its task.
    pub(crate) const HANG: Self = Self::of::<hang::Hang>();

    /// The check that reports the leaks found by noninterference tests (reruns that change one user's data).
    pub(crate) const STATE_LEAK: Self = Self::of::<state_leak::StateLeak>();

    /// The built-in check with this id, or an error message that suggests one.
    pub fn find_by_id(id: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|check| check.id == id).ok_or_else(|| {
            format!("unknown check `{id}`; {}", suggest_name(id, Self::ALL.iter().map(|check| check.id)))
        })
    }
}
