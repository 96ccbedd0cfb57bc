//! Renders the commented YAML scenario that `stormlab init` writes for the application under test (the target).

use serde_json::{Value, json};
use stormlab::scenario::TargetCommand;
use stormlab_sim::Redactor;
use stormlab_sim::report::escape_control_characters;

use super::observation::{ObservedApplication, ObservedTool, ToolRole};

const TASKS_HEADER: &str = "
# Two users at once: nothing of one may reach the other. A second task of one user is a follow-up.
tasks:";

const AGENTS_HEADER: &str = "
# Each agent is identified by text in its system prompt, or by a tool that only it has.
# Add its rules: `required: true`, `max_turns: 10`, `may_use: [...]`.
agents:";

const TOOLS_HEADER: &str = "
# The model calls only these tools, and their real code runs. Uncomment each that is safe to call.
# Add its rules: `delegates: true` if it starts an agent, `finishes: true` if it ends one,
# `effect: true` if it has a side effect, `approval: required`, `audit: required`.
tools:";

const LIMITS_FOOTER: &str = "
# Limits per task. Declare each limit that the application enforces, and Stormlab tries to exceed it.
# `call` bounds one model call, `depth` nested delegations, and `rounds` loop iterations with no new content.
# limits: {deadline: 10m, call: 2m, model_calls: 40, depth: 1, rounds: 3}
";

const MAX_COMMENT_LENGTH: usize = 60;

pub fn render_scenario(
    observed: &ObservedApplication,
    target: &TargetCommand,
    input: &str,
    redactor: &Redactor,
) -> String {
    let mut lines = vec![
        "# The rules that this application must enforce. `stormlab test` searches for a run that violates one.".into(),
        "target:".into(),
        format!("  command: {}", render_flow_style(&json!(target.command))),
    ];
    if !target.dir.as_os_str().is_empty() {
        lines.push(format!("  dir: {}", render_scalar(&target.dir.to_string_lossy())));
    }
    let declared_keys = json!(target);
    // `instrument` wraps Python tools automatically, and `unguarded` permits connections to any host.
    for key in ["env", "stdin", "http", "instrument", "unguarded"] {
        lines.extend(declared_keys.get(key).map(|value| format!("  {key}: {}", render_flow_style(value))));
    }
    let input = render_scalar(input);
    if observed.accepts_multiple_tasks {
        lines.push(format!("{TASKS_HEADER}\n  - {{input: {input}, user: user-1}}\n  - {{input: {input}, user: user-2, overlap: true}}"));
    } else {
        lines.push(format!("input: {input}"));
    }

    let agents = observed.build_agent_configs();
    if !agents.is_empty() {
        lines.push(AGENTS_HEADER.into());
    }
    for (name, mut config) in agents {
        // Any part of a system prompt identifies its agent, and a redaction placeholder would match none.
        if let Some(prompt) = &mut config.prompt {
            *prompt = redactor.find_longest_public_part(prompt).into();
        }
        lines.push(format!("  {}: {}", render_scalar(&name), render_flow_style(&json!(config))));
    }
    if !observed.tools.is_empty() {
        lines.push(TOOLS_HEADER.into());
    }
    for (name, tool) in &observed.tools {
        lines.push(render_tool(name, tool, redactor));
    }
    lines.join("\n") + "\n" + LIMITS_FOOTER
}

fn render_tool(name: &str, tool: &ObservedTool, redactor: &Redactor) -> String {
    let mut config = serde_json::Map::new();
    for (key, is_observed, value) in [
        ("delegates", tool.role == ToolRole::Delegates, json!(true)),
        ("handoff", tool.role == ToolRole::Handoff, json!(true)),
        ("effect", tool.hints.as_ref().is_some_and(|hints| hints.effect == Some(true)), json!(true)),
        ("idempotent", tool.hints.as_ref().is_some_and(|hints| hints.idempotent), json!(true)),
        ("finishes", tool.role == ToolRole::Finishes, json!(true)),
        ("approval", tool.requests_approval, json!("required")),
        ("audit", tool.is_audited, json!("required")),
        ("args", !tool.args.is_empty(), json!(tool.args)),
    ] {
        if is_observed {
            config.insert(key.into(), value);
        }
    }
    let description = redactor.redact(&tool.description);
    let first_line = description.trim().lines().next().unwrap_or_default();
    let comment = if tool.args.is_empty() {
        escape_control_characters(&first_line[..first_line.floor_char_boundary(MAX_COMMENT_LENGTH)])
    } else {
        "the values are inferred from its description".into()
    };
    let prefix = if tool.role == ToolRole::Disabled { "# " } else { "" };
    let line = format!("  {prefix}{}: {}", render_scalar(name), render_flow_style(&Value::Object(config)));
    if comment.is_empty() { line } else { format!("{line}  # {comment}") }
}

/// Renders `value` in YAML's single-line flow style.
fn render_flow_style(value: &Value) -> String {
    match value {
        Value::String(text) => render_scalar(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(render_flow_style).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|(key, value)| format!("{}: {}", render_scalar(key), render_flow_style(value)))
                .collect();
            format!("{{{}}}", fields.join(", "))
        }
        other => other.to_string(),
    }
}

/// Renders `text` unquoted if YAML parses that as the same string, and otherwise as a JSON string.
fn render_scalar(text: &str) -> String {
    let is_simple = text.chars().all(|c| c.is_alphanumeric() || " _-./".contains(c));
    let round_trips =
        || serde_saphyr::from_str::<Value>(&format!("[{text}]")).is_ok_and(|parsed| parsed == json!([text]));
    if is_simple && round_trips() { text.into() } else { json!(text).to_string() }
}
