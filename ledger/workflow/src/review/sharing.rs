//! Warnings that what is judged here is not what a clone, or a gate run elsewhere, would see.

use std::collections::BTreeSet;

use ledger_schemas::{Finding, Run};
use ledger_store::{FOLDER, Place};

use super::commit::{Commit, path_of};
use super::git::{Repository, fields};
use super::paths;
use super::wording::some_of;
use crate::{POLICY_FILE, Project};

/// Why committing `runs/` would not be enough to share `run`.
pub fn sharing_warnings(project: &Project, run: &Run) -> Vec<Finding> {
    let repository = Repository::around(project);
    if !repository.top.join(".git").exists() {
        return Vec::new();
    }
    warnings(&repository, &[run])
}

/// The same, for several runs.
pub(super) fn warnings(repository: &Repository, runs: &[&Run]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut places = Vec::new();
    for run in runs {
        places.extend(run.id.clone().map(Place::Entry));
        let (local, committed): (Vec<_>, Vec<_>) =
            run.manifest.blobs.iter().partition(|(_, blob)| blob.local);
        places.extend(
            committed
                .into_iter()
                .map(|(_, blob)| Place::Blob(blob.blake3.clone())),
        );
        if let Some(id) = &run.id
            && local
                .iter()
                .any(|(name, _)| ["readouts", "results"].contains(&name.as_str()))
        {
            let message = format!(
                "the values of run {} stay out of git, being large or private, so a gate in another clone cannot check them",
                id.short()
            );
            let advice = "To commit them, raise commit_limit or unset private under [store] in ledger.toml, and record it again.";
            findings.push(Finding::warning("not-shared", message).advise(advice));
        }
    }

    let files: Vec<String> = places
        .iter()
        .map(|place| repository.path_of(&path_of(place)))
        .collect();
    if let Some(ignored) = repository
        .ignored(&files.iter().map(String::as_str).collect::<Vec<_>>())
        .first()
    {
        let message = format!(
            "git ignores {}, so no commit will share this run",
            repository.project_path(ignored)
        );
        let advice = format!(
            "Have .gitignore spare the ledger: in place of {FOLDER}/, write the lines {FOLDER}/* and !{FOLDER}/*.json, \
             and one such as !{FOLDER}/blobs/ for each of blobs, baselines, signatures, vouches and redactions."
        );
        findings.push(Finding::warning("ledger-ignored", message).advise(advice));
    }
    findings
}

/// A note that names the repository's other projects, each of which needs a gate of its own.
pub(super) fn other_projects(repository: &Repository, base: &Commit) -> Option<Finding> {
    let markers = [
        format!(":(glob)**/{POLICY_FILE}"),
        format!(":(glob)**/{FOLDER}/baselines/*.baseline"),
    ];
    let found = repository
        .ask(["ls-files", "-z", "--", &markers[0], &markers[1]])
        .ok()?;
    let mut roots = BTreeSet::new();
    for marker in fields(&found) {
        let depth = if marker.ends_with(POLICY_FILE) { 1 } else { 3 };
        roots.extend(
            paths::ancestors(marker)
                .nth(depth)
                .filter(|root| *root != repository.prefix),
        );
    }
    // Those beside this one are plain to see. One below or above it could be taken for a part of it.
    let is_new = base.places().next().is_none();
    roots.retain(|root| {
        paths::is_within(&repository.prefix, root)
            || is_new && paths::is_within(root, &repository.prefix)
    });
    let roots: Vec<String> = roots
        .iter()
        .map(|root| format!("{}/", repository.project_path(root)))
        .collect();
    if roots.is_empty() {
        return None;
    }
    let message = format!(
        "not judged, being projects of their own, with their own {POLICY_FILE} or ledger: {}",
        some_of(&roots)
    );
    Some(
        Finding::note("other-projects", message)
            .advise("Run the gate in each of those folders too."),
    )
}
