//! Setting a baseline, and judging how a branch has moved one.

use std::collections::BTreeMap;

use ledger_schemas::{Digest, Extra, Finding, Level, Progress};
use ledger_store::{Baseline, Place, Store};

use super::commit::path_of;
use super::{ReviewError, stored, word};
use crate::{Project, check_name};

/// What `baseline` did.
#[derive(Debug)]
pub struct Moved {
    /// The baseline as it now is.
    pub baseline: Baseline,
    /// What the gate will object to.
    pub warnings: Vec<Finding>,
}

/// Makes the run `spec` the baseline of `name`. The name itself means its newest run.
pub fn set_baseline(
    project: &Project,
    name: &str,
    spec: &str,
    reason: Option<&str>,
    progress: &dyn Progress,
) -> Result<Moved, ReviewError> {
    check_name(name)?;
    let newest = if spec == name {
        project
            .heads(progress)?
            .into_iter()
            .find(|head| head.name == name)
    } else {
        None
    };
    let spec = newest.as_ref().map_or(spec, |head| head.id.short());
    let faults = ledger_verify::judge(&project.resolve(spec, progress)?, false).findings;
    if let Some(fault) = faults
        .into_iter()
        .find(|finding| finding.level == Level::Failure)
    {
        return Err(ReviewError::InvalidBaseline {
            run: spec.to_owned(),
            fault: fault.message,
        });
    }
    let (run, id) = stored(project, spec, Some(name), progress)?;

    let redactor = ledger_readers::secrets::Redactor::from_environment();
    let reason = reason
        .map(str::trim)
        .filter(|reason| !reason.is_empty())
        .map(|reason| redactor.text(reason).into_owned());
    // A file that cannot be read, as after a conflict between two branches, is what this command is there to settle.
    let baseline = match project.store().baseline(name).ok().flatten() {
        Some(old) if old.run == id => Baseline {
            reason: reason.or(old.reason.clone()),
            ..old
        },
        old => Baseline {
            run: id,
            replaces: old.map(|old| old.run),
            reason,
            extra: Extra::new(),
        },
    };
    project.store().put_baseline(name, &baseline)?;

    let mut warnings = Vec::new();
    if baseline.replaces.is_some() && baseline.reason.is_none() {
        warnings.push(Finding {
            level: Level::Warning,
            ..unexplained(name, &baseline.run)
        });
    }
    if run.manifest.name != name {
        let message = format!(
            "the run is named {}; the gate compares only runs named {name} with it",
            run.manifest.name
        );
        warnings.push(Finding::note("other-name", message));
    }
    Ok(Moved { baseline, warnings })
}

/// Every baseline of `store`, by name.
pub(super) fn all(store: &Store) -> Result<BTreeMap<String, Baseline>, ReviewError> {
    let mut baselines = BTreeMap::new();
    for name in store.baseline_names()? {
        baselines.extend(store.baseline(&name)?.map(|baseline| (name, baseline)));
    }
    Ok(baselines)
}

/// The command that accepts `run`.
pub(super) fn accept_command(name: &str, run: Option<&Digest>) -> String {
    format!(
        "`ledger baseline {} {} --reason \"why\"`",
        word(name),
        run.map_or("RUN", Digest::short)
    )
}

fn unexplained(name: &str, run: &Digest) -> Finding {
    let message = format!(
        "the baseline of {name} was moved to {} without a reason, which the gate does not accept",
        run.short()
    );
    Finding::failure("baseline-moved", message)
        .advise(format!("Say why: {}", accept_command(name, Some(run))))
}

/// The baseline that a branch validly proposes for `name`, given those of the base, the fork and the working tree.
pub(super) fn proposed<'a>(
    name: &str,
    [base, fork, here]: [Option<&'a Baseline>; 3],
) -> Result<Option<&'a Baseline>, Finding> {
    let run = |baseline: Option<&'a Baseline>| baseline.map(|baseline| &baseline.run);
    match (base, here) {
        _ if run(here) == run(fork) || run(here) == run(base) => Ok(None),
        (_, None) => {
            let path = path_of(&Place::Baseline(name.to_owned()));
            let advice = format!(
                "Restore {path}. To give the name up, first merge `retired = true` in its table of ledger.toml."
            );
            Err(Finding::failure(
                "baseline-deleted",
                format!("this branch has deleted the baseline of {name}"),
            )
            .advise(advice))
        }
        (Some(_), Some(here)) if run(base) != run(fork) => {
            let advice = format!(
                "Merge the base into this branch, and then decide again: {}",
                accept_command(name, Some(&here.run))
            );
            Err(Finding::failure(
                "baseline-conflict",
                format!("both this branch and its base have moved the baseline of {name}"),
            )
            .advise(advice))
        }
        (Some(base), Some(here)) => {
            // A file whose run was edited by hand still carries the reason for the move before.
            let is_inherited = (&here.reason, &here.replaces) == (&base.reason, &base.replaces);
            let is_explained = here
                .reason
                .as_ref()
                .is_some_and(|reason| !reason.trim().is_empty())
                && !is_inherited;
            if is_explained {
                Ok(Some(here))
            } else {
                Err(unexplained(name, &here.run))
            }
        }
        (None, here) => Ok(here),
    }
}
