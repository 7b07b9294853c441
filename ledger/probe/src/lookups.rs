//! What a Python looked for and did not find. A file that appears there later makes the run stale.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ledger_schemas::{FactKey, Facts, Group, Listing, Trace};

use crate::code::Sources;
use crate::digest::sha256_bytes;
use crate::files::is_data;
use crate::own_files::{entries, fact_name, file_name, is_first_party};

/// A longer listing is kept as a digest.
const MOST_NAMES: usize = 200;
/// The most missing files, and the most listings, that get a fact.
const MOST_ABSENT: usize = 200;
const MOST_LISTINGS: usize = 1000;

/// The files of a run, by which its listings are judged.
pub(crate) struct RunFiles<'a> {
    pub root: &'a Path,
    /// Its inputs and code.
    pub read: BTreeSet<&'a Path>,
    pub outputs: &'a [PathBuf],
    /// The folders that have a digest, which a new file changes already.
    pub digested: &'a [PathBuf],
}

/// `input.listed.FOLDER/PATTERN`: the names that matched, without the run's own outputs.
pub(crate) fn listed(listings: &[Listing], files: &RunFiles) -> Facts {
    let read_below: BTreeSet<&Path> = files
        .read
        .iter()
        .flat_map(|file| file.ancestors())
        .collect();
    let written_below: BTreeSet<&Path> = files
        .outputs
        .iter()
        .flat_map(|file| file.ancestors())
        .collect();
    let mut found: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for listing in listings {
        let folder = listing.folder.as_path();
        let is_digested = files
            .digested
            .iter()
            .any(|digested| folder.starts_with(digested));
        let has_inputs = listing
            .names
            .iter()
            .any(|name| read_below.contains(folder.join(name).as_path()));
        // A script lists its output folder to resume or to tidy up, and a library lists folders for its own ends.
        let holds_outputs = folder != files.root && written_below.contains(folder);
        let matters = has_inputs || (listing.by_user && !holds_outputs);
        if is_digested || !matters || !is_first_party(files.root, &folder.join("_")) {
            continue;
        }
        let is_short = listing.names.len() <= MOST_LISTINGS;
        let is_own = |name: &&str| {
            let path = folder.join(name);
            let is_output =
                written_below.contains(path.as_path()) && !read_below.contains(path.as_path());
            let is_ledgers =
                path == files.root.join("runs") || (is_short && !is_data(files.root, &path));
            !is_output && !is_ledgers && !["__pycache__", ".git"].contains(name)
        };
        let names = listing.names.iter().map(String::as_str).filter(is_own);
        let place = match fact_name(files.root, folder).as_str() {
            "." => listing.pattern.clone(),
            name => format!("{name}/{}", listing.pattern),
        };
        found.entry(place).or_insert_with(|| names.collect());
    }

    let mut facts = Facts::default();
    if found.len() > MOST_LISTINGS {
        let reason = format!(
            "the command listed {} folders; declare their parent with --input",
            found.len()
        );
        facts.set_unknown(Group::InputListed, reason);
        return facts;
    }
    for (place, mut names) in found {
        names.sort_unstable();
        let key = Group::InputListed.key(place);
        if names.len() <= MOST_NAMES {
            facts.set(key, names);
        } else {
            facts.set(key, sha256_bytes((names.join("\n") + "\n").as_bytes()));
        }
    }
    facts
}

/// `input.absent`, and the folders and names from which a new module could take the place of an imported one.
pub(crate) fn missing(root: &Path, trace: &Trace, sources: &Sources) -> Facts {
    let mut folders: Vec<&Path> = Vec::new();
    for folder in trace
        .interpreters
        .iter()
        .flat_map(|python| &python.search_path)
    {
        if !folders.contains(&folder.as_path())
            && is_first_party(root, &folder.join("_"))
            && folder.is_dir()
            && !is_installed(folder, trace)
        {
            folders.push(folder);
        }
    }
    let modules: Vec<BTreeSet<String>> = folders.iter().map(|folder| modules_in(folder)).collect();

    let mut absent: BTreeSet<PathBuf> = trace
        .absent
        .iter()
        .filter(|path| is_data(root, path))
        .cloned()
        .collect();
    let mut from_elsewhere = Vec::new();
    for name in trace.imports.iter().filter(|name| !name.starts_with('_')) {
        let Some(place) = modules.iter().position(|modules| modules.contains(name)) else {
            from_elsewhere.push(name.as_str());
            continue;
        };
        let has_run = sources.0.keys().any(|file| {
            file.with_extension("")
                .starts_with(folders[place].join(name))
        });
        for earlier in folders[..place].iter().filter(|_| has_run) {
            absent.insert(earlier.join(format!("{name}.py")));
            absent.insert(earlier.join(name).join("__init__.py"));
        }
    }

    let mut facts = Facts::default();
    if !absent.is_empty() {
        let names: Vec<String> = absent
            .iter()
            .take(MOST_ABSENT)
            .map(|path| fact_name(root, path))
            .collect();
        facts.set(FactKey::AbsentInputs, names);
    }
    if !folders.is_empty() && !from_elsewhere.is_empty() {
        let names: Vec<String> = folders
            .iter()
            .map(|folder| fact_name(root, folder))
            .collect();
        facts.set(FactKey::ImportFolders, names);
        facts.set(FactKey::ImportNames, from_elsewhere.join(" "));
    }
    facts
}

/// Whether `folder` is part of a Python that lies inside the project.
fn is_installed(folder: &Path, trace: &Trace) -> bool {
    trace
        .interpreters
        .iter()
        .any(|python| folder.starts_with(python.prefix.join("lib")))
}

/// The modules and regular packages directly in `folder`.
fn modules_in(folder: &Path) -> BTreeSet<String> {
    let mut modules = BTreeSet::new();
    for entry in entries(folder) {
        let name = file_name(&entry);
        match name.strip_suffix(".py") {
            Some(module) => modules.insert(module.to_owned()),
            None if !name.contains('.') && entry.join("__init__.py").exists() => {
                modules.insert(name.to_owned())
            }
            None => false,
        };
    }
    modules
}
