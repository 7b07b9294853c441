//! The geometry of the plots. The template turns it into SVG.

use ledger_schemas::{Band, Detail, Report};
use serde::Serialize;

use crate::render::printable::Safe;
use crate::render::wording::grouped;
use crate::render::{counted, diff, figure};

// The edges of the plotting area, in the template's view box of 340 by 210.
const LEFT: f64 = 46.0;
const RIGHT: f64 = 326.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 172.0;

/// A sequence's id is cut to this many characters in a tooltip.
const LONGEST_ID: usize = 60;

/// An axis has no more steps between labels than this.
const MOST_STEPS: f64 = 5.0;

#[derive(Default, Serialize)]
pub(super) struct Plot {
    title: &'static str,
    x_label: String,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    paths: Vec<Path>,
    dots: Vec<Dot>,
    /// A class of the style sheet, and what it stands for.
    legend: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
struct Tick {
    at: f64,
    label: String,
}

#[derive(Serialize)]
struct Path {
    class: &'static str,
    data: String,
}

#[derive(Serialize)]
struct Dot {
    class: &'static str,
    x: f64,
    y: f64,
    tip: Safe,
}

/// Maps `low..=high` to the pixels `from..=to`. On a logarithmic axis those bounds and the step are exponents.
struct Axis {
    is_logarithmic: bool,
    /// Whether the lowest step of a logarithmic axis stands for zero.
    has_zero: bool,
    low: f64,
    high: f64,
    step: f64,
    from: f64,
    to: f64,
}

impl Axis {
    /// Whole decades that cover `values`, if any is positive.
    fn logarithmic(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Option<Self> {
        let (exponents, others): (Vec<_>, Vec<_>) = values
            .map(f64::log10)
            .partition(|exponent| exponent.is_finite());
        let has_zero = others.contains(&f64::NEG_INFINITY);
        let low = (exponents.iter().copied().reduce(f64::min)? - 0.01).floor();
        let high = (exponents.iter().copied().reduce(f64::max)? + 0.01).ceil();
        let step = ((high - low) / MOST_STEPS).ceil();
        let steps = ((high - low) / step).ceil() + f64::from(has_zero);
        Some(Self {
            is_logarithmic: true,
            has_zero,
            low: high - step * steps,
            high,
            step,
            from,
            to,
        })
    }

    /// From zero to at least `largest`, in round whole steps.
    fn linear(largest: f64, from: f64, to: f64) -> Self {
        let least = (largest / MOST_STEPS).max(1.0);
        let decade = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|lead| lead * decade)
            .into_iter()
            .find(|&step| step >= least)
            .unwrap_or(10.0 * decade);
        Self {
            is_logarithmic: false,
            has_zero: false,
            low: 0.0,
            high: largest.max(1.0),
            step,
            from,
            to,
        }
    }

    fn at(&self, value: f64) -> f64 {
        self.place(if self.is_logarithmic {
            value.log10()
        } else {
            value
        })
    }

    fn place(&self, coordinate: f64) -> f64 {
        let fraction =
            (coordinate.max(self.low).min(self.high) - self.low) / (self.high - self.low);
        ((self.from + fraction * (self.to - self.from)) * 10.0).round() / 10.0
    }

    fn ticks(&self) -> Vec<Tick> {
        let coordinates = (0..).map(|index| self.low + f64::from(index) * self.step);
        let tick = |coordinate: f64| {
            let label = match coordinate {
                _ if self.has_zero && coordinate == self.low => "0".to_owned(),
                -3.0..=3.0 if self.is_logarithmic => figure(10f64.powf(coordinate)),
                _ if self.is_logarithmic => format!("1e{coordinate}"),
                1e6.. => format!("{}M", figure(coordinate / 1e6)),
                1e3.. => format!("{}k", figure(coordinate / 1e3)),
                _ => figure(coordinate),
            };
            Tick {
                at: self.place(coordinate),
                label,
            }
        };
        coordinates
            .take_while(|&coordinate| coordinate <= self.high)
            .map(tick)
            .collect()
    }
}

/// The plots that have something to show; none if no value differs.
pub(super) fn of(report: &Report) -> Vec<Plot> {
    if report.numbers.differing == 0 {
        return Vec::new();
    }
    [
        before_and_after(report),
        sizes(report),
        by_position(report),
        by_sequence(report),
    ]
    .into_iter()
    .flatten()
    .collect()
}

impl Plot {
    fn new(title: &'static str, x_label: impl Into<String>, x: &Axis, y: &Axis) -> Self {
        Self {
            title,
            x_label: x_label.into(),
            x_ticks: x.ticks(),
            y_ticks: y.ticks(),
            ..Self::default()
        }
    }

