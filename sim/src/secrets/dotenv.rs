//! Reads the `.env` files that a target (the application under test) may load.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use crate::scenario::TargetCommand;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The name and value of each variable in each file. A file that cannot be read is skipped, as it is by the target.
pub(super) fn read_variables(target: &TargetCommand) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for path in find_files(target) {
        let is_readable = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES);
        if is_readable && let Ok(bytes) = fs::read(&path) {
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            variables.extend(dotenvy::from_read_iter(text.as_bytes()).flatten());
            variables.extend(text.lines().flat_map(read_literal_values));
        }
    }
    variables
}

/// Loaders search upwards from the working directory or from the script, and a command line may name a file.
fn find_files(target: &TargetCommand) -> IndexSet<PathBuf> {
    let working_directory = Path::new(".").join(&target.dir);
    let mut start_paths = vec![working_directory.clone()];
    for argument in target.command.iter().skip(1) {
        start_paths.push(working_directory.join(argument.rsplit('=').next().unwrap_or(argument)));
    }
    let start_paths: Vec<_> = start_paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut files = IndexSet::new();
    for path in IndexSet::<&Path>::from_iter(start_paths.iter().flat_map(|path| path.ancestors())) {
        if path.extension() == Some(OsStr::new("env")) {
            files.insert(path.to_owned());
        }
        let mut sorted_paths = BTreeSet::new();
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name == ".env" || name.as_encoded_bytes().starts_with(b".env.") {
                sorted_paths.insert(entry.path());
            }
        }
        files.extend(sorted_paths);
    }
    files
}

/// The loaders of Python and Node.js accept lines that `dotenvy` rejects or expands, such as unquoted values with
/// spaces, quotes or `$`. They also differ on whether `#` starts a comment without a space before it.
fn read_literal_values(line: &str) -> Vec<(String, String)> {
    let Some((name, value)) = line.trim().trim_start_matches("export ").split_once('=') else {
        return Vec::new();
    };
    let (name, value) = (name.trim(), value.trim());
    if !name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)) {
        return Vec::new();
    }
    let values = match value.chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => {
            vec![value[1..].rsplit_once(quote).map_or(&value[1..], |(inner, _)| inner)]
        }
        _ => [" #", "#"].iter().filter_map(|comment| value.split(comment).next()).map(str::trim).collect(),
    };
    values
        .into_iter()
        .filter(|value| !value.contains("${"))
        .map(|value| (name.into(), value.into()))
        .collect()
}
