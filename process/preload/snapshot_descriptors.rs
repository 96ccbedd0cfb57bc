//! Gives each test run's fork of a suspended process (a snapshot) its own copy of each descriptor whose state it would
//! otherwise share with other forks.

use core::sync::atomic::Ordering::SeqCst;

use crate::descriptors::replace_descriptor;
use crate::libc::{self, Opaque};
use crate::path::{PathBuffer, Result, call_kernel, close_after};
use crate::process_ids::resolve_process_id;
use crate::shared::{CopyStep, MAX_RECEIVED_DESCRIPTOR_COUNT, copy_kind};
use crate::{get_settings, shared};

/// An `epoll_event`.
#[cfg_attr(target_arch = "x86_64", repr(C, packed))]
#[cfg_attr(target_arch = "aarch64", repr(C))]
struct EpollEvent(u32, u64);

/// A `msghdr`.
#[repr(C)]
struct MessageHeader {
    address_and_data: [usize; 4],
    control: Opaque,
    control_length: usize,
    flags: i32,
}

/// A `cmsghdr` and its descriptors.
#[repr(C)]
struct ControlMessage {
    header: [usize; 2],
    descriptors: [i32; MAX_RECEIVED_DESCRIPTOR_COUNT],
}

/// Binds the datagram socket on which the forks of this process receive descriptors from the simulator.
pub fn bind_receiver() -> Result<usize> {
    const AF_UNIX: u16 = 1;
    const SOCK_DGRAM: usize = 2;
    let mut address = PathBuffer::new(&AF_UNIX.to_ne_bytes())?;
    address.append(&get_settings().receiver_prefix)?;
    address.append_formatted(format_args!("{}", libc::read_process_id()))?;
    // SAFETY: `address` is a `sockaddr_un` of the given length.
    unsafe {
        let socket = call_kernel(libc::SYS_SOCKET, [AF_UNIX.into(), SOCK_DGRAM])?;
        call_kernel(libc::SYS_BIND, [socket, address.as_ptr().addr(), address.len()]).map(|_| socket)
    }
}

fn iter_steps() -> impl Iterator<Item = &'static CopyStep> {
    shared().copy_steps.iter().take(shared().copy_step_count.load(SeqCst))
}

/// Closes this process's listening sockets. `placeholder` takes their descriptors, so that those stay reserved.
///
/// # Safety
/// No other thread may use those descriptors.
pub unsafe fn close_listeners(placeholder: usize) -> Result<()> {
    let mut listeners = iter_steps().filter(|step| step.kind.load(SeqCst) == copy_kind::LISTENER);
    listeners.try_for_each(|step| replace_descriptor(step.descriptor.load(SeqCst) as usize, placeholder))
}

/// Executes the simulator's copy steps, and closes `receiver`.
///
/// # Safety
/// This must be called in a newly forked process that has one thread.
pub unsafe fn copy_descriptors(receiver: usize) -> Result<()> {
    let mut message = ControlMessage { header: [0; 2], descriptors: [-1; _] };
    let mut header = MessageHeader {
        address_and_data: [0; 4],
        control: (&raw mut message).cast(),
        control_length: size_of::<ControlMessage>(),
        flags: 0,
    };
    close_after(receiver, |receiver| call_kernel(libc::SYS_RECVMSG, [receiver, (&raw mut header).addr()]))?;
    let mut received_descriptors = message.descriptors.into_iter();
    iter_steps().try_for_each(|step| execute_step(step, &mut received_descriptors))
}

/// # Safety
/// No other thread may use the descriptor of `step`.
unsafe fn execute_step(step: &CopyStep, received_descriptors: &mut impl Iterator<Item = i32>) -> Result<()> {
    const EPOLL_CTL_ADD: usize = 1;
    let (descriptor, operand) = (step.descriptor.load(SeqCst) as usize, step.operand.load(SeqCst));
    let (flags, data) = (step.flags.load(SeqCst), step.data.load(SeqCst));
    let copy = match step.kind.load(SeqCst) {
        copy_kind::CHANNEL_END | copy_kind::LISTENER => received_descriptors.next().unwrap_or(-1) as usize,
        copy_kind::EVENT_COUNTER => call_kernel(libc::SYS_EVENTFD2, [data as usize, flags as usize])?,
        copy_kind::PROCESS_HANDLE => {
            call_kernel(libc::SYS_PIDFD_OPEN, [resolve_process_id(operand) as usize, flags as usize])?
        }
        copy_kind::EPOLL => call_kernel(libc::SYS_EPOLL_CREATE1, [0])?,
        copy_kind::EPOLL_ENTRY => {
            let event = EpollEvent(flags, data);
            let arguments = [descriptor, EPOLL_CTL_ADD, operand as usize, (&raw const event).addr()];
            return call_kernel(libc::SYS_EPOLL_CTL, arguments).map(drop);
        }
        _ => return Err(libc::EINVAL),
    };
    close_after(copy, |copy| replace_descriptor(descriptor, copy))
}
