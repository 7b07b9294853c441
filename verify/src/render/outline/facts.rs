//! The sections on facts: changed, unknown and measured.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Change, Class, FactKey, Group, Measurement, Speed, UnknownFact};

use super::{Body, ChangedFact, List, Row, Section, Table, Tone, Topic};
use crate::render::diff;
use crate::render::wording::{counted, distinct_values, figure, grouped};

/// A minor change's values are cut to this many characters.
const MINOR_VALUE_WIDTH: usize = 28;

pub(super) fn material<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Section {
    let changes: Vec<_> = changes
        .into_iter()
        .filter(|change| change.class.is_material())
        .collect();
    let mut tally = BTreeMap::<Class, u64>::new();
    for change in &changes {
        *tally.entry(change.class).or_default() += 1;
    }
    let tally: Vec<_> = tally
        .iter()
        .map(|(class, count)| format!("{} {}", grouped(*count), class.name()))
        .collect();
    Section::new(Topic::Changes, "Material changes", changed_facts(changes))
        .captioned(tally.join(", "))
}

pub(super) fn changed_facts<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Body {
    let mut lines_given = BTreeSet::new();
    let changed_fact = |change: &Change| {
        let (a, b) = distinct_values(&change.a, &change.b);
        let mut diff = change.diff.as_deref().map(diff::parse).unwrap_or_default();
        let changed_lines = diff.iter().filter(|line| line.is_change());
        let news = changed_lines
            .filter(|line| lines_given.insert(format!("{}{}", line.kind.marker(), line.text)))
            .count();
        // A dirty tree's patch often holds just the edit that a file's own diff has shown.
        if FactKey::parse(&change.path) == FactKey::GitPatch && news == 0 {
            diff.clear();
        }
        ChangedFact {
            class: change.class,
            path: change.path.as_str().into(),
            a: a.into(),
            b: b.into(),
            diff,
        }
    };
    Body::Changes(changes.into_iter().map(changed_fact).collect())
}

pub(super) fn minor(changes: &[Change]) -> Section {
    let item = |change: &Change| {
        let (a, b) = distinct_values(&change.a, &change.b);
        let (a, b) = (
            diff::focus(&a, &b, MINOR_VALUE_WIDTH),
            diff::focus(&b, &a, MINOR_VALUE_WIDTH),
        );
        format!("{} {a} → {b}", change.path).into()
    };
    let items: Vec<_> = changes
        .iter()
        .filter(|change| !change.class.is_material())
        .map(item)
        .collect();
    let caption = counted(items.len() as u64, "fact");
    let list = (!items.is_empty()).then(|| List {
        label: "".into(),
        items,
    });
    Section::new(
        Topic::Minor,
        "Minor changes",
        Body::Lists(list.into_iter().collect()),
    )
    .captioned(caption)
}

/// The facts that could not be compared, by reason, the material ones first.
pub(super) fn unknown(facts: &[UnknownFact]) -> Section {
    let mut sorted: Vec<_> = facts.iter().collect();
    sorted.sort_by_key(|fact| fact.class);
    let mut lists = Vec::new();
    let mut list_of_reason = BTreeMap::new();
    for fact in sorted {
        let at = *list_of_reason.entry(&fact.reason).or_insert_with(|| {
            lists.push(List {
                label: fact.reason.as_str().into(),
                items: Vec::new(),
            });
            lists.len() - 1
        });
        lists[at].items.push(fact.path.as_str().into());
    }
    let caption = format!(
        "{} that could not be compared",
        counted(facts.len() as u64, "fact")
    );
    Section::new(Topic::Unknown, "Unknown", Body::Lists(lists)).captioned(caption)
}

/// The measurements that moved, but for the times and rates that the section on `speed` gives with intervals.
pub(super) fn measurements(measurements: &[Measurement], speed: &[Speed]) -> Section {
    let judged: BTreeSet<&str> = speed.iter().map(|one| one.name.as_str()).collect();
    let is_judged = |measurement: &&Measurement| {
        let path = measurement.path.trim_end_matches("_spread");
        let mut tails = path.match_indices('.').map(|(at, _)| &path[at + 1..]);
        tails.any(|tail| judged.contains(tail))
    };
    let (equal, moved): (Vec<_>, Vec<_>) = measurements
        .iter()
        .filter(|measurement| !is_judged(measurement))
        .partition(|measurement| measurement.a == measurement.b);
    let row = |measurement: &Measurement| {
        let path = &measurement.path;
        let name = Group::Measurement.member(path).unwrap_or(path).to_owned();
        let ratio = match measurement.ratio {
            Some(ratio) => format!("{}×", figure(ratio)),
            None => "–".to_owned(),
        };
        Row::new(
            Tone::Neutral,
            [name, figure(measurement.a), figure(measurement.b), ratio],
        )
    };
    let table = Table {
        columns: ["measurement", "A", "B", "B ÷ A"],
        rows: moved.into_iter().map(row).collect(),
    };
    let equal = if equal.is_empty() {
        String::new()
    } else {
        format!("; {} more did not move", equal.len())
    };
    Section::new(Topic::Measurements, "Measurements", Body::Table(table))
        .captioned(format!("B as a multiple of A{equal}"))
}
