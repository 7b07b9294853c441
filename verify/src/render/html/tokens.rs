//! The worst sequences, token by token.

use ledger_schemas::{Report, TokenPair, WorstSequence};
use serde::Serialize;

use crate::render::diff;
use crate::render::printable::Safe;
use crate::render::wording::{distinct_figures, figure};

/// The darkest of the style sheet's shades.
const DARKEST: f64 = 4.0;
/// A token and a sequence's id are cut to this many characters.
const LONGEST_TOKEN: usize = 32;
const LONGEST_ID: usize = 120;

/// An excerpt of one sequence.
#[derive(Serialize)]
pub(super) struct Strip {
    sequence: Safe,
    caption: String,
    cells: Vec<Cell>,
}

/// Both sides at one position.
#[derive(Serialize)]
struct Cell {
    position: u64,
    token_a: Safe,
    /// Given from the divergence on, and wherever it is not A's.
    token_b: Option<Safe>,
    a: String,
    b: String,
    /// The size of the difference against the largest on the page, from 0.
    shade: u8,
    is_fork: bool,
}

pub(super) fn of(report: &Report) -> Vec<Strip> {
    let worst = report
        .detail
        .worst
        .iter()
        .filter(|sequence| !sequence.tokens.is_empty());
    let largest = worst.clone().map(largest_difference).fold(0.0, f64::max);
    worst.map(|sequence| strip(sequence, largest)).collect()
}

fn has_diverged(sequence: &WorstSequence, pair: &TokenPair) -> bool {
    sequence.fork.is_some_and(|fork| pair.position >= fork)
}

/// Past a divergence the two sides score different text, so there is no difference to take.
fn difference(sequence: &WorstSequence, pair: &TokenPair) -> Option<f64> {
    Some((pair.b? - pair.a?).abs()).filter(|_| !has_diverged(sequence, pair))
}

fn largest_difference(sequence: &WorstSequence) -> f64 {
    sequence
        .tokens
        .iter()
        .filter_map(|pair| difference(sequence, pair))
        .fold(0.0, f64::max)
}

fn strip(sequence: &WorstSequence, largest_on_page: f64) -> Strip {
    let token = |text: &Option<String>| {
        diff::focus(text.as_deref().unwrap_or(""), "", LONGEST_TOKEN)
            .replace(' ', "␣")
            .into()
    };
    let cell = |pair: &TokenPair| {
        let (a, b) = match (pair.a, pair.b) {
            (Some(a), Some(b)) => distinct_figures(a, b),
            (a, b) => (
                a.map_or("–".to_owned(), figure),
                b.map_or("–".to_owned(), figure),
            ),
        };
        let has_own_token = has_diverged(sequence, pair) || pair.token_b != pair.token_a;
        Cell {
            position: pair.position,
            token_a: token(&pair.token_a),
            token_b: has_own_token.then(|| token(&pair.token_b)),
            a,
            b,
            shade: difference(sequence, pair)
                .map_or(0, |size| (DARKEST * size / largest_on_page).round() as u8),
            is_fork: sequence.fork == Some(pair.position),
        }
    };
    let largest = Some(largest_difference(sequence)).filter(|&size| size > 0.0);
    let remarks = [
        largest.map(|size| format!("largest difference {} nats", figure(size))),
        sequence
            .fork
            .map(|fork| format!("first divergence at position {fork}")),
    ];
    Strip {
        sequence: diff::focus(&sequence.sequence, "", LONGEST_ID).into(),
        caption: remarks.into_iter().flatten().collect::<Vec<_>>().join(", "),
        cells: sequence.tokens.iter().map(cell).collect(),
    }
}
