//! The digests of a file, as a program reads it and as git stores it.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use ledger_probe::{sha256_bytes, sha256_file};
use ledger_schemas::Progress;

use super::git::Repository;
use super::snapshot::{Content, FileState};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1";
/// A file up to this size is read whole, to see its line endings. A larger one is hashed through the cache of digests.
const LARGEST_TEXT: u64 = 64 << 20;

/// A state, or what is still to be asked of git to know it.
pub(super) enum Lookup {
    Known(FileState),
    /// A file that only git has.
    Object(String),
    /// A file with CRLF line endings, which git may or may not store as LF.
    WithCrlf {
        read: String,
        with_lf: String,
    },
}

impl Lookup {
    /// Reads what is at `path`, which is no folder.
    pub fn of_file(path: &Path, metadata: &Metadata, progress: &dyn Progress) -> io::Result<Self> {
        if !metadata.is_file() {
            return Ok(Self::Known(FileState::Unreadable));
        }
        if metadata.len() > LARGEST_TEXT {
            return Ok(Self::Known(present(sha256_file(path, progress)?)));
        }
        let bytes = fs::read(path)?;
        let read = digest_of(&bytes);
        // Git converts no file that holds a zero byte.
        if bytes.contains(&0) || !bytes.contains(&b'\r') {
            return Ok(Self::Known(present(read)));
        }
        let mut with_lf = Vec::with_capacity(bytes.len());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\r\n") {
                Some(text) => with_lf.extend(text.iter().chain(b"\n")),
                None => with_lf.extend(line),
            }
        }
        Ok(Self::WithCrlf {
            read,
            with_lf: digest_of(&with_lf),
        })
    }
}

/// The state behind each of `lookups`, by its path from the top. Git is asked about them all at once.
pub(super) fn finish(
    repository: &Repository,
    lookups: Vec<(&str, Lookup)>,
) -> Vec<(String, FileState)> {
    let (mut objects, mut with_crlf) = (Vec::new(), Vec::new());
    for (path, lookup) in &lookups {
        match lookup {
            Lookup::Known(_) => {}
            Lookup::Object(object) => objects.push(object.as_str()),
            Lookup::WithCrlf { .. } => with_crlf.push(*path),
        }
    }
    let mut contents = repository
        .contents(&objects)
        .unwrap_or_default()
        .into_iter();
    let mut converted = are_converted(repository, &with_crlf).into_iter();

    let mut states = Vec::new();
    for (path, lookup) in lookups {
        let state = match lookup {
            Lookup::Known(state) => state,
            Lookup::Object(_) => match contents.next().flatten() {
                Some(bytes) => present(digest_of(&bytes)),
                None => FileState::Unreadable,
            },
            Lookup::WithCrlf { read, with_lf } => {
                let stored = if converted.next() == Some(true) {
                    with_lf
                } else {
                    read.clone()
                };
                FileState::Present(Content { read, stored })
            }
        };
        states.push((path.to_owned(), state));
    }
    states
}

/// Whether git would change each of the files at `paths` as it stores them. Outside a repository there is no answer.
fn are_converted(repository: &Repository, paths: &[&str]) -> Vec<bool> {
    if paths.is_empty() {
        return Vec::new();
    }
    let mut names = String::new();
    for path in paths {
        let escaped = path
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n");
        names += &format!("\"{escaped}\"\n");
    }
    let objects = |flags: &[&str]| {
        let printed =
            repository.ask_with(&[&["hash-object", "--stdin-paths"], flags].concat(), &names);
        String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned()
    };
    let (stored, as_they_are) = (objects(&[]), objects(&["--no-filters"]));
    stored
        .lines()
        .zip(as_they_are.lines())
        .map(|(a, b)| a != b)
        .collect()
}

fn present(digest: String) -> FileState {
    FileState::Present(Content {
        read: digest.clone(),
        stored: digest,
    })
}

/// The digest of a file that holds `bytes`. CI often has only the pointers of large files, and a pointer holds the digest.
fn digest_of(bytes: &[u8]) -> String {
    if bytes.starts_with(LFS_POINTER.as_bytes())
        && let Some(digest) = String::from_utf8_lossy(bytes)
            .lines()
            .find_map(|line| line.strip_prefix("oid sha256:"))
    {
        return digest.to_owned();
    }
    sha256_bytes(bytes)
}
