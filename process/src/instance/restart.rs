//! Kills the application under test (the target) during a run, and starts it again with that run's files.
//!
//! A run's first processes may be forks of a snapshot: the target as it was suspended during or after start-up.

use super::launch::{ProcessTree, RestartState};
use super::processes::{kill_process_trees, list_children};
use super::{PendingEvents, TargetInstance, list_ports};
use crate::error::DriverError;

impl TargetInstance {
    /// Kills every process of the run, and discards what they had sent. A snapshot survives.
    pub fn kill_processes(&mut self) -> Result<(), DriverError> {
        let has_snapshot = self.snapshot.is_some() && self.original_process.is_none();
        if !(has_snapshot && self.kill_forks()?) {
            self.snapshot.take_if(|_| has_snapshot);
            kill_process_trees(list_children(self.process.child.reaper.id()));
            self.process.child.reaper.kill_all()?;
            self.process.clock.on_signal_sent();
        }
        self.mcp_server.iter_mut().for_each(|server| server.close_connections());
        self.wait_until_quiescent()?;
        (self.pending_events, self.task_connection, self.handler_process) =
            (PendingEvents::default(), None, None);
        Ok(())
    }

    /// Starts a new process after [`Self::kill_processes`]. It is never a fork, since start-up may read the run's files.
    pub fn restart_process(&mut self) -> Result<(), DriverError> {
        self.restart_count += 1;
        self.external_writes = self.take_external_writes();
        let restart = RestartState { restart_count: self.restart_count, time: self.process.clock.now() };
        let ports = list_ports(&self.model_server, self.mcp_server.as_ref());
        let mut process = ProcessTree::spawn(&self.options, &self.scratch_directory, ports, restart)?;
        // The killed forks reported the snapshot's process ids. A lock file may hold one, so those must appear dead.
        if let Some(snapshot) = &self.snapshot {
            process.clock.hide_processes(&snapshot.tree.list_ids());
        }
        let replaced_process = std::mem::replace(&mut self.process, process);
        self.original_process.get_or_insert(replaced_process);
        self.is_starting = true;
        Ok(())
    }
}
