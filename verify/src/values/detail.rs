//! The report's numbers, and its data for plots.

use ledger_schemas::{
    Band, Bin, Detail, Divergence, Numbers, Sequence, SequenceCounts, SequenceDelta, TokenPair,
    WorstSequence,
};

use super::join::{Joined, Pair};
use super::rows::value_at;
use super::tally::{Row, Tally};

const LISTED_SEQUENCES: usize = 200;
const SHOWN_SEQUENCES: usize = 5;
const SHOWN_TOKENS: usize = 64;
/// The characters of each output that a diff shows, around the place where they part.
const SHOWN_CHARACTERS: usize = 2000;

/// `available` is how many values A holds. Reorders `tally.deltas`.
pub(super) fn numbers(tally: &mut Tally<'_>, joined: &Joined<'_>, available: usize) -> Numbers {
    let (scored, listed) = (tally.total.scored, tally.total.gaps.count);
    let compared = scored.count as usize;
    let per_list = |sum: f64| (listed > 0).then(|| sum / listed as f64);
    // The rank is counted from the top, so that the differences of zero need not be kept.
    let above = compared - (0.99 * compared as f64).ceil() as usize;
    let p99 = match above < tally.deltas.len() {
        true => f64::from(
            *tally
                .deltas
                .select_nth_unstable_by(above, |a, b| b.total_cmp(a))
                .1,
        ),
        false => 0.0,
    };
    Numbers {
        compared: scored.count,
        differing: tally.deltas.len() as u64,
        mean_abs_delta: (compared > 0).then(|| scored.mean()),
        p99_abs_delta: (compared > 0).then(|| p99.min(tally.total.largest)),
        max_abs_delta: (compared > 0).then_some(tally.total.largest),
        top1_agreement: per_list(tally.same_best as f64),
        topk_kl: per_list(tally.kl),
        coverage: (available > 0).then(|| (compared as f64 / available as f64).min(1.0)),
        sequences: SequenceCounts {
            joined: joined.pairs.len() as u64,
            only_a: joined.only_a.len() as u64,
            only_b: joined.only_b.len() as u64,
            forked: tally.forks().count() as u64,
        },
        first_divergence: tally
            .forks()
            .min_by_key(|(_, fork)| fork.position)
            .map(|(row, fork)| {
                let Pair { a, b, .. } = row.pair;
                let [a, b] = [(a, b), (b, a)].map(|(own, other)| {
                    match own.token_ids.is_some() || own.tokens.is_some() {
                        true => {
                            token(own, other, fork.position).unwrap_or_else(|| "(end)".to_owned())
                        }
                        false => excerpt(own, other, 0, 24).to_owned(),
                    }
                });
                Divergence {
                    sequence: row.pair.label(),
                    position: fork.position as u64,
                    a,
                    b,
                    margin: fork.margin,
                }
            }),
    }
}

/// How one sequence stands against its limits.
pub(super) struct Standing {
    /// Above 1 is drift.
    pub ratio: f64,
    pub mean_limit: f64,
    /// Where its worst difference is.
    pub position: usize,
}

