//! The Python start-up hook, and the reading of what it reports.
//!
//! [`install`] writes the package under `python/` into the run's scratch folder, and puts it first on `PYTHONPATH`.
//! Each Python process then appends events to a journal of its own, and [`collect`] joins the journals.
//!
//! | Process | Its seed |
//! | --- | --- |
//! | the command, and each other command line that it starts | `--seed` |
//! | a rank other than 0 (`RANK`, `SLURM_PROCID`, `OMPI_COMM_WORLD_RANK`) | derived from `--seed` and the rank |
//! | a spawned `multiprocessing` worker | derived from its name |
//! | a forked child | derived, for `random`; NumPy and torch continue the parent's stream, as they do without `ledger` |
//! | the second and later runs of one command line | derived from the count |
//!
//! | Seen | Recorded as |
//! | --- | --- |
//! | a module that runs | code, with its text at that moment |
//! | a file that Python opens for reading before any write to it, a native extension, a `datasets` data file | input |
//! | a SQLite file that it opens and does not change | input |
//! | a file that Python opens for writing or renames, and that still exists at the end | output |
//! | a folder that your code lists or globs, or from which a library reads what it listed | `input.listed.FOLDER/PATTERN`, the names that matched |
//! | a file that your code tries to open, and that is not there | `input.absent` |
//! | the modules that were imported from elsewhere | `incidental.imports.*`, so that the gate sees a new file that would shadow one |
//! | an inherited variable that your code looks up | `env.NAME`, or null if it is not set |
//!
//! | Facts | What they hold |
//! | --- | --- |
//! | `settings.engine.*` | the engine's arguments, as given, without credentials |
//! | `settings.resolved.*` | cache size, batch limits, CUDA graphs, parallelism, logprob mode and speculation, as resolved |
//! | `settings.dtype`, `.kv_cache_dtype`, `.quantization`, `.attention` | as resolved |
//! | `settings.request_order` | vLLM: the number of requests, and a digest of their order |
//!
//! SGLang's logprobs come after its temperature and penalties, and are then marked `processed`. The rows of SGLang and
//! llama-cpp-python are left out if the command writes readouts of its own or calls an `--endpoint`.
//!
//! A vLLM run has a note when prefix caching, asynchronous scheduling, speculation or a separate engine process may
//! keep it from repeating bit for bit.

mod facts;
mod files;
mod journal;
mod models;
mod processes;
mod sequences;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use ledger_schemas::{Finding, Level, Mode, Observations, Progress, Seed, Sequence, Trace, Unit};

use self::journal::{Event, Journal, JournalError};
pub use self::processes::Crash;

/// The hook's folder in the scratch folder.
const HOME: &str = "ledger-hook";
/// The hook removes this file when it cannot write an event.
const NOTHING_LOST: &str = "nothing-lost";
/// A Python that is too old for the hook makes this folder.
const OLD_PYTHON: &str = "old-python";

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../python/", $path)))),*] };
}

const SOURCES: &[(&str, &str)] = embed![
    "sitecustomize.py",
    "_ledger_hook/__init__.py",
    "_ledger_hook/circumstances.py",
    "_ledger_hook/files.py",
    "_ledger_hook/forward.py",
    "_ledger_hook/generate.py",
    "_ledger_hook/harness.py",
    "_ledger_hook/heads.py",
    "_ledger_hook/imports.py",
    "_ledger_hook/journal.py",
    "_ledger_hook/listings.py",
    "_ledger_hook/llama_requests.py",
    "_ledger_hook/models.py",
    "_ledger_hook/patch.py",
    "_ledger_hook/process.py",
    "_ledger_hook/prompts.py",
    "_ledger_hook/readouts.py",
    "_ledger_hook/seeds.py",
    "_ledger_hook/sglang_requests.py",
    "_ledger_hook/sources.py",
    "_ledger_hook/tensors.py",
    "_ledger_hook/unseen.py",
    "_ledger_hook/vllm_requests.py",
    "_ledger_hook/vllm_settings.py",
];

/// What the hook is to do.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The root of the project's repository. Files below it are first-party.
    pub root: PathBuf,
    /// The seed of the global random generators.
    pub seed: Seed,
    /// How much to set.
    pub mode: Mode,
    /// Whether to capture tokens and logprobs.
    pub capture: bool,
    /// How many alternatives to keep. With it, vLLM is asked for logprobs where the script did not ask.
    pub logprobs: Option<u32>,
}

