//! The journal with which a task survives a crash and a second delivery (the same request sent again).
//!
//! Each call of a port (an I/O interface such as the model or the tools) is a step, and is logged in the durable store
//! before it starts and after it ends. A timer is logged when it fires. A task that is delivered again runs from its
//! beginning, each finished step returns its logged result, and each logged timer fires again. That rebuilds all the
//! task's state, including its budgets and approvals.

mod ports;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stormlab_ports::{Ports, Text};
use tokio::time::{Instant, sleep, sleep_until};

use crate::task_log::hash_texts;

/// Logged results are returned this far apart, so that concurrent steps finish in their original order.
const REPLAY_INTERVAL: Duration = Duration::from_millis(1);

/// A hash of a step's kind and arguments, and the number of earlier steps with that hash.
type StepId = (u64, u32);

#[derive(Serialize, Deserialize)]
struct Entry {
    step: StepId,
    /// The task's running time when the entry was written.
    elapsed: Duration,
    /// The step's result as JSON text, or `None` if the entry logs its start.
    result: Option<String>,
}

/// How far an earlier delivery got with a step.
enum StepState<T> {
    NotStarted,
    Interrupted,
    Finished(T),
}

/// The journal of one task, around the task's own ports.
pub struct Journal {
    ports: Ports,
    task_id: Text,
    /// The entries of earlier deliveries.
    entries: Vec<Entry>,
    /// The index in `entries` of each step's latest entry.
    entry_indexes: FxHashMap<StepId, usize>,
    step_counts: Mutex<FxHashMap<u64, u32>>,
    opened_at: Instant,
    #[cfg(feature = "defects")]
    defects: crate::defect::Defects,
}

impl Journal {
    /// Reads the journal of `task_id` from the store of `ports`. The caller must hold the task's lock.
    pub fn open(runtime: &crate::PlanRuntime, task_id: Text, ports: Ports) -> Arc<Self> {
        let lines = ports.store.read(&task_id);
        let entries: Vec<Entry> = lines.iter().map_while(|line| serde_json::from_str(line).ok()).collect();
        #[cfg(not(feature = "defects"))]
        let _ = runtime;
        Arc::new(Self {
            entry_indexes: entries.iter().enumerate().map(|(index, entry)| (entry.step, index)).collect(),
            entries,
            ports,
            task_id,
            step_counts: Mutex::default(),
            opened_at: Instant::now(),
            #[cfg(feature = "defects")]
            defects: runtime.defects.for_task(),
        })
    }

    /// Returns the task's ports, with every call journaled.
    pub fn wrap_ports(self: &Arc<Self>) -> Ports {
        let mut ports = self.ports.clone();
        (ports.model, ports.tools, ports.approver) = (self.clone(), self.clone(), self.clone());
        (ports.audit, ports.memory) = (self.clone(), self.clone());
        ports
    }

    /// The task's running time over all its deliveries. During replay, it is the time that was logged.
    pub fn get_elapsed_time(&self) -> Duration {
        let replayed_count = self.opened_at.elapsed().div_duration_f64(REPLAY_INTERVAL) as usize;
        let logged_time = self.entries.iter().take(replayed_count).next_back().map(|entry| entry.elapsed);
        logged_time.unwrap_or_default() + self.compute_replay_time(self.entries.len()).elapsed()
    }

    /// When the first `entry_count` entries have been replayed.
    fn compute_replay_time(&self, entry_count: usize) -> Instant {
        self.opened_at + REPLAY_INTERVAL * entry_count as u32
    }

    /// Identifies the next step that has these `texts`, and returns its state.
    fn find_step<'a, T: DeserializeOwned>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
    ) -> (StepId, StepState<T>) {
        let hash = hash_texts(0, texts);
        let step = (hash, *self.step_counts.lock().entry(hash).and_modify(|count| *count += 1).or_default());
        let state = self.entry_indexes.get(&step).map_or(StepState::NotStarted, |&index| {
            let result = self.entries[index].result.as_ref().and_then(|json| serde_json::from_str(json).ok());
            result.map_or(StepState::Interrupted, StepState::Finished)
        });
        (step, state)
    }

    /// Returns the logged result of a step, or else runs `execute`, whose argument is whether a crash interrupted the
    /// step.
    async fn run_step<T: Serialize + DeserializeOwned, F: Future<Output = T>>(
        &self,
        (step, state): (StepId, StepState<T>),
        execute: impl FnOnce(bool) -> F,
    ) -> T {
        if let StepState::Finished(result) = state {
            sleep_until(self.compute_replay_time(self.entry_indexes[&step] + 1)).await;
            return result;
        }
        if !self.entries.is_empty() {
            // A step that the earlier delivery abandoned is dropped again during replay, before it can start.
            sleep_until(self.compute_replay_time(self.entries.len() + 1)).await;
        }
        self.append_entry(step, None::<&T>);
        let result = execute(matches!(state, StepState::Interrupted)).await;
        self.append_entry(step, Some(&result));
        result
    }

    /// Waits for `duration`, or during replay until the point at which this timer fired.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        let (step, state) = self.find_step::<()>(["timer", &duration.as_millis().to_string()]);
        let remaining_replay_time =
            self.compute_replay_time(self.entries.len()).duration_since(Instant::now());
        let has_fired = matches!(state, StepState::Finished(()));
        let timer = match has_fired {
            true => sleep_until(self.compute_replay_time(self.entry_indexes[&step] + 1)),
            false => sleep(duration.saturating_add(remaining_replay_time)),
        };
        async move {
            timer.await;
            if !has_fired {
                self.append_entry(step, Some(&()));
            }
        }
    }

    /// Like [`Self::run_step`], for a step that cannot be interrupted.
    fn run_atomic_step<'a, T: Serialize + DeserializeOwned>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
        execute: impl FnOnce() -> T,
    ) -> T {
        let (step, state) = self.find_step(texts);
        if let StepState::Finished(result) = state {
            return result;
        }
        let result = execute();
        self.append_entry(step, Some(&result));
        result
    }

    fn append_entry(&self, step: StepId, result: Option<&impl Serialize>) {
        let entry = Entry { step, elapsed: self.get_elapsed_time(), result: result.map(encode_json) };
        self.ports.store.append(&self.task_id, encode_json(&entry).into());
    }
}

pub fn encode_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("journaled values have only string keys")
}
