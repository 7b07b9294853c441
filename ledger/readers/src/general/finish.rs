//! Finishes one table: names its rows, and gives each of its values and columns its place in the run.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{
    Class, FieldHints, Finding, Group, Outcome, Sequence, Status, TableReading, prompt_digest,
};
use serde_json::Value;

use super::calls::Groups;
use super::column::{Cell, Column};
use super::columns::{Describer, Part, is_named_metric};
use super::identity::{self, Chooser, Ids, POSITIONS};
use super::roles::Role;
use super::table::Table;
use super::{results, sequences};
use crate::draft::Draft;
use crate::error::Problem;
use crate::found::{Found, Kind};

/// The rows of a table that has values.
pub(crate) struct RowIds {
    pub count: usize,
    pub ids: Vec<String>,
}

/// What the rows hold, taken together.
struct Holdings {
    has_values: bool,
    has_scores: bool,
    rows_are_tokens: bool,
}

/// The table's sequences and their rows. All else that it holds goes to `draft`.
pub(super) fn finish(
    mut table: Table,
    hints: &FieldHints,
    draft: &mut Draft,
) -> Result<(Vec<Sequence>, Option<RowIds>), Problem> {
    let (mut found, whole) = (
        std::mem::take(&mut table.found),
        std::mem::take(&mut table.whole),
    );
    let columns: Vec<&Column> = table
        .columns
        .values()
        .filter(|column| !column.cells.is_empty())
        .collect();
    let holds = Holdings {
        has_values: !whole.is_empty() || found.iter().any(Found::is_value),
        has_scores: table.is_exchange
            || found
                .iter()
                .any(|found| found.is_value() && found.kind != Kind::Output),
        rows_are_tokens: found
            .iter()
            .any(|found| matches!(found.kind, Kind::Step(_))),
    };
    let groups = Groups::new(columns.clone(), table.rows);
    // Rows that all failed stand for the sequences that they should have had, unless they are only timed calls.
    if !holds.has_values && (!note_failures(&table, &found, draft) || groups.is_some()) {
        found.clear();
    }

    let by_row = || {
        whole
            .iter()
            .zip(table.whole_rows.iter().copied())
            .chain(found.iter().map(|found| (&found.sequence, found.row)))
    };
    let has_prompts = by_row()
        .any(|(sequence, _)| sequence.prompt.is_some() || sequence.prompt_token_ids.is_some());
    let mut ids = choose_ids(&table, &columns, has_prompts, &holds, hints, draft);
    if table.is_exchange {
        keep_exchange_ids(&whole, &table.whole_rows, &mut ids);
    }
    // Without columns there is nothing to label, and a million lines need no million labels.
    let labels = if columns.is_empty() {
        Vec::new()
    } else {
        labels(&ids, by_row())
    };
    let describer = Describer {
        path: &table.path,
        labels: &labels,
        ids: &ids.by_row,
        groups: groups.as_ref().filter(|_| !holds.has_values),
        is_table_of_scores: !holds.has_scores
            && (groups.is_none() || columns.iter().copied().any(is_named_metric)),
        hints,
    };
    let parts: Vec<(&Column, Part)> = columns
        .iter()
        .map(|column| (*column, describer.part_of(column)))
        .collect();
    let of_part = |wanted: Part| -> Vec<&Column> {
        parts
            .iter()
            .filter(|(_, part)| *part == wanted)
            .map(|(column, _)| *column)
            .collect()
    };

    let main_scores = sequences::main_fields(&found, !hints.scores.is_empty())
        .into_iter()
        .collect();
    let metrics = of_part(Part::Metric);
    if !metrics.is_empty() {
        let outputs = by_row()
            .filter_map(|(sequence, row)| Some(((row, sequence.sample), sequence.text.clone()?)));
        let rows = results::rows(&metrics, &columns, &ids, &labels, outputs.collect());
        draft.run.results.tables.insert(table.name(), rows);
    }
    let mut sequences = make_sequences(&table, whole, found, &ids, &holds, hints, draft)?;
    let metrics_are_values = !holds.has_scores && hints.scores.is_empty();
    if metrics_are_values {
        sequences.extend(results::as_sequences(&metrics, &ids));
    }

    for (column, part) in parts.iter().filter(|_| !table.is_document) {
        // An id is compared by the sequences that bear it. A setting that names the rows is a fact all the same.
        let names_rows = table.rows > 1 && ids.fields.contains(&column.path());
        let is_borne = names_rows && !sequences.is_empty() && identity::only_names_rows(column);
        match part {
            _ if is_borne => {}
            Part::Residue if names_rows => {
                describer.describe(column, &Part::Fact(Class::Settings), draft)
            }
            part => describer.describe(column, part, draft),
        }
        draft
            .run
            .manifest
            .notes
            .extend(describer.unread_scores(column, part));
        // A metric that is a sequence is checked there.
        if !(metrics_are_values && *part == Part::Metric) {
            draft
                .run
                .manifest
                .notes
                .extend(describer.non_finite(column, part));
        }
    }
    if let Some(groups) = &groups {
        draft
            .run
            .results
            .calls
            .extend(groups.calls(&of_part(Part::Measurement)));
    }
    if let Some(groups) = describer.groups {
        draft.note(groups.summary());
        draft.run.manifest.notes.extend(groups.unsteady_repeats());
    }
    draft.run.manifest.notes.extend(cut_off(&table, &sequences));

    let reading = reading(&table, &ids, &parts);
    draft
        .run
        .manifest
        .notes
        .extend(guess(&table, &reading, main_scores, hints));
    draft
        .run
        .manifest
        .reading
        .get_or_insert_default()
        .tables
        .push(reading);
    let has_rows = !sequences.is_empty() && !holds.rows_are_tokens;
    Ok((
        sequences,
        has_rows.then(|| RowIds {
            count: table.rows,
            ids: ids.by_row.into_iter().flatten().collect(),
        }),
    ))
}

