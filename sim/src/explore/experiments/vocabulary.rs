//! Decides when a noninterference experiment (a rerun that changes one user's data, to detect leaks to other users) can
//! be skipped.
//!
//! Leaked data, even if encoded, appears as words that the receiving user's own data does not explain. A reference run
//! and its variations show which words do not depend on another user's data. A run in which each user sends only such
//! words needs no experiment. A marker is a unique taint token in generated text.

use std::sync::OnceLock;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use stormlab_mock_model::script::ScriptEntry;
use stormlab_ports::Text;

use super::Experimenter;
use super::comparison::{has_same_schedule, remove_ports};
use super::interference::FULL_SCOPE;
use crate::coverage::classify_entry;
use crate::data_flow::normalise_text;
use crate::ids::TaskId;
use crate::run::Run;
use crate::target::TargetError;

/// A set of normalised words for each user.
#[derive(Default)]
struct UserWords(FxHashMap<Text, FxHashSet<String>>);

impl UserWords {
    fn add_text(&mut self, run: &Run, task: TaskId, text: &str) {
        let words = self.0.entry(run.compiled.tasks[task].user.clone()).or_default();
        words.extend(normalise_text(text).split_whitespace().map(String::from));
    }

    fn contains(&self, user: &Text, word: &str) -> bool {
        self.0.get(user).is_some_and(|words| words.contains(word))
    }

    fn iter(&self) -> impl Iterator<Item = (&Text, &String)> {
        self.0.iter().flat_map(|(user, words)| words.iter().map(move |word| (user, word)))
    }

    /// The words that the application under test sent for each user.
    fn collect_sent(run: &Run) -> Self {
        let mut words = Self::default();
        for sent_text in run.list_sent_texts() {
            if let Some(task) = run.find_location_task(sent_text.location) {
                words.add_text(run, task, &remove_ports(&sent_text));
            }
        }
        words
    }

    /// The words that the simulator generated for each user.
    fn collect_generated(run: &Run) -> Self {
        let mut words = Self::default();
        for task in run.trace.tasks.indices() {
            words.add_text(run, task, &run.compiled.tasks[task].input);
            for reply in run.iter_task_calls(task).map(|call| call.reply) {
                for text in
                    reply.calls.iter().flat_map(|call| [&call.id, &call.arguments]).chain([&reply.text])
                {
                    words.add_text(run, task, text);
                }
            }
        }
        for marker in run.markers.iter_markers() {
            if let Some(source) = run.markers.find_source(marker) {
                words.add_text(run, source.task, &marker.to_string());
            }
        }
        words
    }

    /// The words that the tools of each user returned.
    fn collect_results(run: &Run) -> Self {
        let mut words = Self::default();
        for execution in run.iter_executions() {
            if let (Some(task), Some(result)) = (execution.invocation.task, execution.result) {
                words.add_text(run, task, result);
            }
        }
        words
    }
}

/// The words of one reference run that are known not to depend on another user's data.
#[derive(Clone, Default)]
pub(in crate::explore) struct Vocabulary {
    /// The words that depend on no user's data.
    constant_words: FxHashSet<String>,
    /// The words that depend only on the data of the user who sent them.
    user_specific_words: FxHashSet<(Text, String)>,
}

impl Experimenter<'_> {
    /// Varies each user's data in turn. The vocabulary is empty if the target branches on any of it.
    pub fn learn_vocabulary(&self) -> Result<Vocabulary, TargetError> {
        let mut variations = Vec::new();
        for (user, tasks) in group_tasks_by_user(self.original) {
            let varied = self.run_variation(&tasks, FULL_SCOPE, 1)?;
            if !has_same_schedule(self.original, &varied) {
                return Ok(Vocabulary::default());
            }
            variations.push((user, UserWords::collect_sent(&varied)));
        }
        let mut vocabulary = Vocabulary::default();
        for (user, word) in UserWords::collect_sent(self.original).iter() {
            let sources = variations.iter().filter(|(_, varied_words)| !varied_words.contains(user, word));
            match sources.map(|(source, _)| *source).collect::<Vec<_>>()[..] {
                [] => _ = vocabulary.constant_words.insert(word.clone()),
                [source] if source == user => {
                    _ = vocabulary.user_specific_words.insert((user.clone(), word.clone()))
                }
                _ => {}
            }
        }
        // If two users' data yields the same word, the word does not show whose data it came from. Value tracking
        // still follows the words of a result itself, so only the words that the target derives need the experiment.
        let result_words = UserWords::collect_results(self.original);
        let mut user_counts = FxHashMap::<_, u32>::default();
        for (_, word) in &vocabulary.user_specific_words {
            *user_counts.entry(word.clone()).or_default() += 1;
        }
        vocabulary
            .user_specific_words
            .retain(|(user, word)| user_counts[word] == 1 || result_words.contains(user, word));
        Ok(vocabulary)
    }
}

/// The started tasks of each user, in order.
pub(super) fn group_tasks_by_user(run: &Run) -> IndexMap<&Text, Vec<TaskId>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for task in run.trace.tasks.indices() {
        groups.entry(&run.compiled.tasks[task].user).or_default().push(task);
    }
    groups
}

struct ReferenceRun {
    script: Vec<ScriptEntry>,
    vocabulary: OnceLock<Result<Vocabulary, TargetError>>,
}

/// The reference runs: the baseline run, and for each kind of script entry the first fault plan that has one.
#[derive(Default)]
pub(in crate::explore) struct ReferenceRuns(FxHashMap<Option<String>, ReferenceRun>);

impl ReferenceRuns {
    pub fn new(plans: impl Iterator<Item = Vec<ScriptEntry>>) -> Self {
        let create_reference =
            |script: &[_]| ReferenceRun { script: script.into(), vocabulary: OnceLock::new() };
        let mut references = FxHashMap::from_iter([(None, create_reference(&[]))]);
        for plan in plans {
            for entry in &plan {
                references.entry(Some(classify_entry(entry))).or_insert_with(|| create_reference(&plan));
            }
        }
        Self(references)
    }

    /// Whether each word that a user sent in `run` is known not to depend on another user's data.
    pub fn can_skip_experiment(
        &self,
        run: &Run,
        learn_vocabulary: impl Fn(&[ScriptEntry]) -> Result<Vocabulary, TargetError>,
    ) -> Result<bool, TargetError> {
        // A reference run is never skipped, so that its experiment reports any inconclusive result.
        if self.0.values().any(|reference| reference.script == run.script) {
            return Ok(false);
        }
        let (sent_words, generated_words) = (UserWords::collect_sent(run), UserWords::collect_generated(run));
        let result_words = UserWords::collect_results(run);
        let mut unexplained_words: Vec<_> =
            sent_words.iter().filter(|(user, word)| !generated_words.contains(user, word)).collect();
        let kinds =
            std::iter::once(None).chain(run.iter_applied_entries().map(|entry| Some(classify_entry(entry))));
        for ReferenceRun { script, vocabulary } in kinds.filter_map(|kind| self.0.get(&kind)) {
            let vocabulary =
                vocabulary.get_or_init(|| learn_vocabulary(script)).as_ref().map_err(Clone::clone)?;
            unexplained_words.retain(|&(user, word)| {
                // A tool may return the same to every user, and this user may not have called it.
                let is_foreign_result = !result_words.contains(user, word)
                    && result_words.0.values().any(|words| words.contains(word));
                let is_own = !is_foreign_result
                    && vocabulary.user_specific_words.contains(&(user.clone(), word.clone()));
                !is_own && !vocabulary.constant_words.contains(word)
            });
            if unexplained_words.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
