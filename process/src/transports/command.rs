//! Runs the application's command as one task, if it does not take tasks through the instrumentation library (the
//! probe) or over HTTP. Its arguments or its standard input hold the task, and its exit status is the outcome.

use std::collections::VecDeque;

use stormlab_ports::{Outcome, Status, Task, Text};
use stormlab_sim::TargetCommand;

use super::{DeliveryId, ProcessExit, TaskTransport, TransportEvent};
use crate::error::DriverError;
use crate::instance::TargetInstance;
use crate::placeholders::{expand_placeholders, list_task_values};

#[derive(Default)]
pub struct CommandTransport {
    /// The id of the one task, once it has started.
    task_id: Option<Text>,
    running_delivery: Option<DeliveryId>,
    /// The later deliveries (handovers of the same task, after a restart or as a duplicate). Each gets a new process
    /// when the one before has ended.
    queued_deliveries: VecDeque<DeliveryId>,
}

impl TaskTransport for CommandTransport {
    fn prepare_command(target_command: &mut TargetCommand, first_task: &Task) {
        for text in target_command.command.iter_mut().chain(&mut target_command.stdin) {
            *text = expand_placeholders(text, &list_task_values(first_task));
        }
    }

    /// The process has had its task since it was launched, so there is nothing to wait for.
    fn wait_until_ready(_: &mut TargetInstance) -> Result<Option<Self>, DriverError> {
        Ok(Some(Self::default()))
    }

    fn can_cancel(&self) -> bool {
        false
    }

    fn start_task(&mut self, _: &mut TargetInstance, id: DeliveryId, task: Task) -> Result<(), DriverError> {
        match &self.task_id {
            None => (self.task_id, self.running_delivery) = (Some(task.id), Some(id)),
            Some(task_id) if *task_id == task.id => self.queued_deliveries.push_back(id),
            Some(_) => {
                let advice =
                    "Pass its handler to `stormlab.main` before it calls the model, or set `target.http`";
                return Err(DriverError::InvalidTarget(format!(
                    "a target with no probe takes only one task. {advice}"
                )));
            }
        }
        Ok(())
    }

    fn restart(&mut self, _: &mut TargetInstance) -> Result<(), DriverError> {
        self.running_delivery = None;
        self.queued_deliveries.clear();
        Ok(())
    }

    fn poll_event(&mut self, instance: &mut TargetInstance) -> Result<Option<TransportEvent>, DriverError> {
        if self.running_delivery.is_some() || self.queued_deliveries.is_empty() {
            return Ok(None);
        }
        self.running_delivery = self.queued_deliveries.pop_front();
        instance.kill_processes()?;
        instance.restart_process()?;
        Ok(Some(TransportEvent::Sent))
    }

    /// Termination by a signal is a crash.
    fn take_outcome_on_exit(&mut self, exit: &ProcessExit) -> Option<(DeliveryId, Outcome)> {
        let outcome = match exit.status.code()? {
            0 => Outcome::new(Status::Complete, &exit.stdout),
            _ => Outcome::new(Status::Failed, &exit.description),
        };
        Some((self.running_delivery.take()?, outcome))
    }
}
