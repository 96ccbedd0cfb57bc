//! Expands `${NAME}` in the values of `target.env` and `target.http.headers`.
//!
//! A `Flaw` is a validation error, with the path of the scenario key that caused it.

use std::env::{self, VarError};

use indexmap::IndexMap;
use stormlab_ports::Flaw;

use super::TargetCommand;

/// A part of a value in `target.env`.
pub(crate) enum Segment<'a> {
    Literal(&'a str),
    /// The `NAME` of `${NAME}`.
    Reference(&'a str),
}

/// Splits `template` at each `${NAME}`. `$${` is a literal `${`.
pub(crate) fn parse_template(template: &str) -> Result<Vec<Segment<'_>>, &'static str> {
    let (mut segments, mut remaining_text) = (Vec::new(), template);
    while let Some((before, after)) = remaining_text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            segments.extend([Segment::Literal(before), Segment::Literal("${")]);
            remaining_text = after;
            continue;
        }
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err("`${` must be followed by a variable name and `}`; write `$${` for a literal `${`");
        };
        segments.extend([Segment::Literal(before), Segment::Reference(name)]);
        remaining_text = after;
    }
    segments.push(Segment::Literal(remaining_text));
    Ok(segments)
}

impl TargetCommand {
    /// Returns a copy in which each `${NAME}` is replaced by that variable of this process, and each `$${` by `${`.
    ///
    /// # Errors
    /// If a reference is malformed, or its variable is unset or is not UTF-8.
    pub fn expand_variables(&self) -> Result<Self, Flaw> {
        let mut expanded = self.clone();
        expand_values(&mut expanded.env, &["target", "env"])?;
        if let Some(service) = &mut expanded.http {
            expand_values(&mut service.headers, &["target", "http", "headers"])?;
        }
        Ok(expanded)
    }
}

fn expand_values(templates: &mut IndexMap<String, String>, key_path: &[&str]) -> Result<(), Flaw> {
    for (name, template) in templates {
        let key_path = [key_path, &[name]].concat();
        *template = expand_template(template)
            .map_err(|cause| Flaw::at(&key_path, format!("`{}`: {cause}", key_path.join("."))))?;
    }
    Ok(())
}

fn expand_template(template: &str) -> Result<String, String> {
    let mut expanded = String::new();
    for segment in parse_template(template)? {
        match segment {
            Segment::Literal(text) => expanded += text,
            Segment::Reference(name) => match env::var(name) {
                Ok(value) => expanded += &value,
                Err(VarError::NotPresent) => {
                    return Err(format!(
                        "the environment variable {name} is not set; export it, or write `$${{` for a literal `${{`"
                    ));
                }
                Err(VarError::NotUnicode(_)) => {
                    return Err(format!("the environment variable {name} is not UTF-8"));
                }
            },
        }
    }
    Ok(expanded)
}
