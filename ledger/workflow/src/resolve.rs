//! From what the user typed to a run.

use std::path::PathBuf;

use ledger_schemas::{Digest, Progress, Relation, Run};
use ledger_store::Head;

use crate::{Error, Project, files, record};

/// Fewer digits than this are more likely a mistyped name.
const SHORTEST_PREFIX: usize = 4;

/// What a RUN argument names.
pub(crate) enum Target {
    Path(PathBuf),
    Entry(Digest),
}

impl Project {
    /// The one run that `spec` names: a file or folder, `@`, `@~N`, a name or an id's prefix.
    pub fn resolve(&self, spec: &str, progress: &dyn Progress) -> Result<Run, Error> {
        match <[Run; 1]>::try_from(self.resolve_all(spec, progress)?) {
            Ok([run]) => Ok(run),
            Err(runs) => {
                let first = runs
                    .first()
                    .map(|run| run.label.clone())
                    .unwrap_or_default();
                Err(Error::SeveralRuns {
                    spec: spec.to_owned(),
                    count: runs.len(),
                    first,
                })
            }
        }
    }

    /// The same, where a folder may hold several runs.
    pub fn resolve_all(&self, spec: &str, progress: &dyn Progress) -> Result<Vec<Run>, Error> {
        self.load(&self.target(spec, progress)?, spec, progress)
    }

    /// Every run of the ledger, newest first, those of killed recorders included.
    ///
    /// An unreadable entry is an error, since it may be the very run that is wanted.
    pub fn heads(&self, progress: &dyn Progress) -> Result<Vec<Head>, Error> {
        record::recover(self, progress);
        let (heads, errors) = self.store().heads()?;
        errors
            .into_iter()
            .next()
            .map_or(Ok(heads), |error| Err(error.into()))
    }

    pub(crate) fn load(
        &self,
        target: &Target,
        label: &str,
        progress: &dyn Progress,
    ) -> Result<Vec<Run>, Error> {
        match target {
            Target::Path(path) => {
                let mut runs = Vec::new();
                for found in files::Runs::at(path, &self.policy().read, progress)? {
                    runs.push(match found? {
                        // An entry's file, or a portable file without the one beside it, may lack what the store has.
                        (run, Some(mut stored)) if stored.lacks_local_blobs() => {
                            let label = run.label.clone();
                            drop(run);
                            self.open_entry(&mut stored, &label, progress)?
                        }
                        (run, _) => run,
                    });
                }
                Ok(runs)
            }
            Target::Entry(id) => Ok(vec![self.open(id, label, progress)?]),
        }
    }

    pub(crate) fn target(&self, spec: &str, progress: &dyn Progress) -> Result<Target, Error> {
        let path = PathBuf::from(spec);
        // `eval.py` is recorded as `eval`, which may well be a folder too. `./eval` always means the folder.
        if path.exists() && (!path.is_dir() || spec.contains('/') || !self.has_name(spec)) {
            return Ok(Target::Path(path));
        }
        let (spec, ledger) = (spec.to_owned(), self.store().folder().to_owned());
        if let Some(back) = steps_back(&spec) {
            let heads = self.heads(progress)?;
            let found = heads.get(back).map(|head| Target::Entry(head.id.clone()));
            return found.ok_or(Error::TooFewRuns {
                spec,
                ledger,
                count: heads.len(),
            });
        }
        if let Some(baseline) = self.store().baseline(&spec)? {
            return Ok(Target::Entry(baseline.run));
        }
        let mut ids = if spec.len() >= SHORTEST_PREFIX {
            self.store().ids()?
        } else {
            Vec::new()
        };
        ids.retain(|id| id.as_str().starts_with(&spec));
        // A whole displayed id needs no listing, so it works even while another entry is damaged.
        if ids.first().is_none_or(|id| spec.len() < id.short().len())
            && let Some(head) = self
                .heads(progress)?
                .into_iter()
                .find(|head| head.name == spec)
        {
            return Ok(Target::Entry(head.id));
        }
        match ids.as_slice() {
            [] => Err(Error::NoSuchRun { spec, ledger }),
            [id] => Ok(Target::Entry(id.clone())),
            _ => Err(Error::Ambiguous {
                spec,
                count: ids.len(),
            }),
        }
    }

    fn has_name(&self, name: &str) -> bool {
        self.store()
            .heads()
            .is_ok_and(|(heads, _)| heads.iter().any(|head| head.name == name))
    }
}

fn steps_back(spec: &str) -> Option<usize> {
    match spec {
        "@" => Some(0),
        "@~" => Some(1),
        _ => spec.strip_prefix("@~")?.parse().ok(),
    }
}

/// What to say when `run`, a replay, was given in place of its original.
pub(crate) fn only_a_replay(run: &Run) -> String {
    let mut links = run.manifest.links.iter();
    match links.find(|link| link.relation == Relation::Replays) {
        Some(link) => format!("it is a replay of {}; give that run", link.run.short()),
        None => "it is a replay; give the run that it replayed".into(),
    }
}
