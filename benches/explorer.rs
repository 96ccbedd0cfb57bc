//! How many runs it takes to find each known defect (a bug that can be enabled in the bundled agent runtime): with
//! Stormlab's seeded search, and with uniformly random script entries, each of which injects a fault or a model
//! behaviour.

#[path = "../tests/support/defects.rs"]
mod defects;

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};
use stormlab::driver::{InProcess, Target};
use stormlab::ports::control::Dispatch;
use stormlab::scenario::OutcomeGuarantee;
use stormlab::scenario::{Fault, ScriptEntry};
use stormlab::{Check, Lab, Scenario};
use stormlab_runtime::PlanRuntime;

/// The number of random searches, whose median is reported.
const RANDOM_SEARCH_COUNT: u64 = 15;
/// The run count that is reported for a search that finds nothing.
const MAX_RUN_COUNT: u64 = 2000;
const HARDEST_DEFECT_COUNT: usize = 5;

fn main() {
    // A random script has no kill, so it cannot find a defect of recovery.
    let defects = defects::DEFECTS.into_iter().filter(|(.., scenario)| !scenario.starts_with("recovery/"));
    let mut rows = Vec::from_iter(defects.map(|(defect, check, scenario)| {
        let scenario = Scenario::load(format!("../scenarios/{scenario}.yaml")).unwrap();
        let search = DefectSearch {
            // `promises` is what the runtime guarantees: each outcome has its finished work and side effects.
            scenario: Scenario {
                promises: vec![OutcomeGuarantee::PartialResults, OutcomeGuarantee::Effects],
                ..scenario
            },
            check: Check::find_by_id(check).unwrap(),
            runtime: PlanRuntime::default().with_defects([defect.parse().unwrap()]),
        };
        let mut run_counts: Vec<_> =
            (0..RANDOM_SEARCH_COUNT).map(|rng_seed| search.count_random_runs(rng_seed)).collect();
        run_counts.sort_unstable();
        (run_counts[run_counts.len() / 2], search.count_seeded_runs(), defect)
    }));
    rows.sort_by_key(|&(random_run_count, ..)| std::cmp::Reverse(random_run_count));

    println!("| Runs to the first finding | Stormlab | Uniform random |\n|---|--:|--:|");
    for (random_run_count, seeded_run_count, defect) in &rows {
        println!("| `{defect}` | {seeded_run_count} | {random_run_count} |");
    }
    for count in [HARDEST_DEFECT_COUNT, rows.len()] {
        let (random_run_count, seeded_run_count) =
            rows[..count].iter().fold((0, 0), |sum, row| (sum.0 + row.0, sum.1 + row.1));
        println!("| the first {count} together | {seeded_run_count} | {random_run_count} |");
    }
}

/// The search for one defect.
struct DefectSearch {
    scenario: Scenario,
    check: Check,
    runtime: PlanRuntime,
}

impl DefectSearch {
    /// The first seed below `seed_count` that detects the defect under `script`.
    fn find_first_failing_seed(&self, script: Vec<ScriptEntry>, seed_count: u64) -> Option<u64> {
        let lab = Lab::new(Scenario { script, ..self.scenario.clone() });
        let lab = lab.only([self.check]).seeds(seed_count).jobs(NonZeroUsize::MIN);
        let report = lab.explore(&InProcess::new(|| self.runtime.clone())).unwrap();
        report.findings.iter().map(|finding| finding.seed).min()
    }

    /// The number of runs up to the first reported violation, including the initial runs that discover where faults can
    /// be injected.
    fn count_seeded_runs(&self) -> u64 {
        let run_count = AtomicU64::new(0);
        let counting_target: &dyn Target = &InProcess::new(|| {
            run_count.fetch_add(1, Ordering::Relaxed);
            self.runtime.clone()
        });
        Lab::new(self.scenario.clone()).record_run(counting_target, 1).unwrap();
        let discovery_run_count = run_count.load(Ordering::Relaxed) - 1;
        self.find_first_failing_seed(Vec::new(), MAX_RUN_COUNT)
            .map_or(MAX_RUN_COUNT, |seed| discovery_run_count + seed + 1)
    }

