//! Drafts the requests that may start a task, from a service's OpenAPI document.

use serde_json::{Map, Value, json};
use stormlab_mock_model::schema::resolve_reference;
use stormlab_sim::scenario::{HttpProtocol, HttpService};

const MAX_REQUEST_COUNT: usize = 4;
const READY_PATHS: [&str; 4] = ["/ready", "/readyz", "/health", "/healthz"];
/// For each placeholder, the names of the fields that take it, in lower case and with no underscores.
const FIELD_NAMES: [(&str, &[&str]); 3] = [
    ("{input}", &["message", "input", "prompt", "query", "question", "text", "content", "task", "userinput"]),
    ("{thread}", &["threadid", "thread", "sessionid", "conversationid", "chatid"]),
    ("{user}", &["userid", "user", "customerid"]),
];

/// Follows `$ref`, and takes the first alternative of an optional value.
pub fn resolve_schema<'a>(document: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 0..8 {
        let referenced = schema["$ref"].as_str().and_then(|reference| resolve_reference(document, reference));
        schema = referenced.or(schema["anyOf"].get(0)).or(schema["allOf"].get(0)).unwrap_or(schema);
    }
    schema
}

/// The POST requests that have a field for the user's text. Streaming ones come first, since a disconnect cancels them.
pub fn list_task_requests(document: &Value) -> Vec<HttpService> {
    let ready =
        READY_PATHS.into_iter().find(|path| document["paths"][path]["get"].is_object()).map(String::from);
    let mut requests = Vec::new();
    for (path, item) in
        document["paths"].as_object().into_iter().flatten().filter(|(path, _)| !path.contains('{'))
    {
        let schema =
            resolve_schema(document, &item["post"]["requestBody"]["content"]["application/json"]["schema"]);
        let service = HttpService { ready: ready.clone(), path: path.clone(), ..HttpService::default() };
        if ["threadId", "runId", "messages"].iter().all(|field| schema["properties"].get(field).is_some()) {
            requests.push(HttpService { protocol: HttpProtocol::AgUi, ..service });
        } else if let Some(body) =
            Some(draft_body(document, schema)).filter(|body| body.to_string().contains("{input}"))
        {
            requests.push(HttpService { body: Some(body), ..service });
        }
    }
    requests.sort_by_key(|service| !service.path.contains("stream"));
    requests.truncate(MAX_REQUEST_COUNT);
    requests
}

fn draft_body(document: &Value, schema: &Value) -> Value {
    let mut body = Map::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let (property, key) = (resolve_schema(document, property), name.to_lowercase().replace('_', ""));
        let placeholder = FIELD_NAMES
            .iter()
            .find(|(_, names)| names.contains(&key.as_str()))
            .map(|(placeholder, _)| placeholder);
        let is_required =
            schema["required"].as_array().is_some_and(|names| names.iter().any(|item| item == name));
        let value = match (property["type"].as_str(), placeholder) {
            (Some("string"), Some(placeholder)) => json!(placeholder),
            (Some("array"), _) if key == "messages" => json!([{"role": "user", "content": "{input}"}]),
            _ if !is_required => continue,
            (Some("string"), _) => property["enum"].get(0).cloned().unwrap_or(json!("test")),
            (Some("integer" | "number"), _) => json!(1),
            (Some("boolean"), _) => json!(false),
            (Some("array"), _) => json!([]),
            _ => json!({}),
        };
        body.insert(name.clone(), value);
    }
    body.into()
}
