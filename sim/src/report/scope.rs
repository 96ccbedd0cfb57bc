//! The scope of a scenario's verdict (pass, fail or inconclusive): what the runs did not test, and what the checks
//! could not decide.

use serde::Serialize;

use super::Report;
use super::text_format::format_count;
use crate::coverage::list_untested;

/// One line of text names at most this many fault categories.
const MAX_LISTED_CATEGORIES: usize = 8;

/// A possible violation that a check could not decide, and that therefore did not affect the verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Suppression<'a> {
    /// The check's id.
    pub check: &'a str,
    /// Why the check could not decide.
    pub reason: &'a str,
    /// The number of runs in which that happened.
    #[serde(rename = "runs")]
    pub run_count: u64,
}

impl Report {
    /// Whether the runs omitted some of the single-fault plans (lists of injections for one fault).
    pub fn is_partial(&self) -> bool {
        self.statistics.fault_plan_count < self.fault_plan_count
    }

    /// The fault categories of which no single-fault plan was run.
    pub fn list_omitted_categories(&self) -> Vec<&str> {
        let categories = self.fault_category_totals.keys();
        categories
            .filter(|name| !self.statistics.fault_category_counts.contains_key(*name))
            .map(|name| &**name)
            .collect()
    }

    /// The conditions that occurred in no run, such as a second user or a cancellation.
    pub fn list_untested(&self) -> Vec<String> {
        // Generated scenarios declare their own tasks and limits.
        if self.statistics.generated_plan_count > 0 || self.statistics.run_count == 0 {
            return Vec::new();
        }
        list_untested(&self.scenario, self.clock, &self.statistics)
    }

    /// The suppressions, ordered by check and reason.
    pub fn iter_suppressions(&self) -> impl Iterator<Item = Suppression<'_>> {
        self.statistics.suppression_counts.iter().flat_map(|(check, counts)| {
            counts.iter().map(move |(reason, &run_count)| Suppression { check, reason, run_count })
        })
    }

    /// The scope of the verdict as lines of text, each of which starts with a label and a colon.
    pub fn describe_scope(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.is_partial() {
            lines.push(self.describe_omitted_plans());
        }
        let untested = self.list_untested();
        if !untested.is_empty() {
            lines.push(format!("not tested: {}", untested.join(", ")));
        }
        for Suppression { check, reason, run_count } in self.iter_suppressions() {
            lines.push(format!("suppressed: {check} in {}: {reason}", format_count(run_count, "run")));
        }
        lines
    }

    fn describe_omitted_plans(&self) -> String {
        let omitted_count = self.fault_plan_count - self.statistics.fault_plan_count;
        let mut line =
            format!("partial: {omitted_count} of {} fault plans did not run", self.fault_plan_count);
        let categories = self.list_omitted_categories();
        let (listed, unlisted) = categories.split_at(categories.len().min(MAX_LISTED_CATEGORIES));
        if !listed.is_empty() {
            line += &format!(", including every plan of {}", listed.join(", "));
        }
        if !unlisted.is_empty() {
            line += &format!(" and {} more", unlisted.len());
        }
        line
    }
}
