//! The table of verdicts on two runs. The first row that applies is the verdict.

use ledger_schemas::{FactKey, Group, LimitKind, Run, Verdict};

use super::case::{Case, SIDES};
use super::diagnosis::reproduced;
use super::gate::gap;
use crate::render::figure;
use crate::results::Values;
use crate::values::{DivergenceKind, Inspection, Pair, count, is_metric, some_of};

/// Generations that diverge are judged on what precedes that, if it is this many tokens or half of them all.
const ENOUGH_TOKENS: u64 = 32;
pub(super) const ENOUGH_COVERAGE: f64 = 0.5;

/// Gives the reason, if the row applies.
type Row = fn(&Case<'_>) -> Option<String>;

const TABLE: &[(Verdict, Row)] = &[
    (Verdict::Invalid, invalid_side),
    (Verdict::Drift, other_inputs),
    (Verdict::Drift, past_limit),
    (Verdict::Drift, reproduced),
    (Verdict::Drift, inexact_replay),
    (Verdict::Drift, other_outputs),
    (Verdict::Drift, |case| case.choices.forbidden.clone()),
    (Verdict::Drift, |case| case.results.moved.clone()),
    (Verdict::Drift, other_facts_alone),
    (Verdict::Inconclusive, |case| case.doubt.clone()),
    (Verdict::Inconclusive, unseen_values),
    (Verdict::Inconclusive, one_sided),
    (Verdict::Inconclusive, unmatched_sequences),
    (Verdict::Inconclusive, lost_sequences),
    (Verdict::Inconclusive, |case| case.results.undecided.clone()),
    (Verdict::Inconclusive, unexplained_divergences),
    (Verdict::Inconclusive, |case| case.choices.unproven.clone()),
    (Verdict::Inconclusive, too_little),
    (Verdict::Inconclusive, changed_residue),
    (Verdict::Consistent, |case| case.results.noise.clone()),
    (Verdict::Consistent, same_facts_alone),
    (Verdict::Consistent, within_limit),
    (Verdict::Consistent, |case| case.choices.proven.clone()),
    (Verdict::Consistent, equal_part),
];

/// The verdict, and the reason for it.
pub(super) fn verdict(case: &Case<'_>) -> (Verdict, String) {
    for (verdict, row) in TABLE {
        if let Some(reason) = row(case) {
            return (*verdict, reason);
        }
    }
    (
        Verdict::Identical,
        format!("no difference in {}", compared(case).join(", ")),
    )
}

/// "512 values", "4 outputs": each kind of thing that was compared.
fn compared(case: &Case<'_>) -> Vec<String> {
    let (logprobs, metrics) = (&case.values.logprobs, &case.values.metrics);
    let counts = [
        (logprobs.total.scored.count, "value"),
        (logprobs.targets.count, "named token list"),
        (logprobs.equal_outputs, "output"),
        (metrics.total.scored.count + case.results.compared, "metric"),
    ];
    counts
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, noun)| count(number, noun))
        .collect()
}

/// What `find` has to say of A, else of B.
fn either_side(
    case: &Case<'_>,
    find: impl Fn(&Run, &Inspection) -> Option<String>,
) -> Option<String> {
    (0..2).find_map(|side| {
        let message = find(case.runs[side], &case.inspections[side])?;
        Some(format!("{}: {message}", SIDES[side]))
    })
}

