//! The keys of `target.http`, for an application that is an HTTP service.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::forms::deserialize_map;
use super::is_default;

/// How tasks are sent to a service. `{input}`, `{user}`, `{thread}` and `{id}` in `path`, `headers` and `body` are
/// replaced by the task's values.
#[serde_with::apply(
    _ => #[serde(skip_serializing_if = "is_default")],
    IndexMap => #[serde(deserialize_with = "deserialize_map")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpService {
    /// The port that the server binds, if it cannot be given `{port}`. Stormlab redirects it to a free one.
    pub port: Option<u16>,
    /// A path that is requested with GET until it answers 2xx. By default the server is ready once it listens.
    pub ready: Option<String>,
    /// A path that each user requests with GET before their first task, to receive session cookies.
    pub session: Option<String>,
    /// The method of a task's request. The default is POST.
    pub method: Option<String>,
    /// The path of a task's request.
    pub path: String,
    /// The headers of every request. `${NAME}` is read from Stormlab's own environment.
    pub headers: IndexMap<String, String>,
    /// The JSON body. A string is sent as it is. Under `ag-ui`, these fields are added to the protocol's own.
    pub body: Option<Value>,
    /// What the request and the response contain.
    pub protocol: HttpProtocol,
    /// `false` declares that the service finishes a task whose caller has disconnected, so that none is cancelled.
    pub cancels: Option<bool>,
    /// Under `ag-ui`, the payload that approves an interrupt.
    pub approve: Option<Value>,
    /// Under `ag-ui`, the payload that denies an interrupt.
    pub deny: Option<Value>,
}

/// The protocol of a service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HttpProtocol {
    /// The response body, which may be streamed, is the answer.
    #[default]
    Json,
    /// The AG-UI event stream. An interrupt is an approval request.
    AgUi,
}
