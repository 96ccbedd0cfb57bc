//! Files that exist only for child processes to map or execute.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A file that any descendant process can map or execute by its path, until this value is dropped.
pub struct MemoryFile {
    #[cfg_attr(not(virtual_time), expect(dead_code, reason = "only virtual time maps a file"))]
    pub file: File,
    path: PathBuf,
    #[cfg(not(target_os = "linux"))]
    _directory: tempfile::TempDir,
}

impl MemoryFile {
    /// Creates the file in memory, because the temporary directory may be mounted `noexec`.
    #[cfg(target_os = "linux")]
    pub fn new(name: &str, bytes: &[u8]) -> io::Result<Self> {
        use std::os::fd::AsRawFd;
        let name = format!("stormlab-{name}");
        let mut file = File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        Ok(Self { path: format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into(), file })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn new(name: &str, bytes: &[u8]) -> io::Result<Self> {
        use std::os::unix::fs::OpenOptionsExt;
        let directory = tempfile::tempdir()?;
        let path = directory.path().join(name);
        File::options().write(true).create_new(true).mode(0o700).open(&path)?.write_all(bytes)?;
        Ok(Self { file: File::open(&path)?, path, _directory: directory })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
