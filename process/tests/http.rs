//! The HTTP layer over real sockets. Client and server share a thread, so the order of steps is deterministic.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use stormlab_mock_model::ResponseEvent;
use stormlab_ports::{ModelError, Reply};
use stormlab_process::http::{CallId, Event, Server};

const ZERO_TIMEOUT: Duration = Duration::ZERO;
const PLAIN_BODY: &str = r#"{"model":"m","messages":[{"role":"user","content":"hi"}]}"#;
const STREAMED_BODY: &str = r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}"#;

fn format_request_head(length: usize) -> String {
    format!("POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: {length}\r\n\r\n")
}

fn connect(server: &Server, bytes: &str) -> TcpStream {
    let mut client = TcpStream::connect(server.address()).unwrap();
    client.write_all(bytes.as_bytes()).unwrap();
    client
}

fn post_request(server: &Server, body: &str) -> TcpStream {
    connect(server, &(format_request_head(body.len()) + body))
}

fn expect_one_call(events: &[Event]) -> CallId {
    let [Event::Call { id, .. }] = events else { panic!("expected one call, got {events:?}") };
    *id
}

fn wait_for_call(server: &mut Server) -> CallId {
    expect_one_call(&server.poll(Duration::from_secs(60)))
}

/// Returns the text that the client has received, and whether the connection has closed.
fn read_response(server: &mut Server, client: &mut TcpStream) -> (String, bool) {
    assert!(server.poll(ZERO_TIMEOUT).is_empty());
    client.set_nonblocking(true).unwrap();
    let mut text = Vec::new();
    let is_open = client.read_to_end(&mut text).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    (String::from_utf8(text).unwrap(), !is_open)
}

fn create_reply() -> Reply {
    Reply { text: "one two three".into(), ..Reply::default() }
}

#[test]
fn one_poll_reads_all_buffered_requests() {
    let mut server = Server::bind(0).unwrap();
    let clients: Vec<_> = (0..300).map(|_| post_request(&server, PLAIN_BODY)).collect();
    assert_eq!(
        server.poll(ZERO_TIMEOUT).iter().filter(|event| matches!(event, Event::Call { .. })).count(),
        300
    );
    drop(clients);
    assert_eq!(
        server.poll(ZERO_TIMEOUT).iter().filter(|event| matches!(event, Event::Disconnected(_))).count(),
        300
    );
}

#[test]
fn a_connection_serves_one_call_after_another() {
    let mut server = Server::bind(0).unwrap();
    let mut client = connect(&server, "");
    for body in [PLAIN_BODY, STREAMED_BODY, PLAIN_BODY] {
        client.write_all((format_request_head(body.len()) + body).as_bytes()).unwrap();
        let id = wait_for_call(&mut server);
        assert_eq!(read_response(&mut server, &mut client), (String::new(), false));
        server.send(id, &ResponseEvent::Complete(create_reply()));
        let (text, is_closed) = read_response(&mut server, &mut client);
        assert!(text.starts_with("HTTP/1.1 200") && text.contains("three") && !is_closed, "{text}");
    }
}

#[test]
fn a_stream_advances_only_on_a_response_event() {
    let mut server = Server::bind(0).unwrap();
    let mut client = post_request(&server, STREAMED_BODY);
    let id = wait_for_call(&mut server);
    for (response_event, expected) in [
        (ResponseEvent::Start(create_reply()), "\"one\""),
        (ResponseEvent::Chunk, "\" two\""),
        (ResponseEvent::Chunk, ": keep-alive"),
    ] {
        server.send(id, &response_event);
        let (text, _) = read_response(&mut server, &mut client);
        assert!(text.contains(expected) && !text.contains("three"), "{text}");
    }
    server.send(id, &ResponseEvent::Finish);
    let (text, is_closed) = read_response(&mut server, &mut client);
    assert!(text.contains("three") && text.ends_with("[DONE]\n\n\r\n0\r\n\r\n") && !is_closed, "{text}");
}

#[test]
fn disconnect_flushes_earlier_chunks() {
    let mut server = Server::bind(0).unwrap();
    let mut client = post_request(&server, STREAMED_BODY);
    let id = wait_for_call(&mut server);
    server.send(id, &ResponseEvent::Start(create_reply()));
    server.send(id, &ResponseEvent::Disconnect);
    let (text, is_closed) = read_response(&mut server, &mut client);
    assert!(text.contains("\"one\"") && !text.ends_with("0\r\n\r\n") && is_closed, "{text}");
}

