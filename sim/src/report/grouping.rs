//! Groups the findings that are symptoms of one cause.

use super::{Finding, Report};
use crate::coverage::classify_entry;

/// The findings that probably share one cause, as indexes into [`Report::findings`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FindingGroup {
    /// The finding that is closest to the cause.
    pub primary: usize,
    /// The other findings.
    pub symptoms: Vec<usize>,
}

impl Report {
    /// Groups the findings by their probable cause. Each finding is in exactly one group.
    pub fn group_findings(&self) -> Vec<FindingGroup> {
        let mut groups: Vec<FindingGroup> = Vec::new();
        for (index, finding) in self.findings.iter().enumerate() {
            let is_related = |group: &&mut FindingGroup| {
                let mut members = std::iter::once(&group.primary).chain(&group.symptoms);
                members.any(|&member| have_same_cause(&self.findings[member], finding))
            };
            let Some(group) = groups.iter_mut().find(is_related) else {
                groups.push(FindingGroup { primary: index, symptoms: Vec::new() });
                continue;
            };
            let primary = &self.findings[group.primary];
            if have_same_run(primary, finding) && finding.violation.position < primary.violation.position {
                group.symptoms.insert(0, std::mem::replace(&mut group.primary, index));
            } else {
                group.symptoms.push(index);
            }
        }
        groups
    }
}

fn have_same_run(left: &Finding, right: &Finding) -> bool {
    left.generated_case == right.generated_case && left.trigger == right.trigger
}

fn have_same_cause(left: &Finding, right: &Finding) -> bool {
    let (left_cause, right_cause) = (&left.violation.cause, &right.violation.cause);
    let is_same_tool = left_cause.tool.is_some() && left_cause.tool == right_cause.tool;
    if left_cause.check != right_cause.check {
        // Unrelated bugs often share the run that has no fault, and rarely share a minimal script.
        return have_same_run(left, right) && !left.trigger.is_empty();
    }
    let has_same_fault_kinds =
        left.trigger.iter().map(classify_entry).eq(right.trigger.iter().map(classify_entry));
    // A clause is the name of one rule of a check.
    let is_same_rule = left_cause.clause == right_cause.clause;
    left.generated_case == right.generated_case && (is_same_tool || is_same_rule && has_same_fault_kinds)
}
