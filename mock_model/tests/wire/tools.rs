//! Tools that are not top-level functions.

use stormlab_mock_model::schema::generate_instance;

use super::*;

fn list_tool_names(api: Api, fields: Value) -> Vec<String> {
    decode_request(api, &api.build_body_with(fields)).tools.iter().map(|tool| tool.name.to_string()).collect()
}

#[test]
fn only_tools_that_the_application_executes_are_offered() {
    let responses_tools = json!([
        {"type": "mcp", "server_label": "docs", "allowed_tools": ["search"]},
        {"type": "shell", "environment": {"type": "container_auto"}},
        {"type": "tool_search", "parameters": {}},
        {"type": "apply_patch"},
    ]);
    assert_eq!(list_tool_names(Api::Responses, json!({"tools": responses_tools})), ["apply_patch"]);
    let messages_tools = json!([
        {"type": "bash_20250124", "name": "bash"},
        {"type": "code_execution_20260120", "name": "code_execution"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
        {"type": "memory_20250818", "name": "memory"},
    ]);
    assert_eq!(
        list_tool_names(Api::Messages, json!({"tools": messages_tools})),
        ["bash", "str_replace_based_edit_tool", "memory"]
    );
}

#[test]
fn each_kind_of_responses_call_round_trips_and_needs_its_output() {
    let namespace =
        json!({"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "look"}]});
    let grammar = json!({"type": "grammar", "syntax": "regex", "definition": "[0-9]{3}"});
    for (tool, item_type, pointer, expected) in [
        (json!({"type": "custom", "name": "run"}), "custom_tool_call", "/input", "marker"),
        (json!({"type": "custom", "name": "run", "format": grammar}), "custom_tool_call", "/input", "111"),
        (json!({"type": "shell"}), "shell_call", "/action/commands/0", "marker"),
        (json!({"type": "apply_patch"}), "apply_patch_call", "/operation/path", "marker"),
        (json!({"type": "computer"}), "computer_call", "/actions/0/type", "screenshot"),
        (namespace, "function_call", "/namespace", "crm"),
    ] {
        let (api, provider) = (Api::Responses, &mut Provider::default());
        let mut body = api.build_body_with(json!({"tools": [tool]}));
        let tool = decode_request(api, &body).tools.remove(0);
        let arguments = generate_instance(&tool.parameters, &Default::default(), 0, &mut || "marker".into());
        let call =
            ToolCall { id: "a".into(), name: tool.name.clone(), arguments: arguments.to_string().into() };
        let response = complete_call(provider, api, &body, &Reply { calls: vec![call], ..Reply::default() });
        let item = &response["output"][0];
        assert_eq!((&item["type"], item.pointer(pointer)), (&json!(item_type), Some(&json!(expected))));

        body["input"].as_array_mut().unwrap().push(item.clone());
        assert_rejected(provider, api, &body, &format!("to {} has no result", tool.name));
        let output = json!({"type": format!("{item_type}_output"), "call_id": "a", "output": "seen"});
        body["input"].as_array_mut().unwrap().push(output);
        assert_eq!(receive_call(provider, api, &body).0.messages.len(), 3);
    }
}

#[test]
fn items_and_blocks_change_the_tools_within_a_conversation() {
    let [a, b, c] = ["a", "b", "c"].map(|name| json!({"type": "function", "name": name}));
    let build_update = |tools| json!({"type": "configuration_update", "tools": tools});
    for (item, expected) in [
        (json!({"type": "additional_tools", "role": "developer", "tools": [c]}), &["a", "b", "c"][..]),
        (json!({"type": "tool_search_output", "tools": [b]}), &["a", "b"]),
        (build_update(json!({"add": [{"definition": c}], "remove": [a]})), &["b", "c"]),
        (build_update(json!({"replace": [{"reference": b}]})), &["b"]),
    ] {
        assert_eq!(list_tool_names(Api::Responses, json!({"tools": [a, b], "input": [item]})), expected);
    }
    let item =
        json!({"type": "configuration_update", "text": {"format": {"type": "json_schema", "schema": {}}}});
    assert!(decode_request(Api::Responses, &json!({"input": [item]})).format.is_some());

    let [a, b] = ["a", "b"].map(|name| json!({"name": name, "input_schema": {}}));
    let blocks = json!([
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": b}},
    ]);
    assert_eq!(
        list_tool_names(
            Api::Messages,
            json!({"tools": [a], "messages": [{"role": "system", "content": blocks}]})
        ),
        ["b"]
    );
}