fn choose_ids(
    table: &Table,
    columns: &[&Column],
    has_prompts: bool,
    holds: &Holdings,
    hints: &FieldHints,
    draft: &mut Draft,
) -> Ids {
    let chooser = Chooser {
        columns: columns.to_vec(),
        rows: table.rows,
        has_prompts,
        rows_are_tokens: holds.rows_are_tokens,
    };
    chooser.named(&hints.id).unwrap_or_else(|| {
        if holds.has_values && !table.is_exchange && !hints.id.is_empty() {
            let message = format!(
                "its rows have no field {}, so the usual rules named them",
                hints.id.join(" and ")
            );
            draft.note(Finding::warning("no-such-field", message));
        }
        chooser.choose()
    })
}

/// Lines of the exchange format keep their ids, unless those are missing or need their other fields to differ.
fn keep_exchange_ids(whole: &[Sequence], rows: &[usize], ids: &mut Ids) {
    let has_repeats = sequences::repeated(whole).is_some();
    for (sequence, &row) in whole.iter().zip(rows) {
        if ids.by_row[row].is_none() || (sequence.id.is_some() && !has_repeats) {
            ids.by_row[row].clone_from(&sequence.id);
        }
    }
    if !has_repeats && whole.iter().all(|sequence| sequence.id.is_some()) {
        ids.fields = vec!["id".to_owned()];
    }
}

/// What each row is matched by in another run: its id, else its prompt, else its position.
fn labels<'a>(ids: &Ids, sequences: impl Iterator<Item = (&'a Sequence, usize)>) -> Vec<String> {
    let mut named = ids.clone();
    for (sequence, row) in sequences {
        if named.by_row[row].is_none() {
            named.by_row[row] = prompt_digest(sequence);
        }
    }
    (0..named.by_row.len())
        .map(|row| named.label(row))
        .collect()
}

fn make_sequences(
    table: &Table,
    mut whole: Vec<Sequence>,
    found: Vec<Found>,
    ids: &Ids,
    holds: &Holdings,
    hints: &FieldHints,
    draft: &mut Draft,
) -> Result<Vec<Sequence>, Problem> {
    if found.is_empty() && whole.is_empty() {
        return Ok(Vec::new());
    }
    if holds.rows_are_tokens {
        let counters = table
            .columns
            .values()
            .filter(|column| column.name().is(POSITIONS));
        let position = counters.min_by_key(|column| column.name().position(POSITIONS));
        return Ok(sequences::name(
            sequences::join_steps(found, ids, position),
            ids,
        ));
    }
    if !table.is_exchange {
        let settled = sequences::settle(
            found,
            table.rows,
            !hints.scores.is_empty(),
            &mut draft.hidden,
        );
        return Ok(sequences::name(settled, ids));
    }

    let mut is_empty = vec![true; table.rows];
    for (sequence, &row) in whole.iter_mut().zip(&table.whole_rows) {
        sequence.id.clone_from(&ids.by_row[row]);
        is_empty[row] = false;
    }
    for found in &found {
        is_empty[found.row] = false;
    }
    for row in (0..table.rows).filter(|&row| is_empty[row]) {
        whole.push(Sequence {
            id: ids.by_row[row].clone(),
            ..sequences::missing()
        });
    }
    whole.extend(sequences::name(found, ids));
    whole.shrink_to_fit();
    sequences::repeated(&whole).map_or(Ok(whole), Err)
}

/// Reports the rows that carry an error, in a table that has no values, and says whether there are any.
fn note_failures(table: &Table, found: &[Found], draft: &mut Draft) -> bool {
    let errors: BTreeMap<usize, &String> = found
        .iter()
        .filter_map(|found| Some((found.row, found.sequence.error.as_ref()?)))
        .collect();
    let (failed, Some(first)) = (errors.len(), errors.values().next()) else {
        return false;
    };
    if failed == table.rows {
        draft.run.manifest.outcome = Outcome::ended(
            Status::Failed,
            format!("every request failed ({failed}): {first}"),
        );
    } else {
        draft.set(
            Group::Result.key(format!("{}.failed", table.name())),
            failed,
        );
        draft.note(Finding::warning(
            "some-failed",
            format!("{failed} of {} calls failed: {first}", table.rows),
        ));
    }
    true
}

