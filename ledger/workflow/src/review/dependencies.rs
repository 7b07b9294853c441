//! What a run depends on in its repository, as its facts tell.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ledger_schemas::{
    Fact, FactKey, Facts, Group, PRODUCER_RECORD, Recipe, Relation, Run, matches_pattern,
};
use serde_json::Value;

use super::paths;
use super::snapshot::Files;

/// The notes by which `record` says that Python ran where its hook could not see.
const UNSEEN_PYTHON: [&str; 2] = ["no-hook", "python-unwatched"];
/// Stands for the files that such a Python may have used, so that `unwatched` can name them.
pub(super) const ANY_PYTHON_FILE: &str = "*.py";
/// How the names of files of weights end.
const WEIGHTS: [&str; 3] = [".safetensors", ".gguf", ".bin"];

/// Each path starts at the project's root. What lies outside the repository, or is unwatched, is left out.
#[derive(Debug, Default)]
pub(super) struct Dependencies {
    /// The files and folders that the run hashed, each with the digests by which it may be known. None means unknown.
    pub hashed: BTreeMap<String, Vec<String>>,
    /// The folders in which a new file would have been seen.
    pub listings: Vec<Listing>,
    /// The folders that were declared as inputs, and hashed file by file.
    pub declared_folders: Vec<String>,
    /// Files that were not there, and that would have been used if they had been.
    pub absent: BTreeSet<String>,
    /// The folders on Python's search path.
    pub import_folders: Vec<String>,
    /// The modules that were looked for in those folders, and not found there.
    pub imports: BTreeSet<String>,
    /// The folders in which lock files were looked for.
    pub lock_folders: BTreeSet<String>,
    /// What the run wrote: files, or folders with all below them.
    pub outputs: BTreeSet<String>,
    /// What the recorder should have seen and did not, as patterns.
    pub unseen: Vec<String>,
    /// Whether the user named its Python sources with `--input`, so that the hook was not needed to find them.
    declares_python: bool,
    /// Whether it hashed a source file.
    pub has_code: bool,
    /// Whether it hashed an input or a model.
    has_data: bool,
    /// Whether the Python hook told which files were used.
    pub was_traced: bool,
}

/// The names in a folder that matched a pattern.
#[derive(Debug)]
pub(super) struct Listing {
    pub folder: String,
    /// `*` matches any text. With a slash at its end, it matches folders alone.
    pub pattern: String,
    pub names: Names,
}

/// What a listing found.
#[derive(Debug)]
pub(super) enum Names {
    Each(BTreeSet<String>),
    /// There were too many to keep: the digest of the names, each on a line.
    Digest(String),
}

impl Listing {
    /// Whether `name` matches. As in a glob, `*.txt` matches no hidden file.
    pub fn matches(&self, name: &str) -> bool {
        let pattern = self.pattern.trim_end_matches('/');
        let may_be_hidden = self.pattern == "*" || pattern.starts_with('.');
        matches_pattern(pattern, name) && (may_be_hidden || !name.starts_with('.'))
    }

    pub fn is_of_folders(&self) -> bool {
        self.pattern.ends_with('/')
    }
}

/// Whether `run` is linked to another by `relation`.
pub(super) fn has_link(run: &Run, relation: Relation) -> bool {
    run.manifest
        .links
        .iter()
        .any(|link| link.relation == relation)
}

