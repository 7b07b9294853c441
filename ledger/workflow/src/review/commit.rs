//! The ledger and the policy as a commit has them, which the branch under review cannot change.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ledger_schemas::{Digest, Policy};
use ledger_store::{Baseline, FOLDER, Place, Sealed, Store};
use tempfile::TempDir;

use super::{ReviewError, word};
use crate::{Error, POLICY_FILE};

/// A commit. Its files are copied to a scratch folder as they are needed.
pub(super) struct Commit {
    root: PathBuf,
    pub id: String,
    /// The object behind each file under `runs/`, by its path from the root.
    objects: HashMap<String, String>,
    scratch: TempDir,
}

/// What `git` prints for `arguments` in `root`.
pub(super) fn git(root: &Path, arguments: &[&str]) -> Result<String, ReviewError> {
    let output = run(
        root,
        ledger_probe::git::command(root)
            .args(arguments)
            .stdin(Stdio::null()),
    )?;
    Ok(String::from_utf8_lossy(&output)
        .trim_end_matches('\n')
        .to_owned())
}

/// The same, with `input`, which goes through a file so that neither side waits for the other.
pub(super) fn git_with(
    root: &Path,
    arguments: &[&str],
    input: &str,
) -> Result<Vec<u8>, ReviewError> {
    let filled = |mut file: fs::File| {
        file.write_all(input.as_bytes())
            .and_then(|()| file.rewind())
            .map(|()| file)
    };
    let file = tempfile::tempfile()
        .and_then(filled)
        .map_err(Error::io("write a temporary file"))?;
    run(
        root,
        ledger_probe::git::command(root).args(arguments).stdin(file),
    )
}

