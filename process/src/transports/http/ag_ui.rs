//! A client of AG-UI, the event-stream protocol between agents and user interfaces. It keeps each thread's messages and
//! state, and treats an interrupt as an approval request.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stormlab_ports::{Outcome, Status, Task, Text};
use stormlab_sim::scenario::HttpService;

use super::exchange::Response;
use super::interrupts::{collect_actions, collect_text, merge_payloads};
use super::responses::{describe_response, parse_stream};
use crate::consent::build_consent_payload;
use crate::error::DriverError;
use crate::protocol::Call;
use crate::transports::{ApprovalId, ApprovalRequest};

#[derive(Clone, Default)]
struct ThreadState {
    messages: Vec<Value>,
    state: Option<Value>,
}

pub struct AgUiClient {
    /// Each user's copy of each thread, as its last successful run left it.
    threads: BTreeMap<(Text, Text), ThreadState>,
    run_count: usize,
    approval_count: usize,
    approve_payload: Option<Value>,
    deny_payload: Option<Value>,
}

/// The AG-UI runs for one submission of a task: the first, and one for each resumption after an interrupt.
pub struct AgUiRun {
    user: Text,
    thread_id: Text,
    thread: ThreadState,
    /// The text of every assistant message of these runs.
    text: String,
    interrupts: Vec<Interrupt>,
}

struct Interrupt {
    definition: Value,
    /// The answer for each tool call that the interrupt covers.
    answers: BTreeMap<ApprovalId, Option<bool>>,
}

pub enum RunEnd {
    Outcome(Outcome),
    Interrupted(Vec<ApprovalRequest>),
}

impl AgUiClient {
    pub fn new(service: &HttpService) -> Self {
        let (approve_payload, deny_payload) = (service.approve.clone(), service.deny.clone());
        Self { threads: BTreeMap::new(), run_count: 0, approval_count: 0, approve_payload, deny_payload }
    }

    pub fn start_run(&self, task: &Task) -> AgUiRun {
        let mut thread =
            self.threads.get(&(task.user.clone(), task.thread.clone())).cloned().unwrap_or_default();
        if thread.messages.iter().all(|message| message["id"] != *task.id) {
            thread.messages.push(json!({"id": task.id, "role": "user", "content": task.input}));
        }
        AgUiRun {
            user: task.user.clone(),
            thread_id: task.thread.clone(),
            thread,
            text: String::new(),
            interrupts: Vec::new(),
        }
    }

    /// The input of the next run, which resumes the interrupts of the one before.
    pub fn build_input(&mut self, run: &mut AgUiRun) -> Value {
        self.run_count += 1;
        let mut input = json!({
            "protocolVersion": "1.0",
            "threadId": run.thread_id,
            "runId": format!("run-{}", self.run_count),
            "messages": run.thread.messages,
            "state": run.thread.state.clone().unwrap_or(json!({})),
            "tools": [],
            "context": [],
            "forwardedProps": {},
        });
        if !run.interrupts.is_empty() {
            input["resume"] =
                run.interrupts.drain(..).map(|interrupt| self.build_resume_entry(&interrupt)).collect();
        }
        input
    }

    fn build_resume_entry(&self, interrupt: &Interrupt) -> Value {
        let id = &interrupt.definition["id"];
        let build_payload = |answer: &Option<bool>| {
            let is_approved = *answer == Some(true);
            let declared_payload = if is_approved { &self.approve_payload } else { &self.deny_payload };
            declared_payload.clone().or_else(|| match &interrupt.definition["responseSchema"] {
                Value::Null => is_approved.then(|| json!({"approved": true})),
                schema => build_consent_payload(schema, is_approved),
            })
        };
        let mut answers = interrupt.answers.values();
        let payload = answers.next().and_then(build_payload).and_then(|first_payload| {
            answers.try_fold(first_payload, |merged, answer| {
                Some(merge_payloads(merged, build_payload(answer)?, *answer != Some(true)))
            })
        });
        match payload {
            Some(payload) => json!({"interruptId": id, "status": "resolved", "payload": payload}),
            None => json!({"interruptId": id, "status": "cancelled"}),
        }
    }

