//! Replaces glibc's semaphores, condition variables, timed locks and futex waits with versions that use virtual time.
//!
//! Semaphore and condition variable waiters queue in wait slots in the memory shared with the simulator, not in the
//! kernel. A waiter therefore cannot race with the thread that woke it, and glibc's implementations, which differ by
//! symbol version, are not needed.

use core::ptr::null_mut;

use crate::clock::{self, Timespec};
use crate::libc::{self, Opaque};
use crate::scheduler::{self, Wait};

/// # Safety
/// The arguments must satisfy the contract of glibc's `sem_post`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sem_post(semaphore: Opaque) -> i32 {
    let result = real!(sem_post(semaphore) -> i32);
    scheduler::wake_waiters(semaphore, false);
    result
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `sem_timedwait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sem_timedwait(semaphore: Opaque, absolute_timeout: Option<&Timespec>) -> i32 {
    let deadline = clock::deadline_at(absolute_timeout);
    while libc::sem_trywait(semaphore) != 0 {
        if deadline <= clock::now() {
            return libc::fail_with_errno(libc::ETIMEDOUT);
        }
        let wait = Wait::begin(deadline, semaphore);
        // A `sem_post` just before the wait was registered found no waiter to wake.
        if libc::sem_trywait(semaphore) == 0 {
            wait.release();
            break;
        }
        if wait.sleep() {
            // A `sem_post` may also have selected this thread, so the wake-up is passed on.
            scheduler::wake_waiters(semaphore, false);
            return libc::fail_with_errno(libc::EINTR);
        }
    }
    0
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `sem_clockwait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sem_clockwait(
    semaphore: Opaque,
    _clock: i32,
    absolute_timeout: Option<&Timespec>,
) -> i32 {
    sem_timedwait(semaphore, absolute_timeout)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `sem_wait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sem_wait(semaphore: Opaque) -> i32 {
    sem_timedwait(semaphore, None)
}

#[unsafe(no_mangle)]
extern "C" fn pthread_cond_signal(condition: Opaque) -> i32 {
    scheduler::wake_waiters(condition, false);
    0
}

#[unsafe(no_mangle)]
extern "C" fn pthread_cond_broadcast(condition: Opaque) -> i32 {
    scheduler::wake_waiters(condition, true);
    0
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `pthread_cond_timedwait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_cond_timedwait(
    condition: Opaque,
    mutex: Opaque,
    absolute_timeout: Option<&Timespec>,
) -> i32 {
    let deadline = clock::deadline_at(absolute_timeout);
    let wait = Wait::begin(deadline, condition);
    libc::pthread_mutex_unlock(mutex);
    wait.sleep();
    libc::pthread_mutex_lock(mutex);
    if deadline <= clock::now() { libc::ETIMEDOUT } else { 0 }
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `pthread_cond_clockwait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_cond_clockwait(
    condition: Opaque,
    mutex: Opaque,
    _clock: i32,
    absolute_timeout: Option<&Timespec>,
) -> i32 {
    pthread_cond_timedwait(condition, mutex, absolute_timeout)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `pthread_cond_wait`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_cond_wait(condition: Opaque, mutex: Opaque) -> i32 {
    pthread_cond_timedwait(condition, mutex, None)
}

/// When a wait that began at `start_time` polls again. Each pause is 1/64 of the time waited so far, so the call is
/// delayed by at most that fraction, and a long wait needs few attempts.
pub fn compute_next_poll_time(start_time: u64) -> u64 {
    clock::now().saturating_add(1 + (clock::now() - start_time) / 64)
}

/// Repeats `try_once` while it returns `EBUSY`, until `absolute_timeout`. The kernel reports no unlock or exit to this
/// library.
fn retry_until(absolute_timeout: Option<&Timespec>, try_once: impl Fn() -> i32) -> i32 {
    const EBUSY: i32 = 16;
    let (start_time, deadline) = (clock::now(), clock::deadline_at(absolute_timeout));
    loop {
        let (result, now) = (try_once(), clock::now());
        if result != EBUSY {
            return result;
        }
        if deadline <= now {
            return libc::ETIMEDOUT;
        }
        Wait::begin(deadline.min(compute_next_poll_time(start_time)), null_mut()).sleep();
    }
}

/// Defines the `timed` and the `clock` form of each wait through its `try` form.
macro_rules! define_timed_waits {
    ($($timed:ident, $clocked:ident => $try:ident($($parameter:ident),*);)*) => {$(
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $timed($($parameter: Opaque,)* absolute_timeout: Option<&Timespec>) -> i32 {
            retry_until(absolute_timeout, || real!($try($($parameter),*) -> i32))
        }

        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $clocked($($parameter: Opaque,)* _clock: i32, absolute_timeout: Option<&Timespec>) -> i32 {
            $timed($($parameter,)* absolute_timeout)
        }
    )*};
}

define_timed_waits! {
    pthread_mutex_timedlock, pthread_mutex_clocklock => pthread_mutex_trylock(mutex);
    pthread_rwlock_timedrdlock, pthread_rwlock_clockrdlock => pthread_rwlock_tryrdlock(lock);
    pthread_rwlock_timedwrlock, pthread_rwlock_clockwrlock => pthread_rwlock_trywrlock(lock);
    pthread_timedjoin_np, pthread_clockjoin_np => pthread_tryjoin_np(thread, result);
}

/// Handles a futex call. The wait stays in the kernel, because the kernel or a raw system call may wake it.
///
/// # Safety
/// `arguments` must be valid for the `futex` system call.
pub unsafe fn call_futex(mut arguments: [usize; 6]) -> i64 {
    const FUTEX_WAIT: usize = 0;
    const FUTEX_WAIT_BITSET: usize = 9;
    let read_timeout = || (arguments[3] as *const Timespec).as_ref();
    let deadline = match arguments[1] & 0x7f {
        FUTEX_WAIT => clock::deadline_after(read_timeout()),
        FUTEX_WAIT_BITSET => clock::deadline_at(read_timeout()),
        _ => return libc::system_call(libc::SYS_FUTEX, arguments),
    };
    arguments[3] = 0;
    let wait = Wait::begin(deadline, null_mut());
    let result = libc::system_call(libc::SYS_FUTEX, arguments);
    if result < 0 && libc::errno() == libc::EAGAIN {
        wait.release();
    } else if !wait.resume() {
        return if deadline <= clock::now() { libc::fail_with_errno(libc::ETIMEDOUT).into() } else { 0 };
    }
    result
}
