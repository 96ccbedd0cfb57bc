//! The metrics of one scenario, computed from the traces of its runs.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stormlab::Run;
use stormlab::driver::Clock;
use stormlab::ports::{Millis, Status};
use stormlab::trace::{Event, EventPosition, OperationKind, ParentEdge, TaskId};

/// Counts and cost are means per task, and times are in seconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Metrics {
    pub name: String,
    pub clock: Clock,
    /// The fraction of tasks that ended as complete.
    pub complete: f64,
    pub model_calls: f64,
    pub tool_calls: f64,
    pub delegations: f64,
    pub tokens: f64,
    pub cost: f64,
    pub latency_median: f64,
    pub latency_p95: f64,
    pub critical_path: CriticalPath,
    /// The CPU time of the application under test in the median run, divided by the number of model calls per run.
    pub cpu_us_per_call: Option<f64>,
    /// The same CPU time, divided by the number of delegations and handoffs per run.
    pub cpu_us_per_delegation: Option<f64>,
}

/// The time in the chain of operations that determined a task's latency, by kind of operation.
#[derive(Debug, Serialize, Deserialize)]
pub struct CriticalPath {
    pub model: f64,
    pub tools: f64,
    pub approval: f64,
    /// Time with no pending operation: a back-off, a poll or a sleep.
    pub waiting: f64,
}

impl CriticalPath {
    pub fn to_array(&self) -> [f64; 4] {
        [self.model, self.tools, self.approval, self.waiting]
    }

    pub fn compute_fractions(&self) -> [f64; 4] {
        let total: f64 = self.to_array().iter().sum();
        self.to_array().map(|part| if total > 0.0 { part / total } else { 0.0 })
    }
}

/// Sums over runs.
#[derive(Default)]
pub struct MetricsAccumulator {
    latencies: Vec<Millis>,
    cpu_times: Vec<Duration>,
    /// The time on critical paths, in the order of [`CriticalPath::to_array`].
    path_durations: [Millis; 4],
    run_count: usize,
    complete_task_count: usize,
    model_call_count: usize,
    tool_call_count: usize,
    delegation_count: usize,
    token_count: u64,
    cost: u64,
}

impl MetricsAccumulator {
    pub fn add_run(&mut self, run: &Run) {
        self.run_count += 1;
        self.cpu_times.extend(run.trace.cpu_time);
        self.complete_task_count +=
            run.trace.outcomes().filter(|(_, _, outcome)| outcome.status == Status::Complete).count();
        self.model_call_count += run.iter_model_calls().count();
        self.tool_call_count += run.iter_executions().count();
        for conversation in run.conversations.iter() {
            if !matches!(conversation.parent_edge, ParentEdge::Root | ParentEdge::Auxiliary(_)) {
                self.delegation_count += 1;
            }
        }
        for call in run.iter_model_calls().filter(|call| call.state.delivered_at().is_some()) {
            self.token_count += call.reply.usage.tokens();
            self.cost += call.reply.usage.cost.0;
        }
        for (task, record) in run.trace.tasks.iter_enumerated() {
            let end = run.trace.task_end_or_last(task);
            self.latencies.push(end.time - record.start.time);
            self.add_critical_path(run, task, end);
        }
    }

    /// Walks backwards from `end`. The predecessor of each step is the operation of `task` that ended last before it.
    fn add_critical_path(&mut self, run: &Run, task: TaskId, end: EventPosition) {
        const WAITING_INDEX: usize = 3;
        let start = run.trace.tasks[task].start;
        let mut cursor = end;
        let mut add_duration = |index: usize, duration: Millis| {
            self.path_durations[index] = self.path_durations[index] + duration
        };
        for event_index in (start.index..end.index).rev() {
            if let (end_time, Event::OperationEnd(id)) = run.trace.events[event_index as usize]
                && event_index < cursor.index
                && run.find_operation_task(id) == Some(task)
            {
                let operation_start = run.operation_state(id).start;
                let kind_index = match run.trace.operations[id].kind() {
                    OperationKind::ModelCall => 0,
                    OperationKind::Execution => 1,
                    OperationKind::Approval => 2,
                };
                add_duration(WAITING_INDEX, cursor.time - end_time);
                add_duration(kind_index, end_time - operation_start.time);
                cursor = operation_start;
            }
        }
        add_duration(WAITING_INDEX, cursor.time - start.time);
    }

    pub fn into_metrics(mut self, name: &str, clock: Clock) -> Metrics {
        self.latencies.sort_unstable();
        self.cpu_times.sort_unstable();
        let task_count = self.latencies.len();
        let mean_per_task = |total: f64| total / task_count.max(1) as f64;
        let to_seconds = |duration: Millis| duration.0 as f64 / 1000.0;
        let get_latency = |percentile: usize| {
            let rank = (task_count * percentile).div_ceil(100).max(1);
            self.latencies.get(rank - 1).copied().map_or(0.0, to_seconds)
        };
        let median_cpu_time = self.cpu_times.get(self.cpu_times.len() / 2);
        let divide_cpu_time = |count: usize| {
            let total_micros = median_cpu_time?.as_secs_f64() * 1e6 * self.run_count as f64;
            (count > 0).then(|| total_micros / count as f64)
        };
        let [model, tools, approval, waiting] =
            self.path_durations.map(|duration| mean_per_task(to_seconds(duration)));
        Metrics {
            name: name.into(),
            clock,
            complete: mean_per_task(self.complete_task_count as f64),
            model_calls: mean_per_task(self.model_call_count as f64),
            tool_calls: mean_per_task(self.tool_call_count as f64),
            delegations: mean_per_task(self.delegation_count as f64),
            tokens: mean_per_task(self.token_count as f64),
            cost: mean_per_task(self.cost as f64 / 1e6),
            latency_median: get_latency(50),
            latency_p95: get_latency(95),
            critical_path: CriticalPath { model, tools, approval, waiting },
            cpu_us_per_call: divide_cpu_time(self.model_call_count),
            cpu_us_per_delegation: divide_cpu_time(self.delegation_count),
        }
    }
}
