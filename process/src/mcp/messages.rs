//! Converts between MCP's JSON-RPC messages and those of the probe protocol.
//!
//! The probe is Stormlab's instrumentation library. Its protocol reports tool calls to the simulator, whose replies
//! (`DriverMessage`) can fail a call or replace its result.

use serde_json::{Value, json};

use crate::protocol::{Call, DriverMessage, ProbeMessage, ToolHints};

/// The key in a request's `_meta` that marks revision 2026-07-28 and later.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

/// Whether `request` is in a revision that has no session and no requests from the server.
pub fn uses_stateless_revision(request: &Value) -> bool {
    request["params"]["_meta"][VERSION_KEY].is_string()
}

/// The tool and the arguments of a `tools/call` request.
pub fn read_call(request: &Value) -> Call {
    let params = &request["params"];
    let arguments =
        params.get("arguments").filter(|value| !value.is_null()).map_or("{}".into(), Value::to_string);
    Call { task: None, name: params["name"].as_str().unwrap_or_default().into(), arguments }
}

pub fn build_start_message(request: &Value) -> ProbeMessage {
    ProbeMessage::Tool { call: read_call(request), key: None, accepts_returns: true, remote: true }
}

pub fn read_hints(tool: &Value) -> ToolHints {
    let annotations = &tool["annotations"];
    let has_write_hint =
        ["destructiveHint", "idempotentHint"].iter().any(|key| annotations[key].is_boolean());
    let effect = annotations["readOnlyHint"]
        .as_bool()
        .map(|is_read_only| !is_read_only)
        .or(has_write_hint.then_some(true));
    let idempotent = effect == Some(true) && annotations["idempotentHint"] == true;
    ToolHints { name: tool["name"].as_str().unwrap_or_default().into(), effect, idempotent }
}

pub fn build_response(request: &Value, mut result: Value) -> Value {
    if uses_stateless_revision(request) {
        result["resultType"] = "complete".into();
    }
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

pub fn build_error_result(message: &str) -> Value {
    json!({"content": [{"type": "text", "text": message}], "isError": true})
}

/// The MCP result for `returns`, the JSON text that a scenario sets as a tool's fixed result. A client checks it
/// against `output_schema`, if there is one.
pub fn build_fixed_result(returns: &str, output_schema: &Value) -> Value {
    let value: Value = serde_json::from_str(returns).unwrap_or_default();
    let mut result =
        json!({"content": [{"type": "text", "text": value.as_str().unwrap_or(returns)}], "isError": false});
    // Server frameworks wrap any result that is not an object in this field.
    let is_wrapped = output_schema["properties"].get("result").is_some() && value.get("result").is_none();
    if is_wrapped {
        result["structuredContent"] = json!({"result": value});
    } else if value.is_object() {
        result["structuredContent"] = value;
    }
    result
}

/// Computes the `structuredContent` of a result from its text.
type Derivation = fn(&str) -> Option<Value>;

/// Returns the text of a result that has only one block, and how its `structuredContent` follows from that text.
fn split_result(result: &Value) -> Option<(&str, Derivation)> {
    let [block] = &result["content"].as_array()?[..] else { return None };
    let text = block["text"].as_str()?;
    let derivations: [Derivation; 5] = [
        |_| None,
        |text| serde_json::from_str(text).ok(),
        |text| Some(json!({"result": text})),
        |text| Some(json!({"content": text})),
        |text| Some(json!({"result": serde_json::from_str::<Value>(text).ok()?})),
    ];
    let structured_content = result.get("structuredContent").filter(|value| !value.is_null());
    Some((text, derivations.into_iter().find(|derive| derive(text).as_ref() == structured_content)?))
}

/// The message that reports the end of a call with `response`.
pub fn build_end_message(response: &Value) -> ProbeMessage {
    let Some(result) = response.get("result").filter(|result| result["isError"] != true) else {
        return ProbeMessage::Raised;
    };
    if let Some((text, _)) = split_result(result) {
        return ProbeMessage::Returned { text: text.into(), markable: false, replaceable: true };
    }
    let texts = result["content"].as_array().into_iter().flatten().filter_map(|block| block.get("text"));
    let text = Value::from_iter(texts.chain(result.get("structuredContent")).cloned()).to_string();
    ProbeMessage::Returned { text, markable: false, replaceable: false }
}

/// Applies the simulator's `reply` to [`build_end_message`], which may replace the result when a run is repeated with
/// altered data to trace its flow.
pub fn apply_reply(response: &mut Value, reply: &DriverMessage) {
    let text = match reply {
        DriverMessage::Replace { text } => text,
        DriverMessage::Erase => "",
        _ => return,
    };
    let result = &mut response["result"];
    let Some((_, derive_structured_content)) = split_result(result) else { return };
    result["content"][0]["text"] = text.into();
    match (derive_structured_content(text), result.as_object_mut()) {
        (Some(value), _) => result["structuredContent"] = value,
        (None, fields) => drop(fields.map(|fields| fields.remove("structuredContent"))),
    }
}