#[test]
fn a_lost_connection_sends_nothing() {
    let mut server = Server::bind(0).unwrap();
    let mut client = post_request(&server, PLAIN_BODY);
    let id = wait_for_call(&mut server);
    server.send(id, &ResponseEvent::Error(ModelError::Connection));
    assert_eq!(read_response(&mut server, &mut client), (String::new(), true));
}

#[test]
fn client_disconnect_during_a_stream_is_reported() {
    let mut server = Server::bind(0).unwrap();
    let mut client = post_request(&server, STREAMED_BODY);
    let id = wait_for_call(&mut server);
    server.send(id, &ResponseEvent::Start(create_reply()));
    read_response(&mut server, &mut client);
    drop(client);
    assert!(
        matches!(server.poll(ZERO_TIMEOUT)[..], [Event::Disconnected(disconnected_id)] if disconnected_id == id)
    );
    server.send(id, &ResponseEvent::Finish);
    assert!(server.poll(ZERO_TIMEOUT).is_empty());
}

#[test]
fn invalid_requests_and_unknown_endpoints_get_an_error_and_are_reported() {
    let mut server = Server::bind(0).unwrap();
    let mut client =
        post_request(&server, r#"{"model":"m","messages":[{"role":"tool","tool_call_id":"c1"}]}"#);
    assert!(
        matches!(&server.poll(ZERO_TIMEOUT)[..], [Event::Rejected { reason, .. }] if reason.contains("c1"))
    );
    assert!(read_response(&mut server, &mut client).0.starts_with("HTTP/1.1 400"));

    let mut client = connect(&server, "GET /v1/files?limit=1 HTTP/1.1\r\nhost: x\r\n\r\n");
    assert!(
        matches!(&server.poll(ZERO_TIMEOUT)[..], [Event::Unsupported { endpoint }] if endpoint == "GET /v1/files")
    );
    assert!(read_response(&mut server, &mut client).0.starts_with("HTTP/1.1 404"));
}

#[test]
fn invalid_uploads_get_an_immediate_error_and_the_server_continues() {
    let mut server = Server::bind(0).unwrap();
    let mut oversized_client = connect(&server, &format_request_head(65 << 20));
    let (text, _) = read_response(&mut server, &mut oversized_client);
    assert!(text.starts_with("HTTP/1.1 413") && text.contains("64 MiB"), "{text}");

    let mut truncated_client = connect(&server, &(format_request_head(100) + "{"));
    truncated_client.shutdown(Shutdown::Write).unwrap();
    let (text, is_closed) = read_response(&mut server, &mut truncated_client);
    assert!(text.starts_with("HTTP/1.1 400") && text.contains("was truncated") && is_closed, "{text}");

    let _client = post_request(&server, PLAIN_BODY);
    wait_for_call(&mut server);
}

#[test]
fn a_large_body_is_accepted_and_an_oversized_one_can_still_read_its_error() {
    let mut server = Server::bind(0).unwrap();
    let start_upload = |server: &Server, mebibytes: usize| {
        let (mut client, body) =
            (connect(server, ""), PLAIN_BODY.replace("hi", &"x".repeat(mebibytes << 20)));
        std::thread::spawn(move || {
            client.write_all((format_request_head(body.len()) + &body).as_bytes()).unwrap();
            let mut status = [0; 12];
            client.read_exact(&mut status).unwrap();
            status
        })
    };
    for (mebibytes, expected) in [(33, b"HTTP/1.1 200"), (65, b"HTTP/1.1 413")] {
        let client = start_upload(&server, mebibytes);
        while !client.is_finished() {
            for event in server.poll(Duration::from_millis(10)) {
                server.send(expect_one_call(&[event]), &ResponseEvent::Complete(create_reply()));
            }
        }
        assert_eq!(&client.join().unwrap(), expected);
    }
}

#[test]
fn a_reset_closes_connections_and_keeps_the_port() {
    let mut server = Server::bind(0).unwrap();
    let mut pending_client = post_request(&server, PLAIN_BODY);
    wait_for_call(&mut server);
    let mut queued_client = post_request(&server, PLAIN_BODY);
    let mut server = std::thread::spawn(move || {
        server.reset();
        server
    })
    .join()
    .unwrap();
    assert!(
        read_response(&mut server, &mut pending_client).1 && read_response(&mut server, &mut queued_client).1
    );
    let _client = post_request(&server, PLAIN_BODY);
    wait_for_call(&mut server);
}
