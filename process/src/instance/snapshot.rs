//! A snapshot is the suspended processes of the application under test (the target). Each run gets a fork of each, so
//! that the start-up before the snapshot runs only once.

use std::os::fd::OwnedFd;
use std::process::ExitStatus;

use stormlab_sim::Clock;

use super::channels::{Channel, SPAWN_LOCK, send_descriptors};
use super::directory_snapshot::DirectorySnapshot;
use super::processes::{count_threads, kill_process_trees, list_children};
use super::tree_state::{SnapshotPoint, TreeState};
use super::{PendingEvents, TargetInstance};
use crate::error::DriverError;
use crate::protocol::DriverMessage;

/// How many of start-up's pauses are examined.
const MAX_PAUSE_COUNT: u32 = 200;

/// When to take a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotPolicy {
    /// When the target is ready for tasks.
    WhenReady,
    /// Take none, and find the points at which one could be taken.
    Search,
    /// At this pause of start-up, counted from 1. Start-up pauses before it creates a socket, a pipe or a database file.
    AtPause(u32),
    Never,
}

impl SnapshotPolicy {
    pub(super) fn count_pauses(self) -> u32 {
        match self {
            Self::Search => MAX_PAUSE_COUNT,
            Self::AtPause(number) => number,
            Self::WhenReady | Self::Never => 0,
        }
    }
}

/// The points of start-up so far at which a snapshot could be taken.
#[derive(Clone, Copy, Default)]
pub struct SnapshotSearch {
    pause_count: u32,
    pub last_pause: Option<u32>,
    /// The last usable pause at which the target had no child processes.
    pub last_pause_without_helpers: Option<u32>,
    pub is_usable_when_ready: bool,
}

pub(super) struct ProcessSnapshot {
    pub point: SnapshotPoint,
    pub tree: TreeState,
    /// The number of messages in `startup_messages` (tool lists and failed assertions) that preceded the snapshot.
    startup_message_count: usize,
    /// The scratch directory as start-up left it.
    files: DirectorySnapshot,
    _port_reservations: Vec<OwnedFd>,
}

impl TargetInstance {
    /// Makes a snapshot of `process`, which is ready for tasks, if its forks would be complete and independent.
    ///
    /// On the virtual clock the `LD_PRELOAD` library suspends the process, so that all forks start from the same heap.
    /// On the real clock its instrumentation library (the probe) forks.
    pub(super) fn try_create_snapshot(
        &mut self,
        process: i32,
        point: SnapshotPoint,
    ) -> Result<bool, DriverError> {
        match self.options.snapshot_policy {
            SnapshotPolicy::Search => {
                self.snapshot_search.is_usable_when_ready =
                    self.capture_forkable_tree(process, point).is_some()
            }
            SnapshotPolicy::WhenReady => {
                if let Some(tree) = self.capture_forkable_tree(process, point) {
                    return self.create_snapshot(point, tree).map(|()| true);
                }
            }
            SnapshotPolicy::AtPause(_) | SnapshotPolicy::Never => {}
        }
        Ok(false)
    }

    /// Returns the state of `process` and its helper processes, if their forks would be complete and independent.
    fn capture_forkable_tree(&mut self, process: i32, point: SnapshotPoint) -> Option<TreeState> {
        let tree = TreeState::capture(process, self.process.child.reaper.id(), point)?;
        let copy_step_count = tree.members.iter().map(|member| member.copy_steps.len()).max()?;
        let is_forkable = match self.options.clock_kind {
            Clock::Virtual => self.process.clock.can_create_snapshot(&tree.list_ids(), copy_step_count),
            Clock::Real => tree.members.len() == 1 && copy_step_count == 0 && count_threads(process) == 1,
        };
        (is_forkable && self.pending_events.is_empty()).then_some(tree)
    }

    fn create_snapshot(&mut self, point: SnapshotPoint, mut tree: TreeState) -> Result<(), DriverError> {
        self.process.clock.park_threads(&tree.list_ids());
        self.wait_until_blocked()?;
        self.process.clock.begin_snapshot(&tree.list_ids());
        for member in &tree.members {
            self.process.clock.suspend_process(member.id, &member.copy_steps);
            self.wait_until_blocked()?;
        }
        let _port_reservations =
            tree.channels.values().filter_map(Channel::reserve_port).collect::<Result<_, _>>()?;
        tree.drain_pipes()?;
        self.process.child.stdout.keep_as_prefix();
        let files = DirectorySnapshot::capture(self.scratch_directory.root())?;
        self.snapshot = Some(ProcessSnapshot {
            point,
            tree,
            startup_message_count: self.startup_messages.len(),
            files,
            _port_reservations,
        });
        Ok(())
    }

    /// Lets `process` continue from a pause of start-up: as a fork, if the snapshot is to be taken here.
    pub(super) fn continue_from_pause(&mut self, process: i32) -> Result<(), DriverError> {
        self.snapshot_search.pause_count += 1;
        let (pause_number, policy) = (self.snapshot_search.pause_count, self.options.snapshot_policy);
        // `process` must be the command itself, because its fork's exit is reported as the command's. It must not have
        // written outside the run's files, because the scenario's `target.reset` command may undo that write.
        self.external_writes = self.take_external_writes();
        let is_usable = self.is_starting
            && list_children(self.process.child.reaper.id()) == [process]
            && self.external_writes.is_empty()
            && (policy == SnapshotPolicy::Search || policy == SnapshotPolicy::AtPause(pause_number));
        match is_usable.then(|| self.capture_forkable_tree(process, SnapshotPoint::Pause)).flatten() {
            Some(tree) if policy == SnapshotPolicy::Search => {
                self.snapshot_search.last_pause = Some(pause_number);
                if tree.members.len() == 1 {
                    self.snapshot_search.last_pause_without_helpers = Some(pause_number);
                }
            }
            Some(tree) => {
                self.create_snapshot(SnapshotPoint::Pause, tree)?;
                return self.fork_snapshot().map(drop);
            }
            None => {}
        }
        let clock = &mut self.process.clock;
        clock.advance(clock.now(), clock.now()).map(drop)
    }

