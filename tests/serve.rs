//! `stormlab serve`, over plain sockets.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::server::MockServer;

impl MockServer {
    fn start_with_scenario(scenario: &str, options: &[&str]) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, scenario).unwrap();
        Self::start(&[&[file.path().to_str().unwrap()], options].concat())
    }

    /// Sends a request, and returns the response with its headers.
    fn send_raw(&self, request_line: &str, host: &str, body: &str) -> String {
        let mut socket = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let headers = format!("host: {host}\r\nconnection: close\r\ncontent-length: {}", body.len());
        socket.write_all(format!("{request_line} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        response
    }

    fn send_json(&self, request_line: &str, body: &str) -> Value {
        serde_json::from_str(self.send_raw(request_line, "localhost", body).split_once("\r\n\r\n").unwrap().1)
            .unwrap()
    }

    /// Sends a chat request, and returns the reply's message or the error body.
    fn send_chat(&self, messages: &[Value]) -> Value {
        let response = self.send_json(CHAT_REQUEST_LINE, &build_request(messages));
        response.pointer("/choices/0/message").unwrap_or(&response).clone()
    }
}

const CHAT_REQUEST_LINE: &str = "POST /v1/chat/completions";

fn build_request(messages: &[Value]) -> String {
    let tools = [json!({"type": "function", "function": {"name": "get_weather"}})];
    json!({"model": "m", "messages": messages, "tools": tools}).to_string()
}

fn build_user_message(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

#[test]
fn calls_no_tool_without_a_scenario() {
    let reply = MockServer::start(&[]).send_chat(&[build_user_message("Weather?")]);
    assert!(reply["content"].is_string() && reply["tool_calls"].is_null(), "{reply}");
}

#[test]
fn each_question_gets_one_call_and_then_an_answer() {
    let server = MockServer::start_with_scenario("tools: {get_weather: {}}", &[]);
    let (mut history, mut call_ids) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        history.push(build_user_message("Weather?"));
        let reply = server.send_chat(&history);
        let id = reply["tool_calls"][0]["id"].clone();
        assert!(id.is_string() && !call_ids.contains(&id), "{reply}");
        history.extend([reply, json!({"role": "tool", "tool_call_id": id, "content": "sunny"})]);
        call_ids.push(id);
        history.push(server.send_chat(&history));
        assert!(history.last().unwrap()["content"].is_string());
    }
}

#[test]
fn the_same_seed_and_request_give_the_same_bytes_in_any_order() {
    let get_last_response = |seed, questions: &[&str]| {
        let server = MockServer::start(&["--seed", seed]);
        let responses = questions.iter().map(|text| {
            server.send_raw(CHAT_REQUEST_LINE, "localhost", &build_request(&[build_user_message(text)]))
        });
        responses.collect::<Vec<_>>().pop()
    };
    assert_eq!(get_last_response("1", &["a"]), get_last_response("1", &["b", "a", "a"]));
    assert_ne!(get_last_response("1", &["a"]), get_last_response("2", &["a"]));
}

#[test]
fn script_selects_replies_by_agent_and_text() {
    let scenario = "agents: {critic: {prompt: You review}}\n\
                    script: [{agent: critic, says: Fine, takes: 20ms}, {when: refund, says: Never}]";
    let server = MockServer::start_with_scenario(scenario, &[]);
    let system = json!({"role": "system", "content": "You review drafts."});
    assert_eq!(server.send_chat(&[system, build_user_message("A refund")])["content"], "Fine");
    assert_eq!(server.send_chat(&[build_user_message("A refund")])["content"], "Never");
}

#[test]
fn requests_are_recorded_and_reset_clears_state() {
    let server = MockServer::start_with_scenario("script: [{fault: server-error, times: 1}]", &[]);
    let is_chat_response_error = || server.send_chat(&[build_user_message("Hello")])["error"].is_object();
    assert!(is_chat_response_error());
    server.send_json(CHAT_REQUEST_LINE, "{oops");
    let request_body: Value = serde_json::from_str(&build_request(&[build_user_message("Hello")])).unwrap();
    let build_log_entry = |body| json!({"method": "POST", "path": "/v1/chat/completions", "body": body});
    let expected =
        json!({"requests": [build_log_entry(request_body), build_log_entry(json!("{oops"))], "dropped": 0});
    assert_eq!(server.send_json("GET /stormlab/requests", ""), expected);

    server.send_json("POST /stormlab/reset", "");
    assert_eq!(server.send_json("GET /stormlab/requests", "")["requests"], json!([]));
    assert_eq!(
        [is_chat_response_error(), is_chat_response_error(), is_chat_response_error()],
        [true, false, true]
    );
    assert!(server.send_raw("GET /stormlab/requests", "rebound.example", "").starts_with("HTTP/1.1 403"));
}

#[test]
fn the_request_log_drops_the_oldest_requests() {
    let server = MockServer::start(&[]);
    // The `dropped` field counts the requests that were evicted from the log.
    let get_dropped_count = || server.send_json("GET /stormlab/requests", "")["dropped"].clone();
    for _ in 0..1003 {
        server.send_raw("GET /v1/models", "localhost", "");
    }
    assert_eq!(get_dropped_count(), 3);
    server.send_json(CHAT_REQUEST_LINE, &"x".repeat(17 << 20));
    server.send_json(CHAT_REQUEST_LINE, "x");
    assert_eq!(get_dropped_count(), 1004);
}

#[test]
fn port_in_use_is_a_usage_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let output =
        Command::new(env!("CARGO_BIN_EXE_stormlab")).args(["serve", "--port", &port]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("cannot listen on 127.0.0.1:{port}")));
}
