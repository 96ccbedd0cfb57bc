//! The results as one self-contained page. The templates escape all text.
//!
//! A scenario's verdict is pass, fail or inconclusive. A finding is a reported check violation, and its `symptoms` are
//! related findings. A fault plan is the set of faults and model behaviours injected into one run.

mod timeline;

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use stormlab::{Finding, Report, Verdict};

use super::{ScenarioResult, format_summary};

/// A whole page, which needs no other file and can fetch none.
pub fn render_document(title: &str, body: &Markup) -> String {
    let security_policy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(security_policy);
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

pub(super) fn render(scenario_results: &[ScenarioResult]) -> String {
    let reports = || {
        scenario_results
            .iter()
            .enumerate()
            .filter_map(|(index, scenario_result)| Some((index, scenario_result.result.as_ref().ok()?)))
    };
    let mut sorted_results: Vec<_> = scenario_results.iter().enumerate().collect();
    sorted_results.sort_by_key(|(_, scenario_result)| {
        scenario_result.result.as_ref().is_ok_and(|report| report.verdict() == Verdict::Pass)
    });
    let body = html! {
        p.muted { (format_summary(scenario_results)) }
        table {
            tr { th { "Verdict" } th { "Scenario" } th { "Runs" } th { "Fault plans run" } th { "Remarks" } }
            @for (index, scenario_result) in sorted_results { (render_row(index, scenario_result)) }
        }
        @for (index, report) in reports() {
            @for (finding_index, finding) in report.findings.iter().enumerate() { (render_finding(&format_anchor(index, finding_index), report, finding)) }
        }
        (render_coverage(reports().map(|(_, report)| report)))
        script { (PreEscaped(include_str!("timeline.js"))) }
    };
    render_document("Stormlab report", &body)
}

fn format_anchor(scenario: usize, finding: usize) -> String {
    format!("finding-{scenario}-{finding}")
}

fn render_row(index: usize, scenario_result: &ScenarioResult) -> Markup {
    let file = scenario_result.path.to_string_lossy();
    let report = match &scenario_result.result {
        Ok(report) => report,
        Err(error) => {
            return html! { tr { td.verdict.fail { "error" } td { (file) } td {} td {} td { pre { (error) } } } };
        }
    };
    let verdict = report.verdict().to_string();
    let render_link = |finding_index: usize| {
        let (finding, anchor) = (&report.findings[finding_index], format_anchor(index, finding_index));
        html! { a href=(format!("#{anchor}")) { b { (finding.check()) } ": " (get_headline(finding)) } }
    };
    html! {
        tr {
            td class=(format!("verdict {verdict}")) { (verdict) }
            td title=(file) { (report.scenario.name) }
            td { (report.statistics.run_count) }
            td { @if report.fault_plan_count > 0 { (report.statistics.fault_plan_count) " of " (report.fault_plan_count) } }
            td {
                @for group in report.group_findings() {
                    div { (render_link(group.primary)) }
                    @for related_index in group.symptoms { div.muted { "related: " (render_link(related_index)) } }
                }
                @if report.findings.is_empty() {
                    @for reason in report.list_inconclusive_reasons() { div { (reason) } }
                }
                @for line in report.describe_scope() { div.muted { (line) } }
                @for note in report.notes() { div.muted { (note) } }
            }
        }
    }
}

fn get_headline(finding: &Finding) -> &str {
    finding.violation.message.lines().next().unwrap_or_default()
}

fn render_finding(anchor: &str, report: &Report, finding: &Finding) -> Markup {
    let violation = &finding.violation;
    html! {
        section.finding id=(anchor) {
            h2 { span.verdict.fail { (finding.check()) } " " (get_headline(finding)) }
            @if let Some((_, message_details)) = violation.message.split_once('\n') { pre { (message_details) } }
            p {
                "In " b { (report.scenario.name) } ". Trigger: " (finding.describe_trigger()) ". "
                span.muted {
                    "Seed " (finding.seed) "; seen in " (finding.run_count) " of " (report.statistics.run_count) " runs. "
                    @if violation.is_evidence_indirect { "The evidence is indirect." }
                }
                br; (violation.advice)
                @if let Some(divergence) = &finding.divergence { br; b { "Nondeterministic: " } (divergence) }
                @if let Some(command) = finding.format_replay_command() { br; code { (command) } }
            }
            (timeline::render(&finding.chart))
        }
    }
}

fn render_coverage<'a>(reports: impl Iterator<Item = &'a Report>) -> Markup {
    let mut run_counts = BTreeMap::<&str, u64>::new();
    reports
        .flat_map(|report| &report.statistics.entry_kind_counts)
        .for_each(|(kind, count)| *run_counts.entry(kind).or_default() += count);
    let max_count = run_counts.values().copied().max().unwrap_or(1);
    html! {
        h2 { "Injected faults and behaviours, by number of runs" }
        .plot {
            @for (kind, count) in run_counts {
                span { (kind) }
                div { i.waiting style=(format!("width: {:.1}%", count as f64 * 88.0 / max_count as f64)) {} small { (count) } }
            }
        }
    }
}
