//! The glibc functions that return a path. They report the logical path that the application uses, never the physical
//! path in the copy-on-write overlay's upper layer.

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use crate::files::ErrnoReturn;
use crate::get_settings;
use crate::libc::{self, AT_FDCWD};
use crate::overlay::{self, Location};
use crate::path::{PATH_MAX, PathBuffer, Result, strip_directory};

/// Copies `path` to `output`, which has `capacity` bytes, or to a new allocation if `output` is null.
///
/// # Safety
/// `output` must be null, or writable for `capacity` bytes.
unsafe fn return_path(path: Result<PathBuffer>, output: *mut c_char, capacity: usize) -> *mut c_char {
    let path = match &path {
        Ok(path) => CStr::from_ptr(path.as_ptr()).to_bytes_with_nul(),
        Err(errno) => return ErrnoReturn::from_errno(*errno),
    };
    let capacity = if output.is_null() && capacity == 0 { path.len() } else { capacity };
    if capacity < path.len() {
        return ErrnoReturn::from_errno(libc::ERANGE);
    }
    let output = if output.is_null() { libc::malloc(capacity).cast() } else { output };
    if !output.is_null() {
        output.copy_from(path.as_ptr().cast(), path.len());
    }
    output
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `getcwd`.
#[unsafe(no_mangle)]
unsafe extern "C" fn getcwd(output: *mut c_char, capacity: usize) -> *mut c_char {
    let settings = get_settings();
    let logical = PathBuffer::from_descriptor(AT_FDCWD).and_then(|physical| {
        let Some(relative_path) = strip_directory(&physical, &settings.upper) else { return Ok(physical) };
        let mut logical = PathBuffer::new(&settings.lower)?;
        logical.append(relative_path).map(|()| logical)
    });
    return_path(logical, output, capacity)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `__getcwd_chk`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __getcwd_chk(output: *mut c_char, capacity: usize) -> *mut c_char {
    getcwd(output, capacity)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `get_current_dir_name`.
#[unsafe(no_mangle)]
unsafe extern "C" fn get_current_dir_name() -> *mut c_char {
    getcwd(null_mut(), 0)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `realpath`.
#[unsafe(no_mangle)]
unsafe extern "C" fn realpath(path: *const c_char, output: *mut c_char) -> *mut c_char {
    if path.is_null() || *path == 0 || !overlay::is_modified() {
        return real!(realpath(path, output) -> *mut c_char);
    }
    let mut location = Location::new();
    let resolution = location.resolve(AT_FDCWD, CStr::from_ptr(path).to_bytes(), true);
    let logical = resolution.and_then(|()| location.physical.read_metadata()).map(|_| location.logical);
    return_path(logical, output, if output.is_null() { 0 } else { PATH_MAX })
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `__realpath_chk`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __realpath_chk(path: *const c_char, output: *mut c_char) -> *mut c_char {
    realpath(path, output)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `canonicalize_file_name`.
#[unsafe(no_mangle)]
unsafe extern "C" fn canonicalize_file_name(path: *const c_char) -> *mut c_char {
    realpath(path, null_mut())
}
