//! A child's private directory, which holds its `HOME`, its `TMPDIR`, the socket for its instrumentation library (the
//! probe) and the upper layer of its copy-on-write overlay.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

/// Creates a temporary directory. Its path is canonical, as the overlay requires.
pub fn create_private_directory() -> io::Result<TempDir> {
    TempDir::with_prefix_in("stormlab-", std::env::temp_dir().canonicalize()?)
}

pub struct ScratchDirectory(TempDir);

impl ScratchDirectory {
    pub fn new() -> io::Result<Self> {
        let directory = Self(create_private_directory()?);
        for path in [directory.home(), directory.temporary(), directory.root().join("overlay")] {
            fs::create_dir(path)?;
        }
        Ok(directory)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    pub fn temporary(&self) -> PathBuf {
        self.root().join("tmp")
    }

    pub fn socket(&self) -> PathBuf {
        self.root().join("stormlab-probe")
    }

    /// With a process id appended, the path of the socket on which that process's forks receive descriptors.
    pub fn build_receiver_prefix(&self) -> PathBuf {
        self.root().join("fork-")
    }

    pub fn build_receiver_path(&self, process: i32) -> PathBuf {
        let mut path = self.build_receiver_prefix().into_os_string();
        path.push(process.to_string());
        path.into()
    }

    /// The directory that holds the changes to the target's directory. It is created on the first change.
    pub fn upper_layer(&self) -> PathBuf {
        self.root().join("overlay/.stormlab-upper")
    }
}
