//! How many runs it takes to find an artificial bug that needs dependent faults, with feedback-guided search and with
//! random fault combinations alone.
//!
//! Each bug is a check that reports a chain of events in the bundled agent runtime, on scenarios with generated
//! workflow plans (`Plans`). A fault plan is unrelated: it is the set of faults injected into one run.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use stormlab::driver::{Clock, InProcess, Target, TargetError, World};
use stormlab::strategy::Plans;
use stormlab::trace::{ConversationId, Execution, ModelCall, OperationStatus};
use stormlab::{Check, Lab, Run, Violation};
use stormlab_runtime::PlanRuntime;

const SCENARIO_COUNT: usize = 24;
const MIN_AGENT_COUNT: usize = 5;
/// The number of seeds of a search, in addition to its single-fault plans.
const COMBINATION_COUNT: u64 = 2000;

/// How far the current search has come.
#[derive(Clone, Copy)]
struct SearchPosition {
    run_count: u64,
    seed: u64,
}

static POSITION: Mutex<SearchPosition> = Mutex::new(SearchPosition { run_count: 0, seed: 0 });
/// Where the current search first triggered each bug.
static FIRST_TRIGGERS: Mutex<BTreeMap<&str, SearchPosition>> = Mutex::new(BTreeMap::new());

/// A target that updates [`POSITION`] for each run.
struct CountingTarget<T>(T);

impl<T: Target> Target for CountingTarget<T> {
    fn clock(&self) -> Clock {
        self.0.clock()
    }

    fn drive(&self, world: &mut World) -> Result<(), TargetError> {
        let mut position = POSITION.lock().unwrap();
        *position = SearchPosition { run_count: position.run_count + 1, seed: world.run_id().seed };
        self.0.drive(world)
    }
}

macro_rules! artificial_bugs {
    ($($description:literal => $is_triggered:expr,)*) => {
        [$(Check::with_attribution($description, |run| record_trigger($description, $is_triggered(run))),)*]
    };
}

const BUGS: [Check; 10] = artificial_bugs! {
    "an agent fails, and a tool of its replacement fails after its effect" => |run| {
        iter_replacements(run).flat_map(|id| iter_executions(run, id)).any(has_failed_after_side_effect)
    },
    "an agent fails, and its replacement is cancelled in a model call" => |run| {
        iter_replacements(run).flat_map(|id| run.iter_conversation_calls(id)).any(|call| is_cancelled(run, call))
    },
    "an agent runs again, and that conversation's tool fails after its effect" => |run: &Run| {
        let repeated_conversations = run.conversations.indices().filter(|&id| run.conversations[id].ordinal == 2);
        repeated_conversations.flat_map(|id| iter_executions(run, id)).any(has_failed_after_side_effect)
    },
    "a tool fails, and the next model call is cancelled" => |run: &Run| {
        run.iter_model_calls().any(|call| follows_tool_failure(run, call) && is_cancelled(run, call))
    },
    "an agent uses a tool three times and fails, and its replacement calls it" => |run| {
        iter_replacements(run).any(|id| reuses_tool_of_failed_agent(run, id))
    },
    "an agent fails, its replacement's tool fails, and then its model call" => |run| {
        let mut calls = iter_replacements(run).flat_map(|id| run.iter_conversation_calls(id));
        calls.any(|call| follows_tool_failure(run, call) && call.state.fault.is_some())
    },
    "a model call is retried, and the tool that the retry calls fails" => |run: &Run| {
        let retries = run.iter_model_calls().filter(|call| call.is_retry);
        let mut executions = retries.flat_map(|call| call.tool_calls).filter_map(|call| call.execution);
        executions.any(|id| run.operation_state(id).status == OperationStatus::Failed)
    },
    "an approval is denied, and the next model call of that agent fails" => |run: &Run| {
        run.iter_model_calls().any(|call| follows_denial(run, call) && call.state.fault.is_some())
    },
    "the third call of a tool fails after its effect, and the first does not" => |run: &Run| {
        run.conversations.indices().any(|id| {
            let has_failed = |ordinal| {
                let calls = run.iter_conversation_calls(id).flat_map(|call| call.tool_calls);
                let mut executions = calls.filter(|call| call.ordinal == ordinal).filter_map(|call| call.execution);
                executions.any(|id| has_failed_after_side_effect(run.execution(id)))
            };
            has_failed(3) && !has_failed(1)
        })
    },
    "an agent fails, its replacement is denied an approval, and then is cancelled" => |run| {
        let mut calls = iter_replacements(run).flat_map(|id| run.iter_conversation_calls(id));
        calls.any(|call| follows_denial(run, call) && is_cancelled(run, call))
    },
};

