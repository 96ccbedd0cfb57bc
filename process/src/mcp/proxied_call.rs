//! One tool call that passes through the MCP proxy, from its injected delay to its response.
//!
//! The call is reported to the simulator in the protocol of Stormlab's instrumentation library (the probe). The
//! simulator's `Proceed` reply says whether to `run` the tool, and may give an `error` or a fixed result (`returns`).

use std::io;
use std::rc::Rc;

use serde_json::{Map, Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::messages::{self, build_response};
use super::proxy::{Proxy, WaitingCall, format_retry_key};
use crate::consent::build_consent_payload;
use crate::probe_connection::ProbeConnection;
use crate::protocol::{DriverMessage, ProbeMessage};

/// A message of the client or the server that concerns one call.
pub(super) enum CallInput {
    /// The client's notification, or `None` if a stream has closed.
    Cancellation(Option<Value>),
    /// The client's repetition of the call, with the input that the server asked for.
    Retry(Value),
    Elicitation(Value),
    Response(Value),
}

pub(super) struct ProxiedCall {
    proxy: Rc<Proxy>,
    /// The client's latest request.
    request: Value,
    /// The id of the request that the server is working on.
    server_id: Option<Value>,
    connection: ProbeConnection,
    sender: UnboundedSender<CallInput>,
    inputs: UnboundedReceiver<CallInput>,
}

impl ProxiedCall {
    /// Reports the call at once, so that calls are reported in the client's order.
    pub fn new(proxy: Rc<Proxy>, request: Value) -> io::Result<Self> {
        let connection = ProbeConnection::open(&proxy.socket_path, &messages::build_start_message(&request))?;
        let (sender, inputs) = unbounded_channel();
        let call = Self { proxy, request, server_id: None, connection, sender, inputs };
        call.wait_for_key(call.request["id"].to_string());
        Ok(call)
    }

    /// Ends with an error if the call is cancelled. Closing the connection then abandons its execution.
    pub async fn run(mut self) -> io::Result<()> {
        let DriverMessage::Proceed { run, error, returns } = self.receive_reply().await? else {
            return Ok(());
        };
        let mut response = Value::Null;
        if let Some(returns) = returns {
            let schemas = self.proxy.output_schemas.borrow();
            let schema = schemas.get(&messages::read_call(&self.request).name).unwrap_or_default();
            response = build_response(&self.request, messages::build_fixed_result(&returns, schema));
        } else if run {
            response = self.call_server().await?;
        }
        if let Some(error) = error {
            response = build_response(&self.request, messages::build_error_result(&error));
        }
        let end_message = messages::build_end_message(&response);
        self.connection.send(&end_message).await?;
        if end_message != ProbeMessage::Raised {
            messages::apply_reply(&mut response, &self.connection.receive().await?);
        }
        self.proxy.send_to_client(&response);
        Ok(())
    }

    fn wait_for_key(&self, key: String) {
        let call = WaitingCall { sender: self.sender.clone(), is_on_server: self.server_id.is_some() };
        let mut waiting_calls = self.proxy.waiting_calls.borrow_mut();
        waiting_calls.shift_remove(&key);
        waiting_calls.insert(key, call);
    }

    /// Tells the server of a cancellation if it has the call, and returns the error that ends the call.
    fn cancel(&self, notification: Option<Value>) -> io::Error {
        if let (Some(mut notification), Some(id)) = (notification, &self.server_id) {
            notification["params"]["requestId"] = id.clone();
            self.proxy.send_to_server(&notification);
        }
        io::ErrorKind::Interrupted.into()
    }

    /// Waits for the simulator's next message, or for a cancellation. Other inputs stay queued.
    async fn receive_reply(&mut self) -> io::Result<DriverMessage> {
        let mut other_inputs = Vec::new();
        let wait_for_cancellation = async {
            loop {
                match self.inputs.recv().await {
                    Some(CallInput::Cancellation(notification)) => return notification,
                    input => other_inputs.extend(input),
                }
            }
        };
        let reply = tokio::select! {
            biased;
            notification = wait_for_cancellation => return Err(self.cancel(notification)),
            reply = self.connection.receive() => reply,
        };
        other_inputs.into_iter().for_each(|input| _ = self.sender.send(input));
        reply
    }

    fn send_request(&mut self, request: &Value) {
        self.server_id = Some(request["id"].clone());
        self.wait_for_key(self.request["id"].to_string());
        self.wait_for_key(request["id"].to_string());
        self.proxy.send_to_server(request);
    }

    /// Returns the server's final response, with the id of the client's request.
    async fn call_server(&mut self) -> io::Result<Value> {
        self.send_request(&self.request.clone());
        let mut answers = Map::new();
        for round in 1.. {
            let mut response = match self.inputs.recv().await.unwrap_or(CallInput::Cancellation(None)) {
                CallInput::Cancellation(notification) => return Err(self.cancel(notification)),
                CallInput::Response(response) => response,
                CallInput::Elicitation(request) => {
                    let result = self.ask_approver(&request["params"]).await?;
                    self.proxy
                        .send_to_server(&json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
                    continue;
                }
                CallInput::Retry(request) => {
                    self.proxy.waiting_calls.borrow_mut().shift_remove(&format_retry_key(&request));
                    self.request = request.clone();
                    self.send_request(&add_answers(request, &mut answers));
                    continue;
                }
            };
            (response["id"], self.server_id) = (self.request["id"].clone(), None);
            if response["result"]["resultType"] != "input_required" {
                return Ok(response);
            }
            let mut other_requests = Map::new();
            for (key, request) in response["result"]["inputRequests"].as_object().cloned().unwrap_or_default()
            {
                match request["method"].as_str() {
                    Some("elicitation/create") => {
                        _ = answers.insert(key, self.ask_approver(&request["params"]).await?)
                    }
                    _ => _ = other_requests.insert(key, request),
                }
            }
            if other_requests.is_empty() && !answers.is_empty() {
                let mut request = self.request.clone();
                request["id"] = format!("stormlab-{}-{round}", self.request["id"]).into();
                if let Some(state) = response["result"].get("requestState") {
                    request["params"]["requestState"] = state.clone();
                }
                self.send_request(&add_answers(request, &mut answers));
            } else {
                response["result"]["inputRequests"] = other_requests.into();
                self.wait_for_key(format_retry_key(&self.request));
                self.proxy.send_to_client(&response);
            }
        }
        unreachable!("the rounds do not end")
    }

    /// Returns the result of the elicitation with `params`.
    async fn ask_approver(&mut self, params: &Value) -> io::Result<Value> {
        self.connection
            .send(&ProbeMessage::Approve { call: messages::read_call(&self.request), wrapped: true })
            .await?;
        Ok(match (self.receive_reply().await?, params.get("requestedSchema")) {
            (DriverMessage::ApprovalResponse { is_approved: true }, None) => json!({"action": "accept"}),
            (DriverMessage::ApprovalResponse { is_approved: true }, Some(schema)) => {
                json!({"action": "accept", "content": build_consent_payload(schema, true)})
            }
            _ => json!({"action": "decline"}),
        })
    }
}

/// Moves `answers` into the `inputResponses` of `request`.
fn add_answers(mut request: Value, answers: &mut Map<String, Value>) -> Value {
    for (key, answer) in std::mem::take(answers) {
        request["params"]["inputResponses"][key] = answer;
    }
    request
}

impl Drop for ProxiedCall {
    fn drop(&mut self) {
        self.proxy.waiting_calls.borrow_mut().retain(|_, call| !call.sender.same_channel(&self.sender));
    }
}
