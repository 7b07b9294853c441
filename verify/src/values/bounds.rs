//! How large noise can make each statistic.
//!
//! The bound on a mean is its expected value, plus the larger of two allowances: for many errors that are each a little
//! large, which is Gaussian, and for one that is very large, which follows Student's t with six degrees of freedom.
//! Both grow with the number of sequences or tokens that were searched for the worst. So one token may move far more
//! than the mean of a thousand, and the worst of 300 sequences more than the worst of 16.
//!
//! Noise lowers a long sum, by half the variance of each token. Two runs of one precision lose about the same, so
//! `offset` allows only a third of that loss, beside Student's t on at least 8 distinct sums.
//!
//! Errors are not independent, and the bounds allow for that in three ways:
//!
//! - The size of the pass's error varies by 25% between passages of text.
//! - It varies by 40% between kinds of position, and part of it recurs with the token. Neither averages out over
//!   prompts that share one template and one answer.
//! - Repeats of one context count once.

use super::divergence::Kind;
use super::errors::{
    Dependence, ErrorSum, MEAN_OF_SIZE, gaussian_quantile, student_quantile, tail_quantile,
};
use super::noise::NoiseModel;
use super::statistics::{Deltas, Peak, SequenceDeltas, Statistics};

/// A candidate's worst sequence or token may be this many times the worst that repeats showed.
const OUTLIER_MARGIN: f64 = 1.5;
/// How much the error of a forward pass varies in scale from one passage to the next.
const PASSAGE_VARIATION: f64 = 0.25;
/// And from one kind of position to the next: after "Answer:" it can be twice what it is in prose.
const KIND_VARIATION: f64 = 0.4;
/// The fraction of that error that recurs wherever its token does.
const RECURRING_ERROR: f64 = 0.4;
/// Samples of noise are of the same passages and positions, which leaves this fraction of those variations.
const UNMEASURED_VARIATION: f64 = 1.0 / 3.0;
/// A measured scale is raised by this many standard errors.
const STANDARD_ERRORS: f64 = 2.0;
/// A large error is likelier to make sequences diverge, so each divergence stands for this many positions.
const POSITIONS_PER_DIVERGENCE: f64 = 10.0;
/// Fewer distinct sums than this say too little of their own scatter.
const ENOUGH_SUMS: f64 = 8.0;
/// A signed statistic is tested on both sides.
const BOTH_SIDES: f64 = 2.0;

/// A statistic and its bound.
#[derive(Clone, Copy)]
pub(super) struct Check {
    pub value: f64,
    pub limit: f64,
}

impl Check {
    /// Above 1 is drift.
    pub fn ratio(self) -> f64 {
        if self.value == 0.0 {
            0.0
        } else {
            self.value.abs() / self.limit
        }
    }

    pub fn exceeded(self) -> bool {
        self.ratio() > 1.0
    }
}

/// One check of the scored values, and its like for the gaps between alternatives.
#[derive(Clone, Copy)]
pub(super) struct Checks {
    pub scored: Check,
    pub gaps: Check,
}

impl Checks {
    pub fn worst_ratio(self) -> f64 {
        self.scored.ratio().max(self.gaps.ratio())
    }
}

/// The bounds on noise: a model, and the factors by which measurement changed it.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    scored_scale: f64,
    gap_scale: f64,
    floor: f64,
    by_passage: f64,
    by_kind: f64,
    recurring: f64,
    unmeasured: f64,
    /// Widens the bounds on single sequences and tokens, if repeats had outliers.
    outliers: f64,
}

impl Bounds {
    pub fn derived(model: &NoiseModel) -> Self {
        let from_passes = model.fraction_from_passes();
        Self {
            scored_scale: 1.0,
            gap_scale: 1.0,
            floor: model.floor,
            by_passage: PASSAGE_VARIATION * from_passes,
            by_kind: KIND_VARIATION * from_passes,
            recurring: RECURRING_ERROR * from_passes.sqrt(),
            unmeasured: 1.0,
            outliers: 1.0,
        }
    }

    pub fn widened(self, factor: f64) -> Self {
        Self {
            scored_scale: self.scored_scale * factor,
            gap_scale: self.gap_scale * factor,
            ..self
        }
    }

