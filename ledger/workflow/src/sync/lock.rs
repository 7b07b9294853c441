//! What `--sync` needs of a `uv.lock`: its packages, and the extras and groups that bring them in.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Pin;

/// The sources that are folders of the project. Their code is in its tree, and is no package to vary.
const OWN_SOURCES: [&str; 3] = ["editable", "virtual", "directory"];

#[derive(Debug, Deserialize)]
pub(super) struct UvLock {
    #[serde(default, rename = "package")]
    packages: Vec<Package>,
    /// Sets of extras and groups of which at most one may be installed.
    #[serde(default)]
    conflicts: Vec<Vec<Choice>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Package {
    name: String,
    version: Option<String>,
    #[serde(default)]
    source: toml::Table,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, Vec<Dependency>>,
    #[serde(default)]
    dev_dependencies: BTreeMap<String, Vec<Dependency>>,
}

#[derive(Debug, Deserialize)]
struct Dependency {
    name: String,
    /// Given where the lock has several versions of the name.
    version: Option<String>,
}

/// An extra or a dependency group.
#[derive(Debug, PartialEq, Deserialize)]
struct Choice {
    extra: Option<String>,
    group: Option<String>,
}

impl Package {
    fn is_own(&self) -> bool {
        OWN_SOURCES.iter().any(|key| self.source.contains_key(*key))
    }
}

impl UvLock {
    /// The names of all its packages.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.packages.iter().map(|package| package.name.as_str())
    }

    /// Whether `name` is built from a folder of the project.
    pub fn is_own(&self, name: &str) -> bool {
        let mut packages = self.packages.iter();
        packages.any(|package| package.name == name && package.is_own())
    }

    /// Whether it holds `name` at `version`.
    pub fn holds(&self, name: &str, version: &str) -> bool {
        let mut packages = self.packages.iter();
        packages.any(|package| package.name == name && package.version.as_deref() == Some(version))
    }

    /// The flags of `uv sync` for the extras and groups that bring in `pins`. A run does not record which were asked for.
    pub fn selection(&self, pins: &BTreeMap<String, Pin>) -> Vec<String> {
        let is_pinned = |dependency: &&Dependency| {
            let pin = pins.get(&dependency.name);
            pin.is_some_and(|pin| {
                dependency
                    .version
                    .iter()
                    .all(|wanted| *wanted == pin.version)
            })
        };
        let mut useful = Vec::new();
        for package in self.packages.iter().filter(|package| package.is_own()) {
            let extras = package.optional_dependencies.iter();
            let extras = extras.map(|(name, needs)| (Some(name), None, needs));
            let groups = package.dev_dependencies.iter();
            let groups = groups.map(|(name, needs)| (None, Some(name), needs));
            for (extra, group, needs) in extras.chain(groups) {
                let (extra, group) = (extra.cloned(), group.cloned());
                let found = needs.iter().filter(is_pinned).count();
                if found > 0 {
                    useful.push((needs.len() - found, Choice { extra, group }));
                }
            }
        }

        // Of a CPU build and a CUDA one, the one that lacks least was installed.
        useful.sort_by_key(|(lacking, _)| *lacking);
        let mut chosen: Vec<Choice> = Vec::new();
        for (_, choice) in useful {
            let mut rivals = self.conflicts.iter().filter(|set| set.contains(&choice));
            let has_rival = rivals.any(|set| set.iter().any(|other| chosen.contains(other)));
            if !has_rival && !chosen.contains(&choice) {
                chosen.push(choice);
            }
        }
        let mut flags = vec!["--no-default-groups".to_owned()];
        for Choice { extra, group } in chosen {
            flags.extend(extra.map(|name| format!("--extra={name}")));
            flags.extend(group.map(|name| format!("--group={name}")));
        }
        flags
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extras_and_groups_are_those_that_were_installed() {
        let lock = r#"
            conflicts = [[{ package = "p", extra = "cpu" }, { package = "p", extra = "cuda" }]]
            [[package]]
            name = "p"
            source = { virtual = "." }
            [package.optional-dependencies]
            cpu = [{ name = "torch", version = "2+cpu" }, { name = "numpy" }]
            cuda = [{ name = "torch", version = "2+cu128" }, { name = "numpy" }]
            [package.dev-dependencies]
            dev = [{ name = "pytest" }]
            docs = [{ name = "sphinx" }]
        "#;
        let pins =
            [("torch", "2+cu128"), ("numpy", "2"), ("pytest", "8")].map(|(name, version)| {
                let pin = Pin {
                    version: version.to_owned(),
                    commit: None,
                };
                (name.to_owned(), pin)
            });
        let lock: UvLock = toml::from_str(lock).unwrap();
        assert_eq!(
            lock.selection(&pins.into()),
            ["--no-default-groups", "--extra=cuda", "--group=dev"]
        );
    }
}
