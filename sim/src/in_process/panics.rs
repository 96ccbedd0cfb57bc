//! Captures the panics of a run. Only a panic hook sees those of detached tasks.

use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::{Arc, Once};

use super::run_state::SharedRunState;

/// Runs `work` with `state` as this thread's run, and records each panic in it. Any other panic is printed as usual.
pub(super) fn capture_panics(state: &Arc<SharedRunState>, work: impl FnOnce()) {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !SharedRunState::current().is_some_and(|state| state.try_record_panic(describe_panic(panic))) {
                previous_hook(panic);
            }
        }));
    });
    SharedRunState::set_current(Some(state.clone()));
    // The hook has already recorded any panic that unwinds this far.
    let _ = panic::catch_unwind(AssertUnwindSafe(work));
    SharedRunState::set_current(None);
}

fn describe_panic(panic: &PanicHookInfo<'_>) -> String {
    let location = panic.location().map(|location| format!(" at {}:{}", location.file(), location.line()));
    format!("panic{}: {}", location.unwrap_or_default(), panic.payload_as_str().unwrap_or("no message"))
}
