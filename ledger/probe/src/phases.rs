//! Which probe runs when. The command waits only for what it could change: the tree, its scripts and small inputs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_schemas::{Finding, ModelUse, Observations, Progress, Source, Trace};

use crate::code::{self, Sources};
use crate::files::{self, Digests, Snapshot};
use crate::git::Tree;
use crate::locks::{self, LockFile};
use crate::machine::Survey;
use crate::own_files::{absolute, is_first_party};
use crate::runner::{Launch, Runner, is_binary};
use crate::task::{Task, unknown};
use crate::{libraries, models, packages};

/// Inputs of this size in all are hashed in a few milliseconds. Larger ones are hashed while the command runs.
const HASHED_FIRST: u64 = 4 << 20;
const NO_PYTHON: &str = "no Python reported: none ran, or it skipped the start-up hook, as -I, -E and -S do";

/// The command to be fingerprinted.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// The project's root.
    pub root: PathBuf,
    /// The working folder.
    pub folder: PathBuf,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The declared inputs: files or folders.
    pub inputs: Vec<PathBuf>,
    /// The declared outputs: files or folders.
    pub outputs: Vec<PathBuf>,
}

/// What was seen before the command started, and the probes that go on beside it.
pub struct Before {
    subject: Subject,
    started: SystemTime,
    tree: Result<Tree, String>,
    start: Result<Start, String>,
    machine: Survey,
}

/// The command line, and the files that it names.
struct Start {
    launch: Launch,
    sources: Sources,
    declared: Snapshot,
    named: Snapshot,
    /// The files that standard output and error go to.
    logs: Vec<PathBuf>,
    models: Vec<ModelUse>,
    small_inputs: Digests,
    large_inputs: Task<Digests>,
    locks: Task<Vec<LockFile>>,
}

/// Takes the fingerprints that must precede the command, and starts those that need not.
pub fn before(subject: &Subject, progress: &dyn Progress) -> Before {
    let resolve = |paths: &[PathBuf]| paths.iter().map(|path| absolute(&subject.folder, path)).collect();
    let subject = Subject { inputs: resolve(&subject.inputs), outputs: resolve(&subject.outputs), ..subject.clone() };
    let (root, copy) = (subject.root.clone(), subject.clone());
    let tree = Task::spawn(move |_| Tree::take(&root));
    let start = Task::spawn(move |meter| Start::take(&copy, meter));
    let (tree, start) = (tree.wait(progress).flatten(), start.wait(progress));
    Before { subject, started: SystemTime::now(), tree, start, machine: Survey::start() }
}

impl Start {
    fn take(subject: &Subject, meter: &dyn Progress) -> Self {
        let root = &subject.root;
        let launch = Launch::of(root, &subject.folder, &subject.command);
        let (copy, folders) = (root.clone(), lock_folders(&launch));
        let locks = Task::spawn(move |_| locks::find(&copy, &folders));

        let stream = |number| std::fs::read_link(format!("/proc/self/fd/{number}")).ok().filter(|path| path.is_file());
        let logs: Vec<PathBuf> = [1, 2].into_iter().filter_map(stream).collect();
        let is_output =
            |path: &PathBuf| logs.contains(path) || subject.outputs.iter().any(|output| path.starts_with(output));
        let (models, named): (Vec<_>, Vec<_>) =
            launch.named.iter().cloned().chain(stream(0)).partition(|path| models::is_model(path));
        // A launcher's arguments name the program too, which is no input; nor is a system's file.
        let is_program = |path: &Path| {
            launch.runner == Runner::File(path.to_owned())
                || !is_first_party(root, path) && (path.starts_with(root) || is_binary(path))
        };
        let named = files::snapshot(
            named
                .into_iter()
                .filter(|path| !is_output(path) && !path.is_dir() && !is_program(path) && files::is_data(root, path)),
        );
        let declared = files::snapshot(
            files::expand(root, &subject.inputs)
                .into_iter()
                .filter(|path| subject.inputs.contains(path) || !is_output(path)),
        );

        let present = named.iter().filter(|(_, identity)| identity.is_some());
        let mut allowance = HASHED_FIRST;
        let (small, large): (Snapshot, Snapshot) =
            declared.iter().chain(present).map(|(path, identity)| (path.clone(), *identity)).partition(
                |(_, identity)| {
                    let cost = identity.map_or(0, |file| file.size.max(16 << 10));
                    allowance.checked_sub(cost).map(|left| allowance = left).is_some()
                },
            );
        Self {
            large_inputs: Task::spawn(move |meter| files::digests(&large, meter)),
            small_inputs: files::digests(&small, meter),
            sources: Sources::read(&launch.scripts),
            models: named_models(models.into_iter().filter(|path| !is_output(path)), &launch.adapters),
            launch,
            declared,
            named,
            logs,
            locks,
        }
    }
}

