//! `rerun`: the recorded command again, in its restored tree.
//!
//! - Paths into the recorded project are moved into the scratch tree. A path elsewhere stays, so an output there is
//!   written again.

mod setup;

use std::path::{Component, Path, PathBuf};

use ledger_probe::git::{self, Worktree};
use ledger_record::wrapper::Wrapper;
use ledger_schemas::{FactKey, Finding, Group, Link, Progress, Relation, Report, Run};
use ledger_verify::render::counted;
use ledger_verify::{Options, compare};

pub(crate) use self::setup::{Setup, move_paths};
use crate::record::{self, Recorded, Recorder, Request, own_runs};
use crate::shell::shell_words;
use crate::sync::{Environment, Packages, SyncError};
use crate::{Error, Project};

/// Why a run cannot be run again.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum RerunError {
    #[error(transparent)]
    Project(#[from] Error),
    #[error(transparent)]
    Sync(#[from] SyncError),
    #[error("a trial was told to stop, so the search has ended with no answer")]
    Stopped,
    #[error(
        "{0} has no command to run: only `ledger record` keeps one. `ledger replay` scores a run's tokens again"
    )]
    NoCommand(String),
    #[error("{run} has no command to run: {cause}")]
    Replay { run: String, cause: String },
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
    setup: Setup,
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
        let stored = stored.ok_or_else(|| match original.replay {
            Some(_) => RerunError::Replay {
                run: run(),
                cause: crate::resolve::only_a_replay(original),
            },
            None => RerunError::NoCommand(run()),
        })?;
        if !Path::new(&stored.folder)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(RerunError::FolderOutside {
                run: run(),
                folder: stored.folder.clone(),
            });
        }
        let mut patch = original.texts.get(&FactKey::GitPatch.to_string()).cloned();
        if original.texts.is_empty() && original.manifest.facts.text(FactKey::GitPatch).is_some() {
            return Err(RerunError::PatchWithheld { run: run() });
        }

        let setup = Setup::new(stored, &original.manifest.facts);
        let (_, mut names) = setup.with_secrets();
        names.extend(patch.iter_mut().flat_map(setup::restore_secrets));
        if !names.is_empty() {
            return Err(RerunError::NeedsSecrets {
                run: run(),
                names: names.into_iter().collect(),
            });
        }
        Ok(Self {
            original,
            setup,
            patch,
        })
    }

    /// Whether this user recorded the run on this machine. Any other run's command is a stranger's code.
    pub fn is_own(&self) -> bool {
        self.original.id.as_ref().is_some_and(own_runs::contains)
    }

    /// The variables and command as a shell would take them, with the secrets still left out.
    pub fn command_line(&self) -> String {
        let mut parts = Vec::new();
        for (name, value) in &self.setup.recipe.variables {
            if self.setup.restores(name) {
                parts.push(format!(
                    "{}={}",
                    shell_words(&[name]),
                    shell_words(&[value])
                ));
            }
        }
        parts.push(shell_words(&self.setup.recipe.command));
        parts.join(" ")
    }

    pub(crate) fn setup(&self) -> Setup {
        self.setup.clone()
    }

    /// The run's tree, in a scratch folder.
    pub(crate) fn restore(&self, project: &Project) -> Result<Worktree, RerunError> {
        let restored = git::restore(project.root(), self.original, self.patch.as_deref());
        restored.map_err(|source| RerunError::Restore {
            run: self.original.label.clone(),
            source,
        })
    }

    /// Runs and records the command in a scratch tree, and compares the new run with the original.
    ///
    /// With `sync` it gets the recorded packages, and otherwise those that are installed now.
    pub fn run(
        &self,
        project: &Project,
        sync: bool,
        out: Option<PathBuf>,
        options: &Options<'_>,
        progress: &dyn Progress,
    ) -> Result<(Recorded, Report), RerunError> {
        let original = self.original;
        let tree = self.restore(project)?;
        let mut unrestored = tree.notes().to_vec();
        let mut environment = None;
        if sync {
            let packages = Packages::of(original, &tree)?;
            let count = counted(packages.pins.len() as u64, "package");
            progress.note(&format!("building its environment with uv ({count})"));
            let built = Environment::build(&packages, &tree)?;
            unrestored.extend_from_slice(built.notes());
            environment = Some(built);
        }
        let (request, site) = self.setup.stage(&tree, environment.as_ref())?;
        let request = Request { out, ..request };

        let mut draft = record::draft(original.manifest.name.clone(), self.setup.recipe.clone());
        draft.manifest.shard.clone_from(&original.manifest.shard);
        draft
            .manifest
            .links
            .extend(original.id.clone().map(|run| Link {
                relation: Relation::Reruns,
                run,
            }));
        for note in unrestored {
            let warning = Finding::warning("not-restored", note);
            draft.manifest.notes.push(warning);
        }
        let recorder = Recorder::new(project, &request, &site, progress);
        let recorded = recorder.run(draft, &mut Wrapper::default(), |run| {
            carry_over(&self.setup, original, run);
            if !sync {
                run.manifest.notes.extend(suggest_sync(original, run));
            }
        })?;
        let report = compare(original, &recorded.run, options);
        Ok((recorded, report))
    }
}

/// Says how to get the original's packages, if the rerun did not have them.
fn suggest_sync(original: &Run, rerun: &Run) -> Option<Finding> {
    let (recorded, found) = (&original.manifest.facts, &rerun.manifest.facts);
    let mut differing = 0;
    for (name, version) in recorded.under(Group::Packages) {
        differing += u64::from(found.value(Group::Packages.key(name)) != Some(version));
    }
    (differing > 0 && crate::sync::has_uv_lock(original)).then(|| {
        let message = format!(
            "the rerun lacked {} of the original's, or had other versions",
            counted(differing, "package")
        );
        Finding::warning("other-packages", message)
            .advise("`ledger rerun --sync` builds the recorded environment with uv.")
    })
}

/// The probes see the variables and paths of this process, and the command was given the recorded ones.
fn carry_over(setup: &Setup, original: &Run, run: &mut Run) {
    let (recorded, facts) = (&original.manifest.facts, &mut run.manifest.facts);
    let restored = |(name, _): (&str, _)| setup.restores(name).then(|| Group::Variables.key(name));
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
