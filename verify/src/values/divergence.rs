//! Where the tokens of two sequences diverge, and what that means. Reports call this a fork.

use std::cell::OnceCell;

use ledger_schemas::{Origin, Run, Sequence};

use super::alternatives::{List, Lists, scored_key};
use super::join::Pair;
use super::recorded;
use super::rows::{list_count, value_at};
use crate::results::looks_sampled;

/// Sampling at temperature 1 picks only best tokens of this joint logprob once in a thousand times.
const UNLIKELY_IF_SAMPLED: f64 = -7.0;
/// A chosen token within this of the best one is the best one, printed another way.
const TIE: f64 = 1e-5;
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
/// Their words for one that reached its limit of tokens.
const LIMIT_ENDS: [&str; 3] = ["length", "limit", "max_tokens"];

/// How the tokens of two sequences compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alignment {
    Same,
    /// Both sides made a choice at this position, and it differs. To stop is a choice.
    Diverges(usize),
    /// The outputs differ, and no tokens say where.
    TextDiffers,
    /// One side ends at this position, not by the model's choice.
    CutShort(usize),
}

fn ended_by(row: &Sequence, reasons: &[&str]) -> bool {
    row.finish_reason
        .as_deref()
        .is_some_and(|reason| reasons.contains(&reason))
}

fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Aligns two sequences by the most exact thing that both have: ids, tokens' text, whole text, or length.
pub(super) fn align(pair: Pair<'_>) -> Alignment {
    let Pair { a, b, .. } = pair;
    if let (Some(x), Some(y)) = (&a.token_ids, &b.token_ids) {
        return align_tokens(pair, common_prefix(x, y), [x.len(), y.len()]);
    }
    if let (Some(x), Some(y)) = (&a.tokens, &b.tokens) {
        return align_tokens(pair, common_prefix(x, y), [x.len(), y.len()]);
    }
    if let (Some(x), Some(y)) = (&a.text, &b.text)
        && x != y
    {
        let a_is_cut = ended_by(a, &LIMIT_ENDS) && y.starts_with(x);
        let b_is_cut = ended_by(b, &LIMIT_ENDS) && x.starts_with(y);
        return if a_is_cut || b_is_cut {
            Alignment::CutShort(0)
        } else {
            Alignment::TextDiffers
        };
    }
    match (&a.logprobs, &b.logprobs) {
        (Some(x), Some(y)) => align_tokens(pair, x.len().min(y.len()), [x.len(), y.len()]),
        _ => Alignment::Same,
    }
}

fn align_tokens(pair: Pair<'_>, common: usize, [length_a, length_b]: [usize; 2]) -> Alignment {
    if common < length_a.min(length_b) {
        return Alignment::Diverges(common);
    }
    if length_a == length_b {
        return Alignment::Same;
    }
    let shorter = if length_a < length_b { pair.a } else { pair.b };
    let is_bare_output = shorter.logprobs.is_none() && !ended_by(shorter, &LIMIT_ENDS);
    if ended_by(shorter, &NATURAL_ENDS) || is_bare_output {
        Alignment::Diverges(common)
    } else {
        Alignment::CutShort(common)
    }
}

/// What a divergence says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The caller chose the tokens, so the inputs differ.
    Forced,
    /// There are no logprobs, and the outputs should have been equal.
    Output,
    /// There are no logprobs, and sampling was random with another or an unknown seed.
    RandomOutput,
    /// Decoding was greedy, so only a near-tie explains it. The margin is a lower bound unless `exact`.
    Greedy { margin: f64, exact: bool },
    /// Sampling may have been random, so any margin is possible, but only so many divergences.
    Sampled,
}

/// A place where two sequences part.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Divergence {
    pub position: usize,
    pub kind: Kind,
    /// The larger of the two sides' preferences for their own token, where the alternatives show one.
    pub margin: Option<f64>,
    /// The deviation of a logit there; 0 if there are no logprobs.
    pub logit_noise: f64,
}

/// How much one side prefers its own token to the other side's.
struct Preference {
    nats: f64,
    /// Otherwise the other token is not listed, and this is a lower bound.
    exact: bool,
}

/// How the tokens of two runs were chosen.
pub(super) struct Decoding<'a> {
    runs: [&'a Run; 2],
    baseline_looks_greedy: OnceCell<bool>,
    looks_sampled: [OnceCell<bool>; 2],
}

