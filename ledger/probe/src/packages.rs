//! The packages of the Pythons that ran, read from their folders. No Python is started for this.
//!
//! Of several, `packages` is the one that has torch or another engine, and the rest are under `pythons`. A git or
//! editable install has its commit, followed by `+DIGEST` if it is outside the project and has edits. If no Python
//! reported, packages are unknown.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ledger_readers::locks::{Installed, normalise};
use ledger_schemas::{FactKey, Facts, Group, Interpreter};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::git;
use crate::own_files::import_roots_key;
use crate::own_files::{entries, fact_name, file_name, is_first_party};

/// Where a launcher is itself a Python, these tell the environment that did the work, the surest sign first.
const WORKING_PACKAGES: &[&str] = &[
    "torch",
    "jax",
    "llama-cpp-python",
    "mlx",
    "transformers",
    "numpy",
];

/// One Python's packages.
pub(crate) struct Environment<'a> {
    interpreter: &'a Interpreter,
    pub installed: Installed,
    /// The folder of each editable install.
    editable: BTreeMap<String, PathBuf>,
}

/// Each distinct environment, the one that did the work first.
pub(crate) fn environments<'a>(
    root: &Path,
    interpreters: &'a [Interpreter],
) -> Vec<Environment<'a>> {
    let mut environments: Vec<Environment> = Vec::new();
    for interpreter in interpreters {
        let same = |known: &Environment| {
            (&known.interpreter.prefix, &known.interpreter.version)
                == (&interpreter.prefix, &interpreter.version)
        };
        if !environments.iter().any(same) {
            environments.push(Environment::read(root, interpreter));
        }
    }
    // Launchers start before what they launch, so the later one wins a tie.
    environments.reverse();
    environments.sort_by_key(|environment| {
        let sign = WORKING_PACKAGES
            .iter()
            .position(|name| environment.installed.python.contains_key(*name));
        (
            sign.unwrap_or(usize::MAX),
            !environment.interpreter.prefix.starts_with(root),
        )
    });
    environments
}

/// The facts of the first of `environments`, and `pythons.N.*` for the rest.
pub(crate) fn facts(root: &Path, environments: &[Environment]) -> Facts {
    let mut facts = Facts::default();
    let Some((main, others)) = environments.split_first() else {
        return facts;
    };
    let mut set_all = |parent: FactKey, values: &BTreeMap<String, String>| {
        values
            .iter()
            .for_each(|(name, value)| facts.set(format!("{parent}.{name}"), value.as_str()));
    };
    set_all(Group::Packages.into(), &main.installed.python);
    set_all(Group::PackageSources.into(), &main.installed.commits);
    set_all(Group::Conda.into(), &main.installed.conda);
    set_all(Group::CondaBuilds.into(), &main.installed.conda_builds);
    for (number, other) in (2..).zip(others) {
        set_all(
            Group::Pythons.key(format!("{number}.packages")),
            &other.installed.python,
        );
    }
    for (number, other) in (2..).zip(others) {
        facts.set(
            Group::Pythons.key(format!("{number}.version")),
            other.interpreter.version.as_str(),
        );
    }
    facts.set(FactKey::PythonVersion, main.interpreter.version.as_str());
    facts.set(
        Group::Host.key("python"),
        main.interpreter.executable.to_string_lossy(),
    );
    for name in main.editable.keys().filter(|name| {
        !main.installed.commits.contains_key(*name) && !main.installed.own.contains(*name)
    }) {
        facts.set_unknown(
            Group::PackageSources.key(name),
            "it is an editable install with no commit",
        );
    }
    let import_roots = main.import_roots(root);
    if !import_roots.is_empty() {
        facts.set(import_roots_key(), import_roots);
    }
    facts
}

