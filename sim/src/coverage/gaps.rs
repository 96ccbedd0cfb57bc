//! Compares the requirements of the checks with the coverage points of the runs. An untested rule makes a pass
//! inconclusive.

use stormlab_ports::{ToolConfig, name_matches};

use super::Requirement;
use super::coverage_points::{CoveragePoint, CoveragePoints};
use crate::clock::Clock;
use crate::scenario::{OutcomeGuarantee, Scenario};
use crate::world::REAL_CLOCK_MAX_STALL;

const MORE_SEEDS_ADVICE: &str = "run more seeds";
const MODEL_NOT_CALLED_MESSAGE: &str = "the target never called the model. Let it read the provider's address from \
                                its SDK's variable, such as OPENAI_BASE_URL, or pass it `{model_url}`";
const NOT_OBSERVED_MESSAGE: &str = "was called, but no execution was observed. Wrap its function in the probe's `tool`, under this name, \
     set `target.instrument`, or start its MCP server through `stormlab mcp`";
const NOT_REACHED_MESSAGE: &str = "was never reached: no agent was offered it. Check its name, and list the \
    delegation that leads to it under `tools`, with `delegates: true`";

/// What the runs of a scenario left untested.
#[derive(Debug, Default)]
pub(crate) struct CoverageGaps {
    /// The rules that were never exercised, each with what to change. Any of them makes the scenario's result
    /// inconclusive.
    pub inconclusive_reasons: Vec<String>,
    /// Gaps that do not change the scenario's result.
    pub notes: Vec<String>,
}

struct GapFinder<'a> {
    scenario: &'a Scenario,
    clock: Clock,
    coverage_points: &'a CoveragePoints,
    requirements: &'a [Requirement],
    gaps: CoverageGaps,
}

pub(crate) fn find_gaps(
    scenario: &Scenario,
    clock: Clock,
    coverage_points: &CoveragePoints,
    requirements: &[Requirement],
) -> CoverageGaps {
    let mut finder =
        GapFinder { scenario, clock, coverage_points, requirements, gaps: CoverageGaps::default() };
    if !coverage_points.contains(&CoveragePoint::ModelCalled) {
        finder.add_reason(MODEL_NOT_CALLED_MESSAGE.into());
        return finder.gaps;
    }
    finder.check_model_and_script();
    finder.check_guarantees();
    for (index, (name, config)) in scenario.tools.iter().enumerate() {
        finder.check_tool(index, name, config);
    }
    // A script tests only what it specifies, so it is not required to exercise every agent and limit.
    if !scenario.is_scripted() {
        for (index, name) in scenario.agents.keys().enumerate() {
            finder.check_agent(index, name);
        }
        finder.check_limits();
        finder.check_success_paths();
    }
    finder.gaps
}

/// A replay file tests a fix only while its script still applies to the target.
pub(crate) fn find_replay_gaps(scenario: &Scenario, coverage_points: &CoveragePoints) -> CoverageGaps {
    let mut gaps = CoverageGaps::default();
    if !coverage_points.contains(&CoveragePoint::ModelCalled) {
        gaps.inconclusive_reasons.push(MODEL_NOT_CALLED_MESSAGE.into());
        return gaps;
    }
    let has_applied_entry =
        coverage_points.iter().any(|point| matches!(point, CoveragePoint::EntryApplied(_)));
    for index in (0..scenario.script.len())
        .filter(|&index| !coverage_points.contains(&CoveragePoint::EntryApplied(index)))
    {
        let gap = format!("entry {} of the script no longer applies", index + 1);
        // A fix may remove the later operations of the recorded run, such as a second attempt.
        if has_applied_entry && !coverage_points.contains(&CoveragePoint::EntrySubjectAbsent(index)) {
            gaps.notes.push(gap);
        } else {
            gaps.inconclusive_reasons.push(format!(
                "{gap}, so this is not the recorded run. Correct its agent, turn and tool from the timeline that \
                 `stormlab replay` prints, or delete the file"
            ));
        }
    }
    gaps
}

