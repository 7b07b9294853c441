//! The locks that are TOML or JSON: uv, Poetry, pylock, Cargo and Pipenv.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{Ecosystem, Lock, LockError, LockKind, Package, as_commit, normalise};
use toml::Value;

/// The fields of all four TOML formats that matter here. The lists of files, which are most of a lock, are skipped.
#[derive(Deserialize)]
struct Document {
    #[serde(default, alias = "packages")]
    package: Vec<Entry>,
    #[serde(rename = "lock-version")]
    lock_version: Option<Value>,
    #[serde(rename = "requires-python")]
    requires_python: Option<Value>,
    metadata: Option<toml::Table>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<String>,
    version: Option<String>,
    source: Option<Value>,
    vcs: Option<Value>,
    #[serde(alias = "markers")]
    marker: Option<Value>,
    #[serde(default)]
    optional: bool,
    groups: Option<Vec<String>>,
    dependencies: Option<Value>,
}

impl Entry {
    fn source(&self, key: &str) -> Option<&str> {
        self.source
            .as_ref()
            .or(self.vcs.as_ref())?
            .get(key)?
            .as_str()
    }

    fn commit(&self) -> Option<String> {
        let url = self
            .source("git")
            .or_else(|| self.source.as_ref()?.as_str());
        let in_url = url.and_then(|url| Some(url.rsplit_once('#')?.1));
        as_commit(
            in_url
                .or(self.source("resolved_reference"))
                .or(self.source("commit-id"))?,
        )
    }
}

pub(super) fn toml(text: &str) -> Result<Lock, LockError> {
    let document: Document = toml::from_str(text).map_err(|error| {
        let line = error.span().map_or(0, |span| {
            text.as_bytes()[..span.start.min(text.len())]
                .iter()
                .filter(|&&b| b == b'\n')
                .count()
        });
        LockError::Syntax(format!("line {}: {}", line + 1, error.message()))
    })?;
    let hashes_content = |metadata: &toml::Table| {
        metadata.contains_key("content-hash") || metadata.contains_key("content_hash")
    };
    let kind = match &document {
        Document {
            lock_version: Some(_),
            ..
        } => LockKind::Pylock,
        Document {
            requires_python: Some(_),
            ..
        } => LockKind::Uv,
        Document {
            metadata: Some(metadata),
            ..
        } if hashes_content(metadata) => LockKind::Poetry,
        _ if text.contains("\npython-versions") => {
            return Err(LockError::Syntax("it ends before its [metadata]".into()));
        }
        _ => LockKind::Cargo,
    };
    let needed = if kind == LockKind::Uv {
        always_needed(&document.package)
    } else {
        BTreeSet::new()
    };
    let package = |(index, entry): (usize, &Entry)| {
        let name = entry.name.as_deref().ok_or(LockError::Entry {
            number: index + 1,
            field: "name",
        })?;
        let package = Package {
            commit: entry.commit(),
            ..Package::python(name, entry.version.as_deref())
        };
        let plain = entry.marker.is_none() && !entry.optional;
        Ok(match kind {
            LockKind::Cargo => Package {
                name: name.to_owned(),
                ecosystem: Ecosystem::Cargo,
                ..package
            },
            LockKind::Uv => Package {
                required: needed.contains(name),
                ..package
            },
            // Before it wrote groups, Poetry did not write markers either.
            LockKind::Poetry => Package {
                required: plain && entry.groups.iter().flatten().any(|group| group == "main"),
                ..package
            },
            _ => Package {
                required: plain,
                ..package
            },
        })
    };
    Ok(Lock {
        kind,
        packages: document
            .package
            .iter()
            .enumerate()
            .map(package)
            .collect::<Result<_, _>>()?,
        complete: true,
    })
}

/// What the project of a uv lock depends on under no marker, extra or group. Empty for a workspace of several.
fn always_needed(entries: &[Entry]) -> BTreeSet<&str> {
    let mut by_name: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        by_name
            .entry(entry.name.as_deref().unwrap_or_default())
            .or_default()
            .push(entry);
    }
    let mut pending: Vec<&Entry> = entries
        .iter()
        .filter(|entry| {
            entry
                .source("editable")
                .or(entry.source("virtual"))
                .is_some()
        })
        .collect();
    let mut needed = BTreeSet::new();
    if pending.len() > 1 {
        return needed;
    }
    while let Some(entry) = pending.pop() {
        let dependencies = entry
            .dependencies
            .iter()
            .filter_map(Value::as_array)
            .flatten();
        for name in dependencies
            .filter(|on| on.get("marker").is_none())
            .filter_map(|on| on.get("name")?.as_str())
        {
            if needed.insert(name)
                && let Some([only]) = by_name.get(name).map(Vec::as_slice)
            {
                pending.push(only);
            }
        }
    }
    needed
}

pub(super) fn pipfile(text: &str) -> Result<Lock, LockError> {
    let sections: serde_json::Map<String, serde_json::Value> =
        serde_json::from_str(text).map_err(|error| LockError::Syntax(error.to_string()))?;
    let mut packages = Vec::new();
    for (section, entries) in sections.iter().filter(|(section, _)| *section != "_meta") {
        packages.extend(
            entries
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, entry)| Package {
                    name: normalise(name),
                    version: entry["version"]
                        .as_str()
                        .and_then(|version| version.strip_prefix("=="))
                        .map(str::to_owned),
                    commit: entry["ref"].as_str().and_then(as_commit),
                    required: section == "default" && entry.get("markers").is_none(),
                    ..Package::default()
                }),
        );
    }
    Ok(Lock {
        kind: LockKind::Pipfile,
        packages,
        complete: true,
    })
}
