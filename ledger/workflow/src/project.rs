//! The project that a command works in: its root, its policy and its ledger.

use std::path::{Path, PathBuf};

use ledger_schemas::Policy;
use ledger_store::Store;

use crate::Error;

/// The policy's file, at the project's root.
pub const POLICY_FILE: &str = "ledger.toml";

/// A repository, or a plain folder. Nothing is written to it until a run is saved.
#[derive(Clone, Debug)]
pub struct Project {
    root: PathBuf,
    folder: PathBuf,
    policy: Policy,
    store: Store,
}

impl Project {
    /// The project that holds `folder`, which is absolute.
    pub fn discover(folder: &Path) -> Result<Self, Error> {
        let mut project = Self::without_policy(folder);
        let path = project.root.join(POLICY_FILE);
        if path.exists() {
            let text = ledger_readers::text::read_text(&path)?;
            project.policy = toml::from_str(&text).map_err(|source| Error::Policy {
                path,
                source: Box::new(source),
            })?;
        }
        Ok(project)
    }

    /// The same, for a command that must not depend on the working tree's policy.
    pub fn without_policy(folder: &Path) -> Self {
        let root = ledger_probe::project_root(folder);
        Self {
            store: Store::at(&root),
            root,
            folder: folder.to_owned(),
            policy: Policy::default(),
        }
    }

    /// The repository's root, or else the working folder.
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
        &mut self.policy
    }

    /// The ledger.
    pub fn store(&self) -> &Store {
        &self.store
    }
}
