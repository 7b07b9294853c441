//! What differs between the setups of two runs, as changes that can each be made alone.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use ledger_probe::git::Worktree;
use ledger_readers::secrets::Redactor;
use ledger_schemas::{Change, Classes, Fact, FactKey, Group, Recipe, Run};
use serde_json::{Value, json};

use super::arguments::{self, Slot};
use crate::rerun::{Setup, move_paths};
use crate::shell::shell_words;
use crate::sync::Packages;

/// The report gives the diff of a file up to this size.
const LARGEST_DIFFED: u64 = 1 << 20;

/// One thing that a trial can take from B.
#[derive(Debug)]
pub(super) enum Edit {
    /// The file at this path from the repository's root.
    File(PathBuf),
    Variable(String),
    /// The slot at this index.
    Argument(usize),
    /// The row of [`SETTINGS`] at this index.
    Setting(usize),
    Package(String),
    Python,
}

/// A flag of `record`: the fact that names it, its value, and how one recipe takes it from another.
struct Setting {
    key: fn() -> FactKey,
    value: fn(&Recipe) -> Value,
    take: fn(&mut Recipe, &Recipe),
}

const SETTINGS: [Setting; 6] = [
    Setting {
        key: || FactKey::Seed,
        value: |recipe| json!(recipe.seed),
        take: |ours, theirs| ours.seed = theirs.seed,
    },
    Setting {
        key: || FactKey::Mode,
        value: |recipe| json!(recipe.mode),
        take: |ours, theirs| ours.mode = theirs.mode,
    },
    Setting {
        key: || Group::Settings.key("folder"),
        value: |recipe| json!(recipe.folder),
        take: |ours, theirs| ours.folder.clone_from(&theirs.folder),
    },
    Setting {
        key: || Group::Settings.key("endpoint"),
        value: |recipe| json!(recipe.endpoint),
        take: |ours, theirs| ours.endpoint.clone_from(&theirs.endpoint),
    },
    Setting {
        key: || Group::Settings.key("logprobs"),
        value: |recipe| json!(recipe.logprobs),
        take: |ours, theirs| ours.logprobs = theirs.logprobs,
    },
    Setting {
        key: || Group::Settings.key("capture"),
        value: |recipe| json!(recipe.capture),
        take: |ours, theirs| ours.capture = theirs.capture,
    },
];

/// The changes from A to B. Those that a run was seen to use come first.
pub(super) struct Changes {
    pub edits: Vec<Edit>,
    /// Each edit as the report shows it.
    pub shown: Vec<Change>,
    /// How many come before the files that neither run was seen to use.
    pub likely: usize,
    /// A's and B's, both with their paths into A's project.
    setups: [Setup; 2],
    slots: Vec<Slot>,
}

impl Changes {
    /// The changes between two runs, whose `trees` have been restored. Packages count if they are given.
    pub fn between(
        runs: [&Run; 2],
        setups: [Setup; 2],
        trees: [&Worktree; 2],
        packages: Option<[&Packages; 2]>,
        classes: &Classes,
    ) -> io::Result<Self> {
        let [a, mut b] = setups;
        relocate(&mut b.recipe, &a.recipe.root);
        let mut changes = Self {
            edits: Vec::new(),
            shown: Vec::new(),
            likely: 0,
            slots: arguments::line_up(&a.recipe.command, &b.recipe.command),
            setups: [a, b],
        };
        let mut found = changes.of_recipes();
        found.extend(packages.map(of_packages).unwrap_or_default());
        let mut unused = Vec::new();
        for path in trees[0].differences(trees[1])? {
            let (is_used, file) = of_file(path, runs, trees);
            if is_used { &mut found } else { &mut unused }.push(file);
        }
        changes.likely = found.len();

        for found in found.into_iter().chain(unused) {
            let [a, b] = found.values;
            changes.edits.push(found.edit);
            changes.shown.push(Change {
                class: classes.of(&found.key),
                path: found.key.into(),
                a,
                b,
                diff: found.diff,
            });
        }
        Ok(changes)
    }

    fn of_recipes(&self) -> Vec<Found> {
        let mut all = Vec::new();
        let recipes = [&self.setups[0].recipe, &self.setups[1].recipe];
        for (index, setting) in SETTINGS.iter().enumerate() {
            let values = recipes.map(setting.value);
            all.push(Found::new(Edit::Setting(index), (setting.key)(), values));
        }
        for (index, slot) in self.slots.iter().enumerate() {
            let shown =
                |words: &Vec<String>| json!((!words.is_empty()).then(|| shell_words(words)));
            let values = slot.each_ref().map(shown);
            all.push(Found::new(Edit::Argument(index), FactKey::Command, values));
        }
        let names: BTreeSet<&String> = recipes.iter().flat_map(|of| of.variables.keys()).collect();
        for name in names {
            // What one run never read is not known to have changed.
            if self.setups.iter().all(|setup| setup.restores(name)) {
                let values = recipes.map(|recipe| json!(recipe.variables.get(name)));
                let key = Group::Variables.key(name);
                all.push(Found::new(Edit::Variable(name.clone()), key, values));
            }
        }
        all.retain(|found| found.values[0] != found.values[1]);
        all
    }