impl Dependencies {
    pub fn of(run: &Run, files: &dyn Files, unwatched: &[String]) -> Self {
        let mut all = Self::default();
        let facts = &run.manifest.facts;
        let is_watched = |path: &str| files.covers(path) && !is_unwatched(unwatched, path);
        for (kind, path, digest) in hashed_files(run) {
            if !is_watched(&path) {
                continue;
            }
            all.has_code |= kind == Kind::Code;
            all.has_data |= kind == Kind::Data;
            let as_git_stores_it = digest.and(facts.text(Group::GitStored.key(&path)));
            let digests = all.hashed.entry(paths::join("", &path)).or_default();
            digests.extend(
                digest
                    .into_iter()
                    .chain(as_git_stores_it)
                    .map(str::to_owned),
            );
        }
        all.was_traced = facts.value(FactKey::PythonVersion).is_some();
        if let Some(recipe) = &run.manifest.recipe {
            all.add_declared(recipe, files);
        }
        if run.manifest.producer == PRODUCER_RECORD {
            all.add_searches(run, files);
            all.absent.retain(|path| is_watched(path));
        }
        if !run.manifest.imported {
            all.unseen = unseen(run);
            let is_settled = |pattern: &str| {
                is_unwatched(unwatched, pattern)
                    || pattern == ANY_PYTHON_FILE && all.declares_python
            };
            all.unseen.retain(|pattern| !is_settled(pattern));
        }
        all
    }

    /// Adds the folders and outputs that the flags of `record` named.
    fn add_declared(&mut self, recipe: &Recipe, files: &dyn Files) {
        let from_root = |name: &String| match Path::new(name).strip_prefix(&recipe.root) {
            Ok(within) => Some(paths::join("", within.to_str()?)),
            Err(_) if name.starts_with('/') => None,
            Err(_) => Some(paths::join(&recipe.folder, name)),
        };
        for input in recipe.inputs.iter().filter_map(from_root) {
            self.declares_python |= self
                .hashed
                .keys()
                .any(|path| path.ends_with(".py") && paths::is_within(&input, path));
            let is_file_in_it = |path: &String| *path != input && paths::is_within(&input, path);
            if files.covers(&input) && self.hashed.keys().any(is_file_in_it) {
                self.declared_folders.push(input);
            }
        }
        self.outputs.extend(
            recipe
                .outputs
                .iter()
                .chain(&recipe.readouts)
                .filter_map(from_root),
        );
    }

    /// Adds the places where the command or the recorder looked for files.
    fn add_searches(&mut self, run: &Run, files: &dyn Files) {
        let facts = &run.manifest.facts;
        for (path, _) in facts
            .under(Group::OutputFiles)
            .chain(facts.under(Group::Output.key("folders")))
        {
            self.outputs.insert(path.to_owned());
        }
        self.listings = facts
            .under(Group::InputListed)
            .filter_map(listing)
            .collect();
        self.listings
            .retain(|listing| files.covers(&listing.folder));
        self.absent
            .extend(strings(facts.value(FactKey::AbsentInputs)));

        let folders = strings(facts.value(FactKey::ImportFolders));
        self.import_folders = folders.map(|folder| paths::join("", &folder)).collect();
        self.import_folders.retain(|folder| files.covers(folder));
        let names = facts.text(FactKey::ImportNames).unwrap_or_default();
        self.imports = names.split_whitespace().map(str::to_owned).collect();
        // Python takes a package before a module of the same name.
        for (path, _) in facts.under(Group::CodeFiles) {
            let Some(module) = path.strip_suffix(".py") else {
                continue;
            };
            let (folder, name) = paths::split(module);
            let has_namesake =
                files.covers(path) && files.names_in(folder).iter().any(|found| found == name);
            if !has_namesake || !is_started_by_path(facts, path, files) {
                self.absent.insert(format!("{module}/__init__.py"));
            }
        }

        let working_folder = run
            .manifest
            .recipe
            .as_ref()
            .map(|recipe| recipe.folder.as_str());
        let runner = facts
            .text(FactKey::Runner)
            .filter(|runner| is_script(facts, runner));
        let starts = working_folder
            .into_iter()
            .chain(runner.map(|runner| paths::split(runner).0));
        if !matches!(facts.get(Group::Locks), Fact::Unknown(_)) {
            let inside = starts.filter(|folder| !paths::leaves_root(folder));
            self.lock_folders = inside
                .flat_map(paths::ancestors)
                .map(str::to_owned)
                .collect();
        }
    }

