//! What a replay's stored evidence adds to its comparison with the run that it replays.

use std::borrow::Cow;

use ledger_schemas::{
    Cause, Choice, EngineEvidence, FactKey, Finding, Origin, Precision, Readouts, ReplayEvidence,
    ReplayedRow, Run, Sequence,
};

use super::options::Options;
use crate::values::{
    Calibration, LimitRequest, ValueComparison, count, has_scores, join, precision_of_limit,
};

/// The exact engine's sampler differs from the check of it by no more than this many nats.
const OWN_SAMPLER_ERROR: f64 = 1e-4;
/// How many times bfloat16's limit activations of 8 bits may reach, and those of fewer. FP8 keeps 4 of bfloat16's 8
/// bits, in the inputs of the products alone; FP4 keeps 2. Neither was measured, so neither makes a pass.
const WIDENING_FOR_8_BITS: f64 = 8.0;
const WIDENING_FOR_FEWER_BITS: f64 = 32.0;

/// A run and its replay.
pub(super) struct Replay<'a> {
    evidence: &'a ReplayEvidence,
    calibration: &'a Run,
    original: &'a Run,
    /// The original, as far as it was replayed.
    baseline: Cow<'a, Run>,
    candidate: Cow<'a, Run>,
}

/// Whether each generated token is one that the recorded sampling settings allow. Each text is a verdict's reason.
///
/// Equal logprobs show that the same model scored the tokens, but not that it chose them.
#[derive(Default)]
pub(super) struct Choices {
    /// Some tokens could not have been chosen.
    pub forbidden: Option<String>,
    pub cause: Option<Cause>,
    /// Some sequences have no logprobs, and their tokens do not pin the model down.
    pub unproven: Option<String>,
    /// Some sequences have no logprobs, and each of their tokens is the model's best.
    pub all_greedy: Option<String>,
    pub findings: Vec<Finding>,
}

/// The precision in which to calibrate `replay`; `None` unless it holds the evidence of replaying `original`.
pub fn replay_precision(original: &Run, replay: &Run) -> Option<Precision> {
    let replay = Replay::between(original, replay)?;
    Some(replay.precision(replay.evidence.flags.dtype))
}

/// The precision that a run's noise limit follows, and whether nothing showed it.
pub fn precision_of(run: &Run, asked: Option<Precision>) -> (Precision, bool) {
    precision_of_limit([run, run], asked)
}

impl<'a> Replay<'a> {
    /// `None` unless `b` is a replay of exactly `a`.
    pub fn between(a: &'a Run, b: &'a Run) -> Option<Self> {
        let ledger_schemas::Replay {
            evidence,
            calibration,
        } = b.replay.as_deref()?;
        if evidence.original != a.replay_digest() {
            return None;
        }
        let (baseline, candidate) = match &evidence.engine {
            Some(engine) => {
                let baseline = replayed_part(a, &engine.rows);
                let candidate = in_form_of(&baseline, b);
                (Cow::Owned(baseline), candidate)
            }
            None => (Cow::Borrowed(a), Cow::Borrowed(b)),
        };
        Some(Self {
            evidence,
            calibration,
            original: a,
            baseline,
            candidate,
        })
    }

    /// The two runs, as far as they can be compared.
    pub fn runs(&self) -> [&Run; 2] {
        [&self.baseline, &self.candidate]
    }

    pub fn findings(&self) -> &[Finding] {
        &self.evidence.findings
    }

    /// Whether the exact engine made the original too.
    pub fn is_exact(&self) -> bool {
        self.evidence
            .engine
            .as_ref()
            .is_some_and(|engine| engine.exact)
    }

    /// Whether it matters that only one side knows this fact. No client runs when a server is asked again.
    pub fn concerns(&self, path: &str) -> bool {
        self.evidence.engine.is_some() || matches!(FactKey::parse(path), FactKey::Server(_))
    }

