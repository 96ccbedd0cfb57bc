//! Reads the directories and the `name: value` files of `/proc`.

use std::path::Path;
use std::{fs, io};

pub fn list_numeric_entries(directory: &Path) -> io::Result<Vec<i32>> {
    fs::read_dir(directory)?
        .map(|entry| entry?.file_name().to_string_lossy().parse().map_err(io::Error::other))
        .collect()
}

/// The integer that follows `name` on a line of `text`.
pub fn find_integer_field(text: &str, name: &str, radix: u32) -> Option<u64> {
    text.lines().find_map(|line| u64::from_str_radix(line.strip_prefix(name)?.trim(), radix).ok())
}

/// Whether the signal mask `name` in a `status` file has `signal`.
pub fn is_signal_in_mask(status: &str, name: &str, signal: i32) -> Option<bool> {
    find_integer_field(status, name, 16).map(|mask| mask >> (signal - 1) & 1 == 1)
}
