//! What a user hands to a review command, made ready for the ledger.

use ledger_schemas::{Digest, Progress, Run};

use crate::resolve::Target;
use crate::{Error, Project};

/// The run that `spec` names, and its id. A file is added to the ledger first; another program's gets `name`.
pub(super) fn stored(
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
pub(super) fn clean_reason(reason: &str) -> Option<String> {
    let redactor = ledger_readers::secrets::Redactor::from_environment();
    let reason = reason.trim();
    (!reason.is_empty()).then(|| redactor.text(reason).into_owned())
}
