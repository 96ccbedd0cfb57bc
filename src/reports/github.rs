//! Under GitHub Actions, prints each finding (a reported check violation) as an error annotation on its line of the
//! scenario file.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use stormlab::Verdict;
use stormlab_sim::ScenarioFile;

use super::{ScenarioResult, UntestedReason};
use crate::terminal::print_output;

/// The maximum number of error annotations that the GitHub Actions runner keeps for one step.
const MAX_ANNOTATIONS: usize = 10;
/// The runner's limit on the length of an annotation's message.
const MAX_MESSAGE_LENGTH: usize = 4096;

/// Prints the annotations. While an `Annotator` exists, the runner ignores workflow commands in stdout, because stdout
/// may quote text from a scenario file or from the application under test.
pub struct Annotator {
    resume_token: u64,
}

impl Annotator {
    pub fn start() -> Option<Self> {
        std::env::var_os("GITHUB_ACTIONS").filter(|value| value == "true")?;
        let resume_token = RandomState::new().hash_one("a token that no scenario can know");
        print_output(format_args!("::stop-commands::{resume_token:x}\n"));
        Some(Self { resume_token })
    }

    pub fn finish(self, scenario_results: &[ScenarioResult]) {
        drop(self);
        let mut annotations: Vec<_> = scenario_results.iter().flat_map(build_annotations).collect();
        if annotations.len() > MAX_ANNOTATIONS {
            let excess_annotations = annotations.split_off(MAX_ANNOTATIONS - 1);
            let lines: Vec<_> = excess_annotations.iter().map(Annotation::summarize).collect();
            let title = format!("{} more problems", excess_annotations.len());
            annotations.push(Annotation {
                title,
                message: lines.join("\n"),
                ..excess_annotations[0].clone()
            });
        }
        annotations.iter().for_each(Annotation::print);
    }
}

impl Drop for Annotator {
    fn drop(&mut self) {
        print_output(format_args!("::{:x}::\n", self.resume_token));
    }
}

fn build_annotations(scenario_result: &ScenarioResult) -> Vec<Annotation> {
    let build_annotation = |line: Option<usize>, title: &str, message: String| Annotation {
        path: scenario_result.path.clone(),
        line: line.unwrap_or(1),
        title: title.into(),
        message,
    };
    let report = match &scenario_result.result {
        Ok(report) => report,
        Err(UntestedReason::Failed { message, line }) => {
            return vec![build_annotation(*line, "error", message.clone())];
        }
        Err(UntestedReason::Skipped) => return Vec::new(),
        Err(error @ UntestedReason::Interrupted) => {
            return vec![build_annotation(None, "error", error.to_string())];
        }
    };
    if report.verdict() == Verdict::Inconclusive {
        return vec![build_annotation(None, "inconclusive", report.list_inconclusive_reasons().join("\n"))];
    }
    let mut annotations = Vec::new();
    for group in report.group_findings() {
        let finding = &report.findings[group.primary];
        let key_path = &finding.violation.key_path;
        let line = ScenarioFile::read(&scenario_result.path)
            .ok()
            .map(|scenario_file| scenario_file.find_line(key_path));
        let mut message = format!("{}\nTrigger: {}.", finding.violation.message, finding.describe_trigger());
        for related_finding in group.symptoms.iter().map(|&index| &report.findings[index]) {
            message +=
                &format!("\nRelated: {}: {}", related_finding.check(), related_finding.violation.message);
        }
        annotations.push(build_annotation(line, finding.check(), message));
    }
    annotations
}

#[derive(Clone)]
struct Annotation {
    path: PathBuf,
    line: usize,
    title: String,
    message: String,
}

impl Annotation {
    fn summarize(&self) -> String {
        let headline = self.message.lines().next().unwrap_or_default();
        format!("{}:{}: {}: {headline}", self.path.display(), self.line, self.title)
    }

    fn print(&self) {
        let file = escape_property(&make_absolute(&self.path).to_string_lossy());
        let message = escape_data(&self.message[..self.message.floor_char_boundary(MAX_MESSAGE_LENGTH)]);
        print_output(format_args!(
            "::error file={file},line={},title={}::{message}\n",
            self.line,
            escape_property(&self.title)
        ));
    }
}

/// Makes `path` absolute. The runner does not know a step's working directory, so it can map only absolute paths to
/// repository files.
fn make_absolute(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
}

fn escape_data(text: &str) -> String {
    let lines: Vec<_> = text
        .lines()
        .map(|line| stormlab_sim::report::escape_control_characters(line).replace('%', "%25"))
        .collect();
    lines.join("%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
