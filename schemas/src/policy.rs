//! `ledger.toml`. Every key is optional, and a misspelt one is an error.

mod read;
mod results;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::read::*;
pub use self::results::*;
use crate::{Class, Precision};

/// A project's settings and the rules of its gate.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Classes for facts, by path; `*` matches any text. They come before the built-in rules, the longest first.
    pub classes: BTreeMap<String, Class>,
    /// Where the ids and scores are in this project's own result files.
    pub read: FieldHints,
    /// Which of the files that a command wrote hold its results.
    pub results: ResultsPolicy,
    /// What goes into git.
    pub store: StorePolicy,
    /// Whose signatures count.
    pub signing: SigningPolicy,
    /// The rules for runs, by name; `*` matches any text. Where several tables give a key, the most specific wins.
    pub runs: BTreeMap<String, Rules>,
}

impl Policy {
    /// The rules for runs called `name`, if any table covers it.
    pub fn rules(&self, name: &str) -> Option<Rules> {
        let mut tables: Vec<_> = self
            .runs
            .iter()
            .filter(|(pattern, _)| matches_pattern(pattern, name))
            .collect();
        tables.sort_by_key(|(pattern, _)| (*pattern == name, pattern.len()));
        tables
            .into_iter()
            .map(|(_, rules)| rules.clone())
            .reduce(|general, specific| specific.over(general))
    }
}

/// Whether `text` is `pattern`, in which `*` stands for any text.
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text
        .strip_prefix(start)
        .and_then(|text| text.strip_suffix(end));
    between.is_some_and(|text| {
        middle
            .split('*')
            .try_fold(text, |text, part| Some(text.split_once(part)?.1))
            .is_some()
    })
}

/// What the gate asks of the runs of one name, beyond success and real scores.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    /// There must be a fresh run of this name.
    pub required: Option<bool>,
    /// The name is no longer in use: its baseline may go stale or be deleted.
    pub retired: Option<bool>,
    /// `false` lets a run that holds no scores pass, as a benchmark's does.
    pub scores: Option<bool>,
    /// The exact number of sequences.
    pub rows: Option<u64>,
    /// The least number of sequences.
    pub min_rows: Option<u64>,
    /// The precision whose noise is allowed, instead of the baseline's.
    pub dtype: Option<Precision>,
    /// A bound on each scored token's difference from the baseline, in nats, instead of the noise limit.
    pub tolerance: Option<Nats>,
    /// Every value must equal the baseline's.
    pub exact: Option<bool>,
    /// The baseline is a mixture of experts, whatever its record says.
    pub experts: Option<bool>,
    /// The largest change in a result's mean that counts as no change between two random samplings.
    pub margin: Option<Margin>,
    /// The largest slowdown that passes, as a ratio to the baseline: `1.2` allows a fifth more time.
    pub max_slowdown: Option<Slowdown>,
    /// Names of runs from whose values this one's must differ, as an adapter's must from its base model's.
    pub differs_from: Option<Vec<String>>,
    /// The working tree must have been clean.
    pub clean_tree: Option<bool>,
    /// The lock files that the installed packages must have agreed with.
    pub locks: Option<Vec<String>>,
    /// The model's commit, or at least its first seven digits.
    pub model_revision: Option<String>,
    /// If given, the only material facts that may differ from the baseline's, by path or by class.
    pub allowed_changes: Option<Vec<String>>,
    /// Paths of files whose changes do not make a run stale.
    pub unwatched: Option<Vec<String>>,
    /// Whether `ledger vouch` may excuse a stale run. It may, unless `signers` is given: a vouch is not signed.
    pub vouch: Option<bool>,
    /// Principals of the allowed signers, each of whom must have signed the run.
    pub signers: Option<Vec<String>>,
    /// Limits on numeric facts, by path, such as `measurement.latency`.
    #[serde(default)]
    pub limits: BTreeMap<String, Bounds>,
}

impl Rules {
    /// Whether there must be a run of this name.
    pub fn is_required(&self) -> bool {
        self.required == Some(true) && self.retired != Some(true)
    }

    /// Whether a vouch may excuse a stale run.
    pub fn allow_vouch(&self) -> bool {
        let needs_signers = self
            .signers
            .as_ref()
            .is_some_and(|signers| !signers.is_empty());
        self.vouch.unwrap_or(!needs_signers)
    }

