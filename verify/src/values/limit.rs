//! The tests that tell drift from noise.

use ledger_schemas::LimitTest;

use super::fork::Kind;
use super::noise::{Dependence, MEAN_OF_SIZE, NoiseModel, Sizes, gaussian_reach, tail_reach};
use super::tally::{Moves, Row, Tally};

/// A candidate's worst sequence or token may be this many times the worst that repeats showed.
const OUTLIER_MARGIN: f64 = 1.5;
/// How much the error of a forward pass varies in scale from one passage to the next.
const PASSAGE_VARIATION: f64 = 0.25;
/// And from one kind of position to the next: after "Answer:" it can be twice what it is in prose.
const KIND_VARIATION: f64 = 0.4;
/// The share of that error that recurs wherever its token does.
const RECURRING_ERROR: f64 = 0.4;
/// Samples of noise are of the same passages and positions, which leaves this share of those variations.
const UNMEASURED_VARIATION: f64 = 1.0 / 3.0;

/// The bounds on noise: a model, and the factors by which measurement changed it.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    scored_scale: f64,
    gap_scale: f64,
    slack: f64,
    by_passage: f64,
    by_kind: f64,
    recurring: f64,
    unmeasured: f64,
    /// Widens the bounds on single sequences and tokens, if repeats had outliers.
    outliers: f64,
}

/// A statistic and its bound.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub value: f64,
    pub limit: f64,
}

impl Reading {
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

    fn test(self, id: &str, what: impl Into<String>) -> LimitTest {
        let (value, limit) = (self.value.abs(), self.limit);
        LimitTest {
            id: id.to_owned(),
            what: what.into(),
            value,
            limit,
            exceeded: self.exceeded(),
        }
    }
}

