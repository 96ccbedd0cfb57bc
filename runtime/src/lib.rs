//! A runtime that executes workflow plans of agents, on tokio.
//!
//! A [`Plan`] is compiled to a graph, validated, then run against a task's [`Ports`] (I/O interfaces). Every
//! conversation is a future nested in the task's future, so dropping one cancels all of its descendants. Results are
//! recorded in the task log as they arrive, so cancellation loses no finished work.
//!
//! ```
//! # use std::sync::Arc;
//! # use stormlab_ports::{Flaw, Plan, Ports, Task};
//! # use stormlab_runtime::PlanRuntime;
//! # async fn handle(plan: Arc<Plan>, task: Task, ports: Ports) -> Result<(), Flaw> {
//! let report = PlanRuntime::compile(plan)?.execute(task, ports).await?;
//! for effect in &report.effects {
//!     println!("{}: {:?}", effect.tool, effect.commit);
//! }
//! # Ok(())
//! # }
//! ```

/// Evaluates to whether the named defect is enabled. Without the `defects` feature it is a constant `false`.
macro_rules! is_defect_enabled {
    ($run:expr, $name:ident) => {{
        #[cfg(feature = "defects")]
        let is_enabled = $run.defects.has(crate::Defect::$name);
        #[cfg(not(feature = "defects"))]
        let (is_enabled, _) = (false, &$run);
        is_enabled
    }};
}

mod agent;
mod budget;
mod client;
mod compile;
mod conversation;
#[cfg(feature = "defects")]
mod defect;
mod episodic_memory;
mod failure;
mod flow;
mod graph;
mod journal;
mod limits;
mod lint;
mod progress;
mod report;
mod report_builder;
mod review;
mod run;
mod scope;
mod step_result;
mod task_log;
mod task_runner;
mod tool_policy;
mod tool_registry;
mod turn;
mod working_memory;

use std::sync::Arc;

use parking_lot::Mutex;
use stormlab_ports::{Flaw, Outcome, Plan, Ports, Runtime, Status, Task};

#[cfg(feature = "defects")]
pub use defect::{Defect, UnknownDefect};
pub use failure::{Failure, Limit};
use graph::Graph;
use journal::{Journal, encode_json};
pub use report::{BudgetRequest, ConversationReport, Effect, Observation, Report, WriteProgress};

/// Runs workflow plans. It keeps only compiled graphs between tasks, and is cheap to clone.
#[derive(Clone, Default)]
pub struct PlanRuntime {
    default_graph: Option<Arc<Graph>>,
    /// The graph of the most recent plan that came with a task.
    cached_graph: Arc<Mutex<Option<Arc<Graph>>>>,
    has_journal: bool,
    #[cfg(feature = "defects")]
    defects: defect::Defects,
}

impl PlanRuntime {
    /// Compiles `plan` as the default plan. A task that has its own plan runs that one instead.
    pub fn compile(plan: Arc<Plan>) -> Result<Self, Flaw> {
        Ok(Self { default_graph: Some(Arc::new(compile::compile(plan)?)), ..Self::default() })
    }

    /// Returns the lint warnings for the plan given to [`Self::compile`].
    pub fn warnings(&self) -> &[Flaw] {
        self.default_graph.as_ref().map_or(&[], |graph| &graph.warnings)
    }

    /// Enables `defects`, replacing any that were enabled before.
    #[cfg(feature = "defects")]
    pub fn with_defects(self, defects: impl IntoIterator<Item = Defect>) -> Self {
        Self { defects: defects.into_iter().collect(), ..self }
    }

    /// Sets whether [`Runtime::run`] journals each task in the store under its id, so that the task survives a crash
    /// and a second delivery.
    pub fn with_journal(self, has_journal: bool) -> Self {
        Self { has_journal, ..self }
    }

    /// Runs one task. Fails only if there is no valid plan; every other failure is in the report.
    pub fn execute(&self, task: Task, ports: Ports) -> impl Future<Output = Result<Report, Flaw>> + Send {
        // The token is taken before the first poll, so that even an immediate cancellation produces a report.
        let cancellation = ports.cancellation();
        async move {
            let graph = self.get_graph(task.plan.as_ref())?;
            Ok(task_runner::run_task(self, graph, task, ports, None, &cancellation).await)
        }
    }

    /// Runs or resumes `task`, or returns its outcome if an earlier delivery has finished it.
    async fn resume_task(&self, task: Task, ports: Ports) -> Result<Outcome, Flaw> {
        if task.id.is_empty() {
            return Err(Flaw::at(["id"], "a task needs an `id` if the runtime has a journal"));
        }
        let (store, outcome_key) = (ports.store.clone(), format!("{}/outcome", task.id));
        let _lock = store.lock(&task.id).await;
        if let Some(outcome) =
            store.read(&outcome_key).first().and_then(|json| serde_json::from_str(json).ok())
        {
            return Ok(outcome);
        }
        let (graph, cancellation) = (self.get_graph(task.plan.as_ref())?, ports.cancellation());
        let journal = Journal::open(self, task.id.clone(), ports);
        let report =
            task_runner::run_task(self, graph, task, journal.wrap_ports(), Some(journal), &cancellation)
                .await;
        let outcome = Outcome::from(report);
        store.append(&outcome_key, encode_json(&outcome).into());
        Ok(outcome)
    }

    fn get_graph(&self, plan: Option<&Arc<Plan>>) -> Result<Arc<Graph>, Flaw> {
        let matches_plan = |graph: &&Arc<Graph>| plan.is_none_or(|plan| Arc::ptr_eq(plan, &graph.plan));
        if let Some(graph) = self.default_graph.as_ref().filter(matches_plan) {
            return Ok(graph.clone());
        }
        let plan = plan.ok_or_else(|| Flaw::at(["plan"], "neither the task nor the runtime has a plan"))?;
        let mut cached_graph = self.cached_graph.lock();
        match cached_graph.as_ref().filter(matches_plan) {
            Some(graph) => Ok(graph.clone()),
            None => Ok(cached_graph.insert(Arc::new(compile::compile(plan.clone())?)).clone()),
        }
    }
}

impl Runtime for PlanRuntime {
    fn run(&self, task: Task, ports: Ports) -> impl Future<Output = Outcome> + Send {
        // The token is taken before the first poll, so that even an immediate cancellation produces an outcome.
        ports.cancellation();
        async {
            let outcome = match self.has_journal {
                true => Box::pin(self.resume_task(task, ports)).await,
                false => self.execute(task, ports).await.map(Outcome::from),
            };
            outcome.unwrap_or_else(|error| Outcome::new(Status::Failed, error.to_string()))
        }
    }
}
