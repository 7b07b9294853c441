//! A log of timed calls: grouped by what was asked, cold apart from warm, with a median and a spread for each group.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Class, Facts, Finding, Manifest, Outcome, Sequence, Status, json_number};
use serde_json::Value;

use super::column::{Cell, Column};
use super::describe::MOST_LISTED;
use super::harvest::Found;
use super::identity::REPEATS;
use super::table::Table;
use crate::{facts, phrase};

/// With more groups than this, a field names the calls and does not group them.
const MOST_GROUPS: usize = 64;
/// How many groups a note describes; the facts have them all.
const GROUPS_SHOWN: usize = 6;
/// Fields that tell a first call from those after it.
const PHASES: &str = "phase warm cold warmup is_warm is_cold is_warmup cache_state";

/// The middle of `numbers`, leaving out those that are not finite.
pub(crate) fn median(numbers: &mut Vec<f64>) -> Option<f64> {
    numbers.retain(|number| number.is_finite());
    numbers.sort_by(f64::total_cmp);
    Some(
        numbers
            .get(numbers.len() / 2)?
            .midpoint(numbers[(numbers.len() - 1) / 2]),
    )
}

/// The calls of one table, by case and then by phase.
pub(super) struct Groups {
    /// The fields that define a case.
    keys: Vec<String>,
    cases: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
}

impl Groups {
    /// Groups by the fewest fields that do it, taking the one with the shortest values where several say the same.
    pub fn new(table: &Table) -> Self {
        let phase = table.columns.values().find(|column| column.name.is(PHASES));
        let asks = |column: &&Column| {
            let is_asked = matches!(
                column.class(),
                Class::Settings | Class::Input | Class::Model
            ) || facts::known_path(&column.first).is_some();
            is_asked
                && !column.name.is(REPEATS)
                && !column.name.has(PHASES)
                && !column.name.is("idx index i")
                && column.has_one_cell_a_row()
        };
        let mut candidates: Vec<_> = table
            .columns
            .values()
            .filter(asks)
            .map(|column| (column, column.distinct()))
            .collect();
        candidates.sort_by_key(|(column, values)| {
            (
                column.is_numeric(),
                values.len(),
                values.keys().map(String::len).sum::<usize>(),
            )
        });

        let (mut labels, mut keys, mut groups) = (vec![String::new(); table.rows], Vec::new(), 1);
        for (column, _) in candidates
            .into_iter()
            .filter(|(_, values)| (2..=MOST_GROUPS).contains(&values.len()))
        {
            let longer: Vec<String> = labels
                .iter()
                .enumerate()
                .map(|(row, label)| join(label, &part(column, row), " "))
                .collect();
            let count = longer.iter().collect::<BTreeSet<_>>().len();
            if count > groups && count <= MOST_GROUPS {
                (labels, groups) = (longer, count);
                keys.push(column.first.dotted());
            }
        }
        let mut cases: BTreeMap<String, BTreeMap<String, Vec<usize>>> = BTreeMap::new();
        for (row, label) in labels.into_iter().enumerate() {
            let phase = phase.map(|column| part(column, row)).unwrap_or_default();
            cases
                .entry(label)
                .or_default()
                .entry(phase)
                .or_default()
                .push(row);
        }
        Self { keys, cases }
    }

    /// Gives each group the median and spread of a measurement, or the different values of a result.
    pub fn describe(&self, column: &Column, class: Class, facts: &mut Facts) {
        for (case, phase, rows) in self
            .cases
            .iter()
            .flat_map(|(case, phases)| phases.iter().map(move |(phase, rows)| (case, phase, rows)))
        {
            let group = join(case, phase, " ").replace(' ', ".");
            let path = format!(
                "{}.{}",
                class.name(),
                join(&group, &column.first.dotted(), ".")
            );
            if class == Class::Result {
                let texts: BTreeSet<String> = rows
                    .iter()
                    .filter_map(|&row| column.at(row))
                    .map(Cell::text)
                    .collect();
                let digest = || {
                    format!(
                        "({} different values; {})",
                        texts.len(),
                        phrase::short_digest(format!("{texts:?}"))
                    )
                };
                match texts.len() {
                    0 => {}
                    1 => facts.set(path, texts.first().cloned()),
                    2..=MOST_LISTED => facts.set(path, texts.into_iter().collect::<Value>()),
                    _ => facts.set(path, digest()),
                }
            } else if let Some(spread) = Spread::of(column, rows) {
                if facts::is_timing(&column.name) && rows.len() > 1 {
                    facts.set(
                        format!("{path}_spread"),
                        json_number(spread.most - spread.least),
                    );
                }
                facts.set(path, json_number(spread.median));
            }
        }
    }

