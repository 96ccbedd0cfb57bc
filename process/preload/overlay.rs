//! A copy-on-write view of the application's directory. `docs/isolation.md` describes the design.
//!
//! The program uses *logical* paths, which name the user's directory. Each maps to a *physical* path in the *lower*
//! layer, which is that directory and is only read, or in the *upper* layer, which is private to one instance.
//!
//! - A *placeholder* is a symbolic link in the upper layer that stands for an unmodified lower entry.
//! - A *sparse* upper directory has a [`LOWER_LINK`] to the lower directory that supplies its other entries.
//! - A lower entry is *claimed* once it has been copied up. The claim acts as a whiteout: if the upper entry is
//!   removed, the lower entry stays hidden.

use core::sync::atomic::Ordering::SeqCst;

use crate::descriptors::redirect_descriptors;
use crate::path::{
    Metadata, PathBuffer, Result, call_kernel, close_after, split_components, split_file_name,
    strip_directory,
};
use crate::shared::{PLACEHOLDER_LINK_PREFIX, hash_bytes};
use crate::{get_settings, libc, shared};

const LOWER_LINK: &[u8] = b".stormlab-lower";
const BYTECODE_DIRECTORY: &[u8] = b"__pycache__";
const MAX_LINK_COUNT: usize = 40;
const MAX_COPY_GIB: u64 = 1;
/// The size in bytes of the largest file that is copied up before it is written.
const MAX_EARLY_COPY_SIZE: u64 = 64 << 20;
const SQLITE_HEADER: &[u8; 16] = b"SQLite format 3\0";

/// What a call does with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Opens the path for reading or makes it the working directory, so that its physical path may be mapped back to
    /// the logical one.
    Open,
    /// Opens the file for reading with the flags that SQLite uses. All connections to a database must share one inode.
    OpenDatabase,
    /// Watches the path for changes, which happen in the upper layer.
    Watch,
    /// Reads the entries of a directory.
    List,
    /// Creates the path, and fails if it exists.
    Create,
    /// Changes the file's contents or its metadata.
    Write,
    /// Discards the file's contents.
    Truncate,
    /// Renames or unlinks the path.
    Move,
    /// Removes or replaces the path, which a directory allows only if it is empty.
    Remove,
}

impl Access {
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Read | Self::Open | Self::OpenDatabase | Self::Watch | Self::List)
    }

    /// Whether this access may need the upper layer even if nothing has been modified yet.
    pub fn may_copy_up(self) -> bool {
        self.is_write() || matches!(self, Self::OpenDatabase | Self::Watch)
    }
}

/// A file, by a logical path with no symbolic link in its directories, and by its physical path.
pub struct Location {
    pub logical: PathBuffer,
    pub physical: PathBuffer,
    is_upper: bool,
    /// Whether the kernel would resolve the caller's own path differently.
    pub is_redirected: bool,
}

impl Location {
    pub const fn new() -> Self {
        Self {
            logical: PathBuffer::EMPTY,
            physical: PathBuffer::EMPTY,
            is_upper: false,
            is_redirected: false,
        }
    }

    /// Whether the overlay covers `logical`.
    pub fn is_in_overlay(&self) -> bool {
        is_in_overlay(&self.logical)
    }

