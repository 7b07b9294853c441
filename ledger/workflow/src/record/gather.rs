//! Collects what a command left in its scratch folder: the hook's reports, the proxy's calls, and `LEDGER_READOUTS`.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ledger_record::hook::{self, Crash, Unseen};
use ledger_record::server;
use ledger_schemas::{Group, Observations, Progress, Readouts, Recording, Run, Sequence, Trace};

/// The variable that names the file to which a command may append readouts.
pub(super) const READOUTS_VARIABLE: &str = "LEDGER_READOUTS";
/// The failure to capture of a command that was stopped while it wrote a row.
pub(super) const CUT_LINE: &str = "the last line of LEDGER_READOUTS was cut short";
/// More faults than this in one file are counted, not listed.
const FAULTS_LISTED: usize = 3;

/// What was learnt of a command from the inside, besides its values.
#[derive(Default)]
pub(super) struct Inside {
    /// What it was seen to use, for the probes to fingerprint.
    pub trace: Trace,
    /// Outranks what a probe finds outside: the chat template in use need not be the one in the model's folder.
    pub observations: Observations,
    pub unseen: Vec<Unseen>,
    pub crashes: Vec<Crash>,
    /// Whether it gave values itself, by `LEDGER_READOUTS` or `--readout`.
    pub gave_readouts: bool,
    /// Whether any call passed through the proxy.
    pub called_server: bool,
    /// How many of the run's sequences, from the first, the hook or the proxy captured.
    pub captured: usize,
}

/// The file that the command knows as `LEDGER_READOUTS`.
pub(super) fn readouts_file(scratch: &Path) -> PathBuf {
    scratch.join("readouts.jsonl")
}

/// Adds the values in a command's scratch folder to `run`, and returns the rest of what is there.
pub(super) fn from_scratch(scratch: &Path, run: &mut Run, progress: &dyn Progress) -> Inside {
    let hooked = hook::collect(scratch, progress);
    let mut inside = Inside {
        trace: hooked.trace,
        observations: hooked.observations,
        unseen: hooked.unseen,
        crashes: hooked.crashes,
        ..Inside::default()
    };
    run.manifest
        .capture_failures
        .extend(hooked.capture_failures);
    append(run, hooked.sequences);

    if let Some(calls) = server::collect(scratch) {
        inside.called_server = !calls.sequences.is_empty();
        inside.observations.extend(calls.observations);
        run.manifest.capture_failures.extend(calls.capture_failures);
        run.results.calls.extend(calls.timings);
        append(run, calls.sequences);
    }

    inside.captured = run.sequences().len();

    let recipe = run.manifest.recipe.as_ref();
    let declared_readouts = recipe.is_some_and(|recipe| !recipe.readouts.is_empty());
    inside.gave_readouts =
        add_appended(&readouts_file(scratch), run, progress) || declared_readouts;

    if !hooked.spare_sequences.is_empty() {
        // The first recorder knew nothing of these engines.
        let groups = [Group::Model, Group::Models, Group::Settings, Group::Engine];
        let patterns = groups.map(|group| group.key("*").into());
        Recording::NewFacts.add(&mut inside.observations.facts, patterns);
    }
    if !inside.gave_readouts && !inside.called_server {
        append(run, hooked.spare_sequences);
        inside.captured = run.sequences().len();
    }
    inside
}

/// Adds the lines that the command appended to `file`, and says whether there were any.
fn add_appended(file: &Path, run: &mut Run, progress: &dyn Progress) -> bool {
    if !file.metadata().is_ok_and(|file| file.len() > 0) {
        return false;
    }
    let (sequences, mut faults) = ledger_readers::read_readouts_lossy(file, progress);
    append(run, sequences);
    let failures = &mut run.manifest.capture_failures;
    if run.manifest.outcome.status.is_failure() && faults.len() == 1 && ends_in_mid_line(file) {
        faults.clear();
        failures.push(CUT_LINE.to_owned());
    }
    for fault in faults.iter().take(FAULTS_LISTED) {
        failures.push(
            fault
                .to_string()
                .replace(&file.display().to_string(), READOUTS_VARIABLE),
        );
    }
    if let more @ 1.. = faults.len().saturating_sub(FAULTS_LISTED) {
        failures.push(format!(
            "{more} more lines of {READOUTS_VARIABLE} could not be read"
        ));
    }
    true
}

fn ends_in_mid_line(file: &Path) -> bool {
    let mut last = [0];
    let read = File::open(file).and_then(|file| {
        let length = file.metadata()?.len();
        file.read_exact_at(&mut last, length.saturating_sub(1))
    });
    read.is_ok() && !b"}\n".contains(&last[0])
}

/// Records a capture failure if two sequences share an id and sample,
/// since `verify` could not tell which to compare. Both stay in the run.
pub(super) fn refuse_repeated_ids(run: &mut Run) {
    let mut seen = HashSet::new();
    let mut rows = run.sequences().iter().enumerate();
    let repeated = rows.find(|(_, row)| row.id.is_some() && !seen.insert((&row.id, row.sample)));
    if let Some((index, row)) = repeated {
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