    /// These rules, and those of `general` where these are silent.
    fn over(self, general: Self) -> Self {
        // A tolerance and exactness answer one question, so a table that gives either replaces both.
        let bound = if self.tolerance.is_some() || self.exact.is_some() {
            &self
        } else {
            &general
        };
        Self {
            tolerance: bound.tolerance,
            exact: bound.exact,
            required: self.required.or(general.required),
            retired: self.retired.or(general.retired),
            scores: self.scores.or(general.scores),
            rows: self.rows.or(general.rows),
            min_rows: self.min_rows.or(general.min_rows),
            dtype: self.dtype.or(general.dtype),
            experts: self.experts.or(general.experts),
            margin: self.margin.or(general.margin),
            max_slowdown: self.max_slowdown.or(general.max_slowdown),
            differs_from: self.differs_from.or(general.differs_from),
            clean_tree: self.clean_tree.or(general.clean_tree),
            locks: self.locks.or(general.locks),
            model_revision: self.model_revision.or(general.model_revision),
            allowed_changes: self.allowed_changes.or(general.allowed_changes),
            unwatched: self.unwatched.or(general.unwatched),
            vouch: self.vouch.or(general.vouch),
            signers: self.signers.or(general.signers),
            limits: general.limits.into_iter().chain(self.limits).collect(),
        }
    }
}

/// A difference between logprobs: finite and not negative, since NaN or infinity would pass anything.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(extend("minimum" = 0))]
pub struct Nats(pub f64);

impl TryFrom<f64> for Nats {
    type Error = &'static str;

    fn try_from(nats: f64) -> Result<Self, Self::Error> {
        if nats.is_finite() && nats >= 0.0 {
            Ok(Self(nats))
        } else {
            Err("it must be a finite number, 0 or more")
        }
    }
}

/// A change in a result's mean: finite and not negative.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(extend("minimum" = 0))]
pub struct Margin(pub f64);

impl TryFrom<f64> for Margin {
    type Error = &'static str;

    fn try_from(margin: f64) -> Result<Self, Self::Error> {
        Nats::try_from(margin).map(|checked| Self(checked.0))
    }
}

/// A ratio of times: finite, and 1 or more.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(extend("minimum" = 1))]
pub struct Slowdown(pub f64);

impl TryFrom<f64> for Slowdown {
    type Error = &'static str;

    fn try_from(ratio: f64) -> Result<Self, Self::Error> {
        if ratio.is_finite() && ratio >= 1.0 {
            Ok(Self(ratio))
        } else {
            Err("it must be a ratio of 1 or more: 1.2 allows a fifth more time")
        }
    }
}

/// Limits on one numeric fact. A run that lacks the fact fails them.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    /// The least value.
    pub min: Option<f64>,
    /// The greatest value.
    pub max: Option<f64>,
    /// The least ratio to the baseline's value.
    pub min_ratio: Option<f64>,
    /// The greatest ratio to the baseline's value.
    pub max_ratio: Option<f64>,
}

/// Where the keys of signers are.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SigningPolicy {
    /// A committed file in OpenSSH's `allowed_signers` format, from the project's root.
    pub allowed_signers: String,
}

impl Default for SigningPolicy {
    fn default() -> Self {
        Self {
            allowed_signers: "allowed_signers".to_owned(),
        }
    }
}

/// Which blobs are committed. The rest stay in `runs/.local/`, which git ignores.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StorePolicy {
    /// The largest blob to commit, in compressed bytes.
    pub commit_limit: u64,
    /// Keep all prompts, outputs and source text out of git.
    pub private: bool,
    /// The object store through which what stays out of git is shared: an `s3://`, `gs://`, `az://` or `file://` URL.
    pub remote: Option<String>,
}

impl Default for StorePolicy {
    fn default() -> Self {
        Self {
            commit_limit: 8 << 20,
            private: false,
            remote: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_star_matches_any_text_but_no_letter_twice() {
        for (pattern, text) in [("*", ""), ("a*", "a.b/c"), ("*b*d", "abcbd"), ("a", "a")] {
            assert!(matches_pattern(pattern, text), "{pattern}");
        }
        for (pattern, text) in [("a", "ab"), ("ab*ba", "aba"), ("*b*b*", "b")] {
            assert!(!matches_pattern(pattern, text), "{pattern}");
        }
    }

    #[test]
    fn the_most_specific_table_wins_each_key() {
        let runs = json!({"*": {"rows": 1, "exact": true, "clean_tree": true}, "eval*": {"rows": 2}, "eval": {"rows": 3, "tolerance": 0.5}});
        let policy: Policy = serde_json::from_value(json!({ "runs": runs })).unwrap();
        let expected = Rules {
            rows: Some(3),
            tolerance: Some(Nats(0.5)),
            clean_tree: Some(true),
            ..Rules::default()
        };
        assert_eq!(policy.rules("eval"), Some(expected));
        assert_eq!(policy.rules("eval-2").unwrap().rows, Some(2));
    }
}
