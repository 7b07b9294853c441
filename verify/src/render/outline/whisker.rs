//! A change and its interval, placed on an axis whose middle is no change.

use serde::Serialize;

use crate::render::printable::Safe;

/// The axis leaves this percentage of the width free at each end.
const PADDING: f64 = 4.0;

/// A small plot. Each place is a percentage of its width.
#[derive(Debug, Serialize)]
pub(in crate::render) struct Whisker {
    pub at: f64,
    pub interval: Option<[f64; 2]>,
    /// The changes that are allowed: the margin, or the bound on speed.
    pub allowed: Option<[f64; 2]>,
    /// What the left end, the middle and the right end stand for.
    pub labels: [Safe; 3],
}

/// An axis from `-reach` to `reach`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub reach: f64,
}

impl Axis {
    /// The shortest axis with a round end that holds `values`, unless all of them are zero.
    pub fn holding(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let sizes = values
            .into_iter()
            .map(f64::abs)
            .filter(|size| size.is_normal());
        let largest = sizes.reduce(f64::max)?;
        let decade = 10f64.powf(largest.log10().floor());
        let ends = [1.0, 2.0, 3.0, 5.0, 10.0].map(|lead| lead * decade);
        let reach = ends.into_iter().find(|&end| end >= largest)?;
        reach.is_normal().then_some(Self { reach })
    }

    pub fn place(self, value: f64) -> f64 {
        let fraction = (value / self.reach).clamp(-1.0, 1.0);
        let percentage = 50.0 + fraction * (50.0 - PADDING);
        (percentage * 10.0).round() / 10.0
    }
}
