//! Collects a run's values: from the hook and the proxy, from `LEDGER_READOUTS`, and from the files declared with `--readout`.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ledger_record::{hook, server};
use ledger_schemas::{
    Fact, FieldHints, Finding, Observations, Progress, Readouts, Run, Sequence, Trace,
};

/// More faults than this in one file are counted, not listed.
const FAULTS_LISTED: usize = 3;
/// What a result file may add to the facts. The rest of it describes a machine that the probes have seen.
const FACTS_OF_A_RESULT: [&str; 5] = ["result.", "measurement.", "model.", "settings.", "engine."];

/// The file that the command knows as `LEDGER_READOUTS`.
pub(super) fn readouts_file(scratch: &Path) -> PathBuf {
    scratch.join("readouts.jsonl")
}

/// Adds the values in a command's scratch folder to `run`.
///
/// Returns what it was seen to use, and what was seen from inside it. The latter outranks what a probe finds outside:
/// the chat template in use need not be the one in the model's folder.
pub(super) fn from_scratch(
    scratch: &Path,
    run: &mut Run,
    progress: &dyn Progress,
) -> (Trace, Observations) {
    let hook::Collected {
        mut observations,
        trace,
        sequences,
        capture_failures,
    } = hook::collect(scratch, progress);
    run.manifest.capture_failures.extend(capture_failures);
    append(run, sequences);
    if let Some(calls) = server::collect(scratch) {
        observations.extend(calls.observations);
        run.manifest.capture_failures.extend(calls.capture_failures);
        append(run, calls.sequences);
    }

    let file = readouts_file(scratch);
    if file.metadata().is_ok_and(|file| file.len() > 0) {
        let (sequences, faults) = ledger_readers::read_readouts_lossy(&file, progress);
        append(run, sequences);
        let named = |fault: &dyn ToString| {
            fault
                .to_string()
                .replace(&file.display().to_string(), "LEDGER_READOUTS")
        };
        let failures = &mut run.manifest.capture_failures;
        failures.extend(faults.iter().take(FAULTS_LISTED).map(|fault| named(fault)));
        if let more @ 1.. = faults.len().saturating_sub(FAULTS_LISTED) {
            failures.push(format!(
                "{more} more lines of LEDGER_READOUTS could not be read"
            ));
        }
    }
    (trace, observations)
}

/// For a command in which no Python reported: warns if one should have.
pub(super) fn miss_the_hook(run: &mut Run) {
    let Some(recipe) = &run.manifest.recipe else {
        return;
    };
    // A script that only names Python may not have run it. One that replaces the variable has shut the hook out.
    let shuts_out =
        |line: &str| line.matches("PYTHONPATH").count() == 1 && line.contains("PYTHONPATH=");
    let scripts = run
        .texts
        .iter()
        .filter(|(path, _)| path.starts_with("code.files."))
        .map(|(_, text)| text);
    if super::name::runs_python(&recipe.command)
        || recipe
            .command
            .iter()
            .chain(scripts)
            .flat_map(|text| text.lines())
            .any(shuts_out)
    {
        let message = "the Python hook did not run, so nothing was seeded, traced or captured";
        let advice = "Python's -I, -E and -S flags, a replaced PYTHONPATH and a container all skip the hook. \
                      Write PYTHONPATH=$PYTHONPATH:src, or run ledger inside the container.";
        let has_other_source = !run.sequences().is_empty() || !recipe.readouts.is_empty();
        if recipe.capture && !has_other_source {
            run.manifest
                .capture_failures
                .push("the Python hook did not run".to_owned());
        }
        run.manifest
            .notes
            .push(Finding::warning("no-hook", message).advise(advice));
    }
}

/// Both rows are kept, but no verdict may rest on a guess at which one is meant.
pub(super) fn refuse_repeated_ids(run: &mut Run) {
    let mut seen = HashSet::new();
    let is_repeated = |(_, row): &(usize, &Sequence)| {
        row.id.is_some() && !seen.insert((row.id.clone(), row.sample))
    };
    if let Some((index, row)) = run.sequences().iter().enumerate().find(is_repeated) {
        let reason = format!(
            "the readouts hold {} twice; give each an id or sample of its own",
            row.label(index)
        );
        run.manifest.capture_failures.push(reason);
    }
}

