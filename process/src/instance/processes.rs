//! Lists and signals the descendants of a process. Without `/proc`, a process appears to have none.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal};

use crate::proc_files::{is_signal_in_mask, list_numeric_entries};

pub fn list_children(process: i32) -> Vec<i32> {
    let (task_directory, mut children) = (PathBuf::from(format!("/proc/{process}/task")), Vec::new());
    for thread in list_numeric_entries(&task_directory).unwrap_or_default() {
        let child_list =
            fs::read_to_string(task_directory.join(format!("{thread}/children"))).unwrap_or_default();
        children.extend(child_list.split_whitespace().flat_map(str::parse::<i32>));
    }
    children
}

pub fn count_threads(process: i32) -> usize {
    list_numeric_entries(format!("/proc/{process}/task").as_ref()).map_or(0, |threads| threads.len())
}

/// `roots` and their descendants, with each parent before its children.
pub fn list_process_trees(roots: Vec<i32>) -> Vec<i32> {
    let (mut processes, mut index) = (roots, 0);
    while let Some(&parent) = processes.get(index) {
        processes.extend(list_children(parent));
        index += 1;
    }
    processes
}

/// Kills `roots` and their descendants. All are stopped first, so that none can react to the exit of another.
pub fn kill_process_trees(roots: Vec<i32>) {
    let processes = list_process_trees(roots);
    let signals = if processes.len() > 1 { &[Signal::STOP, Signal::KILL][..] } else { &[Signal::KILL] };
    for &signal in signals {
        for process in processes.iter().rev().filter(|&&id| id > 0).filter_map(|&id| Pid::from_raw(id)) {
            _ = rustix::process::kill_process(process, signal);
        }
    }
}

/// Sends the signal that `probes/python/stormlab/_service.py` handles, if `process` has a handler for it.
pub fn send_warmup_signal(process: i32) {
    const WARMUP_SIGNAL: i32 = 61;
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    if is_signal_in_mask(&status, "SigCgt:", WARMUP_SIGNAL) == Some(true) {
        #[cfg(virtual_time)]
        crate::shared_memory::send_signal(process, process, WARMUP_SIGNAL);
    }
}
