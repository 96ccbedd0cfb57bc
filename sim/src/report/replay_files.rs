//! Saves the findings of a report as replay files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

use super::{Finding, Report, Verdict, escape_control_characters};
use crate::secrets::Redactor;

const MAX_FILE_NAME_BYTES: usize = 200;

impl Finding {
    /// Writes the replay file atomically, with credentials redacted and with paths relative to `path`.
    pub fn save(&mut self, path: &Path) -> io::Result<()> {
        let directory = path.parent().unwrap_or(Path::new(""));
        std::fs::create_dir_all(directory)?;
        let mut replay = self.replay.clone();
        let redactor = Redactor::for_scenario(&replay);
        replay.redact(&redactor);
        replay.make_paths_relative(directory)?;
        let message = redactor.redact(&self.violation.message);
        let mut file = AtomicWriteFile::open(path)?;
        write!(file, "# {}: {}\n{}", self.check(), escape_control_characters(&message), replay.to_yaml())?;
        file.commit()?;
        self.replay_path = Some(path.into());
        Ok(())
    }
}

impl Report {
    /// Writes a replay file for each finding into `directory`, under a name that starts with `stem`.
    pub fn save(&mut self, directory: &Path, stem: &str) -> io::Result<()> {
        let mut counts_by_check = BTreeMap::new();
        for finding in self.iter_all_findings_mut() {
            let check = finding.check().to_owned();
            let name =
                match *counts_by_check.entry(check.clone()).and_modify(|count| *count += 1).or_insert(1) {
                    1 => format!("{stem}-{check}"),
                    ordinal => format!("{stem}-{check}-{ordinal}"),
                };
            finding.save(&directory.join(format!("{}.yaml", sanitize_file_name(&name))))?;
        }
        Ok(())
    }

    /// Fails a test unless the scenario passed.
    ///
    /// # Panics
    /// With the whole report, after saving each finding's replay file in `.stormlab` under the test's name.
    #[track_caller]
    pub fn assert_passed(&self) {
        if self.verdict() == Verdict::Pass {
            return;
        }
        let (mut report, thread) = (self.clone(), std::thread::current());
        report.redact();
        let stem = thread.name().filter(|name| *name != "main").unwrap_or(&self.scenario.name);
        let mut instructions = String::new();
        if let Err(error) = report.save(Path::new(".stormlab"), stem) {
            instructions += &format!("  No replay file, because .stormlab cannot be written: {error}\n");
        }
        // `stormlab replay` cannot run a runtime in a test binary, so the report must not print that command.
        for path in report.findings.iter_mut().filter_map(|finding| finding.replay_path.take()) {
            instructions +=
                &format!("  Replay, with the same runtime: Lab::new(Scenario::load({path:?})?)\n");
        }
        panic!("\n{report}{instructions}");
    }
}

/// Converts `name` to one that is valid in any file system, and that a shell needs no quotes for.
pub fn sanitize_file_name(name: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let name: String = name.chars().map(|c| if is_safe(c) { c } else { '_' }).collect();
    name[name.ceil_char_boundary(name.len().saturating_sub(MAX_FILE_NAME_BYTES))..]
        .trim_start_matches('-')
        .into()
}
