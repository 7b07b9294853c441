//! Which probe runs when. The command waits only for what it could change: the tree, its scripts and small inputs.
//!
//! | When | What |
//! | --- | --- |
//! | Before the command | git, the scripts that the command names, and the first 4 MiB of inputs |
//! | Beside it | the machine, the locks and larger inputs; with over 300 runs in `runs/`, git's search for untracked files |
//! | After it | packages, models, libraries, outputs, and the inputs that Python was seen to read |
//!
//! An input that changed before it could be hashed is unknown.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_schemas::{Finding, Group, ModelUse, Observations, Progress, Trace};

use crate::code::Sources;
use crate::git::Tree;
use crate::locks::{self, LockFile};
use crate::machine::Survey;
use crate::own_files::absolute;
use crate::subject::Subject;
use crate::task::{Task, unknown};
use crate::usage::{Usage, Used};
use crate::{committed, libraries, models, packages};

const NO_PYTHON: &str =
    "no Python reported: none ran, or it skipped the start-up hook, as -I, -E and -S do";

/// What was seen before the command started, and the probes that go on beside it.
pub struct Before {
    subject: Subject,
    started: SystemTime,
    tree: Result<Tree, String>,
    usage: Result<Usage, String>,
    locks: Task<Vec<LockFile>>,
    machine: Survey,
}

/// Takes the fingerprints that must precede the command, and starts those that need not.
pub fn before(subject: &Subject, progress: &dyn Progress) -> Before {
    let resolve = |paths: &[PathBuf]| {
        paths
            .iter()
            .map(|path| absolute(&subject.folder, path))
            .collect()
    };
    let subject = Subject {
        inputs: resolve(&subject.inputs),
        outputs: resolve(&subject.outputs),
        ..subject.clone()
    };
    let (root, copy) = (subject.root.clone(), subject.clone());
    let tree = Task::spawn(move |_| Tree::take(&root));
    let usage = Task::spawn(move |meter| Usage::take(&copy, meter)).wait(progress);
    let (locks, machine) = (find_locks(&subject, &usage), Survey::start());
    Before {
        tree: tree.wait(progress).flatten(),
        started: SystemTime::now(),
        subject,
        usage,
        locks,
        machine,
    }
}

fn find_locks(subject: &Subject, usage: &Result<Usage, String>) -> Task<Vec<LockFile>> {
    let (root, mut folders) = (subject.root.clone(), vec![subject.folder.clone()]);
    if let Ok(Usage { launch, .. }) = usage {
        folders.push(launch.folder.clone());
        folders.extend(
            launch
                .scripts
                .iter()
                .filter_map(|script| script.parent())
                .map(Path::to_owned),
        );
    }
    Task::spawn(move |_| locks::find(&root, &folders))
}

impl Before {
    /// What is known already, for the record that stands if `ledger` itself is killed. It waits for nothing.
    pub fn so_far(&self) -> Observations {
        let mut observations = unknown(
            &[Group::Gpu, Group::Cpu, Group::Packages, Group::Locks],
            "the recorder was stopped before it had looked",
        );
        observations.extend(own_environment());
        if let Ok(usage) = &self.usage {
            observations.facts.extend(usage.so_far(&self.subject));
            observations.extend(code_and_tree(
                &self.subject.root,
                &usage.sources,
                &self.tree,
                &usage.outputs,
            ));
        }
        observations
    }

    /// Every fingerprint, now that the command has ended.
    pub fn after(self, trace: &Trace, progress: &dyn Progress) -> Observations {
        let Self {
            subject,
            started,
            tree,
            usage,
            mut locks,
            machine,
        } = self;
        let mut observations = own_environment();
        let mut named_models = Vec::new();
        if let Ok(Usage { launch, models, .. }) = &usage {
            named_models.clone_from(models);
            observations.notes.extend(launch.remote.map(out_of_sight));
            if launch.updates_lock {
                locks = find_locks(&subject, &usage);
            }
        }
        let loaded = Loaded::start(&subject.root, trace, named_models);
        let python = python(&subject.root, trace, locks.wait(progress));
        let (root, devices) = (subject.root.clone(), trace.devices.clone());
        let (tree, trace) = (tree.map(Tree::complete), trace.clone());
        let files = Task::spawn(move |meter| {
            let Used {
                facts,
                sources,
                outputs,
            } = match usage {
                Ok(usage) => usage.finish(&subject, started, &trace, tree.as_ref().ok(), meter),
                Err(reason) => {
                    let facts = unknown(&[Group::Code, Group::Input, Group::Output], &reason).facts;
                    Used {
                        facts,
                        sources: Sources::default(),
                        outputs: subject.outputs,
                    }
                }
            };
            let mut observations = code_and_tree(&subject.root, &sources, &tree, &outputs);
            observations.facts.extend(facts);
            if let Ok(tree) = &tree {
                committed::keep_input_texts(&subject.root, tree, &mut observations);
            }
            observations
        });
        observations.extend(files.observe(
            &[Group::Code, Group::Git, Group::Input, Group::Output],
            progress,
        ));
        observations.extend(loaded.finish(progress));
        observations.extend(python.observe(&[Group::Packages, Group::Locks], progress));
        observations.extend(machine.finish(devices));
        let stored = committed::stored_digests(&root, &observations.facts);
        observations.facts.extend(stored);
        observations
    }
}

