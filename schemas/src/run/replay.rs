//! What a replay found beside its values. It is stored in the replay's run, so that a later comparison of the saved
//! pair gives the same verdict.

use serde::{Deserialize, Serialize};

use crate::{Audit, Digest, Finding, Precision, Score, Seed};

/// The blob that holds a [`ReplayEvidence`], as JSON.
pub const REPLAY_BLOB: &str = "replay";
/// The blob that holds its calibration pass, as readouts are held.
pub const CALIBRATION_BLOB: &str = "calibration";

/// What a replay knows of the run that it replays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayEvidence {
    /// The `replay_digest` of that run, since a foreign file has no id. Beside any other run, this is ignored.
    pub original: Digest,
    /// The flags of the replay.
    #[serde(flatten)]
    pub flags: LimitFlags,
    /// What was noticed while replaying.
    pub findings: Vec<Finding>,
    /// `None` if a server was asked.
    pub engine: Option<EngineEvidence>,
}

/// The flags that choose a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LimitFlags {
    /// `--dtype`.
    pub dtype: Option<Precision>,
    /// `--experts`.
    pub experts: bool,
    /// `--tolerance`.
    pub tolerance: Option<f64>,
}

/// What the exact engine found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineEvidence {
    /// Whether the exact engine made the original too, so that its bits must come out again.
    pub exact: bool,
    /// Whether the model is a mixture of experts.
    pub experts: bool,
    /// What the original's engine rounded, and the exact engine does not.
    pub quantised_activations: Option<QuantisedActivations>,
    /// Whether the producer may have sampled with defaults that it did not record, as a server does.
    pub sampling_may_be_partial: bool,
    /// The rows of the original that this replay took on, in order: all but its metrics, or a part or shard of them.
    pub rows: Vec<ReplayedRow>,
    /// The precision of the calibration pass, if there was one.
    pub rounded_as: Option<Precision>,
    /// The most that rounding so moved a logprob.
    pub largest_rounding_error: f64,
    /// One for each random sampler that the original records.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub audits: Vec<Audit>,
    /// Set if `rows` is a random part of the original.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<SampledPart>,
}

/// The whole from which a random part was drawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledPart {
    /// What chose the part.
    pub seed: Seed,
    /// How many sequences could have been replayed.
    pub sequences: u64,
    /// Their scored tokens.
    pub tokens: u64,
    /// Those of the longest.
    pub longest: u64,
}

/// Activations, or a cache, of fewer than 16 bits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuantisedActivations {
    /// How many bits.
    pub bits: u8,
    /// What shows it, as a clause.
    pub why: String,
}

/// One row of the original.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplayedRow {
    /// Which, from 0.
    pub index: usize,
    /// Whether its logprobs were taken after sampling settings, and so cannot be compared.
    pub processed: bool,
    /// How many of its tokens were scored; 0 if it could not be replayed.
    pub tokens: u64,
    /// How its tokens were chosen; `None` if they were given, or it was not replayed.
    pub choice: Option<Choice>,
    /// The position of each token that its sampling settings rule out, and by how many nats.
    pub shortfalls: Vec<(usize, Score)>,
    /// How many tokens at its end a random part left out.
    #[serde(default)]
    pub left_out: usize,
    /// Which of the audits its tokens went into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<usize>,
}

/// How a generation's tokens were chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    /// Each was the best.
    Greedy,
    /// By a sampler that the exact engine has.
    Random,
    /// By settings that are unknown, or that it lacks.
    Unknown,
}

impl ReplayEvidence {
    /// Adds the evidence of another shard of the same replay.
    pub fn absorb(&mut self, other: Self) {
        for finding in other.findings {
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
        if let (Some(ours), Some(theirs)) = (&mut self.engine, other.engine) {
            ours.rows.extend(theirs.rows);
            ours.rows.sort_by_key(|row| row.index);
            for (audit, other) in ours.audits.iter_mut().zip(theirs.audits) {
                audit.absorb(other);
            }
            ours.rounded_as = match (ours.rounded_as, theirs.rounded_as) {
                (Some(a), Some(b)) if a != b => None,
                (a, b) => a.or(b),
            };
            ours.largest_rounding_error = ours
                .largest_rounding_error
                .max(theirs.largest_rounding_error);
        }
    }
}
