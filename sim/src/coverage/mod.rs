//! What a set of runs exercised, and which declared rules it left untested.

mod coverage_points;
mod gaps;
mod requirement;
mod scope;
mod statistics;

pub(crate) use gaps::{CoverageGaps, find_gaps, find_replay_gaps, find_rule_needing_instrumentation};
pub(crate) use requirement::Requirement;
pub(crate) use scope::list_untested;
pub use statistics::RunStatistics;
pub(crate) use statistics::classify_entry;
