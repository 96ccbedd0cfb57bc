//! Compiles the reaper (a parent process that kills leftover descendants) and the `LD_PRELOAD` library, which the crate
//! embeds.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(virtual_time, embedded, real_clock)");
    println!("cargo::rerun-if-changed=reaper\ncargo::rerun-if-changed=preload");
    compile("reaper/main.rs", "reaper", &["--crate-type=bin"]);
    let target = read_variable("TARGET");
    if ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&target.as_str()) {
        println!("cargo::rustc-cfg=virtual_time");
        compile("preload/lib.rs", "preload", &["--crate-type=cdylib"]);
        compile("preload/lib.rs", "preload_real_clock", &["--crate-type=cdylib", "--cfg=real_clock"]);
    }
}

fn compile(crate_root: &str, name: &str, flags: &[&str]) {
    let mut rustc = Command::new(read_variable("RUSTC"));
    rustc.args([crate_root, "--crate-name", name]).args(flags);
    rustc.args(["--edition=2024", "--cfg=embedded", "--target", &read_variable("TARGET")]);
    // `pthread_cancel` unwinds through the library, so it needs tables even though it never panics.
    rustc.args(["-Copt-level=2", "-Clto", "-Cstrip=symbols", "-Cpanic=abort", "-Cforce-unwind-tables"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("-o").arg(Path::new(&read_variable("OUT_DIR")).join(name));
    assert!(rustc.status().is_ok_and(|status| status.success()), "cannot compile {name}");
}

fn read_variable(name: &str) -> String {
    env::var(name).expect("Cargo sets this variable")
}
