//! The example application on rig, over the Responses API: a lead agent delegates an incident to a child agent.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Request, Response};
use rig_agent::tool::DynamicTool;
use rig_agent::{Agent, AgentBuilder};
use rig_core::http_client::{Error, HttpClientExt, LazyBody, MultipartForm, Result, StreamingResponse};
use rig_core::providers::openai::OpenAIConfig;
use rig_core::tool::ToolOutput;
use serde_json::Value;
use stormlab::ports::ToolDef;
use stormlab::ports::control::Delegate;
use stormlab::{Body, Outcome, Ports, Task, Transport};

use crate::incident::{
    DELEGATE_TOOL, FIXER_PROMPT, LEAD_PROMPT, MAX_TURNS, RESTART_TOOL, Version, restart_service,
    run_with_deadline,
};

/// Handles one task.
pub async fn handle(version: Version, task: Task, ports: Ports) -> Outcome {
    let config = OpenAIConfig::new("no-key").with_base_url("http://127.0.0.1/v1");
    let client = config.connect(InMemory(Transport::new(&ports)));
    let build_agent = |prompt: &str, tools| -> Agent {
        let builder = AgentBuilder::new(client.responses("gpt-5")).preamble(prompt);
        builder.default_max_turns(MAX_TURNS).dynamic_tools(tools).build()
    };

    let fixer =
        Arc::new(build_agent(FIXER_PROMPT, vec![build_restart_tool(&ports, version == Version::Fixed)]));
    let ask_fixer = build_tool(Delegate::definition(DELEGATE_TOOL), move |arguments| {
        let answer = fixer.prompt(arguments["goal"].as_str().unwrap_or_default()).run();
        async {
            answer.await.map_or_else(|error| format!("The fixer failed: {error}"), |reply| reply.to_string())
        }
    });
    let lead = build_agent(LEAD_PROMPT, vec![build_restart_tool(&ports, true), ask_fixer]);
    run_with_deadline(lead.prompt(&*task.input).run()).await
}

fn build_restart_tool(ports: &Ports, needs_approval: bool) -> DynamicTool {
    let ports = ports.clone();
    build_tool(ports.tools.describe(RESTART_TOOL), move |arguments| {
        let ports = ports.clone();
        async move { restart_service(&ports, &arguments.to_string(), needs_approval).await }
    })
}

fn build_tool<Answer: Future<Output = String> + Send + 'static>(
    definition: ToolDef,
    body: impl Fn(Value) -> Answer + Send + Sync + 'static,
) -> DynamicTool {
    let name = (*definition.name).try_into().expect("a tool has a name");
    DynamicTool::new(name, &*definition.description, (*definition.parameters).clone(), move |arguments| {
        let answer = body(arguments);
        Box::pin(async { Ok(ToolOutput::text(answer.await)) })
    })
}

/// Stormlab's transport as rig's HTTP client.
#[derive(Clone)]
pub struct InMemory(pub Transport);

impl InMemory {
    /// rig expects its client to turn a bad status into an error.
    async fn exchange(self, request: Request<Bytes>) -> Result<Response<Body>> {
        let response = self.0.send(request).await.map_err(Error::instance)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&body.bytes().await.map_err(Error::instance)?).into_owned();
        Err(Error::non_success_with_details(head.status, head.headers, text))
    }
}

impl HttpClientExt for InMemory {
    fn send<T: Into<Bytes> + Send, U: From<Bytes> + Send + 'static>(
        &self,
        request: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        let response = self.clone().exchange(request.map(Into::into));
        let read_body = async |body: Body| body.bytes().await.map(U::from).map_err(Error::instance);
        async move { Ok(response.await?.map(|body| Box::pin(async move { read_body(body).await }) as _)) }
    }

    fn send_multipart<U: From<Bytes> + Send + 'static>(
        &self,
        _: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        std::future::ready(Err(Error::instance(std::io::Error::other("the mock model takes no uploads"))))
    }

    async fn send_streaming<T: Into<Bytes> + Send>(&self, request: Request<T>) -> Result<StreamingResponse> {
        let response = self.clone().exchange(request.map(Into::into)).await?;
        Ok(response.map(|body| Box::pin(body.map_err(Error::instance)) as _))
    }
}
