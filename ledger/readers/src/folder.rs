//! The runs at a path: a file with its sidecar, or a folder.
//!
//! A folder is one run, unless it holds several manifests; each then takes the files that lie nearest to it and are
//! named most like it. Runs that `ledger` stored in the folder are runs beside those. Ids that occur in several files
//! get the file's name before them, without its timestamp. Where two files disagree on a fact, both sides are kept. A
//! damaged JSON, YAML, TOML or CSV file in a folder is an error. Other files that cannot be read are listed in a note;
//! hidden files, source code, logs and weights are passed over.

mod grouping;
mod names;
mod parts;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ledger_schemas::{FieldHints, Finding, PRODUCER_READOUTS, Progress, Run, Silent, Unit};
use walkdir::WalkDir;

use self::grouping::Outlines;
use self::names::run_name;
use self::parts::ReadFile;
use crate::error::{Problem, ReadError};
use crate::phrase;

/// How far below a folder its files may lie, and how many there may be.
const DEEPEST_FOLDER: usize = 6;
const MOST_FILES: usize = 200_000;
/// In a folder with more files than this, only an outline of each is kept, and each run is read again in its turn.
const MOST_FILES_HELD: usize = 256;
/// In a folder, files that end so must be read, so that a damaged one is never passed over.
const RECORD_ENDS: [&str; 6] = [".json", ".jsonl", ".ndjson", ".sse", ".eval", ".lock"];
const TABLE_ENDS: [&str; 2] = [".csv", ".tsv"];
/// In a folder, files that end so are code, prose or weights, whatever they hold.
const OTHER_ENDS: [&str; 9] = [
    ".md",
    ".py",
    ".sh",
    ".ipynb",
    ".html",
    ".log",
    ".pt",
    ".zip",
    ".safetensors",
];

