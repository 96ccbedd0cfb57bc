//! The probes (instrumentation libraries) and the reaper (a parent process that kills leftover descendants), which are
//! embedded in Stormlab and extracted for child processes to load.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, io};

use tempfile::TempDir;

use super::reaper::Reaper;
use super::scratch_directory::create_private_directory;
use crate::memory_file::MemoryFile;

const FILES: &[(&str, &str)] = &[
    ("python/stormlab/__init__.py", include_str!("../../probes/python/stormlab/__init__.py")),
    ("python/stormlab/_schema_cache.py", include_str!("../../probes/python/stormlab/_schema_cache.py")),
    ("python/stormlab/_sdk_cache.py", include_str!("../../probes/python/stormlab/_sdk_cache.py")),
    ("python/stormlab/_fork.py", include_str!("../../probes/python/stormlab/_fork.py")),
    ("python/stormlab/_connection.py", include_str!("../../probes/python/stormlab/_connection.py")),
    ("python/stormlab/_tasks.py", include_str!("../../probes/python/stormlab/_tasks.py")),
    ("python/stormlab/_offloaded.py", include_str!("../../probes/python/stormlab/_offloaded.py")),
    ("python/stormlab/_preemption.py", include_str!("../../probes/python/stormlab/_preemption.py")),
    ("python/stormlab/_warmup.py", include_str!("../../probes/python/stormlab/_warmup.py")),
    ("python/stormlab/_values.py", include_str!("../../probes/python/stormlab/_values.py")),
    ("python/stormlab/_tool.py", include_str!("../../probes/python/stormlab/_tool.py")),
    ("python/stormlab/_instrument.py", include_str!("../../probes/python/stormlab/_instrument.py")),
    ("python/stormlab/_service.py", include_str!("../../probes/python/stormlab/_service.py")),
    ("python/stormlab/_source.py", include_str!("../../probes/python/stormlab/_source.py")),
    ("python_site/sitecustomize.py", include_str!("../../probes/python_site/sitecustomize.py")),
    ("python_site/__pycache__", ""),
    // A regular file at this path stops Python from caching bytecode, so the first child starts like the later ones.
    ("python/stormlab/__pycache__", ""),
    ("node/stormlab/package.json", include_str!("../../probes/node/package.json")),
    ("node/stormlab/index.cjs", include_str!("../../probes/node/index.cjs")),
    ("node/stormlab/locate.cjs", include_str!("../../probes/node/locate.cjs")),
    ("node/stormlab/virtual.cjs", include_str!("../../probes/node/virtual.cjs")),
    ("node/stormlab/tsx.cjs", include_str!("../../probes/node/tsx.cjs")),
    ("node/stormlab/warmup.cjs", include_str!("../../probes/node/warmup.cjs")),
    ("placeholder.pem", include_str!("../../probes/placeholder.pem")),
];

const BYTECODE_CACHE: &str = "bytecode";

/// The extracted files, which all instances of one target share.
pub struct EmbeddedAssets {
    directory: TempDir,
    pub reaper: MemoryFile,
    /// A reaper whose only job is to remove `directory` if Stormlab is killed.
    _cleanup_process: Reaper,
}

impl EmbeddedAssets {
    pub fn extract() -> io::Result<Self> {
        let directory = create_private_directory()?;
        for (name, text) in FILES {
            let path = directory.path().join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
        fs::create_dir(directory.path().join(BYTECODE_CACHE))?;
        let reaper = MemoryFile::new("reaper", include_bytes!(concat!(env!("OUT_DIR"), "/reaper")))?;
        let _cleanup_process =
            Reaper::spawn(reaper.path(), directory.path(), "".as_ref(), "/dev/null".as_ref(), |command| {
                command.args(["/bin/sh", "-c", ""]).stdout(Stdio::null()).stderr(Stdio::null())
            })?;
        Ok(Self { directory, reaper, _cleanup_process })
    }

    pub fn root(&self) -> &Path {
        self.directory.path()
    }

    /// Where the copy-on-write file overlay keeps the bytecode that Python compiles.
    #[cfg(virtual_time)]
    pub fn bytecode_cache(&self) -> PathBuf {
        self.path(BYTECODE_CACHE)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// The file in which the Python probe lists the lazy initialisation in libraries. Once the file exists, it is never
    /// written.
    pub fn warmup_cache(&self) -> PathBuf {
        self.path("deferred")
    }
}
