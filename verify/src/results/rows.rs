//! The finding on each metric of the rows.
//!
//! A run counts as sampled if it says so, or if two samples of one question differ. A question that only one side has
//! leaves the metric undecided at best, as do rows that are withheld.
//!
//! Not every near-tie can be seen, so a forced sequence whose score moved by *d* nats counts as 2*d* of a flip, with
//! Poisson scatter. That allows a few flips in bfloat16 and none in float32. A generation with equal tokens allows
//! none.
//!
//! A metric is taken to be made of logprobs, as a row's perplexity is, if it moves in most rows where they do, no
//! further than they could move it, and no more in one direction than they do. It then shares their verdict, and gets
//! no test.

use std::cmp::Ordering;
use std::collections::HashMap;

use ledger_schemas::{Flip, Metric, MetricFinding};

use super::columns::{Cell, Column};
use super::context::{Case, Judged, SIDES, Values};
use super::digits::Printed;
use super::paired::{FALSE_ALARMS, Shift, rounded, significant};
use super::reach::{Reach, RowReach, Signed};
use crate::render::{counted, figure};

/// A report lists no more flipped rows than this for one metric.
const MOST_FLIPS: usize = 100;
/// A listed output keeps this many characters at each end. The answer is usually at the last.
const OUTPUT_END: usize = 300;
/// A metric made of logprobs moves at most this many times as far as they do, in proportion to its size.
/// A sum or a perplexity needs 1, and a loss in bits 1.44.
const STEEPEST: f64 = 2.0;
/// A metric made of logprobs moves in at least this fraction of the rows whose logprobs moved.
const FEWEST_FOLLOWING: f64 = 0.5;
/// Its changes may lean one way by this much more than the logprobs' do, beside `BIAS_DEVIATIONS` of chance.
const BIAS_TOLERANCE: f64 = 0.25;
const BIAS_DEVIATIONS: f64 = 3.0;

/// The finding on each of `columns`, in their order.
pub(super) fn judge(case: &Case, columns: &[Column]) -> Vec<Judged> {
    let shifts: Vec<Option<Shift>> = columns.iter().map(Shift::of).collect();
    let p_values: Vec<_> = shifts.iter().map(|shift| shift.as_ref()?.p_value).collect();
    let is_significant = significant(&p_values, FALSE_ALARMS);
    let level = FALSE_ALARMS / p_values.iter().flatten().count().max(1) as f64;

    let mut judged = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let changed = column.changed();
        let metric = describe(column, &changed, shifts[index], level);
        let evidence = Evidence {
            case,
            column,
            changed,
            shifted: is_significant[index],
        };
        judged.push(evidence.judge(Judged {
            metric,
            ..Judged::default()
        }));
    }
    judged
}

/// The figures of a metric, before any finding.
fn describe(column: &Column, changed: &[[Cell; 2]], shift: Option<Shift>, level: f64) -> Metric {
    let mut metric = Metric {
        name: column.name.clone(),
        a: column.mean(0),
        b: column.mean(1),
        binary: column.is_binary(),
        ..Metric::default()
    };
    if let Some(shift) = shift {
        let broke = changed.iter().filter(|[a, b]| b.value < a.value).count();
        metric.n = Some(column.pairs.len() as u64);
        metric.questions = Some(shift.questions as u64);
        metric.delta = Some(shift.delta).filter(|delta| delta.is_finite());
        metric.interval = shift.interval;
        metric.broke = Some(broke as u64);
        metric.fixed = Some((changed.len() - broke) as u64);
        metric.p_value = shift.p_value.map(rounded);
        metric.decidable = shift.decidable(level);
        metric.flips = flips(changed);
    }
    metric
}

/// The rows that fell furthest, and then those that rose furthest. Each kind gets half the list if it needs it.
fn flips(changed: &[[Cell; 2]]) -> Vec<Flip> {
    let size = |[a, b]: &[Cell; 2]| (b.value - a.value).abs();
    let mut sorted = changed.to_vec();
    sorted.sort_by(|x, y| size(y).partial_cmp(&size(x)).unwrap_or(Ordering::Equal));
    let (mut fell, mut rose): (Vec<_>, Vec<_>) =
        sorted.into_iter().partition(|[a, b]| b.value < a.value);
    fell.truncate(MOST_FLIPS - rose.len().min(MOST_FLIPS / 2));
    rose.truncate(MOST_FLIPS - fell.len());
    let flip = |[a, b]: [Cell; 2]| Flip {
        row: match a.sample {
            0 => a.id.to_owned(),
            sample => format!("{} (sample {sample})", a.id),
        },
        a: a.value,
        b: b.value,
        output_a: a.output.map(excerpt),
        output_b: b.output.map(excerpt),
    };
    fell.into_iter().chain(rose).map(flip).collect()
}

