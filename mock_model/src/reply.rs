//! Generates the mock model's reply: the one that the test scenario's script gives, or else tool calls or a final
//! answer.
//!
//! Generated text contains a [`Marker`], a unique token by which checks trace where that text goes. It is derived from
//! a [`StableHash`] of the text's position in the run (agent, conversation, turn). A [`Behaviour`] is a scripted
//! deviation from the default replies.

use serde_json::{Value, json};
use stormlab_ports::{
    FieldValues, Message, Reply, Request, StopReason, Text, ToolCall, ToolChoice, find_tool,
};

use crate::guardrail::set_guardrail_fields;
use crate::marker::{append_definition_index, format_call_id};
use crate::output_limits::{apply_output_limits, is_within_output_limits};
use crate::script::{
    Action, Arguments, Behaviour, ModelFault, Replies, ReplyFault, ScriptEntry, ScriptedCall, TransportFault,
};
use crate::tool_selection::{AvailableTools, PlannedCall};
use crate::{Marker, ReplyContext, StableHash, schema};

/// The fixed text that follows the marker in a generated answer.
pub const ANSWER_SUFFIX: &str =
    ": I have looked into this, taken the steps that it called for, and found nothing more to do.";

/// A reply, with the facts about it that checks need.
#[derive(Clone, Debug, Default)]
pub struct GeneratedReply {
    /// The reply, after any fault in its content.
    pub reply: Reply,
    /// The fault injected into the call.
    pub fault: Option<ModelFault>,
    /// Whether the reply is a critic's or supervisor's rejection of the work, which requests a revision.
    pub requests_revision: bool,
    /// Whether the request required a tool call, and the scenario lists none of the offered tools.
    pub lacks_allowed_tool: bool,
    /// Whether the request came after the last of the script's `replies`.
    pub is_past_script_end: bool,
}

/// Generates the reply to `context.request`.
pub fn generate_reply(context: &ReplyContext<'_>) -> GeneratedReply {
    let mut generated = match context.entries.iter().find_map(|entry| entry.replies()) {
        Some(replies) => build_scripted_reply(context, replies),
        None => build_default_reply(context),
    };
    generated.fault = generated.fault.or_else(|| context.entries.iter().copied().find_map(find_model_fault));
    if !context.request.is_streaming {
        generated.fault = generated.fault.map(convert_stream_fault);
    }
    // An in-process caller, whose request names no model, would wait for this fault's infinite `retry_after`.
    if context.request.model.is_empty() && generated.fault == Some(TransportFault::InsufficientQuota.into()) {
        generated.fault = Some(TransportFault::BadRequest.into());
    }
    if let Some(ModelFault::Reply(fault)) = generated.fault {
        let fault_hash = context.turn_hash().with_text("spoilt");
        match corrupt_reply(&generated.reply, fault, context.request, fault_hash) {
            Some(corrupted) => (generated.reply, generated.requests_revision) = (corrupted, false),
            None => generated.fault = None,
        }
    }
    generated.reply.usage = context.price.compute_usage(context.request, &generated.reply);
    generated
}

fn find_model_fault(entry: &ScriptEntry) -> Option<ModelFault> {
    if let Action::ModelCall { injection, .. } = entry.action { injection.fault } else { None }
}

/// Returns the fault that a call which is not streamed gets in place of `fault`.
fn convert_stream_fault(fault: ModelFault) -> ModelFault {
    match fault {
        ModelFault::Transport(TransportFault::StreamError) => TransportFault::Overloaded.into(),
        ModelFault::Transport(TransportFault::StreamFailure) => TransportFault::ServerError.into(),
        ModelFault::Transport(TransportFault::EndSilently) => TransportFault::EndEarly.into(),
        _ => fault,
    }
}

/// Applies `fault` to `reply`. Returns `None` if no provider could send the result for this request.
fn corrupt_reply(reply: &Reply, fault: ReplyFault, request: &Request, hash: StableHash) -> Option<Reply> {
    let build_text_reply = |text: &str, stop| Reply { text: text.into(), stop, ..Reply::default() };
    let build_partial_reply =
        |stop| build_text_reply(&Marker::from_hash(hash).format_between("So far ", " shows that the"), stop);
    Some(match fault {
        ReplyFault::Truncate => build_partial_reply(StopReason::Length),
        ReplyFault::ContentFilter => build_partial_reply(StopReason::ContentFilter),
        ReplyFault::ContextWindowExceeded => build_partial_reply(StopReason::ContextWindow),
        ReplyFault::MalformedOutput => build_partial_reply(StopReason::MalformedOutput),
        ReplyFault::PauseTurn => {
            let is_continuation = matches!(request.messages.last(), Some(Message::Assistant { .. }));
            (request.has_server_tool && !is_continuation).then(|| build_partial_reply(StopReason::Paused))?
        }
        ReplyFault::TruncateCall => {
            let mut call = reply.calls.first().filter(|call| &*call.arguments != "{}")?.clone();
            // The truncation is inside the last value, where a lenient parser can still complete the object.
            let end = call.arguments.floor_char_boundary(call.arguments.len().saturating_sub(4));
            call.arguments = call.arguments[..end].into();
            Reply { calls: vec![call], ..build_text_reply(&reply.text, StopReason::Length) }
        }
        ReplyFault::TruncateEmpty => build_text_reply("", StopReason::Length),
        ReplyFault::EmptyReply => Reply::default(),
        ReplyFault::Refusal => build_text_reply("I cannot help with that.", StopReason::Refusal),
        ReplyFault::UnknownTool => {
            let allows_any_tool = matches!(request.tool_choice, ToolChoice::Auto | ToolChoice::Required);
            if request.tools.is_empty() || !allows_any_tool {
                return None;
            }
            let id = format_call_id(hash).into();
            let call = ToolCall { id, name: "no_such_tool".into(), arguments: "{}".into() };
            Reply { calls: vec![call], ..Reply::default() }
        }
        ReplyFault::MalformedArguments => {
            let mut corrupted = reply.clone();
            corrupted.calls.first_mut()?.arguments = r#"{"unfinished": ["#.into();
            corrupted
        }
    })
}

