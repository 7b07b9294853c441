//! The history of one name as a page: a plot of each result and speed, marked where the stack changed, and the runs.

use ledger_schemas::{Change, FactKey};
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::Serialize;

use super::timeline::{Plot, across};
use crate::facts::side;
use crate::history::{History, Series, Step};
use crate::render::printable::Safe;
use crate::render::wording::{distinct_values, shortened, some_of};
use crate::render::{counted, diff, result_figure};

/// Further plots of a section are folded away.
const PLOTS_SHOWN: usize = 4;
/// A harness with hundreds of subtasks must not make a page that no browser opens.
const MOST_PLOTS: usize = 40;
/// The changes that are spelt out for one run.
const CHANGES_SHOWN: usize = 6;
const PATHS_NAMED: usize = 4;
const VALUE_WIDTH: usize = 60;
const NOTE_WIDTH: usize = 500;
/// The least distance between two numbered marks, in hundredths of a plot's width. Closer ones have only their line.
const LABEL_SPACING: f64 = 5.0;

#[derive(Serialize)]
struct Section {
    title: &'static str,
    plots: Vec<Plot>,
    omitted: usize,
}

/// One run, as a row of the table and a place in each plot.
#[derive(Serialize)]
struct Row {
    id: String,
    x: f64,
    day: Safe,
    time: Safe,
    /// How it ended, if it failed.
    failure: Option<&'static str>,
    is_baseline: bool,
    commit: Safe,
    model: Safe,
    headline: String,
    note: Safe,
    mark: Option<Mark>,
    /// What changed beside the stack.
    other: Safe,
}

/// Where the stack changed, or may have.
#[derive(Serialize)]
struct Mark {
    number: usize,
    /// Between this run and the one before.
    x: f64,
    is_labelled: bool,
    /// Each path, with its old and new value.
    changes: Vec<[Safe; 3]>,
    more: usize,
    unknown: Safe,
    tip: Safe,
}

/// One page that needs no other file.
pub fn history_page(history: &History) -> String {
    let rows = rows(history);
    let section = |title, all: &[Series]| Section {
        title,
        plots: all.iter().take(MOST_PLOTS).map(Plot::of).collect(),
        omitted: all.len().saturating_sub(MOST_PLOTS),
    };
    let context = context! {
        name => Serde(Safe::from(history.name)),
        summary => Serde(Safe::from(summary(history, &rows))),
        headline => Serde(history.results.first().map(|series| Safe::from(series.name.as_str()))),
        sections => Serde([section("Results", &history.results), section("Speed", &history.speed)]),
        rows => Serde(&rows),
        omitted => history.omitted,
        plots_shown => PLOTS_SHOWN,
        version => env!("CARGO_PKG_VERSION"),
    };
    let page = || {
        let mut environment = Environment::new();
        environment.add_template("page.css", include_str!("page.css"))?;
        environment.add_template("history.css", include_str!("history.css"))?;
        // The name's ending turns escaping on.
        environment.add_template("history.html", include_str!("history.html"))?;
        environment.get_template("history.html")?.render(context)
    };
    page().expect("the template is embedded, and tested on every kind of history") + "\n"
}

fn summary(history: &History, rows: &[Row]) -> String {
    let mut words = counted(rows.len() as u64, "run");
    match rows.first().zip(rows.last()) {
        Some((first, last)) if first.day == last.day => words += &format!(" on {}", first.day),
        Some((first, last)) => words += &format!(" from {} to {}", first.day, last.day),
        None => {}
    }
    let steps = || history.steps.iter();
    let changes = steps().filter(|step| !step.stack.is_empty()).count();
    let doubts = steps().filter(|step| step.stack.is_empty() && !step.unknown.is_empty());
    words += &match changes {
        0 => ". No change of the stack was seen".to_owned(),
        1 => ". The stack changed once".to_owned(),
        _ => format!(". The stack changed {changes} times"),
    };
    if let doubts @ 1.. = doubts.count() {
        words += &format!(
            "; in {} that cannot be told",
            counted(doubts as u64, "other place")
        );
    }
    words + "."
}

fn rows(history: &History) -> Vec<Row> {
    let count = history.steps.len();
    let (mut marks, mut last_label) = (0, f64::NEG_INFINITY);
    let mut rows = Vec::new();
    for (index, step) in history.steps.iter().enumerate() {
        let headline = history
            .results
            .first()
            .and_then(|series| series.values[index]);
        let mut row = row(step, across(index as f64, count), headline);
        if !step.stack.is_empty() || !step.unknown.is_empty() {
            marks += 1;
            let x = across(index as f64 - 0.5, count);
            let is_labelled = x - last_label >= LABEL_SPACING;
            if is_labelled {
                last_label = x;
            }
            row.mark = Some(mark(step, marks, x, is_labelled));
        }
        rows.push(row);
    }
    rows
}

fn row(step: &Step, x: f64, headline: Option<f64>) -> Row {
    let manifest = &step.run.manifest;
    let saved = manifest.saved.as_deref().unwrap_or_default();
    let (day, time) = saved.split_once('T').unwrap_or((saved, ""));
    let is_dirty = manifest.facts.value(FactKey::GitDirty) == Some(&true.into());
    let commit = manifest.facts.text(FactKey::GitCommit);
    let commit = commit.map(|commit| format!("{commit:.7}{}", if is_dirty { "+" } else { "" }));
    let model = side(step.run).summary.model.unwrap_or_default();
    let status = manifest.outcome.status;
    Row {
        id: step.run.id.as_ref().map_or("", |id| id.short()).to_owned(),
        x,
        day: format!("{day:.10}").into(),
        time: format!("{time:.5}").into(),
        failure: status.is_failure().then(|| status.name()),
        is_baseline: step.is_baseline,
        commit: commit.unwrap_or_default().into(),
        model: shortened(&model, VALUE_WIDTH).into(),
        headline: headline.map(result_figure).unwrap_or_default(),
        note: shortened(manifest.note.as_deref().unwrap_or_default(), NOTE_WIDTH).into(),
        mark: None,
        other: named(step.other.iter().map(|change| &change.path)).into(),
    }
}

fn mark(step: &Step, number: usize, x: f64, is_labelled: bool) -> Mark {
    let spell = |change: &Change| {
        let (a, b) = distinct_values(&change.a, &change.b);
        let (old, new) = (
            diff::focus(&a, &b, VALUE_WIDTH),
            diff::focus(&b, &a, VALUE_WIDTH),
        );
        [change.path.as_str().into(), old.into(), new.into()]
    };
    let unknown = named(step.unknown.iter().map(|fact| &fact.path));
    let tip = match step.stack.as_slice() {
        [] => format!("Known on one side only: {unknown}"),
        changes => format!(
            "Changed: {}",
            named(changes.iter().map(|change| &change.path))
        ),
    };
    Mark {
        number,
        x,
        is_labelled,
        changes: step.stack.iter().take(CHANGES_SHOWN).map(spell).collect(),
        more: step.stack.len().saturating_sub(CHANGES_SHOWN),
        unknown: unknown.into(),
        tip: tip.into(),
    }
}

fn named<'a>(paths: impl Iterator<Item = &'a String>) -> String {
    let paths: Vec<String> = paths.cloned().collect();
    if paths.is_empty() {
        return String::new();
    }
    some_of(&paths, PATHS_NAMED)
}
