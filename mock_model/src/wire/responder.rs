//! The state machine that turns the [`ResponseEvent`]s of one model call into response bytes.

use std::any::Any;

use bytes::Bytes;
use http::{HeaderValue, Response, header::CONTENT_TYPE};
use stormlab_ports::{Reply, Request, Text};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::encode::{ReplyEnvelope, ResponseBody};
use super::format::WireFormat;
use crate::ResponseEvent;

/// The state of the response to one model call.
#[derive(Debug)]
pub struct Responder {
    /// The index, in its provider, of the format that decoded the call.
    pub(super) format_index: usize,
    /// That format's [`WireFormat::Options`].
    options: Box<dyn Any + Send + Sync>,
    model: Text,
    is_streaming: bool,
    request_hash: u64,
    partial_reply: Option<Box<PartialReply>>,
}

/// A reply of which only a prefix has been sent.
#[derive(Debug)]
struct PartialReply {
    id: String,
    reply: Reply,
    event_count: usize,
    /// The unsent chunks, in reverse order.
    remaining_chunks: Vec<Bytes>,
}

/// The bytes to send for one [`ResponseEvent`].
#[derive(Debug)]
pub struct Output {
    /// The status and headers, present only in the first output of a response.
    pub head: Option<Response<()>>,
    /// The next bytes of the body.
    pub body: Bytes,
    /// What the server must do after it sends `body`.
    pub connection_action: ConnectionAction,
}

/// What the server does with a response after it sends an [`Output`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionAction {
    /// Keep the response open for more output.
    Wait,
    /// End the response normally.
    End,
    /// Close the connection without ending the response.
    Abort,
}

impl Output {
    const ABORT: Self = Self::without_head(Bytes::new(), ConnectionAction::Abort);

    const fn without_head(body: Bytes, connection_action: ConnectionAction) -> Self {
        Self { head: None, body, connection_action }
    }
}

impl From<Response<Bytes>> for Output {
    fn from(response: Response<Bytes>) -> Self {
        let (head, body) = response.into_parts();
        Self { head: Some(Response::from_parts(head, ())), body, connection_action: ConnectionAction::End }
    }
}

impl Responder {
    pub(super) fn new(
        format_index: usize,
        request: &Request,
        options: impl Any + Send + Sync,
        body: &[u8],
    ) -> Self {
        Self {
            format_index,
            options: Box::new(options),
            model: request.model.clone(),
            is_streaming: request.is_streaming,
            request_hash: xxh3_64(body),
            partial_reply: None,
        }
    }

    pub(super) fn apply_event<F: WireFormat>(&mut self, format: &mut F, event: &ResponseEvent) -> Output {
        match (event, self.partial_reply.take()) {
            (ResponseEvent::Complete(reply), None) => {
                let id = self.compute_reply_id(reply);
                let (head, body) = self.encode_reply(format, &id, reply);
                self.report_reply_sent(format, &id, reply);
                Output { head: Some(head), body: body.into(), connection_action: ConnectionAction::End }
            }
            (ResponseEvent::Start(reply), None) => {
                let id = self.compute_reply_id(reply);
                let (head, body) = self.encode_reply(format, &id, reply);
                let event_count = body.event_count();
                let (first_chunk, remaining_chunks) = body.split_into_chunks();
                self.partial_reply =
                    Some(Box::new(PartialReply { id, reply: reply.clone(), event_count, remaining_chunks }));
                Output { head: Some(head), body: first_chunk, connection_action: ConnectionAction::Wait }
            }
            (ResponseEvent::Chunk, Some(mut partial)) => {
                // Only `Finish` sends the last chunk.
                let chunk = if partial.remaining_chunks.len() > 1 {
                    partial.remaining_chunks.pop().unwrap_or_default()
                } else if self.is_streaming {
                    format.encode_keep_alive()
                } else {
                    Bytes::from_static(b" ")
                };
                self.partial_reply = Some(partial);
                Output::without_head(chunk, ConnectionAction::Wait)
            }
            (ResponseEvent::Finish, Some(mut partial)) => {
                self.report_reply_sent(format, &partial.id, &partial.reply);
                partial.remaining_chunks.reverse();
                Output::without_head(partial.remaining_chunks.concat().into(), ConnectionAction::End)
            }
            (ResponseEvent::Error(error), partial) => match (format.convert_error(error), partial) {
                (Some(error), None) => format.encode_error(&error).into(),
                (Some(error), Some(partial)) if self.is_streaming => {
                    let envelope = self.create_envelope(&partial.id, &partial.reply);
                    let body = format.encode_stream_error(&error, &envelope, partial.event_count);
                    Output::without_head(body, ConnectionAction::End)
                }
                _ => Output::ABORT,
            },
            (ResponseEvent::EndBody, Some(_)) => Output::without_head(Bytes::new(), ConnectionAction::End),
            _ => Output::ABORT,
        }
    }

    fn create_envelope<'a>(&'a self, id: &'a str, reply: &'a Reply) -> ReplyEnvelope<'a> {
        ReplyEnvelope { id, model: &self.model, is_streaming: self.is_streaming, reply }
    }

    /// Hashes only the request and the reply, so that the id does not depend on the arrival order of calls.
    fn compute_reply_id(&self, reply: &Reply) -> String {
        let mut hash = self.request_hash ^ reply.stop as u64;
        for call in &reply.calls {
            for field in [&call.id, &call.name, &call.arguments] {
                hash = xxh3_64_with_seed(field.as_bytes(), hash);
            }
        }
        format!("{:016x}", xxh3_64_with_seed(reply.text.as_bytes(), hash))
    }

    fn encode_reply<F: WireFormat>(
        &self,
        format: &F,
        id: &str,
        reply: &Reply,
    ) -> (Response<()>, ResponseBody) {
        let envelope = self.create_envelope(id, reply);
        let body = format.encode(&envelope, self.options.downcast_ref().expect(WRONG_PROVIDER_MESSAGE));
        let head = Response::builder()
            .header(CONTENT_TYPE, HeaderValue::from_static(body.content_type()))
            .header(F::REQUEST_ID_HEADER, ["req_", id].concat())
            .body(())
            .expect("`REQUEST_ID_HEADER` must be a valid header name");
        (head, body)
    }

    fn report_reply_sent(&mut self, format: &mut impl WireFormat, id: &str, reply: &Reply) {
        let envelope = ReplyEnvelope { id, model: &self.model, is_streaming: self.is_streaming, reply };
        format.on_reply_sent(&envelope, self.options.downcast_mut().expect(WRONG_PROVIDER_MESSAGE));
    }
}

const WRONG_PROVIDER_MESSAGE: &str = "a responder must be used with the provider that created it";
