//! Lets a fork of a snapshot wait for the forks of the snapshot's children. The kernel does not know them as its
//! children, because each is a child of its own snapshot process.
//!
//! A snapshot is the application's suspended process tree. Each of its processes is forked for every test run.

use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::SeqCst;

use crate::libc::{self, Opaque};
use crate::locks::compute_next_poll_time;
use crate::process_ids::{find_own_snapshot, resolve_process_id};
use crate::scheduler::{self, Wait};
use crate::shared::{NO_DEADLINE, SnapshotProcess};
use crate::signals::report_signal;
use crate::{clock, shared};

const ECHILD: i32 = 10;
const SIGCHLD: i32 = 17;
const WNOHANG: i32 = 1;
const WNOWAIT: i32 = 0x0100_0000;

/// The start of a `siginfo_t` for `SIGCHLD`.
#[repr(C)]
struct ChildInfo {
    signal: i32,
    errno: i32,
    code: i32,
    _padding: i32,
    process: i32,
    user: u32,
    status: i32,
}

fn get_wait_address() -> Opaque {
    from_ref(&shared().snapshot_process_count).cast_mut().cast()
}

/// Notifies the fork of the parent of `child` that the fork of `child` has exited.
pub fn notify_parent(child: &SnapshotProcess) {
    let parent = shared().find_snapshot_process(child.parent_id.load(SeqCst));
    if let Some(parent_fork @ 1..) = parent.map(|parent| parent.fork_id.load(SeqCst)) {
        // SAFETY: `kill` takes two integers.
        report_signal(unsafe {
            libc::system_call(libc::SYS_KILL, [parent_fork as usize, SIGCHLD as usize, 0, 0, 0, 0])
        });
        scheduler::wake_waiters(get_wait_address(), true);
    }
}

/// The snapshot processes whose forks this process can still wait for, and that `selector` of `waitpid` matches.
fn iter_children(selector: i32) -> impl Iterator<Item = &'static SnapshotProcess> {
    let parent = find_own_snapshot();
    shared().snapshot_processes().iter().filter(move |child| {
        let Some(parent) = parent else { return false };
        let is_selected = match selector {
            1.. => child.id.load(SeqCst) == selector,
            0 => child.group_id.load(SeqCst) == parent.group_id.load(SeqCst),
            -1 => true,
            _ => -child.group_id.load(SeqCst) == selector,
        };
        is_selected && child.parent_id.load(SeqCst) == parent.id.load(SeqCst) && !child.is_reaped.load(SeqCst)
    })
}

/// Waits for a child that `selector` matches, and returns its id, or 0 or -1 as `waitpid` does. `wait_for_real_child`
/// does that for real children, with the given options. `report_exit` receives the id and the wait status of a fork.
fn wait_for_child(
    selector: i32,
    options: i32,
    wait_for_real_child: impl Fn(i32) -> i32,
    report_exit: impl FnOnce(i32, i32),
) -> i32 {
    let has_forks = || iter_children(selector).next().is_some();
    let find_exited_fork = || iter_children(selector).find(|child| child.fork_id.load(SeqCst) < 0);
    if !has_forks() {
        // This call restarts in a fork, if the snapshot is taken while it blocks.
        let result = wait_for_real_child(options);
        if result >= 0 || libc::errno() != ECHILD || !has_forks() {
            return result;
        }
    }
    // A fork that has just exited is recorded only when its snapshot process has run.
    scheduler::yield_thread();
    let start_time = clock::now();
    while has_forks() {
        let real_result = wait_for_real_child(options | WNOHANG);
        if real_result > 0 {
            return real_result;
        } else if let Some(child) = find_exited_fork() {
            child.is_reaped.store(options & WNOWAIT == 0, SeqCst);
            report_exit(child.id.load(SeqCst), child.exit_status.load(SeqCst));
            return child.id.load(SeqCst);
        } else if options & WNOHANG != 0 {
            return 0;
        }
        // The exit of a real child does not end this wait, so any that is alive is polled.
        let deadline = if real_result == 0 { compute_next_poll_time(start_time) } else { NO_DEADLINE };
        if Wait::begin(deadline, get_wait_address()).sleep() && find_exited_fork().is_none() {
            return libc::fail_with_errno(libc::EINTR);
        }
    }
    wait_for_real_child(options)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `wait4`.
#[unsafe(no_mangle)]
unsafe extern "C" fn wait4(process: i32, status: *mut i32, options: i32, usage: Opaque) -> i32 {
    let real_selector = if process < -1 { resolve_process_id(process) } else { process };
    let wait_for_real_child = |options: i32| real!(wait4(real_selector, status, options, usage) -> i32);
    wait_for_child(process, options, wait_for_real_child, |_, exit_status| {
        if let Some(status) = status.as_mut() {
            *status = exit_status;
        }
    })
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `wait3`.
#[unsafe(no_mangle)]
unsafe extern "C" fn wait3(status: *mut i32, options: i32, usage: Opaque) -> i32 {
    wait4(-1, status, options, usage)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `waitpid`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitpid(process: i32, status: *mut i32, options: i32) -> i32 {
    wait4(process, status, options, null_mut())
}

/// # Safety
/// The argument must satisfy the contract of glibc's `wait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn wait(status: *mut i32) -> i32 {
    waitpid(-1, status, 0)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `waitid`.
#[unsafe(no_mangle)]
unsafe extern "C" fn waitid(id_type: u32, id: i32, info: *mut ChildInfo, options: i32) -> i32 {
    const P_ALL: u32 = 0;
    const P_PID: u32 = 1;
    const CLD_EXITED: i32 = 1;
    const CLD_KILLED: i32 = 2;
    let call_waitid = |options: i32| real!(waitid(id_type, id, info, options) -> i32);
    if info.is_null() || !matches!(id_type, P_ALL | P_PID) {
        return call_waitid(options);
    }
    let wait_for_real_child = |options| if call_waitid(options) < 0 { -1 } else { (*info).process };
    let report_exit = |process, exit_status: i32| {
        ((*info).signal, (*info).process) = (SIGCHLD, process);
        ((*info).code, (*info).status) = match exit_status & 0x7f {
            0 => (CLD_EXITED, exit_status >> 8),
            signal => (CLD_KILLED, signal),
        };
    };
    wait_for_child(if id_type == P_PID { id } else { -1 }, options, wait_for_real_child, report_exit).min(0)
}