fn lock_folders(launch: &Launch) -> Vec<PathBuf> {
    let scripts = launch.scripts.iter().filter_map(|script| script.parent());
    scripts.chain([launch.folder.as_path()]).map(Path::to_owned).collect()
}

/// The models among a command's arguments, the first with the adapters.
fn named_models(paths: impl Iterator<Item = PathBuf>, flagged: &[PathBuf]) -> Vec<ModelUse> {
    let source = |path: PathBuf| Source { id: path.to_string_lossy().into_owned(), revision: None, path: Some(path) };
    let is_adapter = |path: &PathBuf| flagged.contains(path) || path.join("adapter_config.json").is_file();
    let (adapters, weights): (Vec<_>, Vec<_>) = paths.partition(is_adapter);
    let mut adapters: Vec<Source> = adapters.into_iter().map(source).collect();
    let mut models: Vec<_> = weights
        .into_iter()
        .map(|path| ModelUse { weights: source(path), tokenizer: None, adapters: std::mem::take(&mut adapters) })
        .collect();
    models.extend(adapters.into_iter().map(|weights| ModelUse { weights, ..ModelUse::default() }));
    models
}

impl Before {
    /// What is known already, for the record that stands if `ledger` itself is killed. It waits for nothing.
    pub fn so_far(&self) -> Observations {
        let mut observations =
            unknown(&["gpu", "cpu", "packages", "locks"], "the recorder was stopped before it had looked");
        observations.extend(own_environment());
        let Subject { root, inputs, outputs, .. } = &self.subject;
        let mut excluded = outputs.clone();
        let mut sources = &Sources::default();
        if let Ok(start) = &self.start {
            excluded.extend(start.logs.iter().cloned());
            sources = &start.sources;
            files::record(&mut observations.facts, "input", root, start.small_inputs.clone(), inputs);
            if !matches!(&start.launch.runner, Runner::File(path) if !sources.0.contains_key(path)) {
                observations.facts.extend(code::runner(
                    root,
                    &start.launch.runner,
                    sources,
                    &[],
                    &ledger_schemas::Silent,
                ));
            }
        }
        observations.extend(code_and_tree(root, sources, &self.tree, &excluded));
        observations
    }

    /// Every fingerprint, now that the command has ended.
    pub fn after(self, trace: &Trace, progress: &dyn Progress) -> Observations {
        let Self { subject, started, tree, start, machine } = self;
        let mut observations = own_environment();
        let named = start.as_ref().map(|start| start.models.clone()).unwrap_or_default();
        let loaded = Loaded::start(&subject.root, trace, named);
        let (locks, rest) = match start {
            Ok(start) => start.finish(subject.clone(), started, tree, trace, progress),
            Err(reason) => {
                let mut rest = unknown(&["code", "input", "output"], &reason);
                rest.extend(code_and_tree(&subject.root, &Sources::default(), &tree, &subject.outputs));
                (Err(reason), rest)
            }
        };
        observations.extend(machine.finish());
        observations.extend(python(&subject.root, trace, locks).observe(&["packages", "locks"], progress));
        observations.extend(loaded.finish(progress));
        observations.extend(rest);
        observations
    }
}