fn run(root: &Path, git: &mut Command) -> Result<Vec<u8>, ReviewError> {
    let output = git.output().map_err(Error::io("run git"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(ReviewError::Git {
        folder: root.to_owned(),
        complaint: String::from_utf8_lossy(&output.stderr).trim().to_owned(),
    })
}

/// The path of a file of the ledger, from the root.
pub(super) fn path_of(place: &Place) -> String {
    format!("{FOLDER}/{}", place.path())
}

/// Which of the ledger's files `path`, from the root, is.
pub(super) fn place_of(path: &str) -> Option<Place> {
    Place::of(path.strip_prefix(FOLDER)?.strip_prefix('/')?)
}

/// The files that `ls-tree` lists for `path` at `commit`, each with its object.
fn list(root: &Path, commit: &str, path: &str) -> Result<HashMap<String, String>, ReviewError> {
    let listing = git(
        root,
        &[
            "--literal-pathspecs",
            "ls-tree",
            "-r",
            "-z",
            commit,
            "--",
            path,
        ],
    )?;
    let file = |line: &str| {
        line.split_once('\t')
            .and_then(|(about, path)| Some((path.to_owned(), about.rsplit(' ').next()?.to_owned())))
    };
    Ok(listing.split('\0').filter_map(file).collect())
}

impl Commit {
    pub fn find(root: &Path, revision: &str) -> Result<Self, ReviewError> {
        let id = match git(
            root,
            &[
                "rev-parse",
                "--quiet",
                "--verify",
                "--end-of-options",
                &format!("{revision}^{{commit}}"),
            ],
        ) {
            Err(ReviewError::Git { complaint, .. }) if complaint.is_empty() => {
                return Err(ReviewError::NoBase {
                    revision: revision.to_owned(),
                    fetch: fetch_command(revision),
                });
            }
            id => id?,
        };
        let scratch = tempfile::tempdir().map_err(Error::io("create a temporary folder"))?;
        Ok(Self {
            root: root.to_owned(),
            objects: list(root, &id, FOLDER)?,
            id,
            scratch,
        })
    }

    pub fn has(&self, place: &Place) -> bool {
        self.objects.contains_key(&path_of(place))
    }

    /// Copies the files that `objects` names to the scratch folder.
    fn copy<'a>(
        &self,
        objects: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Result<(), ReviewError> {
        let (paths, objects): (Vec<_>, Vec<_>) = objects
            .map(|(path, object)| (path, format!("{object}\n")))
            .unzip();
        if paths.is_empty() {
            return Ok(());
        }
        let output = git_with(&self.root, &["cat-file", "--batch"], &objects.concat())?;
        let mut rest = output.as_slice();
        for path in paths {
            let unreadable = || ReviewError::Git {
                folder: self.root.clone(),
                complaint: format!("{path} cannot be read at {}", self.id),
            };
            let content;
            (content, rest) = next_object(rest).ok_or_else(unreadable)?;
            write(&self.scratch.path().join(path), content)
                .map_err(Error::io("write a temporary file"))?;
        }
        Ok(())
    }

    fn copy_places(&self, start: &str) -> Result<(), ReviewError> {
        self.copy(
            self.objects
                .iter()
                .filter(|(path, _)| path.starts_with(start) && place_of(path).is_some()),
        )
    }

    /// A copy of the file at `path`, from the root, if the commit has it.
    pub fn file(&self, path: &str) -> Result<Option<PathBuf>, ReviewError> {
        let path = path.trim_start_matches("./");
        let found = list(&self.root, &self.id, path)?;
        self.copy(found.get_key_value(path).into_iter())?;
        Ok(found
            .contains_key(path)
            .then(|| self.scratch.path().join(path)))
    }

    pub fn policy(&self) -> Result<Policy, ReviewError> {
        let Some(copy) = self.file(POLICY_FILE)? else {
            return Ok(Policy::default());
        };
        let text = ledger_readers::text::read_text(&copy).map_err(Error::from)?;
        let path = format!("{POLICY_FILE} at {:.12}", self.id).into();
        Ok(toml::from_str(&text).map_err(|source| Error::Policy {
            path,
            source: Box::new(source),
        })?)
    }

    pub fn baselines(&self) -> Result<BTreeMap<String, Baseline>, ReviewError> {
        self.copy_places(&format!("{FOLDER}/baselines/"))?;
        super::baselines::all(&self.store())
    }

    /// The run `id`, with its committed blobs.
    pub fn run(&self, id: &Digest) -> Result<Sealed, ReviewError> {
        let object = |place| self.objects.get_key_value(&path_of(&place));
        self.copy(object(Place::Entry(id.clone())).into_iter())?;
        let entry = self.store().get(id)?;
        self.copy(
            entry
                .manifest()
                .blobs
                .values()
                .filter_map(|blob| object(Place::Blob(blob.blake3.clone()))),
        )?;
        Ok(self.store().get(id)?)
    }

    /// A copy of each signature on the run `id`.
    pub fn signatures(&self, id: &Digest) -> Result<Vec<PathBuf>, ReviewError> {
        self.copy_places(&format!("{FOLDER}/signatures/{id}."))?;
        Ok(self.store().signatures(id)?)
    }

    /// Whether the commit has a file at `path`.
    pub fn tracks(&self, path: &str) -> Result<bool, ReviewError> {
        Ok(!list(&self.root, &self.id, path)?.is_empty())
    }

    fn store(&self) -> Store {
        Store::at(self.scratch.path())
    }
}

/// The content of the first object in the output of `cat-file --batch`, and what follows it.
fn next_object(output: &[u8]) -> Option<(&[u8], &[u8])> {
    let (header, rest) = output.split_at(output.iter().position(|&byte| byte == b'\n')? + 1);
    let (content, rest) = rest.split_at_checked(
        str::from_utf8(header)
            .ok()?
            .trim_end()
            .rsplit(' ')
            .next()?
            .parse()
            .ok()?,
    )?;
    Some((content, rest.get(1..)?))
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)
}

fn fetch_command(revision: &str) -> String {
    let is_hash = revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    match revision.strip_prefix("origin/") {
        _ if revision.contains(['~', '^']) => "git fetch --unshallow".to_owned(),
        _ if is_hash => format!("git fetch origin {revision}"),
        Some(branch) => format!(
            "git fetch origin {}",
            word(&format!("{branch}:refs/remotes/{revision}"))
        ),
        None => format!(
            "git fetch origin {}",
            word(&format!("{revision}:{revision}"))
        ),
    }
}
