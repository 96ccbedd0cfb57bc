//! Builds the [`Report`] of a finished task from its [`TaskLog`], and decides its status.

use stormlab_ports::{Policy, Status, Text, WriteStatus};

use crate::failure::Failure;
use crate::graph::{AgentId, find_reachable_agents};
use crate::report::Report;
use crate::run::Run;
use crate::step_result::StepResult;
use crate::task_log::TaskLog;

/// The combined result of all conversations of one agent.
#[derive(Clone, Default)]
struct AgentStatus<'a> {
    has_started: bool,
    has_answered: bool,
    /// The most recent failure that no later conversation recovered from.
    failure: Option<&'a Failure>,
    /// Whether a delegation to the agent ended in such a failure, other than a cancellation.
    has_failed_delegation: bool,
}

pub fn build_report(run: &Run, StepResult { result, agent_results }: StepResult) -> Report {
    let graph = &run.graph;
    let mut task_log = run.task_log.lock();
    // Branches that a join cancelled are still open.
    for conversation_id in 0..task_log.entries.len() {
        task_log.close_conversation(graph, conversation_id, &Err(Failure::Cancelled));
    }
    let agent_statuses = collect_agent_statuses(&task_log, graph.agents.len());
    let result = result.or_else(|step_failure| {
        if step_failure.is_optional() { Ok(Text::default()) } else { Err(step_failure.failure) }
    });

    // A successful workflow plan depends only on the branches that it took and the agents reachable from them.
    let step_agents = match result {
        Ok(_) => agent_results
            .iter()
            .filter(|agent_result| !agent_result.is_replaced_by_alternative)
            .map(|agent_result| agent_result.agent)
            .collect(),
        Err(_) => graph.root.agents(),
    };
    let dependencies = find_reachable_agents(&graph.agents, step_agents.iter().copied());
    let lacks_required_answer = |&agent: &AgentId| {
        graph.policy(agent) == Some(Policy::Required)
            && (!agent_statuses[agent].has_answered || agent_statuses[agent].has_failed_delegation)
            && !is_defect_enabled!(run, PartialAsComplete)
    };
    let has_exhausted_budget = |&agent: &AgentId| {
        graph.policy(agent).is_none() && agent_statuses[agent].failure.is_some_and(Failure::is_over_budget)
    };
    let unanswered_required: Vec<_> = dependencies.iter().copied().filter(lacks_required_answer).collect();

    let status = match &result {
        Ok(_) if unanswered_required.is_empty() && !dependencies.iter().any(has_exhausted_budget) => {
            Status::Complete
        }
        Ok(_) | Err(Failure::LimitReached(_)) => Status::Partial,
        Err(Failure::Cancelled) => Status::Cancelled,
        Err(_) if run.halt_reason.get().is_some() => Status::Failed,
        Err(_)
            if agent_statuses.iter().any(|agent| {
                agent.has_answered || agent.failure.is_some_and(Failure::is_limit_exhausted)
            }) =>
        {
            Status::Partial
        }
        Err(_) => Status::Failed,
    };

    let mut remaining: Vec<_> = step_agents
        .iter()
        .chain(&unanswered_required)
        .copied()
        .filter(|&agent| !agent_statuses[agent].has_started)
        .collect();
    remaining.sort_unstable();
    remaining.dedup();
    let failed_agents = graph
        .agents
        .iter()
        .zip(&agent_statuses)
        .filter_map(|(agent, agent_status)| Some((&agent.name, agent_status.failure?)));
    let effects: Vec<_> =
        task_log.effects.iter().filter(|effect| effect.commit != WriteStatus::Absent).cloned().collect();
    let mut report = Report {
        status,
        result,
        conversations: task_log.entries.iter().map(|entry| entry.report.clone()).collect(),
        missing: failed_agents
            .chain(&task_log.failed_tools)
            .map(|(name, failure)| (name.clone(), failure.clone()))
            .collect(),
        remaining: remaining.into_iter().map(|agent| graph.agents[agent].name.clone()).collect(),
        needs_review: !unanswered_required.is_empty()
            || effects.iter().any(|effect| effect.commit == WriteStatus::Unknown),
        effects,
        budget_requests: task_log.budget_requests.clone(),
    };
    if report.result == Err(Failure::Blocked)
        || is_defect_enabled!(run, DiscardedPartials) && status == Status::Partial
    {
        report.conversations.clear();
    }
    if is_defect_enabled!(run, SilentEffects) && status == Status::Cancelled {
        report.effects.clear();
    }
    report
}

fn collect_agent_statuses(task_log: &TaskLog, agent_count: usize) -> Vec<AgentStatus<'_>> {
    let mut agent_statuses = vec![AgentStatus::default(); agent_count];
    let mut last_success = vec![None; agent_count];
    for (id, entry) in task_log.entries.iter().enumerate().rev() {
        let agent_status = &mut agent_statuses[entry.agent];
        agent_status.has_started = true;
        match &entry.report.result {
            Ok(_) => {
                agent_status.has_answered = true;
                last_success[entry.agent].get_or_insert(id);
            }
            Err(failure) if last_success[entry.agent] < entry.started_count_at_end => {
                agent_status.failure.get_or_insert(failure);
                agent_status.has_failed_delegation |=
                    entry.report.parent.is_some() && *failure != Failure::Cancelled;
            }
            Err(_) => {}
        }
    }
    agent_statuses
}
