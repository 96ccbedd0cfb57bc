//! The conversation tree that Stormlab infers from traffic is the tree that the bundled runtime built.
//!
//! The scenarios have generated workflow plans (`Plans`), which are trees of agents.

use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stormlab::driver::InProcess;
use stormlab::strategy::Plans;
use stormlab::trace::TaskId;
use stormlab::{Lab, Outcome, Ports, Run, Runtime, Task, Trace};
use stormlab_runtime::{PlanRuntime, Report};

/// The bundled runtime. It keeps the report of each task, with the task's input.
#[derive(Clone, Default)]
struct ReportingRuntime(Arc<Mutex<Vec<(String, Report)>>>);

impl Runtime for ReportingRuntime {
    fn run(&self, task: Task, ports: Ports) -> impl Future<Output = Outcome> + Send {
        let (reports, input) = (self.0.clone(), task.input.to_string());
        async move {
            let report = PlanRuntime::default().execute(task, ports).await.unwrap();
            reports.lock().unwrap().push((input, report.clone()));
            report.into()
        }
    }
}

/// Returns each conversation's path (the names of its agent and of its ancestors' agents), and whether it answered.
fn list_actual_paths(report: &Report) -> Vec<(Vec<String>, bool)> {
    let list_path = |index| {
        let chain = std::iter::successors(Some(index), |&index: &usize| report.conversations[index].parent);
        (
            chain.map(|index| report.conversations[index].agent.to_string()).collect(),
            report.conversations[index].result.is_ok(),
        )
    };
    (0..report.conversations.len()).map(list_path).collect()
}

fn list_inferred_paths(run: &Run, task: TaskId) -> Vec<Vec<String>> {
    let list_path = |&id| {
        let chain = std::iter::once(id).chain(run.iter_ancestors(id));
        chain.map(|id| run.agent_name(id).to_string()).collect()
    };
    run.task_activity[task].conversations.iter().map(list_path).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(300) })]

    #[test]
    fn the_inferred_tree_is_the_runtimes_tree(scenario in Plans::Full.scenarios(), seed in 0..300u64) {
        let runtime = std::sync::Mutex::new(ReportingRuntime::default());
        let target = InProcess::new(|| {
            let mut current_runtime = runtime.lock().unwrap();
            *current_runtime = ReportingRuntime::default();
            current_runtime.clone()
        });
        let run = Lab::new(scenario).record_run(&target, seed).unwrap();
        let reports = runtime.lock().unwrap().0.lock().unwrap().clone();
        prop_assert_eq!(reports.len(), run.trace.outcomes().count());
        for (input, report) in reports {
            let task = run.compiled.tasks.position(|task| *task.input == input).unwrap();
            let (actual, inferred) = (list_actual_paths(&report), list_inferred_paths(&run, task));
            // A conversation that ends before its first model call is not observable.
            for path in actual.iter().map(|(path, _)| path).chain(&inferred) {
                let conversations = actual.iter().filter(|(other, _)| other == path);
                let answered_count = conversations.clone().filter(|(_, has_answered)| *has_answered).count();
                let inferred_count = inferred.iter().filter(|other| *other == path).count();
                prop_assert!((answered_count..=conversations.count()).contains(&inferred_count), "{actual:?}\n{inferred:?}");
            }
        }
    }

    #[test]
    fn a_trace_round_trips_through_json(scenario in Plans::Full.scenarios(), seed in 0..60u64) {
        let trace = Lab::new(scenario).record_run(&InProcess::new(PlanRuntime::default), seed).unwrap().trace;
        let json = serde_json::to_string(&trace).unwrap();
        prop_assert_eq!(serde_json::from_str::<Trace>(&json).unwrap(), trace);
    }
}
