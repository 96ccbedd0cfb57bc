//! Renders a report and its findings as text for a terminal.

use std::fmt;

use stormlab_ports::Millis;

use super::text_format::{escape_control_characters as escape, format_count, format_rounded_duration};
use super::{Finding, Report, Verdict};
use crate::clock::Clock;

/// Decorates the label of a verdict (pass, fail or inconclusive), for example with a colour.
type LabelStyle = fn(Verdict, &str) -> String;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_report(f, self, |_, label| label.into())
    }
}

impl Report {
    /// The report as text, with each verdict's label passed through `style_label`.
    pub fn display_styled(&self, style_label: LabelStyle) -> impl fmt::Display {
        fmt::from_fn(move |f| write_report(f, self, style_label))
    }
}

impl Finding {
    /// The finding as text, for an exploration of `total_run_count` runs.
    pub fn display(&self, total_run_count: u64) -> impl fmt::Display {
        fmt::from_fn(move |f| write_finding(f, self, total_run_count, "FAIL"))
    }
}

fn write_report(f: &mut fmt::Formatter<'_>, report: &Report, style_label: LabelStyle) -> fmt::Result {
    let (name, run_count) = (escape(&report.scenario.name), report.statistics.run_count);
    let (verdict, runs) = (report.verdict(), format_count(run_count, "run"));
    match verdict {
        Verdict::Pass => {
            let label = style_label(verdict, if report.is_partial() { "pass (partial)" } else { "pass" });
            writeln!(f, "{label}  {name}  {runs}, {}", describe_coverage(report))?;
        }
        Verdict::Inconclusive => {
            writeln!(f, "{}  {name}  {runs}, and no finding, but:", style_label(verdict, "INCONCLUSIVE"))?;
            for reason in report.list_inconclusive_reasons() {
                writeln!(f, "  - {}", escape(&reason))?;
            }
        }
        Verdict::Fail => {
            for group in report.group_findings() {
                write_finding(f, &report.findings[group.primary], run_count, &style_label(verdict, "FAIL"))?;
                for &index in &group.symptoms {
                    write_symptom(f, &report.findings[index])?;
                }
                writeln!(f)?;
            }
        }
    }
    for line in report.describe_scope() {
        writeln!(f, "  {}", escape(&line))?;
    }
    for note in report.notes() {
        writeln!(f, "  note: {}", escape(&note))?;
    }
    Ok(())
}

fn describe_coverage(report: &Report) -> String {
    let statistics = &report.statistics;
    let time = match report.clock {
        Clock::Virtual => {
            format!("{} of virtual time", format_rounded_duration(Millis(statistics.milliseconds)))
        }
        Clock::Real => "on the real clock".into(),
    };
    if report.fault_plan_count > 0 {
        format!("{time}, {} of {} fault plans", statistics.fault_plan_count, report.fault_plan_count)
    } else if statistics.generated_plan_count > 0 {
        format!("{time}, {}", format_count(statistics.generated_plan_count, "generated plan"))
    } else {
        time
    }
}

fn write_finding(
    f: &mut fmt::Formatter<'_>,
    finding: &Finding,
    total_run_count: u64,
    label: &str,
) -> fmt::Result {
    let violation = &finding.violation;
    let mut message_lines = violation.message.lines();
    let headline = escape(message_lines.next().unwrap_or_default());
    writeln!(f, "{label}  {}  {}: {headline}", escape(&finding.replay.name), finding.check())?;
    for line in message_lines {
        writeln!(f, "  | {}", escape(line))?;
    }
    writeln!(f, "\n{}", finding.run_summary)?;
    writeln!(
        f,
        "  Trigger: {}. ({})",
        escape(&finding.describe_trigger()),
        describe_occurrence(finding, total_run_count)
    )?;
    if violation.is_evidence_indirect {
        writeln!(f, "  Evidence is indirect: the result appears in no later request or outcome.")?;
    }
    if !violation.advice.is_empty() {
        writeln!(f, "  Fix: {}", violation.advice)?;
    }
    if let Some(divergence) = &finding.divergence {
        writeln!(f, "  Nondeterministic: {}", escape(divergence))?;
    }
    if let Some(command) = finding.format_replay_command() {
        writeln!(f, "  Replay: {}", escape(&command))?;
    }
    Ok(())
}

fn write_symptom(f: &mut fmt::Formatter<'_>, finding: &Finding) -> fmt::Result {
    let headline = finding.violation.message.lines().next().unwrap_or_default();
    writeln!(f, "  Related: {}: {}", finding.check(), escape(headline))?;
    if let Some(command) = finding.format_replay_command() {
        writeln!(f, "    Replay: {}", escape(&command))?;
    }
    Ok(())
}

fn describe_occurrence(finding: &Finding, total_run_count: u64) -> String {
    let occurrence = format!(
        "seed {}; seen in {} of {}",
        finding.seed,
        finding.run_count,
        format_count(total_run_count, "run")
    );
    let entry_count = finding.trigger.len();
    let entries = format!("{entry_count} script {}", if entry_count == 1 { "entry" } else { "entries" });
    match finding.shrunk_from {
        _ if entry_count == 0 => occurrence,
        shrunk_from if shrunk_from > entry_count => {
            format!("{entries}, shrunk from {shrunk_from}; {occurrence}")
        }
        _ => format!("{entries}; {occurrence}"),
    }
}
