//! Sends each glibc function that takes a path through the copy-on-write [overlay](crate::overlay).
//!
//! The overlay represents an unmodified file by a *placeholder*: a symbolic link from the upper layer to the lower.

#![allow(
    invalid_runtime_symbol_definitions,
    reason = "x86-64 and AArch64 pass the variadic `mode` of `open` in a register"
)]

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use crate::libc::{self, AT_FDCWD, AT_SYMLINK_NOFOLLOW, Opaque};
use crate::overlay::Access::{
    self, Create, List, Move, Open, OpenDatabase, Read, Remove, Truncate, Watch, Write,
};
use crate::overlay::{self, Location};
use crate::path::{PathBuffer, Result, close_after, split_file_name};

type Path = *const c_char;

/// The return type of a function that reports failure through `errno`.
pub trait ErrnoReturn: Copy + PartialEq {
    const FAILURE: Self;

    fn from_errno(errno: i32) -> Self {
        libc::fail_with_errno(errno);
        Self::FAILURE
    }
}

impl ErrnoReturn for i32 {
    const FAILURE: Self = -1;
}

impl ErrnoReturn for i64 {
    const FAILURE: Self = -1;
}

impl<T> ErrnoReturn for *mut T {
    const FAILURE: Self = null_mut();
}

/// Resolves and prepares `path`. Returns false if `path` should be passed to the kernel unchanged.
#[inline(never)]
fn resolve_overlay_path(
    location: &mut Location,
    directory: i32,
    path: &[u8],
    access: Access,
    follows_link: bool,
) -> Result<bool> {
    if location.resolve_bytecode(directory, path, access)? {
        return Ok(true);
    }
    if !access.may_copy_up() && !overlay::is_modified() {
        return Ok(false);
    }
    match location.resolve(directory, path, follows_link) {
        // The links in `/proc` that resolve to no path also take this branch.
        Err(_) if !location.is_redirected && !location.is_in_overlay() => return Ok(false),
        result => result.and_then(|()| location.prepare(access))?,
    }
    if path.ends_with(b"/") && !location.physical.is_empty() {
        location.physical.append(b"/")?;
    }
    Ok(location.is_redirected)
}

/// Runs `call` on the physical path of `path`, which is relative to the descriptor `directory`.
///
/// # Safety
/// `path` must be null or NUL-terminated.
pub unsafe fn redirect<R: ErrnoReturn>(
    directory: i32,
    path: Path,
    access: Access,
    follows_link: bool,
    call: impl FnOnce(Path) -> R,
) -> R {
    if path.is_null() || *path == 0 {
        return call(path);
    }
    let (mut location, bytes) = (Location::new(), CStr::from_ptr(path).to_bytes());
    let result = match libc::preserve_errno(|| {
        resolve_overlay_path(&mut location, directory, bytes, access, follows_link)
    }) {
        Ok(true) => call(location.physical.as_ptr()),
        Ok(false) => call(path),
        Err(errno) => return R::from_errno(errno),
    };
    if access.is_write() && result != R::FAILURE {
        location.report_external_write();
    }
    result
}

/// Whether the kernel alone finds the same file at `path` as the overlay does.
#[inline(never)]
pub fn is_unchanged_by_overlay(path: &PathBuffer) -> bool {
    let mut location = Location::new();
    let is_redirected = resolve_overlay_path(&mut location, AT_FDCWD, path, Read, true);
    is_redirected == Ok(false) || (is_redirected.is_ok() && path.is_same_file(&location.physical))
}

/// Defines functions that differ from glibc's only in the path. The brackets hold the arguments of [`redirect`].
macro_rules! redirect_functions {
    ($($($name:ident)|+: $parameters:tt -> $result:ty, $redirection:tt;)*) => {
        $($(redirect_functions!(@define $name $parameters $result, $redirection);)+)*
    };
    (@define $name:ident ($($parameter:ident: $type:ty),*) $result:ty,
     [$directory:expr, $path:ident, $access:expr, $follows_link:expr]) => {
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            redirect($directory, $path, $access, $follows_link, |$path| real!($name($($parameter),*) -> $result))
        }
    };
}

fn classify_open(flags: i32) -> Access {
    let has_flags = |flag| flags & flag == flag;
    match () {
        () if has_flags(libc::O_PATH) => Open,
        () if has_flags(libc::O_CREAT | libc::O_EXCL) => Create,
        () if has_flags(libc::O_TRUNC) => Truncate,
        () if flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT) != 0 => Write,
        () if has_flags(libc::O_DIRECTORY) => List,
        // SQLite opens a read-only database with exactly these flags.
        () if flags == libc::O_NOFOLLOW | libc::O_CLOEXEC => OpenDatabase,
        () => Open,
    }
}

