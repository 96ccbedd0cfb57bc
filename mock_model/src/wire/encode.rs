//! Encoding helpers that the formats share: JSON objects with no `Value` tree, and chunked bodies.

use bytes::Bytes;
use http::{HeaderValue, Response, header::CONTENT_TYPE};
use serde::Serialize;
use serde_json::value::RawValue;
use stormlab_ports::{Reply, ToolCall};

/// The creation time of every reply. It is constant so that equal requests get equal responses.
pub(super) const CREATED_TIMESTAMP: u64 = 1_767_225_600;
pub(super) const CREATED_DATE: &str = "2026-01-01T00:00:00Z";
/// An empty JSON array.
pub(super) const EMPTY_ARRAY: [(); 0] = [];
/// The maximum size of one streamed delta of a tool call's arguments.
const MAX_ARGUMENT_DELTA_BYTES: usize = 16;

/// A JSON object that is serialized directly, in field order, unlike `json!`. `()` is null, and a field marked `?`
/// is omitted when it is `None`.
macro_rules! object {
    (@[$($(#[$attribute:meta])* $key:ident: $kind:ty = $value:expr,)*]) => {{
        #[derive(Clone, Copy, serde::Serialize)]
        struct Object<$($key),*> { $($(#[$attribute])* $key: $kind),* }
        Object { $($key: $value),* }
    }};
    (@[$($done:tt)*] $key:ident: $value:expr $(, $($rest:tt)*)?) => {
        object!(@[$($done)* $key: $key = $value,] $($($rest)*)?)
    };
    (@[$($done:tt)*] $key:ident?: $value:expr $(, $($rest:tt)*)?) => {
        object!(@[$($done)* #[serde(skip_serializing_if = "Option::is_none")] $key: Option<$key> = $value,] $($($rest)*)?)
    };
    ($($fields:tt)*) => { object!(@[] $($fields)*) };
}
pub(super) use object;

/// One of two JSON shapes.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub(super) enum Either<A, B> {
    Left(A),
    Right(B),
}

/// A reply and the metadata that a format encodes with it.
#[derive(Debug)]
pub struct ReplyEnvelope<'a> {
    /// The unique part of the reply's id, in hexadecimal.
    pub id: &'a str,
    /// The name of the requested model.
    pub model: &'a str,
    /// Whether the client asked for a streamed response.
    pub is_streaming: bool,
    /// The reply to encode.
    pub reply: &'a Reply,
}

/// Returns the arguments of `call` for an API in which they can only be an object. Arguments that the token limit
/// truncated are omitted, and other malformed text is the value of the key `malformed`.
pub(super) fn build_argument_object(call: &ToolCall, reply: &Reply) -> impl Serialize {
    match serde_json::from_str::<&RawValue>(&call.arguments) {
        Ok(object) if object.get().starts_with('{') => Either::Left(object),
        _ => Either::Right(object! { malformed?: (!reply.stop.is_incomplete()).then_some(&call.arguments) }),
    }
}

/// Builds a 200 response with `body` as JSON.
pub fn json_response(body: &impl Serialize) -> Response<Bytes> {
    let mut response = Response::new(ResponseBody::json(body).into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// An encoded reply, with the offsets at which an injected fault may pause or interrupt it.
#[derive(Debug)]
pub struct ResponseBody {
    content_type: &'static str,
    bytes: Vec<u8>,
    /// Every offset precedes the end of the reply's first text or tool call. Some clients execute a tool call as
    /// soon as it is complete, and an interrupted reply must not cause an execution.
    pause_offsets: Vec<usize>,
    first_event_end: Option<usize>,
    event_count: usize,
    is_first_item_complete: bool,
}

impl ResponseBody {
    /// Creates a body that holds `value` as JSON.
    pub fn json(value: &impl Serialize) -> Self {
        let mut body = Self::with_capacity("application/json", 1000);
        write_json(&mut body.bytes, value);
        body
    }

    /// Creates an empty stream of `content_type`, in any framing.
    pub fn stream(content_type: &'static str) -> Self {
        Self::with_capacity(content_type, 8000)
    }

    /// Creates an empty stream of server-sent events.
    pub fn sse() -> Self {
        Self::stream("text/event-stream; charset=utf-8")
    }

    fn with_capacity(content_type: &'static str, capacity: usize) -> Self {
        Self {
            content_type,
            bytes: Vec::with_capacity(capacity),
            pause_offsets: Vec::new(),
            first_event_end: None,
            event_count: 0,
            is_first_item_complete: false,
        }
    }

    /// Returns the value of the response's `Content-Type` header.
    pub fn content_type(&self) -> &'static str {
        self.content_type
    }

    /// Returns the number of events appended so far.
    pub fn event_count(&self) -> usize {
        self.event_count
    }

    /// Appends one event. `write_frame` appends its bytes, including any framing.
    pub fn push_event(&mut self, write_frame: impl FnOnce(&mut Vec<u8>)) {
        write_frame(&mut self.bytes);
        self.first_event_end.get_or_insert(self.bytes.len());
        self.event_count += 1;
    }

    /// Appends `value` as one line of JSON.
    pub fn push_json_line(&mut self, value: &impl Serialize) {
        self.push_event(|bytes| {
            write_json(bytes, value);
            bytes.push(b'\n');
        });
    }

    /// Marks the start of an item that the API sends in one event, so that an interrupted reply ends before it.
    pub fn start_atomic_item(&mut self) {
        if !std::mem::replace(&mut self.is_first_item_complete, true) {
            self.pause_offsets.push(self.bytes.len());
        }
    }

    /// Appends an unnamed server-sent event with `value` as its JSON data.
    pub fn push_sse_data(&mut self, value: &impl Serialize) {
        self.push_event(|bytes| {
            bytes.extend_from_slice(b"data: ");
            write_json(bytes, value);
            bytes.extend_from_slice(b"\n\n");
        });
    }

    /// Appends a server-sent event called `name`, whose data has `fields` and repeats `name` as `type`.
    pub fn push_sse_event(&mut self, name: &str, fields: impl Serialize) {
        #[derive(Serialize)]
        struct Event<'a, T> {
            r#type: &'a str,
            #[serde(flatten)]
            fields: T,
        }
        for part in ["event: ", name, "\n"] {
            self.bytes.extend_from_slice(part.as_bytes());
        }
        self.push_sse_data(&Event { r#type: name, fields });
    }

    /// Splits `text` into words, and calls `push_delta` to append the event for each.
    pub fn push_text_deltas(&mut self, text: &str, push_delta: impl FnMut(&mut Self, &str)) {
        let find_word_end = |remaining_text: &str| {
            memchr::memchr(b' ', &remaining_text.as_bytes()[1..]).map(|index| index + 1)
        };
        self.push_deltas(text, find_word_end, push_delta);
    }

    /// Splits `arguments` into two or more fragments regardless of JSON syntax, and calls `push_delta` for each.
    pub fn push_argument_deltas(&mut self, arguments: &str, push_delta: impl FnMut(&mut Self, &str)) {
        let delta_length = (arguments.len() / 2).clamp(1, MAX_ARGUMENT_DELTA_BYTES);
        self.push_deltas(
            arguments,
            |remaining_text| Some(remaining_text.ceil_char_boundary(delta_length)),
            push_delta,
        );
    }

    fn push_deltas(
        &mut self,
        text: &str,
        find_delta_end: impl Fn(&str) -> Option<usize>,
        mut push_delta: impl FnMut(&mut Self, &str),
    ) {
        if text.is_empty() {
            return;
        }
        let mut remaining_text = text;
        while !remaining_text.is_empty() {
            let is_first_delta = remaining_text.len() == text.len();
            let delta;
            (delta, remaining_text) =
                remaining_text.split_at(find_delta_end(remaining_text).unwrap_or(remaining_text.len()));
            // The first pause follows the first delta, unless that delta is also the last.
            if !self.is_first_item_complete && (!is_first_delta || remaining_text.is_empty()) {
                self.pause_offsets.push(self.bytes.len());
            }
            push_delta(self, delta);
        }
        self.is_first_item_complete = true;
    }

    /// Splits the body at its pause offsets. Returns the first chunk, and the others in reverse order.
    pub(super) fn split_into_chunks(mut self) -> (Bytes, Vec<Bytes>) {
        if self.pause_offsets.is_empty() {
            // Keep-alive bytes are valid after the first event of a stream, or the opening brace of JSON.
            self.pause_offsets.push(self.first_event_end.unwrap_or(1).min(self.bytes.len()));
        }
        let mut bytes = Bytes::from(self.bytes);
        let remaining_chunks =
            self.pause_offsets.iter().rev().map(|&offset| bytes.split_off(offset)).collect();
        (bytes, remaining_chunks)
    }
}

impl From<ResponseBody> for Bytes {
    fn from(body: ResponseBody) -> Self {
        body.bytes.into()
    }
}

pub(super) fn write_json(bytes: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(bytes, value).expect("a reply has only string keys");
}
