//! A virtual environment that lasts for one run.
//!
//! It lies in the user's cache folder beside uv's own cache, so uv links its files and downloads each package once.
//! Making it anew takes about as long as checking an old one would, and no run can spoil it for the next.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ledger_probe::git::Worktree;
use ledger_readers::secrets::Redactor;
use tempfile::TempDir;

use super::{Packages, SyncError};
use crate::Error;

/// How many of its last lines are shown when uv fails.
const LINES_SHOWN: usize = 12;
/// Variables by which uv would choose another project, interpreter or environment, or would install nothing.
const MISLEADING: [&str; 9] = [
    "CONDA_PREFIX",
    "PYTHONPATH",
    "UV_LOCKED",
    "UV_NO_DEV",
    "UV_NO_SYNC",
    "UV_PROJECT",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_WORKING_DIR",
];

/// It is removed when this is dropped.
#[derive(Debug)]
pub(crate) struct Environment {
    _folder: TempDir,
    path: PathBuf,
    /// The `bin` folders of the recorded environments that it stands for.
    replaced: Vec<PathBuf>,
    notes: Vec<String>,
}

impl Environment {
    /// The environment of one run, lent to its restored `tree`.
    pub fn build(packages: &Packages, tree: &Worktree) -> Result<Self, SyncError> {
        let mut environment = Self::create(packages, tree)?;
        environment.install_all_but(packages, &[], tree)?;
        environment.lend(&[packages], tree)?;
        Ok(environment)
    }

    /// An empty one, with the Python of `packages` or else another of its minor version.
    pub fn create(packages: &Packages, tree: &Worktree) -> Result<Self, SyncError> {
        let folder = new_folder().map_err(Error::io("make a folder for the environment"))?;
        let mut environment = Self {
            path: folder.path().join("venv"),
            _folder: folder,
            replaced: Vec::new(),
            notes: Vec::new(),
        };
        let path = environment.path.display().to_string();
        let create = |version: Option<&str>| {
            let mut arguments = vec!["venv".to_owned(), path.clone()];
            arguments.extend(version.map(|version| format!("--python={version}")));
            environment.uv(&arguments, packages, tree)
        };
        let version = packages.python.as_deref();
        if let Err(error) = create(version) {
            let (minor, _) = version
                .and_then(|full| full.rsplit_once('.'))
                .ok_or(error)?;
            create(Some(minor))?;
            let note = format!(
                "uv cannot get Python {}, so another {minor} stands in",
                version.unwrap_or_default()
            );
            environment.notes.push(note);
        }
        Ok(environment)
    }

    /// Installs the project's own packages from `tree`, and all other `packages` but those `left_out`.
    pub fn install_all_but(
        &mut self,
        packages: &Packages,
        left_out: &[&str],
        tree: &Worktree,
    ) -> Result<(), SyncError> {
        self.notes.extend_from_slice(&packages.notes);
        if packages.python.is_none() {
            // No Python reported, so the lock's own defaults are all that is known.
            let arguments = ["sync", "--frozen"].map(str::to_owned);
            return self.uv(&arguments, packages, tree);
        }
        let names = packages.pins.keys().chain(&packages.own);
        let mut names: Vec<&str> = names.map(String::as_str).collect();
        names.retain(|name| !left_out.contains(name));
        self.install(packages, &names, tree)
    }

    /// Installs those of `names` that `packages` has, from the lock in `tree`.
    pub fn install_only(
        &mut self,
        packages: &Packages,
        names: &[&str],
        tree: &Worktree,
    ) -> Result<(), SyncError> {
        let mut names = names.to_vec();
        names.retain(|name| packages.pins.contains_key(*name));
        if names.is_empty() {
            return Ok(());
        }
        self.notes.extend_from_slice(&packages.notes);
        self.install(packages, &names, tree)
    }

