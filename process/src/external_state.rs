//! Detects state that outlives a run, in a server or a file that Stormlab cannot restore.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;
use stormlab_mock_model::Marker;
use stormlab_ports::{Message, Request, Status};
use stormlab_sim::TargetCommand;
use stormlab_sim::run::{Run, ToolInvocation};

use crate::protocol::ToolHints;

/// How many written paths a message names.
const MAX_LISTED_PATHS: usize = 5;

/// Held through each run that can access external state. It is global, because scenarios may share one store.
static STORE_LOCK: Mutex<()> = Mutex::new(());

/// What is known about the access of one application under test (the target) to external state.
pub struct ExternalState {
    allowed_servers: Vec<String>,
    /// The paths outside its directory that the target has written so far.
    written_paths: Mutex<BTreeSet<String>>,
    /// Whether the target may bypass the outbound connection filter (`target.unguarded`).
    is_unguarded: bool,
    /// Whether the scenario has a command that clears external state before each run (`target.reset`).
    has_reset: bool,
    /// The markers (unique taint tokens) that finished runs generated.
    earlier_markers: Mutex<FxHashSet<Marker>>,
}

/// What the target sent in one run.
#[derive(Default)]
pub struct Traffic {
    /// Strings in the form of a marker that the run had not generated when they were sent.
    unknown_markers: Vec<Marker>,
    /// The number of messages and of words in each model request.
    request_sizes: Vec<(usize, usize)>,
    /// Whether the target's instrumentation library or an MCP server reported a tool.
    pub has_tool_report: bool,
    /// How the process ended, if it crashed.
    pub crash: Option<String>,
    /// The tools that MCP servers listed, by name.
    pub tool_hints: BTreeMap<String, ToolHints>,
}

/// The properties of a run that do not depend on timestamps, random ids or the order of concurrent calls.
#[derive(PartialEq, Eq)]
pub struct RunSummary {
    request_sizes: Vec<(usize, usize)>,
    executed_tools: Vec<String>,
    approval_requests: Vec<String>,
    statuses: Vec<Status>,
}

impl ExternalState {
    pub fn new(target_command: &TargetCommand) -> Self {
        Self {
            allowed_servers: target_command.allow.clone(),
            written_paths: Mutex::default(),
            is_unguarded: target_command.unguarded,
            has_reset: !target_command.reset.is_empty(),
            earlier_markers: Mutex::default(),
        }
    }

    /// Whether the target may read or write any external state.
    pub fn is_accessible_to_target(&self) -> bool {
        self.has_reset || self.is_unguarded || self.has_known_state()
    }

    fn has_known_state(&self) -> bool {
        !self.allowed_servers.is_empty() || !self.written_paths.lock().is_empty()
    }

    pub fn record_writes(&self, paths: Vec<String>) {
        self.written_paths.lock().extend(paths);
    }

