//! History validation, and stored responses.

use stormlab_mock_model::wire::find_history_error;

use super::*;

#[test]
fn calls_and_results_must_pair_up() {
    let (all_apis, adjacency_apis) = (&OPENAI_AND_ANTHROPIC_APIS[..], &[Api::Chat, Api::Messages][..]);
    for (history, rejected_by) in [
        (
            vec![build_assistant_message(&["a", "b"]), build_result_message("b"), build_result_message("a")],
            &[][..],
        ),
        (vec![build_assistant_message(&["a"])], all_apis),
        (vec![build_assistant_message(&["a"]), build_user_message("go on")], all_apis),
        (vec![build_assistant_message(&["b", "a"]), build_result_message("b")], all_apis),
        (vec![build_result_message("a")], all_apis),
        (
            vec![build_assistant_message(&["b"]), build_result_message("b"), build_result_message("a")],
            all_apis,
        ),
        (
            vec![build_assistant_message(&["a"]), build_user_message("wait"), build_result_message("a")],
            adjacency_apis,
        ),
        (
            vec![build_assistant_message(&["a"]), build_result_message("a"), build_result_message("a")],
            adjacency_apis,
        ),
    ] {
        let messages = [vec![build_user_message("hi")], history].concat();
        for api in OPENAI_AND_ANTHROPIC_APIS {
            let reason = find_validation_error(&mut Provider::default(), api, &api.build_body(&messages));
            assert_eq!(reason.is_some(), rejected_by.contains(&api), "{api:?} {messages:?}");
            assert!(reason.as_ref().is_none_or(|reason| reason.contains("'a'")), "{reason:?}");
            if api == Api::Chat {
                assert_eq!(
                    find_history_error(&Request { messages: messages.clone(), ..Request::default() }),
                    reason
                );
            }
        }
    }
}

#[test]
fn chat_rejects_system_message_between_call_and_result() {
    for (index, is_rejected) in [(1, false), (2, true), (3, false)] {
        let mut body = Api::Chat.build_body(&[
            build_user_message("hi"),
            build_assistant_message(&["a"]),
            build_result_message("a"),
        ]);
        body["messages"].as_array_mut().unwrap().insert(index, json!({"role": "system", "content": "x"}));
        assert_eq!(find_validation_error(&mut Provider::default(), Api::Chat, &body).is_some(), is_rejected);
    }
}

#[test]
fn anthropic_needs_max_tokens_except_to_count() {
    let body = json!({"model": "m", "messages": [{"role": "user", "content": "hi"}]});
    let provider = &mut Provider::default();
    assert!(find_validation_error(provider, Api::Messages, &body).unwrap().contains("max_tokens"));
    assert_eq!(unwrap_ready(post(provider, "/v1/messages/count_tokens", body.to_string())).0, 200);
}

fn run_first_turn(provider: &mut Provider, fields: Value) -> (Value, Vec<Message>) {
    let reply = Reply {
        text: "looking".into(),
        calls: vec![build_tool_call("a"), build_tool_call("b")],
        ..Reply::default()
    };
    let response = complete_call(provider, Api::Responses, &Api::Responses.build_body_with(fields), &reply);
    (
        response,
        vec![
            build_user_message("hi"),
            Message::from(&reply),
            build_result_message("a"),
            build_result_message("b"),
        ],
    )
}

#[test]
fn previous_response_supplies_history_but_not_instructions() {
    let provider = &mut Provider::default();
    let (response, history) = run_first_turn(provider, json!({"instructions": "Be brief"}));
    let build_follow_up = |messages| {
        let mut body = Api::Responses.build_body(messages);
        body["previous_response_id"] = response["id"].clone();
        body
    };
    let (request, _) = receive_call(provider, Api::Responses, &build_follow_up(&history[2..]));
    assert_eq!((&*request.system, &request.messages), ("", &history));
    assert!(
        find_validation_error(provider, Api::Responses, &build_follow_up(&history[3..]))
            .unwrap()
            .contains("'a'")
    );
}

#[test]
fn a_conversation_holds_its_history() {
    let provider = &mut Provider::default();
    let (_, history) = run_first_turn(provider, json!({"conversation": {"id": "conv_1"}}));
    let mut body = Api::Responses.build_body(&history[2..]);
    body["conversation"] = json!("conv_1");
    assert_eq!(receive_call(provider, Api::Responses, &body).0.messages, history);
}

#[test]
fn items_can_be_referred_to_unless_they_were_not_stored() {
    for is_stored in [true, false] {
        let provider = &mut Provider::default();
        let (response, history) = run_first_turn(provider, json!({"store": is_stored}));
        let items = response["output"].as_array().unwrap().iter();
        let mut body = Api::Responses.build_body(&[
            build_user_message("hi"),
            build_result_message("a"),
            build_result_message("b"),
        ]);
        let references = items.map(|item| json!({"type": "item_reference", "id": item["id"]}));
        body["input"].as_array_mut().unwrap().splice(1..1, references);
        if is_stored {
            assert_eq!(receive_call(provider, Api::Responses, &body).0.messages, history);
        } else {
            assert_eq!(unwrap_ready(post(provider, "/v1/responses", body.to_string())).0, 404);
            let body = Api::Responses.build_body_with(json!({"previous_response_id": response["id"]}));
            let (status, error) = unwrap_ready(post(provider, "/v1/responses", body.to_string()));
            assert_eq!((status, &error["error"]["code"]), (400, &json!("previous_response_not_found")));
        }
    }
}

