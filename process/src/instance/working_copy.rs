//! A real copy of the application's directory, for programs that bypass the `LD_PRELOAD` library and so its
//! copy-on-write overlay.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::preload::PLACEHOLDER_LINK_PREFIX;
use crate::error::DriverError;

const MAX_ENTRY_COUNT: usize = 20_000;
const MAX_TOTAL_MIB: u64 = 256;

/// Copies `source` to `destination`. Dependency trees and the siblings of `source` are linked instead.
pub fn create_working_copy(source: &Path, destination: &Path) -> Result<(), DriverError> {
    for entry in list_entries(source, destination)? {
        let copy_path = destination.join(entry.path().strip_prefix(source).unwrap_or(entry.path()));
        if entry.path_is_symlink() {
            let target = fs::read_link(entry.path())?;
            symlink(
                target.strip_prefix(source).map_or(target.clone(), |relative| destination.join(relative)),
                copy_path,
            )?;
        } else if entry.file_type().is_dir() && !is_dependency_tree(&entry) {
            fs::create_dir(copy_path)?;
        } else if entry.file_type().is_file() && fs::copy(entry.path(), &copy_path).is_ok() {
            File::open(copy_path)?.set_modified(fs::metadata(entry.path())?.modified()?)?;
        } else {
            symlink(format_placeholder(entry.path()), copy_path)?;
        }
    }
    for sibling in source.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten() {
        let target = if sibling.path() == source { destination.into() } else { sibling.path() };
        symlink(target, destination.with_file_name(sibling.file_name()))?;
    }
    Ok(())
}

/// The entries to copy or link, parents first. Fails as soon as they exceed `MAX_ENTRY_COUNT` or `MAX_TOTAL_MIB`.
fn list_entries(source: &Path, destination: &Path) -> Result<Vec<DirEntry>, DriverError> {
    let (mut entries, mut total_size) = (Vec::new(), 0);
    let mut walk = WalkDir::new(source).into_iter();
    while let Some(entry) = walk.next() {
        let Ok(entry) = entry else { continue };
        // The temporary directory may lie inside `source`.
        let contains_destination = entry.depth() > 0 && destination.starts_with(entry.path());
        if is_dependency_tree(&entry) || contains_destination {
            walk.skip_current_dir();
        }
        total_size += entry.metadata().map_err(io::Error::from)?.len();
        entries.push(entry);
        if entries.len() > MAX_ENTRY_COUNT || total_size > MAX_TOTAL_MIB << 20 {
            return Err(DriverError::InvalidTarget(format!(
                "an unguarded target runs in a copy of `{}`, which has over {MAX_ENTRY_COUNT} entries or \
                 {MAX_TOTAL_MIB} MiB. Set `target.dir` to a smaller directory",
                source.display()
            )));
        }
    }
    Ok(entries)
}

fn is_dependency_tree(entry: &DirEntry) -> bool {
    entry.depth() > 0
        && entry.file_type().is_dir()
        && ([".git", "node_modules"].iter().any(|name| entry.file_name() == *name)
            || ["pyvenv.cfg", "CACHEDIR.TAG"].iter().any(|tag| entry.path().join(tag).exists()))
}

/// The symlink target that the overlay recognises as standing for the unmodified file `original`.
fn format_placeholder(original: &Path) -> PathBuf {
    OsStr::from_bytes(&[PLACEHOLDER_LINK_PREFIX, &original.as_os_str().as_bytes()[1..]].concat()).into()
}

/// Replaces each mention of the directory `source` in `text` with `destination`.
pub fn replace_directory(text: &str, source: &Path, destination: &Path) -> String {
    let source = source.to_string_lossy();
    let is_boundary = |next: Option<char>| {
        next.is_none_or(|character| !character.is_alphanumeric() && !"._-".contains(character))
    };
    let (mut replaced, mut copied_end) = (String::new(), 0);
    for (start, matched_text) in text.match_indices(&*source) {
        if is_boundary(text[..start].chars().next_back())
            && is_boundary(text[start + matched_text.len()..].chars().next())
        {
            replaced.extend([&text[copied_end..start], &destination.to_string_lossy()]);
            copied_end = start + matched_text.len();
        }
    }
    replaced + &text[copied_end..]
}
