//! Reads the results in the structured files that a command wrote: graded rows, aggregates, pass flags and timed calls.
//!
//! They never join the run's readouts, which a baseline from a release that read no results could not be matched with.
//!
//! | The command is | Its files are found by |
//! | --- | --- |
//! | a Python that starts no other program | the hook, its arguments and `--output`. Outside the project, a file counts if your own code wrote it or an argument names its place |
//! | anything else | also their time of change, among the project's first 100,000 files. Hidden folders, caches and environments are passed over, and so is a file with no result in it. There is no such search while another `record` runs in the project |
//!
//! - A table or result is named without the timestamps in its file's path, so two runs match.
//! - Clocks, durations and so the file's digest raise no alarm. `output.contents.NAME`, a digest of the rest, shows any
//!   other change.
//! - A config, a copy of an input, a checkpoint's state, a cache or a hidden file gives no results, so a NaN in one
//!   does not make the run invalid. A file that cannot be read keeps only its digest.
//! - The smallest 200 files are read, up to 256 MiB in all. A warning names what is past that.

mod contents;
mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ledger_probe::FileTime;
use ledger_schemas::{
    Classes, FactKey, Facts, Finding, Group, Part, PartKind, Policy, Progress, Recording, Results,
    Run, Trace, combine,
};

use self::contents::Accidents;
use self::files::{Chooser, Role};

/// The most files, and bytes in all, that are read unasked, the smallest first. That takes a few seconds.
const MOST_FILES: usize = 200;
const MOST_BYTES: u64 = 256 << 20;
/// What a file of results adds to the facts. Its settings are a copy, of which `output.contents` shows any change.
const KEPT_GROUPS: [Group; 3] = [Group::Result, Group::Residue, Group::Measurement];

/// A file that has been read.
struct Reading {
    run: Run,
    role: Role,
}

/// Gathers the files of one run.
pub(super) struct Reader<'a> {
    pub policy: &'a Policy,
    chooser: Chooser<'a>,
    accidents: Accidents,
    started: FileTime,
    readings: BTreeMap<PathBuf, Reading>,
    /// Every file that needs no second look, read or not.
    settled: BTreeSet<PathBuf>,
    bytes_read: u64,
    too_much: BTreeSet<PathBuf>,
    /// The digests of contents, and the list of the files that they stand for.
    facts: Facts,
    notes: Vec<Finding>,
}

impl<'a> Reader<'a> {
    /// For a command that has just ended, and had `started` in the tree at `root`.
    pub(super) fn new(root: &'a Path, policy: &'a Policy, started: FileTime, run: &Run) -> Self {
        Self {
            policy,
            chooser: Chooser::new(root, &policy.results),
            accidents: Accidents::of(run, root),
            started,
            readings: BTreeMap::new(),
            settled: BTreeSet::new(),
            bytes_read: 0,
            too_much: BTreeSet::new(),
            facts: Facts::default(),
            notes: Vec::new(),
        }
    }

    /// Looks for results that the hook did not see being written, and adds their files to the outputs in `trace`.
    ///
    /// They are known only by their time, so a file with no result in it is left alone: it may be one that the user edited.
    pub(super) fn search(
        &mut self,
        trace: &mut Trace,
        is_hook_enough: bool,
        was_alone: bool,
        progress: &dyn Progress,
    ) {
        if is_hook_enough && !self.chooser.is_told() {
            return;
        }
        let mut found = self.chooser.search(self.started);
        found.files.retain(|file| !trace.written.contains(file));
        if found.is_partial {
            let message = format!(
                "results were looked for in only the first {} files of the project",
                ledger_probe::MOST_SEARCHED
            );
            self.warn(message);
        }
        if !was_alone && !self.chooser.is_told() {
            if let Some(file) = found.files.first() {
                let name = self.chooser.name(file);
                self.warn(format!("another run was being recorded, so files such as {name} were not searched for results"));
            }
            return;
        }
        let files = self.read_if_results(found.files, progress);
        let names = files
            .iter()
            .map(|file| Group::OutputFiles.key(self.chooser.name(file)).into());
        Recording::NewFacts.add(&mut self.facts, names.collect::<Vec<String>>());
        trace.written.extend(files);
    }

