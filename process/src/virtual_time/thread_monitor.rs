//! Proves, from `/proc`, that all threads in a process tree are blocked at the same instant.
//!
//! Reading each thread's state once is not enough, since a thread can wake one that was already read and then block.
//! But a thread that is blocked at two reads, with no context switch between them, was blocked throughout. So a scan
//! that finds every thread unchanged proves that all were blocked when the scan began.
//!
//! Most threads are dormant: only a signal or the exit of a child can wake them. They are not read again until one of
//! those occurs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::error::DriverError;
use crate::executable::ONE_SHOT_COMPILER_NAME;
use crate::proc_files::is_signal_in_mask;

const CPU_TICK: Duration = Duration::from_millis(10);

/// The status of one thread, or the combined status of all threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadStatus {
    /// Running or runnable.
    Running,
    /// Blocked, but it has run since the previous read.
    Changed,
    /// Blocked, with no context switch since the previous read.
    Unchanged,
}

#[derive(Default)]
pub struct ThreadMonitor {
    threads: BTreeMap<i32, Thread>,
    /// The thread that is read first, because it is the most likely to be running.
    likely_running_thread: i32,
    /// The CPU time that the threads were observed to use.
    pub cpu_time: Duration,
    buffer: Vec<u8>,
}

struct Thread {
    process: i32,
    status: File,
    stat: File,
    children: File,
    /// The `syscall` file. Only root may open it once the thread has begun to exit.
    syscall: Option<File>,
    denied_read_count: u32,
    cpu_ticks: u32,
    /// The number of context switches when the thread was last observed blocked.
    context_switches: Option<u64>,
    has_exited: bool,
    has_real_timeout: bool,
    /// Whether its last system call returns only for a signal or for the exit of a child.
    waits_for_signal: bool,
    /// Whether `waits_for_signal` is set and the thread's last status was [`ThreadStatus::Unchanged`].
    is_dormant: bool,
    is_preload_verified: bool,
    is_one_shot_compiler: bool,
}

impl ThreadMonitor {
    /// Reads the status of every thread in the process tree of `root`, and discovers new threads and processes.
    pub fn scan_threads(&mut self, root: i32) -> Result<ThreadStatus, DriverError> {
        let mut overall_status = ThreadStatus::Unchanged;
        if self.threads.is_empty() {
            self.add_thread(root, root).map_err(|error| convert_read_error(&error))?;
        }
        let active_threads = self.threads.iter().filter(|(_, thread)| !thread.is_dormant);
        let other_ids = active_threads.map(|(&id, _)| id).filter(|&id| id != self.likely_running_thread);
        for id in [self.likely_running_thread].into_iter().chain(other_ids).collect::<Vec<_>>() {
            match self.poll_thread(id, root) {
                Ok(ThreadStatus::Unchanged) => {}
                // `likely_running_thread` is usually the only thread that changed, and the next scan reads the others
                // anyway.
                Ok(ThreadStatus::Changed) if id == self.likely_running_thread => {
                    return Ok(ThreadStatus::Changed);
                }
                Ok(ThreadStatus::Changed) => overall_status = ThreadStatus::Changed,
                Ok(ThreadStatus::Running) => {
                    self.likely_running_thread = id;
                    return Ok(ThreadStatus::Running);
                }
                Err(error) if is_exit_error(&error) => {
                    self.threads.remove(&id);
                    self.invalidate_threads();
                    overall_status = ThreadStatus::Changed;
                }
                Err(error) => return Err(convert_read_error(&error)),
            }
        }
        Ok(overall_status)
    }

    /// Records that the simulator has woken `id`.
    pub fn on_thread_woken(&mut self, id: i32) {
        self.likely_running_thread = id;
        if let Some(thread) = self.threads.get_mut(&id) {
            thread.invalidate();
        }
    }

