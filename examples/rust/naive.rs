//! A naive runtime for workflow plans, which are trees of agents. It works when no fault occurs, and each `Bug` comment
//! marks a real bug.
//!
//! It runs the nodes `agent`, `sequence`, `parallel` and `fallback`, with child agents and tools that need approval.
//! `may_use` lists an agent's tools, and a tool with `delegates` starts the agent of the same name.

use futures_util::future::{BoxFuture, FutureExt, join_all};
use stormlab::ports::control::Delegate;
use stormlab::ports::{Message, Node, Plan, Request, ToolCall};
use stormlab::{Outcome, Ports, Runtime, Status, Task};

const MAX_TURNS: u32 = 10;

type Answer = Result<String, String>;

/// The runtime. It keeps nothing between tasks.
#[derive(Clone, Copy, Debug)]
pub struct Naive;

impl Runtime for Naive {
    async fn run(&self, task: Task, ports: Ports) -> Outcome {
        let Some(plan) = &task.plan else { return Outcome::new(Status::Failed, "there is no plan") };
        // Bug: nothing has a timeout.
        PlanExecutor { plan, ports }.run_step(&plan.root, task.input.to_string()).await.into()
    }
}

struct PlanExecutor<'a> {
    plan: &'a Plan,
    ports: Ports,
}

impl PlanExecutor<'_> {
    fn run_step<'a>(&'a self, node: &'a Node, goal: String) -> BoxFuture<'a, Answer> {
        async move {
            match node {
                Node::Agent(name) => self.run_conversation(name, goal, false).await,
                Node::Sequence(steps) => {
                    let mut prompt = goal;
                    for step in steps {
                        prompt = format!("{prompt}\n{}", self.run_step(step, prompt.clone()).await?);
                    }
                    Ok(prompt)
                }
                Node::Parallel(steps) => {
                    let answers = join_all(steps.iter().map(|step| self.run_step(step, goal.clone()))).await;
                    // Bug: a failed branch is silently dropped.
                    Ok(answers.into_iter().flatten().collect::<Vec<_>>().join("\n"))
                }
                Node::Fallback(steps) => {
                    for step in steps {
                        if let Ok(answer) = self.run_step(step, goal.clone()).await {
                            return Ok(answer);
                        }
                    }
                    Err("every option failed".into())
                }
                other => Err(format!("`{}` is not supported", other.keyword())),
            }
        }
        .boxed()
    }

    fn run_conversation<'a>(&'a self, name: &'a str, goal: String, is_child: bool) -> BoxFuture<'a, Answer> {
        async move {
            let agent = &self.plan.agents[name];
            let define_tool = |tool: &String| match self.plan.tool(tool) {
                Some(rules) if rules.delegates => Delegate::definition(tool),
                _ => self.ports.tools.describe(tool),
            };
            let mut request = Request {
                system: agent.prompt.as_deref().unwrap_or_default().into(),
                messages: vec![Message::User(goal.into())],
                tools: agent.may_use.iter().flatten().map(define_tool).collect(),
                ..Request::default()
            };
            // Bug: turns are limited per agent, and there is no limit for the task.
            for _ in 0..agent.max_turns.unwrap_or(MAX_TURNS) {
                let reply = self.ports.model.complete(&request).await.map_err(|error| error.to_string())?;
                if reply.calls.is_empty() {
                    return Ok(reply.text.to_string());
                }
                request.messages.push((&reply).into());
                for call in reply.calls {
                    let text =
                        self.execute_tool_call(&call, is_child).await.unwrap_or_else(|error| error).into();
                    request.messages.push(Message::Result { call: call.id, text });
                }
            }
            Err(format!("{name} ran out of turns"))
        }
        .boxed()
    }

    async fn execute_tool_call(&self, call: &ToolCall, is_child: bool) -> Answer {
        let (Ports { approver, audit, tools, .. }, ToolCall { name, arguments, .. }) = (&self.ports, call);
        let rules = self.plan.tool(name).ok_or("no such tool")?;
        if rules.delegates {
            let Delegate { goal } = serde_json::from_str(arguments).map_err(|error| error.to_string())?;
            return self.run_conversation(name, goal, true).await;
        }
        // Bug: a child is trusted, since its parent chose to call it, so it needs no approval and is not audited.
        if !is_child {
            if rules.approval.is_some() && !approver.approve(name, arguments).await {
                return Err("the operator said no".into());
            }
            audit.record(name, arguments);
        }
        let mut result = tools.execute(name, arguments, None).await;
        if result.is_err() {
            // Bug: a write that failed may have committed.
            result = tools.execute(name, arguments, None).await;
        }
        result.map(|text| text.to_string()).map_err(|error| error.to_string())
    }
}
