//! What passes between the parts of `record`, and what a comparison must know of how two runs were recorded.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{FactKey, Facts, Finding, Group, Manifest, PRODUCER_RECORD, Run, matches_pattern};

/// What a run says of its own recording. These facts are incidental: they steer how the others are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recording {
    /// The version of the recorder. The first wrote none.
    Version,
    /// Patterns of the facts that the first recorder would have given otherwise for this run, if at all.
    NewFacts,
    /// The names of the variables that the user's code read.
    VariablesRead,
    /// The structured outputs whose content was read, by their names under `output.files`.
    FilesRead,
}

impl Recording {
    /// The version of this recorder.
    pub const VERSION: u32 = 2;

    /// The fact that holds it.
    pub fn key(self) -> FactKey {
        Group::Host.key(match self {
            Self::Version => "recorder",
            Self::NewFacts => "new_facts",
            Self::VariablesRead => "variables_read",
            Self::FilesRead => "files_read_as_results",
        })
    }

    /// The entries of this list in `facts`.
    pub fn list(self, facts: &Facts) -> Vec<&str> {
        let entries = facts.value(self.key()).and_then(|list| list.as_array());
        let entries = entries.map_or(&[][..], Vec::as_slice);
        entries.iter().filter_map(|entry| entry.as_str()).collect()
    }

    /// Adds `entries` to this list in `facts`.
    pub fn add(self, facts: &mut Facts, entries: impl IntoIterator<Item = String>) {
        let mut all: Vec<String> = self.list(facts).into_iter().map(str::to_owned).collect();
        all.extend(entries);
        all.sort();
        all.dedup();
        if !all.is_empty() {
            facts.set(self.key(), all);
        }
    }
}

/// Whether one run is the first recorder's, which did not look for the fact at `path`, and the other a later one's.
/// A fact that only one of them has is then unknown, and no change.
pub fn recorders_differ_on(a: &Manifest, b: &Manifest, path: &str) -> bool {
    if a.producer != PRODUCER_RECORD || b.producer != PRODUCER_RECORD {
        return false;
    }
    let later = match (has_version(a), has_version(b)) {
        (true, false) => &a.facts,
        (false, true) => &b.facts,
        _ => return false,
    };
    let is_variable_read = Group::Variables
        .member(path)
        .is_some_and(|name| Recording::VariablesRead.list(later).contains(&name));
    let new_facts = Recording::NewFacts.list(later);
    is_new_in_any_run(&FactKey::parse(path))
        || is_variable_read
        || new_facts.iter().any(|new| matches_pattern(new, path))
}

fn has_version(manifest: &Manifest) -> bool {
    manifest.facts.value(Recording::Version.key()).is_some()
}

fn is_new_in_any_run(key: &FactKey) -> bool {
    const GROUPS: [Group; 6] = [
        Group::Result,
        Group::Residue,
        Group::OutputContents,
        Group::InputListed,
        Group::ConfigOverrides,
        Group::Sampling,
    ];
    const KEYS: [FactKey; 8] = [
        FactKey::AbsentInputs,
        FactKey::Images,
        FactKey::Audio,
        FactKey::Video,
        FactKey::PastKeyValues,
        FactKey::ModelExperts,
        FactKey::AdapterInProcess,
        FactKey::GpuUsed,
    ];
    let general = key.general();
    key.is_in(Group::CondaBuilds)
        || KEYS.contains(&general)
        || GROUPS.iter().any(|group| general.is_in(*group))
}

/// Whether `key` is the digest of an output that `output.contents` stands for in both runs.
/// That leaves out clocks, durations and the file's own name, which differ in every run.
pub fn is_covered_by_contents(a: &Manifest, b: &Manifest, key: &FactKey) -> bool {
    let FactKey::Member(Group::OutputFiles, file) = key else {
        return false;
    };
    [a, b].into_iter().all(|run| {
        let has_file = run.facts.value(key).is_some();
        has_version(run)
            && (!has_file
                || Recording::FilesRead
                    .list(&run.facts)
                    .contains(&file.as_str()))
    })
}

