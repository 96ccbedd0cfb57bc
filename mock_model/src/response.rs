//! The timed events in which a provider delivers a reply, or fails to.

use stormlab_ports::{Millis, ModelError, Reply, Text};

use crate::script::{ModelFault, TransportFault};
use crate::{Marker, StableHash};

/// The interval between the chunks of a response under the `trickle` fault. It is below common idle timeouts.
const TRICKLE_INTERVAL: Millis = Millis::seconds(10);
const MIN_TRICKLE_CHUNK_COUNT: u64 = 30;
/// A trickle of this many chunks lasts longer than a task may run by default.
const MAX_TRICKLE_CHUNK_COUNT: u64 = 2400;
/// The `Retry-After` of the fault `long-rate-limit`.
pub const LONG_RETRY_DELAY: Millis = Millis::seconds(3600);

/// One step of the provider's response to a pending model call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResponseEvent {
    /// The whole reply at once.
    Complete(Reply),
    /// An error in place of a reply or of its remainder. [`ModelError::Connection`] resets the connection.
    Error(ModelError),
    /// The headers and the first chunk of this reply. If no event follows, the call stalls in mid-stream.
    Start(Reply),
    /// The next chunk of the started reply, or keep-alive filler if only the last chunk is left.
    Chunk,
    /// The remainder of the started reply.
    Finish,
    /// The connection closes before the reply is complete.
    Disconnect,
    /// The response ends normally, without the remainder of the started reply.
    EndBody,
}

/// The events of one response, each with the delay before it. `attempt_hash` identifies this attempt at the call. A
/// delay of [`Millis::NEVER`] withholds the event. A trickle outlasts `call_limit`, the time that one call may take.
pub fn schedule_response(
    reply: Reply,
    fault: Option<ModelFault>,
    latency: Millis,
    call_limit: Option<Millis>,
    attempt_hash: StableHash,
) -> Vec<(Millis, ResponseEvent)> {
    use ResponseEvent::{Chunk, Complete, Disconnect, EndBody, Error, Finish, Start};
    let fault = match fault {
        Some(ModelFault::Transport(fault)) => fault,
        Some(ModelFault::Reply(_)) | None => return vec![(latency, Complete(reply))],
    };
    // The marker is a unique token by which checks trace where the error text goes.
    let prefix_with_marker = |message: &str| -> Text {
        format!("[{}] {message}", Marker::from_hash(attempt_hash.with_text("error"))).into()
    };
    let create_overload = || ModelError::Overloaded(prefix_with_marker("The model is overloaded."));
    let create_server_error = || ModelError::Server(prefix_with_marker("The server had an error."));
    let create_rate_limit = |retry_after| ModelError::RateLimited {
        message: prefix_with_marker("Too many requests."),
        retry_after,
    };
    let end_stream = |reply, event| vec![(latency / 2, Start(reply)), (latency / 2, event)];
    let error = match fault {
        TransportFault::Stall => return vec![(Millis::NEVER, Complete(reply))],
        TransportFault::StallMidStream => return vec![(latency, Start(reply)), (Millis::NEVER, Finish)],
        TransportFault::EndEarly => return vec![(latency, Start(reply)), (latency, Disconnect)],
        TransportFault::EndSilently => return end_stream(reply, EndBody),
        TransportFault::StreamError => return end_stream(reply, Error(create_overload())),
        TransportFault::StreamFailure => return end_stream(reply, Error(create_server_error())),
        TransportFault::Trickle => {
            let mut events = vec![(latency, Start(reply))];
            let duration = call_limit.map_or(Millis::ZERO, |limit| limit + limit / 5);
            let chunk_count =
                (duration.0 / TRICKLE_INTERVAL.0).clamp(MIN_TRICKLE_CHUNK_COUNT, MAX_TRICKLE_CHUNK_COUNT);
            events.extend((1..chunk_count).map(|_| (TRICKLE_INTERVAL, Chunk)));
            events.push((TRICKLE_INTERVAL, Finish));
            return events;
        }
        TransportFault::Reset => ModelError::Connection,
        TransportFault::BadRequest => ModelError::BadRequest(prefix_with_marker("The request was rejected.")),
        TransportFault::ContextOverflow => {
            ModelError::ContextOverflow(prefix_with_marker("The prompt is too long."))
        }
        TransportFault::ServerError => create_server_error(),
        TransportFault::Overloaded => create_overload(),
        TransportFault::RateLimit => create_rate_limit(latency * 4),
        TransportFault::LongRateLimit => create_rate_limit(LONG_RETRY_DELAY),
        TransportFault::InsufficientQuota => ModelError::RateLimited {
            message: prefix_with_marker(
                "You exceeded your current quota, please check your plan and billing details.",
            ),
            retry_after: Millis::NEVER,
        },
    };
    vec![(latency, Error(error))]
}