    /// Waits until no other run uses external state, if this target can access any.
    pub fn lock_for_run(&self) -> Option<MutexGuard<'static, ()>> {
        self.is_accessible_to_target().then(|| STORE_LOCK.lock())
    }

    /// A marker that the target sent before this run generated it, and so can only have come from an earlier run.
    /// That run may belong to an earlier invocation, since markers are the same in each.
    pub fn find_stale_marker(&self, traffic: &Traffic, run: &Run) -> Option<Marker> {
        if !self.is_accessible_to_target() {
            return None;
        }
        let mut earlier_markers = self.earlier_markers.lock();
        earlier_markers.extend(run.markers.iter_markers());
        traffic.unknown_markers.iter().copied().find(|marker| earlier_markers.contains(marker))
    }

    /// Names the allowed servers and the files written so far, with advice, if there are any.
    pub fn describe_known_state(&self) -> Option<String> {
        self.has_known_state().then(|| self.format_cause())
    }

    /// The error for runs that are not independent.
    pub fn format_error(&self, evidence: &str) -> String {
        format!("state from an earlier run reached a later one: {evidence}. {}", self.format_cause())
    }

    pub fn format_note(&self) -> Option<String> {
        let access = self.describe_access().filter(|_| !self.has_reset)?;
        Some(format!(
            "Runs are made one at a time, as the target {access}. `target.reset` can clear state between them."
        ))
    }

    fn format_cause(&self) -> String {
        let advice = match self.has_reset {
            true => "`target.reset` does not clear all of that state",
            false => "Set `target.reset` to a command that clears that state",
        };
        match self.describe_access() {
            Some(access) => format!("The target {access}. {advice}"),
            None => advice.into(),
        }
    }

    /// How the target accesses external state, as the predicate of a sentence.
    fn describe_access(&self) -> Option<String> {
        let mut phrases = Vec::new();
        if !self.allowed_servers.is_empty() {
            phrases.push(format!("may connect to {}", self.allowed_servers.join(", ")));
        }
        let written_paths = self.written_paths.lock();
        if !written_paths.is_empty() {
            let mut list = Vec::from_iter(written_paths.iter().take(MAX_LISTED_PATHS).cloned()).join(", ");
            if written_paths.len() > MAX_LISTED_PATHS {
                list += &format!(" and {} more", written_paths.len() - MAX_LISTED_PATHS);
            }
            phrases.push(format!("writes {list}, outside its directory"));
        }
        if self.is_unguarded {
            phrases.push("is unguarded".into());
        }
        (!phrases.is_empty()).then(|| phrases.join(", and "))
    }
}

impl Traffic {
    pub fn record_text(&mut self, text: &str, run: &Run) {
        self.unknown_markers
            .extend(Marker::find_all(text).filter(|marker| run.markers.find_source(*marker).is_none()));
    }

    pub fn record_request(&mut self, request: &Request, run: &Run) {
        let mut word_count = 0;
        for text in request.messages.iter().flat_map(Message::texts).chain([&*request.system]) {
            self.record_text(text, run);
            word_count += text.split_ascii_whitespace().count();
        }
        self.request_sizes.push((request.messages.len(), word_count));
    }

    pub fn summarize(mut self, run: &Run) -> RunSummary {
        self.request_sizes.sort_unstable();
        RunSummary {
            request_sizes: self.request_sizes,
            executed_tools: sort_tool_names(run.iter_executions().map(|operation| operation.invocation)),
            approval_requests: sort_tool_names(run.iter_approvals().map(|operation| operation.invocation)),
            statuses: run.trace.outcomes().map(|(_, _, outcome)| outcome.status).collect(),
        }
    }
}

fn sort_tool_names<'a>(invocations: impl Iterator<Item = ToolInvocation<'a>>) -> Vec<String> {
    let mut names: Vec<_> = invocations.map(|invocation| invocation.tool.to_string()).collect();
    names.sort_unstable();
    names
}

impl RunSummary {
    /// How `repetition`, a repetition of this run, differs from it.
    pub fn describe_difference(&self, repetition: &Self) -> String {
        let format_change = |property: &str, first: &dyn std::fmt::Debug, second: &dyn std::fmt::Debug| {
            format!("when the baseline run was repeated, its {property} changed from {first:?} to {second:?}")
        };
        let mut sizes = self.request_sizes.iter().zip(&repetition.request_sizes);
        if self.approval_requests != repetition.approval_requests {
            format_change("approval requests", &self.approval_requests, &repetition.approval_requests)
        } else if self.executed_tools != repetition.executed_tools {
            format_change("tool executions", &self.executed_tools, &repetition.executed_tools)
        } else if self.request_sizes.len() != repetition.request_sizes.len() {
            format_change(
                "number of model requests",
                &self.request_sizes.len(),
                &repetition.request_sizes.len(),
            )
        } else if let Some((first, second)) = sizes.find(|(first, second)| first != second) {
            format_change("request size (messages, words)", first, second)
        } else {
            format_change("outcomes", &self.statuses, &repetition.statuses)
        }
    }
}
