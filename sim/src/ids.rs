//! Typed indexes into the tables of one run.

macro_rules! define_ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        $(oxc_index::define_index_type! { $(#[$doc])* pub struct $name = u32; })*
    };
}

define_ids! {
    /// A task, counted from 0.
    TaskId,
    /// A model call, tool execution or approval request, in the order in which they started.
    OperationId,
    /// A conversation.
    ConversationId,
    /// A tool call in a reply of the model.
    ToolCallId,
}

impl TaskId {
    /// The task's number in scripts and reports, counted from 1.
    pub fn number(self) -> u32 {
        self.raw() + 1
    }
}
