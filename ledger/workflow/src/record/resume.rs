//! `record --resume`: a command that takes up its own work again, recorded as one whole run.
//!
//! Each part is saved with all that came before it, so the newest part is always the whole so far.

mod facts;
mod rows;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_schemas::{
    Digest, FactKey, Finding, Group, Link, Manifest, PRODUCER_RECORD, Progress, Readouts, Recipe,
    Relation, Run, Seed,
};
use ledger_verify::render::counted;

use super::gather::CUT_LINE;
use super::own_runs;
use crate::{Error, Project};

/// The notes of a part that tell only of how it was cut short, or of files that the next part reads again.
const OF_ONE_PART: [&str; 8] = [
    "failed",
    "missing-rows",
    "non-finite",
    "python-failed",
    "recovered",
    RESUMED,
    "still-running",
    "unreadable-results",
];
const RESUMED: &str = "resumed";

/// Why a run cannot be resumed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum ResumeError {
    #[error(transparent)]
    Project(#[from] Error),
    #[error("{0} cannot be resumed: only a run of `ledger record` can")]
    NotRecorded(String),
    #[error("{run} cannot be resumed here, since its values are withheld: {reason}")]
    Withheld { run: String, reason: String },
    #[error(
        "{0} is only the draft of a run: that is still being recorded, or was saved in another ledger"
    )]
    Draft(String),
    #[error("{run} has been resumed already; to keep what was done since, pass --resume {later}")]
    Superseded { run: String, later: String },
    #[error(
        "{0} called a server, and was not recorded on this machine; name the server with --endpoint"
    )]
    Endpoint(String),
}

/// The run so far, which a command is to continue.
#[derive(Clone, Debug)]
pub struct Earlier(Run);

impl Earlier {
    /// The run that `spec` names. A name stands for its newest run, and never for its baseline.
    pub fn find(
        project: &Project,
        spec: &str,
        progress: &dyn Progress,
    ) -> Result<Self, ResumeError> {
        let newest = (!Path::new(spec).is_file()).then(|| newest(project, spec, progress));
        let mut run = match newest.transpose()?.flatten() {
            Some(run) => run,
            None => project.resolve(spec, progress)?,
        };
        let manifest = &run.manifest;
        if manifest.producer != PRODUCER_RECORD || manifest.recipe.is_none() {
            return Err(ResumeError::NotRecorded(run.label));
        }
        // A recorder that was killed leaves its draft in `--out`, and its work to the ledger.
        if manifest.saved.is_none() {
            let finished = self::newest(project, &manifest.name, progress)?;
            let finished = finished.filter(|other| other.manifest.saved >= manifest.started);
            run = finished.ok_or_else(|| ResumeError::Draft(spec.to_owned()))?;
        }
        if let Readouts::Withheld(reason) = run.readouts {
            let run = run.label;
            return Err(ResumeError::Withheld { run, reason });
        }
        if let Some(later) = resumption_of(project, &run, progress)? {
            let (run, later) = (run.label, later.short().to_owned());
            return Err(ResumeError::Superseded { run, later });
        }
        // If this recorder is killed too, the next command must find what it continued.
        if !run
            .id
            .as_ref()
            .is_some_and(|id| project.store().contains(id))
        {
            project.keep(&project.seal(&mut run)?, None)?;
        }
        Ok(Self(run))
    }

    /// The run that the draft `part` resumes, if it resumes one.
    pub(super) fn of(
        project: &Project,
        part: &Run,
        progress: &dyn Progress,
    ) -> Result<Option<Self>, Error> {
        let Some(id) = parts_before(&part.manifest).last() else {
            return Ok(None);
        };
        Ok(Some(Self(project.open(id, id.short(), progress)?)))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.manifest.name
    }

    /// The flags that it was recorded with, which the next part takes unless it is given others.
    pub fn flags(&self, has_endpoint: bool) -> Result<Recipe, ResumeError> {
        let recipe = self.0.manifest.recipe.clone().unwrap_or_default();
        // The command sends its key to that server, and a stored run may be anyone's.
        let is_own = self.0.id.as_ref().is_some_and(own_runs::contains);
        if recipe.endpoint.is_some() && !has_endpoint && !is_own {
            return Err(ResumeError::Endpoint(self.0.label.clone()));
        }
        Ok(recipe)
    }

    /// What the next part links to: every part so far, in order.
    pub(super) fn links(&self) -> Vec<Link> {
        let ids = parts_before(&self.0.manifest).chain(&self.0.id);
        let link = |id: &Digest| Link {
            relation: Relation::Resumes,
            run: id.clone(),
        };
        ids.map(link).collect()
    }

    /// When its first part began.
    pub(super) fn began(&self) -> Option<SystemTime> {
        crate::save::started(&self.0)
    }

    /// The files and folders that it wrote in the project at `root`, and that are still there.
    pub(super) fn outputs(&self, root: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for name in facts::output_names(&self.0.manifest.facts) {
            paths.push(ledger_probe::absolute(root, name));
        }
        paths.retain(|path| path.exists());
        paths
    }