impl Bounds {
    pub fn derived(model: &NoiseModel) -> Self {
        let share = model.share_of_passes();

        Self {
            scored_scale: 1.0,
            gap_scale: 1.0,
            slack: model.slack,
            by_passage: PASSAGE_VARIATION * share,
            by_kind: KIND_VARIATION * share,
            recurring: RECURRING_ERROR * share.sqrt(),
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
    pub fn measured(model: &NoiseModel, samples: &[Tally<'_>], margin: f64) -> Option<Self> {
        let scale = |sizes: fn(&Moves) -> Sizes| {
            let estimates = samples
                .iter()
                .filter_map(|sample| Some((sizes(&sample.total).measured_scale()?, sample)));
            // The fewer values were seen, the further the true scale may lie above the estimate.
            let high = estimates.map(|((scale, error), sample)| {
                scale * (1.0 + 2.0 * error * sample.repeats.sqrt())
            });
            high.reduce(f64::max)
                .map(|scale| (scale * margin).max(model.least_scale()))
        };
        let (scored, gaps) = (scale(|moves| moves.scored), scale(|moves| moves.gaps));
        let mut bounds = Self {
            scored_scale: scored.or(gaps)?,
            gap_scale: gaps.or(scored)?,
            ..Self::derived(model)
        };
        bounds.unmeasured = UNMEASURED_VARIATION;
        let worst = samples
            .iter()
            .flat_map(|sample| sample.rows.iter().map(|row| bounds.worst_of(row, sample)));
        bounds.outliers = (OUTLIER_MARGIN * worst.fold(0.0, f64::max)).max(1.0);
        Some(bounds)
    }

    /// How many times the model's noise these bounds allow.
    pub fn scale(&self) -> f64 {
        self.gap_scale
    }

    fn means(&self, moves: &Moves, trials: usize, dependence: Dependence) -> [Reading; 2] {
        [
            (moves.scored, self.scored_scale, self.slack),
            (moves.gaps, self.gap_scale, 0.0),
        ]
        .map(|(sizes, scale, slack)| Reading {
            value: sizes.mean(),
            limit: scale * sizes.bound(trials, dependence) + slack,
        })
    }

    /// The means of all or much of a run: of its scored values, and of its gaps.
    pub fn run(&self, moves: &Moves, tally: &Tally<'_>) -> [Reading; 2] {
        let (by_passage, overall) = (
            self.unmeasured * self.by_passage,
            self.unmeasured * self.by_kind / tally.variety.sqrt(),
        );
        self.means(
            moves,
            1,
            Dependence {
                repeats: tally.repeats,
                by_passage,
                overall,
            },
        )
    }

    /// The sum of differences in `moves`, and what noise at the limit would give on average.
    pub fn level(&self, moves: &Moves) -> Reading {
        let (sizes, scale, slack) = match moves.gaps.count {
            0 => (moves.scored, self.scored_scale, self.slack),
            _ => (moves.gaps, self.gap_scale, 0.0),
        };
        Reading {
            value: sizes.observed,
            limit: MEAN_OF_SIZE * scale * sizes.expected + slack * sizes.count as f64,
        }
    }

    /// The means of one sequence: of its scored values, and of its gaps.
    pub fn sequence(&self, row: &Row<'_>, tally: &Tally<'_>) -> [Reading; 2] {
        // A long sequence may repeat one passage, so its scale is not trusted to average out.
        let dependence = Dependence {
            repeats: 1.0,
            by_passage: 0.0,
            overall: self.by_passage,
        };
        let means = self.means(&row.moves, tally.rows.len(), dependence);
        means.map(|mean| Reading {
            limit: mean.limit * self.outliers,
            ..mean
        })
    }

    /// The worst single differences in one sequence: of a scored value, and of a position's gaps.
    pub fn peaks(&self, row: &Row<'_>, tally: &Tally<'_>) -> [Reading; 2] {
        let reach =
            self.outliers * tail_reach((tally.total.scored.count + tally.total.gaps.count) as f64);
        [
            (row.scored_peak, self.scored_scale, self.slack),
            (row.gap_peak, self.gap_scale, 0.0),
        ]
        .map(|(peak, scale, slack)| Reading {
            value: peak.size,
            limit: reach * scale * peak.deviation + slack,
        })
    }

    /// Where the worse of those is.
    pub fn worst_position(&self, row: &Row<'_>, tally: &Tally<'_>) -> usize {
        let [scored, gaps] = self.peaks(row, tally);
        if gaps.ratio() > scored.ratio() {
            row.gap_peak.position
        } else {
            row.scored_peak.position
        }
    }

    /// The margin at a greedy fork. The tail is taken over ten times the forks, since a large error is likelier to fork.
    fn margin(&self, row: &Row<'_>, forks: usize) -> Option<Reading> {
        let (fork, logit) = row.fork?;
        let Kind::Greedy { margin, .. } = fork.kind else {
            return None;
        };
        let limit =
            self.outliers * tail_reach(10.0 * forks as f64) * self.gap_scale * logit + self.slack;
        Some(Reading {
            value: margin.max(0.0),
            limit,
        })
    }

    /// How far one sequence is towards, or past, its limits.
    pub fn worst_of(&self, row: &Row<'_>, tally: &Tally<'_>) -> f64 {
        let readings = self
            .sequence(row, tally)
            .into_iter()
            .chain(self.peaks(row, tally));
        readings
            .chain(self.margin(row, tally.rows.len()))
            .map(Reading::ratio)
            .fold(0.0, f64::max)
    }

    /// By what share the gaps between alternatives grew.
    pub fn stretch(&self, tally: &Tally<'_>) -> Option<Reading> {
        let (sums, gaps) = (&tally.stretch, &tally.total.gaps);
        (sums.spread > 0.0).then(|| {
            let recurring = self.recurring.powi(2) * gaps.count as f64 / tally.variety;
            let error = self.gap_scale * (sums.variance * (tally.repeats + recurring)).sqrt();
            let limit = gaussian_reach(2.0) * error + self.gap_scale.powi(2) * sums.bias;
            Reading {
                value: sums.stretch / sums.spread,
                limit: limit / sums.spread,
            }
        })
    }

    /// By how much the logprobs of the listed tokens rose together.
    pub fn shift(&self, tally: &Tally<'_>) -> Option<Reading> {
        let sums = &tally.shift;
        let scale = self.gap_scale.max(self.scored_scale);
        (sums.count > 0).then(|| {
            let variance = sums.variance * tally.repeats
                + (self.recurring * sums.deviations).powi(2) / tally.variety;
            // Few values have heavy tails, which the other tests allow for.
            let reach = gaussian_reach(2.0) * (1.0 + tally.repeats / sums.count as f64);
            let limit = reach * scale * variance.sqrt() + scale * scale * sums.bias;
            Reading {
                value: sums.sum / sums.count as f64,
                limit: limit / sums.count as f64 + self.slack,
            }
        })
    }

    /// How many forks noise explains where no near-tie can be shown. A sampler changes its mind with a chance of at
    /// most the distance between the two distributions, which is below the deviation of the chosen token's logprob.
    pub fn forks_allowed(&self, tally: &Tally<'_>) -> f64 {
        let at_forks: f64 = tally.rows.iter().filter_map(|row| Some(row.fork?.1)).sum();
        let expected = self.scored_scale * (tally.total.scored.expected + at_forks) / 2.0;
        expected + gaussian_reach(1.0) * (expected * tally.repeats).sqrt()
    }

    /// Every test that applies.
    pub fn tests(&self, tally: &Tally<'_>) -> Vec<LimitTest> {
        let (total, mut tests) = (&tally.total, Vec::new());
        let [scored, gaps] = self.run(total, tally);
        if total.scored.count > 0 {
            tests.push(scored.test("mean", "mean difference"));
        }
        if total.gaps.count > 0 {
            tests.push(gaps.test("alternatives", "mean difference among alternatives"));
        }
        let compared = || {
            tally
                .rows
                .iter()
                .filter(|row| row.moves.scored.count + row.moves.gaps.count > 0)
        };
        let named = |readings: [Reading; 2], row| {
            readings
                .into_iter()
                .zip([("", row), (" among alternatives", row)])
        };
        let sequences = compared()
            .filter(|row| tally.rows.len() > 1 && row.moves.scored.count > 1)
            .flat_map(|row| named(self.sequence(row, tally), row));
        if let Some((reading, (among, row))) = worst(sequences) {
            tests.push(reading.test(
                "sequence",
                format!("mean difference{among} in {}", row.pair.label()),
            ));
        }
        let peaks = compared().flat_map(|row| named(self.peaks(row, tally), row));
        if let Some((reading, (among, row))) =
            worst(peaks).filter(|(reading, _)| reading.value > 0.0)
        {
            let place = match row.pair.a.logprobs {
                Some(_) => format!("at position {} of", self.worst_position(row, tally)),
                None => "in".to_owned(),
            };
            tests.push(reading.test(
                "token",
                format!("difference{among} {place} {}", row.pair.label()),
            ));
        }
        tests.extend(
            self.stretch(tally)
                .map(|reading| reading.test("slope", "temperature-like stretch")),
        );
        tests.extend(
            self.shift(tally)
                .map(|reading| reading.test("shift", "common rise or fall")),
        );
        let forks = tally.forks().count();
        if let Some((reading, row)) = worst(
            tally
                .rows
                .iter()
                .filter_map(|row| Some((self.margin(row, forks)?, row))),
        ) {
            tests.push(reading.test(
                "fork",
                format!("margin at the fork in {}", row.pair.label()),
            ));
        }
        tests
    }
}

/// One sequence under `--tolerance`: its worst token, and the margin at its greedy fork.
pub(super) fn under_tolerance(row: &Row<'_>, tolerance: f64) -> (Reading, Option<Reading>) {
    let margin = row.fork.and_then(|(fork, _)| match fork.kind {
        // Two tokens that each move by the tolerance can close a gap of twice as much.
        Kind::Greedy { margin, .. } => Some(Reading {
            value: margin.max(0.0),
            limit: 2.0 * tolerance,
        }),
        _ => None,
    });
    (
        Reading {
            value: row.largest_per_token,
            limit: tolerance,
        },
        margin,
    )
}

/// The tests of `--tolerance`.
pub(super) fn tolerance_tests(tally: &Tally<'_>, tolerance: f64) -> Vec<LimitTest> {
    let readings = || {
        tally
            .rows
            .iter()
            .map(|row| (under_tolerance(row, tolerance), row))
    };
    let scored = readings().filter(|(_, row)| row.moves.scored.count > 0);
    let token = worst(scored.map(|((token, _), row)| (token, row)));
    let fork = worst(readings().filter_map(|((_, margin), row)| Some((margin?, row))));
    let token = token.map(|(reading, row)| {
        reading.test(
            "token",
            format!("largest difference, in {}", row.pair.label()),
        )
    });
    let fork = fork.map(|(reading, row)| {
        reading.test(
            "fork",
            format!("margin at the fork in {}", row.pair.label()),
        )
    });
    token.into_iter().chain(fork).collect()
}

/// The first of those furthest past their limit.
fn worst<T>(readings: impl Iterator<Item = (Reading, T)>) -> Option<(Reading, T)> {
    readings.reduce(|worst, next| {
        if next.0.ratio() > worst.0.ratio() {
            next
        } else {
            worst
        }
    })
}
