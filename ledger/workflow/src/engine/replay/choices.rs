//! Whether each generated token is one that the recorded sampling settings allow.
//!
//! Equal logprobs show that the same model scored the tokens, but not that it chose them.

use ledger_engine::{Output, Sampler};
use ledger_schemas::{
    Cause, Decision, Finding, Origin, PRODUCER_REPLY, Precision, Report, Run, Sampling, Sequence,
    Verdict,
};
use serde_json::{Map, Value};

use super::rows::has_values;

/// Settings that end a sequence or hold back its end, and change no other choice.
const ONLY_ABOUT_LENGTH: [&str; 9] = [
    "ignore_eos",
    "max_new_tokens",
    "max_tokens",
    "min_new_tokens",
    "min_tokens",
    "n",
    "stop",
    "stop_token_ids",
    "eos_token_id",
];

pub struct Choices {
    pub is_own: bool,
    /// The run's own settings, for a run none of whose rows has any.
    shared: Option<Sampling>,
    /// A server applies defaults that no request shows, so what is known of its sampling may be only a part.
    may_be_partial: bool,
}

impl Choices {
    pub fn new(run: &Run, is_own: bool) -> Self {
        let facts = &run.manifest.facts;
        let settings: Map<_, _> = facts
            .under("settings.sampling")
            .map(|(name, value)| (name.to_owned(), value.clone()))
            .collect();
        let rows_have_none = run.sequences().iter().all(|row| row.sampling.is_none());
        let shared = serde_json::from_value(Value::Object(settings))
            .ok()
            .filter(|_| rows_have_none);
        let mut paths = facts
            .seen()
            .map(|(path, _)| path)
            .chain(facts.unknown().map(|(path, _)| path));
        let is_remote =
            run.manifest.producer == PRODUCER_REPLY || paths.any(|path| path.starts_with("server"));
        Self {
            is_own,
            may_be_partial: is_remote || (shared.is_some() && !is_own),
            shared,
        }
    }

    /// The sampler that chose the row's tokens, if it is known, is one that the engine has, and rules any token out.
    pub fn sampler(&self, row: &Sequence) -> Option<Sampler> {
        self.known_sampler(row)
            .filter(|sampler| !sampler.allows_all())
    }

    fn known_sampler(&self, row: &Sequence) -> Option<Sampler> {
        let shared = self
            .shared
            .as_ref()
            .filter(|_| row.origin == Some(Origin::Generated));
        let sampling = row
            .sampling
            .as_deref()
            .or(shared)
            .filter(|_| row.origin != Some(Origin::Forced))?;
        let is_off =
            |value: &Value| value.is_null() || value.as_f64() == Some(0.0) || *value == false;
        let understood = sampling
            .extra
            .iter()
            .all(|(name, value)| is_off(value) || ONLY_ABOUT_LENGTH.contains(&name.as_str()));
        let sampler = Sampler {
            temperature: sampling.temperature?,
            top_k: sampling.top_k.unwrap_or(0) as usize,
            top_p: sampling.top_p.unwrap_or(1.0),
            min_p: sampling.min_p.unwrap_or(0.0),
            presence_penalty: sampling.presence_penalty.unwrap_or(0.0),
            repetition_penalty: sampling.repetition_penalty.unwrap_or(1.0),
        };
        (understood
            && sampler.temperature >= 0.0
            && sampler.top_p > 0.0
            && sampler.repetition_penalty > 0.0)
            .then_some(sampler)
    }

    /// How far, in nats, rounding may carry a token over the edge of what is allowed.
    ///
    /// Two logits decide each edge, so it is twice the worst error that calibration saw. The least is four steps of a
    /// logit between 16 and 32 in a half precision; in float32, far above any error of summation.
    pub fn slack(
        &self,
        precision: Precision,
        exact: &[Option<Output>],
        rounded: Option<&[Option<Output>]>,
    ) -> f32 {
        let least = match precision {
            _ if self.is_own => 1e-4,
            Precision::Bfloat16 => 0.5,
            Precision::Float16 => 0.0625,
            Precision::Float32 | Precision::Float64 => 0.01,
        };
        let pairs = exact
            .iter()
            .flatten()
            .zip(rounded.into_iter().flatten().flatten());
        let errors = pairs.flat_map(|(exact, rounded)| {
            exact
                .logprobs
                .iter()
                .zip(&rounded.logprobs)
                .map(|(a, b)| (a - b).abs())
        });
        errors.fold(least, |slack, error| f32::max(slack, 2.0 * error))
    }

