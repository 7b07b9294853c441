//! `check`, `import` and `export`: looking after the ledger itself.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use ledger_schemas::{Decision, Digest, Finding, Level, Progress, Readouts, Run, Sequence};
use ledger_store::{FOLDER, Place};
use serde::Serialize;

use crate::resolve::Target;
use crate::{Error, Project, files, record};

/// What `check` prints.
#[derive(Debug, Serialize)]
pub struct Check {
    /// `fail` if anything is altered or missing.
    pub decision: Decision,
    /// How many runs were checked.
    pub runs: usize,
    /// Worst first.
    pub findings: Vec<Finding>,
}

/// Checks the ledger against its own hashes, and against the last commit.
pub fn check(project: &Project, progress: &dyn Progress) -> Result<Check, Error> {
    record::recover(project, progress);
    let checked = project.store().check(progress)?;
    let mut findings = checked.findings;
    for id in committed_entries(project.root()).filter(|id| !project.store().contains(id)) {
        let path = format!("{FOLDER}/{}", Place::Entry(id).path());
        let finding = Finding::failure(
            "missing",
            format!("{path} is committed, but has been deleted"),
        );
        findings.push(finding.advise(format!("Restore it: git checkout HEAD -- {path}")));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    let failed = findings
        .iter()
        .any(|finding| finding.level == Level::Failure);
    Ok(Check {
        decision: if failed {
            Decision::Fail
        } else {
            Decision::Pass
        },
        runs: checked.runs,
        findings,
    })
}

/// The entries in the last commit, but for those that a sparse checkout leaves out. None without git or a commit.
fn committed_entries(root: &Path) -> impl Iterator<Item = Digest> + use<> {
    let mut git = Command::new("git");
    git.args([
        "diff-index",
        "-z",
        "--name-only",
        "--no-renames",
        "--diff-filter=D",
        "--relative",
        "HEAD",
        "--",
        FOLDER,
    ]);
    let listing = git
        .current_dir(root)
        .stdin(Stdio::null())
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let entry = |path: &str| match Place::of(path.strip_prefix(FOLDER)?.strip_prefix('/')?)? {
        Place::Entry(id) => Some(id),
        _ => None,
    };
    String::from_utf8_lossy(&listing)
        .split('\0')
        .filter_map(entry)
        .collect::<Vec<_>>()
        .into_iter()
}

/// Adds the runs at `path` to the ledger, and gives them all.
pub fn import(
    project: &Project,
    path: &Path,
    name: Option<&str>,
    out: Option<&Path>,
    progress: &dyn Progress,
) -> Result<Vec<Run>, Error> {
    import_each(project, path, name, out, progress)?.collect()
}

/// Adds the runs at `path` to the ledger, one at a time. Our own keep their ids, unless `name` renames them.
pub fn import_each<'a>(
    project: &'a Project,
    path: &Path,
    name: Option<&'a str>,
    out: Option<&'a Path>,
    progress: &dyn Progress,
) -> Result<impl Iterator<Item = Result<Run, Error>> + use<'a>, Error> {
    let mut runs = files::Runs::at(path, &project.policy().read, progress)?;
    let count = runs.remaining();
    if count > 1 && out.is_some() {
        let first = runs
            .next()
            .transpose()?
            .map(|(run, _)| run.label)
            .unwrap_or_default();
        return Err(Error::SeveralRuns {
            spec: path.display().to_string(),
            count,
            first,
        });
    }
    Ok(runs.map(move |found| {
        let (mut run, stored) = found?;
        let new_name = name.filter(|name| *name != run.manifest.name);
        match (stored, new_name) {
            (Some(sealed), None) => project.keep(&sealed, out)?,
            _ => {
                run.manifest.imported = true;
                if let Some(name) = new_name {
                    name.clone_into(&mut run.manifest.name);
                }
                project.save(&mut run, out)?;
            }
        }
        Ok(run)
    }))
}

/// The run that `spec` names, as one portable file however large. A stored run keeps its id.
pub fn portable_text(
    project: &Project,
    spec: &str,
    progress: &dyn Progress,
) -> Result<String, Error> {
    let sealed = match project.target(spec, progress)? {
        Target::Entry(id) => {
            let mut entry = project.store().get(&id)?;
            // Opening it checks each blob against its hash.
            let run = project.open_entry(&mut entry, spec, progress)?;
            if let Readouts::Withheld(reason) = run.readouts {
                progress.note(&format!("the file will lack the readouts: {reason}"));
            }
            entry
        }
        Target::Path(path) => {
            let mut runs = files::Runs::at(&path, &project.policy().read, progress)?;
            let (spec, count) = (spec.to_owned(), runs.remaining());
            match runs.next().transpose()? {
                Some((_, Some(stored))) if count == 1 => stored,
                Some((mut run, None)) if count == 1 => project.seal(&mut run)?,
                first => {
                    let first = first.map(|(run, _)| run.label).unwrap_or_default();
                    return Err(Error::SeveralRuns { spec, count, first });
                }
            }
        }
    };
    Ok(sealed.portable_text()?)
}

/// The sequences of `run`, or why there are none.
pub fn readouts(run: &Run) -> Result<&[Sequence], Error> {
    let reason = match &run.readouts {
        Readouts::Held(sequences) if !sequences.is_empty() => return Ok(sequences),
        Readouts::Held(_) => "it holds only facts".to_owned(),
        Readouts::Withheld(reason) => reason.clone(),
    };
    Err(Error::NoReadouts {
        spec: run.label.clone(),
        reason,
    })
}

/// Writes `sequences` in the exchange format.
pub fn write_readouts(sequences: &[Sequence], out: &mut dyn Write) -> io::Result<()> {
    sequences.iter().try_for_each(|sequence| {
        serde_json::to_writer(&mut *out, sequence)?;
        out.write_all(b"\n")
    })
}
