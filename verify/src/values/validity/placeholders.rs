//! Values that a server wrote in place of real ones.

use ledger_schemas::{Meaning, Score, Sequence};

use super::breaches::{Breaches, UNIFORM, ZEROS};
use crate::values::alternatives::List;
use crate::values::rows::{alternative_count, is_metric, list_count};

/// A confident model copying text can score a few tokens as exactly 0, but seldom this many in a row.
const MANY_IN_A_ROW: usize = 16;
/// Where alternatives were asked for and are missing or contradict the zeros, a few are proof enough.
const FEW_IN_A_ROW: usize = 4;
/// The last few float32 logprobs before 0 are within this of it.
const NEARLY_CERTAIN: f64 = 1e-6;
/// A uniform distribution over any real vocabulary gives every token less than this.
const UNIFORM_LOGPROB: f64 = -9.0;
/// A certain token leaves the others less probability than this.
const MOST_LEFT_OVER: f64 = 0.01;

/// Why a value may be a placeholder.
#[derive(Clone, Copy, PartialEq)]
enum Suspicion {
    /// A zero with no other token's logprob to support it.
    BareZero,
    /// A zero whose alternatives are missing, unlike its neighbours', or contradict it.
    RefutedZero,
    /// This value, which a uniform distribution might give.
    VeryLow(f64),
}

/// Finds suspect values in a row, within one sequence.
pub(super) fn check_sequence(row: &Sequence, index: usize, breaches: &mut Breaches) {
    let Some(scores) = &row.logprobs else { return };
    // Top-p often leaves one token, and a model that comes within rounding of certainty also reaches it.
    let is_nearly_certain =
        |score: Score| score.value() != 0.0 && score.value().abs() < NEARLY_CERTAIN;
    let can_be_certain =
        row.meaning == Some(Meaning::Processed) || scores.iter().any(is_nearly_certain);

    let mut list = List::default();
    let (mut start, mut held) = (0, None);
    // One more value closes the last streak.
    for (position, score) in scores.iter().chain([Score::ABSENT]).enumerate() {
        let suspicion = match score.finite() {
            Some(0.0) => suspect_zero(row, position, &mut list, can_be_certain),
            Some(value) if value < UNIFORM_LOGPROB => Some(Suspicion::VeryLow(value)),
            _ => None,
        };
        if suspicion == held {
            continue;
        }
        let length = position - start;
        let broken = match held {
            Some(Suspicion::BareZero) if length >= MANY_IN_A_ROW => Some(&ZEROS),
            Some(Suspicion::RefutedZero) if length >= FEW_IN_A_ROW => Some(&ZEROS),
            Some(Suspicion::VeryLow(_)) if length >= MANY_IN_A_ROW => Some(&UNIFORM),
            _ => None,
        };
        if let Some(rule) = broken {
            breaches.add(rule, length, || {
                format!("from position {start} of {}", row.label(index))
            });
        }
        (start, held) = (position, suspicion);
    }
}

fn suspect_zero(
    row: &Sequence,
    position: usize,
    list: &mut List,
    can_be_certain: bool,
) -> Option<Suspicion> {
    let listed = row
        .top_logprobs
        .as_ref()
        .map_or(0, |all| all.at(position).len());
    if listed == 0 && alternative_count(row) > 0 {
        return Some(Suspicion::RefutedZero);
    }
    list.load(row, position);
    let left_over: f64 = list
        .values()
        .filter(|&other| other != 0.0)
        .map(f64::exp)
        .sum();
    if left_over > MOST_LEFT_OVER {
        return Some(Suspicion::RefutedZero);
    }
    // A list of the token itself repeats the zero, and is no support.
    (listed <= 1 && !can_be_certain).then_some(Suspicion::BareZero)
}

/// Finds zeros that are spread over sequences too short to hold many in a row.
pub(super) fn check_run(rows: &[Sequence], breaches: &mut Breaches) {
    let mut zeros = 0;
    for row in rows.iter().filter(|row| !is_metric(row)) {
        if alternative_count(row) > list_count(row) {
            return;
        }
        for value in row.scores().filter_map(Score::finite) {
            if value != 0.0 {
                return;
            }
            zeros += 1;
        }
    }
    if zeros >= MANY_IN_A_ROW {
        breaches.add(&ZEROS, zeros, || "in every sequence".to_owned());
    }
}
