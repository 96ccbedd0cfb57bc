//! Verifies that the markers (unique taint tokens) in a scenario's inputs do not change what the application does.

use std::sync::Arc;

use stormlab_ports::{Status, Text};

use super::RunFunction;
use crate::data_flow::Variation;
use crate::run::Run;
use crate::scenario::CompiledScenario;
use crate::target::TargetError;

/// Returns `compiled`, or a copy without input markers if the markers change the baseline (fault-free) run. That
/// happens in an application that parses its input, or uses the input as a key.
pub(in crate::explore) fn calibrate_input_markers(
    compiled: &Arc<CompiledScenario>,
    execute_run: &RunFunction<'_>,
) -> Result<Arc<CompiledScenario>, TargetError> {
    let scenario = &compiled.scenario;
    let declares_input = scenario.input.is_some() || scenario.tasks.iter().any(|task| task.input.is_some());
    if scenario.target.is_none()
        || !declares_input
        || !compiled.is_input_marked.iter().any(|&is_marked| is_marked)
    {
        return Ok(compiled.clone());
    }
    let mut unmarked = CompiledScenario::clone(compiled);
    unmarked.remove_input_markers();
    let unmarked = Arc::new(unmarked);
    let run_baseline = |compiled| {
        execute_run(compiled, Vec::new(), Some(Variation::default())).map(|run| summarise_run(&run))
    };
    let has_same_behaviour = run_baseline(compiled)? == run_baseline(&unmarked)?;
    Ok(if has_same_behaviour { compiled.clone() } else { unmarked })
}

/// The number of model calls, the executed tools and the status of each task.
fn summarise_run(run: &Run) -> (usize, Vec<Text>, Vec<Status>) {
    let mut tools: Vec<_> =
        run.iter_executions().map(|execution| execution.invocation.tool.clone()).collect();
    tools.sort_unstable();
    let statuses = run.trace.outcomes().map(|(_, _, outcome)| outcome.status).collect();
    (run.iter_model_calls().count(), tools, statuses)
}
