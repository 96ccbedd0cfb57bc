//! Scenario files: reading them, writing them, and errors with a source location.
//!
//! A `Flaw` is a validation error, with the path of the scenario key that caused it.

mod locate;
mod replay;
mod size_limits;
mod validate;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};
use stormlab_mock_model::script::EntryKeys;
use stormlab_ports::Flaw;

pub(crate) use replay::rewrite_strings;

use self::locate::{locate_key_path, to_byte_range};
use self::size_limits::{LIMIT_EXCEEDED_MESSAGE, MAX_BYTES, build_yaml_options};
use self::validate::{nest_in_list, validate_scenario, validate_version};
use crate::scenario::{Scenario, TargetCommand};
use crate::secrets::{Redactor, find_assignments};
use crate::suggest::suggest_name;

/// How many bytes on each side of an error's location are searched for credentials when the file is not valid YAML.
const CONTEXT_BYTES: usize = 4096;

/// Why a scenario cannot be used. It displays as a diagnostic with the file, the source line and the cause.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{diagnostic}")]
pub struct ScenarioError {
    /// The scenario file.
    pub path: PathBuf,
    /// The line of the error, counted from 1, if it has one.
    pub line: Option<usize>,
    /// The cause, without the source line.
    pub message: String,
    diagnostic: String,
}

/// Prints the diagnostic, so that `unwrap` and `?` in a test show the same text as the command line.
impl std::fmt::Debug for ScenarioError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.diagnostic)
    }
}

/// The text of a scenario file.
#[derive(Clone, Debug)]
pub struct ScenarioFile {
    path: PathBuf,
    text: String,
    is_on_disk: bool,
}

