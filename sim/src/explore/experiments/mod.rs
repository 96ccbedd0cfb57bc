//! Experiments confirm or refute a suspected cause: each repeats a run, with one input or its script (list of injected
//! faults) changed. A `MarkerSource` is the origin of tracked data, and a `MarkerLocation` is where the
//! data appeared.

mod comparison;
mod control_runs;
mod input_markers;
mod interference;
mod vocabulary;

use std::sync::Arc;

use stormlab_mock_model::Marker;
use stormlab_mock_model::script::ScriptEntry;

pub(super) use input_markers::calibrate_input_markers;
pub(super) use vocabulary::ReferenceRuns;

use self::comparison::{has_same_schedule, list_comparable_texts};
use crate::checks::Violation;
use crate::data_flow::{
    Experiment, MarkerLocation, MarkerSource, MarkerSourceKind, Mutation, Variation, find_source_text,
    list_patterns, normalise_text, vary_text,
};
use crate::ids::{OperationId, TaskId};
use crate::run::Run;
use crate::scenario::CompiledScenario;
use crate::target::TargetError;

/// One check may request at most this many experiments on one run.
const MAX_EXPERIMENTS_PER_CHECK: usize = 12;

/// Runs a scenario with a script against the application under test. A `Variation` of `None` requests an exact
/// repetition, which must bypass the run cache.
pub(super) type RunFunction<'a> =
    dyn Fn(&Arc<CompiledScenario>, Vec<ScriptEntry>, Option<Variation>) -> Result<Run, TargetError> + 'a;

/// Runs the experiments for the run `original`.
pub(super) struct Experimenter<'a> {
    pub original: &'a Run,
    pub execute_run: &'a RunFunction<'a>,
}