    /// Applies the events of a successful `response` to `run`.
    pub fn read_run(&mut self, run: &mut AgUiRun, response: &Response) -> Result<RunEnd, DriverError> {
        let events = parse_stream(response).unwrap_or_default();
        let is_valid = events.iter().all(|event| event.data["type"].is_string());
        if !is_valid || events.is_empty() && !response.body.is_empty() {
            let description = describe_response(response);
            return Err(DriverError::InvalidTarget(format!(
                "the service's response is not an AG-UI event stream: {description}"
            )));
        }
        let (mut last_event, mut has_custom_interrupt) = (&Value::Null, false);
        for event in events.iter().map(|event| &event.data) {
            match event["type"].as_str() {
                Some("RUN_STARTED") => last_event = &Value::Null,
                Some("RUN_FINISHED" | "RUN_ERROR") => last_event = event,
                Some("CUSTOM") if event["name"] == "on_interrupt" => has_custom_interrupt = true,
                _ => run.apply_event(event),
            }
        }
        let build_outcome =
            |status, heading: &str| Outcome::new(status, format!("{heading}\n{}", run.text).trim());
        Ok(RunEnd::Outcome(match (last_event["type"].as_str(), last_event["outcome"]["type"].as_str()) {
            (None, _) => build_outcome(Status::Failed, "the event stream ended before RUN_FINISHED"),
            (Some("RUN_ERROR"), _) => {
                build_outcome(Status::Failed, last_event["message"].as_str().unwrap_or_default())
            }
            (_, Some("cancelled")) => build_outcome(Status::Cancelled, ""),
            (_, Some("interrupt")) => return self.open_interrupts(run, &last_event["outcome"]["interrupts"]),
            _ if has_custom_interrupt => {
                let advice = "Make it end the run with the outcome `interrupt`, as AG-UI 1.0 specifies";
                return Err(DriverError::InvalidTarget(format!(
                    "the service reports an interrupt only as a CUSTOM event. {advice}"
                )));
            }
            _ => {
                self.threads.insert((run.user.clone(), run.thread_id.clone()), run.thread.clone());
                build_outcome(
                    Status::Complete,
                    &last_event.get("result").map(format_text).unwrap_or_default(),
                )
            }
        }))
    }

    fn open_interrupts(&mut self, run: &mut AgUiRun, definitions: &Value) -> Result<RunEnd, DriverError> {
        let mut approvals = Vec::new();
        for definition in definitions.as_array().into_iter().flatten() {
            let streamed_call = run.thread.find_call(&definition["toolCallId"]);
            let mut actions = Vec::new();
            collect_actions(definition, &mut actions);
            if actions.len() < 2 {
                actions = vec![definition];
            }
            let mut answers = BTreeMap::new();
            for action in actions {
                let name = [&streamed_call["function"]["name"], &action["name"], &definition["reason"]]
                    .into_iter()
                    .find_map(Value::as_str);
                let arguments = streamed_call["function"]["arguments"].as_str().unwrap_or("{}");
                let call =
                    Call { task: None, name: name.unwrap_or_default().into(), arguments: arguments.into() };
                let mut description = format_text(&streamed_call["function"]["arguments"]) + &call.name;
                collect_text(action, &mut description);
                self.approval_count += 1;
                answers.insert(self.approval_count, None);
                approvals.push(ApprovalRequest { id: self.approval_count, call, description });
            }
            run.interrupts.push(Interrupt { definition: definition.clone(), answers });
        }
        if approvals.is_empty() {
            return Err(DriverError::InvalidTarget(
                "an AG-UI run ended as interrupted, and lists no interrupt".into(),
            ));
        }
        Ok(RunEnd::Interrupted(approvals))
    }
}

impl AgUiRun {
    pub fn iter_open_approvals(&self) -> impl Iterator<Item = ApprovalId> {
        let answers = self.interrupts.iter().flat_map(|interrupt| &interrupt.answers);
        answers.filter(|(_, answer)| answer.is_none()).map(|(&id, _)| id)
    }

