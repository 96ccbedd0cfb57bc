//! The frontier of a run: the injection points at which coverage-guided search adds faults, because the baseline
//! (fault-free) run lacks them or reaches them in another abstract state (after other kinds of failure or repetition).

use std::collections::BTreeMap;

use stormlab_mock_model::script::{ScriptEntry, Selector};

use super::abstract_state::AbstractState;
use super::injection_points::InjectionPoints;
use crate::run::Run;

/// A frontier keeps this many agents, turns and tools for each state, so that its size does not grow with the run.
const MAX_POINTS_PER_STATE: usize = 8;

/// The new injection points of a run, grouped by their abstract state and by whether the baseline run has them. The only
/// setup script of each group is the script of that run.
pub(super) type Frontier = BTreeMap<(AbstractState, bool), InjectionPoints>;

impl InjectionPoints {
    /// The frontier of `run`, whose script is `script`, if these are the points of the baseline run.
    pub fn find_frontier(&self, script: &[ScriptEntry], run: &Run) -> Frontier {
        let Self { agents, turns, tools, .. } = Self::from_run_with_states(run);
        let mut frontier = Frontier::new();
        self.add_new_points(
            &mut frontier,
            agents,
            |agent| (&agent.selector, agent.state),
            |group| &mut group.agents,
        );
        self.add_new_points(
            &mut frontier,
            turns,
            |turn| (&turn.selector, turn.state),
            |group| &mut group.turns,
        );
        self.add_new_points(
            &mut frontier,
            tools,
            |tool| (&tool.selector, tool.state),
            |group| &mut group.tools,
        );
        for group in frontier.values_mut() {
            group.setup_scripts.push(script.to_vec());
        }
        frontier
    }

    /// Adds each of `points` that is not among these points to the list that `get_list` selects in its group.
    fn add_new_points<P>(
        &self,
        frontier: &mut Frontier,
        points: Vec<P>,
        get_key: fn(&P) -> (&Selector, AbstractState),
        get_list: fn(&mut Self) -> &mut Vec<P>,
    ) {
        for point in points {
            let (selector, state) = get_key(&point);
            let known_states = self.get_reached_states(selector);
            if known_states.is_none_or(|states| !states.contains(&state)) {
                let list = get_list(frontier.entry((state, known_states.is_some())).or_default());
                if list.len() < MAX_POINTS_PER_STATE {
                    list.push(point);
                }
            }
        }
    }
}
