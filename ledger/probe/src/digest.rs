//! Digests of files. A large file is hashed once, and then known by its identity.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use ledger_schemas::{Digest, Progress, Unit};
use sha2::{Digest as _, Sha256};

/// Below this size, hashing costs about as much as asking the cache.
const SMALLEST_CACHED: u64 = 256 << 10;
/// Fits in a core's second-level cache.
const CHUNK: u64 = 256 << 10;
const MOST_THREADS: usize = 8;

/// Changes whenever a file's content does: `touch` can set the time of modification back, but not that of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    inode: (u64, u64),
    pub size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Identity {
    /// That of the regular file at `path`, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata()
            .ok()
            .filter(Metadata::is_file)
            .as_ref()
            .map(Self::from)
    }

    /// Whether a later write would show. A second write within one tick of the file system's clock would not.
    fn is_settled(&self) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 20 });
        let changed = Duration::new(seconds.unsigned_abs(), nanoseconds as u32);
        SystemTime::UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| now > changed + tick)
    }
}

impl From<&Metadata> for Identity {
    fn from(file: &Metadata) -> Self {
        Self {
            inode: (file.dev(), file.ino()),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Algorithm {
    Sha256,
    Blake3,
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256_bytes(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The SHA-256 of the file at `path`, in hexadecimal.
pub fn sha256_file(path: &Path, progress: &dyn Progress) -> io::Result<String> {
    progress.start(
        &format!("hashing {}", path.display()),
        Identity::of(path).map(|file| file.size),
        Unit::Bytes,
    );
    let digest = hash(path, Algorithm::Sha256, progress);
    progress.finish();
    digest.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot hash {}: {error}", path.display()),
        )
    })
}

/// The digest of each of `paths`, in order. Several files are hashed at once.
pub(crate) fn hash_all(
    paths: &[&Path],
    algorithm: Algorithm,
    meter: &dyn Progress,
) -> Vec<io::Result<String>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let jobs = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&job| job < paths.len());
        jobs.map(|job| (job, hash(paths[job], algorithm, meter)))
            .collect::<Vec<_>>()
    };
    let threads = if paths.len() > 1 {
        std::thread::available_parallelism().map_or(1, usize::from)
    } else {
        1
    };
    let mut digests = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..threads.min(paths.len()).min(MOST_THREADS))
            .filter_map(spawn)
            .collect();
        let mut digests = work();
        for thread in others {
            digests.extend(
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        digests
    });
    digests.sort_by_key(|(job, _)| *job);
    digests.into_iter().map(|(_, digest)| digest).collect()
}

pub(crate) fn hash(path: &Path, algorithm: Algorithm, meter: &dyn Progress) -> io::Result<String> {
    // Opening a pipe would block, and reading it would take the command's input away.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = File::open(path)?;
    let identity = Identity::from(&file.metadata()?);
    let entry = cache_entry(&identity, algorithm);
    let stamp = format!(
        "{} {:?} {:?} ",
        identity.size, identity.modified, identity.changed
    );
    let cached = entry
        .as_ref()
        .and_then(|entry| fs::read_to_string(entry).ok());
    if let Some(digest) = cached.and_then(|text| text.strip_prefix(&stamp)?.parse::<Digest>().ok())
    {
        meter.advance(identity.size);
        return Ok(digest.into());
    }

    let settled = identity.is_settled();
    let digest = match algorithm {
        Algorithm::Sha256 => {
            let mut hasher = Sha256::new();
            feed(&mut file, identity.size, meter, |chunk| {
                hasher.update(chunk)
            })?;
            hex::encode(hasher.finalize())
        }
        Algorithm::Blake3 => {
            let mut hasher = blake3::Hasher::new();
            feed(&mut file, identity.size, meter, |chunk| {
                _ = hasher.update(chunk)
            })?;
            hasher.finalize().to_hex().to_string()
        }
    };
    if Identity::from(&file.metadata()?) != identity {
        return Err(io::Error::other("it changed while it was being hashed"));
    }
    if let Some(entry) = entry.filter(|_| settled) {
        // A cache that cannot be written only costs time, and a torn entry does not parse.
        let _ = entry.parent().map(fs::create_dir_all);
        let _ = fs::write(entry, stamp + &digest);
    }
    Ok(digest)
}

fn feed(
    file: &mut File,
    size: u64,
    meter: &dyn Progress,
    mut consume: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut buffer = vec![0; size.clamp(4096, CHUNK) as usize];
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => {
                consume(&buffer[..length]);
                meter.advance(length as u64);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

fn cache_entry(identity: &Identity, algorithm: Algorithm) -> Option<PathBuf> {
    let algorithm = match algorithm {
        _ if identity.size < SMALLEST_CACHED => return None,
        Algorithm::Sha256 => "sha256",
        Algorithm::Blake3 => "blake3",
    };
    let (device, inode) = identity.inode;
    Some(dirs::cache_dir()?.join(format!(
        "inference-ledger/digests/{algorithm}-{device}-{inode}"
    )))
}
