//! A running `stormlab serve`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// The server process, which is killed on drop.
pub struct MockServer {
    child: Child,
    /// Such as `http://127.0.0.1:4000`.
    pub url: String,
}

impl MockServer {
    /// Starts the server on a free port with `arguments`, and waits until it listens.
    pub fn start(arguments: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stormlab"));
        command.arg("serve").args(arguments).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let first_line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let first_line = first_line.expect("the server should start").unwrap();
        Self { child, url: first_line.trim_start_matches("Listening on ").to_owned() }
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
