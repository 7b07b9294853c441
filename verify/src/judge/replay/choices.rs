//! Whether the recorded sampling settings could have chosen a run's tokens.
//!
//! Equal logprobs show that the same model scored the tokens, but not that it chose them.

use ledger_schemas::{Audit, Cause, Choice, EngineEvidence, Finding, Fit, Precision};

use super::Replay;
use super::audit::Weighed;
use crate::values::{count, has_scores};

/// The exact engine's sampler differs from the check of it by no more than this many nats.
const OWN_SAMPLER_ERROR: f64 = 1e-4;
/// One token in so many may fall short by up to twice what is allowed. The worst error of a long run can exceed the
/// worst that calibration saw.
const TOKENS_PER_STRAY: u64 = 50_000;

/// What was found of the choices. Each text is a verdict's reason.
#[derive(Default)]
pub(in crate::judge) struct Choices {
    /// The tokens could not have been chosen so.
    pub forbidden: Option<String>,
    pub cause: Option<Cause>,
    /// Some sequences have no logprobs, and their tokens do not pin the model down.
    pub unproven: Option<String>,
    /// Some sequences have no logprobs, and their tokens are the model's best, or passed an audit.
    pub proven: Option<String>,
    pub findings: Vec<Finding>,
}

/// Why the recorded settings do not fit.
struct Objection {
    summary: String,
    evidence: String,
}

impl Replay<'_> {
    /// Judges the original's choices of token. If its logprobs drifted, its sampler drew from other probabilities than
    /// the replay's, and no audit applies.
    pub fn choices(&self, dtype: Option<Precision>, values_drifted: bool) -> Choices {
        let mut choices = Choices::default();
        let Some(engine) = &self.evidence.engine else {
            return choices;
        };
        choices.findings.extend(unchecked(engine));
        let audits = if values_drifted {
            &[][..]
        } else {
            &engine.audits
        };
        let weighed: Vec<_> = audits
            .iter()
            .map(|audit| Weighed::new(audit, audits.len()))
            .collect();

        let allowed = allowed_shortfall(engine, self.precision(dtype));
        let objections = [audit_objection(&weighed), self.shortfalls(engine, allowed)];
        let mut objections = objections.into_iter().flatten();
        let mut doubt = None;
        if let Some(mut objection) = objections.next() {
            for other in objections {
                objection.evidence = format!("{}; {}", objection.evidence, other.evidence);
            }
            doubt = object(objection, engine, audits, &mut choices);
        } else {
            choices.findings.extend(all_allowed(engine));
            choices.findings.extend(passed(audits, &weighed));
        }
        self.check_unscored_rows(engine, &weighed, doubt, &mut choices);
        choices
    }

    fn shortfalls(&self, engine: &EngineEvidence, allowed: f64) -> Option<Objection> {
        let mut outside = Vec::new();
        for row in &engine.rows {
            for &(position, nats) in &row.shortfalls {
                if nats.value() > allowed {
                    outside.push((row.index, position, nats.value()));
                }
            }
        }
        let &(index, position, nats) = outside.iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
        let checked = checked_tokens(engine);
        let are_strays = outside.len() as u64 <= checked / TOKENS_PER_STRAY && nats < 2.0 * allowed;
        if are_strays && !engine.exact {
            return None;
        }
        let label = self.original.sequences().get(index)?.label(index);
        let summary = format!(
            "{} of {checked} chosen tokens are not allowed by the recorded sampling settings",
            outside.len()
        );
        let evidence =
            format!("{summary}; the worst, token {position} of {label}, misses by {nats:.2} nats");
        Some(Objection { summary, evidence })
    }

    /// The replay was given the tokens, so their being equal shows nothing. A greedy choice or an audit must.
    fn check_unscored_rows(
        &self,
        engine: &EngineEvidence,
        audits: &[Weighed<'_>],
        doubt: Option<String>,
        choices: &mut Choices,
    ) {
        let (mut greedy, mut audited, mut too_few, mut unknown) = (0, 0, 0, 0);
        for (row, recorded) in engine.rows.iter().zip(self.baseline.sequences()) {
            if row.tokens == 0 || has_scores(recorded) {
                continue;
            }
            let audit = row.audit.and_then(|number| audits.get(number));
            match row.choice {
                Some(Choice::Greedy) => greedy += 1,
                Some(Choice::Random) if audit.is_some_and(Weighed::is_enough) => audited += 1,
                Some(Choice::Random) => too_few += 1,
                Some(Choice::Unknown) | None => unknown += 1,
            }
        }
        let sequences = |number: usize| count(number, "sequence");
        if greedy + audited + too_few + unknown == 0 {
            return;
        }
        if doubt.is_some() {
            choices.unproven = doubt;
        } else if unknown > 0 {
            choices.unproven = Some(format!(
                "{} had no raw logprobs to compare, and no known sampler to check",
                sequences(unknown)
            ));
        } else if too_few > 0 {
            choices.unproven = Some(format!(
                "{} had no raw logprobs to compare, and too little by which to test their sampler",
                sequences(too_few)
            ));
        } else if audited > 0 {
            choices.proven = Some(format!(
                "the recorded sampler could have drawn the {} with no logprobs from this model",
                sequences(greedy + audited)
            ));
        } else {
            choices.proven = Some(format!(
                "in the {} with no logprobs, each token is the model's best choice",
                sequences(greedy)
            ));
        }
    }
}

