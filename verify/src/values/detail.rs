//! The report's numbers, and its data for plots.

use ledger_schemas::{
    Band, Bin, Detail, Divergence, Numbers, Sequence, SequenceCounts, SequenceDelta, TokenPair,
    WorstSequence,
};

use super::join::{Joined, Pair};
use super::rows::{tool_calls, value_at};
use super::statistics::{SequenceDeltas, Statistics};

const LISTED_SEQUENCES: usize = 200;
const SHOWN_SEQUENCES: usize = 5;
const SHOWN_TOKENS: usize = 64;
/// The bytes of each output that a diff shows, and how many of them precede the place where the outputs part.
const DIFF_BYTES: usize = 2000;
const DIFF_LEAD: usize = 200;
/// The bytes of an output that stand for the token at which it diverges.
const QUOTED_BYTES: usize = 24;

/// `available` is how many values A holds. Reorders `all.sizes`.
pub(super) fn numbers(all: &mut Statistics<'_>, joined: &Joined<'_>, available: usize) -> Numbers {
    let compared = all.total.scored.count;
    let p99 = percentile_99(&mut all.sizes, compared as usize).min(all.total.largest);
    let if_compared = |value: f64| (compared > 0).then_some(value);
    let lists = all.total.gaps.count;
    let per_list = |sum: f64| (lists > 0).then(|| sum / lists as f64);
    Numbers {
        compared,
        differing: all.sizes.len() as u64,
        mean_abs_delta: if_compared(all.total.scored.mean()),
        p99_abs_delta: if_compared(p99),
        max_abs_delta: if_compared(all.total.largest),
        top1_agreement: per_list(all.same_best as f64),
        topk_kl: per_list(all.kl),
        coverage: (available > 0).then(|| (compared as f64 / available as f64).min(1.0)),
        sequences: SequenceCounts {
            joined: joined.pairs.len() as u64,
            only_a: joined.only_a.len() as u64,
            only_b: joined.only_b.len() as u64,
            forked: all.divergences().count() as u64,
        },
        first_divergence: first_divergence(all),
    }
}

/// The rank is counted from the top, so that `sizes` need not hold the differences of zero.
fn percentile_99(sizes: &mut [f32], compared: usize) -> f64 {
    let above = compared - (0.99 * compared as f64).ceil() as usize;
    if above >= sizes.len() {
        return 0.0;
    }
    let (_, size, _) = sizes.select_nth_unstable_by(above, |a, b| b.total_cmp(a));
    f64::from(*size)
}

