//! Decodes tool definitions, tool choices and response formats, which are similar in most APIs.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use stormlab_ports::{Request, Text, ToolCall, ToolChoice, ToolDef};
use xxhash_rust::xxh3::xxh3_128;

use super::builtin_tools::{ToolKind, build_builtin_tool_schema, find_builtin_name, is_server_tool};
use super::cache::GenerationalCache;
use super::errors::ApiError;
use super::strict_schema::find_strict_schema_error;
use crate::marker::parse_definition_index;

/// What an API requires of a tool definition.
#[derive(Clone, Copy, Debug)]
pub(super) struct ToolRules {
    pub max_name_length: usize,
    pub validates_strict_schemas: bool,
}

/// The parts of a tool's definition that decide how a call to it is encoded.
#[derive(Clone, Debug, Default)]
pub(super) struct ToolEncoding {
    pub kind: ToolKind,
    pub namespace: Option<Text>,
    /// Whether the result may come later than the next request.
    pub is_async: bool,
}

/// The tools that the application executes. Those that the provider hosts are never called.
#[derive(Clone, Debug, Default)]
pub(super) struct ToolSet {
    tools: Vec<(ToolDef, ToolEncoding)>,
    /// The provider's error for the first invalid definition.
    validation_error: Option<ApiError>,
    /// Whether the list also had one of Anthropic's server tools.
    pub has_server_tool: bool,
}

/// Decoded tool lists, keyed by the hash of their JSON. An agent sends the same list on every turn.
#[derive(Default)]
pub(super) struct ToolCache(GenerationalCache<u128, Arc<ToolSet>, { 1 << 20 }>);

impl ToolCache {
    pub fn decode(&mut self, tools: Option<&RawValue>, rules: ToolRules) -> Result<Arc<ToolSet>, ApiError> {
        let json = tools.map_or("[]", RawValue::get);
        let key = xxh3_128(json.as_bytes());
        if let Some(tool_set) = self.0.get(&key) {
            return Ok(tool_set.clone());
        }
        let tools: Vec<Value> = serde_json::from_str(json)
            .map_err(|error| ApiError::bad_request(format!("Invalid 'tools': {error} of that list.")))?;
        let mut tool_set = ToolSet::default();
        tools.iter().for_each(|tool| tool_set.add_tool(tool, rules));
        let tool_set = Arc::new(tool_set);
        self.0.insert(key, tool_set.clone(), json.len());
        Ok(tool_set)
    }
}

impl ToolSet {
    /// Adds `tool`, or each tool in it if it is a namespace.
    pub fn add_tool(&mut self, tool: &Value, rules: ToolRules) {
        if tool["type"] != "namespace" {
            return self.add_tool_in_namespace(tool, None, rules);
        }
        for member in iter_elements(&tool["tools"]) {
            self.add_tool_in_namespace(member, tool["name"].as_str(), rules);
        }
    }

    fn add_tool_in_namespace(&mut self, tool: &Value, namespace: Option<&str>, rules: ToolRules) {
        let (tool_type, fields) = split_type(tool);
        self.has_server_tool |= is_server_tool(tool_type);
        let schema = ["parameters", "input_schema"]
            .into_iter()
            .map(|key| &fields[key])
            .find(|schema| schema.is_object());
        let kind_and_schema = match (tool_type, schema) {
            ("" | "function" | "custom", Some(schema)) => Some((ToolKind::Function, schema.clone())),
            ("function", None) => Some((ToolKind::Function, json!({"type": "object"}))),
            _ => build_builtin_tool_schema(tool_type, fields),
        };
        let (Some(name), Some((kind, parameters))) = (find_name(tool), kind_and_schema) else { return };
        let is_strict = rules.validates_strict_schemas && fields["strict"] == true;
        if self.validation_error.is_none() {
            self.validation_error = validate_tool_name(name, rules.max_name_length).err().or_else(|| {
                let error = is_strict.then(|| find_strict_schema_error(&parameters))??;
                let message = format!("Invalid schema for function '{name}': {error}.");
                Some(ApiError::bad_request(message).with_code("invalid_function_parameters"))
            });
        }
        self.tools
            .retain(|(tool, encoding)| *tool.name != *name || encoding.namespace.as_deref() != namespace);
        let encoding =
            ToolEncoding { kind, namespace: namespace.map(Text::from), is_async: fields["async"] == true };
        self.tools.push((define_tool(name, &fields["description"], parameters), encoding));
    }

    /// Removes the tool or the namespace that `reference` names.
    pub fn remove_tool(&mut self, reference: &Value) {
        self.tools.retain(|entry| !matches_reference(entry, reference));
    }

    /// Adds the tool or the namespace of `declared_tools` that `reference` names.
    pub fn restore_tool(&mut self, reference: &Value, declared_tools: &Self) {
        self.remove_tool(reference);
        self.tools
            .extend(declared_tools.tools.iter().filter(|entry| matches_reference(entry, reference)).cloned());
    }

    pub fn validate(&self) -> Result<(), ApiError> {
        self.validation_error.clone().map_or(Ok(()), Err)
    }

