//! Search strategies, which turn a seed into a script: the list of faults to inject in one run.
//!
//! A seed's script depends only on the seed, the catalog of fault plans and the target (the application under test), so
//! it is the same for any number of jobs or shards.

mod baseline;
mod feedback;
mod random_combination;
mod single_fault;

use stormlab_mock_model::script::ScriptEntry;

pub(super) use feedback::FrontierCache;
pub(super) use single_fault::count_covering_seeds;

use super::catalog::FaultCatalog;
use super::fault_plans::FaultPlan;
use crate::run::Run;
use crate::target::TargetError;

/// The script of one seed.
#[derive(Debug, Default)]
pub(super) struct SeedScript {
    pub entries: FaultPlan,
    /// The category of the fault plan, if the script is one fault plan from the catalog.
    pub fault_category: Option<&'static str>,
}

/// The inputs of a search strategy.
pub(super) struct SearchContext<'a> {
    pub catalog: &'a FaultCatalog,
    /// Runs a script, and evaluates no check.
    pub run_script: &'a dyn Fn(&[ScriptEntry]) -> Result<Run, TargetError>,
    pub frontiers: &'a FrontierCache,
    pub uses_feedback: bool,
}

trait SearchStrategy {
    /// The script for `seed`, or `None` to leave that seed to a later strategy.
    fn build_script(&self, search: &SearchContext<'_>, seed: u64) -> Result<Option<SeedScript>, TargetError>;

    /// Receives the run of every seed, whichever strategy built its script. A strategy may use it only to avoid
    /// executing that run again.
    fn observe_run(&self, _search: &SearchContext<'_>, _seed: u64, _script: &SeedScript, _run: &Run) {}
}

/// The first strategy that accepts a seed decides its script. The last one accepts every seed.
const STRATEGIES: &[&dyn SearchStrategy] = &[
    &baseline::Baseline,
    &single_fault::SingleFault,
    &feedback::Feedback,
    &random_combination::RandomCombination,
];

pub(super) fn build_seed_script(search: &SearchContext<'_>, seed: u64) -> Result<SeedScript, TargetError> {
    let script = STRATEGIES.iter().find_map(|strategy| strategy.build_script(search, seed).transpose());
    script.expect("the last strategy accepts every seed")
}

pub(super) fn observe_seed_run(search: &SearchContext<'_>, seed: u64, script: &SeedScript, run: &Run) {
    for strategy in STRATEGIES {
        strategy.observe_run(search, seed, script, run);
    }
}
