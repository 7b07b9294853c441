//! The runner, and every first-party file that ran.
//!
//! | Command | Runner | Also in `code.files` |
//! | --- | --- | --- |
//! | `python eval.py`, `python -m pkg` | the script, or the module's file | each file of the project that Python ran |
//! | `python -c CODE`, `sh -c CODE` | the code | the same |
//! | `bash run.sh` | the script | the project's scripts that it names, and those that they name |
//! | `cargo run` | the target's main file | the workspace's sources and manifests that it is built from; crates and features go in `code.crates` |
//! | `lm_eval` | the installed script, less its first line, which names the environment | what Python ran |
//! | any other program | its file | |
//!
//! Shell scripts are read, not run. A script that they name counts even on a branch that was not taken, and a name that
//! they compute is missed unless Python runs it. What `docker run` or `ssh` starts is out of sight, and the run says
//! so.
//!
//! The text of each source file of up to 1 MiB is stored, for diffs and reruns. A file that git ignores has only a
//! digest. Of the inputs that git tracks, the smallest are stored too, up to 64 KiB each and 256 KiB in all, so that a
//! changed config gets a diff. Where git converts a file's line endings, `git.stored.PATH` is the digest of its copy.
//!
//! A project in a subfolder names the other files of its repository from its own root, as `../common/lib.py`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_schemas::{FactKey, Facts, Group, Interpreter, Observations, Progress, SourceFile};

use crate::cargo::Build;
use crate::digest::{Algorithm, hash, sha256_bytes};
use crate::own_files::{fact_name, file_name, is_first_party};
use crate::runner::{Runner, find_module, is_binary};

/// Larger sources are generated, and no one reads their diffs.
const LARGEST_TEXT: usize = 1 << 20;

/// Source files as they were when they ran.
#[derive(Clone, Default)]
pub(crate) struct Sources(pub BTreeMap<PathBuf, Vec<u8>>);

impl Sources {
    pub fn read(paths: &[PathBuf]) -> Self {
        Self(
            paths
                .iter()
                .filter_map(|path| Some((path.clone(), std::fs::read(path).ok()?)))
                .collect(),
        )
    }

    /// Adds what Python ran, which is surer than what was read beforehand.
    pub fn add_traced(&mut self, root: &Path, files: &[SourceFile]) {
        let own = files.iter().filter(|file| is_first_party(root, &file.path));
        self.0
            .extend(own.map(|file| (file.path.clone(), file.content.clone())));
    }

    /// Adds the sources of a Rust runner, and returns its facts and its main file.
    pub fn add_built(
        &mut self,
        root: &Path,
        build: &Build,
        started: SystemTime,
    ) -> (Facts, Option<PathBuf>) {
        let mut facts = Facts::default();
        let built = match build.resolve() {
            Ok(built) => built,
            Err(error) => {
                [Group::Crates, Group::CodeFiles]
                    .into_iter()
                    .for_each(|path| facts.set_unknown(path, error.to_string()));
                return (facts, None);
            }
        };
        let own = built
            .sources
            .into_iter()
            .filter(|path| is_first_party(root, path));
        let (edited, intact): (Vec<_>, Vec<_>) = own.partition(|path| is_newer(path, started));
        self.0.extend(Self::read(&intact).0);
        for path in edited {
            facts.set_unknown(
                Group::CodeFiles.key(fact_name(root, &path)),
                "it changed while the command ran",
            );
        }
        facts.extend(built.facts);
        (facts, Some(built.main))
    }

    /// `code.files.*`, with the text of each file that may be `shared`.
    pub fn observe(&self, root: &Path, shared: impl Fn(&Path) -> bool) -> Observations {
        let mut observations = Observations::default();
        for (path, content) in &self.0 {
            let fact = Group::CodeFiles.key(fact_name(root, path));
            observations.facts.set(&fact, sha256_bytes(content));
            if let Some(text) = as_text(content).filter(|_| shared(path)) {
                observations.texts.insert(fact.into(), text.to_owned());
            }
        }
        observations
    }
}

/// `content`, if it is text of a size that is worth keeping.
pub(crate) fn as_text(content: &[u8]) -> Option<&str> {
    str::from_utf8(content)
        .ok()
        .filter(|text| text.len() <= LARGEST_TEXT && !text.contains('\0'))
}

/// Whether `path` was modified after `time`, and is not merely dated in the future.
pub(crate) fn is_newer(path: &Path, time: SystemTime) -> bool {
    path.metadata()
        .and_then(|file| file.modified())
        .is_ok_and(|modified| time < modified && modified <= SystemTime::now())
}

/// `code.runner` and `code.runner_sha256`.
pub(crate) fn runner(
    root: &Path,
    runner: &Runner,
    sources: &Sources,
    interpreters: &[Interpreter],
    meter: &dyn Progress,
) -> Facts {
    let of_file = |path: &Path| match sources.0.get(path) {
        Some(content) => Ok(sha256_bytes(content)),
        None => {
            program_digest(root, path, meter).map_err(|error| format!("it cannot be read: {error}"))
        }
    };
    let (name, digest) = match runner {
        Runner::File(path) if is_first_party(root, path) => (fact_name(root, path), of_file(path)),
        Runner::File(path) => (file_name(path).to_owned(), of_file(path)),
        Runner::Inline { interpreter, code } => {
            ((*interpreter).to_owned(), Ok(sha256_bytes(code.as_bytes())))
        }
        Runner::Module(module) => match find_module(
            module,
            interpreters.iter().flat_map(|python| &python.search_path),
        ) {
            Some(path) if is_first_party(root, &path) => (fact_name(root, &path), of_file(&path)),
            found => (
                format!("python -m {module}"),
                found
                    .ok_or("the module was not found".to_owned())
                    .and_then(|path| of_file(&path)),
            ),
        },
        Runner::Cargo => (
            "cargo run".to_owned(),
            Err("Cargo did not say what it built".to_owned()),
        ),
        Runner::Missing(name) => (name.clone(), Err("the program was not found".to_owned())),
    };
    let mut facts = Facts::default();
    facts.set(FactKey::Runner, name);
    match digest {
        Ok(digest) => facts.set(FactKey::RunnerDigest, digest),
        Err(reason) => facts.set_unknown(FactKey::RunnerDigest, reason),
    }
    facts
}

/// An installer writes its environment's path into a script's first line, so that line is left out.
fn program_digest(root: &Path, path: &Path, meter: &dyn Progress) -> std::io::Result<String> {
    let is_installed = path
        .parent()
        .is_some_and(|folder| folder.ends_with("bin") && folder.join("python3").exists());
    if is_installed && !is_first_party(root, path) && !is_binary(path) {
        let content = std::fs::read(path)?;
        return Ok(sha256_bytes(
            content
                .splitn(2, |&byte| byte == b'\n')
                .last()
                .unwrap_or_default(),
        ));
    }
    hash(path, Algorithm::Sha256, meter)
}
