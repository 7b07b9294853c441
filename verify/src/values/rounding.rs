//! The rounding that a run's values show.
//!
//! Half-precision logits lie on a grid, and so do the gaps between logprobs, whatever the precision of the softmax.
//! A temperature scales that grid.

use std::collections::HashSet;

use ledger_schemas::{Meaning, Precision, Run, Sequence};

use super::alternatives::List;
use super::recorded;
use super::rows::{is_metric, value_at, value_count};

/// About this many positions are examined, spread over the run.
const SAMPLE: usize = 2048;
/// This many of them are tried at each temperature.
const TEMPERATURE_SAMPLE: usize = 24;
/// A finer grid cannot be told from float32's rounding of the logprobs.
const FINEST_STEP: f64 = 1.0 / 1024.0;
/// Dividing a float32 logit by a temperature rounds it by up to this much, if the result is below 256.
const DIVISION_ERROR: f64 = 128.0 * f32::EPSILON as f64;
/// Most models' best logits lie between 8 and 64, where float16 steps by at most 1/32 and bfloat16 by at least 1/16.
const LEAST_BFLOAT16_STEP: f64 = 1.0 / 20.0;
/// Fewer distinct values than this may be short by chance, or because someone typed them.
const ENOUGH_VALUES: usize = 8;
/// Made-up alternatives, such as the best minus 1 and minus 2, lie on a grid too, but show fewer patterns than this.
const ENOUGH_PATTERNS: usize = 4;
/// Values with fewer decimals were typed, and values with more were not cut short.
const PRINTED_DECIMALS: std::ops::RangeInclusive<i32> = 3..=6;

/// A sequence, and a position in it.
type Place<'a> = (&'a Sequence, usize);

/// How one run's values were rounded.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rounding {
    /// Whether a grid would show: there are alternatives, and no later rounding blurs their gaps.
    pub grid_is_detectable: bool,
    /// The median step of the logits' grid, as the values show it.
    pub step: Option<f64>,
    /// Every step is this times a power of two.
    unit: f64,
    /// How far from the grid a gap may lie, beyond float32's rounding of its two logprobs.
    blur: f64,
    /// Whether the step is often far finer, as it is where logits lie around zero. T5's do.
    near_zero: bool,
    /// By how much a temperature below 1 has magnified the logits, and their errors.
    pub magnification: f64,
    /// The format of the values themselves, if that is narrower than float32.
    pub stored_as: Option<Precision>,
    /// The last decimal place, if the values were printed with few; else 0.
    pub decimal_place: f64,
}

impl Rounding {
    pub fn of(run: &Run) -> Self {
        let sample = sample_places(run);
        let values = distinct_values(&sample);
        let stored_as = stored_as(&values);
        let decimals = decimals(&values).filter(|_| stored_as.is_none());
        let decimal_place = match decimals {
            Some(decimals)
                if PRINTED_DECIMALS.contains(&decimals) && values.len() >= ENOUGH_VALUES =>
            {
                10f64.powi(-decimals)
            }
            _ => 0.0,
        };
        let mut found = Self {
            grid_is_detectable: false,
            step: None,
            unit: FINEST_STEP,
            blur: decimal_place,
            near_zero: false,
            magnification: 1.0,
            stored_as,
            decimal_place,
        };
        if stored_as.is_none() && decimal_place < FINEST_STEP / 16.0 {
            found.find_grid(&sample);
            // Short decimals lie on a grid of tenths, which some temperature would explain.
            if found.grid_is_detectable && decimals.is_none() {
                found.find_scaled_grid(&sample);
            }
        }
        if let Some(&(row, _)) = sample.first() {
            found.magnification = found.magnification_of(run, row);
        }
        found
    }

