//! Removes credentials from a report's data, so that no output format can show them.
//!
//! Check ids, pass or fail results, digests and the scenario's name are never changed.

use super::{Chart, Finding, Report};
use crate::scenario_file::rewrite_strings;
use crate::secrets::Redactor;

impl Report {
    /// Replaces the target's credentials in every text of the report. See [`Redactor`].
    pub fn redact(&mut self) {
        let redactor = Redactor::for_scenario(&self.scenario);
        self.scenario.redact(&redactor);
        self.statistics.notes = self.statistics.notes.iter().map(|note| redactor.redact(note)).collect();
        self.divergence = self.divergence.as_deref().map(|text| redactor.redact(text));
        for finding in self.iter_all_findings_mut() {
            finding.redact(&redactor);
        }
    }
}

impl Finding {
    fn redact(&mut self, redactor: &Redactor) {
        let violation = &mut self.violation;
        let required_texts = [&mut violation.message, &mut violation.advice, &mut self.run_summary];
        let optional_texts = [&mut violation.cause.agent, &mut violation.cause.tool, &mut self.divergence];
        for text in required_texts.into_iter().chain(optional_texts.into_iter().flatten()) {
            *text = redactor.redact(text);
        }
        for entry in &mut self.trigger {
            rewrite_strings(entry, &mut |text| redactor.redact(text));
        }
        self.chart.redact(redactor);
        self.replay.redact(redactor);
    }
}

impl Chart {
    /// Replaces credentials in the chart's labels and messages.
    pub fn redact(&mut self, redactor: &Redactor) {
        for track in &mut self.tracks {
            track.label = redactor.redact(&track.label);
            for bar in track.rows.iter_mut().flatten() {
                bar.label = redactor.redact(&bar.label);
                for (_, text) in &mut bar.details {
                    *text = redactor.redact(text);
                }
            }
        }
    }
}
