//! Finds a model: in a folder, in the Hugging Face cache, or on the hub, whose files then go into that cache.

mod client;

use std::fs;
use std::path::{Path, PathBuf};

use ledger_schemas::{Progress, Source};

use self::client::{Client, Failure, LONG_PATIENCE, PATIENCE, Remote};
use crate::error::{At, EngineError, Result};
use crate::{adapter, checkpoint, package, text};

/// What to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Options, weights and tokenizer.
    Model,
    /// A LoRA adapter.
    Adapter,
}

/// The hub and its cache, as the standard variables describe them.
pub struct Hub {
    cache: PathBuf,
    endpoint: String,
    token: Option<String>,
    offline: bool,
}

fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a variable has one of the values that huggingface_hub takes as true.
fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str()))
}

/// Whether every part of this name is safe in a path and in a URL.
fn is_plain(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
    name.split('/')
        .all(|part| !part.is_empty() && !part.starts_with('.') && part.chars().all(allowed))
}

impl Hub {
    /// From a lookup of environment variables.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let user = PathBuf::from(variable("HOME").unwrap_or_default());
        let path = |name: &str| {
            variable(name).map(|value| {
                value
                    .strip_prefix("~/")
                    .map_or(value.clone().into(), |rest| user.join(rest))
            })
        };
        let home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME")
                .unwrap_or(user.join(".cache"))
                .join("huggingface")
        });
        let saved_token =
            || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = if is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
            None
        } else {
            variable("HF_TOKEN").or_else(saved_token)
        };
        Self {
            cache: path("HF_HUB_CACHE")
                .or(path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or(home.join("hub")),
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .to_owned(),
            token: token
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty()),
            offline: is_on(variable("HF_HUB_OFFLINE").or(variable("TRANSFORMERS_OFFLINE"))),
        }
    }

    /// Finds `name`: a folder, a GGUF file, `ORG/NAME` or `ORG/NAME/FILE.gguf`. A hub name may end in `@REVISION`.
    pub fn find(
        &self,
        name: &str,
        revision: Option<&str>,
        wanted: Wanted,
        progress: &dyn Progress,
    ) -> Result<Source> {
        if Path::new(name).exists() {
            return Ok(Source {
                id: name.to_owned(),
                revision: None,
                path: Some(name.into()),
            });
        }
        let (id, revision) = name
            .split_once('@')
            .unwrap_or((name, revision.unwrap_or("main")));
        let (repository, file) = match id.match_indices('/').nth(1) {
            Some((at, _)) => (&id[..at], Some(&id[at + 1..])),
            None => (id, None),
        };
        if !is_plain(id) || !is_plain(revision) || id.ends_with(".gguf") != file.is_some() {
            let cause = "there is no such folder or file, and it is not a hub id".to_owned();
            return Err(EngineError::Hub {
                id: name.to_owned(),
                cause,
            });
        }
        let folder = self
            .cache
            .join(format!("models--{}", repository.replace('/', "--")));
        let client =
            (!self.offline).then(|| Client::new(&self.endpoint, repository, self.token.clone()));
        let mut snapshot = Snapshot {
            id,
            folder,
            commit: String::new(),
            was_cached: false,
            client,
            progress,
        };
        let first = file.unwrap_or(if wanted == Wanted::Model {
            package::CONFIG
        } else {
            adapter::FILES[0]
        });
        snapshot.resolve(revision, first)?;
        snapshot.was_cached = snapshot.root().join(first).exists();
        snapshot.need(first)?;
        match (file, wanted) {
            (Some(_), _) => {}
            (None, Wanted::Adapter) => snapshot.need(adapter::FILES[1])?,
            (None, Wanted::Model) => snapshot.fetch_model()?,
        }
        let path = file.map_or(snapshot.root(), |file| snapshot.root().join(file));
        Ok(Source {
            id: id.to_owned(),
            revision: Some(snapshot.commit),
            path: Some(path),
        })
    }
}

/// One commit of one repository in the cache.
struct Snapshot<'a> {
    id: &'a str,
    folder: PathBuf,
    commit: String,
    /// Whether the cache had this commit before this call.
    was_cached: bool,
    /// `None` when offline, by choice or by failure.
    client: Option<Client>,
    progress: &'a dyn Progress,
}

