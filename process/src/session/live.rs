//! The simulator's message exchange with a running process of the application under test (the target). It reports the
//! events of each instant in a deterministic order.
//!
//! The transport sends tasks to the target, and a delivery is one such handover of a task.

use std::collections::VecDeque;
use std::path::Path;
use std::process::ExitStatus;

use indexmap::IndexSet;
use stormlab_ports::Millis;
use stormlab_sim::{Clock, Redactor};

use super::{Capabilities, Handle, Session, TargetEvent, TargetInput};
use crate::error::{DriverError, format_stderr_excerpt};
use crate::instance::TargetInstance;
use crate::protocol::{DriverMessage, encode};
use crate::servers::model::{CallId, Event};
use crate::servers::probe::ConnectionId;
use crate::transports::{ApprovalId, ApprovalRequest, ProcessExit, TaskTransport, TransportEvent};

/// The model call, probe (instrumentation library) connection or approval request that a [`Handle`] identifies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Endpoint {
    Model(CallId),
    Probe(ConnectionId),
    Approval(ApprovalId),
    /// The probe's messages from start-up, which have already been acknowledged.
    Startup,
}

pub struct LiveSession<'a> {
    instance: &'a mut TargetInstance,
    transport: Box<dyn TaskTransport>,
    redactor: &'a Redactor,
    /// The time on the target's clock when its first task started.
    start_time: Millis,
    endpoints: IndexSet<Endpoint>,
    /// The events that precede the instance's pending probe events.
    ready_events: VecDeque<TargetEvent>,
    /// Whether the target has been woken since it was last quiescent.
    is_running: bool,
    /// How much the target had written to stderr before the current instant.
    stderr_offset: u64,
}

impl<'a> LiveSession<'a> {
    /// `instance` must be ready for tasks through `transport`.
    pub fn new(
        instance: &'a mut TargetInstance,
        transport: Box<dyn TaskTransport>,
        redactor: &'a Redactor,
    ) -> Self {
        let startup_messages = instance.startup_messages.clone();
        let mut session = Self {
            stderr_offset: instance.process.child.stderr.total_bytes,
            start_time: instance.process.clock.now(),
            instance,
            transport,
            redactor,
            endpoints: IndexSet::new(),
            ready_events: VecDeque::new(),
            is_running: true,
        };
        for message in startup_messages {
            let handle = session.assign_handle(Endpoint::Startup);
            session.ready_events.push_back(TargetEvent::Probe(handle, message));
        }
        session
    }

    fn assign_handle(&mut self, endpoint: Endpoint) -> Handle {
        self.endpoints.insert_full(endpoint).0
    }

    fn queue_refused_address(&mut self) {
        // Libraries try the sockets of local daemons, and a missing socket would have failed anyway.
        let should_report = |address: &String| !address.starts_with('/') || Path::new(address).exists();
        let address = self.instance.process.preload.take_refused_address().filter(should_report);
        self.ready_events.extend(address.map(TargetEvent::RefusedAddress));
    }

    /// Orders the model events so that causes come first: a call is abandoned before it is retried.
    fn queue_model_events(&mut self) {
        let mut events = std::mem::take(&mut self.instance.pending_events.model);
        events.sort_by_cached_key(|event| match event {
            Event::Disconnected(id) => match self.endpoints.get_index_of(&Endpoint::Model(*id)) {
                Some(handle) => (0, handle, Vec::new()),
                None => (2, 0, Vec::new()),
            },
            Event::Call { request, .. } | Event::Rejected { request, .. } => (1, 0, encode(request)),
            Event::Unsupported { endpoint } => (1, 0, endpoint.clone().into_bytes()),
        });
        for event in events {
            let event = match event {
                Event::Call { id, request } => {
                    TargetEvent::ModelCall(self.assign_handle(Endpoint::Model(id)), request)
                }
                Event::Disconnected(id) => TargetEvent::Disconnected(self.assign_handle(Endpoint::Model(id))),
                Event::Rejected { request, reason } => TargetEvent::InvalidRequest(request, reason),
                Event::Unsupported { endpoint } => TargetEvent::UnsupportedEndpoint(endpoint),
            };
            self.ready_events.push_back(event);
        }
    }

    /// Converts the process's exit `status` to an outcome if the transport reports one, and otherwise to a crash.
    fn convert_exit(&mut self, status: ExitStatus) -> TargetEvent {
        let child = &mut self.instance.process.child;
        let stderr = format_stderr_excerpt(&child.read_stderr(), self.redactor);
        let separator = if stderr.is_empty() { "" } else { "\n" };
        let description = format!("the target ended with {status}{separator}{stderr}");
        let exit = ProcessExit { status, stdout: child.stdout.text(), description };
        match self.transport.take_outcome_on_exit(&exit) {
            Some((task, outcome)) => TargetEvent::Outcome(task, outcome),
            None => TargetEvent::Crash(exit.description),
        }
    }

