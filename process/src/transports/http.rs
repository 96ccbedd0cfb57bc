//! Sends tasks to a service as HTTP requests. Disconnecting cancels a task.

mod ag_ui;
mod exchange;
mod interrupts;
mod readiness;
mod requests;
mod responses;

use std::collections::{BTreeMap, VecDeque};

use stormlab_ports::{Millis, Outcome, Status, Task};
use stormlab_sim::scenario::{HttpProtocol, HttpService};

use self::ag_ui::{AgUiClient, AgUiRun, RunEnd};
use self::exchange::{Exchange, Response};
use self::readiness::{ReadinessCheck, ReadinessState};
use self::requests::RequestBuilder;
use super::{ApprovalId, DeliveryId, TaskTransport, TransportEvent};
use crate::error::DriverError;
use crate::instance::TargetInstance;

pub struct HttpTransport {
    service: HttpService,
    request_builder: RequestBuilder,
    ag_ui_client: AgUiClient,
    /// Present until a restarted service is ready.
    readiness_check: Option<ReadinessCheck>,
    deliveries: BTreeMap<DeliveryId, Delivery>,
    events: VecDeque<TransportEvent>,
}

/// One handover of a task to the service. A task has several after a restart or an injected duplicate.
struct Delivery {
    task: Task,
    /// The request in progress, and whether it is the one that opens the user's session (`target.http.session`).
    exchange: Option<(Exchange, bool)>,
    ag_ui_run: Option<AgUiRun>,
}

impl HttpTransport {
    /// Handles the response of the delivery `id`, or sends its next request. Returns whether it did either.
    fn advance_delivery(
        &mut self,
        instance: &mut TargetInstance,
        id: DeliveryId,
    ) -> Result<bool, DriverError> {
        let Some(delivery) = self.deliveries.get_mut(&id) else { return Ok(false) };
        if let Some((exchange, is_session)) = &delivery.exchange {
            let Some(response) = exchange.take_response()? else { return Ok(false) };
            self.request_builder.store_cookies(&delivery.task, &response);
            let is_session = *is_session;
            delivery.exchange = None;
            if !(is_session && response.is_success()) {
                self.handle_response(id, &response)?;
            }
            return Ok(true);
        }
        if delivery.ag_ui_run.as_ref().is_some_and(|run| run.iter_open_approvals().next().is_some()) {
            return Ok(false);
        }
        let session_request = self.request_builder.build_session_request(&self.service, &delivery.task)?;
        let is_session = session_request.is_some();
        let request = match session_request {
            Some(request) => request,
            None => {
                let input = delivery.ag_ui_run.as_mut().map(|run| self.ag_ui_client.build_input(run));
                self.request_builder.build_task_request(&self.service, &delivery.task, input)?
            }
        };
        let exchange = Exchange::send(instance, request)?.unwrap_or_else(Exchange::from_refused_connection);
        delivery.exchange = Some((exchange, is_session));
        self.events.push_back(TransportEvent::Sent);
        Ok(true)
    }

    fn handle_response(&mut self, id: DeliveryId, response: &Response) -> Result<(), DriverError> {
        let ag_ui_run = self.deliveries.get_mut(&id).and_then(|delivery| delivery.ag_ui_run.as_mut());
        let outcome = match ag_ui_run.filter(|_| response.is_success()) {
            None => responses::convert_response(response),
            Some(run) => match self.ag_ui_client.read_run(run, response)? {
                RunEnd::Outcome(outcome) => outcome,
                RunEnd::Interrupted(approvals) => {
                    self.events.extend(
                        approvals.into_iter().map(|request| TransportEvent::ApprovalRequest(id, request)),
                    );
                    return Ok(());
                }
            },
        };
        self.deliveries.remove(&id);
        let is_server_error = outcome.status == Status::Failed
            && (response.error.is_some() || response.status.is_some_and(|status| status.is_server_error()));
        self.events.push_back(select_event(id, outcome, is_server_error));
        Ok(())
    }
}

fn select_event(id: DeliveryId, outcome: Outcome, is_server_error: bool) -> TransportEvent {
    if is_server_error {
        TransportEvent::ServerError(id, outcome)
    } else {
        TransportEvent::Outcome(id, outcome)
    }
}

impl TaskTransport for HttpTransport {
    fn wait_until_ready(instance: &mut TargetInstance) -> Result<Option<Self>, DriverError> {
        let Some(service) = instance.options.target_command.http.clone() else { return Ok(None) };
        if !instance.resume_service()? {
            readiness::wait_until_ready(&service, instance)?;
            instance.finish_service_startup()?;
        }
        Ok(Some(Self {
            ag_ui_client: AgUiClient::new(&service),
            service,
            request_builder: RequestBuilder::default(),
            readiness_check: None,
            deliveries: BTreeMap::new(),
            events: VecDeque::new(),
        }))
    }

    fn can_cancel(&self) -> bool {
        self.service.cancels != Some(false)
    }

    fn start_task(
        &mut self,
        instance: &mut TargetInstance,
        id: DeliveryId,
        task: Task,
    ) -> Result<(), DriverError> {
        let ag_ui_run =
            (self.service.protocol == HttpProtocol::AgUi).then(|| self.ag_ui_client.start_run(&task));
        self.deliveries.insert(id, Delivery { task, exchange: None, ag_ui_run });
        if self.readiness_check.is_none() {
            self.advance_delivery(instance, id)?;
            // Drop the `Sent` event: the caller already lets the service run after it starts a task.
            self.events.pop_back();
        }
        Ok(())
    }

    fn cancel_task(&mut self, _: &mut TargetInstance, id: DeliveryId) {
        let Some(delivery) = self.deliveries.remove(&id) else { return };
        let approval_ids = delivery.ag_ui_run.iter().flat_map(AgUiRun::iter_open_approvals);
        self.events.extend(approval_ids.map(TransportEvent::ApprovalAbandoned));
        self.events.push_back(TransportEvent::CallerDisconnected(id));
    }

    fn answer_approval(&mut self, id: ApprovalId, is_approved: bool) {
        for run in self.deliveries.values_mut().filter_map(|delivery| delivery.ag_ui_run.as_mut()) {
            run.answer_approval(id, is_approved);
        }
    }

    fn restart(&mut self, instance: &mut TargetInstance) -> Result<(), DriverError> {
        self.deliveries.clear();
        self.events.clear();
        self.request_builder.clear_sessions();
        instance.restart_process()?;
        self.readiness_check = Some(ReadinessCheck::new(instance));
        Ok(())
    }

    fn poll_event(&mut self, instance: &mut TargetInstance) -> Result<Option<TransportEvent>, DriverError> {
        if let Some(check) = &mut self.readiness_check {
            match check.poll(&self.service, instance)? {
                ReadinessState::Ready => (self.readiness_check, instance.is_starting) = (None, false),
                ReadinessState::Sent => return Ok(Some(TransportEvent::Sent)),
                ReadinessState::Waiting => return Ok(self.events.pop_front()),
            }
        }
        for id in Vec::from_iter(self.deliveries.keys().copied()) {
            while self.events.is_empty() && self.advance_delivery(instance, id)? {}
        }
        Ok(self.events.pop_front())
    }

    fn find_wake_time(&self) -> Option<Millis> {
        self.readiness_check.as_ref()?.find_retry_time()
    }
}
