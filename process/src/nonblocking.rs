//! Support for nonblocking I/O.

use std::io::{self, ErrorKind};

/// Converts a `WouldBlock` error to `None`.
pub fn ignore_would_block<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
