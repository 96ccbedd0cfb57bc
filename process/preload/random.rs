//! Replaces glibc's entropy functions with a fixed-seed PRNG, so that retry jitter, ids and hash order are
//! deterministic.

use core::sync::atomic::Ordering::SeqCst;

use crate::shared::{PROGRAM_INDEX_LENGTH, PROGRAM_INDEX_VARIABLE};
use crate::{shared, spawn};

/// Gives this program its own value of [`PROGRAM_INDEX_VARIABLE`]. It writes in place, because a program such as bash
/// replaces `setenv` with a function that cannot run before `main`.
///
/// # Safety
/// The process must have only one thread.
pub unsafe fn assign_program_index() {
    let Some((value, length)) = spawn::find_variable(PROGRAM_INDEX_VARIABLE) else { return };
    let index = shared().program_index.fetch_add(1, SeqCst);
    for position in 0..length.min(PROGRAM_INDEX_LENGTH) {
        let digit = b"0123456789abcdef"[(index >> (4 * position)) as usize % 16];
        value.add(position).write(digit);
    }
}

/// Returns the next output of SplitMix64.
fn generate_u64() -> u64 {
    let mut bits = (shared().random_position.fetch_add(1, SeqCst) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `getrandom`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> usize {
    for start in (0..length).step_by(8) {
        buffer.add(start).copy_from(generate_u64().to_le_bytes().as_ptr(), (length - start).min(8));
    }
    length
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `getentropy`.
#[unsafe(no_mangle)]
unsafe extern "C" fn getentropy(buffer: *mut u8, length: usize) -> i32 {
    getrandom(buffer, length, 0);
    0
}

#[unsafe(no_mangle)]
extern "C" fn arc4random() -> u32 {
    generate_u64() as u32
}

#[unsafe(no_mangle)]
extern "C" fn arc4random_uniform(upper_bound: u32) -> u32 {
    generate_u64().checked_rem(upper_bound.into()).unwrap_or(0) as u32
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `arc4random_buf`.
#[unsafe(no_mangle)]
unsafe extern "C" fn arc4random_buf(buffer: *mut u8, length: usize) {
    getrandom(buffer, length, 0);
}
