//! The section on speed: what stands out, then each time or rate over all groups, then the rest.

use std::collections::BTreeMap;

use ledger_schemas::{Decision, Speed, SpeedFinding, Statistic};

use super::whisker::{Axis, Whisker};
use super::{Body, Row, Section, Table, Tone, Topic};
use crate::render::sentences::slowdown_interval;
use crate::render::wording::{counted, figure};

/// The plots reach at least this factor, so that a change of 1% looks small.
const SHORTEST_AXIS: f64 = 1.25;

pub(super) fn section(speed: &[Speed]) -> Section {
    let axis = axis(speed);
    let (notable, plain): (Vec<&Speed>, Vec<&Speed>) =
        speed.iter().partition(|one| is_notable(one));
    let mut rows: Vec<Row> = notable.iter().map(|one| row(one, axis)).collect();

    let is_own_median =
        |one: &&&Speed| one.statistic == Statistic::Median && one.group != Speed::ALL_CALLS;
    let mut medians_of: BTreeMap<&str, Vec<&Speed>> = BTreeMap::new();
    for one in plain.iter().filter(is_own_median) {
        medians_of.entry(&one.name).or_default().push(one);
    }
    // With few groups, each is as quickly read as their summary.
    const FEWEST_SUMMED_UP: usize = 4;
    medians_of.retain(|_, medians| medians.len() >= FEWEST_SUMMED_UP);
    rows.extend(medians_of.values().map(|medians| summary(medians)));

    let mut plain = plain;
    plain.sort_by_key(|one| {
        let is_pooled = one.group == Speed::ALL_CALLS;
        (
            !is_pooled,
            one.interval.is_none(),
            one.statistic,
            &one.name,
            &one.group,
        )
    });
    rows.extend(plain.iter().map(|one| row(one, axis)));

    let mut caption = "B as a multiple of A, with its 90% interval".to_owned();
    if let Some(bound) = speed.iter().find_map(|one| one.bound) {
        caption += &format!("; at most {bound} times as slow");
    }
    let table = Table {
        columns: ["calls", "A", "B", "B ÷ A"],
        rows,
    };
    Section::new(Topic::Speed, "Speed", Body::Table(table)).captioned(caption)
}

fn is_notable(speed: &Speed) -> bool {
    matches!(speed.finding, SpeedFinding::Slower | SpeedFinding::Faster)
        || matches!(speed.decision, Some(Decision::Fail | Decision::Unchecked))
}

fn row(speed: &Speed, axis: Axis) -> Row {
    let mut name = speed.name.clone();
    if !speed.group.is_empty() {
        name += &format!(": {}", speed.group);
    }
    if speed.statistic != Statistic::Median {
        name += &format!(" ({})", speed.statistic.name());
    }
    let (tone, word) = match (speed.decision, speed.finding) {
        (Some(Decision::Fail), _) => (Tone::Bad, "too slow"),
        (Some(Decision::Unchecked), _) => (Tone::Doubtful, "undecided"),
        (_, SpeedFinding::Slower) => (Tone::Doubtful, "slower"),
        (_, SpeedFinding::Faster) => (Tone::Good, "faster"),
        (_, finding) => (Tone::Neutral, finding.name()),
    };
    let ratio = figure(speed.ratio);
    let standing = match speed.interval {
        Some([low, high]) => format!("{ratio}× ({} to {}) {word}", figure(low), figure(high)),
        None => format!(
            "{ratio}× in {}",
            counted(speed.calls[0].min(speed.calls[1]), "call")
        ),
    };
    Row {
        whisker: Some(whisker(speed, axis)),
        ..Row::new(tone, [name, figure(speed.a), figure(speed.b), standing])
    }
}

/// One row for the medians of one time or rate in many groups.
fn summary(medians: &[&Speed]) -> Row {
    let span = |value: fn(&Speed) -> f64| {
        let values = medians.iter().map(|one| value(one));
        let least = figure(values.clone().fold(f64::INFINITY, f64::min));
        let most = figure(values.fold(f64::NEG_INFINITY, f64::max));
        if least == most {
            least
        } else {
            format!("{least}–{most}")
        }
    };
    let groups = counted(medians.len() as u64, "group");
    let name = format!("{}: {groups}", medians[0].name);
    let ratios = format!("{}×", span(|one| one.ratio));
    Row::new(
        Tone::Neutral,
        [name, span(|one| one.a), span(|one| one.b), ratios],
    )
}

/// One axis for every row, in the logarithm of the slowdown.
fn axis(speed: &[Speed]) -> Axis {
    let mut reach = SHORTEST_AXIS.ln();
    for one in speed {
        let interval = slowdown_interval(one).into_iter().flatten();
        for factor in interval.chain([one.slowdown]).chain(one.bound) {
            if factor.is_normal() {
                reach = reach.max(factor.ln().abs());
            }
        }
    }
    Axis { reach }
}

fn whisker(speed: &Speed, axis: Axis) -> Whisker {
    let place = |factor: f64| axis.place(factor.ln());
    let end = figure((axis.reach.exp() * 10.0).round() / 10.0);
    Whisker {
        at: place(speed.slowdown),
        interval: slowdown_interval(speed).map(|ends| ends.map(place)),
        allowed: speed.bound.map(|bound| [place(0.0), place(bound)]),
        labels: [
            format!("{end}× faster"),
            String::new(),
            format!("{end}× slower"),
        ]
        .map(Into::into),
    }
}
