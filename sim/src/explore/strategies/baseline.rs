//! Seed 0 is the baseline run, which has no injected fault.

use super::{SearchContext, SearchStrategy, SeedScript};
use crate::target::TargetError;

pub(super) struct Baseline;

impl SearchStrategy for Baseline {
    fn build_script(&self, _: &SearchContext<'_>, seed: u64) -> Result<Option<SeedScript>, TargetError> {
        Ok((seed == 0).then(SeedScript::default))
    }
}
