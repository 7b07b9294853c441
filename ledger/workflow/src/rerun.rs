//! `rerun`: the recorded command again, in its restored tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use ledger_probe::git::{self, Worktree};
use ledger_readers::secrets;
use ledger_schemas::{FactKey, Finding, Group, Link, Progress, Recipe, Relation, Report, Run};
use ledger_verify::{Options, compare};

use crate::record::{self, Recorded, Recorder, Request, Site, own_runs};
use crate::{Error, Project};

/// These say where things are on a machine, so a rerun takes them from the present one.
const OF_THE_MACHINE: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
];

/// Why a run cannot be run again.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum RerunError {
    #[error(transparent)]
    Project(#[from] Error),
    #[error(
        "{0} has no command to run: only `ledger record` keeps one. `ledger replay` scores a run's tokens again"
    )]
    NoCommand(String),
    #[error("{run} held secrets, which were not stored; set {} and try again", .names.join(", "))]
    NeedsSecrets { run: String, names: Vec<String> },
    #[error(
        "{run} was made in a dirty tree, and its patch is not here: it was redacted, or kept out of git for being private or large"
    )]
    PatchWithheld { run: String },
    #[error("{run} names the working folder {folder:?}, which is outside its project")]
    FolderOutside { run: String, folder: String },
    #[error("cannot restore the tree of {run}: {source}")]
    Restore {
        run: String,
        source: git::RestoreError,
    },
}

/// A rerun that is ready to be shown to the user, and then run.
#[derive(Debug)]
pub struct Plan<'a> {
    original: &'a Run,
    /// As stored, so still redacted.
    stored: &'a Recipe,
    /// With its secrets.
    recipe: Recipe,
    patch: Option<String>,
}

impl<'a> Plan<'a> {
    /// Checks that `original` can be run again, and takes its secrets from the present environment.
    pub fn new(original: &'a Run) -> Result<Self, RerunError> {
        let run = || original.label.clone();
        let stored = original
            .manifest
            .recipe
            .as_ref()
            .filter(|recipe| !recipe.command.is_empty());
        let stored = stored.ok_or_else(|| RerunError::NoCommand(run()))?;
        if !Path::new(&stored.folder)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(RerunError::FolderOutside {
                run: run(),
                folder: stored.folder.clone(),
            });
        }
        let (mut recipe, mut patch) = (
            stored.clone(),
            original.texts.get(&FactKey::GitPatch.to_string()).cloned(),
        );
        if original.texts.is_empty() && original.manifest.facts.text(FactKey::GitPatch).is_some() {
            return Err(RerunError::PatchWithheld { run: run() });
        }

