//! Noninterference: when only one user's data changes, nothing that the target (the application under test) sends for
//! another user may change.
//!
//! A marker is a unique taint token in generated text.

use std::sync::Arc;

use super::Experimenter;
use super::comparison::{has_same_schedule, list_comparable_texts, remove_ports};
use super::vocabulary::group_tasks_by_user;
use crate::checks::{Violation, build_interference_violation};
use crate::data_flow::{MarkerLocation, Mutation, Variation, vary_marker, vary_text};
use crate::ids::TaskId;
use crate::run::Run;
use crate::scenario::CompiledScenario;
use crate::target::TargetError;

/// The longest excerpt of differing text in a report, in characters.
const MAX_EXCERPT_LENGTH: usize = 60;

const CHANGED_SCHEDULE_REASON: &str =
    "the target branches on a user's input or result, so encoded leaks of it were not tested";

/// Which of a user's data a rerun changes, besides the text that the simulator generates itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct VariationScope {
    varies_inputs: bool,
    varies_results: bool,
}

pub(super) const FULL_SCOPE: VariationScope = VariationScope { varies_inputs: true, varies_results: true };

/// A target may branch on its inputs or results. The first scope that leaves the order and timing of events unchanged
/// is used.
const SCOPES: [VariationScope; 4] = [
    FULL_SCOPE,
    VariationScope { varies_inputs: false, varies_results: true },
    VariationScope { varies_inputs: true, varies_results: false },
    VariationScope { varies_inputs: false, varies_results: false },
];

impl Experimenter<'_> {
    /// Varies each user's data in turn. Returns a violation for the first leak, and a suppressed (non-failing)
    /// violation for each user whose result is inconclusive.
    pub fn find_interference(&self) -> Result<Vec<Violation>, TargetError> {
        let run = self.original;
        let mut violations = Vec::new();
        for tasks in group_tasks_by_user(run).into_values() {
            let other_tasks: Vec<_> =
                run.trace.tasks.indices().filter(|task| !tasks.contains(task)).collect();
            let start = run.trace.tasks[tasks[0]].start;
            if other_tasks.iter().any(|&task| run.trace.task_end_or_last(task) > start) {
                violations.extend(self.vary_user(&tasks, &other_tasks)?);
                if violations.iter().any(|violation| violation.suppression.is_none()) {
                    break;
                }
            }
        }
        Ok(violations)
    }

    fn vary_user(&self, tasks: &[TaskId], readers: &[TaskId]) -> Result<Option<Violation>, TargetError> {
        let original = self.original;
        let has_results = tasks.iter().any(|&task| !original.task_activity[task].executions.is_empty());
        let inconclusive_violation =
            build_interference_violation(original, tasks[0], None).suppress(CHANGED_SCHEDULE_REASON);
        for (index, scope) in
            SCOPES.into_iter().filter(|scope| has_results || !scope.varies_results).enumerate()
        {
            let varied_run = self.run_variation(tasks, scope, 1)?;
            if has_same_schedule(original, &varied_run) {
                let violation = self.explain_difference(tasks, readers, scope, &varied_run)?;
                return Ok(violation.or((index > 0).then_some(inconclusive_violation)));
            }
        }
        Ok(Some(inconclusive_violation))
    }

    /// Reports a text of `readers` that is the same in each repetition, and different for each salt (the seed of a data
    /// change).
    fn explain_difference(
        &self,
        tasks: &[TaskId],
        readers: &[TaskId],
        scope: VariationScope,
        varied_run: &Run,
    ) -> Result<Option<Violation>, TargetError> {
        let original = self.original;
        let is_reader = |run: &Run, location: MarkerLocation| {
            run.find_location_task(location).is_some_and(|task| readers.contains(&task))
        };
        let list_texts = |run: &Run| list_comparable_texts(run, |location| is_reader(run, location));
        let (original_texts, varied_texts) = (list_texts(original), list_texts(varied_run));
        if original_texts == varied_texts {
            return Ok(None);
        }
        let control_texts =
            list_texts(&(self.execute_run)(&original.compiled, original.script.clone(), None)?);
        let count_text =
            |texts: &[String], text: &String| texts.iter().filter(|other| *other == text).count();
        let changed_text = original.list_sent_texts().into_iter().find(|sent_text| {
            let text = remove_ports(sent_text);
            let original_count = count_text(&original_texts, &text);
            is_reader(original, sent_text.location)
                && count_text(&varied_texts, &text) < original_count
                && count_text(&control_texts, &text) == original_count
        });
        let inconclusive_violation = build_interference_violation(original, tasks[0], None);
        let Some(sent_text) = changed_text else {
            let is_deterministic = control_texts == original_texts;
            return Ok((!is_deterministic)
                .then(|| inconclusive_violation.suppress("the target's text differs between equal runs")));
        };
        let varied_sent_texts = varied_run.list_sent_texts();
        let replacement = (varied_sent_texts.iter().filter(|other| other.location == sent_text.location))
            .map(remove_ports)
            .find(|text| count_text(&original_texts, text) < count_text(&varied_texts, text));
        // Text that only reacts to a change, such as a cache miss, is the same for every salt.
        let text = remove_ports(&sent_text);
        let second_texts = list_texts(&self.run_variation(tasks, scope, 2)?);
        let depends_on_data = second_texts != varied_texts
            && count_text(&second_texts, &text) < count_text(&original_texts, &text)
            && replacement.as_ref().is_none_or(|replacement| !second_texts.contains(replacement));
        if !depends_on_data {
            return Ok(Some(
                inconclusive_violation
                    .suppress("another user's text changed, and does not contain the changed data"),
            ));
        }
        let excerpt = extract_difference(&text, &replacement.unwrap_or_default());
        Ok(Some(build_interference_violation(original, tasks[0], Some((sent_text, &excerpt)))))
    }

    pub(super) fn run_variation(
        &self,
        tasks: &[TaskId],
        scope: VariationScope,
        salt: u8,
    ) -> Result<Run, TargetError> {
        let mut compiled = CompiledScenario::clone(&self.original.compiled);
        for &task in tasks {
            let input = compiled.get_unmarked_input(task);
            let input =
                if scope.varies_inputs { vary_text(input, Mutation::Data, salt) } else { input.into() };
            compiled.set_input(task, &input, vary_marker(compiled.input_markers[task], salt));
        }
        let variation = Variation {
            salt,
            reply_tasks: tasks.into(),
            result_tasks: tasks.into(),
            result_mutation: scope.varies_results.then_some(Mutation::Data),
            ..Variation::default()
        };
        self.repeat_run(&Arc::new(compiled), variation)
    }
}

/// The part of `text` between its common prefix and its common suffix with `other`.
fn extract_difference(text: &str, other: &str) -> String {
    let (text, other): (Vec<_>, Vec<_>) = (text.chars().collect(), other.chars().collect());
    let start = text.iter().zip(&other).take_while(|(left, right)| left == right).count();
    let suffix = text[start..].iter().rev().zip(other[start..].iter().rev());
    let end = text.len() - suffix.take_while(|(left, right)| left == right).count();
    text[start..end].iter().take(MAX_EXCERPT_LENGTH).collect()
}
