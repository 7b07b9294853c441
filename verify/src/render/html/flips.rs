//! The rows in which a metric flipped, each with both of its outputs.

use ledger_schemas::{Flip, Metric, Report};
use serde::Serialize;

use crate::render::diff;
use crate::render::printable::Safe;
use crate::render::sentences;
use crate::render::wording::distinct_figures;

/// Unless everything is wanted, only this many metrics of a comparison have their rows listed.
const MOST_METRICS: usize = 6;
/// A row's id is cut to this many characters.
const LONGEST_ID: usize = 200;

/// The flipped rows of one metric.
#[derive(Serialize)]
pub(super) struct Flips {
    metric: Safe,
    caption: Safe,
    rows: Vec<FlippedRow>,
}

#[derive(Serialize)]
struct FlippedRow {
    row: Safe,
    a: String,
    b: String,
    /// The two outputs as a diff, or one line if they are the same.
    #[serde(serialize_with = "diff::serialize_marked")]
    outputs: Vec<diff::Line>,
    same_output: bool,
}

pub(super) fn of(report: &Report, all: bool) -> Vec<Flips> {
    let flipped = report.metrics.iter().filter(|one| !one.flips.is_empty());
    let most = if all { usize::MAX } else { MOST_METRICS };
    flipped.take(most).map(of_metric).collect()
}

fn of_metric(metric: &Metric) -> Flips {
    let mut caption = sentences::flips(metric).unwrap_or_default();
    let total = metric.broke.unwrap_or(0) + metric.fixed.unwrap_or(0);
    if (metric.flips.len() as u64) < total {
        caption += &format!("; {} are shown", metric.flips.len());
    }
    Flips {
        metric: metric.name.as_str().into(),
        caption: caption.into(),
        rows: metric.flips.iter().map(row).collect(),
    }
}

fn row(flip: &Flip) -> FlippedRow {
    let shown = |output: &Option<String>| Safe::from(output.as_deref().unwrap_or("(none)"));
    let (output_a, output_b) = (shown(&flip.output_a), shown(&flip.output_b));
    let same_output = flip.output_a.is_some() && flip.output_a == flip.output_b;
    let outputs = if same_output {
        vec![diff::Line::new(diff::Kind::Context, output_a)]
    } else if flip.output_a == flip.output_b {
        Vec::new()
    } else {
        diff::of_values(&output_a, &output_b)
    };
    let (a, b) = distinct_figures(flip.a, flip.b);
    FlippedRow {
        row: diff::focus(&flip.row, "", LONGEST_ID).into(),
        a,
        b,
        outputs,
        same_output,
    }
}