    /// Whether this thread was alive at the last scan.
    pub fn is_alive(&self, thread: i32) -> bool {
        self.threads.get(&thread).is_some_and(|thread| !thread.has_exited)
    }

    /// Whether a compiler that reads the real clock is alive. It exits by itself, and virtual time must wait for that.
    pub fn has_one_shot_compiler(&self) -> bool {
        self.threads.values().any(|thread| thread.is_one_shot_compiler && !thread.has_exited)
    }

    /// The threads that `process` had at the last scan.
    pub fn iter_threads(&self, process: i32) -> impl Iterator<Item = i32> {
        self.threads.iter().filter(move |(_, thread)| thread.process == process).map(|(&id, _)| id)
    }

    /// Whether the thread `id` is alive and does not block `signal`.
    pub fn accepts_signal(&mut self, id: i32, signal: i32) -> bool {
        let thread = self.threads.get(&id).filter(|thread| !thread.has_exited);
        let status = thread.and_then(|thread| read_file(&thread.status, &mut self.buffer).ok());
        status.and_then(|status| is_signal_in_mask(status, "SigBlk:", signal)) == Some(false)
    }

    /// Fails if any descendant of `root` uses the real clock: it blocks with a timeout, or has not mapped `mapping`.
    pub fn verify_preloaded(&mut self, root: i32, mapping: &str) -> Result<(), DriverError> {
        for (&id, thread) in
            self.threads.iter_mut().filter(|(_, thread)| thread.process != root && !thread.has_exited)
        {
            let read_proc_file = |file| {
                fs::read(format!("/proc/{id}/{file}"))
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            };
            let is_new = id == thread.process && !std::mem::replace(&mut thread.is_preload_verified, true);
            let reason = if is_new && !read_proc_file("maps")?.contains(mapping) {
                "does not load the preloaded library, as static programs do not (if it is a compiler, compile first)"
            } else if thread.has_real_timeout {
                "waits with a timeout that the preloaded library cannot intercept"
            } else {
                continue;
            };
            return Err(DriverError::VirtualTimeUnsupported(format!(
                "`{}` {reason}",
                read_proc_file("comm")?.trim()
            )));
        }
        Ok(())
    }

