//! Whether the results of a run moved: the metrics of its rows, and its aggregates.
//!
//! A result has no rounding noise of its own, so a difference must be accounted for by what is known of the model's
//! values. `columns` pairs the rows, `paired` tests them for a shift, and `reach` says how far noise in the values
//! could have moved a result. `rows` and `aggregates` draw the findings. `docs/reference/results.md` has the rules.

mod aggregates;
mod columns;
mod context;
mod digits;
mod formulas;
mod paired;
mod reach;
mod rows;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ledger_schemas::{Cause, Class, Metric, MetricFinding, RESULTS_BLOB, Run};

pub use columns::{looks_sampled, result_sequences};
pub use context::{Context, Values};

use crate::render::{counted, movement};
use context::{Case, Judged};

/// What the results of two runs say. Each reason is a sentence for the verdict that it calls for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Judgement {
    /// Every result, the worst finding first.
    pub metrics: Vec<Metric>,
    /// A result moved: `drift`.
    pub moved: Option<String>,
    /// A result is undecided: `inconclusive`.
    pub undecided: Option<String>,
    /// A result differs by noise: `consistent`, and not `identical`.
    pub noise: Option<String>,
    /// Whether every result lies inside the margin, which settles two random samplings.
    pub within_margin: bool,
    /// `scoring`, if a result moved that the values cannot have moved.
    pub cause: Option<Cause>,
    /// How many metrics of paired rows were compared.
    pub compared: u64,
    /// The facts that this judgement covers, so that no other rule need count them as changes.
    pub paths: BTreeSet<String>,
}

/// Judges the results of the candidate `b` against those of its baseline `a`.
pub fn judge(a: &Run, b: &Run, context: &Context<'_>) -> Judgement {
    let case = Case::new([a, b], context);
    let tables = columns::tables([a, b]);
    let columns = columns::pair([&tables[0], &tables[1]], context.classes);
    let of_rows = rows::judge(&case, &columns);
    let of_facts = aggregates::judge(&case, &columns, &of_rows);

    let compared = of_rows.iter().filter_map(|judged| judged.metric.n).sum();
    let mut paths = of_facts.paths;
    let mut all: Vec<Judged> = of_rows.into_iter().chain(of_facts.judged).collect();
    all.sort_by_key(|judged| Reverse(judged.metric.finding));
    all.extend(withheld_rows([a, b]));
    if case.values == Values::Resampled {
        // Excerpts of output follow the sampling.
        let excerpts = context.changes.iter().filter(|change| {
            change.class == Class::Result && !change.a.is_number() && !change.b.is_number()
        });
        paths.extend(excerpts.map(|change| change.path.clone()));
    }

    let moved = reason(&all, MetricFinding::Moved);
    let mut undecided = reason(&all, MetricFinding::Undecided);
    if let Some(reason) = undecided
        .as_mut()
        .filter(|_| case.values == Values::Resampled && context.margin.is_none())
    {
        reason.push_str("; two samplings pass only within a --margin");
    }
    let mut margins = all.iter().filter_map(|judged| judged.inside_margin);
    let all_inside = margins.clone().next().is_some() && margins.all(|inside| inside);
    Judgement {
        within_margin: all_inside && moved.is_none() && undecided.is_none(),
        moved,
        undecided,
        noise: reason(&all, MetricFinding::Noise),
        cause: scoring_cause(&all, context),
        compared,
        paths,
        metrics: all.into_iter().map(|judged| judged.metric).collect(),
    }
}

/// Stands for graded rows that are stored, but not at hand. Equal digests show that they are equal.
fn withheld_rows(runs: [&Run; 2]) -> Option<Judged> {
    let digests = runs.map(|run| Some(&run.manifest.blobs.get(RESULTS_BLOB)?.blake3));
    let withheld = [0, 1].map(|side| digests[side].is_some() && runs[side].results.is_empty());
    let has_rows = [0, 1].map(|side| withheld[side] || !runs[side].results.tables.is_empty());
    if has_rows != [true; 2] || digests[0] == digests[1] {
        return None;
    }
    let whose = match withheld {
        [false, false] => return None,
        [true, false] => "A's",
        [false, true] => "B's",
        [true, true] => "both runs'",
    };
    let rows = Judged::named("rows");
    Some(rows.undecided(format!("{whose} graded rows are withheld")))
}

/// The result that speaks for those with `finding`. That is a published aggregate, if the rows have one.
fn leading(all: &[Judged], wanted: impl Fn(&Judged) -> bool) -> Option<&Judged> {
    let candidates = all.iter().filter(|judged| wanted(judged));
    candidates.min_by_key(|judged| judged.metric.follows.is_none())
}

/// `accuracy 0.75 → 0.50, 50 broke, 0 fixed: ...`, and how many more results have the same finding.
fn reason(all: &[Judged], finding: MetricFinding) -> Option<String> {
    let counts = |judged: &Judged| judged.metric.finding == finding && !judged.allowed;
    let first = &leading(all, counts)?.metric;
    let is_another = |judged: &&Judged| {
        let metric = &judged.metric;
        counts(judged)
            && metric.follows.is_none()
            && &metric.name != first.follows.as_ref().unwrap_or(&first.name)
    };
    let others = match all.iter().filter(is_another).count() {
        0 => String::new(),
        more => format!(" (and {})", counted(more as u64, "more result")),
    };
    Some(format!("{}{others}: {}", movement(first), first.why))
}

/// The cause `scoring`, with the changed code; or, if no code changed, the other facts that can reach a grader.
fn scoring_cause(all: &[Judged], context: &Context<'_>) -> Option<Cause> {
    let first = &leading(all, |judged| judged.blames_scoring)?.metric;
    let paths_of = |classes: &[Class]| -> Vec<String> {
        let changes = context.changes.iter();
        changes
            .filter(|change| classes.contains(&change.class))
            .map(|change| change.path.clone())
            .collect()
    };
    let code = paths_of(&[Class::Code]);
    let others = paths_of(&[Class::Input, Class::Settings, Class::Environment]);
    let next_step = if !code.is_empty() {
        "read the change to the code for its parser, filter, labels or averaging"
    } else if !others.is_empty() {
        "no recorded code changed: check whether these facts reach the labels, a filter or the grader"
    } else {
        "no recorded fact changed: look for a grader that is random, timed or remote, or was not recorded"
    };
    Some(Cause {
        id: "scoring".to_owned(),
        evidence: format!("{} moved, though {}", first.name, first.why),
        facts: [code, others].concat(),
        next_step: next_step.to_owned(),
    })
}
