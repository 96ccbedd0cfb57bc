//! Renders the metrics as a table.

use comfy_table::{CellAlignment, Table, presets};
use stormlab_sim::report::escape_control_characters;

use super::metrics::Metrics;

pub const LEGEND: &str = "\
Counts and cost are means per task. Latency is simulated, at 0.1 to 1.5 s for a model call, and the\n\
                      four percentages after it divide its critical path. CPU time is the target's, in real microseconds.";

pub const COLUMNS: [&str; 13] = [
    "scenario",
    "complete",
    "calls",
    "tokens",
    "cost",
    "median",
    "p95",
    "model",
    "tools",
    "approval",
    "waiting",
    "CPU/call",
    "CPU/delegation",
];

/// A row of the terminal table and of the HTML report.
pub fn format_cells(metrics: &Metrics) -> [String; COLUMNS.len()] {
    let [model, tools, approval, waiting] =
        metrics.critical_path.compute_fractions().map(|fraction| format!("{:.0}%", fraction * 100.0));
    let format_cpu_time = |micros: Option<f64>| micros.map_or("-".into(), |micros| format!("{micros:.1}"));
    [
        escape_control_characters(&metrics.name).into(),
        format!("{:.0}%", metrics.complete * 100.0),
        format!("{:.1}", metrics.model_calls),
        format!("{:.0}", metrics.tokens),
        format!("{:.4}", metrics.cost),
        format!("{:.1}s", metrics.latency_median),
        format!("{:.1}s", metrics.latency_p95),
        model,
        tools,
        approval,
        waiting,
        format_cpu_time(metrics.cpu_us_per_call),
        format_cpu_time(metrics.cpu_us_per_delegation),
    ]
}

pub fn render(scenarios: &[Metrics]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(COLUMNS).add_rows(scenarios.iter().map(format_cells));
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}
