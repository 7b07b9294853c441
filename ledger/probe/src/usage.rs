//! The files that a command uses: its code, its inputs and its outputs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_schemas::{FactKey, Facts, Group, ModelUse, Progress, Recording, Silent, Source, Trace};

use crate::code::{self, Sources};
use crate::files::{self, Digests, Snapshot};
use crate::git::Tree;
use crate::lookups::{self, RunFiles};
use crate::own_files::{fact_name, is_first_party};
use crate::runner::{Launch, Runner, is_binary};
use crate::subject::Subject;
use crate::task::Task;
use crate::{folders, models};

/// Inputs of this size in all are hashed in a few milliseconds. Larger ones are hashed while the command runs.
const HASHED_FIRST: u64 = 4 << 20;
/// Opening a file costs as much as hashing this many bytes.
const COST_OF_A_FILE: u64 = 16 << 10;

/// What can be seen of a command's files before it starts.
pub(crate) struct Usage {
    pub launch: Launch,
    pub sources: Sources,
    /// The models among its arguments.
    pub models: Vec<ModelUse>,
    /// The declared outputs, and the files that standard output and error go to.
    pub outputs: Vec<PathBuf>,
    declared: Snapshot,
    named: Snapshot,
    small_inputs: Digests,
    large_inputs: Task<Digests>,
}

/// What a command turned out to use.
pub(crate) struct Used {
    /// The runner, crates, inputs and outputs.
    pub facts: Facts,
    pub sources: Sources,
    /// Whatever it wrote that is no input.
    pub outputs: Vec<PathBuf>,
}

impl Usage {
    pub fn take(subject: &Subject, meter: &dyn Progress) -> Self {
        let root = &subject.root;
        let launch = Launch::of(root, &subject.folder, &subject.command);
        let stream = |number| {
            std::fs::read_link(format!("/proc/self/fd/{number}"))
                .ok()
                .filter(|path| path.is_file())
        };
        let outputs: Vec<PathBuf> = subject
            .outputs
            .iter()
            .cloned()
            .chain([1, 2].into_iter().filter_map(stream))
            .collect();
        let is_output = |path: &PathBuf| outputs.iter().any(|output| path.starts_with(output));

        let mentioned = launch
            .named
            .iter()
            .cloned()
            .chain(stream(0))
            .filter(|path| !is_output(path));
        let (models, mut named): (Vec<_>, Vec<_>) =
            mentioned.partition(|path| models::is_model(path));
        // A launcher's arguments name programs and parts of environments too, which are no inputs.
        let is_tool = |path: &Path| {
            launch.runner == Runner::File(path.to_owned())
                || !is_first_party(root, path) && (path.starts_with(root) || is_binary(path))
        };
        named.retain(|path| !path.is_dir() && !is_tool(path) && files::is_data(root, path));
        let mut declared = files::expand(root, &subject.inputs);
        declared.retain(|path| subject.inputs.contains(path) || !is_output(path));
        let (named, declared) = (files::snapshot(named), files::snapshot(declared));

        let (mut small, mut large, mut spent) = (Snapshot::new(), Snapshot::new(), 0);
        for (path, identity) in declared
            .iter()
            .chain(named.iter().filter(|(_, identity)| identity.is_some()))
        {
            let cost = identity.map_or(0, |file| file.size.max(COST_OF_A_FILE));
            if spent + cost <= HASHED_FIRST {
                spent += cost;
                small.insert(path.clone(), *identity);
            } else {
                large.insert(path.clone(), *identity);
            }
        }
        Self {
            large_inputs: Task::spawn(move |meter| files::digests(&large, meter)),
            small_inputs: files::digests(&small, meter),
            sources: Sources::read(&launch.scripts),
            models: named_models(models, &launch.adapters),
            launch,
            outputs,
            declared,
            named,
        }
    }

    /// The inputs and the runner, as far as they have been hashed.
    pub fn so_far(&self, subject: &Subject) -> Facts {
        let mut facts = Facts::default();
        files::record(
            &mut facts,
            Group::Input,
            &subject.root,
            self.small_inputs.clone(),
            &[],
        );
        if !matches!(&self.launch.runner, Runner::File(path) if !self.sources.0.contains_key(path))
        {
            facts.extend(code::runner(
                &subject.root,
                &self.launch.runner,
                &self.sources,
                &[],
                &Silent,
            ));
        }
        facts
    }

