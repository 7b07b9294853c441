//! Chooses the limit for two runs, and holds their values against it.

use ledger_schemas::{
    Cause, Change, Detail, Finding, Limit, LimitKind, LimitTest, Numbers, Precision, Run, Score,
    Sequence,
};

use super::bounds::{Bounds, Check};
use super::causes::{Evidence, causes};
use super::detail::{Standing, detail, numbers};
use super::divergence::{Decoding, Kind};
use super::doubts::Doubts;
use super::join::{Joined, Pair, join, join_results};
use super::limit::{self, MEAN};
use super::metrics::MetricNoise;
use super::noise::{Conditions, NoiseModel};
use super::pass::gather;
use super::precision::{self, Choice};
use super::recorded;
use super::repeats::{Gauge, Measurement};
use super::rounding::Rounding;
use super::rows::is_metric;
use super::statistics::{SequenceDeltas, Statistics};
use super::wording::count;

/// A hosted model may be quantised, or a mixture of experts. Two replies of gpt-4o-mini show 1.3 times the model's noise.
const UNKNOWN_SERVER_MARGIN: f64 = 1.5;

/// An exact pass, and a pass on the same tokens that rounds as another engine would in some precision.
#[derive(Clone, Copy)]
pub(crate) struct Calibration<'a> {
    pub exact: &'a Run,
    pub rounded: &'a Run,
    pub precision: Precision,
}

/// What the caller says about the limit.
#[derive(Clone, Copy)]
pub(crate) struct LimitRequest<'a> {
    pub dtype: Option<Precision>,
    pub experts: bool,
    pub tolerance: Option<f64>,
    pub repeats: &'a [Run],
    pub calibration: Option<Calibration<'a>>,
    /// The results that may be NaN in a repeat.
    pub optional: &'a [String],
}

/// The differences of two runs, under one model of their noise.
struct Gathered<'a> {
    logprobs: Statistics<'a>,
    metrics: Statistics<'a>,
}

