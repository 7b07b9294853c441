//! `record`: run a command, and keep what ran and what came out.
//!
//! A draft of the run is on disk before the command starts, and its outcome the moment it ends, so that [`recover`] can
//! finish the job if this process is killed.

mod declared;
mod gaps;
mod gather;
mod name;
pub(crate) mod own_runs;
mod recorder;
mod recover;
mod results;
mod resume;
mod scratch;
mod settings;
mod trial;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use ledger_record::wrapper::die_of_interrupt;
use ledger_record::wrapper::{Ended, Wrapper};
use ledger_schemas::{
    FactKey, Finding, Level, Link, Manifest, Outcome, PRODUCER_RECORD, Progress, Recipe, Relation,
    Report, Run, Status,
};
use ledger_store::Pending;
use ledger_verify::GateOptions;
pub(crate) use recorder::Recorder;
pub use recover::recover;
pub use resume::{Earlier, ResumeError};
pub(crate) use settings::pinned_by;
pub(crate) use trial::try_out;

use crate::{Error, Project};

/// What to run, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The run's name; by default, that of the script or program.
    pub name: Option<String>,
    /// What the user says of the run.
    pub note: Option<String>,
    /// The program and its arguments, which need not be text.
    pub command: Vec<OsString>,
    /// The flags of `record`. Its command, folders and variables are filled in here.
    pub recipe: Recipe,
    /// Where to write a portable file too.
    pub out: Option<PathBuf>,
    /// The run that the command continues.
    pub earlier: Option<Earlier>,
}

/// A command that ran.
#[derive(Debug)]
pub struct Recorded {
    /// Its record.
    pub run: Run,
    /// How it ended.
    pub ended: Ended,
    /// Whether the record is where it should be.
    pub saved: Result<(), Error>,
    /// The portable file that holds it, if it is a failed rerun, which the ledger does not take.
    pub set_aside: Option<PathBuf>,
    /// What the user should be told now: what a gate would hold against the run, what was masked, and what git will lack.
    pub warnings: Vec<Finding>,
}

/// Where the command runs, which for a rerun is not the project.
pub(crate) struct Site {
    pub root: PathBuf,
    pub folder: PathBuf,
    /// Variables to set, or with `None` to remove, before `record` sets its own.
    pub variables: BTreeMap<String, Option<String>>,
    /// Values for the settings that otherwise follow the machine.
    pub pinned: BTreeMap<String, String>,
    pub output: Output,
    /// Whether the `--readout` paths are those of two runs, so that the command need not write them all.
    pub writes_some_readouts: bool,
}

/// Where what the command prints goes.
pub(crate) enum Output {
    /// To `ledger`'s own streams.
    Inherited,
    /// All to stderr, which keeps stdout free for a report.
    Stderr,
    /// All to this file. Nobody could see a question, so the command gets no input.
    File(std::fs::File),
}

impl Site {
    /// The value that the command inherits for the variable `name`.
    fn variable(&self, name: &str) -> Option<String> {
        self.variables
            .get(name)
            .cloned()
            .unwrap_or_else(|| std::env::var(name).ok())
    }

    /// Every variable that the command inherits, of those that are text.
    fn environment(&self) -> BTreeMap<String, String> {
        let own = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names = own.chain(self.variables.keys().cloned());
        names
            .filter_map(|name| self.variable(&name).map(|value| (name, value)))
            .collect()
    }
}

/// Runs the command up to `times` times, stopping at a failure, and compares each later run with the first.
///
/// The last run carries the earlier ones that differ from it, as a measure of its noise.
pub fn record(
    project: &Project,
    request: &Request,
    times: u32,
    on_saved: &mut dyn FnMut(&Recorded),
    progress: &dyn Progress,
) -> Result<(Recorded, Vec<Report>), Error> {
    let (root, folder) = (project.root().to_owned(), project.folder().to_owned());
    let site = Site {
        root,
        folder,
        variables: BTreeMap::new(),
        pinned: BTreeMap::new(),
        output: Output::Inherited,
        writes_some_readouts: false,
    };
    let draft = first_draft(project, request);
    let recorder = Recorder::new(project, request, &site, progress);
    let mut wrapper = Wrapper::default();
    let mut earlier: Vec<Run> = Vec::new();
    let mut reports = Vec::new();
    loop {
        let is_last = earlier.len() + 1 >= times as usize;
        let mut run = draft.clone();
        for id in earlier.iter().filter_map(|earlier| earlier.id.clone()) {
            run.manifest.links.push(Link {
                relation: Relation::Repeats,
                run: id,
            });
        }
        let recorded = recorder.run(run, &mut wrapper, |run| {
            let differs = |other: &&Run| is_last && other.sequences() != run.sequences();
            run.repeats = earlier.iter().filter(differs).cloned().collect();
        })?;
        on_saved(&recorded);
        if recorded.run.manifest.outcome.status.is_failure() || recorded.saved.is_err() {
            return Ok((recorded, reports));
        }
        if let Some(first) = earlier.first() {
            reports.push(ledger_verify::compare(
                first,
                &recorded.run,
                &project.options(),
            ));
        }
        if is_last {
            return Ok((recorded, reports));
        }
        earlier.push(recorded.run);
    }
}

