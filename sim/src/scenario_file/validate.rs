//! Rejects scenarios that are well formed but semantically invalid.
//!
//! A `Flaw` is a validation error, with the path of the scenario key that caused it.

use stormlab_ports::control::is_control_tool;
use stormlab_ports::{Approval, FieldValues, Flaw, Millis, Node, find_tool, name_matches};

use crate::checks::Check;
use crate::scenario::{
    Acceptance, Expectation, ExpectedOutcome, HttpProtocol, REPLAY_VERSION, Scenario, TargetCommand,
    is_generated_name,
};
use crate::suggest::suggest_name;

fn require_condition(condition: bool, key_path: &[&str], message: &str) -> Result<(), Flaw> {
    if condition { Ok(()) } else { Err(Flaw::at(key_path, message)) }
}

/// Prefixes the key path of `validation_error` with the list item `list_key[index]`.
pub(super) fn nest_in_list(list_key: &str, index: usize, mut validation_error: Flaw) -> Flaw {
    validation_error.key_path.splice(0..0, [list_key.into(), index.to_string()]);
    validation_error
}

pub(super) fn validate_scenario(scenario: &Scenario) -> Result<(), Flaw> {
    if let Some(replay) = &scenario.replay {
        validate_version(replay.version)?;
    }
    let has_command = scenario.target.as_ref().is_none_or(|target| !target.command.is_empty());
    require_condition(has_command, &["target"], "`target` needs a `command`, such as [python, app.py]")?;
    scenario.target.as_ref().map_or(Ok(()), validate_target)?;
    let is_instrumented = scenario.target.as_ref().is_some_and(|target| target.instrument);
    for (name, config) in &scenario.tools {
        let is_valid = config.function.is_none() || is_instrumented;
        require_condition(
            is_valid,
            &["tools", name, "function"],
            "`function` needs `target.instrument: true`",
        )?;
    }
    require_condition(
        scenario.input.is_none() || scenario.tasks.is_empty(),
        &["input"],
        "give `input` or `tasks`, not both",
    )?;
    require_condition(scenario.seeds != Some(0), &["seeds"], "`seeds` must be at least 1")?;
    for (check, reason) in &scenario.skip {
        Check::find_by_id(check).map_err(|message| Flaw::at(["skip", check], message))?;
        require_condition(
            !reason.trim().is_empty(),
            &["skip", check],
            "give the reason why this check is skipped",
        )?;
    }
    let limits = &scenario.limits;
    for (key, limit) in [("deadline", limits.deadline), ("step", limits.step), ("call", limits.call)] {
        require_condition(
            limit != Some(Millis::ZERO),
            &["limits", key],
            "a time limit must be longer than zero",
        )?;
    }
    // A replay file may have `step` without a workflow plan: it records a run, in which the key had no effect.
    require_condition(
        limits.step.is_none() || scenario.plan.is_some() || scenario.replay.is_some(),
        &["limits", "step"],
        "`step` limits one step of a `plan`, and there is none; use `deadline` for a task or `call` for a model call",
    )?;
    if let Some(Err(mut validation_error)) = scenario.plan.as_ref().map(|root| validate_step(scenario, root))
    {
        validation_error.key_path.insert(0, "plan".into());
        return Err(validation_error);
    }
    validate_agents(scenario)?;
    validate_tools(scenario)?;
    for (index, entry) in scenario.script.iter().enumerate() {
        let selector = &entry.selector;
        validate_selector(scenario, selector.task, selector.agent.as_deref(), selector.tool.as_deref())
            .map_err(|validation_error| nest_in_list("script", index, validation_error))?;
    }
    for (key, expectations) in [("expect", &scenario.expect), ("invariants", &scenario.invariants)] {
        for (index, expectation) in expectations.iter().enumerate() {
            validate_expectation(scenario, expectation)
                .map_err(|validation_error| nest_in_list(key, index, validation_error))?;
        }
    }
    for (index, acceptance) in scenario.accept.iter().enumerate() {
        validate_acceptance(acceptance)
            .map_err(|validation_error| nest_in_list("accept", index, validation_error))?;
    }
    Ok(())
}

fn validate_acceptance(acceptance: &Acceptance) -> Result<(), Flaw> {
    Check::find_by_id(&acceptance.check).map_err(|message| Flaw::at(["check"], message))?;
    require_condition(
        !acceptance.reason.trim().is_empty(),
        &["reason"],
        "give the reason why this finding is accepted",
    )
}

