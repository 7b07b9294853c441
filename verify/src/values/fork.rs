//! Where the tokens of two sequences part, and what that means.

use std::cell::OnceCell;

use ledger_schemas::{Origin, Run, Sequence};
use serde_json::Value;

use super::alternatives::{List, Lists, scored_key};
use super::join::Pair;
use super::rows::value_at;

/// Sampling at temperature 1 picks only best tokens of this joint logprob once in a thousand times.
const UNLIKELY_IF_SAMPLED: f64 = -7.0;
/// Producers' words for a generation that the model itself ended.
const NATURAL_ENDS: [&str; 7] = [
    "stop",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "word",
    "tool_calls",
];

/// How the tokens of two sequences compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alignment {
    Same,
    /// Both sides made a choice at this position, and it differs. To stop is a choice.
    Fork(usize),
    /// The outputs differ, and no tokens say where.
    TextDiffers,
    /// One side ends at this position, not by the model's choice.
    CutShort(usize),
}

pub(super) fn align(Pair { a, b, .. }: Pair<'_>) -> Alignment {
    fn prefix<T: PartialEq>(a: &[T], b: &[T]) -> (usize, usize, usize) {
        (
            a.iter().zip(b).take_while(|(a, b)| a == b).count(),
            a.len(),
            b.len(),
        )
    }
    let capped = |row: &Sequence| {
        matches!(
            row.finish_reason.as_deref(),
            Some("length" | "limit" | "max_tokens")
        )
    };
    let (common, length_a, length_b) = match (&a.token_ids, &b.token_ids, &a.tokens, &b.tokens) {
        (Some(a), Some(b), ..) => prefix(a, b),
        (.., Some(a), Some(b)) => prefix(a, b),
        _ => match (&a.text, &b.text, &a.logprobs, &b.logprobs) {
            (Some(x), Some(y), ..) if x != y => {
                let cut = (capped(a) && y.starts_with(x)) || (capped(b) && x.starts_with(y));
                return if cut {
                    Alignment::CutShort(0)
                } else {
                    Alignment::TextDiffers
                };
            }
            (.., Some(a), Some(b)) => (a.len().min(b.len()), a.len(), b.len()),
            _ => return Alignment::Same,
        },
    };
    let shorter = if length_a < length_b { a } else { b };
    let stopped = shorter
        .finish_reason
        .as_deref()
        .is_some_and(|reason| NATURAL_ENDS.contains(&reason));
    if length_a == length_b && common == length_a {
        Alignment::Same
    } else if common < length_a.min(length_b)
        || stopped
        || (shorter.logprobs.is_none() && !capped(shorter))
    {
        Alignment::Fork(common)
    } else {
        Alignment::CutShort(common)
    }
}

/// What a fork says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The caller chose the tokens, so the inputs differ.
    Forced,
    /// There are no logprobs, and the outputs should have been equal.
    Output,
    /// There are no logprobs, and sampling was random with another or an unknown seed.
    RandomOutput,
    /// Decoding was greedy, so only a near-tie explains it. The margin is a lower bound unless `exact`.
    Greedy { margin: f64, exact: bool },
    /// Sampling may have been random, so any margin is possible, but only so many forks.
    Sampled,
}

/// A place where two sequences part.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fork {
    pub position: usize,
    pub kind: Kind,
    /// The larger of the two sides' preferences for their own token, where the alternatives show one.
    pub margin: Option<f64>,
}

/// How the tokens of two runs were chosen.
pub(super) struct Decoding<'a> {
    runs: [&'a Run; 2],
    baseline_looks_greedy: OnceCell<bool>,
}

impl<'a> Decoding<'a> {
    pub fn new(a: &'a Run, b: &'a Run) -> Self {
        Self {
            runs: [a, b],
            baseline_looks_greedy: OnceCell::new(),
        }
    }

    /// Judges a fork between sequences that have no logprobs at it.
    pub fn fork_of_outputs(&self, pair: Pair<'_>, position: usize) -> Fork {
        let [a, b] = [(self.runs[0], pair.a), (self.runs[1], pair.b)];
        let random = is_random(a.0, a.1) == Some(true) || is_random(b.0, b.1) == Some(true);
        let same_seed = seed(a.0, a.1).is_some_and(|known| Some(known) == seed(b.0, b.1));
        let kind = match (is_forced(pair), random && !same_seed) {
            (true, _) => Kind::Forced,
            (_, true) => Kind::RandomOutput,
            _ => Kind::Output,
        };
        Fork {
            position,
            kind,
            margin: None,
        }
    }

