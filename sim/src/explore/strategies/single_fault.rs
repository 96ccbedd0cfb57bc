//! Seeds 1 and above run each fault plan (a list of faults to inject) of the catalog once, in order.

use super::{FaultCatalog, SearchContext, SearchStrategy, SeedScript};
use crate::target::TargetError;

/// After the first `first_pass_length` fault plans, which cover every category, one seed in this many is left to the
/// later strategies.
const SKIP_INTERVAL: u64 = 4;
/// At most this many seeds are left to them before every fault plan has run.
const MAX_SKIPPED_SEED_COUNT: u64 = 64;

pub(super) struct SingleFault;

impl SearchStrategy for SingleFault {
    fn build_script(&self, search: &SearchContext<'_>, seed: u64) -> Result<Option<SeedScript>, TargetError> {
        let index = find_plan_index(search.catalog.first_pass_length, seed);
        let plan = index.and_then(|index| search.catalog.plans.get(usize::try_from(index).ok()?));
        Ok(plan
            .map(|plan| SeedScript { entries: plan.entries.to_vec(), fault_category: Some(plan.category) }))
    }
}

pub(super) fn is_single_fault_seed(catalog: &FaultCatalog, seed: u64) -> bool {
    find_plan_index(catalog.first_pass_length, seed).is_some_and(|index| index < catalog.plans.len() as u64)
}

/// The index of the fault plan that `seed` runs if the catalog has that many, or `None` if the seed is skipped.
fn find_plan_index(first_pass_length: u64, seed: u64) -> Option<u64> {
    let offset = seed.checked_sub(1)?;
    let offset_after_first_pass = offset.saturating_sub(first_pass_length);
    let skipped_seed_count = (offset_after_first_pass / SKIP_INTERVAL).min(MAX_SKIPPED_SEED_COUNT);
    let is_skipped = offset_after_first_pass % SKIP_INTERVAL == SKIP_INTERVAL - 1
        && skipped_seed_count < MAX_SKIPPED_SEED_COUNT;
    (!is_skipped).then_some(offset - skipped_seed_count)
}

/// The smallest number of seeds, from 0, that runs every fault plan of the catalog.
pub(in crate::explore) fn count_covering_seeds(catalog: &FaultCatalog) -> u64 {
    let Some(last_index) = (catalog.plans.len() as u64).checked_sub(1) else { return 1 };
    let skipped_seed_count = last_index.saturating_sub(catalog.first_pass_length) / (SKIP_INTERVAL - 1);
    last_index + skipped_seed_count.min(MAX_SKIPPED_SEED_COUNT) + 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::catalog::CategorisedFaultPlan;

    #[test]
    fn the_last_covering_seed_runs_the_last_plan() {
        let plan = CategorisedFaultPlan { category: "any", entries: [].into() };
        for plan_count in 1..300 {
            for first_pass_length in 0..=plan_count.min(40) {
                let plans = vec![plan.clone(); plan_count as usize];
                let catalog = FaultCatalog { plans, first_pass_length, ..FaultCatalog::default() };
                let last_seed = count_covering_seeds(&catalog) - 1;
                assert_eq!(find_plan_index(first_pass_length, last_seed), Some(plan_count - 1));
            }
        }
    }

    #[test]
    fn consecutive_seeds_run_each_plan_exactly_once() {
        for first_pass_length in 0..20 {
            let indexes = (0..600).filter_map(|seed| find_plan_index(first_pass_length, seed));
            assert!(indexes.take(500).eq(0..500), "{first_pass_length}");
        }
    }
}
