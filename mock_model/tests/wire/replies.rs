//! Encoding of errors and malformed replies.

use stormlab_mock_model::wire::ConnectionAction;
use stormlab_ports::{Millis, ModelError, Usage};

use super::*;

#[test]
fn errors_have_each_vendors_status_and_keep_their_text() {
    let create_message = || "mk42".into();
    for (error, statuses) in [
        (ModelError::BadRequest(create_message()), [400; 3]),
        (ModelError::ContextOverflow(create_message()), [400; 3]),
        (ModelError::RateLimited { message: create_message(), retry_after: Millis(1500) }, [429; 3]),
        (ModelError::Server(create_message()), [500; 3]),
        (ModelError::Overloaded(create_message()), [503, 503, 529]),
    ] {
        for (api, status) in OPENAI_AND_ANTHROPIC_APIS.into_iter().zip(statuses) {
            let provider = &mut Provider::default();
            let (_, mut responder) =
                receive_call(provider, api, &api.build_body_with(json!({"stream": true})));
            let output = provider.respond(&mut responder, &ResponseEvent::Error(error.clone()));
            let (head, body) = (output.head.unwrap(), parse_json(&output.body));
            assert_eq!((head.status().as_u16(), output.connection_action), (status, ConnectionAction::End));
            assert!(body["error"]["message"].as_str().unwrap().ends_with("mk42"), "{body}");
            assert_eq!(body["type"] == "error", api == Api::Messages);
            if status == 429 {
                assert!(head.headers()["retry-after"] == "2" && head.headers()["retry-after-ms"] == "1500");
            }
        }
    }
}

#[test]
fn an_error_after_the_headers_is_an_event_or_a_broken_connection() {
    for (api, is_streaming) in
        OPENAI_AND_ANTHROPIC_APIS.into_iter().flat_map(|api| [(api, true), (api, false)])
    {
        let provider = &mut Provider::default();
        let (_, mut responder) =
            receive_call(provider, api, &api.build_body_with(json!({"stream": is_streaming})));
        provider.respond(&mut responder, &ResponseEvent::Start(Reply::default()));
        let output =
            provider.respond(&mut responder, &ResponseEvent::Error(ModelError::Overloaded("mk42".into())));
        assert_eq!(
            output.connection_action,
            if is_streaming { ConnectionAction::End } else { ConnectionAction::Abort }
        );
        assert_eq!(String::from_utf8_lossy(&output.body).contains("mk42"), is_streaming);
    }
}

#[test]
fn ids_depend_on_the_request_and_the_reply_alone() {
    for api in OPENAI_AND_ANTHROPIC_APIS {
        let provider = &mut Provider::default();
        let mut get_reply_id = |question, answer: &str| {
            let reply = Reply { text: answer.into(), ..Reply::default() };
            complete_call(provider, api, &api.build_body(&[build_user_message(question)]), &reply)["id"]
                .clone()
        };
        let first_id = get_reply_id("a", "x");
        assert!(
            first_id != get_reply_id("b", "x")
                && first_id != get_reply_id("a", "y")
                && first_id == get_reply_id("a", "x")
        );
    }
}

#[test]
fn malformed_arguments_reach_the_client_in_valid_json() {
    let reply = Reply {
        calls: vec![ToolCall { arguments: "{\"at\": mk42".into(), ..build_tool_call("a") }],
        ..Reply::default()
    };
    for api in OPENAI_AND_ANTHROPIC_APIS {
        let response = complete_call(&mut Provider::default(), api, &api.build_body_with(json!({})), &reply);
        assert!(response.to_string().contains(r#""{\"at\": mk42""#), "{response}");
    }
}

#[test]
fn cached_prefix_is_reported_apart_from_the_other_input_tokens() {
    let reply = Reply { usage: Usage { input: 5000, ..Usage::default() }, ..Reply::default() };
    let first_turn = [build_user_message("hi")];
    let second_turn = [build_user_message("hi"), build_assistant_message(&["a"]), build_result_message("a")];
    for (prompt_length, history, expected) in [
        (100, &first_turn[..], [5000, 0, 0]),
        (8000, &first_turn, [2996, 2004, 0]),
        (8000, &second_turn, [2996, 0, 2004]),
    ] {
        let mut body = Api::Messages.build_body(history);
        body["system"] = json!([{"type": "text", "text": "x".repeat(prompt_length), "cache_control": {"type": "ephemeral"}}]);
        let response = complete_call(&mut Provider::default(), Api::Messages, &body, &reply);
        let keys = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
        assert_eq!(keys.map(|key| response["usage"][key].as_u64().unwrap()), expected);
    }
}

#[test]
fn log_probabilities_are_sent_only_on_request() {
    let reply = Reply { text: "Route billing".into(), ..Reply::default() };
    let get_logprobs = |is_requested: bool| {
        let body = Api::Chat.build_body_with(json!({"logprobs": is_requested}));
        complete_call(&mut Provider::default(), Api::Chat, &body, &reply)["choices"][0]["logprobs"].take()
    };
    assert_eq!(get_logprobs(true)["content"][1]["top_logprobs"][0]["token"], "billing");
    assert_eq!(get_logprobs(false), Value::Null);
}

#[test]
fn a_gemini_enum_is_quoted_only_in_json() {
    let reply = Reply { text: r#""billing""#.into(), ..Reply::default() };
    for (mime_type, expected) in [("text/x.enum", "billing"), ("application/json", r#""billing""#)] {
        let body = Api::Gemini.build_body_with(json!({"generationConfig": {"responseMimeType": mime_type}}));
        let response = complete_call(&mut Provider::default(), Api::Gemini, &body, &reply);
        assert_eq!(response["candidates"][0]["content"]["parts"][0]["text"], expected);
    }
}

#[test]
fn a_long_chain_of_responses_does_not_evict_a_waiting_one() {
    let provider = &mut Provider::default();
    let mut continue_chain = |previous_id: &Value, input: &str| {
        let body = json!({"model": "m", "input": input, "previous_response_id": previous_id});
        complete_call(provider, Api::Responses, &body, &Reply { text: "Go on".into(), ..Reply::default() })["id"].take()
    };
    let waiting_id = continue_chain(&Value::Null, "parent");
    (0..120).fold(Value::Null, |previous_id, _| continue_chain(&previous_id, &"x".repeat(8000)));
    assert!(continue_chain(&waiting_id, "result").is_string());
}
