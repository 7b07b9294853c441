//! Whether the values of a run are real, whether they moved, and why.
//!
//! [`compare`] joins the sequences of two runs (`join`), measures their differences in one pass (`tally`), holds
//! them against a model of rounding noise (`noise`, `limit`), and explains what is left over (`causes`).
//! `docs/statistics.md` derives the model.

mod alternatives;
mod causes;
mod detail;
mod fork;
mod gate;
mod join;
mod limit;
mod measure;
mod noise;
mod precision;
mod repeats;
mod rounding;
mod rows;
mod tally;
#[cfg(test)]
mod tests;
mod validity;
mod verdict;
mod wording;

use ledger_schemas::{Precision, Run};

pub use gate::judge;
pub use verdict::compare;

use crate::facts::Classes;

/// Each sequence of `a` that has a match in `b`, with its row and that match.
pub(crate) fn matching_sequences<'a>(
    a: &'a [ledger_schemas::Sequence],
    b: &'a [ledger_schemas::Sequence],
) -> impl Iterator<
    Item = (
        usize,
        &'a ledger_schemas::Sequence,
        &'a ledger_schemas::Sequence,
    ),
> {
    join::join(a, b)
        .pairs
        .into_iter()
        .map(|pair| (pair.row, pair.a, pair.b))
}

/// How two runs are to be compared.
#[derive(Clone, Default)]
pub struct Options<'a> {
    /// The precision that the noise limit follows, in place of A's own.
    pub dtype: Option<Precision>,
    /// A plain bound on each scored token, in nats, in place of the noise limit.
    pub tolerance: Option<f64>,
    /// Repeats of A, which give a measured limit.
    pub noise: &'a [Run],
    /// An exact pass, and a pass that rounds as A's precision does, on A's tokens. They give a measured limit.
    pub calibration: Option<(&'a Run, &'a Run)>,
    /// Pass only identical values.
    pub exact: bool,
    /// Also fail on any material change of fact.
    pub strict: bool,
    /// Pass only if the values drifted.
    pub expect_change: bool,
    /// The class of each fact.
    pub classes: Classes,
}
