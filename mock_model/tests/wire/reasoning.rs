//! Signed reasoning, and the histories that omit or alter it.

use super::*;

/// Completes a first turn with two calls, and returns the request that sends that reply back with its results.
fn build_follow_up(provider: &mut Provider, api: Api, fields: &Value) -> Value {
    let response =
        complete_call(provider, api, &api.build_body_with(fields.clone()), &build_call_reply(&["a", "b"]));
    let entries = match api {
        Api::Responses => response["output"].as_array().unwrap().clone(),
        Api::Messages => vec![json!({"role": "assistant", "content": response["content"]})],
        Api::Gemini => vec![response["candidates"][0]["content"].clone()],
        _ => vec![response["output"]["message"].clone()],
    };
    let mut body = api.build_history_with(
        &[build_user_message("hi"), build_result_message("a"), build_result_message("b")],
        fields.clone(),
    );
    body[api.get_history_key()].as_array_mut().unwrap().splice(1..1, entries);
    assert_eq!(find_validation_error(provider, api, &body), None);
    body
}

/// Returns `body` without the array element or the key at `pointer`.
fn remove_value(body: &Value, pointer: &str) -> Value {
    let (mut body, (parent, key)) = (body.clone(), pointer.rsplit_once('/').unwrap());
    match body.pointer_mut(parent).unwrap() {
        Value::Array(elements) => elements.remove(key.parse().unwrap()),
        parent => parent.as_object_mut().unwrap().remove(key).unwrap(),
    };
    body
}

fn append_text(body: &Value, pointer: &str) -> Value {
    let mut body = body.clone();
    let Some(Value::String(text)) = body.pointer_mut(pointer) else { panic!("no text at {pointer}") };
    text.push_str("more");
    body
}

fn build_claude_fields(thinking: Value) -> Value {
    json!({"model": "claude-sonnet-4-5", "thinking": thinking, "additionalModelRequestFields": {"thinking": thinking}})
}

#[test]
fn claude_rejects_a_thinking_block_that_is_omitted_or_altered() {
    let fields =
        build_claude_fields(json!({"type": "enabled", "budget_tokens": 1024, "display": "summarized"}));
    for (api, pointers) in [
        (Api::Messages, ["thinking", "signature"]),
        (Api::Bedrock, ["reasoningContent/reasoningText/text", "reasoningContent/reasoningText/signature"]),
    ] {
        let provider = &mut Provider::default();
        let body = build_follow_up(provider, api, &fields);
        assert_rejected(
            provider,
            api,
            &remove_value(&body, "/messages/1/content/0"),
            "must start with the thinking",
        );
        for pointer in pointers.map(|pointer| format!("/messages/1/content/0/{pointer}")) {
            assert_rejected(provider, api, &append_text(&body, &pointer), "Invalid `signature`");
            assert_rejected(provider, api, &remove_value(&body, &pointer), "Invalid `signature`");
        }
    }
}

#[test]
fn claude_accepts_an_omitted_block_in_adaptive_mode_and_in_an_earlier_turn() {
    let (api, provider) = (Api::Messages, &mut Provider::default());
    let adaptive = build_follow_up(provider, api, &json!({"model": "claude-opus-5-5"}));
    assert_eq!(adaptive["messages"][1]["content"][0]["type"], "thinking");
    let mut manual = build_follow_up(
        provider,
        api,
        &build_claude_fields(json!({"type": "enabled", "budget_tokens": 1024})),
    );
    let next_turn =
        [json!({"role": "assistant", "content": "done"}), json!({"role": "user", "content": "go on"})];
    manual["messages"].as_array_mut().unwrap().extend(next_turn);
    for body in [adaptive, manual] {
        assert_eq!(find_validation_error(provider, api, &remove_value(&body, "/messages/1/content/0")), None);
    }
}

#[test]
fn models_that_do_not_reason_send_no_reasoning() {
    for (api, model) in [
        (Api::Messages, "claude-3-7-sonnet-20250219"),
        (Api::Bedrock, "us.anthropic.claude-sonnet-4-5-20250929-v1%3A0"),
        (Api::Responses, "gpt-4.1"),
        (Api::Gemini, "gemini-2.0-flash"),
    ] {
        let body = build_follow_up(&mut Provider::default(), api, &json!({"model": model})).to_string();
        assert!(!body.contains("ignature") && !body.contains("reasoning"), "{body}");
    }
}

