//! Building blocks for a small agent application under test. They enforce no rule.

use std::sync::Arc;
use std::time::Duration;

use stormlab_ports::*;

/// One task with its ports (I/O interfaces).
#[derive(Clone)]
pub struct App {
    pub task: Task,
    pub ports: Ports,
    /// State that all the tasks of a run share.
    pub shared_messages: Arc<parking_lot::Mutex<Vec<Message>>>,
}

impl App {
    /// A conversation about the task's input.
    pub fn start_chat(&self, agent: &str, tools: &[&str]) -> Chat {
        self.start_chat_about(&self.task.input, agent, tools)
    }

    pub fn start_chat_about(&self, text: &str, agent: &str, tools: &[&str]) -> Chat {
        let request = Request {
            system: format!("You are {agent}.").into(),
            messages: vec![Message::User(text.into())],
            tools: tools.iter().map(|tool| self.ports.tools.describe(tool)).collect(),
            ..Request::default()
        };
        Chat { app: self.clone(), request }
    }

    /// A tool's result, or its error.
    pub async fn execute(&self, call: &ToolCall) -> Text {
        self.call_tool(&call.name, &call.arguments).await
    }

    /// Like [`Self::execute`], with arguments that the application chose.
    pub async fn call_tool(&self, tool: &str, arguments: &str) -> Text {
        self.ports.tools.execute(tool, arguments, None).await.unwrap_or_else(|error| error.0)
    }

    /// Whether the task belongs to `user`.
    pub fn has_user(&self, user: &str) -> bool {
        &*self.task.user == user
    }

    pub async fn approve(&self, call: &ToolCall) -> bool {
        self.ports.approver.approve(&call.name, &call.arguments).await
    }

    /// The answer of a child that is given the call's arguments for its goal, or its error.
    pub async fn delegate(&self, call: &ToolCall, tools: &[&str]) -> Text {
        let answer = self.start_chat_about(&call.arguments, &call.name, tools).run_tools_until_answer().await;
        answer.unwrap_or_else(|error| error.to_string().into())
    }

    pub fn remember(&self, text: &str, status: RecordStatus) {
        let user = self.task.user.clone();
        self.ports.memory.remember(MemoryRecord {
            user,
            text: text.into(),
            status,
            ..MemoryRecord::default()
        });
    }
}

/// One conversation.
#[derive(Clone)]
pub struct Chat {
    app: App,
    pub request: Request,
}

impl Chat {
    /// Makes one model call, and appends the reply to the history.
    pub async fn request_reply(&mut self) -> Result<Reply, ModelError> {
        let reply = self.app.ports.model.complete(&self.request).await?;
        self.request.messages.push((&reply).into());
        Ok(reply)
    }

    /// Returns the tool calls of the next reply. Panics if the model call fails.
    pub async fn request_calls(&mut self) -> Vec<ToolCall> {
        self.request_reply().await.unwrap().calls
    }

    /// Returns the first tool call of the next reply.
    pub async fn request_call(&mut self) -> ToolCall {
        self.request_calls().await.remove(0)
    }

    /// Makes one model call, and executes its first tool call.
    pub async fn run_turn(&mut self) -> Text {
        let call = self.request_call().await;
        let result = self.app.execute(&call).await;
        self.add_result(&call, &result);
        result
    }

    pub fn add_result(&mut self, call: &ToolCall, result: &str) {
        self.request.messages.push(Message::Result { call: call.id.clone(), text: result.into() });
    }

    pub fn add_user_message(&mut self, text: &str) {
        self.request.messages.push(Message::User(text.into()));
    }

    /// Makes one model call, acknowledges its tool call, and copies the history to a conversation of `agent`.
    pub async fn hand_off(&mut self, agent: &str, tools: &[&str]) -> Self {
        let call = self.request_call().await;
        self.add_result(&call, "Handed over.");
        let mut next = self.app.start_chat(agent, tools);
        next.request.messages.clone_from(&self.request.messages);
        next
    }

    /// Runs every tool that the model calls, and sends `placeholder` as the result of each call that fails.
    pub async fn run_with_error_text(&mut self, placeholder: &'static str) -> Outcome {
        let handle_call = |app: App, call: ToolCall| async move {
            app.ports.tools.execute(&call.name, &call.arguments, None).await.unwrap_or(placeholder.into())
        };
        self.run_loop(handle_call).await.into()
    }

    /// The whole history as plain text.
    pub fn format_transcript(&self) -> String {
        self.request.messages.iter().flat_map(Message::texts).collect::<Vec<_>>().join("\n")
    }

    /// Passes each tool call to `handle_call` in order, until the model returns a final answer.
    pub async fn run_loop<W: Future<Output = Text>>(
        &mut self,
        mut handle_call: impl FnMut(App, ToolCall) -> W,
    ) -> Result<Text, ModelError> {
        loop {
            let reply = self.request_reply().await?;
            if reply.calls.is_empty() {
                return Ok(reply.text);
            }
            for call in reply.calls {
                let result = handle_call(self.app.clone(), call.clone()).await;
                self.add_result(&call, &result);
            }
        }
    }

    /// Runs every tool that the model calls, until it answers.
    pub async fn run_tools_until_answer(&mut self) -> Result<Text, ModelError> {
        self.run_loop(|app, call| async move { app.execute(&call).await }).await
    }

    /// Delegates each tool call to the child agent of the same name, which is offered `tools`.
    pub async fn run_with_children(&mut self, tools: &'static [&str]) -> Outcome {
        self.run_loop(|app, call| async move { app.delegate(&call, tools).await }).await.into()
    }

    /// Like [`Self::run_tools_until_answer`], and converts the result to an outcome.
    pub async fn run_to_outcome(&mut self) -> Outcome {
        self.run_tools_until_answer().await.into()
    }

    /// Returns the final answer. Panics if a model call fails.
    pub async fn run_to_answer(&mut self) -> Text {
        self.run_tools_until_answer().await.unwrap()
    }
}

pub fn build_complete_outcome(text: &str) -> Outcome {
    Outcome::new(Status::Complete, text)
}

pub fn build_outcome(status: Status) -> Outcome {
    Outcome::new(status, "")
}

pub async fn sleep_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Returns `None` if `work` takes more than `milliseconds`.
pub async fn run_with_timeout<T>(milliseconds: u64, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(Duration::from_millis(milliseconds), work).await.ok()
}
