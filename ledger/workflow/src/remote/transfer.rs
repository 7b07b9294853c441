//! `push` and `pull`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use ledger_schemas::{Blob, Digest, Finding, Level, Progress, TEXTS_BLOB};
use ledger_store::{Remote, RemoteError, Revision, Store, StoreError};

use crate::{Error, Project, record};

/// What `push` or `pull` did.
#[derive(Debug, Default)]
pub struct Transferred {
    /// The object store.
    pub url: String,
    /// The blobs that were copied.
    pub copied: u64,
    /// Their size.
    pub bytes: u64,
    /// The blobs that the other side had already.
    pub present: u64,
    /// What could not be copied, and what else was done.
    pub findings: Vec<Finding>,
}

impl Transferred {
    fn to(remote: &Remote) -> Self {
        Self {
            url: remote.url().to_owned(),
            ..Self::default()
        }
    }

    fn count(&mut self, file: &Path) {
        self.copied += 1;
        self.bytes += file.metadata().map_or(0, |file| file.len());
    }
}

/// A blob that stays out of git, and one of the runs that name it.
struct Wanted {
    blob: Blob,
    /// Its name in that run's manifest.
    name: String,
    run: Digest,
}

impl Wanted {
    fn words(&self) -> String {
        format!("the {} of run {}", self.name, self.run.short())
    }
}

/// The blobs, kept out of git, that some runs name.
#[derive(Default)]
struct Inventory {
    wanted: BTreeMap<Digest, Wanted>,
    /// Source and patches that must be nowhere.
    redacted: BTreeMap<Digest, Wanted>,
}

impl Inventory {
    /// Of the runs that `specs` name, or else of all. An entry that cannot be read is a failure in `findings`.
    fn of(
        project: &Project,
        specs: &[String],
        findings: &mut Vec<Finding>,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        record::recover(project, progress);
        let store = project.store();
        let ids = match specs {
            [] => store.ids()?,
            _ => project.entries(specs, progress)?,
        };
        let redactions = store.redactions()?.into_iter().flatten();
        let redacted: HashSet<Digest> = redactions.map(|redaction| redaction.blob).collect();
        let mut inventory = Self::default();
        for run in ids {
            let blobs = store.blobs_of(&run).unwrap_or_else(|error| {
                findings.push(Finding::failure("unreadable", error.to_string()));
                BTreeMap::new()
            });
            for (name, blob) in blobs.into_iter().filter(|(_, blob)| blob.local) {
                let list = if name == TEXTS_BLOB && redacted.contains(&blob.blake3) {
                    &mut inventory.redacted
                } else {
                    &mut inventory.wanted
                };
                let run = run.clone();
                list.insert(blob.blake3.clone(), Wanted { blob, name, run });
            }
        }
        // No redaction may take the values of a run with it.
        let Self { wanted, redacted } = &mut inventory;
        redacted.retain(|hash, _| !wanted.contains_key(hash));
        Ok(inventory)
    }
}

/// Sends the blobs that stay out of git, of the runs that `specs` name or else of all, and removes the redacted ones.
///
/// A copy that the store has is read back and, if altered, replaced. With no `specs`, one that has not changed since
/// this clone saw it sound is not read again.
pub fn push(
    project: &Project,
    specs: &[String],
    progress: &dyn Progress,
) -> Result<Transferred, Error> {
    let remote = project.remote()?;
    let mut done = Transferred::to(remote);
    let inventory = Inventory::of(project, specs, &mut done.findings, progress)?;
    let mut push = Push {
        store: project.store(),
        remote,
        listed: remote.list()?,
        of_all_runs: specs.is_empty(),
        done,
        progress,
    };
    for wanted in inventory.wanted.values() {
        push.send(wanted)?;
    }
    for (hash, redacted) in &inventory.redacted {
        if push.listed.contains_key(hash) {
            remote.delete(hash)?;
            let message = format!(
                "removed {} from the store, being redacted",
                redacted.words()
            );
            push.done.findings.push(Finding::note("redacted", message));
        }
    }
    Ok(push.done)
}

struct Push<'a> {
    store: &'a Store,
    remote: &'a Remote,
    listed: HashMap<Digest, Revision>,
    of_all_runs: bool,
    done: Transferred,
    progress: &'a dyn Progress,
}

