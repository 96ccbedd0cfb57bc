//! The size limits of a scenario file.

use serde_saphyr::Options;

pub(super) const MAX_BYTES: u64 = 8 << 20;
const MAX_NODES: usize = 1_000_000;
pub(super) const LIMIT_EXCEEDED_MESSAGE: &str = "this exceeds a limit: a file may nest 64 deep, and hold a million nodes and \
                                 64 MiB of text once its aliases are expanded";

/// Parser options that enforce the stated limits and no others. By default, the parser refuses an anchor that is used a
/// hundred times.
pub(super) fn build_yaml_options() -> Options {
    // A list or a mapping has an event for each end.
    let max_events = 2 * MAX_NODES + 4;
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 64,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: 64 << 20,
            max_events: max_events + MAX_NODES,
            max_recorded_anchor_events: max_events,
            max_aliases: MAX_NODES,
            max_anchors: MAX_NODES,
            max_merge_keys: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: max_events },
    }
}
