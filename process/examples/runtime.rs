//! The bundled runtime as a standalone program, which calls a Chat Completions endpoint over HTTP.
//!
//! It runs the workflow plan (a tree of agents) that comes with each task. The environment variable `DEFECTS` names the
//! known bugs to enable, and `PRICE` holds a scenario's token prices (`price`) as JSON.

use std::env;
use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use stormlab_mock_model::Price;
use stormlab_ports::*;
use stormlab_runtime::{Defect, PlanRuntime};

#[tokio::main(worker_threads = 4)]
async fn main() -> Result<(), Box<dyn Error>> {
    let defects: Result<Vec<Defect>, _> =
        env::var("DEFECTS").unwrap_or_default().split_whitespace().map(str::parse).collect();
    let model = ChatCompletions {
        client: Client::builder(TokioExecutor::new()).build_http(),
        url: format!("{}/chat/completions", env::var("OPENAI_BASE_URL")?).parse()?,
        price: env::var("PRICE").map_or(Ok(Price::default()), |price| serde_json::from_str(&price))?,
    };
    Ok(stormlab_process::client::main(PlanRuntime::default().with_defects(defects?), model).await?)
}

struct ChatCompletions {
    client: Client<HttpConnector, Full<Bytes>>,
    url: http::Uri,
    price: Price,
}

impl Model for ChatCompletions {
    fn complete<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async {
            let (head, body) =
                self.post(&encode_request(request)).await.map_err(|_| ModelError::Connection)?;
            let message = read_text(&body["error"]["message"]);
            match head.status.as_u16() {
                200 => Ok(self.decode(request, &body)),
                429 => {
                    let retry_after_ms = head
                        .headers
                        .get("retry-after-ms")
                        .and_then(|value| value.to_str().ok()?.parse().ok());
                    Err(ModelError::RateLimited { message, retry_after: Millis(retry_after_ms.unwrap_or(0)) })
                }
                503 => Err(ModelError::Overloaded(message)),
                500.. => Err(ModelError::Server(message)),
                _ if body["error"]["code"] == "context_length_exceeded" => {
                    Err(ModelError::ContextOverflow(message))
                }
                _ => Err(ModelError::BadRequest(message)),
            }
        })
    }
}

impl ChatCompletions {
    async fn post(&self, body: &Value) -> Result<(http::response::Parts, Value), Box<dyn Error>> {
        let request = http::Request::post(&self.url).header("content-type", "application/json");
        let request = request.body(body.to_string().into())?;
        let (head, body) = self.client.request(request).await?.into_parts();
        Ok((head, serde_json::from_slice(&body.collect().await?.to_bytes())?))
    }

    fn decode(&self, request: &Request, body: &Value) -> Reply {
        let choice = &body["choices"][0];
        let message = &choice["message"];
        let (content, stop) = match choice["finish_reason"].as_str() {
            _ if message["refusal"].is_string() => (&message["refusal"], StopReason::Refusal),
            Some("length") => (&message["content"], StopReason::Length),
            _ => (&message["content"], StopReason::End),
        };
        let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| ToolCall {
            id: read_text(&call["id"]),
            name: read_text(&call["function"]["name"]),
            arguments: read_text(&call["function"]["arguments"]),
        });
        let reply = Reply { text: read_text(content), calls: calls.collect(), stop, ..Reply::default() };
        Reply { usage: self.price.compute_usage(request, &reply), ..reply }
    }
}

fn read_text(value: &Value) -> Text {
    value.as_str().unwrap_or_default().into()
}

fn encode_request(request: &Request) -> Value {
    let system = json!({"role": "system", "content": request.system});
    let messages: Vec<_> = [system].into_iter().chain(request.messages.iter().map(encode_message)).collect();
    let mut body = json!({"model": "mock", "messages": messages});
    if !request.tools.is_empty() {
        body["tools"] =
            request.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
        body["parallel_tool_calls"] = json!(!request.single_call);
        body["tool_choice"] = match &request.tool_choice {
            ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
            choice => json!(choice),
        };
    }
    if let Some(schema) = &request.format {
        body["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    }
    body
}

fn encode_message(message: &Message) -> Value {
    match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Result { call, text } => json!({"role": "tool", "tool_call_id": call, "content": text}),
        Message::Assistant { text, calls } => {
            let encode_call = |call: &ToolCall| {
                let function = json!({"name": call.name, "arguments": call.arguments});
                json!({"id": call.id, "type": "function", "function": function})
            };
            let calls: Vec<_> = calls.iter().map(encode_call).collect();
            json!({"role": "assistant", "content": text, "tool_calls": (!calls.is_empty()).then_some(calls)})
        }
    }
}