fn append(run: &mut Run, more: Vec<Sequence>) {
    if let Readouts::Held(sequences) = &mut run.readouts {
        sequences.extend(more);
    }
}

/// The inode, size and change time of each file. A command that writes a file changes one of them.
type Listing = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

/// The `--readout` paths as they were before the run, so that an older run's file is not taken for this one's.
pub(super) struct Declared(Vec<(String, PathBuf, Listing)>);

impl Declared {
    pub(super) fn before(folder: &Path, paths: &[String]) -> Self {
        Self(
            paths
                .iter()
                .map(|name| (name.clone(), folder.join(name), list(&folder.join(name))))
                .collect(),
        )
    }

    pub(super) fn add_to(self, run: &mut Run, hints: &FieldHints, progress: &dyn Progress) {
        for (name, path, before) in self.0 {
            let after = list(&path);
            let written: Vec<&PathBuf> = after
                .keys()
                .filter(|file| before.get(*file) != after.get(*file))
                .collect();
            if written.is_empty() {
                let why = if after.is_empty() {
                    "was not written"
                } else {
                    "is left from before this run"
                };
                run.manifest
                    .capture_failures
                    .push(format!("the readout {name} {why}"));
                continue;
            }
            let count = run.sequences().len();
            let faults = run.manifest.capture_failures.len();
            for source in if written.len() == after.len() {
                vec![&path]
            } else {
                written
            } {
                match crate::files::read(source, hints, progress) {
                    Ok(results) => results
                        .into_iter()
                        .for_each(|result| add_result(run, result)),
                    Err(error) => run.manifest.capture_failures.push(error.to_string()),
                }
            }
            if run.sequences().len() == count && run.manifest.capture_failures.len() == faults {
                run.manifest.capture_failures.push(format!(
                    "the readout {name} holds no logprobs, scores or outputs"
                ));
            }
        }
    }
}

fn list(path: &Path) -> Listing {
    let (mut files, mut paths) = (Listing::new(), vec![path.to_owned()]);
    while let Some(next) = paths.pop() {
        match next.metadata() {
            Ok(file) if file.is_file() => {
                files.insert(
                    next,
                    (file.ino(), file.len(), file.ctime(), file.ctime_nsec()),
                );
            }
            // A link to a folder could lead in a circle.
            Ok(_) if next == path || !next.is_symlink() => {
                paths.extend(
                    fs::read_dir(&next)
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.path()),
                );
            }
            _ => {}
        }
    }
    files
}

fn add_result(run: &mut Run, result: Run) {
    let (ours, theirs) = (&mut run.manifest, result.manifest);
    for (path, value) in theirs.facts.seen() {
        let is_wanted = FACTS_OF_A_RESULT
            .iter()
            .any(|prefix| path.starts_with(prefix));
        if is_wanted && !matches!(ours.facts.get(path), Fact::Seen(_)) {
            ours.facts.set(path, value.clone());
        }
    }
    if theirs.outcome.status.is_failure() {
        let detail = theirs
            .outcome
            .detail
            .unwrap_or_else(|| theirs.outcome.status.name().to_owned());
        ours.notes.push(Finding::failure(
            "failed",
            format!("{} reports a failure: {detail}", result.label),
        ));
    }
    ours.claims.extend(theirs.claims);
    ours.notes.extend(theirs.notes);
    ours.capture_failures.extend(theirs.capture_failures);
    let held = match result.readouts {
        Readouts::Held(sequences) => sequences,
        Readouts::Withheld(reason) => return ours.capture_failures.push(reason),
    };
    let lacking = theirs
        .expected_sequences
        .map_or(0, |expected| expected.saturating_sub(held.len() as u64));
    if lacking > 0 {
        ours.notes.push(Finding::failure(
            "missing-rows",
            format!("{} lacks {lacking} of its rows", result.label),
        ));
    }
    append(run, held);
}
