//! Checks that the steps of a scenario's workflow plan (a tree of sequence, parallel, fallback and other nodes) run in
//! an order, and give a result, that its nodes allow.
//!
//! A marker is a unique taint token in generated text.

use rustc_hash::FxHashMap;
use stormlab_ports::{AgentConfig, Millis, Node, Policy, Review, Status};

use super::Violation;
use super::check::Checker;
use super::limit_proximity::is_near_limit;
use super::shared::UNKNOWN_TASK_REASON;
use crate::data_flow::MarkerLocation;
use crate::ids::{ConversationId, TaskId};
use crate::run::{ModelCall, ParentEdge, Run};
use crate::trace::{EventPosition, OperationState, OperationStatus};

const JOIN_ADVICE: &str =
    "A node succeeds only when its join rule is met: wait for every branch that it needs.";
const PREMATURE_FAILURE_ADVICE: &str =
    "A node fails only when its join rule can no longer be met: try each branch of a fallback.";
const ROUNDS_ADVICE: &str = "Count the rounds of a review, and stop after the last.";
const ORDER_ADVICE: &str = "Start a step only when every branch of the previous step has ended.";
const STOP_ADVICE: &str = "A sequence stops at its first failure, and a fallback at its first success.";
const CONTEXT_ADVICE: &str = "Put the earlier results of a sequence in each later step's prompt.";

pub(super) struct ControlFlow;

impl Checker for ControlFlow {
    const ID: &str = "control-flow";
    const FIRES_WHEN: &str =
        "the steps of a plan ran in an order, or gave a result, that its nodes do not allow";
    const IGNORES: &str = "any order among parallel steps";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let Some(plan) = &run.compiled.scenario.plan else { return Vec::new() };
        let mut violations = Vec::new();
        for (task, activity) in
            run.task_activity.iter_enumerated().filter(|(task, _)| !run.is_rejected_by_guardrail(*task))
        {
            let is_certain = activity.conversations.iter().all(|&id| run.conversations[id].is_task_known);
            for violation in PlanEvaluator::new(run, task).check_plan(plan) {
                violations.push(if !is_certain {
                    violation.suppress(UNKNOWN_TASK_REASON)
                } else if run.is_redelivered(task) {
                    violation.suppress("the task was delivered again, which may repeat its steps")
                } else {
                    violation
                });
            }
        }
        violations
    }
}

fn build_violation(rule: &str, position: EventPosition, message: String, advice: &str) -> Violation {
    Violation::new(rule, position, message).declared_at(["plan"]).advice(advice)
}

/// Whether a step succeeded, as inferred from the model calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StepResult {
    Failed,
    Unknown,
    Succeeded,
}

/// The timing and result of one step, as inferred from the model calls.
#[derive(Clone, Copy)]
struct ObservedStep<'r> {
    /// The agent that names the step in messages.
    agent: &'r str,
    /// The start of the step's first model call, if it made one.
    start: Option<EventPosition>,
    /// The time until which any model call of the step was pending.
    end_time: Millis,
    result: StepResult,
}

/// Evaluates a workflow plan against the model calls of one task.
struct PlanEvaluator<'r> {
    run: &'r Run,
    task: TaskId,
    task_end: EventPosition,
    /// The conversations that the workflow plan itself started, by agent.
    root_conversations: FxHashMap<&'r str, Vec<ConversationId>>,
    /// For each root conversation, the time until which any model call under it was pending.
    end_times: FxHashMap<ConversationId, Millis>,
    /// The agent of a fallback branch that should have started and did not.
    untried_agent: Option<&'r str>,
    violations: Vec<Violation>,
}

impl<'r> PlanEvaluator<'r> {
    fn new(run: &'r Run, task: TaskId) -> Self {
        let task_end = run.trace.task_end_or_last(task);
        let mut root_conversations = FxHashMap::<&str, Vec<_>>::default();
        for &id in &run.task_activity[task].conversations {
            if run.conversations[id].parent_edge == ParentEdge::Root {
                root_conversations.entry(run.agent_name(id)).or_default().push(id);
            }
        }
        let mut end_times = FxHashMap::<_, Millis>::default();
        for call in run.iter_task_calls(task) {
            let end_time = end_times.entry(run.find_root_conversation(call.conversation)).or_default();
            *end_time = call.state.end.unwrap_or(task_end).time.max(*end_time);
        }
        Self {
            run,
            task,
            task_end,
            root_conversations,
            end_times,
            untried_agent: None,
            violations: Vec::new(),
        }
    }