    /// Reads the results that a Python wrote outside the project: by the user's own code, or in a place that one of
    /// `arguments`, from `folder`, names. What else libraries write there is their own.
    pub(super) fn read_elsewhere(
        &mut self,
        trace: &Trace,
        folder: &Path,
        arguments: &[String],
        progress: &dyn Progress,
    ) {
        let words = arguments
            .iter()
            .flat_map(|argument| argument.split(['=', ' ', ',']));
        let places: Vec<PathBuf> = words
            .filter(|word| word.contains('/'))
            .map(|word| ledger_probe::absolute(folder, word))
            .collect();
        let mut files = Vec::new();
        for (file, by_user) in &trace.written_elsewhere {
            // lm_eval adds a timestamp to the name of a file that it is given.
            let is_named = places.iter().any(|place| {
                file.as_os_str()
                    .as_encoded_bytes()
                    .starts_with(place.with_extension("").as_os_str().as_encoded_bytes())
            });
            if (*by_user || is_named) && file.is_file() && self.chooser.role(file) == Role::Results
            {
                files.push(file.clone());
            }
        }
        self.read_if_results(files, progress);
    }

    /// Reads `files`, and returns those that hold results. The others leave no trace.
    fn read_if_results(
        &mut self,
        mut files: Vec<PathBuf>,
        progress: &dyn Progress,
    ) -> Vec<PathBuf> {
        files.retain(|file| !self.settled.contains(file));
        self.read_all(files.clone(), progress);
        files.retain(|file| {
            let is_kept = self
                .readings
                .get(file)
                .is_some_and(|reading| has_results(&reading.run));
            if !is_kept && !self.too_much.contains(file) {
                self.readings.remove(file);
                self.settled.remove(file);
            }
            is_kept
        });
        files
    }

    /// Notes that `files` have been read as `parts`, and added to the run, by other means.
    pub(super) fn note_as_read(&mut self, files: &[PathBuf], parts: &[Part]) {
        for part in parts {
            self.add_contents(&part.name, &part.run);
        }
        let files: Vec<PathBuf> = files
            .iter()
            .map(|file| self.chooser.absolute(file))
            .collect();
        let structured = files.iter().filter(|file| files::is_structured(file));
        let names: Vec<String> = structured.map(|file| self.chooser.name(file)).collect();
        Recording::FilesRead.add(&mut self.facts, names);
        self.readings.retain(|file, _| !files.contains(file));
        self.settled.extend(files);
    }

    /// Reads the rest of the run's outputs, and adds all the results to it. `appended` is `LEDGER_READOUTS`.
    pub(super) fn add_to(
        mut self,
        run: &mut Run,
        appended: Option<&Path>,
        progress: &dyn Progress,
    ) {
        self.read_all(
            self.chooser.outputs(&run.manifest.facts, self.started),
            progress,
        );
        if let Some(first) = self.too_much.first() {
            let (count, first) = (self.too_much.len(), self.chooser.name(first));
            let limit = format!("{MOST_FILES} files or {} MiB", MOST_BYTES >> 20);
            self.warn(format!("{count} output(s), such as {first}, are past the limit of {limit} and were not read for results"));
        }

        let readings = std::mem::take(&mut self.readings);
        let names = readings
            .keys()
            .map(|file| self.chooser.name(file))
            .collect::<Vec<_>>();
        Recording::FilesRead.add(&mut self.facts, names);
        let mut parts = Vec::new();
        for (name, (file, reading)) in self.stable_names(&readings).into_iter().zip(readings) {
            self.add_contents(&name, &reading.run);
            let is_copy = !self.chooser.is_told()
                && self.chooser.is_copy_of_input(&file, &run.manifest.facts);
            if reading.role == Role::Results && !is_copy && has_results(&reading.run) {
                let label = self.chooser.name(&file);
                parts.push(Part {
                    name,
                    run: self.results_of(reading.run, label),
                });
            }
        }
        parts.extend(appended.and_then(|file| self.appended_results(file, run, progress)));

        // As in a folder, the summary leads: its results keep their plain names.
        parts.sort_by_key(|part| !part.run.results.is_empty());
        if let Ok(mut all) = combine(parts, PartKind::Files, &Classes::default()) {
            all.label = "a result file".to_owned();
            add_parts(
                run,
                vec![Part {
                    name: "results".to_owned(),
                    run: all,
                }],
            );
        }
        let observations = ledger_schemas::Observations {
            facts: self.facts,
            notes: self.notes,
            ..Default::default()
        };
        observations.add_to(run);
    }

    /// Reads those of `files` that fit the limits, the smallest first. A file that the user named always fits.
    pub(super) fn read_all(&mut self, mut files: Vec<PathBuf>, progress: &dyn Progress) {
        files.retain(|file| self.settled.insert(file.clone()));
        let size = |file: &PathBuf| file.metadata().map_or(0, |file| file.len());
        files.sort_by_cached_key(size);
        for file in files {
            let role = self.chooser.role(&file);
            if role == Role::Opaque {
                continue;
            }
            let fits =
                self.readings.len() < MOST_FILES && self.bytes_read + size(&file) <= MOST_BYTES;
            if !fits && !self.chooser.is_told() {
                self.too_much.insert(file);
                continue;
            }
            self.bytes_read += size(&file);
            match ledger_readers::read_runs(&file, &self.policy.read, progress) {
                Ok(mut runs) if runs.len() == 1 => {
                    self.readings.insert(
                        file,
                        Reading {
                            run: runs.remove(0),
                            role,
                        },
                    );
                }
                Err(error) if self.chooser.is_told() => {
                    self.notes
                        .push(Finding::failure("unreadable-results", error.to_string()));
                }
                // Its digest still shows any change.
                _ => {}
            }
        }
    }