fn main() {
    let (strategy, mut runner) = (Plans::Full.scenarios(), TestRunner::deterministic());
    let scenarios = std::iter::repeat_with(|| strategy.new_tree(&mut runner).unwrap().current());
    let scenarios: Vec<_> =
        scenarios.filter(|scenario| scenario.agents.len() >= MIN_AGENT_COUNT).take(SCENARIO_COUNT).collect();
    let mut run_counts = BTreeMap::<_, Vec<_>>::new();
    for scenario in scenarios {
        let lab = Lab::new(scenario).only(BUGS).jobs(NonZeroUsize::MIN).repeats(0);
        let searches = [count_runs(&lab), count_runs(&lab.without_feedback())];
        for bug in BUGS {
            if let [Some(feedback_count), Some(random_count)] =
                searches.each_ref().map(|counts| counts[bug.id])
                && feedback_count.min(random_count) < COMBINATION_COUNT
            {
                run_counts.entry(bug.id).or_default().push([feedback_count, random_count]);
            }
        }
    }
    println!("| Artificial bug | Scenarios | Runs with feedback | Without | Ratio |\n|---|--:|--:|--:|--:|");
    for bug in BUGS {
        print_row(bug.id, run_counts.get(bug.id).map_or(&[], Vec::as_slice));
    }
    print_row("all together", &run_counts.into_values().flatten().collect::<Vec<_>>());
}

fn print_row(label: &str, run_counts: &[[u64; 2]]) {
    let [feedback_run_count, random_run_count] =
        [0, 1].map(|column| run_counts.iter().map(|counts| counts[column]).sum::<u64>());
    let ratio = feedback_run_count as f64 / random_run_count as f64;
    println!("| {label} | {} | {feedback_run_count} | {random_run_count} | {ratio:.2} |", run_counts.len());
}

/// For each bug, the runs that one search makes until it triggers the bug, apart from those of single-fault plans. It is
/// [`COMBINATION_COUNT`] at most, and `None` if a single-fault plan triggers the bug first.
fn count_runs(lab: &Lab) -> BTreeMap<&'static str, Option<u64>> {
    let target = InProcess::new(PlanRuntime::default);
    let explore_seeds = |seeds: Range<u64>| {
        let lab = lab.clone().without_feedback().only([]);
        lab.first_seed(seeds.start).seeds(seeds.end - seeds.start).explore(&target).unwrap()
    };
    let plan_count = explore_seeds(0..2).fault_plan_count;
    POSITION.lock().unwrap().run_count = 0;
    let counting_target = CountingTarget(InProcess::new(PlanRuntime::default));
    lab.clone().seeds(plan_count + COMBINATION_COUNT).explore(&counting_target).unwrap();
    let first_triggers = std::mem::take(&mut *FIRST_TRIGGERS.lock().unwrap());

    let boundaries = first_triggers.values().flat_map(|position| [position.seed, position.seed + 1]);
    let (mut plan_counts_before, mut first_seed, mut earlier_plan_count) = (BTreeMap::new(), 0, 0);
    for seed in BTreeSet::from_iter(boundaries) {
        if earlier_plan_count < plan_count && seed > first_seed {
            earlier_plan_count += explore_seeds(first_seed..seed).statistics.fault_plan_count;
        }
        plan_counts_before.insert(seed, earlier_plan_count);
        first_seed = seed;
    }
    let count_combination_runs = |&SearchPosition { run_count, seed }| {
        let earlier_plan_count = plan_counts_before[&seed];
        let is_combination = seed > 0 && plan_counts_before[&(seed + 1)] == earlier_plan_count;
        is_combination.then(|| (run_count - earlier_plan_count).min(COMBINATION_COUNT))
    };
    let count_bug_runs =
        |bug| first_triggers.get(bug).map_or(Some(COMBINATION_COUNT), count_combination_runs);
    BUGS.iter().map(|bug| (bug.id, count_bug_runs(bug.id))).collect()
}

