//! The latency of operations (model calls, tool executions and approval requests) that have no injected delay.
//!
//! `limits.step` is the timeout of one agent in a workflow, with its children.

use stormlab_mock_model::StableHash;
use stormlab_ports::{Limits, Millis};

use crate::clock::Clock;
use crate::trace::OperationKind;

/// On the real clock, a stall is injected only if a declared limit ends it within this time.
pub(crate) const REAL_CLOCK_MAX_STALL: Millis = Millis::seconds(60);

#[derive(Clone, Copy, Debug)]
pub(crate) struct LatencyModel {
    /// The latency of a model call in the baseline (fault-free) run.
    pub base_latency: Millis,
    /// Whether every operation takes its `max_latency`, so that a long loop reaches a time limit.
    pub uses_max_latency: bool,
    shuffle_seed: Option<u32>,
}

impl LatencyModel {
    pub fn new(limits: &Limits, clock: Clock, shuffle_seed: Option<u32>) -> Self {
        let mut base_latency = if clock == Clock::Virtual { Millis(500) } else { Millis(20) };
        // The baseline run must fit within the limits, however low they are.
        for (limit, divisor) in [(limits.call, 5), (limits.step, 50), (limits.deadline, 100)] {
            if let Some(limit) = limit {
                base_latency = base_latency.min(limit / divisor);
            }
        }
        Self { base_latency, uses_max_latency: false, shuffle_seed }
    }

    /// The latency of the operation that `hash` identifies. It is at most `max_latency`, and never zero, so that
    /// whatever the target does immediately happens first.
    pub fn sample_latency(&self, kind: OperationKind, hash: StableHash, max_latency: Millis) -> Millis {
        if self.uses_max_latency {
            return max_latency.max(Millis(1));
        }
        // Tools and approvers are faster than the model, so that they end while a concurrent agent's model call is pending.
        let mut latency = match kind {
            OperationKind::ModelCall => self.base_latency,
            OperationKind::Execution => self.base_latency * 3 / 5,
            OperationKind::Approval => self.base_latency * 2 / 5,
        };
        if let Some(seed) = self.shuffle_seed {
            let percentage = 20 + hash.with_number(seed).0 % 280;
            latency = latency * percentage / 100;
        }
        latency.min(max_latency).max(Millis(1))
    }
}
