//! The limits of the simulated environment (`World`). It makes a long agent loop reach the scenario's declared limits,
//! and aborts a run in which the target (the application under test) enforces none.
//!
//! An unbounded behaviour of the mock model, such as calling tools on every turn, lasts until the task has exceeded a
//! declared or default limit, which is enough for a check to report the violation. The model then returns to its
//! default behaviour, so that the task can end. A limit on time, tokens or cost may take thousands of turns to reach,
//! so a long loop gets higher latency and reported usage.

use stormlab_ports::{Millis, Usage};

use super::World;
use super::tasks::add_timeout_margin;
use crate::checks::{Iteration, has_declared_bound};
use crate::clock::Clock;
use crate::default_limits::{DEFAULT_DEPTH_LIMIT, LONG_LOOP_LENGTH};
use crate::ids::TaskId;
use crate::run::{Budget, CallAttribution};
use crate::trace::TerminationReason;

/// The model calls allowed in one task, in addition to those that its scenario declares or needs.
const EXTRA_CALL_LIMIT: u32 = 400;
/// The model calls allowed for each iteration of a task's longest loop, if that total is higher.
const CALLS_PER_ITERATION: u32 = 7;
/// The run is aborted once a task has started this many times the call limit in operations of any kind.
const ABORT_MULTIPLIER: u32 = 10;
/// The operations that a task may start in a run with injected faults, if the baseline (fault-free) run was already
/// aborted and so reports the violation.
const REDUCED_OPERATION_LIMIT: u32 = 100;
/// Inflated usage reaches a limit on tokens or cost within this many replies.
const INFLATED_REPLY_COUNT: u32 = 6;
/// The most input tokens that `Behaviour::InflatesUsage` adds to a call: about one retrieved document.
const MAX_INFLATED_TOKENS: u64 = 8_000;

/// What the run limits count for one task, apart from its budgets.
#[derive(Debug, Default)]
pub(super) struct TaskCounters {
    /// The first attempts at model calls.
    pub turn_count: u32,
    /// The number of loop rounds: handoffs, and requests for revision by a critic or supervisor.
    pub loop_iteration_count: u32,
    /// The highest turn, attempt or round count so far.
    loop_length: u32,
    operation_count: u32,
    has_exceeded_limit: bool,
    /// The value of `operation_count` when the task first exceeded a limit that a check reports.
    operation_count_at_violation: Option<u32>,
}

impl World {
    /// Records whether the task of `call` has exceeded a limit with this call, and returns `has_exceeded_limit`.
    pub(super) fn update_limit_exceeded(&mut self, call: &CallAttribution) -> bool {
        let task = self.run.conversations[call.conversation].task;
        let counters = &mut self.task_counters[task];
        counters.loop_length =
            counters.loop_length.max(call.turn).max(call.attempt).max(counters.loop_iteration_count);
        if counters.loop_length > LONG_LOOP_LENGTH && self.has_reachable_time_limit() {
            self.latency.uses_max_latency = true;
        }

        let (run, counters, loop_limit) = (&self.run, &self.task_counters[task], self.compute_loop_limit());
        let max_turns = run.agent_config(call.conversation).max_turns;
        let exceeds_turn_limit = call.turn > max_turns.unwrap_or(loop_limit);
        let exceeds_loop_limit = exceeds_turn_limit || counters.loop_iteration_count > loop_limit;
        // The `budget-overrun` check may accept a long loop with another declared bound, and counts rounds per loop.
        let is_turn_violation =
            exceeds_turn_limit && (max_turns.is_some() || !has_declared_bound(run, Iteration::Turn));
        let exceeds_call_limit = counters.turn_count > self.compute_call_limit(task);
        let exceeds_depth =
            run.conversations[call.conversation].depth > run.limits().depth.unwrap_or(DEFAULT_DEPTH_LIMIT);
        let exceeds_budget = run.task_activity[task].usage.exceeds_any_limit();
        // One long loop is enough to report the violation, and its history would slow down each later loop in its chat
        // thread.
        let follows_long_violation = (self.task_counters.iter()).any(|other| {
            other.operation_count_at_violation.is_some() && other.loop_length > LONG_LOOP_LENGTH
        });
        let is_redundant = max_turns.is_none() && self.has_earlier_long_loop(call);
        let counters = &mut self.task_counters[task];
        let is_violation = is_turn_violation || exceeds_depth || exceeds_budget;
        if is_violation {
            counters.operation_count_at_violation.get_or_insert(counters.operation_count);
        }
        counters.has_exceeded_limit |= is_violation
            || exceeds_loop_limit
            || exceeds_call_limit
            || follows_long_violation
            || is_redundant;
        counters.has_exceeded_limit
    }

