//! Token counts and cost of a model call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stormlab_ports::{Money, Reply, Request, ToolDef, Usage};

pub(crate) const BYTES_PER_TOKEN: usize = 4;
/// The tokens that a provider charges for the framing of each message, tool and call.
const FRAMING_TOKENS: usize = 4;

/// The price of a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// The price of a million input tokens.
    pub input: Money,
    /// The price of a million output tokens.
    pub output: Money,
}

impl Default for Price {
    fn default() -> Self {
        Self { input: Money(2_000_000), output: Money(8_000_000) }
    }
}

impl Price {
    /// The tokens and cost of one request and its reply. The output never exceeds `request.max_output_tokens`.
    pub fn compute_usage(&self, request: &Request, reply: &Reply) -> Usage {
        let input_tokens = count_input_tokens(request);
        let output_tokens =
            count_tokens([&*reply.text].into_iter().chain(reply.calls.iter().map(|call| &*call.arguments)));
        self.compute_usage_from_counts(
            input_tokens,
            output_tokens.min(request.max_output_tokens.unwrap_or(u64::MAX)),
        )
    }

    /// The usage of a call with these numbers of `input` and `output` tokens.
    pub fn compute_usage_from_counts(&self, input: u64, output: u64) -> Usage {
        let cost = input.saturating_mul(self.input.0).saturating_add(output.saturating_mul(self.output.0));
        Usage { input, output, cost: Money(cost.div_ceil(1_000_000)) }
    }

    /// The number of input tokens that `cost` pays for, or `None` if they are free.
    pub fn convert_cost_to_input_tokens(&self, cost: Money) -> Option<u64> {
        cost.0.saturating_mul(1_000_000).checked_div(self.input.0)
    }
}

pub(crate) fn count_input_tokens(request: &Request) -> u64 {
    count_tokens(request.texts().chain(request.tools.iter().map(|tool| &*tool.description)))
        + request.tools.iter().map(count_definition_tokens).sum::<u64>()
}

/// The tokens of a tool's name and schema, which providers put in the prompt.
fn count_definition_tokens(tool: &ToolDef) -> u64 {
    (tool.name.len() + estimate_json_length(&tool.parameters)).div_ceil(BYTES_PER_TOKEN) as u64
}

/// Estimates the length of `value` as compact JSON, without the cost of encoding it.
fn estimate_json_length(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(elements) => {
            1 + elements.iter().map(|element| estimate_json_length(element) + 1).sum::<usize>()
        }
        Value::Object(fields) => {
            1 + fields.iter().map(|(key, field)| key.len() + 4 + estimate_json_length(field)).sum::<usize>()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => 4,
    }
}

pub(crate) fn count_tokens<'a>(texts: impl Iterator<Item = &'a str>) -> u64 {
    texts.map(|text| (text.len().div_ceil(BYTES_PER_TOKEN) + FRAMING_TOKENS) as u64).sum()
}