#[test]
fn gemini_and_bedrock_reject_unpaired_calls_and_ollama_does_not() {
    let gemini_and_bedrock = &[Api::Gemini, Api::Bedrock][..];
    for (history, rejected_by) in [
        (
            vec![
                build_user_message("hi"),
                build_assistant_message(&["a", "b"]),
                build_result_message("b"),
                build_result_message("a"),
            ],
            &[][..],
        ),
        (vec![build_user_message("hi"), build_assistant_message(&["a"])], gemini_and_bedrock),
        (
            vec![build_user_message("hi"), build_assistant_message(&["a"]), build_user_message("go on")],
            gemini_and_bedrock,
        ),
        (
            vec![build_user_message("hi"), build_assistant_message(&["a", "b"]), build_result_message("a")],
            gemini_and_bedrock,
        ),
        (
            vec![
                build_user_message("hi"),
                build_assistant_message(&["a"]),
                build_result_message("a"),
                build_result_message("a"),
            ],
            gemini_and_bedrock,
        ),
        (vec![build_user_message("hi"), build_result_message("a")], gemini_and_bedrock),
        (vec![build_assistant_message(&["a"]), build_result_message("a")], &[Api::Gemini]),
    ] {
        for api in [Api::Gemini, Api::Bedrock, Api::Ollama] {
            let reason = find_validation_error(&mut Provider::default(), api, &api.build_body(&history));
            assert_eq!(reason.is_some(), rejected_by.contains(&api), "{api:?} {history:?}");
        }
    }
}

#[test]
fn repeated_call_id_is_rejected_unless_the_mock_repeated_it() {
    let step = [build_assistant_message(&["a"]), build_result_message("a")];
    let history = [&[build_user_message("hi")][..], &step, &step].concat();
    for api in [Api::Messages, Api::Bedrock] {
        let provider = &mut Provider::default();
        complete_call(provider, api, &api.build_body(&history[..1]), &build_call_reply(&["a"]));
        assert_rejected(provider, api, &api.build_body(&history), "must be unique");
        complete_call(provider, api, &api.build_body(&history[..3]), &build_call_reply(&["a"]));
        assert_eq!(find_validation_error(provider, api, &api.build_body(&history)), None);
    }
}

#[test]
fn call_ids_are_restored_for_clients_that_omit_them() {
    let history = [
        build_user_message("hi"),
        build_assistant_message(&["a", "b"]),
        build_result_message("a"),
        build_result_message("b"),
        build_assistant_message(&["c"]),
        build_result_message("c"),
    ];
    for api in [Api::Gemini, Api::Ollama] {
        let provider = &mut Provider::default();
        let omit_ids = |history| {
            parse_json(api.build_body(history).to_string().replace(r#"id":"#, r#"other":"#).as_bytes())
        };
        complete_call(provider, api, &omit_ids(&history[..1]), &build_call_reply(&["a", "b"]));
        complete_call(provider, api, &omit_ids(&history[..4]), &build_call_reply(&["c"]));
        assert_eq!(receive_call(provider, api, &omit_ids(&history)).0.messages, history, "{api:?}");
    }
}

#[test]
fn running_tool_call_accepts_later_results() {
    let answer = Message::Assistant { text: "waiting".into(), calls: Vec::new() };
    let mut body = Api::Messages.build_body(&[
        build_user_message("hi"),
        build_assistant_message(&["a"]),
        build_result_message("a"),
        answer,
        build_result_message("a"),
    ]);
    assert_rejected(&mut Provider::default(), Api::Messages, &body, "no such tool call");
    body["messages"][2]["content"][0]["status"] = json!("running");
    assert_eq!(decode_request(Api::Messages, &body).messages.last(), Some(&build_user_message("seen")));
}

#[test]
fn asynchronous_call_needs_no_output_and_an_output_may_name_its_tool() {
    let body = Api::Responses.build_body(&[
        build_user_message("hi"),
        build_assistant_message(&["a"]),
        build_user_message("go on"),
    ]);
    let (mut asynchronous, mut named) = (body.clone(), body);
    asynchronous["input"][1]["async"] = json!(true);
    named["input"][2] = json!({"type": "function_call_output", "name": "look", "output": "seen"});
    for body in [asynchronous, named] {
        assert_eq!(find_validation_error(&mut Provider::default(), Api::Responses, &body), None);
    }
}

#[test]
fn compaction_preserves_the_history() {
    let history = [
        build_user_message("hi"),
        build_assistant_message(&["a"]),
        build_result_message("a"),
        build_user_message("go on"),
    ];
    let provider = &mut Provider::default();
    let (_, compacted) = unwrap_ready(post(
        provider,
        "/v1/responses/compact",
        Api::Responses.build_body(&history[..3]).to_string(),
    ));
    let mut body = Api::Responses.build_body(&history[3..]);
    body["input"].as_array_mut().unwrap().insert(0, compacted["output"][0].clone());
    assert_eq!(receive_call(provider, Api::Responses, &body).0.messages, history);
}
