//! Builds the requests that a scenario's `target.http` describes for the service under test, with each user's cookies.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use http::{HeaderValue, Request, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use stormlab_ports::{Task, Text};
use stormlab_sim::scenario::HttpService;

use super::exchange::Response;
use crate::error::DriverError;
use crate::placeholders::{expand_placeholders, list_task_values};

/// The characters that are escaped in a value inside a path, a query or a form.
const URL_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default)]
pub struct RequestBuilder {
    /// For each user, the value of each cookie.
    cookies: BTreeMap<Text, BTreeMap<String, String>>,
    users_with_session: BTreeSet<Text>,
}

impl RequestBuilder {
    pub fn store_cookies(&mut self, task: &Task, response: &Response) {
        self.users_with_session.extend(response.is_success().then(|| task.user.clone()));
        let headers = response.headers.get_all(header::SET_COOKIE).iter().flat_map(HeaderValue::to_str);
        let cookies = self.cookies.entry(task.user.clone()).or_default();
        for header in headers {
            let mut pairs = header.split(';').filter_map(|pair| pair.split_once('='));
            let Some((name, value)) = pairs.next() else { continue };
            match pairs.any(|attribute| is_deletion(value, attribute)) {
                true => cookies.remove(name.trim()),
                false => cookies.insert(name.trim().into(), value.trim().into()),
            };
        }
    }

    /// Makes each user request a session again. They still send their cookies, as a browser would.
    pub fn clear_sessions(&mut self) {
        self.users_with_session.clear();
    }

    /// The request that opens a session (`target.http.session`), if the user of `task` has no session.
    pub fn build_session_request(
        &self,
        service: &HttpService,
        task: &Task,
    ) -> Result<Option<Request<Bytes>>, DriverError> {
        let path = service.session.as_ref().filter(|_| !self.users_with_session.contains(&task.user));
        path.map(|path| self.build_request(service, task, ("GET", path), String::new())).transpose()
    }

    /// `protocol_input` is the body that the protocol defines, if it does. `target.http.body` is merged into it.
    pub fn build_task_request(
        &self,
        service: &HttpService,
        task: &Task,
        protocol_input: Option<Value>,
    ) -> Result<Request<Bytes>, DriverError> {
        let declared_type =
            service.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let has_type = |subtype: &str| {
            declared_type.is_some_and(|(_, value)| value.to_ascii_lowercase().contains(subtype))
        };
        let accepted_type = if protocol_input.is_some() { "text/event-stream" } else { "*/*" };
        let (body, content_type) = match (protocol_input, &service.body) {
            (Some(mut input), body) => {
                if let (Value::Object(fields), Some(Value::Object(extra_fields))) =
                    (&mut input, body.as_ref().map(|body| expand_json(body, task)))
                {
                    fields.extend(extra_fields);
                }
                (input.to_string(), "application/json")
            }
            (None, None) => (String::new(), ""),
            (None, Some(Value::String(text))) if has_type("urlencoded") => {
                (expand_escaped(text, task, escape_url), "")
            }
            (None, Some(Value::String(text))) if has_type("json") => {
                (expand_escaped(text, task, escape_json), "")
            }
            (None, Some(Value::String(text))) => {
                (expand_escaped(text, task, str::to_owned), "text/plain; charset=utf-8")
            }
            (None, Some(body)) => (expand_json(body, task).to_string(), "application/json"),
        };
        let method = service.method.as_deref().unwrap_or("POST").to_uppercase();
        let mut request = self.build_request(service, task, (&method, &service.path), body)?;
        for (name, value) in [(header::CONTENT_TYPE, content_type), (header::ACCEPT, accepted_type)] {
            if !value.is_empty() {
                request.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
            }
        }
        Ok(request)
    }

    fn build_request(
        &self,
        service: &HttpService,
        task: &Task,
        (method, path): (&str, &str),
        body: String,
    ) -> Result<Request<Bytes>, DriverError> {
        let path = if path.is_empty() { "/".into() } else { expand_escaped(path, task, escape_url) };
        let mut request = Request::builder().method(method).uri(path);
        let mut cookies = Vec::new();
        for (name, value) in &service.headers {
            let value = expand_placeholders(value, &list_task_values(task));
            if name.eq_ignore_ascii_case("cookie") {
                cookies.push(value);
            } else {
                request = request.header(name, value.as_bytes());
            }
        }
        let stored_cookies = self.cookies.get(&task.user).into_iter().flatten();
        cookies.extend(stored_cookies.map(|(name, value)| format!("{name}={value}")));
        if !cookies.is_empty() {
            request = request.header(header::COOKIE, cookies.join("; ").as_bytes());
        }
        let convert_error =
            |error| DriverError::InvalidTarget(format!("`target.http` produces an invalid request: {error}"));
        request.body(body.into()).map_err(convert_error)
    }
}

/// The readiness check's request to `path`, which is `target.http.ready`.
pub fn build_ready_request(service: &HttpService, path: &str) -> Result<Request<Bytes>, DriverError> {
    let task = Task { id: "ready".into(), user: "ready".into(), thread: "ready".into(), ..Task::default() };
    RequestBuilder::default().build_request(service, &task, ("GET", path), String::new())
}

/// Whether an attribute of a cookie whose value is `cookie_value` deletes that cookie.
fn is_deletion(cookie_value: &str, (name, value): (&str, &str)) -> bool {
    match name.trim().to_ascii_lowercase().as_str() {
        "max-age" => value.trim().parse().is_ok_and(|seconds: i64| seconds <= 0),
        "expires" => cookie_value.trim().is_empty() || value.contains("1970"),
        _ => false,
    }
}

fn escape_url(value: &str) -> String {
    utf8_percent_encode(value, URL_ESCAPES).to_string()
}

fn escape_json(value: &str) -> String {
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].into()
}

fn expand_escaped(template: &str, task: &Task, escape: fn(&str) -> String) -> String {
    let values = list_task_values(task).map(|(name, value)| (name, escape(value)));
    expand_placeholders(template, &values.each_ref().map(|(name, value)| (*name, value.as_str())))
}

fn expand_json(template: &Value, task: &Task) -> Value {
    match template {
        Value::String(text) => expand_placeholders(text, &list_task_values(task)).into(),
        Value::Array(items) => items.iter().map(|item| expand_json(item, task)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name, expand_json(value, task))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_expired_cookie_is_deleted() {
        assert!(is_deletion("deleted", (" Max-Age", "0")));
        assert!(is_deletion("abc", (" Expires", "Thu, 01 Jan 1970 00:00:00 GMT")));
        assert!(is_deletion("", (" expires", "Thu, 01 Jan 2026 00:00:00 GMT")));
        assert!(!is_deletion("abc", (" Max-Age", "3600")));
        assert!(!is_deletion("abc", (" Expires", "Fri, 01 Jan 2027 00:00:00 GMT")));
        assert!(!is_deletion("", (" Path", "/")));
    }
}
