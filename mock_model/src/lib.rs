//! A deterministic mock LLM, and the wire formats of the providers' HTTP APIs.
//!
//! Its replies contain markers: unique taint tokens that show where a text flows.

mod guardrail;
mod marker;
mod output_limits;
mod price;
mod reply;
mod reply_context;
mod response;
pub mod schema;
pub mod script;
mod stable_hash;
mod tool_call_counts;
mod tool_selection;
pub mod wire;

pub use marker::{Marker, derive_call_id};
pub use price::Price;
pub use reply::{ANSWER_SUFFIX, GeneratedReply, generate_reply};
pub use reply_context::ReplyContext;
pub use response::{LONG_RETRY_DELAY, ResponseEvent, schedule_response};
pub use stable_hash::StableHash;
pub use tool_call_counts::ToolCallCounts;