impl GapFinder<'_> {
    fn is_covered(&self, point: CoveragePoint) -> bool {
        self.coverage_points.contains(&point)
    }

    fn is_required(&self, requirement: Requirement) -> bool {
        self.requirements.contains(&requirement)
    }

    fn add_reason(&mut self, reason: String) {
        self.gaps.inconclusive_reasons.push(reason);
    }

    fn check_model_and_script(&mut self) {
        for point in self.coverage_points {
            if let CoveragePoint::NoAllowedTool(tools) = point {
                let advice = "List it under `tools`, with `finishes: true` if it ends the conversation";
                self.add_reason(format!(
                    "a request required a tool call, and no offered tool is listed ({tools}). {advice}"
                ));
            }
        }
        for index in 0..self.scenario.script.len() {
            if !self.is_covered(CoveragePoint::EntryApplied(index)) {
                let advice = "Check its agent, turn and tool against the timeline of a run";
                self.add_reason(format!("entry {} of the script never applied. {advice}", index + 1));
            }
        }
    }

    /// Checks that the declared guarantees, guardrails, tool timeouts and invariants were exercised. They hold
    /// trivially in a run that does not exercise them, whether or not it is scripted.
    fn check_guarantees(&mut self) {
        let advice =
            if self.scenario.is_scripted() { "add a script entry that does so" } else { MORE_SEEDS_ADVICE };
        for guarantee in &self.scenario.promises {
            let (point, gap) = match guarantee {
                OutcomeGuarantee::CrashRecovery => (
                    CoveragePoint::TargetKilled,
                    "`crash-recovery` is promised, and no run killed the target",
                ),
                OutcomeGuarantee::DuplicateDelivery => (
                    CoveragePoint::TaskDuplicated,
                    "`duplicate-delivery` is promised, and no run delivered a task twice",
                ),
                OutcomeGuarantee::TransientFaultRecovery => (
                    CoveragePoint::TransientFault,
                    "`transient-fault-recovery` is promised, and no run failed just one attempt",
                ),
                OutcomeGuarantee::PartialResults | OutcomeGuarantee::Effects => continue,
            };
            if !self.is_covered(point) {
                self.add_reason(format!("{gap}: {advice}"));
            }
        }
        for &requirement in self.requirements {
            let gap = match requirement {
                Requirement::TaskBlocked(index) if !self.is_covered(CoveragePoint::TaskBlocked(index)) => {
                    let name = self.scenario.agents.keys().nth(index).map_or("", String::as_str);
                    match self.is_covered(CoveragePoint::AgentSeen(index)) {
                        true => format!("guardrail `{name}` never blocked a task: {advice}"),
                        false => {
                            format!("guardrail `{name}` was never seen. Check its `prompt` or `has_tool`")
                        }
                    }
                }
                Requirement::ToolDelayed(index) if !self.is_covered(CoveragePoint::ToolDelayed(index)) => {
                    let name = self.scenario.tools.keys().nth(index).map_or("", String::as_str);
                    match self.is_covered(CoveragePoint::ToolExecuted(index))
                        || self.is_covered(CoveragePoint::ToolStartedAgent(index))
                    {
                        true => format!("`{name}` has a `timeout`, and no run delayed it: {advice}"),
                        false => format!("`{name}` has a `timeout`, and no execution of it was observed"),
                    }
                }
                Requirement::InvariantExercised(index)
                    if !self.is_covered(CoveragePoint::InvariantExercised(index)) =>
                {
                    format!(
                        "entry {} of `invariants` matched no event in any run. Check its pattern",
                        index + 1
                    )
                }
                _ => continue,
            };
            self.add_reason(gap);
        }
    }

    fn check_tool(&mut self, index: usize, name: &str, config: &ToolConfig) {
        let (was_called, was_executed) = (
            self.is_covered(CoveragePoint::ToolCalled(index)),
            self.is_covered(CoveragePoint::ToolExecuted(index)),
        );
        let was_approval_requested = self.is_covered(CoveragePoint::ApprovalRequested(index));
        // Under a workflow plan the tools are simulated, so only an application has functions to wrap.
        let is_application_call = was_called && self.scenario.plan.is_none();
        let needs_denial = self.is_required(Requirement::ToolDenied(index));
        let needs_repetition = self.is_required(Requirement::ToolCalledRepeatedly(index));
        let needs_execution = needs_denial
            || needs_repetition
            || self.is_required(Requirement::ToolExecuted(index))
            || self.is_required(Requirement::SideEffectObserved(index))
                && self.expects_execution(name, config)
            || is_application_call && self.is_required(Requirement::ToolObservable(index));

        if is_application_call && config.effect && !was_executed && !needs_execution {
            self.gaps.notes.push(format!("`{name}` {NOT_OBSERVED_MESSAGE}"));
        }
        if is_application_call
            && config.is_delegation_or_handoff()
            && !self.is_covered(CoveragePoint::ToolStartedAgent(index))
        {
            let advice = "If an argument needs a real value, list some under its `args`";
            self.gaps.notes.push(format!("`{name}` was called, and never started an agent. {advice}"));
        }
        let was_reached = was_called || was_executed;
        if !needs_execution {
            if !was_reached && !self.scenario.is_scripted() {
                self.gaps.notes.push(format!("`{name}` {NOT_REACHED_MESSAGE}"));
            }
            return;
        }
        let lacks_denial = needs_denial && !self.is_covered(CoveragePoint::ToolDenied(index));
        let lacks_repetition = needs_repetition && !self.is_covered(CoveragePoint::ModelKeptCalling);
        let gap = if !was_reached && self.scenario.is_scripted() {
            "was never reached: the script ends the task before the model calls it, or no agent was offered it".into()
        } else if !was_reached {
            NOT_REACHED_MESSAGE.into()
        } else if self.scenario.is_scripted() && (was_approval_requested || was_executed) {
            return;
        } else if !was_executed {
            NOT_OBSERVED_MESSAGE.into()
        } else if needs_denial && !was_approval_requested {
            "ran, and no approval was ever requested for it. Request approval through the probe's `approve`"
                .into()
        } else if lacks_denial || lacks_repetition {
            format!("has a rule that was never exercised: {MORE_SEEDS_ADVICE}")
        } else {
            return;
        };
        self.add_reason(format!("`{name}` {gap}"));
    }

    /// Whether an exploration of a correct application executes the tool.
    fn expects_execution(&self, name: &str, config: &ToolConfig) -> bool {
        let agents = &self.scenario.agents;
        let is_allowed = agents.is_empty()
            || agents.values().any(|agent| {
                agent.may_use.as_ref().is_none_or(|patterns| {
                    patterns.iter().any(|pattern| name_matches(pattern, name) || name_matches(name, pattern))
                })
            });
        // A tool with `finishes` only ends its conversation.
        let is_function = !config.is_delegation_or_handoff() && !config.finishes;
        self.scenario.plan.is_none() && !self.scenario.is_scripted() && is_allowed && is_function
    }

    /// Code that follows a successful tool call or a completed task is tested only if some run executes that code.
    fn check_success_paths(&mut self) {
        let advice = "`stormlab replay` on this scenario shows its baseline run";
        let mut has_incomplete_baseline = false;
        for point in self.coverage_points {
            match point {
                CoveragePoint::ToolRaised(tool) if !self.is_covered(CoveragePoint::ToolReturned(tool.clone())) => {
                    self.add_reason(format!(
                        "`{tool}` raised an error on every generated argument, so the code after a successful call \
                         never ran. List valid values under its `args`"
                    ))
                }
                CoveragePoint::BaselineIncomplete(index) => {
                    has_incomplete_baseline = true;
                    self.add_reason(format!("task {} does not complete with no fault injected. {advice}", index + 1));
                }
                _ => {}
            }
        }
        if !has_incomplete_baseline && !self.is_covered(CoveragePoint::TaskCompleted) {
            self.gaps.notes.push(format!("no task ever completed. {advice}"));
        }
    }

    fn check_agent(&mut self, index: usize, name: &str) {
        let needs_failure = self.is_required(Requirement::AgentFailed(index));
        let needs_turn_limit = self.is_required(Requirement::TurnLimit(index));
        if !self.is_covered(CoveragePoint::AgentSeen(index)) {
            let gap = format!(
                "agent `{name}` was never seen. Check its `prompt` or `has_tool`, and list the tool that starts it"
            );
            if needs_failure || needs_turn_limit || self.is_required(Requirement::AgentSeen(index)) {
                self.add_reason(gap);
            } else {
                self.gaps.notes.push(gap);
            }
        } else if needs_failure && !self.is_covered(CoveragePoint::AgentFailed(index)) {
            self.add_reason(format!(
                "agent `{name}` is required, and was never made to fail: {MORE_SEEDS_ADVICE}"
            ));
        } else if needs_turn_limit {
            self.check_limit(
                &format!("`max_turns` of `{name}`"),
                CoveragePoint::ModelKeptCalling,
                Some(CoveragePoint::TurnLimitReached(index)),
            );
        }
    }

    fn check_limits(&mut self) {
        for &requirement in self.requirements {
            match requirement {
                Requirement::TimeLimit(_) if self.is_covered(CoveragePoint::ModelCallStalled) => {}
                Requirement::TimeLimit(limit)
                    if self.clock == Clock::Real && limit > REAL_CLOCK_MAX_STALL =>
                {
                    let advice =
                        format!("Use the virtual clock, or a limit of at most {REAL_CLOCK_MAX_STALL}");
                    self.add_reason(format!(
                        "the time limits are too long to test on the real clock. {advice}"
                    ));
                }
                Requirement::TimeLimit(_) => {
                    self.add_reason(format!("the time limits were never exercised: {MORE_SEEDS_ADVICE}"))
                }
                Requirement::BudgetLimit(budget) => {
                    let reached = CoveragePoint::from_reached_budget(budget);
                    self.check_limit(
                        &format!("`{}`", budget.key()),
                        CoveragePoint::ModelKeptCalling,
                        Some(reached),
                    );
                }
                Requirement::DepthLimit => {
                    self.check_limit("`depth`", CoveragePoint::ModelKeptDelegating, None);
                    let has_delegated = self
                        .coverage_points
                        .iter()
                        .any(|point| matches!(point, CoveragePoint::ToolStartedAgent(_)));
                    if !has_delegated && self.scenario.limits.depth > Some(0) {
                        self.gaps
                            .notes
                            .push("`depth` was never reached: no listed tool started an agent".into());
                    }
                }
                Requirement::RoundLimit => {
                    self.check_limit("`rounds`", CoveragePoint::ModelRepeatedAnswers, None)
                }
                Requirement::ToolObservable(_)
                | Requirement::SideEffectObserved(_)
                | Requirement::ToolExecuted(_)
                | Requirement::ToolDenied(_)
                | Requirement::ToolCalledRepeatedly(_)
                | Requirement::ToolDelayed(_)
                | Requirement::TaskBlocked(_)
                | Requirement::InvariantExercised(_)
                | Requirement::AgentSeen(_)
                | Requirement::AgentFailed(_)
                | Requirement::TurnLimit(_) => {}
            }
        }
    }

    /// `attempted` is covered if the mock model tried to exceed the limit `name`, and `reached` if a run reached that
    /// limit.
    fn check_limit(&mut self, name: &str, attempted: CoveragePoint, reached: Option<CoveragePoint>) {
        if !self.is_covered(attempted) {
            self.add_reason(format!("{name} was never exercised: {MORE_SEEDS_ADVICE}"));
        } else if reached.is_some_and(|reached| !self.is_covered(reached)) {
            let reason = "another limit always ended the run first, or no listed tool was offered";
            self.gaps.notes.push(format!("{name} was never reached: {reason}"));
        }
    }
}

/// Names the first rule of `scenario` that cannot be checked without the probe (instrumentation library).
pub(crate) fn find_rule_needing_instrumentation(scenario: &Scenario) -> Option<String> {
    for (name, tool) in &scenario.tools {
        let keys = [
            ("approval", tool.approval.is_some()),
            ("timeout", tool.timeout.is_some() && !tool.delegates),
            ("audit", tool.audit.is_some()),
            ("max_calls", tool.max_calls.is_some()),
            ("rate", tool.rate.is_some()),
            ("returns", tool.returns.is_some()),
        ];
        if let Some((key, _)) = keys.into_iter().find(|(_, is_declared)| *is_declared) {
            return Some(format!("`{key}` on `{name}`"));
        }
    }
    if scenario.limits.tool_calls.is_some() {
        return Some("`tool_calls`".into());
    }
    let promises_outcomes =
        scenario.promises(OutcomeGuarantee::PartialResults) || scenario.promises(OutcomeGuarantee::Effects);
    promises_outcomes.then(|| "`promises`".into())
}
