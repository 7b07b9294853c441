//! A run of a project that lies in a subfolder of its repository, whose whole tree a rerun restores.

use std::path::{Component, Path, PathBuf};

use ledger_schemas::{FactKey, Facts, Group, Manifest, Run};
use serde_json::Value;

use crate::own_files::import_roots_key;

const GROUPS_OF_FILES: [Group; 4] = [
    Group::CodeFiles,
    Group::InputFiles,
    Group::OutputFiles,
    Group::Submodules,
];

/// The facts, texts and recipe of `run`, with each file named from the repository's root and not from `project`.
pub(super) fn from_repository(run: &Run, project: &Path) -> Run {
    let moved_key = |path: &str| {
        let in_group =
            |group: &Group| Some(group.key(moved(project, group.member(path)?)).to_string());
        GROUPS_OF_FILES
            .iter()
            .find_map(in_group)
            .unwrap_or_else(|| path.to_owned())
    };
    let mut facts = Facts::default();
    for (key, value) in run.manifest.facts.keyed() {
        let names_files = key == import_roots_key()
            || matches!(
                key.general(),
                FactKey::Runner | FactKey::ModelId | FactKey::AdapterId
            );
        let value = if names_files {
            moved_value(project, value)
        } else {
            value.clone()
        };
        facts.set(moved_key(&key.to_string()), value);
    }
    let mut recipe = run.manifest.recipe.clone();
    if let Some(recipe) = &mut recipe {
        let root = Path::new(&recipe.root)
            .ancestors()
            .nth(project.components().count());
        recipe.root = root.unwrap_or(Path::new("")).display().to_string();
        recipe.folder = moved(project, &recipe.folder);
    }
    Run {
        manifest: Manifest {
            facts,
            recipe,
            ..run.manifest.clone()
        },
        texts: run
            .texts
            .iter()
            .map(|(path, text)| (moved_key(path), text.clone()))
            .collect(),
        ..Run::default()
    }
}

fn moved_value(project: &Path, value: &Value) -> Value {
    match value {
        Value::String(name) => moved(project, name).into(),
        Value::Array(names) => names
            .iter()
            .map(|name| moved_value(project, name))
            .collect(),
        other => other.clone(),
    }
}

/// `name`, a path from `project`, as one from the folder that `project` is relative to.
fn moved(project: &Path, name: &str) -> String {
    let mut path = PathBuf::new();
    for part in project.join(name).components() {
        if part == Component::ParentDir && path.file_name().is_some() {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path.display().to_string()
}