    /// Resolves `path` from the directory `descriptor`, as the kernel would if the layers were merged. Only the last
    /// component may be missing.
    pub fn resolve(&mut self, descriptor: i32, path: &[u8], follows_link: bool) -> Result<()> {
        let mut unresolved_path = if path.starts_with(b"/") {
            PathBuffer::new(path)?
        } else {
            PathBuffer::from_descriptor(descriptor)?.join(path)?
        };
        // Each symbolic link and each `..` rewrites `unresolved_path`, and the walk restarts from the root directory.
        let mut link_count = 0;
        'walk: while link_count <= MAX_LINK_COUNT {
            self.restart()?;
            let mut remaining_path = &unresolved_path[..];
            while let Some(start) = remaining_path.iter().position(|&byte| byte != b'/') {
                let name = split_components(remaining_path).next().unwrap_or_default();
                remaining_path = &remaining_path[start + name.len()..];
                let is_last = remaining_path.iter().all(|&byte| byte == b'/');
                let mut rewritten_path = match name {
                    b"." => continue,
                    b".." => PathBuffer::new(split_file_name(&self.logical).0)?,
                    _ => match self.descend(name) {
                        Ok(target) if follows_link || !remaining_path.is_empty() => {
                            link_count += 1;
                            self.logical.pop();
                            if target.starts_with(b"/") { target } else { self.logical.join(&target)? }
                        }
                        Ok(_) | Err(libc::EINVAL) => continue,
                        Err(libc::ENOENT) if is_last => continue,
                        Err(errno) => return Err(errno),
                    },
                };
                rewritten_path.append(remaining_path)?;
                unresolved_path = rewritten_path;
                continue 'walk;
            }
            return Ok(());
        }
        Err(libc::ELOOP)
    }

    fn restart(&mut self) -> Result<()> {
        self.is_upper = false;
        self.logical.assign(b"").and(self.physical.assign(b""))?;
        if get_settings().lower.is_empty() { self.enter_overlay() } else { Ok(()) }
    }

    fn enter_overlay(&mut self) -> Result<()> {
        let settings = get_settings();
        self.logical.assign(&settings.lower).and(self.physical.assign(&settings.upper))?;
        self.is_upper = self.physical.exists();
        self.is_redirected |= self.is_upper;
        if self.is_upper { Ok(()) } else { self.physical.assign(&settings.lower) }
    }

    /// Moves to the entry `name`. Returns its target if it is a symbolic link, and `EINVAL` if it is anything else.
    fn descend(&mut self, name: &[u8]) -> Result<PathBuffer> {
        let settings = get_settings();
        self.logical.push(name).and(self.physical.push(name))?;
        if *self.logical == *settings.lower || *self.logical == *settings.upper {
            return self.enter_overlay().and(Err(libc::EINVAL));
        }
        if strip_directory(&settings.lower, &self.logical).is_some() {
            return Err(libc::EINVAL);
        }
        if self.is_upper && !self.is_in_overlay() {
            self.is_upper = false;
            self.physical.assign(&self.logical)?;
        }
        let lower = match self.physical.read_link() {
            Ok(target) if self.is_upper && target.starts_with(PLACEHOLDER_LINK_PREFIX) => {
                PathBuffer::new(&target[PLACEHOLDER_LINK_PREFIX.len() - 1..])?
            }
            Err(libc::ENOENT) if self.is_upper => {
                let parent = PathBuffer::new(split_file_name(&self.physical).0)?;
                let lower = parent.join(LOWER_LINK)?.read_link()?.join(name)?;
                if !lower.exists() || locate_claim(&lower)?.exists() {
                    // Another thread may have copied the entry up since the first `read_link`.
                    return self.physical.read_link();
                }
                lower
            }
            result => return result,
        };
        (self.physical, self.is_upper) = (lower, false);
        self.physical.read_link()
    }

    /// Copies up the entries that `access` needs, so that the kernel can then perform the call on `physical`.
    pub fn prepare(&mut self, access: Access) -> Result<()> {
        if access == Access::Read || !self.is_in_overlay() {
            return Ok(());
        }
        let metadata = self.physical.read_metadata().ok();
        let is_directory = metadata.as_ref().is_some_and(|metadata| metadata.is_directory());
        let is_renamed = !self.is_upper && *self.physical != *self.logical;
        let is_small_lower_file = !self.is_upper
            && metadata.as_ref().is_some_and(|file| file.is_file() && file.size <= MAX_EARLY_COPY_SIZE);
        let needs_copy = match access {
            Access::OpenDatabase if !is_directory => {
                is_small_lower_file && is_sqlite_database(&self.physical)
            }
            Access::Watch => is_small_lower_file || (is_directory && !self.is_upper),
            Access::Read | Access::Open | Access::OpenDatabase | Access::List => is_directory && is_renamed,
            Access::Create => !self.is_upper && metadata.is_none(),
            // A device, a FIFO or a socket has no contents to protect.
            Access::Write | Access::Truncate => {
                !self.is_upper && !metadata.is_some_and(|metadata| metadata.is_special())
            }
            Access::Move | Access::Remove => !self.is_upper,
        };
        if needs_copy {
            lock_overlay(|| self.copy_up(access))?;
        }
        let needs_entries =
            self.is_upper && is_directory && matches!(access, Access::List | Access::Watch | Access::Remove);
        if needs_entries && self.physical.join(LOWER_LINK)?.exists() {
            lock_overlay(|| preserve_modification_time(&self.physical, || fill_directory(&self.physical)))?;
        }
        Ok(())
    }

    /// Walks the logical path again, and gives each of its components an entry in the upper layer.
    #[inline(never)]
    fn copy_up(&mut self, access: Access) -> Result<()> {
        let settings = get_settings();
        let relative = PathBuffer::new(&self.logical[settings.lower.len()..])?;
        let (mut upper, mut names) = (PathBuffer::new(&settings.upper)?, split_components(&relative));
        self.enter_overlay()?;
        loop {
            if !self.is_upper {
                let parent = PathBuffer::new(split_file_name(&upper).0)?;
                preserve_modification_time(&parent, || copy_entry(&self.physical, &upper, access))?;
                self.physical.assign(&upper)?;
                (self.is_upper, self.is_redirected) = (true, true);
            }
            let Some(name) = names.next() else { return Ok(()) };
            upper.push(name)?;
            _ = self.descend(name);
        }
    }

    /// Redirects a file in the `__pycache__` of an unmodified directory to the cache that all instances share, so
    /// that each library is compiled once. Returns whether `path` is such a file.
    pub fn resolve_bytecode(&mut self, descriptor: i32, path: &[u8], access: Access) -> Result<bool> {
        let (directory, name) = split_file_name(path);
        let is_bytecode = name.windows(4).any(|part| part == b".pyc");
        if !is_bytecode || !self.resolve_bytecode_directory(descriptor, directory) {
            return Ok(false);
        }
        let mut cache_path = PathBuffer::new(&get_settings().bytecode_cache)?;
        cache_path.append_formatted(format_args!("/{:x}-", hash_bytes(&self.physical)))?;
        cache_path.append(name)?;
        if !access.is_write() && !cache_path.exists() {
            return Ok(false);
        }
        (self.physical, self.is_redirected) = (cache_path, true);
        Ok(true)
    }

    /// Whether `path` is the `__pycache__` of an unmodified directory that the overlay covers.
    pub fn resolve_bytecode_directory(&mut self, descriptor: i32, path: &[u8]) -> bool {
        split_file_name(path).1 == BYTECODE_DIRECTORY
            && self.resolve(descriptor, path, false).is_ok()
            && self.is_in_overlay()
            && !self.is_upper
    }

    /// Tells the simulator of a write that can outlive the run.
    #[inline(never)]
    pub fn report_external_write(&self) {
        let is_under = |directory: &[u8]| strip_directory(&self.logical, directory).is_some();
        let is_exempt = self.is_in_overlay()
            || is_private(&self.logical)
            || (is_under(b"/dev") && !is_under(b"/dev/shm"))
            || get_settings().package_caches.iter_entries().any(is_under)
            || split_components(&self.logical).any(|name| name == BYTECODE_DIRECTORY);
        let mut escaped = PathBuffer::EMPTY;
        if !is_exempt {
            _ = escaped.append_formatted(format_args!("{}", self.logical.escape_ascii()));
            shared().external_writes.append_unique_line(&escaped);
        }
    }
}

