//! Detects an id that a history repeats more often than the mock sent it.

use rustc_hash::FxHashMap;
use stormlab_ports::Text;

use super::cache::GenerationalCache;

/// How often the mock has sent each recent id. Ids repeat for identical requests, and when a test makes the model reuse
/// its tool call ids (`reuses-ids`).
#[derive(Default)]
pub(super) struct SentIds(GenerationalCache<Text, u32, { 4 << 20 }>);

impl SentIds {
    pub fn add(&mut self, id: &Text) {
        let count = self.0.get(id).map_or(1, |count| count.saturating_add(1));
        self.0.insert(id.clone(), count, id.len());
    }

    pub fn contains(&mut self, id: &Text) -> bool {
        self.0.get(id).is_some()
    }

    /// Returns the first of `ids` that the client has duplicated.
    pub fn find_duplicate<'a>(&mut self, mut ids: impl Iterator<Item = &'a Text>) -> Option<&'a Text> {
        let mut counts = FxHashMap::<&Text, u32>::default();
        ids.find(|&id| {
            let count = counts.entry(id).or_default();
            *count += 1;
            *count > 1 && self.0.get(id).is_none_or(|sent_count| *count > *sent_count)
        })
    }
}
