//! Finishes the records of runs whose recorder was killed, or could not save.

use jiff::Timestamp;
use ledger_schemas::{Finding, Progress, Run, Status, Trace};
use ledger_store::Pending;

use super::{Earlier, gaps, gather, own_runs, scratch};
use crate::save::stamp;
use crate::{Error, Project};

/// Adds each abandoned run to the ledger, with all that its command had reported.
pub fn recover(project: &Project, progress: &dyn Progress) {
    for pending in scratch::abandoned(project) {
        let folder = pending.path().display().to_string();
        if let Err(error) = finish(project, pending, progress) {
            progress.note(&format!(
                "the unfinished run in {folder} could not be saved: {error}"
            ));
        }
    }
}

fn finish(project: &Project, pending: Pending, progress: &dyn Progress) -> Result<(), Error> {
    let Some(draft) = pending.unsaved_draft(project.store())? else {
        pending.discard();
        return Ok(());
    };
    if let Some(finished) = pending.safe_copy() {
        project.store().add(&finished)?;
        own_runs::remember(finished.id());
        pending.discard();
        let (id, name) = (finished.id().short(), &finished.manifest().name);
        progress.note(&format!(
            "saved {id}, a run of {name} that the ledger could not take when it ended"
        ));
        return Ok(());
    }
    let mut run = draft.open(&draft.manifest().name)?;
    let last_alive = pending
        .last_alive()
        .and_then(|time| Timestamp::try_from(time).ok());
    run.manifest.saved = last_alive.map(stamp).max(run.manifest.started.clone());
    if let Some(outcome) = pending.outcome() {
        run.manifest.outcome = outcome;
    } else if run.manifest.outcome.status == Status::Killed && run.manifest.outcome.signal.is_none()
    {
        run.manifest.outcome.detail = Some("ledger was killed while the command ran".to_owned());
    }

    let inside = gather::from_scratch(pending.path(), &mut run, progress);
    ledger_probe::traced(project.root(), &inside.trace, progress).add_to(&mut run);
    add_files_used(project, &mut run, &inside.trace, progress);
    inside.observations.clone().add_to(&mut run);
    gaps::report_from_inside(&mut run, &inside);
    if let Some(earlier) = Earlier::of(project, &run, progress)? {
        earlier.join(&mut run, inside.captured, project.root());
    }
    gather::refuse_repeated_ids(&mut run);
    for path in run
        .manifest
        .recipe
        .iter()
        .flat_map(|recipe| &recipe.readouts)
    {
        let reason = format!(
            "{path} was not read, since a later run may have replaced it; `ledger import` can read it"
        );
        run.manifest.capture_failures.push(reason);
    }
    let message = "this record was finished by a later command, so its packages and files were fingerprinted then, and no results were read";
    run.manifest
        .notes
        .push(Finding::warning("recovered", message));

    if super::is_failed_rerun(&run) {
        let file = super::set_aside(project, &mut run, Some(pending), None)?;
        progress.note(&format!(
            "a rerun of {} did not finish; what it left is in {}",
            run.manifest.name,
            file.display()
        ));
        return Ok(());
    }
    super::save(project, &mut run, Some(pending), None)?;
    let id = run.id.as_ref().map_or("", |id| id.short());
    progress.note(&format!(
        "saved {id}, a run of {} that ledger had not finished recording",
        run.manifest.name
    ));
    Ok(())
}

/// Adds the inputs and outputs that the hook saw, which a later part of the run must know. The draft's digests stand.
fn add_files_used(project: &Project, run: &mut Run, trace: &Trace, progress: &dyn Progress) {
    let Some(started) = crate::save::started(run) else {
        return;
    };
    let mut facts = ledger_probe::traced_files(project.root(), trace, started, progress);
    facts.extend(std::mem::take(&mut run.manifest.facts));
    run.manifest.facts = facts;
}
