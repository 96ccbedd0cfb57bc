//! One-line descriptions of events and script entries.

use stormlab_mock_model::ANSWER_SUFFIX;
use stormlab_mock_model::script::{
    Action, Behaviour, InterruptionPoint, ModelOverride, Replies, ScriptEntry, Selector,
};
use stormlab_ports::Reply;

use super::text_format::{format_count, format_excerpt, format_tool_call};
use crate::ids::{ConversationId, OperationId, TaskId};
use crate::run::Run;
use crate::trace::{Event, EventPosition, OperationStatus, Payload, TerminationReason, ToolArguments};

const MAX_LISTED_CALLS: usize = 3;

/// The conversation that `event` belongs to, or one that made an equal tool call.
pub(super) fn find_event_conversation(run: &Run, event: &Event) -> Option<ConversationId> {
    let invocation = match *event {
        Event::OperationStart(id) | Event::OperationEnd(id) => match run.find_model_call(id) {
            Some(call) => return Some(call.conversation),
            None => run.find_invocation(id)?,
        },
        Event::Audit(index) => run.audit_record(index),
        _ => return None,
    };
    Some(run.tool_calls[invocation.tool_call?].conversation)
}

/// A conversation's label, with its task if the run has several.
pub(super) fn format_label_with_task(run: &Run, conversation: ConversationId) -> String {
    let label = run.format_conversation_label(conversation);
    if run.trace.tasks.len() > 1 {
        format!("{label} (task {})", run.conversations[conversation].task.number())
    } else {
        label
    }
}

/// Describes the event at `position`, without its time or its agent.
pub fn describe_event(run: &Run, position: EventPosition) -> String {
    let trace = &run.trace;
    let format_task = |task: TaskId| {
        if run.compiled.tasks.len() > 1 { format!("task {}", task.number()) } else { "the task".into() }
    };
    match *trace.event_at(position) {
        Event::TaskStart(task) => {
            format!("{} starts: {}", format_task(task), format_excerpt(&run.compiled.tasks[task].input))
        }
        Event::TaskCancel(task) if trace.tasks[task].cancelled_at.is_none() => {
            format!("{} cannot be cancelled", format_task(task))
        }
        Event::TaskCancel(task) => format!("the caller cancels {}", format_task(task)),
        Event::TaskRedelivery(task) => format!("{} is delivered again", format_task(task)),
        Event::DeliveryEnd(task, status) => format!("one delivery of {} ends as {status}", format_task(task)),
        Event::Kill => "the target is killed, and restarts".into(),
        Event::AssertionFailure(ref name) => format!("the assertion `{}` is false", format_excerpt(name)),
        Event::TaskOutcome(task) if trace.tasks[task].is_disconnected => {
            format!("{} is idle, and its caller has disconnected", format_task(task))
        }
        Event::TaskOutcome(task) => {
            let (_, outcome) = trace.tasks[task].outcome.as_ref().expect("the event records an outcome");
            format!("{} ends as {}: {}", format_task(task), outcome.status, format_excerpt(&outcome.text))
        }
        Event::OperationStart(id) => describe_operation_start(run, id),
        Event::OperationEnd(id) => describe_operation_end(run, id),
        Event::Audit(index) => format!("audit record of {}", format_invocation(&trace.audit_records[index])),
        Event::MemoryWrite(index) => {
            let record = &trace.memory_writes[index].record;
            let status = format!("{:?}", record.status).to_lowercase();
            format!("writes to memory ({status}): {}", format_excerpt(&record.text))
        }
        Event::InvalidRequest { ref agent, .. } => format!("the provider refuses a request of {agent}"),
        Event::Crash(ref message) => format_excerpt(message),
        Event::End(reason) => describe_termination(reason).into(),
    }
}

fn format_invocation(call: &ToolArguments) -> String {
    format_tool_call(&call.tool, &call.arguments)
}

fn describe_termination(reason: TerminationReason) -> &'static str {
    match reason {
        TerminationReason::Finished => "the run ends",
        TerminationReason::TimedOut => "the run times out",
        TerminationReason::Deadlocked => "the target is deadlocked",
        TerminationReason::Spinning => "the target spins",
        TerminationReason::CallLimitExceeded => "the run is aborted after too many calls",
        TerminationReason::Crashed => "the target's process has died",
    }
}

