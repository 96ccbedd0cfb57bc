//! Finds the scenario files that a command line names.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};

use crate::files::is_yaml;

/// The scenario files at or under `paths`, each once, in the order of their names.
pub fn discover_scenarios(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = indexmap::IndexMap::new();
    for path in paths {
        let is_hidden = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() > 0 && (name.starts_with('.') || name == "node_modules")
        };
        let mut is_empty = true;
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| !is_hidden(entry))
        {
            let entry = entry.map_err(|error| {
                let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                anyhow!("cannot read {}: {cause}", error.path().unwrap_or(path).display())
            })?;
            if !entry.file_type().is_dir() && (entry.depth() == 0 || is_yaml(entry.path())) {
                is_empty = false;
                files.entry(std::path::absolute(entry.path())?).or_insert(entry.into_path());
            }
        }
        ensure!(!is_empty, "{} holds no .yaml or .yml file", path.display());
    }
    Ok(files.into_values().collect())
}
