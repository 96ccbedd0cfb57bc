//! The parent process of the application under test: `reaper DIRECTORY PRELOAD STDIN COMMAND...`. It ensures that no
//! descendant survives.
//!
//! Its standard input is a control socket to Stormlab. It writes the command's wait status there. For each `?` that it
//! reads it kills all orphans, and for each `!` all descendants. When the socket closes, it kills all descendants and
//! removes `DIRECTORY`, unless that argument is the empty string. `STDIN` is the file that the command reads.

#![allow(unsafe_code)]

use std::io::{Read, Write, stdin};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, io, thread};

const SIGKILL: i32 = 9;

// SAFETY: these are POSIX's signatures. `kill` and `wait` are memory-safe for all arguments.
unsafe extern "C" {
    fn close(descriptor: i32) -> i32;
    safe fn kill(process: i32, signal: i32) -> i32;
    safe fn wait(status: &mut i32) -> i32;
}

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [directory, preload, stdin_path, program, arguments @ ..] = &arguments[..] else {
        return Err(io::Error::other("only Stormlab starts this program"));
    };
    close_inherited_descriptors()?;
    let mut control_socket = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    #[cfg(target_os = "linux")]
    {
        adopt_orphans();
        disable_address_randomization();
    }

    let mut command = Command::new(program);
    command.args(arguments).stdin(fs::File::open(stdin_path)?).process_group(0);
    if !preload.is_empty() {
        command.env("LD_PRELOAD", preload);
    }
    let child = command.spawn().map(|child| child.id() as i32).unwrap_or_else(|error| {
        eprintln!("cannot run `{}`: {error}", program.display());
        process::exit(127)
    });
    let status_socket = control_socket.try_clone()?;
    thread::spawn(move || reap_children(child, status_socket));

    let mut request = [0];
    while control_socket.read(&mut request).is_ok_and(|count| count > 0) {
        if request == *b"!" {
            kill(-child, SIGKILL);
        }
        kill_children_except(if request == *b"!" { 0 } else { child });
        _ = writeln!(control_socket, "orphans killed");
    }
    kill(-child, SIGKILL);
    kill_children_except(0);
    if directory.is_empty() {
        return Ok(());
    }
    fs::remove_dir_all(directory)
        .or_else(|_| make_writable(directory.as_ref()).and_then(|()| fs::remove_dir_all(directory)))
}

/// Makes `path` writable recursively. The application may have left directories whose entries their owner cannot
/// remove.
fn make_writable(path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.is_dir() {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    fs::read_dir(path)?.try_for_each(|entry| make_writable(&entry?.path()))
}

/// Closes the descriptors that were inherited from Stormlab's parent, so that the application does not inherit them.
fn close_inherited_descriptors() -> io::Result<()> {
    let descriptors =
        fs::read_dir("/dev/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in descriptors.filter(|&descriptor| descriptor > 2).collect::<Vec<_>>() {
        // SAFETY: nothing in this program owns a descriptor yet.
        unsafe { close(descriptor) };
    }
    Ok(())
}

/// Makes orphaned descendants children of this process.
#[cfg(target_os = "linux")]
fn adopt_orphans() {
    const SET_CHILD_SUBREAPER: i32 = 36;
    unsafe extern "C" {
        fn prctl(option: i32, ...) -> i32;
    }
    // SAFETY: this option takes one integer.
    unsafe { prctl(SET_CHILD_SUBREAPER, 1usize) };
}

/// Disables ASLR for all descendants, because Python orders sets of objects by address.
#[cfg(target_os = "linux")]
fn disable_address_randomization() {
    const ADDR_NO_RANDOMIZE: usize = 0x40000;
    unsafe extern "C" {
        fn personality(flags: usize) -> i32;
    }
    // SAFETY: the call takes one integer.
    unsafe { personality(ADDR_NO_RANDOMIZE) };
}

/// Reaps every child, and writes the wait status of `child` to `control_socket`.
fn reap_children(child: i32, mut control_socket: UnixStream) {
    let mut status = 0;
    while let exited_child @ 1.. = wait(&mut status) {
        if exited_child == child {
            // One write, because a nonblocking reader would drop a partial line.
            _ = control_socket.write_all(format!("{status}\n").as_bytes());
        }
    }
}

/// Killing a child may reparent its children to this process, so this repeats until none are left.
fn kill_children_except(excluded_child: i32) {
    loop {
        let child_list =
            fs::read_to_string(format!("/proc/self/task/{}/children", process::id())).unwrap_or_default();
        let children =
            child_list.split_whitespace().flat_map(str::parse).filter(|&child| child != excluded_child);
        if children.filter(|&child| kill(child, SIGKILL) == 0).count() == 0 {
            return;
        }
        thread::sleep(Duration::from_micros(200));
    }
}
