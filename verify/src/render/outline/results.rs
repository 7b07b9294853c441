//! The sections on results: each metric with its interval, and the rows that flipped.

use std::cmp::Reverse;
use std::collections::HashSet;

use ledger_schemas::{Metric, MetricFinding, Report};

use super::whisker::{Axis, Whisker};
use super::{Body, List, Row, Section, Table, Tone, Topic};
use crate::render::sentences::{both_values, flips};
use crate::render::wording::{counted, figure, grouped};

pub(super) fn metrics(report: &Report) -> Section {
    // A published aggregate stands for the metric of the rows that it follows.
    let with_interval = report.metrics.iter().filter(|one| one.interval.is_some());
    let followed: HashSet<&String> = with_interval.flat_map(|one| &one.follows).collect();
    let mut shown: Vec<&Metric> = report.metrics.iter().collect();
    shown.retain(|metric| metric.follows.is_some() || !followed.contains(&metric.name));
    shown.sort_by_key(|metric| {
        let differs = metric.finding > MetricFinding::Unknown;
        let is_unknown = metric.finding == MetricFinding::Unknown;
        (
            Reverse(differs.then_some(metric.finding)),
            is_unknown,
            metric.n.is_none(),
        )
    });

    let fractions = shown.iter().filter(|metric| is_fraction(metric));
    let shared_axis = Axis::holding(fractions.flat_map(|metric| extent(metric)));
    let mut rows: Vec<Row> = Vec::new();
    for (index, metric) in shown.iter().enumerate() {
        // A reason is given once: in the headline, or at the first of the results that share it.
        let is_said = report.reason.contains(&metric.why) && report.reason.contains(&metric.name)
            || index > 0 && shown[index - 1].why == metric.why;
        let axis = match is_fraction(metric) {
            true => shared_axis,
            false => Axis::holding(extent(metric)),
        };
        let (a, b) = both_values(metric);
        let finding = metric.finding.name().to_owned();
        rows.push(Row {
            detail: detail(metric, is_said).into(),
            whisker: axis.and_then(|axis| whisker(metric, axis)),
            ..Row::new(tone(metric.finding), [metric.name.clone(), a, b, finding])
        });
    }
    let table = Table {
        columns: ["result", "A", "B", "finding"],
        rows,
    };
    Section::new(Topic::Results, "Results", Body::Table(table)).captioned(caption(&shown))
}

/// `1 moved, 3 equal`, where there are too many results to count at a glance.
fn caption(metrics: &[&Metric]) -> String {
    const AT_A_GLANCE: usize = 3;
    if metrics.len() <= AT_A_GLANCE {
        return String::new();
    }
    let runs = metrics.chunk_by(|a, b| a.finding == b.finding);
    let counts = runs.map(|run| format!("{} {}", grouped(run.len() as u64), run[0].finding.name()));
    counts.collect::<Vec<_>>().join(", ")
}

fn tone(finding: MetricFinding) -> Tone {
    match finding {
        MetricFinding::Moved => Tone::Bad,
        MetricFinding::Undecided => Tone::Doubtful,
        MetricFinding::Noise => Tone::Good,
        MetricFinding::Equal | MetricFinding::Unknown => Tone::Neutral,
    }
}

/// `-0.25 (-0.31 to -0.19); 50 broke, 0 fixed of 200 rows`, and the reason for the finding unless it `is_said`.
fn detail(metric: &Metric, is_said: bool) -> String {
    if metric.finding == MetricFinding::Equal {
        return String::new();
    }
    let mut parts = Vec::new();
    if let (Some(delta), Some([low, high])) = (metric.delta, metric.interval) {
        parts.push(format!(
            "{} (95%: {} to {})",
            signed(delta),
            signed(low),
            signed(high)
        ));
    }
    if let (Some(flips), Some(rows)) = (flips(metric), metric.n) {
        let mut part = format!("{flips} of {}", counted(rows, "row"));
        if let Some(questions) = metric.questions.filter(|&questions| questions != rows) {
            part += &format!(" ({})", counted(questions, "question"));
        }
        if let Some(field) = &metric.follows {
            part += &format!(", in {field}");
        }
        parts.push(part);
    }
    if !is_said {
        parts.push(metric.why.clone());
    }
    parts.join("; ")
}

fn signed(number: f64) -> String {
    let plus = if number > 0.0 { "+" } else { "" };
    format!("{plus}{}", figure(number))
}

/// Whether it lies between 0 and 1. Such metrics share an axis, so that they can be compared by eye.
fn is_fraction(metric: &Metric) -> bool {
    let mut values = metric.a.into_iter().chain(metric.b);
    values.all(|value| (0.0..=1.0).contains(&value))
}

/// The differences that a metric's plot must hold.
fn extent(metric: &Metric) -> impl Iterator<Item = f64> + use<> {
    let interval = metric.interval.into_iter().flatten();
    metric
        .delta
        .into_iter()
        .chain(interval)
        .chain(metric.margin)
}

fn whisker(metric: &Metric, axis: Axis) -> Option<Whisker> {
    if metric.finding == MetricFinding::Equal && metric.interval.is_none() {
        return None;
    }
    let place_both = |ends: [f64; 2]| ends.map(|end| axis.place(end));
    Some(Whisker {
        at: axis.place(metric.delta?),
        interval: metric.interval.map(place_both),
        allowed: metric.margin.map(|margin| place_both([-margin, margin])),
        labels: [-axis.reach, 0.0, axis.reach].map(|end| signed(end).into()),
    })
}

/// The names of the rows in which each metric fell and rose.
pub(super) fn flipped_rows(report: &Report) -> Section {
    let mut lists = Vec::new();
    for metric in &report.metrics {
        let words = if metric.binary {
            ["broke", "fixed"]
        } else {
            ["fell", "rose"]
        };
        for (fell, word, total) in [
            (true, words[0], metric.broke),
            (false, words[1], metric.fixed),
        ] {
            let flips = metric.flips.iter().filter(|flip| (flip.b < flip.a) == fell);
            let items: Vec<_> = flips.map(|flip| flip.row.as_str().into()).collect();
            let (listed, total) = (items.len() as u64, total.unwrap_or(0));
            let extent = match listed < total {
                true => format!(" ({listed} of {})", grouped(total)),
                false => String::new(),
            };
            if listed > 0 {
                let label = format!("{}, {word}{extent}", metric.name).into();
                lists.push(List { label, items });
            }
        }
    }
    Section::new(Topic::Flips, "Flipped rows", Body::Lists(lists))
}
