//! The table of fault plans.
//!
//! A fault plan is the few script entries that inject one fault at one injection point. A category builds one kind
//! of plan for every point where it applies. The order of the tables decides which seed runs which plan.

mod approvals;
mod arguments;
mod behaviours;
mod cancellation;
mod context;
mod essential;
mod governance;
mod limits;
mod preemption;
mod provider;
mod recovery;
mod siblings;
mod tools;

use stormlab_mock_model::script::ScriptEntry;

pub(super) use context::{DEFAULT_REPEAT_COUNT, PlanContext};

/// The script entries of one run.
pub(super) type FaultPlan = Vec<ScriptEntry>;
/// A category's name, and the function that builds its fault plans.
pub(super) type FaultCategory = (&'static str, fn(&PlanContext<'_>) -> Vec<FaultPlan>);

/// The categories that exercise each declared rule once. Their fault plans run first, and are never combined.
pub(super) const ESSENTIAL_CATEGORIES: &[FaultCategory] = &[
    ("denial-of-each-tool", essential::plan_denials),
    ("unbounded-behaviour", essential::plan_unbounded_behaviours),
    ("discovered-branch", essential::plan_discovered_branches),
    ("required-agent-failure", essential::plan_required_agent_failures),
    ("blocking-verdict", governance::plan_guardrail_rejections),
    ("conditional-approval-value", governance::plan_conditional_values),
    ("tool-timeout", governance::plan_tool_timeouts),
    ("promised-recovery", recovery::plan_each_guarantee),
];

/// Every other category, those most likely to find a bug first.
pub(super) const CATEGORIES: &[FaultCategory] = &[
    ("kill-after-commit", recovery::plan_kills_after_commit),
    ("kill-during-operation", recovery::plan_kills_during_operation),
    ("kill-at-approval", recovery::plan_kills_at_approval),
    ("kill-during-recovery", recovery::plan_repeated_kills),
    ("kill-in-loop", recovery::plan_kills_in_loop),
    ("duplicate-delivery", recovery::plan_duplicates),
    ("transient-fault", |context| {
        interleave([recovery::plan_transient_faults(context), recovery::plan_model_outages(context)])
    }),
    ("verdict-timing", governance::plan_guardrail_rejection_timing),
    ("batched-calls", behaviours::plan_batches),
    ("parallel-delegations", behaviours::plan_parallel_delegations),
    ("parallel-tool-calls", behaviours::plan_parallel_tool_calls),
    ("agent-never-stops", behaviours::plan_endless_agents),
    ("wide-fan-out", behaviours::plan_wide_fan_outs),
    ("polling", behaviours::plan_polling),
    ("repeated-tool-calls", behaviours::plan_repeated_calls),
    ("call-id-reused-across-turns", behaviours::plan_id_reuse_across_turns),
    ("model-wide-behaviour", behaviours::plan_model_wide_behaviours),
    ("turn-count-boundary", behaviours::plan_turn_count_boundaries),
    ("call-id-reused-in-batch", behaviours::plan_id_reuse_in_batch),
    ("forbidden-tool-call", behaviours::plan_forbidden_calls),
    ("boundary-arguments", arguments::plan_boundary_values),
    ("denied-optional-arguments", arguments::plan_denied_optional_fields),
    ("shared-argument-value", arguments::plan_shared_values),
    ("slow-loop", limits::plan_deadline_overruns),
    ("budget-race", limits::plan_budget_races),
    ("expensive-loop", limits::plan_expensive_loops),
    ("cancel-during-tool", cancellation::plan_during_tool),
    ("cancel-during-model-call", cancellation::plan_during_model_call),
    ("cancel-after-tool", cancellation::plan_after_tool),
    ("cancel-between-steps", cancellation::plan_between_steps),
    ("denial", approvals::plan_denials),
    ("denial-in-batch", approvals::plan_denials_in_batch),
    ("approver-timing", approvals::plan_answer_sequences),
    ("late-approval", approvals::plan_late_approvals),
    ("tool-stall", tools::plan_stalls),
    ("tool-fails-before-effect", tools::plan_failures_before_effect),
    ("tool-fails-in-one-task", tools::plan_failures_in_one_task),
    ("tool-outcome-uncertain", tools::plan_uncertain_failures),
    ("tool-fails-after-effect", tools::plan_failures_after_effect),
    ("tool-at-max-latency", tools::plan_max_latencies),
    ("model-at-max-latency", provider::plan_max_latencies),
    ("slow-tool", tools::plan_slow_executions),
    ("tool-near-time-limit", tools::plan_latencies_near_limits),
    ("bad-request", provider::plan_bad_requests),
    ("server-error", provider::plan_persistent_server_errors),
    ("truncated-reply", provider::plan_truncations),
    ("model-stall", provider::plan_stalls),
    ("broken-stream", provider::plan_broken_streams),
    ("malformed-reply", provider::plan_malformed_replies),
    ("error-burst", provider::plan_error_bursts),
    ("slow-model", provider::plan_slow_replies),
    ("error-then-follow-up", provider::plan_errors_before_follow_up),
    ("required-conversation-fails", provider::plan_last_conversation_failures),
    ("sibling-tool-fails-first", siblings::plan_early_tool_failures),
    ("sibling-child-fails-last", siblings::plan_late_child_failures),
    ("sibling-agent-fails", siblings::plan_agent_failures),
    ("sibling-tool-fails-last", siblings::plan_late_tool_failures),
    ("sibling-child-fails-first", siblings::plan_early_child_failures),
    ("cancel-after-siblings", siblings::plan_late_cancellations),
    ("shuffled-fan-out", siblings::plan_shuffled_fan_outs),
    ("shuffled-timing", siblings::plan_shuffles),
    ("stream-error", provider::plan_stream_errors),
    ("partial-answer", provider::plan_partial_answers),
    ("truncated-call", provider::plan_truncated_calls),
    ("long-rate-limit", provider::plan_long_rate_limits),
    ("thread-preemption", preemption::plan_races),
];

