//! Replies that the mock model generates for a decoded request.
//!
//! A script entry injects a fault or fixes the reply's text (`says`). A marker is the unique token in a generated
//! answer, and is derived from a `StableHash`, which identifies the agent or the conversation.

use stormlab_mock_model::script::{Injection, ModelFault, ReplyFault, ScriptEntry, Selector, TransportFault};
use stormlab_mock_model::{
    GeneratedReply, Marker, Price, ReplyContext, StableHash, generate_reply, schedule_response,
};
use stormlab_ports::{AgentConfig, Millis, StopReason, ToolConfig};

use super::*;

/// Generates the reply to `request` in a scenario that lists every tool.
fn generate(request: &Request, entries: &[&ScriptEntry]) -> GeneratedReply {
    let earlier_calls = request.messages.iter().flat_map(|message| match message {
        Message::Assistant { calls, .. } => &calls[..],
        _ => &[],
    });
    generate_reply(&ReplyContext {
        request,
        tools: &[("*".into(), ToolConfig::default())].into(),
        agent: &AgentConfig::default(),
        entries,
        price: Price::default(),
        agent_hash: StableHash::default(),
        conversation_hash: StableHash::default(),
        turn: 1 + earlier_calls.clone().count() as u32,
        call_counts: &earlier_calls.map(|call| call.name.clone()).collect(),
        answer_count: 0,
        ancestor_pending_tools: &[],
        side_effects_missing_from_prompt: &[],
        has_earlier_error: false,
        summary_markers: &[],
    })
}

fn build_fault_entry(fault: impl Into<ModelFault>) -> ScriptEntry {
    ScriptEntry::inject_model(Selector::default(), Injection::from_fault(fault.into()))
}

/// Returns the status, headers and JSON body of the response to `body`.
fn send_request(api: Api, body: &Value, entries: &[&ScriptEntry]) -> http::Response<Value> {
    let provider = &mut Provider::default();
    let (request, mut responder) = receive_call(provider, api, body);
    let GeneratedReply { reply, fault, .. } = generate(&request, entries);
    let events = schedule_response(reply, fault, Millis::ZERO, None, StableHash::default());
    let output = provider.respond(&mut responder, &events[0].1);
    output.head.unwrap().map(|()| parse_json(&output.body))
}

#[test]
fn functions_with_one_name_are_each_called_with_their_own_namespace_and_schema() {
    let tools = ["crm", "billing"].map(|name| {
        let schema = json!({"type": "object", "properties": {name: {"type": "string"}}, "required": [name]});
        json!({"type": "namespace", "name": name, "tools": [{"type": "function", "name": "look", "parameters": schema}]})
    });
    let build_choice = |reference| json!({"type": "allowed_tools", "mode": "auto", "tools": [reference]});
    for (choice, expected_namespaces) in [
        (json!("auto"), &["crm", "billing"][..]),
        (build_choice(json!({"type": "namespace", "name": "billing"})), &["billing"]),
        (build_choice(json!({"type": "function", "name": "look", "namespace": "billing"})), &["billing"]),
    ] {
        let mut body = Api::Responses.build_body_with(json!({"tools": tools, "tool_choice": choice}));
        for namespace in expected_namespaces {
            let call = send_request(Api::Responses, &body, &[]).body()["output"][0].clone();
            assert_eq!([&call["namespace"], &call["name"]], [namespace, "look"]);
            assert!(
                parse_json(call["arguments"].as_str().unwrap().as_bytes())[namespace].is_string(),
                "{call}"
            );
            let output =
                json!({"type": "function_call_output", "call_id": call["call_id"], "output": "seen"});
            body["input"].as_array_mut().unwrap().extend([call, output]);
        }
        assert_eq!(send_request(Api::Responses, &body, &[]).body()["output"][0]["type"], "message");
    }
}

#[test]
fn insufficient_quota_is_a_429_without_a_retry_delay() {
    let entry = build_fault_entry(TransportFault::InsufficientQuota);
    for api in ALL_APIS {
        let response = send_request(api, &api.build_body_with(json!({})), &[&entry]);
        assert_eq!(response.status(), 429);
        assert!(response.headers().keys().all(|name| !name.as_str().starts_with("retry-after")));
        if matches!(api, Api::Chat | Api::Responses) {
            let error = &response.body()["error"];
            assert_eq!([&error["type"], &error["code"]], ["insufficient_quota"; 2]);
        }
    }
    assert_eq!(generate(&Request::default(), &[&entry]).fault, Some(TransportFault::BadRequest.into()));
}

