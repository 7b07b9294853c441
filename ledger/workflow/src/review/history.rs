//! What a branch has done to the ledger since it left its base.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ledger_schemas::{Digest, Finding, Level, Progress, Relation, Run, Silent, Unit};
use ledger_store::{FOLDER, Place, Store, texts_blob};
use rayon::prelude::*;

use super::advice::Advisor;
use super::commit::{Commit, path_of, place_of};
use super::dependencies::has_link;
use super::error::ReviewError;
use super::git::{Repository, fields, literal};
use super::records::without_values;
use super::selection::saved;
use super::sharing::altered_in_store;
use super::wording::some_of;
use crate::{Error, Project};

/// The most paths that a suggested command lists one by one.
const PATHS_IN_A_COMMAND: usize = 8;
const NEVER_EDITED: &str =
    "A record is never edited: restore it as it was recorded, or record a new run.";

/// The working tree's ledger, beside that of the commit that it is to be merged into.
pub(super) struct Branch<'a> {
    pub repository: &'a Repository,
    pub store: &'a Store,
    pub base: &'a Commit<'a>,
    /// Where the two parted; the base itself if that cannot be told.
    pub fork: &'a Commit<'a>,
}

/// How the records that the branch started with have fared, and which it adds.
#[derive(Default)]
pub(super) struct Changes {
    pub added: BTreeSet<Digest>,
    pub deleted: Vec<String>,
    rewritten: Vec<String>,
}

impl Branch<'_> {
    pub fn changes(&self) -> Result<Changes, ReviewError> {
        let mut changes = Changes::default();
        changes.added.extend(self.store.ids()?);
        let redacted = self.redacted_blobs()?;
        let mut touched_blobs = Vec::new();
        for (status, place) in self.differences()? {
            let path = path_of(&place);
            match (status.as_str(), place) {
                (_, Place::Baseline(_)) => {}
                // A sparse checkout may leave an added entry out of the working tree.
                ("A", Place::Entry(id)) => _ = changes.added.insert(id),
                ("A", _) => {}
                ("D", Place::Blob(hash)) if redacted.contains(&hash) => {}
                ("D", _) => changes.deleted.push(path),
                // A formatter changes a file's bytes, but not what its hash covers.
                ("M", Place::Entry(id)) if self.store.get(&id).is_ok() => {}
                ("M", Place::Vouch(..) | Place::Redaction(..)) => {}
                ("M", Place::Blob(_)) => touched_blobs.push(path),
                _ => changes.rewritten.push(path),
            }
        }
        // Nor does packing a blob again, or mending a damaged one, alter a record.
        if !touched_blobs.is_empty() && self.store.check(&Silent)?.findings.iter().any(is_failure) {
            changes.rewritten.extend(touched_blobs);
        }
        changes.added.retain(|id| {
            !self.base.has(&Place::Entry(id.clone())) && !self.fork.has(&Place::Entry(id.clone()))
        });
        Ok(changes)
    }

    /// Each file of the ledger that is not as the fork has it, with git's letter for how.
    fn differences(&self) -> Result<Vec<(String, Place)>, ReviewError> {
        if self.fork.prefix != self.repository.prefix {
            // The branch has moved the project, so git would call every file deleted. Each is checked by its hash instead.
            let status = |place: &Place| {
                if self.store.path(place).is_file() {
                    "M"
                } else {
                    "D"
                }
            };
            let is_checked =
                |place: &&Place| !matches!(place, Place::Signature(..)) || status(place) == "D";
            return Ok(self
                .fork
                .places()
                .filter(is_checked)
                .map(|place| (status(place).to_owned(), place.clone()))
                .collect());
        }
        // Git would take a replaced entry for a renamed one.
        let diff = [
            "diff",
            "--name-status",
            "-z",
            "--no-renames",
            "--no-ext-diff",
            &self.fork.id,
            "--",
            &self.pathspec(),
        ];
        let printed = self.repository.ask(diff)?;
        let printed: Vec<&str> = fields(&printed).collect();
        let difference = |&[status, path]: &[&str; 2]| {
            Some((
                status.to_owned(),
                place_of(&self.repository.project_path(path))?,
            ))
        };
        Ok(printed
            .as_chunks()
            .0
            .iter()
            .filter_map(difference)
            .collect())
    }

    fn pathspec(&self) -> String {
        literal(&self.repository.path_of(FOLDER))
    }

    /// The blobs that `ledger redact` has removed. A redaction counts only for the texts of the run that it names.
    fn redacted_blobs(&self) -> Result<BTreeSet<Digest>, ReviewError> {
        let mut blobs = BTreeSet::new();
        for redaction in self.store.redactions()?.into_iter().flatten() {
            if self
                .store
                .get(&redaction.run)
                .is_ok_and(|run| texts_blob(run.manifest()) == Some(&redaction.blob))
            {
                blobs.insert(redaction.blob);
            }
        }
        Ok(blobs)
    }

    /// The failures for records that were deleted or rewritten, and notes on those that were withdrawn or redacted.
    pub fn findings(
        &self,
        changes: &Changes,
        advisor: &Advisor,
    ) -> Result<Vec<Finding>, ReviewError> {
        let mut findings = Vec::new();
        let faults = [
            (
                "deleted",
                &changes.deleted,
                "A record is never deleted, not even by a revert",
            ),
            (
                "rewritten",
                &changes.rewritten,
                "A record is never edited: record a new run instead",
            ),
        ];
        for (what, paths, rule) in faults.into_iter().filter(|(_, paths, _)| !paths.is_empty()) {
            let failure =
                Finding::failure(what, format!("this branch has {what} {}", some_of(paths)));
            findings.push(failure.advise(format!(
                "{rule}. Restore it: {}",
                self.restore_command(paths, advisor)
            )));
        }
        let vouches = self.store.vouches()?.into_iter().filter_map(Result::err);
        let redactions = self.store.redactions()?;
        for error in vouches.map(|error| error.to_string()).chain(
            redactions
                .iter()
                .filter_map(|found| Some(found.as_ref().err()?.to_string())),
        ) {
            findings.push(Finding::failure("altered", error).advise(NEVER_EDITED));
        }
        let is_old = |blob: &Digest| {
            self.base
                .places()
                .any(|place| matches!(place, Place::Redaction(old, _) if old == blob))
        };
        for redaction in redactions
            .iter()
            .flatten()
            .filter(|redaction| !is_old(&redaction.blob))
        {
            let message = format!(
                "this branch redacts the source and patch of run {}: {}",
                redaction.run.short(),
                redaction.reason
            );
            findings.push(Finding::note("redacted", message));
        }
        findings.extend(self.withdrawn());
        Ok(findings)
    }

    fn restore_command(&self, paths: &[String], advisor: &Advisor) -> String {
        let paths = if paths.len() <= PATHS_IN_A_COMMAND {
            paths
                .iter()
                .map(|path| advisor.path(path))
                .collect::<Vec<_>>()
                .join(" ")
        } else {
            format!(
                "{} ':!'{}",
                advisor.path(FOLDER),
                advisor.path(&format!("{FOLDER}/baselines"))
            )
        };
        format!("`git checkout {:.12} -- {paths}`", self.fork.id)
    }

    /// A run that was committed and then removed shows at neither end of the branch.
    fn withdrawn(&self) -> Option<Finding> {
        let range = format!("{}..HEAD", self.base.id);
        let log = [
            "log",
            "--format=",
            "--name-only",
            "-z",
            "--no-renames",
            "--diff-filter=D",
            "--no-show-signature",
            &range,
            "--",
            &self.pathspec(),
        ];
        let removed = self.repository.ask(log).ok()?;
        let mut paths = Vec::new();
        for path in fields(&removed).map(|path| self.repository.project_path(path)) {
            if let Some(place @ Place::Entry(_)) = place_of(&path)
                && !self.store.path(&place).is_file()
                && !self.fork.has(&place)
            {
                paths.push(path);
            }
        }
        if paths.is_empty() {
            return None;
        }
        let message = format!(
            "this branch committed {} and then removed it",
            some_of(&paths)
        );
        let advice =
            "Ask why: a failing run need not be removed, since a run of mended code supersedes it.";
        Some(Finding::warning("withdrawn", message).advise(advice))
    }
}