    /// Starts a fork of the snapshot, if there is one, and returns where it continues from.
    pub(super) fn fork_snapshot(&mut self) -> Result<Option<SnapshotPoint>, DriverError> {
        let Some(snapshot) = self.snapshot.take() else { return Ok(None) };
        let (point, result) = (snapshot.point, self.fork_processes(&snapshot));
        self.snapshot = Some(snapshot);
        if self.options.clock_kind == Clock::Virtual {
            self.handler_process = self.get_main_fork().map(|fork| fork.unwrap_or_default());
            self.record_fork_exit();
        }
        result.map(|()| Some(point))
    }

    fn fork_processes(
        &mut self,
        ProcessSnapshot { point, tree, .. }: &ProcessSnapshot,
    ) -> Result<(), DriverError> {
        if let (Clock::Real, SnapshotPoint::Probe(connection_id)) = (self.options.clock_kind, point) {
            self.probe_server.send(*connection_id, &DriverMessage::Fork);
            return Ok(());
        }
        self.is_starting = *point == SnapshotPoint::Pause;
        self.process.clock.rewind_to_snapshot();
        let record_connection = |port, address| self.process.preload.record_connection(port, address);
        let (channels, spawn_lock) = (tree.channels.values(), SPAWN_LOCK.lock());
        let ends =
            channels.map(|channel| channel.create_ends(record_connection)).collect::<Result<Vec<_>, _>>()?;
        for member in &tree.members {
            send_descriptors(
                &self.scratch_directory.build_receiver_path(member.id),
                &member.select_ends(&ends),
            )?;
        }
        drop((ends, spawn_lock));
        for member in &tree.members {
            self.process.clock.fork_process(member.id, &member.copy_steps);
            self.wait_until_blocked()?;
        }
        Ok(())
    }

    /// The id of the fork of the snapshot's main process, or its exit status once it has exited.
    fn get_main_fork(&self) -> Option<Result<i32, ExitStatus>> {
        let snapshot = self.snapshot.as_ref().filter(|_| self.original_process.is_none())?;
        self.process.clock.get_fork(snapshot.tree.main_process)
    }

    /// Adds the exit of the main process's fork to the pending events, once.
    pub(super) fn record_fork_exit(&mut self) {
        if let Some(Err(status)) = self.handler_process.and(self.get_main_fork()) {
            (self.pending_events.exit, self.handler_process) = (Some(status), None);
        }
    }

    /// Kills the snapshot's forks and their descendants. Returns whether the snapshot survives.
    pub(super) fn kill_forks(&mut self) -> Result<bool, DriverError> {
        let Some(ids) = self.snapshot.as_ref().map(|snapshot| snapshot.tree.list_ids()) else {
            return Ok(false);
        };
        let list_forks = |instance: &Self| -> Vec<_> {
            let forks = ids.iter().filter_map(|&id| instance.process.clock.get_fork(id)?.ok());
            forks.chain(instance.handler_process).collect()
        };
        kill_process_trees(list_forks(self));
        self.process.clock.on_signal_sent();
        self.process.clock.set_preemption(None);
        loop {
            // Only a snapshot process can report that its fork has exited.
            if !self.snapshot.as_ref().is_some_and(|snapshot| snapshot.tree.is_alive()) {
                return Ok(false);
            } else if list_forks(self).is_empty() {
                return Ok(self.process.child.reaper.kill_orphans()?);
            }
            self.wait_until_quiescent()?;
        }
    }

    /// Kills the run's processes and undoes its changes. Returns whether a snapshot can start the next run from the
    /// same initial state.
    pub fn reset_for_next_run(&mut self) -> Result<bool, DriverError> {
        let Some(ProcessSnapshot { point, startup_message_count, .. }) = self.snapshot else {
            return Ok(false);
        };
        if let Some(original_process) = self.original_process.take() {
            (self.process, self.handler_process) = (original_process, None);
        }
        if !self.kill_forks()? {
            return Ok(false);
        }
        self.process.child.clear_output()?;
        self.model_server.reset();
        self.mcp_server.iter_mut().for_each(|server| server.close_connections());
        self.wait_until_quiescent()?;
        self.process.preload.take_refused_address();
        (self.pending_events, self.restart_count, self.preempts_threads) =
            (PendingEvents::default(), 0, false);
        // The next fork would receive any commands that the last fork left unread.
        let is_drained = match point {
            SnapshotPoint::Probe(connection_id) => self.probe_server.is_drained(connection_id),
            SnapshotPoint::Service => true,
            SnapshotPoint::Pause => {
                self.startup_messages.truncate(startup_message_count);
                true
            }
        };
        self.task_connection = None;
        let Some(snapshot) = &self.snapshot else { return Ok(false) };
        let is_restored =
            is_drained && snapshot.tree.has_original_file_offsets() && snapshot.files.restore()?;
        self.process.preload.refresh_overlay(&self.scratch_directory);
        Ok(is_restored)
    }
}
