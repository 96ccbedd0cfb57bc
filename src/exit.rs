//! The exit status of a command.

use std::process::ExitCode;

use stormlab::{Report, Verdict};

pub const HELP: &str = "Exit status: 0 all passed; 1 a finding; 2 bad usage, a bad scenario or a target that \
                           cannot start; 3 inconclusive.";

/// An exit status. If several apply, the greatest takes precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Passed,
    /// Nothing failed, but the runs did not prove a pass, for example because none exercised a declared rule.
    Inconclusive,
    /// A check reported a violation, or a benchmark regressed.
    HasFindings,
    Error,
}

impl From<&Report> for Exit {
    fn from(report: &Report) -> Self {
        match report.verdict() {
            Verdict::Pass => Self::Passed,
            Verdict::Inconclusive => Self::Inconclusive,
            Verdict::Fail => Self::HasFindings,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Passed => 0,
            Exit::HasFindings => 1,
            Exit::Error => 2,
            Exit::Inconclusive => 3,
        })
    }
}