    /// The graded rows among the lines of `LEDGER_READOUTS`, if those have other keys than a readout's.
    fn appended_results(&self, file: &Path, run: &Run, progress: &dyn Progress) -> Option<Part> {
        let is_metric = |value: &serde_json::Value| {
            value.is_number() || value.is_boolean() || value.is_object()
        };
        if !run
            .sequences()
            .iter()
            .any(|row| row.extra.values().any(is_metric))
        {
            return None;
        }
        let read = ledger_readers::read_runs(file, &self.policy.read, progress)
            .ok()?
            .pop()?;
        let run = Run {
            results: read.results,
            ..Run::default()
        };
        (!run.results.is_empty()).then(|| Part {
            name: "readouts".to_owned(),
            run,
        })
    }

    /// A name for each file that the next run will give it too: without its extension and timestamps.
    /// Files of one name are told apart by their folders, and then by their order.
    fn stable_names(&self, readings: &BTreeMap<PathBuf, Reading>) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for (file, reading) in readings {
            let stem = &reading.run.manifest.name;
            let is_shared = readings
                .values()
                .filter(|other| other.run.manifest.name == *stem)
                .count()
                > 1;
            let mut parts = Vec::new();
            if is_shared {
                let path = self.chooser.name(file.parent().unwrap_or(file));
                let folders = path
                    .split('/')
                    .filter(|folder| !matches!(*folder, "" | "."));
                parts.extend(folders.map(|folder| self.accidents.undated(folder)));
            }
            parts.push(self.accidents.undated(stem));
            let plain = parts.join("/");
            let mut name = plain.clone();
            for number in 2.. {
                if !names.contains(&name) {
                    break;
                }
                name = format!("{plain}-{number}");
            }
            names.push(name);
        }
        names
    }

    fn add_contents(&mut self, name: &str, read: &Run) {
        let digest = contents::digest(read, &self.accidents);
        self.facts
            .set(Group::OutputContents.key(name), digest.as_str());
    }

    /// `read` with nothing but its results, and with its rows of metrics among them.
    fn results_of(&self, mut read: Run, label: String) -> Run {
        let mut facts = Facts::default();
        for (key, value) in read.manifest.facts.keyed() {
            let is_kept = KEPT_GROUPS.iter().any(|group| key.is_in(*group));
            if is_kept && !self.accidents.is_clock(value) {
                facts.set(key, value.clone());
            }
        }
        let mut kept = Run {
            label,
            results: all_results(&read),
            ..Run::default()
        };
        kept.manifest.facts = facts;
        kept.manifest.claims = std::mem::take(&mut read.manifest.claims);
        if read.manifest.outcome.status.is_failure() {
            // As a flag, so that the policy can call it optional.
            kept.manifest.claims.insert("succeeded".to_owned(), false);
        }
        // The reader's other findings are about values and settings, which come from the hook here.
        let is_about_results = |note: &Finding| note.id == "non-finite";
        kept.manifest.notes = read
            .manifest
            .notes
            .into_iter()
            .filter(is_about_results)
            .collect();
        kept
    }

    fn warn(&mut self, message: String) {
        let advice = "Name the files of results under [results] files in ledger.toml.";
        self.notes
            .push(Finding::warning("results-not-read", message).advise(advice));
    }
}

/// The rows and calls of `read`. Rows of metrics that its reader gave only as sequences become a table.
fn all_results(read: &Run) -> Results {
    let mut results = read.results.clone();
    if results.tables.is_empty() {
        results.tables = Results::of_metric_rows(read.sequences()).tables;
    }
    results
}

fn has_results(read: &Run) -> bool {
    let is_result = |(key, _): (FactKey, _)| key.is_in(Group::Result);
    !read.manifest.claims.is_empty()
        || read.manifest.facts.keyed().any(is_result)
        || !all_results(read).is_empty()
}

/// Adds what `parts`, files that the command wrote, say to its `run`.
pub(super) fn add_parts(run: &mut Run, mut parts: Vec<Part>) {
    let whole = Part {
        name: run.manifest.name.clone(),
        run: std::mem::take(run),
    };
    parts.insert(0, whole);
    // Only shards can conflict.
    *run = combine(parts, PartKind::Results, &Classes::default()).unwrap_or_default();
}
