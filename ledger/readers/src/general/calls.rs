//! A log of timed calls: grouped by what was asked, cold apart from warm, with a median and a spread for each group.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Call, Class, Facts, Finding, Group, json_number};
use serde_json::Value;

use super::column::{Cell, Column};
use super::identity::{self, REPEATS};
use crate::facts;
use crate::phrase::{self, join};

/// With more groups than this, a field names the calls and does not group them.
const MOST_GROUPS: usize = 64;
/// A number that no rule knows is a setting of the benchmark only if it takes no more values than this.
const MOST_LEVELS: usize = 16;
/// How many groups a note describes; the facts have them all.
const GROUPS_SHOWN: usize = 6;
/// A fact with no more different values than this lists them.
pub(super) const MOST_LISTED: usize = 8;
/// Fields that tell a first call from those after it.
const PHASES: &str = "phase warm cold warmup is_warm is_cold is_warmup cache_state";

/// The calls of one table, by case and then by phase.
pub(super) struct Groups<'a> {
    columns: Vec<&'a Column>,
    /// The columns that define a case, and the one that gives the phase.
    keys: Vec<&'a Column>,
    phase: Option<&'a Column>,
    cases: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    rows: usize,
}

fn is_timing(column: &Column) -> bool {
    column.is_numeric() && column.ask(|field| field.is_timing())
}

/// Whether `column` says what was asked in a call.
fn is_case(column: &Column, distinct: usize, rows: usize) -> bool {
    let is_known = facts::known_key(&column.first).is_some();
    let is_asked = is_known
        || matches!(
            column.class(),
            Class::Settings | Class::Input | Class::Model
        );
    let is_level =
        is_known || !column.is_numeric() || (distinct <= MOST_LEVELS && !column.has_fractions());
    let names_the_call = distinct == rows && column.name().is("id uid call_id request_id");
    let counts =
        identity::is_counter(column) || column.name().is(REPEATS) || column.name().has(PHASES);
    let is_label = column.has_one_cell_a_row() && !column.first.value.is_array();
    let is_secret = facts::is_secret(column.first.key(), &column.first.value);
    is_asked
        && is_level
        && is_label
        && !names_the_call
        && !counts
        && !is_secret
        && (2..=MOST_GROUPS).contains(&distinct)
}

impl<'a> Groups<'a> {
    /// Groups by the fewest fields that do it. `None` if no column is a timing.
    pub fn new(columns: Vec<&'a Column>, rows: usize) -> Option<Self> {
        columns.iter().find(|column| is_timing(column))?;
        let mut candidates: Vec<_> = columns
            .iter()
            .map(|column| (*column, column.distinct()))
            .collect();
        candidates.retain(|(column, values)| is_case(column, values.len(), rows));
        // Of several fields that say the same, the one with the shortest values makes the best name.
        candidates.sort_by_key(|(column, values)| {
            (
                column.is_numeric(),
                values.len(),
                values.keys().map(String::len).sum::<usize>(),
            )
        });

        let (mut labels, mut keys, mut groups) = (vec![String::new(); rows], Vec::new(), 1);
        for (column, _) in candidates {
            let longer: Vec<String> = labels
                .iter()
                .enumerate()
                .map(|(row, label)| join(label, " ", &word(column, row)))
                .collect();
            let count = longer.iter().collect::<BTreeSet<_>>().len();
            if count > groups && count <= MOST_GROUPS {
                (labels, groups) = (longer, count);
                keys.push(column);
            }
        }
        let phase = columns
            .iter()
            .copied()
            .find(|column| column.name().is(PHASES) && !is_timing(column));
        let mut cases: BTreeMap<String, BTreeMap<String, Vec<usize>>> = BTreeMap::new();
        for (row, label) in labels.into_iter().enumerate() {
            let phase = phase.map(|column| word(column, row)).unwrap_or_default();
            cases
                .entry(label)
                .or_default()
                .entry(phase)
                .or_default()
                .push(row);
        }
        Some(Self {
            columns,
            keys,
            phase,
            cases,
            rows,
        })
    }

    /// Whether `column` is named as a part of what was asked, and not only used as one.
    pub fn is_asked(&self, column: &Column) -> bool {
        const CASES: &str = "prompt question case scenario workload name label key cell variant benchmark test task \
            dataset mode phase kind size concurrency batch gen depth len length";
        column.name().has(CASES) || self.phase.is_some_and(|phase| std::ptr::eq(phase, column))
    }

    /// Each row as a call, with its numbers in `measurements`.
    pub fn calls(&self, measurements: &[&Column]) -> Vec<Call> {
        let mut calls = vec![Call::default(); self.rows];
        for (row, call) in calls.iter_mut().enumerate() {
            for column in self.keys.iter().chain(&self.phase) {
                call.group = join(&call.group, ", ", &label(column, row));
            }
        }
        for column in measurements
            .iter()
            .filter(|column| column.has_one_cell_a_row())
        {
            let name = column.path();
            for (row, cell) in &column.cells {
                if let Some(number) = cell.number().filter(|number| number.is_finite()) {
                    calls[*row].measurements.insert(name.clone(), number);
                }
            }
        }
        calls
    }

    /// Each group's rows, under the path that its facts about `column` have.
    fn paths(&self, column: &Column) -> Vec<(String, &[usize])> {
        let mut paths = Vec::new();
        for (case, phases) in &self.cases {
            for (phase, rows) in phases {
                paths.push((
                    join(
                        &join(case, " ", phase).replace(' ', "."),
                        ".",
                        &column.path(),
                    ),
                    rows.as_slice(),
                ));
            }
        }
        paths
    }

