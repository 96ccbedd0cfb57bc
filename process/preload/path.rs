//! Paths on the stack, and the system calls that take them. These calls bypass the copy-on-write file overlay.

use core::ffi::{CStr, c_char};
use core::fmt;
use core::ops::Deref;

use crate::libc;

/// The result of a system call, or its `errno`.
pub type Result<T> = core::result::Result<T, i32>;

pub const PATH_MAX: usize = 4096;
const CWD: usize = libc::AT_FDCWD as usize;

/// A NUL-terminated path. The root directory is the empty path.
#[derive(Clone)]
pub struct PathBuffer {
    bytes: [u8; PATH_MAX],
    length: usize,
}

/// A `statx` structure.
#[repr(C)]
#[derive(Default)]
pub struct Metadata {
    _mask_to_owner: [u32; 7],
    pub mode: u16,
    pub inode: u64,
    pub size: u64,
    _blocks_to_change_time: [u64; 8],
    /// Seconds, then nanoseconds with the padding that follows them.
    pub modified: [i64; 2],
    _special_device: [u32; 2],
    /// The major and the minor number.
    pub device: [u32; 2],
    _rest: [u64; 14],
}

impl Metadata {
    pub fn is_directory(&self) -> bool {
        self.mode >> 12 == 0o04
    }

    /// The device as `stat` reports it.
    pub fn encode_device(&self) -> u64 {
        let [major, minor] = self.device.map(u64::from);
        major << 8 | minor & 0xff | (minor & !0xff) << 12
    }

    pub fn is_file(&self) -> bool {
        self.mode >> 12 == 0o10
    }

    /// Whether the file is a FIFO, a device or a socket.
    pub fn is_special(&self) -> bool {
        matches!(self.mode >> 12, 0o01 | 0o02 | 0o06 | 0o14)
    }
}

/// Makes a system call.
///
/// # Safety
/// `arguments` must be valid for the call `number`.
pub unsafe fn call_kernel<const N: usize>(number: i64, arguments: [usize; N]) -> Result<usize> {
    let padded_arguments = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    libc::system_call(number, padded_arguments).try_into().map_err(|_| libc::errno())
}

/// Runs `operation` on an open `descriptor`, and closes it.
pub fn close_after<T>(descriptor: usize, operation: impl FnOnce(usize) -> T) -> T {
    let result = operation(descriptor);
    // SAFETY: `close` takes an integer, and the caller has transferred ownership of `descriptor`.
    _ = unsafe { call_kernel(libc::SYS_CLOSE, [descriptor]) };
    result
}

impl PathBuffer {
    pub const EMPTY: Self = Self { bytes: [0; PATH_MAX], length: 0 };

    pub fn new(bytes: &[u8]) -> Result<Self> {
        let mut path = Self::EMPTY;
        path.append(bytes)?;
        Ok(path)
    }

    /// The path that the kernel has for an open `descriptor`, or for the working directory.
    pub fn from_descriptor(descriptor: i32) -> Result<Self> {
        let mut path = Self::EMPTY;
        if descriptor != libc::AT_FDCWD {
            path.append_formatted(format_args!("/proc/self/fd/{descriptor}"))?;
            return path.read_link();
        }
        // SAFETY: the buffer has `PATH_MAX` bytes.
        path.length = unsafe { call_kernel(libc::SYS_GETCWD, [path.as_mut_ptr() as usize, PATH_MAX])? } - 1;
        Ok(path)
    }

    pub fn as_ptr(&self) -> *const c_char {
        if self.is_empty() { c"/".as_ptr() } else { self.bytes.as_ptr().cast() }
    }

    pub fn as_mut_ptr(&mut self) -> *mut c_char {
        self.bytes.as_mut_ptr().cast()
    }

    fn address(&self) -> usize {
        self.as_ptr() as usize
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let end = self.length + bytes.len();
        if end >= PATH_MAX {
            return Err(libc::ENAMETOOLONG);
        }
        self.bytes[self.length..end].copy_from_slice(bytes);
        (self.bytes[end], self.length) = (0, end);
        Ok(())
    }

    pub fn append_formatted(&mut self, text: fmt::Arguments) -> Result<()> {
        fmt::Write::write_fmt(self, text).map_err(|_| libc::ENAMETOOLONG)
    }

