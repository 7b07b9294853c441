//! `record`: run a command, and keep what ran and what came out.
//!
//! A draft of the run is on disk before the command starts and again the moment it ends, so that [`recover`] can
//! finish the job if this process is killed.

mod gather;
mod name;
pub(crate) mod own_runs;
mod recover;
mod settings;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use ledger_probe::Subject;
use ledger_record::hook;
use ledger_record::server::Proxy;
pub use ledger_record::wrapper::die_of_interrupt;
use ledger_record::wrapper::{self, Ended, Wrapper};
use ledger_schemas::{
    Finding, Link, Manifest, Outcome, PRODUCER_RECORD, Progress, Recipe, Relation, Report, Run,
    Status,
};
use ledger_store::Pending;
pub(crate) use recover::recover;
pub(crate) use settings::pinned_by;

use crate::save::out_path;
use crate::{Error, Project, now};

/// What to run, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The run's name; by default, that of the script or program.
    pub name: Option<String>,
    /// The program and its arguments, which need not be text.
    pub command: Vec<OsString>,
    /// The flags of `record`. Its command, folders and variables are filled in here.
    pub recipe: Recipe,
    /// Where to write a portable file too.
    pub out: Option<PathBuf>,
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
}

/// Where the command runs, which for a rerun is not the project.
pub(crate) struct Site {
    pub root: PathBuf,
    pub folder: PathBuf,
    /// Variables to set, or with `None` to remove, before `record` sets its own.
    pub variables: BTreeMap<String, Option<String>>,
    /// Values for the settings that otherwise follow the machine.
    pub pinned: BTreeMap<String, String>,
    /// Keeps stdout free for a report.
    pub stdout_to_stderr: bool,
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
        stdout_to_stderr: false,
    };
    let draft = first_draft(project, request);
    let mut recorder = Recorder::new(project, request, &site, progress);
    let mut earlier: Vec<Run> = Vec::new();
    let mut reports = Vec::new();
    loop {
        let is_last = earlier.len() + 1 >= times as usize;
        let mut run = draft.clone();
        let ids = earlier.iter().filter_map(|run| run.id.clone());
        run.manifest.links = ids
            .map(|run| Link {
                relation: Relation::Repeats,
                run,
            })
            .collect();
        let recorded = recorder.run(run, |run| {
            let differs = |other: &&Run| is_last && other.sequences() != run.sequences();
            run.repeats = earlier.iter().filter(differs).cloned().collect();
        })?;
        on_saved(&recorded);
        if recorded.run.manifest.outcome.status.is_failure() || recorded.saved.is_err() {
            return Ok((recorded, reports));
        }
        reports.extend(
            earlier
                .first()
                .map(|first| ledger_verify::compare(first, &recorded.run, &project.options())),
        );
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
    run.manifest.facts.set("settings.command", portable_command);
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

/// Runs one request, as often as asked.
pub(crate) struct Recorder<'a> {
    project: &'a Project,
    request: &'a Request,
    site: &'a Site,
    progress: &'a dyn Progress,
    wrapper: Wrapper,
}

