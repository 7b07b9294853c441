//! Runs that try one thing again and again. People stop when one passes, so the last must not be judged alone.

use ledger_schemas::{Change, Class, FactKey, Group, Outcome, Relation, Run};
use ledger_verify::facts::{Classes, compare_facts};

use super::dependencies::strings;

/// Whether `other` is an attempt at what `run` did: no material fact but the seed tells them apart.
pub(super) fn is_attempt_at(
    other: &Run,
    run: &Run,
    baseline: Option<&Run>,
    classes: &Classes,
) -> bool {
    let is_repeat = run
        .manifest
        .links
        .iter()
        .any(|link| link.relation == Relation::Repeats && Some(&link.run) == other.id.as_ref());
    if is_repeat {
        return true;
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
    let was_cut_short = other.manifest.outcome.status.is_failure();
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

/// `attempt` as far as it got. A crash is no reason to fail a later run, but the scores that it left still count.
pub(super) fn as_far_as_it_got(mut attempt: Run) -> Run {
    attempt.manifest.outcome = Outcome::succeeded();
    attempt.manifest.expected_sequences = None;
    attempt.manifest.notes.clear();
    attempt
}

/// Whether `attempt` ended before it had done its work.
pub(super) fn crashed(attempt: &Run) -> bool {
    let manifest = &attempt.manifest;
    manifest.outcome.status.is_failure()
        || manifest.notes.iter().any(|note| note.id == "python-failed")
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
