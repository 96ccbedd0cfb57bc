//! Runs a review loop between a producer agent and its critic, for a bounded number of rounds (iterations).

use crate::agent;
use crate::graph::{ConversationSpec, Review, Role};
use crate::progress::ProgressTracker;
use crate::scope::Scope;
use crate::step_result::{StepFailure, StepResult};

/// Runs a review loop. Each round is two new conversations, and the producer sees only its last draft and the
/// critic's feedback.
pub async fn run(review: &Review, scope: Scope) -> StepResult {
    let graph = &scope.run.graph;
    let producer = ConversationSpec::new(review.producer, Role::Worker);
    let critic = ConversationSpec::new(review.critic, Role::Critic);
    let mut progress = ProgressTracker::new(&scope.run, review.max_rounds);
    let mut producer_scope = scope.clone();
    loop {
        let draft = agent::run_agent(&producer, &producer_scope).await;
        let is_new = draft.as_ref().is_ok_and(|draft| draft.is_new);
        let mut round_result = StepResult::from_agent(review.producer, draft);
        if round_result.result.is_err() {
            return round_result;
        }

        let critique =
            agent::run_agent(&critic, &scope.with_earlier_result(round_result.format_summary(graph))).await;
        round_result
            .agent_results
            .extend(StepResult::from_agent(review.critic, critique.clone()).agent_results);
        match critique {
            Ok(critique) if critique.is_approval => return round_result,
            Ok(_) => producer_scope = scope.with_earlier_result(round_result.format_summary(graph)),
            Err(step_failure) if step_failure.is_optional() => return round_result,
            Err(step_failure) => return StepResult { result: Err(step_failure), ..round_result },
        }

        if let Err(failure) = progress.record_round(is_new)
            && !is_defect_enabled!(scope.run, EndlessCritic)
        {
            return StepResult {
                result: Err(StepFailure { failure, policy: None, tool_results: Vec::new() }),
                ..round_result
            };
        }
    }
}
