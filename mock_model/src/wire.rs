//! The providers' HTTP APIs, as codecs around the provider-neutral [`Request`] and [`ResponseEvent`].
//!
//! [`Provider::receive`] routes an HTTP request to a [`WireFormat`] and decodes it. A model call comes with a
//! [`Responder`], with which [`Provider::respond`] encodes each [`ResponseEvent`]. This module does no I/O.

#![allow(non_camel_case_types, non_snake_case, reason = "`object!` names fields and types after JSON keys")]

mod auxiliary_endpoints;
mod builtin_tools;
mod cache;
mod call_ids;
mod decode;
mod dispatch;
mod encode;
mod errors;
mod format;
mod formats;
mod history;
mod model_name;
mod responder;
mod sent_ids;
mod signature;
mod strict_schema;
mod tools;

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Response, StatusCode};
use stormlab_ports::Request;

pub use encode::{ReplyEnvelope, ResponseBody, json_response};
pub use errors::ApiError;
pub use format::{DecodedCall, Endpoint, HttpRequest, WireFormat};
pub use formats::error_response;
pub use history::find_history_error;
pub use responder::{ConnectionAction, Output, Responder};

use crate::ResponseEvent;
use dispatch::DynFormat;

/// The wire formats and their state between requests, in bounded memory. Use one for each run or server.
pub struct Provider {
    formats: Vec<Box<dyn DynFormat>>,
}

/// The result of routing and decoding an HTTP request.
#[derive(Debug)]
pub enum Received {
    /// A response that needs no model: the model list, embeddings, a token count, or a malformed-input error.
    Ready(Response<Bytes>),
    /// A request for an endpoint that no format serves.
    Unsupported {
        /// The method and path of the request.
        endpoint: String,
        /// The 404 response to send.
        response: Response<Bytes>,
    },
    /// A well-formed model call that the real provider would reject.
    Rejected {
        /// The decoded request.
        request: Request,
        /// The validation error.
        reason: String,
        /// The error response to send.
        response: Response<Bytes>,
    },
    /// A valid model call.
    Call {
        /// The decoded request.
        request: Request,
        /// The response state to pass to [`Provider::respond`].
        responder: Responder,
    },
}

impl Default for Provider {
    fn default() -> Self {
        Self { formats: formats::create_registered_formats() }
    }
}

impl Provider {
    /// Adds `format`, which serves the requests that no earlier format routes.
    pub fn with_format(mut self, format: impl WireFormat) -> Self {
        self.formats.push(Box::new(format));
        self
    }

    /// Decodes `request` with the first format that routes it.
    pub fn receive(&mut self, request: &http::Request<impl AsRef<[u8]>>) -> Received {
        let request = HttpRequest::from(request);
        for (format_index, format) in self.formats.iter_mut().enumerate() {
            if let Some(received) = format.receive(&request, format_index) {
                return received;
            }
        }
        let endpoint = format!("{} {}", request.method, request.uri.path());
        let paths: Vec<_> = self.formats.iter().flat_map(|format| format.get_paths()).copied().collect();
        let message =
            format!("Stormlab's mock model does not serve {endpoint}. It serves {}.", paths.join(", "));
        Received::Unsupported { endpoint, response: error_response(StatusCode::NOT_FOUND, &message) }
    }

    /// Encodes `event` as the next part of the response. `responder` must come from this provider.
    ///
    /// An event that is invalid in the current state, such as a second [`ResponseEvent::Start`], aborts the
    /// connection.
    pub fn respond(&mut self, responder: &mut Responder, event: &ResponseEvent) -> Output {
        self.formats[responder.format_index].respond(responder, event)
    }
}

/// Returns the environment variables that point the SDKs of every registered format at `origin`, such as
/// `http://127.0.0.1:8000`, with dummy API keys. The list is sorted by name and has no duplicates.
pub fn client_environment(origin: &str) -> Vec<(&'static str, String)> {
    let mut variables = BTreeMap::new();
    for format in formats::create_registered_formats() {
        variables.extend(format.get_environment(origin));
    }
    variables.into_iter().collect()
}