    fn check_plan(mut self, plan: &'r Node) -> Vec<Violation> {
        let root = self.evaluate_node(plan);
        let Some((end, outcome)) = &self.run.trace.tasks[self.task].outcome else { return self.violations };
        if outcome.status == Status::Complete {
            if root.result == StepResult::Failed {
                let message =
                    format!("the outcome is complete, though the step of {} did not succeed", root.agent);
                self.report("result", *end, message, JOIN_ADVICE);
            }
        } else if self.run.trace.tasks[self.task].cancelled_at.is_none() {
            let message = match self.untried_agent {
                _ if root.result == StepResult::Succeeded => {
                    "every step that the plan needs succeeded, yet the outcome is not complete".into()
                }
                Some(agent) => format!("the task ended without trying the fallback to {agent}"),
                None => return self.violations,
            };
            let violation = build_violation("gave-up", *end, message, PREMATURE_FAILURE_ADVICE);
            self.violations.push(if self.depends_only_on_step_results() {
                violation
            } else {
                violation.suppress(
                    "a plan ended early, and a limit, a timeout or a failure policy may have ended it",
                )
            });
        }
        self.violations
    }

    /// Whether nothing but the results of its steps can have ended the task.
    fn depends_only_on_step_results(&self) -> bool {
        let (run, scenario) = (self.run, &self.run.compiled.scenario);
        let can_stop_plan =
            |agent: &AgentConfig| matches!(agent.policy(), Some(Policy::Required | Policy::Effectful));
        let may_have_timed_out =
            |state: &OperationState| state.is_delayed || state.status == OperationStatus::Abandoned;
        scenario.limits.model_calls.is_none()
            && !scenario.agents.values().any(can_stop_plan)
            && !run.iter_applied_entries().any(|entry| entry.behaviour().is_some())
            && !run.iter_operation_states().any(may_have_timed_out)
            && !is_near_limit(run, self.task)
    }

    fn report(&mut self, rule: &str, position: EventPosition, message: String, advice: &str) {
        self.violations.push(build_violation(rule, position, message, advice));
    }

