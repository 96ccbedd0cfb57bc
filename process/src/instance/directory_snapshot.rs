//! Records a directory tree, and later undoes the changes to it.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use walkdir::WalkDir;

/// How many bytes of file contents a snapshot keeps.
const MAX_CONTENT_BYTES: u64 = 16 << 20;

pub struct DirectorySnapshot {
    root: PathBuf,
    entries: BTreeMap<PathBuf, Entry>,
}

enum Entry {
    Link(PathBuf),
    /// A directory or a file. `contents` is absent unless it is a regular file that fits within [`MAX_CONTENT_BYTES`].
    Inode {
        metadata: Metadata,
        contents: Option<Vec<u8>>,
    },
}

impl DirectorySnapshot {
    pub fn capture(root: &Path) -> io::Result<Self> {
        let (mut entries, mut remaining_bytes) = (BTreeMap::new(), MAX_CONTENT_BYTES);
        for (path, mut metadata) in list_tree(root)? {
            let mut contents = None;
            if metadata.is_file() {
                // File times are coarse, so a write in the same tick would otherwise go unnoticed.
                File::open(&path)?.set_modified(metadata.modified()? - Duration::from_micros(1))?;
                metadata = fs::metadata(&path)?;
                if let Some(bytes_after_file) = remaining_bytes.checked_sub(metadata.len()) {
                    (remaining_bytes, contents) = (bytes_after_file, Some(fs::read(&path)?));
                }
            }
            let entry = fs::read_link(&path).map_or(Entry::Inode { metadata, contents }, Entry::Link);
            entries.insert(path, entry);
        }
        Ok(Self { root: root.into(), entries })
    }

    /// Undoes the changes since [`Self::capture`], and returns whether all were undone. Files are restored in place,
    /// because a process may hold them open.
    pub fn restore(&self) -> io::Result<bool> {
        let mut current_entries = list_tree(&self.root)?;
        let is_new = |path: &PathBuf, metadata: &mut Metadata| match self.entries.get(path) {
            Some(Entry::Link(target)) => {
                !metadata.is_symlink() || fs::read_link(path).ok().as_ref() != Some(target)
            }
            entry => entry.is_none(),
        };
        for (path, metadata) in current_entries.extract_if(.., is_new).collect::<Vec<_>>().into_iter().rev() {
            if metadata.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }?;
        }
        for (path, entry) in &self.entries {
            match (entry, current_entries.get(path)) {
                (Entry::Link(_), Some(_)) => {}
                (Entry::Link(target), None) => symlink(target, path)?,
                (Entry::Inode { metadata, contents }, Some(current_metadata))
                    if is_same_inode(metadata, current_metadata) =>
                {
                    let is_changed = current_metadata.len() != metadata.len()
                        || current_metadata.modified()? != metadata.modified()?;
                    if metadata.is_file() && is_changed {
                        let Some(contents) = contents else { return Ok(false) };
                        fs::write(path, contents)?;
                        File::open(path)?.set_modified(metadata.modified()?)?;
                    }
                    if current_metadata.mode() != metadata.mode() {
                        fs::set_permissions(path, metadata.permissions())?;
                    }
                }
                (Entry::Inode { .. }, _) => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn is_same_inode(first: &Metadata, second: &Metadata) -> bool {
    first.ino() == second.ino() && first.file_type() == second.file_type()
}

fn list_tree(root: &Path) -> io::Result<BTreeMap<PathBuf, Metadata>> {
    let read_entry = |entry: Result<walkdir::DirEntry, walkdir::Error>| {
        let entry = entry?;
        Ok((entry.path().into(), fs::symlink_metadata(entry.path())?))
    };
    WalkDir::new(root).into_iter().map(read_entry).collect()
}
