//! Type erasure for [`WireFormat`], so that formats with different `Options` fit in one list.

use stormlab_ports::{Reply, Usage};

use super::Received;
use super::errors::ApiError;
use super::format::{DecodedCall, Endpoint, HttpRequest, WireFormat};
use super::responder::{Output, Responder};
use crate::ResponseEvent;
use crate::price::count_input_tokens;

/// The dyn-compatible interface of every [`WireFormat`].
pub(super) trait DynFormat: Send {
    /// Handles `request`, or returns `None` if this format does not route it.
    fn receive(&mut self, request: &HttpRequest, format_index: usize) -> Option<Received>;
    fn respond(&mut self, responder: &mut Responder, event: &ResponseEvent) -> Output;
    fn get_paths(&self) -> &'static [&'static str];
    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)>;
}

impl<F: WireFormat> DynFormat for F {
    fn receive(&mut self, request: &HttpRequest, format_index: usize) -> Option<Received> {
        let result = match self.route(request)? {
            Endpoint::ModelCall => receive_model_call(self, request, format_index),
            Endpoint::TokenCount(encode_count) => self
                .decode(request)
                .map(|call| Received::Ready(encode_count(count_input_tokens(&call.request)))),
            Endpoint::Auxiliary(serve) => serve(request).map(Received::Ready),
            Endpoint::Storage => self.serve_storage(request).map(Received::Ready),
        };
        Some(result.unwrap_or_else(|error| Received::Ready(self.encode_error(&error))))
    }

    fn respond(&mut self, responder: &mut Responder, event: &ResponseEvent) -> Output {
        responder.apply_event(self, event)
    }

    fn get_paths(&self) -> &'static [&'static str] {
        F::PATHS
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        WireFormat::get_environment(self, origin)
    }
}

fn receive_model_call(
    format: &mut impl WireFormat,
    request: &HttpRequest,
    format_index: usize,
) -> Result<Received, ApiError> {
    let DecodedCall { request: decoded, validation_error, warm_up_stop_reason, options } =
        format.decode(request)?;
    if let Some(error) = validation_error {
        let response = format.encode_error(&error);
        return Ok(Received::Rejected { request: decoded, reason: error.message, response });
    }
    let mut responder = Responder::new(format_index, &decoded, options, request.body);
    let Some(stop) = warm_up_stop_reason else { return Ok(Received::Call { request: decoded, responder }) };
    let usage = Usage { input: count_input_tokens(&decoded), ..Usage::default() };
    let event = ResponseEvent::Complete(Reply { stop, usage, ..Reply::default() });
    let Output { head, body, .. } = responder.apply_event(format, &event);
    Ok(Received::Ready(head.unwrap_or_default().map(|()| body)))
}
