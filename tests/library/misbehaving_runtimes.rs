//! Tokio code that hangs, leaks, panics or is nondeterministic, and correct code that resembles it.

use std::future::pending;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stormlab::{Lab, Outcome, Ports, Runtime, Status, Task, Verdict};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{interval, sleep};

use crate::{answer_task, assert_single_finding, build_lab};

const MILLISECOND: Duration = Duration::from_millis(1);

/// `patience` is the wall-clock timeout of the watchdog.
fn build_short_timeout_lab() -> Lab {
    build_lab("{}").patience(Duration::from_millis(300))
}

/// Spawns a task that wakes every `period` until the returned set is dropped.
fn spawn_heartbeat(period: Duration) -> JoinSet<()> {
    let mut ticks = interval(period);
    JoinSet::from_iter([async move {
        loop {
            ticks.tick().await;
        }
    }])
}

async fn hang_on_failure(task: Task, ports: Ports) -> Outcome {
    let outcome = answer_task(task, ports).await;
    if outcome.status == Status::Failed { pending().await } else { outcome }
}

#[test]
fn a_deadlock_is_proven() {
    let report = build_lab("{}").run_fn(hang_on_failure);
    assert_eq!(assert_single_finding(&report, "hang", "(a proven deadlock").trigger.len(), 1);
}

#[test]
fn a_deadlock_with_an_active_heartbeat_is_unproven() {
    for period in [MILLISECOND, Duration::from_secs(30)] {
        let report = build_lab("{}").seeds(1).run_fn(move |task, ports| async move {
            let _heartbeat = spawn_heartbeat(period);
            answer_task(task, ports).await;
            pending::<Outcome>().await
        });
        assert!(report.findings[0].violation.message.contains("not a proven deadlock"), "{report}");
    }
}

#[test]
fn timer_beyond_the_time_limit_is_not_a_proven_deadlock() {
    let report = build_lab("{}").seeds(1).run_fn(|task, ports| async {
        sleep(Duration::from_secs(7 * 3600)).await;
        answer_task(task, ports).await
    });
    assert_single_finding(&report, "hang", "not a proven deadlock");
}

#[test]
fn a_timeout_with_an_active_heartbeat_still_fires_in_time() {
    let lab = build_lab("{limits: {call: 600s, deadline: 610s}, script: [{fault: stall}], seeds: 2}");
    let report = lab.run_fn(|task, ports| async {
        let _heartbeat = spawn_heartbeat(MILLISECOND);
        answer_task(task, ports).await
    });
    report.assert_passed();
    assert!(report.notes().iter().any(|note| note.contains("large steps")), "{report}");
}

#[test]
fn a_leaked_task_is_found() {
    let pending_report = build_lab("{}").run_fn(|task, ports| {
        tokio::spawn(pending::<()>());
        answer_task(task, ports)
    });
    assert_single_finding(&pending_report, "orphan-work", "leaked");
    let heartbeat_report = build_lab("{}").seeds(3).run_fn(|task, ports| {
        spawn_heartbeat(MILLISECOND).detach_all();
        answer_task(task, ports)
    });
    assert_single_finding(&heartbeat_report, "orphan-work", "leaked");
}

#[test]
fn workers_that_end_with_the_runtime_are_not_leaked() {
    struct ChannelOwningRuntime(Arc<mpsc::UnboundedSender<()>>);
    impl Runtime for ChannelOwningRuntime {
        async fn run(&self, task: Task, ports: Ports) -> Outcome {
            self.0.send(()).unwrap();
            answer_task(task, ports).await
        }
    }
    let make_runtime = || {
        let (sender, mut queue) = mpsc::unbounded_channel();
        let runtime = ChannelOwningRuntime(Arc::new(sender));
        let weak_sender = Arc::downgrade(&runtime.0);
        tokio::spawn(async move { while queue.recv().await.is_some() {} });
        tokio::spawn(async move {
            while weak_sender.strong_count() > 0 {
                sleep(Duration::from_secs(30)).await;
            }
        });
        runtime
    };
    build_lab("{}").run(make_runtime).assert_passed();
}

#[test]
fn a_detached_panic_is_found() {
    let task_report = build_lab("{}").run_fn(|task, ports| {
        tokio::spawn(async { panic!("detached task failed") });
        answer_task(task, ports)
    });
    assert_single_finding(&task_report, "crash", "detached task failed");
    let blocking_pool_report = build_lab("{}").seeds(3).run_fn(|task, ports| {
        tokio::task::spawn_blocking(|| panic!("blocking task failed"));
        answer_task(task, ports)
    });
    assert_single_finding(&blocking_pool_report, "crash", "blocking task failed");
}

