//! The finding on each aggregate, such as `accuracy` or `perplexity`.
//!
//! An aggregate that the rows give takes their finding. Any other is held against what is known of the values.

mod gather;

use std::collections::{BTreeSet, HashMap};

use ledger_schemas::{Change, Metric, MetricFinding};

use super::columns::Column;
use super::context::{Case, FALSE_ALARMS, Judged, Values};
use super::digits::{Printed, is_whole, same_number};
use super::formulas::{Formulas, Link, link_to_logprobs};
use super::paired::{decidable, rounded, unpaired};
use super::reach::Reach;
use crate::render::{counted, distinct_figures, figure};
use gather::{Aggregate, Stated};

/// Changes that go either way at random sum to no more than this many standard deviations.
const DEVIATIONS: f64 = 3.5;
/// Noise may tip the last printed digit of a number that has this many. With fewer, that digit is the result.
const FEWEST_DIGITS_TO_TIP: usize = 3;
/// Words that mark a result made of logprobs, which no near-tie can move. A name narrows the limit, and never widens it.
const LOSS_WORDS: [&str; 8] = [
    "perplexity",
    "ppl",
    "loss",
    "nll",
    "logprob",
    "loglikelihood",
    "bits",
    "entropy",
];

/// The findings on the aggregates, and the facts that they cover.
pub(super) struct Aggregates {
    pub judged: Vec<Judged>,
    pub paths: BTreeSet<String>,
}

/// Judges the aggregates. `rows` are the findings on `columns`.
pub(super) fn judge(case: &Case, columns: &[Column], rows: &[Judged]) -> Aggregates {
    let aggregates = gather::gather(case.runs, case.context.classes);
    let evidence = Evidence::new(case, &aggregates, columns, rows);
    let changes = case.context.changes.iter();
    let change_at: HashMap<&str, &Change> = changes.map(|one| (&*one.path, one)).collect();

    let mut found = Aggregates {
        judged: Vec::new(),
        paths: BTreeSet::new(),
    };
    for aggregate in &aggregates {
        let Some(mut judged) = evidence.judge(aggregate) else {
            continue;
        };
        if judged.metric.finding != MetricFinding::Unknown {
            found.paths.insert(aggregate.path.to_owned());
            found
                .paths
                .extend(aggregate.standard_errors.map(|(_, path)| path.to_owned()));
        }
        let change = change_at.get(aggregate.path);
        judged.allowed = case.context.pairs.is_empty()
            && !judged.blames_scoring
            && change.is_some_and(|change| (case.context.allows)(change));
        // A reader adds the mean of each metric of the rows, which the rows' own entry gives already.
        let is_mean_of = |rows: &String| aggregate.name.ends_with(&format!("{rows}.mean"));
        if !columns.iter().any(|column| is_mean_of(&column.name))
            || (judged.metric.follows.is_none() && judged.metric.finding > MetricFinding::Unknown)
        {
            found.judged.push(judged);
        }
    }
    found
}

/// One metric of the rows that an aggregate may have been computed from.
struct Source<'a> {
    column: &'a Column<'a>,
    judged: &'a Judged,
    formulas: Formulas,
}

/// All that bears on the aggregates.
struct Evidence<'a> {
    case: &'a Case<'a>,
    sources: Vec<Source<'a>>,
    /// How many numeric aggregates differ.
    differing: usize,
    /// How many aggregates end in each name. `acc` of 57 subjects is each of a 57th of the questions.
    namesakes: HashMap<&'a str, usize>,
}

