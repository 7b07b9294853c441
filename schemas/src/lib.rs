//! Internal to `ledger`, with no stable interface: the types of runs, readouts, reports and policies.
//!
//! The JSON forms of these types are public. Their JSON Schemas lie beside this crate's `Cargo.toml`.

mod alternatives;
mod combine;
mod digest;
mod fact;
mod manifest;
mod policy;
mod precision;
mod progress;
mod reading;
mod readout;
mod report;
mod results;
mod run;
mod score;
mod trace;

pub use alternatives::{Alternatives, Token};
pub use combine::*;
pub use digest::{Digest, DigestError};
pub use fact::*;
pub use manifest::*;
pub use policy::*;
pub use precision::*;
pub use progress::{Progress, Silent, Unit};
pub use reading::*;
pub use readout::{AlternativesKind, Meaning, Origin, Sampling, Seed, Sequence, TOOL_CALLS};
pub use report::*;
pub use results::*;
pub use run::*;
pub use score::{Score, ScoreKind, Scores};
pub use trace::*;

/// Keys that this release does not know. They are kept, so that a later release loses nothing.
pub type Extra = serde_json::Map<String, serde_json::Value>;
