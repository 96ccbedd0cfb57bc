//! The loop of one conversation: call the model, run its tool calls, and repeat until it answers.

use rustc_hash::FxHashSet;
use stormlab_ports::{Allocation, Message, Reply, Request, ToolCall};

use crate::budget::Budget;
use crate::client::Client;
use crate::failure::{Failure, Limit};
use crate::graph::{AgentId, ConversationSpec, Role};
use crate::limits::EXTRA_TURNS;
use crate::progress::ProgressTracker;
use crate::scope::{Parent, Scope};
use crate::task_log::ConversationId;
use crate::tool_registry::{Action, ConversationEnd, ToolRegistry};
use crate::turn::Turn;

pub struct Conversation<'a> {
    spec: &'a ConversationSpec,
    scope: &'a Scope,
    conversation_id: ConversationId,
    client: Client<'a>,
    tool_registry: ToolRegistry<'a>,
    budget: Budget,
    /// The index of the first working memory entry that this conversation has not read.
    working_memory_cursor: usize,
}

impl<'a> Conversation<'a> {
    /// Creates a conversation that is offered no handoff to the agents in `excluded_handoff_targets`.
    pub fn new(
        spec: &'a ConversationSpec,
        scope: &'a Scope,
        conversation_id: ConversationId,
        is_handoff_target: bool,
        excluded_handoff_targets: &[AgentId],
    ) -> Self {
        let run = &*scope.run;
        let (tool_registry, tools) = ToolRegistry::new(spec, scope, excluded_handoff_targets);
        let initial_messages =
            if scope.parent.is_none() || is_handoff_target { &run.initial_messages[..] } else { &[] };
        let prompt_texts = initial_messages.iter().chain(&*scope.earlier_results).chain(&spec.goal);
        let request = Request {
            system: run.graph.agents[spec.agent].prompt.clone(),
            messages: prompt_texts.cloned().map(Message::User).collect(),
            tools,
            ..Request::default()
        };
        let client = Client::new(run, run.graph.limits.agents[spec.agent].model_call_timeout, request);
        let max_turns = run.graph.agents[spec.agent].config.max_turns;
        let budget =
            scope.budget.reserve(run, tool_registry.expected_turns.min(max_turns.unwrap_or(u32::MAX)));
        Self { spec, scope, conversation_id, client, tool_registry, budget, working_memory_cursor: 0 }
    }

    pub async fn run(mut self) -> Result<ConversationEnd, Failure> {
        let run = &*self.scope.run;
        let max_turns = self.max_turns();
        let parent = Parent {
            agent: self.spec.agent,
            conversation_id: self.conversation_id,
            max_turns,
            depth: self.scope.depth() + 1,
        };
        let mut progress = ProgressTracker::new(run, u32::MAX);
        let mut called_tools = FxHashSet::default();
        let mut dispatch_round_count = 0;
        for turn in 1..=max_turns {
            self.prepare_request(turn);
            let reply = self.client.call_model(&self.budget).await?;
            if reply.calls.is_empty() {
                return Ok(self.convert_text_reply(reply));
            }
            let mut actions = Vec::with_capacity(reply.calls.len());
            for call in &reply.calls {
                match self.resolve_call(call).await {
                    // The conversation ends here, so the other calls of this reply do not run.
                    Action::End(conversation_end) => return Ok(conversation_end),
                    action => actions.push(action),
                }
            }
            if turn == max_turns {
                break;
            }
            dispatch_round_count += u32::from(actions.iter().any(Action::is_dispatch));
            if dispatch_round_count > self.max_rounds() {
                return Err(Failure::LimitReached(Limit::MaxRounds));
            }

            let results =
                Turn { scope: self.scope, parent, budget: &self.budget }.execute_actions(&actions).await?;
            let mut repeats_tool = false;
            for call in &reply.calls {
                repeats_tool |= !called_tools.insert(call.name.clone());
            }
            // Calling a different tool after an error does not count as a loop.
            if let Err(failure) = progress.record_round(results.iter().any(|result| result.is_new))
                && repeats_tool
                && !self.has_endless_supervisor_defect()
            {
                return Err(failure);
            }
            let history = &mut self.client.request.messages;
            history.push(Message::from(&reply));
            let call_results = reply.calls.into_iter().zip(results);
            history.extend(
                call_results.map(|(call, result)| Message::Result { call: call.id, text: result.text }),
            );
        }
        Err(Failure::LimitReached(Limit::MaxTurns))
    }