impl<'a> Recorder<'a> {
    pub(crate) fn new(
        project: &'a Project,
        request: &'a Request,
        site: &'a Site,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            project,
            request,
            site,
            progress,
            wrapper: Wrapper::default(),
        }
    }

    /// Runs the command and saves `run`, after `amend` has seen it. An error means that the command did not run.
    pub(crate) fn run(
        &mut self,
        mut run: Run,
        amend: impl FnOnce(&mut Run),
    ) -> Result<Recorded, Error> {
        let (project, recipe, progress) = (self.project, &self.request.recipe, self.progress);
        wrapper::survive_file_size_limit().map_err(Error::io("handle signals"))?;
        recover(project, progress);
        let pending =
            Pending::create(project.store()).or_else(|_| Pending::create_in(&std::env::temp_dir()));
        let pending = pending
            .inspect_err(|error| lose_capture(&mut run, error, progress))
            .ok();
        let out = self.request.out.as_ref().map(|out| out_path(out, &run));

        let in_folder = |paths: &[String]| {
            paths
                .iter()
                .map(|path| self.site.folder.join(path))
                .collect::<Vec<_>>()
        };
        let subject = Subject {
            root: self.site.root.clone(),
            folder: self.site.folder.clone(),
            command: self
                .request
                .command
                .iter()
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            inputs: in_folder(&recipe.inputs),
            outputs: [in_folder(&recipe.outputs), in_folder(&recipe.readouts)].concat(),
        };
        let before = ledger_probe::before(&subject, progress);
        let declared = gather::Declared::before(&self.site.folder, &recipe.readouts);
        let scratch = pending.as_ref().map(Pending::path);
        let mut command = self.command(&mut run, scratch);
        let proxy = self.proxy(&mut run, scratch)?;
        command.envs(proxy.iter().flat_map(Proxy::variables));
        let own_facts = run.manifest.facts.clone();

        let mut draft = run.clone();
        before.so_far().add_to(&mut draft);
        draft.manifest.facts.extend(own_facts.clone());
        run.manifest.started = Some(now());
        draft.manifest.started.clone_from(&run.manifest.started);
        self.put_draft(&mut draft, pending.as_ref(), out.as_deref());

        let heartbeat = || drop(pending.as_ref().map(Pending::touch));
        let ended = self
            .wrapper
            .run(command, &heartbeat)
            .map_err(Error::io("run the command"))?;
        run.manifest.outcome = ended.outcome.clone();
        draft.manifest.outcome = ended.outcome.clone();
        self.put_draft(&mut draft, pending.as_ref(), None);

        if let Some(Err(error)) = proxy.map(Proxy::finish) {
            run.manifest.capture_failures.push(format!(
                "not every call to the server was written down: {error}"
            ));
        }
        let gathered = scratch.map(|scratch| gather::from_scratch(scratch, &mut run, progress));
        let (mut trace, inside) = gathered.unwrap_or_default();
        if trace.interpreters.is_empty() {
            trace.libraries.clone_from(&ended.libraries);
        }
        before.after(&trace, progress).add_to(&mut run);
        inside.add_to(&mut run);
        run.manifest.facts.extend(own_facts);
        if trace.interpreters.is_empty() && !matches!(ended.exit_code, 126 | 127) {
            gather::miss_the_hook(&mut run);
        }
        declared.add_to(&mut run, &project.policy().read, progress);
        gather::refuse_repeated_ids(&mut run);
        amend(&mut run);

        run.manifest.saved = Some(now());
        let saved = save(project, &mut run, pending, out.as_deref());
        Ok(Recorded { run, ended, saved })
    }

    fn command(&self, run: &mut Run, scratch: Option<&Path>) -> Command {
        let (site, recipe) = (self.site, &self.request.recipe);
        let mut words = self.request.command.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default());
        command.args(words).current_dir(&site.folder);
        if site.stdout_to_stderr {
            command.stdout(std::io::stderr());
        }
        for (name, value) in &site.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let inherited = |name: &str| {
            site.variables
                .get(name)
                .cloned()
                .unwrap_or_else(|| std::env::var(name).ok())
        };
        command.envs(settings::variables(
            recipe,
            &inherited,
            &site.pinned,
            &mut run.manifest.facts,
        ));

        // The command must not fail for want of somewhere to write.
        command.env(
            "LEDGER_READOUTS",
            scratch.map_or_else(|| "/dev/null".into(), gather::readouts_file),
        );
        let (root, seed, mode) = (site.root.clone(), recipe.seed, recipe.mode);
        let settings = hook::Settings {
            root,
            seed,
            mode,
            capture: recipe.capture,
            logprobs: recipe.logprobs,
        };
        let python_path = inherited("PYTHONPATH").unwrap_or_default();
        match scratch
            .map(|scratch| hook::install(scratch, &settings))
            .transpose()
        {
            Ok(variables) => {
                for (name, value) in variables.unwrap_or_default() {
                    let is_replaced =
                        name == "PYTHONPATH" && site.variables.contains_key("PYTHONPATH");
                    command.env(
                        name,
                        if is_replaced {
                            settings::after_hook(&value, &python_path)
                        } else {
                            value
                        },
                    );
                }
            }
            Err(error) => lose_capture(run, &error, self.progress),
        }
        command
    }

    /// Without its proxy the command would call some other server, so a failure here stops the run.
    fn proxy(&self, run: &mut Run, scratch: Option<&Path>) -> Result<Option<Proxy>, Error> {
        let recipe = &self.request.recipe;
        let Some(url) = &recipe.endpoint else {
            return Ok(None);
        };
        run.manifest.facts.set("server.host.url", url.as_str());
        let scratch = scratch.ok_or_else(|| std::io::Error::other("there is nowhere to write"));
        let endpoint = url.parse()?;
        let proxy = scratch.and_then(|scratch| Proxy::start(&endpoint, scratch, recipe.logprobs));
        proxy.map(Some).map_err(Error::io("start the proxy"))
    }

    /// Also replaces `out` at once, so that an older run's file is never taken for this one's.
    fn put_draft(&self, draft: &mut Run, pending: Option<&Pending>, out: Option<&Path>) {
        let Ok(sealed) = self.project.seal(draft) else {
            return;
        };
        // Without a draft the run is still saved at its end, which reports any lasting fault.
        let _ = pending.map(|pending| pending.put_draft(&sealed));
        if let Some(out) = out.filter(|out| out.is_file() || !out.exists())
            && let Err(error) = sealed.write_draft(out)
        {
            let _ = std::fs::remove_file(out);
            self.progress.note(&error.to_string());
        }
    }
}

fn lose_capture(run: &mut Run, error: &dyn std::error::Error, progress: &dyn Progress) {
    let message = format!("the command ran with no seeding hook and no capture: {error}");
    progress.note(&message);
    run.manifest
        .notes
        .push(Finding::warning("no-hook", message.clone()));
    run.manifest.capture_failures.push(message);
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
    if let Some(pending) = pending.filter(|_| project.store().contains(sealed.id())) {
        pending.discard();
    }
    kept
}
