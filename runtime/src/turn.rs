//! Executes the tool calls of one reply: reads and delegations concurrently, then writes (tools with a side effect) in
//! order.

use futures_util::future::join_all;
use stormlab_ports::Text;

use crate::budget::Budget;
use crate::failure::Failure;
use crate::flow;
use crate::scope::{Parent, Scope};
use crate::tool_policy::guarded_tool::GuardedTool;
use crate::tool_registry::{Action, Delegation};

/// The result that the model gets for one tool call.
#[derive(Default)]
pub struct CallResult {
    pub text: Text,
    /// Whether the call succeeded with a result that is new to the task.
    pub is_new: bool,
}

impl CallResult {
    fn without_progress(text: impl Into<Text>) -> Self {
        Self { text: text.into(), is_new: false }
    }
}

pub struct Turn<'a> {
    pub scope: &'a Scope,
    /// This conversation, as the parent of its children.
    pub parent: Parent,
    pub budget: &'a Budget,
}

impl Turn<'_> {
    /// Returns one result for each action. A failed call is also a result; only an exhausted budget is an error.
    pub async fn execute_actions(&self, actions: &[Action<'_>]) -> Result<Vec<CallResult>, Failure> {
        let mut sub_budgets = self.split_budget(actions).into_iter();
        let start_action = |action| {
            self.execute_unless_write(
                action,
                matches!(action, Action::Delegate(_)).then(|| sub_budgets.next()).flatten(),
            )
        };
        let mut results =
            join_all(actions.iter().map(start_action)).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        for (action, result) in actions.iter().zip(&mut results) {
            if let Action::Tool(tool, arguments) = action
                && tool.is_write()
            {
                *result = self.call_tool(tool, arguments).await?;
            }
        }
        Ok(results)
    }

    /// Returns one budget for each delegation in `actions`.
    fn split_budget(&self, actions: &[Action<'_>]) -> Vec<Budget> {
        let get_estimate = |action: &Action| match action {
            Action::Delegate(delegation) => Some(delegation.estimate),
            _ => None,
        };
        let estimates: Vec<_> = actions.iter().filter_map(get_estimate).collect();
        self.scope.budget.split(&self.scope.run, estimates.into_iter())
    }

    /// Executes `action` unless it is a write.
    async fn execute_unless_write(
        &self,
        action: &Action<'_>,
        sub_budget: Option<Budget>,
    ) -> Result<CallResult, Failure> {
        Ok(match (action, sub_budget) {
            (Action::Tool(tool, arguments), _) if !tool.is_write() => self.call_tool(tool, arguments).await?,
            (Action::Delegate(delegation), Some(sub_budget)) => self.delegate(delegation, sub_budget).await,
            // The `top_up` tool requests more model calls for this agent.
            (Action::RequestBudget(reason), _) => {
                self.scope
                    .run
                    .task_log
                    .lock()
                    .record_budget_request(self.parent.conversation_id, Some(reason.clone()));
                CallResult::without_progress(format!(
                    "{} more model calls are reserved for you.",
                    self.budget.refill_reserve()
                ))
            }
            (Action::Reject(reason), _) => CallResult::without_progress(format!("Error: {reason}")),
            _ => CallResult::default(),
        })
    }

    async fn call_tool(&self, tool: &GuardedTool<'_>, arguments: &str) -> Result<CallResult, Failure> {
        let (run, conversation_id) = (&self.scope.run, self.parent.conversation_id);
        let result = tool.call(arguments, conversation_id, self.budget).await;
        let is_new = run.task_log.lock().record_tool_result(conversation_id, tool.name(), &result);
        match result {
            Ok(text) => {
                if tool.is_shared() {
                    run.working_memory.write(conversation_id, tool.name(), &text);
                }
                Ok(CallResult { text, is_new })
            }
            Err(failure) if failure.is_over_budget() => Err(failure),
            Err(failure) => Ok(CallResult::without_progress(format!("Error: {failure}"))),
        }
    }

    /// Runs a delegation. A child's failure is returned to the parent as a tool error.
    async fn delegate(&self, delegation: &Delegation<'_>, sub_budget: Budget) -> CallResult {
        let run = &self.scope.run;
        let step_result = flow::run_step(&delegation.step, self.scope.child(self.parent, sub_budget)).await;
        let is_new = step_result
            .agent_results
            .iter()
            .flat_map(|agent_result| &agent_result.answer)
            .any(|answer| answer.is_new);
        // `safe_result` is the configured text that replaces a failed child's error.
        let text = match (&step_result.result, delegation.safe_result) {
            (Ok(answer), _) if step_result.agent_results.len() == 1 => answer.clone(),
            (Ok(_), _) => step_result.format_summary(&run.graph),
            (Err(_), Some(safe_result)) => safe_result.into(),
            (Err(step_failure), None) => {
                let mut text =
                    format!("Error: {}\n{}", step_failure.failure, step_result.format_summary(&run.graph));
                text.extend(step_failure.tool_results.iter().map(|result| format!("\n{result}")));
                text.into()
            }
        };
        CallResult { text, is_new }
    }
}
