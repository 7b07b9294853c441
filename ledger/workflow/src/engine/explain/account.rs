//! Puts the search's outcome into words: what explains the run, where to look, and what does not.

use std::collections::BTreeMap;

use ledger_schemas::{
    Change, Diagnosis, Explanation, ExplanationStatus, FactKey, Group, Report, Run, Unseen,
};
use ledger_verify::render::figure;
use serde_json::{Map, Value};

use super::candidate::Part;
use super::claims::Examined;
use super::hypotheses::{ALL, Hypothesis};
use super::noise::Noise;
use super::search::{Found, Tried};

/// An effect under this part of the noise's size cannot be seen.
const VISIBLE: f64 = 0.5;
/// A fitted value's interval reaches this many standard errors to each side.
const INTERVAL_ERRORS: f64 = 2.0;
/// An inexact guess is of the size of the run's differences within this factor.
const LIKE_SIZE: f64 = 1.5;
/// Parts of the names of the packages that compute a model.
const ENGINES: [&str; 7] = [
    "vllm",
    "transformers",
    "sglang",
    "llama",
    "peft",
    "flash",
    "torch",
];

pub struct Account<'a> {
    pub original: &'a Run,
    /// The facts in which it differs from its name's baseline.
    pub changes: Vec<Change>,
    pub noise: &'a Noise<'a>,
    /// On the survey and the checkpoint's own model.
    pub before: &'a Report,
}