/// Reads a foreign file or folder. A file gives one run, with its sidecar if it has one. A folder gives one, unless
/// it holds several manifests.
pub fn read_runs(
    path: &Path,
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Vec<Run>, ReadError> {
    if path.is_dir() {
        return Folder::read(path, &list_files(path)?, hints, progress)?.collect();
    }
    let files = [path.to_owned()].into_iter().chain(names::sidecar(path));
    progress.start(
        &format!("Reading {}", path.display()),
        Some(size_of_all(files)),
        Unit::Bytes,
    );
    let run = read_alone(path, hints, progress);
    progress.finish();
    Ok(vec![run?])
}

/// Every file below `folder` that is not hidden and may hold a run, in order. Links to folders are not followed.
pub fn list_files(folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_shown)
    {
        let entry = entry.map_err(|error| Problem::Io(error.into()).in_file(folder))?;
        if entry.depth() > DEEPEST_FOLDER + 1 || files.len() >= MOST_FILES {
            let message = format!(
                "a folder of runs may have {MOST_FILES} files and {DEEPEST_FOLDER} levels; name one inside it"
            );
            return Err(Problem::Malformed(message).in_file(folder));
        }
        if entry.path().is_file() && !names::ends_with(entry.path(), &OTHER_ENDS) {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

fn size_of_all(files: impl IntoIterator<Item = impl AsRef<Path>>) -> u64 {
    files
        .into_iter()
        .filter_map(|file| file.as_ref().metadata().ok())
        .map(|file| file.len())
        .sum()
}

/// Whether the scores that the user named are in `file`, or would mean nothing there.
fn fits_hints(file: &ReadFile, hints: &FieldHints) -> bool {
    hints.scores.is_empty()
        || file.content.has_named_scores
        || file.content.run.manifest.producer == PRODUCER_READOUTS
}

/// Hints in `ledger.toml` are for one project's own files. Any other is read by the usual rules, with a warning.
fn without_scores(hints: &FieldHints) -> (FieldHints, Finding) {
    let message = format!(
        "it has no field {}, so its values were found by the usual rules",
        hints.scores.join(" or ")
    );
    (
        FieldHints {
            scores: Vec::new(),
            ..hints.clone()
        },
        Finding::warning("no-such-field", message),
    )
}

fn read_alone(path: &Path, hints: &FieldHints, progress: &dyn Progress) -> Result<Run, ReadError> {
    let mut file = ReadFile::new(path, names::own_name(path), hints, progress)?;
    if !fits_hints(&file, hints) {
        let (hints, warning) = without_scores(hints);
        file = ReadFile::new(path, file.name, &hints, &Silent)?;
        file.content.run.manifest.notes.push(warning);
    }
    Ok(parts::finish(file.content.run, file.name, path))
}

/// The runs of a folder, each read when it is asked for. Every file has been read once, so a fault is known before.
pub struct Folder {
    path: PathBuf,
    hints: FieldHints,
    /// Each file's path, and its content if that is still held.
    files: Vec<(PathBuf, Option<ReadFile>)>,
    runs: std::vec::IntoIter<Vec<usize>>,
    is_one_run: bool,
    /// For the first run, and for every run.
    skipped: Option<Finding>,
    warning: Option<Finding>,
}

impl Folder {
    /// Reads `files`, which lie below `folder`, and settles which make which run.
    pub fn read(
        folder: &Path,
        files: &[PathBuf],
        hints: &FieldHints,
        progress: &dyn Progress,
    ) -> Result<Self, ReadError> {
        progress.start(
            &format!("Reading {}", folder.display()),
            Some(size_of_all(files)),
            Unit::Bytes,
        );
        let read = Self::survey(folder, files, hints, progress);
        progress.finish();
        read
    }

    fn survey(
        folder: &Path,
        files: &[PathBuf],
        hints: &FieldHints,
        progress: &dyn Progress,
    ) -> Result<Self, ReadError> {
        let sidecars: HashSet<PathBuf> = files
            .iter()
            .filter_map(|file| names::sidecar(file))
            .collect();
        let (mut outlines, mut read, mut skipped) = (Outlines::default(), Vec::new(), Vec::new());
        let (mut has_named_scores, mut all_fit) = (false, true);
        for path in files.iter().filter(|file| !sidecars.contains(*file)) {
            match ReadFile::new(path, run_name(below(folder, path)), hints, progress) {
                Ok(file) => {
                    has_named_scores |= file.content.has_named_scores;
                    all_fit &= fits_hints(&file, hints);
                    outlines.push(&file);
                    read.push((
                        path.clone(),
                        (files.len() <= MOST_FILES_HELD).then_some(file),
                    ));
                }
                Err(error) if is_of_no_run(&error) => {
                    skipped.push(below(folder, path).display().to_string())
                }
                Err(error) => return Err(error),
            }
        }
        if read.is_empty() {
            return Err(Problem::NoRecords.in_file(folder));
        }
        if !has_named_scores && !all_fit {
            let (hints, warning) = without_scores(hints);
            return Ok(Self {
                warning: Some(warning),
                ..Self::survey(folder, files, &hints, &Silent)?
            });
        }

        let grouping = outlines.group();
        skipped.extend(
            grouping
                .strays
                .iter()
                .map(|&index| run_name(below(folder, &outlines.files[index].path))),
        );
        let message = format!("not read as part of a run: {}", phrase::list(&skipped));
        Ok(Self {
            path: folder.to_owned(),
            hints: hints.clone(),
            files: read,
            runs: grouping.runs.into_iter(),
            is_one_run: grouping.is_one_run,
            skipped: (!skipped.is_empty()).then(|| Finding::note("skipped-files", message)),
            warning: None,
        })
    }

    fn run_of(&mut self, members: Vec<usize>) -> Result<Run, ReadError> {
        let mut files = Vec::new();
        for index in members {
            let (path, held) = &mut self.files[index];
            files.push(match held.take() {
                Some(file) => file,
                None => ReadFile::new(
                    path,
                    run_name(below(&self.path, path)),
                    &self.hints,
                    &Silent,
                )?,
            });
        }
        let (name, label) = match files.first().filter(|_| !self.is_one_run) {
            Some(manifest) => (manifest.name.clone(), manifest.path.clone()),
            None => (
                names::own_name(&std::path::absolute(&self.path).unwrap_or(self.path.clone())),
                self.path.clone(),
            ),
        };
        let mut run = parts::join(files);
        run.manifest
            .notes
            .extend(self.skipped.take().into_iter().chain(self.warning.clone()));
        Ok(parts::finish(run, name, &label))
    }
}

impl Iterator for Folder {
    type Item = Result<Run, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let members = self.runs.next()?;
        Some(self.run_of(members))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.runs.size_hint()
    }
}

impl ExactSizeIterator for Folder {}

fn below<'a>(folder: &Path, file: &'a Path) -> &'a Path {
    file.strip_prefix(folder).unwrap_or(file)
}

/// Whether a file that could not be read is something else than a damaged part of a run.
fn is_of_no_run(error: &ReadError) -> bool {
    match error.problem {
        Problem::NothingKnown => true,
        _ if names::ends_with(&error.path, &RECORD_ENDS) => false,
        Problem::Unrecognised | Problem::Binary | Problem::Empty => true,
        Problem::Syntax { .. } => !names::ends_with(&error.path, &[".yaml", ".yml", ".toml"]),
        Problem::NotUtf8 | Problem::Malformed(_) => !names::ends_with(&error.path, &TABLE_ENDS),
        _ => false,
    }
}
