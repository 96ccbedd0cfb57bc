//! Request decoding, and the endpoints that need no model.

use stormlab_ports::ToolChoice;

use super::*;

#[test]
fn each_api_decodes_to_the_same_request() {
    let schema = json!({"type": "object", "required": ["at"]});
    let function = json!({"type": "function", "name": "look", "description": "Looks", "parameters": schema});
    let image = json!({"type": "image", "image_url": {"url": "data:"}, "source": {"type": "base64"}});
    let search_result = json!({"type": "search_result", "content": [{"type": "text", "text": "b"}]});
    let user_message =
        json!({"role": "user", "content": [{"text": "a", "refusal": null}, image, search_result]});
    let thinking = json!({"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "s"}, {"text": "c"}]});
    let bodies = [
        json!({
            "messages": [
                {"role": "system", "content": "One"}, {"role": "developer", "content": "Two"}, user_message, thinking,
            ],
            "tools": [{"type": "function", "function": function}],
            "tool_choice": {"type": "function", "function": {"name": "look"}},
            "parallel_tool_calls": false,
            "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}},
            "something_new": [1],
        }),
        json!({
            "instructions": "One",
            "input": [
                {"role": "developer", "content": "Two"}, user_message, {"type": "reasoning", "id": "rs_1"}, thinking,
            ],
            "tools": [function, {"type": "web_search"}],
            "tool_choice": {"type": "function", "name": "look"},
            "parallel_tool_calls": false,
            "text": {"format": {"type": "json_schema", "name": "n", "schema": schema}, "verbosity": "low"},
        }),
        json!({
            "system": [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}],
            "messages": [user_message, thinking],
            "tools": [{"name": "look", "description": "Looks", "input_schema": schema}, {"type": "web_search_20250305", "name": "x"}],
            "tool_choice": {"type": "tool", "name": "look", "disable_parallel_tool_use": true},
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
        }),
    ];
    let expected = json!({
        "system": "One\nTwo",
        "messages": [{"user": "a\nb"}, {"assistant": {"text": "c", "calls": []}}],
        "tools": [{"name": "look", "description": "Looks", "parameters": schema}],
        "tool_choice": {"named": "look"},
        "single_call": true,
        "format": schema,
        "model": "m",
        "max_output_tokens": 4096,
    });
    for (api, mut fields) in OPENAI_AND_ANTHROPIC_APIS.into_iter().zip(bodies) {
        fields["max_output_tokens"] = json!(4096);
        let request = decode_request(api, &api.build_body_with(fields));
        assert_eq!(request.has_server_tool, api == Api::Messages);
        assert_eq!(json!(Request { has_server_tool: false, ..request }), expected, "{api:?}");
    }
}

#[test]
fn tool_choices_are_decoded() {
    let tools = ["a", "b"].map(|name| json!({"type": "function", "name": name}));
    let only_b_choice = json!({"type": "allowed_tools", "mode": "required", "tools": [tools[1]]});
    for (api, choice, expected, expected_tool_count) in [
        (Api::Chat, json!(null), ToolChoice::Auto, 2),
        (Api::Chat, json!("none"), ToolChoice::None, 2),
        (
            Api::Chat,
            json!({"type": "allowed_tools", "allowed_tools": only_b_choice}),
            ToolChoice::Required,
            1,
        ),
        (Api::Responses, json!("required"), ToolChoice::Required, 2),
        (Api::Responses, only_b_choice, ToolChoice::Required, 1),
        (Api::Messages, json!({"type": "any"}), ToolChoice::Required, 2),
        (Api::Messages, json!({"type": "none"}), ToolChoice::None, 2),
    ] {
        let request =
            decode_request(api, &api.build_body_with(json!({"tools": tools, "tool_choice": choice})));
        assert_eq!((request.tool_choice, request.tools.len()), (expected, expected_tool_count), "{choice}");
    }
}

#[test]
fn json_mode_is_an_object_schema_and_text_is_none() {
    let decode_format = |kind| {
        decode_request(Api::Chat, &Api::Chat.build_body_with(json!({"response_format": {"type": kind}})))
            .format
    };
    assert_eq!(decode_format("json_object").unwrap()["type"], "object");
    assert_eq!(decode_format("text"), None);
}

#[test]
fn malformed_input_gets_an_error_that_names_the_cause() {
    let provider = &mut Provider::default();
    let nested = format!(r#"{{"model":"m","messages":[{}"#, r#"{"content":"#.repeat(100_000));
    for (body, cause) in [
        (&b"{\"model\":"[..], "not valid JSON"),
        (b"\xff", "not UTF-8"),
        (b"7", "expected a JSON object"),
        (br#"{"model":"m"}"#, "missing field `messages`"),
        (br#"{"model":"m","messages":[]}"#, "at least one message"),
        (br#"{"model":"m","messages":[{"role":"robot","content":""}]}"#, "'robot'"),
        (br#"{"model":"m","messages":[{"role":"user","content":""}],"tools":3}"#, "'tools'"),
        (nested.as_bytes(), "recursion limit"),
    ] {
        for api in [Api::Chat, Api::Messages] {
            let (status, error) = unwrap_ready(post(provider, &api.build_path(&json!({})), body));
            assert!(status == 400 && error["error"]["message"].as_str().unwrap().contains(cause), "{error}");
        }
    }
    let plain_text_request =
        http::Request::post("/v1/responses").header("content-type", "text/plain").body("{}").unwrap();
    let (status, error) = unwrap_ready(provider.receive(&plain_text_request));
    assert!(status == 415 && error.to_string().contains("text/plain"), "{error}");
}

#[test]
fn paths_may_have_a_prefix_but_not_be_another_endpoint() {
    let provider = &mut Provider::default();
    let body = Api::Chat.build_body_with(json!({})).to_string();
    for path in ["/chat/completions", "/openai/deployments/d/chat/completions?v=1", "/anthropic/v1/messages"]
    {
        assert!(matches!(post(provider, path, &body), Received::Call { .. }), "{path}");
    }
    for path in ["/v1/threads/t/messages", "/v1/completions", "/v1/models"] {
        let Received::Unsupported { endpoint, response } = post(provider, path, &body) else {
            panic!("{path}")
        };
        assert_eq!((endpoint, response.status().as_u16()), (format!("POST {path}"), 404));
    }
}

#[test]
fn embeddings_are_deterministic_and_similar_for_shared_words() {
    let input = ["checkout is down", "Checkout was down", "lunch menu", "", "checkout is down"];
    let body = json!({"model": "e", "input": input, "dimensions": 256}).to_string();
    let (_, list) = unwrap_ready(post(&mut Provider::default(), "/v1/embeddings", body));
    let get_vector =
        |index: usize| serde_json::from_value::<Vec<f64>>(list["data"][index]["embedding"].clone()).unwrap();
    let compute_cosine = |a, b| get_vector(a).iter().zip(get_vector(b)).map(|(x, y)| x * y).sum::<f64>();
    assert_eq!((get_vector(0).len(), get_vector(0)), (256, get_vector(4)));
    assert!(
        compute_cosine(0, 1) > 0.4 && compute_cosine(0, 2) < 0.1 && (compute_cosine(3, 3) - 1.0).abs() < 1e-5
    );
}

#[test]
fn gemini_bedrock_and_ollama_decode_to_the_same_request() {
    let schema = json!({"type": "object", "properties": {"at": {"type": "array", "minItems": 2}}});
    let openapi_schema = json!({"type": "OBJECT", "properties": {"at": {"type": "ARRAY", "min_items": "2"}}});
    let bedrock_format = json!({"textFormat": {"structure": {"jsonSchema": {"schema": schema.to_string()}}}});
    for (api, fields, tool_choice) in [
        (
            Api::Gemini,
            json!({
                "systemInstruction": {"parts": [{"text": "One"}]},
                "tools": [{"googleSearch": {}}, {"functionDeclarations": [{"name": "look", "parameters": openapi_schema}]}],
                "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
                "generationConfig": {"responseSchema": openapi_schema},
            }),
            json!("required"),
        ),
        (
            Api::Gemini,
            json!({
                "system_instruction": {"parts": {"text": "One"}},
                "tools": [{"function_declarations": [{"name": "look", "parameters_json_schema": schema}, {"name": "x"}]}],
                "tool_config": {"function_calling_config": {"mode": "VALIDATED", "allowed_function_names": ["look"]}},
                "generation_config": {"response_json_schema": schema},
            }),
            json!("auto"),
        ),
        (
            Api::Bedrock,
            json!({
                "system": [{"text": "One"}, {"cachePoint": {"type": "default"}}],
                "toolConfig": {
                    "tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": schema}}}],
                    "toolChoice": {"tool": {"name": "look"}},
                },
                "outputConfig": bedrock_format,
            }),
            json!({"named": "look"}),
        ),
        (
            Api::Ollama,
            json!({
                "messages": [{"role": "system", "content": "One"}, {"role": "user", "content": "hi"}],
                "tools": [{"type": "function", "function": {"name": "look", "parameters": schema}}],
                "format": schema,
            }),
            json!("auto"),
        ),
    ] {
        let expected = json!({
            "system": "One",
            "messages": [{"user": "hi"}],
            "tools": [{"name": "look", "description": "", "parameters": schema}],
            "tool_choice": tool_choice,
            "single_call": false,
            "format": schema,
            "model": "m",
        });
        assert_eq!(json!(decode_request(api, &api.build_body_with(fields))), expected, "{api:?}");
    }
}

#[test]
fn system_message_may_have_no_content_and_a_model_id_may_have_a_slash() {
    let mut body = Api::Messages.build_body(&[build_user_message("hi")]);
    body["messages"]
        .as_array_mut()
        .unwrap()
        .push(json!({"role": "system", "output_config": {"effort": "low"}}));
    assert_eq!(decode_request(Api::Messages, &body).messages, [build_user_message("hi")]);
    let request = http::Request::get("/v1/models/openai/gpt-5").body("").unwrap();
    assert_eq!(unwrap_ready(Provider::default().receive(&request)).1["id"], "openai/gpt-5");
}

#[test]
fn warm_up_request_generates_nothing() {
    for (api, fields, pointer, expected) in [
        (Api::Messages, json!({"max_tokens": 0}), "/content", json!([])),
        (Api::Responses, json!({"prompt_cache_options": {"prewarm": true}}), "/output", json!([])),
        (Api::Ollama, json!({"messages": []}), "/done_reason", json!("load")),
    ] {
        let body = api.build_body_with(fields);
        let (status, response) =
            unwrap_ready(post(&mut Provider::default(), &api.build_path(&body), body.to_string()));
        assert_eq!((status, response.pointer(pointer)), (200, Some(&expected)), "{api:?}");
    }
}

#[test]
fn tool_schema_counts_as_input_tokens() {
    let count_tokens = |description_length| {
        let tool = json!({"name": "look", "input_schema": {"description": "x".repeat(description_length)}});
        let body = Api::Messages.build_body_with(json!({"tools": [tool]})).to_string();
        unwrap_ready(post(&mut Provider::default(), "/v1/messages/count_tokens", body)).1["input_tokens"]
            .as_u64()
    };
    assert_eq!(count_tokens(20_000).unwrap() - count_tokens(0).unwrap(), 5000);
}

#[test]
fn converse_accepts_model_specific_fields_server_tools_and_managed_prompts() {
    let question = json!({"role": "user", "content": [{"text": "Search."}]});
    let server_call = json!({"role": "assistant", "content": [
        {"toolUse": {"toolUseId": "a", "name": "nova_grounding", "input": {}, "type": "server_tool_use"}},
        {"toolResult": {"toolUseId": "a", "content": [{"text": "Found."}]}},
        {"text": "Here it is."},
    ]});
    for (model, body) in [
        (
            "deepseek.v3-v1:0",
            json!({"messages": [question], "additionalModelRequestFields": {"reasoning_config": "high"}}),
        ),
        ("amazon.nova-premier-v1:0", json!({"messages": [question, server_call, question]})),
        (
            "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprompt%2FP",
            json!({"promptVariables": {"topic": {"text": "a"}}}),
        ),
    ] {
        let received = post(&mut Provider::default(), &format!("/model/{model}/converse"), body.to_string());
        assert!(matches!(received, Received::Call { .. }), "{model}: {received:?}");
    }
}

#[test]
fn token_count_needs_no_responses_input_and_accepts_an_invoke_model_body() {
    let count_tokens =
        |path, body: Value| unwrap_ready(post(&mut Provider::default(), path, body.to_string()));
    assert_eq!(count_tokens("/v1/responses/input_tokens", json!({"instructions": "Be brief."})).0, 200);

    let path = "/model/m/count-tokens";
    let messages = json!({"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]});
    let expected = count_tokens(path, json!({"input": {"converse": messages}}));
    let body = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, messages.to_string());
    assert_eq!(count_tokens(path, json!({"input": {"invokeModel": {"body": body}}})), (200, expected.1));
    assert_eq!(count_tokens(path, json!({"input": {"invokeModel": {"body": "?"}}})).0, 400);
}
