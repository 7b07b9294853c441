//! Whether a run still describes the tree. It vouches only for the code, locks, inputs and models that it hashed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path};

use ledger_schemas::{Fact, Finding, Progress, Run, matches_pattern};

use super::commit::{Commit, git, git_with};
use super::{ReviewError, some_of};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1";

/// The working tree, and what may be left out of account in it.
pub(super) struct Tree<'a> {
    pub root: &'a Path,
    pub base: Option<&'a Commit>,
    pub unwatched: &'a [String],
    pub progress: &'a dyn Progress,
}

/// How the files that a run hashed compare with the tree.
#[derive(Default)]
pub(super) struct Freshness {
    /// Each file that differs, with how.
    stale: Vec<String>,
    /// Files that git does not carry, and that are not here.
    absent: Vec<String>,
    /// Files whose digest the run does not know.
    unknown: Vec<String>,
    /// How many files are as the run saw them.
    intact: usize,
}

/// What is wrong with a file, which matters only if git carries it.
enum Doubt {
    Gone,
    New,
    NoDigest,
}

impl Tree<'_> {
    pub fn freshness(&self, run: &Run) -> Result<Freshness, ReviewError> {
        let mut freshness = Freshness::default();
        let files = hashed(run);
        let mut doubtful = Vec::new();
        for (path, digest) in files.iter().filter(|(path, _)| self.is_watched(path)) {
            match (digest, digest.and_then(|_| self.digest(path))) {
                (Some(then), Some(now)) if *then == now => freshness.intact += 1,
                (Some(_), Some(_)) => freshness.stale.push(format!("{path} has changed")),
                (Some(_), None) if self.is_pinned_by_submodule(run, path) => freshness.intact += 1,
                (Some(_), None) => doubtful.push((path.clone(), Doubt::Gone)),
                (None, _) => doubtful.push((path.clone(), Doubt::NoDigest)),
            }
        }
        let added = declared_files(self.root, run)
            .into_iter()
            .filter(|path| self.is_watched(path));
        let is_covered = |path: &String| {
            Path::new(path).ancestors().any(|above| {
                above
                    .to_str()
                    .is_some_and(|above| files.contains_key(above))
            })
        };
        doubtful.extend(
            added
                .filter(|path| !is_covered(path))
                .map(|path| (path, Doubt::New)),
        );

        let ignored = self.ignored(doubtful.iter().map(|(path, _)| path));
        for (path, doubt) in doubtful {
            // A branch must not get rid of a file by ignoring it.
            let is_carried = !ignored.contains(&path)
                || self.base.map_or(Ok(false), |base| base.tracks(&path))?;
            match (is_carried, doubt) {
                (true, Doubt::NoDigest) => freshness.unknown.push(path),
                (true, Doubt::Gone) => freshness.stale.push(format!("{path} is gone")),
                (true, Doubt::New) => freshness.stale.push(format!("{path} is new")),
                (false, Doubt::Gone) => freshness.absent.push(path),
                (false, _) => {}
            }
        }
        let probes = ["code.files", "input.files", "locks"].into_iter();
        let failed = probes.filter(|path| {
            !run.manifest.imported && matches!(run.manifest.facts.get(path), Fact::Unknown(_))
        });
        freshness
            .unknown
            .extend(failed.map(|path| format!("{path}.*")));
        Ok(freshness)
    }

    /// The files that have changed since `baseline` hashed them, and that `run` says nothing about.
    pub fn unvouched(&self, run: &Run, baseline: &Run) -> Vec<String> {
        let vouched = hashed(run);
        let has_changed = |path: &str, then: Option<&str>| match self.digest(path) {
            Some(now) => then.is_some_and(|then| now != then),
            // A run of the new code shows that it does without the file; one that hashed nothing does not.
            None => {
                vouched.is_empty()
                    && baseline
                        .manifest
                        .facts
                        .value(&format!("code.files.{path}"))
                        .is_some()
            }
        };
        let dropped = hashed(baseline)
            .into_iter()
            .filter(|(path, _)| !vouched.contains_key(path) && self.is_watched(path));
        dropped
            .filter(|(path, then)| has_changed(path, *then))
            .map(|(path, _)| path)
            .collect()
    }

    /// Whether `path` is in a submodule that is not checked out, as is usual in CI, and that is still as `run` had it.
    fn is_pinned_by_submodule(&self, run: &Run, path: &str) -> bool {
        let facts = &run.manifest.facts;
        let Some((module, commit)) = facts
            .under("git.submodules")
            .find(|(module, _)| Path::new(path).starts_with(module))
        else {
            return false;
        };
        let is_unedited = |patch: &String| {
            !patch.lines().any(|line| {
                line.starts_with("diff --git ") && line.contains(&format!("b/{module}/"))
            })
        };
        !self.root.join(module).join(".git").exists()
            && (facts.value("git.patch").is_none()
                || run.texts.get("git.patch").is_some_and(is_unedited))
            && git(
                self.root,
                &["rev-parse", "--verify", &format!(":0:{module}")],
            )
            .is_ok_and(|pinned| *commit == pinned)
    }

    fn is_watched(&self, path: &str) -> bool {
        !self
            .unwatched
            .iter()
            .any(|pattern| matches_pattern(pattern, path))
    }

    fn digest(&self, path: &str) -> Option<String> {
        let path = self.root.join(path);
        if path.is_dir() {
            return ledger_probe::sha256_folder(self.root, &path).ok();
        }
        // CI often checks out only the pointers of large files, and a pointer holds the digest.
        let is_small = path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() < 256);
        let pointer = is_small
            .then(|| std::fs::read_to_string(&path).ok())
            .flatten()
            .filter(|text| text.starts_with(LFS_POINTER));
        let pointed = pointer.and_then(|text| {
            Some(
                text.lines()
                    .find_map(|line| line.strip_prefix("oid sha256:"))?
                    .to_owned(),
            )
        });
        pointed.or_else(|| ledger_probe::sha256_file(&path, self.progress).ok())
    }

    fn ignored<'a>(&self, paths: impl Iterator<Item = &'a String>) -> HashSet<String> {
        // Git refuses a path beyond a link, so the link itself is asked about. `./` keeps a name from being a pathspec.
        let asked = |path: &'a String| {
            let link = Path::new(path)
                .ancestors()
                .filter(|above| self.root.join(above).is_symlink())
                .last();
            (
                path,
                format!("./{}", link.unwrap_or(Path::new(path)).display()),
            )
        };
        let asked: Vec<_> = paths.map(asked).collect();
        if asked.is_empty() {
            return HashSet::new();
        }
        let question: String = asked
            .iter()
            .map(|(_, name)| format!("{name}\0{name}/\0"))
            .collect();
        let answer =
            git_with(self.root, &["check-ignore", "--stdin", "-z"], &question).unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer);
        let answer: HashSet<&str> = answer
            .split('\0')
            .map(|name| name.trim_end_matches('/'))
            .collect();
        asked
            .into_iter()
            .filter(|(_, name)| answer.contains(name.as_str()))
            .map(|(path, _)| path.clone())
            .collect()
    }
}