/// Whether `path` belongs to the kernel or to Stormlab, even if it lies under the target's directory.
fn is_private(path: &[u8]) -> bool {
    get_settings()
        .private_directories
        .iter_entries()
        .any(|directory| strip_directory(path, directory).is_some())
}

pub fn is_in_overlay(path: &[u8]) -> bool {
    strip_directory(path, &get_settings().lower).is_some() && !is_private(path)
}

/// Whether any path may differ from the lower layer's.
pub fn is_modified() -> bool {
    shared().has_upper_layer.load(SeqCst)
}

/// A path beside the upper layer, for the overlay's own state.
fn locate_state(name: core::fmt::Arguments) -> Result<PathBuffer> {
    let mut path = PathBuffer::new(&get_settings().upper)?;
    path.append_formatted(format_args!(".{name}"))?;
    Ok(path)
}

fn locate_claim(lower: &[u8]) -> Result<PathBuffer> {
    locate_state(format_args!("claim-{:x}", hash_bytes(lower)))
}

fn locate_identity(device: u64, inode: u64) -> Result<PathBuffer> {
    locate_state(format_args!("identity-{device}-{inode}"))
}

/// The lower directory from which the directory with this `device` and `inode` was copied up.
#[inline(never)]
pub fn find_original(device: u64, inode: u64) -> Option<Metadata> {
    let read_original = || locate_identity(device, inode)?.read_link()?.read_metadata();
    is_modified().then(|| libc::preserve_errno(read_original).ok())?
}

/// Runs `operation` under a file lock, which the kernel releases if the process is killed.
fn lock_overlay(operation: impl FnOnce() -> Result<()>) -> Result<()> {
    const LOCK_EX: usize = 2;
    const LOCK_UN: usize = 8;
    let parent = PathBuffer::new(split_file_name(&get_settings().upper).0)?;
    close_after(parent.open(libc::O_DIRECTORY)?, |directory| {
        // SAFETY: `flock` takes two integers.
        let flock = |operation| unsafe { call_kernel(libc::SYS_FLOCK, [directory, operation]) };
        while flock(LOCK_EX) == Err(libc::EINTR) {}
        shared().has_upper_layer.store(true, SeqCst);
        let result = operation();
        _ = flock(LOCK_UN);
        result
    })
}

