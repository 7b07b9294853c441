//! How far a result could be moved by values that differ within noise.
//!
//! Noise reaches a result in three ways. A generation diverges, and is graded afresh. A choice between scores tips
//! over at a near-tie. Or the result is made of logprobs, as a perplexity is, and moves a little with them.

use std::collections::HashMap;

use ledger_schemas::{AlternativesKind, Meaning, Origin, Score, Sequence, Token};
use statrs::distribution::{DiscreteCDF, Poisson};

use super::paired::FALSE_ALARMS;

/// A score that moves by `d` nats tips a decision that we cannot see with the chance `d` over this.
///
/// The margins between a model's choices spread over a nat or more, so this errs towards noise.
const NARROWEST_MARGINS: f64 = 0.5;
/// More sequences than this under one prompt or id are not the choices of one question.
const MOST_CHOICES: usize = 32;

/// What the differences in the values of two runs could do to their results.
#[derive(Default)]
pub(super) struct Reach {
    /// How many questions the sequences answer.
    pub questions: usize,
    /// How many generations diverge.
    pub divergences: usize,
    /// How many choices between scores were seen to tip over.
    pub ties: usize,
    /// How many more are expected to have tipped over unseen.
    unseen_ties: f64,
    /// The largest sum of absolute differences in one sequence.
    pub largest: f64,
    /// The signed difference in each scored sequence's sum.
    pub sums: Signed,
    /// How many of those sequences differ at all.
    pub differing: usize,
    /// The logprobs of A and of B, divergent or not.
    pub totals: [Totals; 2],
    /// What happened to the sequences of each row, by its id.
    pub by_row: HashMap<String, RowReach>,
}

/// What happened to the sequences of one row.
#[derive(Clone, Copy, Default)]
pub(super) struct RowReach {
    /// Whether an output diverged or a choice tipped over, after which a metric may be anything.
    pub regraded: bool,
    /// The sum of the absolute differences.
    pub moved_by: f64,
}

/// The first two moments of some signed differences.
#[derive(Clone, Copy, Default)]
pub(super) struct Signed {
    pub count: usize,
    pub sum: f64,
    pub squares: f64,
}

impl Signed {
    pub fn add(&mut self, difference: f64) {
        self.count += 1;
        self.sum += difference;
        self.squares += difference * difference;
    }

    /// The mean over the root mean square: 0 if the differences cancel, and 1 if all are the same.
    pub fn bias(&self) -> f64 {
        if self.squares == 0.0 {
            return 0.0;
        }
        self.sum.abs() / (self.squares * self.count as f64).sqrt()
    }
}

/// The sums from which a run's own code would work out a loss or a perplexity.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub logprob: f64,
    pub tokens: f64,
    pub sequences: f64,
    /// The sum of each sequence's mean.
    pub means: f64,
}

impl Totals {
    fn add(&mut self, sequence: &Sequence) {
        if let Some((sum, tokens)) = sum_and_length(sequence) {
            self.logprob += sum;
            self.tokens += tokens;
            self.sequences += 1.0;
            self.means += sum / tokens;
        }
    }
}

/// What the choices of one question share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question<'a> {
    Tokens(&'a [u32]),
    Text(&'a str),
}

impl Reach {
    pub fn new(pairs: &[(&Sequence, &Sequence)]) -> Self {
        let mut reach = Self::default();
        let mut choices: HashMap<Question, Vec<(&Sequence, &Sequence)>> = HashMap::new();
        for &(a, b) in pairs {
            if a.meaning == Some(Meaning::Metric) {
                continue;
            }
            reach.add(a, b);
            match question(a).filter(|_| is_graded_by_score(a)) {
                Some(question) => choices.entry(question).or_default().push((a, b)),
                None => reach.questions += 1,
            }
        }
        for choices in choices.values() {
            if choices.len() > MOST_CHOICES {
                reach.questions += choices.len();
                continue;
            }
            reach.questions += 1;
            if ranking_changed(choices) {
                reach.ties += 1;
                choices.iter().for_each(|(a, _)| reach.note(a, true, 0.0));
            }
        }
        reach
    }

    fn add(&mut self, a: &Sequence, b: &Sequence) {
        self.totals[0].add(a);
        self.totals[1].add(b);
        if diverges(a, b) {
            self.divergences += 1;
            return self.note(a, true, 0.0);
        }
        let (mut signed, mut absolute) = (0.0, 0.0);
        for difference in differences(a.scores(), b.scores()) {
            signed += difference;
            absolute += difference.abs();
        }
        let of_alternatives = largest_among_alternatives(a, b);
        absolute += of_alternatives;
        self.sums.add(signed);
        self.differing += usize::from(absolute > 0.0);
        self.largest = self.largest.max(absolute);

        let mut tipped = false;
        if is_graded_by_score(a) {
            tipped = best_token_changed(a, b);
            self.ties += usize::from(tipped);
            self.unseen_ties += (signed.abs().max(of_alternatives) / NARROWEST_MARGINS).min(1.0);
        }
        self.note(a, tipped, absolute);
    }

    fn note(&mut self, sequence: &Sequence, regraded: bool, moved_by: f64) {
        for id in sequence.rows() {
            let row = self.by_row.entry(id.to_owned()).or_default();
            row.regraded |= regraded;
            row.moved_by += moved_by;
        }
    }

    /// The most decisions that may have tipped over unseen.
    pub fn most_unseen_ties(&self) -> usize {
        let Ok(poisson) = Poisson::new(self.unseen_ties) else {
            return 0;
        };
        let mut most = self.unseen_ties as u64;
        while poisson.sf(most) > FALSE_ALARMS {
            most += 1;
        }
        most as usize
    }
}

fn question(sequence: &Sequence) -> Option<Question<'_>> {
    if let Some(tokens) = &sequence.prompt_token_ids {
        return Some(Question::Tokens(tokens));
    }
    let row = || Some(sequence.id.as_deref()?.rsplit_once('/')?.0);
    sequence.prompt.as_deref().or_else(row).map(Question::Text)
}