impl Start {
    /// The locks, and the facts about code, git, inputs and outputs.
    fn finish(
        self,
        subject: Subject,
        started: SystemTime,
        tree: Result<Tree, String>,
        trace: &Trace,
        progress: &dyn Progress,
    ) -> (Result<Vec<LockFile>, String>, Observations) {
        let Self {
            mut launch,
            mut sources,
            declared,
            named,
            logs,
            models,
            small_inputs: mut inputs,
            large_inputs,
            mut locks,
        } = self;
        if launch.updates_lock {
            let (root, folders) = (subject.root.clone(), lock_folders(&launch));
            locks = Task::spawn(move |_| locks::find(&root, &folders));
        }
        let mut observations = Observations::default();
        match large_inputs.wait(progress) {
            Ok(large) => inputs.extend(large),
            Err(reason) => observations.facts.set_unknown("input.files", reason),
        }
        if let Some(program) = launch.remote {
            let message =
                format!("what {program} runs is out of sight: the fingerprints describe only this side of it");
            observations
                .notes
                .push(Finding::warning("not-observed", message).advise("Run `ledger record` on the other side."));
        }
        sources.add_traced(&subject.root, &trace.code);
        let trace = Trace { code: Vec::new(), ..trace.clone() };

        let rest = Task::spawn(move |meter| {
            let root = &subject.root;
            let mut observations = Observations::default();
            if let Some(build) = &launch.build {
                let (facts, main) = sources.add_built(root, build, started);
                observations.facts.extend(facts);
                if let (Runner::Cargo, Some(main)) = (&launch.runner, main) {
                    launch.runner = Runner::File(main);
                }
            }
            observations.facts.extend(code::runner(root, &launch.runner, &sources, &trace.interpreters, meter));

            // A file that the command names and then writes is its output, unless it was seen to read it first.
            let read: BTreeSet<&PathBuf> = trace.read.iter().collect();
            let written: BTreeSet<&PathBuf> = trace.written.iter().chain(files::rewritten(&named)).collect();
            inputs.retain(|path, _| declared.contains_key(path) || read.contains(path) || !written.contains(path));
            let weights: Vec<&PathBuf> = trace.models.iter().chain(&models).flat_map(places).collect();
            let is_input = |path: &&PathBuf| {
                !inputs.contains_key(*path)
                    && !sources.0.contains_key(*path)
                    && files::is_data(root, path)
                    && path.is_file()
                    && !subject.outputs.iter().any(|output| path.starts_with(output))
                    && !weights
                        .iter()
                        .any(|place| path == place || path.parent() == Some(place) && models::is_model_file(path))
            };
            let seen = trace.read.iter().filter(is_input).cloned().collect();
            inputs.extend(files::digests_after(
                seen,
                |path| written.contains(&path.to_owned()) || code::is_newer(path, started),
                meter,
            ));

            let mut excluded: Vec<PathBuf> =
                written.iter().filter(|path| !inputs.contains_key(**path)).map(|path| (*path).clone()).collect();
            excluded.extend(subject.outputs.iter().cloned().chain(logs));
            excluded.extend(tree.iter().flat_map(|tree| files::rewritten(&tree.untracked)).cloned());
            let kept = written.into_iter().filter(|path| path.is_file() && files::is_data(root, path)).cloned();
            let outputs = files::snapshot(files::expand(root, &subject.outputs).into_iter().chain(kept));
            files::record(&mut observations.facts, "input", root, inputs, &subject.inputs);
            files::record(&mut observations.facts, "output", root, files::digests(&outputs, meter), &subject.outputs);
            observations.extend(code_and_tree(root, &sources, &tree, &excluded));
            observations
        });
        observations.extend(rest.observe(&["code", "git", "input", "output"], progress));
        (locks.wait(progress), observations)
    }
}

fn places(model: &ModelUse) -> impl Iterator<Item = &PathBuf> {
    [&model.weights]
        .into_iter()
        .chain(&model.tokenizer)
        .chain(&model.adapters)
        .filter_map(|source| source.path.as_ref())
}

/// `env.*` and `job.*`.
fn own_environment() -> Observations {
    let mut observations = Observations { facts: crate::job(), ..Observations::default() };
    crate::variables().into_iter().for_each(|(name, value)| observations.facts.set(format!("env.{name}"), value));
    observations
}

/// `code.files.*` and `git.*`. The text of a file that git ignores is not kept, since it may be private.
fn code_and_tree(root: &Path, sources: &Sources, tree: &Result<Tree, String>, outputs: &[PathBuf]) -> Observations {
    let mut observations = sources.observe(root, |path| !tree.as_ref().is_ok_and(|tree| tree.ignores(path)));
    observations
        .extend(tree.as_ref().map_or_else(|reason| unknown(&["git"], reason), |tree| tree.observe(sources, outputs)));
    observations
}

/// The packages, and how they compare with `locks`.
fn python(root: &Path, trace: &Trace, locks: Result<Vec<LockFile>, String>) -> Task<Observations> {
    let (root, interpreters) = (root.to_owned(), trace.interpreters.clone());
    Task::spawn(move |_| {
        let environments = packages::environments(&root, &interpreters);
        let installed = environments.first().map(|main| &main.installed).ok_or(NO_PYTHON);
        let mut observations =
            locks.map_or_else(|reason| unknown(&["locks"], &reason), |locks| locks::observe(&locks, installed));
        observations.facts.extend(packages::facts(&root, &environments));
        if environments.is_empty() {
            observations.extend(unknown(&["packages", "python", "libraries"], NO_PYTHON));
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
        let (root, copy, libraries, mut uses) =
            (root.to_owned(), root.to_owned(), trace.libraries.clone(), trace.models.clone());
        let models = Task::spawn(move |meter| {
            let traced: Vec<PathBuf> =
                uses.iter().flat_map(places).filter_map(|place| place.canonicalize().ok()).collect();
            uses.extend(named.into_iter().filter(|model| {
                !places(model).any(|place| place.canonicalize().is_ok_and(|place| traced.contains(&place)))
            }));
            models::probe(&root, &uses, meter)
        });
        Self { models, libraries: Task::spawn(move |meter| libraries::probe(&copy, &libraries, meter)) }
    }

    fn finish(self, progress: &dyn Progress) -> Observations {
        let mut observations = self.models.observe(&["model"], progress);
        observations.extend(self.libraries.observe(&["libraries"], progress));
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
    observations.extend(python(root, trace, Ok(Vec::new())).observe(&["packages"], progress));
    observations.extend(loaded.finish(progress));
    observations
}