impl<'a> Environment<'a> {
    fn read(root: &Path, interpreter: &'a Interpreter) -> Self {
        let mut environment = Self {
            interpreter,
            installed: Installed::default(),
            editable: BTreeMap::new(),
        };
        for folder in &interpreter.search_path {
            let is_own = is_first_party(root, &folder.join("_"));
            for record in entries(folder) {
                // Python takes the first of a name on its path.
                if let Some((name, version)) = name_and_version(&record)
                    && !environment.installed.python.contains_key(&name)
                {
                    environment.read_source(root, &name, &record);
                    environment
                        .installed
                        .own
                        .extend(is_own.then(|| name.clone()));
                    environment.installed.python.insert(name, version);
                }
            }
        }
        for record in entries(&interpreter.prefix.join("conda-meta")) {
            let parts: Vec<&str> = file_name(&record).rsplitn(3, '-').collect();
            if let [build, version, name] = parts[..]
                && let Some(build) = build.strip_suffix(".json")
            {
                // The build alone may select a library, as it does MKL or OpenBLAS.
                environment
                    .installed
                    .conda_builds
                    .insert(name.to_owned(), build.to_owned());
                environment
                    .installed
                    .conda
                    .insert(name.to_owned(), version.to_owned());
            }
        }
        environment
    }

    /// Reads PEP 610's record of where a package came from.
    fn read_source(&mut self, root: &Path, name: &str, record: &Path) {
        let source = std::fs::read(record.join("direct_url.json")).ok();
        let Some(source) = source.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok())
        else {
            return;
        };
        let mut commit = source["vcs_info"]["commit_id"].as_str().map(str::to_owned);
        if source["dir_info"]["editable"] == true
            && let Some(folder) = source["url"].as_str().and_then(file_url)
        {
            // The project's own edits are in `code.files` and the patch.
            let is_own = is_first_party(root, &folder.join("_"));
            commit = git::revision(&folder, !is_own);
            self.installed.own.extend(is_own.then(|| name.to_owned()));
            self.editable.insert(name.to_owned(), folder);
        }
        self.installed
            .commits
            .extend(commit.map(|commit| (name.to_owned(), commit)));
    }

    fn import_roots(&self, root: &Path) -> Vec<String> {
        let own = self
            .editable
            .iter()
            .filter(|(name, _)| self.installed.own.contains(*name));
        let import_root = |(_, project): (_, &PathBuf)| {
            let mut on_path = self.interpreter.search_path.iter().rev();
            let added = on_path.find(|folder| {
                (*folder == project || folder.parent() == Some(project))
                    && is_first_party(root, &folder.join("_"))
            });
            let added = added.filter(|folder| {
                Some(*folder) != self.interpreter.search_path.first() || folder.ends_with("src")
            });
            fact_name(root, added.unwrap_or(project))
        };
        own.map(import_root).collect()
    }
}

/// The version of each package in the virtual environment at `prefix`.
pub fn installed_in(prefix: &Path) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::new();
    for python in entries(&prefix.join("lib")) {
        for record in entries(&python.join("site-packages")) {
            versions.extend(name_and_version(&record));
        }
    }
    versions
}

/// From the name of a `.dist-info` folder where that is exact, and else from the metadata.
fn name_and_version(record: &Path) -> Option<(String, String)> {
    let (stem, ending) = file_name(record)
        .rsplit_once('.')
        .filter(|(stem, _)| !stem.starts_with('~'))?;
    let metadata = match (ending, stem.split_once('-')) {
        ("dist-info", Some((name, version))) if !version.contains(['-', '_']) => {
            return Some((normalise(name), version.to_owned()));
        }
        ("dist-info", _) => record.join("METADATA"),
        ("egg-info", _) if record.is_dir() => record.join("PKG-INFO"),
        ("egg-info", _) => record.to_owned(),
        _ => return None,
    };
    let lines = BufReader::new(File::open(metadata).ok()?)
        .lines()
        .map_while(Result::ok);
    let headers: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |key| {
        headers
            .iter()
            .find_map(|line| line.strip_prefix(key))
            .map(str::trim)
    };
    Some((normalise(header("Name:")?), header("Version:")?.to_owned()))
}

fn file_url(url: &str) -> Option<PathBuf> {
    let bytes: Vec<u8> = percent_decode_str(url.strip_prefix("file://")?).collect();
    Some(OsStr::from_bytes(&bytes).into())
}
