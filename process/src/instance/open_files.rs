//! Reads from `/proc` the open files of a process, whose state its forks would share.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::{fs, io};

use rustix::fs::OFlags;

use crate::proc_files::{find_integer_field, list_numeric_entries};
use crate::virtual_time::CopyStep;

pub struct OpenFile {
    pub descriptor: i32,
    /// The descriptor's link in `/proc`.
    pub link: PathBuf,
    pub inode: u64,
    pub is_nonblocking: bool,
    pub kind: FileKind,
}

pub enum FileKind {
    /// A character device, or a file in append mode.
    Stateless,
    /// An `eventfd`, a `pidfd` or an `epoll` instance, with the steps that create a copy.
    Copyable(Vec<CopyStep>),
    /// A read-only file, with its `fdinfo`, which has its offset.
    ReadOnly(String),
    Pipe {
        is_write_end: bool,
    },
    UnixSocket,
    OtherSocket,
    /// Anything else, such as a database file that is open for writing.
    Unshareable,
}

/// The open files of `process`, in the order of their descriptors.
pub fn list_open_files(process: i32) -> io::Result<Vec<OpenFile>> {
    let mut descriptors = list_numeric_entries(format!("/proc/{process}/fd").as_ref())?;
    descriptors.sort_unstable();
    descriptors.into_iter().map(|descriptor| read_open_file(process, descriptor)).collect()
}

pub fn read_descriptor_info(process: i32, descriptor: i32) -> io::Result<String> {
    fs::read_to_string(format!("/proc/{process}/fdinfo/{descriptor}"))
}

fn read_open_file(process: i32, descriptor: i32) -> io::Result<OpenFile> {
    let link = PathBuf::from(format!("/proc/{process}/fd/{descriptor}"));
    let (name, metadata) = (fs::read_link(&link)?, fs::metadata(&link)?);
    let (name, file_type) = (name.to_string_lossy(), metadata.file_type());
    let fdinfo = read_descriptor_info(process, descriptor)?;
    let read_field = |name, radix| find_integer_field(&fdinfo, name, radix);
    let flags = read_field("flags:", 8).map_or(OFlags::RDWR, |bits| OFlags::from_bits_retain(bits as u32));
    let nonblocking_flag = (flags & OFlags::NONBLOCK).bits();
    let kind = match name.strip_prefix("anon_inode:") {
        Some("[eventfd]") => FileKind::Copyable(vec![CopyStep::EventCounter {
            descriptor,
            flags: nonblocking_flag | read_field("eventfd-semaphore:", 10).unwrap_or(0) as u32,
            count: read_field("eventfd-count:", 16).unwrap_or(0),
        }]),
        Some("[pidfd]") => read_field("Pid:", 10).map_or(FileKind::Unshareable, |id| {
            FileKind::Copyable(vec![CopyStep::ProcessHandle {
                descriptor,
                flags: nonblocking_flag,
                process: id as i32,
            }])
        }),
        Some("[eventpoll]") => {
            list_epoll_steps(descriptor, &fdinfo).map_or(FileKind::Unshareable, FileKind::Copyable)
        }
        Some(_) => FileKind::Unshareable,
        None if file_type.is_socket() => {
            let mut protocol = [0; 32];
            rustix::fs::getxattr(&link, "system.sockprotoname", &mut protocol)?;
            if protocol.starts_with(b"UNIX") { FileKind::UnixSocket } else { FileKind::OtherSocket }
        }
        None if name.starts_with("pipe:") && !flags.contains(OFlags::RDWR) => {
            FileKind::Pipe { is_write_end: flags.contains(OFlags::WRONLY) }
        }
        None if file_type.is_fifo() => FileKind::Unshareable,
        None if file_type.is_char_device() || flags.contains(OFlags::APPEND) => FileKind::Stateless,
        None if !flags.intersects(OFlags::RWMODE) => FileKind::ReadOnly(fdinfo),
        None => FileKind::Unshareable,
    };
    Ok(OpenFile { descriptor, link, inode: metadata.ino(), is_nonblocking: nonblocking_flag != 0, kind })
}

/// Returns a step that creates the instance, and one for each line of the form `tfd: 5 events: 19 data: 5`.
fn list_epoll_steps(descriptor: i32, fdinfo: &str) -> Option<Vec<CopyStep>> {
    let mut steps = vec![CopyStep::Epoll { descriptor }];
    for line in fdinfo.lines().filter(|line| line.starts_with("tfd:")) {
        let words: Vec<_> = line.split_whitespace().collect();
        let [_, monitored_descriptor, _, events, _, data, ..] = words[..] else { return None };
        steps.push(CopyStep::EpollEntry {
            descriptor,
            monitored_descriptor: monitored_descriptor.parse().ok()?,
            events: u32::from_str_radix(events, 16).ok()?,
            data: u64::from_str_radix(data, 16).ok()?,
        });
    }
    Some(steps)
}
