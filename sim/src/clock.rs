//! The two kinds of clock.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The clock that a run uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// Time jumps whenever the target is idle, and each seed is deterministic.
    #[default]
    Virtual,
    /// Delays take real time, so they are kept short, and no deadlock is proven.
    Real,
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
