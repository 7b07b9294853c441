//! Which files make one run: a file with its sidecar, or a folder.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ledger_schemas::{
    FieldHints, Finding, PRODUCER_LOCK, PRODUCER_READOUTS, PRODUCER_REPLY, Progress, Run, Unit,
};
use regex::Regex;

use crate::other_text::PRODUCER_DEVICE;
use crate::reading::{self, Reading};
use crate::{Problem, ReadError, join, phrase};

const SIDECAR_ENDS: [&str; 2] = [".meta.json", ".metadata.json"];
/// How far below a folder its files may lie, and how many there may be.
const DEEPEST_FOLDER: usize = 6;
const MOST_FILES: usize = 20_000;
/// In a folder, files that end so must be read, so that a damaged one is never passed over.
const RECORD_ENDS: [&str; 6] = [".json", ".jsonl", ".ndjson", ".sse", ".eval", ".lock"];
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

/// A file that has been read.
pub(crate) struct Part {
    /// Its path below the folder, without extensions and timestamps.
    pub name: String,
    pub path: PathBuf,
    pub reading: Reading,
}

/// Reads a foreign file or folder. A file gives one run, with its sidecar if it has one. A folder gives one, unless
/// it holds several manifests.
pub fn read_runs(
    path: &Path,
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Vec<Run>, ReadError> {
    let is_folder = path.is_dir();
    let mut files = Vec::new();
    if is_folder {
        list(path, 0, &mut files)?;
    } else {
        files.extend([path.to_owned()].into_iter().chain(sidecar(path)));
    }
    let size = files
        .iter()
        .filter_map(|file| file.metadata().ok())
        .map(|file| file.len())
        .sum();
    progress.start(
        &format!("Reading {}", path.display()),
        Some(size),
        Unit::Bytes,
    );
    let runs = if is_folder {
        read_folder(path, &files, hints, progress)
    } else {
        read_with_sidecar(path, hints, progress).map(|part| vec![(path.to_owned(), part)])
    };
    progress.finish();

    let runs = runs?;
    let is_met = |hint: &String| {
        runs.iter()
            .any(|(_, part)| part.reading.met_hints.contains(hint))
    };
    let are_readouts = runs
        .iter()
        .all(|(_, part)| part.reading.run.manifest.producer == PRODUCER_READOUTS);
    if !hints.scores.is_empty() && !are_readouts && !hints.scores.iter().any(is_met) {
        // Hints in `ledger.toml` are for one project's own files, and every other file is read as usual.
        let mut runs = read_runs(
            path,
            &FieldHints {
                scores: Vec::new(),
                ..hints.clone()
            },
            progress,
        )?;
        let message = format!(
            "it has no field {}, so its values were found by the usual rules",
            hints.scores.join(" or ")
        );
        runs.iter_mut().for_each(|run| {
            run.manifest
                .notes
                .push(Finding::warning("no-such-field", &message))
        });
        return Ok(runs);
    }
    Ok(runs
        .into_iter()
        .map(|(label, part)| join::finish(part, &label))
        .collect())
}

fn name_of(path: &Path) -> String {
    static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("[_-]?20[0-9]{2}-?[0-9]{2}-?[0-9]{2}[T_-][0-9][0-9:.-]{3,}(\\+[0-9-]+)?")
            .expect("valid")
    });
    let name = path.to_string_lossy().replace('\\', "/");
    let mut name = name.as_str();
    for end in [
        ".gz",
        ".zst",
        ".json",
        ".meta",
        ".metadata",
        ".jsonl",
        ".ndjson",
        ".sse",
        ".eval",
        ".csv",
        ".txt",
        ".yaml",
        ".toml",
    ] {
        name = name
            .strip_suffix(end)
            .filter(|stem| !stem.is_empty())
            .unwrap_or(name);
    }
    let undated = if name.contains("20") {
        TIMESTAMP.replace(name, "")
    } else {
        name.into()
    };
    Some(undated.trim_start_matches(['_', '-']))
        .filter(|rest| !rest.is_empty())
        .unwrap_or(name)
        .to_owned()
}

fn uncompressed(path: &Path) -> PathBuf {
    if path
        .extension()
        .is_some_and(|end| end == "gz" || end == "zst")
    {
        path.with_extension("")
    } else {
        path.to_owned()
    }
}

fn ends_with(path: &Path, ends: &[&str]) -> bool {
    ends.iter()
        .any(|end| uncompressed(path).to_string_lossy().ends_with(end))
}

/// `X.jsonl.meta.json` or `X.meta.json`, beside `X.jsonl`.
fn sidecar(path: &Path) -> Option<PathBuf> {
    let stems = [
        path.to_owned(),
        uncompressed(path),
        uncompressed(path).with_extension(""),
    ];
    let mut candidates = stems.into_iter().flat_map(|stem| {
        SIDECAR_ENDS.map(|end| {
            let mut name = stem.clone().into_os_string();
            name.push(end);
            PathBuf::from(name)
        })
    });
    candidates
        .find(|candidate| candidate.is_file())
        .filter(|_| !ends_with(path, &SIDECAR_ENDS))
}

fn read_with_sidecar(
    path: &Path,
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Part, ReadError> {
    let read = |path: &Path| -> Result<Part, ReadError> {
        let reading = reading::read_file(path, hints, progress)?;
        Ok(Part {
            name: name_of(Path::new(path.file_name().unwrap_or_default())),
            path: path.to_owned(),
            reading,
        })
    };
    let data = read(path)?;
    Ok(match sidecar(path) {
        Some(sidecar) => join::with_sidecar(data, read(&sidecar)?),
        None => data,
    })
}

/// Every file below `folder` that is not hidden, in order. Links to folders are not followed.
fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<(), ReadError> {
    let entries = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.map_err(|error| Problem::from(error).in_file(folder))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries
        .into_iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        if depth > DEEPEST_FOLDER || files.len() >= MOST_FILES {
            let message = format!(
                "a folder of runs may have {MOST_FILES} files and {DEEPEST_FOLDER} levels; name one inside it"
            );
            return Err(Problem::Malformed(message).in_file(folder));
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            list(&entry.path(), depth + 1, files)?;
        } else if entry.path().is_file() && !ends_with(&entry.path(), &OTHER_ENDS) {
            files.push(entry.path());
        }
    }
    Ok(())
}

