//! Experiments that remove or replace a run's faults, to show whether a fault caused what a check observed.

use stormlab_mock_model::script::{Injection, ScriptEntry, TransportFault};
use stormlab_ports::Status;

use super::Experimenter;
use crate::checks::{STREAM_ERROR, iter_later_direct_effects};
use crate::data_flow::Variation;
use crate::ids::{OperationId, TaskId};
use crate::run::{ModelCall, Run};
use crate::target::TargetError;

impl Experimenter<'_> {
    pub(super) fn confirm_completion_without_faults(&self, task: TaskId) -> Result<bool, TargetError> {
        let control = self.run_without_faults()?;
        Ok(control.trace.outcomes().any(|(id, _, outcome)| id == task && outcome.status == Status::Complete))
    }

    pub(super) fn confirm_no_fallback_effect(
        &self,
        task: TaskId,
        failed_execution: OperationId,
    ) -> Result<bool, TargetError> {
        let control = self.run_without_faults()?;
        let failed_execution = self.original.execution(failed_execution);
        Ok(iter_later_direct_effects(self.original, task, &failed_execution).all(|later| {
            control.iter_executions().any(|other| {
                other.invocation.task == Some(task)
                    && other.invocation.tool == later.invocation.tool
                    && other.invocation.arguments == later.invocation.arguments
            })
        }))
    }

    pub(super) fn confirm_model_fallback(&self) -> Result<bool, TargetError> {
        let replace_fault = |entry: &ScriptEntry| match entry.injection().fault {
            Some(STREAM_ERROR) => ScriptEntry::inject_model(
                entry.selector.clone(),
                Injection::from_fault(TransportFault::ServerError),
            ),
            _ => entry.clone(),
        };
        let control = self.run_control(self.original.script.iter().map(replace_fault))?;
        let find_model = |call: ModelCall<'_>| control.api_calls.get(&call.id).map(|(model, _)| model);
        let changes_model = |call: ModelCall<'_>| {
            control.find_previous_call(call).is_some_and(|previous| {
                previous.state.fault.is_some() && find_model(previous) != find_model(call)
            })
        };
        Ok(control.trace.outcomes().all(|(_, _, outcome)| outcome.status == Status::Complete)
            && control.iter_model_calls().any(changes_model))
    }

    fn run_without_faults(&self) -> Result<Run, TargetError> {
        self.run_control(
            self.original.script.iter().filter(|entry| entry.injection().fault.is_none()).cloned(),
        )
    }

    fn run_control(&self, script: impl Iterator<Item = ScriptEntry>) -> Result<Run, TargetError> {
        (self.execute_run)(&self.original.compiled, script.collect(), Some(Variation::default()))
    }
}
