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

/// Names the projects below and above this one, which could be taken for a part of it. Each needs a gate of its own.
pub(super) fn other_projects(repository: &Repository, base: &Commit) -> Vec<Finding> {
    let policies = format!(":(glob)**/{POLICY_FILE}");
    let baselines = format!(":(glob)**/{FOLDER}/baselines/*.baseline");
    let found = repository
        .ask(["ls-files", "-z", "--", &policies, &baselines])
        .unwrap_or_default();
    let has_policy = repository
        .top
        .join(repository.path_of(POLICY_FILE))
        .exists();
    let is_new = base.places().next().is_none();

    let (mut below, mut above) = (BTreeSet::new(), BTreeSet::new());
    for marker in fields(&found) {
        let is_policy = marker.ends_with(POLICY_FILE);
        let root = paths::ancestors(marker)
            .nth(if is_policy { 1 } else { 3 })
            .unwrap_or_default();
        if root == repository.prefix {
            continue;
        }
        if paths::is_within(&repository.prefix, root) {
            below.insert(format!("{}/", repository.project_path(root)));
        } else if paths::is_within(root, &repository.prefix)
            && if is_policy { !has_policy } else { is_new }
        {
            above.insert(repository.project_path(marker));
        }
    }

    let mut findings = Vec::new();
    if !below.is_empty() {
        let message = format!(
            "not judged, being projects of their own, with their own {POLICY_FILE} or ledger: {}",
            some_of(&Vec::from_iter(below))
        );
        findings.push(
            Finding::note("other-projects", message)
                .advise("Run the gate in each of those folders too."),
        );
    }
    if !above.is_empty() {
        let message = format!(
            "this folder is a project of its own, so the gate did not use {}",
            some_of(&Vec::from_iter(above))
        );
        let advice = format!(
            "Gate that project too, from its own folder. Rules for this one go in its own {POLICY_FILE}."
        );
        findings.push(Finding::warning("other-projects", message).advise(advice));
    }
    findings
}
