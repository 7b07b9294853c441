//! What a replay's stored evidence adds to its comparison with the run that it replays.

mod audit;
mod choices;
mod part;

use std::borrow::Cow;

use ledger_schemas::{
    FactKey, Finding, Origin, Precision, Readouts, ReplayEvidence, ReplayedRow, Run, Sequence,
};

pub(super) use self::choices::Choices;
use super::options::Options;
use crate::values::{
    Calibration, LimitRequest, ValueComparison, has_scores, join, precision_of_limit,
};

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

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.evidence.findings.clone();
        findings.extend(self.part().map(|(_, finding)| finding));
        findings
    }

    /// If only a random part was replayed, its size: "400 of 9000 tokens".
    pub fn size_of_part(&self) -> Option<String> {
        self.part().map(|(size, _)| size)
    }

    fn part(&self) -> Option<(String, Finding)> {
        part::describe(self.evidence.engine.as_ref()?)
    }

    /// The whole original, if only a random part of it was replayed. A fault that shows without a replay counts anywhere.
    pub fn sampled_whole(&self) -> Option<&'a Run> {
        let engine = self.evidence.engine.as_ref()?;
        engine.sample.as_ref().map(|_| self.original)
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
}

/// The `rows` of `original` that a replay took on, with no values that the engine cannot mirror.
fn replayed_part(original: &Run, rows: &[ReplayedRow]) -> Run {
    let all = original.sequences();
    let mut sequences: Vec<Sequence> = Vec::new();
    for row in rows {
        let Some(mut sequence) = all.get(row.index).cloned() else {
            continue;
        };
        sequence.drop_last(row.left_out);
        if row.processed {
            (sequence.logprobs, sequence.top_logprobs) = (None, None);
            (sequence.logprob_sum, sequence.meaning) = (None, None);
        }
        sequences.push(sequence);
    }
    let mut manifest = original.manifest.clone();
    manifest.blobs.clear();
    if sequences.len() < all.len() || rows.iter().any(|row| row.left_out > 0) {
        let left_out = all.len().saturating_sub(sequences.len()) as u64;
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
