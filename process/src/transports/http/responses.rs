//! Converts a service's response, which may be a stream of events, to the outcome of its task.

use indexmap::IndexMap;
use serde_json::Value;
use stormlab_ports::{Outcome, Status};

use super::exchange::Response;

const MAX_DESCRIPTION_BYTES: usize = 600;

/// One event of a stream.
pub struct StreamEvent {
    /// The `event` field of a server-sent event.
    pub name: String,
    /// The data as JSON, or as a string if it is not JSON.
    pub data: Value,
}

impl StreamEvent {
    fn new(name: &str, data: &str) -> Self {
        let json = serde_json::from_str(data)
            .ok()
            .filter(|value: &Value| value.is_object() || value.is_array() || value.is_string());
        Self { name: name.into(), data: json.unwrap_or_else(|| data.into()) }
    }

    fn is_error(&self) -> bool {
        let is_error_name = |name: &str| name.eq_ignore_ascii_case("error") || name == "RUN_ERROR";
        let error = &self.data["error"];
        is_error_name(&self.name)
            || ["type", "event"].iter().any(|key| self.data[key].as_str().is_some_and(is_error_name))
            // An `error` field in an event of another type may describe a tool call from which the agent recovers.
            || self.name.is_empty() && self.data["type"].is_null() && (error.is_object() || error.as_str().is_some_and(|text| !text.is_empty()))
    }
}

/// The status and the start of the body, for a message.
pub fn describe_response(response: &Response) -> String {
    let body = String::from_utf8_lossy(&response.body);
    let body = body.trim();
    let excerpt = &body[..body.floor_char_boundary(MAX_DESCRIPTION_BYTES)];
    match response.status {
        Some(status) if excerpt.is_empty() => format!("status {status}"),
        Some(status) => format!("status {status}: {excerpt}"),
        None => format!("missing, as {}", response.error.unwrap_or_default()),
    }
}

/// Returns the events of a response in server-sent events or in JSON lines, or `None` for any other response.
pub fn parse_stream(response: &Response) -> Option<Vec<StreamEvent>> {
    let (content_type, body) = (response.content_type(), String::from_utf8_lossy(&response.body));
    if ["ndjson", "jsonl", "json-lines"].iter().any(|subtype| content_type.contains(subtype)) {
        return Some(
            body.lines().filter(|line| !line.is_empty()).map(|line| StreamEvent::new("", line)).collect(),
        );
    }
    if !content_type.starts_with("text/event-stream") && !body.starts_with("data:") {
        return None;
    }
    let (mut events, mut name, mut data_lines) = (Vec::new(), "", Vec::new());
    for line in body.lines().chain([""]) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => name = value,
            "data" => data_lines.push(value),
            _ if line.is_empty() && !(data_lines.is_empty() && name.is_empty()) => {
                events.push(StreamEvent::new(
                    std::mem::take(&mut name),
                    &std::mem::take(&mut data_lines).join("\n"),
                ));
            }
            _ => {}
        }
    }
    // Some services stream plain text under this content type.
    Some(events).filter(|events| !events.is_empty())
}

pub fn convert_response(response: &Response) -> Outcome {
    let body = String::from_utf8_lossy(&response.body);
    let (text, error) = match (response.status, parse_stream(response)) {
        (Some(status), _) if !status.is_success() => {
            return Outcome::new(Status::Failed, format!("status {status}: {body}"));
        }
        (_, Some(events)) => {
            let error = events.iter().find(|event| event.is_error()).map(|event| event.data.to_string());
            (join_fragments(&events), error)
        }
        (_, None) => (body.into_owned(), None),
    };
    match error.as_deref().or(response.error) {
        Some(error) => Outcome::new(Status::Failed, format!("{error}\n{text}").trim_end()),
        None => Outcome::new(Status::Complete, text),
    }
}

/// Returns one line for each field of each event type, with the values of that field concatenated. A word that was
/// streamed in fragments is then whole.
fn join_fragments(events: &[StreamEvent]) -> String {
    let mut fragments = IndexMap::new();
    for event in events.iter().filter(|event| event.data != "[DONE]") {
        collect_fragments(&event.data, format!("{}/{}", event.name, event.data["type"]), &mut fragments);
    }
    let join_values = |values: &Vec<String>| match values.iter().all(|value| *value == values[0]) {
        true => values[0].clone(),
        false => values.concat(),
    };
    Vec::from_iter(fragments.values().map(join_values)).join("\n")
}

fn collect_fragments(value: &Value, path: String, fragments: &mut IndexMap<String, Vec<String>>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| *name != "type") {
                collect_fragments(field, format!("{path}/{name}"), fragments);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_fragments(item, format!("{path}/{index}"), fragments);
            }
        }
        Value::String(text) => fragments.entry(path).or_default().push(text.clone()),
        Value::Number(number) => fragments.entry(path).or_default().push(format!("{number} ")),
        Value::Bool(_) | Value::Null => {}
    }
}