impl Snapshot<'_> {
    fn root(&self) -> PathBuf {
        self.folder.join("snapshots").join(&self.commit)
    }

    fn error(&self, cause: impl ToString) -> EngineError {
        EngineError::Hub {
            id: self.id.to_owned(),
            cause: cause.to_string(),
        }
    }

    /// Learns which commit `revision` is, by asking for `file`; from the cache if the hub does not answer.
    fn resolve(&mut self, revision: &str, file: &str) -> Result<()> {
        if is_hex(revision, 40) {
            self.commit = revision.to_owned();
            return Ok(());
        }
        let reference = self.folder.join("refs").join(revision);
        let cached = fs::read_to_string(&reference)
            .ok()
            .map(|text| text.trim().to_owned())
            .filter(|commit| is_hex(commit, 40));
        let patience = if cached.is_some() {
            PATIENCE
        } else {
            LONG_PATIENCE
        };
        self.commit = match (
            self.client
                .as_ref()
                .map(|client| client.describe(revision, file, patience)),
            cached,
        ) {
            (Some(Ok(remote)), cached) => {
                if cached.as_ref() != Some(&remote.commit) {
                    write(&reference, &remote.commit)?;
                }
                remote.commit
            }
            (Some(Err(failure)), Some(commit)) => {
                self.progress.note(&format!(
                    "{}: {failure}; using the cached commit {commit}",
                    self.id
                ));
                self.client = None;
                commit
            }
            (Some(Err(failure)), None) => {
                return Err(self.error(format!(
                    "there is no such folder, and for {file} at {revision} {failure}"
                )));
            }
            (None, Some(commit)) => commit,
            (None, None) => {
                return Err(self.error(
                    "there is no such folder, it is not in the cache, and HF_HUB_OFFLINE is set",
                ));
            }
        };
        Ok(())
    }

    fn fetch_model(&mut self) -> Result<()> {
        if self.root().join(checkpoint::INDEX).exists() || !self.fetch(checkpoint::SINGLE)? {
            self.fetch(checkpoint::INDEX)?
                .then_some(())
                .ok_or_else(|| {
                    self.error("no safetensors weights were found, in the cache or on the hub")
                })?;
        }
        checkpoint::weight_files(&self.root())?
            .iter()
            .try_for_each(|file| self.need(file))?;
        for file in text::FILES.into_iter().chain([package::GENERATION_CONFIG]) {
            self.fetch_optional(file)?;
        }
        Ok(())
    }

    /// Fetches a file that a model may lack. Only a 404 shows that it does: without its end tokens or its chat
    /// template, the same model would give another run.
    fn fetch_optional(&mut self, file: &str) -> Result<()> {
        if self.root().join(file).exists() || self.absence(file).exists() {
            return Ok(());
        }
        let Some(client) = &self.client else {
            return Ok(());
        };
        match client.describe(&self.commit, file, LONG_PATIENCE) {
            Ok(remote) => self.download(file, &remote)?,
            Err(Failure::Missing) => self.mark_absent(file),
            // A machine with no network must still run a commit that other tools put in its cache.
            Err(failure @ Failure::Unreachable(_)) if self.was_cached => {
                self.progress.note(&format!(
                    "{}: {failure}; going on with the cached files, which lack {file}",
                    self.id
                ));
                self.client = None;
            }
            Err(failure) => {
                return Err(self.error(format!(
                    "for {file} at {} {failure}; set HF_HUB_OFFLINE=1 to use only what is cached",
                    self.commit
                )));
            }
        }
        Ok(())
    }

    fn need(&self, file: &str) -> Result<()> {
        let place = if self.client.is_some() {
            "in that commit"
        } else {
            "in the cache, and the hub is not being asked"
        };
        self.fetch(file)?
            .then_some(())
            .ok_or_else(|| self.error(format!("{file} of {} is not {place}", self.commit)))
    }

    /// Whether the file is now in the snapshot.
    fn fetch(&self, file: &str) -> Result<bool> {
        if self.root().join(file).exists() {
            return Ok(true);
        }
        match self
            .client
            .as_ref()
            .map(|client| client.describe(&self.commit, file, LONG_PATIENCE))
        {
            Some(Ok(remote)) => self.download(file, &remote).map(|()| true),
            Some(Err(Failure::Missing)) | None => Ok(false),
            Some(Err(failure)) => {
                Err(self.error(format!("for {file} at {} {failure}", self.commit)))
            }
        }
    }

    /// The marker by which the cache remembers that a commit lacks a file.
    fn absence(&self, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(&self.commit).join(file)
    }

    fn mark_absent(&self, file: &str) {
        // It only saves a request, and a shared cache may be read-only.
        let _ = write(&self.absence(file), "");
    }

    fn download(&self, file: &str, remote: &Remote) -> Result<()> {
        let Some(client) = &self.client else {
            return Ok(());
        };
        // The lock of huggingface_hub, so that the ranks of one job fetch each file once.
        let name = self.folder.file_name().unwrap_or_default();
        let lock_path = self
            .folder
            .with_file_name(".locks")
            .join(name)
            .join(format!("{}.lock", remote.etag));
        write(&lock_path, "")?;
        let lock = fs::File::options()
            .write(true)
            .open(&lock_path)
            .at(&lock_path)?;
        lock.lock().at(&lock_path)?;

        let blob = self.folder.join("blobs").join(&remote.etag);
        if !blob.exists() {
            create_parent(&blob)?;
            client
                .download(file, remote, &blob, self.progress)
                .map_err(|cause| self.error(format!("{file}: {cause}")))?;
        }
        let link = self.root().join(file);
        create_parent(&link)?;
        #[cfg(unix)]
        {
            let target = format!(
                "{}blobs/{}",
                "../".repeat(2 + file.matches('/').count()),
                remote.etag
            );
            // Where there are no links, or another process has just made this one, the lines below decide.
            let _ = std::os::unix::fs::symlink(target, &link);
        }
        if link.exists() {
            Ok(())
        } else {
            fs::rename(&blob, &link).at(&link)
        }
    }
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent()
        .map_or(Ok(()), |parent| fs::create_dir_all(parent).at(parent))
}

fn write(path: &Path, text: &str) -> Result<()> {
    create_parent(path)?;
    fs::write(path, text).at(path)
}
