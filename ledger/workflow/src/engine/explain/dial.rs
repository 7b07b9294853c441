//! A number that a guess leaves to be fitted.

use std::ops::RangeInclusive;

/// A fitted value is shown with no more digits than this.
const MOST_DIGITS: usize = 7;

#[derive(Clone)]
pub struct Dial {
    /// The value that gives the checkpoint's own model.
    pub neutral: f64,
    /// The first value to try. It is near enough for its effect to point the way.
    pub start: f64,
    /// Values to try if the run differs too much for a small step to point the way.
    pub far: Vec<f64>,
    /// Values that engines commonly have. One that fits as well as the best is preferred.
    pub usual: Vec<f64>,
    pub range: RangeInclusive<f64>,
    /// The effect grows about in step with the value to this power; with its logarithm if this is 0.
    pub power: i32,
}

impl Dial {
    /// A factor, whose effect goes with its logarithm. `far` are multiples of the neutral value.
    pub fn logarithmic(neutral: f64, step: f64, far: &[f64], range: RangeInclusive<f64>) -> Self {
        Self {
            neutral,
            start: neutral * step,
            far: far.iter().map(|factor| neutral * factor).collect(),
            usual: Vec::new(),
            range,
            power: 0,
        }
    }

    /// A multiplier of something, which is first tried without it.
    pub fn gain(largest: f64) -> Self {
        Self {
            neutral: 1.0,
            start: 0.0,
            far: Vec::new(),
            usual: vec![0.0],
            range: 0.0..=largest,
            power: 1,
        }
    }

    /// A value, on the scale on which the fit takes its steps.
    pub fn coordinate(&self, value: f64) -> f64 {
        if self.power == 0 {
            value.ln()
        } else {
            value.powi(self.power)
        }
    }

    /// The value in range that is nearest to a coordinate.
    pub fn value(&self, coordinate: f64) -> f64 {
        let value = match self.power {
            0 => coordinate.exp(),
            power => coordinate.max(0.0).powf(f64::from(power).recip()),
        };
        value.clamp(*self.range.start(), *self.range.end())
    }

    /// The usual or roundest value whose coordinate is within `slack` of this one's.
    pub fn roundest(&self, value: f64, slack: f64) -> f64 {
        let with_digits =
            |digits: usize| format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
        let is_near = |other: &f64| {
            *other != self.neutral
                && (self.coordinate(*other) - self.coordinate(value)).abs() <= slack
        };
        let mut candidates = self
            .usual
            .iter()
            .copied()
            .chain((1..MOST_DIGITS).map(with_digits));
        candidates
            .find(is_near)
            .unwrap_or_else(|| with_digits(MOST_DIGITS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fitted_value_is_rounded_as_far_as_its_error_allows() {
        let base = Dial::logarithmic(1e5, 0.8, &[], 2.0..=1e9);
        assert_eq!(base.roundest(10_312.7, 0.05), 10_000.0);
        assert_eq!(base.roundest(10_312.7, 0.002), 10_300.0);
        assert_eq!(base.roundest(103_127.0, 0.05), 103_000.0);
        assert_eq!(Dial::gain(9.0).roundest(0.013, 0.02), 0.0);
    }
}