fn build_limited_body(api: Api, token_limit: u64, stop_sequences: &[&str]) -> Value {
    api.build_body_with(match api {
        Api::Chat => json!({"max_completion_tokens": token_limit, "stop": stop_sequences}),
        Api::Responses => json!({"max_output_tokens": token_limit}),
        Api::Messages => json!({"max_tokens": token_limit, "stop_sequences": stop_sequences}),
        Api::Gemini => {
            json!({"generationConfig": {"maxOutputTokens": token_limit, "stopSequences": stop_sequences}})
        }
        Api::Bedrock => {
            json!({"inferenceConfig": {"maxTokens": token_limit, "stopSequences": stop_sequences}})
        }
        Api::Ollama => json!({"options": {"num_predict": token_limit, "stop": stop_sequences}}),
    })
}

fn build_text_entry(text: &str) -> ScriptEntry {
    serde_json::from_value(json!({"says": text})).unwrap()
}

#[test]
fn scripted_text_is_truncated_at_the_token_limit() {
    let entry = build_text_entry(&"€".repeat(30));
    for api in ALL_APIS {
        for (token_limit, expected_length, expected_stop) in
            [(16, 63, StopReason::Length), (23, 90, StopReason::End)]
        {
            let reply =
                generate(&decode_request(api, &build_limited_body(api, token_limit, &[])), &[&entry]).reply;
            assert_eq!(
                (reply.text.len(), reply.stop, reply.usage.output),
                (expected_length, expected_stop, token_limit),
                "{api:?}"
            );
        }
    }
}

#[test]
fn scripted_text_ends_before_its_first_stop_sequence() {
    let entry = build_text_entry("Action: look\nObservation: none END");
    for (api, pointer, expected) in [
        (Api::Chat, "/choices/0/finish_reason", "stop"),
        (Api::Messages, "/stop_reason", "stop_sequence"),
        (Api::Messages, "/stop_sequence", "\nObservation"),
        (Api::Gemini, "/candidates/0/finishReason", "STOP"),
        (Api::Bedrock, "/stopReason", "stop_sequence"),
        (Api::Ollama, "/done_reason", "stop"),
    ] {
        let body = build_limited_body(api, 99, &["", "END", "\nObservation"]);
        let response = send_request(api, &body, &[&entry]).into_body();
        assert_eq!(response.pointer(pointer), Some(&json!(expected)));
        assert!(response.to_string().contains(r#""Action: look""#), "{response}");
    }
}

#[test]
fn generated_answer_is_shortened_to_its_marker_and_ends_normally() {
    for (token_limit, stop_sequences) in [(1, &[][..]), (99, &["."])] {
        let body = build_limited_body(Api::Chat, token_limit, stop_sequences);
        let reply = generate(&decode_request(Api::Chat, &body), &[]).reply;
        assert_eq!((&*Marker::replace_all(&reply.text, "M"), reply.stop), ("Answer M", StopReason::End));
        assert!(reply.usage.output <= token_limit);
    }
}

#[test]
fn turn_is_paused_only_with_a_server_tool_and_can_be_continued() {
    let (api, entry) = (Api::Messages, build_fault_entry(ReplyFault::PauseTurn));
    for api in ALL_APIS {
        assert_eq!(generate(&decode_request(api, &api.build_body_with(json!({}))), &[&entry]).fault, None);
    }
    let tools = json!([{"type": "web_search_20250305", "name": "web_search"}]);
    let mut body = api.build_body_with(json!({"model": "claude-opus-5", "tools": tools}));
    let response = send_request(api, &body, &[&entry]).into_body();
    assert_eq!(response["stop_reason"], "pause_turn");
    body["messages"]
        .as_array_mut()
        .unwrap()
        .push(json!({"role": "assistant", "content": response["content"]}));
    assert_eq!(send_request(api, &body, &[&entry]).body()["stop_reason"], "end_turn");
}
