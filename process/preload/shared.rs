//! The memory that the `LD_PRELOAD` library shares with the simulator process. Both compile this file.
//! All zeros is a valid initial state.
//!
//! The target is the application under test. A snapshot is its suspended processes, which are forked for each run.
//! The service is a target that receives its tasks over HTTP.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::ops::Deref;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

/// The environment variable that holds the path of this memory.
pub const SHARED_MEMORY_PATH_VARIABLE: &str = "STORMLAB_CLOCK";
/// The environment variable through which `stormlab mcp` finds the simulator's instrumentation socket. The library
/// restores it on `exec`, because MCP clients pass a server almost no environment.
pub const MCP_SOCKET_VARIABLE: &str = "STORMLAB_MCP";
/// The environment variable that selects Node's random stream. In each new program, the library overwrites its value
/// with that program's index.
pub const PROGRAM_INDEX_VARIABLE: &str = "STORMLAB_PROGRAM_INDEX";
/// The length of that value, which is a hexadecimal `u64`.
pub const PROGRAM_INDEX_LENGTH: usize = 16;
/// The signal that ends a wait. It is a real-time one that no runtime is known to claim.
pub const WAKE_SIGNAL: i32 = 62;
/// The signal that makes a thread wait in this library while it is blocked in any other system call.
pub const PARK_SIGNAL: i32 = 63;
/// An id that no process or process group has.
pub const UNUSED_ID: i32 = i32::MAX;
/// The deadline value of a wait with no timeout.
pub const NO_DEADLINE: u64 = u64::MAX;

/// A placeholder is a symlink from the overlay's upper layer to an unmodified file in its lower layer. This prefix
/// replaces the leading slash of the link's path, and the kernel can still follow it.
pub const PLACEHOLDER_LINK_PREFIX: &[u8] = b"/./././";

/// How many threads may wait at once.
pub const MAX_SLOT_COUNT: usize = 4096;

/// How many descriptors the kernel passes in one message.
pub const MAX_RECEIVED_DESCRIPTOR_COUNT: usize = 253;

/// The layout of the shared memory.
#[repr(C)]
pub struct Shared {
    /// The virtual time in milliseconds. Only the simulator changes it.
    pub now: AtomicU64,
    /// How many values of the random stream have been generated.
    pub random_position: AtomicU64,
    /// The index of the next program to start.
    pub program_index: AtomicU64,
    /// How many waits have begun.
    pub wait_count: AtomicU64,
    /// Incremented whenever a thread is about to block. The simulator waits on it as a futex.
    pub idle_futex: AtomicU32,
    /// Set after a thread has sent a signal, which may wake any other thread. The simulator clears it.
    pub has_sent_signal: AtomicBool,
    /// How many more times a thread may be preempted in this run.
    pub preemption_budget: AtomicU32,
    /// How many entries of `snapshot_processes` are in use.
    pub snapshot_process_count: AtomicUsize,
    /// The processes of the snapshot.
    pub snapshot_processes: [SnapshotProcess; 32],
    /// How many entries of `copy_steps` are in use.
    pub copy_step_count: AtomicUsize,
    /// How the next fork makes private copies of its snapshot's descriptors.
    pub copy_steps: [CopyStep; MAX_RECEIVED_DESCRIPTOR_COUNT],
    /// How many more times start-up pauses at a point where a snapshot could be taken.
    pub pause_budget: AtomicU32,
    /// The process that has paused at such a point. The simulator clears it.
    pub paused_process_id: AtomicI32,
    /// The process that has bound the service's port.
    pub service_process_id: AtomicI32,
    /// The latest other TCP port on which the application has started to listen.
    pub other_listening_port: AtomicU16,
    /// How many entries of `port_redirects` are in use.
    pub port_redirect_count: AtomicUsize,
    /// Each fixed port that the application has bound, and the free port that replaces it.
    pub port_redirects: [[AtomicU16; 2]; 64],
    /// For each client port, one more than the number of bytes that the socket had received at its last write.
    pub reply_offsets: [AtomicU64; 1 << 16],
    /// How many slots have ever been in use at once.
    pub used_slot_count: AtomicUsize,
    /// One slot for each wait in progress.
    pub slots: [Slot; MAX_SLOT_COUNT],
    /// Whether a socket of the run is bound to each port, or to a Unix socket name with each [`hash_socket_name`].
    pub local_addresses: [AtomicBool; 1 << 16],
    /// How many TCP connections have been made.
    pub connection_count: AtomicUsize,
    /// The latest TCP connections, as a ring buffer.
    pub connections: [TcpConnection; 4096],
    /// An address that the outbound connection filter refused.
    pub refused_address: MessageBuffer,
    /// Why virtual time cannot support the target.
    pub unsupported_reason: MessageBuffer,
    /// Why the target cannot be tested on any clock.
    pub fatal_error: MessageBuffer,
    /// The paths outside the run's own files that the target has written, one on each line.
    pub external_writes: MessageBuffer,
    /// Whether the overlay's upper layer may exist.
    pub has_upper_layer: AtomicBool,
    /// How many addresses of allowed servers have been recorded.
    pub allowed_address_count: AtomicUsize,
    /// A ring buffer with the hashes of the most recent allowed addresses.
    pub allowed_addresses: [AtomicU64; 256],
    /// The configuration that the simulator writes before the application starts.
    pub settings: Settings,
}

