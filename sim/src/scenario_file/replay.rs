//! Makes a replay file free of credentials and of absolute paths, and restores both when it is loaded.
//!
//! A `Flaw` is a validation error, with the path of the scenario key that caused it. A run's script is its list of
//! injected faults.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stormlab_ports::Flaw;

use crate::scenario::Scenario;
use crate::secrets::{Redactor, format_placeholder, matches_around_placeholders, replace_placeholders};

impl Scenario {
    /// The file that has the literal values of `target.env`: the scenario file, or the `source` of a replay file.
    pub fn get_source_path(&self) -> Option<&Path> {
        let replay_source = self.replay.as_ref().and_then(|replay| replay.source.as_deref());
        replay_source.or(self.target.as_ref()?.scenario_path.as_deref())
    }

    /// Replaces each credential with a placeholder that [`Self::restore_secrets`] resolves.
    pub(crate) fn redact(&mut self, redactor: &Redactor) {
        let Some(target) = &mut self.target else { return };
        for (name, template) in &mut target.env {
            if redactor.has_literal_secret(name, template) {
                *template = format_placeholder(name);
            }
        }
        self.rewrite_free_text(&mut |text| redactor.redact_reversibly(text));
    }

    /// Resolves the placeholders of a replay file, from `source`, the environment and the `.env` files.
    /// `source` is the content of the file `replay.source`, or the reason why that cannot be read.
    pub(super) fn restore_secrets(&mut self, source: Option<Result<Self, String>>) -> Result<(), Flaw> {
        let (Some(_), Some(target)) = (&self.replay, &mut self.target) else { return Ok(()) };
        let source_env = source.as_ref().and_then(|source| Some(&source.as_ref().ok()?.target.as_ref()?.env));
        for (name, template) in &mut target.env {
            let placeholder = format_placeholder(name);
            if *template != placeholder {
                continue;
            }
            if let Some(value) =
                source_env.and_then(|env| env.get(name)).filter(|value| **value != placeholder)
            {
                template.clone_from(value);
            } else if let Ok(value) = std::env::var(name) {
                *template = value.replace("${", "$${");
            } else {
                let cause = match &source {
                    Some(Err(error)) => format!("`replay.source` cannot be used ({error})"),
                    Some(Ok(_)) => "the file `replay.source` does not define it".into(),
                    None => "there is no `replay.source` to read it from".into(),
                };
                let message = format!(
                    "`target.env.{name}` is redacted, and {cause}; set the environment variable {name}, \
                     or set `replay.source` to the scenario file"
                );
                return Err(Flaw::at(["target", "env", name], message));
            }
        }
        let (redactor, mut unresolved_label) = (Redactor::new(Some(target)), None);
        if let Some(Ok(source)) = source {
            self.restore_free_text(source);
        }
        self.rewrite_free_text(&mut |text| {
            replace_placeholders(text, |label| {
                let secret =
                    redactor.get_secret(label).map(String::from).or_else(|| std::env::var(label).ok());
                if secret.is_none() {
                    unresolved_label = Some(label.to_owned());
                }
                secret
            })
        });
        let Some(label) = unresolved_label else { return Ok(()) };
        let message = format!(
            "{label} is redacted in this file, and is not in `target.env`, a `.env` file or the environment"
        );
        Err(Flaw::at(["replay"], message))
    }

    /// Replaces each redacted string with the string at the same index in `source`, so that no `.env` file is needed.
    fn restore_free_text(&mut self, mut source: Self) {
        // A replay file has its own script.
        source.script.clear();
        let mut originals = source.list_free_text().into_iter();
        self.rewrite_free_text(&mut |text| {
            originals
                .next()
                .filter(|original| matches_around_placeholders(text, original))
                .unwrap_or_else(|| text.into())
        });
    }

    /// Makes `target.dir` and `replay.source` relative to `directory`, which must exist.
    pub(crate) fn make_paths_relative(&mut self, directory: &Path) -> io::Result<()> {
        let base = Path::new(".").join(directory).canonicalize()?;
        let source = self.replay.as_mut().and_then(|replay| replay.source.as_mut());
        for path in self.target.as_mut().map(|target| &mut target.dir).into_iter().chain(source) {
            let absolute = resolve_path(path)?;
            *path = pathdiff::diff_paths(&absolute, &base).unwrap_or(absolute);
        }
        Ok(())
    }

    /// The strings that [`Self::rewrite_free_text`] visits, in order.
    pub(crate) fn list_free_text(&self) -> Vec<String> {
        let mut texts = Vec::new();
        self.clone().rewrite_free_text(&mut |text| {
            texts.push(text.to_owned());
            text.into()
        });
        texts
    }

    /// Applies `rewrite` to every string that is not a name, a keyword or a value of `target.env`. The script is last.
    fn rewrite_free_text(&mut self, rewrite: &mut dyn FnMut(&str) -> String) {
        let names: Vec<_> = self.agents.keys().chain(self.tools.keys()).cloned().collect();
        let rewrite =
            &mut |text: &str| if names.iter().any(|name| name == text) { text.into() } else { rewrite(text) };
        if let Some(target) = &mut self.target {
            rewrite_strings(&mut target.command, rewrite);
            rewrite_strings(&mut target.reset, rewrite);
            rewrite_strings(&mut target.stdin, rewrite);
            rewrite_strings(&mut target.http, rewrite);
        }
        rewrite_strings(&mut self.input, rewrite);
        rewrite_strings(&mut self.tasks, rewrite);
        self.agents.values_mut().for_each(|agent| rewrite_strings(agent, rewrite));
        self.tools.values_mut().for_each(|tool| rewrite_strings(tool, rewrite));
        self.skip.values_mut().for_each(|reason| rewrite_strings(reason, rewrite));
        self.expect.iter_mut().for_each(|expectation| rewrite_strings(expectation, rewrite));
        self.invariants.iter_mut().for_each(|invariant| rewrite_strings(invariant, rewrite));
        self.accept.iter_mut().for_each(|acceptance| rewrite_strings(&mut acceptance.reason, rewrite));
        self.script.iter_mut().for_each(|entry| rewrite_strings(entry, rewrite));
    }
}

/// The canonical form of `path`, or its absolute form if it does not exist on this machine.
fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let path = Path::new(".").join(path);
    path.canonicalize().or_else(|_| std::path::absolute(path))
}

/// Applies `rewrite` to the strings in `item`. If that would change a keyword, `item` stays as it is.
pub(crate) fn rewrite_strings<T: Serialize + DeserializeOwned>(
    item: &mut T,
    rewrite: &mut dyn FnMut(&str) -> String,
) {
    fn visit(value: &mut Value, rewrite: &mut dyn FnMut(&str) -> String) {
        match value {
            Value::String(text) => *text = rewrite(text),
            Value::Array(items) => items.iter_mut().for_each(|item| visit(item, rewrite)),
            Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, rewrite)),
            _ => {}
        }
    }
    let original = serde_json::to_value(&*item).expect("a scenario has only plain data");
    let mut value = original.clone();
    visit(&mut value, rewrite);
    if value != original
        && let Ok(rewritten) = serde_json::from_value(value)
    {
        *item = rewritten;
    }
}
