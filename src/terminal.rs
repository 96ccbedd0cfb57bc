//! Writes to stdout and stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::Mutex;

use anstyle::AnsiColor;
use anyhow::Context;
use stormlab::Verdict;
use stormlab_sim::report::escape_control_characters;

use crate::exit::Exit;

/// The first failed write to stdout.
static STDOUT_ERROR: Mutex<Option<io::Error>> = Mutex::new(None);

/// Writes `text` to stdout. A failure does not stop the command, so that its report files are still written;
/// [`check_stdout`] returns it.
pub fn print_output(text: impl Display) {
    let mut stdout = anstream::stdout();
    let result = stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush());
    // A closed pipe, as with `| head`, is the reader's choice.
    if let Err(error) = result
        && error.kind() != ErrorKind::BrokenPipe
    {
        STDOUT_ERROR.lock().expect("no thread panics with the lock").get_or_insert(error);
    }
}

/// Fails if a write to stdout has failed since the last call.
pub fn check_stdout() -> anyhow::Result<()> {
    let error = STDOUT_ERROR.lock().expect("no thread panics with the lock").take();
    error.map_or(Ok(()), Err).context("cannot write to stdout")
}

/// Returns `label` in the colour of `verdict`. [`print_output`] removes the colour where stdout does not support it.
pub fn style_label(verdict: Verdict, label: &str) -> String {
    let colour = match verdict {
        Verdict::Pass => AnsiColor::Green,
        Verdict::Fail => AnsiColor::Red,
        Verdict::Inconclusive => AnsiColor::Yellow,
    };
    let style = colour.on_default().bold();
    format!("{style}{label}{style:#}")
}

pub fn print_error(error: impl Display) -> Exit {
    let lines: Vec<_> =
        format!("{error:#}").lines().map(|line| escape_control_characters(line).into_owned()).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
    Exit::Error
}
