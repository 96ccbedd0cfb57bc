//! Deterministic simulation testing for agent runtimes.
//!
//! This agent asks before it restarts a service. It has a bug that lets it restart a service after a denial.
//!
//! ```
//! use stormlab::ports::{Message, ModelError, Request};
//! use stormlab::{Lab, Ports, Task};
//!
//! async fn agent(task: Task, ports: Ports) -> Result<String, ModelError> {
//!     let tools = vec![ports.tools.describe("restart")];
//!     let mut request = Request { messages: vec![Message::User(task.input)], tools, ..Request::default() };
//!     let mut allowed = false;
//!     loop {
//!         let reply = ports.model.complete(&request).await?;
//!         if reply.calls.is_empty() {
//!             return Ok(reply.text.to_string());
//!         }
//!         request.messages.push((&reply).into());
//!         for call in reply.calls {
//!             allowed |= ports.approver.approve(&call.name, &call.arguments).await;
//!             let text = match allowed {
//!                 true => ports.tools.execute(&call.name, &call.arguments, None).await.unwrap_or_else(|e| e.0),
//!                 false => "Refused.".into(),
//!             };
//!             request.messages.push(Message::Result { call: call.id, text });
//!         }
//!     }
//! }
//!
//! let report = Lab::new("tools: {restart: {approval: required}}".parse()?).run_fn(agent);
//! assert!(report.findings.iter().any(|finding| finding.check() == "approval-bypass"));
//! # Ok::<(), stormlab::ScenarioError>(())
//! ```
//!
//! The agent never resets `allowed`. Stormlab simulates the model, the tools and the approver, finds a run in which a
//! denial follows an approval, and shrinks it to those two decisions. In a test, end with [`Report::assert_passed`],
//! which prints each finding and saves a file that replays it.
//!
//! | To | Use |
//! |---|---|
//! | declare the rules that a runtime must follow | [`Scenario`], from YAML or built in code |
//! | test a runtime that keeps state between tasks | [`Runtime`] and [`Lab::run`] |
//! | test a framework that calls the model over HTTP | [`Transport`] |
//! | generate workflow plans (trees of agents) | [`strategy`] and [`Lab::run_generated`] |
//! | add a rule of your own | [`Check::new`] and [`Lab::check`] |
//!
//! Time is tokio's paused clock, so an hour of timeouts takes microseconds. Without its default features, the
//! package is this library alone.

pub use stormlab_ports::{Outcome, Ports, Runtime, Status, Task};
pub use stormlab_sim::trace::Trace;
pub use stormlab_sim::{
    Body, Cause, Check, Finding, Lab, Report, Run, Scenario, ScenarioError, Transport, Verdict, Violation,
};

/// The boundary between a runtime and its environment: requests, replies, workflow plans, and the traits (ports)
/// through which it calls the model, the tools and the approver.
pub mod ports {
    pub use stormlab_ports::{
        AgentConfig, Allocation, Approval, Approver, Audit, BoxFuture, FieldValues, Flaw, InMemoryStore,
        Limits, Memory, MemoryRecord, Message, Millis, Model, ModelError, Money, Node, Outcome, Plan, Policy,
        Ports, Rate, RecordStatus, Reply, Request, Required, Review, Runtime, Status, StopReason, Store,
        Supervise, Task, Text, ToolCall, ToolChoice, ToolConfig, ToolDef, ToolError, Tools, Usage,
        VerdictPhrases, WriteStatus,
    };

    /// The tools through which a model controls a workflow plan: to delegate, review a draft, add sub-goals or request
    /// more budget.
    pub mod control {
        pub use stormlab_ports::control::{Delegate, Dispatch, Expand, Flow, RequestBudget, Verdict};
    }
}

/// The parts of a [`Scenario`], for building one in code.
pub mod scenario {
    pub use stormlab_mock_model::Price;
    pub use stormlab_mock_model::script::{
        Action, ApprovalFault, Arguments, Behaviour, Fault, Injection, InterruptionPoint, ModelFault,
        ModelOverride, Replies, ReplyFault, ScriptEntry, ScriptedCall, ScriptedReply, Selector, ToolFault,
        TransportFault,
    };
    pub use stormlab_sim::scenario::{
        Acceptance, Count, EventKind, Expectation, ExpectedOutcome, HttpProtocol, HttpService,
        OutcomeGuarantee, Pattern, Replay, TargetCommand, TaskSpec,
    };
}

/// proptest strategies for generated workflow plans.
pub mod strategy {
    pub use stormlab_sim::strategy::Plans;
}

/// The records of a [`Trace`], and of the [`Run`] that attributes them to agents and tasks. Custom checks read these.
pub mod trace {
    pub use stormlab_mock_model::Marker;
    pub use stormlab_sim::data_flow::{
        MarkerIndex, MarkerLocation, MarkerObservation, MarkerSource, MarkerSourceKind,
    };
    pub use stormlab_sim::run::{
        ApprovalRequest, Budget, BudgetUsage, Confidence, Conversation, Execution, ModelCall,
        OriginalToolCall, ParentEdge, RuleMatch, TaskActivity, TaskUsage, ToolCallRecord, ToolInvocation,
        ToolResult,
    };
    pub use stormlab_sim::trace::{
        Event, EventPosition, MemoryWrite, Operation, OperationKind, OperationState, OperationStatus,
        Payload, TaskRecord, TerminationReason, ToolArguments, Trace,
    };
    pub use stormlab_sim::{AgentIdentity, ConversationId, OperationId, TaskId, ToolCallId};
}

/// The parts of a [`Report`], and renderings of a run.
pub mod report {
    pub use stormlab_sim::RunStatistics;
    pub use stormlab_sim::report::{Bar, Chart, FindingGroup, Suppression, Timeline, Track};
}

/// The types for running another kind of application under test (target) in the simulated environment (`World`), and
/// for splitting an exploration between machines.
pub mod driver {
    pub use stormlab_mock_model::ResponseEvent;
    #[cfg(feature = "cli")]
    pub use stormlab_process::ProcessTarget;
    pub use stormlab_sim::{
        Clock, CompiledScenario, DriverCommand, InProcess, Progress, RunId, Shard, Target, TargetError,
        TargetErrorKind, ToolDirective, World,
    };
}