    pub fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        self.length = 0;
        self.append(bytes)
    }

    pub fn push(&mut self, name: &[u8]) -> Result<()> {
        self.append(b"/").and_then(|()| self.append(name))
    }

    pub fn pop(&mut self) {
        self.length = split_file_name(self).0.len();
        self.bytes[self.length] = 0;
    }

    pub fn join(&self, name: &[u8]) -> Result<Self> {
        let mut path = self.clone();
        path.push(name)?;
        Ok(path)
    }

    /// Fails with `EINVAL` if the path exists and is not a symbolic link.
    pub fn read_link(&self) -> Result<Self> {
        let mut target = Self::EMPTY;
        let arguments = [CWD, self.address(), target.as_mut_ptr() as usize, PATH_MAX - 1];
        // SAFETY: the path is NUL-terminated, and the buffer is longer than the given size.
        target.length = unsafe { call_kernel(libc::SYS_READLINKAT, arguments)? };
        Ok(target)
    }

    /// Does not follow a final symbolic link.
    pub fn read_metadata(&self) -> Result<Metadata> {
        self.call_statx(libc::AT_SYMLINK_NOFOLLOW)
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        let read_identity = |path: &Self| {
            path.call_statx(0).map(|metadata| (metadata.inode, metadata.size, metadata.modified))
        };
        read_identity(self).is_ok_and(|identity| read_identity(other) == Ok(identity))
    }

    fn call_statx(&self, flags: i32) -> Result<Metadata> {
        const BASIC_FIELDS: usize = 0x7ff;
        let mut metadata = Metadata::default();
        let (flags, output) = (flags as usize, (&raw mut metadata) as usize);
        // SAFETY: the path is NUL-terminated, and `Metadata` has the size of a `statx`.
        unsafe { call_kernel(libc::SYS_STATX, [CWD, self.address(), flags, BASIC_FIELDS, output])? };
        Ok(metadata)
    }

    pub fn exists(&self) -> bool {
        self.read_metadata().is_ok()
    }

    pub fn open(&self, flags: i32) -> Result<usize> {
        // SAFETY: the path is NUL-terminated.
        unsafe {
            call_kernel(libc::SYS_OPENAT, [CWD, self.address(), (flags | libc::O_CLOEXEC) as usize, 0o600])
        }
    }

    /// Reads the start of the file into `buffer`, and returns the number of bytes read.
    pub fn read_prefix(&self, buffer: &mut [u8]) -> Result<usize> {
        close_after(self.open(0)?, |file| {
            // SAFETY: the buffer has the given length.
            unsafe { call_kernel(libc::SYS_READ, [file, buffer.as_mut_ptr() as usize, buffer.len()]) }
        })
    }

    pub fn create_directory(&self) -> Result<()> {
        // SAFETY: the path is NUL-terminated.
        unsafe { call_kernel(libc::SYS_MKDIRAT, [CWD, self.address(), 0o700]).map(drop) }
    }

    pub fn create_link(&self, target: &Self) -> Result<()> {
        // SAFETY: both paths are NUL-terminated.
        unsafe { call_kernel(libc::SYS_SYMLINKAT, [target.address(), CWD, self.address()]).map(drop) }
    }

    pub fn set_mode(&self, mode: u16) -> Result<()> {
        // SAFETY: the path is NUL-terminated.
        unsafe { call_kernel(libc::SYS_FCHMODAT, [CWD, self.address(), mode.into()]).map(drop) }
    }

    pub fn set_times(&self, time: [i64; 2]) -> Result<()> {
        let times = [time; 2];
        // SAFETY: the path is NUL-terminated, and `times` has the layout of two `timespec` values.
        unsafe { call_kernel(libc::SYS_UTIMENSAT, [CWD, self.address(), times.as_ptr() as usize]).map(drop) }
    }

    pub fn unlink(&self) -> Result<()> {
        // SAFETY: the path is NUL-terminated.
        unsafe { call_kernel(libc::SYS_UNLINKAT, [CWD, self.address()]).map(drop) }
    }

    pub fn rename(&self, destination: &Self, flags: usize) -> Result<()> {
        let arguments = [CWD, self.address(), CWD, destination.address(), flags];
        // SAFETY: both paths are NUL-terminated.
        unsafe { call_kernel(libc::SYS_RENAMEAT2, arguments).map(drop) }
    }

    /// Calls `visit` with each name in this directory, except `.` and `..`.
    pub fn visit_entries(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        const LENGTH_OFFSET: usize = 16;
        const NAME_OFFSET: usize = 19;
        let mut buffer = [0u8; 2048];
        close_after(self.open(libc::O_DIRECTORY)?, |directory| {
            loop {
                let arguments = [directory, buffer.as_mut_ptr() as usize, buffer.len()];
                // SAFETY: the buffer has the given length.
                let length = unsafe { call_kernel(libc::SYS_GETDENTS, arguments)? };
                let mut records = &buffer[..length];
                if records.is_empty() {
                    return Ok(());
                }
                while let Some(Ok(name)) = records.get(NAME_OFFSET..).map(CStr::from_bytes_until_nul) {
                    if name != c"." && name != c".." {
                        visit(name.to_bytes())?;
                    }
                    let length = u16::from_ne_bytes([records[LENGTH_OFFSET], records[LENGTH_OFFSET + 1]]);
                    records = &records[length.into()..];
                }
            }
        })
    }
}

impl Deref for PathBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl fmt::Write for PathBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.append(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

/// The parent directory and the last component of `path`.
pub fn split_file_name(path: &[u8]) -> (&[u8], &[u8]) {
    path.iter()
        .rposition(|&byte| byte == b'/')
        .map_or((&[], path), |index| (&path[..index], &path[index + 1..]))
}

/// The rest of `path`, if it is `directory` or lies under it.
pub fn strip_directory<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(directory).filter(|rest| matches!(rest, [] | [b'/', ..]))
}

pub fn split_components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}
