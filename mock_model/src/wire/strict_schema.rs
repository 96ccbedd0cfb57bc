//! The rules that OpenAI enforces for a schema with `strict: true`.

use serde_json::Value;

use super::tools::iter_elements;

/// Describes the first object in `schema` that allows additional properties, or has an optional property.
///
/// A root with no properties may omit `additionalProperties`, because it describes a function with no parameters.
pub(super) fn find_strict_schema_error(schema: &Value) -> Option<String> {
    find_object_error(schema, false)
}

fn find_subschema_error(schema: &Value) -> Option<String> {
    let has_object_type =
        schema["type"] == "object" || iter_elements(&schema["type"]).any(|name| name == "object");
    let delegates_definition = schema.get("$ref").or(schema.get("anyOf")).is_some();
    find_object_error(schema, has_object_type && !delegates_definition)
}

fn find_object_error(schema: &Value, is_nested_object: bool) -> Option<String> {
    let properties = schema["properties"].as_object().filter(|properties| !properties.is_empty());
    let additional_properties = &schema["additionalProperties"];
    if (is_nested_object || properties.is_some() || !additional_properties.is_null())
        && *additional_properties != false
    {
        return Some("'additionalProperties' is required to be supplied and to be false".into());
    }
    let required_names = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let mut property_names = properties.into_iter().flat_map(|properties| properties.keys());
    if let Some(name) =
        property_names.find(|&name| required_names.iter().all(|required_name| required_name != name))
    {
        return Some(format!("'required' must include every key in properties. Missing '{name}'"));
    }
    let subschema_maps =
        ["properties", "$defs", "definitions"].into_iter().filter_map(|key| schema[key].as_object());
    let any_of_branches = iter_elements(&schema["anyOf"]);
    (subschema_maps
        .flat_map(|subschema_map| subschema_map.values())
        .chain(any_of_branches)
        .chain(schema.get("items")))
    .find_map(find_subschema_error)
}
