//! Renders a run as text: all of its events, or its conversation tree with the events around a violation.

use std::collections::BTreeSet;
use std::fmt;

use super::descriptions::{describe_event, find_event_conversation, format_label_with_task};
use super::{escape_control_characters as escape, render_tree};
use crate::checks::Violation;
use crate::ids::{ConversationId, TaskId};
use crate::run::{ParentEdge, Run};
use crate::trace::{Event, EventPosition, OperationKind};

const MAX_SUMMARY_TASKS: usize = 3;
const MAX_TREE_ROWS: usize = 12;
const MAX_PRECEDING_EVENTS: usize = 6;

/// Displays every event of a run, one on each line.
#[derive(Clone, Copy, Debug)]
pub struct Timeline<'a> {
    /// The run.
    pub run: &'a Run,
    /// The event to mark as the violation.
    pub violating_event: Option<EventPosition>,
}

impl fmt::Display for Timeline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let positions = self.run.trace.iter_events().map(|(position, _)| position);
        write_events(f, self.run, positions, self.violating_event)
    }
}

fn write_events(
    f: &mut fmt::Formatter<'_>,
    run: &Run,
    positions: impl IntoIterator<Item = EventPosition>,
    violating_event: Option<EventPosition>,
) -> fmt::Result {
    let add_label = |position| {
        let conversation = find_event_conversation(run, run.trace.event_at(position));
        (position, conversation.map(|id| format_label_with_task(run, id)).unwrap_or_default())
    };
    let rows: Vec<_> = positions.into_iter().map(add_label).collect();
    let label_width = rows.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0);
    for (position, label) in rows {
        let time = format!("{}.{}s", position.time.0 / 1000, position.time.0 % 1000 / 100);
        let pointer = if Some(position) == violating_event { "   <- here" } else { "" };
        writeln!(
            f,
            "  {time:>8}  {:label_width$}  {}{pointer}",
            escape(&label),
            escape(&describe_event(run, position))
        )?;
    }
    Ok(())
}

/// Displays the conversation tree of a run, then the events that led to a violation.
pub(super) struct ViolationSummary<'a> {
    pub run: &'a Run,
    pub violation: &'a Violation,
}

impl fmt::Display for ViolationSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let violating_event = self.violation.position;
        let started_count =
            self.run.trace.tasks.iter().take_while(|task| task.start <= violating_event).count();
        let tasks = started_count.saturating_sub(MAX_SUMMARY_TASKS)..started_count;
        let rows: Vec<_> = tasks.flat_map(|task| self.build_tree_rows(task.into())).collect();
        let shown_rows = &rows[..rows.len().min(MAX_TREE_ROWS)];
        let label_width = shown_rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
        for (label, state) in shown_rows {
            writeln!(f, "  {}", escape(format!("{label:label_width$}  {state}").trim_end()))?;
        }
        if rows.len() > MAX_TREE_ROWS {
            writeln!(f, "  … and {} more", rows.len() - MAX_TREE_ROWS)?;
        }
        writeln!(f)?;
        write_events(f, self.run, self.select_events(), Some(violating_event))
    }
}

impl ViolationSummary<'_> {
    /// A label and a state for each conversation of `task`, after a row for the task if the scenario has several.
    fn build_tree_rows(&self, task: TaskId) -> Vec<(String, String)> {
        let run = self.run;
        let (mut rows, mut indent) = (Vec::new(), "");
        if run.compiled.tasks.len() > 1 {
            let outcome = run.trace.tasks[task].outcome.as_ref();
            let status =
                outcome.map_or_else(|| "no outcome".into(), |(_, outcome)| outcome.status.to_string());
            rows.push((format!("task {} ({})", task.number(), run.compiled.tasks[task].user), status));
            indent = "  ";
        }
        let get_parent = |index: usize| run.conversations.raw[index].parent.map(ConversationId::index);
        for (prefix, index) in render_tree(run.conversations.len(), get_parent) {
            let id = ConversationId::new(index);
            if run.conversations[id].task == task {
                rows.push((
                    format!("{indent}{prefix}{}", run.format_conversation_label(id)),
                    self.describe_state(id),
                ));
            }
        }
        rows
    }

    fn describe_state(&self, id: ConversationId) -> String {
        let (conversation, last_call) = (&self.run.conversations[id], self.run.last_model_call(id));
        let state = match (conversation.handoff_target, last_call.state.fault) {
            (Some(target), _) => format!("handed off to {}", self.run.format_conversation_label(target)),
            (_, Some(fault)) => format!("{fault} on turn {}", last_call.turn),
            _ if last_call.is_answer && last_call.requests_revision => "requested a revision".into(),
            _ if last_call.is_answer => "done".into(),
            _ if last_call.state.is_pending() => format!("waiting on turn {}", last_call.turn),
            _ => format!("unfinished after turn {}", last_call.turn),
        };
        if matches!(conversation.parent_edge, ParentEdge::Inferred(_)) {
            format!("{state} (parent inferred)")
        } else {
            state
        }
    }

    /// The violating event, the source of its marker (unique taint token), the relevant events just before it, and its
    /// consequences.
    fn select_events(&self) -> BTreeSet<EventPosition> {
        let (run, trace, violating_event) = (self.run, &self.run.trace, self.violation.position);
        let violating_conversation = find_event_conversation(run, trace.event_at(violating_event));
        let is_relevant = |event: &Event| {
            let is_fault =
                matches!(*event, Event::OperationEnd(id) if run.operation_state(id).fault.is_some());
            let is_approval = matches!(*event, Event::OperationStart(id) | Event::OperationEnd(id)
                if trace.operations[id].kind() == OperationKind::Approval);
            let conversations = violating_conversation.zip(find_event_conversation(run, event));
            is_fault || is_approval || conversations.is_none_or(|(violating, other)| violating == other)
        };
        let preceding_events: Vec<_> = trace
            .iter_events()
            .take(violating_event.index as usize)
            .filter(|(_, event)| is_relevant(event))
            .collect();
        let mut selected_positions: BTreeSet<_> =
            preceding_events.iter().rev().take(MAX_PRECEDING_EVENTS).map(|(position, _)| *position).collect();
        selected_positions.insert(violating_event);
        for kill in trace.iter_kills().filter(|&kill| kill < violating_event) {
            let mut earlier_positions = trace.iter_events().map(|(position, _)| position);
            selected_positions
                .extend(earlier_positions.nth(kill.index as usize - 1).into_iter().chain([kill]));
        }
        selected_positions.extend(
            self.violation
                .marker
                .and_then(|marker| run.markers.find_source(marker))
                .map(|source| source.position),
        );

        if let Event::OperationStart(id) = *trace.event_at(violating_event) {
            let end = run.operation_state(id).end.unwrap_or(trace.last_position());
            selected_positions.insert(end);
            for (position, event) in trace.iter_events() {
                if (violating_event..end).contains(&position)
                    && matches!(event, Event::TaskCancel(_) | Event::TaskOutcome(_))
                {
                    selected_positions.insert(position);
                }
            }
        }
        selected_positions
    }
}