impl<'a> Evidence<'a> {
    fn new(
        case: &'a Case<'a>,
        aggregates: &'a [Aggregate<'a>],
        columns: &'a [Column<'a>],
        rows: &'a [Judged],
    ) -> Self {
        let mut evidence = Self {
            case,
            sources: Vec::new(),
            differing: 0,
            namesakes: HashMap::new(),
        };
        for aggregate in aggregates {
            *evidence
                .namesakes
                .entry(last_name(&aggregate.name))
                .or_default() += 1;
            if matches!(aggregate.stated, Stated::Numbers([a, b]) if a != b) {
                evidence.differing += 1;
            }
        }
        for (column, judged) in columns.iter().zip(rows) {
            evidence
                .sources
                .extend(Formulas::of(column).map(|formulas| Source {
                    column,
                    judged,
                    formulas,
                }));
        }
        evidence
    }

    /// `None` leaves the fact to the comparison of facts.
    fn judge(&self, aggregate: &Aggregate) -> Option<Judged> {
        let mut judged = Judged::named(&aggregate.name);
        let mut set_values = |values: [Option<f64>; 2]| {
            let [a, b] = values.map(|value| value.filter(|value| value.is_finite()));
            (judged.metric.a, judged.metric.b) = (a, b);
            judged.metric.delta = a
                .zip(b)
                .map(|(a, b)| b - a)
                .filter(|delta| delta.is_finite());
        };
        match aggregate.stated {
            Stated::OneSided(values) => {
                set_values(values);
                Some(judged.one_sided(values[0].is_some()))
            }
            Stated::Numbers(values) => {
                set_values(values.map(Some));
                Some(self.number(judged, aggregate, values))
            }
            Stated::Flags(flags) => {
                set_values(flags.map(|flag| Some(f64::from(flag))));
                Some(self.without_size(judged, "a flag changed"))
            }
            // Text is mostly an excerpt or a digest of the outputs, so it says something only beside equal values.
            Stated::Other => (self.case.values == Values::Equal)
                .then(|| judged.undecided("its text changed, though the model's values are equal")),
        }
    }

    /// The finding on a change that has no size to weigh.
    fn without_size(&self, judged: Judged, what: &str) -> Judged {
        match self.case.values {
            Values::Equal => judged.rescored("the model's values are equal"),
            Values::Absent | Values::Drifted => judged.moved(what),
            _ => judged.undecided(what),
        }
    }

    fn number(&self, judged: Judged, aggregate: &Aggregate, stated: [f64; 2]) -> Judged {
        let [a, b] = stated;
        if !a.is_finite() || !b.is_finite() {
            if a == b || (a.is_nan() && b.is_nan()) {
                return judged;
            }
            return self.without_size(judged, "it is finite in one run at most");
        }
        if a == b {
            return judged;
        }
        let broken = match self.link_to_rows(&aggregate.name, stated) {
            Some((source, Link::Holds { slope })) => return self.following(judged, source, slope),
            Some((source, Link::Breaks { side, expected, .. })) => Some((source, side, expected)),
            None => None,
        };
        if same_number(a, b) {
            return judged.noise("only printed digits or the order of a sum differ");
        }
        if let Some((source, side, expected)) = broken {
            let origin = format!("the rows' {}", source.column.name);
            return judged.rescored(mismatch(&origin, side, expected, stated));
        }
        match self.case.values {
            Values::Equal => judged.rescored("the model's values are equal"),
            Values::Drifted => judged.moved("the model's values drifted too"),
            Values::WithinNoise => self.under_noise(judged, stated),
            Values::Absent if self.rows_are_equal() => judged.moved("no row changed with it"),
            Values::Absent if self.sources.is_empty() => judged.moved(NOTHING_TO_ACCOUNT),
            Values::Resampled if self.is_bare_summary() => judged.moved(NOTHING_TO_ACCOUNT),
            Values::Absent | Values::Resampled | Values::Unseen => self.by_test(judged, aggregate),
        }
    }

    fn rows_are_equal(&self) -> bool {
        let is_equal = |source: &Source| source.judged.metric.finding == MetricFinding::Equal;
        !self.sources.is_empty() && self.sources.iter().all(is_equal)
    }

    /// Whether nothing that the runs hold shows a second sampling, and the user gave no margin for one.
    fn is_bare_summary(&self) -> bool {
        let context = self.case.context;
        context.pairs.is_empty()
            && context.margin.is_none()
            && (self.sources.is_empty() || self.rows_are_equal())
    }

    /// The metric of the rows that gives `stated` in both runs; else one that surely gives it in only one.
    fn link_to_rows(&self, name: &str, stated: [f64; 2]) -> Option<(&Source<'a>, Link)> {
        let mut links = Vec::new();
        for source in &self.sources {
            let shares_name = is_named_after(name, source.column);
            match source.formulas.link(stated) {
                Some(link @ Link::Holds { .. }) => links.push(((true, shares_name), source, link)),
                Some(link @ Link::Breaks { is_telling, .. }) if is_telling || shares_name => {
                    links.push(((false, shares_name), source, link));
                }
                _ => {}
            }
        }
        let best = links.into_iter().rev().max_by_key(|(rank, ..)| *rank);
        best.map(|(_, source, link)| (source, link))
    }

    /// Gives an aggregate the finding of the rows that it was computed from, and their interval at its own scale.
    fn following(&self, judged: Judged, source: &Source, slope: Option<f64>) -> Judged {
        let rows = &source.judged.metric;
        let interval = rows.interval.zip(slope).map(|(interval, slope)| {
            let [x, y] = interval.map(|end| end * slope);
            [x.min(y), x.max(y)]
        });
        let at_scale = |size: Option<f64>| Some(size? * slope?.abs());
        let metric = Metric {
            name: judged.metric.name,
            a: judged.metric.a,
            b: judged.metric.b,
            delta: judged.metric.delta,
            interval,
            decidable: at_scale(rows.decidable),
            margin: at_scale(rows.margin),
            follows: Some(rows.name.clone()),
            flips: Vec::new(),
            why: rows.why.clone(),
            ..*rows
        };
        let judged = Judged {
            metric,
            ..*source.judged
        };
        match rows.finding {
            MetricFinding::Equal => {
                judged.noise("only printed digits or the order of a sum differ")
            }
            _ => judged,
        }
    }

    /// The finding between two samplings, by the runs' own standard errors or by the rows beside it.
    fn by_test(&self, mut judged: Judged, aggregate: &Aggregate) -> Judged {
        let delta = judged.metric.delta.unwrap_or(f64::INFINITY);
        let errors = aggregate.standard_errors.map(|([a, b], _)| a.hypot(b));
        let Some(error) = errors.filter(|error| error.is_normal()) else {
            let rows_inside = |source: &Source| source.judged.inside_margin == Some(true);
            let is_vouched_for = !self.sources.is_empty() && self.sources.iter().all(rows_inside);
            return match self.case.inside_margin(Some([delta; 2])) {
                Some(true) if is_vouched_for => {
                    judged.noise("it lies inside the margin, as the intervals of the rows do")
                }
                _ => judged.undecided("no rows give it, so it has no interval"),
            };
        };
        let level = FALSE_ALARMS / self.differing as f64;
        let (interval, p_value) = unpaired(delta, error);
        let size = decidable(error, level);
        judged.metric.interval = Some(interval);
        judged.metric.p_value = Some(rounded(p_value));
        judged.metric.decidable = Some(size);
        judged.metric.margin = self.case.context.margin;
        judged.inside_margin = self.case.inside_margin(Some(interval));
        if p_value <= level {
            let p_value = figure(p_value);
            judged.moved(format!("its standard errors show a shift (p = {p_value})"))
        } else if judged.inside_margin == Some(true) {
            judged.noise("its interval lies inside the margin")
        } else {
            let size = figure(size);
            judged.undecided(format!(
                "with no rows to pair, only a difference of {size} or more can show"
            ))
        }
    }

    fn under_noise(&self, judged: Judged, stated: [f64; 2]) -> Judged {
        let reach = self.case.reach();
        match link_to_logprobs(stated, &reach.totals) {
            Some(Link::Holds { .. }) => {
                return judged.noise("it is made of the logprobs, which are within noise");
            }
            Some(Link::Breaks {
                side,
                expected,
                is_telling: true,
            }) => {
                return judged.rescored(mismatch("the logprobs", side, expected, stated));
            }
            _ => {}
        }
        let distance = (stated[1] - stated[0]).abs();
        let bounds = self.bounds(&judged.metric.name, stated, reach);
        if distance <= bounds.likely {
            judged.noise("noise in the model's values could have moved it this far")
        } else if distance <= bounds.possible {
            judged.undecided(format!(
                "noise in {} seldom moves it by more than {}, and no rows give it",
                counted(reach.questions as u64, "question"),
                figure(bounds.likely)
            ))
        } else {
            judged.rescored("the model's values are too close to have moved it this far")
        }
    }

    /// How far noise could move an aggregate whose formula is not known.
    fn bounds(&self, name: &str, [a, b]: [f64; 2], reach: &Reach) -> Bounds {
        let size = a.abs().max(b.abs());
        let questions = reach.questions.max(1) as f64;
        let is_count = is_whole(a) && is_whole(b);
        let lower_name = name.to_lowercase();
        let is_loss = LOSS_WORDS
            .iter()
            .any(|word| last_name(&lower_name).contains(word));

        // Each divergence or near-tie regrades one question. They go either way, so their sum grows as a root.
        let ties = if is_loss {
            0
        } else {
            reach.ties + reach.most_unseen_ties()
        };
        let regraded = |ties: usize| (reach.divergences + ties) as f64;
        let likely_ties = if self.rows_are_equal() { 0 } else { ties };
        let parts = self.namesakes[last_name(name)] as f64;
        let net = (DEVIATIONS * (regraded(likely_ties) / parts).sqrt()).min(regraded(likely_ties));
        // One question is worth all of a fraction, and up to twice the mean of anything larger.
        let worth = if size <= 1.0 { 1.0 } else { 2.0 * size };
        let likely_step = (worth * parts / questions).max(f64::from(is_count));
        let largest_worth = if size <= 1.0 { 1.0 } else { worth.max(100.0) };
        let largest_step =
            (largest_worth * parts.max(self.differing as f64) / questions).max(likely_step);

        // A loss moves in proportion to the total logprob, and a perplexity by its logarithm times that. A margin
        // between logprobs, or a probability, moves as the mean sum does.
        let total = reach.sums.sum.abs() + DEVIATIONS * (reach.sums.squares * parts).sqrt();
        let proportion = total / reach.totals[0].logprob.abs().max(f64::MIN_POSITIVE);
        let as_loss = proportion * size * size.ln().max(1.0);
        let as_margin = total / questions;
        let printed = Printed::of_both(a, b);
        let (likely_smooth, possible_smooth) = if is_count || reach.differing == 0 {
            (0.0, 0.0)
        } else if printed.significant_digits >= FEWEST_DIGITS_TO_TIP
            && as_loss > FALSE_ALARMS * printed.unit
        {
            (as_loss + 1.001 * printed.unit, as_margin)
        } else {
            (as_loss, as_margin)
        };
        let likely = net * likely_step + likely_smooth;
        Bounds {
            likely,
            possible: regraded(ties) * largest_step + likely_smooth.max(possible_smooth),
        }
    }
}

