//! Parameters and content that a provider rejects, each beside a similar request that it accepts.

use super::*;

/// Asserts that `body` is accepted, and is rejected with `expected_cause` after `pointer` is set to `value`.
#[track_caller]
fn assert_change_rejected(api: Api, body: &Value, pointer: &str, value: Value, expected_cause: &str) {
    let provider = &mut Provider::default();
    assert_eq!(find_validation_error(provider, api, body), None, "{api:?} {body}");
    let (mut body, (parent, key)) = (body.clone(), pointer.rsplit_once('/').unwrap());
    body.pointer_mut(parent).unwrap()[key] = value;
    assert_rejected(provider, api, &body, expected_cause);
}

#[test]
fn empty_content_and_wrong_types_are_rejected() {
    let answer = Message::Assistant { text: "done".into(), calls: Vec::new() };
    let history = [
        build_user_message("hi"),
        build_assistant_message(&["a"]),
        build_result_message("a"),
        answer,
        build_user_message("go on"),
    ];
    let failed_result = json!({"toolUseId": "a", "content": [{"text": ""}], "status": "error"});
    for (api, pointer, value, expected_cause) in [
        (Api::Chat, "/messages/3/content", json!(null), "must have 'content'"),
        (Api::Chat, "/messages/2/content", json!(null), "a string or a list"),
        (Api::Chat, "/messages/2/content", json!({"rows": 1}), "a string or a list"),
        (Api::Chat, "/messages/1/tool_calls/0/function/arguments", json!({}), "must be a string"),
        (Api::Responses, "/input/1/arguments", json!({}), "must be a string"),
        (Api::Responses, "/input/2/output", json!({"rows": 1}), "a string or a list"),
        (Api::Messages, "/messages/3/content", json!([]), "non-empty content"),
        (Api::Messages, "/messages/4/content", json!([{"type": "text", "text": ""}]), "must be non-empty"),
        (Api::Messages, "/messages/1/content/0/input", json!("{"), "must be an object"),
        (Api::Bedrock, "/messages/3/content", json!([]), "is empty"),
        (Api::Bedrock, "/messages/3/content/0/text", json!(" "), "is blank"),
        (Api::Bedrock, "/messages/2/content/0/toolResult", failed_result, "cannot be empty"),
        (Api::Bedrock, "/toolConfig", json!(null), "must be defined"),
    ] {
        assert_change_rejected(api, &api.build_body(&history), pointer, value, expected_cause);
    }
}

#[test]
fn conflicting_parameters_are_rejected() {
    let build_thinking_config = |budget: u32| json!({"type": "enabled", "budget_tokens": budget});
    for (api, fields, pointer, value, expected_cause) in [
        (Api::Chat, json!({"stream": true, "stream_options": {}}), "/stream", json!(false), "only allowed"),
        (Api::Responses, json!({"prompt": null}), "/prompt", json!({"id": "pmpt_1"}), "Saved prompts"),
        (Api::Responses, json!({"max_output_tokens": 16}), "/max_output_tokens", json!(15), "at least 16"),
        (
            Api::Messages,
            json!({"thinking": build_thinking_config(4095)}),
            "/thinking",
            build_thinking_config(4096),
            "greater than",
        ),
        (
            Api::Messages,
            json!({"thinking": build_thinking_config(1024)}),
            "/thinking",
            build_thinking_config(1023),
            "at least 1024",
        ),
        (
            Api::Messages,
            json!({"thinking": build_thinking_config(1024)}),
            "/tool_choice",
            json!({"type": "any"}),
            "forces",
        ),
    ] {
        assert_change_rejected(api, &api.build_body_with(fields), pointer, value, expected_cause);
    }
    let mut body = Api::Messages.build_body(&[
        build_user_message("hi"),
        build_assistant_message(&["a"]),
        build_result_message("a"),
    ]);
    body["messages"][2]["content"][0]["is_error"] = json!(true);
    assert_change_rejected(
        Api::Messages,
        &body,
        "/messages/2/content/0/status",
        json!("failed"),
        "cannot have both",
    );

    let (api, provider) = (Api::Responses, &mut Provider::default());
    let response =
        complete_call(provider, api, &api.build_body(&[build_user_message("hi")]), &Reply::default());
    let body = api.build_body_with(json!({"previous_response_id": response["id"], "conversation": "conv_1"}));
    assert_rejected(provider, api, &body, "together with 'conversation'");
}

#[test]
fn invalid_tool_names_are_rejected() {
    let function = json!({"type": "function", "name": "look"});
    let (dotted_name, long_name) = ("admin.tools.list", &*"x".repeat(65));
    for (api, tools, pointer, name) in [
        (
            Api::Chat,
            json!([{"type": "function", "function": function}]),
            "/tools/0/function/name",
            dotted_name,
        ),
        (Api::Chat, json!([{"type": "function", "function": function}]), "/tools/0/function/name", long_name),
        (Api::Responses, json!([function]), "/tools/0/name", dotted_name),
        (Api::Messages, json!([{"name": long_name, "input_schema": {}}]), "/tools/0/name", dotted_name),
        (Api::Bedrock, json!(null), "/toolConfig/tools/0/toolSpec/name", dotted_name),
        (
            Api::Gemini,
            json!([{"functionDeclarations": [{"name": dotted_name}]}]),
            "/tools/0/functionDeclarations/0/name",
            "1st",
        ),
    ] {
        let model = if api == Api::Messages { "claude-sonnet-4-5" } else { "gpt-4.1" };
        assert_change_rejected(
            api,
            &api.build_body_with(json!({"model": model, "tools": tools})),
            pointer,
            json!(name),
            name,
        );
    }
}

