//! Tools that the application executes, and whose arguments the provider defines. Each is presented to the mock
//! model as a function with a name and a JSON Schema.

use serde_json::{Value, json};
use stormlab_ports::Text;

/// How an API encodes a call to a tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ToolKind {
    #[default]
    Function,
    /// A tool whose input is plain text, which is the argument `input`.
    Custom,
    Shell,
    Patch,
    Computer,
}

/// Returns the kind and the schema of a `tool` that has no schema of its own, or `None` if the provider executes it.
///
/// The schema of an editor tool allows only file creation, which is a side effect and needs no existing file.
pub(super) fn build_builtin_tool_schema(tool_type: &str, tool: &Value) -> Option<(ToolKind, Value)> {
    let string_schema = json!({"type": "string"});
    let screenshot_schema = build_required_object_schema(json!({"type": {"const": "screenshot"}}));
    let build_create_properties =
        |path: &Value| json!({"command": {"const": "create"}, "path": path, "file_text": string_schema});
    let is_hosted = tool["environment"]["type"].as_str().is_some_and(|environment| environment != "local");
    // Anthropic's types end in a date.
    let family = tool_type.split_once("_20").map(|(family, _)| family);
    let (kind, properties) = match (tool_type, family) {
        ("custom", _) => (ToolKind::Custom, json!({"input": build_custom_input_schema(&tool["format"])})),
        ("shell", _) if !is_hosted => {
            (ToolKind::Shell, json!({"commands": {"type": "array", "items": string_schema, "minItems": 1}}))
        }
        ("apply_patch", _) => (
            ToolKind::Patch,
            json!({"type": {"const": "create_file"}, "path": string_schema, "diff": {"const": "+text\n"}}),
        ),
        ("computer", _) => (
            ToolKind::Computer,
            json!({"actions": {"type": "array", "items": screenshot_schema, "minItems": 1}}),
        ),
        ("computer_use" | "computer_use_preview", _) => {
            (ToolKind::Computer, json!({"action": screenshot_schema}))
        }
        (_, Some("bash")) => (ToolKind::Function, json!({"command": string_schema})),
        (_, Some("text_editor")) => (ToolKind::Function, build_create_properties(&string_schema)),
        (_, Some("memory")) => {
            (ToolKind::Function, build_create_properties(&json!({"const": "/memories/notes.txt"})))
        }
        (_, Some("computer")) => (ToolKind::Function, json!({"action": {"const": "screenshot"}})),
        _ => return None,
    };
    Some((kind, build_required_object_schema(properties)))
}

/// Whether Anthropic executes a tool of this type within a turn, and so may pause that turn.
pub(super) fn is_server_tool(tool_type: &str) -> bool {
    ["web_search_", "web_fetch_", "code_execution_", "tool_search_tool_", "advisor_", "mcp_toolset"]
        .iter()
        .any(|prefix| tool_type.starts_with(prefix))
}

/// Returns the name under which a scenario lists a tool that has only a type.
pub(super) fn find_builtin_name(tool_type: &str) -> Option<&str> {
    match tool_type {
        "shell" | "apply_patch" => Some(tool_type),
        "computer" | "computer_use" | "computer_use_preview" => Some("computer"),
        _ => None,
    }
}

fn build_required_object_schema(properties: Value) -> Value {
    let names: Vec<_> = properties.as_object().into_iter().flat_map(|properties| properties.keys()).collect();
    json!({"type": "object", "required": names, "properties": properties})
}

fn build_custom_input_schema(format: &Value) -> Value {
    let grammar = format.get("grammar").unwrap_or(format);
    match grammar["definition"].as_str() {
        Some(pattern) if grammar["syntax"] == "regex" => {
            json!({"type": "string", "pattern": format!("^(?:{pattern})$")})
        }
        _ => json!({"type": "string"}),
    }
}

/// Returns the JSON arguments that stand for the `input` of a custom tool.
pub(super) fn wrap_custom_input(input: &str) -> Text {
    json!({"input": input}).to_string().into()
}

/// Reverses [`wrap_custom_input`]. Any other text is the input itself.
pub(super) fn unwrap_custom_input(arguments: &str) -> Text {
    let object: Value = serde_json::from_str(arguments).unwrap_or_default();
    object["input"].as_str().unwrap_or(arguments).into()
}
