//! Gathers each time and rate of each group of calls, and works out two more for speculative decoding.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::Call;

use super::kind::{Kind, words};

const ACCEPTANCE: &str = "draft_acceptance";
const TIME_PER_STEP: &str = "time_per_step_ms";
/// Words for a pause that the client chose to make.
const PAUSE_WORDS: [&str; 2] = ["idle", "sleep"];
/// Words for a moment. A field with one is a clock if it also rises from each call to the next.
const CLOCK_WORDS: [&str; 10] = [
    "start",
    "started",
    "end",
    "ended",
    "finished",
    "timestamp",
    "ts",
    "at",
    "created",
    "arrival",
];
/// Two counts of one call's steps agree if they are this close. A reply that is cut off loses part of its last step.
const STEP_TOLERANCE: f64 = 0.15;

/// One measurement of one group of calls, in both runs.
pub(super) struct Series<'a> {
    pub name: &'a str,
    pub group: &'a str,
    pub kind: Kind,
    /// Whether `--max-slowdown` applies to it.
    pub is_bounded: bool,
    /// For each call of A and of B, its time or the inverse of its rate, so that more is always slower.
    pub costs: [Vec<f64>; 2],
}

impl Series<'_> {
    pub fn is_shared(&self) -> bool {
        self.fewest_calls() > 0
    }

    pub fn fewest_calls(&self) -> usize {
        self.costs[0].len().min(self.costs[1].len())
    }
}

/// Every series of two logs, in order of name and then of group.
pub(super) fn gather(logs: [&[Call]; 2]) -> Vec<Series<'_>> {
    let mut all: BTreeMap<(&str, &str), Series> = BTreeMap::new();
    for (side, calls) in logs.into_iter().enumerate() {
        let names: BTreeSet<&str> = (calls.iter())
            .flat_map(|call| call.measurements.keys().map(String::as_str))
            .collect();
        let timings = timings(&names, calls);
        let drafting = Drafting::of(&names, calls);
        for call in calls {
            let mut add = |name, kind, value: Option<f64>| {
                let cost = value.map(|value| {
                    if kind == Kind::Rate {
                        value.recip()
                    } else {
                        value
                    }
                });
                // A zero has no ratio, and mostly stands for a time that was not taken.
                let Some(cost) = cost.filter(|cost| cost.is_normal() && *cost > 0.0) else {
                    return;
                };
                let series = all.entry((name, &call.group)).or_insert_with(|| Series {
                    name,
                    group: &call.group,
                    kind,
                    // Acceptance follows the sampled text. What it costs shows in the times.
                    is_bounded: name != ACCEPTANCE,
                    costs: Default::default(),
                });
                series.costs[side].push(cost);
            };
            for (&name, &kind) in &timings {
                add(name, kind, call.measurements.get(name).copied());
            }
            if let Some(drafting) = &drafting {
                add(ACCEPTANCE, Kind::Rate, drafting.acceptance(call));
                if !timings.contains_key(TIME_PER_STEP) {
                    add(TIME_PER_STEP, Kind::Time, drafting.time_per_step(call));
                }
            }
        }
    }
    all.into_values().collect()
}

/// The fields that time the model, with their kinds.
fn timings<'a>(names: &BTreeSet<&'a str>, calls: &[Call]) -> BTreeMap<&'a str, Kind> {
    let mut timings = BTreeMap::new();
    for &name in names {
        let values = calls.iter().filter_map(|call| call.measurements.get(name));
        let is_clock =
            has_word(name, &CLOCK_WORDS) && calls.len() > 3 && values.is_sorted_by(|a, b| a < b);
        if let Some(kind) = kind_by_name(name).filter(|_| !is_clock) {
            timings.insert(name, kind);
        }
    }
    timings
}

/// Whether `name` is that of a rate or of a time that the model took.
fn kind_by_name(name: &str) -> Option<Kind> {
    // In `latency.total` it is the first part that says what is measured.
    let mut kinds = name.rsplit('.').map(Kind::of);
    let kind = kinds.find(|&kind| kind != Kind::Other);
    kind.filter(|_| !has_word(name, &PAUSE_WORDS))
}