    /// Whether the run could show what the project's files do, unlike a file of scores or a replay of old tokens.
    pub fn is_of_the_tree(&self, run: &Run) -> bool {
        let manifest = &run.manifest;
        let is_foreign = manifest.imported && manifest.recipe.is_none();
        !is_foreign
            && !has_link(run, Relation::Replays)
            && (self.has_code || self.has_data || self.was_traced)
    }

    pub fn is_output(&self, path: &str) -> bool {
        paths::ancestors(path).any(|above| self.outputs.contains(above))
    }

    /// Whether `path` is an output, or a folder that got outputs and gave no input. A listing leaves those out.
    pub fn is_for_output(&self, path: &str) -> bool {
        let is_below = |other: &String| paths::is_within(path, other);
        let has_output = self
            .outputs
            .range(format!("{path}/")..)
            .next()
            .is_some_and(is_below);
        self.is_output(path) || has_output && !self.hashed.keys().any(is_below)
    }

    /// Whether `path`, or a folder above it, was hashed.
    pub fn is_hashed(&self, path: &str) -> bool {
        paths::ancestors(path).any(|above| self.hashed.contains_key(above))
    }

    /// Whether the run says anything about `path`: what it held, or that it was not there.
    pub fn concern(&self, path: &str) -> bool {
        let (folder, name) = paths::split(path);
        self.is_hashed(path)
            || self.absent.contains(path)
            || self
                .declared_folders
                .iter()
                .any(|declared| paths::is_within(declared, path))
            || self
                .listings
                .iter()
                .any(|listing| listing.folder == folder && listing.matches(name))
            || self.lock_folders.contains(folder) && ledger_probe::is_lock_name(name)
    }
}

pub(super) fn is_unwatched(unwatched: &[String], path: &str) -> bool {
    unwatched
        .iter()
        .any(|pattern| matches_pattern(pattern, path))
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Code,
    Data,
    Lock,
}

/// Each file that `run` used, with its digest if that is known.
fn hashed_files(run: &Run) -> Vec<(Kind, String, Option<&str>)> {
    let facts = &run.manifest.facts;
    let seen = facts
        .seen()
        .filter_map(|(fact, digest)| Some((fact, Some(digest.as_str()?))));
    let unknown = facts.unknown().map(|(fact, _)| (fact, None));
    let mut files = Vec::new();
    for (fact, digest) in seen.chain(unknown) {
        files.extend(file_of(facts, fact).map(|(kind, path)| (kind, path, digest)));
    }
    // Of runners that are not source files, only one in a folder can be the project's: the others are found on PATH.
    if let Some(runner) = facts.text(FactKey::Runner)
        && runner.contains('/')
        && !run.manifest.imported
    {
        files.push((
            Kind::Code,
            runner.to_owned(),
            facts.text(FactKey::RunnerDigest),
        ));
    }
    files
}

/// The file whose digest `fact` holds, if it is such a fact.
fn file_of(facts: &Facts, fact: &str) -> Option<(Kind, String)> {
    if let Some(path) = Group::CodeFiles.member(fact) {
        return Some((Kind::Code, path.to_owned()));
    }
    if let Some(path) = Group::InputFiles
        .member(fact)
        .or(Group::InputFolders.member(fact))
    {
        return Some((Kind::Data, path.to_owned()));
    }
    if let Some(rest) = Group::Locks.member(fact) {
        return Some((Kind::Lock, rest.strip_suffix(".sha256")?.to_owned()));
    }
    Some((Kind::Data, model_file(facts, fact)?))
}

