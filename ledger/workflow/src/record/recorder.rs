//! One run of a command, from its first draft to its entry in the ledger.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ledger_probe::{Before, FileTime, Subject};
use ledger_record::hook;
use ledger_record::server::Proxy;
use ledger_record::wrapper::{self, Ended, Wrapper};
use ledger_schemas::{FactKey, Facts, Finding, Progress, Recording, Run, Seed, Trace};
use ledger_store::Pending;

use super::declared::Declared;
use super::gather::{self, Inside, READOUTS_VARIABLE};
use super::scratch::{self, Company};
use super::{
    Earlier, Output, Recorded, Request, Site, gaps, is_failed_rerun, name, recover, results,
    resume, save, set_aside, settings, warnings,
};
use crate::save::out_path;
use crate::{Error, Project, now};

/// Libraries that write files by themselves, which Python's audit events do not show.
const NATIVE_WRITERS: [&str; 2] = ["polars", "duckdb"];

/// Runs one request, as often as asked.
pub(crate) struct Recorder<'a> {
    project: &'a Project,
    request: &'a Request,
    site: &'a Site,
    progress: &'a dyn Progress,
}

/// What was set up or noted before the command started, and is needed once it has ended.
struct Started {
    probes: Before,
    declared: Vec<Declared>,
    /// The facts that `record` itself gave the run, which no probe overrides.
    own_facts: Facts,
    /// The variables that lead the command to the proxy.
    redirected: BTreeMap<String, String>,
    time: Option<FileTime>,
    company: Option<Company>,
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
        }
    }

    /// Runs the command and saves `run`, after `amend` has seen it. An error means that the command did not run.
    pub(crate) fn run(
        &self,
        mut run: Run,
        wrapper: &mut Wrapper,
        amend: impl FnOnce(&mut Run),
    ) -> Result<Recorded, Error> {
        wrapper::survive_file_size_limit().map_err(Error::io("handle signals"))?;
        recover(self.project, self.progress);
        let pending = scratch::create(self.project);
        let pending = pending
            .inspect_err(|error| self.lose_capture(&mut run, error))
            .ok();
        let out = self.request.out.as_ref().map(|out| out_path(out, &run));
        let (mut run, ended) = self.observe(run, pending.as_ref(), out.as_deref(), wrapper)?;
        amend(&mut run);
        run.manifest.saved = Some(now());

        let mut file = None;
        let saved = if is_failed_rerun(&run) {
            set_aside(self.project, &mut run, pending, out.as_deref()).map(|path| file = Some(path))
        } else {
            save(self.project, &mut run, pending, out.as_deref())
        };
        let warnings = warnings(self.project, &run);
        Ok(Recorded {
            run,
            ended,
            saved,
            set_aside: file,
            warnings,
        })
    }

    /// Runs the command, and adds to `run` all that can be learnt of it. Its draft goes to `pending` and `out`.
    pub(super) fn observe(
        &self,
        mut run: Run,
        pending: Option<&Pending>,
        out: Option<&Path>,
        wrapper: &mut Wrapper,
    ) -> Result<(Run, Ended), Error> {
        let scratch = pending.map(Pending::path);
        let probes = ledger_probe::before(&self.subject(), self.progress);
        let readouts = self.request.recipe.readouts.iter();
        let began = self.request.earlier.as_ref().and_then(Earlier::began);
        let declared = readouts
            .map(|name| Declared::before(&self.site.folder, name, began))
            .collect();
        let mut command = self.command(&mut run, scratch);
        let proxy = self.proxy(&mut run, scratch)?;
        let redirected = proxy
            .as_ref()
            .map(|proxy| proxy.variables(&self.site.environment()))
            .unwrap_or_default();
        command.envs(&redirected);
        run.manifest
            .facts
            .set(Recording::Version.key(), Recording::VERSION);
        run.manifest.started = Some(now());

        let mut draft = run.clone();
        probes.so_far().add_to(&mut draft);
        draft.manifest.facts.extend(run.manifest.facts.clone());
        self.put_draft(&mut draft, pending, out);
        let started = Started {
            probes,
            declared,
            own_facts: run.manifest.facts.clone(),
            redirected,
            // The draft has just changed this folder.
            time: scratch.and_then(FileTime::of),
            company: pending.map(Company::at_start),
        };

        let heartbeat = || drop(pending.map(Pending::touch));
        let ended = wrapper.run(command, READOUTS_VARIABLE, &heartbeat);
        let ended = ended.map_err(Error::io("run the command"))?;
        run.manifest.outcome = ended.outcome.clone();
        if let Some(pending) = pending {
            if pending.was_removed() {
                let folder = pending.path().display();
                let reason = format!(
                    "{folder} was removed while the command ran, and with it what had been captured"
                );
                run.manifest.capture_failures.push(reason);
            }
            // Without this note the run is still saved below, which reports any lasting fault.
            let _ = pending.put_outcome(&ended.outcome);
        }
        if let Some(Err(error)) = proxy.map(Proxy::finish) {
            let reason = format!("not every call to the server was written down: {error}");
            run.manifest.capture_failures.push(reason);
        }

        self.describe(&mut run, started, &ended, scratch);
        Ok((run, ended))
    }

    /// Adds the values, fingerprints and results of a command that has `ended`, and says what is missing.
    fn describe(&self, run: &mut Run, started: Started, ended: &Ended, scratch: Option<&Path>) {
        let (root, progress) = (&self.site.root, self.progress);
        let mut inside: Inside = scratch
            .map(|scratch| gather::from_scratch(scratch, run, progress))
            .unwrap_or_default();
        if inside.trace.interpreters.is_empty() {
            inside.trace.libraries.clone_from(&ended.libraries);
        }
        let mut reader = results::Reader::new(
            root,
            self.project.policy(),
            started.time.unwrap_or_default(),
            run,
        );
        if let Some(company) = &started.company {
            let is_hook_enough = self.has_hook_seen_every_write(&inside.trace);
            reader.search(
                &mut inside.trace,
                is_hook_enough,
                company.was_alone(),
                progress,
            );
        }

        reader.read_elsewhere(&inside.trace, &self.site.folder, &self.words(), progress);

        started.probes.after(&inside.trace, progress).add_to(run);
        std::mem::take(&mut inside.observations).add_to(run);
        run.manifest.facts.extend(started.own_facts);
        settings::add_variables_read(run, &inside.trace.variables, self.site, &started.redirected);

        let mut declared = started.declared;
        if self.site.writes_some_readouts && declared.iter().any(Declared::was_written) {
            declared.retain(Declared::was_written);
        }
        for declared in &declared {
            declared.add_to(run, &mut reader, progress);
        }
        reader.read_all(self.earlier_outputs(), progress);
        reader.add_to(run, scratch.map(gather::readouts_file).as_deref(), progress);
        if let Some(earlier) = &self.request.earlier {
            earlier.join(run, inside.captured, root);
        }
        gather::refuse_repeated_ids(run);
        gaps::report(run, &mut inside, ended, root);
    }

    /// Whether the command was a Python that did all its writing itself.
    fn has_hook_seen_every_write(&self, trace: &Trace) -> bool {
        let writes_natively = trace
            .imports
            .iter()
            .any(|name| NATIVE_WRITERS.contains(&name.as_str()));
        let is_python = !trace.interpreters.is_empty() && name::runs_python(&self.words());
        is_python && !trace.started_programs && !writes_natively
    }

    fn words(&self) -> Vec<String> {
        let words = self.request.command.iter();
        words
            .map(|word| word.to_string_lossy().into_owned())
            .collect()
    }

    /// What the earlier parts of a resumed run wrote. To read that again does not make it an input.
    fn earlier_outputs(&self) -> Vec<PathBuf> {
        let earlier = self.request.earlier.iter();
        earlier
            .flat_map(|earlier| earlier.outputs(&self.site.root))
            .collect()
    }

    fn subject(&self) -> Subject {
        let (site, recipe) = (self.site, &self.request.recipe);
        let in_folder = |path: &String| site.folder.join(path);
        Subject {
            root: site.root.clone(),
            folder: site.folder.clone(),
            command: self.words(),
            inputs: recipe.inputs.iter().map(in_folder).collect(),
            outputs: recipe
                .outputs
                .iter()
                .chain(&recipe.readouts)
                .map(in_folder)
                .chain(self.earlier_outputs())
                .collect(),
        }
    }

    /// The command, with its variables and the hook. What is set for it is noted in `run`.
    fn command(&self, run: &mut Run, scratch: Option<&Path>) -> Command {
        let (site, recipe) = (self.site, &self.request.recipe);
        let mut words = self.request.command.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default());
        command.args(words).current_dir(&site.folder);
        match &site.output {
            Output::Inherited => {}
            Output::Stderr => {
                command.stdout(std::io::stderr());
            }
            Output::File(file) => {
                let stream = || file.try_clone().map_or_else(|_| Stdio::null(), Stdio::from);
                command
                    .stdin(Stdio::null())
                    .stdout(stream())
                    .stderr(stream());
            }
        }
        for (name, value) in &site.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let seed = resume::seed_of_part(recipe.seed, &run.manifest);
        command.envs(settings::variables(
            recipe,
            seed,
            site,
            &mut run.manifest.facts,
        ));

        // The command must not fail for want of somewhere to write.
        let readouts = scratch.map_or_else(|| PathBuf::from("/dev/null"), gather::readouts_file);
        command.env(READOUTS_VARIABLE, readouts);
        if let Some(Err(error)) = scratch.map(|scratch| self.add_hook(&mut command, seed, scratch))
        {
            self.lose_capture(run, &error);
        }
        command
    }

    fn add_hook(&self, command: &mut Command, seed: Seed, scratch: &Path) -> std::io::Result<()> {
        let (site, recipe) = (self.site, &self.request.recipe);
        let hook_settings = hook::Settings {
            root: ledger_probe::project_root(&site.root),
            seed,
            mode: recipe.mode,
            capture: recipe.capture,
            logprobs: recipe.logprobs,
        };
        for (name, mut value) in hook::install(scratch, &hook_settings)? {
            // The hook has put itself before this process's path, and a rerun has another.
            if let Some(entries) = site
                .variables
                .get("PYTHONPATH")
                .filter(|_| name == "PYTHONPATH")
            {
                value = settings::after_hook(&value, entries.as_deref().unwrap_or_default());
            }
            command.env(name, value);
        }
        Ok(())
    }

    /// Without its proxy the command would call some other server, so a failure here stops the run.
    fn proxy(&self, run: &mut Run, scratch: Option<&Path>) -> Result<Option<Proxy>, Error> {
        let recipe = &self.request.recipe;
        let Some(url) = &recipe.endpoint else {
            return Ok(None);
        };
        run.manifest
            .facts
            .set(FactKey::HostUrl.on_server(), url.as_str());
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

    fn lose_capture(&self, run: &mut Run, error: &dyn std::error::Error) {
        let message = format!("the command ran with no seeding hook and no capture: {error}");
        self.progress.note(&message);
        run.manifest
            .notes
            .push(Finding::warning("no-hook", message.clone()));
        run.manifest.capture_failures.push(message);
    }
}
