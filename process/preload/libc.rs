//! The glibc and Linux declarations that this `LD_PRELOAD` library needs. It is built by `rustc` alone, so it cannot
//! use crates.

use core::ffi::{c_char, c_void};

/// A pointer that the library passes on without dereferencing it.
pub type Opaque = *mut c_void;

/// Calls the glibc function that this library replaces, as in `real!(poll(fds, count, 0) -> i32)`. The argument and
/// result types must match its signature.
macro_rules! real {
    ($name:ident($($argument:expr),*) -> $result:ty) => {{
        use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static FUNCTION: AtomicPtr<core::ffi::c_void> = AtomicPtr::new(core::ptr::null_mut());
        if FUNCTION.load(Relaxed).is_null() {
            let name = concat!(stringify!($name), "\0").as_ptr().cast();
            FUNCTION.store($crate::libc::dlsym($crate::libc::RTLD_NEXT, name), Relaxed);
        }
        let function: unsafe extern "C" fn($(real!(@infer $argument)),*) -> $result =
            core::mem::transmute(FUNCTION.load(Relaxed));
        function($($argument),*)
    }};
    (@infer $argument:expr) => { _ };
}

pub const RTLD_NEXT: isize = -1;
pub const AT_FDCWD: i32 = -100;
pub const AT_SYMLINK_NOFOLLOW: i32 = 0x100;
pub const O_WRONLY: i32 = 1;
pub const O_RDWR: i32 = 2;
pub const O_CREAT: i32 = 0o100;
pub const O_EXCL: i32 = 0o200;
pub const O_TRUNC: i32 = 0o1000;
pub const O_NONBLOCK: i32 = 0o4000;
pub const O_DIRECTORY: i32 = if IS_X86_64 { 0o200_000 } else { 0o40_000 };
pub const O_NOFOLLOW: i32 = if IS_X86_64 { 0o400_000 } else { 0o100_000 };
pub const O_CLOEXEC: i32 = 0o2_000_000;
pub const O_PATH: i32 = 0o10_000_000;
pub const PROT_READ_WRITE: i32 = 3;
pub const MAP_SHARED: i32 = 1;
pub const SIG_UNBLOCK: i32 = 1;
pub const SIG_SETMASK: i32 = 2;
pub const FUTEX_WAKE: usize = 1;
pub const PR_GET_TID_ADDRESS: usize = 40;
pub const WAIT_ALL: i32 = 0x4000_0000;
/// The flags of glibc's `fork`, without the `SIGCHLD` that the application's handler would see.
pub const CLONE_PROCESS: usize = 0x0120_0000;
/// The `clone` flags of glibc's `pthread_create`.
pub const CLONE_THREAD: i32 = 0x003d_0f00;

pub const ENOENT: i32 = 2;
pub const EINTR: i32 = 4;
pub const E2BIG: i32 = 7;
pub const EAGAIN: i32 = 11;
pub const EACCES: i32 = 13;
pub const EEXIST: i32 = 17;
pub const EXDEV: i32 = 18;
pub const EINVAL: i32 = 22;
pub const EFBIG: i32 = 27;
pub const ERANGE: i32 = 34;
pub const ENAMETOOLONG: i32 = 36;
pub const ENOSYS: i32 = 38;
pub const ELOOP: i32 = 40;
pub const ETIMEDOUT: i32 = 110;
pub const ECONNREFUSED: i32 = 111;

const IS_X86_64: bool = cfg!(target_arch = "x86_64");
pub const SYS_CLONE: i64 = if IS_X86_64 { 56 } else { 220 };
pub const SYS_EXIT: i64 = if IS_X86_64 { 60 } else { 93 };
pub const SYS_MADVISE: i64 = if IS_X86_64 { 28 } else { 233 };
pub const SYS_PRCTL: i64 = if IS_X86_64 { 157 } else { 167 };
pub const SYS_FUTEX: i64 = if IS_X86_64 { 202 } else { 98 };
pub const SYS_GETTID: i64 = if IS_X86_64 { 186 } else { 178 };
pub const SYS_CLOCK_GETTIME: i64 = if IS_X86_64 { 228 } else { 113 };
pub const SYS_GETRANDOM: i64 = if IS_X86_64 { 318 } else { 278 };
pub const SYS_CLOSE: i64 = if IS_X86_64 { 3 } else { 57 };
pub const SYS_DUP3: i64 = if IS_X86_64 { 292 } else { 24 };
pub const SYS_FCNTL: i64 = if IS_X86_64 { 72 } else { 25 };
pub const SYS_LSEEK: i64 = if IS_X86_64 { 8 } else { 62 };
pub const SYS_FCHMODAT: i64 = if IS_X86_64 { 268 } else { 53 };
pub const SYS_FLOCK: i64 = if IS_X86_64 { 73 } else { 32 };
pub const SYS_FSTAT: i64 = if IS_X86_64 { 5 } else { 80 };
pub const SYS_FSTATAT: i64 = if IS_X86_64 { 262 } else { 79 };
pub const SYS_GETCWD: i64 = if IS_X86_64 { 79 } else { 17 };
pub const SYS_GETDENTS: i64 = if IS_X86_64 { 217 } else { 61 };
pub const SYS_MKDIRAT: i64 = if IS_X86_64 { 258 } else { 34 };
pub const SYS_OPENAT: i64 = if IS_X86_64 { 257 } else { 56 };
pub const SYS_READ: i64 = if IS_X86_64 { 0 } else { 63 };
pub const SYS_WRITE: i64 = if IS_X86_64 { 1 } else { 64 };
pub const SYS_TGKILL: i64 = if IS_X86_64 { 234 } else { 131 };
pub const SYS_GETPID: i64 = if IS_X86_64 { 39 } else { 172 };
pub const SYS_GETPPID: i64 = if IS_X86_64 { 110 } else { 173 };
pub const SYS_GETPGID: i64 = if IS_X86_64 { 121 } else { 155 };
pub const SYS_SETPGID: i64 = if IS_X86_64 { 109 } else { 154 };
pub const SYS_KILL: i64 = if IS_X86_64 { 62 } else { 129 };
pub const SYS_SOCKET: i64 = if IS_X86_64 { 41 } else { 198 };
pub const SYS_BIND: i64 = if IS_X86_64 { 49 } else { 200 };
pub const SYS_RECVMSG: i64 = if IS_X86_64 { 47 } else { 212 };
pub const SYS_EPOLL_CREATE1: i64 = if IS_X86_64 { 291 } else { 20 };
pub const SYS_EVENTFD2: i64 = if IS_X86_64 { 290 } else { 19 };
pub const SYS_EPOLL_CTL: i64 = if IS_X86_64 { 233 } else { 21 };
pub const SYS_READLINKAT: i64 = if IS_X86_64 { 267 } else { 78 };
pub const SYS_RENAMEAT2: i64 = if IS_X86_64 { 316 } else { 276 };
pub const SYS_SENDFILE: i64 = if IS_X86_64 { 40 } else { 71 };
pub const SYS_STATX: i64 = if IS_X86_64 { 332 } else { 291 };
pub const SYS_SYMLINKAT: i64 = if IS_X86_64 { 266 } else { 36 };
pub const SYS_UNLINKAT: i64 = if IS_X86_64 { 263 } else { 35 };
pub const SYS_UTIMENSAT: i64 = if IS_X86_64 { 280 } else { 88 };
/// `kill`, `tkill`, `tgkill` and `pidfd_send_signal`.
pub const SYS_SEND_SIGNAL: [i64; 4] = if IS_X86_64 { [62, 200, 234, 424] } else { [129, 130, 131, 424] };
pub const SYS_IO_URING_SETUP: i64 = 425;
pub const SYS_PIDFD_OPEN: i64 = 434;
pub const SYS_OPENAT2: i64 = 437;

