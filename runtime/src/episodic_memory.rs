//! Episodic memory, kept for a user across tasks.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use stormlab_ports::{Memory, MemoryRecord, RecordStatus, Status, Task, Text};

use crate::PlanRuntime;
use crate::failure::Failure;
use crate::report::Report;
use crate::run::Run;

/// The number of most recent records of the task's thread that are always recalled.
const THREAD_RECORD_COUNT: usize = 32;
/// The number of top-ranked records that are recalled from the user's other records.
const RANKED_RECORD_COUNT: usize = 5;
/// The maximum number of failures that one failure record lists.
const MAX_LISTED_FAILURES: usize = 5;

const ANSWER_IMPORTANCE: u8 = 30;
const FAILURE_IMPORTANCE: u8 = 60;
const REVIEW_IMPORTANCE: u8 = 90;

pub struct EpisodicMemory(pub Arc<dyn Memory>);

impl EpisodicMemory {
    /// Formats the `records` that are relevant to `task` for a prompt, oldest first. Returns `None` if there are
    /// none.
    pub fn recall(runtime: &PlanRuntime, mut records: Vec<MemoryRecord>, task: &Task) -> Option<Text> {
        records.retain(|record| record.user == task.user || is_defect_enabled!(runtime, UnscopedMemory));
        let newest_first = (0..records.len()).rev();
        let mut selected_indexes: Vec<_> = newest_first
            .clone()
            .filter(|&index| records[index].source == task.thread)
            .take(THREAD_RECORD_COUNT)
            .collect();
        let other_indexes: Vec<_> = newest_first.filter(|index| !selected_indexes.contains(index)).collect();
        selected_indexes.extend(rank_records(&records, &other_indexes, &task.input));
        selected_indexes.sort_unstable();
        selected_indexes.dedup();

        let lines = selected_indexes.iter().map(|&index| match &records[index] {
            MemoryRecord { status: RecordStatus::Fact, source, text, .. } => {
                format!("\n- From {source}: {text}")
            }
            MemoryRecord { status: RecordStatus::Failed, source, text, .. } => {
                format!("\n- From {source}, one past attempt that failed, which may not happen again: {text}")
            }
        });
        (!selected_indexes.is_empty()).then(|| format!("You remember:{}", lines.collect::<String>()).into())
    }

    /// Stores the task's input and answer, and a summary of any failures.
    pub fn remember(&self, run: &Run, report: &Report) {
        let Task { input, user, thread, .. } = &run.task;
        let store_record = |status, importance, text: String| {
            self.0.remember(MemoryRecord {
                user: user.clone(),
                source: thread.clone(),
                text: text.into(),
                status,
                importance,
            });
        };
        let answer = report.result.as_ref().ok().filter(|answer| !answer.is_empty());
        if let Some(answer) = answer {
            store_record(
                RecordStatus::Fact,
                ANSWER_IMPORTANCE,
                format!("Asked: {input}\nAnswered: {answer}"),
            );
        }
        let failures: Vec<_> =
            report.missing.iter().filter(|(_, failure)| *failure != Failure::Cancelled).collect();
        if is_defect_enabled!(run, RawFailureMemory) {
            for (_, failure) in &failures {
                store_record(RecordStatus::Fact, FAILURE_IMPORTANCE, failure.to_string());
            }
        }
        if answer.is_none() || report.status != Status::Complete || !failures.is_empty() {
            let mut summary = format!("Asked: {input}\nThe outcome was: {}.", report.status);
            summary.extend(
                failures
                    .iter()
                    .take(MAX_LISTED_FAILURES)
                    .map(|(name, failure)| format!(" {name}: {}.", failure.describe_kind())),
            );
            store_record(
                RecordStatus::Failed,
                if report.needs_review { REVIEW_IMPORTANCE } else { FAILURE_IMPORTANCE },
                summary,
            );
        }
    }
}

/// Returns the `candidates` (newest first) with the best relevance, recency and importance, each out of 100.
///
/// The most important candidate is always included, so newer records cannot displace it.
fn rank_records(records: &[MemoryRecord], candidates: &[usize], input: &str) -> Vec<usize> {
    if candidates.len() <= RANKED_RECORD_COUNT {
        return candidates.to_vec();
    }
    let input_words = split_words(input);
    let compute_score = |(age, &index): (usize, &usize)| {
        let relevance = 100 * split_words(&records[index].text).intersection(&input_words).count()
            / input_words.len().max(1);
        let (recency, importance) = (1000 / (10 + age), usize::from(records[index].importance));
        (2 * relevance + recency + importance, index)
    };
    let mut ranked: Vec<_> = candidates.iter().enumerate().map(compute_score).collect();
    let most_important =
        ranked.iter().copied().max_by_key(|&(score, index)| (records[index].importance, score));
    ranked.sort_unstable_by_key(|&entry| Reverse(entry));
    ranked.into_iter().take(RANKED_RECORD_COUNT).chain(most_important).map(|(_, index)| index).collect()
}

fn split_words(text: &str) -> FxHashSet<String> {
    text.split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}