/// Facts on their way into a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observations {
    /// What was and was not observed.
    pub facts: Facts,
    /// The text behind a digest, by the path of that fact.
    pub texts: BTreeMap<String, String>,
    /// What the user should know.
    pub notes: Vec<Finding>,
}

impl Observations {
    /// Adds `other`, which wins where both have a path.
    pub fn extend(&mut self, other: Observations) {
        join_facts(&mut self.facts, other.facts);
        self.texts.extend(other.texts);
        self.notes.extend(other.notes);
    }

    /// Moves everything into `run`.
    pub fn add_to(self, run: &mut Run) {
        join_facts(&mut run.manifest.facts, self.facts);
        run.texts.extend(self.texts);
        run.manifest.notes.extend(self.notes);
    }
}

/// Several probes add to the list of new facts, so neither side's may replace the other's.
fn join_facts(facts: &mut Facts, more: Facts) {
    let listed = Recording::NewFacts.list(facts);
    let listed: Vec<String> = listed.into_iter().map(str::to_owned).collect();
    facts.extend(more);
    Recording::NewFacts.add(facts, listed);
}

/// What a command was seen to use, for the probes to fingerprint. Paths are absolute.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// Each distinct Python that ran, in the order in which they started.
    pub interpreters: Vec<Interpreter>,
    /// The first-party source files that ran.
    pub code: Vec<SourceFile>,
    /// The first-party data files that were read before any write to them.
    pub read: Vec<PathBuf>,
    /// The first-party files that were written.
    pub written: Vec<PathBuf>,
    /// The structured files written outside the project, each with whether the user's own code wrote it.
    pub written_elsewhere: Vec<(PathBuf, bool)>,
    /// Every shared library that was mapped.
    pub libraries: Vec<PathBuf>,
    /// The models that were loaded, in order.
    pub models: Vec<ModelUse>,
    /// The first-party SQLite files that were opened, for reading or writing.
    pub databases: Vec<PathBuf>,
    /// The first-party files that the user's code tried to read, and that were not there.
    pub absent: Vec<PathBuf>,
    /// The first-party folders that were listed.
    pub listings: Vec<Listing>,
    /// The top-level modules that were looked for, found or not.
    pub imports: Vec<String>,
    /// The inherited variables that the user's code read; `None` for one that was not set.
    pub variables: BTreeMap<String, Option<String>>,
    /// The variables that choose GPUs, as the processes that ran a model had them.
    pub devices: BTreeMap<String, String>,
    /// Whether the user's code started another program, whose files the hook does not see.
    pub started_programs: bool,
}

/// What a folder held when it was first listed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// The folder.
    pub folder: PathBuf,
    /// Which names were wanted. Only `*` is special, and `*/` stands for the folders in it.
    pub pattern: String,
    /// Whether the user's code listed it, and not a library.
    pub by_user: bool,
    /// The names that matched.
    pub names: Vec<String>,
}

/// A Python that ran.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interpreter {
    /// `sys.executable`.
    pub executable: PathBuf,
    /// `sys.prefix`.
    pub prefix: PathBuf,
    /// Such as `3.12.1`.
    pub version: String,
    /// `sys.path`, without the folders that packages add to expose copies that they vendor.
    pub search_path: Vec<PathBuf>,
}

/// A source file as it was when it ran; the user may edit it while a long run goes on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceFile {
    /// Where it was.
    pub path: PathBuf,
    /// What it held.
    pub content: Vec<u8>,
}

/// A model, tokenizer and adapter that were loaded together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelUse {
    /// The weights.
    pub weights: Source,
    /// The tokenizer, where it came from somewhere else.
    pub tokenizer: Option<Source>,
    /// The adapters, in order.
    pub adapters: Vec<Source>,
}

/// Where a model's files came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// The hub id or path, as the program gave it.
    pub id: String,
    /// The hub revision: the commit if it is known, else what was asked for.
    pub revision: Option<String>,
    /// The folder or GGUF file, if it is known.
    pub path: Option<PathBuf>,
}
