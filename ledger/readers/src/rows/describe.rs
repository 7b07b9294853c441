//! What a table's columns say once its scores and outputs are taken out: metrics, facts and faults.

use std::collections::BTreeMap;

use ledger_schemas::{Class, Finding, Sequence, json_number};
use serde_json::Value;

use super::column::Column;
use super::table::Table;
use super::{calls, sequences};
use crate::facts::{self, Leaf};
use crate::name::Name;
use crate::phrase;
use crate::reading::Reading;

/// A column with no more different values than this lists them.
pub(super) const MOST_LISTED: usize = 8;
/// Kinds of record that sample the machine, and say nothing of the outputs.
const TELEMETRY: &str = "snapshot heartbeat progress telemetry monitor log tick vram memory gpu";

impl Table {
    pub fn is_telemetry(&self) -> bool {
        self.path
            .last()
            .is_some_and(|kind| Name::new(kind).has(TELEMETRY))
    }

    fn is_metric(column: &Column) -> bool {
        column.class() == Class::Result
            && facts::is_metric(&column.first.names())
            && column.is_numeric()
            && super::role(&column.name) == super::Role::None
    }

    /// Rewards, errors and marks, which are the values of rows that have no logprobs.
    pub fn metrics(&self, ids: &[Option<String>]) -> Vec<Sequence> {
        let mut metrics = Vec::new();
        for column in self
            .columns
            .values()
            .filter(|column| Self::is_metric(column))
        {
            for cells in column.cells.chunk_by(|a, b| a.0 == b.0) {
                let row = cells[0].0;
                let id = format!(
                    "{}/{}",
                    sequences::row_label(ids, row),
                    column.first.dotted()
                );
                let numbers = cells.iter().filter_map(|(_, cell)| cell.number());
                metrics.extend(numbers.map(|number| Sequence {
                    id: Some(id.clone()),
                    ..sequences::metric(number.into())
                }));
            }
        }
        sequences::number_repeats(&mut metrics);
        metrics
    }

    /// Results that are not finite and are in no sequence. Nobody chooses NaN, so any field with it counts.
    pub fn non_finite(&self, ids: &[Option<String>], has_metrics: bool) -> Option<Finding> {
        let faults = self.columns.values().filter_map(|column| {
            let is_metric = Self::is_metric(column);
            let is_judged = if is_metric {
                !has_metrics
            } else {
                column.class() == Class::Settings && !column.is_constant()
            };
            let is_bad = |number: f64| number.is_nan() || (is_metric && number.is_infinite());
            let mut bad = column
                .filled()
                .filter(|(_, cell)| is_judged && cell.number().is_some_and(is_bad));
            let (row, cell) = bad.next().filter(|_| column.is_numeric())?;
            let more = Some(bad.count())
                .filter(|&more| more > 0)
                .map(|more| format!(" (and in {})", phrase::count(more, "more row")));
            Some(format!(
                "{} is {} in {}{}",
                column.first.dotted(),
                cell.text(),
                sequences::row_label(ids, row),
                more.unwrap_or_default()
            ))
        });
        let faults: Vec<String> = faults.collect();
        faults
            .first()
            .map(|_| Finding::failure("non-finite", phrase::list(&faults)))
    }

    /// Turns a column into facts: its one value, its median, its mean, or a digest.
    pub fn describe(
        &self,
        column: &Column,
        ids: &[Option<String>],
        groups: Option<&calls::Groups>,
        reading: &mut Reading,
    ) {
        let path = [&self.path[..], &column.first.path[..]].concat();
        let leaf = |value| Leaf {
            path: path.clone(),
            value,
        };
        let known = facts::known_path(&column.first);
        let class = if known.is_some() {
            Class::Settings
        } else {
            column.class()
        };
        let Reading { run, leaves, .. } = reading;
        let manifest = &mut run.manifest;
        match (class, groups) {
            _ if column.first.value.is_null() || (self.is_telemetry() && known.is_none()) => {}
            (Class::Incidental, _) => {}
            (Class::Measurement | Class::Result, Some(groups)) if !Self::is_metric(column) => {
                groups.describe(column, class, &mut manifest.facts)
            }
            (Class::Measurement, _) => {
                let median = calls::median(
                    &mut column
                        .filled()
                        .filter_map(|(_, cell)| cell.number())
                        .collect::<Vec<_>>(),
                );
                median.into_iter().for_each(|median| {
                    manifest.facts.set(
                        format!("measurement.{}", path.join(".")),
                        json_number(median),
                    )
                });
            }
            (Class::Result, _) if Self::is_metric(column) => {
                let mut numbers: Vec<f64> = column
                    .filled()
                    .filter_map(|(_, cell)| cell.number())
                    .filter(|n| n.is_finite())
                    .collect();
                numbers.sort_by(f64::total_cmp);
                if !numbers.is_empty() {
                    manifest.facts.set(
                        format!("result.{}.mean", path.join(".")),
                        json_number(numbers.iter().sum::<f64>() / numbers.len() as f64),
                    );
                }
            }
            (Class::Result, _) => manifest
                .facts
                .set(format!("result.{}", path.join(".")), digest(column, ids)),
            _ if column.is_constant() => {
                facts::flatten(&mut path.clone(), column.first.value.clone(), leaves);
            }
            _ => {
                let distinct = column.distinct();
                let is_stack = known.as_deref().is_some_and(|known| {
                    !known.starts_with("settings.") || known.contains("dtype")
                });
                if let Some(known) = known.as_deref().filter(|_| is_stack) {
                    let message = format!(
                        "its rows do not share one {known}: {}",
                        phrase::list(distinct.keys())
                    );
                    manifest.notes.push(Finding::warning("mixed-rows", message));
                }

                let is_listed =
                    distinct.len() <= MOST_LISTED && (known.is_some() || groups.is_some());
                leaves.push(leaf(if is_listed {
                    distinct.values().map(|cell| cell.value()).collect()
                } else {
                    digest(column, ids)
                }));
            }
        }
    }
}

/// A column in a few words, which change if any row's value does, and not if the rows change places.
fn digest(column: &Column, ids: &[Option<String>]) -> Value {
    if column.is_constant() {
        return column
            .filled()
            .next()
            .map_or(Value::Null, |(_, cell)| cell.value());
    }
    let mut pairs: Vec<_> = column
        .filled()
        .map(|(row, cell)| (&ids[row], cell.text()))
        .collect();
    pairs.sort();
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    pairs
        .iter()
        .for_each(|(_, text)| *counts.entry(text).or_default() += 1);
    let digest = phrase::short_digest(serde_json::to_string(&pairs).unwrap_or_default());
    if counts.len() <= 3 && counts.keys().all(|text| text.len() <= 16) {
        let counts: Vec<_> = counts
            .iter()
            .map(|(text, count)| format!("{text} ×{count}"))
            .collect();
        return format!("({}; {digest})", counts.join(", ")).into();
    }
    format!("({} different values; {digest})", counts.len()).into()
}