/// A `sigset_t`.
pub type SignalSet = [u64; 16];

#[repr(C)]
pub struct SignalAction {
    pub handler: extern "C" fn(i32),
    pub mask: SignalSet,
    pub flags: i32,
    pub restorer: usize,
}

type ForkHook = Option<extern "C" fn()>;
type ThreadStart = unsafe extern "C" fn(*mut u8) -> i32;

#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {
    pub static environ: *const *const c_char;
    safe fn abort() -> !;
    safe fn __errno_location() -> *mut i32;
    pub safe fn __h_errno_location() -> *mut i32;
    pub fn __register_atfork(prepare: ForkHook, parent: ForkHook, child: ForkHook, library: Opaque) -> i32;
    pub fn clone(start: ThreadStart, stack: *mut u8, flags: i32, argument: *mut u8, ...) -> i32;
    pub fn close(file: i32) -> i32;
    pub fn dlsym(library: isize, name: *const c_char) -> Opaque;
    pub fn free(memory: Opaque);
    pub fn getcontext(context: *mut u8) -> i32;
    pub fn getsockname(socket: i32, address: *mut u8, length: *mut u32) -> i32;
    pub fn getsockopt(socket: i32, level: i32, option: i32, value: Opaque, length: *mut u32) -> i32;
    pub fn malloc(size: usize) -> Opaque;
    pub fn mmap(address: Opaque, size: usize, protection: i32, flags: i32, file: i32, offset: i64) -> Opaque;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub safe fn pause() -> i32;
    pub fn pthread_mutex_lock(mutex: Opaque) -> i32;
    pub fn pthread_mutex_unlock(mutex: Opaque) -> i32;
    pub safe fn pthread_self() -> usize;
    pub fn pthread_sigmask(how: i32, new: *const SignalSet, old: *mut SignalSet) -> i32;
    pub fn sem_trywait(semaphore: Opaque) -> i32;
    pub fn setcontext(context: *mut u8) -> i32;
    pub fn sigaction(signal: i32, new: *const SignalAction, old: *mut SignalAction) -> i32;
}

/// Calls glibc's `syscall`, bypassing this library.
///
/// # Safety
/// The arguments must be valid for the system call `number`.
pub unsafe fn system_call(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> i64 {
    real!(syscall(number, a, b, c, d, e, f) -> i64)
}

/// The id by which the kernel knows this process.
pub fn read_process_id() -> i32 {
    // SAFETY: the call takes no arguments.
    unsafe { system_call(SYS_GETPID, [0; 6]) as i32 }
}

pub fn errno() -> i32 {
    // SAFETY: glibc returns a valid pointer to this thread's `errno`.
    unsafe { *__errno_location() }
}

/// Sets `errno`, and returns -1.
pub fn fail_with_errno(errno: i32) -> i32 {
    // SAFETY: glibc returns a valid pointer to this thread's `errno`.
    unsafe { *__errno_location() = errno };
    -1
}

/// Runs `operation`, and then restores `errno` for the caller.
pub fn preserve_errno<T>(operation: impl FnOnce() -> T) -> T {
    let saved_errno = errno();
    let result = operation();
    fail_with_errno(saved_errno);
    result
}

pub fn abort_with_message(message: &str) -> ! {
    // SAFETY: `message` is readable for its length.
    unsafe { system_call(SYS_WRITE, [2, message.as_ptr().addr(), message.len(), 0, 0, 0]) };
    abort()
}
