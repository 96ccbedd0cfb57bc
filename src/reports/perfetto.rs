//! A run in the Trace Event format, which Perfetto and chrome://tracing open.

use serde_json::{Map, Value, json};
use stormlab::report::{Bar, Chart};

pub fn render(name: &str, chart: &Chart) -> String {
    let mut events = vec![json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": name}})];
    // The format requires the slices of one thread to nest, so each row of a chart's track becomes a thread.
    let rows = chart.tracks.iter().flat_map(|track| track.rows.iter().map(move |row| (track, row)));
    for ((track, row), thread_id) in rows.zip(2..) {
        events.push(
            json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": thread_id, "args": {"name": track.label}}),
        );
        events.extend(row.iter().map(|bar| render_slice(bar, thread_id)));
    }
    format!("{}\n", json!({"displayTimeUnit": "ms", "traceEvents": events}))
}

fn render_slice(bar: &Bar, thread_id: u32) -> Value {
    let (start, end) = bar.time;
    let label = if bar.kind == "event" { &bar.details[0].1 } else { &bar.label };
    let name = if bar.is_violation { format!("{label} <- here") } else { label.clone() };
    let number_detail =
        |(index, (heading, text)): (usize, &(String, String))| (format!("{index:02} {heading}"), json!(text));
    let args: Map<_, _> = bar.details.iter().enumerate().map(number_detail).collect();
    json!({
        "ph": "X", "name": name, "cat": bar.kind, "pid": 1, "tid": thread_id,
        "ts": start.0 * 1000, "dur": (end - start).0 * 1000, "args": args,
    })
}