/// Whether a grader may have read its scores. A generation of several tokens is graded by its text.
fn is_graded_by_score(sequence: &Sequence) -> bool {
    let is_generation = match sequence.origin {
        Some(origin) => origin == Origin::Generated,
        None => sequence.finish_reason.is_some() || sequence.sampling.is_some(),
    };
    !is_generation
        || sequence.alternatives == Some(AlternativesKind::Named)
        || sequence.scores().count() == 1
}

fn diverges(a: &Sequence, b: &Sequence) -> bool {
    fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> Option<bool> {
        Some(a.as_ref()? != b.as_ref()?)
    }
    // Equal tokens that decode to other text are the work of a filter, and not of noise.
    differ(&a.token_ids, &b.token_ids)
        .or_else(|| differ(&a.tokens, &b.tokens))
        .or_else(|| differ(&a.text, &b.text))
        .unwrap_or_else(|| a.scores().count() != b.scores().count())
}

fn differences(
    a: impl Iterator<Item = Score>,
    b: impl Iterator<Item = Score>,
) -> impl Iterator<Item = f64> {
    a.zip(b)
        .filter_map(|(a, b)| Some(b.finite()? - a.finite()?))
}

fn largest_among_alternatives(a: &Sequence, b: &Sequence) -> f64 {
    let (Some(a), Some(b)) = (&a.top_logprobs, &b.top_logprobs) else {
        return 0.0;
    };
    let mut largest = 0f64;
    for position in 0..a.positions().min(b.positions()) {
        let [a, b] = [a, b].map(|all| all.at(position).map(|(_, score)| score));
        largest = differences(a, b).fold(largest, |most, one| most.max(one.abs()));
    }
    largest
}

fn best_token_changed(a: &Sequence, b: &Sequence) -> bool {
    fn best<'t>(listed: impl Iterator<Item = (Token<'t>, Score)>) -> Option<Token<'t>> {
        let best = listed.max_by(|x, y| x.1.value().total_cmp(&y.1.value()));
        best.map(|(token, _)| token)
    }
    let (Some(a), Some(b)) = (&a.top_logprobs, &b.top_logprobs) else {
        return false;
    };
    (0..a.positions().min(b.positions())).any(|at| best(a.at(at)) != best(b.at(at)))
}

fn sum_and_length(sequence: &Sequence) -> Option<(f64, f64)> {
    let (mut sum, mut length) = (0.0, 0.0);
    for value in sequence.scores().filter_map(Score::finite) {
        sum += value;
        length += 1.0;
    }
    if sequence.logprobs.is_none() && length > 0.0 {
        length = f64::from(sequence.token_count.unwrap_or(1));
    }
    (length > 0.0).then_some((sum, length))
}

/// Whether A and B order any two of a question's choices differently, by their sums or by their means.
fn ranking_changed(choices: &[(&Sequence, &Sequence)]) -> bool {
    let mut scores = Vec::new();
    for (a, b) in choices {
        if let (Some(a), Some(b)) = (sum_and_length(a), sum_and_length(b)) {
            scores.push([[a.0, b.0], [a.0 / a.1, b.0 / b.1]]);
        }
    }
    let swapped = |x: [f64; 2], y: [f64; 2]| x[0].total_cmp(&y[0]) != x[1].total_cmp(&y[1]);
    scores.iter().enumerate().any(|(index, x)| {
        let mut earlier = scores[..index].iter();
        earlier.any(|y| swapped(x[0], y[0]) || swapped(x[1], y[1]))
    })
}