#[test]
fn strict_schema_must_forbid_additional_properties_and_require_each_property() {
    let build_object =
        |value| json!({"properties": {"at": value}, "required": ["at"], "additionalProperties": false});
    let schema = build_object(json!({"type": "array", "items": build_object(json!({"type": "string"}))}));
    let tool = json!({"type": "function", "name": "look", "strict": true, "parameters": schema});
    let format =
        json!({"type": "json_schema", "json_schema": {"name": "n", "strict": true, "schema": schema}});
    for (api, fields, root) in [
        (Api::Responses, json!({"model": "gpt-4.1", "tools": [tool]}), "/tools/0/parameters"),
        (
            Api::Chat,
            json!({"model": "gpt-4.1", "response_format": format}),
            "/response_format/json_schema/schema",
        ),
    ] {
        for (key, value) in [("additionalProperties", json!(null)), ("required", json!([]))] {
            let pointer = format!("{root}/properties/at/items/{key}");
            assert_change_rejected(api, &api.build_body_with(fields.clone()), &pointer, value, key);
        }
    }
}

#[test]
fn nested_strict_object_without_properties_must_forbid_additional_properties() {
    let api = Api::Responses;
    let schema = json!({
        "properties": {"at": {"type": "object", "additionalProperties": false}},
        "required": ["at"],
        "additionalProperties": false,
    });
    let tools = [("look", schema), ("wait", json!({"type": "object"}))].map(
        |(name, schema)| json!({"type": "function", "name": name, "strict": true, "parameters": schema}),
    );
    let body = api.build_body_with(json!({"model": "gpt-4.1", "tools": tools}));
    for subschema in [
        json!({"type": "object"}),
        json!({"type": ["object", "null"], "properties": {}}),
        json!({"anyOf": [{"type": "array", "items": {"type": "object"}}]}),
    ] {
        assert_change_rejected(
            api,
            &body,
            "/tools/0/parameters/properties/at",
            subschema,
            "additionalProperties",
        );
    }
}

#[test]
fn rules_for_tool_definitions_apply_only_to_the_vendors_own_models() {
    let open_schema = json!({"type": "object", "additionalProperties": true});
    for (api, model, is_rejected) in [
        (Api::Chat, "openai/gpt-5", true),
        (Api::Chat, "ft:gpt-4.1:acme", true),
        (Api::Chat, "gemini-3-pro", false),
        (Api::Chat, "gpt-oss-120b", false),
        (Api::Responses, "o3", true),
        (Api::Responses, "qwen3", false),
        (Api::Messages, "qwen3", false),
    ] {
        for tool in [
            json!({"type": "function", "name": "a.b"}),
            json!({"type": "function", "name": "look", "strict": true, "parameters": open_schema}),
        ] {
            let body = api.build_body_with(json!({"model": model, "tools": [tool]}));
            let error = find_validation_error(&mut Provider::default(), api, &body);
            assert_eq!(error.is_some(), is_rejected, "{api:?} {body}");
        }
    }
    let body = Api::Chat.build_body_with(json!({"tools": [{"type": "function", "name": "a.b"}]}));
    let received = post(&mut Provider::default(), "/openai/deployments/d/chat/completions", body.to_string());
    assert!(matches!(received, Received::Rejected { .. }), "{received:?}");
}

#[test]
fn final_assistant_message_is_rejected_only_by_models_without_prefill() {
    let history = [build_user_message("hi"), Message::Assistant { text: "So".into(), calls: Vec::new() }];
    let server_tools = json!([{"type": "web_search_20250305", "name": "web_search"}]);
    for (api, fields, is_rejected) in [
        (Api::Gemini, json!({"model": "gemini-3.5-flash"}), false),
        (Api::Gemini, json!({"model": "gemini-pro-latest"}), false),
        (Api::Gemini, json!({"model": "gemini-3.5-flash-lite"}), true),
        (Api::Gemini, json!({"model": "gemini-3.6-flash"}), true),
        (Api::Messages, json!({"model": "claude-sonnet-4-5"}), false),
        (Api::Messages, json!({"model": "claude-opus-4-6"}), true),
        (Api::Messages, json!({"model": "claude-opus-5", "tools": server_tools}), false),
        (Api::Messages, json!({"model": "claude-opus-5", "fallback_credit_token": "t"}), false),
        (Api::Bedrock, json!({"model": "anthropic.claude-opus-4-20250514-v1%3A0"}), false),
        (Api::Bedrock, json!({"model": "us.anthropic.claude-sonnet-5"}), true),
    ] {
        let body = api.build_history_with(&history, fields);
        let error = find_validation_error(&mut Provider::default(), api, &body);
        assert_eq!(error.is_some(), is_rejected, "{api:?} {body}");
    }
}
