//! Renders the metrics as one self-contained HTML page with plots.

use maud::{Markup, html};

use super::baseline::BenchmarkResults;
use super::metrics::Metrics;
use super::table::{COLUMNS, LEGEND, format_cells};
use crate::reports::html::render_document;

const SEGMENT_CLASSES: [&str; 4] = ["model", "tool", "approval", "waiting"];

pub fn render(results: &BenchmarkResults) -> String {
    let rows = &results.scenarios;
    let build_single_segment =
        |value: fn(&Metrics) -> f64| move |metrics: &Metrics| vec![("model", value(metrics))];
    let body = html! {
        p.muted { (results.seed_count) " runs of each scenario. " (LEGEND) }
        h2 { "Latency along the critical path, in seconds" }
        p.legend { @for class in SEGMENT_CLASSES { span { i class=(class) {} (class) } } }
        (render_plot(rows, |metrics| SEGMENT_CLASSES.into_iter().zip(metrics.critical_path.to_array()).collect()))
        h2 { "Model calls" }
        (render_plot(rows, build_single_segment(|metrics| metrics.model_calls)))
        h2 { "Tokens" }
        (render_plot(rows, build_single_segment(|metrics| metrics.tokens)))
        h2 { "The target's CPU time per model call, in microseconds" }
        (render_plot(rows, build_single_segment(|metrics| metrics.cpu_us_per_call.unwrap_or(0.0))))
        h2 { "All metrics" }
        table.metrics {
            tr { @for column in COLUMNS { th { (column) } } }
            @for row in rows { tr { @for cell in format_cells(row) { td { (cell) } } } }
        }
    };
    render_document("Stormlab: coordination overhead", &body)
}

/// A stacked bar for each scenario, on one scale.
fn render_plot(rows: &[Metrics], list_segments: impl Fn(&Metrics) -> Vec<(&'static str, f64)>) -> Markup {
    let sum_segments = |row| list_segments(row).iter().map(|(_, value)| value).sum::<f64>();
    let max_total = rows.iter().map(sum_segments).fold(f64::MIN_POSITIVE, f64::max);
    html! {
        .plot {
            @for row in rows {
                span { (row.name) }
                div {
                    @for (class, value) in list_segments(row) {
                        i class=(class) style=(format!("width: {:.2}%", value / max_total * 88.0)) {}
                    }
                    small { (format!("{:.1}", sum_segments(row))) }
                }
            }
        }
    }
}