    /// From comparisons that hold nothing but noise; `None` if they hold no difference at all.
    pub fn measured(model: &NoiseModel, samples: &[Statistics<'_>], margin: f64) -> Option<Self> {
        let scale_of = |errors: fn(&Deltas) -> ErrorSum| {
            let mut highest: Option<f64> = None;
            for sample in samples {
                if let Some(seen) = errors(&sample.total).measured_scale() {
                    // The fewer values were seen, the further the true scale may lie above the estimate.
                    let error = seen.relative_error * sample.repeats.sqrt();
                    let scale = margin * seen.scale * (1.0 + STANDARD_ERRORS * error);
                    highest = Some(scale.max(highest.unwrap_or(model.least_scale())));
                }
            }
            highest
        };
        let scored = scale_of(|deltas| deltas.scored);
        let gaps = scale_of(|deltas| deltas.gaps);
        let mut bounds = Self {
            scored_scale: scored.or(gaps)?,
            gap_scale: gaps.or(scored)?,
            unmeasured: UNMEASURED_VARIATION,
            ..Self::derived(model)
        };
        let mut worst: f64 = 0.0;
        for sample in samples {
            for sequence in &sample.sequences {
                worst = worst.max(bounds.worst_ratio(sequence, sample));
            }
        }
        bounds.outliers = (OUTLIER_MARGIN * worst).max(1.0);
        Some(bounds)
    }

    /// These bounds, or the derived ones where those are wider.
    pub fn no_tighter_than_derived(self) -> Self {
        Self {
            scored_scale: self.scored_scale.max(1.0),
            gap_scale: self.gap_scale.max(1.0),
            unmeasured: 1.0,
            ..self
        }
    }

    /// How many times the model's noise these bounds allow.
    pub fn scale(&self) -> f64 {
        self.gap_scale
    }

    fn means(
        &self,
        deltas: &Deltas,
        trials: usize,
        dependence: Dependence,
        widening: f64,
    ) -> Checks {
        let mean = |errors: &ErrorSum, scale: f64, floor: f64| Check {
            value: errors.mean(),
            limit: widening * (scale * errors.bound(trials, dependence) + floor),
        };
        Checks {
            scored: mean(&deltas.scored, self.scored_scale, self.floor),
            gaps: mean(&deltas.gaps, self.gap_scale, 0.0),
        }
    }

    /// The means of all or much of a run.
    pub fn run_means(&self, deltas: &Deltas, all: &Statistics<'_>) -> Checks {
        let dependence = Dependence {
            repeats: all.repeats,
            by_passage: self.unmeasured * self.by_passage,
            overall: self.unmeasured * self.by_kind / all.variety.sqrt(),
        };
        self.means(deltas, 1, dependence, 1.0)
    }

    /// The means of one sequence.
    pub fn sequence_means(&self, deltas: &Deltas, all: &Statistics<'_>) -> Checks {
        // A long sequence may repeat one passage, so its scale is not trusted to average out.
        let dependence = Dependence {
            repeats: 1.0,
            by_passage: 0.0,
            overall: self.by_passage,
        };
        self.means(deltas, all.sequences.len(), dependence, self.outliers)
    }

    /// The mean difference of the tokens that the caller named. They are the same few at every position, so their
    /// errors are of one kind.
    pub fn target_mean(&self, all: &Statistics<'_>) -> Check {
        let dependence = Dependence {
            repeats: all.repeats,
            by_passage: 0.0,
            overall: self.by_kind,
        };
        let scale = self.scored_scale.max(self.gap_scale);
        Check {
            value: all.targets.mean(),
            limit: scale * all.targets.bound(1, dependence) + self.floor,
        }
    }

    /// The sum of differences in `deltas`, beside what noise at the limit would give on average.
    pub fn level(&self, deltas: &Deltas) -> Check {
        let (errors, scale, floor) = match deltas.gaps.count {
            0 => (deltas.scored, self.scored_scale, self.floor),
            _ => (deltas.gaps, self.gap_scale, 0.0),
        };
        Check {
            value: errors.observed,
            limit: MEAN_OF_SIZE * scale * errors.expected + floor * errors.count as f64,
        }
    }

    /// How many deviations the worst single difference of a run may reach.
    fn peak_quantile(&self, all: &Statistics<'_>) -> f64 {
        self.outliers * tail_quantile(all.number_count() as f64)
    }

    /// The most that one scored value of this deviation may move.
    pub fn token_limit(&self, deviation: f64, all: &Statistics<'_>) -> f64 {
        self.peak_quantile(all) * self.scored_scale * deviation + self.floor
    }

    /// The worst single differences in one sequence.
    pub fn peaks(&self, sequence: &SequenceDeltas<'_>, all: &Statistics<'_>) -> Checks {
        let (scored, gaps) = (sequence.scored_peak, sequence.gap_peak);
        Checks {
            scored: Check {
                value: scored.size,
                limit: self.token_limit(scored.deviation, all),
            },
            gaps: Check {
                value: gaps.size,
                limit: self.peak_quantile(all) * self.gap_scale * gaps.deviation,
            },
        }
    }

    /// The worst difference in a token that the caller named.
    pub fn target_peak(&self, sequence: &SequenceDeltas<'_>, all: &Statistics<'_>) -> Check {
        let Peak {
            size, deviation, ..
        } = sequence.target_peak;
        let scale = self.scored_scale.max(self.gap_scale);
        Check {
            value: size,
            limit: self.peak_quantile(all) * scale * deviation + self.floor,
        }
    }

    /// Where the worst single difference in a sequence is.
    pub fn worst_position(&self, sequence: &SequenceDeltas<'_>, all: &Statistics<'_>) -> usize {
        let peaks = self.peaks(sequence, all);
        if peaks.gaps.ratio() > peaks.scored.ratio() {
            sequence.gap_peak.position
        } else {
            sequence.scored_peak.position
        }
    }

    /// The margin where two greedy generations diverge, which is one of `divergences`.
    pub fn margin(&self, sequence: &SequenceDeltas<'_>, divergences: usize) -> Option<Check> {
        let divergence = sequence.divergence?;
        let Kind::Greedy { margin, .. } = divergence.kind else {
            return None;
        };
        let quantile = self.outliers * tail_quantile(POSITIONS_PER_DIVERGENCE * divergences as f64);
        Some(Check {
            value: margin.max(0.0),
            limit: quantile * self.gap_scale * divergence.logit_noise + self.floor,
        })
    }

    /// How far one sequence is towards, or past, its limits.
    pub fn worst_ratio(&self, sequence: &SequenceDeltas<'_>, all: &Statistics<'_>) -> f64 {
        let means = self.sequence_means(&sequence.deltas, all).worst_ratio();
        let peaks = self.peaks(sequence, all).worst_ratio();
        let target = self.target_peak(sequence, all).ratio();
        let margin = self
            .margin(sequence, all.sequences.len())
            .map_or(0.0, Check::ratio);
        means.max(peaks).max(target).max(margin)
    }

    /// By what fraction the gaps between alternatives grew.
    pub fn slope(&self, all: &Statistics<'_>) -> Option<Check> {
        let sums = &all.slope;
        if sums.spread <= 0.0 {
            return None;
        }
        let recurring = self.recurring.powi(2) * all.total.gaps.count as f64 / all.variety;
        let error = self.gap_scale * (sums.variance * (all.repeats + recurring)).sqrt();
        let limit = gaussian_quantile(BOTH_SIDES) * error + self.gap_scale.powi(2) * sums.bias;
        Some(Check {
            value: sums.covariation / sums.spread,
            limit: limit / sums.spread,
        })
    }

    /// By how much the logprobs of the listed tokens rose together.
    pub fn shift(&self, all: &Statistics<'_>) -> Option<Check> {
        let sums = &all.shift;
        if sums.count == 0 {
            return None;
        }
        let count = sums.count as f64;
        let scale = self.gap_scale.max(self.scored_scale);
        let variance =
            sums.variance * all.repeats + (self.recurring * sums.deviations).powi(2) / all.variety;
        // Few values have heavy tails, which the other tests allow for.
        let quantile = gaussian_quantile(BOTH_SIDES) * (1.0 + all.repeats / count);
        let limit = quantile * scale * variance.sqrt() + scale * scale * sums.bias;
        Some(Check {
            value: sums.sum / count,
            limit: limit / count + self.floor,
        })
    }

    /// By how much summed scores rose together, between two runs of one precision.
    ///
    /// The model can only bound the noise of a long sum loosely, so this holds the mean against the sums' own scatter.
    pub fn offset(&self, all: &Statistics<'_>) -> Option<Check> {
        let sums = &all.offset;
        let count = sums.count as f64;
        let distinct = count / all.repeats;
        if distinct < ENOUGH_SUMS {
            return None;
        }
        let mean = sums.sum / count;
        let variance = (sums.squares - count * mean * mean).max(0.0) / (count - 1.0);
        let by_chance = student_quantile(distinct)? * (variance / distinct).sqrt();
        let shared =
            gaussian_quantile(BOTH_SIDES) * RECURRING_ERROR * sums.shared_deviations / count;
        let scale = self.scored_scale.max(1.0);
        Some(Check {
            value: mean,
            limit: by_chance + scale * shared + scale * scale * sums.bias / count + self.floor,
        })
    }

    /// How many divergences noise explains where no near-tie can be shown. A sampler changes its mind with a chance
    /// of at most the distance between the two distributions, which is below the deviation of the chosen token's
    /// logprob.
    pub fn divergences_allowed(&self, all: &Statistics<'_>) -> f64 {
        let at_divergences: f64 = all
            .divergences()
            .map(|(_, divergence)| divergence.logit_noise)
            .sum();
        let expected = self.scored_scale * (all.total.scored.expected + at_divergences) / 2.0;
        expected + gaussian_quantile(1.0) * (expected * all.repeats).sqrt()
    }
}
