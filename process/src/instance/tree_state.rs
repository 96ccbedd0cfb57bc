//! Decides whether the forks of a process and its helper processes would be complete and independent, and records what
//! each fork needs. The processes are then suspended as a snapshot, which is forked for each test run.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::{fs, io};

use indexmap::IndexMap;

use super::channels::{Channel, ChannelKind, drain_pipe};
use super::open_files::{FileKind, OpenFile, list_open_files, read_descriptor_info};
use super::processes::{list_children, list_process_trees};
use super::socket_state::{SocketState, TcpTable, query_unix_socket};
use crate::servers::probe::ConnectionId;
use crate::virtual_time::{CopyStep, MAPPING_NAME};

/// Where a snapshot's main process is suspended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SnapshotPoint {
    /// Its probe (instrumentation library) waits on this connection.
    Probe(ConnectionId),
    /// It is an HTTP service that is listening for requests.
    Service,
    /// It has not finished starting.
    Pause,
}

/// The state of a main process and its helper processes.
#[derive(Default)]
pub struct TreeState {
    pub main_process: i32,
    /// The processes, with each child before its parent.
    pub members: Vec<Member>,
    /// The channels by the lowest inode of their ends.
    pub channels: IndexMap<u64, Channel>,
    /// A link in `/proc` to each pipe of `channels` that has a read end.
    pipe_links: IndexMap<u64, PathBuf>,
}

#[derive(Default)]
pub struct Member {
    pub id: i32,
    pub copy_steps: Vec<CopyStep>,
    /// For each [`CopyStep::ChannelEnd`], the index of its channel and of its end.
    channel_ends: Vec<(usize, usize)>,
    /// Each read-only file's descriptor, with its `fdinfo`. The forks share its offset.
    read_only_files: Vec<(i32, String)>,
}

impl Member {
    /// The descriptors that this process's fork receives, from the `ends` of all channels.
    pub fn select_ends<'a>(&self, ends: &'a [Vec<OwnedFd>]) -> Vec<BorrowedFd<'a>> {
        self.channel_ends
            .iter()
            .map(|&(channel_index, end_index)| ends[channel_index][end_index].as_fd())
            .collect()
    }
}

/// The inodes of the pipes and sockets that each group of processes holds.
struct Inodes {
    members: BTreeSet<u64>,
    ancestors: BTreeSet<u64>,
    /// The command's standard streams, which lead to the simulator.
    reaper: BTreeSet<u64>,
}

impl TreeState {
    /// Records the state of `main_process`, which is a descendant of the supervising process `reaper`, and of its own
    /// descendants. Returns `None` if a fork could change shared state undetectably.
    pub fn capture(main_process: i32, reaper: i32, point: SnapshotPoint) -> Option<Self> {
        // A process that is not forked would be shared by all runs, so each ancestor must have no other child.
        let mut ancestors = vec![reaper];
        loop {
            let [child] = list_children(*ancestors.last()?)[..] else { return None };
            if child == main_process {
                break;
            }
            ancestors.push(child);
        }
        let processes = Vec::from_iter(list_process_trees(vec![main_process]).into_iter().rev());
        if !processes.iter().all(|&process| has_private_memory(process)) {
            return None;
        }
        let list_files = |processes: &[i32]| -> Option<Vec<_>> {
            processes.iter().map(|&process| list_open_files(process).ok()).collect()
        };
        let member_files = list_files(&processes)?;
        let inodes = Inodes {
            members: collect_inodes(&member_files),
            ancestors: collect_inodes(&list_files(&ancestors)?),
            reaper: collect_inodes(&list_files(&[reaper])?),
        };
        let mut capture = Capture {
            state: Self { main_process, ..Self::default() },
            inodes,
            tcp_table: LazyCell::new(TcpTable::read),
            point,
            may_have_probe_socket: matches!(point, SnapshotPoint::Probe(_)),
        };
        for (id, files) in processes.into_iter().zip(member_files) {
            let mut member = Member { id, ..Member::default() };
            files.iter().try_for_each(|file| capture.add_file(&mut member, file))?;
            member.copy_steps.sort_unstable();
            capture.state.members.push(member);
        }
        Some(capture.state)
    }

    pub fn list_ids(&self) -> Vec<i32> {
        self.members.iter().map(|member| member.id).collect()
    }

    /// Moves the unread contents of each pipe into its channel. The processes must be suspended.
    pub fn drain_pipes(&mut self) -> io::Result<()> {
        for (inode, link) in &self.pipe_links {
            self.channels[inode].contents = drain_pipe(link)?;
        }
        Ok(())
    }

    /// Whether every process is alive.
    pub fn is_alive(&self) -> bool {
        self.members.iter().all(|member| fs::read_link(format!("/proc/{}/exe", member.id)).is_ok())
    }

    /// Whether each read-only file has the offset that was captured.
    pub fn has_original_file_offsets(&self) -> bool {
        self.members.iter().all(|member| {
            member.read_only_files.iter().all(|(descriptor, saved_info)| {
                read_descriptor_info(member.id, *descriptor).is_ok_and(|info| info == *saved_info)
            })
        })
    }
}

