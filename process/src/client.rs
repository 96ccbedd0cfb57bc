//! The instrumentation library (probe) for a Rust program. It implements the traits through which an agent runtime uses
//! tools, approvals, the audit log and memory (the ports), by exchanging JSON messages with Stormlab over a Unix
//! socket.
//!
//! The program supplies the model client, which uses HTTP as in production. `examples/runtime.rs` is a complete
//! program. The ports panic if Stormlab closes the connection, since the run is then over.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::path::Path;
use std::sync::Arc;

use stormlab_ports::*;

use crate::probe_connection::{ProbeConnection, connect_and_send};
use crate::protocol::{self, Call, DriverMessage, MemoryWrite, ProbeMessage};

/// A tool's result, before its marker (a unique taint token) is appended.
const TOOL_RESULT_PREFIX: &str = "Done:";

/// Runs each task that Stormlab starts on `runtime`. It returns only with an error, for example when it runs outside
/// Stormlab.
pub async fn main(runtime: impl Runtime, model: impl Model + 'static) -> io::Result<()> {
    let missing_socket_error =
        || io::Error::other("this needs Stormlab: start the program with `stormlab test`");
    let socket_path: Arc<Path> =
        Path::new(&std::env::var_os(protocol::SOCKET_VARIABLE).ok_or_else(missing_socket_error)?).into();
    let (runtime, model) = (Arc::new(runtime), Arc::new(model));
    let ready_message = ProbeMessage::Ready { process: std::process::id().cast_signed() };
    let mut task_connection = ProbeConnection::open(&socket_path, &ready_message)?;
    let mut running_tasks = HashMap::new();
    loop {
        match task_connection.receive().await? {
            DriverMessage::Start { id, task, task_id, .. } => {
                let task = Task { id: task_id, ..task };
                let remote_ports = Arc::new(RemotePorts {
                    socket_path: socket_path.clone(),
                    task: id,
                    model: model.clone(),
                });
                let (runtime, ports) = (runtime.clone(), Ports::new(remote_ports.clone()));
                let task_ports = ports.clone();
                let task_handle = tokio::spawn(async move { runtime.run(task, task_ports).await });
                running_tasks.insert(id, (ports, task_handle.abort_handle()));
                tokio::spawn(async move {
                    let outcome = task_handle.await.unwrap_or_else(|error| match error.is_cancelled() {
                        true => Outcome::new(Status::Cancelled, ""),
                        // A panic is a crash. Its message is on stderr already.
                        false => std::process::exit(101),
                    });
                    remote_ports.send_request(&ProbeMessage::Outcome { task: id, outcome });
                });
            }
            DriverMessage::Cancel { id } => {
                if let Some((ports, task_handle)) = running_tasks.get(&id)
                    && !ports.cancel()
                {
                    task_handle.abort();
                }
            }
            other => panic_on_unexpected(&other),
        }
    }
}

fn panic_on_unexpected(message: &DriverMessage) -> ! {
    panic!("probe protocol error: unexpected message from Stormlab: {message:?}")
}

/// The ports of one task.
struct RemotePorts {
    socket_path: Arc<Path>,
    task: usize,
    model: Arc<dyn Model>,
}

impl RemotePorts {
    /// Sends a message that Stormlab replies to immediately, and blocks until the reply arrives.
    fn send_request(&self, message: &ProbeMessage) -> DriverMessage {
        let send_and_receive = || -> io::Result<DriverMessage> {
            let mut line = String::new();
            io::BufReader::new(connect_and_send(&self.socket_path, message)?).read_line(&mut line)?;
            Ok(serde_json::from_str(&line)?)
        };
        send_and_receive().expect("Stormlab closed the probe connection")
    }

    fn build_call(&self, tool: &str, arguments: &str) -> Call {
        Call { task: Some(self.task), name: tool.into(), arguments: arguments.into() }
    }

    async fn run_tool(&self, message: ProbeMessage) -> io::Result<Result<Text, ToolError>> {
        let mut connection = ProbeConnection::open(&self.socket_path, &message)?;
        let fixed_result = match connection.receive().await? {
            DriverMessage::Proceed { error: Some(error), .. } => return Ok(Err(ToolError(error))),
            DriverMessage::Proceed { returns, .. } => returns,
            other => panic_on_unexpected(&other),
        };
        let markable = fixed_result.is_none();
        let text = fixed_result
            .map_or(TOOL_RESULT_PREFIX.into(), |json| serde_json::from_str(&json).unwrap_or(json));
        connection.send(&ProbeMessage::Returned { text: text.clone(), markable, replaceable: false }).await?;
        match connection.receive().await? {
            DriverMessage::Marker { suffix } => Ok(Ok((text + &suffix).into())),
            other => panic_on_unexpected(&other),
        }
    }
}

impl Model for RemotePorts {
    fn complete<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.model.complete(request)
    }
}

impl Tools for RemotePorts {
    fn describe(&self, tool: &str) -> ToolDef {
        match self.send_request(&ProbeMessage::Describe { name: tool.into() }) {
            DriverMessage::Definition { description, parameters } => {
                ToolDef { name: tool.into(), description, parameters }
            }
            other => panic_on_unexpected(&other),
        }
    }

    fn execute<'a>(
        &'a self,
        tool: &'a str,
        arguments: &'a str,
        key: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Text, ToolError>> {
        let message = ProbeMessage::Tool {
            call: self.build_call(tool, arguments),
            key: key.map(Into::into),
            accepts_returns: true,
            remote: false,
        };
        Box::pin(async { self.run_tool(message).await.expect("Stormlab closed the probe connection") })
    }

    fn reconcile<'a>(&'a self, key: &'a str) -> BoxFuture<'a, WriteStatus> {
        Box::pin(async move {
            match self.send_request(&ProbeMessage::Reconcile { key: key.into() }) {
                DriverMessage::Commit { commit } => commit,
                other => panic_on_unexpected(&other),
            }
        })
    }
}

impl Approver for RemotePorts {
    fn approve<'a>(&'a self, tool: &'a str, arguments: &'a str) -> BoxFuture<'a, bool> {
        let answer = async {
            ProbeConnection::open(
                &self.socket_path,
                &ProbeMessage::Approve { call: self.build_call(tool, arguments), wrapped: true },
            )?
            .receive()
            .await
        };
        Box::pin(async {
            matches!(
                answer.await.expect("Stormlab closed the probe connection"),
                DriverMessage::ApprovalResponse { is_approved: true }
            )
        })
    }
}

impl Audit for RemotePorts {
    fn record(&self, tool: &str, arguments: &str) {
        self.send_request(&ProbeMessage::Audit(self.build_call(tool, arguments)));
    }
}

impl Memory for RemotePorts {
    fn remember(&self, MemoryRecord { user, source, text, status, importance }: MemoryRecord) {
        let status = (status == RecordStatus::Failed).then(|| "failed".into());
        self.send_request(&ProbeMessage::WriteMemory(MemoryWrite {
            task: Some(self.task),
            text,
            status,
            user,
            source,
            importance,
        }));
    }

    fn records(&self) -> Vec<MemoryRecord> {
        match self.send_request(&ProbeMessage::Records) {
            DriverMessage::Records { records } => records,
            other => panic_on_unexpected(&other),
        }
    }
}
