//! Runs that try one thing again and again. People stop when one passes, so the last must not be judged alone.
//!
//! Where one attempt leaves a result undecided, the graded rows of all are pooled by question. All are shown.
//!
//! A material change starts afresh. A crash counts only by the scores that it left. Runs with other seeds do not count
//! against one with the baseline's seed. Making a run the baseline settles the attempts before it, unless one was
//! invalid.

use ledger_schemas::{
    Attempt, Change, Class, Decision, Digest, FactKey, Finding, GatedRun, Group, Level,
    MetricFinding, Outcome, Readouts, Relation, Report, Results, Run,
};
use ledger_verify::facts::{Classes, compare_facts, side};

use super::advice::baseline_command;
use super::dependencies::strings;
use super::error::ReviewError;
use super::judgement::{Judge, add, leave_unchecked};
use super::rules;
use super::selection::{crashed, is_same};

/// What the other attempts at a run add to the judgement on it.
#[derive(Default)]
pub(super) struct Attempts {
    shown: Vec<Attempt>,
    findings: Vec<Finding>,
    /// The results of those that ran to their end, and that no chosen baseline has settled.
    complete: Vec<Run>,
    is_any_undecided: bool,
}

impl Attempts {
    /// The id of each attempt that was judged.
    pub fn ids(&self) -> impl Iterator<Item = &Option<Digest>> {
        self.shown.iter().map(|attempt| &attempt.run.id)
    }

    /// Judges the attempts together with `run`, which has its values.
    ///
    /// Returns it with the graded rows of every attempt, where some alone are too few to decide a result.
    pub fn pool_with(&mut self, judge: &Judge, run: &Run, baseline: Option<&Run>) -> Option<Run> {
        if self.complete.is_empty() {
            return None;
        }
        let all: Vec<&Run> = std::iter::once(run).chain(&self.complete).collect();
        self.findings
            .extend(rules::pooled(&all, baseline, &judge.rules));
        let baseline = baseline.filter(|baseline| !is_same(baseline, run))?;
        if !self.is_any_undecided && !is_undecided(&judge.comparison(run, baseline)) {
            return None;
        }
        let message = format!(
            "its results were pooled with those of the other attempts, {} in all",
            all.len()
        );
        self.findings.push(Finding::note("pooled", message));
        Some(pool(run, &self.complete))
    }

    pub fn add_to(self, gated: &mut GatedRun) {
        for finding in self.findings {
            match finding.level {
                Level::Warning => leave_unchecked(gated, finding),
                Level::Failure | Level::Note => add(gated, [finding]),
            }
        }
        gated.attempts = self.shown;
    }
}

/// How one attempt fared alone.
enum Showing {
    /// It holds, in these words.
    Holds(String),
    Invalid(Finding),
    /// It fails against the baseline, or cannot be compared with it.
    Disagrees(Decision, String),
    /// Its graded rows are too few to tell.
    Undecided(String),
}

/// Judges `others`, which are attempts at what `run` did. None may fail alone. `run` need not have its values.
///
/// If the branch `chose_baseline`, the attempts before that run need only be valid: someone picked among them, and said why.
pub(super) fn judge(
    judge: &Judge,
    run: &Run,
    others: &[&Run],
    baseline: Option<&Run>,
    chose_baseline: bool,
) -> Result<Attempts, ReviewError> {
    let mut attempts = Attempts::default();
    for &other in others {
        let Some(id) = &other.id else {
            continue;
        };
        let attempt = judge.snapshot.records.open(id)?;
        let is_partial = crashed(&attempt) || !attempt.manifest.capture_failures.is_empty();
        if is_partial && attempt.readouts == Readouts::default() && attempt.results.is_empty() {
            continue;
        }
        let is_settled = chose_baseline
            && baseline.is_some_and(|baseline| other.manifest.saved <= baseline.manifest.saved);
        let to_agree_with = baseline.filter(|_| !is_settled);
        let shown = side(&attempt);
        let showing = if is_partial {
            judge_partial(judge, attempt, to_agree_with)
        } else {
            let showing = judge_one(judge, &attempt, to_agree_with);
            attempts
                .complete
                .extend((!is_settled).then(|| only_results(attempt)));
            showing
        };
        attempts.is_any_undecided |= matches!(showing, Showing::Undecided(_));
        attempts
            .findings
            .extend(showing.finding(&other.label, judge.name, run));
        let (decision, reason) = showing.summary();
        attempts.shown.push(Attempt {
            run: shown,
            decision,
            reason,
        });
    }
    Ok(attempts)
}

