//! Which precision the noise limit follows.

use ledger_schemas::{Precision, Run};

use super::recorded;
use super::rounding::Rounding;

/// bfloat16's steps are this many times float16's.
const BFLOAT16_OVER_FLOAT16: f64 = 8.0;
/// A grid this many times as coarse as another is of another format, and not of larger logits.
const COARSER_FORMAT: f64 = 4.0;

/// A precision, and the clause that says why it was chosen.
pub(super) struct Choice {
    pub precision: Precision,
    pub why: String,
    /// Whether nothing showed it.
    pub assumed: bool,
    /// Whether the baseline is the reply of a server that says neither what it runs nor in what precision.
    pub unknown_server: bool,
}

/// `--dtype`, else the baseline's as recorded, else as its rounding shows, else what such a file usually holds.
pub(super) fn choose(
    asked: Option<Precision>,
    baseline: &Run,
    roundings: &[Rounding; 2],
) -> Choice {
    let recorded = recorded::precision(baseline);
    let is_reply = recorded::is_server_reply(baseline);
    let unknown_server =
        is_reply && !recorded::names_engine(baseline) && asked.is_none() && recorded.is_none();
    let choice = |precision, why: String, assumed| Choice {
        precision,
        why,
        assumed,
        unknown_server,
    };

    if let Some(precision) = asked {
        return choice(precision, "as asked".to_owned(), false);
    }
    let shown = shown_by_baseline(roundings);
    // Visible rounding outranks a recorded float32: something narrower is in the pipeline.
    if let Some((precision, fact)) = recorded
        && (precision > Precision::Float32 || shown.is_none())
    {
        return choice(precision, format!("since A records {fact}"), false);
    }
    if let Some((precision, evidence)) = shown {
        return choice(precision, format!("inferred because A's {evidence}"), false);
    }
    if is_reply {
        return choice(
            Precision::Bfloat16,
            "assumed because A is a server's reply".to_owned(),
            true,
        );
    }
    let why = "assumed because A records no precision and shows no rounding";
    choice(Precision::Float32, why.to_owned(), true)
}

fn shown_by_baseline([a, b]: &[Rounding; 2]) -> Option<(Precision, String)> {
    let (precision, evidence) = a.precision()?;
    // Large float16 logits look like small bfloat16 ones, but nothing is far coarser than bfloat16.
    match (a.raw_step(), b.raw_step()) {
        (Some(a), Some(b)) if b >= BFLOAT16_OVER_FLOAT16 * a => {
            Some((Precision::Float16, evidence))
        }
        _ => Some((precision, evidence)),
    }
}

/// Whether B's logits lie on a grid that is coarser than A's, or where A's can be seen to lie on none.
pub(super) fn grid_got_coarser([a, b]: &[Rounding; 2]) -> bool {
    match (a.raw_step(), b.raw_step()) {
        (Some(a), Some(b)) => b >= COARSER_FORMAT * a,
        (None, Some(_)) => a.grid_is_detectable,
        (_, None) => false,
    }
}

/// The evidence that B ran in a coarser precision than `limit`, and that precision.
pub(super) fn coarser_candidate(
    candidate: &Run,
    roundings: &[Rounding; 2],
    limit: Precision,
) -> Option<(Precision, String)> {
    if let Some((precision, fact)) = recorded::precision(candidate)
        && precision > limit
    {
        return Some((precision, format!("B records {fact}")));
    }
    let [a, b] = roundings;
    let (precision, seen) = b.precision()?;
    let is_coarser = grid_got_coarser(roundings) || b.stored_as > a.stored_as;
    (is_coarser && precision > limit).then(|| (precision, format!("B's {seen}, as in {precision}")))
}

/// Whether both runs are known to have one precision.
pub(super) fn is_shared(runs: [&Run; 2]) -> bool {
    match runs.map(recorded::precision) {
        [Some((a, _)), Some((b, _))] => a == b,
        _ => false,
    }
}
