//! Turns a quiescent process into a snapshot, and forks processes from it that have all of its threads.
//!
//! `fork` keeps only the calling thread. Each other thread therefore saves its registers on its own stack and exits
//! with a raw system call, so that glibc still considers it alive and keeps its stack and thread-local storage. A
//! forked process starts a new kernel thread on each of those stacks, which resumes from the saved registers.

use core::arch::asm;
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use crate::child_waits::{notify_parent, waitpid};
use crate::libc::{self, Opaque};
use crate::path::{Result, call_kernel};
use crate::process_ids::{record_relatives, register_fork};
use crate::shared;
use crate::shared::MAX_SLOT_COUNT;
use crate::snapshot_descriptors::{bind_receiver, close_listeners, copy_descriptors};

/// The state that is needed to restore a thread.
#[repr(C, align(16))]
struct SavedThread {
    /// Space for a `ucontext_t` of either architecture.
    context: MaybeUninit<[u8; 4608]>,
    /// The base address of the thread's thread-local storage.
    thread_pointer: Opaque,
    /// The address at which glibc stores the thread's id.
    id: *mut i32,
}

/// The threads that have exited, in order of creation.
static SAVED_THREADS: [AtomicPtr<SavedThread>; MAX_SLOT_COUNT] =
    [const { AtomicPtr::new(null_mut()) }; MAX_SLOT_COUNT];
static IS_FORK: AtomicBool = AtomicBool::new(false);

/// Suspends the calling thread, and returns only in a forked process. The thread with `creation_index` zero becomes
/// the fork server, and forks each time that `wait_for_request` returns.
///
/// # Safety
/// Every thread of the process must call this once, with distinct and consecutive values of `creation_index`. The
/// fork server must not be woken until all the other threads have exited.
pub unsafe fn suspend_thread(creation_index: usize, wait_for_request: fn()) {
    let mut saved_thread =
        SavedThread { context: MaybeUninit::uninit(), thread_pointer: read_thread_pointer(), id: null_mut() };
    libc::system_call(
        libc::SYS_PRCTL,
        [libc::PR_GET_TID_ADDRESS, (&raw mut saved_thread.id).addr(), 0, 0, 0, 0],
    );
    match creation_index.checked_sub(1).and_then(|index| SAVED_THREADS.get(index)) {
        Some(entry) => save_context_and_exit(&raw mut saved_thread, entry),
        None => run_fork_server(saved_thread.id, wait_for_request)
            .unwrap_or_else(|_| libc::abort_with_message("stormlab: cannot fork the snapshot\n")),
    }
}

/// Saves the registers in `saved_thread`, publishes it in `entry`, and exits the thread. `getcontext` returns a
/// second time in each forked process. No local variable is live across that call, so the compiler's assumption that
/// it returns once has no effect.
///
/// # Safety
/// `saved_thread` must point into the calling thread's stack, which must stay mapped after the thread exits.
#[inline(never)]
unsafe fn save_context_and_exit(saved_thread: *mut SavedThread, entry: &AtomicPtr<SavedThread>) {
    entry.store(saved_thread, SeqCst);
    libc::getcontext(saved_thread.cast());
    // This is a loop, because a tail call would release the stack frame that the restored thread returns to.
    while !IS_FORK.load(SeqCst) {
        libc::system_call(libc::SYS_EXIT, [0; 6]);
    }
}

/// Forks each time that `wait_for_request` returns, and reports the child's wait status. Returns only in the child.
///
/// # Safety
/// All other threads must be in [`SAVED_THREADS`], and `id` must be where glibc stores this thread's id.
unsafe fn run_fork_server(id: *mut i32, wait_for_request: fn()) -> Result<()> {
    const SEEK_CUR: usize = 1;
    let snapshot = shared().find_snapshot_process(libc::read_process_id()).ok_or(libc::ENOENT)?;
    record_relatives(snapshot)?;
    let receiver = bind_receiver()?;
    close_listeners(receiver)?;
    // A standard stream may be a file, whose offset the forks share.
    let stream_offsets = [0, 1, 2].map(|descriptor| call_kernel(libc::SYS_LSEEK, [descriptor, 0, SEEK_CUR]));
    // A signal handler would change the memory that later forks start from.
    let mut signal_mask = [0; 16];
    libc::pthread_sigmask(libc::SIG_SETMASK, &[u64::MAX; 16], &mut signal_mask);
    loop {
        wait_for_request();
        for (descriptor, offset) in stream_offsets.into_iter().enumerate() {
            _ = offset.and_then(|offset| call_kernel(libc::SYS_LSEEK, [descriptor, offset]));
        }
        // glibc's `fork` would free the saved threads' stacks. The architectures expect `id` in different arguments.
        let child = call_kernel(libc::SYS_CLONE, [libc::CLONE_PROCESS, 0, 0, id.addr(), id.addr()])? as i32;
        if child == 0 {
            register_fork(snapshot)?;
            copy_descriptors(receiver)?;
            libc::pthread_sigmask(libc::SIG_SETMASK, &signal_mask, null_mut());
            restore_threads();
            return Ok(());
        }
        let mut status = 0;
        snapshot.fork_id.store(child, SeqCst);
        while waitpid(child, &mut status, libc::WAIT_ALL) < 0 {}
        snapshot.exit_status.store(status, SeqCst);
        snapshot.fork_id.store(-child, SeqCst);
        notify_parent(snapshot);
    }
}

/// Starts a kernel thread on the stack of each saved thread.
///
/// # Safety
/// This must be called once, in a newly forked process that has one thread.
unsafe fn restore_threads() {
    /// The distance between the new thread's initial stack and the frames that it returns to.
    const STACK_GAP: usize = 2048;
    IS_FORK.store(true, SeqCst);
    for saved_thread in
        SAVED_THREADS.iter().map(|entry| entry.load(SeqCst)).take_while(|thread| !thread.is_null())
    {
        let (context, SavedThread { thread_pointer, id, .. }) = (saved_thread.cast::<u8>(), &*saved_thread);
        let stack = context.wrapping_sub(STACK_GAP);
        if libc::clone(libc::setcontext, stack, libc::CLONE_THREAD, context, *id, *thread_pointer, *id) < 0 {
            libc::abort_with_message("stormlab: cannot restore a thread\n");
        }
    }
}

/// # Safety
/// The calling thread must have been created by glibc, which initialises the thread pointer.
unsafe fn read_thread_pointer() -> Opaque {
    let pointer;
    #[cfg(target_arch = "x86_64")]
    asm!("mov {}, fs:0", out(reg) pointer);
    #[cfg(target_arch = "aarch64")]
    asm!("mrs {}, tpidr_el0", out(reg) pointer);
    pointer
}