    /// `request`, with the replay's flags and its calibration pass.
    pub fn limit_request<'r>(
        &'r self,
        mut request: LimitRequest<'r>,
        options: &Options<'_>,
    ) -> LimitRequest<'r> {
        let evidence = self.evidence;
        let has_own_flags =
            options.dtype.is_some() || options.tolerance.is_some() || !options.noise.is_empty();
        if options.use_replay_flags && !has_own_flags {
            (request.dtype, request.tolerance) = (evidence.flags.dtype, evidence.flags.tolerance);
            request.experts |= evidence.flags.experts;
        }
        let Some(engine) = &evidence.engine else {
            return request;
        };
        request.experts |= engine.experts;
        if engine.exact {
            request.tolerance.get_or_insert(0.0);
        }
        if let Some(precision) = engine.rounded_as
            && options.noise.is_empty()
        {
            request.calibration = Some(Calibration {
                exact: &self.candidate,
                rounded: self.calibration,
                precision,
            });
        }
        request
    }

    /// Why values past the limit may be noise: the original's engine rounded what the exact one does not.
    pub fn doubt(&self, values: &ValueComparison<'_>) -> Option<String> {
        let quantised = self
            .evidence
            .engine
            .as_ref()?
            .quantised_activations
            .as_ref()?;
        let has_tolerance = values.limit.as_ref()?.precision.is_none();
        if has_tolerance || values.exceeded().next().is_none() {
            return None;
        }
        let widening = if quantised.bits >= 8 {
            WIDENING_FOR_8_BITS
        } else {
            WIDENING_FOR_FEWER_BITS
        };
        values.would_pass(Precision::Bfloat16, false, widening).then(|| {
            format!(
                "the values differ by more than rounding, but {}, which the exact engine does not do; it cannot judge that noise without --tolerance",
                quantised.why
            )
        })
    }

    /// With no logprobs to show the precision, the coarsest is allowed for.
    fn precision(&self, asked: Option<Precision>) -> Precision {
        let (precision, is_assumed) = precision_of_limit(self.runs(), asked);
        let has_logprobs = self.baseline.sequences().iter().any(has_scores);
        if is_assumed && !has_logprobs {
            Precision::Bfloat16
        } else {
            precision
        }
    }

    /// How far, in nats, rounding may carry a token over the edge of what is allowed.
    ///
    /// Two logits decide each edge, so it is twice the worst error that calibration saw. The least is four steps of a
    /// logit between 16 and 32 in a half precision; in float32, far above any error of summation.
    fn allowed_shortfall(&self, engine: &EngineEvidence, precision: Precision) -> f64 {
        let least = match precision {
            _ if engine.exact => OWN_SAMPLER_ERROR,
            Precision::Bfloat16 => 0.5,
            Precision::Float16 => 0.0625,
            Precision::Float32 | Precision::Float64 => 0.01,
        };
        let is_calibrated = engine.rounded_as == Some(precision);
        if is_calibrated {
            least.max(2.0 * engine.largest_rounding_error)
        } else {
            least
        }
    }

    /// Judges the original's choices of token.
    pub fn choices(&self, dtype: Option<Precision>) -> Choices {
        let mut choices = Choices::default();
        let Some(engine) = &self.evidence.engine else {
            return choices;
        };
        let unknown = engine
            .rows
            .iter()
            .filter(|row| row.choice == Some(Choice::Unknown))
            .count();
        if unknown > 0 {
            let message = format!(
                "the choice of tokens was not checked in {}, whose sampling settings are unknown or not the engine's",
                count(unknown, "sequence")
            );
            choices
                .findings
                .push(Finding::note("sampling-unchecked", message));
        }
        let allowed = self.allowed_shortfall(engine, self.precision(dtype));
        let doubt = self.check_shortfalls(engine, allowed, &mut choices);
        self.check_unscored_rows(engine, doubt, &mut choices);
        choices
    }

    /// Returns a doubt if tokens fall short, but something that was not recorded may explain that.
    fn check_shortfalls(
        &self,
        engine: &EngineEvidence,
        allowed: f64,
        choices: &mut Choices,
    ) -> Option<String> {
        let (mut checked, mut outside) = (0, Vec::new());
        for row in &engine.rows {
            if matches!(row.choice, Some(Choice::Greedy | Choice::Random)) {
                checked += row.tokens;
            }
            for &(position, nats) in &row.shortfalls {
                if nats.value() > allowed {
                    outside.push((row.index, position, nats.value()));
                }
            }
        }
        let Some(&(index, position, nats)) = outside.iter().max_by(|a, b| a.2.total_cmp(&b.2))
        else {
            if checked > 0 {
                let message =
                    format!("the recorded sampling settings allow all {checked} chosen tokens");
                choices.findings.push(Finding::note("sampling", message));
            }
            return None;
        };
        let label = self.original.sequences().get(index)?.label(index);
        let summary = format!(
            "{} of {checked} chosen tokens are not allowed by the recorded sampling settings",
            outside.len()
        );
        let evidence =
            format!("{summary}; the worst, token {position} of {label}, misses by {nats:.2} nats");
        let excuse = match &engine.quantised_activations {
            Some(quantised) => Some(format!("{}, which may explain it", quantised.why)),
            None if engine.sampling_may_be_partial => {
                Some("the producer may have applied defaults, such as a repetition penalty, that it did not record".to_owned())
            }
            None => None,
        };
        if let Some(excuse) = excuse {
            choices
                .findings
                .push(Finding::warning("sampling", evidence).advise(excuse));
            return Some(summary);
        }
        choices
            .findings
            .push(Finding::failure("sampling", evidence.clone()));
        choices.forbidden = Some(summary);
        choices.cause = Some(Cause {
            id: "sampling".to_owned(),
            evidence,
            facts: Vec::new(),
            next_step: "check that the sampler was given these settings, and that nothing edited its output".to_owned(),
        });
        None
    }

    /// The replay was given the tokens, so their being equal shows nothing. Only a greedy choice pins one down.
    fn check_unscored_rows(
        &self,
        engine: &EngineEvidence,
        doubt: Option<String>,
        choices: &mut Choices,
    ) {
        let (mut unscored, mut all_greedy) = (0, true);
        for (row, recorded) in engine.rows.iter().zip(self.baseline.sequences()) {
            if row.tokens > 0 && !has_scores(recorded) {
                unscored += 1;
                all_greedy &= row.choice == Some(Choice::Greedy);
            }
        }
        if unscored == 0 {
            return;
        }
        let sequences = count(unscored, "sequence");
        if doubt.is_some() {
            choices.unproven = doubt;
        } else if all_greedy {
            choices.all_greedy = Some(format!(
                "in the {sequences} with no logprobs, each token is the model's best choice"
            ));
        } else {
            choices.unproven = Some(format!(
                "{sequences} had no raw logprobs to compare, and no greedy choice to check"
            ));
        }
    }
}

