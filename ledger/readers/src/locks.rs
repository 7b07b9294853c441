//! Lock files, told apart by their structure, and whether what is installed agrees with them.

mod agreement;
mod conda;
mod requirements;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use agreement::Installed;
use ledger_schemas::{Facts, Group};
use serde_json::Value;

/// The largest lock that is read. Those of the largest projects have a few megabytes.
pub const LARGEST_LOCK: usize = 64 << 20;

/// The tool whose format a lock has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// `uv.lock`.
    Uv,
    /// `poetry.lock`, and `pdm.lock`, which has the same shape.
    Poetry,
    /// `pylock.toml`.
    Pylock,
    /// pip's requirements, with at least one exact pin.
    Requirements,
    /// `Pipfile.lock`.
    Pipfile,
    /// An explicit list, `conda-lock.yml`, or an exported environment.
    Conda,
    /// `pixi.lock`.
    Pixi,
    /// `Cargo.lock`.
    Cargo,
}

impl LockKind {
    /// The format's name, for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uv => "uv",
            Self::Poetry => "poetry",
            Self::Pylock => "pylock",
            Self::Requirements => "requirements",
            Self::Pipfile => "pipenv",
            Self::Conda => "conda",
            Self::Pixi => "pixi",
            Self::Cargo => "cargo",
        }
    }
}

/// Whose names a package goes by. Only Python's are normalised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ecosystem {
    /// Wheels and source distributions.
    #[default]
    Python,
    /// Conda packages.
    Conda,
    /// Crates.
    Cargo,
}

/// One entry of a lock. A name may have several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Package {
    /// Its name.
    pub name: String,
    /// Whose name that is.
    pub ecosystem: Ecosystem,
    /// The exact version, if one is pinned.
    pub version: Option<String>,
    /// The versions allowed instead, such as `>=2,<3`.
    pub range: Option<String>,
    /// Conda's build string, if one is pinned. It alone may select a library, as it does MKL or OpenBLAS.
    pub build: Option<String>,
    /// The git commit, if one is pinned.
    pub commit: Option<String>,
    /// Whether every installation has it, whatever its platform, extras and groups.
    pub required: bool,
    /// The environments and platforms that it is for, where the lock holds several.
    pub sets: Vec<String>,
}

impl Package {
    fn python(name: &str, version: Option<&str>) -> Self {
        Self {
            name: normalise(name),
            version: version.map(str::to_owned),
            ..Self::default()
        }
    }
}

/// What a lock file pins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    /// Its format.
    pub kind: LockKind,
    /// Its entries, in the file's order.
    pub packages: Vec<Package>,
    /// Whether a resolver wrote it, so that a package which it leaves out should not be installed.
    pub complete: bool,
}

/// A file that has the structure of a lock, but cannot be read as one.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    /// Its TOML, YAML or JSON is broken.
    #[error("not a valid lock file: {0}")]
    Syntax(String),
    /// An entry lacks what every entry has.
    #[error("entry {number} of the lock has no {field}")]
    Entry {
        /// Which entry, from 1.
        number: usize,
        /// What it lacks.
        field: &'static str,
    },
    /// A line of a list is no entry.
    #[error("line {0} of the lock names no package")]
    Line(usize),
    /// It is past [`LARGEST_LOCK`].
    #[error("the lock has {0} bytes, and at most {LARGEST_LOCK} are read")]
    TooLarge(usize),
}

type Parser = fn(&str) -> Result<Lock, LockError>;

/// Reads a lock of any known format. `None` if `text` is no lock, as an `environment.yml` that pins nothing is not.
pub fn parse_lock(text: &str) -> Option<Result<Lock, LockError>> {
    let text = text.trim_start_matches('\u{feff}');
    let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
    let parse: Parser = if text.trim_start().starts_with(['{', '['])
        && !text.trim_start().starts_with("[[package")
        && !has_line("[metadata]")
    {
        let head = &text[..text.floor_char_boundary(1 << 16)];
        (head.contains("\"_meta\"") && head.contains("\"pipfile-spec\""))
            .then_some(tables::pipfile)?
    } else if has_line("[[package]]") || has_line("[[packages]]") && has_line("lock-version") {
        tables::toml
    } else if has_line("@EXPLICIT") {
        conda::explicit
    } else if has_line("version:")
        && (has_line("environments:") && has_line("packages:")
            || has_line("package:") && has_line("metadata:"))
    {
        conda::solved
    } else if text.len() > LARGEST_LOCK {
        return None;
    } else if has_line("dependencies:") {
        return conda::exported(text).map(Ok);
    } else {
        return requirements::parse(text);
    };
    Some(if text.len() > LARGEST_LOCK {
        Err(LockError::TooLarge(text.len()))
    } else {
        parse(text)
    })
}

impl Lock {
    /// The pins as `packages.NAME`, or `code.crates.NAME`. A name with several versions has a list.
    pub fn facts(&self) -> Facts {
        let parent = if self.kind == LockKind::Cargo {
            Group::Crates
        } else {
            Group::Packages
        };
        let mut facts = Facts::default();
        let mut versions: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for package in &self.packages {
            versions
                .entry(&package.name)
                .or_default()
                .extend(package.version.as_deref());
            if let Some(commit) = &package.commit {
                facts.set(Group::PackageSources.key(&package.name), commit.as_str());
            }
        }
        for (name, versions) in versions {
            let path = parent.key(name);
            match Vec::from_iter(versions).as_slice() {
                [] => facts.set_unknown(path, "the lock pins no version"),
                [version] => facts.set(path, *version),
                several => facts.set(path, Value::from(several)),
            }
        }
        facts
    }
}

/// A Python package's name as PEP 503 spells it.
pub fn normalise(name: &str) -> String {
    name.split(['-', '_', '.'])
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("-")
        .to_ascii_lowercase()
}

/// `text`, if it is a whole or abbreviated commit and not the name of a branch.
fn as_commit(text: &str) -> Option<String> {
    (text.len() >= 7 && text.bytes().all(|b| b.is_ascii_hexdigit()))
        .then(|| text.to_ascii_lowercase())
}
