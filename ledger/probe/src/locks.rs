//! The project's lock files, and whether what is installed agrees with them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ledger_readers::locks::{Installed, Lock, parse_lock};
use ledger_schemas::{Finding, Group, Observations, Silent};

use crate::digest::{Algorithm, hash};
use crate::own_files::{entries, fact_name, file_name};

const NAMES: &[&str] = &[
    "Cargo.lock",
    "Pipfile.lock",
    "pdm.lock",
    "pixi.lock",
    "poetry.lock",
    "uv.lock",
];
/// How the names of other locks begin and end.
const PATTERNS: &[(&str, &[&str])] = &[
    ("conda-", &[".lock", "lock.yml", "lock.yaml"]),
    ("environment", &[".yml", ".yaml", ".lock"]),
    ("pylock.", &[".toml"]),
    ("requirements", &[".txt", ".lock"]),
    ("", &["-requirements.txt", "_requirements.txt", ".py.lock"]),
];
const MISMATCHES_SHOWN: usize = 3;

/// A lock file as it was found.
pub(crate) struct LockFile {
    name: String,
    sha256: Result<String, String>,
    /// `None` if there is nothing to compare: it pins nothing, or Cargo enforces it.
    lock: Option<Result<Lock, String>>,
}

/// The locks in each of `folders` and above them, up to `root`.
pub(crate) fn find(root: &Path, folders: &[PathBuf]) -> Vec<LockFile> {
    let folders: BTreeSet<&Path> = folders
        .iter()
        .flat_map(|folder| folder.ancestors())
        .filter(|folder| folder.starts_with(root))
        .collect();
    let in_folder = |folder: &Path| {
        let grouped = entries(&folder.join("requirements"))
            .into_iter()
            .filter(|path| file_name(path).ends_with(".txt"));
        entries(folder)
            .into_iter()
            .filter(|path| is_lock_name(file_name(path)))
            .chain(grouped)
    };
    folders
        .into_iter()
        .flat_map(in_folder)
        .filter(|path| path.is_file())
        .map(|path| read(root, &path))
        .collect()
}

/// Whether a file called `name` is taken for a lock.
pub fn is_lock_name(name: &str) -> bool {
    NAMES.contains(&name)
        || PATTERNS.iter().any(|(start, ends)| {
            name.starts_with(start) && ends.iter().any(|end| name.ends_with(end))
        })
}

fn read(root: &Path, path: &Path) -> LockFile {
    let parse = || match ledger_readers::text::read_text(path) {
        Ok(text) => parse_lock(&text).map(|lock| lock.map_err(|error| error.to_string())),
        Err(error) => Some(Err(error.to_string())),
    };
    LockFile {
        name: fact_name(root, path),
        sha256: hash(path, Algorithm::Sha256, &Silent)
            .map_err(|error| format!("it cannot be read: {error}")),
        lock: if path.ends_with("Cargo.lock") {
            None
        } else {
            parse()
        },
    }
}

/// The `locks.*` facts, and a warning if no lock describes what is installed.
pub(crate) fn observe(locks: &[LockFile], installed: Result<&Installed, &str>) -> Observations {
    let mut observations = Observations::default();
    let mut compared = Vec::new();
    for LockFile { name, sha256, lock } in locks {
        let path = Group::Locks.key(format!("{name}.sha256"));
        match sha256 {
            Ok(digest) => observations.facts.set(path, digest.as_str()),
            Err(reason) => observations.facts.set_unknown(path, reason),
        }
        let path = Group::Locks.key(format!("{name}.mismatches"));
        match lock.as_ref().map(|lock| {
            Ok::<_, &str>(
                lock.as_ref()
                    .map_err(String::as_str)?
                    .mismatches(installed?),
            )
        }) {
            Some(Ok(mismatches)) => {
                observations.facts.set(path, mismatches.as_slice());
                compared.push((name, mismatches));
            }
            Some(Err(reason)) => observations.facts.set_unknown(path, reason),
            None => {}
        }
    }
    // A project may keep other locks for its docs or its other machines, so only the nearest is worth a warning.
    if let Some((name, mismatches)) = compared
        .iter()
        .min_by_key(|(_, mismatches)| mismatches.len())
        .filter(|(_, all)| !all.is_empty())
    {
        let (shown, rest) = mismatches.split_at(mismatches.len().min(MISMATCHES_SHOWN));
        let more = if rest.is_empty() {
            String::new()
        } else {
            format!("; and {} more", rest.len())
        };
        let warning = Finding::warning(
            "lock-mismatch",
            format!(
                "the environment departs from {name}: {}{more}",
                shown.join("; ")
            ),
        );
        observations
            .notes
            .push(warning.advise("Install from the lock, or update it."));
    }
    observations
}
