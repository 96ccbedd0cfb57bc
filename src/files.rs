//! Checks output paths before any run starts, and writes files atomically.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use atomic_write_file::AtomicWriteFile;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
    })
}

/// Fails if a report cannot be written to `path`.
pub fn check_output_file(path: &Path) -> anyhow::Result<()> {
    ensure!(!path.is_dir(), "cannot write {}: it is a directory", path.display());
    // A YAML path is given by mistake when an option's value is omitted before a list of scenarios.
    ensure!(
        !is_yaml(path),
        "will not write a report to {}: it has the extension of a scenario file",
        path.display()
    );
    let result = match path.metadata() {
        Ok(_) if is_device_or_pipe(path) => Ok(()),
        Ok(_) => std::fs::File::options()
            .append(true)
            .open(path)
            .and_then(|_| create_test_file(path.parent().unwrap_or(path))),
        Err(_) => create_test_file(path.parent().unwrap_or(path)),
    };
    result.with_context(|| format!("cannot write {}", path.display()))
}

/// Fails if files cannot be created in `directory`, once it and its parents exist.
pub fn check_output_directory(directory: &Path) -> anyhow::Result<()> {
    create_test_file(directory).with_context(|| format!("cannot write to {}", directory.display()))
}

fn create_test_file(directory: &Path) -> std::io::Result<()> {
    let existing_ancestor =
        directory.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing_ancestor).map(drop).map_err(|error| error.kind().into())
}

/// A device or a pipe, such as /dev/null, is written to and never replaced.
fn is_device_or_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file())
        || path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

pub fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    let try_write = || {
        if is_device_or_pipe(path) {
            return std::fs::File::options().append(true).open(path)?.write_all(text.as_bytes());
        }
        if let Some(parent) = path.parent() {
            std::fs::create_dir_all(parent)?;
        }
        // Replace a symbolic link's target, not the link.
        let mut file = AtomicWriteFile::open(path.canonicalize().as_deref().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.commit()
    };
    try_write().with_context(|| format!("cannot write {}", path.display()))
}

/// Reads a JSON file that Stormlab wrote, and fails unless its format has `version`.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, version: u32) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let text = std::fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    let actual_version = serde_json::from_str::<Header>(text)?.version;
    ensure!(actual_version == version, "its `version` is {actual_version}, and this release reads {version}");
    Ok(serde_json::from_str(text)?)
}