fn validate_target(target: &TargetCommand) -> Result<(), Flaw> {
    let has_path = target.mcp_commands.iter().any(|name| name.contains('/'));
    require_condition(
        !has_path,
        &["target", "mcp_commands"],
        "`mcp_commands` takes the names of programs in PATH, such as npx",
    )?;
    let Some(service) = &target.http else { return Ok(()) };
    require_condition(target.stdin.is_none(), &["target", "stdin"], "give `stdin` or `http`, not both")?;
    let paths = [
        ("path", Some(&service.path)),
        ("ready", service.ready.as_ref()),
        ("session", service.session.as_ref()),
    ];
    for (key, path) in paths {
        let message =
            format!("`{key}` must be a path that starts with `/`, such as /chat, with no host or port");
        require_condition(path.is_none_or(|path| path.starts_with('/')), &["target", "http", key], &message)?;
    }
    let has_payload = service.approve.is_some() || service.deny.is_some();
    require_condition(
        !has_payload || service.protocol == HttpProtocol::AgUi,
        &["target", "http"],
        "`approve` and `deny` need `protocol: ag-ui`",
    )?;
    let body = service.body.as_ref().map(ToString::to_string).unwrap_or_default();
    let sends_input =
        service.headers.values().chain([&service.path, &body]).any(|text| text.contains("{input}"));
    require_condition(
        sends_input
            || service.protocol == HttpProtocol::AgUi
            || service.method.is_some() && service.body.is_none(),
        &["target", "http", "body"],
        "the request does not contain the task; give a `body` such as {message: \"{input}\"}, with the quotes",
    )
}

pub(super) fn validate_version(version: u32) -> Result<(), Flaw> {
    let message = format!("this release reads replay files of version {REPLAY_VERSION}; upgrade Stormlab");
    require_condition(version == REPLAY_VERSION, &["replay", "version"], &message)
}

/// Checks that a step of a workflow plan names only declared agents and has no empty list, whichever runtime runs it.
fn validate_step(scenario: &Scenario, node: &Node) -> Result<(), Flaw> {
    let key = node.keyword();
    if node.steps().is_empty() {
        require_condition(!node.agents().is_empty(), &[key], "this list needs at least one step")?;
        for name in node.agents() {
            require_declared_agent(scenario, name, &[key])?;
        }
    }
    for (index, step) in node.steps().iter().enumerate() {
        validate_step(scenario, step)
            .map_err(|validation_error| nest_in_list(key, index, validation_error))?;
    }
    Ok(())
}

fn validate_agents(scenario: &Scenario) -> Result<(), Flaw> {
    let mut names_by_identifiers = rustc_hash::FxHashMap::default();
    for (name, agent) in &scenario.agents {
        let build_key_path = |key| ["agents", name.as_str(), key];
        let is_valid_name = !name.is_empty() && !name.contains(['/', '#']);
        require_condition(
            is_valid_name,
            &build_key_path(""),
            "an agent's name cannot be empty, or contain `/` or `#`",
        )?;
        let has_blank_prompt = agent.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty());
        require_condition(
            !has_blank_prompt,
            &build_key_path("prompt"),
            "an empty `prompt` would match every request",
        )?;
        if agent.prompt.is_none() && agent.has_tool.is_none() {
            let message = "give this agent a `prompt` or a `has_tool`, by which to recognise its requests";
            require_condition(scenario.plan.is_some(), &build_key_path(""), message)?;
        } else if let Some(other) = names_by_identifiers.insert((&agent.prompt, &agent.has_tool), name) {
            let message =
                format!("`{name}` cannot be distinguished from `{other}`: give each its own `prompt`");
            return Err(Flaw::at(build_key_path(""), message));
        }
        let is_consistent = !agent.required || agent.is_required();
        require_condition(
            is_consistent,
            &build_key_path("policy"),
            "`required: true` is short for `policy: required`; give only one",
        )?;
        require_condition(
            agent.max_turns != Some(0),
            &build_key_path("max_turns"),
            "`max_turns` must be at least 1",
        )?;
        validate_field_values(&agent.output, &build_key_path("output"))?;
        for reachable in agent.may_reach.iter().flatten() {
            if !scenario.agents.keys().any(|declared| name_matches(reachable, declared)) {
                require_declared_agent(scenario, reachable, &build_key_path("may_reach"))?;
            }
        }
    }
    Ok(())
}