fn excerpt(output: &str) -> String {
    let head = output.char_indices().nth(OUTPUT_END);
    let tail = output.char_indices().nth_back(OUTPUT_END - 1);
    match head.zip(tail) {
        Some(((head, _), (tail, _))) if head < tail => {
            format!("{} … {}", &output[..head], &output[tail..])
        }
        _ => output.to_owned(),
    }
}

/// All that bears on one metric.
struct Evidence<'a> {
    case: &'a Case<'a>,
    column: &'a Column<'a>,
    changed: Vec<[Cell<'a>; 2]>,
    /// Whether the paired test finds a shift.
    shifted: bool,
}

impl Evidence<'_> {
    fn judge(&self, mut judged: Judged) -> Judged {
        let [in_a, in_b] = [0, 1].map(|side| self.column.sides[side].is_some());
        if in_a && !in_b && self.case.context.values == Values::Absent {
            // With no values, the metrics are all that there is to check.
            return judged.undecided("B's rows do not have it");
        }
        if in_a != in_b {
            return judged.one_sided(in_a);
        }
        let values = self.case.values;
        if matches!(values, Values::Resampled | Values::Unseen) && !self.is_empty() {
            judged.inside_margin = self.case.inside_margin(judged.metric.interval);
            judged.metric.margin = self.case.context.margin;
        }
        let missing = self.missing();
        let samples_differ = self.column.unpaired_rows() != [0, 0];
        if self.changed.is_empty() && missing.is_none() && !samples_differ {
            return self.unchanged(judged);
        }
        let judged = match values {
            Values::Equal if self.case.hides_logprobs_of(&self.column.name) => self.by_test(judged),
            Values::Equal => {
                let also = missing.map(|rows| format!(", and {rows}"));
                let why = format!("the model's values are equal{}", also.unwrap_or_default());
                return judged.rescored(why);
            }
            Values::WithinNoise => self.under_noise(judged),
            Values::Absent => self.with_no_values(judged),
            Values::Resampled | Values::Unseen | Values::Drifted => self.by_test(judged),
        };
        match missing {
            // Rows are seldom lost at random.
            Some(rows) if judged.metric.finding < MetricFinding::Moved => judged.undecided(rows),
            _ => judged,
        }
    }

    fn is_empty(&self) -> bool {
        self.column.cells(0).is_empty() && self.column.cells(1).is_empty()
    }

    /// Says which side has rows that the other lacks. Two samplings need only share their questions.
    fn missing(&self) -> Option<String> {
        let (counts, noun) = match self.case.values {
            Values::Resampled => (self.column.unpaired_questions(), "question"),
            _ => (self.column.unpaired_rows(), "row"),
        };
        let mut clauses = Vec::new();
        for (side, count) in SIDES.into_iter().zip(counts) {
            if count > 0 {
                clauses.push(format!(
                    "only {side} has it in {}",
                    counted(count as u64, noun)
                ));
            }
        }
        (!clauses.is_empty()).then(|| clauses.join(", and "))
    }

    fn unchanged(&self, judged: Judged) -> Judged {
        if self.column.pairs.iter().all(|[a, b]| a.value == b.value) {
            return judged;
        }
        judged.noise("only printed digits or the order of a sum differ")
    }

    /// The finding where the values say nothing, and only statistics can.
    fn by_test(&self, judged: Judged) -> Judged {
        if self.shifted {
            return shifted(judged);
        }
        let size = judged.metric.decidable.map(figure);
        let decidable = match (size, judged.metric.questions) {
            (Some(size), Some(questions)) => {
                let questions = counted(questions, "question");
                format!("{questions} can show only a difference of {size} or more")
            }
            _ => "the rows are too few to test".to_owned(),
        };
        match (judged.inside_margin, self.case.context.margin) {
            (Some(true), Some(margin)) => {
                judged.noise(format!("its interval lies inside the margin of {margin}"))
            }
            (Some(false), Some(margin)) => judged.undecided(format!(
                "its interval reaches past the margin of {margin}; {decidable}"
            )),
            _ => judged.undecided(format!("no shift was found, but {decidable}")),
        }
    }

    /// The finding where the metrics are all that the runs hold, and nothing says that they were sampled.
    fn with_no_values(&self, judged: Judged) -> Judged {
        if let Some(tolerance) = self.case.context.tolerance {
            let is_within = |[a, b]: &[Cell; 2]| (b.value - a.value).abs() <= tolerance;
            return if self.changed.iter().all(is_within) {
                judged.noise(format!("each row is within the tolerance of {tolerance}"))
            } else {
                judged.moved(format!("a row is past the tolerance of {tolerance}"))
            };
        }
        // This is a changed result between runs with no values. Only changes both ways suggest chance.
        let one_way = (judged.metric.broke == Some(0)) != (judged.metric.fixed == Some(0));
        if one_way && !self.shifted {
            return judged
                .moved("every change goes one way, and nothing says that sampling was random");
        }
        self.by_test(judged)
    }

    fn under_noise(&self, judged: Judged) -> Judged {
        let reach = self.case.reach();
        let (smooth, jumps) = self.split_by_size(reach);
        let follows_logprobs = self.follows_logprobs(reach, &smooth);
        let flips = if follows_logprobs {
            &jumps
        } else {
            &self.changed
        };
        let unexplained = self.unexplained(reach, flips);
        if unexplained > reach.most_unseen_ties() {
            return judged.rescored(format!(
                "the model's values are too close to have changed {}",
                counted(unexplained as u64, "row")
            ));
        }
        // Rounding biases logprobs a little, which enough rows would show. The noise limit has judged that.
        if follows_logprobs {
            return judged.noise("it moves with the logprobs, which are within noise");
        }
        if self.shifted {
            return shifted(judged);
        }
        judged.noise("noise in the model's values could have changed these rows")
    }

    /// What happened to the sequences of each row, if the rows can be told by their ids.
    fn sequences_by_row<'r>(&self, reach: &'r Reach) -> Option<&'r HashMap<String, RowReach>> {
        let mut ids = self.column.pairs.iter().map(|[a, _]| a.id);
        let are_known =
            self.case.rows_name_sequences() && ids.all(|id| reach.by_row.contains_key(id));
        are_known.then_some(&reach.by_row)
    }

    /// The changed rows that moved no further than a function of their logprobs could, and the others.
    fn split_by_size(&self, reach: &Reach) -> (Vec<[Cell<'_>; 2]>, Vec<[Cell<'_>; 2]>) {
        if self.column.is_discrete() {
            return (Vec::new(), self.changed.clone());
        }
        let rows = self.sequences_by_row(reach);
        let unit = self.printed_unit();
        self.changed.iter().partition(|[a, b]| {
            let moved_by = rows.map_or(reach.largest, |rows| rows[a.id].moved_by);
            let furthest = STEEPEST * moved_by * a.value.abs().max(b.value.abs()).max(1.0);
            moved_by > 0.0 && (b.value - a.value).abs() <= furthest + unit
        })
    }

    /// One in the last place to which the metric was printed, if that is so fine that it cannot be a grade.
    fn printed_unit(&self) -> f64 {
        /// Partial credit comes in steps of this or more.
        const FINEST_GRADE: f64 = 0.01;
        let printed = self
            .changed
            .iter()
            .map(|[a, b]| Printed::of_both(a.value, b.value));
        match printed.min_by(|x, y| x.unit.total_cmp(&y.unit)) {
            Some(finest) if finest.unit < FINEST_GRADE => finest.one_step(),
            _ => 0.0,
        }
    }

    /// Whether the `smooth` changes look like those of a metric made of logprobs: it moves wherever they do, unless
    /// its printed digits hide that, and it leans one way no more than they do.
    fn follows_logprobs(&self, reach: &Reach, smooth: &[[Cell; 2]]) -> bool {
        let mut changes = Signed::default();
        for [a, b] in smooth {
            changes.add(b.value - a.value);
        }
        if changes.count == 0 {
            return false;
        }
        let sequences = (reach.sums.count + reach.divergences).max(1) as f64;
        let expected = self.column.pairs.len() as f64 * reach.differing as f64 / sequences;
        let is_widespread = changes.count as f64 >= FEWEST_FOLLOWING * expected;
        let unit = self.printed_unit();
        let is_last_digit = smooth
            .iter()
            .all(|[a, b]| (b.value - a.value).abs() <= unit);
        let chance = BIAS_DEVIATIONS / (changes.count as f64).sqrt();
        let leans_alike = changes.bias() <= reach.sums.bias() + BIAS_TOLERANCE + chance;
        (is_widespread || is_last_digit) && leans_alike
    }

    /// How many of `flips` no divergence and no visible near-tie accounts for.
    fn unexplained(&self, reach: &Reach, flips: &[[Cell; 2]]) -> usize {
        let pairs = &self.column.pairs;
        if let Some(rows) = self.sequences_by_row(reach) {
            return flips.iter().filter(|[a, _]| !rows[a.id].regraded).count();
        }
        // A row's output may be only the answer that was picked from the text. It is the whole if every divergence shows.
        let has_new_output = |[a, b]: &&[Cell; 2]| a.output != b.output;
        let outputs_are_whole = pairs.iter().filter(has_new_output).count() >= reach.divergences;
        let may_have_diverged = if outputs_are_whole {
            flips.iter().filter(has_new_output).count()
        } else {
            flips.len()
        };
        let by_divergence = may_have_diverged.min(reach.divergences);
        (flips.len() - by_divergence).saturating_sub(reach.ties)
    }
}

fn shifted(judged: Judged) -> Judged {
    let p_value = figure(judged.metric.p_value.unwrap_or_default());
    judged.moved(format!("a paired test finds a shift (p = {p_value})"))
}
