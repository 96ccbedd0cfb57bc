//! The target (the application under test) sends no request that a real provider would reject as invalid.

use std::cmp::Reverse;

use super::Violation;
use super::check::Checker;
use crate::run::Run;
use crate::trace::Event;

const PAIRING_ADVICE: &str = "Save each tool call together with its result, however the turn ends.";
const REQUEST_ADVICE: &str =
    "Send each reply back once, whole and unmodified, and send only valid parameters.";

pub(super) struct BrokenHistory;

impl Checker for BrokenHistory {
    const ID: &str = "broken-history";
    const FIRES_WHEN: &str = "the target sends a request that a real provider would refuse with status 400";
    const IGNORES: &str =
        "history stored on the server; an invalid history that the mock model itself caused";

    fn evaluate(run: &Run) -> Vec<Violation> {
        let mut violations = Vec::new();
        for (position, event) in run.trace.iter_events() {
            if let Event::InvalidRequest { agent, reason } = event {
                let message = format!("a provider would refuse a request of {agent}: {reason}");
                let is_unpaired =
                    ["has no result", "no such tool call", "function call turn", "number of toolResult"]
                        .iter()
                        .any(|phrase| reason.contains(phrase));
                let advice = if is_unpaired { PAIRING_ADVICE } else { REQUEST_ADVICE };
                let violation = Violation::new("refused", position, message).agent(agent).advice(advice);
                // One id can be a prefix of another.
                let named_calls = run.tool_calls.iter().filter(|call| reason.contains(&*call.call_id));
                let named_call = named_calls.min_by_key(|call| Reverse(call.call_id.len()));
                // A provider that only counts calls and results names no id.
                let find_shared_call =
                    || run.tool_calls.iter().find(|call| is_unpaired && run.shares_call_id(call));
                violations.push(match named_call.or_else(find_shared_call) {
                    Some(tool_call) => violation.suppress_if_call_id_is_shared(run, tool_call),
                    None => violation,
                });
            }
        }
        violations
    }
}