/// How far, in nats, rounding may carry a token over the edge of what is allowed.
///
/// Two logits decide each edge, so it is twice the worst error that calibration saw. The least is four steps of a
/// logit between 16 and 32 in a half precision; in float32, far above any error of summation.
fn allowed_shortfall(engine: &EngineEvidence, precision: Precision) -> f64 {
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

fn checked_tokens(engine: &EngineEvidence) -> u64 {
    let mut checked = 0;
    for row in &engine.rows {
        if matches!(row.choice, Some(Choice::Greedy | Choice::Random)) {
            checked += row.tokens;
        }
    }
    checked
}

fn unchecked(engine: &EngineEvidence) -> Option<Finding> {
    let choices = engine.rows.iter().map(|row| row.choice);
    let unknown = choices.filter(|&how| how == Some(Choice::Unknown)).count();
    (unknown > 0).then(|| {
        let message = format!(
            "the choice of tokens was not checked in {}, whose sampling settings are unknown or not the engine's",
            count(unknown, "sequence")
        );
        Finding::note("sampling-unchecked", message)
    })
}

fn all_allowed(engine: &EngineEvidence) -> Option<Finding> {
    let checked = checked_tokens(engine);
    let message = format!("the recorded sampling settings allow all {checked} chosen tokens");
    (checked > 0).then(|| Finding::note("sampling", message))
}

/// What the audits that had enough tokens could have missed.
fn passed(audits: &[Audit], weighed: &[Weighed<'_>]) -> Option<Finding> {
    let (mut tokens, mut temperature, mut penalty) = (0, 0.0_f64, 0.0_f64);
    for (audit, weighed) in audits.iter().zip(weighed) {
        if weighed.is_enough() {
            tokens += audit.depth.tokens;
            temperature = temperature.max(weighed.temperature_resolution());
            penalty = penalty.max(weighed.penalty_resolution());
        }
    }
    /// Engines take no larger presence penalty.
    const LARGEST_PENALTY: f64 = 2.0;
    let penalty = if penalty < LARGEST_PENALTY {
        format!("a presence penalty off by {penalty:.2}")
    } else {
        "any penalty".to_owned()
    };
    let message = format!(
        "{tokens} tokens fall as the recorded sampler would draw them; so many could hide a temperature off by {:.0}%, {penalty}, or slightly different weights",
        temperature * 100.0
    );
    (tokens > 0).then(|| Finding::note("audit", message))
}

fn audit_objection(audits: &[Weighed<'_>]) -> Option<Objection> {
    let evidence = audits.iter().find_map(Weighed::objection)?;
    let summary = format!("the tokens do not fit the recorded sampler: {evidence}");
    Some(Objection { summary, evidence })
}

/// Makes the objection a cause of drift. If something unrecorded may explain it, returns it as a doubt instead.
fn object(
    objection: Objection,
    engine: &EngineEvidence,
    audits: &[Audit],
    choices: &mut Choices,
) -> Option<String> {
    let Objection {
        summary,
        mut evidence,
    } = objection;
    // A fit that contradicts the record comes before one that only adds to it.
    let fits = audits.iter().filter_map(|audit| audit.fit.as_ref());
    let fit = fits.max_by(|a, b| {
        a.unrecorded
            .cmp(&b.unrecorded)
            .reverse()
            .then(a.nats.total_cmp(&b.nats))
    });
    if let Some(fit) = fit {
        evidence = format!(
            "the tokens fit better with {}: {evidence}",
            fit.settings.join(" and ")
        );
    }
    if let Some(excuse) = excuse(engine, fit) {
        let finding = Finding::warning("sampling", evidence).advise(excuse);
        choices.findings.push(finding);
        return Some(summary);
    }
    let finding = Finding::failure("sampling", evidence.clone());
    choices.findings.push(finding);
    choices.forbidden = Some(summary);
    choices.cause = Some(Cause {
        id: "sampling".to_owned(),
        evidence,
        facts: Vec::new(),
        next_step: "check that the sampler was given these settings, this model and these prompts, and that nothing edited its output".to_owned(),
    });
    None
}

fn excuse(engine: &EngineEvidence, fit: Option<&Fit>) -> Option<String> {
    if let Some(quantised) = &engine.quantised_activations {
        return Some(format!("{}, which may explain it", quantised.why));
    }
    let excuse = match fit {
        Some(fit) if fit.unrecorded => {
            "the record is silent on that, so it may be the producer's default; record every sampling setting"
        }
        None if engine.sampling_may_be_partial => {
            "the producer may have applied defaults, such as a repetition penalty, that it did not record"
        }
        _ => return None,
    };
    Some(excuse.to_owned())
}
