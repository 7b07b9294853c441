//! From the trials of `bisect` to its report.

use std::collections::BTreeSet;

use ledger_schemas::{
    BisectOutcome, BisectReport, Change, Class, Culprit, FactKey, Finding, Group, Likeness, Report,
    Trial, Verdict,
};

use super::decision::plain_decision;
use crate::values::{count, some_of};

/// Facts that only restate a change of files, of the seed or of packages.
const RESTATING: [Group; 4] = [Group::Git, Group::Locks, Group::SetByLedger, Group::Residue];

/// What the trials showed.
#[derive(Clone, Debug, PartialEq)]
pub enum Conclusion {
    /// These changes turn A into B.
    Found {
        /// The index of each, and what the others give without it.
        culprits: Vec<(usize, Likeness)>,
        /// What all the other changes give, without any culprit.
        rest: Likeness,
    },
    /// Nothing was run, for this reason.
    NoDifference(String),
    /// The last trial disagrees with an earlier one that made the same changes.
    DoesNotRepeat,
    /// The last trial made none of the changes or all, and did not give that side's result.
    NotReproduced,
}

/// All that `bisect` did.
#[derive(Clone, Debug)]
pub struct Search {
    /// What could be varied.
    pub changes: Vec<Change>,
    /// The runs of the command.
    pub trials: Vec<Trial>,
    /// What they showed.
    pub conclusion: Conclusion,
    /// Whether they were held to equal bits.
    pub is_exact: bool,
    /// Whether each had its own environment built.
    pub is_synced: bool,
    /// What could not be restored.
    pub findings: Vec<Finding>,
}

/// The report on a `search` between the two runs of `comparison`.
pub fn conclude(comparison: Report, search: Search) -> BisectReport {
    let mut findings = search.findings.clone();
    let (mut culprits, mut not_varied) = (Vec::new(), Vec::new());
    let (outcome, reason) = match &search.conclusion {
        Conclusion::Found {
            culprits: found,
            rest,
        } => {
            for &(index, without) in found {
                let change = search.changes[index].clone();
                culprits.push(Culprit { change, without });
            }
            findings.extend(other_changes_matter(*rest));
            (BisectOutcome::Found, found_reason(&culprits, &search))
        }
        Conclusion::NoDifference(why) => (
            BisectOutcome::NoDifference,
            format!("{why}, so there is nothing to bisect"),
        ),
        Conclusion::DoesNotRepeat => {
            findings.push(advice_on_repeating(&search));
            (BisectOutcome::DoesNotRepeat, unrepeatable_reason(&search))
        }
        Conclusion::NotReproduced => {
            not_varied = unvaried(&comparison, &search.changes);
            findings.push(advice_on_reproducing(&not_varied, &search));
            (BisectOutcome::NotReproduced, unreproduced_reason(&search))
        }
    };
    if search.is_exact {
        let message = "A and B differ within noise, so each trial was held to equal bits";
        findings.push(Finding::note("exact", message));
    }
    let (verdict, decision) = match outcome {
        BisectOutcome::Found | BisectOutcome::NoDifference => {
            (comparison.verdict, comparison.decision)
        }
        BisectOutcome::DoesNotRepeat | BisectOutcome::NotReproduced => {
            (Verdict::Inconclusive, plain_decision(Verdict::Inconclusive))
        }
    };
    BisectReport {
        verdict,
        reason,
        decision,
        outcome,
        culprits,
        changes: search.changes,
        not_varied,
        trials: search.trials,
        findings,
        comparison,
    }
}

fn found_reason(culprits: &[Culprit], search: &Search) -> String {
    let paths = some_of(culprits.iter().map(|culprit| culprit.change.path.clone()));
    let (changes, runs) = (search.changes.len(), search.trials.len());
    let verb = match culprits {
        [_] => "turns",
        _ => "together turn",
    };
    format!(
        "{} of {} {verb} A into B: {paths} ({})",
        culprits.len(),
        count(changes, "change"),
        count(runs, "run")
    )
}

