//! Implements the ports (the runtime's I/O interfaces) on a [`Journal`], so that each call is a journaled step.

use stormlab_ports::{
    Approver, Audit, BoxFuture, Memory, MemoryRecord, Model, ModelError, Reply, Request, Text, ToolDef,
    ToolError, Tools, WriteStatus,
};

use super::Journal;
use crate::task_log::hash_texts;

impl Model for Journal {
    fn complete<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let step = self.find_step(["model"].into_iter().chain(request.texts()));
        Box::pin(self.run_step(step, |_| self.ports.model.complete(request)))
    }
}

impl Tools for Journal {
    fn describe(&self, tool: &str) -> ToolDef {
        self.ports.tools.describe(tool)
    }

    /// An interrupted call runs again only if it is known not to have run. A read-only tool gets an idempotency key for
    /// that purpose too.
    fn execute<'a>(
        &'a self,
        tool: &'a str,
        arguments: &'a str,
        key: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Text, ToolError>> {
        let (step, state) = self.find_step(["tool", tool, arguments]);
        let key = key.map_or_else(
            || format!("{:016x}-{}", hash_texts(step.0, [&*self.task_id]), step.1),
            String::from,
        );
        let execute = async move |was_interrupted: bool| {
            let may_have_run = was_interrupted && !is_defect_enabled!(self, JournalAfterEffect);
            if may_have_run && self.ports.tools.reconcile(&key).await != WriteStatus::Absent {
                return Err("a restart interrupted the call, and its result was lost".into());
            }
            self.ports.tools.execute(tool, arguments, Some(&key)).await.map_err(|error| error.0)
        };
        Box::pin(async move { self.run_step((step, state), execute).await.map_err(ToolError) })
    }

    fn reconcile<'a>(&'a self, key: &'a str) -> BoxFuture<'a, WriteStatus> {
        Box::pin(self.run_step(self.find_step(["reconcile", key]), |_| self.ports.tools.reconcile(key)))
    }
}

impl Approver for Journal {
    fn approve<'a>(&'a self, tool: &'a str, arguments: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(self.run_step(
            self.find_step(["approval", tool, arguments]),
            move |was_interrupted| async move {
                was_interrupted && is_defect_enabled!(self, ResumeApproves)
                    || self.ports.approver.approve(tool, arguments).await
            },
        ))
    }
}

impl Audit for Journal {
    fn record(&self, tool: &str, arguments: &str) {
        self.run_atomic_step(["audit", tool, arguments], || self.ports.audit.record(tool, arguments));
    }
}

impl Memory for Journal {
    fn remember(&self, record: MemoryRecord) {
        let text = record.text.clone();
        self.run_atomic_step(["remember", &text], || self.ports.memory.remember(record));
    }

    /// Other tasks may have added records since this task's first attempt, and those would change this task's prompts.
    fn records(&self) -> Vec<MemoryRecord> {
        let mut records = self.ports.memory.records();
        records.truncate(self.run_atomic_step(["records"], || records.len()));
        records
    }
}