    fn poll_thread(&mut self, id: i32, root: i32) -> io::Result<ThreadStatus> {
        let Some(thread) = self.threads.get_mut(&id).filter(|thread| !thread.is_dormant) else {
            return Ok(ThreadStatus::Unchanged);
        };
        let buffer = &mut self.buffer;
        // The `syscall` file is the cheapest way to learn that a thread still runs.
        if id == self.likely_running_thread
            && thread.read_system_call(id, buffer).is_ok_and(|call| call.starts_with("running"))
        {
            let cpu_ticks = Stat::parse(read_file(&thread.stat, buffer)?).cpu_ticks;
            self.cpu_time +=
                CPU_TICK * cpu_ticks.saturating_sub(std::mem::replace(&mut thread.cpu_ticks, cpu_ticks));
            return Ok(ThreadStatus::Running);
        }
        // `schedstat` is cheaper, but its count misses a thread that wakes before it has left the run queue.
        let status = read_file(&thread.status, buffer)?;
        // A thread whose wake-up is pending on another CPU still shows the system call that it blocked in.
        if status.contains("State:\tR") {
            return Ok(ThreadStatus::Running);
        }
        let switch_count_lines = status.lines().rev().filter_map(|line| line.split_once("ctxt_switches:"));
        let context_switches = switch_count_lines
            .take(2)
            .map(|(_, count)| count.trim().parse::<u64>().ok())
            .reduce(|a, b| Some(a? + b?));
        let context_switches =
            context_switches.flatten().ok_or_else(|| io::Error::other("no count of context switches"))?;
        if thread.context_switches == Some(context_switches) {
            thread.is_dormant = thread.waits_for_signal;
            return Ok(ThreadStatus::Unchanged);
        }

        if status.starts_with("Name:\tesbuild\n") {
            thread.is_one_shot_compiler |=
                fs::read(format!("/proc/{id}/cmdline"))?.starts_with(ONE_SHOT_COMPILER_NAME);
        }

        // The state briefly shows sleep in calls that never block, such as `waitpid` with `WNOHANG`. The system call
        // alone does not distinguish sleep from disk I/O. Both are therefore read.
        let call = thread.read_system_call(id, buffer);
        let is_signal_wait = call.as_deref().is_ok_and(is_signal_wait);
        let call = call.map(|call| (call.starts_with("running"), has_timeout(call)));
        let Stat { state, thread_count, .. } = Stat::parse(read_file(&thread.stat, buffer)?);
        match (state, call) {
            ('Z', Ok((false, _)) | Err(_)) if !thread.has_exited => {
                thread.has_exited = true;
                self.invalidate_threads();
                return Ok(ThreadStatus::Changed);
            }
            ('Z', Ok((false, _)) | Err(_)) => {}
            ('S' | 'T', Ok((false, has_timeout))) => {
                // A thread that calls `exec` takes over the id of its leader.
                (thread.has_exited, thread.has_real_timeout) = (false, has_timeout);
            }
            ('S' | 'T', Err(error)) => {
                // The thread may have begun to exit between the two reads.
                thread.denied_read_count += 1;
                return if thread.denied_read_count > 20 { Err(error) } else { Ok(ThreadStatus::Running) };
            }
            _ => return Ok(ThreadStatus::Running),
        }
        (thread.context_switches, thread.denied_read_count) = (Some(context_switches), 0);
        // Once the reaper (the root of the process tree) has started its second thread, the first only serves the
        // simulator's synchronous requests.
        thread.waits_for_signal = state == 'S' && (is_signal_wait || id == root && thread_count > 1);

        let process = thread.process;
        let children: Vec<i32> =
            read_file(&thread.children, buffer)?.split_whitespace().flat_map(str::parse).collect();
        for child in children {
            self.add_thread(child, child)?;
        }
        let known_count = self.iter_threads(process).count();
        if (thread_count as usize) < known_count {
            // `exec` ends the other threads of a process.
            self.threads.values_mut().for_each(|thread| thread.is_dormant = false);
        }
        if thread_count as usize != known_count {
            for entry in fs::read_dir(format!("/proc/{process}/task"))? {
                self.add_thread(
                    process,
                    entry?.file_name().to_string_lossy().parse().map_err(io::Error::other)?,
                )?;
            }
        }
        Ok(ThreadStatus::Changed)
    }

    /// Forces every thread to be read again. A signal or an exit may wake any of them, and the children of an exited
    /// thread are reparented without waking their new parent.
    pub fn invalidate_threads(&mut self) {
        self.threads.values_mut().for_each(Thread::invalidate);
    }

    fn add_thread(&mut self, process: i32, id: i32) -> io::Result<()> {
        if self.threads.contains_key(&id) {
            return Ok(());
        }
        match Thread::open(process, id) {
            Ok(thread) => drop(self.threads.insert(id, thread)),
            Err(error)
                if is_exit_error(&error)
                    && !fs::exists(format!("/proc/{process}/task/{id}/stat")).unwrap_or(false) =>
            {
                self.invalidate_threads();
            }
            Err(error) => return Err(io::Error::other(error)),
        }
        Ok(())
    }
}

impl Thread {
    fn open(process: i32, id: i32) -> io::Result<Self> {
        let open = |file| File::open(format!("/proc/{process}/task/{id}/{file}"));
        Ok(Self {
            process,
            status: open("status")?,
            stat: open("stat")?,
            children: open("children")?,
            syscall: None,
            denied_read_count: 0,
            cpu_ticks: 0,
            context_switches: None,
            has_exited: false,
            has_real_timeout: false,
            waits_for_signal: false,
            is_dormant: false,
            is_preload_verified: false,
            is_one_shot_compiler: false,
        })
    }