    /// Queues the events that report `event`.
    fn queue_transport_event(&mut self, event: TransportEvent) {
        let event = match event {
            TransportEvent::Sent => return self.is_running = true,
            TransportEvent::Outcome(delivery, outcome) => TargetEvent::Outcome(delivery, outcome),
            TransportEvent::ServerError(delivery, outcome) => {
                let stderr = self.instance.process.child.stderr.format_since(self.stderr_offset);
                self.ready_events.push_back(TargetEvent::ErrorLog(
                    delivery,
                    format_stderr_excerpt(&stderr, self.redactor),
                ));
                TargetEvent::Outcome(delivery, outcome)
            }
            TransportEvent::CallerDisconnected(delivery) => TargetEvent::CallerDisconnected(delivery),
            TransportEvent::ApprovalRequest(delivery, ApprovalRequest { id, call, description }) => {
                TargetEvent::Interrupt {
                    handle: self.assign_handle(Endpoint::Approval(id)),
                    delivery,
                    call,
                    description,
                }
            }
            TransportEvent::ApprovalAbandoned(id) => {
                TargetEvent::Disconnected(self.assign_handle(Endpoint::Approval(id)))
            }
        };
        self.ready_events.push_back(event);
    }

    /// The earliest time on the target's clock at which it or its transport acts without input.
    fn find_wake_time(&self) -> Option<Millis> {
        self.instance.process.clock.find_wake_time().into_iter().chain(self.transport.find_wake_time()).min()
    }
}

impl Session for LiveSession<'_> {
    type Error = DriverError;

    fn capabilities(&self) -> Capabilities {
        Capabilities { uses_probe: self.transport.uses_probe(), can_cancel: self.transport.can_cancel() }
    }

    fn now(&self) -> Millis {
        self.instance.process.clock.now() - self.start_time
    }

    /// Model events precede probe messages, since a probe blocks until it is acknowledged. An acknowledged thread
    /// runs before the next message is handled, so only one thread is woken at a time.
    fn receive(&mut self) -> Result<TargetEvent, DriverError> {
        loop {
            if std::mem::take(&mut self.is_running) {
                self.instance.wait_until_quiescent()?;
                self.queue_refused_address();
                self.queue_model_events();
            }
            if let Some(event) = self.ready_events.pop_front() {
                return Ok(event);
            }
            if self.instance.is_starting
                && self.transport.uses_probe()
                && self.instance.handle_probe_startup()
            {
                self.is_running = true;
                continue;
            }
            if let Some((connection_id, message)) = self.instance.pending_events.probe.pop_front() {
                let handle = self.assign_handle(Endpoint::Probe(connection_id));
                return Ok(message.map_or(TargetEvent::Disconnected(handle), |message| {
                    TargetEvent::Probe(handle, message)
                }));
            }
            if let Some(status) = self.instance.pending_events.exit.take() {
                return Ok(self.convert_exit(status));
            }
            match self.transport.poll_event(self.instance)? {
                Some(event) => self.queue_transport_event(event),
                None => {
                    return Ok(TargetEvent::Idle(self.find_wake_time().map(|time| time - self.start_time)));
                }
            }
        }
    }

    fn send(&mut self, input: TargetInput) -> Result<(), DriverError> {
        self.is_running = true;
        match input {
            TargetInput::EnablePreemption(seed) => self.instance.enable_preemption(seed),
            TargetInput::StartTask(id, task) => self.transport.start_task(self.instance, id, task)?,
            TargetInput::CancelTask(id) => self.transport.cancel_task(self.instance, id),
            TargetInput::Restart => {
                self.instance.kill_processes()?;
                self.stderr_offset = 0;
                self.transport.restart(self.instance)?;
            }
            TargetInput::Response(handle, event) => {
                if let Endpoint::Model(id) = self.endpoints[handle] {
                    self.instance.model_server.send(id, &event);
                }
            }
            TargetInput::Probe(handle, message) => match self.endpoints[handle] {
                Endpoint::Probe(id) => self.instance.send_probe_message(id, &message),
                Endpoint::Approval(id) => self
                    .transport
                    .answer_approval(id, message == DriverMessage::ApprovalResponse { is_approved: true }),
                Endpoint::Model(_) | Endpoint::Startup => {}
            },
        }
        Ok(())
    }

    fn advance(&mut self, not_before: Millis, until: Millis) -> Result<bool, DriverError> {
        let (start_time, not_before, until) =
            (self.now(), self.start_time + not_before, self.start_time + until);
        let transport_time = self.transport.find_wake_time().filter(|&time| time <= until);
        let has_woken = self.instance.process.clock.advance(not_before, transport_time.unwrap_or(until))?;
        self.is_running = has_woken || transport_time.is_some();
        if self.now() > start_time && self.instance.options.clock_kind == Clock::Virtual {
            self.stderr_offset = self.instance.process.child.stderr.total_bytes;
        }
        Ok(self.is_running)
    }
}