    /// Adds what the check found to the report on these rows, each given with its index and its replay.
    pub fn judge(&self, rows: &[(usize, &Sequence, &Output)], slack: f32, report: &mut Report) {
        let generated = rows
            .iter()
            .filter(|(_, row, _)| row.origin == Some(Origin::Generated) || row.sampling.is_some());
        let (known, unknown): (Vec<_>, Vec<_>) =
            generated.partition(|(_, row, _)| self.known_sampler(row).is_some());
        let tokens: usize = known
            .iter()
            .map(|(_, _, output): &&(_, _, &Output)| output.tokens.len())
            .sum();
        let each = rows.iter().flat_map(|&(index, row, output)| {
            output
                .shortfalls
                .iter()
                .enumerate()
                .map(move |(at, &by)| (index, row, at, by))
        });
        let outside: Vec<_> = each.filter(|&(.., by)| by > slack).collect();
        if !unknown.is_empty() {
            let message = format!(
                "the choice of tokens was not checked in {} sequences, whose sampling settings are unknown or not the engine's",
                unknown.len()
            );
            report
                .findings
                .push(Finding::note("sampling-unchecked", message));
        }

        let mut doubt = None;
        if let Some(&(index, row, at, by)) = outside.iter().max_by(|a, b| a.3.total_cmp(&b.3)) {
            let summary = format!(
                "{} of {tokens} chosen tokens are not allowed by the recorded sampling settings",
                outside.len()
            );
            let evidence = format!(
                "{summary}; the worst, token {at} of {}, misses by {by:.2} nats",
                row.label(index)
            );
            if self.may_be_partial {
                let advice = "the producer may have applied defaults, such as a repetition penalty, that it did not record";
                report
                    .findings
                    .push(Finding::warning("sampling", evidence).advise(advice));
                doubt = Some(summary);
            } else {
                report
                    .findings
                    .push(Finding::failure("sampling", evidence.clone()));
                if worsen(report, Verdict::Drift, summary) {
                    let next_step =
                        "check that the sampler was given these settings, and that nothing edited its output"
                            .to_owned();
                    report.causes.push(Cause {
                        id: "sampling".to_owned(),
                        evidence,
                        facts: Vec::new(),
                        next_step,
                    });
                }
            }
        } else if tokens > 0 {
            report.findings.push(Finding::note(
                "sampling",
                format!("the recorded sampling settings allow all {tokens} chosen tokens"),
            ));
        }

        // The replay was given the tokens, so their being equal shows nothing. Only a greedy choice pins one down.
        let unscored: Vec<_> = rows.iter().filter(|(_, row, _)| !has_values(row)).collect();
        let is_greedy = |row: &Sequence| {
            self.known_sampler(row)
                .is_some_and(|sampler| sampler.temperature == 0.0 || sampler.top_k == 1)
        };
        if unscored.is_empty() {
            return;
        }
        let count = unscored.len();
        match doubt {
            Some(doubt) => worsen(report, Verdict::Inconclusive, doubt),
            None if unscored.iter().all(|(_, row, _)| is_greedy(row)) => {
                let reason = format!(
                    "each token of the {count} sequences that have no logprobs is the model's best choice"
                );
                worsen(report, Verdict::Consistent, reason)
            }
            None => worsen(
                report,
                Verdict::Inconclusive,
                format!("{count} sequences have no raw logprobs to compare, and were not greedy"),
            ),
        };
    }
}

/// Gives the report this verdict unless it has one as bad, and says whether it did.
fn worsen(report: &mut Report, verdict: Verdict, reason: String) -> bool {
    let is_worse = verdict > report.verdict;
    if is_worse {
        let decision = match verdict {
            Verdict::Identical | Verdict::Consistent => Decision::Pass,
            Verdict::Inconclusive => Decision::Unchecked,
            Verdict::Drift | Verdict::Invalid => Decision::Fail,
        };
        (report.verdict, report.reason, report.decision) =
            (verdict, reason, report.decision.max(decision));
    }
    is_worse
}
