//! `log --file`: which runs wrote a file. It is known by its bytes, so a copy is found and an edited file is not.

use std::path::Path;

use ledger_schemas::{Digest, Group, Progress, split_stage};
use ledger_store::{Store, StoreError};
use rayon::prelude::*;
use serde_json::Value;

use super::{LogError, Logged};
use crate::{Error, Project, files};

/// A file whose writers are sought.
pub(super) struct Origin {
    /// Its path as a run's facts would have it.
    name: String,
    /// Its SHA-256; `None` if it is gone, so that only its path is left to go by.
    digest: Option<String>,
    /// The run that the file is, if `ledger` wrote it.
    run: Option<Digest>,
}

impl Origin {
    pub fn of(project: &Project, file: &Path, progress: &dyn Progress) -> Result<Self, LogError> {
        let path = ledger_probe::absolute(project.folder(), file);
        if path.is_dir() {
            return Err(LogError::Folder(file.to_owned()));
        }
        let mut origin = Self {
            name: ledger_probe::fact_name(project.root(), &path),
            digest: None,
            run: None,
        };
        if path.exists() {
            let digest = ledger_probe::sha256_file(&path, progress);
            origin.digest = Some(digest.map_err(Error::io("look for the file's run"))?);
            origin.run = files::stored_id(&path);
        }
        Ok(origin)
    }

    /// Leaves in `runs` those that wrote the file, and says what there is to say if none did.
    pub fn keep_writers(
        &self,
        store: &Store,
        runs: &mut Vec<Logged>,
        errors: &mut Vec<StoreError>,
        progress: &dyn Progress,
    ) {
        let name = &self.name;
        let at_its_path = runs.iter().find(|run| self.is_its_path_written_by(run));
        let last_at_its_path = at_its_path.map(|run| run.head.id.clone());
        let in_its_folder = runs.iter().find(|run| self.is_its_folder_written_by(run));
        let last_in_its_folder = in_its_folder.map(|run| run.head.id.clone());
        runs.retain(|run| self.is_written_by(run));
        // This is a claim about provenance, so it must not rest on an entry that was edited.
        let check = |run: &Logged| store.get(&run.head.id).err();
        let faults: Vec<_> = runs.par_iter().map(check).collect();
        for (run, fault) in std::mem::take(runs).into_iter().zip(faults) {
            match fault {
                None => runs.push(run),
                Some(fault) => errors.push(fault),
            }
        }

        let remark = match (
            &self.digest,
            runs.is_empty(),
            last_at_its_path,
            last_in_its_folder,
        ) {
            (Some(_), false, ..) => return,
            (None, false, ..) => {
                format!("{name} does not exist; these runs wrote a file of that path")
            }
            (Some(_), true, Some(run), _) => format!(
                "no run wrote {name} as it is now; run {} was the last to write that path, with other contents",
                run.short()
            ),
            (_, true, _, Some(run)) => format!(
                "which run wrote {name} cannot be told: run {} wrote its folder, which has too many files for a digest of each",
                run.short()
            ),
            (Some(_), true, ..) => format!(
                "no run is known to have written {name}; `ledger record --output PATH` declares a file that is not seen otherwise"
            ),
            (None, true, ..) => {
                format!("{name} does not exist, and no run wrote a file of that path")
            }
        };
        progress.note(&remark);
    }

    fn is_written_by(&self, run: &Logged) -> bool {
        let Some(digest) = &self.digest else {
            return self.is_its_path_written_by(run);
        };
        // Every empty file has the same bytes, so one of those is known by its path too.
        let is_telling = *digest != ledger_probe::sha256_bytes(&[]);
        let is_it =
            |(name, value): (&str, &Value)| value == digest && (is_telling || name == self.name);
        self.run.as_ref() == Some(&run.head.id) || outputs(run, Group::OutputFiles).any(is_it)
    }

    fn is_its_path_written_by(&self, run: &Logged) -> bool {
        outputs(run, Group::OutputFiles).any(|(name, _)| name == self.name)
    }

    fn is_its_folder_written_by(&self, run: &Logged) -> bool {
        let mut folders =
            outputs(run, Group::Output).filter_map(|(name, _)| name.strip_prefix("folders."));
        folders.any(|folder| Path::new(&self.name).starts_with(folder))
    }
}

/// The facts of `run` and its stages in `group`, by the rest of their paths.
fn outputs(run: &Logged, group: Group) -> impl Iterator<Item = (&str, &Value)> {
    run.facts.iter().filter_map(move |(path, value)| {
        let unstaged = split_stage(path).map_or(path.as_str(), |(_, rest)| rest);
        Some((group.member(unstaged)?, value))
    })
}
