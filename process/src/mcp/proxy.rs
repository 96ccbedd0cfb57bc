//! `stormlab mcp`: a proxy between an MCP client and its stdio server. It has one thread, so that it is deterministic.
//!
//! It reports tool calls to the simulator in the protocol of Stormlab's instrumentation library (the probe).

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::{env, io};

use indexmap::IndexMap;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{LocalSet, spawn_local};

use super::messages;
use super::proxied_call::{CallInput, ProxiedCall};
use crate::probe_connection::ProbeConnection;
use crate::protocol::{MCP_SOCKET_VARIABLE, ProbeMessage, SOCKET_VARIABLE, encode};

/// What the proxy's tasks share.
pub(super) struct Proxy {
    pub socket_path: PathBuf,
    to_client: UnboundedSender<Vec<u8>>,
    /// An empty line closes the server's input.
    to_server: UnboundedSender<Vec<u8>>,
    /// The call that waits for each key: a request id as JSON, or [`format_retry_key`]. The latest is last.
    pub waiting_calls: RefCell<IndexMap<String, WaitingCall>>,
    pub output_schemas: RefCell<BTreeMap<String, Value>>,
    list_request_ids: RefCell<BTreeSet<String>>,
}

pub(super) struct WaitingCall {
    pub sender: UnboundedSender<CallInput>,
    pub is_on_server: bool,
}

/// Runs the MCP server `command` on this process's standard streams. Under `stormlab test`, each tool call is reported,
/// and may be delayed or failed. Otherwise the server replaces this process.
pub fn run_mcp_proxy(mut command: Command) -> io::Result<ExitStatus> {
    let Some(socket_path) = env::var_os(MCP_SOCKET_VARIABLE) else { return Err(command.exec()) };
    // A server whose tools use the probe would report each call a second time.
    let mut server =
        command.env_remove(SOCKET_VARIABLE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (Some(server_input), Some(server_output)) = (server.stdin.take(), server.stdout.take()) else {
        unreachable!("both streams are piped");
    };
    let (client_output, client_input) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    let ((to_client, client_lines), (to_server, server_lines)) = (unbounded_channel(), unbounded_channel());
    let (waiting_calls, output_schemas, list_request_ids) = Default::default();
    let proxy = Rc::new(Proxy {
        socket_path: socket_path.into(),
        to_client,
        to_server,
        waiting_calls,
        output_schemas,
        list_request_ids,
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    LocalSet::new().block_on(&runtime, async {
        spawn_local(write_lines(server_input.into(), server_lines));
        spawn_local(proxy.clone().read_client(client_output));
        let client_writer = spawn_local(write_lines(client_input, client_lines));
        proxy.read_server(server_output.into()).await?;
        client_writer.await?
    })?;
    server.wait()
}

/// Identifies the call that a client repeats with the input that the server asked for.
pub(super) fn format_retry_key(request: &Value) -> String {
    format!("retry {} {}", request["params"]["name"], request["params"]["arguments"])
}

fn open_reader(descriptor: OwnedFd) -> io::Result<tokio::io::Split<BufReader<pipe::Receiver>>> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    Ok(BufReader::new(pipe::Receiver::from_owned_fd_unchecked(descriptor)?).split(b'\n'))
}

/// Writes each of `lines` until one is empty, and then closes `descriptor`.
async fn write_lines(descriptor: OwnedFd, mut lines: UnboundedReceiver<Vec<u8>>) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    let mut writer = pipe::Sender::from_owned_fd_unchecked(descriptor)?;
    while let Some(line) = lines.recv().await.filter(|line| !line.is_empty()) {
        writer.write_all(&line).await?;
    }
    Ok(())
}

impl Proxy {
    pub fn send_to_client(&self, message: &Value) {
        _ = self.to_client.send(encode(message));
    }

    pub fn send_to_server(&self, message: &Value) {
        _ = self.to_server.send(encode(message));
    }

    /// Gives `input` to the call that waits for `key`. Returns whether there is one.
    fn notify_call(&self, key: &str, input: CallInput) -> bool {
        self.waiting_calls.borrow().get(key).is_some_and(|call| call.sender.send(input).is_ok())
    }

    async fn read_client(self: Rc<Self>, descriptor: OwnedFd) -> io::Result<()> {
        let mut lines = open_reader(descriptor)?;
        while let Ok(Some(line)) = lines.next_segment().await {
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            let params = &message["params"];
            match message["method"].as_str() {
                Some("tools/call") => {
                    let is_retry = params.get("inputResponses").or(params.get("requestState")).is_some();
                    if !(is_retry
                        && self.notify_call(&format_retry_key(&message), CallInput::Retry(message.clone())))
                    {
                        spawn_local(ProxiedCall::new(self.clone(), message)?.run());
                    }
                    continue;
                }
                Some("notifications/cancelled") => {
                    if self.notify_call(
                        &params["requestId"].to_string(),
                        CallInput::Cancellation(Some(message.clone())),
                    ) {
                        continue;
                    }
                }
                Some("tools/list") => {
                    _ = self.list_request_ids.borrow_mut().insert(message["id"].to_string())
                }
                _ => {}
            }
            _ = self.to_server.send([&line[..], b"\n"].concat());
        }
        // A call that has already reached the server may still finish, as it would without the proxy.
        for call in self.waiting_calls.borrow().values().filter(|call| !call.is_on_server) {
            _ = call.sender.send(CallInput::Cancellation(None));
        }
        _ = self.to_server.send(Vec::new());
        Ok(())
    }

    async fn read_server(&self, descriptor: OwnedFd) -> io::Result<()> {
        let mut lines = open_reader(descriptor)?;
        while let Some(line) = lines.next_segment().await? {
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            let id = message["id"].to_string();
            let is_handled = match message["method"].as_str() {
                // An elicitation does not name its tool call. Servers elicit as soon as a call begins, so it belongs to
                // the latest call.
                Some("elicitation/create") => {
                    let calls = self.waiting_calls.borrow();
                    let call = calls.values().rfind(|call| call.is_on_server);
                    call.is_some_and(|call| call.sender.send(CallInput::Elicitation(message)).is_ok())
                }
                Some(_) => false,
                None if self.list_request_ids.borrow_mut().remove(&id) => {
                    self.report_tools(&message["result"]["tools"]).await?;
                    false
                }
                None => self.notify_call(&id, CallInput::Response(message)),
            };
            if !is_handled {
                _ = self.to_client.send([&line[..], b"\n"].concat());
            }
        }
        // A response that has arrived still reaches the client.
        self.waiting_calls
            .borrow_mut()
            .values()
            .for_each(|call| _ = call.sender.send(CallInput::Cancellation(None)));
        while let Some(sender) = self.take_any_waiting_call() {
            sender.closed().await;
        }
        _ = self.to_client.send(Vec::new());
        Ok(())
    }

    fn take_any_waiting_call(&self) -> Option<UnboundedSender<CallInput>> {
        self.waiting_calls.borrow_mut().pop().map(|(_, call)| call.sender)
    }

    async fn report_tools(&self, tools: &Value) -> io::Result<()> {
        let mut hints = Vec::new();
        for tool in tools.as_array().into_iter().flatten() {
            let tool_hints = hints.push_mut(messages::read_hints(tool));
            self.output_schemas.borrow_mut().insert(tool_hints.name.clone(), tool["outputSchema"].clone());
        }
        ProbeConnection::open(&self.socket_path, &ProbeMessage::Tools { tools: hints })?
            .receive()
            .await
            .map(drop)
    }
}
