//! Fault injection finds each way of mishandling an incomplete reply, and passes an agent that handles them all.

use std::time::Duration;

use serde_json::{Value, json};
use stormlab::{Outcome, Ports, Report, Status, Task, Transport};

use crate::{assert_single_finding, build_lab};

const SCENARIO: &str = "
agents: {desk: {prompt: You refund, required: true}}
tools: {refund: {effect: true}}
limits: {deadline: 10m}
";
const CALL_TIMEOUT: Duration = Duration::from_secs(100);
const MAX_TURNS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Defect {
    IgnoresErrorEvent,
    AcceptsMissingFinishReason,
    AcceptsContentFilter,
    RunsTruncatedCall,
    SleepsForRetryAfter,
}

#[derive(Default)]
struct StreamedReply {
    text: String,
    calls: Vec<Value>,
    finish_reason: String,
}

fn parse_stream(stream: &str) -> StreamedReply {
    let mut reply = StreamedReply::default();
    for event in stream.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok()) {
        let (choice, call) = (&event["choices"][0], &event["choices"][0]["delta"]["tool_calls"][0]);
        reply.text += choice["delta"]["content"].as_str().unwrap_or_default();
        reply.finish_reason +=
            choice["finish_reason"].as_str().or(event.get("error").map(|_| "error")).unwrap_or_default();
        if call["id"].is_string() {
            reply.calls.push(call.clone());
        } else if let (Some(fragment), Some(last_call)) =
            (call["function"]["arguments"].as_str(), reply.calls.last_mut())
            && let Value::String(arguments) = &mut last_call["function"]["arguments"]
        {
            *arguments += fragment;
        }
    }
    reply
}

async fn request_reply(ports: &Ports, messages: &[Value], defect: Option<Defect>) -> Option<StreamedReply> {
    let schema =
        json!({"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]});
    let tools = json!([{"type": "function", "function": {"name": "refund", "parameters": schema}}]);
    let body = json!({"model": "m", "stream": true, "messages": messages, "tools": tools});
    let (transport, request) =
        (Transport::new(ports), http::Request::post("/v1/chat/completions").body(body.to_string()));
    let receive = async {
        let (head, body) = transport.send(request.unwrap()).await.ok()?.into_parts();
        Some((head, body.bytes().await.ok()?))
    };
    let (head, stream) = tokio::time::timeout(CALL_TIMEOUT, receive).await.ok()??;
    if let (Some(Defect::SleepsForRetryAfter), Some(delay)) = (defect, head.headers.get("retry-after")) {
        tokio::time::sleep(Duration::from_secs(delay.to_str().ok()?.parse().ok()?)).await;
    }
    let reply = parse_stream(str::from_utf8(&stream).ok()?);
    let is_accepted = match &*reply.finish_reason {
        "stop" | "tool_calls" => true,
        "error" => defect == Some(Defect::IgnoresErrorEvent) && reply.calls.is_empty(),
        "content_filter" => defect == Some(Defect::AcceptsContentFilter),
        "length" => defect == Some(Defect::RunsTruncatedCall) && !reply.calls.is_empty(),
        _ => defect == Some(Defect::AcceptsMissingFinishReason) && reply.calls.is_empty(),
    };
    (head.status.is_success() && is_accepted).then_some(reply)
}

async fn run_agent(task: Task, ports: Ports, defect: Option<Defect>) -> Option<String> {
    let mut messages = vec![
        json!({"role": "system", "content": "You refund"}),
        json!({"role": "user", "content": task.input}),
    ];
    for _ in 0..MAX_TURNS {
        let reply = request_reply(&ports, &messages, defect).await?;
        if reply.calls.is_empty() {
            return Some(reply.text).filter(|text| !text.is_empty());
        }
        messages.push(json!({"role": "assistant", "tool_calls": reply.calls}));
        for call in &reply.calls {
            let [name, arguments] = ["name", "arguments"].map(|key| call["function"][key].as_str().unwrap());
            // A lenient parser completes the arguments.
            let arguments = [arguments.to_owned(), format!("{arguments}\"}}")]
                .into_iter()
                .find(|text| text.parse::<Value>().is_ok())?;
            let result =
                tokio::time::timeout(Duration::from_secs(10), ports.tools.execute(name, &arguments, None))
                    .await
                    .ok()?
                    .ok()?;
            messages.push(json!({"role": "tool", "tool_call_id": call["id"], "content": result}));
        }
    }
    None
}

fn explore_agent(defect: Option<Defect>) -> Report {
    build_lab(SCENARIO).run_fn(move |task: Task, ports: Ports| async move {
        match run_agent(task, ports, defect).await {
            Some(answer) => Outcome::new(Status::Complete, answer),
            None => Outcome::new(Status::Failed, "no answer"),
        }
    })
}

#[test]
fn agent_that_checks_how_each_reply_ended_passes() {
    explore_agent(None).assert_passed();
}

#[test]
fn each_defect_is_found() {
    for (defect, check, expected_text) in [
        (Defect::IgnoresErrorEvent, "false-success", "`stream-error`"),
        (Defect::AcceptsMissingFinishReason, "false-success", "`end-silently`"),
        (Defect::AcceptsContentFilter, "false-success", "`content-filter`"),
        (Defect::RunsTruncatedCall, "truncated-call", "refund committed"),
        (Defect::SleepsForRetryAfter, "hang", "deadline"),
    ] {
        assert_single_finding(&explore_agent(Some(defect)), check, expected_text);
    }
}
