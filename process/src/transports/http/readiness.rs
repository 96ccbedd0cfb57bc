//! Finds out when a service has become ready for tasks.

use stormlab_ports::Millis;
use stormlab_sim::Clock;
use stormlab_sim::scenario::HttpService;

use super::exchange::{Exchange, connect_to_service};
use super::requests::build_ready_request;
use super::responses::describe_response;
use crate::error::DriverError;
use crate::instance::TargetInstance;

const VIRTUAL_TIMEOUT: Millis = Millis::seconds(300);
const REAL_TIMEOUT: Millis = Millis::seconds(60);
/// The delay between two attempts is this, plus an eighth of the time so far.
const MIN_RETRY_DELAY: Millis = Millis(20);

pub enum ReadinessState {
    Ready,
    /// The service must run before the next poll.
    Sent,
    Waiting,
}

pub struct ReadinessCheck {
    start_time: Millis,
    deadline: Millis,
    retry_time: Millis,
    exchange: Option<Exchange>,
    has_listened: bool,
    last_response: Option<String>,
}

impl ReadinessCheck {
    pub fn new(instance: &TargetInstance) -> Self {
        let now = instance.process.clock.now();
        let timeout =
            if instance.options.clock_kind == Clock::Virtual { VIRTUAL_TIMEOUT } else { REAL_TIMEOUT };
        Self {
            start_time: now,
            deadline: now + timeout,
            retry_time: now,
            exchange: None,
            has_listened: false,
            last_response: None,
        }
    }

    /// When to poll again. There is no such time after the deadline, or while a response is pending.
    pub fn find_retry_time(&self) -> Option<Millis> {
        Some(self.retry_time).filter(|&time| time < self.deadline && self.exchange.is_none())
    }

    pub fn poll(
        &mut self,
        service: &HttpService,
        instance: &mut TargetInstance,
    ) -> Result<ReadinessState, DriverError> {
        let now = instance.process.clock.now();
        if let Some(exchange) = &self.exchange {
            let Some(response) = exchange.take_response()? else { return Ok(ReadinessState::Waiting) };
            if response.is_success() {
                return Ok(ReadinessState::Ready);
            }
            (self.exchange, self.last_response) = (None, Some(describe_response(&response)));
            // Waiting does not correct a wrong path or missing credentials.
            if response.status.is_some_and(|status| matches!(status.as_u16(), 300..=401 | 403..=405)) {
                return Err(self.describe_failure(service, instance));
            }
        } else if self.has_listened && service.ready.is_none() {
            return Ok(ReadinessState::Ready);
        }
        if now < self.retry_time {
            return Ok(ReadinessState::Waiting);
        }
        self.retry_time = now + MIN_RETRY_DELAY + (now - self.start_time) / 8;
        let is_listening = match &service.ready {
            Some(path) => {
                self.exchange = Exchange::send(instance, build_ready_request(service, path)?)?;
                self.exchange.is_some()
            }
            None => connect_to_service(instance)?.is_some(),
        };
        self.has_listened |= is_listening;
        Ok(if is_listening { ReadinessState::Sent } else { ReadinessState::Waiting })
    }

    fn describe_failure(&self, service: &HttpService, instance: &TargetInstance) -> DriverError {
        let path = service.ready.as_deref().unwrap_or_default();
        let cause = match (&self.last_response, instance.process.preload.get_other_listening_port()) {
            _ if self.exchange.is_some() => format!("it does not answer GET {path}"),
            (Some(response), _) => format!("its answer to GET {path} is {response}"),
            (None, Some(port)) => format!(
                "it listens on port {port}. Pass it `{{port}}` in `command` or `env`, or set `target.http.port: {port}`"
            ),
            (None, None) => "it does not listen on any port".into(),
        };
        DriverError::InvalidTarget(format!("the service never became ready: {cause}"))
    }
}

/// Runs the start-up of `instance` until it is ready.
pub fn wait_until_ready(service: &HttpService, instance: &mut TargetInstance) -> Result<(), DriverError> {
    let mut check = ReadinessCheck::new(instance);
    loop {
        instance.wait_during_service_startup()?;
        match check.poll(service, instance)? {
            ReadinessState::Ready => return Ok(()),
            ReadinessState::Sent => {}
            ReadinessState::Waiting if instance.process.clock.now() >= check.deadline => {
                return Err(check.describe_failure(service, instance));
            }
            ReadinessState::Waiting => {
                instance
                    .process
                    .clock
                    .advance(Millis::ZERO, check.find_retry_time().unwrap_or(check.deadline))?;
            }
        }
    }
}
