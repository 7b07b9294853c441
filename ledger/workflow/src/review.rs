//! Review before a merge: baselines, the gate and its policy, signatures and provenance. See `docs/gate.md`.

mod baselines;
mod commit;
mod freshness;
mod gate;
mod history;
mod judgement;
mod provenance;
mod rules;
mod signatures;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

pub use baselines::{Moved, set_baseline};
pub use gate::{GateRequest, gate};
use ledger_schemas::{Digest, Progress, Run};
use ledger_store::StoreError;
pub use provenance::in_toto;
pub use signatures::{Signed, sign};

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
        "{revision} has records that this tree lacks, and the clone does not show where the two parted; \
         fetch that with `git fetch --unshallow` (in actions/checkout, set fetch-depth: 0)"
    )]
    NoMergeBase { revision: String },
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

/// `text` as one word of a shell command that a message suggests.
fn word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| format!("{text:?}"), Into::into)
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
