//! Coverage-guided search: extends the script of an earlier seed (the parent) whose run reaches a new abstract state,
//! with faults at the injection points that are in that state: a fallback, a retry, a second loop iteration, or the turn
//! after a failure. Those injection points are the frontier of the parent.
//!
//! A seed draws its candidate parents from its own number. The run of a candidate that this process has not observed is
//! executed on demand, so a script does not depend on which other seeds have run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use stormlab_mock_model::script::Action;

use super::single_fault::is_single_fault_seed;
use super::{SearchContext, SearchStrategy, SeedScript, build_seed_script, count_covering_seeds};
use crate::explore::catalog::FaultCatalog;
use crate::explore::fault_plans::{CATEGORIES, FaultPlan};
use crate::explore::frontier::Frontier;
use crate::explore::injection_points::InjectionPoints;
use crate::run::Run;
use crate::target::TargetError;

/// How many candidate parents a seed draws.
const CANDIDATE_COUNT: usize = 8;
/// A combination can be the parent of this many seeds after it.
const PARENT_WINDOW_LENGTH: u64 = 512;
/// The range of single-fault parents has at most this many seeds, which bounds the memory for their frontiers.
const MAX_SINGLE_FAULT_PARENT_COUNT: u64 = 4096;

/// How a seed that runs no single-fault plan gets its script.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SeedRole {
    /// It is left to the next strategy.
    Unguided,
    /// Its parent is a single-fault plan. Every shard executes the parents that it needs, so only some can be parents.
    ExtendsSingleFault { can_be_parent: bool },
    /// Its parent is a recent seed that extends a single-fault plan.
    ExtendsCombination,
}

impl SeedRole {
    const PARENT: Self = Self::ExtendsSingleFault { can_be_parent: true };

    /// The role of `seed`, and the generator of its other random choices.
    fn draw_role(seed: u64) -> (Self, Xoshiro256PlusPlus) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(!seed);
        let role = match rng.random_range(0..8u32) {
            0..2 => Self::Unguided,
            2 => Self::PARENT,
            3..6 => Self::ExtendsSingleFault { can_be_parent: false },
            _ => Self::ExtendsCombination,
        };
        (role, rng)
    }
}

type FrontierCell = OnceLock<Result<Arc<Frontier>, TargetError>>;

/// The frontier of each seed that can still be a parent.
#[derive(Default)]
pub(in crate::explore) struct FrontierCache {
    baseline: InjectionPoints,
    cells: Mutex<BTreeMap<u64, Arc<FrontierCell>>>,
}

impl FrontierCache {
    pub fn new(baseline: &Run) -> Self {
        Self { baseline: InjectionPoints::from_baseline(baseline), cells: Mutex::default() }
    }

    /// The cell for the frontier of `seed`. Evicts the combinations that are too old to be a parent.
    fn get_cell(&self, catalog: &FaultCatalog, seed: u64) -> Arc<FrontierCell> {
        let mut cells = self.cells.lock().expect("no thread panics while it holds the lock");
        let expired_seeds =
            list_single_fault_parents(catalog, u64::MAX).end..seed.saturating_sub(2 * PARENT_WINDOW_LENGTH);
        if !expired_seeds.is_empty() {
            cells.extract_if(expired_seeds, |_, _| true).for_each(drop);
        }
        cells.entry(seed).or_default().clone()
    }
}

pub(super) struct Feedback;