fn other_changes_matter(rest: Likeness) -> Option<Finding> {
    let message = match rest {
        Likeness::A => {
            return Some(Finding::note(
                "undone",
                "B with only that undone gives A's result",
            ));
        }
        // The other changes may need a culprit in order to run.
        Likeness::Failed => return None,
        Likeness::B => "the other changes give B's result too, so there is a second cause",
        Likeness::Neither => "the other changes, made without it, also move A's result",
    };
    let advice = "Undo the culprit, record the run again, and bisect A and that run.";
    Some(Finding::warning("other-changes", message).advise(advice))
}

/// Completes "with …", for the last trial.
fn last_changes(search: &Search) -> String {
    match search.trials.last().map_or(0, |trial| trial.changes.len()) {
        0 => "none of B's changes".to_owned(),
        all if all == search.changes.len() => "all of B's changes".to_owned(),
        some => format!("the same {}", count(some, "change")),
    }
}

fn unrepeatable_reason(search: &Search) -> String {
    format!(
        "the command does not repeat: two runs with {} gave different results, so no change can be blamed",
        last_changes(search)
    )
}

fn advice_on_repeating(search: &Search) -> Finding {
    let message = if search.is_exact {
        "A and B may differ by nothing but the command's own noise"
    } else {
        "A and B may differ by chance alone"
    };
    Finding::warning("does-not-repeat", message).advise(
        "Seed what it draws from $LEDGER_SEED, and check it with `ledger record --repeat 3 --deterministic`.",
    )
}

fn unreproduced_reason(search: &Search) -> String {
    let Some(last) = search.trials.last() else {
        return String::new();
    };
    let is_of_a = last.changes.is_empty() && last.gave != Likeness::A;
    let letter = if is_of_a { "A" } else { "B" };
    let detail = last.detail.as_ref().map(|detail| format!(" ({detail})"));
    format!(
        "{letter} cannot be made again here: with {}, the command {}{}",
        if is_of_a {
            "A's files and settings"
        } else {
            "B's files and settings"
        },
        last.gave.phrase(),
        detail.unwrap_or_default()
    )
}

fn advice_on_reproducing(not_varied: &[Change], search: &Search) -> Finding {
    let is_package = |change: &Change| {
        FactKey::parse(&change.path)
            .general()
            .is_in(Group::Packages)
    };
    let has_failed = search
        .trials
        .last()
        .is_some_and(|trial| trial.gave == Likeness::Failed);
    let (message, advice) = if !search.is_synced && not_varied.iter().any(is_package) {
        (
            "the packages of A and B differ, and every trial used those that are installed now",
            "Pass --sync, which builds each trial's environment with uv.",
        )
    } else if has_failed && !search.is_synced {
        (
            "the command may need packages or files that are not here",
            "`ledger rerun` shows its whole output. In a uv project, --sync builds its environment.",
        )
    } else if has_failed {
        (
            "the command may need files that are not here",
            "`ledger rerun --sync` shows its whole output.",
        )
    } else {
        (
            "the result depends on something that was not restored, such as a file outside git, a model, a server or this machine",
            "`ledger rerun` lists what differs from the record. Put that back as it was, or commit it.",
        )
    };
    Finding::warning("not-reproduced", message).advise(advice)
}

/// The facts that differ between A and B, and that may be a cause which no trial set.
fn unvaried(comparison: &Report, varied: &[Change]) -> Vec<Change> {
    let varied: BTreeSet<&str> = varied.iter().map(|change| change.path.as_str()).collect();
    let mut unvaried = Vec::new();
    for change in &comparison.changes {
        let key = FactKey::parse(&change.path).general();
        let may_be_cause = key.is_in(Group::Packages)
            || change.class.is_material() && change.class != Class::Result;
        let restates = matches!(key, FactKey::Runner | FactKey::RunnerDigest)
            || RESTATING.iter().any(|group| key.is_in(*group));
        if may_be_cause && !restates && !varied.contains(change.path.as_str()) {
            unvaried.push(change.clone());
        }
    }
    unvaried
}