    /// The speed and latency of each case, and the cases whose repeats disagree.
    pub fn notes(&self, table: &Table) -> Vec<Finding> {
        let timed = || table.columns.values().filter(|column| column.is_timing());
        let is_speed = |column: &Column| {
            column
                .name
                .has("per_second per_sec tok_s per_s tps throughput ts")
        };
        let plainest = |column: &&Column| {
            (
                column.name.has("std stddev samples"),
                !column.name.has("total latency e2e duration elapsed"),
                column.name.as_str().len(),
            )
        };
        let speed = timed()
            .filter(|column| is_speed(column))
            .min_by_key(plainest);
        let shown: Vec<&Column> = speed
            .into_iter()
            .chain(
                timed()
                    .filter(|column| !is_speed(column))
                    .min_by_key(plainest),
            )
            .collect();

        let names: Vec<String> = shown.iter().map(|column| column.first.dotted()).collect();
        let by = if self.keys.is_empty() {
            String::new()
        } else {
            format!(" by {}", self.keys.join(" and "))
        };
        let mut message = format!(
            "{}{by}; median (range) of {}:",
            phrase::count(table.rows, "call"),
            names.join(", ")
        );
        let mut cases: Vec<_> = self.cases.iter().collect();
        cases.sort_by_key(|(_, phases)| phases.values().flatten().min());
        for (case, phases) in cases.into_iter().take(GROUPS_SHOWN) {
            let describe = |(phase, rows): (&String, &Vec<usize>)| {
                let figures: Vec<String> = shown
                    .iter()
                    .filter_map(|column| Spread::of(column, rows))
                    .map(Spread::words)
                    .collect();
                join(phase, &figures.join(", "), " ")
            };
            message += &format!(
                "\n{}",
                join(
                    case,
                    &phases
                        .iter()
                        .rev()
                        .map(describe)
                        .collect::<Vec<_>>()
                        .join("; "),
                    ": "
                )
            );
        }
        if self.cases.len() > GROUPS_SHOWN {
            message += &format!(
                "\nand {}",
                phrase::count(self.cases.len() - GROUPS_SHOWN, "more group")
            );
        }
        [Finding::note("calls", message)]
            .into_iter()
            .chain(self.unsteady(table))
            .collect()
    }

    /// Repeats of one prompt whose outputs, or the lengths of those, differ.
    fn unsteady(&self, table: &Table) -> Option<Finding> {
        table.columns.values().find(|column| {
            column.name.has("prompt question")
                && column.class() != Class::Measurement
                && self.keys.contains(&column.first.dotted())
        })?;
        let is_length = |column: &Column| {
            column
                .name
                .is("completion_tokens output_tokens generated_tokens")
        };
        let is_text = |column: &Column| {
            column.class() == Class::Result && column.name.ends("preview head excerpt hash sha256")
        };
        let evidence: Vec<&Column> = table
            .columns
            .values()
            .filter(|column| is_length(column) || is_text(column))
            .collect();
        let repeated = self
            .cases
            .iter()
            .map(|(case, phases)| (case, phases.values().flatten().copied().collect::<Vec<_>>()));
        let repeated: Vec<_> = repeated.filter(|(_, rows)| rows.len() > 1).collect();
        let unsteady: Vec<String> = repeated
            .iter()
            .filter_map(|(case, rows)| {
                let varies = |column: &&&Column| {
                    rows.iter()
                        .filter_map(|&row| column.at(row))
                        .map(Cell::text)
                        .collect::<BTreeSet<_>>()
                        .len()
                        > 1
                };
                let varying: Vec<_> = evidence.iter().filter(varies).collect();
                let length = varying
                    .iter()
                    .find(|column| is_length(column))
                    .and_then(|column| Spread::of(column, rows));
                varying.first().map(|_| {
                    length.map_or(case.to_string(), |span| {
                        format!("{case} ({} to {} tokens)", span.least, span.most)
                    })
                })
            })
            .collect();
        let message = format!(
            "repeats of one prompt gave different outputs in {} of {} groups: {}",
            unsteady.len(),
            repeated.len(),
            phrase::list(&unsteady)
        );
        unsteady
            .first()
            .map(|_| Finding::warning("repeats-differ", message))
    }
}