fn first_draft(project: &Project, request: &Request) -> Run {
    let command: Vec<String> = request
        .command
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let portable_command = name::portable_command(&command, project.root());
    let name = request
        .name
        .clone()
        .unwrap_or_else(|| name::default_name(&command));
    let recipe = Recipe {
        command,
        folder: project
            .folder()
            .strip_prefix(project.root())
            .unwrap_or(Path::new(""))
            .display()
            .to_string(),
        root: project.root().display().to_string(),
        variables: ledger_probe::variables(),
        ..request.recipe.clone()
    };
    let mut run = draft(name, recipe);
    run.manifest.facts.set(FactKey::Command, portable_command);
    run.manifest.note.clone_from(&request.note);
    run.manifest.links = request.earlier.iter().flat_map(Earlier::links).collect();
    run
}

/// A run that has not started. No probe overrides the facts that it is given now.
pub(crate) fn draft(name: String, recipe: Recipe) -> Run {
    let manifest = Manifest {
        name: name.clone(),
        producer: PRODUCER_RECORD.to_owned(),
        outcome: Outcome::ended(
            Status::Killed,
            "it never finished: ledger was killed, or is still recording it",
        ),
        shard: ledger_probe::scheduler_shard(),
        recipe: Some(recipe),
        ..Manifest::default()
    };
    Run {
        label: name,
        manifest,
        ..Run::default()
    }
}

/// Of a run that failed, only what is no consequence of that: where secrets were masked.
fn warnings(project: &Project, run: &Run) -> Vec<Finding> {
    if run.manifest.outcome.status.is_failure() {
        let notes = run.manifest.notes.iter();
        return notes
            .filter(|note| note.id == "secrets-masked")
            .cloned()
            .collect();
    }
    let options = GateOptions {
        optional: &project.policy().results.optional,
        ..GateOptions::default()
    };
    let mut findings = ledger_verify::check_run(run, &options).findings;
    findings.retain(|finding| finding.level > Level::Note);
    // A git that gave the probes no answer may hang, and is not asked again.
    if run.manifest.facts.value(FactKey::GitDirty).is_some() {
        findings.extend(crate::review::sharing_warnings(project, run));
    }
    findings
}

/// Whether `run` is a rerun that failed. That tells of this machine and not of the project, and in the ledger it would
/// become the newest run of its name.
fn is_failed_rerun(run: &Run) -> bool {
    let links = &run.manifest.links;
    links.iter().any(|link| link.relation == Relation::Reruns) && crate::review::crashed(run)
}

/// Writes `run` to `out` alone, or else to the ledger's ignored folder, and returns that file.
fn set_aside(
    project: &Project,
    run: &mut Run,
    pending: Option<Pending>,
    out: Option<&Path>,
) -> Result<PathBuf, Error> {
    let sealed = project.seal(run)?;
    let path = match out {
        Some(out) => out.to_owned(),
        None => project.store().local("failed-rerun.json")?,
    };
    sealed.write_portable(&path)?;
    own_runs::remember(sealed.id());
    if let Some(pending) = pending {
        pending.discard();
    }
    Ok(path)
}

/// The pending folder goes only once the ledger has the run; until then, the next command will try again.
fn save(
    project: &Project,
    run: &mut Run,
    pending: Option<Pending>,
    out: Option<&Path>,
) -> Result<(), Error> {
    let sealed = project.seal(run)?;
    if let Some(pending) = &pending {
        // Without this note, a kill in the next moment would only save the run twice.
        let _ = pending.put_id(sealed.id());
    }
    let kept = project.keep(&sealed, out);
    own_runs::remember(sealed.id());
    match (pending, &kept) {
        (Some(pending), _) if project.store().contains(sealed.id()) => pending.discard(),
        (Some(pending), Err(Error::SavedElsewhere { kept, .. })) => {
            // Without this note, the next command builds the run again from what the command reported.
            let _ = pending.put_safe_copy(&project.folder().join(kept));
        }
        _ => {}
    }
    kept
}
