//! What can go wrong in a review command.

use std::path::PathBuf;

use ledger_store::StoreError;

use crate::Error;

/// Why a review command could not do its job.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum ReviewError {
    #[error(transparent)]
    Project(#[from] Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("git failed in {folder}: {complaint}")]
    Git { folder: PathBuf, complaint: String },
    #[error(
        "the base {revision} is not in this clone; fetch it with `{fetch}` (in actions/checkout, set fetch-depth: 0)"
    )]
    NoBase { revision: String, fetch: String },
    #[error(
        "what a merge with {revision} would give cannot be told, since the clone does not show where the two parted; \
         fetch that with `git fetch --unshallow` (in actions/checkout, set fetch-depth: 0)"
    )]
    NoMergeBase { revision: String },
    #[error(
        "the branch is behind its base, and a trial merge needs git 2.38 or later; upgrade git, or first run `git merge {base}`"
    )]
    OldGit { base: String },
    #[error("{spec} is not a run of this ledger; `ledger log` lists them")]
    NotInLedger { spec: String },
    #[error("the reason is empty; say why, for those who review it")]
    NoReason,
    #[error(
        "the policy does not let anyone vouch for {name}; record it again, or first merge `vouch = true` in its table of ledger.toml"
    )]
    VouchForbidden { name: String },
    #[error("nothing was vouched for, since {fault}")]
    CannotVouch { fault: String },
    #[error("{run} cannot be a baseline: {fault}")]
    InvalidBaseline { run: String, fault: String },
    #[error("no key to sign with: give --key, or set git's user.signingkey to an SSH key")]
    NoKey,
    #[error("ssh-keygen could not sign with {key}: {complaint}")]
    Signing { key: String, complaint: String },
}
