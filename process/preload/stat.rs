//! The `stat` functions. A directory keeps its device and inode when the copy-on-write overlay copies it up, because
//! programs that walk a tree, such as `rm`, check that `..` is still the directory that they came from.

use core::ffi::c_char;

use crate::files::{follows_link, redirect};
use crate::libc::{self, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use crate::overlay::{self, Access};
use crate::path::Metadata;

type Path = *const c_char;

/// The first fields of a `stat` structure, in the order of each architecture.
#[repr(C)]
struct Stat {
    device: u64,
    inode: u64,
    #[cfg(target_arch = "x86_64")]
    _link_count: u64,
    mode: u32,
}

/// Makes a system call whose first arguments are a directory descriptor and a path.
///
/// # Safety
/// `path` and the other arguments must be valid for the system call `number`.
unsafe fn call_with_path(number: i64, directory: i32, path: Path, flags: i32, [c, d, e]: [usize; 3]) -> i32 {
    redirect(directory, path, Access::Read, follows_link(flags), |path| {
        libc::system_call(number, [directory as usize, path as usize, c, d, e, 0]) as i32
    })
}

/// If `status` is zero and `output` describes a copied-up directory, sets its device and inode to the original's.
///
/// # Safety
/// If `status` is zero, `output` must point to an initialised, writable `stat`.
unsafe fn restore_identity(status: i32, output: *mut Stat) -> i32 {
    if status == 0
        && (*output).mode & 0o170_000 == 0o040_000
        && let Some(original) = overlay::find_original((*output).device, (*output).inode)
    {
        ((*output).device, (*output).inode) = (original.encode_device(), original.inode);
    }
    status
}

/// # Safety
/// `path` must be null or NUL-terminated, and `output` must be writable for a whole `stat`.
unsafe fn stat_path(directory: i32, path: Path, output: *mut Stat, flags: i32) -> i32 {
    let arguments = [output as usize, flags as usize, 0];
    restore_identity(call_with_path(libc::SYS_FSTATAT, directory, path, flags, arguments), output)
}

/// # Safety
/// `output` must be writable for a whole `stat`.
unsafe fn stat_descriptor(descriptor: i32, output: *mut Stat) -> i32 {
    let status = libc::system_call(libc::SYS_FSTAT, [descriptor as usize, output as usize, 0, 0, 0, 0]);
    restore_identity(status as i32, output)
}

/// Defines a function and its large-file alias, then the two that programs built for glibc before 2.33 call.
macro_rules! stat_functions {
    ($([$($name:ident),*] [$($versioned:ident),*] $parameters:tt => $body:expr;)*) => {$(
        $(stat_functions!(@define $name () $parameters $body);)*
        $(stat_functions!(@define $versioned (_version) $parameters $body);)*
    )*};
    (@define $name:ident ($($version:ident)?) ($($parameter:ident: $type:ty),*) $body:expr) => {
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($version: i32,)? $($parameter: $type),*) -> i32 {
            $body
        }
    };
}

stat_functions! {
    [stat, stat64] [__xstat, __xstat64] (path: Path, output: *mut Stat) => stat_path(AT_FDCWD, path, output, 0);
    [lstat, lstat64] [__lxstat, __lxstat64] (path: Path, output: *mut Stat)
        => stat_path(AT_FDCWD, path, output, AT_SYMLINK_NOFOLLOW);
    [fstat, fstat64] [__fxstat, __fxstat64] (descriptor: i32, output: *mut Stat) => stat_descriptor(descriptor, output);
    [fstatat, fstatat64] [__fxstatat, __fxstatat64] (directory: i32, path: Path, output: *mut Stat, flags: i32)
        => stat_path(directory, path, output, flags);
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `statx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn statx(
    directory: i32,
    path: Path,
    flags: i32,
    mask: u32,
    output: *mut Metadata,
) -> i32 {
    let arguments = [flags as usize, mask as usize, output as usize];
    let status = call_with_path(libc::SYS_STATX, directory, path, flags, arguments);
    if status == 0
        && (*output).is_directory()
        && let Some(original) = overlay::find_original((*output).encode_device(), (*output).inode)
    {
        ((*output).device, (*output).inode) = (original.device, original.inode);
    }
    status
}
