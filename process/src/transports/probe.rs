//! Sends tasks and cancellations to `main` in the application's instrumentation library (the probe). The process should
//! never exit, so an exit is a crash.

use std::collections::VecDeque;

use stormlab_ports::Task;

use super::{DeliveryId, TaskTransport, TransportEvent};
use crate::error::DriverError;
use crate::instance::TargetInstance;
use crate::protocol::DriverMessage;

#[derive(Default)]
pub struct ProbeTransport {
    /// The commands that wait for a restarted process to send `ready`.
    queued_commands: VecDeque<DriverMessage>,
}

impl ProbeTransport {
    fn send_command(&mut self, instance: &mut TargetInstance, command: DriverMessage) {
        match instance.task_connection.filter(|_| self.queued_commands.is_empty()) {
            Some(connection_id) => instance.send_probe_message(connection_id, &command),
            None => self.queued_commands.push_back(command),
        }
    }
}

impl TaskTransport for ProbeTransport {
    fn wait_until_ready(instance: &mut TargetInstance) -> Result<Option<Self>, DriverError> {
        instance.wait_for_first_action()?;
        Ok(instance.task_connection.map(|_| Self::default()))
    }

    fn uses_probe(&self) -> bool {
        true
    }

    fn can_cancel(&self) -> bool {
        true
    }

    fn start_task(
        &mut self,
        instance: &mut TargetInstance,
        id: DeliveryId,
        task: Task,
    ) -> Result<(), DriverError> {
        let start =
            DriverMessage::Start { id, task_id: task.id.clone(), task, preempts: instance.preempts_threads };
        self.send_command(instance, start);
        Ok(())
    }

    fn cancel_task(&mut self, instance: &mut TargetInstance, id: DeliveryId) {
        self.send_command(instance, DriverMessage::Cancel { id });
    }

    fn restart(&mut self, instance: &mut TargetInstance) -> Result<(), DriverError> {
        self.queued_commands.clear();
        instance.restart_process()
    }

    fn poll_event(&mut self, instance: &mut TargetInstance) -> Result<Option<TransportEvent>, DriverError> {
        let Some(connection_id) = instance.task_connection else { return Ok(None) };
        instance.is_starting = false;
        Ok(self.queued_commands.pop_front().map(|command| {
            instance.send_probe_message(connection_id, &command);
            TransportEvent::Sent
        }))
    }
}
