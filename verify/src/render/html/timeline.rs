//! The geometry of one number's plot over the runs. Places are hundredths of the plot, so that its text keeps its size.

use serde::Serialize;

use crate::history::Series;
use crate::render::printable::Safe;
use crate::render::result_figure;
use crate::render::wording::significant;

/// An axis has about this many steps between labels.
const STEPS: f64 = 4.0;
/// An axis spans at least this share of its values' size, so that a change in the last digits does not look like a cliff.
const LEAST_SPAN: f64 = 0.02;

#[derive(Serialize)]
pub(super) struct Plot {
    name: Safe,
    /// The value in the newest run that has it.
    latest: String,
    /// Each place from the top, with its label.
    ticks: Vec<(f64, String)>,
    dots: Vec<Dot>,
    /// SVG path data. The line breaks at a run that has no finite value.
    line: String,
}

#[derive(Serialize)]
struct Dot {
    /// The index of its run.
    run: usize,
    /// `None` if the value is NaN or infinite.
    y: Option<f64>,
    value: String,
}

/// The place from the left of the run at `index`, among `count` that are evenly spaced.
pub(super) fn across(index: f64, count: usize) -> f64 {
    hundredths((index + 0.5) / count as f64)
}

fn hundredths(fraction: f64) -> f64 {
    (fraction * 1e4).round() / 100.0
}

impl Plot {
    pub fn of(series: &Series) -> Self {
        let finite = series
            .values
            .iter()
            .flatten()
            .filter(|value| value.is_finite());
        let axis = Axis::around(finite.copied());
        let (mut dots, mut line, mut is_drawing) = (Vec::new(), String::new(), false);
        for (run, value) in series.values.iter().enumerate() {
            let y = value
                .filter(|value| value.is_finite())
                .map(|value| axis.at(value));
            if let Some(y) = y {
                let x = across(run as f64, series.values.len());
                line += &format!("{}{x} {y}", if is_drawing { 'L' } else { 'M' });
            }
            is_drawing = y.is_some();
            dots.extend(value.map(|value| Dot {
                run,
                y,
                value: result_figure(value),
            }));
        }
        Self {
            name: series.name.as_str().into(),
            latest: dots.last().map(|dot| dot.value.clone()).unwrap_or_default(),
            ticks: axis.ticks(),
            dots,
            line,
        }
    }
}

/// From `first` to `last` times `step`, which is round.
struct Axis {
    step: f64,
    first: f64,
    last: f64,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone) -> Self {
        let low = values.clone().reduce(f64::min).unwrap_or(0.0);
        let high = values.reduce(f64::max).unwrap_or(0.0);
        let size = low.abs().max(high.abs());
        // Each is divided first, since the difference of two finite numbers may overflow.
        let least = (high / STEPS - low / STEPS).max(size * LEAST_SPAN / STEPS);
        let least = if least.is_normal() { least } else { 1.0 };
        let decade = 10f64.powf(least.log10().floor());
        let mut round = [1.0, 2.0, 5.0].into_iter().map(|lead| lead * decade);
        let step = round.find(|&step| step >= least).unwrap_or(10.0 * decade);
        let (mut first, mut last) = ((low / step).floor(), (high / step).ceil());
        if last - first < 2.0 {
            last += 1.0;
            first -= f64::from(first != 0.0);
        }
        Self { step, first, last }
    }

    fn at(&self, value: f64) -> f64 {
        hundredths((self.last - value / self.step) / (self.last - self.first))
    }

    fn ticks(&self) -> Vec<(f64, String)> {
        let mut ticks = Vec::new();
        for index in self.first as i64..=self.last as i64 {
            let value = index as f64 * self.step;
            let label = match value.abs() {
                1e12.. => significant(value, 4),
                1e9.. => significant(value / 1e9, 4) + "G",
                1e6.. => significant(value / 1e6, 4) + "M",
                1e4.. => significant(value / 1e3, 4) + "k",
                _ => significant(value, 4),
            };
            ticks.push((self.at(value), label));
        }
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_values_lie_on_their_axis_and_its_labels_differ() {
        let cases: [&[f64]; 8] = [
            &[],
            &[0.0],
            &[0.75],
            &[0.75, 0.750_000_1],
            &[-3.0, 1e-9],
            &[1e-320, 2e-320],
            &[19_990.0, 20_010.0],
            &[-1e307, 1e307],
        ];
        for values in cases {
            let axis = Axis::around(values.iter().copied());
            let is_inside = |value: &f64| (0.0..=100.0).contains(&axis.at(*value));
            assert!(values.iter().all(is_inside), "{values:?}");
            let ticks = axis.ticks();
            assert!((2..=7).contains(&ticks.len()), "{ticks:?}");
            assert!(
                ticks.windows(2).all(|pair| pair[0].1 != pair[1].1),
                "{ticks:?}"
            );
        }
    }
}
