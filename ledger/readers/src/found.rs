//! A value that was found in a row, before the other rows say what it is.

use ledger_schemas::{Score, Sequence};

use crate::steps::Step;

/// What sort of value it is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A logprob for each token.
    Tokens,
    /// One token of a sequence that is spread over rows.
    Step(Step),
    /// One logprob for a whole sequence.
    Sum,
    /// Text or token ids, with no score.
    Output,
    /// Why the row has no values.
    Error,
}

#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub kind: Kind,
    /// The row's index in its table.
    pub row: usize,
    /// The key that held it, after those of the lists and objects around it.
    pub field: String,
    /// Which item of the row's lists held it; empty for the row itself and for its samples.
    pub place: String,
    pub sequence: Sequence,
}

impl Found {
    pub fn new(kind: Kind, field: &str, sequence: Sequence) -> Self {
        Self {
            kind,
            row: 0,
            field: field.to_owned(),
            place: String::new(),
            sequence,
        }
    }

    /// Whether it is a null where a sum may be.
    pub fn is_null(&self) -> bool {
        self.kind == Kind::Sum && self.sequence.logprob_sum == Some(Score::ABSENT)
    }

    /// Whether it is more than an error or a null.
    pub fn is_value(&self) -> bool {
        self.kind != Kind::Error && !self.is_null()
    }
}