/// Like [`classify_open`]. A database opens its file for reading and writing, so start-up may first pause, to let the
/// simulator snapshot the process before it holds that file.
fn prepare_open(flags: i32) -> Access {
    #[cfg(not(real_clock))]
    if flags & libc::O_RDWR != 0 {
        crate::snapshot_points::pause_for_snapshot();
    }
    classify_open(flags)
}

fn open_follows_link(flags: i32) -> bool {
    flags & libc::O_NOFOLLOW == 0 && classify_open(flags) != Create
}

pub fn follows_link(flags: i32) -> bool {
    flags & AT_SYMLINK_NOFOLLOW == 0
}

/// # Safety
/// `mode` must be NUL-terminated.
unsafe fn classify_fopen(mode: Path) -> Access {
    match CStr::from_ptr(mode).to_bytes() {
        [b'w', ..] => Truncate,
        [b'r', rest @ ..] if !rest.contains(&b'+') => Read,
        _ => Write,
    }
}

redirect_functions! {
    open | open64 | __open_2 | __open64_2: (path: Path, flags: i32, mode: u32) -> i32,
        [AT_FDCWD, path, prepare_open(flags), open_follows_link(flags)];
    openat | openat64 | __openat_2 | __openat64_2: (directory: i32, path: Path, flags: i32, mode: u32) -> i32,
        [directory, path, prepare_open(flags), open_follows_link(flags)];
    creat | creat64: (path: Path, mode: u32) -> i32, [AT_FDCWD, path, Truncate, true];
    fopen | fopen64: (path: Path, mode: Path) -> Opaque, [AT_FDCWD, path, classify_fopen(mode), true];
    freopen | freopen64: (path: Path, mode: Path, file: Opaque) -> Opaque, [AT_FDCWD, path, classify_fopen(mode), true];
    opendir: (path: Path) -> Opaque, [AT_FDCWD, path, List, true];
    chdir: (path: Path) -> i32, [AT_FDCWD, path, Open, true];

    statfs | statfs64 | statvfs | statvfs64: (path: Path, output: Opaque) -> i32,
        [AT_FDCWD, path, Read, true];
    access | eaccess | euidaccess: (path: Path, mode: i32) -> i32, [AT_FDCWD, path, Read, true];
    faccessat: (directory: i32, path: Path, mode: i32, flags: i32) -> i32, [directory, path, Read, follows_link(flags)];
    pathconf: (path: Path, name: i32) -> i64, [AT_FDCWD, path, Read, true];
    readlink | __readlink_chk | llistxattr: (path: Path, output: Opaque, size: usize, capacity: usize) -> i64,
        [AT_FDCWD, path, Read, false];
    readlinkat | __readlinkat_chk: (directory: i32, path: Path, output: Opaque, size: usize, capacity: usize) -> i64,
        [directory, path, Read, false];
    listxattr: (path: Path, output: Opaque, size: usize) -> i64, [AT_FDCWD, path, Read, true];
    getxattr: (path: Path, name: Path, output: Opaque, size: usize) -> i64, [AT_FDCWD, path, Read, true];
    lgetxattr: (path: Path, name: Path, output: Opaque, size: usize) -> i64, [AT_FDCWD, path, Read, false];
    inotify_add_watch: (watcher: i32, path: Path, mask: u32) -> i32, [AT_FDCWD, path, Watch, true];

    mkdirat | mkfifoat | mknodat: (directory: i32, path: Path, mode: u32, device: u64) -> i32,
        [directory, path, Create, false];
    mkfifo | mknod: (path: Path, mode: u32, device: u64) -> i32, [AT_FDCWD, path, Create, false];
    symlink: (target: Path, path: Path) -> i32, [AT_FDCWD, path, Create, false];
    symlinkat: (target: Path, directory: i32, path: Path) -> i32, [directory, path, Create, false];
    unlink: (path: Path) -> i32, [AT_FDCWD, path, Move, false];
    rmdir | remove: (path: Path) -> i32, [AT_FDCWD, path, Remove, false];
    unlinkat: (directory: i32, path: Path, flags: i32) -> i32, [directory, path, Remove, false];

    truncate | truncate64 | chmod | chown | utime | utimes: (path: Path, first: usize, second: usize) -> i32,
        [AT_FDCWD, path, Write, true];
    lchmod | lchown | lutimes | lremovexattr: (path: Path, first: usize, second: usize) -> i32,
        [AT_FDCWD, path, Write, false];
    fchmodat | utimensat: (directory: i32, path: Path, value: usize, flags: i32) -> i32,
        [directory, path, Write, follows_link(flags)];
    futimesat: (directory: i32, path: Path, times: Opaque) -> i32, [directory, path, Write, true];
    fchownat: (directory: i32, path: Path, user: u32, group: u32, flags: i32) -> i32,
        [directory, path, Write, follows_link(flags)];
    setxattr | removexattr: (path: Path, name: Path, value: Opaque, size: usize, flags: i32) -> i32,
        [AT_FDCWD, path, Write, true];
    lsetxattr: (path: Path, name: Path, value: Opaque, size: usize, flags: i32) -> i32, [AT_FDCWD, path, Write, false];

    posix_spawn_file_actions_addopen: (actions: Opaque, file: i32, path: Path, flags: i32, mode: u32) -> i32,
        [AT_FDCWD, path, prepare_open(flags), open_follows_link(flags)];
    posix_spawn_file_actions_addchdir_np: (actions: Opaque, path: Path) -> i32, [AT_FDCWD, path, Open, true];
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `mkdir`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mkdir(path: Path, mode: u32) -> i32 {
    // The files of a `__pycache__` directory go to the cache of Python bytecode, so the directory is not needed.
    if !path.is_null()
        && Location::new().resolve_bytecode_directory(AT_FDCWD, CStr::from_ptr(path).to_bytes())
    {
        return 0;
    }
    mkdirat(AT_FDCWD, path, mode, 0)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `rename`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rename(source: Path, destination: Path) -> i32 {
    renameat2(AT_FDCWD, source, AT_FDCWD, destination, 0)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `renameat`.
#[unsafe(no_mangle)]
unsafe extern "C" fn renameat(
    source_directory: i32,
    source: Path,
    destination_directory: i32,
    destination: Path,
) -> i32 {
    renameat2(source_directory, source, destination_directory, destination, 0)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `renameat2`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn renameat2(
    source_directory: i32,
    source: Path,
    destination_directory: i32,
    destination: Path,
    flags: u32,
) -> i32 {
    // A placeholder is invalid outside the overlay. A directory may contain placeholders, so moving one out fails with
    // `EXDEV`, which makes the caller copy it.
    let access = match (
        is_directory_in_overlay(source_directory, source),
        is_directory_in_overlay(destination_directory, destination),
    ) {
        (Some(true), None) => return libc::fail_with_errno(libc::EXDEV),
        (Some(false), None) => Write,
        _ => Move,
    };
    redirect(source_directory, source, access, false, |source| {
        redirect(destination_directory, destination, Remove, false, |destination| {
            let arguments = [
                source_directory as usize,
                source as usize,
                destination_directory as usize,
                destination as usize,
                flags as usize,
                0,
            ];
            libc::system_call(libc::SYS_RENAMEAT2, arguments) as i32
        })
    })
}

/// Whether `path` is a directory, if it is in the overlay.
///
/// # Safety
/// `path` must be null or NUL-terminated.
#[inline(never)]
unsafe fn is_directory_in_overlay(directory: i32, path: Path) -> Option<bool> {
    let mut location = Location::new();
    _ = location.resolve(directory, CStr::from_ptr(path.as_ref().map(|_| path)?).to_bytes(), false);
    location
        .is_in_overlay()
        .then(|| location.physical.read_metadata().is_ok_and(|metadata| metadata.is_directory()))
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `link`.
#[unsafe(no_mangle)]
unsafe extern "C" fn link(source: Path, destination: Path) -> i32 {
    linkat(AT_FDCWD, source, AT_FDCWD, destination, 0)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `linkat`.
#[unsafe(no_mangle)]
unsafe extern "C" fn linkat(
    source_directory: i32,
    source: Path,
    destination_directory: i32,
    destination: Path,
    flags: i32,
) -> i32 {
    const AT_SYMLINK_FOLLOW: i32 = 0x400;
    redirect(source_directory, source, Write, flags & AT_SYMLINK_FOLLOW != 0, |source| {
        redirect(
            destination_directory,
            destination,
            Create,
            false,
            |destination| real!(linkat(source_directory, source, destination_directory, destination, flags) -> i32),
        )
    })
}

/// Opens the upper layer's version of `descriptor`, if that refers to the lower layer and `access` needs the upper.
fn reopen_in_upper_layer(descriptor: i32, access: Access) -> Result<Option<usize>> {
    let (mut location, Ok(path)) = (Location::new(), PathBuffer::from_descriptor(descriptor)) else {
        return Ok(None);
    };
    if !path.starts_with(b"/") || (access == Write && !overlay::is_in_overlay(&path)) {
        return Ok(None);
    }
    let is_redirected =
        resolve_overlay_path(&mut location, AT_FDCWD, &path, access, false)? && *location.physical != *path;
    is_redirected.then(|| location.physical.open(0)).transpose()
}

/// Defines functions that change metadata through a descriptor, which may be open for reading only.
macro_rules! descriptor_functions {
    ($($name:ident),*) => {$(
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(descriptor: i32, a: usize, b: usize, c: usize, d: usize) -> i32 {
            let call = |descriptor: usize| real!($name(descriptor as i32, a, b, c, d) -> i32);
            match reopen_in_upper_layer(descriptor, Write) {
                Ok(None) => call(descriptor as usize),
                Ok(Some(copy)) => close_after(copy, call),
                Err(errno) => libc::fail_with_errno(errno),
            }
        }
    )*};
}

descriptor_functions!(fchmod, fchown, futimens, futimes, fsetxattr, fremovexattr);

/// # Safety
/// The arguments must satisfy the contract of glibc's `fdopendir`.
#[unsafe(no_mangle)]
unsafe extern "C" fn fdopendir(descriptor: i32) -> Opaque {
    if overlay::is_modified()
        && let Ok(Some(upper_descriptor)) = reopen_in_upper_layer(descriptor, List)
    {
        close_after(
            upper_descriptor,
            |upper_descriptor| real!(dup3(upper_descriptor as i32, descriptor, libc::O_CLOEXEC) -> i32),
        );
    }
    real!(fdopendir(descriptor) -> Opaque)
}

/// A symbolic link may be a placeholder, so its type is reported as unknown, and the caller asks `lstat`.
///
/// # Safety
/// `entry` must be null, or point to a writable `dirent`.
unsafe fn hide_link_type(entry: *mut u8) -> *mut u8 {
    const TYPE_OFFSET: usize = 18;
    const DT_LNK: u8 = 10;
    if !entry.is_null() && *entry.add(TYPE_OFFSET) == DT_LNK && overlay::is_modified() {
        *entry.add(TYPE_OFFSET) = 0;
    }
    entry
}

macro_rules! listing_functions {
    ($($read:ident, $scan:ident;)*) => {$(
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $read(directory: Opaque) -> *mut u8 {
            hide_link_type(real!($read(directory) -> *mut u8))
        }

        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $scan(path: Path, entries: *mut *mut *mut u8, filter: Opaque, order: Opaque) -> i32 {
            let count = redirect(AT_FDCWD, path, List, true, |path| real!($scan(path, entries, filter, order) -> i32));
            for index in 0..count {
                hide_link_type(*(*entries).add(index as usize));
            }
            count
        }
    )*};
}

listing_functions! {
    readdir, scandir;
    readdir64, scandir64;
}

/// Runs `create` on a physical version of `template`, and copies the generated file name back.
///
/// # Safety
/// `template` must be a writable, NUL-terminated string.
unsafe fn create_temporary<R: ErrnoReturn>(
    template: *mut c_char,
    create: impl FnOnce(*mut c_char) -> R,
) -> R {
    redirect(AT_FDCWD, template, Create, false, |path| {
        let result = create(path.cast_mut());
        let name = split_file_name(CStr::from_ptr(path).to_bytes()).1;
        template
            .add(CStr::from_ptr(template).count_bytes() - name.len())
            .copy_from(name.as_ptr().cast(), name.len());
        result
    })
}

macro_rules! temporary_file_functions {
    ($($name:ident),*) => {$(
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(template: *mut c_char, first: i32, second: i32) -> i32 {
            create_temporary(template, |template| real!($name(template, first, second) -> i32))
        }
    )*};
}

temporary_file_functions!(
    mkstemp,
    mkstemp64,
    mkostemp,
    mkostemp64,
    mkstemps,
    mkstemps64,
    mkostemps,
    mkostemps64
);

/// # Safety
/// The arguments must satisfy the contract of glibc's `mkdtemp`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mkdtemp(template: *mut c_char) -> *mut c_char {
    let created_path = create_temporary(template, |template| real!(mkdtemp(template) -> *mut c_char));
    if created_path.is_null() { created_path } else { template }
}