    /// Gives each group the median of a measurement, and the spread of a timing.
    pub fn describe_measurement(&self, column: &Column, facts: &mut Facts) {
        let is_timing = is_timing(column);
        for (path, rows) in self.paths(column) {
            let Some(spread) = Spread::of(column, rows) else {
                continue;
            };
            if is_timing && rows.len() > 1 {
                facts.set(
                    Group::Measurement.key(format!("{path}_spread")),
                    json_number(spread.most - spread.least),
                );
            }
            facts.set(Group::Measurement.key(path), json_number(spread.median));
        }
    }

    /// Gives each group the different values of a result, such as the start of each reply.
    pub fn describe_result(&self, column: &Column, facts: &mut Facts) {
        for (path, rows) in self.paths(column) {
            let texts = texts_in(column, rows);
            let value: Value = match texts.len() {
                0 => continue,
                1 => texts.first().cloned().into(),
                2..=MOST_LISTED => texts.into_iter().collect(),
                count => format!(
                    "({count} different values; {})",
                    phrase::short_digest(format!("{texts:?}"))
                )
                .into(),
            };
            facts.set(Group::Result.key(path), value);
        }
    }

    /// One speed and one latency for each case.
    pub fn summary(&self) -> Finding {
        let is_rate = |column: &Column| {
            column
                .name()
                .has("per_second per_sec tok_s per_s tps throughput ts")
        };
        let plainest = |wants_rate: bool| {
            let timings = self
                .columns
                .iter()
                .filter(|column| is_timing(column) && is_rate(column) == wants_rate);
            timings.min_by_key(|column| {
                let name = column.name();
                (
                    name.has("std stddev samples"),
                    !name.has("total latency e2e duration elapsed"),
                    name.as_str().len(),
                )
            })
        };
        let shown: Vec<&&Column> = plainest(true).into_iter().chain(plainest(false)).collect();

        let names: Vec<String> = shown.iter().map(|column| column.path()).collect();
        let keys: Vec<String> = self.keys.iter().map(|column| column.path()).collect();
        let calls = join(
            &phrase::count(self.rows, "call"),
            " by ",
            &keys.join(" and "),
        );
        let mut lines = vec![format!("{calls}; median (range) of {}:", names.join(", "))];
        let mut cases: Vec<_> = self.cases.iter().collect();
        cases.sort_by_key(|(_, phases)| phases.values().flatten().min());
        for (case, phases) in cases.into_iter().take(GROUPS_SHOWN) {
            let mut parts = Vec::new();
            for (phase, rows) in phases.iter().rev() {
                let figures: Vec<String> = shown
                    .iter()
                    .filter_map(|column| Spread::of(column, rows))
                    .map(Spread::words)
                    .collect();
                parts.push(join(phase, " ", &figures.join(", ")));
            }
            lines.push(join(case, ": ", &parts.join("; ")));
        }
        if self.cases.len() > GROUPS_SHOWN {
            lines.push(format!(
                "and {}",
                phrase::count(self.cases.len() - GROUPS_SHOWN, "more group")
            ));
        }
        Finding::note("calls", lines.join("\n"))
    }

    /// Warns of repeats of one prompt whose outputs, or the lengths of those, differ.
    pub fn unsteady_repeats(&self) -> Option<Finding> {
        self.keys
            .iter()
            .find(|column| column.name().has("prompt question"))?;
        let length = self.columns.iter().find(|column| {
            column
                .name()
                .is("completion_tokens output_tokens generated_tokens")
        });
        let is_excerpt = |column: &&&Column| {
            column.name().ends("preview head excerpt hash sha256")
                && column.class() == Class::Result
        };
        let (mut repeated, mut unsteady) = (0, Vec::new());
        for (case, phases) in &self.cases {
            let rows: Vec<usize> = phases.values().flatten().copied().collect();
            repeated += usize::from(rows.len() > 1);
            if let Some(span) = length
                .and_then(|column| Spread::of(column, &rows))
                .filter(|span| span.least < span.most)
            {
                unsteady.push(format!("{case} ({} to {} tokens)", span.least, span.most));
            } else if self
                .columns
                .iter()
                .filter(is_excerpt)
                .any(|column| texts_in(column, &rows).len() > 1)
            {
                unsteady.push(case.clone());
            }
        }
        let (count, which) = (unsteady.len(), phrase::list(&unsteady));
        let message = format!(
            "repeats of one prompt gave different outputs in {count} of {repeated} groups: {which}"
        );
        (count > 0).then(|| Finding::warning("repeats-differ", message))
    }
}

fn texts_in(column: &Column, rows: &[usize]) -> BTreeSet<String> {
    rows.iter()
        .filter_map(|&row| column.at(row))
        .map(Cell::text)
        .collect()
}

/// A cell as part of a group's name. A number or a flag means nothing without its field.
fn label(column: &Column, row: usize) -> String {
    match column.at(row) {
        None => String::new(),
        Some(Cell::Text(text)) => text.to_string(),
        Some(cell) => format!("{}={}", column.first.key(), cell.text()),
    }
}

/// The same as one word, for a fact's path.
fn word(column: &Column, row: usize) -> String {
    label(column, row).replace(char::is_whitespace, "_")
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
        let median = facts::median(&mut numbers)?;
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
