//! Installs pinned Python and Node packages under `target/`, once.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Installs a `package.json` or a pip requirements file, given relative to the repository.
///
/// Returns a directory that holds `node_modules`, or a virtual environment with `bin/python`.
pub fn install(manifest: impl AsRef<Path>) -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    let output = Command::new(repository.join("tests/support/install-packages"))
        .arg(repository.join(manifest))
        .arg(env!("CARGO_TARGET_TMPDIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "the installation failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().into()
}