impl Account<'_> {
    pub fn diagnosis(&self, claims: &[Examined], singles: &Found) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        for (rank, claim) in claims.iter().enumerate() {
            let after = self.noise.judged(&claim.pass, None).1;
            diagnosis.explanations.push(self.explanation(claim, &after));
            if rank == 0 {
                diagnosis.explained_detail = Some(after.detail);
            }
        }
        let is_reproduced = claims
            .iter()
            .any(|claim| claim.status == Some(ExplanationStatus::Reproduces));
        for hypothesis in ALL {
            let mut parts = claims.iter().flat_map(|claim| &claim.candidate.parts);
            if !is_reproduced && !parts.any(|part| part.hypothesis.id == hypothesis.id) {
                self.dismiss(hypothesis, singles, &mut diagnosis);
            }
        }
        diagnosis
    }

    fn explanation(&self, claim: &Examined, after: &Report) -> Explanation {
        let (mut sentences, mut parameters) = (Vec::new(), Map::new());
        let (mut facts, mut advice, mut intervals) = (Vec::new(), Vec::new(), BTreeMap::new());
        for part in &claim.candidate.parts {
            let (sentence, Value::Object(own)) = part.guess.describe(part.value) else {
                unreachable!("a guess describes itself as an object");
            };
            sentences.push(sentence);
            intervals
                .extend(interval(part).map(|interval| (part.hypothesis.id.to_owned(), interval)));
            for (key, value) in own {
                let is_taken = parameters.contains_key(&key);
                parameters.insert(
                    if is_taken {
                        format!("{}.{key}", part.hypothesis.id)
                    } else {
                        key
                    },
                    value,
                );
            }
            facts.extend(self.suspects(part.hypothesis));
            advice.push(part.hypothesis.advice);
        }
        facts.dedup();

        let [mean_before, mean_after] =
            [self.before, after].map(|report| report.numbers.mean_abs_delta.unwrap_or(0.0));
        let (before, it) = (
            figure(mean_before),
            if sentences.len() > 1 { "both" } else { "it" },
        );
        let mut summary = sentences.join(", and ");
        summary += &if claim.matched.fraction > 0.0 && mean_after < mean_before {
            format!(
                "; with {it}, the mean difference falls from {before} to {}",
                figure(mean_after)
            )
        } else {
            let correlation = figure(claim.matched.correlation);
            format!(
                "; such rounding does not repeat, but gives differences of this size, and they correlate at {correlation}"
            )
        };
        if !claim.competitors.is_empty() {
            summary += &format!(
                "; these tokens cannot tell it from {}",
                claim.competitors.join(" or ")
            );
        }
        Explanation {
            id: claim.candidate.id(),
            status: claim.status.unwrap_or(ExplanationStatus::Partly),
            parameters,
            intervals,
            summary,
            mean_before,
            mean_after,
            slope: claim.slope.value,
            slope_error: claim.slope.error,
            facts,
            next_step: advice.join("; "),
        }
    }

    /// The facts to look at: changed ones that bear on the hypothesis, else changed engines, else the run's own.
    fn suspects(&self, hypothesis: &Hypothesis) -> Vec<String> {
        let mentions = |words: &[&str], path: &str| {
            words.iter().any(|word| path.to_lowercase().contains(word))
        };
        let changed = |keep: &dyn Fn(&str) -> bool| -> Vec<String> {
            let changes = self.changes.iter().filter(|change| keep(&change.path));
            changes
                .map(|change| {
                    format!(
                        "{}: {} → {}",
                        change.path,
                        shown(&change.a),
                        shown(&change.b)
                    )
                })
                .collect()
        };
        let is_in = |group, path: &str| FactKey::parse(path).general().is_in(group);
        let mut suspects = changed(&|path| mentions(hypothesis.settings, path));
        suspects.extend(changed(&|path| {
            is_in(Group::Packages, path) && mentions(&ENGINES, path)
        }));
        if suspects.is_empty() {
            suspects = changed(&|_| true);
        }
        if suspects.is_empty() {
            for (path, value) in self.original.manifest.facts.seen() {
                if mentions(hypothesis.settings, path)
                    && !is_in(Group::ModelFiles, path)
                    && !is_in(Group::Packages, path)
                {
                    suspects.push(format!("{path} = {}", shown(value)));
                }
            }
        }
        suspects
    }

    /// Lists a hypothesis that is not claimed as ruled out, as unseen, or in part as each.
    fn dismiss(&self, hypothesis: &Hypothesis, found: &Found, diagnosis: &mut Diagnosis) {
        let id = hypothesis.id.to_owned();
        let mut unseen = |why: String| {
            diagnosis.unseen.push(Unseen {
                id: id.clone(),
                why,
            })
        };
        if !found.finished.contains(&hypothesis.id) {
            return unseen(
                "the search reached its limit of work before it had tried this".to_owned(),
            );
        }
        let tried = found
            .tried
            .iter()
            .filter(|tried| tried.first.0.hypothesis.id == id);
        let (hidden, visible): (Vec<_>, Vec<_>) =
            tried.partition(|tried| tried.first.1 < VISIBLE * self.noise.size);
        let sentence = |tried: &Tried| tried.first.0.guess.describe(tried.first.0.value).0;
        let is_like_size = |tried: &&&Tried| {
            (LIKE_SIZE.recip()..LIKE_SIZE).contains(&tried.matched.size_ratio(self.noise.size))
        };
        if hypothesis.is_inexact && visible.iter().any(|tried| is_like_size(&tried)) {
            return unseen("some schemes give differences of this size, but only the very same one would match".to_owned());
        }
        if let Some(largest) = hidden
            .iter()
            .filter(|tried| tried.first.1 > 0.0)
            .max_by(|a, b| a.first.1.total_cmp(&b.first.1))
        {
            unseen(format!(
                "{} noise would hide it if {}",
                self.noise.precision,
                sentence(largest)
            ));
        }
        if !visible.is_empty() {
            diagnosis.ruled_out.push(id);
        }
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::Null => "(none)".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Where a fitted value may lie.
fn interval(part: &Part) -> Option<[f64; 2]> {
    let dial = part.guess.dial()?;
    let ends = [-1.0, 1.0]
        .map(|side| dial.value(dial.coordinate(part.value) + side * INTERVAL_ERRORS * part.error));
    Some([ends[0].min(ends[1]), ends[0].max(ends[1])]).filter(|ends| ends[1].is_finite())
}