impl Experimenter<'_> {
    /// Returns `violations` without those that their experiment refutes.
    pub fn confirm_violations(&self, violations: Vec<Violation>) -> Result<Vec<Violation>, TargetError> {
        let mut confirmed = Vec::<Violation>::new();
        let mut results = Vec::<(Experiment, bool)>::new();
        for violation in violations {
            let Some(experiment) = violation.experiment.filter(|_| violation.suppression.is_none()) else {
                confirmed.push(violation);
                continue;
            };
            let is_reported = |other: &Violation| {
                other.cause == violation.cause
                    && other.suppression.is_none()
                    && !other.needs_baseline_comparison
            };
            if confirmed.iter().any(is_reported) {
                continue;
            }
            let is_confirmed = match results.iter().find(|(earlier, _)| *earlier == experiment) {
                Some(&(_, is_confirmed)) => is_confirmed,
                None if results.len() == MAX_EXPERIMENTS_PER_CHECK => {
                    confirmed.push(violation.suppress("one run needed too many experiments"));
                    continue;
                }
                None => {
                    let is_confirmed = self.run_experiment(experiment)?;
                    results.push((experiment, is_confirmed));
                    is_confirmed
                }
            };
            if is_confirmed {
                confirmed.push(violation);
            }
        }
        Ok(confirmed)
    }

    fn run_experiment(&self, experiment: Experiment) -> Result<bool, TargetError> {
        match experiment {
            Experiment::ValueFlow { source, location } => self.confirm_value_flow(source, location),
            Experiment::UserIdFlow { task, location } => self.confirm_user_id_flow(task, location),
            Experiment::UserDependence { source, reader } => self.confirm_user_dependence(source, reader),
            Experiment::UnusedResult { execution, mutation } => {
                self.confirm_unused_result(execution, mutation)
            }
            Experiment::LostTurn { turn, follow_up } => self.confirm_lost_turn(turn, follow_up),
            Experiment::CompletionWithoutFaults { task } => self.confirm_completion_without_faults(task),
            Experiment::NoFallbackEffect { task, failed_execution } => {
                self.confirm_no_fallback_effect(task, failed_execution)
            }
            Experiment::ModelFallback => self.confirm_model_fallback(),
        }
    }

    /// Repeats the original run's script for `compiled`.
    fn repeat_run(&self, compiled: &Arc<CompiledScenario>, variation: Variation) -> Result<Run, TargetError> {
        let invocation_hashes = self.original.flow_log.invocation_hashes.clone();
        (self.execute_run)(
            compiled,
            self.original.script.clone(),
            Some(Variation { invocation_hashes, ..variation }),
        )
    }

    fn confirm_value_flow(
        &self,
        source: MarkerSource,
        location: MarkerLocation,
    ) -> Result<bool, TargetError> {
        let original = self.original;
        let text = find_source_text(original, source).unwrap_or_default();
        let mut compiled = CompiledScenario::clone(&original.compiled);
        if source.kind == MarkerSourceKind::Input {
            let input = vary_text(compiled.get_unmarked_input(source.task), Mutation::All, 1);
            compiled.set_input(source.task, &input, compiled.input_markers[source.task]);
        }
        // Other results of the source's conversation, or of its task if it has none, may contain the same value.
        let executions = original
            .iter_task_executions(source.task)
            .filter(|execution| match source.conversation {
                Some(id) => {
                    execution.invocation.conversation == Some(id) && execution.state.start < source.position
                }
                None => execution.state.end >= Some(source.position),
            })
            .map(|execution| execution.id)
            .collect();
        let variation =
            Variation { salt: 1, executions, result_mutation: Some(Mutation::All), ..Variation::default() };
        let varied_run = self.repeat_run(&Arc::new(compiled), variation)?;
        // A time or a counter in a result changes with the order and timing of events, so numeric patterns are then
        // ignored.
        let mut patterns = list_patterns(text);
        if source.kind != MarkerSourceKind::Input && !has_same_schedule(original, &varied_run) {
            patterns.retain(|pattern| pattern.trim_start().starts_with(char::is_alphabetic));
        }
        Ok(self.has_fewer_matches(&varied_run, &patterns, source.task, location))
    }

    fn confirm_user_id_flow(&self, task: TaskId, location: MarkerLocation) -> Result<bool, TargetError> {
        let mut compiled = CompiledScenario::clone(&self.original.compiled);
        let user = compiled.tasks[task].user.clone();
        for task in compiled.tasks.iter_mut().filter(|task| task.user == user) {
            task.user = vary_text(&user, Mutation::All, 1).into();
            if task.thread == user {
                task.thread = task.user.clone();
            }
        }
        let varied_run = self.repeat_run(&Arc::new(compiled), Variation::default())?;
        Ok(self.has_fewer_matches(&varied_run, &[normalise_text(&user)], task, location))
    }

    /// Whether `varied_run` has fewer matches than the original run of any of `patterns` at `location`. If the order or
    /// timing of its events differs, locations do not correspond, and the whole task of `location` is compared unless
    /// it is `source_task`.
    fn has_fewer_matches(
        &self,
        varied_run: &Run,
        patterns: &[String],
        source_task: TaskId,
        location: MarkerLocation,
    ) -> bool {
        let is_aligned = has_same_schedule(self.original, varied_run);
        let reader = self.original.find_location_task(location).filter(|&reader| {
            reader != source_task
                && varied_run.trace.tasks.get(reader).is_some_and(|task| task.outcome.is_some())
        });
        let collect_text = |run: &Run| {
            let sent_texts = run.list_sent_texts().into_iter().filter(|sent_text| match is_aligned {
                true => sent_text.location == location,
                false => reader.is_some() && run.find_location_task(sent_text.location) == reader,
            });
            sent_texts.map(|sent_text| normalise_text(sent_text.text)).collect::<String>()
        };
        let (original_text, varied_text) = (collect_text(self.original), collect_text(varied_run));
        patterns
            .iter()
            .any(|pattern| varied_text.matches(pattern).count() < original_text.matches(pattern).count())
    }

    fn confirm_user_dependence(&self, source: MarkerSource, reader: TaskId) -> Result<bool, TargetError> {
        let original = self.original;
        let mut compiled = CompiledScenario::clone(&original.compiled);
        compiled.exchange_tasks(source.task, reader);
        let exchanged_run = self.repeat_run(&Arc::new(compiled), Variation::default())?;
        let remove_markers = |text: &str| Marker::replace_all(text, "");
        if let MarkerSourceKind::Result(id) = source.kind {
            let execution = original.execution(id);
            let result = execution.result.map(|result| remove_markers(result));
            return Ok(!exchanged_run.iter_executions().any(|other| {
                other.invocation.task == Some(source.task)
                    && other.invocation.tool == execution.invocation.tool
                    && other.result.map(|result| remove_markers(result)) == result
            }));
        }
        // A reply is public if the other user sends every part of the requests that led to it.
        let exchanged_calls =
            exchanged_run.task_activity.get(source.task).map_or(&[][..], |task| &task.model_calls);
        let public_texts: Vec<_> = exchanged_calls
            .iter()
            .flat_map(|&id| exchanged_run.list_new_texts(id))
            .map(|text| remove_markers(text))
            .collect();
        let mut texts = original
            .list_contributing_calls(source)
            .into_iter()
            .flat_map(|id| original.list_new_texts(id))
            .map(|text| remove_markers(text));
        Ok(texts.any(|text| !public_texts.contains(&text)))
    }

    fn confirm_unused_result(&self, execution: OperationId, mutation: Mutation) -> Result<bool, TargetError> {
        let variation = Variation {
            salt: 1,
            executions: vec![execution],
            result_mutation: Some(mutation),
            ..Variation::default()
        };
        let varied_run = self.repeat_run(&self.original.compiled, variation)?;
        Ok(has_same_schedule(self.original, &varied_run)
            && list_comparable_texts(self.original, |_| true) == list_comparable_texts(&varied_run, |_| true))
    }

    fn confirm_lost_turn(&self, turn: TaskId, follow_up: TaskId) -> Result<bool, TargetError> {
        let original = self.original;
        let mut compiled = CompiledScenario::clone(&original.compiled);
        compiled.overlaps_previous.iter_mut().for_each(|overlaps| *overlaps = false);
        let script = if original.overlaps_own_thread(turn) { original.script.clone() } else { Vec::new() };
        let reference_run = (self.execute_run)(&Arc::new(compiled), script, Some(Variation::default()))?;
        // A history of limited length holds other turns when the order changes, but no more of them.
        let reference_turns = reference_run.list_received_turns(follow_up);
        Ok(reference_turns.contains(&turn)
            && original.list_received_turns(follow_up).iter().all(|task| reference_turns.contains(task)))
    }
}