fn judge_one(judge: &Judge, attempt: &Run, baseline: Option<&Run>) -> Showing {
    let mut findings = judge.validity(attempt).findings.into_iter();
    if let Some(fault) = findings.find(|finding| finding.level == Level::Failure) {
        return Showing::Invalid(fault);
    }
    let Some(baseline) = baseline else {
        return Showing::Holds("valid".to_owned());
    };
    let report = judge.comparison(attempt, baseline);
    let reason = format!("{}: {}", report.verdict.name(), report.reason);
    match report.decision {
        Decision::Pass => Showing::Holds(reason),
        _ if is_undecided(&report) && matches!(attempt.readouts, Readouts::Held(_)) => {
            Showing::Undecided(reason)
        }
        decision => Showing::Disagrees(decision, reason),
    }
}

/// A crash is no reason to fail a later run, but the scores that it left still count.
fn judge_partial(judge: &Judge, mut attempt: Run, baseline: Option<&Run>) -> Showing {
    attempt.manifest.outcome = Outcome::succeeded();
    attempt.manifest.expected_sequences = None;
    attempt.manifest.notes.clear();
    // An aggregate of some of the rows says nothing.
    let aggregates: Vec<FactKey> = attempt
        .manifest
        .facts
        .under(Group::Result)
        .map(|(name, _)| Group::Result.key(name))
        .collect();
    let has_every_row =
        baseline.is_some_and(|baseline| attempt.sequences().len() >= baseline.sequences().len());
    for key in aggregates.iter().filter(|_| !has_every_row) {
        attempt.manifest.facts.remove(key);
    }
    match judge_one(judge, &attempt, baseline) {
        Showing::Disagrees(Decision::Unchecked, _) | Showing::Undecided(_) => {
            Showing::Holds("cut short, with no drift in what it left".to_owned())
        }
        showing => showing,
    }
}

fn is_undecided(report: &Report) -> bool {
    report.decision == Decision::Unchecked
        && report
            .metrics
            .iter()
            .any(|metric| metric.finding == MetricFinding::Undecided)
}

impl Showing {
    /// What this showing of the attempt `label` means for `run`, whose name is `name`.
    fn finding(&self, label: &str, name: &str, run: &Run) -> Option<Finding> {
        let which =
            format!("the attempt {label}, which differs from this run in no material fact,");
        match self {
            Self::Holds(_) | Self::Undecided(_) => None,
            Self::Invalid(fault) => {
                let failure =
                    Finding::failure(&fault.id, format!("{which} is invalid: {}", fault.message));
                Some(failure.advise(
                    "The fault comes and goes: find it and mend it, and then record the run again.",
                ))
            }
            Self::Disagrees(decision, reason) => {
                let message = format!("{which} does not agree with the baseline ({reason})");
                let finding = match decision {
                    Decision::Fail => Finding::failure("attempts", message),
                    Decision::Unchecked | Decision::Pass => Finding::warning("attempts", message),
                };
                let accept = baseline_command(name, run.id.as_ref(), true);
                Some(finding.advise(format!("A lucky run does not undo it. Find what varies and mend that, or say why this run is the true one: {accept}")))
            }
        }
    }

    fn summary(self) -> (Decision, String) {
        match self {
            Self::Holds(reason) => (Decision::Pass, reason),
            Self::Invalid(fault) => (Decision::Fail, fault.message),
            Self::Disagrees(decision, reason) => (decision, reason),
            Self::Undecided(reason) => (Decision::Unchecked, reason),
        }
    }
}

/// `attempt` without its logprobs and texts, which pooling does not need and which may be large.
fn only_results(mut attempt: Run) -> Run {
    // A file with no logprobs keeps its graded rows among its sequences.
    let mut is_result = Results::among(attempt.sequences()).into_iter();
    if let Readouts::Held(sequences) = &mut attempt.readouts {
        sequences.retain(|_| is_result.next() == Some(true));
        sequences.shrink_to_fit();
    }
    attempt.texts.clear();
    attempt.repeats.clear();
    attempt
}