/// The path of the file behind a fact such as `model.files.config.json`, if the model lay in the project.
fn model_file(facts: &Facts, fact: &str) -> Option<String> {
    let (model, name) = fact
        .split_once(".files.")
        .filter(|(model, _)| FactKey::parse(model).general().is_in(Group::Model))?;
    let id = Path::new(facts.text(format!("{model}.id"))?);
    let place = Path::new(facts.text(format!("{model}.path"))?);
    if !place.ends_with(id) || facts.value(format!("{model}.revision")).is_some() {
        return None;
    }
    // The files of a tokenizer from elsewhere are listed with the model's, and cannot be told from them here.
    let has_other_tokenizer = facts.value(format!("{model}.tokenizer.id")).is_some();
    let is_weights = name == "config.json" || WEIGHTS.iter().any(|ending| name.ends_with(ending));
    if has_other_tokenizer && !is_weights {
        return None;
    }
    let is_one_file = id.extension().is_some_and(|ending| ending == "gguf");
    let path = if is_one_file {
        id.with_file_name(name)
    } else {
        id.join(name)
    };
    Some(path.to_string_lossy().into_owned())
}

/// Whether `runner` is a script that the command named, beside which the recorder looked for locks.
fn is_script(facts: &Facts, runner: &str) -> bool {
    let name = paths::split(runner).1;
    strings(facts.value(FactKey::Command)).any(|word| paths::split(&word).1 == name)
        && facts.value(Group::CodeFiles.key(runner)).is_some()
}

/// Whether the Python file at `path` is started as a script and not imported, so that no package can take its place.
fn is_started_by_path(facts: &Facts, path: &str, files: &dyn Files) -> bool {
    let name = paths::split(path).1;
    let is_word_of = |line: &str| {
        line.split(|c: char| c.is_whitespace() || "/\"';&|()".contains(c))
            .any(|word| word == name)
    };
    let starts_it = |(source, _): (&str, _)| {
        let text = files
            .covers(source)
            .then(|| files.text(source))
            .flatten()
            .unwrap_or_default();
        let mut code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        // In Python, only a string that ends in the name can start it. A docstring may well mention it.
        let ends_string = |line: &str| {
            ['"', '\'']
                .iter()
                .any(|quote| line.contains(&format!("{name}{quote}")))
        };
        code.any(|line| is_word_of(line) && (!source.ends_with(".py") || ends_string(line)))
    };
    strings(facts.value(FactKey::Command)).any(|argument| is_word_of(&argument))
        || facts
            .under(Group::CodeFiles)
            .filter(|(source, _)| *source != path)
            .any(starts_it)
}

fn listing((path, found): (&str, &Value)) -> Option<Listing> {
    let (folder, name) = paths::split(path.trim_end_matches('/'));
    let names = match found {
        Value::String(digest) => Names::Digest(digest.clone()),
        Value::Array(_) => Names::Each(strings(Some(found)).collect()),
        _ => return None,
    };
    Some(Listing {
        folder: folder.to_owned(),
        pattern: if path.ends_with('/') {
            format!("{name}/")
        } else {
            name.to_owned()
        },
        names,
    })
}

/// The kinds of file that a recorder failed to look at.
fn unseen(run: &Run) -> Vec<String> {
    let mut patterns = Vec::new();
    for probe in [
        Group::CodeFiles,
        Group::InputFiles,
        Group::InputListed,
        Group::Locks,
    ] {
        if matches!(run.manifest.facts.get(probe), Fact::Unknown(_)) {
            patterns.push(format!("{probe}.*"));
        }
    }
    let listings = run
        .manifest
        .facts
        .unknown()
        .filter_map(|(fact, _)| Group::InputListed.member(fact));
    patterns.extend(listings.map(str::to_owned));
    if run
        .manifest
        .notes
        .iter()
        .any(|note| UNSEEN_PYTHON.contains(&note.id.as_str()))
    {
        patterns.push(ANY_PYTHON_FILE.to_owned());
    }
    patterns
}

/// The strings of a list.
pub(super) fn strings(list: Option<&Value>) -> impl Iterator<Item = String> {
    let items = list.and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned)
}