fn out_of_sight(program: &str) -> Finding {
    let message = format!(
        "what {program} runs is out of sight: the fingerprints describe only this side of it"
    );
    Finding::warning("not-observed", message).advise("Run `ledger record` on the other side.")
}

/// `env.*` and `job.*`.
fn own_environment() -> Observations {
    let mut observations = Observations {
        facts: crate::job(),
        ..Observations::default()
    };
    crate::variables()
        .into_iter()
        .for_each(|(name, value)| observations.facts.set(Group::Variables.key(name), value));
    observations
}

/// `code.files.*` and `git.*`. The text of a file that git ignores is not kept, since it may be private.
fn code_and_tree(
    root: &Path,
    sources: &Sources,
    tree: &Result<Tree, String>,
    outputs: &[PathBuf],
) -> Observations {
    let mut observations = sources.observe(root, |path| {
        !tree.as_ref().is_ok_and(|tree| tree.ignores(path))
    });
    observations.extend(tree.as_ref().map_or_else(
        |reason| unknown(&[Group::Git], reason),
        |tree| tree.observe(sources, outputs),
    ));
    observations
}

/// The packages, and how they compare with `locks`.
fn python(root: &Path, trace: &Trace, locks: Result<Vec<LockFile>, String>) -> Task<Observations> {
    let (root, interpreters) = (root.to_owned(), trace.interpreters.clone());
    Task::spawn(move |_| {
        let environments = packages::environments(&root, &interpreters);
        let installed = environments
            .first()
            .map(|main| &main.installed)
            .ok_or(NO_PYTHON);
        let mut observations = locks.map_or_else(
            |reason| unknown(&[Group::Locks], &reason),
            |locks| locks::observe(&locks, installed),
        );
        observations
            .facts
            .extend(packages::facts(&root, &environments));
        if environments.is_empty() {
            observations.extend(unknown(
                &[Group::Packages, Group::Python, Group::Libraries],
                NO_PYTHON,
            ));
        }
        observations
    })
}

/// The hashing of what was loaded, under way.
struct Loaded {
    models: Task<Observations>,
    libraries: Task<Observations>,
}

impl Loaded {
    /// Of the `named` models, those count that the trace does not already have.
    fn start(root: &Path, trace: &Trace, named: Vec<ModelUse>) -> Self {
        let (root, copy, libraries, mut uses) = (
            root.to_owned(),
            root.to_owned(),
            trace.libraries.clone(),
            trace.models.clone(),
        );
        let models = Task::spawn(move |meter| {
            let traced: Vec<PathBuf> = uses
                .iter()
                .flat_map(models::places)
                .filter_map(|place| place.canonicalize().ok())
                .collect();
            uses.extend(named.into_iter().filter(|model| {
                !models::places(model).any(|place| {
                    place
                        .canonicalize()
                        .is_ok_and(|place| traced.contains(&place))
                })
            }));
            models::probe(&root, &uses, meter)
        });
        Self {
            models,
            libraries: Task::spawn(move |meter| libraries::probe(&copy, &libraries, meter)),
        }
    }

    fn finish(self, progress: &dyn Progress) -> Observations {
        let mut observations = self.models.observe(&[Group::Model], progress);
        observations.extend(self.libraries.observe(&[Group::Libraries], progress));
        observations
    }
}

/// What can still be learnt from the trace of a run whose recorder was killed.
pub fn traced(root: &Path, trace: &Trace, progress: &dyn Progress) -> Observations {
    let loaded = Loaded::start(root, trace, Vec::new());
    let mut sources = Sources::default();
    sources.add_traced(root, &trace.code);
    // Which files git ignored is no longer known, so no text is kept.
    let mut observations = sources.observe(root, |_| false);
    observations.extend(python(root, trace, Ok(Vec::new())).observe(&[Group::Packages], progress));
    observations.extend(loaded.finish(progress));
    observations
}