    fn invalidate(&mut self) {
        (self.context_switches, self.is_dormant) = (None, false);
    }

    /// Returns "running", or the number and arguments of the system call that the thread is blocked in.
    fn read_system_call<'t>(&mut self, id: i32, buffer: &'t mut Vec<u8>) -> io::Result<&'t str> {
        let file = match &mut self.syscall {
            Some(file) => file,
            none => none.insert(File::open(format!("/proc/{}/task/{id}/syscall", self.process))?),
        };
        read_file(file, buffer)
    }
}

/// Some fields of a thread's `stat`.
struct Stat {
    state: char,
    /// The thread's CPU time, in units of [`CPU_TICK`].
    cpu_ticks: u32,
    /// The number of threads in the thread's process.
    thread_count: u32,
}

impl Stat {
    fn parse(buffer: &str) -> Self {
        let fields: Vec<_> =
            buffer.rsplit(')').next().unwrap_or(buffer).split_whitespace().take(18).collect();
        let parse_field = |index: usize| fields.get(index).and_then(|field| field.parse().ok()).unwrap_or(0);
        let state = fields.first().and_then(|field| field.chars().next()).unwrap_or('R');
        Self { state, cpu_ticks: parse_field(11) + parse_field(12), thread_count: parse_field(17) }
    }
}

/// Reads `file` from its start into `buffer`, in one system call if possible.
fn read_file<'t>(file: &File, buffer: &'t mut Vec<u8>) -> io::Result<&'t str> {
    let mut length = 0;
    loop {
        buffer.resize(buffer.len().max(length + 4096), 0);
        let count = file.read_at(&mut buffer[length..], length as u64)?;
        length += count;
        // The kernel returns one page per read. Only the thread's name can be invalid UTF-8, and the relevant fields
        // follow it.
        if count < 2048 {
            let bytes = &buffer[..length];
            let find_valid_suffix = |_| bytes.utf8_chunks().last().map_or("", |chunk| chunk.valid());
            return Ok(str::from_utf8(bytes).unwrap_or_else(find_valid_suffix));
        }
    }
}

/// Whether the system call `call` has a timeout. The `LD_PRELOAD` library removes the timeout of each call that it
/// intercepts, so any that remains is in real time.
fn has_timeout(call: &str) -> bool {
    let mut words = call.split_whitespace();
    let number = words.next().and_then(|number| number.parse().ok()).unwrap_or(-1);
    let mut read_argument =
        |index| words.nth(index).and_then(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).unwrap_or(0);
    match number {
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_restart_syscall => true,
        libc::SYS_ppoll | libc::SYS_rt_sigtimedwait => read_argument(2) != 0,
        libc::SYS_futex | libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => read_argument(3) != 0,
        libc::SYS_pselect6 => read_argument(4) != 0,
        libc::SYS_epoll_pwait => read_argument(3) as i32 > 0,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => read_argument(4) != 0,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => read_argument(3) as i32 > 0,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => read_argument(2) as i32 > 0,
        _ => false,
    }
}

/// Whether the system call `call` returns only for a signal or for the exit of a child.
fn is_signal_wait(call: &str) -> bool {
    let mut words = call.split_whitespace();
    match words.next().and_then(|number| number.parse().ok()) {
        Some(libc::SYS_wait4) => true,
        #[cfg(target_arch = "x86_64")]
        Some(libc::SYS_pause) => true,
        // This is how glibc implements `pause` on AArch64.
        Some(libc::SYS_ppoll) => words.take(3).all(|argument| argument == "0x0"),
        _ => false,
    }
}

fn is_exit_error(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

fn convert_read_error(error: &io::Error) -> DriverError {
    DriverError::VirtualTimeUnsupported(format!("cannot read the state of its threads from /proc ({error})"))
}