#[test]
fn a_spin_that_yields_is_found_at_the_same_seed_for_any_number_of_jobs() {
    async fn spin_on_failure(task: Task, ports: Ports) -> Outcome {
        let outcome = answer_task(task, ports).await;
        let is_recovered = AtomicBool::new(outcome.status != Status::Failed);
        while !is_recovered.load(Ordering::Relaxed) {
            yield_now().await;
        }
        outcome
    }
    let run_with_jobs =
        |jobs| build_short_timeout_lab().jobs(NonZeroUsize::new(jobs).unwrap()).run_fn(spin_on_failure);
    let (sequential, parallel) = (run_with_jobs(1), run_with_jobs(3));
    assert_eq!(sequential.to_string(), parallel.to_string());

    let replay = Lab::new(assert_single_finding(&sequential, "hang", "spins").replay.clone());
    assert_single_finding(
        &replay.patience(Duration::from_millis(300)).run_fn(spin_on_failure),
        "hang",
        "spins",
    );
}

#[test]
fn loop_that_never_yields_is_a_hang() {
    // The loop ends once it has been reported, so as not to slow the other tests.
    let loop_lock = Arc::new(Mutex::new(()));
    let (_guard, shared_lock) = (loop_lock.lock().unwrap(), loop_lock.clone());
    let report = build_short_timeout_lab().run_fn(move |task, ports| {
        while shared_lock.try_lock().is_err() {}
        answer_task(task, ports)
    });
    assert_single_finding(&report, "hang", "spins");
}

#[test]
fn blocked_mutex_is_a_hang() {
    let report = build_short_timeout_lab().run_fn(|task, ports| {
        let lock = Mutex::new(());
        drop((lock.lock(), lock.lock()));
        answer_task(task, ports)
    });
    assert_single_finding(&report, "hang", "blocks its thread");
}

#[test]
fn slow_work_is_not_a_hang() {
    let report = build_lab("{}").seed(0).repeats(0).run_fn(|task, ports| {
        std::thread::sleep(Duration::from_millis(700));
        answer_task(task, ports)
    });
    report.assert_passed();
}

#[test]
fn nondeterministic_run_is_inconclusive() {
    let run_count = Arc::new(AtomicU64::new(0));
    let run_with_growing_delay = move |task, ports| {
        let delay = MILLISECOND * run_count.fetch_add(1, Ordering::Relaxed) as u32;
        async move {
            sleep(delay).await;
            answer_task(task, ports).await
        }
    };
    let report = build_lab("{}").run_fn(run_with_growing_delay.clone());
    assert_eq!(report.verdict(), Verdict::Inconclusive);
    let text = report.to_string();
    assert!(
        ["is nondeterministic", "calls the model", "select!"].iter().all(|expected| text.contains(expected)),
        "{text}"
    );
    build_lab("{}").repeats(0).run_fn(run_with_growing_delay).assert_passed();
}

#[test]
fn unbiased_select_is_deterministic_only_if_tokio_can_be_seeded() {
    let report = build_lab("{}").repeats(64).run_fn(|task, ports| async {
        let delay = tokio::select! { () = async {} => 1, () = async {} => 2 };
        sleep(MILLISECOND * delay).await;
        answer_task(task, ports).await
    });
    assert_eq!(report.divergence.is_none(), cfg!(tokio_unstable), "{report}");
}

#[test]
fn using_ports_of_an_earlier_run_is_a_crash() {
    let first_ports = Arc::new(std::sync::OnceLock::new());
    let lab = build_lab("{}").seeds(3).jobs(NonZeroUsize::MIN);
    let report = lab.run_fn(move |task, ports| answer_task(task, first_ports.get_or_init(|| ports).clone()));
    assert_single_finding(&report, "crash", "a run that has ended");
}

#[test]
fn watchdog_covers_generated_plans() {
    struct BlockedRuntime;
    impl Runtime for BlockedRuntime {
        async fn run(&self, _: Task, _: Ports) -> Outcome {
            loop {
                std::thread::park();
            }
        }
    }
    let report = build_short_timeout_lab().run_generated(
        || stormlab::strategy::Plans::Basic.scenarios(),
        20,
        || BlockedRuntime,
    );
    assert!(assert_single_finding(&report, "hang", "blocks its thread").replay.plan.is_some());
}
