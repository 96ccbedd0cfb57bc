//! The trait that a built-in check implements, and the type that represents any check.

use super::find_acceptance;
use super::violation::Violation;
use crate::coverage::Requirement;
use crate::run::Run;
use crate::scenario::Scenario;
use crate::trace::Trace;

/// One run reports at most this many causes (deduplication keys of violations) for each check, and as many
/// for each entry of `accept`.
const MAX_CAUSES_PER_CHECK: usize = 4;

/// A built-in check.
pub(super) trait Checker {
    /// The check's name in reports and on the command line.
    const ID: &str;
    /// The condition under which the check reports a violation.
    const FIRES_WHEN: &str;
    /// Correct behaviour that resembles a violation, and that the check does not report.
    const IGNORES: &str;

    /// Returns every violation in `run`.
    fn evaluate(run: &Run) -> Vec<Violation>;

    /// What the runs of `scenario` must exercise for a pass of this check to be conclusive.
    fn list_requirements(_scenario: &Scenario) -> Vec<Requirement> {
        Vec::new()
    }

    /// Whether [`Self::evaluate`] reads model requests, which a trace then has to record.
    fn reads_requests(_scenario: &Scenario) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
enum Evaluator {
    Run(fn(&Run) -> Vec<Violation>),
    Trace(fn(&Trace) -> Vec<Violation>),
}

/// A property that every run must have.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    /// The check's name in reports and on the command line.
    pub id: &'static str,
    /// The condition under which the check reports a violation. It is empty for a custom check.
    pub fires_when: &'static str,
    /// Correct behaviour that resembles a violation, and that the check does not report.
    pub ignores: &'static str,
    evaluator: Evaluator,
    pub(crate) list_requirements: fn(&Scenario) -> Vec<Requirement>,
    pub(crate) reads_requests: fn(&Scenario) -> bool,
}

impl Check {
    /// A custom check. `evaluate` returns the violations in a run's trace, which includes every model request.
    pub const fn new(id: &'static str, evaluate: fn(&Trace) -> Vec<Violation>) -> Self {
        Self::from_evaluator(id, Evaluator::Trace(evaluate))
    }

    /// A custom check that also reads the conversations and markers (unique taint tokens) that were inferred from the
    /// trace.
    pub const fn with_attribution(id: &'static str, evaluate: fn(&Run) -> Vec<Violation>) -> Self {
        Self::from_evaluator(id, Evaluator::Run(evaluate))
    }

    const fn from_evaluator(id: &'static str, evaluator: Evaluator) -> Self {
        Self {
            id,
            fires_when: "",
            ignores: "",
            evaluator,
            list_requirements: |_| Vec::new(),
            reads_requests: |_| true,
        }
    }

    pub(super) const fn of<C: Checker>() -> Self {
        Self {
            id: C::ID,
            fires_when: C::FIRES_WHEN,
            ignores: C::IGNORES,
            evaluator: Evaluator::Run(C::evaluate),
            list_requirements: C::list_requirements,
            reads_requests: C::reads_requests,
        }
    }

    /// Returns the first violation in `run` for each cause, without the suppressed (undecidable) ones.
    pub fn evaluate(&self, run: &Run) -> Vec<Violation> {
        let mut violations = self.evaluate_with_suppressions(run);
        violations.retain(|violation| violation.suppression.is_none());
        violations
    }

    /// Like [`Self::evaluate`], and also returns the first suppressed violation for each reason.
    pub fn evaluate_with_suppressions(&self, run: &Run) -> Vec<Violation> {
        self.deduplicate(self.list_candidates(run))
    }

    /// Every violation in `run`, including those that an experiment (a rerun with altered data) may refute.
    pub(crate) fn list_candidates(&self, run: &Run) -> Vec<Violation> {
        let mut violations = match self.evaluator {
            Evaluator::Run(evaluate) => evaluate(run),
            Evaluator::Trace(evaluate) => evaluate(&run.trace),
        };
        for violation in &mut violations {
            violation.cause.check = self.id.into();
            violation.cause.accepted_by = find_acceptance(run, self.id, violation);
        }
        violations
    }

    /// Keeps the first of `violations` for each cause, and the first suppressed one for each reason.
    pub(crate) fn deduplicate(&self, violations: Vec<Violation>) -> Vec<Violation> {
        let (mut distinct, mut suppressed) = (Vec::<Violation>::new(), Vec::<Violation>::new());
        for violation in violations {
            let has_same_acceptance =
                |earlier: &&Violation| earlier.cause.accepted_by == violation.cause.accepted_by;
            if violation.suppression.is_some() {
                if suppressed.iter().all(|earlier| earlier.suppression != violation.suppression) {
                    suppressed.push(violation);
                }
            } else if distinct.iter().filter(has_same_acceptance).count() < MAX_CAUSES_PER_CHECK
                && distinct.iter().all(|earlier| earlier.cause != violation.cause)
            {
                distinct.push(violation);
            }
        }
        distinct.append(&mut suppressed);
        distinct
    }
}