    fn install(
        &mut self,
        packages: &Packages,
        names: &[&str],
        tree: &Worktree,
    ) -> Result<(), SyncError> {
        let lock = &packages.lock;
        let mut arguments = ["sync", "--frozen", "--inexact", "--all-packages"]
            .map(str::to_owned)
            .to_vec();
        arguments.extend(lock.selection(&packages.pins));
        for name in lock.names() {
            let pin = packages.pins.get(name);
            let is_as_locked = pin.is_none_or(|pin| lock.holds(name, &pin.version));
            if !names.contains(&name) || !is_as_locked {
                arguments.push(format!("--no-install-package={name}"));
            }
        }
        self.uv(&arguments, packages, tree)?;

        // What was installed beside the lock is known only by its version.
        let installed = ledger_probe::installed_in(&self.path);
        for &name in names {
            let Some(pin) = packages.pins.get(name) else {
                continue;
            };
            if installed.get(name) == Some(&pin.version) {
                continue;
            }
            let requirement = format!("{name}=={}", pin.version);
            let arguments = ["pip", "install", "--no-deps", &requirement].map(str::to_owned);
            let note = if pin.commit.is_some() {
                format!("{name} {pin} came from git and not from the lock, so it is left out")
            } else if self.uv(&arguments, packages, tree).is_ok() {
                format!(
                    "{requirement} did not come from the lock, and was installed by its version alone"
                )
            } else {
                format!(
                    "{requirement} did not come from the lock, and uv cannot find it, so it is left out"
                )
            };
            self.notes.push(note);
        }
        Ok(())
    }

    /// Puts it where each of `sides` had its own, for commands that name `.venv/bin/python`.
    pub fn lend(&mut self, sides: &[&Packages], tree: &Worktree) -> Result<(), SyncError> {
        for side in sides {
            self.replaced
                .extend(side.prefix.iter().map(|prefix| prefix.join("bin")));
            for place in side.place.iter().chain([&side.folder.join(".venv")]) {
                tree.lend_folder(&self.path, place)
                    .map_err(Error::io("link the environment into the scratch tree"))?;
            }
        }
        Ok(())
    }

    /// Where it departs from the record, or from the lock.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Its own copy of `program`, if that is a path into a recorded environment.
    pub fn counterpart(&self, program: &str) -> Option<PathBuf> {
        let program = Path::new(program);
        let is_recorded = self
            .replaced
            .iter()
            .any(|bin| program.parent() == Some(bin));
        let own = self.path.join("bin").join(program.file_name()?);
        (is_recorded && own.exists()).then_some(own)
    }

    /// The variables that make a command use it, directly or through `uv run`.
    pub fn variables(&self) -> BTreeMap<String, Option<String>> {
        let path = self.path.display().to_string();
        let search = format!("{path}/bin:{}", std::env::var("PATH").unwrap_or_default());
        BTreeMap::from([
            ("PATH".to_owned(), Some(search)),
            ("VIRTUAL_ENV".to_owned(), Some(path.clone())),
            ("UV_PROJECT_ENVIRONMENT".to_owned(), Some(path)),
            ("UV_PYTHON".to_owned(), None),
        ])
    }

    /// Runs uv on this environment, in the folder of the lock.
    fn uv(
        &self,
        arguments: &[String],
        packages: &Packages,
        tree: &Worktree,
    ) -> Result<(), SyncError> {
        let mut uv = Command::new("uv");
        uv.args(arguments)
            .current_dir(tree.repository().join(&packages.folder))
            .stdin(Stdio::null())
            .env("VIRTUAL_ENV", &self.path)
            .env("UV_PROJECT_ENVIRONMENT", &self.path)
            .env("NO_COLOR", "1");
        for name in MISLEADING {
            uv.env_remove(name);
        }
        if arguments[0] != "venv" {
            // Otherwise `.python-version` could make uv replace the environment.
            uv.env("UV_PYTHON", self.path.join("bin/python"));
        }
        let output = uv.output().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => SyncError::NoUv,
            _ => Error::io("run uv")(error).into(),
        })?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = said.trim_end().lines().collect();
        let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        Err(SyncError::Uv {
            run: packages.label.clone(),
            command: arguments[0].clone(),
            output: Redactor::from_environment().text(&last).into_owned(),
        })
    }
}

fn new_folder() -> io::Result<TempDir> {
    let in_cache = |cache: PathBuf| {
        let parent = cache.join("inference-ledger/environments");
        std::fs::create_dir_all(&parent).ok()?;
        tempfile::Builder::new()
            .prefix("run-")
            .tempdir_in(parent)
            .ok()
    };
    dirs::cache_dir()
        .and_then(in_cache)
        .map_or_else(tempfile::tempdir, Ok)
}