fn names(pairs: &[Pair<'_>]) -> String {
    some_of(pairs.iter().map(Pair::label))
}

fn invalid_side(case: &Case<'_>) -> Option<String> {
    either_side(case, |_, inspection| {
        Some(inspection.fault()?.message.clone())
    })
}

fn other_inputs(case: &Case<'_>) -> Option<String> {
    let all = &case.values.logprobs;
    let counts = [
        ("the prompts differ", all.other_prompts.len()),
        (
            "other tokens were scored",
            all.count_divergences(DivergenceKind::Forced),
        ),
        ("other tokens were named", all.other_targets.len()),
    ];
    for (what, sequences) in counts {
        if sequences > 0 {
            return Some(format!(
                "{what} in {sequences} of {}",
                count(case.values.matched, "sequence")
            ));
        }
    }
    case.rewritten_prompts()
        .then(|| "the prompts differ, after a change of tokenizer or template".to_owned())
}

fn past_limit(case: &Case<'_>) -> Option<String> {
    let test = case
        .values
        .exceeded()
        .next()
        .filter(|_| case.is_past_limit())?;
    Some(format!(
        "the {} is {}, past the limit of {}",
        test.what,
        figure(test.value),
        figure(test.limit)
    ))
}

fn inexact_replay(case: &Case<'_>) -> Option<String> {
    let reason = "the exact engine made both runs, yet their alternatives differ";
    (case.must_be_exact && case.values.logprobs.moved).then(|| reason.to_owned())
}

fn other_outputs(case: &Case<'_>) -> Option<String> {
    let changed = case.changed_outputs();
    let outputs = case.values.logprobs.equal_outputs as usize + changed;
    (changed > 0).then(|| format!("{changed} of {} changed", count(outputs, "output")))
}

fn other_facts_alone(case: &Case<'_>) -> Option<String> {
    if !case.has_only_facts() {
        return None;
    }
    let was_resampled = case.results.within_margin || case.state_of_values() == Values::Resampled;
    let mut changed = 0;
    for change in case.material_changes() {
        // A column that was not understood may follow the sampling.
        let follows_sampling =
            was_resampled && FactKey::parse(&change.path).general().is_in(Group::Residue);
        let is_judged_as_result = case.results.paths.contains(&change.path);
        changed +=
            usize::from(!follows_sampling && !is_judged_as_result && !case.options.allows(change));
    }
    (changed > 0).then(|| {
        format!(
            "{} changed; no number was compared",
            count(changed, "material fact")
        )
    })
}

fn unseen_values(case: &Case<'_>) -> Option<String> {
    if case.has_lock {
        return None;
    }
    either_side(case, |run, inspection| Some(gap(run, inspection)?.message))
}

fn one_sided(case: &Case<'_>) -> Option<String> {
    let mut has_values = case.has_values;
    if case.has_only_facts() && !case.has_lock {
        // A file of graded rows cannot be told to agree with one that has lost them all.
        has_values = case.runs.map(|run| run.sequences().iter().any(is_metric));
    }
    match has_values {
        [true, false] => return Some("only A has values".to_owned()),
        [false, true] => return Some("only B has values".to_owned()),
        _ => {}
    }
    let pairs = [
        &case.values.logprobs.one_sided[..],
        &case.values.metrics.one_sided,
    ]
    .concat();
    (!pairs.is_empty()).then(|| format!("only one side has values for {}", names(&pairs)))
}

fn unmatched_sequences(case: &Case<'_>) -> Option<String> {
    let joined = &case.values.joined;
    let mut clauses = Vec::new();
    for (side, rows) in [&joined.only_a, &joined.only_b].into_iter().enumerate() {
        if !rows.is_empty() && case.has_values == [true; 2] {
            let sequences = case.runs[side].sequences();
            let names = some_of(rows.iter().map(|&row| sequences[row].label(row)));
            clauses.push(format!(
                "only {} has {} ({names})",
                SIDES[side],
                count(rows.len(), "sequence")
            ));
        }
    }
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

fn lost_sequences(case: &Case<'_>) -> Option<String> {
    let cut_short = &case.values.logprobs.cut_short;
    let failed = either_side(case, |_, inspection| {
        Some(inspection.missing_rows()?.message.clone())
    });
    failed.or_else(|| {
        (!cut_short.is_empty()).then(|| format!("one side is cut short in {}", names(cut_short)))
    })
}

fn unexplained_divergences(case: &Case<'_>) -> Option<String> {
    // Two samplings diverge, and are then judged by their results.
    if case.results.within_margin {
        return None;
    }
    let random = case
        .values
        .logprobs
        .count_divergences(DivergenceKind::RandomOutput);
    if random > 0 {
        let outputs = count(random, "output");
        return Some(format!(
            "{outputs} changed, but sampling was random, with another or an unknown seed"
        ));
    }
    let sequences = count(case.values.too_many_divergences()?, "sequence");
    Some(format!(
        "{sequences} forked, more than rounding explains: the seed, the sampler or the scored text differs"
    ))
}

fn too_little(case: &Case<'_>) -> Option<String> {
    if case.results.within_margin {
        return None;
    }
    if case.has_only_facts() {
        return (case.facts.shared == 0)
            .then(|| "the files hold no values and share no known fact".to_owned());
    }
    let numbers = &case.values.numbers;
    let covers_little = numbers
        .coverage
        .is_some_and(|coverage| coverage < ENOUGH_COVERAGE);
    if numbers.sequences.forked > 0 && numbers.compared < ENOUGH_TOKENS && covers_little {
        return Some(format!(
            "the generations fork after only {} in all",
            count(numbers.compared, "token")
        ));
    }
    compared(case)
        .is_empty()
        .then(|| "no value could be compared".to_owned())
}

/// A column that was not understood may hold the very thing that the run is about, so equal values do not settle it.
fn changed_residue(case: &Case<'_>) -> Option<String> {
    if case.has_only_facts() || case.values.logprobs.moved || case.results.noise.is_some() {
        return None;
    }
    let mut columns = Vec::new();
    for change in case.facts.changed_residue() {
        if !case.options.allows(change) {
            columns.push(change.path.clone());
        }
    }
    (!columns.is_empty()).then(|| {
        let names = some_of(columns.into_iter());
        format!("the values are equal, but what was not understood changed: {names}; say what it is under [read] in ledger.toml")
    })
}

fn same_facts_alone(case: &Case<'_>) -> Option<String> {
    let shared = count(case.facts.shared, "shared fact");
    let finding = match case
        .material_changes()
        .filter(|change| case.options.allows(change))
        .count()
    {
        0 => format!("no material change in {shared}"),
        allowed => format!("{} in {shared}", count(allowed, "allowed change")),
    };
    case.has_only_facts()
        .then(|| format!("{finding}; no number was compared"))
}

fn within_limit(case: &Case<'_>) -> Option<String> {
    let values = &case.values;
    let limit = values
        .limit
        .as_ref()
        .filter(|_| values.logprobs.moved || values.metrics.moved)?;
    let within = match (limit.kind, limit.precision) {
        (LimitKind::Exact, _) if case.results.within_margin => {
            return Some("the outputs were drawn afresh, and their results agree".to_owned());
        }
        (LimitKind::Exact, _) => {
            return Some("the tokens are equal, though their text differs".to_owned());
        }
        (LimitKind::Derived, Some(precision)) => format!("{precision} noise"),
        (LimitKind::Tolerance, _) => "the tolerance".to_owned(),
        _ => "the measured noise".to_owned(),
    };
    Some(match values.numbers.differing {
        0 => format!("the scored values are equal, and all else is within {within}"),
        differing => format!(
            "{differing} of {} moved, within {within}",
            count(values.numbers.compared, "value")
        ),
    })
}

/// An equal part does not make the whole identical.
fn equal_part(case: &Case<'_>) -> Option<String> {
    let size = case.part.as_ref()?;
    Some(format!("no difference in a random {size}"))
}
