//! How a recorded command is started in a restored tree: its words, its folder and its variables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ledger_probe::git::Worktree;
use ledger_readers::secrets;
use ledger_schemas::{Facts, Recipe};

use super::RerunError;
use crate::Error;
use crate::record::{self, Output, Request, Site};
use crate::sync::Environment;

/// These say where things are on a machine, so a rerun takes them from the present one.
const OF_THE_MACHINE: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
];

/// What a command was given.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    /// As stored, so without its secrets.
    pub recipe: Recipe,
    /// The variables that its own code read, whether they were set or not.
    pub read: BTreeSet<String>,
    pinned: BTreeMap<String, String>,
}

impl Setup {
    pub fn new(recipe: &Recipe, facts: &Facts) -> Self {
        let read = ledger_probe::variables_read(facts).into_iter();
        Self {
            recipe: recipe.clone(),
            read: read.map(str::to_owned).collect(),
            pinned: record::pinned_by(facts),
        }
    }

    /// Whether a rerun gives a variable its recorded value: it can change numerics, or the run's own code read it.
    pub fn restores(&self, variable: &str) -> bool {
        (ledger_probe::is_recorded_variable(variable) || self.read.contains(variable))
            && !OF_THE_MACHINE.contains(&variable)
    }

    /// The recipe with its secrets taken from the present environment, and the names of those that are not there.
    pub fn with_secrets(&self) -> (Recipe, BTreeSet<String>) {
        let (mut recipe, mut missing) = (self.recipe.clone(), BTreeSet::new());
        let texts = recipe.command.iter_mut();
        let texts = texts.chain(recipe.variables.values_mut());
        for text in texts.chain(&mut recipe.endpoint) {
            missing.extend(restore_secrets(text));
        }
        (recipe, missing)
    }

    /// What to run and where, so that it runs in `tree`, and in `environment` if one was built for it.
    pub fn stage(
        &self,
        tree: &Worktree,
        environment: Option<&Environment>,
    ) -> Result<(Request, Site), RerunError> {
        // The plan has checked that none is missing.
        let (mut recipe, _) = self.with_secrets();
        let (root, folder) = (tree.path().to_owned(), tree.path().join(&recipe.folder));
        std::fs::create_dir_all(&folder)
            .map_err(Error::io(format!("create {}", folder.display())))?;

        let moved = |text: &String| move_paths(text, &self.recipe.root, &root);
        for paths in [
            &mut recipe.inputs,
            &mut recipe.outputs,
            &mut recipe.readouts,
        ] {
            *paths = paths.iter().map(moved).collect();
        }
        let mut command = Vec::new();
        for word in &recipe.command {
            let program = environment.and_then(|environment| environment.counterpart(word));
            command.push(program.map_or_else(|| moved(word).into(), Into::into));
        }
        let mut variables = self.variables(&recipe, tree, &moved);
        variables.insert("PWD".to_owned(), Some(folder.display().to_string()));
        variables.extend(environment.map(Environment::variables).unwrap_or_default());

        let request = Request {
            command,
            recipe,
            ..Request::default()
        };
        let site = Site {
            root,
            folder,
            variables,
            pinned: self.pinned.clone(),
            output: Output::Stderr,
            writes_some_readouts: false,
        };
        Ok((request, site))
    }

    /// What turns the present environment into that of `recipe`, in `tree`.
    fn variables(
        &self,
        recipe: &Recipe,
        tree: &Worktree,
        moved: &dyn Fn(&String) -> String,
    ) -> BTreeMap<String, Option<String>> {
        let mut variables = BTreeMap::new();
        let present = ledger_probe::variables().into_keys();
        for name in present.chain(self.read.iter().cloned()) {
            variables.insert(name, None);
        }
        for (name, value) in &recipe.variables {
            variables.insert(name.clone(), Some(moved(value)));
        }
        variables.retain(|name, _| self.restores(name));

        let mut python_path: Vec<String> = Vec::new();
        python_path.extend(variables.remove("PYTHONPATH").flatten());
        for root in tree.import_roots() {
            python_path.push(root.display().to_string());
        }
        let python_path = (!python_path.is_empty()).then(|| python_path.join(":"));
        variables.insert("PYTHONPATH".to_owned(), python_path);

        for (name, value) in tree.variables() {
            variables.insert(name.to_owned(), Some(value.to_owned()));
        }
        // In a git hook, these would point the command at the user's own tree.
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            variables.insert(name.to_owned(), None);
        }
        variables
    }
}

/// Puts the secrets back into `text`, or returns the names of those that are not in the present environment.
pub(super) fn restore_secrets(text: &mut String) -> Vec<String> {
    match secrets::restore(text, |name| std::env::var(name).ok()) {
        Ok(restored) => {
            *text = restored;
            Vec::new()
        }
        Err(missing) => missing,
    }
}

/// `text` with every path into the recorded project turned into the same path in the restored tree.
pub(crate) fn move_paths(text: &str, recorded_root: &str, tree: &Path) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_move() {
        let moved = move_paths("--in=/p/a:/p /p2/b /x/p/c", "/p", Path::new("/t"));
        assert_eq!(moved, "--in=/t/a:/t /p2/b /x/p/c");
    }
}