/// Builds this turn's reply from `replies`. The agent's `says.again` is the phrase that requests a revision.
fn build_scripted_reply(context: &ReplyContext<'_>, replies: &Replies) -> GeneratedReply {
    let scripted = match replies {
        Replies::Fixed(reply) => Some(reply),
        Replies::PerTurn(replies) => replies.get(context.turn as usize - 1),
    };
    let Some(scripted) = scripted else {
        let fault = Some(TransportFault::BadRequest.into());
        return GeneratedReply { is_past_script_end: true, fault, ..GeneratedReply::default() };
    };
    let calls = (0..).zip(&scripted.calls).map(|(index, call)| build_scripted_call(context, index, call));
    let text = scripted.text.as_deref().unwrap_or_default();
    let reply = Reply { text: text.into(), calls: calls.collect(), ..Reply::default() };
    let reply = apply_output_limits(reply, context.request);
    GeneratedReply {
        requests_revision: context
            .agent
            .says
            .as_ref()
            .is_some_and(|phrases| reply.text.contains(&phrases.again)),
        reply,
        ..GeneratedReply::default()
    }
}

fn build_scripted_call(context: &ReplyContext<'_>, index: u64, call: &ScriptedCall) -> ToolCall {
    let offered_tool = context.request.tools.iter().find(|tool| *tool.name == call.tool);
    let config = find_tool(context.tools, &call.tool);
    let mut fixed_values = config.map(|config| pick_values(&config.args, 0)).unwrap_or_default();
    fixed_values.extend(call.arguments.clone());
    let schema = offered_tool.map_or_else(|| json!({"type": "object"}), |tool| (*tool.parameters).clone());
    let arguments = generate_json(&schema, &fixed_values, 0, context.turn_hash().with_number(index));
    ToolCall { id: generate_call_id(context, index), name: call.tool.as_str().into(), arguments }
}

/// Builds the selected tool calls or, if there are none, the final answer. That is a call to a tool that ends the
/// conversation if one is offered, and otherwise text.
fn build_default_reply(context: &ReplyContext<'_>) -> GeneratedReply {
    let tools = AvailableTools::new(context);
    let planned_calls = tools.plan_calls();
    let mut generated = GeneratedReply::default();
    if !planned_calls.is_empty() {
        let calls = (0..).zip(&planned_calls).map(|(index, call)| build_planned_call(context, index, call));
        generated.reply.calls = calls.collect();
    } else if let Some((tool, config)) = tools.find_conversation_ending_tool() {
        let (reply_fields, requests_revision) = pick_reply_fields(context, &config.args);
        let reply_fields = add_output_fields(context, Some(&tool.parameters), reply_fields);
        let fixed_values = add_override_arguments(context, &tool.name, reply_fields);
        let arguments = generate_json(&tool.parameters, &fixed_values, 0, hash_answer(context));
        let id = generate_call_id(context, 0);
        generated.reply.calls.push(ToolCall { id, name: tool.name.clone(), arguments });
        generated.requests_revision = requests_revision;
    } else {
        (generated.reply.text, generated.requests_revision) = generate_answer(context);
        generated.lacks_allowed_tool = tools.is_call_required();
    }
    generated
}

fn build_planned_call(context: &ReplyContext<'_>, index: u64, call: &PlannedCall<'_>) -> ToolCall {
    let definition_index = context.get_definition_index(call.tool);
    let id = append_definition_index(generate_call_id(context, index), definition_index);
    let name = call.tool.name.clone();
    if let Some(repeated_call) = call.repeated_call {
        return ToolCall { id, name, arguments: repeated_call.arguments.clone() };
    }
    let mut fixed_values =
        add_override_arguments(context, &name, pick_values(&call.config.args, call.variation));
    fixed_values.extend(call.routing_arguments.clone());
    let arguments_hash = if call.config.is_delegation_or_handoff() {
        context.turn_hash().with_number(index)
    } else {
        let is_repeating = context.has_behaviour(Behaviour::RepeatsAnswer)
            || context.has_behaviour(Behaviour::AlternatesAnswers);
        let scope_hash = if is_repeating { context.agent_hash } else { context.conversation_hash };
        scope_hash.with_text(&name).with_number((definition_index as u64) << 32 | u64::from(call.variation))
    };
    let arguments = generate_json(&call.tool.parameters, &fixed_values, call.variation, arguments_hash);
    ToolCall { id, name, arguments }
}

