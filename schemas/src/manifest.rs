//! The stored description of one run. `docs/reference/formats.md` specifies the file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Extra, Facts, Finding, Meaning, Reading, ScoreKind, Seed, Sequence};

/// The `producer` of every run whose facts `ledger` gathered around a command.
pub const PRODUCER_RECORD: &str = "ledger record";
/// The `producer` of every run of the exact engine.
pub const PRODUCER_ENGINE: &str = "ledger engine";

/// The name of the blob that holds a run's readouts.
pub const READOUTS_BLOB: &str = "readouts";
/// The name of the blob that holds a run's graded rows and timed calls.
pub const RESULTS_BLOB: &str = "results";
/// The name of the blob that holds a run's source and patch.
pub const TEXTS_BLOB: &str = "texts";

/// The JSON Schema of [`StoredRun`].
pub const RUN_SCHEMA: &str = include_str!("../run.schema.json");

/// A run as a file holds it: an entry of the ledger, or a portable file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "Run")]
pub struct StoredRun {
    /// Always `ledger-run`.
    #[schemars(extend("const" = "ledger-run"))]
    pub format: String,
    /// The version of this format.
    pub version: u32,
    /// The hash of every key but `id` and `inline`.
    pub id: Digest,
    /// In a portable file, the blobs themselves: zstd, then base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inline: BTreeMap<String, String>,
    /// The run.
    #[serde(flatten)]
    pub manifest: Manifest,
}

/// Everything about a run but its bulky parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    /// Runs of one name are the same experiment, and share a baseline.
    pub name: String,
    /// What wrote the facts. Between runs of one producer, a fact on one side only is a change.
    pub producer: String,
    /// Whether this is another program's file, which `ledger` did not watch being made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    /// How a foreign file was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reading: Option<Reading>,
    /// When the run began, in RFC 3339 and UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<String>,
    /// When it was saved, in RFC 3339 and UTC, to the nanosecond. The ledger is ordered by this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
    /// What the person who recorded it said of it. No verdict rests on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// How it ended.
    pub outcome: Outcome,
    /// The digest and counts of the readouts. The store fills this in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readouts: Option<ReadoutsSummary>,
    /// What was and was not observed.
    #[serde(flatten)]
    pub facts: Facts,
    /// Why some or all of the run's values were not captured.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capture_failures: Vec<String>,
    /// How many sequences the producer meant to write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_sequences: Option<u64>,
    /// The producer's own word, such as `finite_scores` or `passed`, by the path of the flag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, bool>,
    /// What was noticed while recording or reading the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Finding>,
    /// The runs that this one repeats, replays, merges or resumes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Link>,
    /// Which shard of a larger run this is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// How to run it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    /// The bulky parts: `readouts`, `texts`, and `repeat-1` onwards. The store fills this in.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub blobs: BTreeMap<String, Blob>,
    /// Keys of a later release.
    #[serde(flatten)]
    pub extra: Extra,
}

impl Manifest {
    /// The version of the readers that made it, if it is a foreign file.
    pub fn reader_version(&self) -> Option<u32> {
        let is_ours = [PRODUCER_RECORD, PRODUCER_ENGINE].contains(&self.producer.as_str());
        match &self.reading {
            Some(reading) => Some(reading.version),
            None if self.imported && !is_ours => Some(1),
            None => None,
        }
    }
}

/// How a run ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// In one word.
    pub status: Status,
    /// The command's exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The number of the signal that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// In words, where it did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Outcome {
    /// A run that did its work.
    pub fn succeeded() -> Self {
        Self {
            status: Status::Succeeded,
            ..Self::default()
        }
    }

    /// A run that did not, with the reason.
    pub fn ended(status: Status, detail: impl Into<String>) -> Self {
        Self {
            status,
            detail: Some(detail.into()),
            ..Self::default()
        }
    }
}