fn read_folder(
    folder: &Path,
    files: &[PathBuf],
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Vec<(PathBuf, Part)>, ReadError> {
    let sidecars: std::collections::HashSet<PathBuf> =
        files.iter().filter_map(|file| sidecar(file)).collect();
    let (mut parts, mut skipped) = (Vec::new(), Vec::new());
    for file in files.iter().filter(|file| !sidecars.contains(*file)) {
        let below = file.strip_prefix(folder).unwrap_or(file);
        match read_with_sidecar(file, hints, progress) {
            Ok(part) => parts.push(Part {
                name: name_of(below),
                ..part
            }),
            Err(error)
                if ends_with(&error.path, &RECORD_ENDS)
                    && !matches!(error.problem, Problem::NothingKnown) =>
            {
                return Err(error);
            }
            Err(ReadError {
                problem:
                    Problem::Unrecognised
                    | Problem::Binary
                    | Problem::Empty
                    | Problem::Encoding(_)
                    | Problem::NothingKnown,
                ..
            }) => {
                skipped.push(below.display().to_string());
            }
            Err(error) => return Err(error),
        }
    }
    let (manifests, others): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|part| completeness(part) > 0);
    let is_twin = |a: &Part, b: &Part| {
        let is_whole = completeness(a) == WHOLE && completeness(b) == WHOLE;
        is_whole
            || a.reading
                .run
                .manifest
                .shares_producer_with(&b.reading.run.manifest)
    };
    let is_own_run: Vec<bool> = manifests
        .iter()
        .map(|a| manifests.iter().any(|b| a.path != b.path && is_twin(a, b)))
        .collect();
    let (heads, rest): (Vec<_>, Vec<_>) = manifests
        .into_iter()
        .zip(is_own_run)
        .partition(|(_, is_own_run)| *is_own_run);
    let mut rest: Vec<Part> = rest
        .into_iter()
        .map(|(part, _)| part)
        .chain(others)
        .collect();
    let mut runs = Vec::new();
    if heads.is_empty() {
        rest.sort_by_key(|part| {
            std::cmp::Reverse((completeness(part), part.reading.run.sequences().is_empty()))
        });
        let mut whole = join::files(rest).ok_or_else(|| Problem::NoRecords.in_file(folder))?;
        let full = std::path::absolute(folder).unwrap_or(folder.to_owned());
        whole.name = name_of(Path::new(full.file_name().unwrap_or_default()));
        runs.push((folder.to_owned(), whole));
    } else {
        let mut groups: Vec<Vec<Part>> = heads.into_iter().map(|(head, _)| vec![head]).collect();
        for part in rest {
            match owner(&groups, &part.path) {
                Some(index) => groups[index].push(part),
                None if part.reading.run.sequences().is_empty() => skipped.push(part.name),
                None => groups.push(vec![part]),
            }
        }
        runs.extend(
            groups
                .into_iter()
                .filter_map(join::files)
                .map(|part| (part.path.clone(), part)),
        );
    }
    if let (Some((_, first)), false) = (runs.first_mut(), skipped.is_empty()) {
        first.reading.run.manifest.notes.push(Finding::note(
            "skipped-files",
            format!("not read as part of a run: {}", phrase::list(skipped)),
        ));
    }
    Ok(runs)
}

const WHOLE: u8 = 2;

/// How nearly a file describes a run by itself. One of scores or replies that only names its model does not.
fn completeness(part: &Part) -> u8 {
    let run = &part.reading.run;
    let has = |start: &str| {
        run.manifest
            .facts
            .seen()
            .any(|(path, _)| path.starts_with(start) || path.contains(&format!(".{start}")))
    };
    let has_stack = has("packages.") || has("gpu.") || has("python.");
    match (has("model.id"), has_stack) {
        _ if [PRODUCER_LOCK, PRODUCER_DEVICE].contains(&run.manifest.producer.as_str()) => 0,
        (true, true) => WHOLE,
        (true, false) => u8::from(run.manifest.producer != PRODUCER_REPLY),
        (false, has_stack) => u8::from(has_stack),
    }
}

/// The one group whose manifest lies nearest to `file`, and is named most like it.
fn owner(groups: &[Vec<Part>], file: &Path) -> Option<usize> {
    let stem = |path: &Path| {
        uncompressed(path)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let likeness = |head: &Part| {
        let folder = head
            .path
            .parent()
            .filter(|folder| file.starts_with(folder))?;
        let (ours, theirs) = (stem(&head.path), stem(file));
        let start = ours
            .bytes()
            .zip(theirs.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        let end = ours
            .bytes()
            .rev()
            .zip(theirs.bytes().rev())
            .take_while(|(a, b)| a == b)
            .count();
        Some((folder.components().count(), start.max(end)))
    };
    let scores: Vec<_> = groups
        .iter()
        .map(|group| likeness(&group[0]).filter(|_| completeness(&group[0]) > 0))
        .collect();
    let best = scores.iter().flatten().max()?;
    let mut winners = (0..scores.len()).filter(|&index| scores[index].as_ref() == Some(best));
    winners.next().filter(|_| winners.next().is_none())
}