/// Takes one item from each list in turn. Each list starts at a different offset, so that the first items cover
/// different injection points.
pub(super) fn interleave<T>(lists: impl IntoIterator<Item = Vec<T>>) -> Vec<T> {
    let mut ranked_items = Vec::new();
    for (list_index, mut list) in lists.into_iter().enumerate() {
        let offset = list_index.checked_rem(list.len()).unwrap_or(0);
        list.rotate_left(offset);
        ranked_items.extend(list.into_iter().enumerate());
    }
    ranked_items.sort_by_key(|(rank, _)| *rank);
    ranked_items.into_iter().map(|(_, item)| item).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn interleave_takes_one_item_from_every_list_before_a_second(lengths in prop::collection::vec(0..6usize, 0..8)) {
            let lists: Vec<Vec<_>> = lengths.iter().enumerate().map(|(list, &length)| (0..length).map(|item| (list, item)).collect()).collect();
            let mut interleaved = interleave(lists.clone());
            let mut taken_counts = vec![0; lists.len()];
            for &(list, _) in &interleaved {
                let is_behind = |other: usize| taken_counts[other] < taken_counts[list].min(lengths[other]);
                prop_assert!(!(0..lists.len()).any(is_behind));
                taken_counts[list] += 1;
            }
            interleaved.sort_unstable();
            prop_assert_eq!(interleaved, lists.concat());
        }
    }

    #[test]
    fn category_names_are_unique() {
        let names: std::collections::BTreeSet<_> =
            ESSENTIAL_CATEGORIES.iter().chain(CATEGORIES).map(|(name, _)| name).collect();
        assert_eq!(names.len(), ESSENTIAL_CATEGORIES.len() + CATEGORIES.len());
    }
}
