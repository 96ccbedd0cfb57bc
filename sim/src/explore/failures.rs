//! The failures of a set of runs, grouped by cause (the deduplication key of a violation).

use std::collections::BTreeMap;

use stormlab_mock_model::StableHash;

use super::fault_plans::FaultPlan;
use crate::checks::{Cause, Violation};

/// The runs that showed one cause, and the first of them.
pub(super) struct Failure {
    /// The lowest seed that showed the cause.
    pub seed: u64,
    /// The script entries of that seed.
    pub entries: FaultPlan,
    /// The digest of that seed's run.
    pub digest: StableHash,
    /// The violation in that seed's run.
    pub violation: Violation,
    pub run_count: u64,
}

/// Failures merge in any order, so the result is the same for any number of jobs.
#[derive(Default)]
pub(super) struct Failures(BTreeMap<Cause, Failure>);

impl Failures {
    pub fn add(&mut self, mut failure: Failure) {
        if let Some(other) = self.0.remove(&failure.violation.cause) {
            let run_count = failure.run_count + other.run_count;
            failure = Failure { run_count, ..std::cmp::min_by_key(failure, other, |failure| failure.seed) };
        }
        self.0.insert(failure.violation.cause.clone(), failure);
    }

    pub fn iter_causes(&self) -> impl Iterator<Item = &Cause> {
        self.0.keys()
    }

    /// The failures in the order of their causes.
    pub fn into_failures(self) -> impl Iterator<Item = Failure> {
        self.0.into_values()
    }
}