/// The same for one figure of a whole run, which has no series to show whether it is a clock.
pub(crate) fn kind_of_figure(name: &str) -> Option<Kind> {
    kind_by_name(name).filter(|&kind| kind == Kind::Rate || !has_word(name, &CLOCK_WORDS))
}

fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name)
        .iter()
        .any(|word| wanted.contains(&word.as_str()))
}

/// The fields of a log of speculative decoding.
///
/// Its tokens a second follow how many drafts the sampled text accepts. The time of one step follows the machine.
struct Drafting<'a> {
    drafted: &'a str,
    accepted: &'a str,
    generated: Option<&'a str>,
    /// The whole call's time and the first token's, each with the milliseconds in its unit.
    times: Option<[(&'a str, f64); 2]>,
    /// Tokens a second while decoding.
    rate: Option<&'a str>,
    /// The largest number that divides every count of drafts. That is how many a step makes, if it is fixed.
    drafts_per_step: u64,
}

impl<'a> Drafting<'a> {
    fn of(names: &BTreeSet<&'a str>, calls: &[Call]) -> Option<Self> {
        let find = |kind: Kind, wanted: &[&str], unwanted: &[&str]| {
            let fits = |name: &&str| {
                Kind::of(name) == kind && has_word(name, wanted) && !has_word(name, unwanted)
            };
            names
                .iter()
                .copied()
                .filter(fits)
                .min_by_key(|name| name.len())
        };
        let accepted = find(Kind::Other, &["accepted"], &["rate", "ratio"])?;
        let drafted = find(
            Kind::Other,
            &["draft", "drafted", "proposed"],
            &["accepted", "acceptance"],
        )?;
        let timed = |wanted: &[&str]| {
            let name = find(Kind::Time, wanted, &["per"])?;
            Some((name, milliseconds_in_unit(name)?))
        };
        let counts = calls
            .iter()
            .filter_map(|call| call.measurements.get(drafted));
        Some(Self {
            drafted,
            accepted,
            generated: find(
                Kind::Other,
                &["completion", "output", "generated", "predicted"],
                &["chars"],
            ),
            times: timed(&["total", "e2e", "latency"])
                .zip(timed(&["first", "ttft"]))
                .map(Into::into),
            rate: find(
                Kind::Rate,
                &["tokens", "tok", "tps", "predicted"],
                &["prompt", "prefill"],
            ),
            drafts_per_step: counts
                .fold(0, |divisor, &count| common_divisor(divisor, count as u64)),
        })
    }

    fn acceptance(&self, call: &Call) -> Option<f64> {
        Some(call.measurements.get(self.accepted)? / call.measurements.get(self.drafted)?)
    }

    fn time_per_step(&self, call: &Call) -> Option<f64> {
        let value = |name: &str| call.measurements.get(name).copied();
        let generated = value(self.generated?)?;
        // Each step gives its accepted drafts, and one token more.
        let by_tokens = generated - value(self.accepted)?;
        let by_drafts = value(self.drafted)? / self.drafts_per_step as f64;
        let agree = (by_drafts - by_tokens).abs() <= 1.0 + STEP_TOLERANCE * by_tokens;
        let steps = if agree { by_drafts } else { by_tokens };
        let decoding = match self.times {
            Some([(total, total_unit), (first, first_unit)]) => {
                value(total)? * total_unit - value(first)? * first_unit
            }
            None => 1000.0 * generated / value(self.rate?)?,
        };
        Some(decoding / steps)
    }
}

fn milliseconds_in_unit(name: &str) -> Option<f64> {
    words(name).iter().find_map(|word| match word.as_str() {
        "ns" => Some(1e-6),
        "us" => Some(1e-3),
        "ms" => Some(1.0),
        "s" | "sec" | "secs" | "seconds" => Some(1e3),
        _ => None,
    })
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
