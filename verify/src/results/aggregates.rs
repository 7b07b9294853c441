//! The finding on each aggregate, such as `accuracy` or `perplexity`.
//!
//! An aggregate that the rows give takes their finding. Any other is held against what is known of the values.

mod bounds;
mod gather;

use std::collections::{BTreeSet, HashMap, HashSet};

use ledger_schemas::{Change, Metric, MetricFinding};

use super::columns::Column;
use super::context::{Case, Judged, SIDES, Values};
use super::digits::{Printed, same_number};
use super::formulas::{Formulas, Link, link_to_logprobs, side_with_other_divisor};
use super::paired::{FALSE_ALARMS, decidable, rounded, unpaired};
use crate::render::{counted, distinct_figures, figure};
use bounds::Subject;
use gather::{Aggregate, Stated};

const NOTHING_TO_ACCOUNT: &str = "the runs hold no values or rows that could account for it";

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

    let column_names: HashSet<&str> = columns.iter().map(|column| &*column.name).collect();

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
        let adds_nothing =
            judged.metric.follows.is_some() || judged.metric.finding <= MetricFinding::Unknown;
        if !(adds_nothing && is_mean_of_column(&aggregate.name, &column_names)) {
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
    /// How many aggregates end in each name.
    namesakes: HashMap<&'a str, usize>,
    task_sizes: HashMap<&'a str, u64>,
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
            task_sizes: gather::task_sizes(case.runs[0]),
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
            // Text is mostly an excerpt or a digest of a column, so it follows any output or row that changed.
            Stated::Other => {
                let nothing_else_changed = match self.case.values {
                    Values::Equal => true,
                    Values::Absent => self.sources.is_empty() || self.rows_are_equal(),
                    _ => false,
                };
                nothing_else_changed.then(|| self.without_size(judged, "its text changed"))
            }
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
            Values::Equal if self.case.hides_logprobs_of(&aggregate.name) => {
                judged.moved("the outputs are equal, but the logprobs behind it were not recorded")
            }
            Values::Equal if self.unseen_questions(&aggregate.name).is_some() => {
                judged.moved("the values are equal, but they are of only some of the tasks")
            }
            Values::Equal => judged.rescored("the model's values are equal"),
            Values::Drifted => judged.moved("the model's values drifted too"),
            Values::WithinNoise => self.under_noise(judged, stated),
            Values::Absent if self.rows_are_equal() => judged.moved("no row changed with it"),
            Values::Absent if self.sources.is_empty() => judged.moved(NOTHING_TO_ACCOUNT),
            Values::Resampled if self.is_bare_summary() => judged.moved(NOTHING_TO_ACCOUNT),
            Values::Absent | Values::Resampled | Values::Unseen => self.by_test(judged, aggregate),
        }
    }

    /// How many questions the aggregate `name` is over, if a harness's folder lacks the samples of some tasks.
    ///
    /// A group's aggregate may be that of its smallest task.
    fn unseen_questions(&self, name: &str) -> Option<u64> {
        let smallest = *self.task_sizes.values().min()?;
        let all: u64 = self
            .task_sizes
            .values()
            .fold(0, |sum, size| sum.saturating_add(*size));
        // Two questions with one prompt count once, so a few may be missing from the count.
        let is_partial =
            self.case.rows_name_sequences() && self.case.reach().questions as u64 <= all - smallest;
        let task = name.rsplit_once('.').map_or("", |(task, _)| task);
        is_partial.then(|| self.task_sizes.get(task).copied().unwrap_or(smallest))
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
        let printed = Printed::of_both(stated[0], stated[1]);
        let mut links = Vec::new();
        for source in &self.sources {
            let shares_name = is_named_after(name, source.column);
            match source.formulas.link(stated, printed) {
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
        if let Some(side) = side_with_other_divisor(stated, reach.questions) {
            let questions = counted(reach.questions as u64, "question");
            return judged.rescored(format!(
                "{}'s divisor is one off the {questions}",
                SIDES[side]
            ));
        }
        let name = &judged.metric.name;
        let subject = Subject {
            name,
            stated,
            namesakes: self.namesakes[last_name(name)],
            differing: self.differing,
            rows_are_equal: self.rows_are_equal(),
            unseen_questions: self.unseen_questions(name),
        };
        let bounds = subject.bounds(reach);
        let distance = (stated[1] - stated[0]).abs();
        if distance <= bounds.likely {
            judged.noise("noise in the model's values could have moved it this far")
        } else if distance > bounds.possible {
            judged.rescored("the model's values are too close to have moved it this far")
        } else if self.case.inside_margin(Some([distance; 2])) == Some(true) {
            judged.noise("noise could have moved it, and it lies inside the margin")
        } else {
            let likely = figure(bounds.likely);
            judged.undecided(format!(
                "noise seldom moves it by more than {likely}, and no rows give it"
            ))
        }
    }
}

/// Says that `origin` gives an aggregate in the run on `side`, and another number in the other run.
fn mismatch(origin: &str, side: usize, expected: f64, stated: [f64; 2]) -> String {
    let (fits, misfits) = (SIDES[side], SIDES[1 - side]);
    let (expected, _) = distinct_figures(expected, stated[1 - side]);
    format!(
        "it follows from {origin} in {fits}, and the same formula gives {expected} in {misfits}"
    )
}

/// Whether `name` is `[TABLE.]COLUMN.mean`.
fn is_mean_of_column(name: &str, columns: &HashSet<&str>) -> bool {
    let Some(name) = name.strip_suffix(".mean") else {
        return false;
    };
    let mut tails = name.match_indices('.').map(|(at, _)| &name[at + 1..]);
    columns.contains(name) || tails.any(|tail| columns.contains(tail))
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