/// What the command's Python processes reported.
#[derive(Debug, Default)]
pub struct Collected {
    /// Settings, the chat template, and notes.
    pub observations: Observations,
    /// What the probes are to fingerprint.
    pub trace: Trace,
    /// The captured values. No two have the same id and sample.
    pub sequences: Vec<Sequence>,
    /// Those of SGLang and llama-cpp-python. A script that writes its own readouts does without them.
    pub spare_sequences: Vec<Sequence>,
    /// Why some values were not captured.
    pub capture_failures: Vec<String>,
    /// Inference that the hook cannot capture. The run may give its values in another way.
    pub unseen: Vec<Unseen>,
    /// The Pythons that failed where the command's exit code need not show it.
    pub crashes: Vec<Crash>,
}

/// Inference that the hook noticed and cannot capture.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unseen {
    /// This engine was imported.
    Engine(String),
    /// The body of a language model, of this class, ran without its output layer.
    Body(String),
    /// A model of this class ran, which gives no logits: a classifier or an encoder.
    Head(String),
    /// A call to the server at this host and port did not pass through the proxy.
    Server(String),
}

/// Writes the hook into `scratch`, an empty folder of this run's own, and returns the variables that load it.
pub fn install(scratch: &Path, settings: &Settings) -> io::Result<Vec<(OsString, OsString)>> {
    let home = scratch.canonicalize()?.join(HOME);
    for folder in ["_ledger_hook", "journals", "claims"] {
        fs::create_dir_all(home.join(folder))?;
    }
    for (path, source) in SOURCES {
        fs::write(home.join(path), source)?;
    }
    let mode = match settings.mode {
        Mode::Observe => "observe",
        Mode::Seeded => "seeded",
        Mode::Deterministic => "deterministic",
    };
    let logprobs = settings
        .logprobs
        .map(|count| count.to_string())
        .unwrap_or_default();
    let rest = format!(
        "\0{}\0{mode}\0{}\0{logprobs}\0{}",
        settings.seed.0,
        settings.capture,
        own_streams()
    );
    fs::write(
        home.join("settings"),
        [
            settings.root.canonicalize()?.as_os_str().as_bytes(),
            rest.as_bytes(),
        ]
        .concat(),
    )?;
    fs::write(home.join(NOTHING_LOST), "")?;
    Ok(vec![(
        "PYTHONPATH".into(),
        search_path(home, &env::var_os("PYTHONPATH").unwrap_or_default())?,
    )])
}

/// The inodes of this process's output and error. Any other pipe that a Python writes to is one of the command's own.
fn own_streams() -> String {
    let streams = [
        rustix::fs::fstat(io::stdout()),
        rustix::fs::fstat(io::stderr()),
    ];
    let inodes: Vec<String> = streams
        .iter()
        .flatten()
        .map(|stream| stream.st_ino.to_string())
        .collect();
    inodes.join(" ")
}

/// Puts `home` before the caller's entries, less the hook of any `record` around this one.
fn search_path(home: PathBuf, inherited: &OsStr) -> io::Result<OsString> {
    let kept =
        env::split_paths(inherited).filter(|entry| !inherited.is_empty() && !entry.ends_with(HOME));
    env::join_paths(std::iter::once(home).chain(kept)).map_err(io::Error::other)
}

/// Reads what the hook wrote under `scratch`, also if the command or its recorder was killed.
pub fn collect(scratch: &Path, progress: &dyn Progress) -> Collected {
    let home = scratch.join(HOME);
    let mut collector = Collector::default();
    // With no folder, the hook was never installed.
    let mut journals: Vec<_> = fs::read_dir(home.join("journals"))
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    journals.sort_by_key(fs::DirEntry::file_name);

    let size = journals
        .iter()
        .filter_map(|entry| entry.metadata().ok())
        .map(|metadata| metadata.len())
        .sum();
    progress.start("Reading what Python reported", Some(size), Unit::Bytes);
    for entry in &journals {
        if let Err(error) = collector.read(&entry.path(), progress) {
            collector.fail(format!("a Python process's report is incomplete: {error}"));
        }
    }
    progress.finish();

    if home.exists() && !home.join(NOTHING_LOST).exists() {
        collector.fail(format!(
            "the hook could not write all that it saw to {}; is the disk full?",
            scratch.display()
        ));
    }
    if home.join(OLD_PYTHON).exists() {
        let message =
            "The command ran a Python older than 3.9, which was not seeded, traced or captured.";
        collector.note(Finding::warning("python-unwatched", message));
    }
    collector.finish()
}

