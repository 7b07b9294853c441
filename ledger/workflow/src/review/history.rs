//! What a branch has done to the ledger since it left its base.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use ledger_schemas::{
    Digest, Finding, Level, Link, Progress, Readouts, Relation, Run, Shard, Side, Silent, Unit,
};
use ledger_store::{FOLDER, Place, Store};

use super::commit::{Commit, git, path_of, place_of};
use super::{ReviewError, some_of, word};
use crate::Project;

/// How far ahead the clock of a recording machine may be.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

/// The working tree, beside the commit that it is to be merged into.
pub(super) struct Branch {
    pub base: Commit,
    /// Where the two parted, unless that is the base itself or cannot be told.
    fork: Option<Commit>,
    /// The runs that are not in the base, by name, the newest first.
    pub added: BTreeMap<String, Vec<Added>>,
    pub findings: Vec<Finding>,
}

/// A run that the branch adds.
pub(super) struct Added {
    pub id: Digest,
    pub side: Side,
    saved: Option<Timestamp>,
    shard: Option<Shard>,
    links: Vec<Link>,
}

impl Added {
    /// Why this run cannot stand for the `older` ones of its name, if it cannot.
    pub fn may_not_supersede(&self, older: &[Added]) -> Option<Finding> {
        let is_sibling = |other: &&Added| {
            let shares = self.shard.as_ref().zip(other.shard.as_ref());
            shares.is_some_and(|(ours, theirs)| {
                ours.index != theirs.index && ours.count == theirs.count
            })
        };
        let is_broken_repeat = |other: &&Added| {
            other.side.summary.non_finite > 0 && self.is_linked(Relation::Repeats, other)
        };
        let (id, message, advice) = if let Some(other) = older.iter().find(is_sibling) {
            let message = format!(
                "this run and {} are shares of one whole, and neither speaks for it",
                other.id.short()
            );
            (
                "unmerged",
                message,
                "Join the shares with `ledger merge`, and commit runs/.",
            )
        } else if let Some(other) = older.iter().find(is_broken_repeat) {
            let message = format!("its repeat {} holds NaN or infinity", other.id.short());
            (
                "non-finite",
                message,
                "The fault comes and goes: find it, and then record the run again.",
            )
        } else {
            let saved = self
                .saved
                .filter(|saved| !older.is_empty() && *saved > Timestamp::now() + CLOCK_SKEW)?;
            let message =
                format!("the run is dated {saved:.0}, in the future, so it may hide newer runs");
            (
                "future-run",
                message,
                "Set the recording machine's clock, take this run out of the branch, and record it again.",
            )
        };
        Some(Finding::failure(id, message).advise(advice))
    }

    fn is_linked(&self, relation: Relation, other: &Added) -> bool {
        self.links
            .iter()
            .any(|link| link.relation == relation && link.run == other.id)
    }

    /// A replay only scores another run's tokens again, so it does not supersede that run.
    fn rank(&self) -> (bool, Option<Timestamp>, &Digest) {
        (
            self.links
                .iter()
                .all(|link| link.relation != Relation::Replays),
            self.saved,
            &self.id,
        )
    }
}

impl Branch {
    pub fn compare(
        project: &Project,
        revision: &str,
        progress: &dyn Progress,
    ) -> Result<Self, ReviewError> {
        let (root, store) = (project.root(), project.store());
        let base = Commit::find(root, revision)?;
        let parted = git(root, &["merge-base", &base.id, "HEAD"]).ok();
        let fork = parted
            .as_ref()
            .filter(|id| **id != base.id)
            .map(|id| Commit::find(root, id))
            .transpose()?;
        let mut branch = Self {
            base,
            fork,
            added: BTreeMap::new(),
            findings: Vec::new(),
        };

        // Git would take a replaced entry for a renamed one.
        let changes = git(
            root,
            &[
                "diff",
                "--name-status",
                "-z",
                "--no-renames",
                "--no-ext-diff",
                "--no-relative",
                &branch.fork().id,
                "--",
                FOLDER,
            ],
        )?;
        let fields: Vec<&str> = changes.split('\0').collect();
        let mut ids = BTreeSet::from_iter(store.ids()?);
        let (mut deleted, mut rewritten, mut rewritten_blobs) =
            (Vec::new(), Vec::new(), Vec::new());
        for &[status, path] in fields.as_chunks().0 {
            match (status, place_of(path)) {
                (_, None | Some(Place::Baseline(_))) => {}
                // A sparse checkout may leave an added entry out of the working tree.
                ("A", Some(Place::Entry(id))) => _ = ids.insert(id),
                ("A", _) => {}
                ("D", _) => deleted.push(path),
                // A formatter changes an entry's bytes, but not what its id covers.
                ("M", Some(Place::Entry(id))) if store.get(&id).is_ok() => {}
                ("M", Some(Place::Blob(_))) => rewritten_blobs.push(path),
                _ => rewritten.push(path),
            }
        }
        // Nor does packing a blob again, or mending a damaged one, alter a record.
        if !rewritten_blobs.is_empty()
            && store
                .check(&Silent)?
                .findings
                .iter()
                .any(|finding| finding.level == Level::Failure)
        {
            rewritten.extend(rewritten_blobs);
        }
        let is_shallow = || {
            git(root, &["rev-parse", "--is-shallow-repository"])
                .is_ok_and(|answer| answer == "true")
        };
        if parted.is_none() && !deleted.is_empty() && is_shallow() {
            return Err(ReviewError::NoMergeBase {
                revision: revision.to_owned(),
            });
        }
        branch.report(
            "deleted",
            &deleted,
            "A record is never deleted, not even by `git revert`",
        );
        branch.report(
            "rewritten",
            &rewritten,
            "A record is never edited: record a new run instead",
        );

        let is_old = |id: &Digest| {
            [&branch.base, branch.fork()]
                .iter()
                .any(|commit| commit.has(&Place::Entry(id.clone())))
        };
        let ids: Vec<Digest> = ids.into_iter().filter(|id| !is_old(id)).collect();
        branch.read_added(store, &ids, progress);
        branch.note_withdrawn(project);
        Ok(branch)
    }