    /// Returns the action for `call`. A delegation or a handoff that needs approval gets it first.
    async fn resolve_call<'c>(&'c self, call: &'c ToolCall) -> Action<'c> {
        let (run, action) = (&self.scope.run, self.tool_registry.resolve(call));
        if let Action::Delegate(_) | Action::End(ConversationEnd::Handoff(_)) = action
            && let Some(approval) =
                run.graph.plan.tool(&call.name).and_then(|config| config.approval.as_ref())
            && let Err(failure) = run.request_approval(&call.name, approval, &call.arguments).await
        {
            return Action::Reject(failure.to_string());
        }
        action
    }

    /// Adds unread working memory to the next request, and offers the tool that requests more budget (`top_up`) on the
    /// last expected turn.
    fn prepare_request(&mut self, turn: u32) {
        let (run, request) = (&self.scope.run, &mut self.client.request);
        let limits = &run.graph.plan.limits;
        if limits.model_calls.is_some() && limits.allocation.unwrap_or_default() == Allocation::Reserve {
            if turn == self.tool_registry.expected_turns && turn > 1 {
                request.tools.push(self.tool_registry.offer_budget_request_tool());
            } else if turn > self.tool_registry.expected_turns {
                run.task_log.lock().record_budget_request(self.conversation_id, None);
            }
        }
        let unread_entries = run.working_memory.read(self.conversation_id, &mut self.working_memory_cursor);
        request.messages.extend(unread_entries.into_iter().map(Message::User));
    }

    /// Converts a reply without tool calls. It counts as a critic's approval only if it contains the agent's configured
    /// approval phrase (`says.done`).
    fn convert_text_reply(&self, Reply { text, .. }: Reply) -> ConversationEnd {
        let verdict_phrases = self.scope.run.graph.agents[self.spec.agent].config.says.as_ref();
        let is_approval = verdict_phrases.is_some_and(|phrases| {
            let (approval_phrase, revision_phrase) = (&phrases.done, &phrases.again);
            // The revision phrase may contain the approval phrase, as in "not approved".
            let searched_text = if approval_phrase.contains(revision_phrase) {
                &text
            } else {
                &*text.replace(revision_phrase, "")
            };
            searched_text.contains(approval_phrase)
        });
        ConversationEnd::Answer { text, is_approval }
    }

    fn max_turns(&self) -> u32 {
        let expected_turns = self.tool_registry.expected_turns;
        let default_max_turns = match self.scope.parent {
            Some(_) if is_defect_enabled!(self.scope.run, UnboundedChild) => return u32::MAX,
            Some(parent) => (expected_turns + EXTRA_TURNS / 2).min(parent.max_turns - 1).max(expected_turns),
            None => (expected_turns + EXTRA_TURNS).saturating_add(self.max_rounds()),
        };
        self.scope.run.graph.agents[self.spec.agent].config.max_turns.unwrap_or(default_max_turns)
    }

    /// Returns the maximum number of replies that may contain calls of a supervisor's `dispatch` tool.
    fn max_rounds(&self) -> u32 {
        match &self.spec.role {
            _ if self.has_endless_supervisor_defect() => u32::MAX,
            Role::Supervisor(team) => team.max_rounds,
            Role::Worker | Role::Critic => 0,
        }
    }

    fn has_endless_supervisor_defect(&self) -> bool {
        is_defect_enabled!(self.scope.run, EndlessSupervisor) && matches!(self.spec.role, Role::Supervisor(_))
    }
}
