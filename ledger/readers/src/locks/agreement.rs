//! Compares a lock with what is installed.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Facts, Group, matches_pattern};
use pep440_rs::{Version, VersionSpecifiers};

use super::{Ecosystem, Lock, Package};

/// Installers, and `ledger` itself, which are in an environment without being locked.
const TOOLS: &[&str] = &[
    "inference-ledger",
    "pip",
    "pip-tools",
    "setuptools",
    "uv",
    "wheel",
];

/// What an environment holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Installed {
    /// The versions of Python packages, by normalised name.
    pub python: BTreeMap<String, String>,
    /// The commits of those that were installed from git.
    pub commits: BTreeMap<String, String>,
    /// The versions of conda packages.
    pub conda: BTreeMap<String, String>,
    /// Their build strings.
    pub conda_builds: BTreeMap<String, String>,
    /// The project's own packages, which a lock need not name.
    pub own: BTreeSet<String>,
}

impl Installed {
    /// What a run's `packages` and `package_sources` say.
    pub fn from_facts(facts: &Facts) -> Self {
        let under = |parent| {
            facts
                .under(parent)
                .filter_map(|(name, value)| Some((name.to_owned(), value.as_str()?.to_owned())))
                .collect()
        };
        Self {
            python: under(Group::Packages),
            commits: under(Group::PackageSources),
            ..Self::default()
        }
    }
}

impl Lock {
    /// How `installed` departs from the lock, a sentence for each package; empty if it agrees.
    ///
    /// Markers are not evaluated: a package under one may be absent, and may have any of its locked versions.
    /// Of a lock's several environments and platforms, the nearest is compared.
    pub fn mismatches(&self, installed: &Installed) -> Vec<String> {
        let sets: BTreeSet<&String> = self
            .packages
            .iter()
            .flat_map(|package| &package.sets)
            .collect();
        let of_set = |set| {
            self.compare(
                self.packages
                    .iter()
                    .filter(|package| package.sets.contains(set)),
                installed,
            )
        };
        sets.into_iter()
            .map(of_set)
            .min_by_key(Vec::len)
            .unwrap_or_else(|| self.compare(self.packages.iter(), installed))
    }

    fn compare<'a>(
        &self,
        packages: impl Iterator<Item = &'a Package>,
        installed: &Installed,
    ) -> Vec<String> {
        let mut locked: BTreeMap<(Ecosystem, &str), Vec<&Package>> = BTreeMap::new();
        for package in packages {
            locked
                .entry((package.ecosystem, &package.name))
                .or_default()
                .push(package);
        }
        let mut found: Vec<String> = locked
            .iter()
            .filter_map(|(&(ecosystem, name), entries)| match ecosystem {
                Ecosystem::Python => mismatch(
                    name,
                    entries,
                    installed.python.get(name),
                    installed.commits.get(name),
                ),
                Ecosystem::Conda => mismatch(name, entries, installed.conda.get(name), None)
                    .or_else(|| other_build(name, entries, installed.conda_builds.get(name)?)),
                Ecosystem::Cargo => None,
            })
            .collect();
        // Conda installs Python packages under other names, so only its own list can be checked for extras.
        let has = |wanted| locked.keys().any(|(ecosystem, _)| *ecosystem == wanted);
        let listed = [
            (Ecosystem::Conda, &installed.conda),
            (Ecosystem::Python, &installed.python),
        ];
        if let Some((ecosystem, versions)) = listed
            .into_iter()
            .find(|(ecosystem, _)| self.complete && has(*ecosystem))
        {
            let expected = |name: &String| {
                locked.contains_key(&(ecosystem, name))
                    || TOOLS.contains(&name.as_str())
                    || installed.own.contains(name)
            };
            let extra = versions.iter().filter(|(name, _)| !expected(name));
            found.extend(
                extra.map(|(name, version)| {
                    format!("{name} {version} is installed, but not locked")
                }),
            );
        }
        found
    }
}

fn mismatch(
    name: &str,
    entries: &[&Package],
    version: Option<&String>,
    commit: Option<&String>,
) -> Option<String> {
    let wanted = || {
        let pins = entries
            .iter()
            .filter_map(|entry| entry.version.as_deref().or(entry.range.as_deref()));
        Vec::from_iter(pins.collect::<BTreeSet<_>>()).join(" or ")
    };
    let Some(version) = version else {
        let required = entries.iter().any(|entry| entry.required);
        return required.then(|| {
            format!(
                "{} is locked, but not installed",
                format!("{name} {}", wanted()).trim_end()
            )
        });
    };
    let fitting: Vec<_> = entries
        .iter()
        .filter(|entry| allows(entry, version))
        .collect();
    if fitting.is_empty() {
        return Some(format!(
            "{name} {version} is installed, but {} is locked",
            wanted()
        ));
    }
    let pinned: Vec<&String> = fitting
        .iter()
        .map(|entry| entry.commit.as_ref())
        .collect::<Option<_>>()?;
    match commit {
        Some(commit)
            if pinned
                .iter()
                .any(|pin| commit.starts_with(*pin) && !commit.contains('+')) =>
        {
            None
        }
        Some(commit) => Some(format!(
            "{name} is installed from commit {commit}, but {} is locked",
            pinned[0]
        )),
        None => Some(format!(
            "{name} is not installed from git, but commit {} is locked",
            pinned[0]
        )),
    }
}

/// A build may be pinned by a pattern, such as `*mkl`.
fn other_build(name: &str, entries: &[&Package], installed: &str) -> Option<String> {
    let pinned: Vec<&str> = entries
        .iter()
        .map(|entry| entry.build.as_deref())
        .collect::<Option<_>>()?;
    let is_allowed = pinned.iter().any(|build| matches_pattern(build, installed));
    (!is_allowed).then(|| {
        format!(
            "{name} is installed as the build {installed}, but {} is locked",
            pinned.join(" or ")
        )
    })
}

/// The local part counts: `2.4.0+cu121` is another build than `2.4.0`, though pip accepts it.
fn allows(entry: &Package, installed: &str) -> bool {
    let parsed = installed.parse::<Version>().ok();
    match (&entry.version, &entry.range) {
        (Some(pin), _) => pin == installed || parsed.is_some() && pin.parse().ok() == parsed,
        (None, Some(range)) => parsed
            .zip(range.parse::<VersionSpecifiers>().ok())
            .is_some_and(|(version, range)| range.contains(&version)),
        (None, None) => true,
    }
}
