//! A run in memory, whoever made it.

use std::collections::BTreeMap;

use crate::{Digest, Manifest, Results, Sequence};

/// Facts and readouts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// What a report calls it: the path or name that the user typed.
    pub label: String,
    /// Its id, if it has been stored.
    pub id: Option<Digest>,
    /// Its facts and outcome.
    pub manifest: Manifest,
    /// Its values.
    pub readouts: Readouts,
    /// Its graded rows and timed calls.
    pub results: Results,
    /// The text behind a digest, by the path of that fact: `git.patch`, `code.files.eval.py`, `model.chat_template`.
    pub texts: BTreeMap<String, String>,
    /// Under `record --repeat`, the earlier runs whose values differ from this one's. They measure its noise.
    pub repeats: Vec<Run>,
}

/// The values of a run.
#[derive(Clone, Debug, PartialEq)]
pub enum Readouts {
    /// In the producer's order. Empty if the run has none.
    Held(Vec<Sequence>),
    /// The run has values, but they are not here, for this reason.
    Withheld(String),
}

impl Default for Readouts {
    fn default() -> Self {
        Self::Held(Vec::new())
    }
}

impl Run {
    /// The sequences at hand; none if they are withheld.
    pub fn sequences(&self) -> &[Sequence] {
        match &self.readouts {
            Readouts::Held(sequences) => sequences,
            Readouts::Withheld(_) => &[],
        }
    }
}