pub(super) fn detail(
    tally: &Tally<'_>,
    mean_limit: Option<f64>,
    standing: impl Fn(&Row<'_>) -> Standing,
) -> Detail {
    let mut rows: Vec<_> = tally.rows.iter().map(|row| (standing(row), row)).collect();
    let rank = |(standing, row): &(Standing, &Row<'_>)| {
        (standing.ratio > 1.0, row.fork.is_some(), standing.ratio)
    };
    rows.sort_by(|a, b| {
        rank(b)
            .partial_cmp(&rank(a))
            .unwrap_or(std::cmp::Ordering::Equal)
    });

    let scored = rows
        .iter()
        .filter(|(_, row)| row.moves.scored.count > 0)
        .take(LISTED_SEQUENCES);
    let by_sequence = scored.map(|(standing, row)| SequenceDelta {
        sequence: row.pair.label(),
        compared: row.moves.scored.count,
        mean_abs_delta: row.moves.scored.mean(),
        limit: Some(standing.mean_limit),
    });
    let bands = tally
        .bands
        .iter()
        .enumerate()
        .filter(|(_, moves)| moves.scored.count > 0);
    let by_position = bands.map(|(index, moves)| Band {
        from: (index * tally.band_width) as u64,
        to: ((index + 1) * tally.band_width) as u64,
        count: moves.scored.count,
        mean_abs_delta: moves.scored.mean(),
        max_abs_delta: moves.largest,
    });
    let moved = rows
        .iter()
        .filter(|(standing, row)| standing.ratio > 0.0 || row.fork.is_some());
    Detail {
        mean_limit,
        histogram: histogram(&tally.deltas),
        by_position: by_position.collect(),
        by_sequence: by_sequence.collect(),
        worst: moved
            .take(SHOWN_SEQUENCES)
            .map(|(standing, row)| stretch(row, standing))
            .collect(),
    }
}

/// One bin for each power of two. The outermost bins also take whatever lies beyond them.
fn histogram(deltas: &[f32]) -> Vec<Bin> {
    const LOWEST: i32 = -40;
    let mut counts = [0u64; 56];
    for delta in deltas {
        let exponent = (delta.to_bits() >> 23) as i32 - 127;
        counts[((exponent - LOWEST).max(0) as usize).min(counts.len() - 1)] += 1;
    }
    let filled = |count: &u64| *count > 0;
    let Some((first, last)) = counts
        .iter()
        .position(filled)
        .zip(counts.iter().rposition(filled))
    else {
        return Vec::new();
    };
    let edge = |bin: usize| 2f64.powi(bin as i32 + LOWEST);
    (first..=last)
        .map(|bin| Bin {
            from: edge(bin),
            to: edge(bin + 1),
            count: counts[bin],
        })
        .collect()
}

/// The token's text, which `other` may lend if it has the same token; else its id.
fn token(own: &Sequence, other: &Sequence, position: usize) -> Option<String> {
    let text = |row: &Sequence| row.tokens.as_ref()?.get(position).cloned();
    let id = |row: &Sequence| row.token_ids.as_ref()?.get(position).copied();
    text(own).or_else(|| {
        id(own).map(|own| {
            text(other)
                .filter(|_| id(other) == Some(own))
                .unwrap_or(own.to_string())
        })
    })
}

fn stretch(row: &Row<'_>, standing: &Standing) -> WorstSequence {
    let Pair { a, b, .. } = row.pair;
    let fork = row.fork.map(|(fork, _)| fork.position);
    let centre = fork
        .filter(|_| standing.ratio <= 1.0 || row.moves.scored.count == 0)
        .unwrap_or(standing.position);

    let positions = (centre.saturating_sub(SHOWN_TOKENS / 2)..).take(SHOWN_TOKENS);
    let tokens = positions.map(|position| TokenPair {
        position: position as u64,
        token_a: token(a, b, position),
        token_b: token(b, a, position),
        a: value_at(a, position),
        b: value_at(b, position),
    });
    let tokens = tokens.filter(|pair| {
        pair.token_a.is_some() || pair.token_b.is_some() || pair.a.or(pair.b).is_some()
    });
    let text_diff = (a.text.is_some() && b.text.is_some() && a.text != b.text).then(|| {
        let [a, b] = [(a, b), (b, a)]
            .map(|(own, other)| excerpt(own, other, 200, SHOWN_CHARACTERS).to_owned() + "\n");
        similar::TextDiff::from_lines(&a, &b)
            .unified_diff()
            .context_radius(1)
            .to_string()
    });
    let has_tokens = a.token_ids.is_some() || a.tokens.is_some();
    let fork = fork.filter(|_| has_tokens).map(|position| position as u64);
    WorstSequence {
        sequence: row.pair.label(),
        fork,
        tokens: tokens.collect(),
        text_diff,
    }
}

/// At most `length` bytes of `own`'s text, from `before` bytes before it parts from `other`'s.
fn excerpt<'a>(own: &'a Sequence, other: &Sequence, before: usize, length: usize) -> &'a str {
    let (own, other) = (
        own.text.as_deref().unwrap_or_default(),
        other.text.as_deref().unwrap_or_default(),
    );
    let common = own
        .bytes()
        .zip(other.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let rest = &own[own.floor_char_boundary(common.saturating_sub(before))..];
    &rest[..rest.floor_char_boundary(length)]
}
