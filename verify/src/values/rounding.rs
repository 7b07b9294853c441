//! The rounding that a run's values betray.
//!
//! Half-precision logits lie on a grid, and so do the gaps between logprobs, whatever the precision of the softmax.

use std::collections::HashSet;

use ledger_schemas::{Precision, Run, Sequence};

use super::alternatives::List;
use super::rows::{is_metric, value_at, value_count};

/// About this many positions are examined, spread over the run.
const SAMPLE: usize = 2048;
/// A finer grid cannot be told from float32's rounding of the logprobs.
const FINEST_STEP: f64 = 1.0 / 1024.0;
/// Most models' best logits lie between 8 and 64, where float16 steps by at most 1/32 and bfloat16 by at least 1/16.
const LEAST_BFLOAT16_STEP: f64 = 1.0 / 20.0;
/// Fewer distinct values than this may be short by chance, or because someone typed them.
const ENOUGH_VALUES: usize = 8;

/// How one run's values were rounded.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rounding {
    /// Whether a grid would show: there are alternatives, and no later rounding blurs their gaps.
    pub legible: bool,
    /// The median step of the logits' grid.
    pub step: Option<f64>,
    /// Whether the step is often far finer, as it is where logits lie around zero. T5's do.
    near_zero: bool,
    /// The format of the values themselves, if that is narrower than float32.
    pub stored_as: Option<Precision>,
    /// The last decimal place, if the values were printed with few; else 0.
    pub decimal_place: f64,
}

impl Rounding {
    pub fn of(run: &Run) -> Self {
        let rows = || run.sequences().iter().filter(|row| !is_metric(row));

        // An odd stride does not fall in step with sequences whose length is a power of two.
        let stride = (rows().map(value_count).sum::<usize>() / SAMPLE) | 1;
        let positions =
            rows().flat_map(|row| (0..value_count(row)).map(move |position| (row, position)));
        let sample: Vec<_> = positions.step_by(stride).collect();

        let values: HashSet<u64> = sample
            .iter()
            .filter_map(|&(row, position)| value_at(row, position))
            .map(f64::to_bits)
            .collect();
        let values: Vec<f64> = values
            .into_iter()
            .map(f64::from_bits)
            .filter(|&value| value != 0.0)
            .collect();
        let stored_as = stored_as(&values);
        let decimal_place = if stored_as.is_some() {
            0.0
        } else {
            decimal_place(&values)
        };
        let mut found = Self {
            stored_as,
            decimal_place,
            ..Self::default()
        };
        if stored_as.is_none() && decimal_place < FINEST_STEP / 16.0 {
            found.find_grid(&sample);
        }
        found
    }

    fn find_grid(&mut self, sample: &[(&Sequence, usize)]) {
        let (mut list, mut listed) = (List::default(), 0);
        let (mut steps, mut patterns) = (Vec::new(), HashSet::new());
        for &(row, position) in sample {
            list.load(row, position);
            let Some((_, best)) = list.best().filter(|_| list.values().len() > 1) else {
                continue;
            };
            listed += 1;
            if let Some(step) = self.step_at(&list) {
                steps.push(step);
                patterns.insert(
                    (list.values().map(|value| best - value).sum::<f64>() / FINEST_STEP).round()
                        as u64,
                );
            }
        }
        self.legible = listed > 0;
        // Made-up alternatives, such as the best minus 1 and minus 2, lie on a grid too, but never vary.
        if steps.len() * 2 > listed && patterns.len() >= listed.min(4) {
            steps.sort_unstable_by(f64::total_cmp);
            let median = steps[(steps.len() - 1) / 2];
            let coarse = steps.iter().filter(|&&step| step > median / 4.0).count();
            (self.step, self.near_zero) = (
                Some(median),
                listed >= ENOUGH_VALUES && coarse * 10 < listed * 9,
            );
        }
    }

    /// The largest power of two that divides every gap in `list`; infinite if all are ties.
    #[inline]
    pub fn step_at(&self, list: &List) -> Option<f64> {
        const WHOLE: f64 = (1u64 << 52) as f64;
        let mut values = list.values();
        let first = values.next()?;
        let (mut multiples, mut on_grid) = (0u32, true);
        for value in values {
            let gap = (first - value).abs() / FINEST_STEP;
            // Adding 2^52 rounds to a whole number and leaves it in the low bits, faster than a conversion does.
            let rounded = gap + WHOLE;
            let blur = (4.0 + first.abs() + value.abs()) * 2.0 * f64::from(f32::EPSILON)
                + self.decimal_place;
            on_grid &= (gap - (rounded - WHOLE)).abs() * FINEST_STEP <= blur;
            multiples |= rounded.to_bits() as u32;
        }
        on_grid.then(|| {
            if multiples == 0 {
                f64::INFINITY
            } else {
                f64::from(1u32 << multiples.trailing_zeros()) * FINEST_STEP
            }
        })
    }

    /// The half precision that the rounding points to, and the evidence.
    pub fn precision(&self) -> Option<(Precision, String)> {
        if let Some(format) = self.stored_as {
            return Some((format, format!("values are all {format} numbers")));
        }
        let step = self.step?;
        // Around zero, float16's grid would be too fine to see.
        let precision = if step < LEAST_BFLOAT16_STEP && !self.near_zero {
            Precision::Float16
        } else {
            Precision::Bfloat16
        };
        Some((precision, format!("logits are rounded to steps of {step}")))
    }
}

/// The significant bits of a format, the leading one included.
pub(super) fn significant_bits(precision: Precision) -> u32 {
    match precision {
        Precision::Float64 => 53,
        Precision::Float32 => 24,
        Precision::Float16 => 11,
        Precision::Bfloat16 => 8,
    }
}

fn stored_as(values: &[f64]) -> Option<Precision> {
    // Servers written in Rust print the shortest decimal of an f32, which is exact only once it is an f32 again.
    let bits = |value: &f64| 24 - ((*value as f32).to_bits() | 1 << 23).trailing_zeros();
    let most = values
        .iter()
        .map(bits)
        .max()
        .filter(|_| values.len() >= ENOUGH_VALUES)?;
    // Rounded values fill their format. Typed ones, such as -1.5, do not.
    [Precision::Bfloat16, Precision::Float16]
        .into_iter()
        .find(|&format| {
            let full = significant_bits(format);
            most <= full
                && values
                    .iter()
                    .filter(|value| bits(value) + 1 >= full)
                    .count()
                    * 4
                    >= values.len()
        })
}

fn decimal_place(values: &[f64]) -> f64 {
    let fits = |scale: f64| {
        values
            .iter()
            .all(|value| (value * scale).round() / scale == *value)
    };
    let places = (0..=6).find(|&places| fits(10f64.powi(places)));
    places
        .filter(|&places| places >= 3 && values.len() >= ENOUGH_VALUES)
        .map_or(0.0, |places| 10f64.powi(-places))
}
