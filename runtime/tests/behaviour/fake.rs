//! Fake ports (the runtime's I/O interfaces) whose behaviour is selected by agent and tool names. Every call takes one
//! second.
//!
//! An agent calls each tool on offer once and answers, unless its name contains `broken` (fails), `stalled` (never
//! replies), `endless` (repeats its first tool), `batching` (calls all tools in one reply) or `rejecting` (rejects
//! every draft). A tool succeeds, unless its name contains `broken` or `stalled`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use stormlab_ports::*;
use stormlab_runtime::{Defect, PlanRuntime, Report};

#[derive(Default)]
pub struct FakePorts {
    pub requests: Mutex<Vec<Request>>,
    pub log: Mutex<Vec<String>>,
    pub records: Mutex<Vec<MemoryRecord>>,
    pub commit: Option<WriteStatus>,
    pub denies_approval: bool,
}

pub fn compile(yaml: &str) -> Result<PlanRuntime, Flaw> {
    let missing_keys = ["tools", "limits"].into_iter().filter(|key| !yaml.contains(&format!("{key}:")));
    let yaml = format!("{{{yaml}{}}}", missing_keys.map(|key| format!(", {key}: {{}}")).collect::<String>());
    PlanRuntime::compile(Arc::new(serde_saphyr::from_str(&yaml.replace('\n', " ")).unwrap()))
}

pub fn build_task(user: &str, thread: &str, input: &str) -> Task {
    Task { input: input.into(), user: user.into(), thread: thread.into(), ..Task::default() }
}

pub async fn run_plan(yaml: &str) -> (Report, Arc<FakePorts>) {
    run_plan_with(yaml, FakePorts::default(), None).await
}

pub async fn run_plan_with(yaml: &str, fake: FakePorts, defect: Option<Defect>) -> (Report, Arc<FakePorts>) {
    let (runtime, fake) = (compile(yaml).unwrap().with_defects(defect), Arc::new(fake));
    (runtime.execute(build_task("ann", "ann", "Help"), Ports::new(fake.clone())).await.unwrap(), fake)
}

impl FakePorts {
    /// Returns each request of `agent`, as text.
    pub fn list_agent_requests(&self, agent: &str) -> Vec<String> {
        let requests = self.requests.lock();
        let agent_requests = requests.iter().filter(|request| *request.system == format!("You are {agent}."));
        agent_requests.map(|request| format!("{request:?}")).collect()
    }

    pub fn count_events(&self, event: &str) -> usize {
        self.log.lock().iter().filter(|logged| *logged == event).count()
    }
}

async fn simulate_latency(name: &str) {
    if name.contains("stalled") {
        std::future::pending().await
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
}

impl Model for FakePorts {
    fn complete<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.requests.lock().push(request.clone());
        let agent = request.system.trim_start_matches("You are ").trim_end_matches('.');
        let turn =
            request.messages.iter().filter(|message| matches!(message, Message::Result { .. })).count();
        let tools: Vec<_> = request.tools.iter().filter(|tool| &*tool.name != "top_up").collect();
        let uncalled_tools = tools.iter().skip(if agent.contains("endless") { 0 } else { turn });
        let batch = uncalled_tools.take(if agent.contains("batching") { tools.len() } else { 1 });
        let arguments = json!({
            "goal": "dig", "goals": ["left", "right"], "flow": "sequence", "worker": "worker", "estimate": 1,
            "approved": !agent.contains("rejecting"), "feedback": "shorter",
        });
        let build_call = |tool: &&ToolDef| ToolCall {
            id: "1".into(),
            name: tool.name.clone(),
            arguments: arguments.to_string().into(),
        };
        let reply = Reply {
            text: format!("answer of {agent}").into(),
            calls: batch.map(build_call).collect(),
            usage: Usage { input: 10, ..Usage::default() },
            ..Reply::default()
        };
        Box::pin(async move {
            simulate_latency(agent).await;
            if agent.contains("broken") { Err(ModelError::Server("SECRET".into())) } else { Ok(reply) }
        })
    }
}

impl Tools for FakePorts {
    fn describe(&self, tool: &str) -> ToolDef {
        control::define_tool(tool, "", json!({}))
    }

    fn execute<'a>(
        &'a self,
        tool: &'a str,
        _: &'a str,
        _: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Text, ToolError>> {
        self.log.lock().push(format!("run {tool}"));
        Box::pin(async move {
            simulate_latency(tool).await;
            if tool.contains("broken") {
                Err(ToolError("SECRET".into()))
            } else {
                Ok(format!("result of {tool}").into())
            }
        })
    }

    fn reconcile<'a>(&'a self, _: &'a str) -> BoxFuture<'a, WriteStatus> {
        Box::pin(async { self.commit.unwrap_or(WriteStatus::Unknown) })
    }
}

impl Approver for FakePorts {
    fn approve<'a>(&'a self, tool: &'a str, _: &'a str) -> BoxFuture<'a, bool> {
        self.log.lock().push(format!("ask {tool}"));
        Box::pin(async { !self.denies_approval })
    }
}

impl Audit for FakePorts {
    fn record(&self, tool: &str, _: &str) {
        self.log.lock().push(format!("audit {tool}"));
    }
}

impl Memory for FakePorts {
    fn remember(&self, record: MemoryRecord) {
        self.records.lock().push(record);
    }

    fn records(&self) -> Vec<MemoryRecord> {
        self.records.lock().clone()
    }
}