/// A cell as part of a group's name. A number or a flag means nothing without its field.
fn part(column: &Column, row: usize) -> String {
    match column.at(row) {
        None => String::new(),
        Some(Cell::Text(text)) => text.replace(char::is_whitespace, "_"),
        Some(cell) => format!("{}={}", column.first.key(), cell.text()),
    }
}

fn join(first: &str, second: &str, separator: &str) -> String {
    format!(
        "{first}{}{second}",
        if first.is_empty() || second.is_empty() {
            ""
        } else {
            separator
        }
    )
}

struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(column: &Column, rows: &[usize]) -> Option<Self> {
        let mut numbers: Vec<f64> = rows
            .iter()
            .filter_map(|&row| column.at(row)?.number())
            .collect();
        let median = median(&mut numbers)?;
        Some(Self {
            least: *numbers.first()?,
            median,
            most: *numbers.last()?,
        })
    }

    fn words(self) -> String {
        let [least, median, most] = [self.least, self.median, self.most].map(phrase::figure);
        if least == most {
            median
        } else {
            format!("{median} ({least}–{most})")
        }
    }
}

/// Reports the rows that carry an error, in a table that has no values, and says whether there are any.
pub(super) fn judge_failures(table: &Table, found: &[Found], manifest: &mut Manifest) -> bool {
    let errors: BTreeMap<usize, &String> = found
        .iter()
        .filter_map(|f| Some((f.row, f.sequence.error.as_ref()?)))
        .collect();
    let (failed, Some(first)) = (errors.len(), errors.values().next()) else {
        return false;
    };
    if failed == table.rows {
        manifest.outcome = Outcome::ended(
            Status::Failed,
            format!("every request failed ({failed}): {first}"),
        );
    } else {
        manifest
            .facts
            .set(format!("result.{}.failed", table.name()), failed);
        manifest.notes.push(Finding::warning(
            "some-failed",
            format!("{failed} of {} calls failed: {first}", table.rows),
        ));
    }
    true
}

/// Replies that ran into their limit before giving any answer, as when reasoning uses up the budget.
pub(super) fn cut_off(table: &Table, sequences: &[Sequence]) -> Option<Finding> {
    let is_limit = |reason: &str| matches!(reason, "length" | "max_tokens" | "limit");
    let column = |names| table.columns.values().find(|column| column.name.is(names));
    let (cut, empty) = match (
        column("finish_reason"),
        column("content_chars response_chars output_chars answer_chars"),
    ) {
        (Some(reason), Some(size)) => {
            let cut = || reason.filled().filter(|(_, cell)| is_limit(&cell.text()));
            (
                cut().count(),
                cut()
                    .filter(|(row, _)| size.at(*row) == Some(&Cell::Number(0.0)))
                    .count(),
            )
        }
        _ => {
            let cut = || {
                sequences
                    .iter()
                    .filter(|sequence| sequence.finish_reason.as_deref().is_some_and(is_limit))
            };
            (
                cut().count(),
                cut()
                    .filter(|sequence| {
                        sequence.text.as_deref() == Some("") && sequence.logprobs.is_none()
                    })
                    .count(),
            )
        }
    };
    let message = format!(
        "{cut} of {} replies hit the token limit, {empty} of them with no content and no error",
        table.rows.max(cut)
    );
    (empty > 0).then(|| {
        Finding::warning("empty-replies", message)
            .advise("raise the limit, or leave them out of the results")
    })
}
