//! What the user asks of `replay`.

use std::path::PathBuf;

use ledger_schemas::LimitFlags;

use super::sample::SampleSize;
use crate::engine::Compute;

/// A call of `replay`.
#[derive(Clone, Debug, Default)]
pub struct ReplayRequest {
    /// In place of the recorded model.
    pub model: Option<String>,
    /// In place of the recorded adapter.
    pub adapter: Option<String>,
    /// Whether to leave the recorded adapter out.
    pub no_adapter: bool,
    /// The limit, in place of the one that the run's precision gives.
    pub flags: LimitFlags,
    /// How much of the run to replay, if not all.
    pub sample: Option<SampleSize>,
    /// Whether the report lists incidental facts too.
    pub all: bool,
    /// A portable file to write as well.
    pub out: Option<PathBuf>,
    /// How the work is done.
    pub compute: Compute,
}
