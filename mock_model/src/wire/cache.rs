//! A size-bounded map that evicts entries which were not used recently.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// The estimated size of an entry beyond the `size_bytes` passed to `insert`.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// Retains the most recently used `GENERATION_BYTES` of entries, and at most about twice that size.
///
/// Each map holds values with their sizes in bytes. When `young_generation` is full it replaces `old_generation`,
/// whose entries are evicted. `get` moves an entry back to `young_generation`.
pub(super) struct GenerationalCache<K, V, const GENERATION_BYTES: usize> {
    young_generation: FxHashMap<K, (V, usize)>,
    old_generation: FxHashMap<K, (V, usize)>,
    young_generation_bytes: usize,
}

impl<K, V, const GENERATION_BYTES: usize> Default for GenerationalCache<K, V, GENERATION_BYTES> {
    fn default() -> Self {
        Self {
            young_generation: FxHashMap::default(),
            old_generation: FxHashMap::default(),
            young_generation_bytes: 0,
        }
    }
}

impl<K: Hash + Eq, V, const GENERATION_BYTES: usize> GenerationalCache<K, V, GENERATION_BYTES> {
    pub fn insert(&mut self, key: K, value: V, size_bytes: usize) {
        if self.young_generation_bytes >= GENERATION_BYTES {
            self.old_generation = std::mem::take(&mut self.young_generation);
            self.young_generation_bytes = 0;
        }
        self.young_generation_bytes += size_bytes + ENTRY_OVERHEAD_BYTES;
        if let Some((_, replaced_size_bytes)) = self.young_generation.insert(key, (value, size_bytes)) {
            self.young_generation_bytes -= replaced_size_bytes + ENTRY_OVERHEAD_BYTES;
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.get(key)?;
        let (value, size_bytes) = self.young_generation.remove(key)?;
        self.young_generation_bytes -= size_bytes + ENTRY_OVERHEAD_BYTES;
        self.old_generation.remove(key);
        Some(value)
    }

    pub fn get(&mut self, key: &K) -> Option<&V> {
        if let Some((key, (value, size_bytes))) = self.old_generation.remove_entry(key)
            && !self.young_generation.contains_key(&key)
        {
            self.insert(key, value, size_bytes);
        }
        self.young_generation.get(key).map(|(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_unused_entries_and_keeps_recently_used_ones() {
        let mut cache = GenerationalCache::<u32, (), 10_000>::default();
        for key in 0..1000 {
            cache.insert(key, (), 1000);
            assert!(cache.get(&0).is_some());
            assert!(cache.young_generation.len() + cache.old_generation.len() <= 20);
        }
        assert!(cache.get(&1).is_none());
        assert!(cache.get(&995).is_some());
    }
}