    /// The commit whose records the branch started with.
    pub fn fork(&self) -> &Commit {
        self.fork.as_ref().unwrap_or(&self.base)
    }

    fn report(&mut self, what: &str, paths: &[&str], rule: &str) {
        let restore = match paths {
            [] => return,
            [_] | [_, _] | [_, _, _] => paths
                .iter()
                .map(|path| word(path))
                .collect::<Vec<_>>()
                .join(" "),
            _ => format!("{FOLDER} ':!{FOLDER}/baselines'"),
        };
        let advice = format!(
            "{rule}. Restore it: `git checkout {:.12} -- {restore}`",
            self.fork().id
        );
        self.findings.push(
            Finding::failure(what, format!("this branch has {what} {}", some_of(paths)))
                .advise(advice),
        );
    }

    /// Reads and checks every added run, since a damaged one would stay in the ledger even if it is superseded.
    fn read_added(&mut self, store: &Store, ids: &[Digest], progress: &dyn Progress) {
        progress.start("checking new runs", Some(ids.len() as u64), Unit::Items);
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let read = |ids: &[Digest]| {
            ids.iter()
                .map(|id| read_entry(store, id))
                .inspect(|_| progress.advance(1))
                .collect::<Vec<_>>()
        };
        let entries: Vec<_> = std::thread::scope(|scope| {
            let parts: Vec<_> = ids
                .chunks(ids.len().div_ceil(threads).max(1))
                .map(|part| scope.spawn(move || read(part)))
                .collect();
            parts
                .into_iter()
                .flat_map(|part| {
                    part.join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        progress.finish();
        for entry in entries {
            match entry {
                Ok(added) => self
                    .added
                    .entry(added.side.name.clone())
                    .or_default()
                    .push(added),
                Err(faults) => self.findings.extend(faults),
            }
        }
        self.added
            .values_mut()
            .for_each(|runs| runs.sort_by(|a, b| b.rank().cmp(&a.rank())));
    }

    /// A run that was committed and then removed shows at neither end of the branch.
    fn note_withdrawn(&mut self, project: &Project) {
        let range = format!("{}..HEAD", self.base.id);
        let log = [
            "log",
            "--format=",
            "--name-only",
            "--no-renames",
            "--diff-filter=D",
            "--no-show-signature",
            &range,
            "--",
            FOLDER,
        ];
        let removed = git(project.root(), &log).unwrap_or_default();
        let is_gone = |place: &Place| matches!(place, Place::Entry(id) if !project.store().contains(id) && !self.fork().has(place));
        let paths: Vec<String> = removed
            .lines()
            .filter_map(place_of)
            .filter(is_gone)
            .map(|place| path_of(&place))
            .collect();
        if !paths.is_empty() {
            let warning = Finding::warning(
                "withdrawn",
                format!(
                    "this branch committed {} and then removed it",
                    some_of(&paths)
                ),
            );
            self.findings.push(warning.advise(
                "Ask why: a failing run need not be removed, since a newer run supersedes it.",
            ));
        }
    }
}

fn read_entry(store: &Store, id: &Digest) -> Result<Added, Vec<Finding>> {
    let advice = "A record is never edited: restore it as it was recorded, or record a new run.";
    let sealed = store
        .get(id)
        .map_err(|error| vec![Finding::failure("altered", error.to_string()).advise(advice)])?;
    let faults: Vec<_> = store
        .check_run(&sealed)
        .into_iter()
        .filter(|finding| finding.level == Level::Failure)
        .collect();
    if !faults.is_empty() {
        return Err(faults);
    }
    let manifest = sealed.manifest().clone();
    let (shard, links) = (manifest.shard.clone(), manifest.links.clone());
    let saved = manifest.saved.as_ref().and_then(|time| time.parse().ok());
    let (label, readouts) = (id.short().to_owned(), Readouts::Withheld(String::new()));
    let side = ledger_verify::facts::side(&Run {
        label,
        id: Some(id.clone()),
        manifest,
        readouts,
        ..Run::default()
    });
    Ok(Added {
        id: id.clone(),
        side,
        saved,
        shard,
        links,
    })
}