/// The configuration of the file overlay and the outbound connection filter. Paths are canonical, with no trailing
/// slash.
#[repr(C)]
pub struct Settings {
    /// The overlay's lower layer: the directory of the application under test.
    pub lower: Bytes,
    /// The overlay's upper layer, which receives the changes to that directory.
    pub upper: Bytes,
    /// Where Python's bytecode for unmodified directories goes.
    pub bytecode_cache: Bytes,
    /// With a process id appended, the path of the socket on which that process's forks receive descriptors.
    pub receiver_prefix: Bytes,
    /// The list of directories that are neither covered by the overlay nor shared between runs.
    pub private_directories: Bytes,
    /// The list of directories in which package managers keep caches, which are not the application's state.
    pub package_caches: Bytes,
    /// The external servers that the application may connect to (the scenario's `target.allow`).
    pub allowed_servers: Bytes,
    /// Whether programs that bypass the `LD_PRELOAD` library may be started.
    pub is_unguarded: bool,
    /// The port that is reserved for the service, or zero.
    pub service_port: u16,
    /// The port in `target.http.port`, which is redirected to `service_port`, or zero.
    pub declared_port: u16,
}

/// A suspended process, and its fork in the current run.
#[repr(C)]
pub struct SnapshotProcess {
    /// The process id, which its fork reports as its own.
    pub id: AtomicI32,
    /// The id of its parent.
    pub parent_id: AtomicI32,
    /// The id of its process group.
    pub group_id: AtomicI32,
    /// The process id of its fork: zero before the fork, and negated once the fork has exited.
    pub fork_id: AtomicI32,
    /// The id of the fork's process group, or zero before the fork.
    pub fork_group_id: AtomicI32,
    /// The wait status of the fork.
    pub exit_status: AtomicI32,
    /// Whether the parent's fork has received that status.
    pub is_reaped: AtomicBool,
}

/// Replaces a descriptor with a new one, or adds an entry to an `epoll` instance.
#[repr(C)]
pub struct CopyStep {
    /// One of the values in [`copy_kind`].
    pub kind: AtomicU32,
    /// The descriptor to replace, or that of the `epoll` instance.
    pub descriptor: AtomicI32,
    /// The descriptor that an `epoll` entry monitors, or the process of a `pidfd`.
    pub operand: AtomicI32,
    /// The event mask of an `epoll` entry, or the flags of an `eventfd` or a `pidfd`.
    pub flags: AtomicU32,
    /// The user data of an `epoll` entry, or the counter of an `eventfd`.
    pub data: AtomicU64,
}

/// What a [`CopyStep`] creates.
pub mod copy_kind {
    /// One end of a pipe or a connection: the next descriptor that the simulator has sent.
    pub const CHANNEL_END: u32 = 0;
    /// A listening socket, which is received in the same way. The snapshot closes its own.
    pub const LISTENER: u32 = 5;
    /// An `eventfd`.
    pub const EVENT_COUNTER: u32 = 1;
    /// A `pidfd`.
    pub const PROCESS_HANDLE: u32 = 2;
    /// An empty `epoll` instance.
    pub const EPOLL: u32 = 3;
    /// An entry of an `epoll` instance.
    pub const EPOLL_ENTRY: u32 = 4;
}

/// A path, or a list of NUL-separated entries.
#[repr(C)]
pub struct Bytes {
    /// How much of `buffer` is in use.
    pub length: usize,
    /// The contents.
    pub buffer: [u8; 4096],
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }
}