impl ScenarioFile {
    /// Reads a file of at most 8 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ScenarioError> {
        let path = path.as_ref();
        let build_error = |cause: &dyn std::fmt::Display, line| {
            let message = format!("cannot read {}: {cause}", path.display());
            ScenarioError { path: path.into(), line, diagnostic: message.clone(), message }
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| build_error(&error, None))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(build_error(&"it is larger than the limit of 8 MiB", None));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let line = text.split('\u{fffd}').next().unwrap_or_default().split('\n').count();
            return Err(build_error(
                &format!("line {line} is not UTF-8; save the file as UTF-8"),
                Some(line),
            ));
        }
        Ok(Self { path: path.into(), text: text.into_owned(), is_on_disk: true })
    }

    /// Parses and validates the scenario.
    pub fn parse(&self) -> Result<Scenario, ScenarioError> {
        let mut scenario = self.deserialize()?;
        if scenario.name.is_empty() {
            scenario.name = self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        if let Some(target) = &mut scenario.target {
            let path = std::path::absolute(&self.path)
                .map_err(|error| self.locate_error(&Flaw::at(["target"], error.to_string())))?;
            let directory = path.parent().unwrap_or(&path);
            target.dir = directory.join(&target.dir).components().collect();
            if let Some(source) = scenario.replay.as_mut().and_then(|replay| replay.source.as_mut()) {
                *source = directory.join(&source);
            }
            target.scenario_path = self.is_on_disk.then_some(path);
        }
        let source_path = scenario.replay.as_ref().and_then(|replay| replay.source.as_ref());
        let source = source_path
            .map(|path| Self::read(path)?.deserialize())
            .map(|result| result.map_err(|error| error.message));
        scenario.restore_secrets(source).map_err(|validation_error| self.locate_error(&validation_error))?;
        validate_scenario(&scenario).map_err(|validation_error| self.locate_error(&validation_error))?;
        Ok(scenario)
    }

    /// The scenario exactly as the file has it: not validated, and with no path or placeholder resolved.
    fn deserialize(&self) -> Result<Scenario, ScenarioError> {
        serde_saphyr::from_str_with_options(&self.text, build_yaml_options())
            .map_err(|error| self.convert_parse_error(&error))
    }

    /// An error that shows the location of `validation_error` in this file.
    pub fn locate_error(&self, validation_error: &Flaw) -> ScenarioError {
        self.render_diagnostic(
            locate_key_path(&self.text, &validation_error.key_path),
            &validation_error.message,
        )
    }

    /// The line, counted from 1, of the last key of `key_path` that exists.
    pub fn find_line(&self, key_path: &[String]) -> usize {
        self.text[..locate_key_path(&self.text, key_path).start].split('\n').count()
    }

    fn convert_parse_error(&self, error: &Error) -> ScenarioError {
        let span = error.location().map(|location| to_byte_range(&self.text, &location)).unwrap_or_default();
        if error.budget_breach().is_some() {
            return self.render_diagnostic(span, LIMIT_EXCEEDED_MESSAGE);
        }
        // A file from a later release may well have keys that this one does not know.
        let document = self.parse_untyped();
        if let Some(Err(validation_error)) =
            document["replay"]["version"].as_u64().map(|version| validate_version(version as u32))
        {
            return self.locate_error(&validation_error);
        }
        if let Some(validation_error) = find_script_error(&document) {
            return self.locate_error(&validation_error);
        }
        let error = error.without_snippet();
        let message = match error.original_error() {
            Error::SerdeUnknownField { field, expected, .. } => {
                format!("unknown key `{field}`; {}", suggest_name(field, expected.iter().copied()))
            }
            Error::SerdeUnknownVariant { variant, expected, .. } => {
                format!("unknown word `{variant}`; {}", suggest_name(variant, expected.iter().copied()))
            }
            cause => UserMessageFormatter.format_message(cause).into_owned(),
        };
        self.render_diagnostic(span, &message)
    }

    /// The file as plain data, or null if it is not valid YAML.
    fn parse_untyped(&self) -> serde_json::Value {
        serde_saphyr::from_str_with_options(&self.text, build_yaml_options()).unwrap_or_default()
    }

    /// Collects the credentials that a diagnostic for `span` could quote, although the file may be invalid.
    fn build_redactor(&self, span: &Range<usize>) -> Redactor {
        let start = self.text.floor_char_boundary(span.start.saturating_sub(CONTEXT_BYTES));
        let context = &self.text[start..self.text.ceil_char_boundary(span.end + CONTEXT_BYTES)];
        let document = self.parse_untyped();
        let directory = self.path.with_file_name(document["target"]["dir"].as_str().unwrap_or("."));
        let mut target = TargetCommand { dir: directory, ..TargetCommand::default() };
        for (name, value) in document["target"]["env"].as_object().into_iter().flatten() {
            target.env.insert(name.clone(), value.as_str().map_or_else(|| value.to_string(), String::from));
        }
        Redactor::with_variables(
            Some(&target),
            find_assignments(context).filter(|(_, value)| !value.starts_with('$')),
        )
    }

    fn render_diagnostic(&self, span: Range<usize>, message: &str) -> ScenarioError {
        let redactor = self.build_redactor(&span);
        let (path, text) = (self.path.display().to_string(), redactor.mask(&self.text));
        let line = text[..span.start].split('\n').count();
        let snippet = Snippet::source(&text).path(&path).annotation(AnnotationKind::Primary.span(span));
        let mut message: String = redactor.redact(message).chars().take(600).collect();
        if let Some(line) = self.text.lines().position(has_misplaced_no_break_space) {
            message += &format!(" (line {} has a no-break space where YAML needs a plain one)", line + 1);
        }
        let report = [Level::ERROR.no_name().primary_title(&message).element(snippet)];
        let diagnostic = Renderer::plain().render(&report);
        ScenarioError { path: self.path.clone(), line: Some(line), message, diagnostic }
    }
}

/// The first invalid script entry, with the key at fault, which a deserialisation error does not carry.
fn find_script_error(document: &serde_json::Value) -> Option<Flaw> {
    document["script"].as_array()?.iter().enumerate().find_map(|(index, entry)| {
        let keys: EntryKeys = serde_json::from_value(entry.clone()).ok()?;
        Some(nest_in_list("script", index, keys.to_entry().err()?))
    })
}

/// Text copied from a web page has no-break spaces, which look like layout and are read as text.
fn has_misplaced_no_break_space(line: &str) -> bool {
    line.split_once('\u{a0}').is_some_and(|(before, _)| {
        let before = before.trim_end();
        before.is_empty() || before.ends_with([':', '-', ','])
    })
}

impl Scenario {
    /// Reads a scenario file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ScenarioError> {
        ScenarioFile::read(path)?.parse()
    }

    /// Checks a scenario that was built in code, as loading checks a file.
    pub fn validate(&self) -> Result<(), Flaw> {
        validate_scenario(self)
    }

    /// The scenario as a file.
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("a scenario has only plain data")
    }
}

impl FromStr for Scenario {
    type Err = ScenarioError;

    fn from_str(yaml: &str) -> Result<Self, ScenarioError> {
        ScenarioFile { path: "scenario".into(), text: yaml.into(), is_on_disk: false }.parse()
    }
}
