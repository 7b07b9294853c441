//! `vouch` and `redact`: what a person may say about a run that is already in the ledger.

use std::collections::BTreeMap;

use ledger_schemas::{Digest, Extra, Progress, Run};
use ledger_store::{Redaction, Vouch, texts_blob};

use super::dependencies::Dependencies;
use super::error::ReviewError;
use super::freshness::Freshness;
use super::git::Repository;
use super::intake::clean_reason;
use super::tree::MergedTree;
use crate::resolve::Target;
use crate::{Project, now};

/// What `vouch` did.
#[derive(Debug)]
pub struct Vouched {
    /// The run.
    pub run: Digest,
    /// Each difference that is covered, in words. With none, the run is fresh and nothing was written.
    pub covered: Vec<String>,
}

/// What `redact` did.
#[derive(Debug)]
pub struct Redacted {
    /// The run.
    pub run: Digest,
    /// Whether it had stored any source or patch.
    pub had_texts: bool,
}

/// The run of the ledger that `spec` names, and its id.
fn in_ledger(
    project: &Project,
    spec: &str,
    progress: &dyn Progress,
) -> Result<(Run, Digest), ReviewError> {
    let run = match project.target(spec, progress)? {
        Target::Entry(id) => project.store().get(&id)?.open(spec)?,
        Target::Path(_) => project.resolve(spec, progress)?,
    };
    match run.id.clone().filter(|id| project.store().contains(id)) {
        Some(id) => Ok((run, id)),
        None => Err(ReviewError::NotInLedger {
            spec: spec.to_owned(),
        }),
    }
}

/// Gives the user's word that what has changed since the run `spec` cannot move its numbers.
pub fn vouch(
    project: &Project,
    spec: &str,
    reason: &str,
    progress: &dyn Progress,
) -> Result<Vouched, ReviewError> {
    let reason = clean_reason(reason).ok_or(ReviewError::NoReason)?;
    let (run, id) = in_ledger(project, spec, progress)?;
    let name = &run.manifest.name;
    let rules = project.policy().rules(name).unwrap_or_default();
    if !rules.allow_vouch() {
        return Err(ReviewError::VouchForbidden { name: name.clone() });
    }

    // The base may watch files that this tree's policy does not, so every file is bound.
    let (repository, nothing_incoming) = (Repository::around(project), BTreeMap::new());
    let tree = MergedTree::new(&repository, Some("HEAD"), &nothing_incoming, progress);
    let freshness = Freshness::of(&run, &Dependencies::of(&run, &tree, &[]), &tree, &[]);
    let mut files = BTreeMap::new();
    for (path, difference) in &freshness.differences {
        let digest = difference
            .binding()
            .ok_or_else(|| ReviewError::CannotVouch {
                fault: format!("{path} {difference}"),
            })?;
        files.insert(path.clone(), digest);
    }
    if !files.is_empty() {
        project.store().put_vouch(&Vouch {
            run: id.clone(),
            reason,
            saved: now(),
            files,
            extra: Extra::new(),
        })?;
    }
    Ok(Vouched {
        run: id,
        covered: freshness.describe(),
    })
}

/// Removes the source and the patch that the run `spec` stored. Its values and hashes stay.
pub fn redact(
    project: &Project,
    spec: &str,
    reason: &str,
    progress: &dyn Progress,
) -> Result<Redacted, ReviewError> {
    let reason = clean_reason(reason).ok_or(ReviewError::NoReason)?;
    let (run, id) = in_ledger(project, spec, progress)?;
    let Some(blob) = texts_blob(&run.manifest) else {
        return Ok(Redacted {
            run: id,
            had_texts: false,
        });
    };
    let redaction = Redaction {
        run: id.clone(),
        blob: blob.clone(),
        reason,
        saved: now(),
        extra: Extra::new(),
    };
    project.store().redact(&run.manifest, &redaction)?;
    Ok(Redacted {
        run: id,
        had_texts: true,
    })
}
