//! The simulated MCP server (streamable HTTP) that a scenario's `{mcp_url}` placeholder points to. It offers the
//! scenario's tools that have a fixed result (`returns`), and is polled on the simulator's thread.
//!
//! It reports tool calls to the simulator in the protocol of Stormlab's instrumentation library (the probe).

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use serde_json::{Value, json};
use stormlab_sim::Scenario;

use super::messages::{self, build_response, uses_stateless_revision};
use crate::protocol::{DriverMessage, ProbeMessage};
use crate::servers::model::CallId;
use crate::servers::model::connection::{ConnectionEvent, ResponseSender};
use crate::servers::model::listener::Listener;
use crate::servers::probe::{ConnectionId, ProbeEvent};

const SESSION_HEADER: &str = "mcp-session-id";
const STATELESS_VERSION: &str = "2026-07-28";
const SESSION_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const INVALID_PARAMS: i32 = -32602;
const METHOD_NOT_FOUND: i32 = -32601;
const PARSE_ERROR: i32 = -32700;
const UNSUPPORTED_VERSION: i32 = -32022;

pub struct McpServer {
    listener: Listener,
    tools: Vec<Value>,
    /// The calls that have not been reported yet. They arrive in the kernel's order.
    new_calls: Vec<ToolCall>,
    calls: BTreeMap<u64, ToolCall>,
    events: Vec<ProbeEvent>,
    call_count: u64,
    session_count: u64,
}

struct ToolCall {
    http_id: CallId,
    session: String,
    request: Value,
    sender: ResponseSender,
    /// The response, while the simulator may still replace its result.
    response: Value,
}

impl McpServer {
    pub fn bind(scenario: &Scenario) -> io::Result<Self> {
        let mut tools = Vec::new();
        for (name, config) in scenario.tools.iter().filter(|(_, config)| config.returns.is_some()) {
            let Some(definition) = scenario.define_tool(name) else { continue };
            let annotations = json!({"readOnlyHint": !config.effect, "idempotentHint": config.idempotent});
            tools.push(json!({
                "name": name, "description": definition.description, "inputSchema": definition.parameters, "annotations": annotations,
            }));
        }
        let (new_calls, calls, events) = Default::default();
        Ok(Self {
            listener: Listener::bind(0)?,
            tools,
            new_calls,
            calls,
            events,
            call_count: 0,
            session_count: 0,
        })
    }

    pub fn port(&self) -> u16 {
        self.listener.address().port()
    }

    /// Performs all I/O that is ready.
    pub fn poll(&mut self) {
        loop {
            let events = self.listener.poll(Duration::ZERO);
            if events.is_empty() {
                return;
            }
            for event in events {
                match event {
                    ConnectionEvent::Request(id, request, sender) => {
                        self.handle_request(id, &request, sender)
                    }
                    // In a revision with sessions, a dropped connection is not a cancellation.
                    ConnectionEvent::Dropped(id) => {
                        self.cancel_calls(|call| call.http_id == id && uses_stateless_revision(&call.request))
                    }
                }
            }
        }
    }

    /// Returns what clients have done since the last call, in an order that depends only on its content.
    pub fn take_events(&mut self) -> Vec<ProbeEvent> {
        self.events.sort_by_key(|(id, _)| *id);
        self.new_calls.sort_by_cached_key(|call| {
            let call = messages::read_call(&call.request);
            (call.name, call.arguments)
        });
        for call in self.new_calls.drain(..) {
            self.call_count += 1;
            self.events.push((
                ConnectionId::McpCall(self.call_count),
                Some(messages::build_start_message(&call.request)),
            ));
            self.calls.insert(self.call_count, call);
        }
        std::mem::take(&mut self.events)
    }

