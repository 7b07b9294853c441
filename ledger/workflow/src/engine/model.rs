//! A model that has been found, opened and fingerprinted.

use std::path::{Path, PathBuf};

use ledger_engine::{Hub, Package, Wanted};
use ledger_schemas::{Digest, FactKey, Facts, Group, ModelUse, Observations, Progress, Source};

use super::Error;
use crate::Project;

/// A folder, file or hub id, and a hub revision.
pub type Name<'a> = (&'a str, Option<&'a str>);

pub struct Model {
    pub package: Package,
    /// The `model.*` facts of the files that the engine reads. Those that it does not read differ between downloads.
    pub observations: Observations,
    /// The same for every file that a recorder would see.
    pub all_files: Facts,
}

impl Model {
    pub fn find(
        project: &Project,
        weights: Name<'_>,
        adapter: Option<Name<'_>>,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        let hub = Hub::new(|name| std::env::var(name).ok());
        let find = |(name, revision): Name<'_>, wanted| -> Result<(Source, PathBuf), Error> {
            let source = hub.find(name, revision, wanted, progress)?;
            let path = source.path.clone().unwrap_or_default();
            Ok((
                Source {
                    path: Some(project.folder().join(&path)),
                    ..source
                },
                path,
            ))
        };
        let (weights, path) = find(weights, Wanted::Model)?;
        let (adapter, adapter_path) = adapter
            .map(|adapter| find(adapter, Wanted::Adapter))
            .transpose()?
            .unzip();
        let package = Package::open(&path, adapter_path.as_deref())?;

        let used = ModelUse {
            weights,
            tokenizer: None,
            adapters: adapter.into_iter().collect(),
        };
        let mut observations = ledger_probe::models(project.root(), &[used], progress);
        if let Some(experts) = package.experts() {
            observations.facts.set(FactKey::ModelExperts, experts);
        }
        let all_files = observations.facts.clone();
        for (parent, files) in [
            (Group::ModelFiles, package.files()),
            (Group::AdapterFiles, &package.adapter_files()),
        ] {
            let is_read = |name: &str| files.iter().any(|file| file.ends_with(Path::new(name)));
            for (name, _) in all_files.under(parent).filter(|(name, _)| !is_read(name)) {
                observations.facts.remove(parent.key(name));
            }
        }
        Ok(Self {
            package,
            observations,
            all_files,
        })
    }

    /// Equal for models that compute the same, wherever they lie; `None` if a file could not be hashed.
    pub fn digest(&self) -> Option<Digest> {
        let facts = &self.observations.facts;
        let files: Vec<_> = facts
            .seen()
            .filter(|(path, _)| Group::ModelFiles.covers(path) || Group::AdapterFiles.covers(path))
            .collect();
        facts
            .unknown()
            .next()
            .is_none()
            .then(|| Digest::of(format!("{files:?}").as_bytes()))
    }
}
