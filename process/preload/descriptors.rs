//! When the copy-on-write overlay copies a file from its lower (read-only) layer to its upper (writable) layer, moves
//! the process's read-only descriptors to the copy, so that they see later writes.

use crate::libc;
use crate::path::{PathBuffer, Result, call_kernel, close_after};

/// Makes each descriptor of this process that refers to `lower_path` refer to `upper_path`, at the same offset.
#[inline(never)]
pub fn redirect_descriptors(lower_path: &[u8], upper_path: &PathBuffer) -> Result<()> {
    PathBuffer::new(b"/proc/self/fd")?.visit_entries(|name| {
        if let Some(descriptor) = str::from_utf8(name).ok().and_then(|name| name.parse().ok())
            && PathBuffer::from_descriptor(descriptor).is_ok_and(|path| *path == *lower_path)
        {
            // An `O_PATH` descriptor has no offset, so `lseek` fails and the descriptor is left unchanged.
            _ = reopen_descriptor(descriptor as usize, upper_path);
        }
        Ok(())
    })
}

fn reopen_descriptor(descriptor: usize, path: &PathBuffer) -> Result<()> {
    const SEEK_SET: usize = 0;
    const SEEK_CUR: usize = 1;
    // SAFETY: `lseek` takes only integers, and the replacement is a copy of the same file.
    unsafe {
        let offset = call_kernel(libc::SYS_LSEEK, [descriptor, 0, SEEK_CUR])?;
        close_after(path.open(0)?, |replacement| {
            call_kernel(libc::SYS_LSEEK, [replacement, offset, SEEK_SET])?;
            replace_descriptor(descriptor, replacement)
        })
    }
}

/// Makes `descriptor` refer to the file of `replacement`, and keeps its close-on-exec flag.
///
/// # Safety
/// The owner of `descriptor` must be able to use that file in place of its own.
pub unsafe fn replace_descriptor(descriptor: usize, replacement: usize) -> Result<()> {
    const F_GETFD: usize = 1;
    let closes_on_exec = call_kernel(libc::SYS_FCNTL, [descriptor, F_GETFD])? != 0;
    let flags = if closes_on_exec { libc::O_CLOEXEC as usize } else { 0 };
    call_kernel(libc::SYS_DUP3, [replacement, descriptor, flags]).map(drop)
}
