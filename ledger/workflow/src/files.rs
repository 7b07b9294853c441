//! Runs in files and folders, ours or another program's.

use std::fs;
use std::path::Path;

use ledger_readers::text::{first_line, read_text};
use ledger_schemas::{FieldHints, Progress, Run};
use ledger_store::{FORMAT, Place, Sealed, StoreError};

use crate::Error;

/// The runs at `path`: one, or more for a folder of manifests.
pub(crate) fn read(
    path: &Path,
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Vec<Run>, Error> {
    let stored = stored_at(path)?;
    if stored.is_empty() {
        return Ok(ledger_readers::read_runs(path, hints, progress)?);
    }
    Ok(stored
        .iter()
        .map(|(label, run)| run.open(label))
        .collect::<Result<_, _>>()?)
}

/// The runs that `ledger` itself stored at `path` or directly in it, each with its path.
pub(crate) fn stored_at(path: &Path) -> Result<Vec<(String, Sealed)>, Error> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let listing = fs::read_dir(path).map_err(Error::io(format!("list {}", path.display())))?;
        files = listing.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| {
            file.extension()
                .is_some_and(|extension| extension == "json")
        });
        files.sort();
    }
    let labelled = |file: &Path| Ok(stored_in(file)?.map(|run| (file.display().to_string(), run)));
    files
        .iter()
        .filter_map(|file| labelled(file).transpose())
        .collect()
}

fn stored_in(file: &Path) -> Result<Option<Sealed>, Error> {
    if !file.is_file() {
        return Ok(None);
    }
    // A large readout is not read twice. Whatever cannot be read here, the readers will explain.
    let marker = format!("\"{FORMAT}\"");
    let first_line = first_line(file).unwrap_or_default();
    if first_line.trim() != "{" && !first_line.contains(&marker) {
        return Ok(None);
    }
    let Ok(text) = read_text(file) else {
        return Ok(None);
    };
    let key_before =
        |(at, _): (usize, _)| text[..at].trim_end().strip_suffix(':').map(str::trim_end);
    if !text
        .match_indices(&marker)
        .filter_map(key_before)
        .any(|before| before.ends_with("\"format\""))
    {
        return Ok(None);
    }
    let run = Sealed::parse(&text, file)?;
    match file.file_name().and_then(|name| Place::of(name.to_str()?)) {
        Some(Place::Entry(expected)) if expected != *run.id() => Err(StoreError::Altered {
            path: file.to_owned(),
            expected,
            found: run.id().clone(),
        }
        .into()),
        _ => Ok(Some(run)),
    }
}