/// The `rows` of `original` that a replay took on, with no values that the engine cannot mirror.
fn replayed_part(original: &Run, rows: &[ReplayedRow]) -> Run {
    let all = original.sequences();
    let mut sequences: Vec<Sequence> = Vec::new();
    for row in rows {
        let Some(mut sequence) = all.get(row.index).cloned() else {
            continue;
        };
        if row.processed {
            (sequence.logprobs, sequence.top_logprobs) = (None, None);
            (sequence.logprob_sum, sequence.meaning) = (None, None);
        }
        sequences.push(sequence);
    }
    let mut manifest = original.manifest.clone();
    manifest.blobs.clear();
    if sequences.len() < all.len() {
        let left_out = (all.len() - sequences.len()) as u64;
        manifest.expected_sequences = manifest
            .expected_sequences
            .map(|count| count.saturating_sub(left_out));
        manifest.readouts = None;
    }
    Run {
        label: original.label.clone(),
        id: original.id.clone(),
        manifest,
        texts: original.texts.clone(),
        readouts: Readouts::Held(sequences),
        ..Run::default()
    }
}

/// `replay`, with each row of the origin that it has in `baseline`. Where a generation has no logprobs, its replay is
/// left none either, so that the two are compared as outputs.
fn in_form_of<'a>(baseline: &Run, replay: &'a Run) -> Cow<'a, Run> {
    let mut candidate = Cow::Borrowed(replay);
    for pair in join([baseline, replay]).pairs {
        if pair.a.origin != Some(Origin::Forced)
            && let Readouts::Held(rows) = &mut candidate.to_mut().readouts
        {
            let row = &mut rows[pair.row_b];
            row.origin = pair.a.origin;
            if !has_scores(pair.a) {
                (row.logprobs, row.top_logprobs) = (None, None);
            }
        }
    }
    candidate
}