    /// Judges a fork by the logprobs at it. `lists` holds the alternatives there.
    pub fn fork_of_logprobs(&self, pair: Pair<'_>, position: usize, lists: &Lists) -> Fork {
        let sides = [
            preference(pair.a, pair.b, position, &lists.a),
            preference(pair.b, pair.a, position, &lists.b),
        ];
        let known = sides.iter().flatten();
        let exact = known.clone().filter(|side| side.1).count() == 2;
        let margin = known.map(|side| side.0).reduce(f64::max);
        let kind = if is_forced(pair) {
            Kind::Forced
        } else if self.is_greedy(pair.a) {
            // Each side's token is its best, and the best logprob moves no further than the logits do.
            let bests = value_at(pair.a, position).zip(value_at(pair.b, position));
            let margin = margin
                .unwrap_or(0.0)
                .max(bests.map_or(0.0, |(a, b)| (a - b).abs() / 2.0));
            Kind::Greedy { margin, exact }
        } else {
            Kind::Sampled
        };
        Fork {
            position,
            kind,
            margin: margin.filter(|&margin| exact || margin > 0.0),
        }
    }

    /// Whether the baseline took the likeliest token by its own logprobs. A penalty or a grammar breaks that.
    fn is_greedy(&self, row: &Sequence) -> bool {
        let run = self.runs[0];
        match is_random(run, row) {
            Some(true) => false,
            Some(false) => !is_penalised(run, row) && best_choices(row).is_some(),
            None => *self.baseline_looks_greedy.get_or_init(|| {
                let chosen = run
                    .sequences()
                    .iter()
                    .filter(|row| row.origin != Some(Origin::Forced));
                chosen
                    .map(best_choices)
                    .sum::<Option<f64>>()
                    .is_some_and(|joint| joint < UNLIKELY_IF_SAMPLED)
            }),
        }
    }
}

fn is_forced(pair: Pair<'_>) -> bool {
    let origins = [pair.a.origin, pair.b.origin];
    origins.contains(&Some(Origin::Forced)) && !origins.contains(&Some(Origin::Generated))
}

/// How much `own` prefers its token to the other side's, and whether that is exact or only a lower bound.
fn preference(
    own: &Sequence,
    other: &Sequence,
    position: usize,
    list: &List,
) -> Option<(f64, bool)> {
    let chosen = value_at(own, position)?;
    if let Some(rival) = scored_key(other, position).and_then(|key| list.get(key)) {
        return Some((chosen - rival, true));
    }
    // The rival has at most what the chosen token leaves. A token ranks below the list; a stop, at best second.
    let left = (-chosen.min(-1e-9).exp_m1()).ln();
    let ceiling = match scored_key(other, position) {
        Some(_) => list.ceiling(scored_key(own, position)),
        None => list.runner_up(),
    };
    Some((
        chosen - ceiling.map_or(left, |ceiling| ceiling.min(left)),
        false,
    ))
}

/// The joint logprob of the tokens that have alternatives, or `None` if one of them was not the best.
fn best_choices(row: &Sequence) -> Option<f64> {
    let (mut list, mut joint) = (List::default(), 0.0);
    for position in 0..row.top_logprobs.as_ref().map_or(0, |all| all.positions()) {
        list.load(row, position);
        if let (Some(chosen), Some((_, best))) = (value_at(row, position), list.best()) {
            if chosen < best - 1e-5 {
                return None;
            }
            joint += chosen;
        }
    }
    Some(joint)
}

fn setting<'a>(run: &'a Run, name: &str) -> Option<&'a Value> {
    let facts = &run.manifest.facts;
    facts
        .value(&format!("settings.sampling.{name}"))
        .or_else(|| facts.value(&format!("server.settings.sampling.{name}")))
}

/// Whether sampling was random, as far as the run says.
fn is_random(run: &Run, row: &Sequence) -> Option<bool> {
    if let Some(sampling) = &row.sampling
        && let Some(temperature) = sampling.temperature
    {
        return Some(temperature > 0.0 && sampling.top_k != Some(1));
    }
    let flag = |name| setting(run, name).and_then(Value::as_bool);
    let number = |name| setting(run, name).and_then(Value::as_f64);
    if flag("greedy") == Some(true)
        || flag("do_sample") == Some(false)
        || number("top_k") == Some(1.0)
    {
        return Some(false);
    }
    number("temperature")
        .map(|temperature| temperature > 0.0)
        .or(flag("do_sample"))
}

fn is_penalised(run: &Run, row: &Sequence) -> bool {
    let (presence, repetition) = match &row.sampling {
        Some(sampling) => (sampling.presence_penalty, sampling.repetition_penalty),
        None => {
            let number = |name| setting(run, name).and_then(Value::as_f64);
            (number("presence_penalty"), number("repetition_penalty"))
        }
    };
    presence.is_some_and(|penalty| penalty != 0.0)
        || repetition.is_some_and(|penalty| penalty != 1.0)
}

fn seed(run: &Run, row: &Sequence) -> Option<String> {
    if let Some(seed) = row.sampling.as_ref().and_then(|sampling| sampling.seed) {
        return Some(seed.into());
    }
    // The seed of a recorded client does not reach a server's sampler.
    let local = run
        .manifest
        .recipe
        .as_ref()
        .is_none_or(|recipe| recipe.endpoint.is_none());
    let seed =
        setting(run, "seed").or(run.manifest.facts.value("settings.seed").filter(|_| local))?;
    seed.as_str()
        .map(str::to_owned)
        .or_else(|| seed.as_u64().map(|seed| seed.to_string()))
}