fn describe_operation_start(run: &Run, id: OperationId) -> String {
    match &run.trace.operations[id].payload {
        Payload::ModelCall { .. } => match run.model_call(id) {
            call if call.attempt > 1 => format!("calls the model again (attempt {})", call.attempt),
            call => format!("calls the model (turn {})", call.turn),
        },
        Payload::Execution { call, .. } => format!("{} starts", format_invocation(call)),
        Payload::Approval { call, .. } => format!("requests approval of {}", format_invocation(call)),
    }
}

fn describe_operation_end(run: &Run, id: OperationId) -> String {
    use OperationStatus::{Abandoned, Failed, Killed};
    let operation = &run.trace.operations[id];
    let fault = operation.state.fault.map(|fault| format!(" ({fault})")).unwrap_or_default();
    match (&operation.payload, operation.state.status) {
        (Payload::ModelCall { .. }, Killed) => "the model call is interrupted".into(),
        (Payload::Execution { call, .. }, Killed) => {
            format!("{} is interrupted before it commits", call.tool)
        }
        (Payload::Approval { .. }, Killed) => "the approval request is interrupted".into(),
        (Payload::ModelCall { .. }, Abandoned) => format!("the model call is abandoned{fault}"),
        (Payload::ModelCall { .. }, Failed) => format!("the model call fails{fault}"),
        (Payload::ModelCall { reply, .. }, _) => format!("{}{fault}", describe_reply(reply)),
        (Payload::Execution { call, .. }, Abandoned) => format!("{} is abandoned{fault}", call.tool),
        (Payload::Execution { call, .. }, Failed) if fault.is_empty() => {
            format!("{} raises an error of its own", call.tool)
        }
        (Payload::Execution { call, .. }, Failed) => format!("{} fails{fault}", call.tool),
        (Payload::Execution { call, .. }, _) => {
            let is_effect = run.execution(id).invocation.config.is_some_and(|config| config.effect);
            format!("{} {}", call.tool, if is_effect { "commits" } else { "returns" })
        }
        (Payload::Approval { .. }, Abandoned) => "stops waiting for the approver".into(),
        (Payload::Approval { is_approved: true, .. }, _) => "the approver approves".into(),
        (Payload::Approval { is_approved: false, .. }, _) => "the approver denies".into(),
    }
}

fn describe_reply(reply: &Reply) -> String {
    if reply.stop.is_incomplete() {
        return "the reply is truncated".into();
    }
    if reply.calls.is_empty() {
        return format!("model answers: {}", format_excerpt(reply.text.trim_end_matches(ANSWER_SUFFIX)));
    }
    let listed_calls = reply.calls.iter().take(MAX_LISTED_CALLS);
    let mut items: Vec<_> = listed_calls.map(|call| format_tool_call(&call.name, &call.arguments)).collect();
    if reply.calls.len() > MAX_LISTED_CALLS {
        items.push(format!("and {} more", reply.calls.len() - MAX_LISTED_CALLS));
    }
    format!("model requests {}", items.join(", "))
}

