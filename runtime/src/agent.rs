//! Runs one agent of a task: its conversation, and the conversations that its handoffs start.

use std::borrow::Cow;

use stormlab_ports::{BoxFuture, Policy, matches_condition};
use tracing::Instrument;

use crate::conversation::Conversation;
use crate::failure::{Failure, Limit};
use crate::graph::{AgentId, ConversationSpec};
use crate::limits::MAX_ROUNDS;
use crate::progress::ProgressTracker;
use crate::scope::Scope;
use crate::step_result::{Answer, StepFailure};
use crate::task_log::ConversationId;
use crate::tool_registry::ConversationEnd;

pub fn run_agent<'a>(
    spec: &'a ConversationSpec,
    scope: &'a Scope,
) -> BoxFuture<'a, Result<Answer, StepFailure>> {
    if is_defect_enabled!(scope.run, DetachedChildren) && (scope.parent.is_some() || scope.in_parallel) {
        let (spec, scope) = (spec.clone(), scope.clone());
        let detached = tokio::spawn(async move { follow_handoffs(&spec, &scope).await });
        return Box::pin(async { detached.await.expect("a child panicked") });
    }
    Box::pin(follow_handoffs(spec, scope))
}

/// Runs `spec` and each handoff that follows. Every agent in the chain gets the result of the last one.
async fn follow_handoffs(spec: &ConversationSpec, scope: &Scope) -> Result<Answer, StepFailure> {
    let run = &scope.run;
    let mut spec = Cow::Borrowed(spec);
    let (mut handoff_chain, mut conversation_ids) = (Vec::new(), Vec::new());
    let mut progress = ProgressTracker::new(run, MAX_ROUNDS);
    let (mut is_new, mut is_cycling) = (false, false);
    let result = loop {
        // A handoff to an earlier agent of the chain counts as one loop iteration (round). After too many rounds
        // without progress, handoffs to those agents are no longer offered.
        if handoff_chain.contains(&spec.agent) && !is_defect_enabled!(run, CircularHandoff) {
            is_cycling |= progress.record_round(std::mem::take(&mut is_new)).is_err();
        }
        handoff_chain.push(spec.agent);
        let (conversation_id, conversation_end) =
            run_conversation(&spec, scope, &handoff_chain, is_cycling).await;
        conversation_ids.push(conversation_id);
        match conversation_end {
            // An answer that matches a guardrail agent's `blocks_when` rejects the task.
            Ok(ConversationEnd::Answer { text, .. })
                if matches_condition(&run.graph.agents[spec.agent].config.blocks_when, &text) =>
            {
                return run.halt(Failure::Blocked).await;
            }
            Ok(ConversationEnd::Answer { text, is_approval }) => {
                break Ok(Answer { is_new: run.task_log.lock().mark_seen(&text), text, is_approval });
            }
            Ok(ConversationEnd::Handoff(next_spec)) => {
                is_new |= run.task_log.lock().record_handoff(conversation_id);
                spec = Cow::Owned(next_spec);
            }
            Err(failure) if failure.is_limit_exhausted() && is_defect_enabled!(run, EarlyStopAsDone) => {
                break Ok(Answer { text: "Done.".into(), is_new: false, is_approval: true });
            }
            Err(failure) => break Err(failure),
        }
    };

    let logged_result = result.clone().map(|answer| answer.text);
    let mut must_halt = false;
    for &conversation_id in conversation_ids.iter().rev() {
        must_halt |= run.task_log.lock().close_conversation(&run.graph, conversation_id, &logged_result);
    }
    let failure = match result {
        Ok(answer) => return Ok(answer),
        Err(failure) if must_halt => return run.halt(failure).await,
        Err(failure) => failure,
    };
    let policy = match handoff_chain.iter().find_map(|&agent| run.graph.policy(agent)) {
        Some(Policy::Required) if is_defect_enabled!(run, PartialAsComplete) => Some(Policy::Optional),
        policy => policy,
    };
    let tool_results =
        run.task_log.lock().entries[conversation_ids[conversation_ids.len() - 1]].report.tool_results.clone();
    Err(StepFailure { failure, policy, tool_results })
}

/// Runs one conversation in its own tracing span, under its step timeout.
async fn run_conversation(
    spec: &ConversationSpec,
    scope: &Scope,
    handoff_chain: &[AgentId],
    is_cycling: bool,
) -> (ConversationId, Result<ConversationEnd, Failure>) {
    let run = &scope.run;
    let name = &run.graph.agents[spec.agent].name;
    let span = tracing::info_span!("agent", name = %name);
    let conversation_id = run.task_log.lock().open_conversation(
        spec.agent,
        name,
        scope.parent.map(|parent| parent.conversation_id),
        span.clone(),
    );
    let agent_limits = &run.graph.limits.agents[spec.agent];
    let timeout = if scope.parent.is_some() { agent_limits.child_timeout } else { agent_limits.step_timeout };
    let excluded_handoff_targets = if is_cycling { handoff_chain } else { &[] };
    let conversation =
        Conversation::new(spec, scope, conversation_id, handoff_chain.len() > 1, excluded_handoff_targets);
    (conversation_id, run.run_with_timeout(Limit::Step, timeout, conversation.run()).instrument(span).await)
}