fn is_failure(finding: &Finding) -> bool {
    finding.level == Level::Failure
}

/// Reads and checks every added run, since a damaged one would stay in the ledger even if it is superseded.
///
/// Returns them by name and newest first, without their values. The faults go to `findings`.
pub(super) fn read_added(
    project: &Project,
    ids: &BTreeSet<Digest>,
    findings: &mut Vec<Finding>,
    progress: &dyn Progress,
) -> BTreeMap<String, Vec<Rc<Run>>> {
    let store = project.store();
    let mut entries = Vec::new();
    let mut small = Vec::new();
    for id in ids {
        match read_if_kept_out_of_git(project, id, progress) {
            Some(entry) => entries.push(entry),
            None => small.push(id),
        }
    }
    let ids = small;
    progress.start("checking new runs", Some(ids.len() as u64), Unit::Items);
    let read = ids.par_iter().map(|id| read_entry(store, id));
    let of_small: Vec<_> = read.inspect(|_| progress.advance(1)).collect();
    progress.finish();
    entries.extend(of_small);

    let mut added: BTreeMap<String, Vec<Rc<Run>>> = BTreeMap::new();
    for entry in entries {
        match entry {
            Ok(run) => added
                .entry(run.manifest.name.clone())
                .or_default()
                .push(Rc::new(run)),
            Err(faults) => findings.extend(faults),
        }
    }
    for runs in added.values_mut() {
        // A replay only scores another run's tokens again, so it comes after every other run.
        runs.sort_by_cached_key(|run| {
            (
                has_link(run, Relation::Replays),
                Reverse((saved(run), run.id.clone())),
            )
        });
    }
    added
}

/// Fetches and reads the run `id`, if any of it stays out of git. Such runs may be large, so they go one at a time.
fn read_if_kept_out_of_git(
    project: &Project,
    id: &Digest,
    progress: &dyn Progress,
) -> Option<Result<Run, Vec<Finding>>> {
    let store = project.store();
    if !store.blobs_of(id).ok()?.values().any(|blob| blob.local) {
        return None;
    }
    // What the store cannot give is reported where the run is judged.
    if let Err(Error::AlteredInStore { cause, run }) =
        project.fetch(&mut store.get(id).ok()?, progress)
    {
        return Some(Err(vec![altered_in_store(&cause, &run)]));
    }
    Some(read_entry(store, id))
}

fn read_entry(store: &Store, id: &Digest) -> Result<Run, Vec<Finding>> {
    let sealed = store.get(id).map_err(|error| {
        vec![Finding::failure("altered", error.to_string()).advise(NEVER_EDITED)]
    })?;
    let mut faults = store.check_run(&sealed);
    faults.retain(is_failure);
    if faults.is_empty() {
        Ok(without_values(&sealed))
    } else {
        Err(faults)
    }
}