    /// Makes `part` the whole run. `ledger` itself numbered its first `captured` sequences.
    pub(super) fn join(&self, part: &mut Run, captured: usize, root: &Path) {
        let earlier = &self.0;
        let number = parts_before(&part.manifest).count();
        let (added, mut notes) = rows::join(earlier, part, captured, number + 1);
        let outcome = &part.manifest.outcome;
        let has_started = !matches!(outcome.exit_code, Some(126 | 127));
        let would_show = !earlier.sequences().is_empty();
        if outcome.status.is_failure() && added == 0 && (would_show || !has_started) {
            // No value was made with the typo or the broken edit that stopped this part.
            facts::take_over(earlier, part);
            part.manifest.capture_failures.clear();
            part.manifest.notes.clear();
        } else {
            notes.extend(facts::join(earlier, part, &format!("part-{number}"), root));
        }
        self.mark_seed(part);

        let manifest = &mut part.manifest;
        manifest.started.clone_from(&earlier.manifest.started);
        manifest.note = manifest
            .note
            .take()
            .or_else(|| earlier.manifest.note.clone());
        if let Readouts::Withheld(why) = &earlier.readouts {
            let reason = format!("the values of its earlier parts are withheld: {why}");
            manifest.capture_failures.push(reason);
        }
        for reason in &earlier.manifest.capture_failures {
            if reason == CUT_LINE {
                let message = format!("in part {number}, {reason}, and that row is left out");
                notes.push(Finding::warning("cut-line", message));
            } else if !is_mended(reason, manifest) && !manifest.capture_failures.contains(reason) {
                manifest.capture_failures.push(reason.clone());
            }
        }
        for note in &earlier.manifest.notes {
            if !OF_ONE_PART.contains(&note.id.as_str())
                && !manifest.notes.contains(note)
                && !notes.contains(note)
            {
                notes.push(note.clone());
            }
        }
        let message = format!(
            "it was recorded in {} parts, and the last began after {}",
            number + 1,
            counted(earlier.sequences().len() as u64, "sequence")
        );
        notes.push(Finding::note(RESUMED, message));
        manifest.notes.extend(notes);
    }

    /// No single seed gives these draws, so the run must not pass for one that was made with its first.
    fn mark_seed(&self, part: &mut Run) {
        let seed_so_far = self.0.manifest.facts.text(FactKey::Seed);
        let facts = &mut part.manifest.facts;
        if let Some(seed) = seed_so_far.or(facts.text(FactKey::Seed)) {
            let seed = format!("{seed}, anew after {}", self.0.sequences().len());
            facts.set(FactKey::Seed, seed);
        }
        // These are the last part's own seed.
        for name in ["random", "numpy.random"] {
            facts.remove(Group::SetByLedger.key(format!("{name}.seed")));
        }
        facts.remove(Group::SetByLedger.key("torch.manual_seed"));
    }
}

/// The seed that the command of `part` gets: `seed` in a first part, and in each later one another that follows from it.
pub(super) fn seed_of_part(seed: Seed, part: &Manifest) -> Seed {
    let number = parts_before(part).count();
    if number == 0 {
        return seed;
    }
    // Not `seed + number`, which is some other run's first seed. Any library takes 31 bits.
    let digest = Digest::of(format!("{} part {number}", seed.0).as_bytes());
    let bits = u32::from_str_radix(&digest.as_str()[..8], 16).unwrap_or_default();
    Seed(u64::from(bits >> 1))
}

fn parts_before(manifest: &Manifest) -> impl Iterator<Item = &Digest> {
    let links = manifest.links.iter();
    links.filter_map(|link| (link.relation == Relation::Resumes).then_some(&link.run))
}

/// Whether a part's failure to capture is about a `--readout` file, which the `whole` has read again.
fn is_mended(reason: &str, whole: &Manifest) -> bool {
    let mut files = whole.recipe.iter().flat_map(|recipe| &recipe.readouts);
    reason == ledger_record::server::NO_CALLS || files.any(|file| reason.contains(file.as_str()))
}

/// The newest run of `name`; in a cluster job, of this rank's shard.
fn newest(project: &Project, name: &str, progress: &dyn Progress) -> Result<Option<Run>, Error> {
    let index = ledger_probe::scheduler_shard().map(|shard| shard.index);
    for head in project.heads(progress)? {
        if head.name != name {
            continue;
        }
        let entry = project.store().get(&head.id)?;
        if entry.manifest().shard.as_ref().map(|shard| shard.index) == index {
            return Ok(Some(project.open(&head.id, head.id.short(), progress)?));
        }
    }
    Ok(None)
}

/// The newest run that `run` is an earlier part of.
fn resumption_of(
    project: &Project,
    run: &Run,
    progress: &dyn Progress,
) -> Result<Option<Digest>, Error> {
    for head in project.heads(progress)? {
        if head.name != run.manifest.name || head.saved <= run.manifest.saved {
            continue;
        }
        let entry = project.store().get(&head.id)?;
        if parts_before(entry.manifest()).any(|id| Some(id) == run.id.as_ref()) {
            return Ok(Some(head.id));
        }
    }
    Ok(None)
}