fn first_divergence(all: &Statistics<'_>) -> Option<Divergence> {
    let (pair, first) = all
        .divergences()
        .min_by_key(|(_, divergence)| divergence.position)?;
    let choice = |own: &Sequence, other: &Sequence| {
        if has_tokens(own) {
            return token(own, other, first.position).unwrap_or_else(|| "(end)".to_owned());
        }
        let (own, other) = differing_outputs(own, other).unwrap_or_default();
        excerpt(own, other, 0, QUOTED_BYTES).to_owned()
    };
    Some(Divergence {
        sequence: pair.label(),
        position: first.position as u64,
        a: choice(pair.a, pair.b),
        b: choice(pair.b, pair.a),
        margin: first.margin,
    })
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
    all: &Statistics<'_>,
    mean_limit: Option<f64>,
    standing: impl Fn(&SequenceDeltas<'_>) -> Standing,
) -> Detail {
    let mut ranked: Vec<_> = all
        .sequences
        .iter()
        .map(|sequence| (standing(sequence), sequence))
        .collect();
    // Those past their limit, then those that diverge, then the rest; in each, the worst first.
    let tier = |(standing, sequence): &(Standing, &SequenceDeltas<'_>)| {
        (standing.ratio > 1.0, sequence.divergence.is_some())
    };
    ranked.sort_by(|a, b| tier(b).cmp(&tier(a)).then(b.0.ratio.total_cmp(&a.0.ratio)));

    let mut detail = Detail {
        mean_limit,
        histogram: histogram(&all.sizes),
        by_position: bands(all),
        ..Detail::default()
    };
    for (standing, sequence) in &ranked {
        let scored = sequence.deltas.scored;
        if scored.count > 0 && detail.by_sequence.len() < LISTED_SEQUENCES {
            detail.by_sequence.push(SequenceDelta {
                sequence: sequence.pair.label(),
                compared: scored.count,
                mean_abs_delta: scored.mean(),
                limit: Some(standing.mean_limit),
            });
        }
        let moved = standing.ratio > 0.0 || sequence.divergence.is_some();
        if moved && detail.worst.len() < SHOWN_SEQUENCES {
            detail.worst.push(close_up(sequence, standing));
        }
    }
    detail
}

fn bands(all: &Statistics<'_>) -> Vec<Band> {
    let mut bands = Vec::new();
    for (index, deltas) in all.bands.iter().enumerate() {
        if deltas.scored.count > 0 {
            bands.push(Band {
                from: (index * all.band_width) as u64,
                to: ((index + 1) * all.band_width) as u64,
                count: deltas.scored.count,
                mean_abs_delta: deltas.scored.mean(),
                max_abs_delta: deltas.largest,
            });
        }
    }
    bands
}

/// One bin for each power of two. The outermost bins also take whatever lies beyond them.
fn histogram(sizes: &[f32]) -> Vec<Bin> {
    const LOWEST: i32 = -40;
    let mut counts = [0u64; 56];
    for size in sizes {
        let exponent = (size.to_bits() >> 23) as i32 - 127;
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

fn has_tokens(row: &Sequence) -> bool {
    row.token_ids.is_some() || row.tokens.is_some()
}

/// The token's text, which `other` may lend if it has the same token; else its id.
fn token(own: &Sequence, other: &Sequence, position: usize) -> Option<String> {
    let text = |row: &Sequence| row.tokens.as_ref()?.get(position).cloned();
    let id = |row: &Sequence| row.token_ids.as_ref()?.get(position).copied();
    if let Some(text) = text(own) {
        return Some(text);
    }
    let own_id = id(own)?;
    let lent = text(other).filter(|_| id(other) == Some(own_id));
    Some(lent.unwrap_or_else(|| own_id.to_string()))
}

/// The tokens around a sequence's worst difference, or around its divergence if nothing is past the limit.
fn close_up(sequence: &SequenceDeltas<'_>, standing: &Standing) -> WorstSequence {
    let Pair { a, b, .. } = sequence.pair;
    let divergence = sequence.divergence.map(|divergence| divergence.position);
    let is_past_limit = standing.ratio > 1.0 && sequence.deltas.scored.count > 0;
    let centre = match divergence {
        Some(position) if !is_past_limit => position,
        _ => standing.position,
    };
    let first = centre.saturating_sub(SHOWN_TOKENS / 2);
    let mut tokens = Vec::new();
    for position in first..first + SHOWN_TOKENS {
        let pair = TokenPair {
            position: position as u64,
            token_a: token(a, b, position),
            token_b: token(b, a, position),
            a: value_at(a, position),
            b: value_at(b, position),
        };
        if pair.token_a.is_some() || pair.token_b.is_some() || pair.a.is_some() || pair.b.is_some()
        {
            tokens.push(pair);
        }
    }
    WorstSequence {
        sequence: sequence.pair.label(),
        fork: divergence
            .filter(|_| has_tokens(a))
            .map(|position| position as u64),
        tokens,
        text_diff: text_diff(a, b),
    }
}

/// The two texts if they differ, else the two lists of tool calls if those do.
fn differing_outputs<'a>(a: &'a Sequence, b: &'a Sequence) -> Option<(&'a str, &'a str)> {
    if let (Some(a), Some(b)) = (&a.text, &b.text)
        && a != b
    {
        return Some((a, b));
    }
    let (a, b) = (
        tool_calls(a).unwrap_or_default(),
        tool_calls(b).unwrap_or_default(),
    );
    (a != b).then_some((a, b))
}

fn text_diff(a: &Sequence, b: &Sequence) -> Option<String> {
    let (a, b) = differing_outputs(a, b)?;
    let old = format!("{}\n", excerpt(a, b, DIFF_LEAD, DIFF_BYTES));
    let new = format!("{}\n", excerpt(b, a, DIFF_LEAD, DIFF_BYTES));
    Some(
        similar::TextDiff::from_lines(&old, &new)
            .unified_diff()
            .context_radius(1)
            .to_string(),
    )
}

/// At most `length` bytes of `own`, from `before` bytes before it parts from `other`.
fn excerpt<'a>(own: &'a str, other: &str, before: usize, length: usize) -> &'a str {
    let common = own
        .bytes()
        .zip(other.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let rest = &own[own.floor_char_boundary(common.saturating_sub(before))..];
    &rest[..rest.floor_char_boundary(length)]
}
