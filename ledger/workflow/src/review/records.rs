//! The ledger that the merge would give: the working tree's records, and those that only the base has.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;
use std::rc::Rc;

use ledger_schemas::{Digest, FactKey, Finding, Group, Progress, Readouts, Run};
use ledger_store::{Head, Place, Sealed, Store, Vouch};

use super::commit::{Commit, path_of};
use super::error::ReviewError;
use super::signatures::Trusted;
use super::snapshot::Records;
use crate::{Error, Project};

/// How many of a name's newest recorded runs are searched for one that fits the tree. It bounds the gate's time.
const RECORDED_RUNS_SEARCHED: usize = 200;
/// The same for imported runs, which seldom hash a file and so are seldom stale.
const IMPORTED_RUNS_SEARCHED: usize = 20;

/// Lists the ledger only if that is needed.
pub(super) struct MergedRecords<'a> {
    project: &'a Project,
    base: Option<&'a Commit<'a>>,
    added: &'a BTreeSet<Digest>,
    /// Newest first.
    vouches: Vec<Vouch>,
    heads: OnceCell<Vec<Head>>,
    progress: &'a dyn Progress,
}

/// The run of `entry`, with nothing unpacked.
pub(super) fn without_values(entry: &Sealed) -> Run {
    Run {
        label: entry.id().short().to_owned(),
        id: Some(entry.id().clone()),
        manifest: entry.manifest().clone(),
        readouts: Readouts::Withheld(String::new()),
        ..Run::default()
    }
}

impl<'a> MergedRecords<'a> {
    pub fn new(
        project: &'a Project,
        base: Option<&'a Commit<'a>>,
        added: &'a BTreeSet<Digest>,
        progress: &'a dyn Progress,
    ) -> Result<Self, ReviewError> {
        // One that cannot be read excuses nothing, and `check` or the branch's history reports it.
        let store = project.store();
        let mut vouches: Vec<Vouch> = store.vouches()?.into_iter().flatten().collect();
        if let Some(base) = base {
            for (place, content) in
                base.read(|place| matches!(place, Place::Vouch(..)) && !store.path(place).exists())?
            {
                vouches.extend(Vouch::parse(
                    &String::from_utf8_lossy(&content),
                    Path::new(&path_of(place)),
                ));
            }
        }
        vouches.sort_by_key(|vouch| Reverse(vouch.saved.clone()));
        Ok(Self {
            project,
            base,
            added,
            vouches,
            heads: OnceCell::new(),
            progress,
        })
    }

    fn store(&self) -> &Store {
        self.project.store()
    }

    /// Every run, newest first. An entry that cannot be read is left out: if the branch damaged it, that has been reported.
    pub fn heads(&self) -> &[Head] {
        self.heads.get_or_init(|| {
            let mut heads = self
                .store()
                .heads()
                .map(|(heads, _)| heads)
                .unwrap_or_default();
            let here: HashSet<Digest> = heads.iter().map(|head| head.id.clone()).collect();
            let is_lacking =
                |place: &Place| matches!(place, Place::Entry(id) if !here.contains(id));
            for (place, content) in self
                .base
                .and_then(|base| base.read(is_lacking).ok())
                .unwrap_or_default()
            {
                if let (Place::Entry(id), Ok(head)) =
                    (place, Head::parse(content.as_slice(), Path::new("")))
                {
                    heads.push(Head {
                        id: id.clone(),
                        ..head
                    });
                }
            }
            heads.sort_by(|a, b| (&b.saved, &b.id).cmp(&(&a.saved, &a.id)));
            heads
        })
    }

