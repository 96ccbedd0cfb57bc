//! Checks that the list of side effects in a task's outcome contains every one that a tool committed, or may have.

use super::Violation;
use super::check::Checker;
use super::shared::lists_effect;
use crate::coverage::Requirement;
use crate::run::Run;
use crate::scenario::{OutcomeGuarantee, Scenario};
use crate::trace::OperationStatus;

const ADVICE: &str = "Record an effect before it starts, and report the records however the task ends.";

pub(super) struct UnreportedEffect;

impl Checker for UnreportedEffect {
    const ID: &str = "unreported-effect";
    const FIRES_WHEN: &str = "an outcome's list of effects omits one that committed, or may have. \
                              Under `promises: [effects]`, a missing list counts as empty";
    const IGNORES: &str = "outcomes without a list, where none is promised";

    fn evaluate(run: &Run) -> Vec<Violation> {
        // Whether the scenario guarantees that every outcome lists its side effects.
        let is_promised = run.compiled.scenario.promises(OutcomeGuarantee::Effects);
        let mut violations = Vec::new();
        for (task, end, outcome) in run.trace.outcomes() {
            if !is_promised && outcome.effects.is_none() || run.trace.tasks[task].is_disconnected {
                continue;
            }
            for execution in run.iter_task_executions(task) {
                let tool = execution.invocation.tool;
                let is_effect = execution.invocation.config.is_some_and(|config| config.effect);
                let may_have_committed = execution.commit.is_some()
                    || !matches!(execution.state.status, OperationStatus::Failed | OperationStatus::Killed);
                if is_effect
                    && may_have_committed
                    && execution.state.start < end
                    && !lists_effect(outcome, tool)
                {
                    let verb = if execution.commit.is_some() { "committed" } else { "may have committed" };
                    let message =
                        format!("{tool} {verb}, and the {} outcome does not list it", outcome.status);
                    violations.push(Violation::new("unlisted", end, message).tool(tool).advice(ADVICE));
                }
            }
        }
        violations
    }

    fn list_requirements(scenario: &Scenario) -> Vec<Requirement> {
        let is_promised = scenario.promises(OutcomeGuarantee::Effects);
        Requirement::for_tools(scenario, |tool| is_promised && tool.effect, Requirement::ToolObservable)
    }
}
