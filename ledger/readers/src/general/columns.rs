//! What becomes of each column once the values are taken out: a metric, a measurement, a fact, or residue.
//!
//! Where a fact only sums a column up, the column's digest is hidden beside it, so that no cell can change unseen.

use std::collections::BTreeMap;

use ledger_schemas::{Class, FactKey, FieldHints, Finding, Group, Name, json_number, looks};
use serde_json::Value;

use super::calls::{Groups, MOST_LISTED};
use super::column::Column;
use super::identity;
use super::roles::{self, Role};
use crate::draft::Draft;
use crate::leaves::{Fate, Leaf};
use crate::{facts, hints, phrase};

/// What the kind of a line is made of, if it samples the machine and says nothing of the outputs.
const TELEMETRY: &str = "snapshot heartbeat telemetry monitor tick vram memory gpu usage";
/// A column that is no longer than this is kept as text, so that a report can name the rows that changed.
const LONGEST_KEPT_COLUMN: usize = 32 << 10;

/// What a column is.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Part {
    Secret,
    Hidden,
    Measurement,
    Metric,
    /// A fact that this project has a key for, such as the model.
    Known(FactKey),
    /// Understood as far as its class: an input, an excerpt of output, a seed.
    Fact(Class),
    /// Fractions under an unknown name, in rows that have no logprobs: the columns of a table of scores.
    Scores,
    Residue,
}

/// Whether `column` holds numbers under a name that marks have, and is no logprob or output.
pub(super) fn is_named_metric(column: &Column) -> bool {
    let is_named = column.ask(|field| field.is_named_metric() && field.class() == Class::Result);
    is_named && column.is_numeric() && Role::of(column.name()) == Role::None
}

/// One table's columns, and what is needed to describe them.
pub(super) struct Describer<'a> {
    /// Where the table lay.
    pub path: &'a [String],
    /// What each row is matched by in another run.
    pub labels: &'a [String],
    pub ids: &'a [Option<String>],
    /// The groups of a log of calls that has no values.
    pub groups: Option<&'a Groups<'a>>,
    /// Whether a column of fractions can only be scores. Beside logprobs, or in a mere log of calls, it may follow
    /// from those.
    pub is_table_of_scores: bool,
    pub hints: &'a FieldHints,
}