impl<'a> Gathered<'a> {
    fn new(runs: [&Run; 2], pairs: &[Pair<'a>], model: &NoiseModel) -> Self {
        let (of_metrics, of_logprobs): (Vec<_>, Vec<_>) =
            pairs.iter().partition(|pair| is_metric(pair.a));
        let logprobs = gather(runs, &of_logprobs, model, &MetricNoise::default());
        let metrics = gather(
            runs,
            &of_metrics,
            model,
            &MetricNoise::new(runs[0], logprobs.moved),
        );
        Self { logprobs, metrics }
    }
}

/// The values of two runs, compared.
pub(crate) struct ValueComparison<'a> {
    runs: [&'a Run; 2],
    roundings: [Rounding; 2],
    choice: Choice,
    conditions: Conditions,
    tolerance: Option<f64>,
    model: NoiseModel,
    bounds: Bounds,
    pub joined: Joined<'a>,
    /// How many sequences both runs have, results included.
    pub matched: usize,
    /// Of the logprobs and outputs.
    pub logprobs: Statistics<'a>,
    /// Of the metrics that are made of those logprobs.
    pub metrics: Statistics<'a>,
    pub numbers: Numbers,
    pub limit: Option<Limit>,
    /// Why values past the limit may be noise all the same: the limit rests on an assumption.
    pub doubt: Option<String>,
    /// The evidence that B ran in a coarser precision, if that precision's noise covers the differences.
    pub coarser_precision: Option<String>,
    pub findings: Vec<Finding>,
}

/// The precision that the limit for two runs follows, and whether it was only assumed.
pub(crate) fn precision_of_limit(runs: [&Run; 2], asked: Option<Precision>) -> (Precision, bool) {
    let choice = precision::choose(asked, runs[0], &runs.map(Rounding::of));
    (choice.precision, choice.assumed)
}

impl<'a> ValueComparison<'a> {
    pub fn new(runs: [&'a Run; 2], request: LimitRequest<'_>) -> Self {
        let mut roundings = runs.map(Rounding::of);
        let choice = precision::choose(request.dtype, runs[0], &roundings);
        let calibration = request
            .calibration
            .filter(|pass| pass.precision == choice.precision);
        if let Some(calibration) = calibration
            && !roundings[0].grid_is_detectable
        {
            // The calibration pass has A's logits, so it shows the grid that A cannot.
            roundings[0].step = Rounding::of(calibration.rounded).step;
        }
        let experts = why_experts(runs[0], request.experts);
        let mut conditions = Conditions {
            precision: choice.precision,
            experts: experts.is_some(),
            cautious: false,
            unknown_server: choice.unknown_server,
        };

        let mut findings = Vec::new();
        let model = &NoiseModel::new(conditions, roundings);
        let gauge = Gauge {
            model,
            conditions,
            precision_is_assumed: choice.assumed,
        };
        let measurement = match (request.tolerance, calibration) {
            (Some(_), _) => None,
            (None, Some(pass)) => gauge.by_calibration(pass.exact, pass.rounded),
            (None, None) => {
                gauge.by_repeats(runs[0], request.repeats, request.optional, &mut findings)
            }
        };
        conditions.cautious = measurement.is_none();
        let model = NoiseModel::new(conditions, roundings);
        let bounds = measurement
            .as_ref()
            .map_or_else(|| derived_bounds(&model, conditions), |found| found.bounds);

        let joined = join(runs);
        let Gathered {
            mut logprobs,
            metrics,
        } = Gathered::new(runs, &joined.pairs, &model);
        let graded = join_results(runs).pairs;
        logprobs
            .other_prompts
            .extend(graded.iter().filter(|pair| !pair.same_prompt()));
        let numbers = numbers(&mut logprobs, &joined, count_scores(runs[0]));
        let mut this = Self {
            runs,
            roundings,
            choice,
            conditions,
            tolerance: request.tolerance,
            model,
            bounds,
            matched: joined.pairs.len() + graded.len(),
            joined,
            logprobs,
            metrics,
            numbers,
            limit: None,
            doubt: None,
            coarser_precision: None,
            findings,
        };
        this.limit = this.apply_limit(measurement, experts);
        if this.exceeded().next().is_some() {
            this.coarser_precision = this.find_coarser_precision();
            // A calibration takes the precision for granted, as a derived limit does.
            let (doubt, note) = this.question_limit(calibration.is_some() && this.choice.assumed);
            this.doubt = doubt;
            this.findings.extend(note);
        }
        this
    }

    fn apply_limit(
        &self,
        measurement: Option<Measurement>,
        experts: Option<String>,
    ) -> Option<Limit> {
        if self.logprobs.number_count() + self.metrics.number_count() == 0 {
            let has_outputs = self.logprobs.equal_outputs > 0 || self.numbers.sequences.forked > 0;
            let why = "there are no logprobs, so the outputs must be equal".to_owned();
            return has_outputs.then_some(Limit {
                kind: LimitKind::Exact,
                precision: None,
                why,
                tests: Vec::new(),
            });
        }
        let precision = Some(self.choice.precision);
        let (kind, precision, why) = match (self.tolerance, measurement) {
            (Some(tolerance), _) => (
                LimitKind::Tolerance,
                None,
                format!("each scored token may move by {tolerance}, as asked"),
            ),
            (None, Some(measurement)) => (LimitKind::Measured, precision, measurement.why),
            (None, None) => (
                LimitKind::Derived,
                precision,
                self.describe_derived_limit(experts),
            ),
        };
        let tests = self.tests(&self.logprobs, &self.metrics, |all| match self.tolerance {
            Some(tolerance) => limit::tolerance_tests(all, tolerance),
            None => limit::noise_tests(&self.bounds, all, self.has_one_precision()),
        });
        Some(Limit {
            kind,
            precision,
            why,
            tests,
        })
    }

    fn describe_derived_limit(&self, experts: Option<String>) -> String {
        let mut clauses = vec![format!("{}, {}", self.choice.precision, self.choice.why)];
        clauses.extend(experts.map(|why| format!("wider for a mixture of experts, {why}")));
        if self.choice.unknown_server {
            clauses.push("half as wide again, for a server whose engine is unknown".to_owned());
        }
        if let Some(step) = self.model.assumed_step() {
            clauses.push(format!(
                "no rounding of the logits shows, so steps of {step} were assumed"
            ));
        }
        if let Some(length) = self.model.assumed_prompt()
            && self
                .joined
                .pairs
                .iter()
                .any(|pair| !is_metric(pair.a) && pair.prompt_length().is_none())
        {
            clauses.push(format!(
                "A gives no prompts, so {} were assumed",
                count(length, "token")
            ));
        }
        clauses.join("; ")
    }

    fn has_one_precision(&self) -> bool {
        self.logprobs.offset.count > 0 && precision::is_shared(self.runs)
    }

    /// All of `tests_of` the logprobs, and the worst of the metrics.
    fn tests(
        &self,
        logprobs: &Statistics<'_>,
        metrics: &Statistics<'_>,
        tests_of: impl Fn(&Statistics<'_>) -> Vec<LimitTest>,
    ) -> Vec<LimitTest> {
        let mut tests = tests_of(logprobs);
        // A metric follows its row's output, so under random sampling it may be anything.
        if logprobs.count_divergences(Kind::RandomOutput) == 0 {
            tests.extend(limit::metric_test(tests_of(metrics)));
        }
        tests
    }

    /// The tests that found drift.
    pub fn exceeded(&self) -> impl Iterator<Item = &LimitTest> {
        self.limit
            .iter()
            .flat_map(|limit| &limit.tests)
            .filter(|test| test.exceeded)
    }

    /// Whether the differences pass the derived limit of this precision, `widening` times as wide.
    pub fn would_pass(&self, precision: Precision, experts: bool, widening: f64) -> bool {
        let experts = experts || self.conditions.experts;
        let conditions = Conditions {
            precision,
            experts,
            cautious: true,
            ..self.conditions
        };
        let model = NoiseModel::new(conditions, self.roundings);
        let bounds = derived_bounds(&model, conditions).widened(widening);
        let Gathered { logprobs, metrics } = Gathered::new(self.runs, &self.joined.pairs, &model);
        let tests = self.tests(&logprobs, &metrics, |all| {
            limit::noise_tests(&bounds, all, false)
        });
        tests.iter().all(|test| !test.exceeded)
    }

    /// Why a derived limit may be too tight: surely enough to withhold the verdict, or only enough for a note.
    fn question_limit(&self, even_if_measured: bool) -> (Option<String>, Option<Finding>) {
        let is_open = match self.limit.as_ref().map(|limit| limit.kind) {
            Some(LimitKind::Derived) => true,
            Some(LimitKind::Measured) => {
                even_if_measured
                    || self.conditions.experts && self.choice.precision <= Precision::Float32
            }
            _ => false,
        };
        if !is_open {
            return (None, None);
        }
        let doubts = Doubts {
            baseline: self.runs[0],
            evidence: self.evidence(false),
            precision_is_open: self.choice.assumed && !precision::grid_got_coarser(&self.roundings),
            experts: self.conditions.experts,
            would_pass: &|precision, experts| self.would_pass(precision, experts, 1.0),
        };
        match doubts.reason() {
            Some(reason) => (Some(reason), None),
            None => (None, doubts.note_on_experts()),
        }
    }

    fn find_coarser_precision(&self) -> Option<String> {
        let (coarser, evidence) = self.coarser_candidate()?;
        let fits = self.logprobs.number_count() > 0 && self.would_pass(coarser, false, 1.0);
        fits.then(|| format!("{evidence}, and the differences are within {coarser} noise"))
    }

    fn coarser_candidate(&self) -> Option<(Precision, String)> {
        precision::coarser_candidate(self.runs[1], &self.roundings, self.choice.precision)
    }

    /// Whether the two runs record different precisions.
    pub fn precisions_differ(&self) -> bool {
        matches!(self.runs.map(recorded::precision), [Some((a, _)), Some((b, _))] if a != b)
    }

    /// Whether the runs are two random samplings: they diverged, or hold no output that could show it.
    pub fn were_resampled(&self) -> bool {
        let decoding = Decoding::new(self.runs);
        if self.logprobs.sequences.is_empty() {
            let blank = Sequence::default();
            return decoding.drawn_apart(
                self.runs
                    .map(|run| run.sequences().first().unwrap_or(&blank)),
            );
        }
        self.logprobs
            .divergences()
            .any(|(pair, divergence)| match divergence.kind {
                Kind::RandomOutput => true,
                Kind::Sampled => decoding.drawn_apart([pair.a, pair.b]),
                _ => false,
            })
    }

    /// How many divergences cannot be shown to be near-ties, if that is more than noise explains.
    pub fn too_many_divergences(&self) -> Option<usize> {
        let is_doubtful = |kind| matches!(kind, Kind::Sampled | Kind::Greedy { exact: false, .. });
        let doubtful = self
            .logprobs
            .divergences()
            .filter(|(_, divergence)| is_doubtful(divergence.kind))
            .count();
        // A tolerance says that each token's probability may move by that fraction.
        let tolerated =
            self.tolerance.unwrap_or(0.0) * (self.numbers.compared as f64 + doubtful as f64);
        let allowed = self
            .bounds
            .divergences_allowed(&self.logprobs)
            .max(tolerated);
        (doubtful as f64 > allowed).then_some(doubtful)
    }

    pub fn detail(&self) -> Detail {
        let mut tests = self.limit.iter().flat_map(|limit| &limit.tests);
        let mean_limit = tests.find(|test| test.id == MEAN).map(|test| test.limit);
        detail(&self.logprobs, self.tolerance.or(mean_limit), |sequence| {
            self.standing(sequence)
        })
    }

    fn standing(&self, sequence: &SequenceDeltas<'_>) -> Standing {
        let (all, bounds) = (&self.logprobs, &self.bounds);
        let Some(tolerance) = self.tolerance else {
            return Standing {
                ratio: bounds.worst_ratio(sequence, all),
                mean_limit: bounds.sequence_means(&sequence.deltas, all).scored.limit,
                position: bounds.worst_position(sequence, all),
            };
        };
        let token = limit::token_under_tolerance(sequence, tolerance).ratio();
        let margin = limit::margin_under_tolerance(sequence, tolerance).map_or(0.0, Check::ratio);
        Standing {
            ratio: token.max(margin),
            mean_limit: tolerance,
            position: sequence.scored_peak.position,
        }
    }

    /// Why the values drifted.
    pub fn causes(&self, changes: &[Change], rewritten_prompts: bool) -> Vec<Cause> {
        causes(&self.evidence(rewritten_prompts), changes)
    }

    fn evidence(&self, rewritten_prompts: bool) -> Evidence<'_> {
        Evidence {
            all: &self.logprobs,
            model: &self.model,
            bounds: self.bounds,
            precision: self.choice.precision,
            exceeded: self.exceeded().collect(),
            coarser_precision: self.coarser_precision.as_deref(),
            rewritten_prompts,
            has_tolerance: self.tolerance.is_some(),
        }
    }
}

fn derived_bounds(model: &NoiseModel, conditions: Conditions) -> Bounds {
    let margin = if conditions.unknown_server {
        UNKNOWN_SERVER_MARGIN
    } else {
        1.0
    };
    Bounds::derived(model).widened(margin)
}

/// Why the baseline is taken for a mixture of experts, if it is.
fn why_experts(baseline: &Run, asked: bool) -> Option<String> {
    if asked {
        return Some("as asked".to_owned());
    }
    recorded::experts(baseline).map(|fact| format!("since A records {fact}"))
}

/// The logprobs and summed scores of a run that are not null.
fn count_scores(run: &Run) -> usize {
    let rows = run.sequences().iter().filter(|row| !is_metric(row));
    rows.flat_map(Sequence::scores)
        .filter(|&score| score != Score::ABSENT)
        .count()
}