/// `run`, with the graded rows of `others` as further samples of the same questions, and the mean of each aggregate.
fn pool(run: &Run, others: &[Run]) -> Run {
    let mut pooled = run.clone();
    for other in others {
        let rows = pooled
            .results
            .tables
            .values()
            .flatten()
            .map(|row| row.sample);
        let last_sample = rows
            .chain(pooled.sequences().iter().map(|sequence| sequence.sample))
            .max();
        let offset = last_sample.map_or(0, |last| last.saturating_add(1));
        for (table, rows) in &other.results.tables {
            for mut row in rows.iter().cloned() {
                row.sample = row.sample.saturating_add(offset);
                pooled
                    .results
                    .tables
                    .entry(table.clone())
                    .or_default()
                    .push(row);
            }
        }
        if let Readouts::Held(sequences) = &mut pooled.readouts {
            for mut sequence in other.sequences().iter().cloned() {
                sequence.sample = sequence.sample.saturating_add(offset);
                sequences.push(sequence);
            }
        }
    }
    for (name, own) in run.manifest.facts.under(Group::Result) {
        let key = Group::Result.key(name);
        let values = std::iter::once(Some(own))
            .chain(others.iter().map(|other| other.manifest.facts.value(&key)));
        let numbers: Option<Vec<f64>> = values.map(|value| value?.as_f64()).collect();
        if let Some(numbers) =
            numbers.filter(|numbers| numbers.iter().any(|number| *number != numbers[0]))
        {
            pooled
                .manifest
                .facts
                .set(key, numbers.iter().sum::<f64>() / numbers.len() as f64);
        }
    }
    pooled
}

/// Whether `other` is an attempt at what `run` did: no material fact but the seed tells them apart.
pub(super) fn is_attempt_at(
    other: &Run,
    run: &Run,
    baseline: Option<&Run>,
    classes: &Classes,
) -> bool {
    let mut links = run.manifest.links.iter();
    let link = links.find(|link| Some(&link.run) == other.id.as_ref());
    match link.map(|link| link.relation) {
        Some(Relation::Repeats) => return true,
        // The run holds its earlier parts' rows, but for those made again, which must not hide a NaN.
        Some(Relation::Resumes) => {
            let readouts = other.manifest.readouts.as_ref();
            return readouts.is_some_and(|readouts| readouts.non_finite > 0);
        }
        _ => {}
    }
    // An imported file does not show what was changed before it was made.
    if run.manifest.imported
        || other.manifest.imported
        || run.manifest.shard != other.manifest.shard
    {
        return false;
    }
    // The baseline's own seed was not picked for its luck.
    if seed(other) != seed(run) && baseline.is_some_and(|baseline| seed(baseline) == seed(run)) {
        return false;
    }
    let was_cut_short = crashed(other);
    let changes = compare_facts(other, run, classes).changes;
    // A run that crashed lacks the facts of all that it never came to use.
    !changes
        .iter()
        .any(|change| is_other_setup(change) && !(was_cut_short && change.a.is_null()))
}

fn seed(run: &Run) -> Option<&str> {
    run.manifest.facts.text(FactKey::Seed)
}

/// Whether `change` makes two runs different experiments.
fn is_other_setup(change: &Change) -> bool {
    let key = FactKey::parse(&change.path);
    match change.class {
        // What came out is the very thing that attempts differ in.
        Class::Result => false,
        // A commit or an edit to a README between two attempts changes these, and no file that ran.
        _ if key.is_in(Group::Git) => false,
        // A run's own output may be what the next one finds. Any other new file makes the earlier run stale.
        _ if key == FactKey::AbsentInputs || key.is_in(Group::InputListed) => false,
        // Sampled tokens may be fed back as prompts, and what was not understood may be an outcome.
        _ if key == FactKey::Prompts || key.is_in(Group::Residue) => false,
        Class::Settings if key == FactKey::Command => {
            without_seeds(&change.a) != without_seeds(&change.b)
        }
        Class::Settings => !names_seed(&change.path),
        class => class.is_material(),
    }
}

fn names_seed(text: &str) -> bool {
    text.to_lowercase().contains("seed")
}

/// The words of a command, without the numbers that `--seed 3` and `seed=3` give.
fn without_seeds(command: &serde_json::Value) -> Vec<String> {
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    let mut words: Vec<String> = Vec::new();
    for word in strings(Some(command)) {
        let is_in_one_word = word
            .split_once('=')
            .is_some_and(|(name, value)| names_seed(name) && is_number(value));
        if is_number(&word)
            && words
                .last()
                .is_some_and(|flag| flag.starts_with('-') && names_seed(flag))
        {
            words.pop();
        } else if !is_in_one_word {
            words.push(word);
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_number_is_taken_for_a_seed() {
        let plain = without_seeds(&json!(["eval", "--n", "3"]));
        assert_eq!(
            without_seeds(&json!(["eval", "--seed", "7", "--n", "3"])),
            plain
        );
        assert_eq!(
            without_seeds(&json!(["eval", "--n", "3", "gen.seed=7"])),
            plain
        );
        assert_ne!(
            without_seeds(&json!(["eval", "--n", "3", "--seed-file", "a"])),
            plain
        );
    }
}