    /// Applies the simulator's `message` to the call `id`, as a probe would.
    pub fn send(&mut self, id: u64, message: &DriverMessage) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        match message {
            DriverMessage::Proceed { error: Some(error), .. } => {
                call.response = build_response(&call.request, messages::build_error_result(error));
                self.events.push((ConnectionId::McpCall(id), Some(ProbeMessage::Raised)));
            }
            DriverMessage::Proceed { returns, .. } => {
                let result =
                    messages::build_fixed_result(returns.as_deref().unwrap_or_default(), &Value::Null);
                call.response = build_response(&call.request, result);
                return self
                    .events
                    .push((ConnectionId::McpCall(id), Some(messages::build_end_message(&call.response))));
            }
            reply => messages::apply_reply(&mut call.response, reply),
        }
        call.sender.send(encode_response(StatusCode::OK, &call.response).into());
        self.calls.remove(&id);
    }

    /// Closes every connection, and forgets every call.
    pub fn close_connections(&mut self) {
        self.listener.close_all();
        (self.new_calls, self.calls, self.events) = Default::default();
    }

    fn cancel_calls(&mut self, is_cancelled: impl Fn(&ToolCall) -> bool) {
        self.new_calls.retain(|call| !is_cancelled(call));
        for (id, call) in self.calls.extract_if(.., |_, call| is_cancelled(call)) {
            call.sender.send(encode_response(StatusCode::ACCEPTED, &Value::Null).into());
            self.events.push((ConnectionId::McpCall(id), None));
        }
    }

    fn handle_request(&mut self, http_id: CallId, http_request: &Request<Bytes>, sender: ResponseSender) {
        let session = http_request
            .headers()
            .get(SESSION_HEADER)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        let request: Value = serde_json::from_slice(http_request.body()).unwrap_or_default();
        let (method, params) = (request["method"].as_str().unwrap_or_default(), &request["params"]);
        let build_error = |status, code, message: &str| {
            let data = json!({"supported": [STATELESS_VERSION], "requested": params["_meta"][messages::VERSION_KEY]});
            let mut body =
                json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": message}});
            if code == UNSUPPORTED_VERSION {
                body["error"]["data"] = data;
            }
            encode_response(if uses_stateless_revision(&request) { status } else { StatusCode::OK }, &body)
        };
        let build_success = |result| encode_response(StatusCode::OK, &build_response(&request, result));
        let server_info = json!({"name": "stormlab", "version": env!("CARGO_PKG_VERSION")});
        let response = match (http_request.method(), method) {
            (&Method::DELETE, _) => encode_response(StatusCode::OK, &Value::Null),
            (&Method::POST, _) if !request.is_object() => {
                let error = json!({"code": PARSE_ERROR, "message": "The body is not one JSON-RPC message."});
                encode_response(
                    StatusCode::BAD_REQUEST,
                    &json!({"jsonrpc": "2.0", "id": null, "error": error}),
                )
            }
            (&Method::POST, _) if request["id"].is_null() || method.is_empty() => {
                if method == "notifications/cancelled" {
                    self.cancel_calls(|call| {
                        call.session == session && call.request["id"] == params["requestId"]
                    });
                }
                encode_response(StatusCode::ACCEPTED, &Value::Null)
            }
            (&Method::POST, _)
                if uses_stateless_revision(&request)
                    && params["_meta"][messages::VERSION_KEY] != STATELESS_VERSION =>
            {
                build_error(StatusCode::BAD_REQUEST, UNSUPPORTED_VERSION, "Unsupported protocol version.")
            }
            (&Method::POST, "initialize") => {
                let version =
                    SESSION_VERSIONS.into_iter().find(|version| params["protocolVersion"] == *version);
                let mut response = build_success(json!({
                    "protocolVersion": version.unwrap_or(SESSION_VERSIONS[0]), "capabilities": {"tools": {}}, "serverInfo": server_info,
                }));
                // A fixed width keeps the client's memory layout the same in every run.
                self.session_count += 1;
                response.headers_mut().insert(SESSION_HEADER, (1_000_000_000 + self.session_count).into());
                response
            }
            (&Method::POST, "server/discover") => build_success(json!({
                "supportedVersions": [STATELESS_VERSION], "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "public",
                "_meta": {"io.modelcontextprotocol/serverInfo": server_info},
            })),
            (&Method::POST, "ping") => build_success(json!({})),
            (&Method::POST, "tools/list") => {
                build_success(json!({"tools": self.tools, "ttlMs": 0, "cacheScope": "public"}))
            }
            (&Method::POST, "tools/call") if self.tools.iter().any(|tool| tool["name"] == params["name"]) => {
                let session = session.into();
                return self.new_calls.push(ToolCall {
                    http_id,
                    session,
                    request,
                    sender,
                    response: Value::Null,
                });
            }
            (&Method::POST, "tools/call") => {
                build_error(StatusCode::BAD_REQUEST, INVALID_PARAMS, "Unknown tool.")
            }
            (&Method::POST, _) => build_error(StatusCode::NOT_FOUND, METHOD_NOT_FOUND, "Method not found."),
            _ => encode_response(StatusCode::METHOD_NOT_ALLOWED, &Value::Null),
        };
        sender.send(response.into());
    }
}

/// A response with `body` as JSON, or with no body if that is null.
fn encode_response(status: StatusCode, body: &Value) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = status;
    if !body.is_null() {
        *response.body_mut() = body.to_string().into();
        response
            .headers_mut()
            .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    }
    response
}
