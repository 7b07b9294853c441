//! Chooses the limit for two runs, and holds their values against it.

use ledger_schemas::{
    Cause, Change, Detail, Finding, Limit, LimitKind, LimitTest, Numbers, Precision, Run, Score,
    Sequence,
};

use super::Options;
use super::causes::{Evidence, causes};
use super::detail::{Standing, detail, numbers};
use super::fork::Kind;
use super::join::{Joined, Pair, join};
use super::limit::{Bounds, tolerance_tests, under_tolerance};
use super::noise::NoiseModel;
use super::precision::{Choice, choose};
use super::repeats::measure_noise;
use super::rounding::Rounding;
use super::rows::is_metric;
use super::tally::{Row, Tally};

/// A hosted model may be quantised, or a mixture of experts. Two replies of gpt-4o-mini show 1.3 times the model's noise.
const UNKNOWN_SERVER_MARGIN: f64 = 1.5;

/// The values of two runs, compared.
pub(super) struct Measured<'a> {
    runs: [&'a Run; 2],
    roundings: [Rounding; 2],
    precision: Choice,
    tolerance: Option<f64>,
    bounds: Bounds,
    pub joined: Joined<'a>,
    /// Of the logprobs and outputs; of the metrics, if there is nothing else.
    pub tally: Tally<'a>,
    /// Of the metrics beside them.
    pub metrics: Tally<'a>,
    pub numbers: Numbers,
    pub limit: Option<Limit>,
    pub findings: Vec<Finding>,
}

impl<'a> Measured<'a> {
    pub fn new(a: &'a Run, b: &'a Run, options: &Options<'_>) -> Self {
        let (runs, mut roundings) = ([a, b], [Rounding::of(a), Rounding::of(b)]);
        let precision = choose(options.dtype, a, &roundings);
        if let Some((_, rounded)) = options.calibration.filter(|_| !roundings[0].legible) {
            // The calibration pass has A's logits, so it shows the grid that A cannot.
            roundings[0].step = Rounding::of(rounded).step;
        }
        let model = NoiseModel::new(precision.precision, roundings[0], roundings[1]);
        let mut findings = Vec::new();
        let noise = measure_noise(a, precision.precision, &model, options, &mut findings);
        let (model, bounds) = match &noise {
            Some((bounds, _)) => (model.unassuming(), *bounds),
            None if precision.unknown_server => (
                model,
                Bounds::derived(&model).widened(UNKNOWN_SERVER_MARGIN),
            ),
            None => (model, Bounds::derived(&model)),
        };
        let joined = join(a.sequences(), b.sequences());
        let only_metrics = a.sequences().iter().all(is_metric);
        let is_primary = |pair: &Pair<'_>| only_metrics || !is_metric(pair.a);
        let pairs = joined.pairs.iter().copied();
        let mut tally = Tally::new(runs, pairs.clone().filter(is_primary), &model);
        let metrics = Tally::new(runs, pairs.filter(|pair| !is_primary(pair)), &model);

        let primary = a
            .sequences()
            .iter()
            .filter(|row| only_metrics || !is_metric(row));
        let available = primary
            .flat_map(Sequence::scores)
            .filter(|&score| score != Score::ABSENT)
            .count();
        let numbers = numbers(&mut tally, &joined, available);
        let (tolerance, limit) = (options.tolerance, None);
        let mut this = Self {
            runs,
            roundings,
            precision,
            tolerance,
            bounds,
            joined,
            tally,
            metrics,
            numbers,
            limit,
            findings,
        };
        this.limit = this.apply_limit(&model, noise.map(|(_, why)| why));
        this
    }