fn validate_tools(scenario: &Scenario) -> Result<(), Flaw> {
    for (name, tool) in &scenario.tools {
        let build_key_path = |key| ["tools", name.as_str(), key];
        require_condition(
            !(tool.finishes && tool.is_delegation_or_handoff()),
            &build_key_path("finishes"),
            "a tool cannot both finish and delegate",
        )?;
        let is_valid_rate = tool.rate.is_none_or(|rate| rate.calls > 0 && rate.per > Millis::ZERO);
        require_condition(
            is_valid_rate,
            &build_key_path("rate"),
            "a rate needs `calls` of at least 1, and `per` longer than zero",
        )?;
        require_condition(
            tool.timeout != Some(Millis::ZERO),
            &build_key_path("timeout"),
            "a time limit must be longer than zero",
        )?;
        require_condition(
            tool.returns.is_none() || !(tool.finishes || tool.is_delegation_or_handoff()),
            &build_key_path("returns"),
            "`returns` replaces a function's body, and this tool starts or ends a conversation",
        )?;
        if let Some(Approval::Of(other)) = &tool.approval
            && (other == name || find_tool(&scenario.tools, other).is_none())
        {
            let other_tools = scenario.tools.keys().filter(|listed| *listed != name).map(String::as_str);
            let message =
                format!("`of` must name another tool under `tools`; {}", suggest_name(other, other_tools));
            return Err(Flaw::at(build_key_path("approval"), message));
        }
        validate_field_values(&tool.args, &build_key_path("args"))?;
    }
    Ok(())
}

fn validate_field_values(values: &FieldValues, key_path: &[&str]) -> Result<(), Flaw> {
    for (field, options) in values {
        require_condition(!options.is_empty(), &[key_path, &[field]].concat(), "list at least one value")?;
    }
    Ok(())
}

fn require_declared_agent(scenario: &Scenario, name: &str, key_path: &[&str]) -> Result<(), Flaw> {
    if scenario.agents.contains_key(name) {
        return Ok(());
    }
    let suggestion = suggest_name(name, scenario.agents.keys().map(String::as_str));
    Err(Flaw::at(key_path, format!("unknown agent `{name}`; {suggestion}")))
}

/// Checks that the task, agent and tool that a script entry or an expectation names exist, so that a typo is an error.
fn validate_selector(
    scenario: &Scenario,
    task: Option<u32>,
    agent: Option<&str>,
    tool: Option<&str>,
) -> Result<(), Flaw> {
    let task_count = scenario.tasks.len().max(1) as u32;
    let message = format!("tasks count from 1, and there are {task_count}");
    require_condition(task.is_none_or(|task| (1..=task_count).contains(&task)), &["task"], &message)?;
    for segment in agent.iter().flat_map(|path| path.split('/')) {
        let name = segment.split_once('#').map_or(segment, |(name, _)| name);
        if !is_generated_name(name) {
            require_declared_agent(scenario, name, &["agent"])?;
        }
    }
    let Some(tool) = tool else { return Ok(()) };
    let is_listed = find_tool(&scenario.tools, tool).is_some()
        || is_control_tool(tool)
        || scenario.tools.keys().any(|listed| name_matches(tool, listed));
    // A replay file may name an instrumented helper function that the scenario does not list.
    if is_listed || scenario.replay.is_some() {
        return Ok(());
    }
    let suggestion = suggest_name(tool, scenario.tools.keys().map(String::as_str));
    Err(Flaw::at(["tool"], format!("`{tool}` is not under `tools`; {suggestion}")))
}

fn validate_expectation(scenario: &Scenario, expectation: &Expectation) -> Result<(), Flaw> {
    let patterns = match expectation {
        Expectation::Outcome(outcome) => {
            let is_empty = *outcome == ExpectedOutcome { task: outcome.task, ..ExpectedOutcome::default() };
            require_condition(!is_empty, &[], "give a `status`, `contains`, `missing` or `effects`")?;
            return validate_selector(scenario, outcome.task, None, None);
        }
        Expectation::Count(count) => {
            let has_bound = count.is.or(count.at_least).or(count.at_most).is_some();
            require_condition(has_bound, &[], "give `is`, `at_least` or `at_most`")?;
            std::slice::from_ref(&count.of)
        }
        Expectation::Order(patterns) => {
            require_condition(patterns.len() > 1, &[], "an order needs at least two events")?;
            patterns
        }
    };
    for pattern in patterns {
        validate_selector(scenario, pattern.task, pattern.agent.as_deref(), pattern.tool.as_deref())?;
    }
    Ok(())
}
