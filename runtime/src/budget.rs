//! The budget of a task, and the sub-budgets that its workers get.
//!
//! A call is charged before it starts, and a sub-budget is deducted from its source when it is allocated, so
//! concurrent workers cannot exceed the limit.

use std::sync::Arc;

use parking_lot::Mutex;
use stormlab_ports::{Allocation, Limits, Money, Usage};

use crate::failure::{Failure, Limit};
use crate::graph::Graph;
use crate::run::Run;

/// The number of model calls reserved for a worker: one to call tools and one to answer.
const RESERVED_CALLS: u32 = 2;

/// A worker's handle to the task's budget. Model calls are divided among workers; tool calls, tokens and cost are
/// shared.
#[derive(Clone)]
pub struct Budget {
    model_calls: Arc<CallPool>,
    shared: Arc<SharedBudget>,
}

struct SharedBudget {
    tool_calls: CallPool,
    usage: Mutex<(u64, Money)>,
}

impl Budget {
    pub fn for_task(graph: &Graph) -> Self {
        let tool_calls = CallPool::new(graph.limits.tool_calls);
        Self {
            model_calls: Arc::new(CallPool::new(graph.limits.model_calls)),
            shared: Arc::new(SharedBudget { tool_calls, usage: Mutex::default() }),
        }
    }

    /// Returns one budget per concurrent worker. `estimates` holds each worker's expected number of model calls.
    pub fn split(&self, run: &Run, estimates: impl ExactSizeIterator<Item = u32>) -> Vec<Self> {
        let weights: Vec<u64> = match run.graph.plan.limits.allocation.unwrap_or_default() {
            Allocation::Reserve => return vec![self.clone(); estimates.len()],
            Allocation::Equal => vec![1; estimates.len()],
            Allocation::Estimates => estimates.map(|estimate| estimate.max(1).into()).collect(),
        };
        let mut total_weight: u64 = weights.iter().sum();
        let allocate_share = |weight: u64| {
            let call_count = (u64::from(*self.model_calls.remaining.lock()) * weight).div_ceil(total_weight);
            total_weight -= weight;
            self.allocate_sub_budget(call_count as u32, false)
        };
        weights.into_iter().map(allocate_share).collect()
    }

    /// Returns the budget of a conversation that is expected to make `expected_turns` model calls.
    pub fn reserve(&self, run: &Run, expected_turns: u32) -> Self {
        if is_defect_enabled!(run, LocalBudgets) {
            return Self::for_task(&run.graph);
        }
        self.allocate_sub_budget(
            if is_defect_enabled!(run, CheckThenCharge) { 0 } else { expected_turns.min(RESERVED_CALLS) },
            true,
        )
    }

    /// Refills the reserve from its source, as far as possible. Returns the number of calls granted.
    pub fn refill_reserve(&self) -> u32 {
        let granted_count =
            self.model_calls.source.as_ref().map_or(0, |source| source.withdraw_calls(RESERVED_CALLS));
        *self.model_calls.remaining.lock() += granted_count;
        granted_count
    }

    fn allocate_sub_budget(&self, call_count: u32, can_borrow: bool) -> Self {
        let remaining = Mutex::new(self.model_calls.withdraw_calls(call_count));
        let pool = CallPool { remaining, source: Some(self.model_calls.clone()), can_borrow };
        Self { model_calls: Arc::new(pool), shared: self.shared.clone() }
    }

    pub fn charge_model_call(&self, run: &Run) -> Result<CallPermit<'_>, Failure> {
        self.model_calls.charge(run).ok_or(Failure::LimitReached(Limit::ModelCalls))
    }

    pub fn charge_tool_call(&self, run: &Run) -> Result<CallPermit<'_>, Failure> {
        self.shared.tool_calls.charge(run).ok_or(Failure::LimitReached(Limit::ToolCalls))
    }

    /// Fails if the token or cost limit is reached. A reply's size is unknown in advance, so these limits can only
    /// block the next request.
    pub fn check_usage(&self, limits: &Limits) -> Result<(), Failure> {
        match *self.shared.usage.lock() {
            (tokens, _) if limits.tokens.is_some_and(|limit| tokens >= limit) => {
                Err(Failure::LimitReached(Limit::Tokens))
            }
            (_, cost) if limits.cost.is_some_and(|limit| cost >= limit) => {
                Err(Failure::LimitReached(Limit::Cost))
            }
            _ => Ok(()),
        }
    }

    pub fn add_usage(&self, usage: Usage) {
        let (tokens, cost) = &mut *self.shared.usage.lock();
        *tokens = tokens.saturating_add(usage.tokens());
        *cost += usage.cost;
    }
}

/// A counter of remaining calls. The unused calls return to `source` when the pool is dropped.
struct CallPool {
    remaining: Mutex<u32>,
    source: Option<Arc<CallPool>>,
    /// Whether the pool draws on the unreserved calls of `source` when it is empty.
    can_borrow: bool,
}

impl CallPool {
    fn new(call_count: u32) -> Self {
        Self { remaining: Mutex::new(call_count), source: None, can_borrow: false }
    }

    fn withdraw_calls(&self, requested_count: u32) -> u32 {
        let mut remaining = self.remaining.lock();
        let taken_count = requested_count.min(*remaining);
        *remaining -= taken_count;
        taken_count
    }

    fn charge(&self, run: &Run) -> Option<CallPermit<'_>> {
        let permit = match is_defect_enabled!(run, CheckThenCharge) {
            true => (*self.remaining.lock() > 0).then(|| CallPermit { deferred_charge: Some(self) }),
            false => (self.withdraw_calls(1) == 1).then_some(CallPermit { deferred_charge: None }),
        };
        permit.or_else(|| self.source.as_ref().filter(|_| self.can_borrow)?.charge(run))
    }
}

impl Drop for CallPool {
    fn drop(&mut self) {
        if let Some(source) = &self.source {
            *source.remaining.lock() += *self.remaining.get_mut();
        }
    }
}

/// The permission to make one call, held for the duration of the call.
pub struct CallPermit<'a> {
    deferred_charge: Option<&'a CallPool>,
}

impl Drop for CallPermit<'_> {
    fn drop(&mut self) {
        if let Some(pool) = self.deferred_charge {
            pool.withdraw_calls(1);
        }
    }
}
