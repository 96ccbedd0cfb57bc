//! The vendor and version in a model's name, on which defaults and validation rules depend.

/// A major and a minor version.
pub(super) type Version = (u8, u8);

/// Returns the version in a name such as `gemini-2.5-flash`, where `prefix` is `gemini-`.
pub(super) fn parse_version(model: &str, prefix: &str) -> Option<Version> {
    let version = model.strip_prefix(prefix)?.split('-').next()?;
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Returns the version in a name such as `claude-3-7-sonnet` or `us.anthropic.claude-opus-4-20250514-v1:0`.
pub(super) fn parse_claude_version(model: &str) -> Option<Version> {
    let (_, name) = model.split_once("claude-")?;
    let mut numbers = name.split(['-', '.', ':', '@']).map(|part| part.parse().ok());
    let major = numbers.find_map(|number| number)?;
    Some((major, numbers.next().flatten().unwrap_or(0)))
}

/// Removes a gateway's prefix, as in `openai/gpt-5`.
pub(super) fn strip_gateway_prefix(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or_default()
}

/// Whether OpenAI serves `model`. Other vendors serve OpenAI's APIs too, with their own rules for tools and schemas.
pub(super) fn is_openai_model(model: &str) -> bool {
    let name = strip_gateway_prefix(model);
    let family = name.split(['-', ':']).next().unwrap_or_default();
    matches!(family, "gpt" | "chatgpt" | "codex" | "computer" | "o1" | "o3" | "o4" | "ft")
        && !name.starts_with("gpt-oss")
}
