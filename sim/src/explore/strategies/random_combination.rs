//! Combines fault plans (lists of faults to inject) from two to four random categories, and injects no fault of the
//! other categories.
//!
//! With an empty catalog, as for a scripted scenario, a seed varies only the timing.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stormlab_mock_model::script::ScriptEntry;

use super::{SearchContext, SearchStrategy, SeedScript};
use crate::target::TargetError;

pub(super) struct RandomCombination;

impl SearchStrategy for RandomCombination {
    fn build_script(&self, search: &SearchContext<'_>, seed: u64) -> Result<Option<SeedScript>, TargetError> {
        let catalog = search.catalog;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut entries = Vec::new();
        for _ in 0..rng.random_range(2..=4u32) {
            let category_plans = catalog.combinable_plans.choose(&mut rng);
            let Some(plan) = category_plans.and_then(|plans| plans.choose(&mut rng)) else { break };
            for entry in catalog.apply_default_repeat_counts(&plan.entries) {
                if !entries.contains(&entry) {
                    entries.push(entry);
                }
            }
        }
        if catalog.combinable_plans.is_empty() || rng.random_ratio(1, 2) {
            entries.push(ScriptEntry::shuffle(seed as u32));
        }
        Ok(Some(SeedScript { entries, fault_category: None }))
    }
}