impl<'a> Decoding<'a> {
    pub fn new(runs: [&'a Run; 2]) -> Self {
        Self {
            runs,
            baseline_looks_greedy: OnceCell::new(),
            looks_sampled: Default::default(),
        }
    }

    /// Whether two rows were drawn apart: sampling was random, with another or an unknown seed. Where a run does not
    /// say how it sampled, its samples of one question show it by differing.
    pub fn drawn_apart(&self, rows: [&Sequence; 2]) -> bool {
        let is_random = |side: usize| {
            let run = self.runs[side];
            let by_samples = || *self.looks_sampled[side].get_or_init(|| looks_sampled(run));
            recorded::is_random(run, rows[side]).unwrap_or_else(by_samples)
        };
        (is_random(0) || is_random(1)) && !recorded::share_seed(self.runs, rows)
    }

    /// Judges a divergence between sequences that have no logprobs at it.
    pub fn of_outputs(&self, pair: Pair<'_>, position: usize) -> Divergence {
        let kind = if is_forced(pair) {
            Kind::Forced
        } else if self.drawn_apart([pair.a, pair.b]) {
            Kind::RandomOutput
        } else {
            Kind::Output
        };
        Divergence {
            position,
            kind,
            margin: None,
            logit_noise: 0.0,
        }
    }

    /// Judges a divergence by the logprobs at it. `lists` holds the alternatives there.
    pub fn of_logprobs(
        &self,
        pair: Pair<'_>,
        position: usize,
        lists: &Lists,
        logit_noise: f64,
    ) -> Divergence {
        let in_a = preference(pair.a, pair.b, position, &lists.a);
        let in_b = preference(pair.b, pair.a, position, &lists.b);
        let (margin, exact) = match (in_a, in_b) {
            (Some(a), Some(b)) => (a.nats.max(b.nats), a.exact && b.exact),
            (Some(one), None) | (None, Some(one)) => (one.nats, false),
            (None, None) => (0.0, false),
        };
        let kind = if is_forced(pair) {
            Kind::Forced
        } else if self.is_greedy(pair.a) {
            // Each side's token is its best, and the best logprob moves no further than two logits do.
            let by_best = match (value_at(pair.a, position), value_at(pair.b, position)) {
                (Some(a), Some(b)) => (a - b).abs() / 2.0,
                _ => 0.0,
            };
            Kind::Greedy {
                margin: margin.max(by_best),
                exact,
            }
        } else {
            Kind::Sampled
        };
        Divergence {
            position,
            kind,
            margin: (exact || margin > 0.0).then_some(margin),
            logit_noise,
        }
    }

    /// Whether the baseline took the likeliest token by its own logprobs. A penalty or a grammar breaks that.
    fn is_greedy(&self, row: &Sequence) -> bool {
        let run = self.runs[0];
        match recorded::is_random(run, row) {
            Some(true) => false,
            Some(false) => {
                !recorded::is_penalised(run, row) && joint_logprob_if_best(row).is_some()
            }
            None => *self.baseline_looks_greedy.get_or_init(|| looks_greedy(run)),
        }
    }
}

/// Whether the run chose the best token so often that sampling would not have.
fn looks_greedy(run: &Run) -> bool {
    let mut joint = 0.0;
    for row in run.sequences() {
        if row.origin != Some(Origin::Forced) {
            let Some(logprob) = joint_logprob_if_best(row) else {
                return false;
            };
            joint += logprob;
        }
    }
    joint < UNLIKELY_IF_SAMPLED
}

/// The joint logprob of the tokens that have alternatives, or `None` if one of them was not the best.
fn joint_logprob_if_best(row: &Sequence) -> Option<f64> {
    let mut list = List::default();
    let mut joint = 0.0;
    for position in 0..list_count(row) {
        list.load(row, position);
        if let (Some(chosen), Some((_, best))) = (value_at(row, position), list.best()) {
            if chosen < best - TIE {
                return None;
            }
            joint += chosen;
        }
    }
    Some(joint)
}

fn is_forced(pair: Pair<'_>) -> bool {
    let origins = [pair.a.origin, pair.b.origin];
    origins.contains(&Some(Origin::Forced)) && !origins.contains(&Some(Origin::Generated))
}

fn preference(
    own: &Sequence,
    other: &Sequence,
    position: usize,
    list: &List,
) -> Option<Preference> {
    let chosen = value_at(own, position)?;
    let other_token = scored_key(other, position);
    if let Some(listed) = other_token.and_then(|key| list.get(key)) {
        return Some(Preference {
            nats: chosen - listed,
            exact: true,
        });
    }
    // The other choice has at most the probability that the chosen token leaves.
    let left = (-chosen.min(-1e-9).exp_m1()).ln();
    // An unlisted token also ranks below the list, and a stop at best second.
    let by_rank = match other_token {
        Some(_) => list.ceiling(scored_key(own, position)),
        None => list.runner_up(),
    };
    let most = by_rank.map_or(left, |ceiling| ceiling.min(left));
    Some(Preference {
        nats: chosen - most,
        exact: false,
    })
}