/// Runs `operation`, whose changes to `directory` are the overlay's own, and so must not be visible to the program.
fn preserve_modification_time(directory: &PathBuffer, operation: impl FnOnce() -> Result<()>) -> Result<()> {
    let modified = directory.read_metadata()?.modified;
    operation()?;
    directory.set_times(modified)
}

/// Whether the file at `path` has SQLite's header, or is empty, as a new database is.
fn is_sqlite_database(path: &PathBuffer) -> bool {
    let mut header = [0; SQLITE_HEADER.len()];
    path.read_prefix(&mut header).is_ok_and(|length| length == 0 || header == *SQLITE_HEADER)
}

fn create_placeholder(lower: &[u8], upper: &PathBuffer) -> Result<()> {
    let mut target = PathBuffer::new(PLACEHOLDER_LINK_PREFIX)?;
    target.append(&lower[1..])?;
    upper.create_link(&target)
}

/// Creates at `upper` the copy or placeholder of `lower` that `access` needs. Other threads see no intermediate state.
fn copy_entry(lower: &PathBuffer, upper: &PathBuffer, access: Access) -> Result<()> {
    const RENAME_EXCHANGE: usize = 2;
    let Ok(metadata) = lower.read_metadata() else { return Ok(()) };
    let staging_path = locate_state(format_args!("staged"))?;
    let copies_contents = metadata.is_file() && !matches!(access, Access::Move | Access::Remove);
    _ = staging_path.unlink();
    if metadata.is_directory() {
        _ = staging_path.create_directory();
        staging_path.set_mode(metadata.mode | 0o700)?;
        let copy = staging_path.read_metadata()?;
        for link in [staging_path.join(LOWER_LINK)?, locate_identity(copy.encode_device(), copy.inode)?] {
            _ = link.unlink();
            link.create_link(lower)?;
        }
        staging_path.set_times(metadata.modified)?;
    } else if copies_contents {
        copy_file(lower, &staging_path, if access == Access::Truncate { 0 } else { metadata.size })?;
        staging_path.set_mode(metadata.mode).and(staging_path.set_times(metadata.modified))?;
    } else if let Ok(target) = lower.read_link() {
        staging_path.create_link(&target)?;
    } else {
        create_placeholder(lower, &staging_path)?;
    }
    // A directory cannot be renamed over a placeholder.
    staging_path
        .rename(upper, 0)
        .or_else(|_| staging_path.rename(upper, RENAME_EXCHANGE).and_then(|()| staging_path.unlink()))
        .or_else(|_| upper.unlink().and_then(|()| staging_path.rename(upper, 0)))?;
    if copies_contents {
        _ = redirect_descriptors(lower, upper);
    }
    locate_claim(lower)?
        .create_link(lower)
        .or_else(|errno| if errno == libc::EEXIST { Ok(()) } else { Err(errno) })
}

fn copy_file(source: &PathBuffer, destination: &PathBuffer, size: u64) -> Result<()> {
    if size > MAX_COPY_GIB << 30 {
        shared().fatal_error.report(format_args!(
            "the target opens a file of over {MAX_COPY_GIB} GiB for writing, which is too large to copy for each run. \
             Open it read-only, or use a smaller one: {}",
            source.escape_ascii()
        ));
        return Err(libc::EFBIG);
    }
    close_after(destination.open(libc::O_WRONLY | libc::O_CREAT)?, |output| {
        if size == 0 {
            return Ok(());
        }
        close_after(source.open(0)?, |input| {
            // SAFETY: with a null offset, `sendfile` takes only integers.
            while unsafe { call_kernel(libc::SYS_SENDFILE, [output, input, 0, 1 << 30])? } > 0 {}
            Ok(())
        })
    })
}

/// Gives a sparse directory a placeholder for each unclaimed lower entry, so that the kernel can list it.
#[inline(never)]
fn fill_directory(upper: &PathBuffer) -> Result<()> {
    let link = upper.join(LOWER_LINK)?;
    let Ok(lower) = link.read_link() else { return Ok(()) };
    lower.visit_entries(|name| {
        let (lower, upper) = (lower.join(name)?, upper.join(name)?);
        if upper.exists() || locate_claim(&lower)?.exists() {
            Ok(())
        } else {
            create_placeholder(&lower, &upper)
        }
    })?;
    link.unlink()
}
