//! The one way in which the store writes a file.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::{StoreError, owner};

/// How the name of a file that is still being written begins.
const TEMPORARY: &str = ".ledger-tmp-";

/// Whether a file must outlive a power cut.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    Synced,
    Cached,
}

/// Replaces `path` by all of `content`, or leaves it as it was. `staging` is a folder on the same file system.
pub(crate) fn write(
    path: &Path,
    mut content: impl Read,
    staging: &Path,
    durability: Durability,
) -> Result<(), StoreError> {
    let mut steps = || -> io::Result<()> {
        fault_point()?;
        let mut file = temporary(staging)?;
        fault_point()?;
        io::copy(&mut content, file.as_file_mut())?;
        publish(file, path, durability)
    };
    steps().map_err(StoreError::write(path))
}

/// A new file in `staging`, which goes away unless it is published.
pub(crate) fn temporary(staging: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(staging)?;
    // The umask then decides who may read it; a temporary file would be private to its owner.
    tempfile::Builder::new()
        .prefix(&format!("{TEMPORARY}{}", owner::owner()))
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(staging)
}

/// Puts the finished `file` at `path`.
pub(crate) fn publish(file: NamedTempFile, path: &Path, durability: Durability) -> io::Result<()> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    if durability == Durability::Synced {
        fault_point()?;
        file.as_file().sync_all()?;
    }
    fault_point()?;
    file.persist(path)?;
    if durability == Durability::Synced {
        fault_point()?;
        sync_folder(folder)?;
    }
    Ok(())
}

/// Deletes the half-written files in `staging` whose writers were killed.
pub(crate) fn remove_leftovers(staging: &Path) {
    for name in names_in(staging).unwrap_or_default() {
        let Some((owner, _)) = name
            .strip_prefix(TEMPORARY)
            .and_then(|rest| rest.rsplit_once('-'))
        else {
            continue;
        };
        let path = staging.join(&name);
        if let Ok(last_written) = path.metadata().and_then(|file| file.modified())
            && owner::is_alive(owner, last_written) == Some(false)
        {
            // Another command may be doing the same, and a leftover harms nothing.
            let _ = fs::remove_file(path);
        }
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        // Some network file systems cannot sync a folder, and order renames themselves.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The names in `folder` that are text; none if there is no such folder.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>, StoreError> {
    let listing = match fs::read_dir(folder) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(Vec::new());
        }
        listing => listing.map_err(StoreError::read(folder))?,
    };
    let entries: io::Result<Vec<_>> = listing.collect();
    let names = entries
        .map_err(StoreError::read(folder))?
        .into_iter()
        .map(|entry| entry.file_name().into_string());
    let mut names: Vec<String> = names.flatten().collect();
    names.sort_unstable();
    Ok(names)
}

#[cfg(not(test))]
fn fault_point() -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
use crate::tests::fault_point;
