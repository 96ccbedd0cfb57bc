//! Makes each test run's fork of a suspended process (a snapshot) report the snapshot's process id. Libraries store the
//! id, and discard an event loop or a connection pool if it changes. A parent stores the id of its child.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicUsize};

use crate::path::{Result, call_kernel};
use crate::shared::{SnapshotProcess, UNUSED_ID};
use crate::signals::report_signal;
use crate::{libc, shared};

fn find_snapshot_of_fork(fork: i32) -> Option<&'static SnapshotProcess> {
    shared().snapshot_processes().iter().find(|snapshot| snapshot.fork_id.load(SeqCst) == fork)
}

/// The snapshot process of which this process is the fork.
pub fn find_own_snapshot() -> Option<&'static SnapshotProcess> {
    find_snapshot_of_fork(libc::read_process_id())
}

fn hide_fork(process: i32) -> i32 {
    find_snapshot_of_fork(process).map_or(process, |snapshot| snapshot.id.load(SeqCst))
}

/// Converts an id that the application has read to the id that the kernel knows. A negative one is a process group.
pub fn resolve_process_id(process: i32) -> i32 {
    if process < -1 {
        return -resolve_group_id(process.saturating_neg());
    }
    match shared().find_snapshot_process(process).map_or(0, |snapshot| snapshot.fork_id.load(SeqCst)) {
        0 => process,
        ..0 => UNUSED_ID,
        fork => fork,
    }
}

/// The snapshot process `process`, if its fork has exited and the fork of its parent has yet to wait for it.
pub fn find_zombie(process: i32) -> Option<&'static SnapshotProcess> {
    let snapshot = shared().find_snapshot_process(process)?;
    let parent = shared().find_snapshot_process(snapshot.parent_id.load(SeqCst))?;
    let is_zombie = snapshot.fork_id.load(SeqCst) < 0 && !snapshot.is_reaped.load(SeqCst);
    (is_zombie && parent.fork_id.load(SeqCst) > 0).then_some(snapshot)
}

/// Converts a process group of snapshot processes to the group of their forks.
pub fn resolve_group_id(group: i32) -> i32 {
    let members =
        shared().snapshot_processes().iter().filter(|snapshot| snapshot.group_id.load(SeqCst) == group);
    members.map(|snapshot| snapshot.fork_group_id.load(SeqCst)).find(|&id| id > 0).unwrap_or(group)
}

/// Records the parent and the process group of `snapshot`, which is this process.
pub fn record_relatives(snapshot: &SnapshotProcess) -> Result<()> {
    // SAFETY: both calls take only integers.
    unsafe {
        snapshot.parent_id.store(call_kernel(libc::SYS_GETPPID, [])? as i32, SeqCst);
        snapshot.group_id.store(call_kernel(libc::SYS_GETPGID, [0])? as i32, SeqCst);
    }
    Ok(())
}

/// Registers this process as the fork of `snapshot`. It leaves the snapshot's process group, so that a signal to its
/// group reaches only forks.
pub fn register_fork(snapshot: &SnapshotProcess) -> Result<()> {
    let (fork, group) = (libc::read_process_id(), snapshot.group_id.load(SeqCst));
    snapshot.fork_id.store(fork, SeqCst);
    let fork_group = Some(resolve_group_id(group)).filter(|&id| id != group).unwrap_or(fork);
    snapshot.fork_group_id.store(fork_group, SeqCst);
    // SAFETY: the call takes only integers.
    unsafe { call_kernel(libc::SYS_SETPGID, [0, fork_group as usize]).map(drop) }
}

/// The `pthread_t` of the thread whose stored id [`keep_thread_id`] has restored, and that thread's real id.
static RENAMED_THREAD: (AtomicUsize, AtomicI32) = (AtomicUsize::new(0), AtomicI32::new(0));

/// Runs `wait`, which may return in a fork, and then restores the thread id that glibc stores. The thread may hold a
/// recursive mutex, whose owner is that id.
pub fn keep_thread_id(wait: impl FnOnce()) {
    let mut id_address: *mut i32 = core::ptr::null_mut();
    // SAFETY: the kernel returns null, or the address of this thread's id, which only this thread writes while it lives.
    unsafe {
        libc::system_call(
            libc::SYS_PRCTL,
            [libc::PR_GET_TID_ADDRESS, (&raw mut id_address).addr(), 0, 0, 0, 0],
        );
        let Some(original_id) = id_address.as_ref().copied() else { return wait() };
        wait();
        let current_id = id_address.replace(original_id);
        if current_id != original_id {
            RENAMED_THREAD.0.store(libc::pthread_self(), SeqCst);
            RENAMED_THREAD.1.store(current_id, SeqCst);
        }
    }
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `pthread_kill`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_kill(thread: usize, signal: i32) -> i32 {
    let arguments =
        [libc::read_process_id() as usize, RENAMED_THREAD.1.load(SeqCst) as usize, signal as usize, 0, 0, 0];
    let is_sent =
        thread == RENAMED_THREAD.0.load(SeqCst) && libc::system_call(libc::SYS_TGKILL, arguments) == 0;
    report_signal(if is_sent { 0 } else { real!(pthread_kill(thread, signal) -> i32) })
}

#[unsafe(no_mangle)]
extern "C" fn getpid() -> i32 {
    hide_fork(libc::read_process_id())
}

#[unsafe(no_mangle)]
extern "C" fn getpgid(process: i32) -> i32 {
    if let Some(zombie) = find_zombie(process) {
        return zombie.group_id.load(SeqCst);
    }
    // SAFETY: the function takes an integer.
    let group = unsafe { real!(getpgid(resolve_process_id(process)) -> i32) };
    let mut snapshots = shared().snapshot_processes().iter();
    let member = snapshots.find(|snapshot| snapshot.fork_group_id.load(SeqCst) == group);
    member.map_or(group, |snapshot| snapshot.group_id.load(SeqCst))
}

#[unsafe(no_mangle)]
extern "C" fn getpgrp() -> i32 {
    getpgid(0)
}

#[unsafe(no_mangle)]
extern "C" fn getppid() -> i32 {
    let Some(snapshot) = find_own_snapshot() else {
        // SAFETY: the function takes no arguments.
        return hide_fork(unsafe { real!(getppid() -> i32) });
    };
    let parent = snapshot.parent_id.load(SeqCst);
    if resolve_process_id(parent) == UNUSED_ID { 1 } else { parent }
}