/// Warns of replies that ran into their limit before giving any answer, as when reasoning uses up the budget.
fn cut_off(table: &Table, sequences: &[Sequence]) -> Option<Finding> {
    let is_limit = |reason: &str| matches!(reason, "length" | "max_tokens" | "limit");
    let column = |names| {
        table
            .columns
            .values()
            .find(|column| column.name().is(names))
    };
    let (mut cut, mut empty) = (0, 0);
    if let (Some(reasons), Some(sizes)) = (
        column("finish_reason"),
        column("content_chars response_chars output_chars answer_chars"),
    ) {
        for (row, _) in reasons
            .cells
            .iter()
            .filter(|(_, reason)| is_limit(&reason.text()))
        {
            cut += 1;
            empty += usize::from(sizes.at(*row) == Some(&Cell::Number(0.0)));
        }
    } else {
        for sequence in sequences
            .iter()
            .filter(|sequence| sequence.finish_reason.as_deref().is_some_and(is_limit))
        {
            cut += 1;
            empty +=
                usize::from(sequence.text.as_deref() == Some("") && sequence.logprobs.is_none());
        }
    }
    let message = format!(
        "{cut} of {} replies hit the token limit, {empty} of them with no content and no error",
        table.rows.max(cut)
    );
    (empty > 0).then(|| {
        Finding::warning("empty-replies", message)
            .advise("raise the limit, or leave them out of the results")
    })
}

/// The part that each field was given, for `show`.
fn reading(table: &Table, ids: &Ids, parts: &[(&Column, Part)]) -> TableReading {
    /// More fields than this in one list are data, such as a vocabulary.
    const MOST_FIELDS: usize = 100;
    let mut reading = TableReading {
        name: table.name(),
        rows: table.rows as u64,
        id: ids.fields.clone(),
        ..TableReading::default()
    };
    if table.is_exchange {
        reading.scores.push("(the readout format)".to_owned());
    }
    for (field, role) in &table.uses {
        match role {
            Role::Prompt(_) => reading.prompt.push(field.clone()),
            Role::Output | Role::Tokens => reading.output.push(field.clone()),
            Role::Finish => reading.facts.push(field.clone()),
            Role::None => {}
            _ => reading.scores.push(field.clone()),
        }
    }
    for (column, part) in parts {
        let field = column.path();
        let list = match part {
            _ if reading.id.contains(&field) || reading.prompt.contains(&field) => continue,
            Part::Metric => &mut reading.metrics,
            Part::Measurement => &mut reading.measurements,
            Part::Hidden | Part::Secret => &mut reading.hidden,
            Part::Known(_) | Part::Fact(_) | Part::Scores => &mut reading.facts,
            Part::Residue => &mut reading.residue,
        };
        if list.len() < MOST_FIELDS {
            list.push(field);
        }
    }
    reading
}

/// Says what a verdict would rest on that was only guessed, and the lines that would settle it.
fn guess(
    table: &Table,
    reading: &TableReading,
    main_scores: BTreeSet<String>,
    hints: &FieldHints,
) -> Option<Finding> {
    /// A longer list of fields is too long for a line of advice.
    const MOST_ADVISED: usize = 6;
    let scores: Vec<String> = main_scores.into_iter().collect();
    let choices = [
        ("id", &reading.id, &hints.id, table.is_guessed),
        ("scores", &scores, &hints.scores, table.is_guessed),
        (
            "output",
            &reading.output,
            &hints.output,
            table.is_guessed && scores.is_empty(),
        ),
        (
            "metrics",
            &reading.metrics,
            &hints.metrics,
            table.is_guessed || table.uses.is_empty(),
        ),
    ];
    let mut lines = Vec::new();
    for (key, fields, named, is_guessed) in choices {
        // A field that is called just what it is taken for needs no word.
        let is_plain = |field: &String| {
            [key, "logprobs", "logprob", "text", "score"].contains(&field.to_lowercase().as_str())
        };
        if is_guessed && named.is_empty() && !fields.iter().all(is_plain) {
            let quoted: Vec<String> = fields
                .iter()
                .take(MOST_ADVISED)
                .map(|field| Value::from(field.as_str()).to_string())
                .collect();
            lines.push(format!("`{key} = [{}]`", quoted.join(", ")));
        }
    }
    let message = format!(
        "its rows were read by the names of their fields, as {}",
        lines.join(", ")
    );
    let advice =
        "if that is wrong, add those lines under [read] in ledger.toml, with the right fields";
    (!lines.is_empty()).then(|| Finding::note("guessed", message).advise(advice))
}