    /// `measured` says how the bounds were measured, if they were.
    fn apply_limit(&self, model: &NoiseModel, measured: Option<String>) -> Option<Limit> {
        let has_numbers = self.tally.has_numbers() || self.metrics.has_numbers();
        if !has_numbers {
            let why = "there are no logprobs, so the outputs must be equal".to_owned();
            let limit = Limit {
                kind: LimitKind::Exact,
                precision: None,
                why,
                tests: Vec::new(),
            };
            return (self.tally.outputs > 0 || self.tally.forks().next().is_some())
                .then_some(limit);
        }
        let Choice { precision, why, .. } = &self.precision;
        let (precision, mut derived) = (Some(*precision), format!("{precision}, {why}"));
        if self.precision.unknown_server {
            derived += "; half as wide again, for a server whose engine is unknown";
        }
        if let Some(step) = model.assumed_step() {
            derived +=
                &format!("; no rounding of the logits shows, so steps of {step} were assumed");
        }
        let (kind, precision, why) = if let Some(tolerance) = self.tolerance {
            (
                LimitKind::Tolerance,
                None,
                format!("each scored token may move by {tolerance}, as asked"),
            )
        } else if let Some(why) = measured {
            (LimitKind::Measured, precision, why)
        } else {
            (LimitKind::Derived, precision, derived)
        };

        let mut tests = self.tests(&self.tally);
        // A metric follows its row's output, so under random sampling it may be anything.
        if !self
            .tally
            .forks()
            .any(|(_, fork)| fork.kind == Kind::RandomOutput)
        {
            let sizes = self
                .tests(&self.metrics)
                .into_iter()
                .filter(|test| test.id == "token" || test.id == "mean");
            let worst = sizes.max_by_key(|test| (test.exceeded, test.id == "token"));
            tests.extend(worst.map(|test| LimitTest {
                id: "metric".to_owned(),
                what: format!("{} (metrics)", test.what),
                ..test
            }));
        }
        Some(Limit {
            kind,
            precision,
            why,
            tests,
        })
    }

    fn tests(&self, tally: &Tally<'_>) -> Vec<LimitTest> {
        self.tolerance.map_or_else(
            || self.bounds.tests(tally),
            |tolerance| tolerance_tests(tally, tolerance),
        )
    }

    /// The tests that found drift.
    pub fn exceeded(&self) -> impl Iterator<Item = &LimitTest> {
        self.limit
            .iter()
            .flat_map(|limit| &limit.tests)
            .filter(|test| test.exceeded)
    }

    /// How many forks cannot be shown to be near-ties, if that is more than noise explains.
    pub fn too_many_forks(&self) -> Option<usize> {
        let is_doubtful = |kind| matches!(kind, Kind::Sampled | Kind::Greedy { exact: false, .. });
        let doubtful = self
            .tally
            .forks()
            .filter(|(_, fork)| is_doubtful(fork.kind))
            .count();
        // A tolerance says that each token's probability may move by that share.
        let tolerated =
            self.tolerance.unwrap_or(0.0) * (self.numbers.compared as f64 + doubtful as f64);
        (doubtful as f64 > self.bounds.forks_allowed(&self.tally).max(tolerated))
            .then_some(doubtful)
    }

    pub fn detail(&self) -> Detail {
        let (tally, bounds) = (&self.tally, &self.bounds);
        let standing = |row: &Row<'_>| match self.tolerance {
            Some(tolerance) => {
                let (token, margin) = under_tolerance(row, tolerance);
                let ratio = token
                    .ratio()
                    .max(margin.map_or(0.0, |margin| margin.ratio()));
                Standing {
                    ratio,
                    mean_limit: tolerance,
                    position: row.scored_peak.position,
                }
            }
            None => Standing {
                ratio: bounds.worst_of(row, tally),
                mean_limit: bounds.sequence(row, tally)[0].limit,
                position: bounds.worst_position(row, tally),
            },
        };
        let mean = self
            .limit
            .iter()
            .flat_map(|limit| &limit.tests)
            .find(|test| test.id == "mean");
        detail(
            tally,
            self.tolerance.or(mean.map(|test| test.limit)),
            standing,
        )
    }

    /// Why the values drifted.
    pub fn causes(&self, changes: &[Change], rewritten_prompts: bool) -> Vec<Cause> {
        let evidence = Evidence {
            runs: self.runs,
            roundings: self.roundings,
            precision: &self.precision,
            tally: &self.tally,
            bounds: self.bounds,
            passes_as: self
                .exceeded()
                .next()
                .and_then(|_| self.coarser_precision_that_passes()),
            rewritten_prompts,
            past_tolerance: self.tolerance.is_some() && self.exceeded().next().is_some(),
        };
        causes(&evidence, changes)
    }

    fn coarser_precision_that_passes(&self) -> Option<Precision> {
        /// The answer only words a cause, so a sample of this many tokens will do.
        const SAMPLE: u64 = 20_000;
        let stride = (self.numbers.compared / SAMPLE) as usize + 1;
        let coarser = [Precision::Float16, Precision::Bfloat16].into_iter();
        coarser
            .filter(|&precision| precision > self.precision.precision)
            .find(|&precision| {
                let model = NoiseModel::new(precision, self.roundings[0], self.roundings[1]);
                let sample = Tally::new(
                    self.runs,
                    self.tally.rows.iter().step_by(stride).map(|row| row.pair),
                    &model,
                );
                !Bounds::derived(&model)
                    .tests(&sample)
                    .iter()
                    .any(|test| test.exceeded)
            })
    }
}
