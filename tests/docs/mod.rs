//! Tests the documentation: its scenarios and code run, its sample output is current, and its links resolve.

mod applications;
mod library;

use std::path::{Path, PathBuf};

use stormlab::{Check, Scenario};

use crate::support::command::{Project, resolve_repository_path};
use crate::support::example;

fn read_page(name: &str) -> String {
    std::fs::read_to_string(resolve_repository_path(&format!("docs/{name}.md"))).unwrap()
}

fn read_all_pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(resolve_repository_path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .chain(["README.md", "examples/README.md"].map(|name| resolve_repository_path(name).into()))
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn iter_code_blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_documented_scenario_loads_and_every_plan_passes() {
    let mut workflow_count = 0;
    for (path, page) in read_all_pages() {
        let is_scenario = |yaml: &&str| {
            yaml.lines().any(|line| ["plan:", "target:", "tools:"].iter().any(|key| line.starts_with(key)))
        };
        for yaml in iter_code_blocks(&page, "yaml").filter(is_scenario) {
            let scenario: Scenario =
                yaml.parse().unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            // A workflow plan with no application to start runs on the bundled runtime.
            if scenario.plan.is_some() && scenario.target.is_none() {
                let output = Project::new().with_file("s.yaml", yaml).run_stormlab(&["test", "s.yaml"]);
                assert_eq!(output.code, 0, "{}: {output:#?}", path.display());
                workflow_count += 1;
            }
        }
    }
    assert!(workflow_count >= 2);
}

#[test]
fn the_finding_in_the_readme_is_what_its_command_prints() {
    let readme = std::fs::read_to_string(resolve_repository_path("README.md")).unwrap();
    let session = iter_code_blocks(&readme, "console").next().unwrap();
    let (command, expected_output) = session.rsplit("$ ").next().unwrap().split_once('\n').unwrap();
    let command = command.replace("examples/", &resolve_repository_path("examples/"));
    let output =
        example::with_python(Project::new()).run_shell(&format!("{} {command}", example::ACTIVATE_VENV));
    assert!(output.stdout.starts_with(expected_output), "{}", output.stdout);
}

#[test]
fn every_check_is_documented() {
    let page = std::fs::read_to_string(resolve_repository_path("docs/checks.md")).unwrap();
    assert!(Check::ALL.iter().all(|check| page.contains(&format!("\n| `{}` |", check.id))));
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slugify =
        |line: &str| line.to_lowercase().replace(['#', '`', ',', '\''], "").trim().replace(' ', "-");
    std::fs::read_to_string(page)
        .unwrap()
        .lines()
        .any(|line| line.starts_with('#') && slugify(line) == anchor)
}

#[test]
fn every_relative_link_resolves() {
    for (path, page) in read_all_pages() {
        let link_urls = page.split("](").skip(1).filter_map(|link_text| link_text.split(')').next());
        for link_url in link_urls.filter(|link_url| !link_url.contains("://")) {
            let (file, anchor) = link_url.split_once('#').unwrap_or((link_url, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(
                file.exists() && (anchor.is_empty() || has_heading(&file, anchor)),
                "{path:?}: {link_url}"
            );
        }
    }
}