impl SearchStrategy for Feedback {
    fn build_script(&self, search: &SearchContext<'_>, seed: u64) -> Result<Option<SeedScript>, TargetError> {
        let (role, mut rng) = SeedRole::draw_role(seed);
        if !is_enabled(search) || role == SeedRole::Unguided {
            return Ok(None);
        }
        let mut parents = Vec::new();
        if role == SeedRole::ExtendsCombination {
            let recent_seeds = seed.saturating_sub(PARENT_WINDOW_LENGTH).max(1)..seed;
            let candidates = recent_seeds.filter(|&seed| is_parent_combination(search.catalog, seed));
            parents = candidates.sample(&mut rng, CANDIDATE_COUNT);
        }
        if parents.is_empty() {
            let seeds = list_single_fault_parents(search.catalog, seed);
            let candidates = std::iter::repeat_with(|| rng.random_range(seeds.clone()));
            parents.extend(
                candidates.filter(|&seed| is_single_fault_seed(search.catalog, seed)).take(CANDIDATE_COUNT),
            );
        }
        let frontiers: Vec<_> =
            parents.into_iter().map(|parent| get_frontier(search, parent)).collect::<Result<_, _>>()?;

        // Each state is equally likely, however many of the candidates reach it.
        let mut points_by_state = BTreeMap::<_, Vec<_>>::new();
        for (state, points) in frontiers.iter().flat_map(|frontier| frontier.iter()) {
            points_by_state.entry(state).or_default().push(points);
        }
        let points = points_by_state.values().choose(&mut rng).and_then(|points| points.choose(&mut rng));
        let entries = points.map(|points| extend_script(search.catalog, points, &mut rng));
        Ok(entries.map(|entries| SeedScript { entries, fault_category: None }))
    }

    fn observe_run(&self, search: &SearchContext<'_>, seed: u64, script: &SeedScript, run: &Run) {
        let catalog = search.catalog;
        let can_be_parent = match script.fault_category {
            Some(_) => list_single_fault_parents(catalog, u64::MAX).contains(&seed),
            None => is_parent_combination(catalog, seed),
        };
        if is_enabled(search)
            && can_be_parent
            && catalog.apply_default_repeat_counts(&script.entries) == script.entries
        {
            let find_frontier = || search.frontiers.baseline.find_frontier(&script.entries, run);
            search.frontiers.get_cell(catalog, seed).get_or_init(|| Ok(Arc::new(find_frontier())));
        }
    }
}

fn is_enabled(search: &SearchContext<'_>) -> bool {
    search.uses_feedback && !search.catalog.combinable_plans.is_empty()
}

fn is_parent_combination(catalog: &FaultCatalog, seed: u64) -> bool {
    !is_single_fault_seed(catalog, seed) && SeedRole::draw_role(seed).0 == SeedRole::PARENT
}

/// The range that has the single-fault parents of `seed`: one plan of each category that is not essential, and the
/// further plans up to half of `seed`, which have finished by the time that it starts.
fn list_single_fault_parents(catalog: &FaultCatalog, seed: u64) -> Range<u64> {
    let first_pass_end = catalog.first_pass_length + 1;
    let first_seed = first_pass_end - catalog.combinable_plans.len() as u64;
    let max_end = count_covering_seeds(catalog).min(first_seed + MAX_SINGLE_FAULT_PARENT_COUNT);
    first_seed..(seed / 2).clamp(first_pass_end, max_end)
}

fn get_frontier(search: &SearchContext<'_>, seed: u64) -> Result<Arc<Frontier>, TargetError> {
    let execute_seed = || {
        let script = search.catalog.apply_default_repeat_counts(&build_seed_script(search, seed)?.entries);
        let run = (search.run_script)(&script)?;
        Ok(Arc::new(search.frontiers.baseline.find_frontier(&script, &run)))
    };
    search.frontiers.get_cell(search.catalog, seed).get_or_init(execute_seed).clone()
}

/// The script that reaches `points`, followed by two or three fault plans of different categories at those points.
fn extend_script(
    catalog: &FaultCatalog,
    points: &InjectionPoints,
    rng: &mut Xoshiro256PlusPlus,
) -> FaultPlan {
    let (context, parent_script) = (catalog.create_context(points), &points.setup_scripts[0]);
    let mut categories = CATEGORIES.to_vec();
    categories.shuffle(rng);
    let plan_count = rng.random_range(2..=3);
    let plans = categories.iter().filter_map(|category| {
        let mut plans = context.build_plans(category);
        // The other fault plans do not select one of `points`.
        plans.retain(|plan| plan.len() > parent_script.len() && plan.starts_with(parent_script));
        Some(catalog.apply_default_repeat_counts(&plans.choose(rng)?[parent_script.len()..]))
    });
    let mut script = parent_script.clone();
    for mut entry in plans.take(plan_count).flatten() {
        // An override of the mock model's replies applies to a whole conversation, and not to one call of a tool.
        if matches!(entry.action, Action::Override(_)) {
            entry.selector.call = None;
        }
        if !script.contains(&entry) {
            script.push(entry);
        }
    }
    script
}
