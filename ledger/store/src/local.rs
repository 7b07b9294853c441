//! The blobs that stay out of git: where they are, which runs name them, and whether they have been shared.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ledger_schemas::{Blob, Digest};
use serde::Deserialize;

use crate::blob::{self, Packed};
use crate::{Place, Remote, Revision, Sealed, Store, StoreError, disk, store, strict};

/// Holds a receipt for each blob of which a sound copy was last seen in an object store.
const RECEIPTS: &str = "shared";

/// The blobs that `entry`, the content of the file at `path`, names. It is not checked against its id.
pub fn blobs_named(entry: &[u8], path: &Path) -> Result<BTreeMap<String, Blob>, StoreError> {
    #[derive(Deserialize)]
    struct OnlyBlobs {
        #[serde(default)]
        blobs: BTreeMap<String, Blob>,
    }
    let text = String::from_utf8_lossy(entry);
    match serde_json::from_str::<OnlyBlobs>(strict::without_mark(&text)) {
        Ok(entry) => Ok(entry.blobs),
        Err(source) => Err(StoreError::Json {
            path: path.to_owned(),
            source,
        }),
    }
}

impl Store {
    /// The blobs that the run `id` names, read quickly: its entry is not checked against its id.
    pub fn blobs_of(&self, id: &Digest) -> Result<BTreeMap<String, Blob>, StoreError> {
        let path = self.path(&Place::Entry(id.clone()));
        blobs_named(&fs::read(&path).map_err(StoreError::read(&path))?, &path)
    }

    /// Where a blob belongs that stays out of git.
    pub fn local_blob(&self, hash: &Digest) -> PathBuf {
        self.local_unchecked(&Place::Blob(hash.clone()).path())
    }

    /// The blobs in the ignored folder.
    pub fn local_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        blobs_in(&self.local_unchecked("blobs"))
    }

    /// The blobs in the folder that is meant for git.
    pub fn committed_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        blobs_in(&self.folder().join("blobs"))
    }

    /// The file that holds `blob` here, which has not been checked.
    pub fn find_blob(&self, blob: &Blob) -> Option<PathBuf> {
        let places = store::blob_paths_in(self.folder(), blob);
        places.into_iter().find(|path| path.is_file())
    }

    /// Whether `blob` is here, and matches its hash.
    pub fn has_sound(&self, blob: &Blob) -> bool {
        self.find_blob(blob)
            .is_some_and(|path| blob::check_file(&path, blob).is_ok())
    }

    /// Gives `run` the blobs that it lacks and this ledger has. Returns those, kept out of git, that it still lacks.
    pub fn lend_blobs(&self, run: &mut Sealed) -> Vec<(String, Blob)> {
        let mut lacking = Vec::new();
        for (name, blob) in &run.manifest.blobs {
            if !blob.local || run.packed.contains_key(name) || self.is_redacted(&run.manifest, name)
            {
                continue;
            }
            match self.find_blob(blob) {
                Some(path) => drop(run.packed.insert(name.clone(), Packed::File(path))),
                None => lacking.push((name.clone(), blob.clone())),
            }
        }
        lacking
    }

    /// Notes that this `revision` of a blob in `remote` is sound. Without the note, it is only read once more.
    pub fn note_shared(&self, hash: &Digest, remote: &Remote, revision: &Revision) {
        if let Ok(folder) = self.local(RECEIPTS) {
            let receipt = format!("{}\n{}", remote.url(), revision.0);
            let _ = fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(hash.as_str()), receipt));
        }
    }

    /// The revision of a blob that was last seen to be sound in the store at `url`.
    pub fn shared_revision(&self, hash: &Digest, url: &str) -> Option<Revision> {
        let receipt =
            fs::read_to_string(self.local_unchecked(RECEIPTS).join(hash.as_str())).ok()?;
        let (place, revision) = receipt.split_once('\n')?;
        (place == url.trim_end_matches('/')).then(|| Revision(revision.to_owned()))
    }

    /// Waits until no run is being added, and keeps it so while the file is open. `None` where files cannot be locked.
    ///
    /// A blob is written before the entry that names it, and must not be taken for garbage in between.
    pub fn exclude_writers(&self) -> Option<File> {
        let file = self.lock_file().ok()?;
        file.lock().ok().map(|()| file)
    }

    /// The writers' side of [`Self::exclude_writers`]. They do not wait for each other.
    pub(crate) fn join_writers(&self) -> Option<File> {
        let file = self.lock_file().ok()?;
        file.lock_shared().ok().map(|()| file)
    }

    /// The one file that the ignored folder always has. NFS locks only what is open for both reading and writing.
    fn lock_file(&self) -> io::Result<File> {
        let path = self.local(".gitignore").map_err(io::Error::other)?;
        File::options().read(true).append(true).open(path)
    }

    /// Deletes the half-written files of writers that were killed.
    pub fn remove_leftovers(&self) {
        disk::remove_leftovers(&self.local_unchecked(""));
    }
}

fn blobs_in(folder: &Path) -> Result<Vec<Digest>, StoreError> {
    let mut hashes = Vec::new();
    for name in disk::names_in(folder)? {
        if let Some(Place::Blob(hash)) = Place::of(&format!("blobs/{name}")) {
            hashes.push(hash);
        }
    }
    Ok(hashes)
}
