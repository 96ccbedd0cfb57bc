//! The items of which a Responses history consists.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use stormlab_ports::{Text, ToolCall};

use crate::wire::builtin_tools::wrap_custom_input;
use crate::wire::decode::{BorrowedStr, Content, OwnedStr, as_str};
use crate::wire::errors::ApiError;
use crate::wire::signature::{is_altered_signature, is_foreign_signature};

pub(super) const INVALID_REASONING_MESSAGE: &str =
    "The encrypted content of a reasoning item could not be verified.";

/// One input or output item.
#[derive(Clone, Debug)]
pub(super) struct Item {
    /// Empty if the client sent none.
    pub id: Text,
    pub kind: ItemKind,
    /// The item as it was sent, for the endpoints that return it.
    pub json: Text,
}

#[derive(Clone, Debug)]
pub(super) enum ItemKind {
    System(Text),
    User(Text),
    Answer(Text),
    Call {
        call: ToolCall,
        is_async: bool,
    },
    Output {
        call_id: Text,
        text: Text,
    },
    /// A tool output that has a tool name and no call id.
    NamedOutput {
        name: Text,
        text: Text,
    },
    Reasoning {
        is_encrypted: bool,
        /// Whether it has encrypted content that the mock did not create.
        has_foreign_content: bool,
    },
    /// A reference to the stored item with the same id.
    Reference,
    /// A compacted history. The text is its `encrypted_content`, which encodes the original items.
    Compaction(Text),
    /// Changes the tools or the response format.
    Configuration(Arc<Value>),
    /// An item that the provider rejects, with the error message.
    Invalid(&'static str),
    /// An item of a tool that the provider hosts.
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an input item")]
struct Fields<'a> {
    #[serde(borrow)]
    r#type: Option<BorrowedStr<'a>>,
    role: Option<BorrowedStr<'a>>,
    id: OwnedStr,
    content: Content<'a>,
    call_id: OwnedStr,
    name: OwnedStr,
    arguments: OwnedStr,
    input: OwnedStr,
    #[serde(alias = "operation")]
    action: Option<&'a RawValue>,
    actions: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    encrypted_content: OwnedStr,
    r#async: Option<bool>,
}

impl Item {
    pub fn parse(json: &str) -> Result<Self, ApiError> {
        let mut fields: Fields = serde_json::from_str(json)?;
        let id = std::mem::take(&mut fields.id).into_string();
        Ok(Self { id, kind: classify_item(fields, json)?, json: json.into() })
    }

    /// Estimates the number of bytes that the item retains.
    pub fn estimate_size(&self) -> usize {
        2 * (size_of::<Self>() + self.json.len())
    }

    /// Returns the item as the API lists it: with an id, a type and a status, and with its content in parts.
    pub fn to_resource(&self) -> Value {
        let Ok(Value::Object(mut fields)) = serde_json::from_str(&self.json) else { return Value::Null };
        fields.insert("id".into(), json!(self.id));
        fields.entry("type").or_insert(json!("message"));
        fields.entry("status").or_insert(json!("completed"));
        if let Some(content @ Value::String(_)) = fields.get_mut("content") {
            *content = match self.kind {
                ItemKind::Answer(_) => json!([{"type": "output_text", "text": content, "annotations": []}]),
                _ => json!([{"type": "input_text", "text": content}]),
            };
        }
        fields.into()
    }
}

fn classify_item(fields: Fields, json: &str) -> Result<ItemKind, ApiError> {
    let (call_id, name) = (fields.call_id.into_string(), fields.name.into_string());
    let is_async = fields.r#async == Some(true);
    let create_call = |name: &str, arguments: &str| ItemKind::Call {
        call: ToolCall { id: call_id.clone(), name: name.into(), arguments: arguments.into() },
        is_async,
    };
    let action = fields.action.map_or("{}", RawValue::get);
    let output = fields.output.map_or("null", RawValue::get);
    Ok(match (as_str(&fields.r#type), as_str(&fields.role)) {
        ("item_reference", _) | ("", "") => ItemKind::Reference,
        ("function_call", _) => match &fields.arguments {
            OwnedStr::Text(arguments) => create_call(&name, arguments),
            _ => ItemKind::Invalid("The 'arguments' of a function call must be a string."),
        },
        ("custom_tool_call", _) => create_call(&name, &wrap_custom_input(fields.input.as_str())),
        ("shell_call", _) => create_call("shell", action),
        ("apply_patch_call", _) => create_call("apply_patch", action),
        ("computer_call", _) => create_call(
            "computer",
            &match fields.actions {
                Some(actions) => format!(r#"{{"actions":{actions}}}"#),
                None => format!(r#"{{"action":{action}}}"#),
            },
        ),
        ("function_call_output" | "custom_tool_call_output", _) if !output.starts_with(['"', '[']) => {
            ItemKind::Invalid("The 'output' of a tool call must be a string or a list.")
        }
        ("function_call_output" | "custom_tool_call_output" | "apply_patch_call_output", _) => {
            let text = serde_json::from_str::<Content>(output)?.into_text();
            if call_id.is_empty() && !name.is_empty() {
                ItemKind::NamedOutput { name, text }
            } else {
                ItemKind::Output { call_id, text }
            }
        }
        ("shell_call_output", _) => ItemKind::Output { call_id, text: output.into() },
        ("computer_call_output", _) => ItemKind::Output { call_id, text: Text::default() },
        ("reasoning", _) if is_altered_signature(fields.encrypted_content.as_str(), "") => {
            ItemKind::Invalid(INVALID_REASONING_MESSAGE)
        }
        ("reasoning", _) => {
            let content = fields.encrypted_content.as_str();
            ItemKind::Reasoning {
                is_encrypted: !content.is_empty(),
                has_foreign_content: is_foreign_signature(content),
            }
        }
        ("compaction", _) => ItemKind::Compaction(fields.encrypted_content.into_string()),
        ("additional_tools" | "tool_search_output" | "configuration_update", _) => {
            ItemKind::Configuration(serde_json::from_str(json)?)
        }
        (_, "system" | "developer") => ItemKind::System(fields.content.into_text()),
        (_, "user") => ItemKind::User(fields.content.into_text()),
        (_, "assistant") => ItemKind::Answer(fields.content.into_text()),
        ("" | "message", role) => {
            return Err(ApiError::bad_request(format!("Invalid role '{role}' in 'input'.")));
        }
        _ => ItemKind::Other,
    })
}
