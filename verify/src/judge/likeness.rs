//! Whose result a trial of `bisect` gave: A's, B's or neither's.
//!
//! A trial is set up like neither run, so only what came out of it is judged: its values, results and outputs.

use ledger_schemas::{
    Class, Decision, FactKey, Facts, Group, Likeness, Outcome, Recording, Run, Verdict,
};

use super::options::Options;
use super::report::compare;
use crate::values::inspect;

/// The groups of facts that say what came out of a run.
const OF_THE_OUTPUT: [Group; 3] = [Group::Result, Group::Output, Group::Residue];

/// Tells A's result from B's.
pub struct Referee<'a> {
    sides: [Run; 2],
    options: &'a Options<'a>,
    /// Whether A and B agree within noise, so that only equal bits tell them apart.
    is_exact: bool,
    /// The kind of error with which each side's first trial failed, if that side is a failed run.
    errors: [Option<String>; 2],
}

/// What came out of a trial.
pub struct Observed {
    /// Its record.
    pub run: Run,
    /// The last line that its command printed, which names the error if it failed.
    pub last_line: String,
}

impl<'a> Referee<'a> {
    /// A referee for `a` and `b`, or the reason why nothing that they produced tells them apart.
    pub fn new(a: &Run, b: &Run, options: &'a Options<'a>) -> Result<Self, String> {
        let mut referee = Self {
            sides: [a, b].map(|run| captured_part(run.clone())),
            options,
            is_exact: false,
            errors: [None, None],
        };
        let mut has_numbers = true;
        for (letter, side) in ["A", "B"].into_iter().zip(&referee.sides) {
            let alone = compare(side, side, options);
            if alone.verdict == Verdict::Inconclusive {
                return Err(format!(
                    "no trial could be shown to equal {letter} ({})",
                    alone.reason
                ));
            }
            has_numbers &= alone.verdict == Verdict::Identical;
        }

        let mut candidate = referee.sides[1].clone();
        if referee
            .difference(&referee.sides[0], &mut candidate)
            .is_some()
        {
            return Ok(referee);
        }
        referee.is_exact = has_numbers;
        if referee
            .difference(&referee.sides[0], &mut candidate)
            .is_some()
        {
            return Ok(referee);
        }
        Err(match (has_numbers, referee.fault(a)) {
            (true, _) => "A and B gave the same values and results",
            (false, Some(_)) => "A and B are invalid in the same way",
            (false, None) => "A and B recorded no value, result or output that differs",
        }
        .to_owned())
    }

    /// Whether trials are held to equal bits, and not to the noise limit.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Whose result `trial` gave, and if neither's, how it failed or differs from the side at `nearer`.
    pub fn judge(&mut self, trial: &mut Observed, nearer: usize) -> (Likeness, Option<String>) {
        trial.run = captured_part(std::mem::take(&mut trial.run));
        let has_crashed = trial.run.manifest.outcome.status.is_failure();
        let mut differences = [None, None];
        for (side, likeness) in [Likeness::A, Likeness::B].into_iter().enumerate() {
            differences[side] = self.difference(&self.sides[side], &mut trial.run);
            if differences[side].is_some() {
                continue;
            }
            // Half a change often crashes with the same exit code as the crash that is sought.
            let error = error_kind(&trial.last_line);
            if !has_crashed || *self.errors[side].get_or_insert_with(|| error.clone()) == error {
                return (likeness, None);
            }
        }
        let Some(fault) = self.fault(&trial.run) else {
            return (Likeness::Neither, differences[nearer].take());
        };
        let detail = match &trial.run.manifest.outcome.detail {
            Some(how) if has_crashed && trial.last_line.is_empty() => how.clone(),
            Some(how) if has_crashed => format!("{how}, after \"{}\"", trial.last_line),
            _ => fault.message,
        };
        (Likeness::Failed, Some(detail))
    }

    /// Whether two trials gave one result.
    pub fn agree(&self, first: &Observed, second: &mut Observed) -> bool {
        self.difference(&first.run, &mut second.run).is_none()
    }