    fn count_random_runs(&self, rng_seed: u64) -> u64 {
        let grammar = ScriptGrammar::from_scenario(&self.scenario);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(rng_seed);
        let finds_defect = |_: &u64| {
            let entry_count = rng.random_range(1..=4);
            let sampled_entries = std::iter::repeat_with(|| grammar.sample_entry(&mut rng)).flatten();
            self.find_first_failing_seed(
                sampled_entries.filter(|entry| self.is_valid_entry(entry)).take(entry_count).collect(),
                1,
            )
            .is_some()
        };
        (1..MAX_RUN_COUNT).find(finds_defect).unwrap_or(MAX_RUN_COUNT)
    }

    fn is_valid_entry(&self, entry: &ScriptEntry) -> bool {
        Scenario { script: vec![entry.clone()], ..self.scenario.clone() }.validate().is_ok()
    }
}

/// Keys of a script's entry, each with its values.
type KeyValues = Vec<(&'static str, Vec<Value>)>;

/// The script entries that are possible in one scenario.
struct ScriptGrammar {
    /// The keys that select where and how often an entry applies. A null value omits the key.
    selectors: KeyValues,
    /// Each action, as a key and a value. `behaves` makes the model deviate from its default replies, `takes` and
    /// `waits` set the latency of a call and of the approver, and `shuffle` varies every latency.
    actions: Vec<(&'static str, Value)>,
}

impl ScriptGrammar {
    fn from_scenario(scenario: &Scenario) -> Self {
        let list_numbers = |max: usize| (1..=max).map(Value::from).collect::<Vec<_>>();
        let tools = scenario.tools.keys().map(String::as_str).chain([Dispatch::TOOL]);
        let mut selectors = vec![
            ("task", list_numbers(scenario.tasks.len())),
            ("agent", scenario.agents.keys().map(|name| json!(name)).collect()),
            ("turn", list_numbers(4)),
            ("tool", tools.map(Value::from).collect()),
            ("call", list_numbers(2)),
            ("times", [1, 2, 3, 5, 12].map(Value::from).into()),
        ];
        for (_, values) in &mut selectors {
            values.push(Value::Null);
        }

        let schema = Scenario::json_schema();
        let list_variants = |kind: &str| {
            let variants = schema["$defs"][kind]["oneOf"].as_array().unwrap();
            variants.iter().map(|variant| variant["const"].clone()).collect::<Vec<_>>()
        };
        let durations = ["1s", "5s", "1m", "10m", "1h"].map(Value::from);
        let actions: KeyValues = vec![
            ("behaves", list_variants("Behaviour")),
            (
                "fault",
                Fault::iter_all()
                    .map(Fault::name)
                    .collect::<std::collections::BTreeSet<_>>()
                    .into_iter()
                    .map(Value::from)
                    .collect(),
            ),
            ("cancel", list_variants("InterruptionPoint")),
            ("takes", durations.to_vec()),
            ("waits", durations.to_vec()),
            ("approve", vec![false.into()]),
            ("shuffle", list_numbers(4)),
        ];
        let pairs =
            actions.into_iter().flat_map(|(key, values)| values.into_iter().map(move |value| (key, value)));
        Self { selectors, actions: pairs.collect() }
    }

    fn sample_entry(&self, rng: &mut Xoshiro256PlusPlus) -> Option<ScriptEntry> {
        let action = self.actions.choose(rng).unwrap().clone();
        let selectors =
            self.selectors.iter().map(|(key, values)| (*key, values.choose(rng).unwrap().clone()));
        let entry: Map<_, _> =
            selectors.chain([action]).map(|(key, value)| (key.to_owned(), value)).collect();
        serde_json::from_value(entry.into()).ok()
    }
}
