//! `Transport`, the in-process HTTP interface of the mock model.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use stormlab::{Outcome, Ports, Report, Status, Task, Transport};

use crate::{assert_single_finding, build_lab};

/// Sends one request under `script`, and returns a transcript of the response with the report.
fn send_request(script: &str, path: &'static str, body: Value) -> (String, Report) {
    let transcript = Arc::new(Mutex::new(String::new()));
    let shared_transcript = transcript.clone();
    let lab = build_lab(&format!("script: [{script}]")).seed(0).repeats(0);
    let report = lab.run_fn(move |_: Task, ports: Ports| {
        let (shared_transcript, request) =
            (shared_transcript.clone(), http::Request::post(path).body(body.to_string()).unwrap());
        async move {
            let append_text = |text: &str| shared_transcript.lock().unwrap().push_str(text);
            let read_response = async {
                let Ok(response) = Transport::new(&ports).send(request).await else {
                    return append_text("<reset>");
                };
                append_text(&format!("<{}>", response.status().as_u16()));
                let mut body = response.into_body();
                while let Some(chunk) = body.next().await {
                    append_text(
                        &chunk.as_ref().map_or("<reset>".into(), |chunk| String::from_utf8_lossy(chunk)),
                    );
                }
                append_text("<end>");
            };
            tokio::time::timeout(Duration::from_secs(3000), read_response)
                .await
                .unwrap_or_else(|_| append_text("<stalled>"));
            Outcome::new(Status::Complete, "")
        }
    });
    (transcript.lock().unwrap().clone(), report)
}

fn build_chat_request(is_streaming: bool) -> Value {
    json!({"model": "m", "stream": is_streaming, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]})
}

#[test]
fn each_api_works_with_and_without_streaming() {
    for is_streaming in [false, true] {
        let input = json!({"model": "m", "stream": is_streaming, "input": "Hi"});
        let [gemini_path, bedrock_path] = match is_streaming {
            true => ["/v1/models/m:streamGenerateContent?alt=sse", "/model/m/converse-stream"],
            false => ["/v1/models/m:generateContent", "/model/m/converse"],
        };
        for (path, body, expected_json_text, expected_stream_text) in [
            ("/v1/chat/completions", build_chat_request(is_streaming), "\"chat.completion\"", "data: [DONE]"),
            ("/v1/responses", input, "\"output_text\"", "event: response.completed"),
            ("/v1/messages", build_chat_request(is_streaming), "\"end_turn\"", "event: message_stop"),
            ("/api/chat", build_chat_request(is_streaming), "\"done\":true", "\"done\":false"),
            (gemini_path, json!({"contents": [{"parts": [{"text": "Hi"}]}]}), "\"STOP\"", "data: {"),
            (
                bedrock_path,
                json!({"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
                "end_turn",
                "messageStop",
            ),
        ] {
            let (transcript, report) = send_request("", path, body);
            assert!(transcript.starts_with("<200>") && transcript.ends_with("<end>"), "{transcript}");
            assert!(
                transcript.contains(if is_streaming { expected_stream_text } else { expected_json_text }),
                "{transcript}"
            );
            report.assert_passed();
        }
    }
}

#[test]
fn each_fault_behaves_as_on_a_socket() {
    for (fault, expected_prefix, expected_suffix) in [
        ("rate-limit", "<429>{", "}<end>"),
        ("server-error", "<500>{", "}<end>"),
        ("reset", "<reset>", "<reset>"),
        ("stall", "<stalled>", "<stalled>"),
        ("stall-mid-stream", "<200>data: ", "<stalled>"),
        ("end-early", "<200>data: ", "<reset><end>"),
        ("end-silently", "<200>data: ", "null}]}\n\n<end>"),
        ("stream-error", "<200>data: ", "\"server_is_overloaded\"}}\n\n<end>"),
        ("stream-failure", "<200>data: ", "\"code\":null}}\n\n<end>"),
        ("trickle", "<200>data: ", "[DONE]\n\n<end>"),
    ] {
        let (transcript, report) =
            send_request(&format!("{{fault: {fault}}}"), "/v1/chat/completions", build_chat_request(true));
        assert!(
            transcript.starts_with(expected_prefix) && transcript.ends_with(expected_suffix),
            "{fault}: {transcript}"
        );
        // Dropping a stalled call must disconnect it, or the call would be reported as still pending.
        report.assert_passed();
    }
}

#[test]
fn responses_stream_failure_has_no_error_event() {
    for (fault, expected_events) in
        [("stream-error", &["error", "response.failed"][..]), ("stream-failure", &["response.failed"])]
    {
        let request = json!({"model": "m", "stream": true, "input": "Hi"});
        let (transcript, _) = send_request(&format!("{{fault: {fault}}}"), "/v1/responses", request);
        let events = transcript.lines().filter_map(|line| line.strip_prefix("event: "));
        let final_events: Vec<_> =
            events.skip_while(|event| !["error", "response.failed"].contains(event)).collect();
        assert_eq!(final_events, expected_events, "{transcript}");
    }
}

#[test]
fn invalid_request_is_a_finding() {
    let unpaired_result_request =
        json!({"model": "m", "messages": [{"role": "tool", "tool_call_id": "a", "content": "Hi"}]});
    let (transcript, report) = send_request("", "/v1/chat/completions", unpaired_result_request);
    assert!(transcript.starts_with("<400>"), "{transcript}");
    assert_single_finding(&report, "broken-history", "");
}

#[test]
#[should_panic(expected = "requested POST /v1/images/generations, which the mock model does not serve")]
fn unsupported_endpoint_is_an_error() {
    send_request("", "/v1/images/generations", json!({}));
}
