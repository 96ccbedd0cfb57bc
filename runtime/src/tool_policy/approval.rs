//! Requests the approval that a tool call, a delegation or a handoff needs.

use std::time::Duration;

use stormlab_ports::{Approval, Text, matches_condition, name_matches};

use crate::failure::Failure;
use crate::run::Run;

/// The time that the approver has to veto a call.
const VETO_WINDOW: Duration = Duration::from_secs(30);

/// The answers that one tool's approval requests have had in a task.
#[derive(Clone, Copy, Default)]
pub struct ApprovalHistory {
    has_approval: bool,
    has_denial: bool,
}

impl Run {
    /// Fails unless the call of `tool` with `arguments` has the `approval` that it needs.
    pub async fn request_approval(
        &self,
        tool: &Text,
        approval: &Approval,
        arguments: &str,
    ) -> Result<(), Failure> {
        self.block_if_stopping().await;
        let (approver, approvals) = (&self.tool_policy.approver, &self.tool_policy.approvals);
        let get_history = || approvals.lock().get(tool).copied().unwrap_or_default();
        let history = get_history();
        let was_always_approved = history.has_approval && !history.has_denial;
        let is_approved = match approval {
            Approval::Of(other) => {
                let approvals = approvals.lock();
                let has_approval =
                    approvals.iter().any(|(name, history)| history.has_approval && name_matches(other, name));
                return has_approval.then_some(()).ok_or(Failure::Denied);
            }
            Approval::When(condition) if !matches_condition(condition, arguments) => return Ok(()),
            Approval::Required if was_always_approved && is_defect_enabled!(self, ApprovalReused) => true,
            Approval::Standing if was_always_approved => true,
            Approval::Veto if history.has_denial => false,
            Approval::Veto => {
                self.timeout(VETO_WINDOW, approver.approve(tool, arguments)).await.unwrap_or(true)
                    && !get_history().has_denial
            }
            _ => approver.approve(tool, arguments).await,
        };
        let mut approvals = approvals.lock();
        let history = approvals.entry(tool.clone()).or_default();
        history.has_approval |= is_approved;
        history.has_denial |= !is_approved;
        is_approved.then_some(()).ok_or(Failure::Denied)
    }
}
