//! The CPU time of one full run with every check, and of the same sleeps and timeouts on bare tokio.

use std::num::NonZeroUsize;
use std::time::Duration;

use cpu_time::ProcessTime;
use criterion::Criterion;
use stormlab::driver::InProcess;
use stormlab::trace::OperationKind;
use stormlab::{Lab, Run, Scenario};
use stormlab_runtime::PlanRuntime;
use tokio::time::{sleep, timeout};

/// The allocator of the `stormlab` command, used for both benchmarks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The duration of an operation, and its timeout.
type Delay = (Duration, Option<Duration>);

fn main() {
    let scenario: Scenario = include_str!("full_run.yaml").parse().unwrap();
    let runtime = PlanRuntime::default();
    let lab = Lab::new(scenario).jobs(NonZeroUsize::MIN).repeats(0);
    let worker_delays = collect_delays(&lab.record_run(&InProcess::new(|| runtime.clone()), 0).unwrap());
    assert_eq!(worker_delays.iter().map(Vec::len).collect::<Vec<_>>(), [9; 8]);

    let mut criterion = Criterion::default().configure_from_args();
    criterion.bench_function("stormlab", |bencher| {
        bencher.iter_custom(|run_count| {
            let runtime = runtime.clone();
            measure_cpu_time(|| lab.clone().seeds(run_count).run(move || runtime.clone()).assert_passed())
        });
    });
    criterion.bench_function("bare tokio", |bencher| {
        bencher.iter_custom(|run_count| {
            measure_cpu_time(|| {
                for _ in 0..run_count {
                    run_on_bare_tokio(&worker_delays);
                }
            })
        });
    });
    criterion.final_summary();
}

fn measure_cpu_time(work: impl FnOnce()) -> Duration {
    let start_time = ProcessTime::now();
    work();
    start_time.elapsed()
}

/// Each worker's delays, in order.
fn collect_delays(run: &Run) -> Vec<Vec<Delay>> {
    let mut worker_delays = vec![Vec::new(); run.conversations.len()];
    for (id, operation) in run.trace.operations.iter_enumerated() {
        let state = operation.state;
        let call_timeout = run.limits().call.filter(|_| operation.kind() == OperationKind::ModelCall);
        let duration = state.end.unwrap().time - state.start.time;
        worker_delays[run.find_operation_conversation(id).unwrap().index()]
            .push((duration.into(), call_timeout.map(Into::into)));
    }
    worker_delays
}

fn run_on_bare_tokio(worker_delays: &[Vec<Delay>]) {
    let tokio =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let tasks: Vec<_> = worker_delays.iter().map(|delays| tokio.spawn(run_worker(delays.clone()))).collect();
    tokio.block_on(async {
        for task in tasks {
            task.await.unwrap();
        }
    });
}

async fn run_worker(delays: Vec<Delay>) {
    for (duration, call_timeout) in delays {
        match call_timeout {
            Some(call_timeout) => timeout(call_timeout, sleep(duration)).await.unwrap(),
            None => sleep(duration).await,
        }
    }
}
