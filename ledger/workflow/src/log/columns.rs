//! `log --columns`: chosen values of each run, as a table.

use ledger_schemas::Progress;
use serde_json::Value;

use super::select::Selector;
use super::{LogError, Logged};

/// The columns of a table for which none were chosen.
pub const DEFAULT_COLUMNS: [&str; 12] = [
    "id",
    "saved",
    "name",
    "status",
    "commit",
    "dirty",
    "model",
    "result_name",
    "result",
    "logprobs",
    "baseline_of",
    "note",
];

/// A row for each run.
#[derive(Debug, Default)]
pub struct Table {
    /// Each column as it was typed; for a pattern, each path that it matches.
    pub header: Vec<String>,
    /// Null where a run has no value, and a list where its stages have several.
    pub rows: Vec<Vec<Value>>,
}

/// Each column's name and what it holds.
pub(super) fn choose(
    typed: &[String],
    runs: &[Logged],
    progress: &dyn Progress,
) -> Result<Vec<(String, Selector)>, LogError> {
    let mut columns = Vec::new();
    for name in typed {
        match Selector::new(name, runs, progress)? {
            Selector::Facts(paths) if name.contains('*') && !paths.is_empty() => {
                for path in paths {
                    columns.push((path.clone(), Selector::Facts(vec![path])));
                }
            }
            selector => columns.push((name.clone(), selector)),
        }
    }
    Ok(columns)
}

impl Table {
    pub(super) fn of(columns: &[(String, Selector)], runs: &[Logged]) -> Self {
        let cell = |selector: &Selector, run| {
            let mut values = selector.values(run);
            match values.len() {
                0 | 1 => values.pop().unwrap_or_default(),
                _ => Value::Array(values),
            }
        };
        let row = |run| {
            columns
                .iter()
                .map(|(_, selector)| cell(selector, run))
                .collect()
        };
        Self {
            header: columns.iter().map(|(name, _)| name.clone()).collect(),
            rows: runs.iter().map(row).collect(),
        }
    }
}
