//! `[results]` in `ledger.toml`.

use schemars::JsonSchema;
use serde::Deserialize;

/// Where a run's results are, and which of them may be missing. In each pattern, `*` matches any text.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResultsPolicy {
    /// If given, `record` reads results from these files alone. The paths start at the project's root.
    pub files: Vec<String>,
    /// Files that `record` does not read results from.
    pub ignore: Vec<String>,
    /// Results that may be NaN, and pass flags that may be false, without making a run invalid.
    pub optional: Vec<String>,
}