/// What the object store has of a blob.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    Sound,
    Altered,
    Absent,
}

impl Push<'_> {
    fn send(&mut self, wanted: &Wanted) -> Result<(), Error> {
        let (blob, words) = (&wanted.blob, wanted.words());
        let here = self.store.find_blob(blob);
        let held = self.held(blob, here.is_some())?;
        if held == Held::Sound {
            self.done.present += 1;
            return Ok(());
        }
        let Some(path) = here else {
            self.done.findings.push(self.nothing_to_send(wanted, held));
            return Ok(());
        };
        match self.remote.send(blob, &path, self.progress) {
            Ok(revision) => {
                self.store.note_shared(&blob.blake3, self.remote, &revision);
                self.done.count(&path);
                if held == Held::Altered {
                    let message =
                        format!("{words} had been altered in the store, and were replaced");
                    self.done
                        .findings
                        .push(Finding::warning("replaced", message));
                }
            }
            Err(error @ StoreError::Remote(_)) => return Err(error.into()),
            Err(error) => {
                let message = format!("{words} were not sent: {error}");
                self.done
                    .findings
                    .push(Finding::failure("altered", message));
            }
        }
        Ok(())
    }

    fn held(&self, blob: &Blob, is_here: bool) -> Result<Held, Error> {
        let Some(revision) = self.listed.get(&blob.blake3) else {
            return Ok(Held::Absent);
        };
        let seen = self.store.shared_revision(&blob.blake3, self.remote.url());
        // Reading every colleague's blob would be slow, and this clone could mend none of them.
        if self.of_all_runs && (!is_here || seen.as_ref() == Some(revision)) {
            return Ok(Held::Sound);
        }
        match self.remote.check(blob, self.progress) {
            Ok(revision) => {
                self.store.note_shared(&blob.blake3, self.remote, &revision);
                Ok(Held::Sound)
            }
            Err(StoreError::Remote(RemoteError::Altered { .. })) => Ok(Held::Altered),
            Err(StoreError::Remote(RemoteError::Absent { .. })) => Ok(Held::Absent),
            Err(error) => Err(error.into()),
        }
    }

    fn nothing_to_send(&self, wanted: &Wanted, held: Held) -> Finding {
        let mut finding = match held {
            Held::Altered => Finding::failure(
                "altered",
                format!(
                    "{} were altered in the store, and are not here",
                    wanted.words()
                ),
            ),
            _ => nowhere(wanted),
        };
        // A colleague's unpushed run is no failure of this push, unless it was asked for.
        if self.of_all_runs {
            finding.level = Level::Warning;
        }
        finding.advise(push_advice(&wanted.run))
    }
}

fn nowhere(wanted: &Wanted) -> Finding {
    let message = format!("{} are neither here nor in the store", wanted.words());
    Finding::failure("missing", message)
}

fn push_advice(run: &Digest) -> String {
    format!("In a clone that has them: `ledger push {}`", run.short())
}

/// Fetches the blobs that are missing or damaged here, of the runs that `specs` name or else of all.
pub fn pull(
    project: &Project,
    specs: &[String],
    progress: &dyn Progress,
) -> Result<Transferred, Error> {
    let (store, remote) = (project.store(), project.remote()?);
    let mut done = Transferred::to(remote);
    let inventory = Inventory::of(project, specs, &mut done.findings, progress)?;
    for (hash, wanted) in &inventory.wanted {
        if store.has_sound(&wanted.blob) {
            done.present += 1;
            continue;
        }
        let failure = match remote.fetch(&wanted.blob, store, progress) {
            Ok(()) => {
                done.count(&store.local_blob(hash));
                continue;
            }
            Err(StoreError::Remote(RemoteError::Absent { .. })) => nowhere(wanted),
            Err(StoreError::Remote(error @ RemoteError::Altered { .. })) => Finding::failure(
                "altered",
                format!("{} were not fetched: {error}", wanted.words()),
            ),
            Err(error) => return Err(error.into()),
        };
        done.findings.push(failure.advise(push_advice(&wanted.run)));
    }
    Ok(done)
}
