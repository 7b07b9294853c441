//! `verify`: which runs to compare with which.

use std::path::Path;
use std::thread;

use ledger_schemas::{GroupReport, Progress, Report, Run, Silent};
use ledger_verify::facts::Classes;
use ledger_verify::{Options, compare, compare_by_name, compare_folder, compare_many};

use crate::next_steps::next_steps;
use crate::resolve::Target;
use crate::{Error, Project};

/// The report on two runs, or on more.
#[derive(Debug)]
pub enum Verified {
    /// Two runs.
    Pair(Box<Report>),
    /// More than two, or two folders.
    Group(GroupReport),
}

impl Project {
    /// What the policy says of every comparison.
    pub fn options<'a>(&self) -> Options<'a> {
        Options {
            classes: Classes::new(&self.policy().classes),
            optional: self.policy().results.optional.clone(),
            ..Options::default()
        }
    }

    /// The options of `verify` with no flag but `--all`. `replay` and `rerun` judge by them too, so that the three agree.
    pub fn verify_options<'a>(&self, all: bool) -> Options<'a> {
        Options {
            use_replay_flags: true,
            all,
            ..self.options()
        }
    }
}

/// Compares the runs that `specs` name. One run alone is compared with the baseline of its name.
pub fn verify(
    project: &Project,
    specs: &[String],
    options: &Options,
    progress: &dyn Progress,
) -> Result<Verified, Error> {
    let sides = load_all(project, specs, progress)?;
    if let [a, b] = sides.as_slice()
        && a.len() + b.len() > 2
        && specs.iter().all(|spec| Path::new(spec).is_dir())
    {
        return Ok(Verified::Group(compare_by_name(a, b, options)));
    }
    let pair = |a: &Run, b: &Run| {
        let options = Options {
            next_steps: next_steps(a, b),
            ..options.clone()
        };
        Ok(Verified::Pair(Box::new(compare(a, b, &options))))
    };
    let runs: Vec<Run> = sides.into_iter().flatten().collect();
    match runs.as_slice() {
        [run] => {
            let [a, b] = with_baseline(project, run, progress)?;
            pair(a.as_ref().unwrap_or(run), b.as_ref().unwrap_or(run))
        }
        runs if specs.len() == 1 => Ok(Verified::Group(compare_folder(runs, options))),
        [a, b] => pair(a, b),
        runs => Ok(Verified::Group(compare_many(runs, options))),
    }
}

/// The baseline before `run`; or, if `run` is the baseline, the newest run of its name after it.
fn with_baseline(
    project: &Project,
    run: &Run,
    progress: &dyn Progress,
) -> Result<[Option<Run>; 2], Error> {
    let name = &run.manifest.name;
    let alone = || Error::NoPartner {
        spec: run.label.clone(),
    };
    let baseline = project.store().baseline(name)?.ok_or_else(alone)?.run;
    if run.id.as_ref() != Some(&baseline) {
        return Ok([Some(project.open(&baseline, name, progress)?), None]);
    }
    let newest = project
        .heads(progress)?
        .into_iter()
        .find(|head| head.name == *name);
    let newest = newest
        .filter(|head| head.id != baseline)
        .ok_or_else(alone)?;
    Ok([
        None,
        Some(project.open(&newest.id, newest.id.short(), progress)?),
    ])
}

/// Reads the first half of the arguments while another thread reads the second. Progress is that of the first.
fn load_all(
    project: &Project,
    specs: &[String],
    progress: &dyn Progress,
) -> Result<Vec<Vec<Run>>, Error> {
    let targets: Vec<_> = specs
        .iter()
        .map(|spec| Ok((project.target(spec, progress)?, spec)))
        .collect::<Result<_, Error>>()?;
    let load = |targets: &[(Target, &String)], progress: &dyn Progress| -> Result<Vec<_>, Error> {
        targets
            .iter()
            .map(|(target, spec)| project.load(target, spec, progress))
            .collect()
    };
    let (first, second) = targets.split_at(targets.len().div_ceil(2));
    let (first, second) = thread::scope(|scope| {
        let second = scope.spawn(|| load(second, &Silent));
        (
            load(first, progress),
            second
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    });
    Ok(first?.into_iter().chain(second?).collect())
}
