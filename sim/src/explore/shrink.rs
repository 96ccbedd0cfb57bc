//! Shrinks a failing script (a run's list of injected faults) by deleting and simplifying entries while it still fails.

use stormlab_mock_model::script::{Action, Behaviour, Injection, ScriptEntry};

/// Returns a script for which `still_fails` holds, and for none of whose one-step simplifications it does.
/// `still_fails` must hold for `script`.
pub(super) fn shrink_script<E>(
    mut script: Vec<ScriptEntry>,
    mut still_fails: impl FnMut(&[ScriptEntry]) -> Result<bool, E>,
) -> Result<Vec<ScriptEntry>, E> {
    'restart: loop {
        for candidate in list_simplifications(&script) {
            if still_fails(&candidate)? {
                script = candidate;
                continue 'restart;
            }
        }
        return Ok(script);
    }
}

/// The scripts that differ from `script` by one deleted or simplified entry, deletions first.
fn list_simplifications(script: &[ScriptEntry]) -> Vec<Vec<ScriptEntry>> {
    let mut candidates = Vec::new();
    for index in (0..script.len()).rev() {
        candidates.push([&script[..index], &script[index + 1..]].concat());
    }
    for (index, entry) in script.iter().enumerate() {
        for action in simplify_action(&entry.action) {
            let mut candidate = script.to_vec();
            candidate[index].action = action;
            candidates.push(candidate);
        }
    }
    candidates
}

/// Removes a latency that accompanies another injection, or narrows a fan-out.
fn simplify_action(action: &Action) -> Vec<Action> {
    let mut simplified = action.clone();
    let was_simplified = match &mut simplified {
        Action::ModelCall { injection, .. } => remove_extra_latency(injection, false),
        Action::Tool(injection) => remove_extra_latency(injection, false),
        Action::Approval { is_approved, injection } => remove_extra_latency(injection, is_approved.is_some()),
        Action::Override(model_override)
            if model_override.behaviour == Some(Behaviour::CallsOneToolInParallel) =>
        {
            let narrower_counts = 2..model_override.repeat_count.unwrap_or(0);
            let with_count = |count| {
                model_override.repeat_count = Some(count);
                Action::Override(model_override.clone())
            };
            return narrower_counts.map(with_count).collect();
        }
        Action::Override(_) | Action::Shuffle(_) | Action::Preempt(_) => false,
    };
    if was_simplified { vec![simplified] } else { Vec::new() }
}

/// Removes the latency unless the entry would then do nothing. Returns whether a latency was removed.
fn remove_extra_latency<F>(injection: &mut Injection<F>, has_other_effect: bool) -> bool {
    (has_other_effect || injection.fault.is_some() || injection.iter_interruptions().next().is_some())
        && injection.latency.take().is_some()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use stormlab_mock_model::script::Selector;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn only_the_needed_entries_and_the_narrowest_fan_out_remain(
            is_needed in prop::collection::vec(any::<bool>(), 0..8),
            needed_width in 2..6u32,
            extra_width in 0..5u32,
        ) {
            let fan_out = |width| ScriptEntry::from_behaviour(Selector::default(), Behaviour::CallsOneToolInParallel, Some(width));
            let entries = (0..).map(ScriptEntry::shuffle).zip(&is_needed);
            let needed: Vec<_> = entries.clone().filter(|(_, is_needed)| **is_needed).map(|(entry, _)| entry).collect();
            let script = entries.map(|(entry, _)| entry).chain([fan_out(needed_width + extra_width)]).collect();
            let Ok(shrunk) = shrink_script::<Infallible>(script, |script| {
                let is_wide_enough = |entry: &ScriptEntry| entry.model_override().is_some_and(|model_override| model_override.repeat_count >= Some(needed_width));
                Ok(needed.iter().all(|entry| script.contains(entry)) && script.iter().any(is_wide_enough))
            });
            prop_assert_eq!(shrunk, [needed, vec![fan_out(needed_width)]].concat());
        }
    }
}
