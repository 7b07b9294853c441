//! The project that a command works in: its root, its policy and its ledger.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ledger_schemas::Policy;
use ledger_store::Store;

use crate::Error;
use crate::remote::Connection;

/// The policy's file, at the project's root.
pub const POLICY_FILE: &str = "ledger.toml";

/// A repository, a part of one, or a plain folder. Nothing is written to it until a run is saved.
#[derive(Clone, Debug)]
pub struct Project {
    root: PathBuf,
    folder: PathBuf,
    policy: Policy,
    store: Store,
    connection: Arc<Connection>,
}

impl Project {
    /// The project that holds `folder`, which is absolute.
    pub fn discover(folder: &Path) -> Result<Self, Error> {
        let mut project = Self::without_policy(folder);
        let path = project.root.join(POLICY_FILE);
        if path.exists() {
            project.policy = read_policy(&path, path.clone())?;
        }
        Ok(project)
    }

    /// The same, for a command that must not depend on the working tree's policy.
    pub fn without_policy(folder: &Path) -> Self {
        let root = root_around(folder);
        Self {
            store: Store::at(&root),
            root,
            folder: folder.to_owned(),
            policy: Policy::default(),
            connection: Arc::default(),
        }
    }

    /// The nearest folder with a policy or a ledger; else the repository's root; else the working folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The working folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// `ledger.toml`, or the defaults.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// For flags that add to the policy.
    pub fn policy_mut(&mut self) -> &mut Policy {
        // The policy may come to name another object store.
        self.connection = Arc::default();
        &mut self.policy
    }

    /// The ledger.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }
}

/// The policy in the file at `path`, which an error calls `name`.
pub(crate) fn read_policy(path: &Path, name: PathBuf) -> Result<Policy, Error> {
    let text = ledger_readers::text::read_text(path)?;
    toml::from_str(&text).map_err(|source| Error::Policy {
        path: name,
        source: Box::new(source),
    })
}

/// The root of the project that holds `folder`.
fn root_around(folder: &Path) -> PathBuf {
    let is_marked =
        |folder: &&Path| folder.join(POLICY_FILE).is_file() || Store::at(folder).exists();
    let top = ledger_probe::project_root(folder);
    let found = if top.join(".git").exists() {
        folder
            .ancestors()
            .take_while(|above| *above != top)
            .find(is_marked)
    } else {
        folder
            .ancestors()
            .take_while(|above| *above == folder || !holds_unrelated_work(above))
            .find(is_marked)
    };
    found.map_or(top, Path::to_owned)
}

/// Whether `folder` is the home folder or one that anyone may write to. A stray ledger there claims nothing below it.
fn holds_unrelated_work(folder: &Path) -> bool {
    const WRITABLE_BY_ALL: u32 = 0o002;
    std::env::home_dir().is_some_and(|home| home.starts_with(folder))
        || folder
            .metadata()
            .is_ok_and(|about| about.permissions().mode() & WRITABLE_BY_ALL != 0)
}
