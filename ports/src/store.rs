//! The durable store, in which a runtime keeps the state that must survive a crash.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{BoxFuture, Text};

/// Append-only logs that outlive the runtime's process.
pub trait Store: Send + Sync {
    /// Appends `entry` to the log `key`. The entry is durable when this returns.
    fn append(&self, key: &str, entry: Text);

    /// Returns the entries of the log `key`, oldest first.
    fn read(&self, key: &str) -> Vec<Text>;

    /// Waits for an exclusive lock on `key`. Dropping the guard releases the lock, and so does a crash.
    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Box<dyn Send + Sync>>;
}

/// A [`Store`] that lasts as long as this value.
#[derive(Debug, Default)]
pub struct InMemoryStore {
    logs: Mutex<BTreeMap<String, Vec<Text>>>,
    locks: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Store for InMemoryStore {
    fn append(&self, key: &str, entry: Text) {
        self.logs.lock().entry(key.into()).or_default().push(entry);
    }

    fn read(&self, key: &str) -> Vec<Text> {
        self.logs.lock().get(key).cloned().unwrap_or_default()
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Box<dyn Send + Sync>> {
        let lock = self.locks.lock().entry(key.into()).or_default().clone();
        Box::pin(async move { Box::new(lock.lock_owned().await) as _ })
    }
}
