//! Injectable defects, modelled on production bugs. Each is an `is_defect_enabled!` condition at the site of the bug.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use stormlab_ports::Message;

macro_rules! defects {
    ($($variant:ident $name:literal $check:literal $description:literal)*) => {
        /// A known bug that can be enabled in the runtime.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Defect {
            $(#[doc = $description] $variant,)*
        }

        impl Defect {
            /// Every defect.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// Returns the name that `--defect` accepts.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// Returns a one-line description of the bug.
            pub fn description(self) -> &'static str {
                [$($description),*][self as usize]
            }

            /// Returns the id of the check that detects the bug.
            pub fn check_id(self) -> &'static str {
                [$($check),*][self as usize]
            }
        }
    };
}

defects! {
    UngovernedChild    "ungoverned-child"     "approval-bypass"    "a child's tools skip approval, audit and quotas"
    UngovernedFallback "ungoverned-fallback"  "approval-bypass"    "a fallback branch's tools skip approval, audit and quotas"
    ApprovalReused     "approval-reused"      "approval-bypass"    "an approval is cached by tool name"
    UnauditedChild     "unaudited-child"      "audit-gap"          "children skip the audit"
    RateLimitPerAgent  "rate-limit-per-agent" "budget-overrun"     "each agent counts a tool's calls for itself"
    GenericWiring      "generic-wiring"       "crash"              "a parallel node is compiled as a sequence, so its join panics"
    EarlyJoin          "early-join"           "control-flow"       "the join does not wait for the last branch"
    NoStepDeadline     "no-step-deadline"     "hang"               "steps inherit only the plan's deadline"
    DividedDeadline    "divided-deadline"     "crash"              "steps divide the remaining time, starving the last"
    DetachedChildren   "detached-children"    "orphan-work"        "cancellation does not reach children"
    SharedClient       "shared-client"        "state-leak"         "concurrent agents share one history"
    UnscopedMemory     "unscoped-memory"      "state-leak"         "memory ignores the user"
    ChildCanDelegate   "child-can-delegate"   "runaway-delegation" "children get the delegation tools"
    UnboundedChild     "unbounded-child"      "budget-overrun"     "children have no turn limit"
    LocalBudgets       "local-budgets"        "budget-overrun"     "each worker holds the whole budget"
    CheckThenCharge    "check-then-charge"    "budget-overrun"     "concurrent workers all pass the budget check"
    EndlessCritic      "endless-critic"       "oscillation"        "review has no progress test or bound"
    EndlessSupervisor  "endless-supervisor"   "oscillation"        "the supervisor treats worker activity as progress"
    CircularHandoff    "circular-handoff"     "oscillation"        "a cycle of handoffs has no limit"
    RawFailureMemory   "raw-failure-memory"   "memory-misuse"      "an error is stored as an ordinary memory"
    PartialAsComplete  "partial-as-complete"  "false-success"      "a required agent's failure is swallowed"
    EarlyStopAsDone    "early-stop-as-done"   "false-success"      "a worker that hit a limit is treated as finished"
    DiscardedPartials  "discarded-partials"   "lost-work"          "running out of budget discards completed results"
    BlindRetry         "blind-retry"          "duplicate-effect"   "a write whose outcome is unknown is retried"
    SilentEffects      "silent-effects"       "unreported-effect"  "a cancelled task omits its side effects"
    JournalAfterEffect "journal-after-effect" "duplicate-effect"   "a write is journaled only once it returns, so a restart repeats it"
    ResumeApproves     "resume-approves"      "approval-bypass"    "a restart treats a pending approval request as approved"
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The error for a name that matches no [`Defect`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no defect `{0}`; choose from {names}", names = Defect::ALL.map(Defect::name).join(", "))]
pub struct UnknownDefect(String);

impl FromStr for Defect {
    type Err = UnknownDefect;

    fn from_str(name: &str) -> Result<Self, UnknownDefect> {
        Self::ALL.into_iter().find(|defect| defect.name() == name).ok_or_else(|| UnknownDefect(name.into()))
    }
}

type History = Mutex<Vec<Message>>;

const _: () = assert!(Defect::ALL.len() <= u32::BITS as usize, "`enabled_bits` has one bit for each defect");

/// The set of defects that are enabled in one runtime.
#[derive(Default)]
pub struct Defects {
    enabled_bits: u32,
    /// The history that `shared-client` shares. It lives while any conversation is open.
    history: Arc<Mutex<Weak<History>>>,
}

impl Defects {
    pub fn has(&self, defect: Defect) -> bool {
        self.enabled_bits & (1 << defect as u32) != 0
    }

    /// Returns a copy for one task, which shares this runtime's history.
    pub fn for_task(&self) -> Self {
        Self { enabled_bits: self.enabled_bits, history: self.history.clone() }
    }

    pub fn shared_history(&self) -> SharedHistory {
        let mut history_reference = self.history.lock();
        let shared_messages = history_reference.upgrade().unwrap_or_default();
        *history_reference = Arc::downgrade(&shared_messages);
        SharedHistory { shared_messages, merged_count: 0 }
    }
}

/// A clone belongs to a new runtime: it has the same defects, but its own shared history.
impl Clone for Defects {
    fn clone(&self) -> Self {
        Self { enabled_bits: self.enabled_bits, ..Self::default() }
    }
}

impl FromIterator<Defect> for Defects {
    fn from_iter<I: IntoIterator<Item = Defect>>(defects: I) -> Self {
        Self {
            enabled_bits: defects
                .into_iter()
                .fold(0, |enabled_bits, defect| enabled_bits | (1 << defect as u32)),
            ..Self::default()
        }
    }
}

/// One client's view of the history that all open clients append to.
pub struct SharedHistory {
    shared_messages: Arc<History>,
    merged_count: usize,
}

impl SharedHistory {
    /// Appends the new `messages` to the shared history, then replaces `messages` with that history.
    pub fn merge(&mut self, messages: &mut Vec<Message>) {
        let mut shared_messages = self.shared_messages.lock();
        shared_messages.extend(messages.drain(self.merged_count..));
        messages.clone_from(&shared_messages);
        self.merged_count = shared_messages.len();
    }
}
