//! A run in memory, whoever made it.

mod audit;
mod replay;

use std::collections::BTreeMap;

pub use self::audit::*;
pub use self::replay::*;
use crate::{Digest, Group, Manifest, Results, Sequence};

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
    /// If it replays another run, what it found beside its values.
    pub replay: Option<Box<Replay>>,
}

/// What makes a run the replay of another.
#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    /// What it found.
    pub evidence: ReplayEvidence,
    /// The same tokens, scored by a pass that rounds as the original's precision does. It may have no sequence.
    pub calibration: Run,
}

impl Replay {
    /// The replay of which these are the shards; `None` if they replay different runs.
    pub fn join(shards: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut shards = shards.into_iter();
        let mut whole = shards.next()?;
        for shard in shards {
            if shard.evidence.original != whole.evidence.original {
                return None;
            }
            whole.evidence.absorb(shard.evidence);
            if let (Readouts::Held(ours), Readouts::Held(theirs)) =
                (&mut whole.calibration.readouts, shard.calibration.readouts)
            {
                ours.extend(theirs);
            }
        }
        Some(whole)
    }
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

    /// A digest of all that a replay reads of the sequences: their order, their values, and how they were sampled.
    ///
    /// Stored replays hold digests made this way: the bytes hashed here are a format.
    pub fn replay_digest(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for row in self.sequences() {
            hasher.update(row.values_hash().as_bytes());
            let how = serde_json::json!([row.origin, row.meaning, row.sampling]);
            hasher.update(how.to_string().as_bytes());
        }
        for setting in self.manifest.facts.under(Group::Sampling) {
            hasher.update(serde_json::json!(setting).to_string().as_bytes());
        }
        hasher.finalize().into()
    }
}
