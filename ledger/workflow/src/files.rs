//! Runs in files and folders, ours or another program's.

use std::path::{Path, PathBuf};

use ledger_readers::text::{first_line, read_text};
use ledger_readers::{Folder, Problem};
use ledger_schemas::{Digest, FieldHints, Progress, Run};
use ledger_store::{FORMAT, Place, Sealed, StoreError};

use crate::Error;

/// A run at a path, and its stored form if `ledger` wrote it.
pub(crate) type Found = Result<(Run, Option<Sealed>), Error>;

/// The runs at a path. Each is read when it is asked for, so a folder of any size needs the memory of one.
pub(crate) struct Runs {
    stored: std::vec::IntoIter<PathBuf>,
    file: Option<Run>,
    folder: Option<Folder>,
}

impl Runs {
    pub fn at(path: &Path, hints: &FieldHints, progress: &dyn Progress) -> Result<Self, Error> {
        let (mut stored, mut file, mut folder) = (Vec::new(), None, None);
        if path.is_dir() {
            let mut foreign = ledger_readers::list_files(path)?;
            stored.extend(foreign.extract_if(.., |file| {
                file.parent() == Some(path) && is_stored_json(file)
            }));
            if !stored.is_empty() {
                foreign.retain(|file| !belongs_to_stored_runs(file, path));
            }
            match Folder::read(path, &foreign, hints, progress) {
                Err(error) if matches!(error.problem, Problem::NoRecords) && !stored.is_empty() => {
                }
                read => folder = Some(read?),
            }
        } else if is_stored(path) {
            stored.push(path.to_owned());
        } else {
            file = ledger_readers::read_runs(path, hints, progress)?.pop();
        }
        Ok(Self {
            stored: stored.into_iter(),
            file,
            folder,
        })
    }

    /// How many have yet to be read.
    pub fn remaining(&self) -> usize {
        self.stored.len()
            + usize::from(self.file.is_some())
            + self.folder.as_ref().map_or(0, Folder::len)
    }
}

impl Iterator for Runs {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        if let Some(file) = self.stored.next() {
            return Some(open_stored(&file));
        }
        let foreign = self
            .file
            .take()
            .map(Ok)
            .or_else(|| self.folder.as_mut()?.next())?;
        Some(foreign.map(|run| (run, None)).map_err(Error::from))
    }
}

/// The runs at `path`: one, or more for a folder of manifests.
pub(crate) fn read(
    path: &Path,
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Vec<Run>, Error> {
    Runs::at(path, hints, progress)?
        .map(|found| Ok(found?.0))
        .collect()
}

/// Whether `file` is a blob, a baseline or the like, of the runs that are stored in `folder`.
fn belongs_to_stored_runs(file: &Path, folder: &Path) -> bool {
    let below = file.strip_prefix(folder).unwrap_or(file).to_string_lossy();
    // A portable file's large blobs lie beside it, as `a.json.readouts.zst`.
    let owner = file.with_extension("").with_extension("");
    let is_beside_portable = file.extension().is_some_and(|end| end == "zst") && is_stored(&owner);
    Place::of(&below).is_some() || is_beside_portable
}

fn is_stored_json(file: &Path) -> bool {
    file.extension().is_some_and(|end| end == "json") && is_stored(file)
}

/// Whether `file` says that `ledger` wrote it. Whatever cannot be read here, the readers will explain.
fn is_stored(file: &Path) -> bool {
    let marker = format!("\"{FORMAT}\"");
    // The first line tells a large readout from a stored run, so that it is not read twice.
    let may_be_stored = |line: String| line.trim() == "{" || line.contains(&marker);
    if !file.is_file() || !first_line(file).is_some_and(may_be_stored) {
        return false;
    }
    let text = read_text(file).unwrap_or_default();
    text.match_indices(&marker).any(|(at, _)| {
        let key = text[..at].trim_end().strip_suffix(':').unwrap_or_default();
        key.trim_end().ends_with("\"format\"")
    })
}

/// The id of the run in `file`, if `ledger` wrote it and it has not been altered.
pub(crate) fn stored_id(file: &Path) -> Option<Digest> {
    let text = is_stored_json(file).then(|| read_text(file).ok())??;
    Some(Sealed::parse(&text, file).ok()?.id().clone())
}

fn open_stored(file: &Path) -> Found {
    let sealed = Sealed::parse(&read_text(file)?, file)?;
    let place = file.file_name().and_then(|name| Place::of(name.to_str()?));
    if let Some(Place::Entry(expected)) = place
        && expected != *sealed.id()
    {
        let (path, found) = (file.to_owned(), sealed.id().clone());
        return Err(StoreError::Altered {
            path,
            expected,
            found,
        }
        .into());
    }
    Ok((sealed.open(&file.display().to_string())?, Some(sealed)))
}
