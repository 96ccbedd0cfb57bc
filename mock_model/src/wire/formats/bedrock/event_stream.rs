//! The binary framing of an AWS event stream.

use bytes::{BufMut, Bytes};
use serde::Serialize;

use crate::wire::encode::{ResponseBody, write_json};

pub(super) const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";
const STRING_HEADER_TYPE: u8 = 7;
/// The size of a frame's two lengths and two checksums.
const FRAME_OVERHEAD_BYTES: usize = 16;

pub(super) fn push_event(body: &mut ResponseBody, name: &str, payload: &impl Serialize) {
    body.push_event(|bytes| write_frame(bytes, "event", (":event-type", name), payload));
}

pub(super) fn encode_exception(name: &str, payload: &impl Serialize) -> Bytes {
    let mut bytes = Vec::new();
    write_frame(&mut bytes, "exception", (":exception-type", name), payload);
    bytes.into()
}

fn write_frame(bytes: &mut Vec<u8>, message_type: &str, name_header: (&str, &str), payload: &impl Serialize) {
    let mut content = Vec::new();
    for (name, value) in [name_header, (":content-type", "application/json"), (":message-type", message_type)]
    {
        content.put_u8(name.len() as u8);
        content.put_slice(name.as_bytes());
        content.put_u8(STRING_HEADER_TYPE);
        content.put_u16(value.len() as u16);
        content.put_slice(value.as_bytes());
    }
    let header_length = content.len();
    write_json(&mut content, payload);

    let start = bytes.len();
    bytes.put_u32((content.len() + FRAME_OVERHEAD_BYTES) as u32);
    bytes.put_u32(header_length as u32);
    bytes.put_u32(crc32fast::hash(&bytes[start..]));
    bytes.put_slice(&content);
    bytes.put_u32(crc32fast::hash(&bytes[start..]));
}