    fn draw(&mut self, class: &'static str, meaning: impl Into<String>, data: String) {
        if !data.is_empty() {
            self.paths.push(Path { class, data });
            self.legend.push((class, meaning.into()));
        }
    }
}

fn sizes(report: &Report) -> Option<Plot> {
    let bins = &report.detail.histogram;
    let tallest = bins.iter().map(|bin| bin.count).max()?;
    let (mean, limit) = (report.numbers.mean_abs_delta, report.detail.mean_limit);
    let edges = bins.iter().flat_map(|bin| [bin.from, bin.to]);
    let x = Axis::logarithmic(edges.chain(mean).chain(limit), LEFT, RIGHT)?;
    let y = Axis::linear(tallest as f64 * 1.05, BOTTOM, TOP);

    let mut plot = Plot::new("Differences against the limit", "|B − A| in nats", &x, &y);
    // A bin of one value among millions still gets a visible bar.
    let bars = bins.iter().filter(|bin| bin.count > 0).map(|bin| {
        format!(
            "M{} {BOTTOM}V{}H{}V{BOTTOM}Z",
            x.at(bin.from),
            y.at(bin.count as f64).min(BOTTOM - 2.0),
            x.at(bin.to)
        )
    });
    plot.draw("bars", "values", bars.collect());
    for (class, meaning, value) in [
        ("mean", "mean", mean),
        ("limit", "limit on the mean", limit),
    ] {
        if let Some(value) = value {
            plot.draw(
                class,
                format!("{meaning} {}", figure(value)),
                format!("M{} {TOP}V{BOTTOM}", x.at(value)),
            );
        }
    }
    Some(plot)
}

/// A level stroke of an SVG path.
fn step(joins_previous: bool, from: f64, to: f64, height: f64) -> String {
    let pen = if joins_previous { 'L' } else { 'M' };
    format!("{pen}{from} {height}H{to}")
}

/// A step for each band, with a gap where no value was scored.
fn steps(bands: &[&Band], [x, y]: [&Axis; 2], size: fn(&Band) -> f64) -> String {
    let mut path = String::new();
    for (index, band) in bands.iter().enumerate() {
        let joins_previous = index > 0 && bands[index - 1].to == band.from;
        let [from, to] = [band.from, band.to].map(|position| x.at(position as f64));
        path += &step(joins_previous, from, to, y.at(size(band)));
    }
    path
}

fn filled_bands(detail: &Detail) -> Vec<&Band> {
    let bands = detail.by_position.iter();
    bands.filter(|band| band.count > 0).collect()
}

/// The mean difference by position, without and with the fault that `explain` found.
fn before_and_after(report: &Report) -> Option<Plot> {
    let diagnosis = report.diagnosis.as_ref()?;
    let best = diagnosis.explanations.first()?;
    let [before, after] = [&report.detail, diagnosis.explained_detail.as_ref()?].map(filled_bands);
    let x = Axis::linear(before.last()?.to as f64, LEFT, RIGHT);
    let means = before.iter().chain(&after).map(|band| band.mean_abs_delta);
    let y = Axis::logarithmic(means, BOTTOM, TOP)?;

    let mut plot = Plot::new("Before and after", "position in the context", &x, &y);
    let means = |bands| steps(bands, [&x, &y], |band| band.mean_abs_delta);
    plot.draw("before", "the checkpoint", means(&before));
    plot.draw("after", format!("with {}", best.id), means(&after));
    Some(plot)
}

fn by_position(report: &Report) -> Option<Plot> {
    let bands = filled_bands(&report.detail);
    let limit = report.detail.mean_limit;
    let x = Axis::linear(bands.iter().map(|band| band.to).max()? as f64, LEFT, RIGHT);
    let sizes = bands
        .iter()
        .flat_map(|band| [band.mean_abs_delta, band.max_abs_delta]);
    let y = Axis::logarithmic(sizes.chain(limit), BOTTOM, TOP)?;

    let steps = |size| steps(&bands, [&x, &y], size);
    let mut plot = Plot::new("By position", "position in the context", &x, &y);
    plot.draw("largest", "largest", steps(|band| band.max_abs_delta));
    plot.draw("mean", "mean", steps(|band| band.mean_abs_delta));
    if let Some(limit) = limit {
        plot.draw(
            "limit",
            "limit on the mean",
            step(false, LEFT, RIGHT, y.at(limit)),
        );
    }
    Some(plot)
}

fn by_sequence(report: &Report) -> Option<Plot> {
    let sequences = &report.detail.by_sequence;
    let x = Axis::linear(sequences.len() as f64, LEFT, RIGHT);
    let sizes = sequences
        .iter()
        .flat_map(|sequence| [sequence.mean_abs_delta].into_iter().chain(sequence.limit));
    let y = Axis::logarithmic(sizes, BOTTOM, TOP)?;

    let (shown, joined) = (sequences.len() as u64, report.numbers.sequences.joined);
    let x_label = match shown < joined {
        true => format!("the worst {shown} of {} sequences", grouped(joined)),
        false => format!("{}, worst first", counted(shown, "sequence")),
    };
    let mut plot = Plot::new("By sequence", x_label, &x, &y);
    let mut limits = String::new();
    for (index, sequence) in sequences.iter().enumerate() {
        let (left, size) = (index as f64, sequence.mean_abs_delta);
        if let Some(limit) = sequence.limit {
            let joins_previous = index > 0 && sequences[index - 1].limit.is_some();
            limits += &step(joins_previous, x.at(left), x.at(left + 1.0), y.at(limit));
        }
        let name = diff::focus(&sequence.sequence, "", LONGEST_ID);
        plot.dots.push(Dot {
            class: if sequence.limit.is_some_and(|limit| size > limit) {
                "over"
            } else {
                "within"
            },
            x: x.at(left + 0.5),
            y: y.at(size),
            tip: format!(
                "{name}: mean {} over {}",
                figure(size),
                counted(sequence.compared, "value")
            )
            .into(),
        });
    }
    for (class, meaning) in [("within", "mean"), ("over", "mean over its limit")] {
        if plot.dots.iter().any(|dot| dot.class == class) {
            plot.legend.push((class, meaning.to_owned()));
        }
    }
    plot.draw("limit", "limit", limits);
    Some(plot)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> Vec<String> {
        axis.ticks().into_iter().map(|tick| tick.label).collect()
    }

    #[test]
    fn a_logarithmic_axis_covers_its_values_and_gives_zero_its_own_step() {
        let axis = Axis::logarithmic([0.0, 3e-5, 0.4, f64::NAN].into_iter(), 0.0, 60.0).unwrap();
        assert_eq!(
            labels(&axis),
            ["0", "1e-5", "1e-4", "0.001", "0.01", "0.1", "1"]
        );
        assert_eq!(
            [0.0, 1e-3, 1.0].map(|value| axis.at(value)),
            [0.0, 30.0, 60.0]
        );
        assert!(Axis::logarithmic([0.0].into_iter(), 0.0, 100.0).is_none());
    }

    #[test]
    fn a_linear_axis_takes_round_whole_steps() {
        assert_eq!(labels(&Axis::linear(2.0, 0.0, 1.0)), ["0", "1", "2"]);
        assert_eq!(
            labels(&Axis::linear(6.5e6, 0.0, 1.0)),
            ["0", "2M", "4M", "6M"]
        );
    }
}