    /// A's setup, with those of `edits` that are not files or packages.
    pub fn setup(&self, edits: &[&Edit]) -> Setup {
        let [a, b] = &self.setups;
        let mut setup = a.clone();
        for name in b.read.difference(&a.read) {
            setup.read.insert(name.clone());
            take_variable(&mut setup.recipe, &b.recipe, name);
        }
        let mut sides = vec![0; self.slots.len()];
        for edit in edits {
            match edit {
                Edit::Variable(name) => take_variable(&mut setup.recipe, &b.recipe, name),
                Edit::Argument(slot) => sides[*slot] = 1,
                Edit::Setting(row) => (SETTINGS[*row].take)(&mut setup.recipe, &b.recipe),
                Edit::File(_) | Edit::Package(_) | Edit::Python => {}
            }
        }
        let words = self.slots.iter().zip(sides);
        let recipe = &mut setup.recipe;
        recipe.command = words.flat_map(|(slot, side)| slot[side].clone()).collect();

        // A trial may write to either run's files.
        for (ours, theirs) in [
            (&mut recipe.outputs, &b.recipe.outputs),
            (&mut recipe.readouts, &b.recipe.readouts),
        ] {
            for name in theirs {
                if !ours.contains(name) {
                    ours.push(name.clone());
                }
            }
        }
        setup
    }
}

/// A change before it has its class.
struct Found {
    edit: Edit,
    key: FactKey,
    values: [Value; 2],
    diff: Option<String>,
}

impl Found {
    fn new(edit: Edit, key: FactKey, values: [Value; 2]) -> Self {
        Self {
            edit,
            key,
            values,
            diff: None,
        }
    }
}

fn take_variable(ours: &mut Recipe, theirs: &Recipe, name: &str) {
    match theirs.variables.get(name) {
        Some(value) => ours.variables.insert(name.to_owned(), value.clone()),
        None => ours.variables.remove(name),
    };
}

/// Makes the paths in `recipe` lead into the project at `root`, so that another checkout is no change.
fn relocate(recipe: &mut Recipe, root: &str) {
    let recorded_root = std::mem::replace(&mut recipe.root, root.to_owned());
    let lists = [
        &mut recipe.command,
        &mut recipe.outputs,
        &mut recipe.readouts,
    ];
    let texts = lists.into_iter().flatten();
    for text in texts.chain(recipe.variables.values_mut()) {
        *text = move_paths(text, &recorded_root, Path::new(root));
    }
}

fn of_packages(sides: [&Packages; 2]) -> Vec<Found> {
    let pythons = sides.map(|side| json!(side.python));
    let mut all = vec![Found::new(Edit::Python, FactKey::PythonVersion, pythons)];
    let names: BTreeSet<&String> = sides.iter().flat_map(|side| side.pins.keys()).collect();
    for name in names {
        let values = sides.map(|side| json!(side.pins.get(name).map(ToString::to_string)));
        let key = Group::Packages.key(name);
        all.push(Found::new(Edit::Package(name.clone()), key, values));
    }
    all.retain(|found| found.values[0] != found.values[1]);
    all
}

/// The change of the file at `path`, and whether either run was seen to use that file.
fn of_file(path: PathBuf, runs: [&Run; 2], trees: [&Worktree; 2]) -> (bool, Found) {
    let files = trees.map(|tree| tree.repository().join(&path));
    let name = ledger_probe::fact_name(trees[0].path(), &files[0]);
    let is_recorded = |key: &FactKey| {
        let has_it = |run: &&Run| !matches!(run.manifest.facts.get(key), Fact::Absent);
        runs.iter().any(has_it)
    };
    let [as_code, as_input] = [Group::CodeFiles, Group::InputFiles].map(|group| group.key(&name));
    let (is_used, key) = if is_recorded(&as_code) {
        (true, as_code)
    } else if is_recorded(&as_input) {
        (true, as_input)
    } else if files.iter().any(|file| ledger_probe::is_script(file)) {
        (false, as_code)
    } else {
        (false, as_input)
    };
    let found = Found {
        diff: diff(&name, &files, runs, &key),
        ..Found::new(
            Edit::File(path),
            key,
            files.each_ref().map(|file| state(file)),
        )
    };
    (is_used, found)
}

/// A file's digest, or where a link to a folder leads; null if nothing is there.
fn state(file: &Path) -> Value {
    match ledger_probe::sha256_file(file, &ledger_schemas::Silent) {
        Ok(digest) => digest.into(),
        Err(_) => json!(file.read_link().ok().map(|to| to.display().to_string())),
    }
}

/// The diff of a small text file. One that git ignores may be private, and gets none.
fn diff(name: &str, files: &[PathBuf; 2], runs: [&Run; 2], key: &FactKey) -> Option<String> {
    let redactor = Redactor::from_environment();
    let mut texts = [String::new(), String::new()];
    for ((file, run), text) in files.iter().zip(runs).zip(&mut texts) {
        let Ok(about) = file.metadata() else {
            continue;
        };
        if let Some(recorded) = run.texts.get(&key.to_string()) {
            text.clone_from(recorded);
        } else if about.len() <= LARGEST_DIFFED && ledger_probe::git::tracks(file) {
            let content = std::fs::read_to_string(file).ok()?;
            *text = redactor.source(&content).into_owned();
        } else {
            return None;
        }
    }
    ledger_verify::facts::text_diff(name, &texts[0], &texts[1])
}