    /// How the result of `trial` differs from that of `reference`, whose setup it is given.
    fn difference(&self, reference: &Run, trial: &mut Run) -> Option<String> {
        if let Some(fault) = self.fault(reference) {
            let is_same = self.fault(trial).is_some_and(|its| its.kind == fault.kind);
            return (!is_same).then(|| format!("it lacks the recorded fault ({})", fault.message));
        }
        trial.manifest.facts = self.with_setup(&trial.manifest.facts, &reference.manifest.facts);
        name_outputs_as(&reference.manifest.facts, &mut trial.manifest.facts);
        let report = compare(reference, trial, self.options);
        let is_same = if self.is_exact {
            report.verdict == Verdict::Identical
        } else {
            report.decision == Decision::Pass
        };
        (!is_same).then_some(report.reason)
    }

    /// The facts of `own` on what came out, and those of `setup` on all else.
    fn with_setup(&self, own: &Facts, setup: &Facts) -> Facts {
        let mut facts = Facts::default();
        for (source, wants_output) in [(setup, false), (own, true)] {
            for (path, value) in source.seen() {
                if self.is_of_the_output(path) == wants_output {
                    facts.set(path, value.clone());
                }
            }
            for (path, reason) in source.unknown() {
                if self.is_of_the_output(path) == wants_output {
                    facts.set_unknown(path, reason);
                }
            }
        }
        facts
    }

    fn is_of_the_output(&self, path: &str) -> bool {
        let key = FactKey::parse(path).general();
        // These say which of the outputs a recorder looked for.
        let steering = [
            Recording::Version,
            Recording::NewFacts,
            Recording::FilesRead,
        ];
        OF_THE_OUTPUT.iter().any(|group| key.is_in(*group))
            || steering.iter().any(|fact| fact.key() == key)
            || self.options.classes.of(path) == Class::Result
    }

    fn fault(&self, run: &Run) -> Option<Fault> {
        let inspection = inspect(run, &self.options.optional);
        let finding = inspection.fault()?;
        let Outcome {
            exit_code, signal, ..
        } = run.manifest.outcome;
        Some(Fault {
            kind: (finding.id.clone(), finding.path.clone(), exit_code, signal),
            message: finding.message.clone(),
        })
    }
}

/// Why a run is invalid.
struct Fault {
    /// The rule that it breaks, the fact concerned, its exit code and its signal.
    kind: (String, Option<String>, Option<i32>, Option<i32>),
    message: String,
}

/// `run`, as if what was captured of it were all. A difference there is real, and has a cause of its own.
fn captured_part(mut run: Run) -> Run {
    run.manifest.capture_failures.clear();
    run.texts.clear();
    run
}

/// Gives outputs that only have another name than in `reference` that name, so that `--out b.json` is no culprit.
fn name_outputs_as(reference: &Facts, facts: &mut Facts) {
    for group in [Group::OutputFiles, Group::OutputContents] {
        let only_in = |ours: &Facts, theirs: &Facts| -> Vec<String> {
            let names = ours.under(group).map(|(name, _)| name.to_owned());
            names
                .filter(|name| theirs.value(group.key(name)).is_none())
                .collect()
        };
        let (own, wanted) = (only_in(facts, reference), only_in(reference, facts));
        if own.len() != wanted.len() {
            continue;
        }
        for (old, new) in own.into_iter().zip(wanted) {
            if let Some(digest) = facts.remove(group.key(&old)) {
                facts.set(group.key(&new), digest);
            }
            if Recording::FilesRead.list(facts).contains(&old.as_str()) {
                Recording::FilesRead.add(facts, [new]);
            }
        }
    }
}

/// What stays of an error's line from run to run: `ValueError` of `ValueError: row 17 of /tmp/x1`.
fn error_kind(line: &str) -> String {
    let head = line.split(": ").next().unwrap_or_default();
    let last_name = head.rsplit('/').next().unwrap_or_default();
    last_name.chars().filter(|c| c.is_alphabetic()).collect()
}