    /// Returns the encoding of the tool `name`. A tool that was not offered is a function.
    pub fn get_encoding(&self, name: &str) -> ToolEncoding {
        let tool = self.tools.iter().find(|(tool, _)| *tool.name == *name);
        tool.map(|(_, encoding)| encoding.clone()).unwrap_or_default()
    }

    /// Like `get_encoding`, but selects by the id of `call` among the tools with its name that `choice` allows.
    pub fn get_call_encoding(&self, call: &ToolCall, choice: &Value) -> ToolEncoding {
        let mut candidates = self.iter_allowed_tools(choice).filter(|(tool, _)| tool.name == call.name);
        match candidates.nth(parse_definition_index(&call.id)) {
            Some((_, encoding)) => encoding.clone(),
            None => self.get_encoding(&call.name),
        }
    }

    fn iter_allowed_tools(&self, choice: &Value) -> impl Iterator<Item = &(ToolDef, ToolEncoding)> {
        let references = split_type(choice).1["tools"].as_array();
        self.tools.iter().filter(move |entry| {
            references.is_none_or(|references| {
                references.iter().any(|reference| matches_reference(entry, reference))
            })
        })
    }

    /// Returns a request in which only `tools`, `tool_choice` and `single_call` are set.
    pub fn create_request(&self, choice: &Value, allows_parallel_calls: Option<bool>) -> Request {
        let (choice_type, fields) = split_type(choice);
        let tool_choice =
            match (find_name(choice), choice.as_str().or(fields["mode"].as_str()).unwrap_or(choice_type)) {
                (Some(name), _) => ToolChoice::Named(name.into()),
                (None, "none") => ToolChoice::None,
                (None, "required" | "any") => ToolChoice::Required,
                (None, _) => ToolChoice::Auto,
            };
        Request {
            tools: self.iter_allowed_tools(choice).map(|(tool, _)| tool.clone()).collect(),
            tool_choice,
            single_call: allows_parallel_calls == Some(false) || choice["disable_parallel_tool_use"] == true,
            ..Request::default()
        }
    }
}

/// Whether `reference` names `tool` or its namespace. A name without `namespace` matches in every namespace.
fn matches_reference((tool, encoding): &(ToolDef, ToolEncoding), reference: &Value) -> bool {
    let Some(name) = find_name(reference) else { return false };
    let namespace = encoding.namespace.as_deref();
    match reference["namespace"].as_str() {
        _ if reference["type"] == "namespace" => namespace == Some(name),
        Some(expected_namespace) => *tool.name == *name && namespace == Some(expected_namespace),
        None => *tool.name == *name,
    }
}

/// Iterates over the elements of `list`. The iterator is empty unless `list` is an array.
pub(super) fn iter_elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn define_tool(name: &str, description: &Value, parameters: Value) -> ToolDef {
    let description = description.as_str().unwrap_or_default().into();
    ToolDef { name: name.into(), description, parameters: parameters.into() }
}

/// Returns the type of a tool or a choice, and its other fields, which Chat Completions nests under the type's name.
fn split_type(object: &Value) -> (&str, &Value) {
    let type_name = object["type"].as_str().unwrap_or_default();
    (type_name, object.get(type_name).or(object.get("function")).unwrap_or(object))
}

fn find_name(object: &Value) -> Option<&str> {
    let (type_name, fields) = split_type(object);
    fields["name"].as_str().or_else(|| find_builtin_name(type_name))
}

pub(super) fn validate_tool_name(name: &str, max_length: usize) -> Result<(), ApiError> {
    let is_valid_byte = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if (1..=max_length).contains(&name.len()) && name.bytes().all(is_valid_byte) {
        return Ok(());
    }
    Err(ApiError::bad_request(format!(
        "Invalid tool name '{name}': it must match the pattern '^[a-zA-Z0-9_-]{{1,{max_length}}}$'."
    )))
}

/// The structured output format that a request specifies.
#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "a format")]
pub(super) struct ResponseFormat {
    r#type: Option<String>,
    schema: Option<Arc<Value>>,
    strict: Option<bool>,
    /// The nested format, if this object only wraps one.
    #[serde(alias = "json_schema")]
    format: Option<Box<ResponseFormat>>,
}

impl ResponseFormat {
    pub fn into_schema(self) -> Option<Arc<Value>> {
        let requires_json = self.r#type.is_some_and(|kind| kind.starts_with("json"));
        self.schema
            .or_else(|| self.format?.into_schema())
            .or_else(|| requires_json.then(create_json_mode_schema))
    }

    /// Applies OpenAI's rules for `strict: true`.
    pub fn validate_strict(&self) -> Result<(), ApiError> {
        let schema = self.schema.as_deref().filter(|_| self.strict == Some(true));
        if let Some(error) = schema.and_then(find_strict_schema_error) {
            let message = format!("Invalid schema for the response format: {error}.");
            return Err(ApiError::bad_request(message).with_code("invalid_json_schema"));
        }
        self.format.as_deref().map_or(Ok(()), Self::validate_strict)
    }
}

/// The schema of an answer that must be JSON, and for which the request has no schema.
pub(super) fn create_json_mode_schema() -> Arc<Value> {
    json!({"type": "object", "properties": {"answer": {"type": "string"}}}).into()
}
