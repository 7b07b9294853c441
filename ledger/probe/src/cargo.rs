//! A Rust runner: its sources, and the crates and features that it is built from.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::{DependencyKind, Metadata, MetadataCommand, Package, Target};
use ledger_schemas::{FactKey, Facts, Group};

use crate::own_files::{entries, file_name};
use crate::task::output_text;

/// What `cargo run` was asked to build.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Build {
    pub folder: PathBuf,
    pub package: Option<String>,
    /// The name of the binary or example.
    pub target: Option<String>,
    /// The flags that `cargo metadata` takes too.
    flags: Vec<String>,
}

/// What went into a build.
pub(crate) struct Built {
    pub facts: Facts,
    /// The target's main file.
    pub main: PathBuf,
    /// The sources and manifests of the packages that come from no registry.
    pub sources: Vec<PathBuf>,
}

impl Build {
    /// From what follows `cargo run`.
    pub fn parse(folder: &Path, arguments: &[String]) -> Self {
        let mut build = Self {
            folder: folder.to_owned(),
            ..Self::default()
        };
        let mut words = arguments
            .iter()
            .take_while(|word| *word != "--")
            .flat_map(|word| word.splitn(2, '='))
            .map(str::to_owned);
        while let Some(flag) = words.next() {
            match flag.as_str() {
                "-p" | "--package" => build.package = words.next(),
                "--bin" | "--example" => build.target = words.next(),
                "-F" | "--features" | "--manifest-path" => {
                    build.flags.extend([flag].into_iter().chain(words.next()))
                }
                "--all-features" | "--no-default-features" => build.flags.push(flag),
                _ => {}
            }
        }
        build
    }

    /// The build that made `program`, if that lies in a `target` folder.
    pub fn of_binary(program: &Path) -> Option<Self> {
        let folder = program.ancestors().find(|folder| {
            folder.ends_with("target") && folder.with_file_name("Cargo.toml").is_file()
        })?;
        Some(Self {
            folder: folder.parent()?.to_owned(),
            target: Some(file_name(program).to_owned()),
            ..Self::default()
        })
    }

    /// Asks Cargo, which by now has fetched all that it needs.
    pub fn resolve(&self) -> Result<Built, Box<dyn Error>> {
        let compiler = output_text(Command::new("rustc").arg("-vV").current_dir(&self.folder))?;
        let about = |key| {
            compiler
                .lines()
                .find_map(|line| line.strip_prefix(key))
                .ok_or("rustc did not describe itself")
        };
        let options = [
            "--offline",
            "--locked",
            "--filter-platform",
            about("host: ")?,
        ]
        .map(String::from);
        let mut command = MetadataCommand::new()
            .current_dir(&self.folder)
            .other_options([&options, &self.flags[..]].concat())
            .cargo_command();
        let metadata = MetadataCommand::parse(output_text(&mut command)?)?;
        let (package, target) = self.choose(&metadata).ok_or("Cargo names no such binary")?;

        let nodes: BTreeMap<_, _> = metadata
            .resolve
            .iter()
            .flat_map(|resolve| &resolve.nodes)
            .map(|node| (&node.id, node))
            .collect();
        let (mut pending, mut used) = (vec![&package.id], BTreeSet::new());
        while let Some(id) = pending.pop() {
            let dependencies = nodes
                .get(id)
                .filter(|_| used.insert(id))
                .into_iter()
                .flat_map(|node| &node.deps);
            let linked = |kind| {
                kind != DependencyKind::Development || *id == package.id && target.is_example()
            };
            pending.extend(
                dependencies
                    .filter(|on| on.dep_kinds.iter().any(|how| linked(how.kind)))
                    .map(|on| &on.pkg),
            );
        }

        let mut built = Built {
            facts: Facts::default(),
            main: target.src_path.clone().into(),
            sources: Vec::new(),
        };
        let mut crates: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for member in metadata
            .packages
            .iter()
            .filter(|member| used.contains(&member.id))
        {
            let features: Vec<&str> = nodes[&member.id]
                .features
                .iter()
                .map(|feature| feature.as_str())
                .collect();
            let commit = member
                .source
                .as_ref()
                .and_then(|source| source.repr.rsplit_once('#'))
                .map(|(_, commit)| format!(" at {commit}"));
            let features = if features.is_empty() {
                String::new()
            } else {
                format!(" ({})", features.join(", "))
            };
            crates
                .entry(member.name.as_str())
                .or_default()
                .push(format!(
                    "{}{}{features}",
                    member.version,
                    commit.unwrap_or_default()
                ));
            if member.source.is_none() {
                built.sources.push(member.manifest_path.clone().into());
                let is_linked = |other: &&Target| {
                    *other == target
                        || !(other.is_bin()
                            || other.is_example()
                            || other.is_test()
                            || other.is_bench())
                };
                member
                    .targets
                    .iter()
                    .filter(is_linked)
                    .for_each(|linked| add_sources(linked, member, &mut built.sources));
            }
        }
        crates.into_iter().for_each(|(name, versions)| {
            built
                .facts
                .set(Group::Crates.key(name), versions.join("; "))
        });
        built.facts.set(FactKey::Rustc, about("release: ")?);
        Ok(built)
    }

    fn choose<'a>(&self, metadata: &'a Metadata) -> Option<(&'a Package, &'a Target)> {
        let named = |package: &&Package| {
            self.package
                .as_ref()
                .is_none_or(|name| package.name == *name)
        };
        let mut packages = metadata
            .root_package()
            .into_iter()
            .chain(metadata.workspace_packages())
            .filter(named);
        packages.find_map(|package| {
            let fits =
                |target: &&Target| match self.target.as_ref().or(package.default_run.as_ref()) {
                    Some(name) => target.name == *name && (target.is_bin() || target.is_example()),
                    None => target.is_bin(),
                };
            Some((package, package.targets.iter().find(fits)?))
        })
    }
}

/// The `.rs` files beside and below a target's main file. One that lies beside the manifest stands alone.
fn add_sources(target: &Target, package: &Package, sources: &mut Vec<PathBuf>) {
    let mut pending = Vec::from_iter(
        target
            .src_path
            .parent()
            .filter(|folder| Some(*folder) != package.manifest_path.parent())
            .map(PathBuf::from),
    );
    sources.push(target.src_path.clone().into());
    while let Some(folder) = pending.pop() {
        for path in entries(&folder) {
            if file_name(&path).ends_with(".rs") {
                sources.push(path);
            } else if path.is_dir() && !path.is_symlink() {
                pending.push(path);
            }
        }
    }
}
