//! A run that is replayed from the run cache equals the run that the application would have executed.
//!
//! The cache records the application's messages, and replays them to a later run that sends it the same inputs.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use stormlab::driver::{Clock, ProcessTarget, Target, TargetError, World};
use stormlab::{Lab, Verdict};

use crate::support::application::{Application, build_scenario};

const APPLICATION: &str = "import model, os, stormlab
@stormlab.tool
def lookup(): return 'found'
def handle(task):
    if 'random' in task.input:
        with open('/dev/urandom', 'rb') as file:
            for bit in bin(int.from_bytes(file.read(2), 'big'))[2:].replace('0', ''): lookup()
    return model.ask(lookup(), timeout=5) + model.ask(task.input, timeout=5)
stormlab.main(handle)";

/// Counts the cached runs, which have no process and so no CPU time.
struct CountingTarget {
    inner: ProcessTarget,
    cached_run_count: AtomicU64,
}

impl Target for CountingTarget {
    fn clock(&self) -> Clock {
        self.inner.clock()
    }

    /// `world` is the simulated environment of one run.
    fn drive(&self, world: &mut World) -> Result<(), TargetError> {
        self.inner.drive(world)?;
        self.cached_run_count.fetch_add(world.run().trace.cpu_time.is_none().into(), Relaxed);
        Ok(())
    }
}

#[test]
fn every_cached_run_equals_its_execution() {
    let scenario = build_scenario(&["python3", "-c", APPLICATION], "");
    let target = CountingTarget {
        inner: Application::new(scenario.clone()).target,
        cached_run_count: AtomicU64::new(0),
    };
    // Every seed is executed again, and must have the digest of its first run.
    let report = Lab::new(scenario).only([]).seeds(100).repeats(100).explore(&target).unwrap();
    assert_eq!(report.divergence, None);
    assert!(
        target.cached_run_count.load(Relaxed) >= 20,
        "only {:?} runs were cached",
        target.cached_run_count
    );
}

#[test]
fn the_cache_does_not_hide_nondeterminism() {
    let scenario =
        build_scenario(&["python3", "-c", APPLICATION], "input: Be random\nscript: [{shuffle: 1}]");
    let report =
        Lab::new(scenario.clone()).only([]).seeds(8).explore(&Application::new(scenario).target).unwrap();
    assert!(report.verdict() == Verdict::Inconclusive && report.divergence.is_some(), "{report}");
}
