//! The mock model as a standalone server, on the real clock.

mod journal;

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::HOST};
use serde_json::json;
use stormlab_mock_model::ResponseEvent;
use stormlab_mock_model::wire::{client_environment, error_response, json_response};
use stormlab_ports::Millis;
use stormlab_sim::StatelessMockModel;

use crate::servers::model::{CallId, Event, Server};
use journal::Journal;

/// The remaining response events of one call, each with the delay before it.
type ResponseEvents = Peekable<std::vec::IntoIter<(Millis, ResponseEvent)>>;

/// Serves requests until the process ends. `warn` is called for each invalid request and each unsupported endpoint.
pub fn serve(mut server: Server, mut mock: StatelessMockModel, mut warn: impl FnMut(String)) -> ! {
    let mut journal = Journal::default();
    let mut schedule = ResponseSchedule::default();
    let origin = format!("http://{}", server.address());
    loop {
        let mut is_reset = false;
        let events = server.poll_with(schedule.compute_timeout(), |request| {
            let response = handle_control_request(request, &origin, &mut journal, &mut is_reset);
            if response.is_none() {
                journal.record(request);
            }
            response
        });
        if is_reset {
            server.clear_stored_responses();
            mock.reset();
        }
        let now = Instant::now();
        for event in events {
            match event {
                Event::Call { id, request } => {
                    schedule.add_call(&mut server, id, mock.respond_to(&request).into_iter().peekable(), now);
                }
                Event::Disconnected(id) => schedule.0.retain(|&(_, call), _| call != id),
                Event::Rejected { reason, .. } => warn(format!("refused a request: {reason}")),
                Event::Unsupported { endpoint } => warn(format!("no such endpoint: {endpoint}")),
            }
        }
        schedule.send_due_events(&mut server, now);
    }
}

/// Handles the `/stormlab/` endpoints. Returns `None` for any other path.
fn handle_control_request(
    request: &Request<Bytes>,
    origin: &str,
    journal: &mut Journal,
    is_reset: &mut bool,
) -> Option<Response<Bytes>> {
    let action = request.uri().path().strip_prefix("/stormlab/")?;
    // This prevents DNS rebinding, by which a web page could read the recorded prompts.
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()?.split(':').next());
    if !matches!(host, None | Some("127.0.0.1" | "localhost")) {
        return Some(error_response(StatusCode::FORBIDDEN, "Address this server as 127.0.0.1 or localhost."));
    }
    Some(match (request.method().as_str(), action) {
        ("GET", "requests") => json_response(journal),
        ("GET", "environment") => json_response(&BTreeMap::from_iter(client_environment(origin))),
        ("POST", "reset") => {
            (*journal, *is_reset) = (Journal::default(), true);
            json_response(&json!({}))
        }
        _ => error_response(
            StatusCode::NOT_FOUND,
            "Use GET /stormlab/requests, GET /stormlab/environment or POST /stormlab/reset.",
        ),
    })
}

/// The pending calls, ordered by the time of their next response event.
#[derive(Default)]
struct ResponseSchedule(BTreeMap<(Instant, CallId), ResponseEvents>);

impl ResponseSchedule {
    fn compute_timeout(&self) -> Duration {
        let next_entry = self.0.first_key_value();
        next_entry
            .map_or(Duration::MAX, |((due_time, _), _)| due_time.saturating_duration_since(Instant::now()))
    }

    /// Sends the leading events that have no delay, and schedules the rest.
    fn add_call(
        &mut self,
        server: &mut Server,
        id: CallId,
        mut response_events: ResponseEvents,
        now: Instant,
    ) {
        while let Some((_, response_event)) = response_events.next_if(|(delay, _)| *delay == Millis::ZERO) {
            server.send(id, &response_event);
        }
        if let Some((delay, _)) = response_events.peek_mut().filter(|(delay, _)| *delay != Millis::NEVER) {
            let due_time = now + Duration::from(std::mem::take(delay));
            self.0.insert((due_time, id), response_events);
        }
    }

    fn send_due_events(&mut self, server: &mut Server, now: Instant) {
        while let Some(entry) = self.0.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((due_time, id), response_events) = entry.remove_entry();
            self.add_call(server, id, response_events, due_time);
        }
    }
}
