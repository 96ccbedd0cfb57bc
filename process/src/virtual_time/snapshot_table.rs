//! The simulator's side of the shared tables that describe a snapshot's processes and their forks. A snapshot is the
//! application's suspended processes, each of which is forked for every test run.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;

use super::CopyStep;
use crate::shared_memory::shared::{Shared, UNUSED_ID, copy_kind};

impl Shared {
    /// Lists `processes` as the snapshot, with no fork.
    pub(super) fn set_snapshot_processes(&self, processes: &[i32]) {
        self.snapshot_process_count.store(processes.len(), SeqCst);
        for (snapshot, &id) in self.snapshot_processes().iter().zip(processes) {
            snapshot.id.store(id, SeqCst);
        }
    }

    /// Makes `processes`, and any process groups that they lead, appear to have exited.
    pub(super) fn hide_processes(&self, processes: &[i32]) {
        self.set_snapshot_processes(processes);
        for (snapshot, &id) in self.snapshot_processes().iter().zip(processes) {
            snapshot.fork_id.store(-1, SeqCst);
            snapshot.group_id.store(id, SeqCst);
            snapshot.fork_group_id.store(UNUSED_ID, SeqCst);
        }
    }

    pub(super) fn clear_forks(&self) {
        for snapshot in self.snapshot_processes() {
            snapshot.fork_id.store(0, SeqCst);
            snapshot.fork_group_id.store(0, SeqCst);
            snapshot.is_reaped.store(false, SeqCst);
        }
    }

    pub(super) fn get_fork(&self, process: i32) -> Option<Result<i32, ExitStatus>> {
        let snapshot = self.find_snapshot_process(process)?;
        match snapshot.fork_id.load(SeqCst) {
            0 => None,
            ..0 => Some(Err(ExitStatus::from_raw(snapshot.exit_status.load(SeqCst)))),
            fork => Some(Ok(fork)),
        }
    }

    /// Stores the `steps` by which the next fork replaces its inherited descriptors with private copies.
    pub(super) fn set_copy_steps(&self, steps: &[CopyStep]) {
        self.copy_step_count.store(steps.len(), SeqCst);
        for (shared_step, &step) in self.copy_steps.iter().zip(steps) {
            let (kind, descriptor, operand, flags, data) = match step {
                CopyStep::ChannelEnd { descriptor, is_listener: false } => {
                    (copy_kind::CHANNEL_END, descriptor, 0, 0, 0)
                }
                CopyStep::ChannelEnd { descriptor, is_listener: true } => {
                    (copy_kind::LISTENER, descriptor, 0, 0, 0)
                }
                CopyStep::EventCounter { descriptor, flags, count } => {
                    (copy_kind::EVENT_COUNTER, descriptor, 0, flags, count)
                }
                CopyStep::ProcessHandle { descriptor, flags, process } => {
                    (copy_kind::PROCESS_HANDLE, descriptor, process, flags, 0)
                }
                CopyStep::Epoll { descriptor } => (copy_kind::EPOLL, descriptor, 0, 0, 0),
                CopyStep::EpollEntry { descriptor, monitored_descriptor, events, data } => {
                    (copy_kind::EPOLL_ENTRY, descriptor, monitored_descriptor, events, data)
                }
            };
            shared_step.kind.store(kind, SeqCst);
            shared_step.descriptor.store(descriptor, SeqCst);
            shared_step.operand.store(operand, SeqCst);
            shared_step.flags.store(flags, SeqCst);
            shared_step.data.store(data, SeqCst);
        }
    }
}
