//! Stormlab's scenarios, simulated environment (`world`), checks and search for failing runs (`explore`).
//!
//! A [`Lab`] runs the seeds of a [`Scenario`] against a [`Target`]. In each [`Run`], a [`World`] simulates
//! everything around the target (the application under test) and records a [`Trace`](trace::Trace), on which each
//! [`Check`] is evaluated. A failure is shrunk into a [`Finding`] of the [`Report`].

mod attribution;
mod checks;
mod clock;
mod coverage;
pub mod data_flow;
mod default_limits;
mod explore;
mod ids;
mod in_process;
mod parallel;
pub mod report;
pub mod run;
pub mod scenario;
mod scenario_file;
mod secrets;
mod stateless_mock_model;
pub mod strategy;
mod suggest;
mod target;
pub mod trace;
mod world;

pub use checks::{Cause, Check, Violation};
pub use clock::Clock;
pub use coverage::RunStatistics;
pub use default_limits::{DEFAULT_DEPTH_LIMIT, DEFAULT_TURN_LIMIT};
pub use explore::{Lab, Progress, Shard};
pub use ids::{ConversationId, OperationId, TaskId, ToolCallId};
pub use in_process::{Body, InProcess, Transport};
pub use report::{Finding, Report, Verdict};
pub use run::Run;
pub use scenario::{AgentIdentity, CompiledScenario, Scenario, TargetCommand};
pub use scenario_file::{ScenarioError, ScenarioFile};
pub use secrets::Redactor;
pub use stateless_mock_model::StatelessMockModel;
pub use suggest::suggest_name;
pub use target::{Target, TargetError, TargetErrorKind};
pub use world::{DriverCommand, RunId, ToolDirective, World};