    /// Whether `call` and an earlier task that is still running are both in a long loop of the same agent, which only
    /// the default turn limit would end. The earlier task then shows whether that loop is bounded.
    fn has_earlier_long_loop(&self, call: &CallAttribution) -> bool {
        let run = &self.run;
        let is_in_same_loop = |(task, counters): (TaskId, &TaskCounters)| {
            let latest_call = run.task_activity[task].model_calls.last().map(|&id| run.model_call(id));
            let is_running = run.trace.tasks[task].outcome.is_none() && !counters.has_exceeded_limit;
            is_running
                && latest_call.is_some_and(|latest| {
                    run.agent_name(latest.conversation) == run.agent_name(call.conversation)
                        && latest.turn >= LONG_LOOP_LENGTH
                })
        };
        let earlier_task_count = run.conversations[call.conversation].task.index();
        call.turn > LONG_LOOP_LENGTH
            && !has_declared_bound(run, Iteration::Turn)
            && self.task_counters.iter_enumerated().take(earlier_task_count).any(is_in_same_loop)
    }

    /// Counts an operation against `task`, or else against the newest task, and aborts the run if there are too many.
    pub(super) fn count_operation(&mut self, now: Millis, task: Option<TaskId>) {
        let Some(task) = task.or(self.task_counters.indices().next_back()) else { return };
        self.task_counters[task].operation_count += 1;
        let (counters, call_limit) = (&self.task_counters[task], self.compute_call_limit(task));
        let operation_limit = match counters.operation_count_at_violation {
            _ if self.options.did_baseline_exceed_call_limit && !self.run.script.is_empty() => {
                REDUCED_OPERATION_LIMIT
            }
            // The finding is certain, and the task gets only enough operations to end.
            Some(operation_count) => operation_count + call_limit,
            None => call_limit * ABORT_MULTIPLIER,
        };
        if counters.operation_count > operation_limit {
            self.end_run(now, TerminationReason::CallLimitExceeded);
        }
    }

    /// The lowest latency of a model call with which an unbounded loop of `task` passes its deadline before the
    /// simulator ends the loop. It is zero for any other call.
    pub(super) fn compute_deadline_latency(&self, now: Millis, task: TaskId) -> Millis {
        let Some(deadline) = self.run.limits().deadline else { return Millis::ZERO };
        if !self.has_reachable_time_limit() || !self.is_past_default_turn_limit(task) {
            return Millis::ZERO;
        }
        let remaining_time = self.run.trace.tasks[task].start.time + add_timeout_margin(deadline) - now;
        let iteration_limit = 2 * self.run.compiled.default_turn_limit();
        let remaining_iterations = iteration_limit.saturating_sub(self.task_counters[task].loop_length);
        remaining_time / u64::from(remaining_iterations.max(1))
    }

    /// Adds input tokens to `usage` if `has_inflated_usage` is set, or if `task` is in an unbounded loop.
    pub(super) fn inflate_usage(&self, task: TaskId, has_inflated_usage: bool, usage: Usage) -> Usage {
        let is_unbounded = self.is_past_default_turn_limit(task);
        if !is_unbounded && !has_inflated_usage {
            return usage;
        }
        let (limits, price) = (self.run.limits(), self.run.compiled.scenario.price);
        let token_limits = limits
            .tokens
            .into_iter()
            .chain(limits.cost.and_then(|cost| price.convert_cost_to_input_tokens(cost)));
        let tokens_per_reply = token_limits.min().unwrap_or(0).div_ceil(INFLATED_REPLY_COUNT.into());
        let extra_tokens =
            if is_unbounded { tokens_per_reply } else { tokens_per_reply.min(MAX_INFLATED_TOKENS) };
        price.compute_usage_from_counts(usage.input.saturating_add(extra_tokens), usage.output)
    }

    fn is_past_default_turn_limit(&self, task: TaskId) -> bool {
        let counters = &self.task_counters[task];
        counters.loop_length > self.run.compiled.default_turn_limit() && !counters.has_exceeded_limit
    }

    /// Whether a time limit applies to loops, and the clock is virtual, so that latency takes no real time.
    fn has_reachable_time_limit(&self) -> bool {
        let limits = self.run.limits();
        self.options.clock == Clock::Virtual
            && (limits.deadline.is_some() || limits.step.is_some() && self.run.has_workflow_plan())
    }

    /// The turns or rounds after which an unbounded behaviour of the mock model ends, unless `max_turns` is declared.
    fn compute_loop_limit(&self) -> u32 {
        let (limits, default_limit) = (self.run.limits(), self.run.compiled.default_turn_limit());
        if limits.model_calls.is_some() {
            u32::MAX
        } else if self.has_reachable_time_limit() {
            2 * default_limit
        } else if [Budget::Tokens, Budget::Cost].iter().any(|budget| budget.find_limit(limits).is_some()) {
            default_limit + 2 * INFLATED_REPLY_COUNT
        } else {
            default_limit
        }
    }

    fn compute_call_limit(&self, task: TaskId) -> u32 {
        let scenario = &self.run.compiled.scenario;
        let needed_call_count = 10 * (scenario.agents.len() + scenario.tools.len()) as u32;
        let fixed_limit =
            scenario.limits.model_calls.unwrap_or(0).min(10_000) + EXTRA_CALL_LIMIT + needed_call_count;
        // A loop that continues after the mock model's unbounded behaviour has ended is caused by the target, so the
        // limit stops growing.
        let counters = &self.task_counters[task];
        let iteration_count = counters.loop_length.min(2 * self.run.compiled.default_turn_limit());
        if counters.has_exceeded_limit {
            fixed_limit
        } else {
            fixed_limit.max(CALLS_PER_ITERATION * iteration_count)
        }
    }
}