    fn evaluate_node(&mut self, node: &'r Node) -> ObservedStep<'r> {
        let mut steps: Vec<_> = node.steps().iter().map(|step| self.evaluate_node(step)).collect();
        let needed_success_count = match node {
            Node::Agent(name) => return self.evaluate_agent(name),
            Node::Supervise(team) => return self.evaluate_agent(&team.supervisor),
            Node::Review(review) => return self.evaluate_review(review),
            Node::Sequence(nodes) => {
                self.check_order(&steps, StepResult::Failed, "failed");
                for pair in nodes.windows(2) {
                    if let [Node::Agent(earlier), Node::Agent(later)] = pair {
                        self.check_answer_passed_on(earlier, later);
                    }
                }
                steps.len()
            }
            Node::Fallback(_) => {
                self.check_order(&steps, StepResult::Succeeded, "succeeded");
                for [earlier, later] in steps.array_windows() {
                    let both_failed =
                        earlier.result == StepResult::Failed && later.result == StepResult::Failed;
                    if both_failed && earlier.start.is_some() && later.start.is_none() {
                        self.untried_agent.get_or_insert(later.agent);
                    }
                }
                1
            }
            Node::Parallel(_) => steps.len(),
            Node::Majority(_) => steps.len() / 2 + 1,
            Node::Any(_) => 1,
        };
        steps.sort_by_key(|step| std::cmp::Reverse(step.result));
        let deciding_step = steps.get(needed_success_count.wrapping_sub(1));
        ObservedStep {
            agent: deciding_step.map_or("", |step| step.agent),
            start: steps.iter().filter_map(|step| step.start).min(),
            end_time: steps.iter().map(|step| step.end_time).max().unwrap_or_default(),
            result: deciding_step.map_or(StepResult::Unknown, |step| step.result),
        }
    }

    /// The conversations that the workflow plan started for `agent`. It is empty if the plan names the agent twice,
    /// because the model calls do not show which step a conversation belongs to.
    fn find_step_conversations(&self, agent: &str) -> &[ConversationId] {
        let conversations = self.root_conversations.get(agent);
        conversations
            .filter(|_| self.run.compiled.count_workflow_steps_with_agent(agent) <= 1)
            .map_or(&[], Vec::as_slice)
    }

    fn evaluate_agent(&self, agent: &'r str) -> ObservedStep<'r> {
        let conversations = self.find_step_conversations(agent);
        let is_undecidable =
            self.run.compiled.count_workflow_steps_with_agent(agent) > 1 || self.may_fail(agent);
        let mut result = if is_undecidable { StepResult::Unknown } else { StepResult::Failed };
        for &id in conversations {
            let Some(answer) = self.find_final_answer(id, self.task_end) else { continue };
            // A runtime may accept or reject an answer that is empty, refused or late, or whose tools failed.
            let is_fault_free = answer.state.fault.is_none() && self.did_all_tools_succeed(id);
            result = result.max(if is_fault_free { StepResult::Succeeded } else { StepResult::Unknown });
        }
        ObservedStep {
            agent,
            start: conversations.first().map(|&id| self.run.conversation_start(id)),
            end_time: conversations.iter().map(|id| self.end_times[id]).max().unwrap_or_default(),
            result,
        }
    }

    /// A review step succeeds if the critic accepts the last draft, within `max_rounds` drafts.
    fn evaluate_review(&mut self, review: &'r Review) -> ObservedStep<'r> {
        let (producer, critic) = (self.evaluate_agent(&review.producer), self.evaluate_agent(&review.critic));
        let drafts = self.find_step_conversations(&review.producer);
        if let Some(&excess_draft) = review.max_rounds.and_then(|limit| drafts.get(limit as usize)) {
            let message = format!("{} was asked for more drafts than `max_rounds` allows", review.producer);
            self.report("rounds", self.run.conversation_start(excess_draft), message, ROUNDS_ADVICE);
        }
        let last_review = self.find_step_conversations(&review.critic).last();
        let critic_reply = last_review.and_then(|&id| self.run.find_answer_before(id, self.task_end));
        let is_rejected = critic_reply.is_some_and(|reply| reply.requests_revision)
            && !self.may_fail(producer.agent)
            && !self.may_fail(critic.agent);
        let result = if is_rejected { StepResult::Failed } else { producer.result.min(StepResult::Unknown) };
        ObservedStep { end_time: producer.end_time.max(critic.end_time), result, ..producer }
    }

    /// The answer of `conversation` or of its last handoff target, if it was delivered before `limit`.
    fn find_final_answer(&self, conversation: ConversationId, limit: EventPosition) -> Option<ModelCall<'r>> {
        self.run.find_answer_before(self.run.find_last_handoff_target(conversation), limit)
    }

    /// Whether the failure policy of `agent`, or of an agent that it handed off to, lets the workflow plan continue
    /// without it.
    fn may_fail(&self, agent: &str) -> bool {
        let run = self.run;
        let conversations = self.root_conversations.get(agent).into_iter().flatten();
        let mut configs = (conversations.flat_map(|&id| run.iter_handoff_chain(id)))
            .map(|id| run.agent_config(id))
            .chain(run.compiled.scenario.agents.get(agent));
        configs.any(|config| matches!(config.policy(), Some(Policy::Optional | Policy::Redundant)))
    }

    /// Whether every child of `conversation` answered without a fault, and every execution was delivered.
    fn did_all_tools_succeed(&self, conversation: ConversationId) -> bool {
        let has_answered = |child| {
            self.find_final_answer(child, self.task_end).is_some_and(|answer| answer.state.fault.is_none())
        };
        let was_delivered = |execution| self.run.operation_state(execution).delivered_at().is_some();
        let mut tool_calls = self.run.iter_conversation_calls(conversation).flat_map(|call| call.tool_calls);
        tool_calls.all(|call| call.child.is_none_or(has_answered) && call.execution.is_none_or(was_delivered))
    }

    /// Each step starts after the previous one has ended, and not at all if that one's result is `stop_result`.
    fn check_order(&mut self, steps: &[ObservedStep<'r>], stop_result: StepResult, stop_verb: &str) {
        for [earlier, later] in steps.array_windows() {
            let Some(start) = later.start else { continue };
            if start.time + self.run.trace.timing_tolerance() < earlier.end_time {
                let message = format!("{} started before the previous step had ended", later.agent);
                self.report("order", start, message, ORDER_ADVICE);
            } else if earlier.result == stop_result {
                let message =
                    format!("{} started although the step of {} had {stop_verb}", later.agent, earlier.agent);
                self.report("went-on", start, message, STOP_ADVICE);
            }
        }
    }

    /// In a sequence, the first request of the agent `later` contains the answer of the agent `earlier`.
    fn check_answer_passed_on(&mut self, earlier: &str, later: &str) {
        let run = self.run;
        let (&[producer, ..], &[consumer, ..]) =
            (self.find_step_conversations(earlier), self.find_step_conversations(later))
        else {
            return;
        };
        let (first_call, start) =
            (run.conversations[consumer].model_calls[0], run.conversation_start(consumer));
        let answer = self.find_final_answer(producer, start).filter(|_| self.did_all_tools_succeed(producer));
        let Some(marker) = answer.and_then(|answer| run.iter_answer_markers(answer).next()) else { return };
        let observations = &run.markers.observations;
        let is_in_first_request = observations
            [observations.partition_point(|observation| observation.position < start)..]
            .iter()
            .take_while(|observation| observation.location == MarkerLocation::Request(first_call))
            .any(|observation| observation.marker == marker);
        if !is_in_first_request {
            let message = format!("the prompt of {later} lacks the answer of {earlier}, the previous step");
            self.report("unseen", start, message, CONTEXT_ADVICE);
        }
    }
}
