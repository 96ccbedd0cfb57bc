//! Hashes of a run, which are equal for two runs exactly when the run is deterministic.

use stormlab_mock_model::StableHash;

use super::Run;
use crate::clock::Clock;
use crate::ids::{OperationId, ToolCallId};
use crate::trace::{Event, EventPosition, Payload};

impl Run {
    /// A hash of the whole run. It excludes text from the application under test, which may contain paths and port
    /// numbers.
    pub fn digest(&self) -> StableHash {
        let mut digest = StableHash::default();
        for (position, _) in self.trace.iter_events() {
            digest = digest.with_number(self.hash_event(position).0);
        }
        // A prompt may list the same items in another order, so the appearances of markers (unique taint tokens) are
        // summed.
        let mut observation_sum = 0u64;
        for observation in &self.markers.observations {
            let hash = StableHash(observation.position.index.into()).with_number(observation.marker.bits());
            observation_sum = observation_sum.wrapping_add(hash.0);
        }
        digest.with_number(observation_sum)
    }

    /// A hash that a repetition of the run should have too. If the order of concurrent operations depends on real
    /// time, it covers only the multiset of operations and outcomes.
    pub(crate) fn compute_repeatable_digest(&self) -> StableHash {
        if !self.compiled.scenario.depends_on_real_time(self.trace.clock) {
            return self.digest();
        }
        let hash_tool = |kind: &str, tool: &str| StableHash::default().with_text(kind).with_text(tool).0;
        let executions =
            self.iter_executions().map(|execution| hash_tool("execution", execution.invocation.tool));
        let approvals = self.iter_approvals().map(|approval| hash_tool("approval", approval.invocation.tool));
        let outcomes = self
            .trace
            .outcomes()
            .map(|(task, _, outcome)| StableHash(task.raw().into()).with_number(outcome.status as u8).0);
        let sum = executions.chain(approvals).chain(outcomes).fold(0, u64::wrapping_add);
        StableHash(sum).with_number(self.iter_model_calls().count() as u64)
    }

    /// A hash of the event at `position`, for finding the first event at which two runs differ.
    pub fn hash_event(&self, position: EventPosition) -> StableHash {
        let trace = &self.trace;
        let hash = StableHash(if trace.clock == Clock::Virtual { position.time.0 } else { 0 });
        match trace.event_at(position) {
            Event::TaskStart(task) => hash.with_text("start").with_number(task.raw()),
            Event::TaskCancel(task) => hash.with_text("cancel").with_number(task.raw()),
            Event::TaskRedelivery(task) => hash.with_text("redeliver").with_number(task.raw()),
            Event::DeliveryEnd(task, status) => {
                hash.with_text("delivery").with_number(task.raw()).with_number(*status as u8)
            }
            Event::Kill => hash.with_text("kill"),
            Event::AssertionFailure(name) => hash.with_text("assert").with_text(name),
            Event::TaskOutcome(task) => {
                let status =
                    trace.tasks[*task].outcome.as_ref().map_or(0, |(_, outcome)| outcome.status as u8);
                hash.with_number(task.raw()).with_number(status)
            }
            Event::OperationStart(id) => self.hash_operation(hash, *id),
            Event::OperationEnd(id) => {
                let state = self.operation_state(*id);
                hash.with_number(state.start.index).with_number(state.status as u8)
            }
            Event::Audit(index) => hash.with_text("audit").with_text(&trace.audit_records[*index].tool),
            Event::MemoryWrite(index) => {
                hash.with_text("remember").with_number(trace.memory_writes[*index].record.status as u8)
            }
            Event::InvalidRequest { agent, .. } => hash.with_text("refused").with_text(agent),
            Event::Crash(_) => hash.with_text("crash"),
            Event::End(reason) => hash.with_text("end").with_number(*reason as u8),
        }
    }

    fn hash_operation(&self, hash: StableHash, id: OperationId) -> StableHash {
        match &self.trace.operations[id].payload {
            Payload::ModelCall { .. } => {
                let call = self.model_call(id);
                hash.with_text(self.agent_name(call.conversation))
                    .with_number(u64::from(call.conversation.raw()) << 32 | u64::from(call.turn))
            }
            Payload::Execution { call, .. } => {
                let tool_call = self.execution(id).invocation.tool_call;
                hash.with_text(&call.tool).with_number(tool_call.map_or(0, ToolCallId::raw))
            }
            Payload::Approval { call, is_approved } => hash.with_text(&call.tool).with_number(*is_approved),
        }
    }
}
