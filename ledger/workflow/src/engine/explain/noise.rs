//! What an honest run would differ by, and the judge's view of a pass over the survey.

use ledger_engine::kernels::Dtype;
use ledger_schemas::{EngineEvidence, LimitFlags, Precision, Replay, Report, Run, Verdict};
use ledger_verify::{Options, compare, precision_of};

use super::probe::Probe;
use super::survey::{Pass, Survey};
use super::trials::Setup;

/// Another float32 engine differs by up to this size in nats, though rounding alone may give less: it works out its
/// rotary angles in float32, and prints few digits.
const LEAST_NOISE: f64 = 3e-5;

pub struct Noise<'a> {
    survey: &'a Survey,
    /// A replay of the survey, with all but its values.
    blank: Run,
    options: &'a Options<'a>,
    pub precision: Precision,
    /// Whether that precision is a half one that nothing showed.
    pub is_assumed: bool,
    /// The checkpoint's own pass.
    pub reference: Pass,
    /// The size of an honest run's differences from it.
    pub size: f64,
}

fn dtype_of(precision: Precision) -> Dtype {
    match precision {
        Precision::Bfloat16 => Dtype::Bf16,
        Precision::Float16 => Dtype::F16,
        Precision::Float32 | Precision::Float64 => Dtype::F32,
    }
}

impl<'a> Noise<'a> {
    pub fn new(
        survey: &'a Survey,
        blank: Run,
        flags: LimitFlags,
        options: &'a Options<'a>,
        reference: Pass,
    ) -> Self {
        let (precision, is_assumed) = precision_of(&survey.part, flags.dtype);
        Self {
            survey,
            blank,
            options,
            precision,
            is_assumed: is_assumed && precision > Precision::Float32,
            reference,
            size: LEAST_NOISE,
        }
    }

    /// `setup`, in the run's precision.
    pub fn rounding(&self, setup: &Setup) -> Setup {
        Setup {
            rounding: Some(dtype_of(self.precision)),
            ..setup.clone()
        }
    }

    /// The size of the noise on a probe, from a pass and the same pass rounded.
    pub fn between(&self, probe: &Probe<'_>, exact: &Pass, rounded: &Pass) -> f64 {
        probe.distance(exact, rounded).max(LEAST_NOISE)
    }

    /// A replay with these values, and perhaps a calibration pass. It is only ever held in memory.
    pub fn replay(&self, exact: &Pass, rounded: Option<(&Pass, Precision)>) -> Run {
        let mut run = Run {
            readouts: self.survey.readouts(exact),
            ..self.blank.clone()
        };
        if let (Some(replay), Some((rounded, precision))) = (&mut run.replay, rounded) {
            let Replay {
                evidence,
                calibration,
            } = &mut **replay;
            calibration.readouts = self.survey.readouts(rounded);
            evidence
                .engine
                .get_or_insert_with(EngineEvidence::default)
                .rounded_as = Some(precision);
        }
        run
    }

    /// How the run compares with a pass. The derived limit suits most models in float32, so as in `replay`, a
    /// calibration in that precision counts only for a run that is past it.
    pub fn judged(&self, exact: &Pass, rounded: Option<&Pass>) -> (Run, Report) {
        let judge = |rounded: Option<&Pass>| {
            let replay = self.replay(exact, rounded.map(|rounded| (rounded, self.precision)));
            let report = compare(&self.survey.part, &replay, self.options);
            (replay, report)
        };
        if self.precision <= Precision::Float32 {
            let derived = judge(None);
            if is_within_limit(&derived.1) {
                return derived;
            }
        }
        judge(rounded)
    }

    pub fn is_within_limit(&self, exact: &Pass, rounded: &Pass) -> bool {
        is_within_limit(&self.judged(exact, Some(rounded)).1)
    }

    /// The precision whose steps the run's logits show, if that is coarser than it is said to be.
    fn shown_precision(&self) -> Option<Precision> {
        let bare = Run {
            readouts: self.survey.part.readouts.clone(),
            ..Run::default()
        };
        let (shown, is_assumed) = precision_of(&bare, None);
        (!is_assumed && shown > self.precision).then_some(shown)
    }

    pub fn coarser_than_said(&self) -> Option<Dtype> {
        self.shown_precision().map(dtype_of)
    }

    /// Whether the run is an honest one in the precision that it shows, of which `rounded` is a pass.
    pub fn is_noise_of_shown_precision(&self, rounded: &Pass) -> bool {
        self.shown_precision().is_some_and(|precision| {
            let replay = self.replay(&self.reference, Some((rounded, precision)));
            let options = Options {
                dtype: Some(precision),
                ..self.options.clone()
            };
            is_within_limit(&compare(&self.survey.part, &replay, &options))
        })
    }
}

pub fn is_within_limit(report: &Report) -> bool {
    let mut tests = report.limit.iter().flat_map(|limit| &limit.tests);
    report.verdict != Verdict::Invalid && !tests.any(|test| test.exceeded)
}
