//! The `LD_PRELOAD` library for the application under test (the target). It gives the target virtual time
//! (`docs/virtual-time.md`), a private view of its directory and an outbound connection filter (`docs/isolation.md`). A
//! build with `real_clock` omits virtual time.
//!
//! Each exported function replaces the glibc function of the same name, and its safety contract is that function's.
//! No code in this library takes a lock in memory or has a destructor, because it runs after `vfork`, in signal
//! handlers and under `pthread_cancel`. The `snapshot` module also depends on glibc's internals, as it documents.

#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg_attr(embedded, no_std)]
#![cfg_attr(real_clock, allow(dead_code))]
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]
#![deny(clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod libc;

mod address;
mod allow_list;
mod descriptors;
mod disk_sync;
mod executable;
mod files;
mod logical_paths;
mod lookup;
mod network_filter;
mod overlay;
mod path;
mod port_redirects;
mod shared;
mod spawn;
mod stat;
mod syscall;

#[cfg(not(real_clock))]
mod child_waits;
#[cfg(not(real_clock))]
mod clock;
#[cfg(not(real_clock))]
mod locks;
#[cfg(not(real_clock))]
mod memory_advice;
#[cfg(not(real_clock))]
mod outstanding_requests;
#[cfg(not(real_clock))]
mod polls;
#[cfg(not(real_clock))]
mod process_ids;
#[cfg(not(real_clock))]
mod random;
#[cfg(not(real_clock))]
mod scheduler;
#[cfg(not(real_clock))]
mod signals;
#[cfg(not(real_clock))]
mod snapshot;
#[cfg(not(real_clock))]
mod snapshot_descriptors;
#[cfg(not(real_clock))]
mod snapshot_points;
#[cfg(not(real_clock))]
mod socket_timeouts;
#[cfg(not(real_clock))]
mod timers;

use core::ffi::CStr;
use core::fmt::{self, Write};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;

use shared::{MessageBuffer, Settings, Shared};

/// The memory shared with the simulator. It is mapped on first use, since other libraries may start before this one.
fn shared() -> &'static Shared {
    static SHARED_MEMORY: AtomicPtr<Shared> = AtomicPtr::new(null_mut());
    // SAFETY: `LIBRARY_CONSTRUCTOR` makes the first call before the program has threads, and the mapping is never
    // unmapped.
    unsafe {
        if SHARED_MEMORY.load(SeqCst).is_null() {
            let path = spawn::save_variables();
            SHARED_MEMORY.store(map_shared_memory(path), SeqCst);
            #[cfg(not(real_clock))]
            scheduler::install_handlers();
        }
        &*SHARED_MEMORY.load(SeqCst)
    }
}

fn get_settings() -> &'static Settings {
    &shared().settings
}

/// # Safety
/// `path` must name the simulator's file, which holds a [`Shared`].
unsafe fn map_shared_memory(path: &CStr) -> *mut Shared {
    let Ok(file) = path::PathBuffer::new(path.to_bytes()).and_then(|path| path.open(libc::O_RDWR)) else {
        libc::abort_with_message("stormlab: cannot open the memory shared with the driver\n");
    };
    let file = file as i32;
    let memory =
        libc::mmap(null_mut(), size_of::<Shared>(), libc::PROT_READ_WRITE, libc::MAP_SHARED, file, 0);
    libc::close(file);
    memory.cast()
}

/// Makes a new program, and each forked child, wait to be scheduled like a new thread.
#[used]
#[unsafe(link_section = ".init_array")]
static LIBRARY_CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn initialize_library() {
        shared();
        #[cfg(not(real_clock))]
        {
            // SAFETY: the hook is a function of this library, which is never unloaded.
            unsafe { libc::__register_atfork(None, None, Some(scheduler::yield_thread), null_mut()) };
            // Signal handlers call `write`, and its first call must not be there, because it looks up a symbol.
            // SAFETY: no data is written.
            libc::preserve_errno(|| unsafe { outstanding_requests::write(-1, null_mut(), 0) });
            scheduler::yield_thread();
            // SAFETY: the program has not started a thread yet.
            unsafe { random::assign_program_index() };
        }
    }
    initialize_library
};

impl MessageBuffer {
    /// Stores `message`, unless the simulator has not yet taken the previous one.
    fn report(&self, message: fmt::Arguments) {
        if self.length.load(SeqCst) == 0 {
            _ = { self }.write_fmt(message);
        }
    }

    /// Appends `line`, unless the buffer has it already. A line that does not fit is truncated.
    fn append_unique_line(&self, line: &[u8]) {
        let stored = self.bytes.get(..self.length.load(SeqCst)).unwrap_or(&self.bytes);
        let mut stored_lines = stored.split(|cell| cell.load(SeqCst) == b'\n');
        let is_present =
            stored_lines.any(|cells| cells.iter().map(|cell| cell.load(SeqCst)).eq(line.iter().copied()));
        if !is_present {
            let start_offset = self.length.fetch_add(line.len() + 1, SeqCst);
            for (cell, byte) in self.bytes.iter().skip(start_offset).zip(line.iter().chain(b"\n")) {
                cell.store(*byte, SeqCst);
            }
        }
    }
}

impl Write for &MessageBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (cell, byte) in self.bytes.iter().skip(self.length.load(SeqCst)).zip(text.bytes()) {
            cell.store(byte, SeqCst);
            self.length.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}

#[cfg(embedded)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    libc::abort_with_message("stormlab: the preloaded library panicked\n")
}