        let mut names = BTreeSet::new();
        let texts = recipe
            .command
            .iter_mut()
            .chain(recipe.variables.values_mut());
        for text in texts.chain(&mut recipe.endpoint).chain(&mut patch) {
            match secrets::restore(text, |name| std::env::var(name).ok()) {
                Ok(restored) => *text = restored,
                Err(needed) => names.extend(needed),
            }
        }
        if !names.is_empty() {
            return Err(RerunError::NeedsSecrets {
                run: run(),
                names: names.into_iter().collect(),
            });
        }
        Ok(Self {
            original,
            stored,
            recipe,
            patch,
        })
    }

    /// Whether this user recorded the run on this machine. Any other run's command is a stranger's code.
    pub fn is_own(&self) -> bool {
        self.original.id.as_ref().is_some_and(own_runs::contains)
    }

    /// The variables and command as a shell would take them, with the secrets still left out.
    pub fn command_line(&self) -> String {
        let quote =
            |word: &str| shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into);
        let variables = self
            .stored
            .variables
            .iter()
            .filter(|(name, _)| is_restored(self.original, name));
        let variables = variables.map(|(name, value)| format!("{}={}", quote(name), quote(value)));
        variables
            .chain(self.stored.command.iter().map(|word| quote(word)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Runs and records the command in a scratch tree, and compares the new run with the original.
    pub fn run(
        &self,
        project: &Project,
        out: Option<PathBuf>,
        options: &Options<'_>,
        progress: &dyn Progress,
    ) -> Result<(Recorded, Report), RerunError> {
        let original = self.original;
        let tree =
            git::restore(project.root(), original, self.patch.as_deref()).map_err(|source| {
                RerunError::Restore {
                    run: original.label.clone(),
                    source,
                }
            })?;
        let (root, folder) = (
            tree.path().to_owned(),
            tree.path().join(&self.recipe.folder),
        );
        std::fs::create_dir_all(&folder)
            .map_err(Error::io(format!("create {}", folder.display())))?;

        let moved = |text: &String| move_paths(text, &self.recipe.root, &root);
        let all_moved = |texts: &[String]| texts.iter().map(moved).collect::<Vec<_>>();
        let recipe = Recipe {
            inputs: all_moved(&self.recipe.inputs),
            outputs: all_moved(&self.recipe.outputs),
            readouts: all_moved(&self.recipe.readouts),
            ..self.recipe.clone()
        };
        let command = self
            .recipe
            .command
            .iter()
            .map(|word| moved(word).into())
            .collect();
        let request = Request {
            name: None,
            command,
            recipe,
            out,
        };

        let variables = self.variables(&tree, &folder, &moved);
        let pinned = record::pinned_by(&original.manifest.facts);
        let site = Site {
            root,
            folder,
            variables,
            pinned,
            stdout_to_stderr: true,
        };

        let mut draft = record::draft(original.manifest.name.clone(), self.stored.clone());
        draft.manifest.shard.clone_from(&original.manifest.shard);
        draft
            .manifest
            .links
            .extend(original.id.clone().map(|run| Link {
                relation: Relation::Reruns,
                run,
            }));
        draft.manifest.notes.extend(
            tree.notes()
                .iter()
                .map(|note| Finding::warning("not-restored", note)),
        );
        let recorded = Recorder::new(project, &request, &site, progress)
            .run(draft, |run| carry_over(original, run))?;
        let report = compare(original, &recorded.run, options);
        Ok((recorded, report))
    }

    /// What turns the present environment into the recorded one, in `tree`.
    fn variables(
        &self,
        tree: &Worktree,
        folder: &Path,
        moved: &dyn Fn(&String) -> String,
    ) -> BTreeMap<String, Option<String>> {
        let mut variables: BTreeMap<_, _> = ledger_probe::variables()
            .into_keys()
            .map(|name| (name, None))
            .collect();
        for name in ledger_probe::variables_read(&self.original.manifest.facts) {
            variables.insert(name.to_owned(), None);
        }
        variables.extend(
            self.recipe
                .variables
                .iter()
                .map(|(name, value)| (name.clone(), Some(moved(value)))),
        );
        variables.retain(|name, _| is_restored(self.original, name));
        let python_path = variables
            .get("PYTHONPATH")
            .cloned()
            .unwrap_or_else(|| std::env::var("PYTHONPATH").ok());
        let import_roots = tree
            .import_roots()
            .iter()
            .map(|root| root.display().to_string());
        let entries = python_path.iter().map(moved).chain(import_roots);
        variables.insert(
            "PYTHONPATH".to_owned(),
            entries.reduce(|all, entry| format!("{all}:{entry}")),
        );
        variables.insert("PWD".to_owned(), Some(folder.display().to_string()));
        variables.extend(
            tree.variables()
                .map(|(name, value)| (name.to_owned(), Some(value.to_owned()))),
        );
        // In a git hook, these would point the command at the user's own tree.
        variables.extend(
            ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].map(|name| (name.to_owned(), None)),
        );
        variables
    }
}

/// Whether a rerun gives a variable its recorded value: it can change numerics, or the run's own code read it.
fn is_restored(original: &Run, variable: &str) -> bool {
    let was_read = || ledger_probe::variables_read(&original.manifest.facts).contains(&variable);
    (ledger_probe::is_recorded_variable(variable) || was_read())
        && !OF_THE_MACHINE.contains(&variable)
}

/// `text` with every path into the recorded project turned into the same path in the restored tree.
fn move_paths(text: &str, recorded_root: &str, tree: &Path) -> String {
    if recorded_root.len() < 2 {
        return text.to_owned();
    }
    let is_in_a_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let (mut moved, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(recorded_root) {
        let end = at + recorded_root.len();
        if !text[..at].ends_with(is_in_a_name) && !text[end..].starts_with(is_in_a_name) {
            moved += &format!("{}{}", &text[done..at], tree.display());
            done = end;
        }
    }
    moved + &text[done..]
}

/// The probes see the variables and paths of this process, and the command was given the recorded ones.
fn carry_over(original: &Run, run: &mut Run) {
    let (recorded, facts) = (&original.manifest.facts, &mut run.manifest.facts);
    let restored =
        |(name, _): (&str, _)| is_restored(original, name).then(|| Group::Variables.key(name));
    let keys: Vec<FactKey> = facts
        .under(Group::Variables)
        .chain(recorded.under(Group::Variables))
        .filter_map(restored)
        .collect();
    for key in keys.iter().chain([&FactKey::Command]) {
        match recorded.value(key) {
            Some(value) => facts.set(key, value.clone()),
            None => drop(facts.remove(key)),
        }
    }
    let has_gpu = |facts: &ledger_schemas::Facts| {
        facts
            .value(FactKey::GpuNames)?
            .as_array()
            .map(|gpus| !gpus.is_empty())
    };
    if has_gpu(recorded) == Some(true) && has_gpu(facts) == Some(false) {
        let message = "the original run had a GPU, and this machine has none";
        let advice =
            "Rerun it on a machine with a GPU, or check its tokens here with `ledger replay`.";
        run.manifest
            .notes
            .push(Finding::warning("no-gpu", message).advise(advice));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_move() {
        let moved = move_paths("--in=/p/a:/p /p2/b /x/p/c", "/p", Path::new("/t"));
        assert_eq!(moved, "--in=/t/a:/t /p2/b /x/p/c");
    }
}
