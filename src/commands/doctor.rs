//! `stormlab doctor`: tests each mechanism that `stormlab test` needs on a minimal program. A probe is Stormlab's
//! instrumentation library for one language.

use anyhow::{bail, ensure};
use stormlab::driver::Clock;
use stormlab::ports::Status;
use stormlab::scenario::TargetCommand;
use stormlab::{Lab, Scenario};
use stormlab_process::ProcessTarget;

use crate::exit::Exit;
use crate::terminal::print_output;

/// A program whose output is `ok` if the mechanism works.
struct Diagnostic {
    mechanism: &'static str,
    command: &'static [&'static str],
    clock: Clock,
    /// The exit status of `stormlab doctor` if the mechanism does not work.
    exit_on_failure: Exit,
}

const PYTHON_FORK_PROGRAM: &str = "import os, stormlab
imported_in = os.getpid()
stormlab.main(lambda task: 'ok' if os.getpid() != imported_in else 'each run starts a new process')";

/// Tests that a run is forked from a process suspended after start-up (a snapshot). On the virtual clock, the fork
/// reports the snapshot's process id everywhere but in `/proc`.
const NODE_SNAPSHOT_PROGRAM: &str = "import { main } from 'stormlab';
import { readlinkSync } from 'node:fs';
const importedIn = readlinkSync('/proc/self');
main(() => readlinkSync('/proc/self') != importedIn ? 'ok' : 'each run starts a new process')";

const ISOLATION_MECHANISM: &str = "file isolation and connection guard";

const DIAGNOSTICS: [Diagnostic; 7] = [
    Diagnostic {
        mechanism: "child processes",
        command: &["echo", "ok"],
        clock: Clock::Real,
        exit_on_failure: Exit::Error,
    },
    Diagnostic {
        mechanism: ISOLATION_MECHANISM,
        command: &["sh", "-c", "test ! -e state && echo ok > state && cat state"],
        clock: Clock::Real,
        exit_on_failure: Exit::Inconclusive,
    },
    Diagnostic {
        mechanism: "virtual time",
        command: &["sh", "-c", "sleep 300 && echo ok"],
        clock: Clock::Virtual,
        exit_on_failure: Exit::Inconclusive,
    },
    Diagnostic {
        mechanism: "Python probe",
        command: &["python3", "-c", "import stormlab; stormlab.main(lambda task: 'ok')"],
        clock: Clock::Real,
        exit_on_failure: Exit::Passed,
    },
    Diagnostic {
        mechanism: "fork server",
        command: &["python3", "-c", PYTHON_FORK_PROGRAM],
        clock: Clock::Real,
        exit_on_failure: Exit::Passed,
    },
    Diagnostic {
        mechanism: "Node probe",
        command: &["node", "--input-type=module", "-e", "import { main } from 'stormlab'; main(() => 'ok')"],
        clock: Clock::Real,
        exit_on_failure: Exit::Passed,
    },
    Diagnostic {
        mechanism: "Node snapshots",
        command: &["node", "--input-type=module", "-e", NODE_SNAPSHOT_PROGRAM],
        clock: Clock::Virtual,
        exit_on_failure: Exit::Passed,
    },
];

pub fn run() -> anyhow::Result<Exit> {
    let mut exit = Exit::Passed;
    for diagnostic in &DIAGNOSTICS {
        match diagnostic.run_program() {
            Ok(()) => print_output(format_args!("ok       {}\n", diagnostic.mechanism)),
            Err(error) => {
                let cause = error.to_string().replace('\n', "\n         ");
                print_output(format_args!("MISSING  {}: {cause}\n", diagnostic.mechanism));
                exit = exit.max(diagnostic.exit_on_failure);
            }
        }
    }
    Ok(exit)
}

impl Diagnostic {
    fn run_program(&self) -> anyhow::Result<()> {
        let command = self.command.iter().map(ToString::to_string).collect();
        let directory = tempfile::tempdir()?;
        let scenario = Scenario {
            target: Some(TargetCommand {
                command,
                dir: directory.path().into(),
                // The other mechanisms can work where the outbound connection filter does not.
                unguarded: self.mechanism != ISOLATION_MECHANISM,
                ..TargetCommand::default()
            }),
            ..Scenario::default()
        };
        let target = ProcessTarget::new(&scenario, Some(self.clock))?;
        let run = Lab::new(scenario).record_run(&target, 0)?;
        let Some((_, outcome)) = run.trace.tasks.first().and_then(|task| task.outcome.as_ref()) else {
            bail!("the diagnostic program never finished");
        };
        ensure!(outcome.status == Status::Complete && outcome.text == "ok", "{}", outcome.text);
        Ok(())
    }
}
