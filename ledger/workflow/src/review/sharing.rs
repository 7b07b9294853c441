//! Warnings that what is judged here is not what a clone, or a gate run elsewhere, would see.

use std::collections::BTreeSet;

use ledger_schemas::{Finding, READOUTS_BLOB, RESULTS_BLOB, Run};
use ledger_store::{FOLDER, Place, RemoteError};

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
    warnings(project, &repository, &[run])
}

/// The same, for several runs.
pub(super) fn warnings(project: &Project, repository: &Repository, runs: &[&Run]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut places = Vec::new();
    for run in runs {
        places.extend(run.id.clone().map(Place::Entry));
        let committed = run.manifest.blobs.values().filter(|blob| !blob.local);
        places.extend(committed.map(|blob| Place::Blob(blob.blake3.clone())));
        findings.extend(kept_out_of_git(project, run));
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

/// A warning if the values of `run` stay out of git, and are not known to be in an object store.
fn kept_out_of_git(project: &Project, run: &Run) -> Option<Finding> {
    let (store, policy) = (project.store(), &project.policy().store);
    let id = run.id.as_ref()?.short();
    let mut sizes = Vec::new();
    for name in [READOUTS_BLOB, RESULTS_BLOB] {
        let Some(blob) = run.manifest.blobs.get(name).filter(|blob| blob.local) else {
            continue;
        };
        let size = store.find_blob(blob).and_then(|path| path.metadata().ok());
        // With a store, a blob that is not here has been asked for, and the answer is reported with the run.
        let is_settled = policy.remote.as_ref().is_some_and(|url| {
            size.is_none() || store.shared_revision(&blob.blake3, url).is_some()
        });
        if !is_settled {
            sizes.push(size.map_or(0, |file| file.len()));
        }
    }
    let why = match sizes.into_iter().max()? {
        size if size > policy.commit_limit && !policy.private => format!(
            "are too large for git ({}, and the limit is {})",
            in_units(size),
            in_units(policy.commit_limit)
        ),
        _ if policy.private => "are private, and stay out of git".to_owned(),
        _ => "stay out of git, being large or private".to_owned(),
    };
    let (until, advice) = match &policy.remote {
        Some(_) => (
            " until they are pushed",
            "Send them to the object store: `ledger push`",
        ),
        None => (
            "",
            "Name an object store, as remote = \"s3://bucket/project\" under [store] in ledger.toml, and run ledger push. \
             Or raise commit_limit or unset private there, and record it again.",
        ),
    };
    let message = format!(
        "the values of run {id} {why}, so a gate in another clone cannot check them{until}"
    );
    Some(Finding::warning("not-shared", message).advise(advice))
}

fn in_units(bytes: u64) -> String {
    match bytes {
        0..100_000 => format!("{bytes} bytes"),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

/// The failure for a blob of `run` that the object store gave back altered.
pub(super) fn altered_in_store(cause: &RemoteError, run: &str) -> Finding {
    Finding::failure("altered", format!("run {run} cannot be judged: {cause}")).advise(format!(
        "Find out who changed it. Then, in a clone that has a sound copy: `ledger push {run}`"
    ))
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
