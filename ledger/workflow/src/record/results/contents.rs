//! A digest of what a file holds, without what differs in every run: clocks, durations and the checkout's place.

use std::ops::RangeInclusive;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use ledger_schemas::{Class, Digest, ReadoutsSummary, Run};
use serde_json::{Value, json};

/// A script's clock may be read a little before ours, or be rounded.
const CLOCK_TOLERANCE: f64 = 2.0;
/// A clock in seconds, milliseconds, microseconds or nanoseconds.
const CLOCK_UNITS: [f64; 4] = [1.0, 1e3, 1e6, 1e9];
/// How far local time is from UTC at most.
const WIDEST_ZONE: SignedDuration = SignedDuration::from_hours(14);
const DATE_FORMS: [&str; 5] = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y_%m_%d", "%a %b %e"];

/// What shows that a value is an accident of one run. Its name need not: a moment within the run is a clock.
pub(super) struct Accidents {
    seconds: RangeInclusive<f64>,
    /// Each day of the run in any time zone, as it may be written.
    dates: Vec<String>,
    root: String,
}

impl Accidents {
    /// Of `run`, which has just ended, in the tree at `root`.
    pub fn of(run: &Run, root: &Path) -> Self {
        let ended = Timestamp::now();
        let started = run
            .manifest
            .started
            .as_ref()
            .and_then(|time| time.parse().ok())
            .unwrap_or(ended);
        let mut dates = Vec::new();
        let mut moment: Timestamp = started - WIDEST_ZONE;
        while moment < ended + WIDEST_ZONE * 2 {
            dates.extend(
                DATE_FORMS.map(|form| moment.min(ended + WIDEST_ZONE).strftime(form).to_string()),
            );
            moment += WIDEST_ZONE;
        }
        dates.sort();
        dates.dedup();
        Self {
            seconds: started.as_second() as f64 - CLOCK_TOLERANCE
                ..=ended.as_second() as f64 + CLOCK_TOLERANCE,
            dates,
            root: root.display().to_string(),
        }
    }

    /// Whether `value` is a moment of this run, or a short text such as a path that holds one.
    pub fn is_clock(&self, value: &Value) -> bool {
        /// A longer text is content, though it mention the date.
        const LONGEST_STAMPED: usize = 200;
        let is_moment = |number: f64| {
            CLOCK_UNITS
                .iter()
                .any(|unit| self.seconds.contains(&(number / unit)))
        };
        match value {
            Value::Number(number) => number.as_f64().is_some_and(is_moment),
            Value::String(text) if text.len() <= LONGEST_STAMPED => {
                let mut numbers = text.split(|c: char| !c.is_ascii_digit());
                self.dates.iter().any(|date| text.contains(date))
                    || numbers.any(|digits| digits.parse().is_ok_and(is_moment))
            }
            _ => false,
        }
    }

    /// The name of a file or folder without its digits, if it holds a moment of this run.
    pub fn undated(&self, name: &str) -> String {
        if !self.is_clock(&name.into()) {
            return name.to_owned();
        }
        let words = name
            .split(|c: char| !c.is_alphabetic())
            .filter(|word| word.len() > 1);
        Some(words.collect::<Vec<_>>().join("_"))
            .filter(|rest| !rest.is_empty())
            .unwrap_or("dated".to_owned())
    }
}

/// Equal for two files that hold the same results, outputs and settings.
pub(super) fn digest(read: &Run, accidents: &Accidents) -> Digest {
    let mut facts = Vec::new();
    for (key, value) in read.manifest.facts.keyed() {
        let is_accident = matches!(
            key.class(),
            Class::Incidental | Class::Measurement | Class::Minor
        ) || accidents.is_clock(value);
        if !is_accident {
            facts.push((
                key.to_string(),
                value.to_string().replace(&accidents.root, ""),
            ));
        }
    }
    let mut rows: Vec<String> = Vec::new();
    for (table, table_rows) in &read.results.tables {
        rows.extend(table_rows.iter().map(|row| json!((table, row)).to_string()));
    }
    // Rows may be written as they finish.
    rows.sort_unstable();
    let values = ReadoutsSummary::of(read.sequences()).digest;
    let whole = json!((
        facts,
        &read.manifest.claims,
        read.manifest.outcome.status,
        rows,
        values
    ));
    Digest::of(whole.to_string().as_bytes())
}
