//! A format outside the registry: the model and streaming are in the URL, errors have their own body, and a
//! stream consists of length-prefixed binary frames.

use bytes::Bytes;
use http::Response;
use serde_json::json;
use stormlab_mock_model::ResponseEvent;
use stormlab_mock_model::wire::{
    ApiError, ConnectionAction, DecodedCall, Endpoint, HttpRequest, Provider, Received, ReplyEnvelope,
    Responder, ResponseBody, WireFormat,
};
use stormlab_ports::{ModelError, Reply, Request};

use crate::{build_user_message, parse_json, post};

struct FramedFormat;

fn encode_frame(payload: &str) -> Vec<u8> {
    [&[payload.len() as u8], payload.as_bytes()].concat()
}

impl WireFormat for FramedFormat {
    type Options = usize;

    const PATHS: &'static [&'static str] = &["/framed/{model}/{mode}"];

    fn route(&self, request: &HttpRequest) -> Option<Endpoint> {
        matches!(request.path_segments[..], ["framed", _, "json" | "stream"]).then_some(Endpoint::ModelCall)
    }

    fn decode(&mut self, request: &HttpRequest) -> Result<DecodedCall<usize>, ApiError> {
        let prompt: String = serde_json::from_str(request.get_json_text()?)?;
        Ok(DecodedCall {
            request: Request {
                messages: vec![build_user_message(&prompt)],
                model: request.path_segments[1].into(),
                is_streaming: request.path_segments[2] == "stream",
                ..Request::default()
            },
            validation_error: prompt.is_empty().then(|| ApiError::bad_request("empty prompt")),
            warm_up_stop_reason: None,
            options: prompt.len(),
        })
    }

    fn encode(&self, envelope: &ReplyEnvelope, prompt_length: &usize) -> ResponseBody {
        let text = &envelope.reply.text;
        if !envelope.is_streaming {
            return ResponseBody::json(
                &json!({"model": envelope.model, "text": text, "read": prompt_length}),
            );
        }
        let mut body = ResponseBody::stream("application/x-framed");
        body.push_event(|bytes| bytes.extend(encode_frame("start")));
        body.push_text_deltas(text, |body, word| body.push_event(|bytes| bytes.extend(encode_frame(word))));
        body.push_event(|bytes| bytes.extend(encode_frame("end")));
        body
    }

    fn encode_error(&self, error: &ApiError) -> Response<Bytes> {
        error.to_response(&json!({"problem": error.message}))
    }

    fn encode_stream_error(&self, error: &ApiError, _: &ReplyEnvelope, _: usize) -> Bytes {
        encode_frame(&error.message).into()
    }

    fn encode_keep_alive(&self) -> Bytes {
        encode_frame("").into()
    }

    fn get_environment(&self, origin: &str) -> Vec<(&'static str, String)> {
        vec![("FRAMED_URL", origin.into())]
    }
}

fn start_call(mode: &str) -> (Provider, Responder) {
    let mut provider = Provider::default().with_format(FramedFormat);
    let received = post(&mut provider, &format!("/framed/tiny/{mode}"), r#""hi""#);
    let Received::Call { request, responder } = received else { panic!("expected a call, got {received:?}") };
    assert_eq!(request.messages, [build_user_message("hi")]);
    (provider, responder)
}

fn build_reply(text: &str) -> Reply {
    Reply { text: text.into(), ..Reply::default() }
}

#[test]
fn model_and_streaming_mode_come_from_the_url() {
    let (mut provider, mut responder) = start_call("json");
    let output = provider.respond(&mut responder, &ResponseEvent::Complete(build_reply("a b")));
    assert_eq!(parse_json(&output.body), json!({"model": "tiny", "text": "a b", "read": 2}));

    let (mut provider, mut responder) = start_call("stream");
    let output = provider.respond(&mut responder, &ResponseEvent::Complete(build_reply("a b")));
    assert_eq!(output.head.unwrap().headers()["content-type"], "application/x-framed");
    assert_eq!(output.body, "\x05start\x01a\x02 b\x03end");
}

#[test]
fn slow_stream_pauses_at_frame_boundaries_and_sends_keep_alive_frames() {
    use ResponseEvent::{Chunk, Finish, Start};
    for (text, expected) in [
        ("a b c", ["\x05start\x01a", "\x02 b", "\0", "\x02 c\x03end"]),
        ("", ["\x05start", "\0", "\0", "\x03end"]),
    ] {
        let (mut provider, mut responder) = start_call("stream");
        let events = [Start(build_reply(text)), Chunk, Chunk, Finish];
        assert_eq!(events.map(|event| provider.respond(&mut responder, &event).body), expected);
    }
}

#[test]
fn errors_use_the_encoding_of_the_format() {
    let error = ResponseEvent::Error(ModelError::Server("down".into()));
    let (mut provider, mut responder) = start_call("json");
    let output = provider.respond(&mut responder, &error);
    assert_eq!(output.head.unwrap().status(), 500);
    assert_eq!(parse_json(&output.body), json!({"problem": "down"}));

    let (mut provider, mut responder) = start_call("stream");
    provider.respond(&mut responder, &ResponseEvent::Start(build_reply("a b")));
    let output = provider.respond(&mut responder, &error);
    assert_eq!((output.body, output.connection_action), ("\x04down".into(), ConnectionAction::End));

    let received = post(&mut provider, "/framed/tiny/json", r#""""#);
    let Received::Rejected { response, .. } = received else {
        panic!("expected a rejection, got {received:?}")
    };
    assert_eq!(response.status(), 400);
    assert_eq!(parse_json(response.body()), json!({"problem": "empty prompt"}));
}

#[test]
fn unknown_endpoint_error_lists_the_paths_of_an_added_format() {
    let received = post(&mut Provider::default().with_format(FramedFormat), "/framed", "{}");
    let Received::Unsupported { response, .. } = received else { panic!("expected a 404, got {received:?}") };
    assert!(str::from_utf8(response.body()).unwrap().contains("/framed/{model}/{mode}"));
}
