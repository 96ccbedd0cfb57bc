//! Counts the tool calls of one conversation.

use rustc_hash::FxHashMap;
use stormlab_ports::Text;

/// How often a conversation has called each tool, and which tool it called last.
#[derive(Clone, Debug, Default)]
pub struct ToolCallCounts {
    counts: FxHashMap<Text, u32>,
    last_tool: Option<Text>,
}

impl ToolCallCounts {
    /// Counts one more call to `tool`.
    pub fn add_call(&mut self, tool: Text) {
        *self.counts.entry(tool.clone()).or_default() += 1;
        self.last_tool = Some(tool);
    }

    pub(crate) fn count_calls(&self, tool: &str) -> u32 {
        self.counts.get(tool).copied().unwrap_or(0)
    }

    pub(crate) fn last_tool(&self) -> Option<&str> {
        self.last_tool.as_deref()
    }
}

impl FromIterator<Text> for ToolCallCounts {
    fn from_iter<I: IntoIterator<Item = Text>>(tools: I) -> Self {
        let mut counts = Self::default();
        for tool in tools {
            counts.add_call(tool);
        }
        counts
    }
}