    fn find_grid(&mut self, sample: &[Place<'_>]) {
        let mut list = List::default();
        let mut listed = 0;
        let mut steps = Vec::new();
        let mut patterns = HashSet::new();
        for &(row, position) in sample {
            list.load(row, position);
            let Some((_, best)) = list.best().filter(|_| list.values().len() > 1) else {
                continue;
            };
            listed += 1;
            if let Some(step) = self.step_at(&list) {
                let all_gaps: f64 = list.values().map(|value| best - value).sum();
                patterns.insert((all_gaps / self.unit).round() as u64);
                steps.push(step);
            }
        }
        self.grid_is_detectable = listed > 0;
        self.step = None;
        let most_are_on_grid = 2 * steps.len() > listed;
        if !most_are_on_grid || patterns.len() < listed.min(ENOUGH_PATTERNS) {
            return;
        }
        steps.sort_unstable_by(f64::total_cmp);
        let median = steps[(steps.len() - 1) / 2];
        let coarse = steps.iter().filter(|&&step| step > median / 4.0).count();
        let a_tenth_is_finer = coarse * 10 < listed * 9;
        self.step = Some(median);
        self.near_zero = listed >= ENOUGH_VALUES && a_tenth_is_finer;
    }

    /// Looks for a grid that a temperature has scaled, and takes it if it is coarser than the plain one.
    ///
    /// Halving a temperature leaves the same grid, so 0.505 to 0.995 stand for all that have two decimals, up to 2.
    fn find_scaled_grid(&mut self, sample: &[Place<'_>]) {
        let has_gaps = |&(row, position): &Place<'_>| {
            row.top_logprobs
                .as_ref()
                .is_some_and(|all| all.at(position).len() > 1)
        };
        let few: Vec<Place<'_>> = sample
            .iter()
            .copied()
            .filter(has_gaps)
            .take(TEMPERATURE_SAMPLE)
            .collect();
        if few.len() < ENOUGH_VALUES {
            return;
        }
        for half_hundredths in 101..200 {
            let temperature = f64::from(half_hundredths) / 200.0;
            let mut scaled = Self {
                unit: FINEST_STEP / temperature,
                blur: DIVISION_ERROR,
                ..*self
            };
            scaled.find_grid(&few);
            if scaled.step > self.step {
                scaled.find_grid(sample);
            }
            if scaled.step > self.step {
                *self = scaled;
            }
        }
    }

    /// A recorded temperature counts if the run says that its values were taken after it, or the grid agrees with it.
    fn magnification_of(&self, run: &Run, row: &Sequence) -> f64 {
        let temperature = recorded::temperature(run, row).unwrap_or(1.0);
        if temperature <= 0.0 || temperature >= 1.0 {
            return 1.0;
        }
        let doublings = (self.unit * temperature).log2();
        let grid_agrees = self.unit != FINEST_STEP && (doublings - doublings.round()).abs() < 1e-6;
        if grid_agrees || row.meaning == Some(Meaning::Processed) {
            1.0 / temperature
        } else {
            1.0
        }
    }

    /// The largest step that divides every gap in `list`; infinite if all are ties.
    #[inline]
    pub fn step_at(&self, list: &List) -> Option<f64> {
        // Adding 2^52 rounds to a whole number and leaves it in the low bits, faster than a conversion does.
        const WHOLE: f64 = (1u64 << 52) as f64;
        let units_per_nat = 1.0 / self.unit;
        let mut values = list.values();
        let first = values.next()?;
        let mut multiples = 0u32;
        let mut on_grid = true;
        for value in values {
            let gap = (first - value).abs() * units_per_nat;
            let rounded = gap + WHOLE;
            let blur =
                (4.0 + first.abs() + value.abs()) * 2.0 * f64::from(f32::EPSILON) + self.blur;
            on_grid &= (gap - (rounded - WHOLE)).abs() * self.unit <= blur;
            multiples |= rounded.to_bits() as u32;
        }
        match (on_grid, multiples) {
            (false, _) => None,
            (true, 0) => Some(f64::INFINITY),
            (true, _) => Some(f64::from(1u32 << multiples.trailing_zeros()) * self.unit),
        }
    }

    /// The step of the logits before any temperature that is known.
    pub fn raw_step(&self) -> Option<f64> {
        Some(self.step? / self.magnification)
    }

    /// The half precision that the rounding points to, and the evidence.
    pub fn precision(&self) -> Option<(Precision, String)> {
        if let Some(format) = self.stored_as {
            return Some((format, format!("values are all {format} numbers")));
        }
        let step = self.raw_step()?;
        // Around zero, float16's grid would be too fine to see.
        let is_fine = step < LEAST_BFLOAT16_STEP && !self.near_zero;
        let precision = if is_fine {
            Precision::Float16
        } else {
            Precision::Bfloat16
        };
        let evidence = if self.unit == FINEST_STEP {
            format!("logits are rounded to steps of {step}")
        } else {
            format!("logits are rounded to steps of {step:.3}, and scaled by a temperature")
        };
        Some((precision, evidence))
    }
}

fn sample_places(run: &Run) -> Vec<Place<'_>> {
    let rows = || run.sequences().iter().filter(|row| !is_metric(row));
    // An odd stride does not fall in step with sequences whose length is a power of two.
    let stride = (rows().map(value_count).sum::<usize>() / SAMPLE) | 1;
    let mut places = Vec::new();
    let mut position = 0;
    for row in rows() {
        while position < value_count(row) {
            places.push((row, position));
            position += stride;
        }
        position -= value_count(row);
    }
    places
}

/// The values at `places` that are not zero, each once.
fn distinct_values(places: &[Place<'_>]) -> Vec<f64> {
    let mut values: Vec<f64> = places
        .iter()
        .filter_map(|&(row, position)| value_at(row, position))
        .collect();
    values.retain(|&value| value != 0.0);
    values.sort_unstable_by(f64::total_cmp);
    values.dedup();
    values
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

/// The half format that all of `values` are numbers of.
fn stored_as(values: &[f64]) -> Option<Precision> {
    if values.len() < ENOUGH_VALUES {
        return None;
    }
    // Servers written in Rust print the shortest decimal of an f32, which is exact only once it is an f32 again.
    let bits_used = |value: &f64| 24 - ((*value as f32).to_bits() | 1 << 23).trailing_zeros();
    let most = values.iter().map(bits_used).max()?;
    [Precision::Bfloat16, Precision::Float16]
        .into_iter()
        .find(|&format| {
            // A quarter of rounded values, at the least, fill their format. Typed ones, such as -1.5, do not.
            let available = significant_bits(format);
            let full = values
                .iter()
                .filter(|value| bits_used(value) + 1 >= available)
                .count();
            most <= available && 4 * full >= values.len()
        })
}

/// The decimals that `values` need, if they are few.
fn decimals(values: &[f64]) -> Option<i32> {
    (0..=*PRINTED_DECIMALS.end()).find(|&decimals| {
        let scale = 10f64.powi(decimals);
        values
            .iter()
            .all(|value| (value * scale).round() / scale == *value)
    })
}
