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
    let mut facts = Vec::new();
    for change in changes {
        let mut diff = change.diff.as_deref().map(diff::parse).unwrap_or_default();
        let mut has_new_line = false;
        for line in diff.iter().filter(|line| line.is_change()) {
            has_new_line |= lines_given.insert(format!("{}{}", line.kind.marker(), line.text));
        }
        // A dirty tree's patch often holds just the edit that a file's own diff has shown.
        if !has_new_line && FactKey::parse(&change.path) == FactKey::GitPatch {
            diff.clear();
        }
        let (a, b) = distinct_values(&change.a, &change.b);
        facts.push(ChangedFact {
            class: change.class,
            path: change.path.as_str().into(),
            a: a.into(),
            b: b.into(),
            diff,
        });
    }
    Body::Changes(facts)
}

pub(super) fn minor(changes: &[Change]) -> Section {
    let mut list = List {
        label: "".into(),
        items: Vec::new(),
    };
    for change in changes.iter().filter(|change| !change.class.is_material()) {
        let (a, b) = distinct_values(&change.a, &change.b);
        let short_a = diff::focus(&a, &b, MINOR_VALUE_WIDTH);
        let short_b = diff::focus(&b, &a, MINOR_VALUE_WIDTH);
        list.items
            .push(format!("{} {short_a} → {short_b}", change.path).into());
    }
    let caption = counted(list.items.len() as u64, "fact");
    Section::new(Topic::Minor, "Minor changes", Body::Lists(vec![list])).captioned(caption)
}

/// The incidental facts that differ, which a report holds only if everything was asked for.
pub(super) fn hidden(changes: &[Change]) -> Section {
    Section::new(Topic::Hidden, "Incidental changes", changed_facts(changes))
        .captioned("clocks, hosts and paths, which do not count")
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
