//! Working memory, through which the agents of a task share tool results.

use parking_lot::Mutex;
use stormlab_ports::Text;

use crate::task_log::ConversationId;

#[derive(Default)]
pub struct WorkingMemory(Mutex<Vec<(ConversationId, Text)>>);

impl WorkingMemory {
    pub fn write(&self, author: ConversationId, tool: &str, result: &str) {
        self.0.lock().push((author, format!("Another agent's call of {tool} returned: {result}").into()));
    }

    /// Returns the entries of other conversations from `cursor` on, and advances `cursor` to the end.
    pub fn read(&self, reader: ConversationId, cursor: &mut usize) -> Vec<Text> {
        let entries = self.0.lock();
        let unread = &entries[std::mem::replace(cursor, entries.len())..];
        unread.iter().filter(|(author, _)| *author != reader).map(|(_, entry)| entry.clone()).collect()
    }
}
