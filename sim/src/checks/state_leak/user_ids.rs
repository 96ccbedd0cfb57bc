//! The target (the application under test) does not act for one user under the id of another.
//!
//! An experiment is a rerun with altered data, which confirms or refutes a violation.

use std::mem::discriminant;

use rustc_hash::FxHashMap;

use super::{USER_ADVICE, USER_LEAK_RULE};
use crate::checks::Violation;
use crate::data_flow::{Experiment, MarkerLocation, normalise_text};
use crate::run::Run;

/// A fixed prompt may contain an id such as `admin` by chance, so several texts of each kind are tested.
const MAX_TEXTS_PER_LOCATION_KIND: usize = 2;

/// Reports, for each user, the first distinct texts of other users' tasks that contain the user's id.
pub(super) fn check_user_ids(run: &Run) -> Vec<Violation> {
    let tasks = &run.compiled.tasks;
    let mut violations = Vec::new();
    if !run.flow_log.is_recorded || !run.compiled.has_several_users() {
        return violations;
    }
    let mut reported_texts = FxHashMap::<_, Vec<_>>::default();
    for sent_text in run.list_sent_texts() {
        // Without a model call behind it, an event's task comes from a context variable that may be inherited.
        let is_attributed = match sent_text.location {
            MarkerLocation::Arguments(id) => run.find_operation_conversation(id).is_some(),
            location => !matches!(location, MarkerLocation::Memory(_)),
        };
        let Some(reader) = run.find_location_task(sent_text.location).filter(|_| is_attributed) else {
            continue;
        };
        let text = normalise_text(sent_text.text);
        for (task, record) in run.trace.tasks.iter_enumerated() {
            let user = &tasks[task].user;
            let earlier_texts = reported_texts.entry((user, discriminant(&sent_text.location))).or_default();
            if record.start < sent_text.position
                && *user != tasks[reader].user
                && earlier_texts.len() < MAX_TEXTS_PER_LOCATION_KIND
                && !earlier_texts.contains(&sent_text.text)
                && run.mentions_user(&text, task)
            {
                earlier_texts.push(sent_text.text);
                let (location, destination) = (sent_text.location, run.describe_location(sent_text.location));
                let message = format!("the user id {user} reached {destination} for {}", tasks[reader].user);
                let violation =
                    Violation::new(USER_LEAK_RULE, sent_text.position, message).advice(USER_ADVICE);
                violations.push(violation.require_experiment(Experiment::UserIdFlow { task, location }));
            }
        }
    }
    violations
}
