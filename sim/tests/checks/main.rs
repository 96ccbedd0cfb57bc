//! Tests each check for false negatives and false positives, against small inline runtimes.

mod approvals;
mod arguments;
mod attribution;
mod behaviours;
mod budgets;
mod crashes;
mod data_flow;
mod effects;
mod failure_causes;
mod hangs;
mod harness;
mod loops;
mod lost_work;
mod memory;
mod outcomes;
mod plans;
mod requirements;
mod state_leaks;
mod suppressions;
mod unbounded_loops;
