//! The files and folders that `--readout` names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_probe::FileTime;
use ledger_schemas::{Facts, Group, Part, Progress, Recording, Run};
use walkdir::WalkDir;

use super::results::{Reader, add_parts};

/// The size and time of change of each file. A command that writes a file changes one of them.
type Listing = BTreeMap<PathBuf, (u64, FileTime)>;

/// A `--readout` path as it was before the run, so that an older run's file is not taken for this one's.
pub(super) struct Declared {
    name: String,
    path: PathBuf,
    before: Listing,
}

impl Declared {
    /// `name` is a path from `folder`, as the user gave it. If the run `began` earlier, files since then are its own.
    pub(super) fn before(folder: &Path, name: &str, began: Option<SystemTime>) -> Self {
        let path = folder.join(name);
        let is_own = |file: &Path| {
            let modified = file.metadata().and_then(|file| file.modified());
            began.is_some_and(|began| modified.is_ok_and(|time| time >= began))
        };
        let mut before = list(&path);
        before.retain(|file, _| !is_own(file));
        Self {
            name: name.to_owned(),
            before,
            path,
        }
    }

    /// Whether the command has written there.
    pub(super) fn was_written(&self) -> bool {
        let after = list(&self.path);
        after
            .iter()
            .any(|(file, now)| self.before.get(file) != Some(now))
    }

    /// Adds the values, results and settings in what the command wrote there, or a capture failure.
    pub(super) fn add_to(&self, run: &mut Run, reader: &mut Reader, progress: &dyn Progress) {
        let after = list(&self.path);
        let mut written: Vec<PathBuf> = after.keys().cloned().collect();
        written.retain(|file| self.before.get(file) != after.get(file));
        if written.is_empty() {
            let why = if after.is_empty() {
                "was not written"
            } else {
                "is left from before this run"
            };
            return self.fail(run, why);
        }

        let (count, faults) = (run.sequences().len(), run.manifest.capture_failures.len());
        let is_whole = written.len() == after.len();
        let sources = if is_whole {
            std::slice::from_ref(&self.path)
        } else {
            &written
        };
        let mut parts = Vec::new();
        for source in sources {
            match crate::files::read(source, &reader.policy.read, progress) {
                Ok(runs) => parts.extend(runs.into_iter().map(|run| Part {
                    name: run.manifest.name.clone(),
                    run,
                })),
                Err(error) => run.manifest.capture_failures.push(error.to_string()),
            }
        }
        let has_rows = parts.iter().any(|part| !part.run.results.is_empty());
        if run.manifest.capture_failures.len() == faults {
            reader.note_as_read(&written, &parts);
        }
        add_parts(run, parts);
        note_disputes_as_new(&mut run.manifest.facts);
        if run.sequences().len() == count
            && !has_rows
            && run.manifest.capture_failures.len() == faults
        {
            self.fail(run, "holds no logprobs, scores or outputs");
        }
    }

    fn fail(&self, run: &mut Run, why: &str) {
        run.manifest
            .capture_failures
            .push(format!("the readout {} {why}", self.name));
    }
}

/// The first recorder dropped what a file said against the hook, and its readers named fewer of a file's fields.
fn note_disputes_as_new(facts: &mut Facts) {
    let any = |group: Group| group.key("*");
    let patterns = [
        any(Group::Settings).in_stage("*"),
        any(Group::Model).in_stage("*"),
        any(Group::Engine).in_stage("*"),
    ];
    Recording::NewFacts.add(facts, patterns.map(String::from));
}

fn list(path: &Path) -> Listing {
    let mut files = Listing::new();
    for entry in WalkDir::new(path).into_iter().flatten() {
        // A link to a file counts as that file.
        if let Some(file) = entry.path().metadata().ok().filter(|file| file.is_file()) {
            files.insert(entry.into_path(), (file.len(), FileTime::from(&file)));
        }
    }
    files
}