const NOTHING_TO_ACCOUNT: &str = "the runs hold no values or rows that could account for it";

/// How far noise could move an aggregate.
struct Bounds {
    /// If the changes go either way at random.
    likely: f64,
    /// If all go one way.
    possible: f64,
}

/// Says that `origin` gives an aggregate in the run on `side`, and another number in the other run.
fn mismatch(origin: &str, side: usize, expected: f64, stated: [f64; 2]) -> String {
    let [fits, misfits] = if side == 0 { ["A", "B"] } else { ["B", "A"] };
    let (expected, _) = distinct_figures(expected, stated[1 - side]);
    format!(
        "it follows from {origin} in {fits}, and the same formula gives {expected} in {misfits}"
    )
}

fn last_name(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// Whether an aggregate's name says that it sums up the whole of `column`: `f1`, `mean_f1`, `quiz.acc,none`.
fn is_named_after(name: &str, column: &Column) -> bool {
    let table = column.name.strip_suffix(column.field).unwrap_or_default();
    let table = table.trim_end_matches('.');
    let (place, own) = name.rsplit_once('.').unwrap_or(("", name));
    let bare = ["mean_", "avg_", "average_"]
        .iter()
        .find_map(|prefix| own.strip_prefix(prefix))
        .or(own.strip_suffix("_mean"))
        .unwrap_or(own);
    // `by_subject.law.f1` is of a part of the rows, and may equal the whole by chance.
    let is_whole_table = place.is_empty() || (!table.is_empty() && place.ends_with(table));
    bare.split(',').next() == column.field.split(',').next() && is_whole_table
}