/// How a run ended, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It did its work.
    Succeeded,
    /// It ended by itself, with an error.
    Failed,
    /// It was asked to stop.
    Cancelled,
    /// It was ended without warning.
    Killed,
    /// A foreign file that does not say.
    #[default]
    Unstated,
}

impl Status {
    /// Whether the run is known not to have done its work.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled | Self::Killed)
    }

    /// The word used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Killed => "killed",
            Self::Unstated => "unstated",
        }
    }
}

/// A run that this one came from. The other run need not be in the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    /// What this run does to the other.
    pub relation: Relation,
    /// The other run's id.
    pub run: Digest,
}

/// What a run does to the run that it links to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    /// Follows it at once under `record --repeat`, so their difference is noise.
    Repeats,
    /// Runs its command again, later.
    Reruns,
    /// Scores its tokens again.
    Replays,
    /// Includes it as a shard.
    Merges,
    /// Continues it, and holds its values too.
    Resumes,
}

/// One shard of a run that was split.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Which shard, from 0.
    pub index: u32,
    /// How many shards there are.
    pub count: u32,
    /// Equal in the shards of one whole: a digest of the whole input, or the scheduler's job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<String>,
}

/// The `record` call that made a run. Secrets in it are replaced by `<redacted:NAME>`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recipe {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The working folder, relative to the project's root.
    pub folder: String,
    /// The project's root on the recording machine.
    pub root: String,
    /// The seed given to the command.
    pub seed: Seed,
    /// How much `ledger` set.
    pub mode: Mode,
    /// Whether the hook captured logprobs.
    pub capture: bool,
    /// `--logprobs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<u32>,
    /// `--input`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// `--output`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// `--readout`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readouts: Vec<String>,
    /// `--endpoint`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The variables that can change numerics, as the caller had them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
}

/// How much `record` sets for the command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Nothing.
    Observe,
    /// Seeds, and the variables that cost no speed.
    #[default]
    Seeded,
    /// Also the strict settings, which may cost speed.
    Deterministic,
}

/// What an entry says about its readouts, which may be kept elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReadoutsSummary {
    /// Of the ids, tokens and values, whatever their order.
    pub digest: Digest,
    /// The number of sequences.
    pub sequences: u64,
    /// Scored tokens and summed scores; not alternatives or metrics.
    pub logprobs: u64,
    /// NaNs and infinities among the scored values and metrics.
    pub non_finite: u64,
}

impl ReadoutsSummary {
    /// Digests and counts `sequences`.
    pub fn of(sequences: &[Sequence]) -> Self {
        let mut hashes: Vec<[u8; 32]> = sequences.iter().map(|s| s.values_hash().into()).collect();
        hashes.sort_unstable();
        let digest = blake3::Hasher::new()
            .update(b"ledger-readouts-v1\0")
            .update(hashes.as_flattened())
            .finalize();
        let (logprobs, non_finite) = Self::count(sequences);
        Self {
            digest: digest.into(),
            sequences: sequences.len() as u64,
            logprobs,
            non_finite,
        }
    }

    /// `logprobs` and `non_finite`, without the cost of the digest.
    pub fn count(sequences: &[Sequence]) -> (u64, u64) {
        let logprobs = sequences
            .iter()
            .filter(|s| s.meaning != Some(Meaning::Metric))
            .flat_map(Sequence::scores);
        let kinds = sequences
            .iter()
            .flat_map(Sequence::scores)
            .map(|score| score.kind());
        let non_finite = kinds.filter(|kind| matches!(kind, ScoreKind::NaN | ScoreKind::Infinite));
        (logprobs.count() as u64, non_finite.count() as u64)
    }
}

/// A bulky part of a run, stored apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blob {
    /// Of the uncompressed bytes.
    pub blake3: Digest,
    /// The uncompressed size.
    pub bytes: u64,
    /// Whether it is kept out of git, being large or private. Elsewhere it is then withheld, not missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
}
