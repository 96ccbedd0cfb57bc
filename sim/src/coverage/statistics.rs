//! Statistics of a set of runs. They merge in any order, so the result is the same for any number of jobs or shards.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stormlab_mock_model::StableHash;
use stormlab_mock_model::script::{Action, ScriptEntry};

use super::coverage_points::{CoveragePoints, collect_coverage};
use crate::run::Run;

/// The maximum size of `notes`, because a target (the application under test) may cause a different note in each run.
const MAX_NOTES: usize = 20;

/// What a set of runs covered, apart from their findings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunStatistics {
    /// The number of runs.
    #[serde(rename = "runs")]
    pub run_count: u64,
    /// The number of generated scenarios (random workflow plans) that the runs belong to.
    #[serde(rename = "plans")]
    pub generated_plan_count: u64,
    /// The total duration of the runs on their clock, in milliseconds.
    pub milliseconds: u64,
    /// The number of single-fault plans (lists of injections for one fault) that were run.
    #[serde(rename = "moves")]
    pub fault_plan_count: u64,
    /// For each fault category, the number of its single-fault plans that were run.
    #[serde(default)]
    pub fault_category_counts: BTreeMap<String, u64>,
    /// For each kind of script entry, the number of runs in which one applied.
    #[serde(rename = "choices")]
    pub entry_kind_counts: BTreeMap<String, u64>,
    /// For each check and reason, the number of runs in which the check suppressed a violation, because it could not
    /// decide whether that is a bug.
    #[serde(default)]
    pub suppression_counts: BTreeMap<String, BTreeMap<String, u64>>,
    /// Notes from the driver (the adapter that runs the application).
    pub notes: BTreeSet<String>,
    /// The sum over the runs of a hash of the seed and the run's digest.
    pub(crate) digest: u64,
    #[serde(rename = "facts")]
    pub(crate) coverage_points: CoveragePoints,
}

impl RunStatistics {
    /// Adds `run`, and returns its digest. `fault_category` is the category of its fault plan, if it ran a single-fault
    /// plan.
    pub(crate) fn add_run(&mut self, seed: u64, run: &Run, fault_category: Option<&str>) -> StableHash {
        let run_digest = run.digest();
        self.run_count += 1;
        self.milliseconds = self.milliseconds.saturating_add(run.trace.last_position().time.0);
        self.digest = self.digest.wrapping_add(StableHash(seed).with_number(run_digest.0).0);
        if let Some(category) = fault_category {
            self.fault_plan_count += 1;
            *self.fault_category_counts.entry(category.into()).or_default() += 1;
        }
        for kind in run.iter_applied_entries().map(classify_entry).collect::<BTreeSet<_>>() {
            *self.entry_kind_counts.entry(kind).or_default() += 1;
        }
        self.add_notes(run.notes.iter().cloned());
        collect_coverage(run, &mut self.coverage_points);
        run_digest
    }

    pub(crate) fn add_suppression(&mut self, check: &str, reason: &str) {
        *self.suppression_counts.entry(check.into()).or_default().entry(reason.into()).or_default() += 1;
    }

    /// Adds the runs of `other`.
    pub fn merge(&mut self, other: Self) {
        self.run_count += other.run_count;
        self.generated_plan_count += other.generated_plan_count;
        self.fault_plan_count += other.fault_plan_count;
        self.milliseconds = self.milliseconds.saturating_add(other.milliseconds);
        self.digest = self.digest.wrapping_add(other.digest);
        add_counts(&mut self.fault_category_counts, other.fault_category_counts);
        add_counts(&mut self.entry_kind_counts, other.entry_kind_counts);
        for (check, counts) in other.suppression_counts {
            add_counts(self.suppression_counts.entry(check).or_default(), counts);
        }
        self.add_notes(other.notes);
        self.coverage_points.extend(other.coverage_points);
    }

    pub(crate) fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        self.notes.extend(notes);
        while self.notes.len() > MAX_NOTES {
            self.notes.pop_last();
        }
    }
}

fn add_counts(totals: &mut BTreeMap<String, u64>, counts: BTreeMap<String, u64>) {
    for (key, count) in counts {
        *totals.entry(key).or_default() += count;
    }
}

/// The entry's key in [`RunStatistics::entry_kind_counts`], which the JSON report shows as `coverage.choices`.
pub(crate) fn classify_entry(entry: &ScriptEntry) -> String {
    let subject = match entry.action {
        Action::Override(_) | Action::ModelCall { .. } => "model",
        Action::Tool(_) => "tool",
        Action::Approval { .. } => "approver",
        Action::Shuffle(_) => return "timing".into(),
        Action::Preempt(_) => return "preemption".into(),
    };
    let injection = entry.injection();
    if let Some(behaviour) = entry.behaviour() {
        format!("{subject} {behaviour}")
    } else if let Some(fault) = injection.fault {
        format!("{subject} {fault}")
    } else if injection.cancel.is_some() {
        "cancellation".into()
    } else if injection.kill.is_some() {
        "kill".into()
    } else if injection.redeliver.is_some() {
        "duplicate delivery".into()
    } else if entry.approval_answer() == Some(false) {
        "approver says no".into()
    } else if injection.latency.is_some() {
        format!("{subject} slow")
    } else {
        "pinned".into()
    }
}
