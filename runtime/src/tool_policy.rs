//! Enforces the approval, audit and quota rules of tools. The `Tools` interface is private to this module, so no call
//! can bypass them.

mod approval;
pub mod guarded_tool;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use stormlab_ports::{self as ports, Approver, Audit, Ports, Rate, Text, Tools, WriteStatus};

use self::approval::ApprovalHistory;
use crate::failure::{Failure, Limit};
use crate::graph::AgentId;
use crate::run::Run;
use crate::task_log::EffectId;

/// The approval state and quotas of a task, shared by all of its agents.
pub struct ToolPolicyEnforcer {
    tools: Arc<dyn Tools>,
    approver: Arc<dyn Approver>,
    audit: Arc<dyn Audit>,
    approvals: Mutex<FxHashMap<Text, ApprovalHistory>>,
    quotas: Mutex<FxHashMap<QuotaId, Quota>>,
}

type QuotaId = (usize, Option<AgentId>);

impl ToolPolicyEnforcer {
    pub fn new(Ports { tools, approver, audit, .. }: Ports) -> Self {
        Self { tools, approver, audit, approvals: Mutex::default(), quotas: Mutex::default() }
    }
}

impl Run {
    /// Queries the status of every write (a tool call with a side effect) whose status is unknown.
    pub async fn reconcile_all_effects(&self) {
        let (uncertain_effects, time_limit) =
            (self.task_log.lock().list_uncertain_effects(), self.graph.limits.reconcile_timeout);
        join_all(
            uncertain_effects.iter().map(|(effect, key)| self.reconcile_effect(*effect, key, time_limit)),
        )
        .await;
    }

    async fn reconcile_effect(&self, effect: EffectId, key: &str, time_limit: Duration) -> WriteStatus {
        let write_status = self
            .timeout(time_limit, self.tool_policy.tools.reconcile(key))
            .await
            .unwrap_or(WriteStatus::Unknown);
        self.task_log.lock().set_effect_status(effect, write_status);
        write_status
    }
}

/// The task's running time at the start of each of a tool's executions, oldest first.
#[derive(Default)]
struct Quota(Vec<Duration>);

impl Quota {
    fn check_limits(&mut self, config: &ports::ToolConfig, now: Duration) -> Result<(), Failure> {
        let exceeds_rate = |Rate { calls, per }| {
            let oldest_index = self.0.len().checked_sub(calls as usize);
            oldest_index.is_some_and(|oldest_index| {
                self.0.get(oldest_index).is_none_or(|&start| now.saturating_sub(start) <= per.into())
            })
        };
        if config.max_calls.is_some_and(|max| self.0.len() >= max as usize) {
            Err(Failure::LimitReached(Limit::MaxCalls))
        } else if config.rate.is_some_and(exceeds_rate) {
            Err(Failure::LimitReached(Limit::Rate))
        } else {
            Ok(())
        }
    }

    fn charge_call(&mut self, config: &ports::ToolConfig, now: Duration) -> Result<(), Failure> {
        self.check_limits(config, now).map(|()| self.0.push(now))
    }
}
