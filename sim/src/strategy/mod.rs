//! [proptest] strategies for whole scenarios: workflow plan shapes, agents, tools, policies, limits, tasks and users.
//!
//! A workflow plan is generated as a flat list of agents, each of which says how it joins those before it. Every such
//! list is a valid plan, so proptest shrinks a plan by deleting any agent and simplifying the rest.

mod assemble;

use proptest::prelude::*;
use proptest::{collection, sample};
use stormlab_ports::{Allocation, Approval, Limits, Millis, Policy, Rate, Required, ToolConfig};

use self::assemble::{AgentSpec, Combinator, build_scenario};
use crate::scenario::Scenario;
use crate::scenario::TaskSpec;

/// How many tools the agents of a workflow plan draw from. With few, agents often share one.
const TOOL_COUNT: usize = 3;

/// How much of the workflow plan syntax to generate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Plans {
    /// `agent`, `sequence`, `parallel` and `fallback`, with children, tools with `approval` or `audit`, `required`
    /// agents and limits on turns, calls, depth and time.
    Basic,
    /// Also join rules, reviews, supervisors, handoffs, agents that split their goal into sub-goals, every failure
    /// policy and every limit.
    #[default]
    Full,
}

impl Plans {
    /// Unscripted scenarios of up to a dozen agents and three tasks.
    pub fn scenarios(self) -> impl Strategy<Value = Scenario> {
        let specs = collection::vec(self.generate_spec(), 1..=6);
        let tools = collection::vec(self.generate_tool(), TOOL_COUNT);
        (specs, tools, self.generate_limits(), collection::vec(generate_task(), 1..=3))
            .prop_map(|(specs, tools, limits, tasks)| build_scenario(&specs, &tools, limits, tasks))
    }

    /// `probability` for `Plans::Full`, and zero for `Plans::Basic`.
    fn gate_probability(self, probability: f64) -> f64 {
        if self == Self::Full { probability } else { 0.0 }
    }

    fn generate_spec(self) -> impl Strategy<Value = AgentSpec> {
        use Combinator::*;
        let basic_combinators = [Sequence, Parallel, Fallback, Child, Parallel, Child];
        let extra_combinators = [Any, Majority, Review, Supervise, Handoff];
        let (combinators, policies) = match self {
            Self::Basic => (basic_combinators.to_vec(), vec![Policy::Required]),
            Self::Full => {
                let policies = [
                    Policy::Required,
                    Policy::Required,
                    Policy::Optional,
                    Policy::Redundant,
                    Policy::Effectful,
                ];
                ([&basic_combinators[..], &extra_combinators].concat(), policies.to_vec())
            }
        };
        let tools = sample::subsequence((0..TOOL_COUNT).collect::<Vec<_>>(), 0..=2);
        let policy = weighted_option(0.4, sample::select(policies));
        (
            sample::select(combinators),
            0..3usize,
            tools,
            policy,
            weighted_option(0.4, 2..6u32),
            weighted_bool(self.gate_probability(0.1)),
        )
            .prop_map(|(combinator, nesting_depth, tools, policy, max_turns, expands)| AgentSpec {
                combinator,
                nesting_depth,
                tools,
                policy,
                max_turns,
                expands,
            })
    }

    fn generate_tool(self) -> impl Strategy<Value = ToolConfig> {
        let rate = (1..3u32).prop_map(|calls| Rate { calls, per: Millis::seconds(30) });
        let governance = (
            weighted_bool(0.4),
            weighted_bool(0.3),
            weighted_option(0.15, 1..4u32),
            weighted_option(self.gate_probability(0.1), rate),
        );
        let properties = (
            weighted_bool(0.5),
            weighted_bool(self.gate_probability(0.1)),
            weighted_bool(self.gate_probability(0.1)),
            weighted_option(0.2, generate_seconds(&[20, 45, 100])),
        );
        (governance, properties).prop_map(
            |((needs_approval, needs_audit, max_calls, rate), (effect, idempotent, shared, takes))| {
                ToolConfig {
                    approval: needs_approval.then_some(Approval::Required),
                    audit: needs_audit.then_some(Required::Required),
                    idempotent: effect && idempotent,
                    max_calls,
                    rate,
                    effect,
                    shared,
                    takes,
                    ..ToolConfig::default()
                }
            },
        )
    }

    fn generate_limits(self) -> impl Strategy<Value = Limits> {
        let time = (
            weighted_option(0.4, generate_seconds(&[600, 240, 120])),
            weighted_option(self.gate_probability(0.3), generate_seconds(&[180, 60])),
            weighted_option(0.3, generate_seconds(&[60, 20])),
        );
        let allocation = sample::select(&[Allocation::Reserve, Allocation::Equal, Allocation::Estimates][..]);
        let budget = (
            weighted_option(0.4, 3..25u32),
            weighted_option(0.15, 1..8u32),
            weighted_option(self.gate_probability(0.15), 200..3000u64),
            weighted_option(self.gate_probability(0.4), allocation),
        );
        (
            time,
            budget,
            weighted_option(0.6, sample::select(&[1, 1, 2, 0][..])),
            weighted_option(self.gate_probability(0.6), 1..4u32),
        )
            .prop_map(
                |((deadline, step, call), (model_calls, tool_calls, tokens, allocation), depth, rounds)| {
                    Limits {
                        deadline,
                        step,
                        call,
                        model_calls,
                        tool_calls,
                        tokens,
                        allocation,
                        depth,
                        rounds,
                        cost: None,
                    }
                },
            )
    }
}

fn generate_task() -> impl Strategy<Value = TaskSpec> {
    let format_name = |kind: &str, is_other: bool| is_other.then(|| format!("other-{kind}"));
    (weighted_bool(0.4), weighted_bool(0.3), weighted_bool(0.3)).prop_map(move |(user, thread, overlap)| {
        TaskSpec {
            user: format_name("user", user),
            thread: format_name("thread", thread),
            overlap,
            ..TaskSpec::default()
        }
    })
}

/// True with `probability`. It shrinks to false.
fn weighted_bool(probability: f64) -> impl Strategy<Value = bool> {
    proptest::bool::weighted(probability)
}

/// `Some` with `probability`. It shrinks to `None`.
fn weighted_option<T: std::fmt::Debug>(
    probability: f64,
    value: impl Strategy<Value = T>,
) -> impl Strategy<Value = Option<T>> {
    (weighted_bool(probability), value).prop_map(|(is_some, value)| is_some.then_some(value))
}

fn generate_seconds(options: &'static [u64]) -> impl Strategy<Value = Millis> {
    sample::select(options).prop_map(Millis::seconds)
}
