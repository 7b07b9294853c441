//! Setting a baseline, and reading its earlier versions from git.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ledger_schemas::{Digest, Extra, Finding, Level, Progress};
use ledger_store::{Baseline, Place, Store};
use ledger_verify::{GateOptions, check_run};

use super::commit::{Commit, path_of};
use super::error::ReviewError;
use super::git::{Repository, literal};
use super::intake::{clean_reason, stored};
use super::proposal::unexplained;
use super::sharing::sharing_warnings;
use crate::{Project, check_name};

/// How many earlier versions of its file a baseline names. A branch may move it this often before it is merged.
const VERSIONS_NAMED: usize = 16;

/// How many commits are read for each of those versions, since the merges that carry one are listed too.
const COMMITS_PER_VERSION: usize = 4;

/// What `baseline` did.
#[derive(Debug)]
pub struct Moved {
    /// The baseline as it now is.
    pub baseline: Baseline,
    /// What the gate will object to.
    pub warnings: Vec<Finding>,
}

/// Makes the run `spec` the baseline of `name`. The name itself means its newest run.
pub fn set_baseline(
    project: &Project,
    name: &str,
    spec: &str,
    reason: Option<&str>,
    progress: &dyn Progress,
) -> Result<Moved, ReviewError> {
    check_name(name)?;
    let mut spec = spec.to_owned();
    if spec == name
        && let Some(newest) = project
            .heads(progress)?
            .iter()
            .find(|head| head.name == name)
    {
        spec = newest.id.short().to_owned();
    }
    let options = GateOptions {
        optional: &project.policy().results.optional,
        ..GateOptions::default()
    };
    let findings = check_run(&project.resolve(&spec, progress)?, &options).findings;
    if let Some(fault) = findings
        .into_iter()
        .find(|finding| finding.level == Level::Failure)
    {
        return Err(ReviewError::InvalidBaseline {
            run: spec,
            fault: fault.message,
        });
    }
    let (run, id) = stored(project, &spec, Some(name), progress)?;
    let baseline = next_version(project, name, id, reason.and_then(clean_reason));
    project.store().put_baseline(name, &baseline)?;

    let mut warnings = sharing_warnings(project, &run);
    if baseline.replaces.is_some() && baseline.reason.is_none() {
        warnings.push(Finding {
            level: Level::Warning,
            ..unexplained(name, &baseline.run, "without a reason")
        });
    }
    if run.manifest.name != name {
        let message = format!(
            "the run is named {}; the gate compares only runs named {name} with it",
            run.manifest.name
        );
        warnings.push(Finding::note("other-name", message));
    }
    Ok(Moved { baseline, warnings })
}

/// The content of the baseline file of `name` once it names `run`.
fn next_version(project: &Project, name: &str, run: Digest, reason: Option<String>) -> Baseline {
    // A file that cannot be read, as after a conflict between two branches, is what this command is there to settle.
    let present = project.store().baseline(name).ok().flatten();
    if let Some(present) = present
        .as_ref()
        .filter(|present| present.run == run && reason.is_none())
    {
        return present.clone();
    }
    let repository = Repository::around(project);
    let path = repository.path_of(&path_of(&Place::Baseline(name.to_owned())));
    let committed = versions(
        &repository,
        &repository.heads(),
        &path,
        Some(VERSIONS_NAMED),
    );
    // The committed versions come first, since the base's is among them.
    let mut fingerprints: Vec<String> = committed.iter().map(Baseline::fingerprint).collect();
    let mut earlier_runs: Vec<&Digest> = committed.iter().map(|version| &version.run).collect();
    if let Some(present) = &present {
        fingerprints.push(present.fingerprint());
        fingerprints.extend_from_slice(&present.follows);
        earlier_runs.insert(0, &present.run);
        earlier_runs.extend(&present.replaces);
    }
    let mut follows = Vec::new();
    for fingerprint in fingerprints {
        if !follows.contains(&fingerprint) && follows.len() < VERSIONS_NAMED {
            follows.push(fingerprint);
        }
    }
    Baseline {
        replaces: earlier_runs
            .into_iter()
            .find(|earlier| **earlier != run)
            .cloned(),
        run,
        reason,
        follows,
        extra: present.map_or_else(Extra::new, |present| present.extra),
    }
}

/// The versions of the baseline file at `path` in `commits` and before them, newest first. None outside a repository.
fn versions(
    repository: &Repository,
    commits: &[&str],
    path: &str,
    most: Option<usize>,
) -> Vec<Baseline> {
    // A merge that kept one side's version must not hide the other's.
    let mut log = repository.command([
        "log",
        "--no-show-signature",
        "--format=%H",
        "--full-history",
        "--date-order",
    ]);
    log.args(most.map(|most| format!("--max-count={}", COMMITS_PER_VERSION * most)))
        .args(commits)
        .args(["--", &literal(path)]);
    let changed = repository.answer(&mut log).unwrap_or_default();
    let objects: Vec<String> = changed
        .lines()
        .map(|commit| format!("{commit}:{path}"))
        .collect();
    let contents = repository.contents(&objects.iter().map(String::as_str).collect::<Vec<_>>());
    let parse = |content: Vec<u8>| {
        Baseline::parse(&String::from_utf8_lossy(&content), Path::new(path)).ok()
    };
    contents
        .unwrap_or_default()
        .into_iter()
        .flatten()
        .filter_map(parse)
        .collect()
}

/// Whether the reason in `here` was given for a move from `in_base`, the version that `base` has.
pub(super) fn reason_fits(
    repository: &Repository,
    base: &Commit,
    name: &str,
    in_base: &Baseline,
    here: &Baseline,
) -> bool {
    if !here.follows.is_empty() {
        return here.follows.contains(&in_base.fingerprint());
    }
    // The first release wrote only `replaces`: nothing after a conflict, and the branch's own run after a second move.
    let replaces_another = here.replaces.as_ref().is_some_and(|replaced| {
        *replaced != in_base.run && base.has(&Place::Entry(replaced.clone()))
    });
    let path = super::paths::join(&base.prefix, &path_of(&Place::Baseline(name.to_owned())));
    let is_reused = |old: &Baseline| (&old.reason, &old.replaces) == (&here.reason, &here.replaces);
    !replaces_another
        && !versions(repository, &[&base.id], &path, None)
            .iter()
            .any(is_reused)
}

/// The baselines of the working tree. One that a sparse checkout leaves out is read from git's index.
pub(super) fn in_working_tree(
    repository: &Repository,
    store: &Store,
    fork: &BTreeMap<String, Baseline>,
) -> Result<BTreeMap<String, Baseline>, ReviewError> {
    let mut baselines = store.baselines()?;
    for name in fork.keys() {
        let place = Place::Baseline(name.clone());
        if fs::exists(store.path(&place)).unwrap_or(false) {
            continue;
        }
        let path = repository.path_of(&path_of(&place));
        if repository
            .ask(["ls-files", "-t", "--", &literal(&path)])?
            .starts_with("S ")
        {
            let text = repository.ask(["cat-file", "blob", &format!(":0:{path}")])?;
            baselines.insert(name.clone(), Baseline::parse(&text, Path::new(&path))?);
        }
    }
    Ok(baselines)
}