impl Bytes {
    /// The entries of a list.
    pub fn iter_entries(&self) -> impl Iterator<Item = &[u8]> {
        self.split(|&byte| byte == 0).filter(|entry| !entry.is_empty())
    }
}

/// Splits an entry of `target.allow` into its host, without brackets, and its port if it has one.
pub fn split_host_and_port(entry: &str) -> (&str, Option<u16>) {
    let host_and_port =
        entry.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    let (host, port) = host_and_port.filter(|_| entry.parse::<IpAddr>().is_err()).unwrap_or((entry, None));
    (host.trim_matches(['[', ']']), port)
}

/// The FNV-1a hash of `bytes`.
pub fn hash_bytes(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Shared {
    /// The slots that may be in use.
    pub fn slots(&self) -> &[Slot] {
        self.slots.get(..self.used_slot_count.load(SeqCst)).unwrap_or(&self.slots)
    }

    /// The entries of `snapshot_processes` that are in use.
    pub fn snapshot_processes(&self) -> &[SnapshotProcess] {
        self.snapshot_processes.get(..self.snapshot_process_count.load(SeqCst)).unwrap_or_default()
    }

    /// The snapshot process with this `id`.
    pub fn find_snapshot_process(&self, id: i32) -> Option<&SnapshotProcess> {
        self.snapshot_processes().iter().find(|snapshot| snapshot.id.load(SeqCst) == id)
    }

    /// Records a TCP connection from `client_port` to `server`, which is on loopback.
    pub fn record_connection(&self, client_port: u16, server: SocketAddr, is_external: bool) {
        let connection =
            &self.connections[self.connection_count.fetch_add(1, SeqCst) % self.connections.len()];
        let host = match server.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.to_bits(),
            IpAddr::V4(host) => host.to_bits(),
            IpAddr::V6(_) => 0,
        };
        connection.host.store(host, SeqCst);
        connection.ports.store(u32::from(client_port) << 16 | u32::from(server.port()), SeqCst);
        connection.is_external.store(is_external, SeqCst);
        self.reply_offsets[usize::from(client_port)].store(0, SeqCst);
    }
}

/// A waiting thread, or an alarm.
#[repr(C)]
pub struct Slot {
    /// One of the values in [`state`].
    pub state: AtomicU32,
    /// The id of the process that owns the slot.
    pub process: AtomicI32,
    /// The id of the waiting thread. For an alarm, it is the process id.
    pub thread: AtomicI32,
    /// When the wait times out.
    pub deadline: AtomicU64,
    /// How often an alarm repeats, or zero.
    pub period: AtomicU64,
    /// The address of the semaphore or condition variable waited on, or zero.
    pub wait_address: AtomicUsize,
    /// The position in the queue of `wait_address`, or among the threads that are suspending.
    pub sequence_number: AtomicU64,
}

/// What a [`Slot`] holds.
pub mod state {
    /// The slot is unused.
    pub const FREE: u32 = 0;
    /// The thread is running, so the simulator ignores the slot.
    pub const RUNNING: u32 = 1;
    /// The thread is waiting for an event or its deadline.
    pub const WAITING: u32 = 2;
    /// The thread is waiting only to be scheduled.
    pub const READY: u32 = 3;
    /// The slot is a pending `SIGALRM`.
    pub const ALARM: u32 = 4;
    /// The thread must suspend itself, to become part of a snapshot.
    pub const SUSPENDING: u32 = 5;
    /// The thread was preempted, and continues before the clock advances.
    pub const PREEMPTED: u32 = 6;
}

/// A TCP connection over loopback.
#[repr(C)]
pub struct TcpConnection {
    /// The server's IPv4 address, or zero for `::1`.
    pub host: AtomicU32,
    /// The client's port in the high half, and the server's in the low.
    pub ports: AtomicU32,
    /// Whether the server is outside the run.
    pub is_external: AtomicBool,
}

/// A short message for the simulator. The first message is kept until the simulator reads it.
#[repr(C)]
pub struct MessageBuffer {
    /// The length of the message in bytes.
    pub length: AtomicUsize,
    /// The message in UTF-8.
    pub bytes: [AtomicU8; 1024],
}

/// Hashes a Unix socket's file name into the range of ports. The directory is ignored, because different paths
/// can refer to the same socket.
pub fn hash_socket_name(path: &[u8]) -> u16 {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    name.iter().fold(0, |key, &byte| key.wrapping_mul(251).wrapping_add(byte.into()))
}