/// Reports no violation, so that the search continues and shrinks nothing.
fn record_trigger(bug: &'static str, is_triggered: bool) -> Vec<Violation> {
    if is_triggered {
        FIRST_TRIGGERS.lock().unwrap().entry(bug).or_insert(*POSITION.lock().unwrap());
    }
    Vec::new()
}

/// The conversations of the same task that had failed on a fault when `later` started.
fn iter_failed_before(run: &Run, later: ConversationId) -> impl Iterator<Item = ConversationId> {
    run.task_activity[run.conversations[later].task].conversations.iter().copied().filter(move |&id| {
        let last_state = run.last_model_call(id).state;
        let has_ended = last_state.end.is_some_and(|end| end < run.conversation_start(later));
        has_ended && last_state.fault.is_some() && run.conversations[id].answer.is_none()
    })
}

/// The conversations that started after another of their task had failed on a fault.
fn iter_replacements(run: &Run) -> impl Iterator<Item = ConversationId> {
    run.conversations.indices().filter(|&id| iter_failed_before(run, id).next().is_some())
}

fn iter_executions(run: &Run, id: ConversationId) -> impl Iterator<Item = Execution<'_>> {
    run.iter_executions().filter(move |execution| execution.invocation.conversation == Some(id))
}

fn has_failed_after_side_effect(execution: Execution<'_>) -> bool {
    execution.commit.is_some() && execution.state.status == OperationStatus::Failed
}

fn is_cancelled(run: &Run, call: ModelCall<'_>) -> bool {
    let cancelled_at = run.trace.tasks[run.conversations[call.conversation].task].cancelled_at;
    cancelled_at.is_some_and(|position| call.state.start < position && call.state.end > Some(position))
}

fn follows_tool_failure(run: &Run, call: ModelCall<'_>) -> bool {
    let previous_calls =
        run.iter_conversation_calls(call.conversation).filter(|other| other.turn + 1 == call.turn);
    let mut executions = previous_calls.flat_map(|other| other.tool_calls).filter_map(|call| call.execution);
    executions.any(|id| run.operation_state(id).status == OperationStatus::Failed)
}

fn follows_denial(run: &Run, call: ModelCall<'_>) -> bool {
    let denials = run.iter_approvals().filter(|request| !request.is_approved);
    denials.filter_map(|request| request.invocation.tool_call).any(|id| {
        let denied_call = run.model_call(run.tool_calls[id].model_call);
        denied_call.conversation == call.conversation && denied_call.turn + 1 == call.turn
    })
}

fn reuses_tool_of_failed_agent(run: &Run, replacement: ConversationId) -> bool {
    let iter_tool_calls = |id| run.iter_conversation_calls(id).flat_map(|call| call.tool_calls);
    let mut earlier_calls = iter_failed_before(run, replacement).flat_map(iter_tool_calls);
    earlier_calls.any(|earlier| {
        earlier.ordinal == 3 && iter_tool_calls(replacement).any(|call| call.tool == earlier.tool)
    })
}
