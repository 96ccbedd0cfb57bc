//! Advances the application under test (the target) from its launch, or from its snapshot (its suspended processes,
//! which are forked for each run), to the start of a run.

use stormlab_mock_model::ResponseEvent;
use stormlab_ports::{Millis, Reply};
use stormlab_sim::Clock;

use super::TargetInstance;
use super::processes::send_warmup_signal;
use super::snapshot::SnapshotPolicy;
use super::tree_state::SnapshotPoint;
use crate::error::DriverError;
use crate::protocol::{DriverMessage, ProbeMessage, find_fixed_result};
use crate::servers::model::Event;

/// How long a target may take to call the model or the probe (its instrumentation library), on its own clock.
const STARTUP_TIMEOUT: Millis = Millis::seconds(600);
/// How long timers from start-up may run before the first task.
const STARTUP_TIMER_DURATION: Millis = Millis::seconds(10);

impl TargetInstance {
    /// Runs start-up, or forks the snapshot, and waits for the target's first action. If the action is a call of the
    /// probe's `main`, it sets `task_connection`.
    pub fn wait_for_first_action(&mut self) -> Result<(), DriverError> {
        match (self.fork_snapshot()?, self.options.clock_kind) {
            (Some(SnapshotPoint::Probe(connection_id)), Clock::Virtual) => {
                self.task_connection = Some(connection_id)
            }
            _ => self.run_startup()?,
        }
        self.is_starting = false;
        Ok(())
    }

    fn run_startup(&mut self) -> Result<(), DriverError> {
        let (deadline, clock_kind) = (self.process.clock.now() + STARTUP_TIMEOUT, self.options.clock_kind);
        loop {
            self.wait_during_startup()?;
            let is_past_deadline = self.process.clock.now() >= deadline;
            match (self.pending_events.probe.front(), self.pending_events.exit) {
                (Some(&(connection_id, Some(ProbeMessage::CanFork { process }))), _)
                    if clock_kind == Clock::Real =>
                {
                    self.pending_events.probe.pop_front();
                    if self.try_create_snapshot(process, SnapshotPoint::Probe(connection_id))? {
                        return self.wait_for_first_action();
                    }
                    self.probe_server.send(connection_id, &DriverMessage::Acknowledged);
                }
                (Some(&(connection_id, Some(ProbeMessage::Ready { process }))), _) => {
                    self.handle_probe_startup();
                    if clock_kind == Clock::Virtual {
                        self.run_startup_timers()?;
                        if self.try_create_snapshot(process, SnapshotPoint::Probe(connection_id))? {
                            return self.wait_for_first_action();
                        }
                    }
                    self.handler_process.get_or_insert(process);
                    return Ok(());
                }
                (Some((_, Some(ProbeMessage::CanFork { .. }))), _) => _ = self.handle_probe_startup(),
                (None, Some(status)) if !status.success() && self.pending_events.model.is_empty() => {
                    return Err(DriverError::InvalidTarget(format!(
                        "the target cannot start: it ended with {status}"
                    )));
                }
                _ if !self.pending_events.is_empty() => return Ok(()),
                _ if is_past_deadline || self.process.clock.find_wake_time().is_none() => {
                    return match self.process.preload.get_other_listening_port() {
                        Some(port) => Err(DriverError::UndeclaredService(port)),
                        // A timeout is an error only on the real clock, where start-up itself can be slow.
                        None if clock_kind == Clock::Virtual => Ok(()),
                        None => Err(DriverError::InvalidTarget(format!(
                            "the target cannot start: no model or probe call in {STARTUP_TIMEOUT}"
                        ))),
                    };
                }
                _ => _ = self.process.clock.advance(Millis::ZERO, deadline)?,
            }
        }
    }

    /// Handles the next probe message if it is `CanFork` or `Ready`, and takes no snapshot. Returns whether it was.
    pub fn handle_probe_startup(&mut self) -> bool {
        match self.pending_events.probe.front() {
            Some(&(connection_id, Some(ProbeMessage::CanFork { .. }))) => {
                self.probe_server.send(connection_id, &DriverMessage::Acknowledged);
            }
            Some(&(connection_id, Some(ProbeMessage::Ready { .. }))) => {
                self.task_connection = Some(connection_id)
            }
            _ => return false,
        }
        self.pending_events.probe.pop_front().is_some()
    }

