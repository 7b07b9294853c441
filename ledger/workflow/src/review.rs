//! Review before a merge: baselines, the gate and its policy, signatures and provenance. See `docs/gate.md`.
//!
//! The gate has two halves. `git`, `commit`, `merge`, `history`, `tree` and `records` read the repository, and offer it as a
//! `snapshot`. `invariant` rules on that snapshot alone, through `selection`, `freshness`, `attempts` and `judgement`.

mod advice;
mod attempts;
mod baselines;
mod commit;
mod dependencies;
mod freshness;
mod gate;
mod git;
mod history;
mod invariant;
mod judgement;
mod merge;
mod paths;
mod provenance;
mod quoting;
mod records;
mod rules;
mod selection;
mod sharing;
mod signatures;
mod snapshot;
mod statements;
mod tree;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

pub use baselines::{Moved, set_baseline};
pub use gate::{GateRequest, gate};
use ledger_schemas::{Digest, Progress, Run};
use ledger_store::StoreError;
pub use provenance::in_toto;
pub use sharing::sharing_warnings;
pub use signatures::{Signed, sign};
pub use statements::{Redacted, Vouched, redact, vouch};

use crate::resolve::Target;
use crate::{Error, POLICY_FILE, Project};

const POLICY_TEMPLATE: &str = include_str!("review/template.toml");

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

/// Writes a commented policy, and returns its path; `None` if the project has one already, which is left alone.
pub fn init(project: &Project) -> Result<Option<PathBuf>, Error> {
    let path = project.root().join(POLICY_FILE);
    match File::create_new(&path).and_then(|mut file| file.write_all(POLICY_TEMPLATE.as_bytes())) {
        Ok(()) => Ok(Some(path)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
        Err(error) => Err(Error::io(format!("write {}", path.display()))(error)),
    }
}

/// The run that `spec` names, and its id. A file is added to the ledger first; another program's gets `name`.
fn stored(
    project: &Project,
    spec: &str,
    name: Option<&str>,
    progress: &dyn Progress,
) -> Result<(Run, Digest), Error> {
    let mut run = project.resolve(spec, progress)?;
    if let Target::Path(path) = project.target(spec, progress)? {
        let imported = crate::history::import(
            project,
            &path,
            name.filter(|_| run.id.is_none()),
            None,
            progress,
        )?;
        run = imported.into_iter().next().unwrap_or(run);
    }
    let id = run.id.clone().ok_or_else(|| Error::NoSuchRun {
        spec: spec.to_owned(),
        ledger: project.store().folder().to_owned(),
    })?;
    Ok((run, id))
}

/// A reason as it is stored, without secrets; `None` if it says nothing.
fn clean_reason(reason: &str) -> Option<String> {
    let redactor = ledger_readers::secrets::Redactor::from_environment();
    let reason = reason.trim();
    (!reason.is_empty()).then(|| redactor.text(reason).into_owned())
}

/// The first few of `items`, and how many more there are.
fn some_of<T: AsRef<str>>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let shown = items
        .iter()
        .take(SHOWN)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > SHOWN {
        format!("{shown} and {} more", items.len() - SHOWN)
    } else {
        shown
    }
}

#[cfg(test)]
mod tests {
    use ledger_schemas::Policy;

    use super::*;

    #[test]
    fn the_template_sets_nothing_and_each_of_its_examples_is_valid() {
        assert_eq!(
            toml::from_str::<Policy>(POLICY_TEMPLATE).unwrap(),
            Policy::default()
        );
        let examples = POLICY_TEMPLATE
            .lines()
            .filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')));
        let policy: Policy = toml::from_str(&examples.collect::<Vec<_>>().join("\n")).unwrap();
        assert_eq!(policy.rules("eval").unwrap().rows, Some(512));
    }
}