/// Joins the events of every process.
#[derive(Default)]
struct Collector {
    facts: facts::SeenFacts,
    files: files::Files,
    models: models::Models,
    rows: sequences::Rows,
    processes: processes::Processes,
    unseen: BTreeSet<Unseen>,
    /// The engines whose calls the hook does capture; `*` if a harness gave the answers of whatever it called.
    seen: BTreeSet<String>,
    notes: Vec<Finding>,
    failures: Vec<String>,
}

impl Collector {
    fn read(&mut self, path: &Path, progress: &dyn Progress) -> Result<(), JournalError> {
        let mut journal = Journal::open(path)?;
        self.rows.begin_process();
        self.processes.begin();
        while let Some(event) = journal.next_event(progress)? {
            self.take(event)?;
        }
        Ok(())
    }

    fn take(&mut self, mut event: Event) -> Result<(), JournalError> {
        self.processes.take(&mut event)?;
        match event.kind.as_str() {
            "start" | "crash" | "end" => {}
            "spawn" => self.files.trace.started_programs |= event.text()? == "user",
            "imports" => self.files.imports(&mut event),
            "variable" => self.files.variable(&mut event)?,
            "devices" => self.files.devices(event.text()?, &event.text()?),
            "listed" => self.files.listed(&mut event)?,
            "absent" => self.files.trace.absent.push(event.path()?),
            "database" => self.files.trace.databases.push(event.path()?),
            "checksum" => self.facts.add_to_checksum(event.text()?, event.json()?),
            "unseen" => self.add_unseen(&event.text()?, event.text()?)?,
            "seen" => self.add_seen(event.text()?),
            "python" => self.files.interpreter(&mut event)?,
            "libraries" => self.files.libraries(&mut event),
            "code" => self.files.code(&mut event)?,
            "read" => self.files.read(event.time, event.path()?),
            "written" => self.files.written(event.time, event.path()?),
            "written-elsewhere" => self.files.written_elsewhere(&mut event)?,
            "fact" => self.facts.add(event.text()?, event.json()?),
            "template" => self.facts.template(event.text()?),
            "model" => self.models.loaded(event.time, event.json()?),
            "tokenizer" => self.models.tokenizer(event.json()?),
            "use" => self.models.used(event.time, event.text()?, event.json()?),
            "sequence" => self.rows.add(&mut event)?,
            "failure" => self.fail(event.text()?),
            "note" => self.note(finding(Level::Note, &mut event)?),
            "warning" => self.note(finding(Level::Warning, &mut event)?),
            _ => return Err(JournalError::Malformed),
        }
        Ok(())
    }

    fn add_unseen(&mut self, kind: &str, name: String) -> Result<(), JournalError> {
        self.unseen.insert(match kind {
            "engine" => Unseen::Engine(name),
            "body" => Unseen::Body(name),
            "head" => Unseen::Head(name),
            "server" => Unseen::Server(name),
            _ => return Err(JournalError::Malformed),
        });
        Ok(())
    }

    fn add_seen(&mut self, engine: String) {
        self.seen.insert(engine);
    }

    fn fail(&mut self, reason: String) {
        if !self.failures.contains(&reason) {
            self.failures.push(reason);
        }
    }

    fn note(&mut self, note: Finding) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn finish(mut self) -> Collected {
        let (models, numbers) = self.models.finish(&mut self.facts);
        let trace = self.files.finish(models, &mut self.notes);
        let observations = Observations {
            notes: self.notes,
            ..self.facts.finish()
        };
        self.unseen.retain(|unseen| match unseen {
            Unseen::Engine(name) => !self.seen.contains(name) && !self.seen.contains("*"),
            Unseen::Server(_) => !self.seen.contains("*"),
            Unseen::Body(_) | Unseen::Head(_) => true,
        });
        let (sequences, spare_sequences) = self.rows.finish(&numbers);
        Collected {
            observations,
            trace,
            sequences,
            spare_sequences,
            unseen: self.unseen.into_iter().collect(),
            crashes: self.processes.finish(),
            capture_failures: self.failures,
        }
    }
}

fn finding(level: Level, event: &mut Event) -> Result<Finding, JournalError> {
    let (id, message, advice) = (event.text()?, event.text()?, event.text()?);
    Ok(Finding {
        id,
        level,
        message,
        advice: Some(advice).filter(|advice| !advice.is_empty()),
        path: None,
    })
}