#[test]
fn gemini_requires_the_signature_of_the_first_call_from_version_3() {
    let (api, pointer) = (Api::Gemini, "/contents/1/parts/0/thoughtSignature");
    for (model, is_required) in
        [("gemini-2.5-flash", false), ("gemini-3-pro", true), ("gemini-3.5-flash", true)]
    {
        let provider = &mut Provider::default();
        let mut body = build_follow_up(provider, api, &json!({"model": model}));
        assert_eq!(body["contents"][1]["parts"][1].get("thoughtSignature"), None);
        assert_eq!(
            find_validation_error(provider, api, &remove_value(&body, pointer)).is_some(),
            is_required
        );
        assert_rejected(provider, api, &append_text(&body, pointer), "Corrupted");
        for placeholder in [
            "skip_thought_signature_validator",
            "skip/thought/signature/validator",
            "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=",
            "context_engineering_is_the_way_to_go",
        ] {
            *body.pointer_mut(pointer).unwrap() = json!(placeholder);
            assert_eq!(find_validation_error(provider, api, &body), None);
        }
    }
}

#[test]
fn responses_rejects_a_reasoning_item_that_is_separated_from_its_call() {
    let (api, provider) = (Api::Responses, &mut Provider::default());
    let mut body = build_follow_up(provider, api, &json!({"model": "gpt-5-mini"}));
    let without_reasoning = remove_value(&body, "/input/1");
    assert_rejected(provider, api, &without_reasoning, "without its required 'reasoning' item");
    assert_eq!(find_validation_error(provider, api, &remove_value(&without_reasoning, "/input/1/id")), None);
    body["input"].as_array_mut().unwrap().truncate(2);
    assert_rejected(provider, api, &body, "without its required following item");
}

#[test]
fn reasoning_item_that_is_not_stored_needs_its_encrypted_content() {
    let (api, provider) = (Api::Responses, &mut Provider::default());
    let body = build_follow_up(provider, api, &json!({"reasoning": {"effort": "low"}, "store": false}));
    assert_rejected(provider, api, &remove_value(&body, "/input/1/encrypted_content"), "not found");
    assert_rejected(
        provider,
        api,
        &append_text(&body, "/input/1/encrypted_content"),
        "could not be verified",
    );
}

#[test]
fn responses_rejects_an_item_that_is_sent_twice() {
    let (api, provider) = (Api::Responses, &mut Provider::default());
    let mut body = build_follow_up(provider, api, &json!({}));
    body["input"].as_array_mut().unwrap().extend_from_within(1..);
    assert_rejected(provider, api, &body, "Duplicate item");
}

#[test]
fn foreign_signature_is_rejected_only_in_a_reply_that_the_mock_signed() {
    for (api, model, pointer, expected_cause) in [
        (Api::Messages, "claude-opus-5", "/messages/1/content/0/signature", "Invalid `signature`"),
        (
            Api::Bedrock,
            "claude-opus-5",
            "/messages/1/content/0/reasoningContent/reasoningText/signature",
            "Invalid `signature`",
        ),
        (Api::Gemini, "gemini-3-pro", "/contents/1/parts/0/thoughtSignature", "Corrupted"),
        (Api::Responses, "gpt-5", "/input/1/encrypted_content", "could not be verified"),
    ] {
        let provider = &mut Provider::default();
        let mut body = build_follow_up(provider, api, &json!({"model": model}));
        *body.pointer_mut(pointer).unwrap() = json!("garbage");
        assert_rejected(provider, api, &body, expected_cause);
        assert_eq!(find_validation_error(&mut Provider::default(), api, &body), None);
    }
}

#[test]
fn changed_thinking_text_is_rejected_unless_the_text_was_omitted() {
    for (model, display, is_omitted) in [
        ("claude-sonnet-4-5", None, true),
        ("claude-sonnet-4-6", Some("summarized"), false),
        ("claude-sonnet-4-6", Some("omitted"), true),
        ("claude-opus-4-7", None, true),
    ] {
        let (api, provider) = (Api::Messages, &mut Provider::default());
        let fields = json!({"model": model, "thinking": {"type": "adaptive", "display": display}});
        let body = append_text(&build_follow_up(provider, api, &fields), "/messages/1/content/0/thinking");
        assert_eq!(find_validation_error(provider, api, &body).is_none(), is_omitted, "{body}");
    }
}

#[test]
fn default_reasoning_depends_on_the_version_and_the_variant() {
    let reasoning_models = "o3-pro codex-mini-latest gpt-5-codex gpt-5-pro gpt-5.1-codex-max gpt-5.2-pro \
                            gpt-5.2-chat-latest gpt-5.5 openai/gpt-5.6-sol gpt-6-astra";
    let other_models = "gpt-35-turbo gpt-4o gpt-5-chat-latest gpt-5.1 gpt-5.3-codex gpt-5.4-mini";
    for (models, expected_type) in [(reasoning_models, "reasoning"), (other_models, "function_call")] {
        for model in models.split(' ') {
            let body = build_follow_up(&mut Provider::default(), Api::Responses, &json!({"model": model}));
            assert_eq!(body["input"][1]["type"], expected_type, "{model}");
        }
    }
}