impl Freshness {
    fn is_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Whether the run describes this tree, and could have failed to.
    pub fn vouches(&self) -> bool {
        !self.is_stale() && self.intact > 0
    }

    /// Whether it could be told for every file.
    pub fn is_known(&self) -> bool {
        self.unknown.is_empty()
    }

    /// `again` is the command that records the run anew.
    pub fn findings(&self, again: &str) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.is_stale() {
            let message = format!(
                "the run is stale: since it was recorded, {}",
                some_of(&self.stale)
            );
            findings.push(Finding::failure("stale", message).advise(format!(
                "Record it again, and commit runs/ with the files that it used: {again}"
            )));
        }
        if !self.is_known() {
            let message = format!(
                "it cannot be told whether the run is fresh: it has no digest of {}",
                some_of(&self.unknown)
            );
            findings.push(
                Finding::warning("freshness-unknown", message)
                    .advise("Record it again, or list the file under `unwatched` in ledger.toml."),
            );
        }
        if !self.absent.is_empty() {
            let message = format!(
                "not checked for changes, being ignored by git and not here: {}",
                some_of(&self.absent)
            );
            findings.push(Finding::note("not-watched", message));
        } else if findings.is_empty() && self.intact == 0 {
            findings.push(Finding::note(
                "not-watched",
                "the run hashed no watched file of this project, so no change can make it stale",
            ));
        }
        findings
    }
}