    /// Waits until the target is quiescent, and acknowledges its probe's notifications. Memory writes and audit records
    /// during start-up belong to no task, so they are discarded.
    fn wait_during_startup(&mut self) -> Result<(), DriverError> {
        use ProbeMessage::{Assert, Audit, Tools, WriteMemory};
        self.wait_until_quiescent()?;
        while let Some((connection_id, message)) = self.pending_events.probe.pop_front_if(|(_, message)| {
            matches!(message, None | Some(WriteMemory(_) | Audit(_) | Assert { .. } | Tools { .. }))
        }) {
            self.startup_messages
                .extend(message.filter(|message| matches!(message, Assert { .. } | Tools { .. })));
            self.send_probe_message(connection_id, &DriverMessage::Acknowledged);
            self.wait_until_quiescent()?;
        }
        Ok(())
    }

    /// Lets timers from start-up fire once, instead of in every run. Node runs its garbage collector on such a timer.
    fn run_startup_timers(&mut self) -> Result<(), DriverError> {
        let deadline = self.process.clock.now() + STARTUP_TIMER_DURATION;
        self.wait_during_startup()?;
        while self.pending_events.is_empty()
            && self.process.clock.find_wake_time().is_some()
            && self.process.clock.advance(Millis::ZERO, deadline)?
        {
            self.wait_during_startup()?;
        }
        Ok(())
    }

    /// Forks the snapshot, if there is one. Returns whether the fork is a service that is ready.
    pub fn resume_service(&mut self) -> Result<bool, DriverError> {
        Ok(self.fork_snapshot()? == Some(SnapshotPoint::Service))
    }

    /// Waits until a service that is starting is quiescent. Its model and tool calls belong to no task, so they succeed
    /// at once, and its approval requests are denied.
    pub fn wait_during_service_startup(&mut self) -> Result<(), DriverError> {
        loop {
            self.wait_during_startup()?;
            if let Some(status) = self.pending_events.exit {
                return Err(DriverError::InvalidTarget(format!(
                    "the service ended with {status} before it was ready"
                )));
            } else if let Some(event) = self.pending_events.model.pop() {
                if let Event::Call { id, .. } = event {
                    self.model_server
                        .send(id, &ResponseEvent::Complete(Reply { text: "OK".into(), ..Reply::default() }));
                }
            } else if let Some((connection_id, message)) = self.pending_events.probe.pop_front() {
                let reply = match message {
                    Some(ProbeMessage::Tool { call, accepts_returns, .. }) => {
                        let returns = find_fixed_result(&self.options.scenario, &call.name, accepts_returns)?;
                        DriverMessage::Proceed { run: true, error: None, returns }
                    }
                    Some(ProbeMessage::Returned { .. }) => DriverMessage::Marker { suffix: String::new() },
                    Some(ProbeMessage::Approve { .. }) => {
                        DriverMessage::ApprovalResponse { is_approved: false }
                    }
                    Some(ProbeMessage::CanFork { .. } | ProbeMessage::Ready { .. }) => {
                        let message = "the target calls the probe's `main`, so remove `target.http`";
                        return Err(DriverError::InvalidTarget(message.into()));
                    }
                    _ => continue,
                };
                self.send_probe_message(connection_id, &reply);
            } else {
                return Ok(());
            }
        }
    }

    /// Takes a snapshot of a service that has become ready, if that is possible, and continues in its first fork.
    pub fn finish_service_startup(&mut self) -> Result<(), DriverError> {
        let takes_snapshot = self.options.clock_kind == Clock::Virtual
            && matches!(self.options.snapshot_policy, SnapshotPolicy::WhenReady | SnapshotPolicy::Search);
        if let Some(process) = self.process.preload.get_service_process().filter(|_| takes_snapshot) {
            self.signal_warmup(process)?;
            self.run_startup_timers()?;
            self.wait_during_service_startup()?;
            if self.try_create_snapshot(process, SnapshotPoint::Service)? {
                self.fork_snapshot()?;
            }
        }
        self.is_starting = false;
        Ok(())
    }

    /// Asks a Python service to record what its libraries have initialised lazily in this run.
    pub fn record_service_warmup(&mut self) -> Result<(), DriverError> {
        let process = self.handler_process.or(self.process.preload.get_service_process());
        process
            .filter(|_| self.options.clock_kind == Clock::Virtual)
            .map_or(Ok(()), |process| self.signal_warmup(process))
    }

    fn signal_warmup(&mut self, process: i32) -> Result<(), DriverError> {
        send_warmup_signal(process);
        self.process.clock.on_signal_sent();
        self.wait_until_quiescent()
    }
}
