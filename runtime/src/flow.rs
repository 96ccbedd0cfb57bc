//! Runs the steps of a workflow plan, and applies each agent's failure policy.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stormlab_ports::{BoxFuture, Policy, Text};

use crate::agent;
use crate::graph::{Graph, Join, Step};
use crate::review;
use crate::scope::Scope;
use crate::step_result::{StepFailure, StepResult};

pub fn run_step(step: &Step, scope: Scope) -> BoxFuture<'_, StepResult> {
    match step {
        Step::Agent(spec) => {
            Box::pin(async move { StepResult::from_agent(spec.agent, agent::run_agent(spec, &scope).await) })
        }
        Step::Sequence(steps) => Box::pin(run_sequence(steps, scope)),
        Step::Fallback(steps) => Box::pin(run_fallback(steps, Scope { in_fallback: true, ..scope })),
        Step::Parallel(join, branches) => Box::pin(run_parallel(*join, branches, scope)),
        Step::Review(review_step) => Box::pin(review::run(review_step, scope)),
    }
}

async fn run_sequence(steps: &[Step], mut scope: Scope) -> StepResult {
    let run = scope.run.clone();
    let mut combined = StepResult { result: Ok(Text::default()), agent_results: Vec::new() };
    let mut redundant_failures_left = steps.iter().filter(|step| is_redundant(step, &run.graph)).count();
    for step in steps {
        let step_result = run_step(step, scope.clone()).await;
        scope = scope.with_earlier_result(step_result.format_summary(&run.graph));
        combined.agent_results.extend(step_result.agent_results);
        match step_result.result {
            Ok(answer) => combined.result = Ok(answer),
            Err(step_failure) if step_failure.is_optional() => {}
            Err(_) if is_redundant(step, &run.graph) && redundant_failures_left > 1 => {
                redundant_failures_left -= 1
            }
            Err(step_failure) => return StepResult { result: Err(step_failure), ..combined },
        }
    }
    combined
}

async fn run_fallback(steps: &[Step], mut scope: Scope) -> StepResult {
    let mut step_results = Vec::new();
    for step in steps {
        let step_result = run_step(step, scope.clone()).await;
        let has_succeeded = step_result.result.is_ok();
        scope = scope.with_earlier_result(step_result.format_summary(&scope.run.graph));
        step_results.push(step_result);
        if has_succeeded {
            break;
        }
    }
    join_quorum(1, step_results)
}

async fn run_parallel(join: Join, branches: &[Step], scope: Scope) -> StepResult {
    let graph = &scope.run.graph;
    if is_defect_enabled!(scope.run, GenericWiring) {
        assert!(branches.len() == 1, "a step has one predecessor, but this join has {}", branches.len());
    }
    let quorum = match join {
        Join::All if is_defect_enabled!(scope.run, EarlyJoin) => branches.len() - 1,
        Join::All => branches.len(),
        Join::Majority => branches.len() / 2 + 1,
        Join::Any => 1,
    };
    let estimates = branches.iter().map(|branch| graph.estimate_calls(branch));
    let start_branch = |(index, budget)| {
        let branch = run_step(&branches[index], scope.branch(budget));
        async move { (index, branch.await) }
    };
    let mut running_branches: FuturesUnordered<_> =
        scope.budget.split(&scope.run, estimates).into_iter().enumerate().map(start_branch).collect();

    let mut finished_branches = Vec::with_capacity(branches.len());
    let mut success_count = 0;
    while success_count < quorum
        && let Some((index, step_result)) = running_branches.next().await
    {
        success_count += usize::from(step_result.result.is_ok());
        let is_quorum_unreachable = success_count + running_branches.len() < quorum;
        let should_cancel_siblings = is_quorum_unreachable
            && step_result.result.as_ref().is_err_and(StepFailure::should_cancel_sibling_branches);
        finished_branches.push((index, step_result));
        if should_cancel_siblings {
            break;
        }
    }
    // Dropping a branch cancels its pending calls. Its finished results are already in the task log.
    drop(running_branches);

    finished_branches.sort_by_key(|(index, _)| *index);
    let is_redundant_branch = |index: usize| is_redundant(&branches[index], graph);
    if finished_branches
        .iter()
        .any(|(index, step_result)| is_redundant_branch(*index) && step_result.result.is_ok())
    {
        finished_branches
            .retain(|(index, step_result)| !is_redundant_branch(*index) || step_result.result.is_ok());
    }
    let step_results = finished_branches.into_iter().map(|(_, step_result)| step_result).collect();
    if join == Join::All { join_all_required(step_results) } else { join_quorum(quorum, step_results) }
}

/// Joins `step_results`. The join succeeds if only optional steps failed.
fn join_all_required(step_results: Vec<StepResult>) -> StepResult {
    let results = || step_results.iter().map(|step_result| &step_result.result);
    let step_failures = results().filter_map(|result| result.as_ref().err());
    let result = match step_failures
        .filter(|step_failure| !step_failure.is_optional())
        .min_by_key(|step_failure| !step_failure.should_cancel_sibling_branches())
    {
        Some(step_failure) => Err(step_failure.clone()),
        None => Ok(results().flatten().map(|answer| &**answer).collect::<Vec<_>>().join("\n\n").into()),
    };
    StepResult {
        result,
        agent_results: step_results.into_iter().flat_map(|step_result| step_result.agent_results).collect(),
    }
}

/// Joins `step_results`. If at least `quorum` succeeded, the failures of the others are marked as replaced by an
/// alternative.
fn join_quorum(quorum: usize, mut step_results: Vec<StepResult>) -> StepResult {
    if step_results.iter().filter(|step_result| step_result.result.is_ok()).count() >= quorum {
        for step_result in &mut step_results {
            if let Err(step_failure) = &mut step_result.result {
                step_failure.policy = Some(Policy::Optional);
                for agent_result in &mut step_result.agent_results {
                    agent_result.is_replaced_by_alternative = true;
                }
            }
        }
        return join_all_required(step_results);
    }
    // The step fails even if every failure was optional, so that an enclosing fallback tries its next branch.
    let step_failure = step_results.iter().find_map(|step_result| step_result.result.clone().err());
    let joined = join_all_required(step_results);
    StepResult { result: joined.result.and_then(|answer| step_failure.map_or(Ok(answer), Err)), ..joined }
}

fn is_redundant(step: &Step, graph: &Graph) -> bool {
    matches!(step, Step::Agent(spec) if graph.policy(spec.agent) == Some(Policy::Redundant))
}
