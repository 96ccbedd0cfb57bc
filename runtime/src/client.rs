//! The model client of one conversation, with its history, retries and timeout.

use std::time::Duration;

use stormlab_ports::{ModelError, Reply, Request, StopReason};

use crate::budget::Budget;
use crate::failure::{Failure, Limit};
use crate::run::Run;

const MAX_ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);

pub struct Client<'a> {
    run: &'a Run,
    timeout: Duration,
    /// The next request to send. The conversation appends to its history.
    pub request: Request,
    #[cfg(feature = "defects")]
    shared_history: Option<crate::defect::SharedHistory>,
}

impl<'a> Client<'a> {
    pub fn new(run: &'a Run, timeout: Duration, request: Request) -> Self {
        Self {
            run,
            timeout,
            request,
            #[cfg(feature = "defects")]
            shared_history: is_defect_enabled!(run, SharedClient).then(|| run.defects.shared_history()),
        }
    }

    /// Makes one model call, with retries. A truncated, refused or empty reply is a failure.
    pub async fn call_model(&mut self, budget: &Budget) -> Result<Reply, Failure> {
        #[cfg(feature = "defects")]
        if let Some(shared_history) = &mut self.shared_history {
            shared_history.merge(&mut self.request.messages);
        }

        let _permit = budget.charge_model_call(self.run)?;
        let reply = self.run.run_with_timeout(Limit::Call, self.timeout, self.send(budget)).await?;
        budget.add_usage(reply.usage);
        match reply.stop {
            StopReason::Length
            | StopReason::ContextWindow
            | StopReason::MalformedOutput
            | StopReason::Paused => Err(Failure::Truncated),
            StopReason::Refusal | StopReason::ContentFilter => Err(Failure::Refused),
            StopReason::End if reply.calls.is_empty() && reply.text.trim().is_empty() => Err(Failure::Empty),
            StopReason::End => Ok(reply),
        }
    }

    async fn send(&self, budget: &Budget) -> Result<Reply, Failure> {
        let mut attempt = 1;
        loop {
            self.run.block_if_stopping().await;
            budget.check_usage(&self.run.graph.plan.limits)?;
            let error = match self.run.model.complete(&self.request).await {
                Err(error) if error.is_transient() && attempt < MAX_ATTEMPTS => error,
                reply => return reply.map_err(Failure::Model),
            };
            tracing::debug!(attempt, %error, "retrying");
            let retry_delay = match error {
                ModelError::RateLimited { retry_after, .. } => retry_after.into(),
                _ => Duration::ZERO,
            };
            self.run.sleep(retry_delay.max(FIRST_BACKOFF * (1 << (attempt - 1)))).await;
            attempt += 1;
        }
    }
}
