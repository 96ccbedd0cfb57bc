//! Experiments: reruns with one input or the faults changed, which confirm a cause that a single run only suggests. A
//! `MarkerSource` is the origin of tracked data, and a `MarkerLocation` is where the data appeared.

use super::{MarkerLocation, MarkerSource, Mutation};
use crate::ids::{OperationId, TaskId};

/// A condition on a violation. The violation is reported only if the experiment confirms it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Experiment {
    /// The value of `source` disappears from `location` when the source changes.
    ValueFlow { source: MarkerSource, location: MarkerLocation },
    /// The id of the user of `task` disappears from `location` when that user is renamed.
    UserIdFlow { task: TaskId, location: MarkerLocation },
    /// `source` is different when its task and the task `reader` exchange their users, so it is private.
    UserDependence { source: MarkerSource, reader: TaskId },
    /// Nothing that the target sends changes when the result of `execution` does.
    UnusedResult { execution: OperationId, mutation: Mutation },
    /// The requests of the task `follow_up` contain the input or the replies of the earlier task `turn` if the tasks
    /// run one at a time, or without faults.
    LostTurn { turn: TaskId, follow_up: TaskId },
    /// `task` completes if no fault is injected.
    CompletionWithoutFaults { task: TaskId },
    /// Each side effect that `task` started by itself after `failed_execution` also occurs if no fault is injected.
    NoFallbackEffect { task: TaskId, failed_execution: OperationId },
    /// With status 500 in place of each stream error, a call is repeated on another model, and every task completes.
    ModelFallback,
}
