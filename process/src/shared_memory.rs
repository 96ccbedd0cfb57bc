//! The simulator's side of the memory that it shares with the preloaded library.

#![allow(unsafe_code)]

#[path = "../preload/shared.rs"]
#[expect(dead_code, reason = "some items are only for the library")]
pub mod shared;

use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;

use memmap2::MmapRaw;

use self::shared::{MessageBuffer, Settings, Shared};
use crate::memory_file::MemoryFile;

/// The memory shared with one child and its descendants.
pub struct Memory {
    pub memory_file: MemoryFile,
    map: MmapRaw,
}

impl Memory {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let memory_file = MemoryFile::new("clock", &[])?;
        memory_file.file.set_len(size_of::<Shared>() as u64)?;
        let map = MmapRaw::map_raw(&memory_file.file)?;
        // SAFETY: the map is aligned and large enough for a `Shared`, and nothing else refers to it yet.
        unsafe { (*map.as_mut_ptr().cast::<Shared>()).settings = settings };
        Ok(Self { memory_file, map })
    }
}

impl Deref for Memory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the map is page-aligned, large enough and lives as long as `self`. The settings never change,
        // and the rest of `Shared` is atomic integers and flags, which start at zero.
        unsafe { &*self.map.as_ptr().cast() }
    }
}

impl MessageBuffer {
    /// Removes and returns the message, if there is one.
    pub fn take(&self) -> Option<String> {
        let bytes: Vec<_> =
            self.bytes.iter().take(self.length.swap(0, SeqCst)).map(|byte| byte.load(SeqCst)).collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into())
    }
}

/// Interrupts the blocking system call of `thread`.
pub fn send_wake_signal(process: i32, thread: i32) {
    send_signal(process, thread, shared::WAKE_SIGNAL);
}

/// Sends `signal`, which may be a real-time signal, to `thread`.
pub fn send_signal(process: i32, thread: i32, signal: i32) {
    // SAFETY: `tgkill` takes three integers, and touches no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, process, thread, signal) };
}