/// Each file of the project that `run` used, with its digest if that is known.
fn hashed(run: &Run) -> BTreeMap<String, Option<&str>> {
    let facts = &run.manifest.facts;
    let file = |fact: &str| {
        let listed = ["code.files.", "input.files.", "input.folders."]
            .iter()
            .find_map(|parent| fact.strip_prefix(parent));
        let lock = || fact.strip_prefix("locks.")?.strip_suffix(".sha256");
        listed
            .or_else(lock)
            .map(str::to_owned)
            .or_else(|| model_file(run, fact))
    };
    let seen = facts
        .seen()
        .filter_map(|(fact, digest)| Some((file(fact)?, Some(digest.as_str()?))));
    let unknown = facts
        .unknown()
        .filter_map(|(fact, _)| Some((file(fact)?, None)));
    // Of runners that are not source files, only one in a folder can be the project's: the others are found on PATH.
    let runner = facts
        .text("code.runner")
        .filter(|runner| runner.contains('/') && !run.manifest.imported);
    let runner = runner.map(|runner| (runner.to_owned(), facts.text("code.runner_sha256")));
    let is_inside = |path: &str| {
        Path::new(path)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    unknown
        .chain(runner)
        .chain(seen)
        .filter(|(path, _)| is_inside(path))
        .collect()
}

/// The path of the file behind a fact such as `model.files.config.json`, if the model lay in the project.
fn model_file(run: &Run, fact: &str) -> Option<String> {
    let facts = &run.manifest.facts;
    let (parent, name) = fact
        .split_once(".files.")
        .filter(|(parent, _)| parent.starts_with("model"))?;
    let id = Path::new(facts.text(&format!("{parent}.id"))?);
    let is_local = Path::new(facts.text(&format!("{parent}.path"))?).ends_with(id)
        && facts.value(&format!("{parent}.revision")).is_none();
    // The files of a tokenizer from elsewhere are listed with the model's, and cannot be told from them here.
    let is_mixed = facts.value(&format!("{parent}.tokenizer.id")).is_some()
        && ![".safetensors", ".gguf", ".bin"]
            .iter()
            .any(|ending| name.ends_with(ending))
        && name != "config.json";
    let path = if id.extension().is_some_and(|ending| ending == "gguf") {
        id.with_file_name(name)
    } else {
        id.join(name)
    };
    (is_local && !is_mixed).then(|| path.to_string_lossy().into_owned())
}

/// The files that now lie in the folders which `run` declared as inputs.
fn declared_files(root: &Path, run: &Run) -> Vec<String> {
    let Some(recipe) = &run.manifest.recipe else {
        return Vec::new();
    };
    let real_root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
    let here = |name: &String| {
        let path = Path::new(name).strip_prefix(&recipe.root).map_or_else(
            |_| root.join(&recipe.folder).join(name),
            |within| root.join(within),
        );
        path.canonicalize()
            .ok()
            .filter(|path| path.starts_with(&real_root))
    };
    // A folder that was reached through a link has its files under another name.
    let has_files = |folder: &std::path::PathBuf| {
        folder.is_dir()
            && run
                .manifest
                .facts
                .under("input.files")
                .any(|(file, _)| real_root.join(file).starts_with(folder))
    };
    let folders: Vec<_> = recipe
        .inputs
        .iter()
        .filter_map(here)
        .filter(has_files)
        .collect();
    let outputs: Vec<_> = recipe
        .outputs
        .iter()
        .chain(&recipe.readouts)
        .filter_map(here)
        .collect();
    let files = ledger_probe::expand(&real_root, &folders)
        .into_iter()
        .filter(|file| !outputs.iter().any(|output| file.starts_with(output)));
    let names = files.filter_map(|file| {
        Some(
            file.strip_prefix(&real_root)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    });
    names
        .filter(|name| {
            run.manifest
                .facts
                .value(&format!("output.files.{name}"))
                .is_none()
        })
        .collect()
}
