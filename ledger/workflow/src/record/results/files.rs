//! Which of the files that a command wrote may hold its results.

use std::path::{Component, Path, PathBuf};

use ledger_probe::{Changed, FileTime};
use ledger_schemas::{Facts, Group, Name, ResultsPolicy, matches_pattern};

const STRUCTURED: [&str; 9] = [
    "json", "jsonl", "ndjson", "csv", "tsv", "yaml", "yml", "toml", "eval",
];
const COMPRESSED: [&str; 2] = ["gz", "zst"];
/// The last word of the name of a file that holds a run's settings or state.
const NO_RESULTS: [&str; 14] = [
    "args",
    "arguments",
    "cache",
    "cfg",
    "checkpoint",
    "conf",
    "config",
    "configs",
    "configuration",
    "hparams",
    "options",
    "params",
    "settings",
    "state",
];
/// A word in the name of a folder of such files.
const NO_RESULTS_BELOW: [&str; 5] = ["cache", "checkpoint", "checkpoints", "ckpt", "wandb"];

/// What a file is read for. A change to it shows in each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Its results.
    Results,
    /// Only for a digest without its clocks. A NaN in a config or a checkpoint is no result.
    Contents,
    /// It is not read, and its digest stands for it.
    Opaque,
}

/// Applies `[results]` and the usual rules.
pub(super) struct Chooser<'a> {
    root: &'a Path,
    policy: &'a ResultsPolicy,
}

impl<'a> Chooser<'a> {
    pub fn new(root: &'a Path, policy: &'a ResultsPolicy) -> Self {
        Self { root, policy }
    }

    /// Whether the user has named the files.
    pub fn is_told(&self) -> bool {
        !self.policy.files.is_empty()
    }

    pub fn role(&self, file: &Path) -> Role {
        let name = self.name(file);
        let is_ignored = matches_any(&self.policy.ignore, &name);
        if matches_any(&self.policy.files, &name) && !is_ignored {
            Role::Results
        } else if !is_structured(file) || ledger_probe::is_model_file(file) {
            Role::Opaque
        } else if self.is_told() || is_ignored || is_named_as_state(&name) {
            Role::Contents
        } else {
            Role::Results
        }
    }

    /// The files that may hold results and have changed `since`: those that the user named, or else any in the project.
    pub fn search(&self, since: FileTime) -> Changed {
        let mut starts: Vec<PathBuf> = Vec::new();
        for pattern in &self.policy.files {
            let literal = pattern.split('/').take_while(|part| !part.contains('*'));
            starts.push(self.absolute(Path::new(&literal.collect::<Vec<_>>().join("/"))));
        }
        if starts.is_empty() {
            starts.push(self.root.to_owned());
        }
        let mut all = Changed::default();
        for start in starts {
            let found = ledger_probe::changed_files(self.root, &start, since, |file| {
                self.is_told() || is_structured(file)
            });
            all.files.extend(
                found
                    .files
                    .into_iter()
                    .filter(|file| self.role(file) == Role::Results),
            );
            all.is_partial |= found.is_partial;
        }
        all
    }

    /// The outputs among `facts` that were written `since`, and the file that standard output goes to.
    pub fn outputs(&self, facts: &Facts, since: FileTime) -> Vec<PathBuf> {
        let mut files: Vec<PathBuf> = facts
            .under(Group::OutputFiles)
            .map(|(name, _)| self.absolute(Path::new(name)))
            .collect();
        let printed = std::fs::read_link("/proc/self/fd/1").ok();
        files.extend(printed.filter(|file| file.is_file() && is_structured(file)));
        // A declared folder may hold the files of earlier runs.
        files.retain(|file| FileTime::of(file).is_some_and(|time| time >= since));
        files
    }

    /// Whether `file` has the very bytes of one of the run's inputs.
    pub fn is_copy_of_input(&self, file: &Path, facts: &Facts) -> bool {
        let name = self.name(file);
        let digest = facts.value(Group::OutputFiles.key(&name));
        facts
            .under(Group::InputFiles)
            .any(|(input, other)| Some(other) == digest && input != name)
    }

    /// How facts and patterns name `file`.
    pub fn name(&self, file: &Path) -> String {
        ledger_probe::fact_name(self.root, file)
    }

    /// `path` from the root, without `.` and `..`.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        ledger_probe::absolute(self.root, path)
    }
}

/// A pattern also covers what lies below it.
fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| {
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        matches_pattern(pattern, name) || matches_pattern(&format!("{pattern}/*"), name)
    })
}

pub(super) fn is_structured(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let mut endings = name.rsplit('.').take(name.matches('.').count());
    let ending = endings
        .find(|ending| !COMPRESSED.contains(ending))
        .unwrap_or_default();
    STRUCTURED
        .iter()
        .any(|known| ending.eq_ignore_ascii_case(known))
}

/// Whether the path `name` is that of a config, a checkpoint's state, a cache or a hidden file.
fn is_named_as_state(name: &str) -> bool {
    let path = Path::new(name);
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = words(file.split('.').next().unwrap_or_default());
    let is_state = stem
        .last()
        .is_none_or(|word| NO_RESULTS.contains(&word.as_str()))
        || stem.first().is_some_and(|word| word == "config");
    // What lies above a folder outside the project says nothing of the file.
    let depth = if path.is_absolute() { 1 } else { usize::MAX };
    let mut folders = path.components().rev().skip(1).take(depth);
    is_state
        || folders.any(|folder| match folder {
            Component::Normal(folder) => {
                let folder = folder.to_string_lossy();
                folder.starts_with('.')
                    || words(&folder)
                        .iter()
                        .any(|word| NO_RESULTS_BELOW.contains(&word.as_str()))
            }
            _ => false,
        })
}

/// The words of `name` that are no numbers.
fn words(name: &str) -> Vec<String> {
    let name = Name::new(name);
    name.words()
        .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
        .map(str::to_owned)
        .collect()
}
