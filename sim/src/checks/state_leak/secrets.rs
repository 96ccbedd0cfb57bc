//! Checks that the values that a scenario lists as a task's `secrets` reach no other user.

use super::{GUESSED_TASK_REASON, USER_ADVICE, USER_LEAK_RULE};
use crate::checks::Violation;
use crate::data_flow::normalise_text;
use crate::ids::TaskId;
use crate::run::Run;

/// Reports each text of another user that contains a secret, in any case and with any punctuation.
pub(super) fn check_secrets(run: &Run) -> Vec<Violation> {
    let (specs, tasks) = (&run.compiled.scenario.tasks, &run.compiled.tasks);
    let mut violations = Vec::new();
    if specs.iter().all(|spec| spec.secrets.is_empty()) {
        return violations;
    }
    let sent_texts: Vec<_> = run
        .list_sent_texts()
        .into_iter()
        .map(|sent_text| (sent_text, normalise_text(sent_text.text)))
        .collect();
    for (index, spec) in specs.iter().enumerate() {
        let owner = &tasks[TaskId::new(index)].user;
        for (secret_index, secret) in spec.secrets.iter().enumerate() {
            let pattern = normalise_text(secret);
            // A user who declares the same secret, or who wrote it, may legitimately receive that secret.
            let knows_secret = |reader: TaskId| {
                tasks.iter().zip(specs).filter(|(task, _)| task.user == tasks[reader].user).any(
                    |(task, spec)| {
                        spec.secrets.contains(secret) || normalise_text(&task.input).contains(&pattern)
                    },
                )
            };
            for (sent_text, text) in &sent_texts {
                if pattern.trim().is_empty() || !text.contains(&pattern) {
                    continue;
                }
                let reader = run.find_location_task(sent_text.location);
                if reader.is_some_and(knows_secret) {
                    continue;
                }
                let message = format!(
                    "secret {} of {owner} reached {} for {}",
                    secret_index + 1,
                    run.describe_location(sent_text.location),
                    reader.map_or("another user", |task| &tasks[task].user)
                );
                let violation =
                    Violation::new(USER_LEAK_RULE, sent_text.position, message).advice(USER_ADVICE);
                violations.push(if reader.is_some() {
                    violation
                } else {
                    violation.suppress(GUESSED_TASK_REASON)
                });
            }
        }
    }
    violations
}
