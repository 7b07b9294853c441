//! `log`: listing the ledger, and finding a run again.

mod columns;
mod condition;
mod headline;
mod origin;
mod select;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use ledger_schemas::{Digest, FactKey, FactPath, Group, Progress, Readouts, Run, split_stage};
use ledger_store::{Head, Store, StoreError};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

pub use self::columns::{DEFAULT_COLUMNS, Table};
pub use self::condition::Condition;
pub use self::headline::Headline;
use self::headline::Picker;
use self::origin::Origin;
use self::select::Selector;
use crate::{Error, Project, record};

/// Which runs to list, and what to say of them.
#[derive(Debug, Default)]
pub struct Query {
    /// Only the runs of this name.
    pub name: Option<String>,
    /// Only those that meet all of these.
    pub conditions: Vec<Condition>,
    /// Only those that wrote this file.
    pub file: Option<PathBuf>,
    /// Only the newest of those.
    pub limit: Option<usize>,
    /// The columns of [`Log::table`].
    pub columns: Vec<String>,
}

/// What `log` prints.
#[derive(Debug, Serialize)]
pub struct Log {
    /// Newest first.
    pub runs: Vec<Logged>,
    /// Why each entry that is left out could not be read.
    pub unreadable: Vec<String>,
    /// How many more runs would be listed with no limit.
    #[serde(skip)]
    pub omitted: usize,
    /// The columns that were asked for.
    #[serde(skip)]
    pub table: Table,
}

/// One line of the log.
#[derive(Debug, Serialize)]
pub struct Logged {
    /// The run.
    #[serde(flatten)]
    pub head: Head,
    /// The names whose baseline it is.
    pub baseline_of: Vec<String>,
    /// The commit that it ran on.
    pub commit: Option<String>,
    /// Whether the tree differed from that commit.
    pub dirty: Option<bool>,
    /// Its model's id.
    pub model: Option<String>,
    /// Its most prominent result.
    pub result: Option<Headline>,
    /// The facts that the query needs.
    #[serde(skip)]
    facts: BTreeMap<String, Value>,
}

/// Why the ledger cannot be searched as asked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum LogError {
    #[error(transparent)]
    Project(#[from] Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("write PATH=VALUE, or use !=, <, <=, >, >= or ~ in place of =")]
    NoCondition,
    #[error("{typed} may mean {first} or {second}; give the whole path")]
    Ambiguous {
        typed: String,
        first: String,
        second: String,
    },
    #[error("{0} is a folder; name one of its files")]
    Folder(PathBuf),
}

/// Lists the runs that `query` asks for.
pub fn log(project: &Project, query: &Query, progress: &dyn Progress) -> Result<Log, LogError> {
    record::recover(project, progress);
    let store = project.store();
    let origin = query
        .file
        .as_ref()
        .map(|file| Origin::of(project, file, progress));
    let origin = origin.transpose()?;
    let (mut heads, mut errors) = store.heads()?;
    heads.retain(|head| query.name.as_ref().is_none_or(|name| head.name == *name));
    let (limit, mut omitted) = (query.limit.unwrap_or(usize::MAX), 0);
    if query.conditions.is_empty() && origin.is_none() {
        omitted = heads.len().saturating_sub(limit);
        heads.truncate(limit);
    }

    let typed = query.conditions.iter().map(Condition::path);
    let typed: Vec<&str> = typed
        .chain(query.columns.iter().map(String::as_str))
        .collect();
    let shown =
        [FactKey::GitCommit, FactKey::GitDirty, FactKey::ModelId].map(|key| key.to_string());
    let is_wanted = |path: &str| {
        let unstaged = split_stage(path).map_or(path, |(_, rest)| rest);
        shown.iter().any(|shown| select::ends_with(path, shown))
            || typed.iter().any(|typed| select::may_mean(typed, path))
            || (origin.is_some() && Group::Output.covers(unstaged))
    };
    let mut runs = read_all(store, &heads, &is_wanted, &mut errors);
    add_baselines(store, &mut runs, &mut errors)?;

    // Paths are looked up among all the runs, so that one condition cannot change what another means.
    let mut tests = Vec::new();
    for condition in &query.conditions {
        tests.push((condition, Selector::new(condition.path(), &runs, progress)?));
    }
    let columns = columns::choose(&query.columns, &runs, progress)?;
    if let Some(origin) = origin {
        origin.keep_writers(store, &mut runs, &mut errors, progress);
    }
    runs.retain(|run| {
        tests
            .iter()
            .all(|(condition, selector)| condition.holds(&selector.values(run)))
    });
    omitted += runs.len().saturating_sub(limit);
    runs.truncate(limit);
    Ok(Log {
        table: Table::of(&columns, &runs),
        runs,
        unreadable: errors.iter().map(ToString::to_string).collect(),
        omitted,
    })
}

/// Reads the entries of `heads` on every core, and keeps their order.
fn read_all(
    store: &Store,
    heads: &[Head],
    is_wanted: &(impl Fn(&str) -> bool + Sync),
    errors: &mut Vec<StoreError>,
) -> Vec<Logged> {
    let read = |picker: &mut Picker, head: &Head| {
        let facts = store.excerpt(&head.id, |path, json| {
            picker.consider(path, json);
            is_wanted(path)
        });
        let result = picker.take();
        facts.map(|facts| Logged::new(head.clone(), facts, result))
    };
    let read_runs: Vec<_> = heads.par_iter().map_init(Picker::default, read).collect();
    let mut runs = Vec::new();
    for run in read_runs {
        match run {
            Ok(run) => runs.push(run),
            Err(error) => errors.push(error),
        }
    }
    runs
}

fn add_baselines(
    store: &Store,
    runs: &mut [Logged],
    errors: &mut Vec<StoreError>,
) -> Result<(), StoreError> {
    let mut names: HashMap<Digest, Vec<String>> = HashMap::new();
    for name in store.baseline_names()? {
        match store.baseline(&name) {
            Ok(Some(baseline)) => names.entry(baseline.run).or_default().push(name),
            other => errors.extend(other.err()),
        }
    }
    for run in runs {
        run.baseline_of = names.remove(&run.head.id).unwrap_or_default();
    }
    Ok(())
}

impl Logged {
    fn new(head: Head, facts: BTreeMap<String, Value>, result: Option<Headline>) -> Self {
        let first = |key: FactKey| select::in_any_scope(&facts, &key.path()).into_iter().next();
        let text = |key| first(key).and_then(Value::as_str).map(str::to_owned);
        Self {
            head,
            baseline_of: Vec::new(),
            commit: text(FactKey::GitCommit),
            dirty: first(FactKey::GitDirty).and_then(Value::as_bool),
            model: text(FactKey::ModelId),
            result,
            facts,
        }
    }
}

impl Log {
    /// The listed runs, oldest first and without their values, each with whether it is the baseline of its name.
    ///
    /// Each is checked against its id. One that fails is left out, and counted as unreadable.
    pub fn history(&mut self, project: &Project) -> Vec<(Run, bool)> {
        let mut runs = Vec::new();
        for Logged {
            head, baseline_of, ..
        } in self.runs.iter().rev()
        {
            match project.store().get(&head.id) {
                Ok(entry) => {
                    let run = Run {
                        id: Some(head.id.clone()),
                        manifest: entry.manifest().clone(),
                        readouts: Readouts::Withheld(String::new()),
                        ..Run::default()
                    };
                    runs.push((run, baseline_of.contains(&head.name)));
                }
                Err(error) => self.unreadable.push(error.to_string()),
            }
        }
        runs
    }
}
