//! Signatures of reasoning. Each one contains its own checksum, so verification needs no state.

use xxhash_rust::xxh3::xxh3_64;

/// The Base64 encoding of `stormlab.`. A signature has only letters and digits, in groups of four, so it is
/// unchanged by a client that decodes it and encodes it again with either Base64 alphabet.
const PREFIX: &str = "c3Rvcm1sYWIu";
/// The length of a reply's id and of a checksum.
const HASH_LENGTH: usize = 16;

/// The readable reasoning of every reply that includes reasoning.
pub(super) const REASONING_SUMMARY: &str = "Considering which step comes next.";

/// Signs the reasoning `text` of the reply `reply_id`.
pub(super) fn create_signature(reply_id: &str, text: &str) -> String {
    format!("{PREFIX}{reply_id}{:016x}", xxh3_64([reply_id, text].concat().as_bytes()))
}

/// Returns whether `signature` is present and the mock did not create it. It may come from a recorded conversation,
/// so it is invalid only in a reply that the mock signed.
pub(super) fn is_foreign_signature(signature: &str) -> bool {
    !signature.is_empty() && !signature.starts_with(PREFIX)
}

/// Returns whether `signature` starts with `PREFIX` and does not match `text`. A signature of empty reasoning is
/// accepted with any `text`, because Anthropic ignores text that a client adds to such a block.
pub(super) fn is_altered_signature(signature: &str, text: &str) -> bool {
    let Some(payload) = signature.strip_prefix(PREFIX) else { return false };
    let reply_id = payload.get(..HASH_LENGTH).unwrap_or_default();
    [text, ""].iter().all(|text| create_signature(reply_id, text) != signature)
}
