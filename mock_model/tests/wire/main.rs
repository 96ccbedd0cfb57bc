//! The codecs, without sockets. The official SDKs check the replies' shapes, in the top-level tests.

mod api;
mod custom_format;
mod generation;
mod histories;
mod properties;
mod reasoning;
mod replies;
mod requests;
mod tools;
mod validation;

use serde_json::{Value, json};
use stormlab_mock_model::ResponseEvent;
use stormlab_mock_model::wire::{Provider, Received, Responder};
use stormlab_ports::{Message, Reply, Request, ToolCall};

use api::{ALL_APIS, Api, OPENAI_AND_ANTHROPIC_APIS};

fn parse_json(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap()
}

fn post(provider: &mut Provider, path: &str, body: impl AsRef<[u8]>) -> Received {
    let request = http::Request::post(path).header("content-type", "application/json; charset=utf-8");
    provider.receive(&request.body(body).unwrap())
}

fn receive_call(provider: &mut Provider, api: Api, body: &Value) -> (Request, Responder) {
    match post(provider, &api.build_path(body), body.to_string()) {
        Received::Call { request, responder } => (request, responder),
        other => panic!("{api:?} did not accept {body}: {other:?}"),
    }
}

fn decode_request(api: Api, body: &Value) -> Request {
    receive_call(&mut Provider::default(), api, body).0
}

fn complete_call(provider: &mut Provider, api: Api, body: &Value, reply: &Reply) -> Value {
    let (_, mut responder) = receive_call(provider, api, body);
    parse_json(&provider.respond(&mut responder, &ResponseEvent::Complete(reply.clone())).body)
}

/// Returns the reason for which the provider rejects `body`, or `None` if it accepts the call.
fn find_validation_error(provider: &mut Provider, api: Api, body: &Value) -> Option<String> {
    match post(provider, &api.build_path(body), body.to_string()) {
        Received::Call { .. } => None,
        Received::Rejected { reason, response, .. } => {
            assert!(response.status().is_client_error());
            assert_eq!(parse_json(response.body()).pointer(api.get_error_pointer()), Some(&json!(reason)));
            Some(reason)
        }
        other => panic!("{api:?} {body}: {other:?}"),
    }
}

#[track_caller]
fn assert_rejected(provider: &mut Provider, api: Api, body: &Value, expected_cause: &str) {
    let reason = find_validation_error(provider, api, body).unwrap_or_default();
    assert!(reason.contains(expected_cause), "{api:?} {body}: expected {expected_cause:?} in {reason:?}");
}

fn build_call_reply(ids: &[&str]) -> Reply {
    Reply { calls: ids.iter().map(|id| build_tool_call(id)).collect(), ..Reply::default() }
}

/// The status and body of a response that needed no model.
fn unwrap_ready(received: Received) -> (u16, Value) {
    let Received::Ready(response) = received else { panic!("expected a ready response, got {received:?}") };
    (response.status().as_u16(), parse_json(response.body()))
}

fn build_user_message(text: &str) -> Message {
    Message::User(text.into())
}

fn build_tool_call(id: &str) -> ToolCall {
    ToolCall { id: id.into(), name: "look".into(), arguments: r#"{"at":"é"}"#.into() }
}

fn build_assistant_message(ids: &[&str]) -> Message {
    Message::Assistant { text: "".into(), calls: ids.iter().map(|id| build_tool_call(id)).collect() }
}

fn build_result_message(id: &str) -> Message {
    Message::Result { call: id.into(), text: "seen".into() }
}
