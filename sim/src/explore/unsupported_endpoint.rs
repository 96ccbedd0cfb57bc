//! An endpoint that the mock model does not implement is a test error, and never a finding about the target (the
//! application under test).

use stormlab_ports::Status;

use crate::run::Run;
use crate::target::TargetError;
use crate::trace::Event;

/// Fails if `run` may have failed because the target requested an endpoint that the mock model does not serve.
///
/// A target may tolerate the 404, so in a run with injected faults the failure has to quote the endpoint.
pub(super) fn check_endpoints(run: &Run) -> Result<(), TargetError> {
    let has_no_script = run.iter_applied_entries().next().is_none();
    for (endpoint, &request_time) in &run.unsupported_endpoints {
        let failed_outcomes = run.trace.outcomes().filter(|(.., outcome)| outcome.status == Status::Failed);
        let crashes = run.trace.iter_events().filter_map(|(position, event)| match event {
            Event::Crash(message) => Some((position, &message[..])),
            _ => None,
        });
        let failure = (failed_outcomes.map(|(_, end, outcome)| (end, &outcome.text[..])).chain(crashes))
            .find(|(position, text)| {
                position.time >= request_time && (has_no_script || text.contains(endpoint))
            });
        if failure.is_some() || has_no_script && run.iter_model_calls().next().is_none() {
            return Err(TargetError::new(format!(
                "the target requested {endpoint}, which the mock model does not serve. Switch that feature off for \
                 the test, or answer the request in the target"
            )));
        }
    }
    Ok(())
}
