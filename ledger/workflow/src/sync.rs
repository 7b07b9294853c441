//! `--sync`: the Python environment that a run recorded, built again with uv.
//!
//! The run says which packages were installed, and its lock says where each comes from, with which hashes.

mod environment;
mod lock;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use ledger_probe::git::Worktree;
use ledger_readers::locks::Installed;
use ledger_schemas::{FactKey, Group, Run, Silent, matches_pattern};

pub(crate) use self::environment::Environment;
use self::lock::UvLock;
use crate::Error;
use crate::shell::shell_words;

const UV_LOCK: &str = "uv.lock";
/// These are in an environment without being locked, and take no part in a run.
const TOOLS: [&str; 3] = ["inference-ledger", "pip", "uv"];

/// The names of other locks, and the command that installs each. `{}` stands for the file.
const OTHER_LOCKS: [(&str, &str); 9] = [
    ("poetry.lock", "poetry sync"),
    ("pdm.lock", "pdm sync --clean"),
    ("pixi.lock", "pixi install --frozen"),
    ("Pipfile.lock", "pipenv sync"),
    ("*.py.lock", "uv sync --frozen --script SCRIPT"),
    ("conda-*.y*ml", "conda-lock install {}"),
    ("conda-*.lock", "conda create --name NAME --file {}"),
    ("environment*", "conda env create --file {}"),
    ("*", "uv pip sync {}"),
];

/// Why an environment cannot be built.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum SyncError {
    #[error(transparent)]
    Project(#[from] Error),
    #[error(
        "--sync needs a uv.lock, and the tree of {run} has none. `ledger show --all` lists the packages to install"
    )]
    NoLock { run: String },
    #[error(
        "--sync needs a uv.lock, and {run} has {lock}. Check out the run's commit, run `{command}`, and try again without --sync"
    )]
    OtherLock {
        run: String,
        lock: String,
        command: String,
    },
    #[error("{lock} of {run}: {source}")]
    BadLock {
        run: String,
        lock: String,
        source: Box<toml::de::Error>,
    },
    #[error("{run} lists {text:?}, which is no package or version of Python's")]
    BadPin { run: String, text: String },
    #[error("--sync needs uv, which is not on PATH; `pip install uv` installs it")]
    NoUv,
    #[error("cannot build the environment of {run}: `uv {command}` failed\n{output}")]
    Uv {
        run: String,
        command: String,
        output: String,
    },
}

/// One installed package.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pin {
    version: String,
    /// Where it was installed from git.
    commit: Option<String>,
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.commit {
            Some(commit) => write!(f, "{} ({commit})", self.version),
            None => f.write_str(&self.version),
        }
    }
}

/// What one run had installed.
#[derive(Debug)]
pub(crate) struct Packages {
    /// The interpreter's version, if a Python reported.
    pub python: Option<String>,
    /// The packages that are not the project's own.
    pub pins: BTreeMap<String, Pin>,
    /// The project's own packages that were installed.
    own: Vec<String>,
    label: String,
    lock: UvLock,
    /// The lock's folder, from the repository's root.
    folder: PathBuf,
    /// The recorded environment's folder, on the recording machine.
    prefix: Option<PathBuf>,
    /// The same from the repository's root, if it lay in the project.
    place: Option<PathBuf>,
    notes: Vec<String>,
}

