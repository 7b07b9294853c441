//! Sums of absolute differences, and how large noise can make them.

use std::f64::consts::PI;
use std::ops::AddAssign;

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance that one test takes noise for drift, were noise exactly as large as the model allows.
const FALSE_ALARM: f64 = 1e-3;
/// The mean of `|x|` for a standard Gaussian.
pub(super) const MEAN_OF_SIZE: f64 = 0.797_884_560_802_865_4;
/// The deviation of `|x|`. A Gaussian's is 0.6; real errors vary in scale from one position to the next.
const DEVIATION_OF_SIZE: f64 = 0.8;
/// A sequence of more tokens is several passages, whose scales of noise average out.
const PASSAGE: f64 = 256.0;

/// Why errors average out more slowly than independent ones would.
#[derive(Clone, Copy)]
pub(super) struct Dependence {
    /// How many times each context occurs.
    pub repeats: f64,
    /// The relative deviation of the scale of noise, from one passage to the next.
    pub by_passage: f64,
    /// The relative deviation of its mean over all positions, which is large if they are all alike.
    pub overall: f64,
}

/// A sum of absolute differences, beside the noise that the model expects of them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ErrorSum {
    pub count: u64,
    pub observed: f64,
    /// The sum of the model's deviations.
    pub expected: f64,
    /// The same, over the positions at which anything moved.
    expected_where_moved: f64,
    /// The sum of the variances of the differences.
    variance: f64,
    largest_variance: f64,
    /// The sum over passages of their `expected`, squared.
    passage_squares: f64,
}

/// How many times the model's noise was seen.
pub(super) struct MeasuredScale {
    pub scale: f64,
    pub relative_error: f64,
}

impl ErrorSum {
    /// Adds a difference that averages `freedom` independent errors of the given deviation.
    #[inline]
    pub(super) fn add(&mut self, size: f64, deviation: f64, freedom: usize, moved: bool) {
        let variance = deviation * deviation / freedom as f64;
        self.count += 1;
        self.observed += size;
        self.expected += deviation;
        self.expected_where_moved += if moved { deviation } else { 0.0 };
        self.variance += variance;
        self.largest_variance = self.largest_variance.max(variance);
    }

    /// Marks all that was added as one sequence.
    pub(super) fn close_sequence(&mut self) {
        let passages = (self.count as f64 / PASSAGE).max(1.0);
        self.passage_squares = self.expected * self.expected / passages;
    }

    pub fn mean(&self) -> f64 {
        self.observed / self.count.max(1) as f64
    }

    /// The largest mean that the model explains, when `trials` such means are tested.
    ///
    /// A sum of heavy-tailed terms is large either because many are a little large, or because one is very large.
    /// The bound allows for whichever reaches further.
    pub(super) fn bound(&self, trials: usize, dependence: Dependence) -> f64 {
        let Dependence {
            repeats,
            by_passage,
            overall,
        } = dependence;
        let trials = trials as f64;
        let between_passages = by_passage.powi(2) * self.passage_squares * repeats;
        let variance_of_scale = between_passages.max((overall * self.expected).powi(2));
        let variance_of_draws = self.variance * repeats;
        let variance = DEVIATION_OF_SIZE.powi(2) * variance_of_draws
            + MEAN_OF_SIZE.powi(2) * variance_of_scale;
        let many_large = gaussian_quantile(trials) * variance.sqrt();

        let distinct_terms = self.count as f64 / repeats;
        let one_huge =
            repeats * tail_quantile(trials * distinct_terms) * self.largest_variance.sqrt();
        (MEAN_OF_SIZE * self.expected + many_large.max(one_huge)) / self.count.max(1) as f64
    }

    /// The scale of the noise at the positions where anything moved; `None` if nothing did.
    pub(super) fn measured_scale(&self) -> Option<MeasuredScale> {
        let expected = MEAN_OF_SIZE * self.expected_where_moved;
        if self.observed <= 0.0 || expected <= 0.0 {
            return None;
        }
        let variance = self.variance * self.expected_where_moved / self.expected;
        Some(MeasuredScale {
            scale: self.observed / expected,
            relative_error: DEVIATION_OF_SIZE * variance.sqrt() / expected,
        })
    }
}

impl AddAssign for ErrorSum {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.observed += other.observed;
        self.expected += other.expected;
        self.expected_where_moved += other.expected_where_moved;
        self.variance += other.variance;
        self.largest_variance = self.largest_variance.max(other.largest_variance);
        self.passage_squares += other.passage_squares;
    }
}

/// The deviations that the largest of `trials` Gaussian draws exceeds with chance [`FALSE_ALARM`].
///
/// This is the leading term of the tail's expansion, since it is wanted several times for every sequence.
pub(super) fn gaussian_quantile(trials: f64) -> f64 {
    let twice_log = 2.0 * (trials.max(1.0) / FALSE_ALARM).ln();
    (twice_log - (2.0 * PI * twice_log).ln()).sqrt()
}

/// The same for Student's t with six degrees of freedom, whose tail is `20 / x⁶` at unit variance.
pub(super) fn tail_quantile(trials: f64) -> f64 {
    (20.0 * trials.max(1.0) / FALSE_ALARM).powf(1.0 / 6.0)
}

/// The standard errors by which the mean of `count` draws strays, either way, with chance [`FALSE_ALARM`].
pub(super) fn student_quantile(count: f64) -> Option<f64> {
    // Beyond this, the distribution is as good as Gaussian.
    const MOST_FREEDOM: f64 = 1000.0;
    let distribution = StudentsT::new(0.0, 1.0, (count - 1.0).min(MOST_FREEDOM)).ok()?;
    Some(distribution.inverse_cdf(1.0 - FALSE_ALARM / 2.0))
}