    pub fn answer_approval(&mut self, id: ApprovalId, is_approved: bool) {
        for answer in self.interrupts.iter_mut().filter_map(|interrupt| interrupt.answers.get_mut(&id)) {
            *answer = Some(is_approved);
        }
    }

    fn apply_event(&mut self, event: &Value) {
        let (thread, delta) = (&mut self.thread, event["delta"].as_str().unwrap_or_default());
        match event["type"].as_str().unwrap_or_default() {
            "TEXT_MESSAGE_START" => self.text.push('\n'),
            "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK" => {
                self.text += delta;
                append_text(&mut thread.find_or_add_message(&event["messageId"])["content"], delta);
            }
            "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_CHUNK" => {
                let call = thread.find_or_add_call(event);
                // A resumed run may stream a call again.
                if event["type"] == "TOOL_CALL_START" {
                    call["function"]["arguments"] = "".into();
                }
                append_text(&mut call["function"]["arguments"], delta);
            }
            "TOOL_CALL_RESULT" => thread.messages.push(json!({
                "id": event["messageId"], "role": "tool", "toolCallId": event["toolCallId"], "content": event["content"],
            })),
            "MESSAGES_SNAPSHOT" => {
                thread.messages = event["messages"].as_array().cloned().unwrap_or_default();
                let answer = thread.messages.last().filter(|message| message["role"] == "assistant");
                if let Some(text) = answer.and_then(|message| message["content"].as_str()).filter(|text| !self.text.contains(text)) {
                    self.text.extend(["\n", text]);
                }
            }
            "STATE_SNAPSHOT" => thread.state = Some(event["snapshot"].clone()),
            "STATE_DELTA" => {
                if let Ok(patch) = serde_json::from_value::<json_patch::Patch>(event["delta"].clone()) {
                    _ = json_patch::patch(thread.state.get_or_insert(json!({})), &patch);
                }
            }
            _ => {}
        }
    }
}

impl ThreadState {
    /// Returns the assistant message `id`, or the last message if `id` is null and that is the assistant's.
    fn find_or_add_message(&mut self, id: &Value) -> &mut Value {
        let index = match id {
            Value::Null => self
                .messages
                .len()
                .checked_sub(1)
                .filter(|&index| self.messages[index]["role"] == "assistant"),
            id => self.messages.iter().rposition(|message| message["id"] == *id),
        };
        if let Some(index) = index {
            return &mut self.messages[index];
        }
        let id = id.as_str().map_or_else(|| format!("message-{}", self.messages.len()), String::from);
        self.messages.push_mut(json!({"id": id, "role": "assistant"}))
    }

    /// Returns the tool call that `event` belongs to. An event with no id continues the last call.
    fn find_or_add_call(&mut self, event: &Value) -> &mut Value {
        let id = &event["toolCallId"];
        let is_match = |call: &Value| id.is_null() || call["id"] == *id;
        let has_call =
            |message: &Value| message["toolCalls"].as_array().is_some_and(|calls| calls.iter().any(is_match));
        let message = match self.messages.iter().rposition(has_call) {
            Some(index) => &mut self.messages[index],
            None => self.find_or_add_message(&event["parentMessageId"]),
        };
        let mut calls = message["toolCalls"].as_array().cloned().unwrap_or_default();
        let index = calls.iter().rposition(is_match).unwrap_or_else(|| {
            calls.push(json!({"id": id, "type": "function", "function": {"name": event["toolCallName"], "arguments": ""}}));
            calls.len() - 1
        });
        message["toolCalls"] = calls.into();
        &mut message["toolCalls"][index]
    }

    /// Returns the latest tool call with this `id`, or null.
    fn find_call(&self, id: &Value) -> &Value {
        let mut calls = self.messages.iter().filter_map(|message| message["toolCalls"].as_array()).flatten();
        calls.rfind(|call| call["id"] == *id).unwrap_or_default()
    }
}

fn append_text(value: &mut Value, suffix: &str) {
    match value {
        Value::String(text) => *text += suffix,
        other => *other = suffix.into(),
    }
}

fn format_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