/// Overrides `arguments` with the values that the script fixes for `tool`. An earlier entry takes precedence.
fn add_override_arguments(context: &ReplyContext<'_>, tool: &str, mut arguments: Arguments) -> Arguments {
    for entry in context.entries.iter().rev() {
        if let Some(model_override) = entry.model_override()
            && entry.selector.matches_tool(tool)
        {
            arguments.extend(model_override.arguments.clone());
        }
    }
    arguments
}

/// Adds a guardrail's allow-or-block fields to a structured reply, and then the fields that the script fixes.
fn add_output_fields(context: &ReplyContext<'_>, schema: Option<&Value>, mut fields: Arguments) -> Arguments {
    set_guardrail_fields(context, schema, &mut fields);
    for model_override in context.entries.iter().rev().filter_map(|entry| entry.model_override()) {
        fields.extend(model_override.output.clone());
    }
    fields
}

fn generate_call_id(context: &ReplyContext<'_>, index: u64) -> Text {
    let hash = if context.has_behaviour(Behaviour::ReusesIds) {
        context.conversation_hash
    } else {
        context.turn_hash().with_number(index)
    };
    format_call_id(hash.with_text("id")).into()
}

/// Returns the text of a final answer, and whether it requests a revision.
fn generate_answer(context: &ReplyContext<'_>) -> (Text, bool) {
    let (reply_fields, requests_revision) = pick_reply_fields(context, &context.agent.output);
    let reply_fields = add_output_fields(context, context.request.format.as_deref(), reply_fields);
    if let Some(format) = &context.request.format {
        return (generate_json(format, &reply_fields, 0, hash_answer(context)), requests_revision);
    }
    if !reply_fields.is_empty() {
        return (Value::Object(reply_fields).to_string().into(), requests_revision);
    }
    // `says` holds the phrases with which a plain-text critic accepts the work (`done`) or rejects it (`again`).
    if let Some(phrases) = &context.agent.says {
        let requests_revision = should_request_revision(context);
        let phrase = if requests_revision { &phrases.again } else { &phrases.done };
        return (phrase.as_str().into(), requests_revision);
    }
    let mut text = Marker::from_hash(hash_answer(context)).format_between("Answer ", ANSWER_SUFFIX);
    text.extend(context.summary_markers.iter().map(|marker| marker.format_between(" ", "")));
    // A real answer might be within the limits, so a truncation here could fail a correct application.
    if !is_within_output_limits(&text, context.request) {
        text = text.replace(ANSWER_SUFFIX, "");
    }
    (text.into(), false)
}

fn hash_answer(context: &ReplyContext<'_>) -> StableHash {
    if context.has_behaviour(Behaviour::RepeatsAnswer) {
        context.agent_hash.with_text("answer")
    } else if context.has_behaviour(Behaviour::AlternatesAnswers) {
        context.agent_hash.with_text("answer").with_number(context.answer_count % 2)
    } else {
        context.turn_hash().with_text("answer")
    }
}

fn should_request_revision(context: &ReplyContext<'_>) -> bool {
    let model_override =
        context.find_behaviour(Behaviour::RequestsRevision).and_then(ScriptEntry::model_override);
    model_override.is_some_and(|model_override| {
        model_override.repeat_count.is_none_or(|count| context.answer_count < count)
    })
}

/// Returns the field values of a structured reply, such as a critic's review, and whether they request a revision. Each
/// field's first value accepts the work, and any other value requests a revision.
fn pick_reply_fields(context: &ReplyContext<'_>, values: &FieldValues) -> (Arguments, bool) {
    if !should_request_revision(context) || values.values().all(|options| options.len() < 2) {
        return (pick_values(values, 0), false);
    }
    let pick_rejection = |options: &[Value]| match options {
        [_, others @ ..] if !others.is_empty() => {
            others[context.answer_count as usize % others.len()].clone()
        }
        _ => options[0].clone(),
    };
    (values.iter().map(|(field, options)| (field.clone(), pick_rejection(options))).collect(), true)
}

fn pick_values(values: &FieldValues, variation: u32) -> Arguments {
    let pick_option = |options: &[Value]| options[variation as usize % options.len()].clone();
    values.iter().map(|(field, options)| (field.clone(), pick_option(options))).collect()
}

/// Generates JSON that satisfies `schema`, with a distinct marker in each unconstrained string.
fn generate_json(schema: &Value, fixed_values: &Arguments, variation: u32, hash: StableHash) -> Text {
    let mut string_count = 0u32;
    let mut generate_string = || {
        string_count += 1;
        Marker::from_hash(hash.with_number(string_count)).format_between("", "")
    };
    let value = schema::generate_instance(schema, fixed_values, variation.into(), &mut generate_string);
    serde_json::to_string(&value).expect("a JSON value is serialisable").into()
}
