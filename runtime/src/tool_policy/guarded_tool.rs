//! A tool wrapped with its approval, audit and quota rules.

use std::time::Duration;

use stormlab_ports::{self as ports, Approval, Text, ToolDef, ToolError, WriteStatus};
use tracing::Instrument;

use super::{Quota, QuotaId};
use crate::budget::Budget;
use crate::failure::Failure;
use crate::graph::{AgentId, Tool};
use crate::run::Run;
use crate::scope::Scope;
use crate::task_log::ConversationId;

/// The time that a conversation waits for the status of a failed write (a tool call with a side effect).
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct GuardedTool<'a> {
    run: &'a Run,
    name: &'a Text,
    config: &'a ports::ToolConfig,
    approval: Option<&'a Approval>,
    is_audited: bool,
    quota: Option<QuotaId>,
    is_shared: bool,
}

impl<'a> GuardedTool<'a> {
    /// Binds `tool` for `agent`. Returns the definition to offer to the model, and the guarded tool.
    pub fn bind(tool: &'a Tool, agent: AgentId, scope: &'a Scope) -> (ToolDef, Self) {
        let run = &*scope.run;
        let config = &run.graph.plan.tools[tool.entry];
        let mut guarded_tool = Self {
            run,
            name: &tool.name,
            config,
            approval: config.approval.as_ref(),
            is_audited: config.audit.is_some()
                && !(is_defect_enabled!(run, UnauditedChild) && scope.parent.is_some()),
            quota: (config.max_calls.is_some() || config.rate.is_some())
                .then_some((tool.entry, is_defect_enabled!(run, RateLimitPerAgent).then_some(agent))),
            // The results of a `shared` tool or agent are shown to the task's other agents.
            is_shared: config.shared || run.graph.agents[agent].config.shared,
        };
        let is_unguarded_child = is_defect_enabled!(run, UngovernedChild) && scope.parent.is_some();
        if is_unguarded_child || is_defect_enabled!(run, UngovernedFallback) && scope.in_fallback {
            guarded_tool = Self { approval: None, is_audited: false, quota: None, ..guarded_tool };
        }
        (run.tool_policy.tools.describe(&tool.name), guarded_tool)
    }

    pub fn name(&self) -> &Text {
        self.name
    }

    pub fn is_write(&self) -> bool {
        self.config.effect
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// Runs the tool. A failed write that is known not to have committed is retried once, as a new call.
    pub async fn call(
        &self,
        arguments: &str,
        conversation_id: ConversationId,
        budget: &Budget,
    ) -> Result<Text, Failure> {
        let mut remaining_retries = u32::from(self.is_write());
        loop {
            let span = tracing::info_span!("tool", name = %self.name);
            match self.attempt_call(arguments, conversation_id, budget).instrument(span).await {
                Err(Failure::Tool(_)) if remaining_retries > 0 => remaining_retries -= 1,
                result => return result,
            }
        }
    }

    async fn attempt_call(
        &self,
        arguments: &str,
        conversation_id: ConversationId,
        budget: &Budget,
    ) -> Result<Text, Failure> {
        let (run, tool_policy) = (self.run, &self.run.tool_policy);
        if let Some(approval) = self.approval {
            // Do not request approval for a call that the quota would reject.
            self.with_quota(Quota::check_limits)?;
            run.request_approval(self.name, approval, arguments).await?;
        }
        run.block_if_stopping().await;
        self.with_quota(Quota::charge_call)?;
        let _permit = budget.charge_tool_call(run)?;
        if self.is_audited {
            tool_policy.audit.record(self.name, arguments);
        }
        if !self.is_write() {
            return self.execute(arguments, None).await.map_err(Failure::Tool);
        }

        // The write is logged as unknown before it starts, so that it is reported even if the task is cancelled.
        let (effect, key) = run.task_log.lock().begin_effect(conversation_id, self.name, arguments);
        match self.execute(arguments, Some(&key)).await {
            Ok(result) => {
                run.task_log.lock().set_effect_status(effect, WriteStatus::Committed);
                Ok(result)
            }
            Err(error) if is_defect_enabled!(run, BlindRetry) => Err(Failure::Tool(error)),
            Err(error) => {
                resolve_failed_write(run.reconcile_effect(effect, &key, RECONCILE_TIMEOUT).await, error)
            }
        }
    }

    /// Executes the tool under its `timeout`.
    async fn execute(&self, arguments: &str, key: Option<&str>) -> Result<Text, ToolError> {
        let execution = self.run.tool_policy.tools.execute(self.name, arguments, key);
        let Some(time_limit) = self.config.timeout else { return execution.await };
        let build_error = || ToolError(format!("it timed out after {time_limit}").into());
        self.run.timeout(time_limit.into(), execution).await.ok_or_else(build_error)?
    }

    fn with_quota(
        &self,
        apply: fn(&mut Quota, &ports::ToolConfig, Duration) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.quota.map_or(Ok(()), |id| {
            apply(
                self.run.tool_policy.quotas.lock().entry(id).or_default(),
                self.config,
                self.run.get_elapsed_time(),
            )
        })
    }
}

fn resolve_failed_write(write_status: WriteStatus, error: ToolError) -> Result<Text, Failure> {
    tracing::warn!(commit = ?write_status, %error, "write failed");
    match write_status {
        WriteStatus::Committed => {
            Ok("The call took effect, but its result was lost. Do not repeat it.".into())
        }
        WriteStatus::Absent => Err(Failure::Tool(error)),
        WriteStatus::Unknown => Err(Failure::Uncertain(error)),
    }
}