fn collect_inodes(files: &[Vec<OpenFile>]) -> BTreeSet<u64> {
    let is_channel_end = |file: &&OpenFile| {
        matches!(file.kind, FileKind::Pipe { .. } | FileKind::UnixSocket | FileKind::OtherSocket)
    };
    files.iter().flatten().filter(is_channel_end).map(|file| file.inode).collect()
}

/// Whether `process` is alive and shares no writable memory, apart from the simulator's.
fn has_private_memory(process: i32) -> bool {
    let maps = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let is_shared = |map: &str| map.contains(" rw-s ") && !map.contains(MAPPING_NAME);
    !maps.is_empty() && !String::from_utf8_lossy(&maps).lines().any(is_shared)
}

/// A [`TreeState`] that is being recorded.
struct Capture {
    state: TreeState,
    inodes: Inodes,
    tcp_table: LazyCell<TcpTable>,
    point: SnapshotPoint,
    /// Whether the one connection of the probe (the instrumentation library) has yet to be found.
    may_have_probe_socket: bool,
}

/// How a fork gets one of its snapshot's files.
enum Inheritance<'a> {
    Shared,
    /// It is shared, as long as it has this `fdinfo`.
    SharedUntilRead(&'a str),
    Copied(&'a [CopyStep]),
    /// It is the first or the second end of the channel with this key in [`TreeState::channels`].
    ChannelEnd {
        kind: ChannelKind,
        key: u64,
        is_second: bool,
    },
}

impl Capture {
    /// Returns `None` if forks can neither share nor copy `file`.
    fn add_file(&mut self, member: &mut Member, file: &OpenFile) -> Option<()> {
        match self.classify_file(file, member.id == self.state.main_process)? {
            Inheritance::Shared => {}
            Inheritance::SharedUntilRead(info) => member.read_only_files.push((file.descriptor, info.into())),
            Inheritance::Copied(steps) => member.copy_steps.extend(steps),
            Inheritance::ChannelEnd { kind, key, is_second } => {
                if let (ChannelKind::Pipe, false) = (kind, is_second) {
                    self.state.pipe_links.insert(key, file.link.clone());
                }
                let (entry, is_listener) =
                    (self.state.channels.entry(key), matches!(kind, ChannelKind::Listener { .. }));
                member.channel_ends.push((entry.index(), is_second.into()));
                member.copy_steps.push(CopyStep::ChannelEnd { descriptor: file.descriptor, is_listener });
                let channel =
                    entry.or_insert(Channel { kind, is_nonblocking: [false; 2], contents: Vec::new() });
                channel.is_nonblocking[usize::from(is_second)] = file.is_nonblocking;
            }
        }
        Some(())
    }

    /// `is_main` is whether the main process has `file`.
    fn classify_file<'a>(&mut self, file: &'a OpenFile, is_main: bool) -> Option<Inheritance<'a>> {
        let (is_standard_stream, inode) = (file.descriptor <= 2, file.inode);
        let share_if = |is_shareable: bool| is_shareable.then_some(Inheritance::Shared);
        let build_end = |kind, key, is_second| Some(Inheritance::ChannelEnd { kind, key, is_second });
        let (kind, state) = match &file.kind {
            FileKind::Stateless => return Some(Inheritance::Shared),
            FileKind::Copyable(steps) => return Some(Inheritance::Copied(steps)),
            FileKind::ReadOnly(info) if !is_standard_stream => {
                return Some(Inheritance::SharedUntilRead(info));
            }
            FileKind::ReadOnly(_) | FileKind::Unshareable => return share_if(is_standard_stream),
            _ if self.inodes.ancestors.contains(&inode) => {
                return share_if(is_standard_stream || self.inodes.reaper.contains(&inode));
            }
            FileKind::Pipe { is_write_end } => return build_end(ChannelKind::Pipe, inode, *is_write_end),
            FileKind::UnixSocket => (ChannelKind::UnixStream, query_unix_socket(inode)),
            FileKind::OtherSocket if self.tcp_table.contains(inode) => {
                (ChannelKind::Tcp, self.tcp_table.find_state(inode))
            }
            FileKind::OtherSocket => return share_if(is_main && self.point == SnapshotPoint::Service),
        };
        match state {
            Some(SocketState::Disconnected) => build_end(kind, inode, false),
            Some(SocketState::Connected(peer)) if self.inodes.members.contains(&peer) => {
                build_end(kind, inode.min(peer), inode > peer)
            }
            Some(SocketState::Connected(peer)) if self.inodes.ancestors.contains(&peer) => {
                share_if(is_standard_stream)
            }
            // The first request to a service must find the process that has bound its port.
            Some(SocketState::Listening(_)) if is_main && self.point == SnapshotPoint::Pause => None,
            Some(SocketState::Listening(address)) => {
                let is_ipv6_only = self.tcp_table.has_ipv4_listener(address.port());
                build_end(ChannelKind::Listener { address, is_ipv6_only }, inode, false)
            }
            _ => share_if(
                is_main
                    && matches!(kind, ChannelKind::UnixStream)
                    && std::mem::take(&mut self.may_have_probe_socket),
            ),
        }
    }
}