impl Packages {
    /// Those of `run`, with the lock in its restored `tree`.
    pub fn of(run: &Run, tree: &Worktree) -> Result<Self, SyncError> {
        let facts = &run.manifest.facts;
        let path = find_lock(run, tree).ok_or_else(|| refusal(run))?;
        let name = ledger_probe::fact_name(tree.path(), &path);
        let text = ledger_readers::text::read_text(&path).map_err(Error::from)?;
        let lock: UvLock = toml::from_str(&text).map_err(|source| SyncError::BadLock {
            run: run.label.clone(),
            lock: name.clone(),
            source: Box::new(source),
        })?;
        let mut notes = Vec::new();
        let found = ledger_probe::sha256_file(&path, &Silent).ok();
        if let Some(recorded) = facts.text(Group::Locks.key(format!("{name}.sha256")))
            && found.as_deref() != Some(recorded)
        {
            notes.push(format!(
                "{name} cannot be restored as it was recorded, so the packages follow the run's own list"
            ));
        }

        let installed = Installed::from_facts(facts);
        let (mut pins, mut own) = (BTreeMap::new(), Vec::new());
        for (name, version) in installed.python {
            let commit = installed.commits.get(&name).cloned();
            if lock.is_own(&name) {
                own.push(name);
            } else if !TOOLS.contains(&name.as_str()) || lock.holds(&name, &version) {
                pins.insert(name, Pin { version, commit });
            }
        }
        let python = facts.text(FactKey::PythonVersion).map(str::to_owned);
        let words = pins.iter().flat_map(|(name, pin)| [name, &pin.version]);
        if let Some(text) = words.chain(&python).find(|word| !is_plain(word)) {
            return Err(SyncError::BadPin {
                run: run.label.clone(),
                text: text.clone(),
            });
        }

        let interpreter = facts.text(Group::Host.key("python")).map(Path::new);
        let prefix = interpreter.and_then(|path| path.ancestors().nth(2));
        let in_tree = |path: &Path| Some(path.strip_prefix(tree.repository()).ok()?.to_owned());
        let place = prefix
            .zip(run.manifest.recipe.as_ref())
            .and_then(|(prefix, recipe)| {
                in_tree(&tree.path().join(prefix.strip_prefix(&recipe.root).ok()?))
            });
        Ok(Self {
            python,
            pins,
            own,
            label: run.label.clone(),
            lock,
            folder: path.parent().and_then(in_tree).unwrap_or_default(),
            prefix: prefix.map(Path::to_owned),
            place,
            notes,
        })
    }
}

/// Whether `word` could be a name or a version. A run's file may come from anyone, and these become arguments of uv.
fn is_plain(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
}

/// The names of the locks that `run` recorded, the one that agreed best with its environment first.
fn recorded_locks(run: &Run) -> Vec<&str> {
    let facts = &run.manifest.facts;
    let digests = facts.under(Group::Locks);
    let mut names: Vec<&str> = digests
        .filter_map(|(name, _)| name.strip_suffix(".sha256"))
        .collect();
    names.sort_by_key(|name| {
        let mismatches = facts.value(Group::Locks.key(format!("{name}.mismatches")));
        mismatches
            .and_then(|list| list.as_array())
            .map_or(usize::MAX, Vec::len)
    });
    names
}

/// Whether `run` recorded a lock that `--sync` can build from.
pub(crate) fn has_uv_lock(run: &Run) -> bool {
    let is_uv = |name: &&str| Path::new(name).ends_with(UV_LOCK);
    recorded_locks(run).iter().any(is_uv)
}

/// A recorded `uv.lock`, or else one above the working folder: a workspace's may lie above the project.
fn find_lock(run: &Run, tree: &Worktree) -> Option<PathBuf> {
    let mut candidates = Vec::new();
    for name in recorded_locks(run) {
        candidates.push(ledger_probe::absolute(tree.path(), name));
    }
    let folder = tree.path().join(&run.manifest.recipe.as_ref()?.folder);
    candidates.extend(folder.ancestors().map(|above| above.join(UV_LOCK)));
    candidates.into_iter().find(|path| {
        path.ends_with(UV_LOCK) && path.starts_with(tree.repository()) && path.is_file()
    })
}

/// What to say of a run that has no `uv.lock`.
fn refusal(run: &Run) -> SyncError {
    for lock in recorded_locks(run) {
        let name = lock.rsplit('/').next().unwrap_or(lock);
        let is_its_row = |(pattern, _): &&(&str, &str)| matches_pattern(pattern, name);
        // Cargo follows its lock unasked.
        if let Some((_, command)) = OTHER_LOCKS.iter().find(is_its_row)
            && ![UV_LOCK, "Cargo.lock"].contains(&name)
        {
            return SyncError::OtherLock {
                run: run.label.clone(),
                lock: lock.to_owned(),
                command: command.replace("{}", &shell_words(&[lock])),
            };
        }
    }
    SyncError::NoLock {
        run: run.label.clone(),
    }
}