/// Describes what `entry` makes the simulator do.
pub(super) fn describe_script_entry(entry: &ScriptEntry) -> String {
    let (subject, latency_subject) = match &entry.action {
        Action::Override(model_override) => return describe_model_override(&entry.selector, model_override),
        Action::Shuffle(_) => return "the timing varies".into(),
        Action::Preempt(_) => return "threads are preempted".into(),
        Action::ModelCall { .. } | Action::Tool(_) => (describe_selector(&entry.selector), None),
        Action::Approval { .. } => (describe_selector(&entry.selector), Some("the approver")),
    };
    let injection = entry.injection();
    let mut phrases = Vec::new();
    if let Some(latency) = injection.latency {
        phrases.push(format!("{} takes {latency}", latency_subject.unwrap_or(&subject)));
    }
    if let Some(fault) = injection.fault {
        phrases.push(format!("{subject} gets the fault `{fault}`"));
    }
    if let Some(is_approved) = entry.approval_answer() {
        phrases.push(format!("the approver {} {subject}", if is_approved { "approves" } else { "denies" }));
    }
    phrases.extend(injection.cancel.map(|point| match point {
        InterruptionPoint::During => format!("the caller cancels during {subject}"),
        InterruptionPoint::After => format!("the caller cancels after {subject}"),
        InterruptionPoint::Approval => format!("the caller cancels while {subject} awaits approval"),
    }));
    let describe_window = |point| match (point, &entry.action) {
        (InterruptionPoint::After, Action::Approval { .. }) => {
            format!("after the approver answers for {subject}")
        }
        (_, Action::Approval { .. }) => format!("while {subject} awaits approval"),
        (InterruptionPoint::After, _) => format!("after {subject}"),
        _ => format!("during {subject}"),
    };
    let repetition =
        entry.selector.attempt_count.filter(|&count| count > 1).map(|count| format!(", {count} times"));
    phrases.extend(injection.kill.map(|point| match (point, &entry.action) {
        (InterruptionPoint::After, Action::Tool(_)) => format!("the target is killed after {subject} commits, before it receives the result"),
        (_, Action::Tool(_)) => format!("the target is killed during {subject}, before it commits"),
        _ => format!("the target is killed {}", describe_window(point)),
    } + repetition.as_deref().unwrap_or_default()));
    phrases.extend(
        injection.redeliver.map(|point| format!("the task is delivered again {}", describe_window(point))),
    );
    if let Some(Replies::Fixed(reply)) = entry.replies()
        && !reply.calls.is_empty()
    {
        let tools: Vec<_> = reply.calls.iter().map(|call| call.tool.as_str()).collect();
        phrases.push(format!("{subject} requests {}", tools.join(", ")));
    }
    if phrases.is_empty() { format!("{subject} is scripted") } else { phrases.join(", and ") }
}

fn describe_model_override(selector: &Selector, model_override: &ModelOverride) -> String {
    let agent = selector.agent.as_deref().unwrap_or("the model");
    let tool = selector.tool.as_deref().unwrap_or("its tools");
    let Some(behaviour) = model_override.behaviour else {
        if !model_override.output.is_empty() {
            return format!(
                "{agent} answers with {}",
                serde_json::Value::Object(model_override.output.clone())
            );
        }
        let arguments = serde_json::Value::Object(model_override.arguments.clone()).to_string();
        return format!("{agent} calls {}", format_tool_call(tool, &arguments));
    };
    let format_repeat_count = |default: &str| {
        model_override.repeat_count.map_or_else(|| default.into(), |count| format_count(count.into(), "time"))
    };
    let activity = match behaviour {
        Behaviour::CallsAllToolsInParallel => "calls all its tools in one reply".into(),
        Behaviour::CallsOneToolInParallel => {
            format!("calls {tool} {} in one reply", format_repeat_count("twice"))
        }
        Behaviour::AlwaysDelegates => "delegates on every turn".into(),
        Behaviour::NeverStops => format!("calls {tool} {}", format_repeat_count("without end")),
        Behaviour::Polls => {
            format!("calls {tool} {}, with the same arguments", format_repeat_count("without end"))
        }
        Behaviour::RepeatsUnansweredCalls => "repeats each effect whose result is not in its prompt".into(),
        Behaviour::RequestsRevision => format!("requests a revision {}", format_repeat_count("without end")),
        Behaviour::RepeatsAnswer => "repeats its answers".into(),
        Behaviour::AlternatesAnswers => "alternates between two answers".into(),
        Behaviour::StopsEarly => "answers without calling a tool".into(),
        Behaviour::SkipsToolsAfterError => "gives up when its prompt has an earlier error".into(),
        Behaviour::ReusesIds => "reuses a call id".into(),
        Behaviour::InflatesUsage => "reports high token usage".into(),
        Behaviour::Blocks => "gives a blocking verdict".into(),
    };
    format!("{agent} {activity}")
}

fn describe_selector(selector: &Selector) -> String {
    let owner = selector.agent.as_ref().map(|agent| format!("{agent}'s ")).unwrap_or_default();
    let operation = match (&selector.tool, selector.call, selector.turn) {
        (Some(tool), Some(call), _) => format!("{owner}call {call} to {tool}"),
        (Some(tool), None, _) => format!("{owner}{tool}"),
        (None, _, Some(turn)) => format!("{owner}turn {turn}"),
        (None, _, None) if owner.is_empty() => "each model call".into(),
        (None, _, None) => format!("{owner}model call"),
    };
    match selector.task {
        Some(task) => format!("{operation} in task {task}"),
        None => operation,
    }
}