    /// The base, if it has the run `id`.
    fn base_with(&self, id: &Digest) -> Option<&Commit<'a>> {
        self.base.filter(|base| base.has(&Place::Entry(id.clone())))
    }

    /// The run `id` without its values, but with its patch where a submodule's state rests on that.
    fn describe(&self, id: &Digest) -> Result<Run, ReviewError> {
        let entry = match (self.store().get(id), self.base_with(id)) {
            (Err(_), Some(base)) => base.entry(id)?,
            (entry, _) => entry?,
        };
        let mut run = without_values(&entry);
        self.add_patch(&mut run);
        Ok(run)
    }

    /// Adds the texts of `run` if it has submodules and a patch, which may have edited them.
    pub fn add_patch(&self, run: &mut Run) {
        let facts = &run.manifest.facts;
        if facts.value(FactKey::GitPatch).is_some()
            && facts.under(Group::Submodules).next().is_some()
            && let Some(Ok(whole)) = run.id.as_ref().map(|id| self.open(id))
        {
            run.texts = whole.texts;
        }
    }

    /// The content of each signature on the run `id`.
    fn signatures(&self, id: &Digest) -> Result<Vec<Vec<u8>>, ReviewError> {
        let mut signatures = Vec::new();
        for path in self.store().signatures(id)? {
            signatures
                .push(fs::read(&path).map_err(Error::io(format!("read {}", path.display())))?);
        }
        let is_lacking = |place: &Place| {
            matches!(place, Place::Signature(run, _) if run == id)
                && !self.store().path(place).exists()
        };
        if let Some(base) = self.base {
            signatures.extend(
                base.read(is_lacking)?
                    .into_iter()
                    .map(|(_, content)| content),
            );
        }
        Ok(signatures)
    }
}

impl Records for MergedRecords<'_> {
    fn earlier_runs<'a>(&'a self, name: &'a str) -> Box<dyn Iterator<Item = Rc<Run>> + 'a> {
        let (mut recorded, mut imported) = (0, 0);
        let is_searched = move |head: &&Head| {
            let (count, limit) = if head.imported {
                (&mut imported, IMPORTED_RUNS_SEARCHED)
            } else {
                (&mut recorded, RECORDED_RUNS_SEARCHED)
            };
            *count += 1;
            *count <= limit || self.vouches.iter().any(|vouch| vouch.run == head.id)
        };
        let earlier = self
            .heads()
            .iter()
            .filter(move |head| head.name == name && !self.added.contains(&head.id));
        Box::new(
            earlier
                .filter(is_searched)
                .filter_map(|head| self.describe(&head.id).ok().map(Rc::new)),
        )
    }

    fn has(&self, id: &Digest) -> bool {
        self.store().contains(id) || self.base_with(id).is_some()
    }

    fn is_only_in_base(&self, id: &Digest) -> bool {
        !self.store().contains(id) && self.base_with(id).is_some()
    }

    /// It is the base's copy if the branch has damaged the run, or parted before it was added.
    fn open(&self, id: &Digest) -> Result<Run, ReviewError> {
        let here = self.project.open(id, id.short(), self.progress);
        let is_whole = |run: &Run| {
            let redacted = self
                .store()
                .redaction_of(&run.manifest)
                .map(|redaction| redaction.blob);
            let mut blobs = run.manifest.blobs.values();
            blobs.all(|blob| {
                blob.local
                    || Some(&blob.blake3) == redacted.as_ref()
                    || self
                        .store()
                        .path(&Place::Blob(blob.blake3.clone()))
                        .is_file()
            })
        };
        let mut run = match self.base_with(id) {
            // The base would send us to the same object again.
            _ if matches!(here, Err(Error::AlteredInStore { .. })) => here?,
            Some(base) if !here.as_ref().is_ok_and(is_whole) => {
                drop(here);
                self.project
                    .open_entry(&mut base.run(id)?, id.short(), self.progress)?
            }
            _ => here?,
        };
        // What was redacted must not come back in a report's diff.
        let blob = ledger_store::texts_blob(&run.manifest);
        let is_its_redaction =
            |place: &Place| matches!(place, Place::Redaction(hash, _) if Some(hash) == blob);
        if self.store().redaction_of(&run.manifest).is_some()
            || self
                .base
                .is_some_and(|base| base.places().any(is_its_redaction))
        {
            run.texts.clear();
        }
        Ok(run)
    }

    fn vouches(&self, id: &Digest) -> Vec<&Vouch> {
        self.vouches
            .iter()
            .filter(|vouch| vouch.run == *id)
            .collect()
    }

    fn check_signers(
        &self,
        id: Option<&Digest>,
        required: &[String],
    ) -> Result<Option<Finding>, ReviewError> {
        let name = &self.project.policy().signing.allowed_signers;
        let trusted = match self.base {
            Some(base) => Trusted {
                name: format!("the base's {name}"),
                content: base.file(name)?,
            },
            None => Trusted {
                name: name.clone(),
                content: fs::read(self.project.root().join(name)).ok(),
            },
        };
        let signatures = id.map(|id| self.signatures(id)).transpose()?;
        Ok(trusted.check(id, &signatures.unwrap_or_default(), required)?)
    }
}
