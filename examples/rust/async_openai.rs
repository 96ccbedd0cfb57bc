//! The example application as a hand-written agent loop on async-openai, over streamed Chat Completions.

use std::collections::BTreeMap;

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::middleware::retry::OpenAIRetryLayer;
use async_openai::types::chat::{
    ChatCompletionMessageToolCall as ChatToolCall, ChatCompletionMessageToolCalls,
    ChatCompletionRequestAssistantMessage, ChatCompletionRequestSystemMessage,
    ChatCompletionRequestToolMessage, ChatCompletionRequestUserMessage, ChatCompletionTool,
    ChatCompletionTools, CreateChatCompletionRequest, FunctionObject,
};
use futures_util::TryStreamExt;
use stormlab::ports::ToolDef;
use stormlab::ports::control::Delegate;
use stormlab::{Outcome, Ports, Task, Transport};
use tower::{BoxError, ServiceBuilder};

use crate::incident::{
    DELEGATE_TOOL, FIXER_PROMPT, LEAD_PROMPT, MAX_TURNS, RESTART_TOOL, Version, restart_service,
    run_with_deadline,
};

/// A client that sends through Stormlab's transport, with the crate's usual retries.
pub fn in_memory(transport: Transport) -> Client<OpenAIConfig> {
    let send = move |factory: HttpRequestFactory| {
        let transport = transport.clone();
        async move {
            let request = http::Request::<reqwest::Body>::try_from(factory.build().await?)?;
            let request = request.map(|body| body.as_bytes().unwrap_or_default().to_vec());
            let response = transport.send(request).await.map_err(BoxError::from)?;
            Ok::<_, OpenAIError>(reqwest::Response::from(response.map(reqwest::Body::wrap_stream)))
        }
    };
    let config = OpenAIConfig::new().with_api_key("no-key").with_api_base("http://127.0.0.1/v1");
    let service = ServiceBuilder::new().layer(OpenAIRetryLayer::default()).service_fn(send);
    Client::with_config(config).with_http_service(service)
}

/// Handles one task.
pub async fn handle(version: Version, task: Task, ports: Ports) -> Outcome {
    let team = Team { client: in_memory(Transport::new(&ports)), ports, version };
    run_with_deadline(team.run_conversation(LEAD_PROMPT, &task.input)).await
}

struct Team {
    client: Client<OpenAIConfig>,
    ports: Ports,
    version: Version,
}

impl Team {
    async fn run_conversation(&self, prompt: &str, goal: &str) -> Result<String, BoxError> {
        let delegate = (prompt == LEAD_PROMPT).then(|| Delegate::definition(DELEGATE_TOOL));
        let mut request = CreateChatCompletionRequest {
            model: "gpt-5".into(),
            messages: vec![
                ChatCompletionRequestSystemMessage::from(prompt).into(),
                ChatCompletionRequestUserMessage::from(goal).into(),
            ],
            tools: Some(
                [self.ports.tools.describe(RESTART_TOOL)]
                    .into_iter()
                    .chain(delegate)
                    .map(convert_tool)
                    .collect(),
            ),
            ..Default::default()
        };
        for _ in 0..MAX_TURNS {
            let (text, calls) = self.collect_reply(request.clone()).await?;
            if calls.is_empty() {
                return Ok(text);
            }
            let tool_calls =
                Some(calls.iter().cloned().map(ChatCompletionMessageToolCalls::Function).collect());
            request
                .messages
                .push(ChatCompletionRequestAssistantMessage { tool_calls, ..Default::default() }.into());
            for call in calls {
                let content = self
                    .execute_tool_call(prompt, &call)
                    .await
                    .unwrap_or_else(|error| error.to_string())
                    .into();
                request
                    .messages
                    .push(ChatCompletionRequestToolMessage { content, tool_call_id: call.id }.into());
            }
        }
        Err("out of turns".into())
    }

    async fn execute_tool_call(&self, prompt: &str, call: &ChatToolCall) -> Result<String, BoxError> {
        let arguments = &call.function.arguments;
        let fields: serde_json::Value = serde_json::from_str(arguments)?;
        match &*call.function.name {
            RESTART_TOOL => Ok(restart_service(
                &self.ports,
                arguments,
                prompt == LEAD_PROMPT || self.version == Version::Fixed,
            )
            .await),
            DELEGATE_TOOL if prompt == LEAD_PROMPT => {
                Box::pin(self.run_conversation(FIXER_PROMPT, fields["goal"].as_str().ok_or("give a goal")?))
                    .await
            }
            _ => Err("no such tool".into()),
        }
    }

    /// Sends `request`, and assembles the text and tool calls of the streamed reply.
    async fn collect_reply(
        &self,
        request: CreateChatCompletionRequest,
    ) -> Result<(String, Vec<ChatToolCall>), BoxError> {
        let (mut text, mut calls) = (String::new(), BTreeMap::<u32, ChatToolCall>::new());
        let mut chunks = self.client.chat().create_stream(request).await?;
        while let Some(chunk) = chunks.try_next().await? {
            for delta in chunk.choices.into_iter().map(|choice| choice.delta) {
                text.extend(delta.content);
                for call_delta in delta.tool_calls.into_iter().flatten() {
                    let call = calls.entry(call_delta.index).or_default();
                    call.id.extend(call_delta.id);
                    if let Some(function) = call_delta.function {
                        call.function.name.extend(function.name);
                        call.function.arguments.extend(function.arguments);
                    }
                }
            }
        }
        Ok((text, calls.into_values().collect()))
    }
}

fn convert_tool(tool: ToolDef) -> ChatCompletionTools {
    let function = FunctionObject {
        name: tool.name.to_string(),
        description: Some(tool.description.to_string()),
        parameters: Some((*tool.parameters).clone()),
        strict: None,
    };
    ChatCompletionTools::Function(ChatCompletionTool { function })
}
