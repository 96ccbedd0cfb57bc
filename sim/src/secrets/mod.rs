//! Finds a target's credentials, and removes them from text that Stormlab prints or writes.

mod detect;
mod dotenv;
mod escapes;
mod public_text;
mod redactor;

pub(crate) use detect::find_assignments;
pub use redactor::Redactor;
pub(crate) use redactor::{format_placeholder, matches_around_placeholders, replace_placeholders};