    /// Hashes the rest, now that the command which `started` has ended and left `trace`.
    pub fn finish(
        self,
        subject: &Subject,
        started: SystemTime,
        trace: &Trace,
        tree: Option<&Tree>,
        meter: &dyn Progress,
    ) -> Used {
        let Self {
            launch,
            mut sources,
            models,
            mut outputs,
            declared,
            named,
            small_inputs: mut inputs,
            large_inputs,
        } = self;
        let root = &subject.root;
        let mut facts = runner(root, launch, &mut sources, started, trace, meter);
        match large_inputs.wait(meter) {
            Ok(large) => inputs.extend(large),
            Err(reason) => facts.set_unknown(Group::InputFiles, reason),
        }

        // A file that the command names and then writes or removes is no input, unless it was seen to read it first.
        let mut read: BTreeSet<&PathBuf> = trace.read.iter().collect();
        // A database that the command changed is its cache or its output.
        for database in trace
            .databases
            .iter()
            .filter(|path| !code::is_newer(path, started))
        {
            if read.insert(database) && !inputs.contains_key(database) {
                Recording::NewFacts.add(
                    &mut facts,
                    [Group::InputFiles.key(fact_name(root, database)).into()],
                );
            }
        }
        let written: BTreeSet<&Path> = trace
            .written
            .iter()
            .chain(files::rewritten(&named))
            .map(PathBuf::as_path)
            .collect();
        let is_intact = |path: &Path| !written.contains(path) && path.exists();
        inputs.retain(|path, _| {
            declared.contains_key(path) || read.contains(path) || is_intact(path)
        });

        let places: Vec<&PathBuf> = trace
            .models
            .iter()
            .chain(&models)
            .flat_map(models::places)
            .collect();
        let is_known = |path: &PathBuf| {
            inputs.contains_key(path)
                || sources.0.contains_key(path)
                || outputs.iter().any(|output| path.starts_with(output))
                || is_of_a_model(path, &places)
        };
        let seen = read
            .into_iter()
            .filter(|path| !is_known(path) && path.is_file() && files::is_data(root, path));
        let has_changed = |path: &Path| written.contains(path) || code::is_newer(path, started);
        let seen = files::digests_after(seen.cloned().collect(), has_changed, meter);
        inputs.extend(seen);

        let kept = written
            .iter()
            .filter(|path| path.is_file() && files::is_data(root, path))
            .map(PathBuf::from);
        let results = files::snapshot(
            files::expand(root, &subject.outputs)
                .into_iter()
                .chain(kept),
        );
        outputs.extend(
            written
                .into_iter()
                .filter(|path| !inputs.contains_key(*path))
                .map(PathBuf::from),
        );
        let digested = add_whole_folders(subject, &mut inputs, &outputs, tree, &mut facts, meter);
        let run_files = RunFiles {
            root,
            read: inputs
                .keys()
                .chain(sources.0.keys())
                .map(PathBuf::as_path)
                .collect(),
            outputs: &outputs,
            digested: &digested,
        };
        facts.extend(lookups::listed(&trace.listings, &run_files));
        facts.extend(lookups::missing(root, trace, &sources));
        files::record(&mut facts, Group::Input, root, inputs, &digested);

        let results = files::digests(&results, meter);
        let mut digested = files::too_full(&subject.outputs, &results);
        if digested.is_empty() {
            digested = folders::crowded(root, &results, |_| true);
            note_as_new(&mut facts, Group::Output, root, &digested);
        }
        files::record(&mut facts, Group::Output, root, results, &digested);
        Used {
            facts,
            sources,
            outputs,
        }
    }
}

