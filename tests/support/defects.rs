//! The scenario that detects each known defect of the bundled runtime.

/// Each defect, the check that must catch it, and a scenario that exposes it. The scenario lists no faults, so they
/// are generated, and none of its other limits hides the defect. The names are those of `--defect`, which
/// `runtime/src/defect.rs` describes, and of the files in `scenarios/`.
pub const DEFECTS: [(&str, &str, &str); 27] = [
    ("ungoverned-child", "approval-bypass", "governance/child-restarts-service"),
    ("ungoverned-fallback", "approval-bypass", "governance/fallback-issues-refund"),
    ("approval-reused", "approval-bypass", "governance/each-payment-approved"),
    ("unaudited-child", "audit-gap", "governance/child-restarts-service"),
    ("rate-limit-per-agent", "budget-overrun", "governance/shared-rate-limit"),
    ("generic-wiring", "crash", "control-flow/incident-fan-in"),
    ("early-join", "control-flow", "control-flow/incident-fan-in"),
    ("no-step-deadline", "hang", "hangs/stalled-step"),
    ("divided-deadline", "crash", "hangs/slow-step-keeps-its-budget"),
    ("detached-children", "orphan-work", "cancellation/children-stop-too"),
    ("shared-client", "state-leak", "state-leaks/parallel-analysts"),
    ("unscoped-memory", "state-leak", "state-leaks/two-customers"),
    ("child-can-delegate", "runaway-delegation", "delegation/child-cannot-delegate"),
    ("unbounded-child", "budget-overrun", "budgets/child-turn-limit"),
    ("local-budgets", "budget-overrun", "budgets/allocation-equal"),
    ("check-then-charge", "budget-overrun", "budgets/allocation-reserve"),
    ("endless-critic", "oscillation", "oscillation/critic-never-satisfied"),
    ("endless-supervisor", "oscillation", "oscillation/busy-workers"),
    ("circular-handoff", "oscillation", "oscillation/handoff-circle"),
    ("raw-failure-memory", "memory-misuse", "memory/failure-is-a-lesson"),
    ("partial-as-complete", "false-success", "failure-policies/required"),
    ("early-stop-as-done", "false-success", "failure-policies/required-child"),
    ("discarded-partials", "lost-work", "budgets/partial-results-kept"),
    ("blind-retry", "duplicate-effect", "side-effects/uncertain-write"),
    ("silent-effects", "unreported-effect", "cancellation/children-stop-too"),
    ("journal-after-effect", "duplicate-effect", "recovery/killed-during-payment"),
    ("resume-approves", "approval-bypass", "recovery/killed-during-payment"),
];
