//! One run as a timeline, with a track for each conversation.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use stormlab::ports::Millis;
use stormlab::report::{Bar, Chart};

const ROW_HEIGHT_PIXELS: usize = 22;
const MIN_TICK_GAP_PIXELS: u64 = 56;

/// The x coordinate of each instant, in pixels. Long intervals are compressed, so that short ones stay visible.
struct TimeScale(BTreeMap<Millis, u64>);

impl TimeScale {
    fn new(chart: &Chart) -> Self {
        let instants: BTreeSet<_> = chart.iter_bars().flat_map(|bar| [bar.time.0, bar.time.1]).collect();
        let mut previous = (Millis::ZERO, 0);
        let position_instant = |time: Millis| {
            let gap = (time - previous.0).0;
            previous = (time, previous.1 + if gap == 0 { 0 } else { (gap / 3).clamp(6, 180) });
            previous
        };
        Self(instants.into_iter().map(position_instant).collect())
    }

    /// The CSS that places `bar` in `row`. An instant is as wide as its label, unless that would cover `next_bar`.
    fn format_position(&self, bar: &Bar, next_bar: Option<&Bar>, row: usize) -> String {
        let left = self.0[&bar.time.0];
        let measure_width = |end: Millis| (self.0[&end] - left).max(10) - 2;
        let width = match (&*bar.kind, next_bar) {
            ("event", Some(next_bar)) => format!("max-width: {}px", measure_width(next_bar.time.0)),
            ("event", None) => String::new(),
            _ => format!("width: {}px", measure_width(bar.time.1)),
        };
        format!("left: {left}px; top: {}px; {width}", row * ROW_HEIGHT_PIXELS + 3)
    }

    fn iter_ticks(&self) -> impl Iterator<Item = (Millis, u64)> {
        let mut next_free_x = 0;
        self.0.iter().map(|(time, x)| (*time, *x)).filter(move |(_, x)| {
            *x >= next_free_x && {
                next_free_x = x + MIN_TICK_GAP_PIXELS;
                true
            }
        })
    }
}

pub fn render(chart: &Chart) -> Markup {
    let scale = TimeScale::new(chart);
    let width = format!("min-width: {}px", scale.0.values().last().unwrap_or(&0) + MIN_TICK_GAP_PIXELS);
    html! {
        p.legend {
            @for kind in ["model", "tool", "approval", "fault"] { span { i class=(kind) {} (kind) } }
            span { i.violation {} "the violating event" }
            @if chart.marker.is_some() { span { i.source {} "where the text came from" } }
            span { "Long intervals are compressed. Click a bar to see its messages." }
        }
        .chart {
            .lane.axis {
                span {}
                div style=(width) {
                    @for (time, x) in scale.iter_ticks() { small style=(format!("left: {x}px")) { (time.0 as f64 / 1000.0) "s" } }
                }
            }
            @for track in &chart.tracks {
                .lane {
                    span title=(track.label) style=(format!("padding-left: {}px", 8 + 12 * track.depth.min(8))) {
                        (track.label)
                    }
                    div style=(format!("{width}; height: {}px", track.rows.len().max(1) * ROW_HEIGHT_PIXELS + 4)) {
                        @for (row, bars) in track.rows.iter().enumerate() {
                            @for (index, bar) in bars.iter().enumerate() {
                                (render_bar(bar, &scale.format_position(bar, bars.get(index + 1), row), chart.marker.as_deref()))
                            }
                        }
                    }
                }
            }
        }
        .details aria-live="polite" {}
    }
}

fn render_bar(bar: &Bar, position: &str, marker: Option<&str>) -> Markup {
    let class_flags =
        [("fault", bar.has_fault), ("violation", bar.is_violation), ("source", bar.is_marker_source)];
    let classes: Vec<_> = class_flags
        .into_iter()
        .filter(|(_, is_set)| *is_set)
        .map(|(class, _)| class)
        .chain([&*bar.kind])
        .collect();
    html! {
        button class=(classes.join(" ")) style=(position) title=(bar.details[0].1) { (bar.label) }
        template {
            dl {
                @for (heading, text) in &bar.details { dt { (heading) } dd { pre { (highlight_marker(text, marker)) } } }
            }
        }
    }
}

/// Highlights each occurrence of `marker`, the taint token that a finding traces, in `text`.
fn highlight_marker(text: &str, marker: Option<&str>) -> Markup {
    let Some(marker) = marker else { return html! { (text) } };
    html! {
        @for (index, text_part) in text.split(marker).enumerate() { @if index > 0 { mark { (marker) } } (text_part) }
    }
}
