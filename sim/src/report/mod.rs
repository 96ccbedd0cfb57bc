//! The result of an exploration as data, and its renderings as text, charts and replay files.

mod chart;
mod descriptions;
mod divergence;
mod finding;
mod grouping;
mod merge;
mod redact;
mod replay_files;
mod scope;
mod text;
mod text_format;
mod timeline;
mod tree;
mod verdict;

pub use chart::{Bar, Chart, Track};
pub use descriptions::describe_event;
pub(crate) use divergence::describe_divergence;
pub use finding::Finding;
pub use grouping::FindingGroup;
pub use replay_files::sanitize_file_name;
pub use scope::Suppression;
pub use text_format::escape_control_characters;
pub use timeline::Timeline;
pub use tree::render_tree;
pub use verdict::{Report, Verdict};