impl Describer<'_> {
    pub fn part_of(&self, column: &Column) -> Part {
        let is_named = |named: &[String]| hints::is_named(named, &self.path_of(column).join("."));
        if facts::is_secret(column.first.key(), &column.first.value) {
            Part::Secret
        } else if is_named(&self.hints.metrics) {
            if column.is_numeric() {
                Part::Metric
            } else {
                Part::Fact(Class::Result)
            }
        } else if is_named(&self.hints.residue) {
            Part::Residue
        } else if is_named(&self.hints.hidden) {
            Part::Hidden
        } else if let Some(key) = facts::known_key(&column.first) {
            Part::Known(key)
        } else {
            self.guess(column)
        }
    }

    fn guess(&self, column: &Column) -> Part {
        let is_id = identity::is_id(column.name());
        match column.class() {
            Class::Incidental => Part::Hidden,
            Class::Measurement => Part::Measurement,
            Class::Result if is_named_metric(column) => Part::Metric,
            Class::Settings if self.is_telemetry(column) => Part::Hidden,
            // Two honest logs need not have the same calls in the same order.
            Class::Settings if self.groups.is_some() && identity::is_counter(column) => {
                Part::Hidden
            }
            Class::Settings
                if self.groups.is_some()
                    && is_id
                    && column.distinct().len() == self.labels.len()
                    && self.labels.len() > 1 =>
            {
                Part::Hidden
            }
            Class::Settings => {
                let is_chosen = column.ask(|field| field.is_configured() || field.is_chosen());
                let is_asked = self.groups.is_some_and(|groups| groups.is_asked(column));
                // The fields of a file's only row describe the whole run.
                let is_kind = column.is_constant()
                    && self
                        .path
                        .first()
                        .is_some_and(|kind| column.first.value == **kind);
                let is_understood = is_chosen
                    || is_kind
                    || is_asked
                    || is_id
                    || identity::is_counter(column)
                    || self.labels.len() == 1;
                if is_understood {
                    Part::Fact(Class::Settings)
                } else if self.looks_like_scores(column) {
                    Part::Scores
                } else {
                    Part::Residue
                }
            }
            class => Part::Fact(class),
        }
    }

    /// A setting takes a few round values.
    fn looks_like_scores(&self, column: &Column) -> bool {
        let is_varied = || {
            column.numbers().any(looks::is_computed)
                || 3 * column.distinct().len() > column.cells.len()
        };
        self.is_table_of_scores && column.is_numeric() && column.has_fractions() && is_varied()
    }

    /// Whether the lines are named as readings of the machine, and this field of them holds figures.
    fn is_telemetry(&self, column: &Column) -> bool {
        let is_named = self
            .path
            .last()
            .is_some_and(|kind| Name::new(kind).is_made_of(&[TELEMETRY]) && kind != "memory");
        is_named
            && column
                .cells
                .iter()
                .all(|(_, cell)| cell.text().contains(char::is_numeric))
            && !column.is_constant()
    }

    fn path_of(&self, column: &Column) -> Vec<String> {
        [self.path, &column.first.path].concat()
    }

    /// Adds the facts that `column` makes.
    pub fn describe(&self, column: &Column, part: &Part, draft: &mut Draft) {
        let path = self.path_of(column);
        let dotted = path.join(".");
        let facts = &mut draft.run.manifest.facts;
        match (part, self.groups) {
            (Part::Secret, _) => {
                return facts.set_unknown(
                    Group::Settings.key(dotted),
                    "it is named like a secret, so it was not kept",
                );
            }
            (Part::Residue, _) => {
                // A header may be typed in any letter case. Only two that differ in nothing else keep theirs.
                let mut key = Group::Residue.key(dotted.to_lowercase());
                if facts.value(&key).is_some() {
                    key = Group::Residue.key(format!("{dotted}#2"));
                }
                return self.add_whole(column, key, draft);
            }
            (Part::Scores, _) => return self.add_whole(column, Group::Result.key(dotted), draft),
            (Part::Fact(Class::Result), None) => {
                return facts.set(Group::Result.key(dotted), self.exact(column));
            }
            (Part::Fact(Class::Result), Some(groups)) => groups.describe_result(column, facts),
            (Part::Hidden, _) => {}
            (Part::Measurement, Some(groups)) => groups.describe_measurement(column, facts),
            (Part::Measurement, None) => {
                let median = facts::median(&mut column.numbers().collect());
                facts.set(Group::Measurement.key(&dotted), median.map(json_number));
            }
            (Part::Metric, _) => self.add_mean(column, &dotted, draft),
            (Part::Known(_) | Part::Fact(_), _) => {
                if self.add_setting(column, part, path, draft) {
                    return;
                }
            }
        }
        draft.hidden.put(&dotted, &self.exact(column));
    }

    /// Adds a column as one digest, with its text if that is short.
    fn add_whole(&self, column: &Column, key: FactKey, draft: &mut Draft) {
        let lines = self.lines(column);
        if lines.len() <= LONGEST_KEPT_COLUMN {
            let masked = crate::secrets::Redactor::default()
                .text(&lines)
                .into_owned();
            draft.run.texts.insert(key.to_string(), masked);
        }
        draft.set(key, self.exact(column));
    }

    fn add_mean(&self, column: &Column, path: &str, draft: &mut Draft) {
        // Sorted, so that the order of the rows cannot move the last digit.
        let mut numbers: Vec<f64> = column
            .numbers()
            .filter(|number| number.is_finite())
            .collect();
        numbers.sort_by(f64::total_cmp);
        if !numbers.is_empty() {
            let mean = numbers.iter().sum::<f64>() / numbers.len() as f64;
            draft.set(Group::Result.key(format!("{path}.mean")), json_number(mean));
        }
        let others = column
            .cells
            .iter()
            .filter(|(_, cell)| cell.number().is_none());
        let others: Vec<String> = others
            .map(|(row, cell)| format!("{}: {}", self.labels[*row], cell.text()))
            .collect();
        if !others.is_empty() {
            draft.note(Finding::warning(
                "not-a-number",
                format!("{path} is not a number in {}", phrase::list(&others)),
            ));
            draft.set(
                Group::Residue.key(path),
                phrase::short_digest(others.join("\n")),
            );
        }
    }

    /// Adds a column of settings or inputs as one value, a list or a digest. Says whether that holds all of it.
    fn add_setting(
        &self,
        column: &Column,
        part: &Part,
        path: Vec<String>,
        draft: &mut Draft,
    ) -> bool {
        if column.is_constant() {
            draft.add_fields(&path, column.first.value.clone());
            return column.cells.len() == self.labels.len();
        }
        let distinct = column.distinct();
        let (fate, class) = match part {
            Part::Known(key) => (Fate::Guessed, key.class()),
            _ => (Fate::Of(column.class()), column.class()),
        };
        if let Part::Known(key) = part
            && (class != Class::Settings || matches!(key, FactKey::Dtype | FactKey::KvCacheDtype))
        {
            let message = format!(
                "its rows do not share one {key}: {}",
                phrase::list(distinct.keys())
            );
            draft.note(Finding::warning("mixed-rows", message));
        }
        let is_listed =
            distinct.len() <= MOST_LISTED && (fate == Fate::Guessed || self.groups.is_some());
        if !is_listed {
            draft.leaves.push(Leaf {
                fate,
                ..Leaf::new(path, self.exact(column))
            });
            return true;
        }
        if self.groups.is_none() {
            draft.set(
                Group::for_fields(class).key(format!("{}.by_row", path.join("."))),
                self.exact(column),
            );
        }
        draft.leaves.push(Leaf {
            fate,
            ..Leaf::new(path, distinct.values().map(|cell| cell.value()).collect())
        });
        self.groups.is_none()
    }

    /// A line for each row, in the order of their labels.
    fn lines(&self, column: &Column) -> String {
        let mut lines = Vec::new();
        for (row, cells) in column.by_row() {
            let values: Value = cells.map(|cell| cell.value()).collect();
            let value = if values.get(1).is_none() {
                &values[0]
            } else {
                &values
            };
            lines.push((&self.labels[row], value.to_string()));
        }
        // Rows with one label keep their order, since that is what tells them apart.
        lines.sort_by_key(|(label, _)| *label);
        lines
            .into_iter()
            .map(|(label, value)| format!("{label}: {value}\n"))
            .collect()
    }

    /// The digest that version 1 of the readers gave a column. It misses some changes, but their imports hold no other.
    fn first_digest(&self, column: &Column) -> String {
        let mut pairs: Vec<_> = column
            .cells
            .iter()
            .map(|(row, cell)| (&self.ids[*row], cell.text()))
            .collect();
        pairs.sort();
        phrase::short_digest(serde_json::to_string(&pairs).unwrap_or_default())
    }

    /// A column in a few words, which change if any cell does, and not if the rows change places.
    fn exact(&self, column: &Column) -> Value {
        const MOST_COUNTED: usize = 3;
        const LONGEST_COUNTED: usize = 16;
        if column.is_constant()
            && column.cells.len() == self.labels.len()
            && column.has_one_cell_a_row()
        {
            return column.cells[0].1.value();
        }
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for (_, cell) in &column.cells {
            *counts.entry(cell.text()).or_default() += 1;
        }
        let digest = format!(
            "{} {}",
            self.first_digest(column),
            phrase::short_digest(self.lines(column))
        );
        if counts.len() > MOST_COUNTED || counts.keys().any(|text| text.len() > LONGEST_COUNTED) {
            return format!(
                "({}; {digest})",
                phrase::count(counts.len(), "different value")
            )
            .into();
        }
        let counts: Vec<String> = counts
            .iter()
            .map(|(text, count)| format!("{text} ×{count}"))
            .collect();
        format!("({}; {digest})", counts.join(", ")).into()
    }

    /// A warning if `column` is named just as scores are, and what is left in it could not be read as a number.
    pub fn unread_scores(&self, column: &Column, part: &Part) -> Option<Finding> {
        let (row, cell) = column
            .cells
            .first()
            .filter(|_| column.first.value.is_string() && !column.is_numeric())?;
        let is_scores =
            roles::is_only_logprobs(column.name()) && matches!(part, Part::Residue | Part::Fact(_));
        let message = format!(
            "{} is not a number in {}: {}",
            column.path(),
            self.labels[*row],
            cell.value()
        );
        is_scores.then(|| Finding::warning("not-a-number", message))
    }

    /// A failure if `column` has a result that is not finite. Nobody chooses NaN, so in residue that counts too.
    pub fn non_finite(&self, column: &Column, part: &Part) -> Option<Finding> {
        let is_metric = *part == Part::Metric;
        let is_judged = is_metric
            || matches!(
                part,
                Part::Residue | Part::Scores | Part::Fact(Class::Result)
            );
        let is_bad = |number: f64| number.is_nan() || (is_metric && number.is_infinite());
        let mut bad: Vec<(usize, String)> = column.non_finite_lists.clone();
        // A column that is NaN throughout is how pandas writes one that was never filled.
        if column.is_numeric() && (is_metric || !column.is_constant()) {
            let cells = column
                .cells
                .iter()
                .filter(|(_, cell)| cell.number().is_some_and(is_bad));
            bad.extend(cells.map(|(row, cell)| (*row, cell.text())));
        }
        let (row, spelling) = bad.first().filter(|_| is_judged)?;
        let mut message = format!("{} is {spelling} in {}", column.path(), self.labels[*row]);
        if bad.len() > 1 {
            message += &format!(" (and in {})", phrase::count(bad.len() - 1, "more row"));
        }
        Some(Finding::failure("non-finite", message).about(column.path()))
    }
}