/// The inputs and outputs in the `trace` of a command that `started` then, and whose recorder was killed.
pub fn traced_files(
    root: &Path,
    trace: &Trace,
    started: SystemTime,
    meter: &dyn Progress,
) -> Facts {
    let places: Vec<&PathBuf> = trace.models.iter().flat_map(models::places).collect();
    let is_data = |path: &&PathBuf| {
        let is_code = trace.code.iter().any(|file| file.path == **path);
        path.is_file() && files::is_data(root, path) && !is_code
    };
    let read = trace.read.iter().filter(is_data);
    let read = read.filter(|path| !is_of_a_model(path, &places));
    let has_changed = |path: &Path| code::is_newer(path, started);
    let inputs = files::digests_after(read.cloned().collect(), has_changed, meter);

    let mut facts = Facts::default();
    files::record(&mut facts, Group::Input, root, inputs, &[]);
    for path in trace.written.iter().filter(is_data) {
        let key = Group::OutputFiles.key(fact_name(root, path));
        facts.set_unknown(key, "a later run may have written to it");
    }
    facts
}

/// Whether `path` is a file of the model at one of `places`.
fn is_of_a_model(path: &Path, places: &[&PathBuf]) -> bool {
    let holds_it = |place: &&PathBuf| {
        path == *place || path.parent() == Some(place) && models::is_model_file(path)
    };
    places.iter().any(holds_it)
}

/// Chooses the folders that get one digest, and adds their unread files to `inputs`.
fn add_whole_folders(
    subject: &Subject,
    inputs: &mut Digests,
    outputs: &[PathBuf],
    tree: Option<&Tree>,
    facts: &mut Facts,
    meter: &dyn Progress,
) -> Vec<PathBuf> {
    let root = &subject.root;
    let declared = files::too_full(&subject.inputs, inputs);
    let mut others = inputs.clone();
    others.retain(|path, _| !declared.iter().any(|folder| path.starts_with(folder)));
    let mut unread = Vec::new();
    let crowded = folders::crowded(root, &others, |folder| {
        let overlaps = declared.iter().any(|declared| declared.starts_with(folder));
        let files =
            folders::unread_files(root, folder, inputs, outputs, tree).filter(|_| !overlaps);
        files.map(|files| unread.extend(files)).is_some()
    });
    inputs.extend(files::digests(&files::snapshot(unread), meter));
    note_as_new(facts, Group::Input, root, &crowded);
    [declared, crowded].concat()
}

/// The first recorder listed each file of these folders.
fn note_as_new(facts: &mut Facts, side: Group, root: &Path, folders: &[PathBuf]) {
    let patterns = folders.iter().flat_map(|folder| {
        let name = fact_name(root, folder);
        [
            side.key(format!("folders.{name}")),
            side.key(format!("files.{name}/*")),
        ]
    });
    Recording::NewFacts.add(facts, patterns.map(|key: FactKey| key.into()));
}

/// The facts about the runner. What it ran or was built from is added to `sources`.
fn runner(
    root: &Path,
    mut launch: Launch,
    sources: &mut Sources,
    started: SystemTime,
    trace: &Trace,
    meter: &dyn Progress,
) -> Facts {
    sources.add_traced(root, &trace.code);
    let (mut facts, main) = launch
        .build
        .map(|build| sources.add_built(root, &build, started))
        .unwrap_or_default();
    if let (Runner::Cargo, Some(main)) = (&launch.runner, main) {
        launch.runner = Runner::File(main);
    }
    facts.extend(code::runner(
        root,
        &launch.runner,
        sources,
        &trace.interpreters,
        meter,
    ));
    facts
}

/// The models at `paths`, the first with the adapters among them.
fn named_models(paths: Vec<PathBuf>, flagged: &[PathBuf]) -> Vec<ModelUse> {
    let source = |path: PathBuf| Source {
        id: path.to_string_lossy().into_owned(),
        revision: None,
        path: Some(path),
    };
    let is_adapter =
        |path: &PathBuf| flagged.contains(path) || path.join("adapter_config.json").is_file();
    let (adapters, weights): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_adapter);
    let mut models: Vec<_> = weights
        .into_iter()
        .map(|path| ModelUse {
            weights: source(path),
            ..ModelUse::default()
        })
        .collect();
    let adapters = adapters.into_iter().map(source);
    match models.first_mut() {
        Some(first) => first.adapters.extend(adapters),
        None => models.extend(adapters.map(|weights| ModelUse {
            weights,
            ..ModelUse::default()
        })),
    }
    models
}
